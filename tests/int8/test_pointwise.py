"""Rounding, tables and arithmetic are exact, alone and fused behind a product."""

import numpy as np
import pytest
from arrivals import arrival, broadcastable
from int8_trials import FITTED, SAME, check, in_int8, to_bytes
from numpy.testing import assert_array_equal

import pytiml as tm

inf, nan = np.inf, np.nan

CLAMPS = [tm.ReLU(), tm.ReLU6(), tm.Clip(-0.7, 1.3), tm.Clip(None, -0.2), tm.Clip(0.4, None)]
CURVES = [
    *(tm.LeakyReLU(0.1), tm.LeakyReLU(-2), tm.Sigmoid(), tm.Tanh(), tm.SiLU(), tm.HardSigmoid(), tm.HardSwish()),
    *(tm.GELU(), tm.GELU("tanh"), tm.ELU(0.375), tm.Mish(), tm.Softplus(), tm.Softplus(2, 3), tm.Abs(), tm.Exp()),
    *(tm.Log(), tm.Sqrt(), tm.Erf(), tm.Sin(), tm.Cos(), tm.Pow(2), tm.Pow(-1), tm.Pow(1.75), tm.Pow(0)),
    tm.Normalize(0.3, 1.7, -0.9),
]
UNUSUAL = np.float32([nan, -nan, inf, -inf, 3e38, -3e38, 3e9, -3e9, 7e4, -7e4, 1e-40, -0.0])


def test_rounding_that_is_worked_out_on_paper(rng):
    x = np.float32([[0.25, 0.75, -0.25, -0.75, 0.3, -1.6, -2, 126.2, 127, inf, -inf, nan]])
    net = tm.CNN([to_bytes((0.5, 3))], x.shape[1:])
    assert_array_equal(net.predict(x), [[0, 1, 0, -1, 0.5, -1.5, -1.5, 126, 126, 126, -1.5, 126]])


@pytest.mark.parametrize("zero_point", [0, 1, 128, 255])
def test_rounding_of_ties_their_neighbours_and_unusual_values(zero_point, rng):
    for scale in (1, 0.1, 0.0371, 1e-30, 1e30):
        ties = np.float32((np.arange(-2, 257) - zero_point + 0.5) * scale)
        x = np.hstack([ties, np.nextafter(ties, inf), np.nextafter(ties, -inf), UNUSUAL])
        check([to_bytes((scale, zero_point))], x.shape, rng, x=x[None])


@pytest.mark.parametrize("shape", [(1, 9, 7), (3, 17, 19), (20, 5)])
def test_unusual_values_reach_a_product_as_bytes(shape, rng):
    x = np.where(rng.random((2, *shape)) < 0.2, rng.choice(UNUSUAL, (2, *shape)), rng.values(2, *shape))
    for before in ([], [in_int8(tm.ReLU(), (0.02, 9))], [in_int8(tm.Scale(bias=True), (0.02, 99))]):
        check([*before, in_int8(tm.Conv(5, 3, padding=1), FITTED, (0.02, 99))], shape, rng, x=x)


@pytest.mark.parametrize("layer", CLAMPS + CURVES, ids=repr)
def test_tables_on_every_byte(layer, rng):
    x = rng.permutation(np.arange(-255.0, 256))[None]
    for scale, output in [(0.031, FITTED), (0.031, None), (0.9, rng.pick(SAME, (0.01, 128)))]:
        check([to_bytes((scale, rng.pick(0, 90, 128, 255))), in_int8(layer, output)], x.shape[1:], rng, x=x * scale)


@pytest.mark.parametrize("layer", [*CLAMPS, tm.SiLU(), tm.GELU()], ids=repr)
def test_activations_of_floats(layer, rng):
    for output in (FITTED, None):
        check([in_int8(layer, output)], rng.shape(), rng)


def test_scales_and_shifts(rng):
    for _ in range(16):
        shape = rng.any_shape(most_rank=4)
        mean, std = (rng.uniform(0.5, 2, shape[0]).tolist() for _ in "ab")
        scale = tm.Scale(bias=rng.pick(True, False), axis=rng.pick(1, rng.axis(shape)))
        layer = in_int8(rng.pick(scale, tm.Normalize(mean, rng.pick(std, 2), 0.7)), rng.pick(FITTED, None))
        check([*rng.pick([], [to_bytes()]), layer], shape, rng)


@pytest.mark.parametrize("kind", [tm.Add, tm.Sub, tm.Mul])
def test_arithmetic_that_broadcasts_maps_in_any_order(kind, rng):
    for _ in range(16):
        whole, inputs, layers = rng.any_shape(most_rank=4, cells=600), {}, []
        names = "ab" if kind is tm.Sub else rng.pick("ab", "ab", "abc")
        for name in names:
            inputs[f"{name}_in"], route = arrival(rng, rng.pick(whole, broadcastable(rng, whole)), name)
            layers += rng.pick(route, *3 * [[in_int8(each, SAME) for each in route]])
        check([*layers, in_int8(kind(inputs=list(names)), rng.pick(FITTED, FITTED, None))], inputs, rng)


@pytest.mark.parametrize("kind", [tm.Add, tm.Sub, tm.Mul])
def test_arithmetic_on_every_pair_of_bytes(kind, rng):
    a, b = np.indices((256, 256)).reshape(2, 1, 64, 32, 32)
    layers = [to_bytes((0.031, 100), inputs="A", name="a"), to_bytes((0.017, 3), inputs="B", name="b")]
    x, shapes = {"A": (a - 100) * 0.031, "B": (b - 3) * 0.017}, dict.fromkeys("AB", a.shape[1:])
    for output in (FITTED, None):
        check([*layers, in_int8(kind(inputs=["a", "b"]), output)], shapes, rng, x=x, threads=2)


def random_chain(rng, channels):
    """A writer, and layers that may fuse behind it. They may read the maps "skip", "gate" and "input"."""
    writers = [
        *(tm.Conv(channels, 1), tm.Conv(channels, 3, padding=1), tm.Conv(channels, 3, padding=1, groups=channels)),
        *(tm.ConvTranspose(channels, 3, padding=1), tm.Linear(channels, axis=1), tm.AvgPool(3, 1, 1)),
        *(tm.Add(inputs=["skip", "other"]), tm.Mul(inputs=["other", "gate"])),
    ]
    yield in_int8(rng.pick(*writers), rng.pick(FITTED, None), name="n0")
    for number in range(rng.between(1, 4)):
        pair = rng.permutation([f"n{number}", rng.pick("skip", "skip", "gate", "input", f"n{number}")]).tolist()
        stages = [
            *(tm.Identity(), tm.Scale(bias=True), rng.pick(*CLAMPS), rng.pick(*CLAMPS), rng.pick(*CURVES[:12])),
            *(tm.Add(inputs=pair), rng.pick(tm.Sub, tm.Mul)(inputs=pair)),
        ]
        yield in_int8(rng.pick(*stages), rng.pick(FITTED, None, None), name=f"n{number + 1}")


@pytest.mark.parametrize("group", range(3))
def test_fusion_changes_no_bit(group, rng):
    for _ in range(20):
        shape = rng.shape(axes=2)
        gate, skip = in_int8(tm.GlobalMaxPool(name="gate")), to_bytes(inputs="input", name="skip")
        check([gate, skip, in_int8(tm.Tanh(name="other")), *random_chain(rng, shape[0])], shape, rng)


@pytest.mark.parametrize("layer", [tm.Softmax(), tm.LayerNorm(1), tm.PReLU(), tm.BatchNorm(), tm.LRN(3)], ids=repr)
def test_other_layers_run_in_float_between_conversions(layer, rng):
    for middle in (layer, in_int8(layer), in_int8(layer, None)):
        check([in_int8(tm.Conv(9, 1)), middle, in_int8(tm.Conv(5, 1))], rng.shape(axes=2), rng)
