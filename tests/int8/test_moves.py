"""Layers that move bytes are exact. Those that average them are right up to the order of their sums."""

import numpy as np
import pytest
from arrivals import arrival
from int8_trials import FITTED, SAME, check, in_int8, to_bytes
from numerics import CHANNEL_COUNTS
from random_layers import REARRANGEMENTS, random_pool, random_resize

import pytiml as tm


def surrounded(layer, rng):
    """It mostly reads bytes, and keeps their grid, gets another or has none of its own."""
    return [*rng.pick([to_bytes()], [to_bytes()], [to_bytes()], []), in_int8(layer, rng.pick(SAME, FITTED, None))]


@pytest.mark.parametrize("name", REARRANGEMENTS)
def test_rearranging_maps_in_any_order(name, rng):
    for _ in range(6):
        layer, shape = REARRANGEMENTS[name](rng)
        given, route = arrival(rng, tuple(shape), "a")
        layers = [*(in_int8(each, SAME) for each in route), in_int8(layer, rng.pick(SAME, FITTED, None))]
        check([*layers, *rng.pick([], [tm.Scale()], [in_int8(tm.Scale())])], {"a_in": given}, rng)


@pytest.mark.parametrize("layer", [tm.Identity(), tm.Dropout(0.5), tm.Flatten()], ids=repr)
def test_handing_on(layer, rng):
    for _ in range(4):
        check(surrounded(layer, rng), rng.shape(), rng)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding_rows_and_columns(mode, rng):
    for _ in range(5):
        shape, value = rng.shape(rng.pick(1, 2), 5, 8), rng.pick(0, 0.3, -1e9) * (mode == "constant")
        check(surrounded(tm.Pad(rng.sizes(2 * len(shape[1:]), -2, 2), mode, value), rng), shape, rng)


def test_concat_of_one_grid_of_several_and_of_floats(rng):
    for _ in range(20):
        shapes = np.tile(rng.any_shape(most_rank=4, cells=500), (3, 1))
        axis = rng.pick(1, rng.axis(shapes[0]))
        shapes[1:, axis - (axis > 0)] = rng.pick(1, 2, 5, 17), rng.between(1, 4)
        grids = rng.pick([(0.02, 120)], [(0.02, 120), FITTED, None])
        parts = [to_bytes(rng.pick(*grids), inputs=name.upper(), name=name) for name in "abc"]
        layer = tm.Concat(axis, inputs=[rng.pick(*"abc") for _ in range(rng.between(2, 4))])
        inputs = dict(zip("ABC", shapes.tolist(), strict=True))
        check([*parts, in_int8(layer, rng.pick(SAME, FITTED, None))], inputs, rng)


@pytest.mark.parametrize("kind", [tm.MaxPool, tm.AvgPool])
def test_pools(kind, rng):
    for _ in range(20):
        layer, shape = random_pool(rng, kind)
        check(surrounded(layer, rng), shape, rng)


def test_unpooling_finds_the_first_of_equal_bytes(rng):
    for _ in range(20):
        pool, shape = random_pool(rng, tm.MaxPool)
        coarse = to_bytes((0.5, rng.pick(0, 2, 128, 255)))
        pool = rng.pick(in_int8(pool, SAME), in_int8(pool, SAME), in_int8(pool), pool)
        between = rng.pick([], [in_int8(tm.Scale(bias=True))], [tm.Scale(bias=True)])
        unpool = tm.MaxUnpool("pool")
        check([coarse, pool, *between, rng.pick(in_int8(unpool, SAME), in_int8(unpool), unpool)], shape, rng)


def test_unpooling_from_windows_of_more_cells_than_a_byte_counts(rng):
    layers = [to_bytes(), in_int8(tm.MaxPool(17, name="pool"), SAME), in_int8(tm.MaxUnpool("pool"), SAME)]
    check(layers, (19, 35, 20), rng)


@pytest.mark.parametrize("kind", [tm.AdaptiveAvgPool, tm.AdaptiveMaxPool])
def test_adaptive_pools(kind, rng):
    for _ in range(8):
        axes = rng.pick(2, 2, 1)
        size = rng.pick(rng.between(1, 5), [rng.pick(None, *rng.sizes(3, 1, 14)) for _ in range(axes)])
        check(surrounded(kind(size), rng), rng.shape(axes, most=11), rng)


@pytest.mark.parametrize("kind", [tm.GlobalAvgPool, tm.GlobalMaxPool])
def test_global_pools(kind, rng):
    for channels in CHANNEL_COUNTS[::3]:
        check(surrounded(kind(), rng), (channels, *rng.sizes(rng.pick(2, 2, 1), 1, 25)), rng)


def test_the_average_of_many_high_bytes(rng):
    x = rng.choice([254.0, 255.0], (1, 5, 300, 300))
    outputs = check([to_bytes((1, 0)), in_int8(tm.GlobalAvgPool(name="mean"), None)], x.shape[1:], rng, x=x)
    np.testing.assert_allclose(outputs["mean"].ravel(), x.mean(axis=(0, 2, 3)), atol=0.01)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_upsampling(mode, rng):
    for _ in range(8):
        axes = rng.pick(2, 2, 1)
        extent = rng.pick({"scale": rng.pick(2, 2, 3, 1.5, 0.5)}, {"size": rng.sizes(axes, 1, 15)})
        style = {} if mode == "nearest" else rng.pick({}, {"align_corners": True}, {"antialias": True})
        check(surrounded(tm.Upsample(mode=mode, **extent, **style), rng), rng.shape(axes, least=3), rng)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing(mode, rng):
    for _ in range(12):
        shape = rng.shape(rng.pick(2, 2, 1), least=3, most=9)
        check(surrounded(random_resize(rng, shape, mode), rng), shape, rng)


LARGE = [
    *(tm.Transpose((0, 3, 1, 2)), tm.Pad((1, -2, 3, 4), "reflect"), tm.ChannelShuffle(2), tm.PixelShuffle(3)),
    *(tm.MaxPool(3, 2, 1), tm.AvgPool(2), tm.GlobalAvgPool(), tm.Upsample(2), tm.Upsample(2, mode="bilinear")),
]


@pytest.mark.parametrize("layer", LARGE, ids=repr)
def test_sizes_that_take_several_tasks(layer, rng):
    check([to_bytes(), in_int8(layer, SAME)], (90, 23, 31), rng, batch=2, threads=2)
