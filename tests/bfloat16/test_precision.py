"""What `precision="bfloat16"` means to a user."""

import numpy as np
import pytest
from numerics import refusal
from samples import (
    SHAPE,
    assert_same,
    batch,
    every_layer,
    extended_layers,
    per_pixel,
    plain,
    stateful,
    trained,
    trainer,
)

import pytiml as tm
from pytiml._cli import main

NARROW = {"precision": "bfloat16"}


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("layers", [plain, stateful, every_layer, extended_layers])
def test_it_learns_as_float32_does(layers, rng):
    x, y = batch()
    nets = [trainer(layers, optimizer=tm.AdamW(0.003), **each) for each in ({}, NARROW)]
    wide, narrow = ([net.train_step(x, y) for _ in range(20)] for net in nets)
    assert narrow != wide and narrow[-1] < narrow[0]
    np.testing.assert_allclose(narrow, wide, atol=0.03)


def test_gradients_through_batch_norms_and_clamps_are_near_those_of_float32(rng):
    def unit(channels, kernel, **options):
        return [tm.Conv(channels, kernel, padding=kernel // 2, bias=False, **options), tm.BatchNorm(), tm.ReLU6()]

    layers = [*unit(24, 3), *unit(72, 1), *unit(72, 3, groups=72), *unit(40, 3), tm.Conv(4, 1)]
    x, y = rng.values(5, 3, 30, 34), rng.integers(4, size=(5, 30, 34))
    wide, narrow = (trainer(lambda: layers, (3, 30, 34), **each) for each in ({}, NARROW))
    assert narrow.accumulate(x, y) == pytest.approx(wide.accumulate(x, y), rel=1e-3)
    found, expected = narrow.get_grads(), wide.get_grads()
    for key in (key for key in found if key.startswith("conv")):
        assert relative_error(found[key], expected[key]) < 0.2, key


def test_the_maps_take_half_the_memory():
    options = {"max_batch": 8, "optimizer": tm.SGD(0.1)}
    wide, narrow = (tm.plan(per_pixel()[:1] * 8 + plain(), (3, 64, 64), **options, **each) for each in ({}, NARROW))
    assert narrow.bytes_by_kind["pooled maps"] < 0.56 * wide.bytes_by_kind["pooled maps"]
    assert narrow.param_bytes == wide.param_bytes


def test_a_prediction_does_not_depend_on_the_batch_or_the_levels(rng):
    x, _ = batch(7)
    net = tm.CNN(every_layer(), SHAPE, **NARROW)
    for options in ({"max_batch": 7}, {"max_batch": 4, "copies": 2, "optimizer": tm.SGD(0.1)}):
        np.testing.assert_array_equal(net.copy(share_params=True, **options).predict(x), net.predict(x))


def test_predictions_follow_new_parameters(rng):
    x, _ = batch()
    net, other = (tm.CNN(plain(), SHAPE, seed=seed, **NARROW) for seed in (1, 2))
    net.predict(x)
    net.set_params(other.get_params())
    np.testing.assert_array_equal(net.predict(x), other.predict(x))


def test_a_model_keeps_its_precision_and_its_float32_weights(tmp_path):
    net, (x, _) = trained(**NARROW), batch()
    net.save(tmp_path / "model")
    np.testing.assert_array_equal(tm.load(tmp_path / "model").predict(x), net.predict(x))
    wide = tm.load(tmp_path / "model", precision="float32")
    assert_same(wide.get_params(), net.get_params())
    assert 0 < relative_error(wide.predict(x), net.predict(x)) < 0.02


def test_a_checkpoint_goes_on_exactly(tmp_path):
    net = trained(level=tm.Level.TRAIN_INSPECT, **NARROW)
    net.save(tmp_path / "checkpoint", state=True)
    resumed = tm.load(tmp_path / "checkpoint")
    for layer in net.layers:
        assert_same(dict(resumed[layer.name].state), dict(net[layer.name].state))
    assert resumed.train_step(*batch()) == net.train_step(*batch())
    assert_same(resumed.get_params(), net.get_params())


def test_inspected_maps_are_shown_in_float32():
    net = trained(level=tm.Level.TRAIN_INSPECT, **NARROW)
    shown = net[net.layers[0].name].state["feature_map"]
    assert shown.dtype == np.float32 and shown.any() and not (shown.view(np.uint32) & 0xFFFF).any()


def test_any_size_gives_what_a_network_of_that_size_does(rng):
    net = tm.CNN(per_pixel(), max_input_shape=(3, 20, 24), **NARROW)
    for size in ((20, 24), (6, 10)):
        x = rng.values(1, 3, *size)
        np.testing.assert_array_equal(net.predict(x), tm.CNN(per_pixel(), (3, *size), **NARROW).predict(x))


def test_it_quantizes_but_int8_has_no_precision():
    quantized = tm.quantize(tm.CNN(plain(), SHAPE, **NARROW), batch()[0])
    with refusal("int8", "bfloat16"):
        quantized.copy(share_params=True, **NARROW)


def test_other_precisions_are_refused():
    with refusal("precision", "float16", "bfloat16"):
        tm.plan(plain(), SHAPE, precision="float16")
    with refusal("bfloat16", "float64"):
        tm.plan(plain(), SHAPE, dtype="float64", **NARROW)


def test_the_command_line_takes_it(tmp_path, capsys):
    tm.CNN(plain(), SHAPE).save(model := tmp_path / "model.safetensors")
    assert main(["info", str(model), "--batch-size", "64", "--threads", "1", "--precision", "bfloat16"]) == 0
    assert f"{tm.plan(plain(), SHAPE, max_batch=64, threads=1, **NARROW).total_bytes:,}" in capsys.readouterr().out


@pytest.mark.parametrize("training", [{}, {"optimizer": tm.SGD(0.1), "max_batch": 32}], ids=["predicts", "trains"])
def test_the_smallest_plan_is_no_larger_than_in_float32(training, rng):
    def needed(**options):
        with pytest.raises(tm.BudgetError) as refused:
            tm.plan([tm.Conv(8, 3), tm.Linear(512), tm.Linear(4)], (3, 20, 20), memory_budget=1, **training, **options)
        return refused.value.needed_bytes

    assert needed(**NARROW) < 1.02 * needed()


def test_mixing_it_up_with_float32_or_a_dtype_is_explained():
    with refusal("differs in its precision", "bfloat16"):
        trainer().read_state_from(trainer(**NARROW))
    with refusal("dtype", "precision="):
        trainer(dtype="bfloat16")
