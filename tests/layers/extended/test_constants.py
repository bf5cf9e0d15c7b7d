"""Maps that no input makes."""

import numpy as np
import pytest
from numerics import Random, check, check_by_finite_differences, every_level, refusal

import pytiml as tm

each_kind = pytest.mark.parametrize("kind", [tm.Constant, tm.Parameter])


@each_kind
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"value": 3}, [3]),
        ({"shape": (2, 1)}, [[0], [0]]),
        ({"value": [[1, 2, 3], [4, 5, 6]]}, [[1, 2, 3], [4, 5, 6]]),
        ({"value": [1, 2], "shape": (2, 2)}, [[1, 2], [1, 2]]),
    ],
    ids=repr,
)
def test_every_image_gets_the_value(kind, arguments, expected):
    net = tm.CNN([kind(**arguments, name="map")], (4,), max_batch=2)
    assert net["map"].params["value"].tolist() == expected
    assert net.predict(np.zeros((3, 4))).tolist() == [expected] * 3


def test_random_values_follow_the_seed_and_have_that_deviation():
    layers = [tm.Parameter(shape=(100, 100), std=0.02)]
    first, same, other = (tm.CNN(layers, (1,), seed=seed)["parameter1"].params["value"] for seed in (1, 1, 2))
    assert (first == same).all() and not (first == other).all()
    assert first.std() == pytest.approx(0.02, rel=0.03)
    assert abs(first.mean()) < 0.001


TOKENS = [
    tm.Parameter(shape=(1, 17), name="token"),
    tm.Concat(inputs=["token", "input"], name="tokens"),
    tm.Parameter(shape=(6, 17), name="places"),
    tm.Add(inputs=["tokens", "places"], name="placed"),
    tm.Constant(shape=(17,), name="gain"),
    tm.Mul(inputs=["gain", "placed"]),
]


@every_level
def test_a_class_token_and_learned_places(level, dtype):
    check(TOKENS, (5, 17), dtype, batch=3, max_batch=5, level=level)


def test_a_gradient_is_summed_over_a_large_batch_and_over_copies(dtype):
    check(TOKENS, (5, 17), dtype, batch=301, max_batch=400, copies=2, threads=2)


def test_gradients_agree_with_finite_differences():
    check_by_finite_differences(TOKENS, (5, 17))


@every_level
def test_layers_that_read_only_constants(level, dtype):
    layers = [
        *(tm.Parameter(shape=(3, 4, 4)), tm.Conv(3, 3, padding=1), tm.BatchNorm(), tm.Dropout(0.5), tm.Tanh(name="t")),
        tm.Mul(inputs=["t", "input"]),
    ]
    check(layers, (3, 4, 4), dtype, batch=3, max_batch=4, level=level, outputs=["mul1", "t", "parameter1"])


def test_training_moves_a_parameter_and_never_a_constant():
    net = tm.CNN(TOKENS, (5, 17), max_batch=2, loss=tm.MSE(), optimizer=tm.AdamW(0.1, weight_decay=0.5))
    net.set_params({"gain.value": np.ones(17)}, strict=False)
    before, rng = net.get_params(), Random("moves")
    net.train_step(rng.values(2, 5, 17), rng.values(2, 6, 17))
    moved = {key for key, values in net.get_params().items() if (values != before[key]).any()}
    assert moved == set(net.get_grads()) == {"token.value", "places.value"}


@each_kind
def test_a_prediction_follows_a_new_value(kind):
    net = tm.CNN([kind([1, 2], name="map"), tm.Pow(2, name="square"), tm.Mul(inputs=["input", "square"])], (2,))
    assert net.predict([[1, 10]]).tolist() == [[1, 40]]
    net.set_params({"map.value": [3, 4]})
    assert net.predict([[1, 10]]).tolist() == [[9, 160]]


@each_kind
@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"value": [[1, 2], [3]]}, ["value"]),
        ({"value": [np.nan]}, ["value"]),
        ({"value": []}, ["value"]),
        ({"value": "1"}, ["value"]),
        ({"value": np.broadcast_to(np.int8(0), (1 << 24, 1 << 24))}, ["set_params"]),
        ({"value": [1, 2, 3], "shape": (2, 2)}, [(2, 2)]),
        ({"value": [[1], [2]], "shape": (2,)}, [(2,)]),
        ({"shape": (2, 0)}, ["shape"]),
        ({"shape": (1,) * 8}, []),
        ({"shape": (1 << 20, 1 << 20)}, ["limits"]),
        ({"inputs": "input"}, []),
    ],
    ids=repr,
)
def test_a_bad_argument_is_refused(kind, arguments, named):
    with refusal("culprit", *named, error=(ValueError, TypeError)):
        tm.plan([kind(**arguments, name="culprit")], (2,))


def test_text_is_not_taken_for_the_arguments_of_a_step():
    with refusal("steps", error=TypeError):
        tm.Computed([("Constant", (), (), ("float32", 1)), ("Expand", (4,), (0,), "text")])


ONE = ("Constant", (), (), ("float32", 1))


@pytest.mark.parametrize(
    ("steps", "named"),
    [
        ([ONE, ("Range", (1 << 50, 0), (0, 0), ())], "Range"),
        ([ONE, ("Max", (1 << 22,), (0,) * 10_000, ())], "inputs"),
        ([ONE, ("Expand", (1,) * 33, (0,), ())], "steps"),
        ([("Constant", (2,), (), ("float32", "1", 1))], "steps"),  # NumPy would make each as long as the longest
        ([ONE, ("(2,3", (2,), (0,), ())], "operation"),  # which NumPy would parse
    ],
)
def test_steps_cannot_take_more_than_their_shapes_say(steps, named):
    with refusal(named):
        tm.plan([tm.Computed(steps)], (2,))


def test_values_that_would_start_as_infinite_are_refused():
    with refusal("std"):
        tm.Parameter(shape=(3,), std=1e39)


@each_kind
def test_it_replaces_a_layer_that_names_its_input(kind):
    net = tm.CNN([tm.ReLU(inputs="input", name="old"), tm.Add(inputs=["input", "old"])], (2,))
    assert net.copy(share_params=False, replace={"old": kind(5)}).predict([[1, 2]]).tolist() == [[6, 7]]
