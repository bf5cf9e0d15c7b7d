"""Parameters in int8, on their way into and out of a network."""

import json
import math
from functools import partial

import numpy as np
import pytest
import safetensors.numpy
from int8_trials import Int8Trial, in_int8
from numerics import Random
from samples import SHAPE, assert_same

import pytiml as tm
from pytiml._base.tensors import Tensor
from pytiml._files import models
from pytiml._files.safetensors import write
from pytiml._layers.int8.weights import float_weights
from pytiml._machine import builds

LAYERS = [
    *(tm.Conv(6, 3, name="stem"), tm.Conv(6, 3, groups=6), tm.ConvTranspose(10, 2, 2, groups=2), tm.ReLU()),
    *(tm.Linear(7, axis=-1, transposed=True), tm.Linear(3, name="head")),
]


@pytest.fixture(scope="module")
def trial():
    return Int8Trial(list(map(in_int8, LAYERS)), SHAPE, Random("files"))


@pytest.fixture
def path(trial, tmp_path):
    trial.network().save(tmp_path / "net")
    return tmp_path / "net"


def rewrite(path, tensors=None, graph=lambda _: None):
    """As another program might write it, with a good checksum."""
    arrays = safetensors.numpy.load_file(path) | (tensors or {})
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    graph(table := json.loads(metadata["graph"]))
    with path.open("wb") as file:
        described = {key: Tensor(each.dtype, each.shape, partial(iter, [each])) for key, each in arrays.items()}
        write(file, metadata | {"graph": json.dumps(table)}, described)


def test_a_file_holds_the_weights_as_they_were_given(trial, path):
    stored = safetensors.numpy.load_file(path)
    assert (stored["stem.weight"].dtype, stored["stem.weight_scale"].dtype) == (np.int8, np.float32)
    assert_same(stored, trial.params)


@pytest.mark.parametrize("isa", tm.build_info()["available"])
def test_a_file_and_a_clone_give_the_same_bits_on_every_instruction_set(trial, path, isa, monkeypatch):
    net = trial.network()
    monkeypatch.setattr(builds, "isa", isa)
    for other in (tm.load(path, threads=1), net.copy(share_params=False), net.copy(share_params=True)):
        assert other.layers == net.layers
        assert_same(other.get_params(), trial.params)
        assert_same(other.predict(trial.x)[0], net.predict(trial.x)[0])


def test_a_version_from_before_int8_asks_for_an_upgrade(path, monkeypatch):
    monkeypatch.setattr(models, "FORMAT_VERSION", 2)
    with pytest.raises(tm.FormatError, match=r"format version is 3, .* upgrade pytiml"):
        tm.load(path)


@pytest.mark.parametrize("scale", [0, -1, math.nan, math.inf, 1e-60, 1e60])
def test_a_bad_scale_is_refused_by_name(trial, path, scale):
    scales = {"head.weight_scale": np.array([1, scale, 1], "f8")}
    net = trial.network()
    with pytest.raises(ValueError, match=r"head\.weight_scale .* finite"):
        net.set_params({"stem.bias": np.ones(6), **scales}, strict=False)
    assert_same(net.get_params(), trial.params)
    rewrite(path, scales)
    with pytest.raises(tm.FormatError, match=r"head\.weight_scale must be positive and finite, but channel 1 has"):
        tm.load(path)


@pytest.mark.parametrize("grid", [[0, 3], [math.nan, 3], [math.inf, 3], [0.1, 256], [0.1, 1.5], [0.1], "wide"])
def test_a_bad_grid_is_refused_by_name(path, grid):
    rewrite(path, graph=lambda table: table["layers"][-1]["int8"].update(output=grid))
    with pytest.raises(tm.FormatError, match=r"head: .*output must be a scale from"):
        tm.load(path)


@pytest.mark.parametrize(
    ("key", "dtype", "expected"),
    [("stem.weight", "float32", "int8"), ("stem.weight", "uint8", "int8"), ("stem.bias", "int32", "floats")],
)
def test_a_tensor_of_another_type_is_refused(trial, path, key, dtype, expected):
    rewrite(path, {key: trial.params[key].astype(dtype)})
    with pytest.raises(tm.FormatError, match=f"the tensor {key} is {dtype}, expected {expected}"):
        tm.load(path)


@pytest.mark.parametrize("value", [0.5, 128, -129])
def test_weights_that_int8_cannot_hold_change_nothing(trial, value):
    net, weight = trial.network(), trial.params["head.weight"].astype("f4")
    net.set_params({"head.weight": weight}, strict=False)
    weight[-1, -1] = value
    with pytest.raises(ValueError, match=r"head\.weight is in int8, so it takes whole numbers"):
        net.set_params({"stem.bias": np.ones(6), "head.weight": weight}, strict=False)
    assert_same(net.get_params(), trial.params)


def test_weights_in_float_give_what_those_in_int8_do(trial):
    net = trial.network(level=tm.Level.INFER_INSPECT)
    net.predict(trial.x)
    for before, layer in zip(net.layers, LAYERS[1:], strict=False):
        node = list(net._graph.nodes.values())[net.layers.index(before) + 1]
        if (params := net[node.name].params) and (grid := node.layer.int8.output):
            x, y = (net[name].state["feature_map"][: trial.batch] for name in (before.name, node.name))
            alone = tm.CNN([layer], x.shape[1:], threads=1)
            weight = float_weights(node, params)
            alone.set_params(dict(zip(alone.get_params(), (weight, params["bias"]), strict=True)))
            np.testing.assert_allclose(grid.values(grid.codes(alone.predict(x))), y, atol=1.01 * grid.scale)
