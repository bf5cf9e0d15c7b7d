"""Convolutions get finer tasks when there are many workers."""

import numpy as np
import pytest
from numerics import Random, Trial
from random_graphs import all_results
from random_layers import BLOCKING
from samples import assert_same

import pytiml as tm
from pytiml import BatchNorm, Conv, ReLU

CASES = {name: ([layer], shape, batch) for name, (layer, shape, batch, _) in BLOCKING.items()} | {
    "Winograd": ([Conv(140, 3, padding=1, algorithm="winograd"), BatchNorm(), ReLU()], (70, 14, 14), 3),
    "inverted block": (
        [Conv(150, 1), ReLU(), Conv(150, 3, 2, 1, groups=150), BatchNorm(), Conv(24, 1)],
        (24, 21, 20),
        2,
    ),
    "dilated": ([Conv(70, 3, padding=12, dilation=12)], (20, 9, 30), 2),
    "dilated, in bands once it is cut": ([Conv(8, 3, padding=4, dilation=4)], (64, 16, 16), 1),
}


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(("layers", "shape", "batch"), CASES.values(), ids=CASES)
def test_finer_tasks_change_no_bit(layers, shape, batch, precision):
    options = {"outputs": ["out"], "loss": tm.MSE(), "precision": precision}
    trial = Trial([*layers, tm.Tanh(name="out")], shape, "float32", Random(shape), batch=batch, **options)
    expected, _ = all_results(trial)
    for threads in (5, 16):
        assert_same(all_results(trial, threads=threads)[0], expected)


@pytest.mark.parametrize("workers", [4, 8, 16])
def test_a_small_deep_layer_has_a_task_for_each_worker(workers):
    net = tm.CNN([Conv(256, 3, padding=1, algorithm="direct")], (256, 8, 8), threads=workers)
    net.predict(np.zeros((1, 256, 8, 8)))
    program = net._engine.programs["predict"]
    assert len(program.executor.time_tasks([op.kernel for op in program.ops].index("Convolve"))) >= workers
