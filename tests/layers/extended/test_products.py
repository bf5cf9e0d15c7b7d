"""The product of two maps, and Linear along one axis."""

import numpy as np
import pytest
from arrivals import broadcastable, check_behind_anything
from numerics import CHANNEL_COUNTS, check, check_by_finite_differences, draws, every_level, refusal, run
from samples import attention

import pytiml as tm

PRODUCT = [tm.MatMul(inputs=["a", "b"])]


def test_random_products_agree_with_the_reference(dtype):
    for rng, level in draws(18, dtype, "matmul"):
        rows, depth, cols = (rng.pick(rng.between(1, 7), rng.pick(*CHANNEL_COUNTS)) for _ in range(3))
        leading = rng.sizes(rng.pick(0, 1, 1, 2, 3, 5), 1, 3 if rows * depth * cols < 2000 else 2)
        left, right = (broadcastable(rng, leading, least_rank=0) for _ in "ab")
        check_behind_anything(PRODUCT, [(*left, rows, depth), (*right, depth, cols)], dtype, rng, level=level)


@pytest.mark.parametrize(
    "shapes",
    [
        ((7, 1301), (1301, 19)),
        ((701, 9), (9, 17)),
        ((5, 11), (11, 1030)),
        ((2, 130, 67), (2, 67, 150)),
        ((40, 3, 20), (20, 5)),
        ((1, 2500), (2500, 1)),
    ],
    ids=repr,
)
def test_products_that_cross_the_blocking_limits(shapes, dtype):
    for rng, _ in draws(1, dtype, shapes):
        check_behind_anything(PRODUCT, shapes, dtype, rng, batch=2, max_batch=3, threads=2)


@every_level
def test_a_map_times_its_own_transpose(level, dtype):
    check([tm.Transpose((0, 2, 1), name="t"), tm.MatMul(inputs=["input", "t"])], (9, 17), dtype, level=level)
    check([tm.MatMul(inputs=["input", "input"])], (2, 9, 9), dtype, level=level)


@every_level
def test_an_attention_block(level, dtype):
    check(attention(), (12, 3, 5), dtype, level=level)


def test_a_nan_spoils_only_its_row_or_column(dtype):
    a, b = np.ones((2, 7, 5)), np.ones((2, 5, 19))
    a[0, 3, 4] = b[1, 0, 18] = np.nan
    np.testing.assert_array_equal(run(PRODUCT, {"a": a, "b": b}, dtype), a @ b)


@pytest.mark.parametrize("shapes", [((3, 4), (4, 2)), ((2, 1, 3, 4), (3, 4, 2))], ids=repr)
def test_the_gradients_of_a_product_agree_with_finite_differences(shapes):
    check_by_finite_differences(PRODUCT, dict(zip("ab", shapes, strict=True)))


@pytest.mark.parametrize("shapes", [((3, 4), (5, 2)), ((4,), (4, 2)), ((3, 4), (4,)), ((2, 3, 4), (3, 4, 5))], ids=repr)
def test_maps_that_cannot_be_multiplied_are_refused_with_both_sizes(shapes):
    with refusal("matmul1", *shapes):
        tm.plan(PRODUCT, dict(zip("ab", shapes, strict=True)))


def test_linear_along_random_axes_agrees_with_the_reference(dtype):
    for rng, level in draws(12, dtype, "linear axis"):
        shape, flags = rng.any_shape(cells=600), {key: rng.pick(True, False) for key in ("bias", "transposed")}
        layer = tm.Linear(rng.pick(*CHANNEL_COUNTS), axis=rng.pick(-1, rng.axis(shape), None), **flags)
        check_behind_anything([layer], [shape], dtype, rng, level=level)


@pytest.mark.parametrize(("shape", "features"), [((197, 70), 130), ((3, 1100), 9), ((2, 3, 400, 5), 3)], ids=repr)
@pytest.mark.parametrize("transposed", [False, True])
def test_linear_on_tokens_that_cross_the_blocking_limits(shape, features, transposed, dtype):
    check([tm.Linear(features, axis=-1, transposed=transposed)], shape, dtype, batch=2, max_batch=3, threads=2)


@pytest.mark.parametrize(
    "layer", [tm.Linear(2, axis=-1), tm.Linear(2, axis=2, transposed=True), tm.Linear(2, transposed=True)], ids=repr
)
def test_the_gradients_of_linear_agree_with_finite_differences(layer):
    check_by_finite_differences([layer], (3, 4, 5))


@pytest.mark.parametrize(("transposed", "shape"), [(False, (400, 25)), (True, (25, 400))])
def test_the_fan_in_is_the_length_of_the_axis(transposed, shape):
    weight, bias = tm.CNN([tm.Linear(400, axis=-1, transposed=transposed)], (4, 25)).get_params().values()
    assert (weight.shape, bias.shape) == (shape, (400,))
    assert all(0.19 < np.abs(values).max() <= 0.2 for values in (weight, bias))
