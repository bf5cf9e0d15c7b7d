import re
import threading
import unicodedata

import numpy as np
import pytest
from picture_files import COLOURS, noisy, save, write_classes, write_masked
from PIL import Image

import pytiml as tm
from pytiml._files import pictures


def classifier(**options):
    layers = [tm.Normalize(128, 64), tm.GlobalAvgPool(), tm.Linear(3)]
    return tm.CNN(layers, (3, 8, 8), max_batch=4, optimizer=tm.SGD(0.5), **options)


def segmenter(size=(24, 36), classes=2, **options):
    return tm.CNN([tm.Normalize(128, 64), tm.Conv(classes, 1)], (3, *size), max_batch=3, optimizer=tm.SGD(1), **options)


def test_a_folder_as_people_have_it(tmp_path):
    decomposed = unicodedata.normalize("NFD", "crème brûlée")
    save(tmp_path / decomposed / "one photo.JPEG", noisy("red", 0, (9, 14)))
    save(tmp_path / decomposed / "2019" / "été.PnG", Image.fromarray(noisy("red", 1, (5, 6))).convert("P"))
    save(tmp_path / "train" / "a.b.tif", noisy("blue", 2, (7, 7))[..., 0])  # a class, not a split
    for junk in (
        ".DS_Store",
        "train/Thumbs.db",
        "train/._a.b.tif",
        "train/desktop.ini",
        "__MACOSX/train/x.png",
        "notes.txt",
    ):
        (tmp_path / junk).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / junk).write_bytes(b"\0\5\x16\7")
    (tmp_path / ".ipynb_checkpoints").mkdir()

    data = tm.datasets.load(tmp_path)
    assert data.classes == ["crème brûlée", "train"]
    assert [(x.shape, y) for x, y in data] == [((3, 5, 6), 0), ((3, 9, 14), 0), ((3, 7, 7), 1)]


def test_training_sees_what_prepare_gives_and_names_the_classes(tmp_path):
    data, net = tm.datasets.load(write_classes(tmp_path)), classifier(preprocess=tm.Preprocess(0.7))
    batches = []
    tm.fit(net, data, 2, shuffle=False, augment=lambda x, y, random: batches.append(x) or (x, y))
    paths = sorted(tmp_path.glob("*/*"))
    np.testing.assert_array_equal(np.concatenate(batches)[:15], np.concatenate([net.prepare(path) for path in paths]))
    assert [net.classes[net.predict(net.prepare(path)).argmax()] for path in paths] == [
        path.parent.name for path in paths
    ]


def test_labels_follow_the_names_of_the_networks_classes(tmp_path):
    data = tm.datasets.load(write_classes(tmp_path, 1, ["blue", "red"]))
    assert [y for _, y in data.prepared_for(classifier(classes=["red", "green", "blue"]))] == [2, 0]
    with pytest.raises(ValueError, match="unknown class 'blue'"):
        tm.evaluate(classifier(classes=["red", "green", "black"]), data)


def test_a_split_that_lacks_a_class_keeps_the_numbers_of_training(tmp_path):
    write_classes(tmp_path / "Train", 1)
    write_classes(tmp_path / "val", 2, ["red"])
    held_out = tm.datasets.load(tmp_path, "validation")
    assert (held_out.classes, [y for _, y in held_out]) == (list(COLOURS), [2, 2])
    with pytest.raises(tm.FormatError, match="no test split, only train and validation"):
        tm.datasets.load(tmp_path, "test")


def test_decoding_runs_one_batch_ahead_and_no_further(tmp_path, monkeypatch):
    data, decoded, read = tm.datasets.load(write_classes(tmp_path, 8)), threading.Semaphore(0), pictures.read
    monkeypatch.setattr(pictures, "read", lambda *arguments: (read(*arguments), decoded.release())[0])
    steps = []

    def during_step(x, y, random):
        steps.append(len(x))
        for _ in range({1: 8, 6: 0}.get(len(steps), 4)):  # the next batch arrives while this step waits
            assert decoded.acquire(timeout=30)
        assert not decoded.acquire(timeout=0.02)
        return x, y

    tm.fit(classifier(), data, 1, augment=during_step)
    assert steps == [4] * 6
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("pytiml")]


@pytest.mark.parametrize("contents", [b"", b"<html>404</html>"])
@pytest.mark.parametrize("name", ["bad.jpg", "IMG_1.HEIC"])
def test_a_file_that_is_no_picture_is_reported_before_training(tmp_path, contents, name):
    (write_classes(tmp_path) / "red" / name).write_bytes(contents)
    with pytest.raises(tm.FormatError, match=re.escape(str(tmp_path / "red" / name))):
        tm.datasets.load(tmp_path)


def test_a_picture_that_is_cut_short_is_reported_when_it_is_reached(tmp_path):
    path = write_classes(tmp_path) / "red" / "0.png"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(tm.FormatError, match=re.escape(str(path))):
        tm.fit(classifier(), tm.datasets.load(tmp_path), 1)


def test_an_empty_class_is_reported_by_its_path(tmp_path):
    (write_classes(tmp_path) / "yellow").mkdir()
    (tmp_path / "yellow" / ".DS_Store").touch()
    with pytest.raises(tm.FormatError, match=re.escape(f"{tmp_path / 'yellow'}: this class has no pictures")):
        tm.datasets.load(tmp_path)


def test_the_folder_above_a_data_set_is_not_taken_for_one_class(tmp_path):
    write_classes(tmp_path / "unzipped")
    with pytest.raises(tm.FormatError, match="there is only 'unzipped'"):
        tm.datasets.load(tmp_path)


def test_a_palette_mask_gives_its_indices(tmp_path):
    (write_masked(tmp_path) / "classes.txt").write_bytes("sky\r\ntoit é\r\n\r\n".encode("utf-8-sig"))
    data = tm.datasets.load(tmp_path)
    image, mask = data[2]
    assert data.classes == ["sky", "toit é"]
    np.testing.assert_array_equal(mask, image[0] > 128)


@pytest.mark.parametrize("preprocess", [tm.Preprocess(0.7, interpolation="nearest"), tm.Preprocess(1, True, "nearest")])
def test_a_mask_is_cropped_and_resized_with_its_picture(tmp_path, preprocess):
    for image, mask in tm.datasets.load(write_masked(tmp_path)).prepared_for(
        segmenter((10, 10), preprocess=preprocess)
    ):
        np.testing.assert_array_equal(mask, image[0] > 128)


@pytest.mark.parametrize("options", [{}, {"classes": 1, "loss": tm.BinaryCrossEntropy()}])
def test_masks_train_a_network(tmp_path, options):
    data, net = tm.datasets.load(write_masked(tmp_path)), segmenter(**options)
    tm.fit(net, data, 3, augment=tm.Augment(shift=4))
    assert tm.evaluate(net, data)["mean_iou"] == 1


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.zeros((24, 35), "u1"), "masks/3.png has 35×24 pixels, but its picture has 36×24"),
        (np.full((24, 36), 255, "u1"), "masks/3.png: .*the label 255"),
        (noisy("red", 0, (24, 36)), "masks/3.png: the masks have colours"),
        (None, "images/3.png: there is no mask"),
    ],
)
def test_a_bad_mask_is_reported_by_its_path(tmp_path, mask, message):
    path = write_masked(tmp_path) / "masks" / "3.png"
    path.unlink() if mask is None else save(path, mask)
    with pytest.raises(ValueError, match=message):
        tm.evaluate(segmenter(), tm.datasets.load(tmp_path))


def test_usual_layouts_give_the_right_classes(tmp_path):
    write_classes(tmp_path / "kaggle/train", 1)
    save(tmp_path / "kaggle/test/unlabelled.png", noisy("red", 0))
    for split in ("training_set", "test_set"):
        write_classes(tmp_path / "sets" / split, 1)
    for number in (10, 2, 1):
        save(tmp_path / f"digits/{number}/a.png", noisy("red", 0))
    assert tm.datasets.load(tmp_path / "kaggle").classes == tm.datasets.load(tmp_path / "sets").classes == list(COLOURS)
    assert tm.datasets.load(tmp_path / "digits").classes == ["1", "2", "10"]


@pytest.mark.parametrize("parts", [("train", "extra"), ("monday", "tuesday")])
def test_folders_that_could_be_splits_or_classes_are_refused(tmp_path, parts):
    for part in parts:
        write_classes(tmp_path / part, 1)
    with pytest.raises(tm.FormatError, match="splits"):
        tm.datasets.load(tmp_path)


def test_linked_folders_are_followed_once(tmp_path):
    write_classes(tmp_path / "data", 1)
    save(tmp_path / "more/a.png", noisy("red", 0))
    (tmp_path / "data/red/more").symlink_to(tmp_path / "more")
    (tmp_path / "data/red/loop").symlink_to(tmp_path / "data/red")
    assert [y for _, y in tm.datasets.load(tmp_path / "data")] == [0, 1, 2, 2]


def test_validation_that_lacks_a_class_goes_by_the_names_of_training(tmp_path):
    data, held_out = write_classes(tmp_path / "a"), write_classes(tmp_path / "b", 2, ["red"])
    history = tm.fit(classifier(), tm.datasets.load(data), 2, validation=tm.datasets.load(held_out))
    assert history[-1]["val_accuracy"] == 1


def test_a_jpeg_mask_is_refused(tmp_path):
    (write_masked(tmp_path) / "masks/3.png").unlink()
    save(tmp_path / "masks/3.jpg", np.zeros((24, 36), "u1"))
    with pytest.raises(tm.FormatError, match=r"3\.jpg: JPEG changes"):
        tm.datasets.load(tmp_path)[3]


def test_masks_follow_the_names_of_the_networks_classes(tmp_path):
    (write_masked(tmp_path) / "classes.txt").write_text("blue\nred\n")
    net = segmenter(preprocess=tm.Preprocess(1, True, "nearest")).copy(share_params=True, classes=["red", "blue"])
    for data in (once := tm.datasets.load(tmp_path).prepared_for(net), once.prepared_for(net)):
        image, mask = data[2]
        np.testing.assert_array_equal(mask, image[0] < 128)


def test_a_segmenter_asks_for_masks(tmp_path):
    with pytest.raises(ValueError, match=r"a label per picture, .* needs masks"):
        tm.evaluate(segmenter(), tm.datasets.load(write_classes(tmp_path, 1)))
