"""Which folders are splits and which are classes, and the account of what was read."""

import sys
from pathlib import Path

import numpy as np
import pytest
from picture_files import save

import pytiml as tm
from pytiml._data import folders
from pytiml.datasets import describe, load

PIXEL = np.zeros((1, 1), "u1")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fill(names):
    """A picture in each of these folders of d/."""
    for name in names.split():
        save(Path("d", name, "0.png"), PIXEL)


def counts(*split, **options):
    return describe(load("d", *split, **options)).counts


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train_data/{}", "test_data/{}"),
        ("TrainingSet/{}", "testset/{}"),
        ("train2017/{}", "2017-TEST/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
    ],
)
def test_splits_are_known_by_a_word_in_their_names(train, test):
    fill(" ".join([*map(train.format, "abc"), *map(test.format, "ac")]))
    assert (counts(), counts("test")) == ({"a": 1, "b": 1, "c": 1}, {"a": 1, "b": 0, "c": 1})


def test_splits_may_lie_within_classes():
    fill("cat/train cat/test dog/train")
    assert (counts(), counts("test")) == ({"cat": 1, "dog": 1}, {"cat": 1, "dog": 0})


def test_splits_may_lie_within_images_and_masks():
    fill("images/train images/train/more images/val masks/train masks/train/more masks/val")
    assert (len(load("d")), len(load("d", "validation"))) == (2, 1)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("cat/day cat/night dog/day dog/night", {"cat": 2, "dog": 2}),
        ("cat/2019 cat/2020 cat/2021 dog/2019", {"cat": 3, "dog": 1}),
        ("bullet_train/old bus", {"bullet_train": 1, "bus": 1}),
        ("contest/a interval/b", {"contest": 1, "interval": 1}),
        ("image text", {"image": 1, "text": 1}),
    ],
)
def test_folders_within_a_class_belong_to_it(names, expected):
    fill(names)
    assert counts() == expected


def test_the_other_reading_of_repeated_names_is_noted():
    fill("cat/day cat/night dog/day dog/night")
    assert "--layout groups" in describe(load("d")).notes[0]
    assert counts(layout="groups") == {"day": 2, "night": 2}


@pytest.mark.parametrize(
    ("names", "layout", "expected"),
    [
        ("train/a train/b extra/a", "splits", {"a": 1, "b": 1}),
        ("train/a train/b train_2/a", "groups", {"a": 2, "b": 1}),
        ("train_data/a train_data/b holdout/a", "splits", {"a": 1, "b": 1}),
        ("train/old train/new bus", "classes", {"bus": 1, "train": 2}),
        ("fold1/a fold1/b fold2/a", "groups", {"a": 2, "b": 1}),
        ("lernen/a lernen/b lernen/c prüfen/a", "groups", {"a": 2, "b": 1, "c": 1}),
        ("train test", "classes", {"test": 1, "train": 1}),
        ("images ground_truth", "classes", {"ground_truth": 1, "images": 1}),
        ("train/images", "splits", {"images": 1}),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_layout_that_settles_it(names, layout, expected):
    fill(names)
    with pytest.raises(tm.FormatError, match=f'layout="{layout}" .--layout {layout}'):
        load("d")
    assert counts(layout=layout) == expected


def test_only_training_needs_pictures_of_every_class():
    fill("train/a train/b val/b")
    for empty in ("val/a", "val/old", "test/a"):
        Path("d", empty).mkdir(parents=True)
    assert counts("validation") == {"a": 0, "b": 1}
    assert describe(load("d/val")).counts == {"a": 0, "b": 1, "old": 0}
    with pytest.raises(tm.FormatError, match="no test split"):
        load("d", "test")


@pytest.mark.parametrize(
    "link",
    [
        lambda: Path("d/train/b/link.png").symlink_to("../a/more/0.png"),
        lambda: Path("d/train/b/link.png").hardlink_to("d/train/a/more/0.png"),
        lambda: Path("d/train/b/link").symlink_to("../a/more"),
        lambda: Path("d/val/b/link.png").symlink_to("../../train/a/more/0.png"),
    ],
)
def test_a_link_cannot_put_a_picture_in_two_classes(link):
    fill("train/a train/a/more train/b val/b")
    link()
    with pytest.raises(tm.FormatError, match=r"a/more/0.png and .*link.* two classes, 'a' and 'b'.*--skip-conflicts"):
        load("d")
    account = describe(load("d", skip_conflicts=True))
    assert (account.counts, account.passed_over["d/train/a/more/0.png"]) == ({"a": 1, "b": 1}, "in two classes")


def test_a_link_up_does_not_bring_in_the_other_classes():
    fill("a b")
    Path("d/a/up").symlink_to("..")
    assert counts() == {"a": 1, "b": 1}


def test_every_file_is_read_or_told_of():
    fill("train/a train/b test .")
    for name in ("1.pnm", "2.TGA", "3.jp2"):
        save(Path("d/train/a", name), PIXEL)
    for name in ("train/a/4.raw", "train/b/no_extension", "train/a/.DS_Store", "train/loose.png"):
        Path("d", name).touch()
    assert str(describe(load("d"))).splitlines() == [
        "read 5 images of 2 classes: a (4) | b (1)",
        "passed over 2 (no picture's extension): d/train/a/4.raw, d/train/b/no_extension",
        "passed over 2 (outside the labelled folders): d/0.png, d/train/loose.png",
        "passed over 1 (a folder without labels, or of no split): d/test",
    ]


def test_a_mask_without_a_picture_is_told_of():
    fill("images masks masks/spare")
    assert describe(load("d")).passed_over == {"d/masks/spare/0.png": "a mask without a picture"}


def test_a_long_account_is_cut_short_but_shows_the_rarest_count():
    data = tm.datasets.Arrays(np.zeros(60), np.arange(60) % 29, [f"c{number}" for number in range(30)])
    assert str(describe(data)).endswith("c19 (2) | and 10 more (0 to 2 each)")


@pytest.mark.parametrize("with_table", [False, True])
def test_names_are_compared_in_proportion_to_the_classes(monkeypatch, with_table):
    class Counted(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            return super().__eq__(other)

    def work(count):
        """Calls of functions, which include each comparison of a folder's name."""
        for number in range(count):
            save(Path(f"d{count}", "images" * with_table, f"n{number}", "0.png"), PIXEL)
        if with_table:
            Path(f"d{count}/labels.csv").write_text("".join(f"n{each}/0.png,n{each}\n" for each in range(count)))
        calls = []
        sys.setprofile(lambda *event: calls.append(None))
        try:
            assert len(describe(load(f"d{count}")).counts) == count
        finally:
            sys.setprofile(None)
        return len(calls)

    as_text = folders.as_text
    monkeypatch.setattr(folders, "as_text", lambda name: Counted(as_text(name)))
    work(2)  # for the imports
    assert work(400) < 11 * work(40)


@pytest.mark.parametrize("name", ["unknown", "images"])
def test_a_test_split_whose_only_folder_is_a_placeholder_is_passed_over(name):
    fill(f"train/cat train/dog test/{name}")
    assert list(describe(load("d")).passed_over) == ["d/test"]
    fill(f"train/{name}")
    assert counts("test", layout="splits")[name] == 1


def test_masks_do_not_pass_for_pictures_of_a_class():
    fill("ill/images ill/masks well/images well/masks")
    with pytest.raises(tm.FormatError, match="'ill' looks like a class, but holds images and masks"):
        load("d")
    assert counts(layout="classes") == {"ill": 2, "well": 2}


@pytest.mark.parametrize("names", ["image label", "img gt", "train/image train/label"])
def test_folders_of_pictures_and_their_masks_are_not_two_classes(names):
    fill(names)
    assert (len(load("d")), load("d")[0][1].shape) == (1, PIXEL.shape)


@pytest.mark.parametrize("names", ["train train_masks", "JPEGImages SegmentationClass", "train trainannot", "a a_gt"])
def test_masks_under_another_name_are_not_a_class(names):
    fill(names)
    pictures, masks = names.split()
    with pytest.raises(tm.FormatError, match=f"'{masks}' seems to hold the masks of the pictures in '{pictures}'"):
        load("d")
    assert counts(layout="classes") == {pictures: 1, masks: 1}


def test_a_class_may_be_named_after_masks():
    fill("faces with_masks")
    save(Path("d", "with_masks", "1.png"), PIXEL)
    assert counts() == {"faces": 1, "with_masks": 2}
