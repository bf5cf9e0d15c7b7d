"""Seeded, damaged inputs for everything that pytiml parses. `make fuzz` runs many more of them than the tests do.

A target makes one input and reads it. It returns if the input works and was read as it is written.
"""

import signal
import sys
from contextlib import contextmanager
from unittest import mock

from numerics import Random

from pytiml._machine import memory

from . import annotations, configurations, data_sets, networks, onnx_models, results, signals
from .verdicts import Refused

TARGETS = {
    "model bytes": networks.model_bytes,
    "model header": networks.model_header,
    "model contents": networks.model_contents,
    "extended model contents": networks.extended_model_contents,
    "int8 model contents": networks.int8_model_contents,
    "bfloat16 model contents": networks.bfloat16_model_contents,
    "task model contents": networks.task_model_contents,
    "state": networks.state,
    "toml": networks.toml,
    "extended toml": networks.extended_toml,
    "idx": data_sets.idx,
    "cifar": data_sets.cifar,
    "npz": data_sets.npz,
    "onnx bytes": onnx_models.onnx_bytes,
    "onnx graph": onnx_models.onnx_graph,
    "yolo labels": annotations.yolo_labels,
    "yolo names": annotations.yolo_names,
    "coco": annotations.coco,
    "label table": annotations.label_table,
    "value table": annotations.value_table,
    "legend": annotations.legend,
    "picture and mask": annotations.picture_and_mask,
    "example table": signals.example_table,
    "logged table": signals.logged_table,
    "sound": signals.sound,
    "npy": signals.npy,
    "hub config": configurations.hub_config,
    "learned buffer": results.learned_buffer,
    "dump": results.dump,
}
MEMORY = 32 << 20  # bytes that the process seems to have, so that large plans are refused and not built
CPU_SECONDS = 20


def works(target, seed, folder):
    """Whether the case works. False is a clear refusal, and anything else raises."""
    try:
        with (
            _deadline(),
            _no_tracebacks(),
            mock.patch.object(memory, "free_memory", lambda: (MEMORY, "the fuzzer grants")),
        ):
            TARGETS[target](Random(target, seed), folder)
    except Refused:
        return False
    except Exception as error:
        error.add_note(f"to repeat it: python tools/checks/fuzz.py '{target}' --first {seed} --cases 1")
        raise
    return True


@contextmanager
def _deadline():
    def give_up(number, frame):
        raise AssertionError(f"it hangs: {CPU_SECONDS} s of CPU time have passed")

    previous = signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


@contextmanager
def _no_tracebacks():
    """Python prints and drops what is raised in a callback of C's."""
    printed = []
    try:
        with mock.patch.object(sys, "unraisablehook", printed.append):
            yield
    finally:
        assert not printed, f"it prints a traceback: {printed[0].exc_value!r}"
