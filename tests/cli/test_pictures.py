import json
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest
from picture_files import noisy, save, write_classes, write_masked
from PIL import Image

import pytiml as tm
from pytiml._api import network
from pytiml._data import masks

LAYERS = [
    tm.Normalize(128, 64),
    tm.Conv(8, 3, name="body"),
    tm.BatchNorm(),
    tm.ReLU(),
    tm.GlobalAvgPool(),
    tm.Linear(5),
]
TUNE = "train base photos -o tuned --epochs 8 --batch-size 4 --lr 0.1"


@pytest.fixture(autouse=True)
def base(pytiml):
    write_classes(Path("photos"))
    net = tm.CNN(LAYERS, (3, 10, 10), classes=list("vwxyz"), preprocess=tm.Preprocess(0.9))
    net.save("base")
    return net


def changed_layers(base, path):
    before = base.get_params()
    return {
        key.split(".")[0]
        for key, values in tm.load(path).get_params().items()
        if not np.array_equal(values, before[key])
    }


@pytest.mark.parametrize(
    ("flags", "trained"),
    [
        ("--freeze", {"linear1"}),
        ("--unfreeze bod*", {"body", "linear1"}),
        ("--flip --shift 2", {"body", "batchnorm1", "linear1"}),
    ],
)
def test_a_folder_gets_a_new_head_and_predict_names_its_classes(pytiml, base, flags, trained):
    result = pytiml(f"{TUNE} {flags} --plot curves.png")
    assert "linear1 is a new head for 3 classes" in result.out
    assert "training on 12 images and validating on 3" in result.out
    assert changed_layers(base, "tuned") == trained
    assert matplotlib.image.imread("curves.png")[..., :3].std() > 0.05
    for each in json.loads(pytiml("predict tuned photos --json --top 5").out):
        assert each["top"][0]["class"] == Path(each["file"]).parent.name
        assert sum(guess["probability"] for guess in each["top"]) == pytest.approx(1)
    assert "15 images" in pytiml("eval tuned photos").out


def test_a_model_of_the_same_classes_keeps_its_head(pytiml):
    pytiml(TUNE)
    assert "new head" not in pytiml("train tuned photos -o more --validation 0").out


def test_onnx_goes_out_comes_back_and_is_fine_tuned(pytiml, base):
    assert pytiml("convert base base.onnx").status == pytiml("convert base.onnx back").status == 0
    back, x = tm.load("back"), base.prepare("photos/red/0.png")
    assert (back.classes, back.preprocess) == (base.classes, base.preprocess)
    np.testing.assert_allclose(back.predict(x), base.predict(x), atol=1e-6)
    assert "val_accuracy 100.00%" in pytiml(f"{TUNE.replace('base', 'base.onnx')} --freeze --size 12x14").out
    assert tm.load("tuned").input_shape == (3, 12, 14)


def test_convert_stores_how_an_onnx_model_wants_its_pixels(pytiml):
    bare = tm.CNN(LAYERS[1:], (3, 10, 10))
    tm.to_onnx(bare, "bare.onnx")
    Path("names.txt").write_text("a\nb\nc\nd\ne\n")
    pytiml("convert bare.onnx net --mean 0.5,0.4,0.3 --std 0.2 --crop 0.8 --classes names.txt")
    net, x = tm.load("net"), np.full((1, 3, 10, 10), 51)
    assert (net.classes, net.preprocess) == (list("abcde"), tm.Preprocess(0.8))
    np.testing.assert_allclose(
        net.predict(x), bare.predict((x / 255 - np.reshape([0.5, 0.4, 0.3], (3, 1, 1))) / 0.2), atol=1e-6
    )


def test_masks_are_written_at_the_size_of_their_pictures(pytiml):
    (write_masked(Path("scenes"), size=(24, 36)) / "classes.txt").write_text("sky\nroof\n")
    Path("net.toml").write_text(
        'input_shape = [3, 48, 48]\npreprocess = { interpolation = "nearest" }\n'
        'layers = [{ type = "Normalize", mean = 128, std = 64 }, { type = "Conv", channels = 9, kernel_size = 1 }]'
    )
    assert "val_mean_iou 100.00%" in pytiml("train net.toml scenes -o net --epochs 20 --lr 0.3").out
    assert "roof" in pytiml("predict net scenes/images --masks found").out
    with Image.open("found/4.png") as found, Image.open("scenes/masks/4.png") as truth:
        expected = np.array(truth)
        expected[:, :6] = expected[:, 30:] = 255  # outside the square that the network sees
        assert found.mode == "P"
        np.testing.assert_array_equal(found, expected)
    assert "would overwrite the picture" in pytiml("predict net scenes/images --masks scenes/images").err
    assert "which pytiml did not write" in pytiml("predict net scenes/images --masks scenes/masks").err
    assert pytiml("predict net scenes/images --masks found").status == 0


@pytest.mark.parametrize(("greys", "classes", "ignored"), [((0, 255), 2, -100), ((0, 2, 255), 3, 255)])
def test_the_values_in_the_masks_decide_the_head(pytiml, greys, classes, ignored):
    for path in write_masked(Path("scenes")).glob("masks/*"):
        save(path, np.resize(np.array(greys, "u1"), (24, 36)))
    assert pytiml("train segnet scenes -o net --size 16 --epochs 1").status == 0
    net = tm.load("net")
    assert (net["head"].shape[0], net._options.loss._lead.ignore_index) == (classes, ignored)
    assert "mean_iou" in pytiml("eval net scenes").out


def test_each_mask_is_read_to_choose_the_head_and_to_start_it_and_then_once_per_epoch(pytiml, monkeypatch):
    paths, reads, read_mask = list(write_masked(Path("scenes")).glob("masks/*")), [], masks.read
    monkeypatch.setattr(masks, "read", lambda path: reads.append(path) or read_mask(path))
    for path in paths:
        save(path, np.resize(np.array((0, 1, 2), "u1"), (24, 36)))
    assert pytiml("train segnet scenes -o net --size 16 --epochs 2 --validation 0").status == 0
    assert sorted(reads) == sorted(4 * paths)


def test_an_onnx_model_is_built_once(pytiml, base, monkeypatch):
    tm.to_onnx(base, "base.onnx")
    built, new_engine = [], network.new_engine
    monkeypatch.setattr(network, "new_engine", lambda *given, **named: built.append(1) or new_engine(*given, **named))
    assert (pytiml("info base.onnx").status, len(built)) == (0, 0)
    assert (pytiml("predict base.onnx photos/red/0.png").status, len(built)) == (0, 1)


def test_a_bad_picture_does_not_keep_the_others_from_their_results(pytiml):
    save(Path("inbox/c.png"), noisy("red", 0))
    Path("inbox/b.jpg").write_bytes(b"not a picture")
    result = pytiml("predict base absent.png inbox --json")
    assert result.status == 2
    assert [(each["file"], "top" in each) for each in json.loads(result.out)] == [
        ("absent.png", False),
        ("inbox/b.jpg", False),
        ("inbox/c.png", True),
    ]
    assert result.err.count("pytiml: error: ") == len(result.err.splitlines()) == 2


def test_a_built_in_network_trains_from_its_name(pytiml):
    assert "head is a new head for 3 classes" in pytiml("train lenet photos -o net --epochs 1").out
    assert tm.load("net").classes == ["blue", "green", "red"]


@pytest.mark.parametrize(("flags", "kernel"), [("", "Convolve"), ("--train --batch-size 2", "WeightGradient")])
def test_profile_lists_each_layer(pytiml, flags, kernel):
    assert kernel in next(line for line in pytiml(f"profile base {flags}").out.splitlines() if line.startswith("body"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict lenet photos", "no trained parameters"),
        ("predict base photos --masks out", "needs a model with a class per pixel"),
        ("predict base photos --mean 0.5", "are for ONNX files"),
        ("predict absent.onnx photos", "absent.onnx"),
        ("predict base photos --size 2", "body: the input (3, 2, 2)"),
        (f"{TUNE} --unfreeze nothing*", "unknown layer or glob 'nothing*'"),
        (f"{TUNE} --validation 1.5", "--validation: share must be between 0 and 1"),
        (f"{TUNE} --plot curves.doc", "must end in one of png"),
        ("eval base photos", "unknown class 'blue'"),
        ("convert base absent/net.onnx", "its folder does not exist"),
    ],
)
def test_an_error_is_one_line(pytiml, line, message):
    result = pytiml(line)
    assert (result.status, len(result.err.splitlines())) == (2, 1)
    assert message in result.err
    assert not Path("tuned").exists()


def test_likely_mistakes_get_a_note(pytiml):
    net = tm.CNN([tm.Linear(3)], (3, 8, 8), preprocess=tm.Preprocess())
    tm.to_onnx(net, "raw.onnx")
    raw, nameless = (line for line in pytiml("eval raw.onnx photos").err.splitlines() if "note:" in line)
    assert "give --mean and --std" in raw
    assert "its outputs were taken for blue | green | red" in nameless
    assert pytiml("predict raw.onnx photos --mean 0.5").err == ""


def test_a_run_from_onnx_or_a_name_resumes(pytiml, base):
    tm.to_onnx(base, "base.onnx")
    for model in ("base.onnx", "lenet"):
        pytiml(f"train {model} photos -o net --epochs 1 --size 32")
        assert "resuming at step 1" in pytiml(f"train {model} photos -o net --epochs 2 --resume").out
    assert "holds another network than base" in pytiml("train base photos -o net --resume").err


def test_classes_with_no_picture_to_spare_train_without_validation(pytiml):
    for name in "abcdef":
        save(Path("few", name, "0.png"), noisy("red", 0))
    assert "training on 6 images, with" in pytiml("train lenet few -o net --epochs 1").out


@pytest.mark.parametrize(
    "loss", [tm.CrossEntropy(class_weights=[1, 5]), tm.BinaryCrossEntropy([1, 5]), tm.MSE()], ids=repr
)
def test_a_saved_loss_does_not_block_a_new_head(pytiml, loss):
    tm.CNN([*LAYERS[:-1], tm.Linear(2, name="head")], (3, 10, 10), loss=loss, classes=["a", "b"]).save("two")
    assert pytiml("train two photos -o three --epochs 1").status == 0
    assert tm.load("three").classes == ["blue", "green", "red"]


def test_predict_tells_of_the_files_that_it_passed_over(pytiml):
    Path("photos/red/scan.raw").touch()
    result = pytiml("predict base photos --json")
    assert len(json.loads(result.out)) == 15
    assert result.err == "pytiml: note: passed over 1 (no picture's extension): photos/red/scan.raw\n"
