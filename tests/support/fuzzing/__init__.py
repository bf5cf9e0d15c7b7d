"""Seeded, damaged inputs for everything that pytiml parses. `make fuzz` runs many more of them than the tests do.

A target makes one input and reads it. It returns if the input works and was read as it is written.
"""

import signal
from contextlib import contextmanager
from unittest import mock

from numerics import Random

from pytiml._machine import memory

from . import data_sets, networks, onnx_models
from .verdicts import Refused

TARGETS = {
    "model bytes": networks.model_bytes,
    "model header": networks.model_header,
    "model contents": networks.model_contents,
    "extended model contents": networks.extended_model_contents,
    "state": networks.state,
    "toml": networks.toml,
    "extended toml": networks.extended_toml,
    "idx": data_sets.idx,
    "cifar": data_sets.cifar,
    "npz": data_sets.npz,
    "onnx bytes": onnx_models.onnx_bytes,
    "onnx graph": onnx_models.onnx_graph,
}
MEMORY = 32 << 20  # bytes that the process seems to have, so that large plans are refused and not built
CPU_SECONDS = 20


def works(target, seed, folder):
    """Whether the case works. False is a clear refusal, and anything else raises."""
    try:
        with _deadline(), mock.patch.object(memory, "free_memory", lambda: (MEMORY, "the fuzzer grants")):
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
