import numpy as np
import pytest
from arrivals import broadcastable, check_behind_anything
from numerics import Random, assert_close, check, check_by_finite_differences, draws, refusal, run
from numpy.testing import assert_array_equal

import pytiml as tm

inf, nan = np.inf, np.nan

OF_TWO, OF_MANY = [tm.Sub, tm.Div, tm.Pow], [tm.Add, tm.Mul, tm.Min, tm.Max]
each_kind = pytest.mark.parametrize("kind", OF_TWO + OF_MANY)


def joined(kind, names="ab"):
    """Layers that join those maps. A divisor or a base is first moved away from zero."""
    names, limited = list(names), {tm.Div: 1, tm.Pow: 0}.get(kind)
    if limited is None:
        return [kind(inputs=names)]
    source, names[limited] = names[limited], "positive"
    return [tm.Sigmoid(inputs=source), tm.Normalize(-0.75, name="positive"), kind(inputs=names)]


@each_kind
def test_random_broadcasts_agree_with_the_reference(kind, dtype):
    for rng, level in draws(5, dtype, kind.__name__):
        whole, count = rng.any_shape(), rng.pick(2, 2, 3, 4) if kind in OF_MANY else 2
        shapes = [broadcastable(rng, whole) for _ in range(count)]
        check_behind_anything(joined(kind, "abcd"[:count]), shapes, dtype, rng, level=level)


LARGE = {
    "the same shape": ((9, 41, 43), (9, 41, 43)),
    "one value": ((1,), (9, 41, 43)),
    "a value per pixel": ((19, 31, 33), (1, 31, 33)),
    "a row": ((5, 41, 67), (67,)),
    "a column and a row": ((3, 130, 1), (1, 70)),
    "a long vector": ((20011,), (1,)),
}


@pytest.mark.parametrize("kind", [tm.Sub, tm.Mul, tm.Max])
@pytest.mark.parametrize("shapes", LARGE.values(), ids=LARGE)
def test_shapes_that_take_several_tasks(kind, shapes, dtype):
    check(joined(kind), dict(zip("ab", shapes, strict=True)), dtype, batch=2, max_batch=3, threads=2)


@each_kind
def test_one_map_on_both_sides_gets_both_gradients(kind, dtype):
    check([tm.Sigmoid(), tm.Normalize(-0.75, name="a"), kind(inputs=["a", "a"])], (5, 3, 4), dtype)


@each_kind
@pytest.mark.parametrize("shapes", [((3, 1, 4), (2, 1)), ((4,), (2, 3, 4))], ids=repr)
def test_gradients_agree_with_finite_differences(kind, shapes):
    check_by_finite_differences(joined(kind), dict(zip("ab", shapes, strict=True)))


def test_shapes_are_aligned_at_their_end_and_never_with_the_batch(dtype):
    x = {"a": [[[1], [2]], [[3], [4]]], "b": [[10, 20], [30, 40]]}
    assert run([tm.Sub(inputs=["b", "a"])], x, dtype).tolist() == [[[9, 19], [8, 18]], [[27, 37], [26, 36]]]


@pytest.mark.parametrize(("kind", "winner"), [(tm.Max, [0, 0.5, 1]), (tm.Min, [1, 0.5, 0])])
def test_a_tie_shares_the_gradient(kind, winner, dtype):
    _, (da, db) = run([kind(inputs=["a", "b"])], {"a": [[1, 2, 3]], "b": [[2]]}, dtype, dy=1)
    assert (da.tolist(), db.tolist()) == ([winner], [[1.5]])


@pytest.mark.parametrize("kind", [tm.Min, tm.Max])
def test_three_that_tie_share_as_two_steps_would(kind, dtype):
    _, dx = run([kind(inputs=["a", "b", "c"])], dict.fromkeys("abc", ((7,),)), dtype, dy=1)
    assert [each.item() for each in dx] == [0.25, 0.25, 0.5]


@each_kind
def test_a_nan_on_either_side_passes_and_stays_in_its_place(kind, dtype):
    holes, plain = np.where(np.eye(19), nan, 2), np.full((19, 19), 3)
    for x in ({"a": holes, "b": plain}, {"a": plain, "b": holes}):
        assert_array_equal(np.isnan(run([kind(inputs=["a", "b"])], x, dtype)), np.isnan(holes))


@pytest.mark.parametrize(
    ("kind", "a", "b", "y"),
    [
        (tm.Div, [1, -1, 0, 1, inf], [0, 0, 0, inf, inf], [inf, -inf, nan, 0, nan]),
        (tm.Max, [-inf, inf, -inf], [1, 1, -inf], [1, inf, -inf]),
        (tm.Min, [-inf, inf, inf], [1, 1, inf], [-inf, 1, inf]),
        (tm.Pow, [0, 0, 0, -1, -1, -1, 1, nan], [0, 2, -1, 2, 3, 0.5, nan, 0], [1, 0, inf, 1, -1, nan, 1, 1]),
    ],
)
def test_the_ends_of_the_domain(kind, a, b, y, dtype):
    assert_array_equal(run([kind(inputs=["a", "b"])], {"a": [a], "b": [b]}, dtype), [y])


def test_the_slopes_of_a_power_at_zero_and_below(dtype):
    x = {"a": [[0, 0, 0, 0, -1]], "b": [[0, 1, 2, 0.5, 2]]}
    _, (da, db) = run([tm.Pow(inputs=["a", "b"])], x, dtype, dy=1)
    assert_array_equal(da, [[0, 1, 0, inf, -2]])
    assert_array_equal(db, [[0, 0, 0, 0, nan]])


def test_the_slopes_of_a_quotient_do_not_square_the_divisor(dtype):
    sizes = 2.0 ** np.array([[-100, 100]])
    _, (da, db) = run([tm.Div(inputs=["a", "b"])], {"a": sizes, "b": sizes}, dtype, dy=1)
    assert (da * sizes).tolist() == (-db * sizes).tolist() == [[1, 1]]


def test_the_gradient_of_one_value_is_accurate_over_a_million_cells(dtype):
    x = {"a": Random("million").values(1, 1000, 1000, mean=100), "b": [[1]]}
    _, (_, db) = run([tm.Mul(inputs=["a", "b"])], x, dtype, dy=1)
    assert_close(db, [[x["a"].sum()]], dtype, terms=100)


@each_kind
@pytest.mark.parametrize("other", [(3,), (3, 1, 1), (2, 6), (2, 2, 2, 6)], ids=repr)
def test_shapes_that_do_not_broadcast_are_refused_with_both_sizes(kind, other):
    with refusal("culprit", (2, 4, 6), other):
        tm.plan([kind(inputs=["a", "b"], name="culprit")], {"a": (2, 4, 6), "b": other})


@pytest.mark.parametrize(
    ("kind", "count"),
    [(tm.Sub, 1), (tm.Sub, 3), (tm.Div, 1), (tm.Div, 3), (tm.MatMul, 1), (tm.MatMul, 3), (tm.Min, 1), (tm.Max, 1)],
)
def test_a_wrong_number_of_inputs_is_refused(kind, count):
    with refusal("culprit", "inputs"):
        tm.plan([kind(inputs=["input"] * count, name="culprit")], (2, 2))
