"""Pictures with a table of labels."""

from pathlib import Path

import numpy as np
import pytest
from picture_files import save

import pytiml as tm
from pytiml.datasets import describe, load

CLEAN = "file,label\n1.png,cat\n2.png,crème\n3.png,cat\n"
LABELS = {1: "cat", 2: "crème", 3: "cat"}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(tables, pictures="images/1 images/2 images/3"):
    """The pixel of a picture tells its place among the `pictures`, from 1."""
    for number, name in enumerate(pictures.split(), 1):
        save(Path("d", f"{name}.png"), np.full((1, 1), number, "u1"))
    for name, text in ({"labels.csv": tables} if isinstance(tables, str) else tables).items():
        Path("d", name).write_bytes(text.encode())


def labels(*split, path="d", **options):
    data = load(path, *split, **options)
    return {int(image[0, 0, 0]): data.classes[label] for image, label in data}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("\n", ",\n") + ",,\n  \n",
        "Pets, 2024\n\n" + CLEAN,
        CLEAN.replace("è", "e\u0300"),
        CLEAN.removeprefix("file,label\n"),
        CLEAN + "1.png,cat\n",
        CLEAN.replace("file,label", "Datei,Tier"),
        CLEAN.replace(".png", ""),
        CLEAN.replace(".png", ".0"),
        CLEAN.replace(".png", ".PNG").replace("\n1", "\nC:\\data\\images\\1").replace("\n2", "\n./images/2"),
        'Class Name,Size,Image ID\n"cat","1,5",003\ncrème,2,002\ncat,3,001\n',
        ",file,animal\n1,2.png,crème\n2,3.png,cat\n3,1.png,cat\n",
        "filename, cat, crème\n1.png, 1, 0\n2.png, 0, 1\n3.png, 1, 0\n",
    ],
)
def test_a_table_as_people_save_it(text):
    write(text)
    assert labels() == LABELS


@pytest.mark.parametrize("pictures", ["1 2 3", "photos/1 photos/2 photos/3", "images/a/1 images/b/2 images/b/3"])
def test_the_pictures_may_lie_anywhere_below_and_the_table_may_be_the_path(pictures):
    write(CLEAN, pictures)
    assert labels() == labels(path="d/labels.csv") == LABELS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "4.png,cat\n", "line 5: found no picture named '4.png'"),
        ("4.png,cat\n1.png,cat\n", "line 1: found no picture named '4.png'"),
        (CLEAN + "other/1.png,cat\n", "line 5: found no picture"),
        (CLEAN + "1.png,crème\n", "line 5: .*two classes, 'crème' here and 'cat' in .*line 2.*--skip-conflicts"),
        ("file,a,b\n1.png,1,1\n", "line 2: .*two classes"),
        (CLEAN.replace("3.png,cat", "3.png,cat,crème"), "line 4: it has more cells than the header"),
        (CLEAN.replace("3.png,cat", "3.png,cat;crème"), "line 4: .*several labels"),
        (CLEAN.replace("3.png,cat", "3.png,Cat"), "line 4: 'Cat' is nearly 'cat'.*classes.txt"),
        (CLEAN.replace("3.png,cat", "3.png,#N/A"), "line 4: .*does not look like a class"),
        ("1.png,0.25\n", "does not look like a class"),
        ("1.png,0\n2.png,1\n3.png,about 1\n", "line 3: .*does not look like a class"),
        ("file,kind,colour\n1.png,cat,red\n", "could be 'kind', 'colour'.*--label-column"),
        ("file,label,split\n1.png,a,train\n2.png,b,later\n", "line 3: expected the split"),
        ("file\n1.png\n", "no labels beside"),
        ("", "no column names the pictures"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(text, message):
    write(text)
    with pytest.raises(tm.FormatError, match=f"labels.csv.*{message}"):
        load("d")


def test_another_encoding_is_refused():
    write("")
    Path("d/labels.csv").write_text(CLEAN, "cp1252")
    with pytest.raises(tm.FormatError, match="saved as UTF-8"):
        load("d")


def test_options_choose_the_table_and_the_column():
    write({"labels.csv": CLEAN, "more.csv": "file,kind,colour\n1.png,cat,red\n2.png,cat,blue\n", "x.tsv": CLEAN})
    with pytest.raises(tm.FormatError, match="--labels"):
        load("d", label_column="label")
    assert labels(labels="d/more.csv", label_column="Colour") == {1: "red", 2: "blue"}


def test_pictures_without_exactly_one_label_are_told_of():
    write("file,label\n1.png,a\n2.png,\n3.png,a\n3.png,b\n", "1 2 3 4")
    assert describe(load("d", skip_conflicts=True)).passed_over == {
        "d/2.png": "no label in the table",
        "d/3.png": "in two classes",
        "d/4.png": "no label in the table",
    }


def test_numbers_are_ordered_as_numbers_or_named_by_a_list():
    write("id,label\n1,10\n2,2.0\n3,2\n")
    assert (load("d").classes, labels()) == (["2", "10"], {1: "10", 2: "2", 3: "2"})
    write({"labels.csv": "id,label\n1,1\n2,0\n3,1\n", "classes.txt": "crème\ncat\n"})
    assert labels() == LABELS
    write({"labels.csv": "1.png,Cat\n2.png,cat\n", "classes.txt": "cat\nCat\n"})
    assert [label for _, label in load("d")] == [1, 0]


@pytest.mark.parametrize(
    ("tables", "pictures"),
    [
        ("file,label,set\n1.png,a,train\n2.png,b,Training\n3.png,b,TEST\n", "1 2 3"),
        ("1.png,a\n2.png,b\n3.png,b\n", "train/1 train/2 test/3"),
        ({"train.csv": "1.png,a\n2.png,b\n", "test.csv": "1.png,b\n"}, "train_images/1 train_images/2 test_images/1"),
        ({"train/meta.csv": "1.png,a\n2.png,b\n", "test/meta.csv": "1.png,b\n"}, "train/1 train/2 test/1"),
    ],
)
def test_splits_share_their_classes(tables, pictures):
    write(tables, pictures)
    assert (labels(), labels("test"), load("d", "test").classes) == ({1: "a", 2: "b"}, {3: "b"}, ["a", "b"])


def test_a_competitions_test_pictures_have_no_labels():
    tables = {"train.csv": "id,site,label\n1,x,a\n2,x,b\n", "test.csv": "id,site\n1,x\n"}
    write(tables | {"sample_submission.csv": "id,label\n1,a\n"}, "train/1 train/2 test/1")
    assert labels() == {1: "a", 2: "b"}
    with pytest.raises(tm.FormatError, match="no test split"):
        load("d", "test")


def test_a_name_that_fits_two_pictures_is_refused():
    write("1.png,a\n", "images/a/1 images/b/1")
    with pytest.raises(tm.FormatError, match=r"'1.png' could be d/images/a/1.png or d/images/b/1.png"):
        load("d")


def test_class_folders_count_unless_a_table_of_labels_contradicts_them():
    write({"sizes.csv": "file,size\n1.png,5\n2.png,6\n"}, "x/1 x/2 y/3")
    assert labels() == {1: "x", 2: "x", 3: "y"}
    write(CLEAN, "")
    with pytest.raises(tm.FormatError, match="in another way than their folders"):
        load("d")
    assert (labels(labels="d/labels.csv"), labels(layout="classes")) == (LABELS, {1: "x", 2: "x", 3: "y"})


@pytest.mark.parametrize("inner", ["", "images/"])
@pytest.mark.parametrize(
    "tables",
    [
        "file,label,split\n1.png,cat,train\n2.png,dog,train\n1.png,cat,test\n",
        {"train.csv": "file,label\n1.png,cat\n2.png,dog\n", "test.csv": "file,label\n1.png,cat\n"},
    ],
)
def test_a_name_that_two_splits_use_is_the_picture_in_the_rows_split(tables, inner):
    write(tables, f"train/{inner}1 train/{inner}2 test/{inner}1")
    assert (labels(), labels("test")) == ({1: "cat", 2: "dog"}, {3: "cat"})


def test_labels_with_a_space_between_them_are_not_one_more_class():
    write("file,labels\n1.png,scab\n2.png,rust\n3.png,scab rust\n")
    with pytest.raises(tm.FormatError, match="line 4: 'scab rust' looks like several labels"):
        load("d")
    write("file,labels\n1.png,dog\n2.png,cat\n3.png,hot dog\n")
    assert labels()[3] == "hot dog"
