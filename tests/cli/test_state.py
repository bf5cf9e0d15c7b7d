import json
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest
from idx_files import write_split

import pytiml as tm
from pytiml._machine import builds

LAYERS = [tm.Conv(4, 3), tm.ReLU(), tm.MaxPool(2), tm.Conv(5, 2), tm.Linear(3, name="$head_")]
X = np.random.default_rng(0).normal(size=(2, 1, 8, 8)).astype("f4")


@pytest.fixture(autouse=True)
def net(pytiml):
    net = tm.CNN(LAYERS, (1, 8, 8), max_batch=4, optimizer=tm.SGD(0.1, 0.9), levels={"conv*": tm.Level.TRAIN_INSPECT})
    net.train_step(X, [0, 2])
    net.save("model")
    net.save("checkpoint", state=True)
    np.save("x.npy", X)
    return net


def layers_of(result):
    return {layer["name"]: layer for layer in json.loads(result.out)["layers"]}


def save_changed(net, key, change):
    net.set_params({key: net.get_params()[key] + change}, strict=False)
    net.save("changed")


def test_a_checkpoint_shows_every_buffer_with_its_statistics(pytiml, net):
    layers = layers_of(pytiml("state checkpoint --json"))
    assert {name: (layer["level"], set(layer["buffers"])) for name, layer in layers.items()} == {
        layer.name: (net[layer.name].level.name, set(net[layer.name].state)) for layer in net.layers
    }
    delta = net["conv1"].state["delta"].astype("f8")
    assert layers["conv1"]["buffers"]["delta"] == {
        "shape": [4, 4, 6, 6],
        "bytes": 4 * delta.size,
        "min": delta.min(),
        "max": delta.max(),
        "mean": pytest.approx(delta.mean()),
        "std": pytest.approx(delta.std()),
        "zeros": np.mean(delta == 0),
        "non_finite": 0,
    }
    row = next(line for line in pytiml("state checkpoint").out.splitlines() if " delta " in line)
    assert "(4, 4, 6, 6)" in row
    assert f"{delta.max():.4g}" in row


def test_values_that_are_not_finite_are_counted_and_kept_out_of_the_json(pytiml):
    spoiled = X.copy()
    spoiled[0, 0, 0, 0] = np.nan  # one window of each of the four filters sees it
    np.save("x.npy", spoiled)
    result = pytiml("state model --input x.npy --json --plot maps.png")
    assert "NaN" not in result.out
    figures = layers_of(result)["conv1"]["buffers"]["feature_map"]
    assert figures["non_finite"] == 4
    assert figures["min"] < figures["mean"] < figures["max"]


def test_globs_choose_layers(pytiml):
    assert list(layers_of(pytiml("state checkpoint --json --layer conv* --layer relu1"))) == ["conv1", "relu1", "conv2"]
    assert "unknown layer or glob 'pool*'" in pytiml("state checkpoint --layer pool*").err


def test_a_model_without_an_input_says_how_to_get_state(pytiml):
    assert "Use --input" in pytiml("state model").out


def test_a_dump_records_what_is_needed_to_repeat_it(pytiml, net):
    shown = pytiml("state model --input x.npy --npz dump.npz --json")
    with np.load("dump.npz") as dump:
        np.testing.assert_array_equal(dump["input"], X)
        np.testing.assert_array_equal(dump["output"], tm.load("model").predict(X))
        np.testing.assert_array_equal(dump["relu1.feature_map"], np.maximum(dump["conv1.feature_map"], 0))
        context = json.loads(dump["context"].item())
    assert (context["isa"], list(context["checksums"])) == (tm.build_info()["isa"], list(net.get_params()))
    again = layers_of(pytiml("state dump.npz --json"))
    assert [layer["buffers"] for layer in again.values()] == [layer["buffers"] for layer in layers_of(shown).values()]


@pytest.mark.parametrize("source", ["plane.npy", "image.npy", "data"])
def test_one_image_may_come_without_its_leading_axes_or_from_a_data_set(pytiml, source):
    image = np.arange(64, dtype="u1").reshape(1, 8, 8)
    np.save("plane.npy", image[0])
    np.save("image.npy", image)
    write_split(Path("data"), "train", image, np.zeros(1, "u1"))
    pytiml(f"state model --input {source} --npz dump.npz")
    with np.load("dump.npz") as dump:
        np.testing.assert_array_equal(dump["input"], image[None], strict=True)


def test_a_device_and_a_desktop_agree_to_rounding(pytiml, monkeypatch):
    desktop = tm.build_info()["isa"]
    with monkeypatch.context() as device:
        device.setattr(builds, "isa", "baseline")
        pytiml("state model --input x.npy --npz device.npz")
    for line in ("state model --diff device.npz", "state device.npz --diff model"):
        result = pytiml(line)
        assert result.status == 0
        for expected in ("on baseline", f"on {desktop}", "input 1, parameter 6, state 6, output 1", "No differences"):
            assert expected in result.out


def test_the_first_layer_that_differs_is_named_with_the_amount(pytiml, net):
    save_changed(net, "conv2.bias", 0.25)
    result = pytiml("state model --diff changed --input x.npy --json")
    report = json.loads(result.out)
    assert (result.status, report["first_layer"]) == (1, "conv2")
    assert [(each["buffer"], each["max_abs_difference"]) for each in report["differences"][:2]] == [
        ("bias", pytest.approx(0.25, rel=1e-5)),
        ("feature_map", pytest.approx(0.25, rel=1e-5)),
    ]
    assert pytiml("state model --diff changed --layer conv2 --atol 0.3").status == 0
    assert pytiml("state model --diff changed --layer conv1").status == 0


def test_other_parameters_show_through_their_checksums(pytiml, net):
    pytiml("state model --input x.npy --npz dump.npz")
    save_changed(net, "conv2.weight", 1e-6)
    result = pytiml("state changed --diff dump.npz")
    assert result.status == 1
    assert "First difference: conv2, in weight: the checksums differ" in result.out


def test_another_input_is_blamed_before_any_layer(pytiml):
    pytiml("state model --input x.npy --npz dump.npz")
    np.save("x.npy", X / 255)
    assert "The inputs differ" in pytiml("state model --input x.npy --diff dump.npz").out


def test_networks_with_nothing_in_common_exit_with_2(pytiml):
    tm.CNN([tm.Linear(2, name="other")], (3,)).save("other")
    result = pytiml("state model --diff other")
    assert result.status == 2
    assert "Nothing can be compared" in result.out


@pytest.mark.parametrize("arguments", ["model", "checkpoint", "model --input x.npy"])
def test_a_plot_is_a_picture_with_something_on_it(pytiml, arguments):
    assert pytiml(f"state {arguments} --plot maps.png").status == 0
    assert matplotlib.image.imread("maps.png")[..., :3].std() > 0.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model --input model", "not an array"),
        ("model --input wrong.npy", "expected (N, 1, 8, 8)"),
        ("foreign.npz", "not a dump"),
        ("model --diff cut", "cut short"),
        ("model --npz model", "is being read"),
        ("model --diff model --rtol -1", "--rtol"),
    ],
)
def test_bad_files_and_flags_exit_with_2(pytiml, arguments, message):
    np.save("wrong.npy", np.zeros((5, 5)))
    np.savez("foreign.npz", x=X)
    Path("cut").write_bytes(Path("model").read_bytes()[:-1])
    result = pytiml(f"state {arguments}")
    assert result.status == 2
    assert message in result.err


def test_the_script_is_the_same_command(pytiml):
    script = Path(__file__).parents[2] / "tools/dump_state.py"
    printed = subprocess.run([sys.executable, script, "checkpoint"], capture_output=True, text=True, check=True).stdout
    assert printed == pytiml("state checkpoint").out


@pytest.mark.parametrize(
    ("layers", "first"), [([LAYERS[0], tm.Tanh(name="relu1"), *LAYERS[2:]], "relu1"), ([*LAYERS, tm.ReLU()], "relu2")]
)
def test_other_layers_are_a_difference(pytiml, net, layers, first):
    other = tm.CNN(layers, net.input_shape)
    other.set_params(net.get_params())
    other.save("other")
    result = pytiml("state model --diff other")
    assert result.status == 1
    assert f"First difference: {first}, in description" in result.out
