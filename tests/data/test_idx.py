import gzip
import re

import numpy as np
import pytest
from idx_files import idx_bytes, write_split

import pytiml as tm

IMAGES = np.arange(5 * 4 * 3, dtype="u1").reshape(5, 4, 3)
LABELS = np.array([3, 1, 4, 1, 5], "u1")


def assert_is_the_sample(data):
    np.testing.assert_array_equal(data.x, IMAGES[:, None], strict=True)
    np.testing.assert_array_equal(data.y, LABELS, strict=True)


@pytest.mark.parametrize(
    ("name", "zipped"),
    [
        ("train-{}-idx{}-ubyte", False),
        ("train-{}-idx{}-ubyte.gz", True),
        ("train-{}.idx{}-ubyte", False),  # as archive tools unpack it
        ("train-{}-idx{}-ubyte.gz", False),  # as browsers save it
        ("emnist-digits-train-{}-idx{}-ubyte", False),
        ("TRAIN-{}-IDX{}-UBYTE.GZ", True),
    ],
)
def test_files_are_found_under_their_usual_names(tmp_path, name, zipped):
    for part, values in (("images", IMAGES), ("labels", LABELS)):
        data = idx_bytes(values)
        (tmp_path / name.format(part, values.ndim)).write_bytes(gzip.compress(data) if zipped else data)
        (tmp_path / ("._" + name.format(part, values.ndim))).write_bytes(b"left by macOS")
    assert_is_the_sample(tm.datasets.load(tmp_path))


def test_an_archive_may_lie_beside_its_contents(tmp_path):
    write_split(tmp_path, "t10k", IMAGES, LABELS)
    (tmp_path / "t10k-images.idx3-ubyte.gz").write_bytes(gzip.compress(idx_bytes(IMAGES)))
    assert_is_the_sample(tm.datasets.load(str(tmp_path), "test"))


def test_items_are_pairs(tmp_path):
    write_split(tmp_path, "train", IMAGES, LABELS)
    data = tm.datasets.load(tmp_path)
    assert [(x.tolist(), y) for x, y in data] == [([x.tolist()], y) for x, y in zip(IMAGES, LABELS, strict=True)]


@pytest.mark.parametrize("dtype", ["i1", ">i2", ">i4", ">f4", ">f8"])
def test_every_type_is_read_by_value(tmp_path, dtype):
    write_split(tmp_path, "train", (IMAGES - 30.0).astype(dtype), LABELS)
    np.testing.assert_array_equal(tm.datasets.load(tmp_path).x[:, 0], IMAGES - 30.0)


def test_two_data_sets_in_one_folder_are_not_guessed_between(tmp_path):
    write_split(tmp_path, "digits-train", IMAGES, LABELS)
    write_split(tmp_path, "letters-train", IMAGES, LABELS)
    with pytest.raises(tm.FormatError, match=r"several files.*digits-train-images.*letters-train-images"):
        tm.datasets.load(tmp_path)


def test_a_missing_split_is_named(tmp_path):
    write_split(tmp_path, "train", IMAGES, LABELS)
    with pytest.raises(tm.FormatError, match="no test split, only train"):
        tm.datasets.load(tmp_path, "test")


def test_images_and_labels_must_be_as_many(tmp_path):
    write_split(tmp_path, "train", IMAGES, LABELS[:4])
    with pytest.raises(tm.FormatError, match=r"has 5 images, but .* has 4 labels"):
        tm.datasets.load(tmp_path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_truncation_and_a_surplus_are_refused_by_path(tmp_path, pack):
    path, _ = write_split(tmp_path, "train", IMAGES, LABELS)
    whole = pack(path.read_bytes())
    for damaged in (*(whole[:length] for length in range(len(whole))), pack(idx_bytes(IMAGES) + b"x")):
        path.write_bytes(damaged)
        with pytest.raises(tm.FormatError, match=re.escape(str(path))):
            tm.datasets.load(tmp_path)


def test_a_header_that_promises_terabytes_allocates_nothing(tmp_path):
    path, _ = write_split(tmp_path, "train", IMAGES, LABELS)
    path.write_bytes(b"\0\0\x08\x03" + b"\xff" * 12 + b"few")
    with pytest.raises(tm.FormatError, match="only 3"):
        tm.datasets.load(tmp_path)
