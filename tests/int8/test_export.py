"""Quantised networks as QDQ files."""

import numpy as np
import onnx
import pytest
from export_checks import assert_same_network, session_of, without_record
from int8_trials import Int8Trial, floats_between_products, whole_network
from numerics import Random
from onnx_files import normal, unoptimized_run
from samples import SHAPE, assert_same, every_layer, extended_layers

import pytiml as tm


def quantized(layers):
    x = np.random.default_rng(0).standard_normal((8, *SHAPE), np.float32)
    return tm.quantize(tm.CNN(layers(), SHAPE, threads=1), x), x


def on_random_grids(layers):
    trial = Int8Trial(layers(), (3, 10, 12), Random("export"), batch=8)
    return trial.network(outputs=None), trial.x.astype(np.float32)


@pytest.mark.parametrize(
    ("make", "layers"),
    [
        (quantized, every_layer),
        (quantized, extended_layers),
        (on_random_grids, whole_network),
        (on_random_grids, floats_between_products),
    ],
)
def test_an_export_runs_in_onnx_runtime_and_comes_back(make, layers, tmp_path):
    net, x = make(layers)
    expected = net.predict(x)
    tm.to_onnx(net, path := tmp_path / "small.onnx")
    onnx.checker.check_model(path, full_check=True)
    session_of(path)  # whose optimizer must accept it too
    back = tm.from_onnx(path, threads=1)
    assert_same_network(back, net)
    assert_same(back.predict(x), expected)
    # A value next to a tie may round the other way, and later layers pass that on.
    (theirs,) = unoptimized_run(onnx.load(path), {"input": x}, [net.layers[-1].name]).values()
    for found in (theirs, tm.from_onnx(without_record(path), threads=1).predict(x)):
        assert np.linalg.norm(found - expected) <= 0.01 * np.linalg.norm(expected)


def test_the_weights_stay_in_8_bits(tmp_path):
    net = tm.CNN([tm.Conv(64, 3), tm.ReLU(), tm.Conv(64, 3), tm.Linear(10)], (16, 8, 8))
    tm.to_onnx(net, large := tmp_path / "large.onnx")
    tm.to_onnx(tm.quantize(net, normal(2, 16, 8, 8)), small := tmp_path / "small.onnx")
    assert small.stat().st_size < 0.3 * large.stat().st_size


@pytest.mark.parametrize(
    "layer", [tm.AvgPool(2), tm.AvgPool(3, 1, 1), tm.AvgPool(2, dilation=2), tm.ConvTranspose(8, 2, stride=2, groups=8)]
)
def test_layers_between_products_stay_quantised(layer, tmp_path):
    x = normal(4, 3, 12, 12)
    small = tm.quantize(tm.CNN([tm.Conv(8, 3), tm.ReLU(), layer, tm.Conv(2, 1)], x.shape[1:]), x)
    tm.to_onnx(small, path := tmp_path / "small.onnx")
    assert session_of(path).run(None, {"input": x})[0].shape == small.predict(x).shape
    back = tm.from_onnx(without_record(path))
    assert sum(key.endswith("weight_scale") for key in back.get_params()) == 2 + isinstance(layer, tm.ConvTranspose)
