"""A file has the oldest format version that can hold it."""

import json

import numpy as np
import pytest
import safetensors
from samples import SHAPE, assert_same, batch, every_layer, extended_layers, per_pixel, run_python, trainer

import pytiml as tm
from pytiml._api.assembly import assemble
from pytiml._model.graph import Graph

SIZE = ["size", "input", 1]


def metadata_of(net, path, state=False):
    net.save(path, state=state)
    with safetensors.safe_open(path, "np") as file:
        return file.metadata()


def gate(kind, pool):
    return [pool, kind(inputs=["input", pool.name])]


CASES = {
    "every first layer": (1, every_layer(), SHAPE),
    "a later argument at its default": (1, [tm.Softmax(axis=1), tm.Linear(2, axis=None)], SHAPE),
    "one pixel": (1, gate(tm.Mul, tm.GlobalAvgPool(name="pool")), SHAPE),
    "a signal": (1, [tm.Pad((1, 2), "circular"), tm.Upsample(2, mode="bilinear")], (3, 8)),
    "every later layer": (3, extended_layers(), SHAPE),
    "a later layer": (2, [tm.GELU()], SHAPE),
    "a later argument": (2, [tm.Softmax(axis=-1)], SHAPE),
    "sharing": (2, [tm.Conv(3, 1), tm.Conv(3, 1, shares="conv1")], SHAPE),
    "bicubic": (2, [tm.Upsample(2, mode="bicubic")], SHAPE),
    "negative padding": (2, [tm.Pad((1, -1))], SHAPE),
    "same padding": (2, [tm.Conv(3, 2, padding="same")], SHAPE),
    "same padding in a term": (2, [tm.ConvSum([tm.Conv(3, 1), tm.Conv(3, 2, padding="same")])], SHAPE),
    "one channel": (2, gate(tm.Mul, tm.Conv(1, 1, name="pool")), SHAPE),
    "one row": (2, gate(tm.Add, tm.AvgPool((8, 1), name="pool")), SHAPE),
    "fewer axes": (2, gate(tm.Add, tm.Linear(8, name="pool")), SHAPE),
    "a named input": (2, [tm.ReLU()], {"picture": SHAPE}),
    "two inputs": (2, [tm.Add(inputs=["input", "other"])], {"input": SHAPE, "other": SHAPE}),
    "four axes": (2, [tm.ReLU()], (2, *SHAPE)),
    "identity": (3, [tm.Identity()], SHAPE),
    "a grid": (3, [tm.ReLU(int8=tm.Int8(output=(0.1, 3)))], SHAPE),
}


@pytest.mark.parametrize(("version", "layers", "shape"), CASES.values(), ids=CASES)
def test_the_version_follows_the_layers(version, layers, shape, tmp_path):
    net = tm.CNN(layers, shape, threads=1)
    assert metadata_of(net, tmp_path / "net")["format_version"] == str(version)
    loaded, random = tm.load(tmp_path / "net", threads=1), np.random.default_rng(0)
    x = {name: random.random((2, *each.public)) for name, each in net._graph.inputs.items()}
    assert (loaded.layers, loaded.input_shape) == (net.layers, net.input_shape)
    assert_same(loaded.predict(x), net.predict(x))


@pytest.mark.parametrize(
    ("version", "formula"), [(1, ["Equal", ["int64", ["Mod", SIZE, 2]], 0]), (2, ["Equal", ["Round", SIZE], 8])]
)
def test_the_version_follows_the_formulas(version, formula, tmp_path):
    sizing = {"input_shape": SHAPE, "layers": {}, "conditions": [{"layer": "relu1", "node": "a", "formula": formula}]}
    net = assemble(Graph([tm.ReLU()], SHAPE, sizing), {}, {})
    assert metadata_of(net, tmp_path / "net")["format_version"] == str(version)


def test_only_a_checkpoint_holds_the_largest_size(tmp_path):
    net = trainer(per_pixel, max_input_shape=(3, 9, 9))
    model, checkpoint = (metadata_of(net, tmp_path / "net", state) for state in (False, True))
    assert model == metadata_of(trainer(per_pixel), tmp_path / "net")
    assert (checkpoint["format_version"], json.loads(checkpoint["options"])["max_input_shape"]) == ("2", [3, 9, 9])


def test_a_new_process_finds_the_later_layers(tmp_path):
    (net := tm.CNN(extended_layers(), SHAPE)).save(tmp_path / "net")
    script = "import sys, samples, pytiml as tm; print(tm.load(sys.argv[1]).predict(samples.batch()[0]).tolist())"
    assert run_python(script, tmp_path / "net") == str(net.predict(batch()[0]).tolist())


@pytest.mark.parametrize(("version", "preprocess"), [(1, tm.Preprocess(crop=0.5)), (2, tm.Preprocess(bits=12))])
def test_the_version_follows_the_preprocessing(version, preprocess, tmp_path):
    net = tm.CNN([tm.ReLU()], SHAPE, preprocess=preprocess)
    assert metadata_of(net, tmp_path / "net")["format_version"] == str(version)
