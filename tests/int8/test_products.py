"""Convolutions and Linear with int8 weights are exact."""

from dataclasses import replace

import numpy as np
import pytest
from arrivals import arrival
from int8_trials import FITTED, SAME, check, in_int8, to_bytes
from numerics import CHANNEL_COUNTS
from numpy.testing import assert_array_equal
from random_layers import random_convolution

import pytiml as tm
from pytiml import Conv, ConvTranspose, Linear
from pytiml._convolution.int8 import emitting, winograd


def surrounded(layer, rng):
    """It reads floats, bytes on its grid or bytes on another, and writes bytes or floats."""
    before, grid = rng.pick(([], FITTED), ([to_bytes()], SAME), ([to_bytes()], SAME), ([to_bytes()], FITTED))
    return [*before, in_int8(layer, rng.pick(FITTED, FITTED, None), grid)]


@pytest.mark.parametrize("kind", [Conv, ConvTranspose])
def test_random_geometries(kind, rng):
    for _ in range(50):
        layer, shape = random_convolution(rng, kind, "auto")
        check(surrounded(layer, rng), shape, rng)


def test_same_padding(rng):
    for _ in range(8):
        layer, shape = random_convolution(rng, Conv, "auto")
        check(surrounded(replace(layer, padding="same", caffe_mode=True), rng), shape, rng)


def test_channel_counts_around_each_vector_width(rng):
    for inputs, outputs in zip(CHANNEL_COUNTS, reversed(CHANNEL_COUNTS), strict=True):
        layers = [Conv(outputs, 3, padding=1), Conv(outputs, 3, padding=1, groups=outputs), Conv(inputs, 1)]
        check(list(map(in_int8, layers)), (inputs, 3, 5), rng)


def test_the_usual_kernels_on_rows_of_any_length(rng):
    for cols in (*range(1, 16), 28, 29):
        kernel, stride, channels = rng.pick(1, 3, 3, 5, 7), rng.pick(1, 2), rng.pick(3, 16, 24, 64, 72)
        dense = Conv(channels, kernel, stride=stride, padding=kernel // 2)
        for layer in (dense, replace(dense, groups=channels)):
            check([to_bytes(), in_int8(layer)], (channels, rng.between(1, 9), cols), rng)


@pytest.mark.parametrize("size", [2, 4])
def test_winograd_is_exact(size, rng, monkeypatch):
    monkeypatch.setattr(winograd.TileSchedule, "cost", property(lambda tiles: -1 if tiles.size == size else 0))
    monkeypatch.setattr(emitting, "tiled", winograd.tiled.__wrapped__)
    for _ in range(12):
        groups, padding = rng.pick(1, 1, 2), rng.pick(1, 1, 0, 2, (0, 3, 1, 0))
        conv = Conv(groups * rng.pick(*CHANNEL_COUNTS), 3, padding=padding, groups=groups, name="conv")
        shape = (groups * rng.pick(32, 34, 50, 96), *rng.sizes(2, 3, rng.pick(9, 40)))
        check(surrounded(conv, rng), shape, rng, threads=2)
    skip = [in_int8(Conv(34, 3, padding=1, name="skip")), in_int8(Conv(34, 3, padding=1, name="body"), None)]
    check([*skip, in_int8(tm.Add(inputs=["body", "skip"])), in_int8(tm.SiLU())], (34, 13, 11), rng)


LARGE = {
    "several panels": (Conv(130, 3, padding=1), (70, 9, 8), 2, 2),
    "deep": (Conv(17, 3), (531, 5, 4), 2, 2),
    "deep pointwise": (Conv(530, 1), (1030, 3, 3), 3, 3),
    "deep strided pointwise": (Conv(70, 1, 2), (520, 7, 7), 2, 2),
    "deep groups": (Conv(140, 3, 2, 1, groups=2), (150, 9, 9), 2, 2),
    "many small groups": (Conv(128, 3, padding=1, groups=32), (128, 9, 9), 1, 1),
    "deep depthwise": (Conv(530, 3, 2, 1, groups=530), (530, 9, 9), 2, 2),
    "large depthwise": (Conv(32, 5, padding=2, groups=32), (32, 45, 47), 1, 1),
    "deep transposed": (ConvTranspose(70, 4, 2, 1), (130, 5, 6), 2, 3),
    "cells that no tap reaches": (ConvTranspose(20, 2, 3), (260, 4, 4), 2, 2),
    "many taps": (Conv(5, 23, padding=9), (18, 8, 9), 2, 2),
    "taps far apart": (Conv(9, 3, padding=18, dilation=18), (20, 21, 23), 1, 2),
    "patches": (Conv(24, 16, stride=16), (3, 48, 32), 2, 2),
    "wide rows": (Conv(9, 3, padding=1), (3, 4, 811), 2, 2),
    "wide rows without padding": (Conv(9, (2, 3), (1, 2)), (5, 3, 1001), 1, 2),
    "wide transposed": (ConvTranspose(5, 3, 2, 1, output_padding=1), (6, 3, 433), 2, 2),
    "wide depthwise": (Conv(20, 3, padding=2, dilation=2, groups=20), (20, 3, 450), 1, 1),
    "a stem": (Conv(20, 7, 2, 3), (3, 75, 61), 2, 2),
    "a long stride": (Conv(8, 3, 4, 1), (56, 81, 81), 1, 1),
    "many small images": (Conv(24, 3, padding=1), (10, 5, 5), 37, 37),
    "a short batch": (Conv(24, 3, padding=1, bias="unshared"), (10, 5, 5), 19, 64),
    "a long signal": (Conv(6, 9, 2, 4, dilation=3), (2, 20_011), 2, 2),
    "a long transposed signal": (ConvTranspose(3, 8, 4, 2), (5, 5003), 1, 2),
    "a classifier": (Linear(1000), (515,), 1, 1),
    "a classifier on a map": (Linear(33), (50, 7, 7), 29, 40),
    "tokens": (Linear(130, axis=-1), (197, 70), 2, 2),
}


@pytest.mark.parametrize(("layer", "shape", "batch", "max_batch"), LARGE.values(), ids=LARGE)
def test_sizes_that_take_several_tasks(layer, shape, batch, max_batch, rng):
    check([to_bytes(), in_int8(layer)], shape, rng, batch=batch, max_batch=max_batch, threads=2)


def test_linear_in_all_its_forms_on_maps_in_any_order(rng):
    for _ in range(30):
        shape = rng.any_shape(most_rank=4, cells=600)
        given, route = arrival(rng, shape, "a")
        axis, transposed = rng.pick(None, -1, rng.axis(shape)), rng.pick(True, False)
        layer = Linear(rng.pick(*CHANNEL_COUNTS), rng.pick(True, False), axis=axis, transposed=transposed)
        check([*(in_int8(each, SAME) for each in route), *surrounded(layer, rng)], {"a_in": given}, rng)


TILED = [(226, 18), (228, 18), (3640, 8), (3642, 8)]  # on both sides of the most channels for each size of tile
EXTREME = {
    "dense": (Conv(17, 3), (67, 3, 4)),
    **{f"{depth} deep in tiles": (Conv(16, 3), (depth, side, side)) for depth, side in TILED},
    "depthwise": (Conv(19, 5, groups=19), (19, 5, 6)),
    "transposed": (ConvTranspose(5, 3, 2), (33, 3, 3)),
    "linear": (Linear(9), (4099,)),
}


@pytest.mark.parametrize(("layer", "shape"), EXTREME.values(), ids=EXTREME)
@pytest.mark.parametrize("zero_point", [0, 128, 255])
def test_sums_of_extreme_bytes_and_weights_never_saturate(layer, shape, zero_point, rng):
    layers = [in_int8(layer, None, (1, zero_point), name="a")]
    x = np.stack([np.full(shape, 1e3), np.full(shape, -1e3), rng.choice([-1e3, 1e3], shape)])
    size = tm.CNN(layers, shape).get_params()["a.weight"].shape
    for weight in (np.full(size, -128), np.full(size, 127), rng.choice([-128, 127], size)):
        check(layers, shape, rng, x=x, params={"a.weight": weight.astype(np.int8)})


@pytest.mark.parametrize("zero_point", [0, 255])
def test_sums_do_not_wrap_around(zero_point, rng):
    def trial(depth):
        x = np.stack([np.full(depth, 1e3), np.full(depth, -1e3)])
        params = {"a.weight": np.repeat(np.int8([[-128], [127]]), depth, axis=1)}
        check([in_int8(Linear(2, name="a"), None, (1, zero_point))], (depth,), rng, x=x, params=params)

    trial(65_793)  # 255 * 128 times that still fit in 31 bits
    with pytest.raises(ValueError, match=r"a\.weight: the magnitudes of channel 0 add up to 8,421,632"):
        trial(65_794)


def test_a_product_that_is_worked_out_on_paper(rng):
    net = tm.CNN([in_int8(Conv(2, 2, padding=(1, 0), name="a"), (0.5, 10), (0.25, 3))], (1, 3))
    net.set_params({"a.weight": np.int8([[[1, 2]], [[-3, 1]]]), "a.weight_scale": [1, 2], "a.bias": [0, 0.5]})
    # Its input is rounded to 1, -0.75 and 0.5, behind a zero. The sums are 2, -0.5, 0.25 and 2.5, -7, 6.
    assert_array_equal(net.predict(np.float32([[[1.1, -5, 0.625]]])), [[[2, -0.5, 0], [2.5, -5, 6]]])


def test_new_parameters_take_effect(rng):
    layers = [in_int8(Conv(2, 1, name="a"), None, (1, 100))]
    net, x = tm.CNN(layers, (1, 1)), np.float32([[[3]]])
    for key, values, expected in [
        ("a.bias", [1, 2], [1, 2]),
        ("a.weight", np.int8([[[5]], [[-7]]]), [16, -19]),
        ("a.weight_scale", [2, 0.5], [31, -8.5]),
    ]:
        net.set_params({key: values}, strict=False)
        assert_array_equal(net.predict(x).ravel(), expected)


def test_shared_weights_on_other_grids_and_sizes(rng):
    first = in_int8(Conv(7, 3, padding=1, name="a"))
    check([first, in_int8(tm.ReLU()), in_int8(Conv(7, 3, stride=2, shares="a"))], (7, 6, 5), rng)
