import numpy as np
import pytest
from arrivals import check_behind_anything
from numerics import check, check_by_finite_differences, draws, refusal, run
from numpy.testing import assert_array_equal
from random_layers import REARRANGEMENTS

import pytiml as tm


@pytest.mark.parametrize("name", REARRANGEMENTS)
def test_random_cases_agree_with_the_reference(name, dtype):
    for rng, level in draws(5, dtype, name):
        layer, shape = REARRANGEMENTS[name](rng)
        check_behind_anything([layer, *rng.pick([], [tm.Scale()])], [shape], dtype, rng, level=level)


def test_negative_padding_of_rows_and_columns_agrees_with_the_reference(dtype):
    for rng, level in draws(5, dtype, "cropping pad"):
        shape, mode = rng.shape(rng.pick(1, 2), 5, 8), rng.pick("constant", "reflect", "replicate", "circular")
        padding = rng.sizes(2 * len(shape[1:]), -2, 2)
        check_behind_anything([tm.Pad(padding, mode)], [shape], dtype, rng, level=level)


def test_concat_on_random_axes_agrees_with_the_reference(dtype):
    for rng, level in draws(6, dtype, "concat axis"):
        shapes = np.tile(rng.any_shape(cells=500), (3, 1))
        axis = rng.axis(shapes[0])
        shapes[1:, axis - (axis > 0)] = rng.pick(1, 2, 5, 17), rng.between(1, 4)
        layer = tm.Concat(axis=axis, inputs=[rng.pick(*"abc") for _ in range(rng.between(2, 4))])
        check_behind_anything([layer], shapes.tolist(), dtype, rng, level=level)


LARGE = [
    *(tm.Transpose((0, 3, 1, 2)), tm.Transpose((0, 1, 3, 2)), tm.Reshape((46, -1)), tm.Expand((2, 1, 1, 1))),
    *(tm.Slice(step=(2, -1), axis=(1, 3)), tm.Split(2, 1), tm.Pad((1, -2, 3, 4), "reflect", axes=(1, 2))),
    *(tm.ChannelShuffle(2), tm.PixelShuffle(3), tm.PixelUnshuffle(2), tm.Concat(axis=2, inputs=["input", "x"])),
]


@pytest.mark.parametrize("layer", LARGE, ids=repr)
def test_shapes_that_take_several_tasks(layer, dtype):
    layers = [tm.Normalize(scale=2, name="x"), layer, tm.Scale()]
    check(layers, (18, 34, 46), dtype, batch=2, max_batch=3, threads=2)


@pytest.mark.parametrize("layer", LARGE, ids=repr)
def test_gradients_agree_with_finite_differences(layer):
    check_by_finite_differences([tm.Tanh(name="x"), layer], (18, 8, 46))


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (tm.Slice(-2, axis=-1), [3, 4]),
        (tm.Slice(stop=99, step=2, axis=2), [0, 2, 4]),
        (tm.Slice(3, -99, -2, axis=2), [3, 1]),
        (tm.Slice(step=2**40, axis=2), [0]),
        (tm.Split(2, 0, axis=2), [0, 1, 2]),
        (tm.Split(4, 2, axis=2), [4]),
        (tm.Split((1, 3, 1), 1, axis=2), [1, 2, 3]),
        (tm.Crop(2), [1, 2]),
        (tm.Pad(-1), [1, 2, 3]),
        (tm.Pad((-3, 1), value=9), [3, 4, 9]),
        (tm.Pad((-2, 2), "circular"), [2, 3, 4, 2, 3]),
        (tm.Pad((2, -2), "reflect"), [2, 1, 0, 1, 2]),
    ],
    ids=repr,
)
def test_a_short_signal(layer, expected, dtype):
    assert run([layer], [[range(5)]], dtype).tolist() == [[expected]]


def test_crop_takes_the_extents_of_another_map_but_not_its_channels(dtype):
    x = {"skip": np.arange(60).reshape(1, 2, 5, 6), "coarse": np.zeros((1, 7, 3, 2))}
    assert_array_equal(run([tm.Crop(like="coarse", inputs="skip")], x, dtype), x["skip"][..., 1:4, 2:4])


def test_what_is_cut_away_leaves_no_trace(dtype):
    y, dx = run([tm.Slice(1, 3)], [[np.nan, np.inf, -0.0, np.nan]], dtype, dy=np.inf)
    assert (y.tolist(), dx.tolist()) == ([[np.inf, 0]], [[0, np.inf, np.inf, 0]])
    assert np.signbit(y[0, 1])


SHAPE = (6, 4, 5)


@pytest.mark.parametrize(
    ("kind", "arguments", "named"),
    [
        (tm.Reshape, {"shape": (7, -1)}, [SHAPE]),
        (tm.Reshape, {"shape": (6, 21)}, [SHAPE]),
        (tm.Reshape, {"shape": (-1, -1)}, [(-1, -1)]),
        (tm.Reshape, {"shape": (-2, 60)}, ["shape"]),
        (tm.Reshape, {"shape": (6, 4, 5, 0)}, []),
        (tm.Reshape, {"shape": (120, *[1] * 7)}, []),
        (tm.Reshape, {"shape": ()}, ["shape"]),
        (tm.Transpose, {"order": (1, 0, 2, 3)}, ["batch"]),
        (tm.Transpose, {"order": (0, 2, 1)}, [SHAPE]),
        (tm.Transpose, {"order": (0, 1, 1, 2)}, []),
        (tm.Expand, {"shape": (6, 4, 7)}, [SHAPE, (6, 4, 7)]),
        (tm.Expand, {"shape": (1 << 15, 1 << 15, 6, 4, 5)}, ["limits"]),
        (tm.Slice, {"step": 0}, ["step"]),
        (tm.Slice, {"start": 3, "stop": 3}, [SHAPE]),
        (tm.Slice, {"start": (1, 2), "axis": (1, 2, 3)}, []),
        (tm.Slice, {"start": (1, 2), "axis": (3, -1)}, []),
        (tm.Split, {"sizes": (2, 3), "index": 0}, ["sizes", 5, SHAPE]),
        (tm.Split, {"sizes": (3, 3), "index": 2}, ["index"]),
        (tm.Split, {"sizes": 4, "index": 3}, []),  # parts of 2 channels are used up after three
        (tm.Split, {"sizes": 0, "index": 0}, ["sizes"]),
        (tm.Crop, {}, ["size", "like"]),
        (tm.Crop, {"size": 2, "like": "input"}, ["size", "like"]),
        (tm.Crop, {"size": (5, 5)}, [SHAPE]),
        (tm.Crop, {"size": (1, 1, 1, 1)}, [SHAPE]),
        (tm.Crop, {"like": "nothing"}, ["nothing"]),
        (tm.ChannelShuffle, {"groups": 4}, [4]),
        (tm.PixelShuffle, {"scale": 2}, [SHAPE]),
        (tm.PixelUnshuffle, {"scale": 2}, [SHAPE]),
        (tm.PixelUnshuffle, {"scale": 0}, ["scale"]),
        (tm.Pad, {"padding": -2}, [SHAPE]),
        (tm.Pad, {"padding": (1, 2, 3), "axes": (1, 2)}, ["padding"]),
        (tm.Pad, {"padding": 1, "axes": (3, -1)}, []),
        (tm.Pad, {"padding": 6, "mode": "reflect", "axes": [1]}, [SHAPE]),
    ],
    ids=repr,
)
def test_what_does_not_fit_is_refused_with_its_name_and_sizes(kind, arguments, named):
    with refusal("culprit", *named):
        tm.plan([kind(**arguments, name="culprit")], SHAPE)


@pytest.mark.parametrize("other", [(6, 3, 4), (6, 4), (6, 4, 5, 1)], ids=repr)
def test_concat_needs_all_other_axes_to_agree(other):
    with refusal("culprit", SHAPE, other):
        tm.plan([tm.Concat(axis=2, inputs=["a", "b"], name="culprit")], {"a": SHAPE, "b": other})


def test_the_most_scattered_view_can_be_expanded():
    """The order of 14 bits is reversed, which leaves an axis of as many runs."""
    layers = [each for bit in range(13) for each in (tm.Reshape((1 << bit, -1, 2)), tm.Transpose((0, 1, 3, 2)))]
    check([*layers, tm.Reshape((1, 1, -1, 1)), tm.Expand((1, 2, 1, 2))], (1 << 14,), "float64")
