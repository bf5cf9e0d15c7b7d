"""A healthy model agrees with its own dump, wherever and however that was made, and a fault is still named."""

import cProfile
import json
import pstats

import numpy as np
import pytest

import pytiml as tm
from pytiml._machine import builds

LAYERS = [
    *(tm.Conv(24, 3, padding=1), tm.ReLU(), tm.MaxPool(2, name="pool")),
    *(tm.Conv(24, 3, padding=1, algorithm="winograd"), tm.MaxUnpool("pool", name="unpool")),
    *(tm.Conv(5, 3), tm.Softmax()),
]


@pytest.fixture(autouse=True)
def dumped(pytiml, monkeypatch):
    """Raw pixels make the maps large, and so their small values uncertain."""
    net = tm.CNN(LAYERS, (3, 24, 24), max_batch=1, optimizer=tm.SGD(0), level=tm.Level.TRAIN_INSPECT)
    net.set_params({key: 4 * values for key, values in net.get_params().items()})
    x = np.random.default_rng(0).integers(256, size=(1, 3, 24, 24), dtype="u1")
    net.train_step(x[..., ::-1], np.zeros((1, 22, 22)))
    net.save("model")
    net.save("checkpoint", state=True)
    np.save("x.npy", x)
    with monkeypatch.context() as device:
        device.setattr(builds, "isa", "baseline")
        device.setattr("platform.machine", lambda: "another")
        pytiml("state model --input x.npy --npz device.npz")
        pytiml("state model --input x.npy --layer softmax1 --npz part.npz")
        pytiml("state checkpoint --npz kept.npz")
    pytiml("state model --input x.npy --npz desktop.npz")


def rewrite(path, change):
    with np.load(path) as dump:
        arrays = dict(dump)
    change(arrays)
    np.savez(path, **arrays)


def as_first_released(arrays):
    context = json.loads(arrays["context"].item())
    arrays["context"] = json.dumps({k: v for k, v in context.items() if k not in ("machine", "sources", "is_whole")})


def first_layer(pytiml, line):
    result = pytiml(f"state {line} --json")
    layer = json.loads(result.out)["first_layer"]
    assert result.status == (layer is not None)
    return layer


@pytest.mark.parametrize("is_old", [False, True])
def test_a_healthy_model_never_differs(pytiml, is_old):
    for path in ("device.npz", "part.npz", "kept.npz") * is_old:
        rewrite(path, as_first_released)
    for line in [
        "model --diff device.npz",
        "device.npz --diff model --rtol 0 --atol 0",
        "device.npz --diff desktop.npz --rtol 0 --atol 0",
        "model --diff device.npz --layer softmax1",
        "model --diff part.npz",
        "part.npz --diff model",
        "part.npz --diff desktop.npz",
        "checkpoint --diff kept.npz",
        "checkpoint --diff kept.npz --input x.npy",
        "kept.npz --diff device.npz",
    ]:
        assert first_layer(pytiml, line) is None, line


@pytest.mark.parametrize("other", ["model", "desktop.npz"])
@pytest.mark.parametrize("layer", ["conv1", "relu1", "pool", "conv2", "unpool", "conv3"])
def test_one_value_that_is_off_by_a_thousandth_of_its_map_is_named(pytiml, layer, other):
    def spoil(arrays):
        values = arrays[f"{layer}.feature_map"]
        values[0, 1, 2, 3] += 1e-3 * np.abs(values).max()

    rewrite("device.npz", spoil)
    assert first_layer(pytiml, f"{other} --diff device.npz") == layer


def test_on_one_machine_no_tolerance_means_the_same_bits(pytiml):
    def spoil(arrays):
        arrays["conv2.feature_map"].view("i4")[0, 0, 0, 0] += 1

    rewrite("desktop.npz", spoil)
    assert first_layer(pytiml, "model --diff desktop.npz --rtol 0 --atol 0") == "conv2"


@pytest.mark.parametrize("is_tie", [True, False])
def test_a_pool_may_have_another_winner_only_in_a_tie(pytiml, is_tie):
    def move_a_winner(arrays):
        window = tuple(np.argwhere((arrays["pool.feature_map"] == 0) == is_tie)[0])  # all zero, after a ReLU
        arrays["pool.max_index"][window] ^= 1
        arrays["unpool.feature_map"] *= 2

    rewrite("device.npz", move_a_winner)
    assert first_layer(pytiml, "model --diff device.npz") == (None if is_tie else "pool")
    assert ("3 layers, from its unpool on" in pytiml("state model --diff device.npz").out) == is_tie


def test_a_layer_that_a_whole_dump_lacks_is_a_difference(pytiml):
    longer = tm.CNN([*LAYERS, tm.Dropout()], (3, 24, 24))
    longer.set_params(tm.load("model").get_params())
    longer.save("longer")
    assert first_layer(pytiml, "longer --diff desktop.npz") == "dropout1"


def test_comparing_ten_times_the_layers_takes_ten_times_the_calls(pytiml):
    def calls(depth):
        tm.CNN([tm.Linear(2)] * depth, (2,)).save("deep")
        np.save("x.npy", np.ones(2))
        pytiml("state deep --input x.npy --npz deep.npz")
        with cProfile.Profile() as profile:
            assert pytiml("state deep.npz --diff deep.npz").status == pytiml("state deep.npz").status == 0
        return pstats.Stats(profile).total_calls

    assert calls(400) < 11 * calls(40)
