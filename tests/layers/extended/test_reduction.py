import numpy as np
import pytest
from arrivals import check_behind_anything
from numerics import Random, assert_close, check, check_by_finite_differences, draws, refusal, run
from numpy.testing import assert_array_equal

import pytiml as tm

each_kind = pytest.mark.parametrize("kind", [tm.ReduceSum, tm.ReduceMean, tm.ReduceMax, tm.ReduceMin])
each_extreme = pytest.mark.parametrize(("kind", "sign"), [(tm.ReduceMax, 1), (tm.ReduceMin, -1)])


@each_kind
def test_random_axes_agree_with_the_reference(kind, dtype):
    for rng, level in draws(5, dtype, kind.__name__):
        shape = rng.any_shape()
        layer = kind(rng.pick(rng.axis(shape), rng.permutation(rng.axes(shape))), keepdims=rng.pick(True, False))
        check_behind_anything([layer], [shape], dtype, rng, level=level)


@pytest.mark.parametrize("kind", [tm.ReduceMean, tm.ReduceMax])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((19, 41, 43), 1), ((19, 41, 43), (2, 3)), ((19, 41, 43), (1, 3)), ((3, 90, 91), (1, 2, 3)), ((2100, 9), -1)],
    ids=repr,
)
def test_shapes_that_take_several_tasks(kind, shape, axes, dtype):
    check([tm.Normalize(scale=2), kind(axes)], shape, dtype, batch=2, max_batch=3, threads=2)


@pytest.mark.parametrize(("shape", "axis"), [((1_000_000,), 1), ((3, 300_000), 2), ((50_000, 20), 1)], ids=repr)
@pytest.mark.parametrize("before", [[], [tm.Normalize()]], ids=["as given", "channels last"])
def test_a_long_mean_is_accurate(shape, axis, before, dtype):
    # One running sum would be off by thousands of roundings, since equal terms all round the same way.
    x = np.full((1, *shape), np.float32(0.1), np.float64)
    y = run([*before, tm.ReduceMean(axis)], x, dtype)
    assert_close(y, x.take([0], axis), dtype, terms=1000)


@each_extreme
def test_ties_share_the_gradient(kind, sign, dtype):
    y, dx = run([kind(-1)], sign * np.array([[[5, 1, 5, 0], [2, 2, 2, 2], [-3, -1, -2, -9]]]), dtype, dy=1)
    assert (sign * y).tolist() == [[[5], [2], [-1]]]
    assert dx.tolist() == [[[0.5, 0, 0.5, 0], [0.25] * 4, [0, 1, 0, 0]]]


@each_extreme
def test_ties_are_counted_over_all_the_axes(kind, sign, dtype):
    x = Random("ties").integers(3, size=(2, 5, 17, 6)).astype(float)
    for axes in ((1, 3), (2, 3), (1, 2, 3)):
        check([kind(axes)], x.shape[1:], dtype, x=sign * x)


@each_extreme
def test_an_infinity_can_win_or_lose(kind, sign, dtype):
    x = sign * np.array([[-np.inf] * 19, [*[1] * 18, np.inf]])
    assert (sign * run([kind(1)], x, dtype)).tolist() == [[-np.inf], [np.inf]]


@each_kind
@pytest.mark.parametrize("axis", [1, 2])
def test_a_nan_at_any_place_spoils_only_its_own_result(kind, axis, dtype):
    x = np.zeros((1, 20, 20))
    x[0, range(19), range(19)] = np.nan
    assert_array_equal(np.isnan(run([kind(axis)], x, dtype)).ravel(), np.arange(20) < 19)


@each_kind
def test_gradients_agree_with_finite_differences(kind):
    check_by_finite_differences([kind((1, -1), keepdims=False)], (3, 4, 5))


@pytest.mark.parametrize(
    ("axes", "keepdims", "shape"),
    [(2, True, (3, 1, 5)), (2, False, (3, 5)), ((-1, 1), False, (4,)), ((1, 2, 3), False, (1,))],
)
def test_the_shape_that_is_left(axes, keepdims, shape):
    assert tm.CNN([tm.ReduceSum(axes, keepdims)], (3, 4, 5))["reducesum1"].shape == shape


@pytest.mark.parametrize("axes", [[], (2, 2), (3, -1)], ids=repr)
def test_no_axis_or_one_twice_is_refused(axes):
    with refusal("culprit"):
        tm.plan([tm.ReduceSum(axes, name="culprit")], (3, 4, 5))
