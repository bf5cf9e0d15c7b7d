"""`quantize` and its report."""

import warnings
from functools import cache

import numpy as np
import pytest
from numerics import Random, refusal
from random_graphs import ExtendedGraph, RandomGraph
from samples import SHAPE, assert_same, every_layer, extended_layers

import pytiml as tm
from pytiml._machine import builds

IMAGE = (3, 12, 12)


def noise(count=24, shape=IMAGE, seed=0):
    return np.random.default_rng(seed).standard_normal((count, *shape), np.float32)


def error(small, net, x):
    return np.linalg.norm(small.predict(x) - net.predict(x)) / np.linalg.norm(net.predict(x))


def with_weights(net):
    return [layer.name for layer in net.layers if layer.int8 and layer.int8.input]


def classifier(**options):
    layers = [tm.Conv(16, 3, padding=1, bias=False, name="first"), tm.BatchNorm(name="norm"), tm.ReLU(), tm.MaxPool(2)]
    layers += [tm.Conv(16, 3, name="second"), tm.SiLU(), tm.GlobalAvgPool(), tm.Linear(4, name="head")]
    net = tm.CNN(layers, IMAGE, **{"threads": 1, "max_batch": 8} | options)
    statistics = np.random.default_rng(0).uniform(0.5, 1.5, (3, 16))
    net.set_params(
        dict(zip(["norm.running_mean", "norm.running_var", "norm.weight"], statistics - 0.4, strict=True)), strict=False
    )
    return net


@cache
def fashion():
    train, test = (tm.datasets.load("examples/fashion-sample", split) for split in ("train", "test"))
    layers = [tm.Normalize(73, 90), tm.Conv(8, 3, name="first"), tm.BatchNorm(), tm.ReLU(), tm.MaxPool(2)]
    layers += [tm.Conv(16, 3, name="second"), tm.ReLU(name="features"), tm.MaxPool(2), tm.Linear(10, name="head")]
    net = tm.CNN(layers, (1, 28, 28), max_batch=50, optimizer=tm.AdamW(5e-3), threads=1)
    tm.fit(net, train, epochs=2)
    return net, train, test


def test_it_gives_the_same_arrays_and_keeps_the_names():
    net, x = classifier(), noise(seed=1)
    before = net.get_params()
    small = tm.quantize(net, noise())
    assert (small.predict(x).shape, small.predict(x).dtype) == ((24, 4), np.float32)
    assert error(small, net, x) < 0.01
    assert list(small) == list(net)
    assert with_weights(small) == ["first", "second", "head"]
    assert isinstance(small.layers[1], tm.Identity)
    assert all(layer.int8 for layer in small.layers)
    assert_same(net.get_params(), before)


def test_a_trained_network_keeps_its_accuracy_in_a_third_of_the_bytes():
    net, train, test = fashion()
    small = tm.quantize(net, train)
    assert tm.evaluate(small, test)["accuracy"] >= tm.evaluate(net, test)["accuracy"] - 0.005 > 0.7
    assert small.plan.param_bytes < net.plan.param_bytes / 3
    assert small.classes == net.classes


def test_every_form_of_samples_gives_the_same_network():
    net, x = classifier(), noise()
    y = np.arange(len(x)) % 4
    expected = tm.quantize(net, x).predict(x)
    batches = [x[:10], x[10:]], iter(np.split(x, 3)), zip(np.split(x, 3), np.split(y, 3), strict=True)
    for samples in (
        (x, y),
        tm.datasets.Arrays(x, y),
        list(x),
        list(zip(x, y, strict=True)),
        x.astype(np.float64),
        *batches,
    ):
        assert_same(tm.quantize(net, samples).predict(x), expected)


@pytest.mark.parametrize("layers", [every_layer, extended_layers])
def test_every_kind_of_layer(layers):
    net, x = tm.CNN(layers(), SHAPE, threads=1), noise(shape=SHAPE)
    assert error(tm.quantize(net, x), net, x) < 0.1


@pytest.mark.parametrize("kind", [RandomGraph, ExtendedGraph])
def test_random_graphs_quantize_and_report(kind):
    rng, errors = Random("quantize", kind.__name__), []
    for _ in range(25):
        graph = kind(rng)
        net = tm.CNN(graph.layers, graph.input_shape, threads=1, outputs=graph.options()["outputs"])
        x = rng.batch(8, graph.input_shape)
        errors.append(tm.quantization_report(net, tm.quantize(net, x), x).output_error)
    assert 0 < np.mean(errors) < 0.02


def test_a_range_leaves_out_a_rare_extreme_that_would_cost_the_rest_more():
    net, x = tm.CNN([tm.Conv(4, 1)], (1, 256, 256)), noise(32, (1, 256, 256))
    x[0, 0, 0, 0] = 30
    scale, _ = tm.quantize(net, x).layers[0].int8.input
    assert 8 < 255 * scale < 0.8 * np.ptp(x)


def test_each_output_channel_has_its_own_scale():
    net, x = tm.CNN([tm.Conv(3, 3, bias=False, name="conv")], IMAGE), noise()
    sizes = np.array([1e-4, 1, 1e4]).reshape(3, 1, 1, 1)
    net.set_params({"conv.weight": net.get_params()["conv.weight"] * sizes}, strict=False)
    exact, found = net.predict(x), tm.quantize(net, x).predict(x)
    assert ((found - exact).std((0, 2, 3)) < 0.02 * exact.std((0, 2, 3))).all()


def test_the_bias_makes_up_for_the_mean_error_of_the_weights():
    net, x = tm.CNN([tm.Conv(8, 1, name="conv")], (64, 8, 8)), noise(32, (64, 8, 8)) + 5
    weight = np.full((8, 64, 1, 1), 0.4)  # which rounds to zero beside the next
    weight[:, 0] = 127
    net.set_params({"conv.weight": weight}, strict=False)
    assert np.abs((tm.quantize(net, x).predict(x) - net.predict(x)).mean((0, 2, 3))).max() < 0.01 * 0.4 * 63 * 5


def uneven(gated):
    """The channels differ a thousandfold, and the next weights even them out again."""
    gate = [tm.GlobalAvgPool(), tm.Conv(16, 1), tm.Sigmoid(name="gate"), tm.Mul(inputs=["act", "gate"])]
    layers = [tm.Conv(16, 3, bias=False, name="wide"), tm.LeakyReLU(name="act"), *gate * gated]
    net, sizes = tm.CNN([*layers, tm.Conv(16, 3, groups=16, name="even")], IMAGE), np.geomspace(1, 1e-3, 16)
    params, sizes = net.get_params(), sizes.reshape(-1, 1, 1, 1)
    net.set_params(
        {"wide.weight": params["wide.weight"] * sizes, "even.weight": params["even.weight"] / sizes}, strict=False
    )
    return net


@pytest.mark.parametrize("gated", [False, True])
def test_uneven_channels_get_gains(gated, tmp_path, monkeypatch):
    net, x = uneven(gated), noise(seed=1)
    small = tm.quantize(net, noise())
    assert [layer.name for layer in small.layers if layer.int8.equalized] == ["conv2", "even"][not gated :]
    assert error(small, net, x) < 0.1
    report = tm.quantization_report(net, small, x)
    assert "even" in report.equalized
    assert report.output_error == pytest.approx(error(small, net, x), rel=1e-3)
    assert (report.layers[0].name, report.layers[0].error) == ("even", pytest.approx(report.output_error, rel=0.3))
    small.save(path := tmp_path / "small.safetensors")
    for isa in tm.build_info()["available"]:
        monkeypatch.setattr(builds, "isa", isa)
        assert_same(tm.load(path).predict(x), small.predict(x))


def test_channels_and_maps_that_are_all_zero():
    net, x = classifier(), noise()
    weight = net.get_params()["second.weight"]
    weight[:5] = 0
    net.set_params({"second.weight": weight}, strict=False)
    assert error(tm.quantize(net, x), net, x) < 0.01
    net.set_params({"norm.weight": np.zeros(16), "norm.bias": np.zeros(16)}, strict=False)
    assert error(tm.quantize(net, x), net, x) < 0.01
    with pytest.warns(UserWarning, match="all their values are equal"):
        assert error(tm.quantize(net, 0 * x), net, 0 * x) < 0.01


@pytest.mark.parametrize(("keep", "left"), [("second", ["first", "head"]), (["f*", "head"], ["second"]), ("*", [])])
def test_keep(keep, left):
    net, x = classifier(), noise()
    small = tm.quantize(net, x, keep=keep)
    assert with_weights(small) == left
    assert error(small, net, x) < (0.01 if left else 1e-6)


def with_a_frail_layer():
    """Its weights' small differences carry the answer, and a huge one on a dead channel makes them round to zero."""
    net, train, test = fashion()
    frail = net.copy(share_params=False, optimizer=None, level=None)
    params = frail.get_params()
    params["second.weight"][0], params["second.bias"][0] = 0, -1
    params["head.weight"][:, 0] = 1e3
    frail.set_params(params)
    return frail, train, test


def test_the_report_ranks_the_worst_layer_first():
    net, train, test = with_a_frail_layer()
    report = tm.quantization_report(net, tm.quantize(net, train), test)
    assert report.layers[0].name == "head"
    assert report.layers[0].error > 10 * report.layers[1].error
    assert report.agreement < 0.5
    assert str(report).splitlines()[2].split()[0] == "head"


@pytest.mark.parametrize("labelled", [True, False])
def test_max_drop_keeps_just_the_layers_that_it_must(labelled):
    net, _, test = with_a_frail_layer()
    small = tm.quantize(net, test if labelled else test.x, max_drop=0.02)
    assert with_weights(small) == ["first", "second"]
    assert tm.evaluate(small, test)["accuracy"] >= tm.evaluate(net, test)["accuracy"] - 0.02


def test_a_drop_that_cannot_be_met_leaves_all_in_float_and_says_so():
    net = tm.CNN([tm.Conv(1, 3)], IMAGE)
    with pytest.warns(UserWarning, match="every layer in float"):
        assert with_weights(tm.quantize(net, noise(), max_drop=0)) == []


def test_it_takes_build_options():
    small = tm.quantize(classifier(), noise(), max_batch=3, threads=2, outputs=["second", "head"])
    assert (small.plan.max_batch, small.plan.threads) == (3, 2)
    assert [each.shape for each in small.predict(noise(2))] == [(2, 16, 4, 4), (2, 4)]


def spoiled(value):
    x = noise()
    x[17, 2, 3, 4] = value
    return x


@pytest.mark.parametrize(
    ("samples", "words"),
    [
        ([], ["samples", "empty"]),
        (noise(0), ["samples"]),
        (spoiled(np.nan), ["samples[17]", "NaN"]),
        (list(spoiled(np.inf)), ["samples[17]", "infinite"]),
        (noise(4, (3, 12, 13)), ["samples", "13"]),
        (noise(4, (12, 12, 3)), ["samples"]),
        (None, ["samples"]),
        (b"pictures/", ["samples"]),
    ],
)
def test_bad_samples_are_refused(samples, words):
    with refusal(*words, error=(ValueError, TypeError)):
        tm.quantize(classifier(), samples)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"keep": "secnd"}, ["keep", "second"]),
        ({"max_drop": 5}, ["max_drop"]),
        ({"max_drop": np.nan}, ["max_drop"]),
        ({"dtype": "float64"}, ["float32"]),
        ({"thread": 1}, ["threads"]),
    ],
)
def test_bad_options_are_refused(options, words):
    with refusal(*words, error=(ValueError, TypeError)):
        tm.quantize(classifier(), noise(), **options)


def test_samples_far_off_the_scale_get_a_note():
    net, train, _ = fashion()
    with pytest.warns(UserWarning, match="samples"):
        tm.quantize(net, train.x / 255)
    with warnings.catch_warnings(action="error"):
        tm.quantize(net, train.x)


def test_a_report_needs_the_network_that_was_quantized():
    with refusal("not made of this float one"):
        tm.quantization_report(uneven(False), tm.quantize(classifier(), noise()), noise())
    with refusal("give the float network first"):
        tm.quantization_report(tm.quantize(classifier(), noise()), classifier(), noise())


def test_the_rest_of_a_network_can_be_quantized_later():
    net, x = uneven(False), noise()
    partly = tm.quantize(net, x, keep="wide")
    assert with_weights(whole := tm.quantize(partly, x)) == ["wide", "even"]
    assert error(whole, net, x) < 0.1
    with refusal("even", "in int8 already"):
        tm.quantize(partly, x, keep="even")


def test_samples_may_have_any_size_that_the_result_takes():
    net, x = classifier(), noise(shape=(3, 20, 16))
    small = tm.quantize(net, x, max_input_shape=(3, 20, 20))
    assert error(small, net.copy(share_params=True, max_input_shape=(3, 20, 20)), x) < 0.01
