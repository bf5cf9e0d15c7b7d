"""What a mask's values mean is the same in Python and on the command line, and is saved with the model."""

import numpy as np
import pytest
from picture_files import save, write_classes
from PIL import Image, ImageFilter

import pytiml as tm
from pytiml._cli import main

SQUARE = np.pad(np.ones((8, 8), "u1"), 4)
BLACK, WHITE, RED = [0, 0, 0], [255, 255, 255], [128, 0, 0]


def indexed(numbers, *colours):
    image = Image.fromarray(numbers.astype("u1"))
    image.putpalette(np.ravel(colours).tolist())
    return image


def scenes(folder, *masks):
    for i, mask in enumerate(masks):
        save(folder / f"images/{i}.png", SQUARE * 255)
        save(folder / f"masks/{i}.png", mask)
    return tm.datasets.load(folder)


def segmenter(classes=2, masks=None, **options):
    options |= {"max_batch": 2, "optimizer": tm.SGD(1), "preprocess": masks and tm.Preprocess(masks=masks)}
    return tm.CNN([tm.Normalize(128, 64), tm.Conv(classes, 1)], (3, 16, 16), threads=1, **options)


def labels(data, net):
    return data.prepared_for(net)[:][1]


SOFT = Image.fromarray(SQUARE * 255).filter(ImageFilter.GaussianBlur(0.6))
LOOK_ALIKE = {
    "0 and 255": [SQUARE * 255],
    "0 and 1": [SQUARE],
    "16 bits": [SQUARE.astype("u2") * 65535],
    "as colours": [np.dstack([SQUARE * 255] * 3)],
    "one bit beside bytes": [SQUARE.astype(bool), SQUARE * 255],
    "palettes in two orders": [indexed(SQUARE, BLACK, WHITE), indexed(1 - SQUARE, WHITE, BLACK)],
    "a palette beside greys": [indexed(SQUARE, BLACK, WHITE), SQUARE * 255],
}


@pytest.mark.parametrize("masks", LOOK_ALIKE.values(), ids=LOOK_ALIKE)
@pytest.mark.parametrize("options", [{}, {"masks": "binary"}, {"classes": 1, "loss": tm.BinaryCrossEntropy()}])
def test_black_and_white_is_two_classes_however_it_is_stored(masks, options, tmp_path):
    assert (labels(scenes(tmp_path, *masks), segmenter(**options)).reshape(-1, 16, 16) == SQUARE).all()


@pytest.mark.parametrize(
    ("mask", "meaning", "classes"),
    [(SQUARE * 255, "binary", 2), (SQUARE * 2 + np.eye(16, dtype="u1") * (255 - SQUARE * 2), "numbers", 3)],
)
def test_both_interfaces_decide_alike_and_save_it(mask, meaning, classes, tmp_path):
    data, net = scenes(tmp_path / "data", mask, mask), segmenter(classes)
    tm.fit(net, data, 5)
    net.save(tmp_path / "python")
    assert main(f"train segnet {tmp_path}/data -o {tmp_path}/shell --size 16 --epochs 1 --validation 0".split()) == 0
    for name in ("python", "shell"):
        loaded = tm.load(tmp_path / name)
        assert loaded.preprocess.masks == meaning
        assert tm.evaluate(loaded, data)["confusion"].sum() == 2 * (256 if meaning == "binary" else 256 - 16)
        assert main(f"eval {tmp_path}/{name} {tmp_path}/data".split()) == 0


def test_white_stays_void_for_a_model_that_was_trained_so(tmp_path):
    net = segmenter()
    tm.fit(net, scenes(tmp_path / "train", SQUARE, SQUARE * 255), 1)
    with pytest.warns(UserWarning, match="ignores white as no class"):
        assert tm.evaluate(net, scenes(tmp_path / "test", SQUARE * 255))["confusion"].sum() == 256 - 64
    ignoring = segmenter(loss=tm.CrossEntropy(255))
    assert tm.evaluate(ignoring, tm.datasets.load(tmp_path / "test"))["confusion"].sum() == 256 - 64


@pytest.mark.parametrize("mask", [SOFT, SQUARE * 128], ids=["soft edges", "a visible grey"])
def test_greys_are_refused_until_they_are_explained(mask, tmp_path, capsys):
    data, command = scenes(tmp_path, mask, mask), f"train segnet {tmp_path} -o {tmp_path}/net --size 16 --epochs 1"
    with pytest.raises(tm.FormatError, match="'binary' for black and white with soft edges"):
        tm.fit(segmenter(), data, 1)
    assert main(command.split()) == 2
    assert "--mask-values" in capsys.readouterr().err
    assert (labels(data, segmenter(masks="binary")) == SQUARE).all()
    assert main(f"{command} --mask-values binary".split()) == 0
    assert tm.load(tmp_path / "net")["head"].shape[0] == 2


def test_palettes_that_disagree_are_refused_until_they_are_explained(tmp_path):
    data = scenes(tmp_path, indexed(SQUARE, BLACK, RED), indexed(1 - SQUARE, RED, BLACK))
    for read in (lambda: (data[0], data[1]), lambda: labels(data, segmenter(masks="numbers"))):
        with pytest.raises(tm.FormatError, match=r"palettes differ: .*1\.png.*0\.png"):
            read()
    assert (labels(data, segmenter(masks=["#000000", "#800000"])) == SQUARE).all()
    assert (labels(data, segmenter(masks="indices")) == [SQUARE, 1 - SQUARE]).all()


def test_masks_in_colour_take_a_list_of_colours(tmp_path):
    data = scenes(tmp_path, *[np.array([BLACK, RED, WHITE], "u1")[SQUARE + np.eye(16, dtype="u1")]] * 2)
    with pytest.raises(tm.FormatError, match="list the colour of each class"):
        labels(data, segmenter(3))
    with pytest.raises(tm.FormatError, match="#ffffff, which is that of no class"):
        labels(data, segmenter(masks=["#000000", "#800000"]))
    command = f"train segnet {tmp_path} -o {tmp_path}/net --size 16 --epochs 1 --mask-values #000000,#800000,#FFFFFF"
    assert main(command.split()) == 0
    assert (labels(data, tm.load(tmp_path / "net")) == SQUARE + np.eye(16)).all()


@pytest.mark.parametrize(
    "mask", [SQUARE * 2, SQUARE + np.eye(16, dtype="u1") * (255 - SQUARE), indexed(SQUARE * 2, BLACK, WHITE, RED)]
)
def test_a_model_of_black_and_white_masks_refuses_class_numbers(mask, tmp_path):
    with pytest.raises(tm.FormatError, match="takes masks of black and white"):
        labels(scenes(tmp_path, mask), segmenter(masks="binary"))


@pytest.mark.parametrize("masks", ["bright", [], ["#fff", "#000"], ["#ffffff", "#FFFFFF"], 3])
def test_a_meaning_must_be_one_of_the_known(masks):
    with pytest.raises(ValueError, match="masks must be"):
        tm.Preprocess(masks=masks)


def test_pictures_are_sliced_like_arrays(tmp_path):
    data = tm.datasets.load(write_classes(tmp_path, 2))
    prepared = data.prepared_for(tm.CNN([tm.Linear(3)], (3, 5, 5)))
    for index, rows in ((slice(1, 5, 2), [1, 3]), ([4, -1], [4, 5]), (slice(0), [])):
        x, y = prepared[index]
        assert (x.shape, y.tolist()) == ((len(rows), 3, 5, 5), [row // 2 for row in rows])
        assert all((image == prepared[row][0]).all() for image, row in zip(x, rows, strict=True))
    with pytest.raises(ValueError, match="differ in size"):
        data[:2]


def segnet_on(data, *flags, model="segnet", out="m.safetensors"):
    assert main(["train", model, data, "-o", out, "--size", "16", "--epochs", "1", "--threads", "1", *flags]) == 0
    return tm.load(out)


@pytest.mark.parametrize(
    ("stored", "given", "meaning", "expected"),
    [
        (SQUARE * 255, None, "binary", SQUARE),
        (SQUARE * 255.0, None, "binary", SQUARE),
        (SQUARE * 200 + 9, "binary", "binary", SQUARE),
        (SQUARE * 128, "#808080,#000000", ("#808080", "#000000"), 1 - SQUARE),
        (np.where(np.eye(16), 255, SQUARE), None, "numbers", np.where(np.eye(16), -100, SQUARE.astype(int))),
    ],
)
def test_masks_in_arrays_mean_what_those_in_files_do(stored, given, meaning, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("d.npz", images=np.stack([np.dstack([SQUARE * 255] * 3)] * 2), masks=[stored] * 2)
    data, net = tm.datasets.load("d.npz"), segmenter(masks=given and meaning)
    tm.fit(net, data, 1)
    trained = segnet_on("d.npz", *(["--mask-values", given] if given else []))
    assert (net.preprocess.masks, trained.preprocess.masks, trained["head"].shape[0]) == (meaning, meaning, 2)
    assert (labels(data.prepared_for(net), net) == expected).all()


def test_white_that_a_model_ignores_in_arrays_gets_a_note():
    data = tm.datasets.Arrays(np.zeros((1, 3, 16, 16)), [SQUARE * 255])
    with pytest.warns(UserWarning, match="ignores white as no class"):
        data.prepared_for(segmenter(masks="numbers"))


def test_a_head_for_other_classes_forgets_what_the_old_masks_meant(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, mask, names in (
        ("old", SQUARE + np.eye(16, dtype="u1") * (255 - SQUARE), "a b"),
        ("new", SQUARE * 255, "c d"),
    ):
        scenes(tmp_path / name, mask, mask)
        (tmp_path / name / "classes.txt").write_text(names.replace(" ", "\n"))
    assert segnet_on("old").preprocess.masks == "numbers"
    net = segnet_on("new", model="m.safetensors", out="new.safetensors")
    assert (labels(tm.datasets.load("new"), net) == SQUARE).all()


def test_a_models_colours_are_in_its_own_order_and_paint_its_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenes(tmp_path / "d", np.array([BLACK, RED], "u1")[SQUARE])
    (tmp_path / "d/classes.txt").write_text("rust\nmetal")
    net = segmenter(masks=["#000000", "#800000"]).copy(share_params=False, classes=["metal", "rust"])
    assert (labels(tm.datasets.load("d"), net) == SQUARE).all()
    net.save("m.safetensors")
    assert main(["predict", "m.safetensors", "d/images", "--masks", "out"]) == 0
    with Image.open("out/0.png") as mask:
        assert mask.getpalette()[:6] == BLACK + RED
