"""What all layers have in common: any rank where they need no windows, and the same way to count axes."""

from functools import partial

import numpy as np
import pytest
from arrivals import check_behind_anything
from numerics import check, check_by_finite_differences, draws, refusal, run

import pytiml as tm


@pytest.mark.parametrize("kind", [tm.Softmax, tm.LogSoftmax])
def test_softmax_on_random_axes_agrees_with_the_reference(kind, dtype):
    for rng, level in draws(5, dtype, kind.__name__):
        shape = rng.any_shape()
        check_behind_anything([kind(axis=rng.axis(shape))], [shape], dtype, rng, level=level)


@pytest.mark.parametrize("axis", [2, -1])
def test_softmax_on_another_axis_over_several_tasks(axis, dtype):
    check([tm.Softmax(axis)], (3, 101, 103), dtype, batch=2, max_batch=3, threads=2)


def test_softmax_on_the_last_axis_takes_a_mask_of_minus_infinity(dtype):
    assert run([tm.Softmax(-1)], [[[1e30, -np.inf], [7, 7]]], dtype).tolist() == [[[1, 0], [0.5, 0.5]]]


@pytest.mark.parametrize("layer", [tm.Softmax(-1), tm.LogSoftmax(2)], ids=repr)
def test_softmax_gradients_agree_with_finite_differences(layer):
    check_by_finite_differences([layer], (3, 4, 5))


WITHOUT_WINDOWS = [
    *(tm.ReLU(), tm.Tanh(), tm.Dropout(0.5), tm.BatchNorm(0.25), tm.LRN(3, 0.5), tm.Normalize(1, 2)),
    *(tm.Flatten(), tm.Linear(5), tm.Softmax(), tm.Concat(inputs=["a", "a"])),
]
WITH_WINDOWS = [
    *(tm.Conv(5, 1), tm.Conv(6, 3, 2, 1), tm.Conv(6, 3, padding=1, groups=6), tm.Conv(4, 2, bias="unshared")),
    *(tm.Conv(4, 3, algorithm="im2col"), tm.ConvTranspose(3, 2, 2), tm.ConvSum([tm.Conv(2, 1), tm.Conv(2, 1)])),
    *(tm.MaxPool(2), tm.AvgPool(2), tm.GlobalAvgPool(), tm.Upsample(2, mode="bilinear"), tm.Pad(1, "reflect")),
]


@pytest.mark.parametrize("layer", WITHOUT_WINDOWS, ids=repr)
def test_layers_without_windows_take_any_rank_in_any_order(layer):
    for rng, level in draws(5, "float64", layer):
        check_behind_anything([layer], [rng.any_shape()], "float64", rng, level=level, batch=4)


@pytest.mark.parametrize("layer", WITH_WINDOWS, ids=repr)
def test_layers_with_windows_take_any_order(layer):
    for rng, level in draws(5, "float64", layer):
        check_behind_anything([layer], [(6, *rng.sizes(rng.pick(1, 2, 2), 3, 6))], "float64", rng, level=level)


def test_an_unpool_takes_another_order_than_its_pool_gave(dtype):
    layers = [tm.MaxPool(2, name="pool"), tm.Transpose((0, 3, 1, 2)), tm.MaxUnpool("pool")]
    check(layers, (3, 6, 6), dtype)


@pytest.mark.parametrize("layer", [tm.Conv(2, 1), tm.ConvTranspose(2, 1), tm.MaxPool(1), tm.Upsample(2)], ids=repr)
def test_windows_refuse_a_volume(layer):
    with refusal((2, 3, 4, 5)):
        tm.plan([layer], (2, 3, 4, 5))


ALONG_AN_AXIS = {
    "Softmax": lambda axis: partial(tm.Softmax, axis),
    "LogSoftmax": lambda axis: partial(tm.LogSoftmax, axis),
    "Concat": lambda axis: partial(tm.Concat, axis, inputs=["input", "input"]),
    "Linear": lambda axis: partial(tm.Linear, 2, axis=axis),
    "Pad": lambda axis: partial(tm.Pad, 1, axes=[axis]),
    "PReLU": lambda axis: partial(tm.PReLU, True, axis=axis),
    "Scale": lambda axis: partial(tm.Scale, axis=axis),
    "Slice": lambda axis: partial(tm.Slice, 1, axis=axis),
    "Split": lambda axis: partial(tm.Split, 2, 0, axis),
    "ReduceSum": lambda axis: partial(tm.ReduceSum, axis),
    "LayerNorm": lambda axis: partial(tm.LayerNorm, axis),
    "L2Norm": lambda axis: partial(tm.L2Norm, axis),
}


@pytest.mark.parametrize("kind", ALONG_AN_AXIS)
@pytest.mark.parametrize(("axis", "named"), [(0, "batch"), (-4, "batch"), (4, (3, 4, 5)), (-5, (3, 4, 5))])
def test_the_batch_and_axes_that_are_not_there_are_refused(kind, axis, named):
    with refusal("culprit", named):
        tm.plan([ALONG_AN_AXIS[kind](axis)(name="culprit")], (3, 4, 5))


@pytest.mark.parametrize("kind", ALONG_AN_AXIS)
@pytest.mark.parametrize("axis", [1.0, True, "1"], ids=repr)
def test_an_axis_is_a_whole_number(kind, axis):
    with refusal("culprit", error=(TypeError, ValueError)):
        ALONG_AN_AXIS[kind](axis)(name="culprit")
