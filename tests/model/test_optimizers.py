from dataclasses import replace

import numpy as np
import pytest
import reference
from numerics import Random, assert_close, largest, refusal
from samples import assert_same, everything

import pytiml as tm
from pytiml import SGD, Adam, AdamW, Level

LAYERS = [
    tm.Conv(5, 3, bias="unshared"),
    tm.BatchNorm(),
    tm.Conv(5, 2, groups=5),
    tm.Tanh(),
    tm.Linear(19),
    tm.Linear(3),
]
SHAPE = (2, 5, 6)
OPTIMIZERS = [
    SGD(0.1),
    SGD(0.1, momentum=0.9, weight_decay=0.03),
    SGD(tm.StepLR(0.1, 2, 0.3), momentum=0.7, nesterov=True, weight_decay=0.03, clip_norm=0.3),
    SGD(0.1, clip_norm=1e6),
    Adam(),
    Adam(0.03, (0.6, 0.9), eps=1e-2, weight_decay=0.2, clip_norm=0.3),
    AdamW(0.03),
    AdamW(tm.Cosine(0.03, 5), (0, 0.99), weight_decay=0.7, clip_norm=0.3),
]


def build(optimizer, dtype="float32", layers=LAYERS, **options):
    return tm.CNN(layers, SHAPE, max_batch=4, optimizer=optimizer, dtype=dtype, **options)


def batch(seed):
    rng = Random(seed)
    return rng.values(4, *SHAPE), rng.integers(3, size=4)


def check_steps(net, expected, dtype, steps=4):
    """The reference gets the network's own gradients, since Adam magnifies the rounding noise of those near zero."""
    for step in range(1, steps + 1):
        net.accumulate(*batch(step))
        before, rate = net.get_params(trainable_only=True), net.lr
        wanted = expected.update(before, net.get_grads())
        net.update()
        for key, value in net.get_params(trainable_only=True).items():
            assert_close(value, wanted[key], dtype, step, max(rate, largest(before[key])), f"{key} at step {step}")
        assert not any(grad.any() for grad in net.get_grads().values())


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
def test_steps_agree_with_the_reference(optimizer, dtype):
    check_steps(build(optimizer, dtype), reference.Optimizer(optimizer), dtype)


@pytest.mark.parametrize("optimizer", [SGD(0.1, 0.5, 0.25, clip_norm=0.3), AdamW(0.03, clip_norm=0.3)], ids=repr)
class TestWithMomenta:
    def test_parameters_of_many_tasks(self, optimizer, dtype):
        net = build(optimizer, dtype, [tm.Linear(1201), tm.Linear(3)], threads=2)
        check_steps(net, reference.Optimizer(optimizer), dtype, steps=2)

    def test_frozen_layers_between_training_ones_neither_move_nor_decay(self, optimizer, dtype):
        frozen = {"batchnorm1": Level.INFER_INSPECT, "linear1": Level.INFER}
        net = build(optimizer, dtype, levels=frozen)
        before = {name: net[name].params for name in frozen}
        check_steps(net, reference.Optimizer(optimizer), dtype)
        np.testing.assert_equal({name: net[name].params for name in frozen}, before)
        assert {key.partition(".")[0] for key in net.get_grads()} == {"conv1", "conv2", "linear2"}

    def test_reset_starts_the_momenta_again_but_not_the_step_count(self, optimizer):
        net = build(optimizer)
        check_steps(net, reference.Optimizer(optimizer), "float32")
        net.reset_optimizer()
        check_steps(net, reference.Optimizer(optimizer), "float32")
        assert net.step == 8

    def test_train_step_is_accumulate_and_update(self, optimizer, dtype):
        whole, parts = build(optimizer, dtype), build(optimizer, dtype)
        for step in range(2):
            assert whole.train_step(*batch(step)) == parts.accumulate(*batch(step))
            parts.update()
        np.testing.assert_equal(whole.get_params(), parts.get_params())

    @pytest.mark.parametrize("poison", [np.nan, np.inf])
    def test_a_gradient_that_is_not_finite_leaves_no_trace(self, optimizer, poison):
        spoiled, clean = build(optimizer), build(optimizer)
        for step in range(2):
            spoiled.backward(np.full_like(spoiled.forward(batch("bad")[0]), poison))
            with pytest.raises(tm.NonFiniteError):
                spoiled.update()
            assert spoiled.train_step(*batch(step)) == clean.train_step(*batch(step))
        np.testing.assert_equal(spoiled.get_params(), clean.get_params())
        assert spoiled.step == 2


@pytest.mark.parametrize(
    ("optimizer", "momenta"), [(SGD(0.1), []), (SGD(0.1, 0.5), ["inc"]), (Adam(), ["inc", "sq_avg"])], ids=repr
)
def test_a_layers_state_shows_the_momenta_that_the_optimizer_needs(optimizer, momenta, dtype):
    net, expected = build(optimizer, dtype), reference.Optimizer(optimizer)
    check_steps(net, expected, dtype)
    state = net["conv1"].state
    assert state.keys() == {f"{param}_{kind}" for param in ("weight", "bias") for kind in ("grad_accum", *momenta)}
    for kind in momenta:
        for param in ("weight", "bias"):
            assert_close(state[f"{param}_{kind}"], getattr(expected, kind)[f"conv1.{param}"], dtype, terms=4)


@pytest.mark.parametrize("size", [1e3, 1e25])
def test_clipping_scales_all_gradients_together_even_if_their_squares_overflow(size, dtype):
    net = tm.CNN([tm.Linear(1)], (1,), max_batch=1, optimizer=SGD(1, clip_norm=5), dtype=dtype)
    net.set_params({"linear1.weight": [[0]], "linear1.bias": [0]})
    net.forward([[0.75]])
    net.backward([[size]])
    net.update()
    assert [value.item() for value in net.get_params().values()] == pytest.approx([-3, -4], rel=1e-6)


def test_adam_leaves_a_parameter_without_a_gradient_alone(dtype):
    net = build(Adam(0.1), dtype)
    before = net.get_params()
    net.update()
    np.testing.assert_equal(net.get_params(), before)


def test_a_new_rate_applies_from_the_next_update():
    net = build(SGD(0.1))
    net.lr = 0.5
    check_steps(net, reference.Optimizer(SGD(0.5)), "float32")


@pytest.mark.parametrize(
    ("optimizer", "argument", "value"),
    [
        (SGD(0.1), "lr", -1),
        (SGD(0.1), "momentum", -0.1),
        (SGD(0.1), "nesterov", True),
        (SGD(0.1), "clip_norm", 0),
        (Adam(), "lr", np.nan),
        (Adam(), "betas", (0.9, 1)),
        (Adam(), "eps", -1),
        (AdamW(), "weight_decay", -1),
    ],
)
def test_a_bad_argument_is_named(optimizer, argument, value):
    with refusal(argument):
        replace(optimizer, **{argument: value})


@pytest.mark.parametrize(
    ("optimizer", "gradient"),
    [
        *((tm.SGD(1e39), 1e-9), (tm.SGD(100), 1e37), (tm.SGD(1e-3, 0.9), 1e38), (tm.SGD(0.1, weight_decay=1e39), 1)),
        *((tm.Adam(1e38), 1), (tm.Adam(), 1e22), (tm.AdamW(1e30, weight_decay=1e10), 1)),
    ],
    ids=repr,
)
def test_an_update_that_would_overflow_is_refused(optimizer, gradient):
    net = tm.CNN([tm.Linear(1)], (1,), max_batch=1, optimizer=optimizer)
    before = everything(net)
    net.forward([[1]])
    net.backward([[gradient]])
    with pytest.raises(tm.NonFiniteError, match="would overflow float32"):
        net.update()
    assert_same(everything(net), before)


@pytest.mark.parametrize("kind", [tm.SGD, tm.Adam, tm.AdamW])
def test_patterns_give_parameters_their_own_rate_and_decay(kind, tmp_path):
    def stepped(**settings):
        layers = [tm.Conv(3, 3, name="body.0"), tm.Conv(3, 1, name="body.1"), tm.Linear(2, name="head")]
        tm.CNN(layers, (1, 5, 5), max_batch=2, optimizer=kind(**settings)).save(tmp_path / "net", state=True)
        net = tm.load(tmp_path / "net")
        net.train_step(np.arange(50).reshape(2, 1, 5, 5) / 50, [0, 1])
        return net.get_params()

    patterns = {"lr_scales": {"body*": 0.25, "body.1.bias": 0}, "weight_decays": {"*.bias": 0, "head": 2}}
    found = stepped(lr=0.5, weight_decay=1, **patterns)
    expected = {"body.0.weight": (0.125, 1), "body.0.bias": (0.125, 0), "body.1.weight": (0.125, 1)}
    for key, (lr, decay) in (
        expected | {"body.1.bias": (0, 0), "head.weight": (0.5, 2), "head.bias": (0.5, 2)}
    ).items():
        np.testing.assert_array_equal(found[key], stepped(lr=lr, weight_decay=decay)[key], key)


def test_a_pattern_must_match_and_have_a_number():
    with pytest.raises(ValueError, match=r"lr_scales: unknown .* 'lenear1'; did you mean 'linear1'"):
        tm.plan([tm.Linear(2)], (3,), max_batch=1, optimizer=tm.SGD(1, lr_scales={"lenear1": 1}))
    for wrong in ({"*": -1}, {"*": "a"}, "*", 3):
        with pytest.raises((ValueError, TypeError), match="weight_decays must be a dict"):
            tm.AdamW(weight_decays=wrong)
