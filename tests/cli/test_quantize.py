"""`pytiml quantize`, and what the other commands make of its result."""

import json
import re
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest
from picture_files import save
from samples import assert_same

import pytiml as tm
from pytiml._machine import builds

LAYERS = [
    *(tm.Normalize(128, 64), tm.Conv(8, 3), tm.BatchNorm(), tm.ReLU(), tm.MaxPool(2)),
    *(tm.Conv(16, 3, name="last"), tm.ReLU(), tm.Linear(3, name="head")),
]
CLASSES = ["blue", "green", "red"]


def images(count, seed):
    """Noise, in which the class's channel is a little brighter."""
    labels = np.arange(count) % 3
    x = np.random.default_rng(seed).integers(200, size=(count, 3, 10, 10))
    x[np.arange(count), 2 - labels] += 25
    return x.astype("u1"), labels


TRAIN, TEST = images(150, 0), images(60, 1)


@pytest.fixture(scope="module")
def net():
    net = tm.CNN(LAYERS, (3, 10, 10), max_batch=16, optimizer=tm.Adam(0.01), classes=CLASSES, threads=1)
    tm.fit(net, TRAIN, 8)
    return net


@pytest.fixture(scope="module")
def small(net):
    return tm.quantize(net, TRAIN, threads=1)


@pytest.fixture(autouse=True)
def files(pytiml, net, small, monkeypatch):
    monkeypatch.setattr("pytiml._cli.commands.quantize.TIMED_SECONDS", 0)
    net.save("model")
    small.save("small")
    np.savez("data.npz", x_train=TRAIN[0], y_train=TRAIN[1], x_test=TEST[0], y_test=TEST[1])
    np.savez("two.npz", x=TRAIN[0], y=TRAIN[1] % 2, classes=["other", "green"])
    np.save("x.npy", TEST[0][:2])


def in_float(path):
    return [layer.name for layer in tm.load(path).layers if not layer.int8]


def write_pictures(count, place):
    for index in range(count):
        save(Path(place(index), f"{index:02}.png"), TRAIN[0][index].transpose(1, 2, 0))


class TestQuantize:
    def test_it_saves_what_python_gives_and_measures_both_on_the_test_split(self, pytiml, net, small):
        figures = json.loads(pytiml("quantize model data.npz -o out --json --threads 1").out)
        assert Path("out").read_bytes() == Path("small").read_bytes()
        for kind, each in (("float", net), ("int8", small)):
            expected = tm.evaluate(each, TEST)
            assert figures[kind]["accuracy"] == expected["accuracy"] > 0.8
            assert figures[kind]["loss"] == pytest.approx(expected["loss"])
            assert figures[kind]["param_bytes"] == each.plan.param_bytes
        report = tm.quantization_report(net, small, TEST)
        assert [(each["name"], each["error"]) for each in figures["layers"]] == [
            (each.name, pytest.approx(each.error)) for each in report.layers
        ]

    def test_it_prints_the_two_side_by_side(self, pytiml, net, small):
        status, out, err = pytiml("quantize model data.npz -o out --worst 2")
        before, after = (tm.evaluate(each, TEST)["accuracy"] for each in (net, small))
        assert (status, err) == (0, "")
        assert re.search(rf"accuracy +{before:.2%} +{after:.2%} +[-+]\d\.\d\d points", out)
        assert re.search(r"ms for one image +[\d.]+ +[\d.]+ +[\d.]+×", out)
        assert "samples from 150 train images" in out
        assert out.endswith(f"saved out ({Path('out').stat().st_size:,} bytes)\n")

    def test_flags_reach_python(self, pytiml, net):
        result = pytiml("quantize model data.npz -o out --keep la* --keep head --max-drop 0.5% --threads 1")
        expected = tm.quantize(net, TEST, keep=["la*", "head"], max_drop=0.005, threads=1)
        assert "samples from 60 test images" in result.out
        assert tm.load("out").layers == expected.layers
        assert {"last", "head"} <= set(in_float("out"))
        assert "for 0.5 points, write 0.5%" in pytiml("quantize model data.npz -o out --max-drop 0.5").err

    @pytest.mark.parametrize(
        ("data", "note"),
        [("some.npy", ""), ("loose", ""), ("named", "has no such class"), ("some.npz", "they are of 2 classes")],
    )
    def test_it_needs_no_labels(self, pytiml, net, data, note):
        x = TRAIN[0][:12]
        np.save("some.npy", x)
        np.savez("some.npz", x=x, y=np.arange(12) % 2)
        write_pictures(12, lambda _: "loose")
        write_pictures(12, lambda index: f"named/{'cat' if index < 6 else 'dog'}")
        result = pytiml(f"quantize model {data} -o out --json --threads 1")
        assert "accuracy" not in json.loads(result.out)["int8"]
        assert note in result.err
        assert ("note" in result.err) == bool(note)
        assert tm.load("out").layers == tm.quantize(net, x, threads=1).layers

    def test_it_writes_onnx(self, pytiml, small):
        assert pytiml("quantize model data.npz -o out.onnx").status == pytiml("convert small also.onnx").status == 0
        for path in ("out.onnx", "also.onnx"):
            assert_same(tm.from_onnx(path).predict(TEST[0]), small.predict(TEST[0]))

    @pytest.mark.parametrize(
        ("line", "message"),
        [
            ("small data.npz -o out", "small is in int8 already"),
            ("model data.npz -o model", "model is being read"),
            ("model data.npz -o out --keep lats", "'lats'"),
            ("model data.npz -o out --split validation", "it has no validation split"),
            ("model nan.npy -o out", "NaN|finite"),
            ("model flat.npy -o out", r"the shape \(2, 300\)"),
            ("model absent -o out", "absent"),
        ],
    )
    def test_bad_input_is_one_line_and_no_file(self, pytiml, line, message):
        np.save("nan.npy", np.full((2, 3, 10, 10), np.nan))
        np.save("flat.npy", np.ones((2, 300)))
        status, _, err = pytiml(f"quantize {line}")
        assert (status, err.count("\n"), Path("out").exists()) == (2, 1, False)
        assert re.search(message, err)


class TestTrain:
    def test_other_classes_get_a_float_head_on_the_same_backbone(self, pytiml, small):
        out = pytiml("train small two.npz -o out --epochs 10").out
        tuned = tm.load("out")
        assert "these train: head\n" in out
        assert tm.evaluate(tuned, (TEST[0], TEST[1] % 2))["accuracy"] > 0.8
        kept = {key: values for key, values in tuned.get_params().items() if not key.startswith("head")}
        assert_same(kept, {key: small.get_params()[key] for key in kept})

    def test_freezing_starts_from_the_old_head_and_can_be_resumed(self, pytiml, small):
        line = "train small data.npz -o out --freeze --lr 0 --epochs"
        assert pytiml(f"{line} 1").status == 0
        head = small["head"].params
        assert_same(tm.load("out")["head"].params["weight"], head["weight"] * head["weight_scale"][:, None])
        assert "resuming at step 5" in pytiml(f"{line} 2 --resume").out

    def test_kept_layers_train(self, pytiml):
        pytiml("quantize model data.npz -o kept --keep last")
        for flags in ("--unfreeze last", ""):
            assert "these train: last, head\n" in pytiml(f"train kept two.npz -o out --epochs 1 {flags}").out

    @pytest.mark.parametrize(
        ("flags", "message"),
        [("", "nothing would train: add --freeze"), ("--unfreeze last", "last cannot train, since it is in int8")],
    )
    def test_int8_layers_do_not(self, pytiml, flags, message):
        status, _, err = pytiml(f"train small data.npz -o out {flags}")
        assert status == 2
        assert message in err


class TestLooking:
    def test_info_counts_weights_in_int8_and_plans_for_a_float_head(self, pytiml):
        assert re.search(r"last +Conv +\(16, 2, 2\) +INFER +1,168 .* int8\n", pytiml("info small").out)
        assert re.search(r"head +Linear +\(3,\) +TRAIN +195 .* float\n", pytiml("info small --train").out)

    def test_eval_predict_and_profile_take_it(self, pytiml, small):
        assert json.loads(pytiml("eval small data.npz --json").out)["accuracy"] == tm.evaluate(small, TEST)["accuracy"]
        write_pictures(1, lambda _: "loose")
        assert pytiml("predict small loose --top 1").out.split()[-1] == CLASSES[small.predict(TRAIN[0][:1]).argmax()]
        assert "(loss)" in pytiml("profile small --train").out

    def test_state_shows_the_scales(self, pytiml, small):
        layers = {layer["name"]: layer for layer in json.loads(pytiml("state small --json").out)["layers"]}
        grid = next(layer.int8.input for layer in small.layers if layer.name == "last")
        assert layers["last"]["int8"]["input"] == {"scale": grid.scale, "zero_point": grid.zero_point}
        assert layers["last"]["params"]["weight_scale"]["max"] == small["last"].params["weight_scale"].max()
        assert re.search(rf"\nlast +{grid.scale:.4g} +{grid.zero_point}\b", pytiml("state small").out)

    def test_each_map_stands_beside_its_twin(self, pytiml, net, small):
        result = pytiml("state small --twin model --input x.npy --json --plot twins.png --npz small.npz")
        layers = {layer["name"]: layer for layer in json.loads(result.out)["layers"]}
        assert set(small) - set(layers) == {"conv1"}  # which now computes the batch norm too
        ours, theirs = (each.copy(share_params=True, outputs="relu2").predict(TEST[0][:2]) for each in (small, net))
        assert layers["relu2"]["error"] == pytest.approx(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs), 1e-3)
        assert 0 < max(layer["error"] for layer in layers.values()) < 0.05
        assert matplotlib.image.imread("twins.png")[..., :3].std() > 0.1
        assert json.loads(pytiml("state small.npz --twin model --json").out)["layers"] == list(layers.values())

    @pytest.mark.parametrize(
        ("line", "message"),
        [
            ("small --twin model", "give --input"),
            ("model --twin small --input x.npy", "small is in int8"),
            ("small --twin model --input x.npy --layer conv1", "had the next layer folded into it"),
        ],
    )
    def test_twins_that_cannot_be_paired_are_refused(self, pytiml, line, message):
        status, _, err = pytiml(f"state {line}")
        assert status == 2
        assert message in err

    def test_a_device_must_agree_to_the_step(self, pytiml, small, monkeypatch):
        with monkeypatch.context() as device:
            device.setattr(builds, "isa", "baseline")
            device.setattr("platform.machine", lambda: "another")
            pytiml("state small --input x.npy --npz device.npz")
        assert pytiml("state small --diff device.npz").status == 0
        with np.load("device.npz") as dump:
            arrays = dict(dump)
        arrays["relu2.feature_map"].flat[0] += small.layers[-2].int8.output.scale
        np.savez("device.npz", **arrays)
        assert "First difference: relu2" in pytiml("state small --diff device.npz").out
        assert "use --twin" in pytiml("state small --diff model").out
