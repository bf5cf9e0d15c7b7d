"""An inspection job with rare defects, from its folder to its report. The pictures are synthetic."""

import csv
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from picture_files import save, write_masked
from PIL import Image
from samples import assert_same

import pytiml as tm

MARKS = {"good": None, "scratched": 0, "stained": 1, "dented": 2}  # the channel that each makes bright
TRAIN = "train base parts -o net --freeze"
RARE, EVEN = np.repeat([0, 1], [120, 10]), np.repeat([0, 1], 200)


def write_parts(folder, seed=0, **counts):
    """Each defect is at the very left or right, where a centre crop does not see it."""
    rng = np.random.default_rng(seed)
    for name, count in counts.items():
        for number in range(count):
            frame, top, left = rng.integers(60, 120, (24, 36, 3), dtype="u1"), rng.integers(18), rng.choice([0, 31])
            if MARKS[name] is not None:
                frame[top : top + 6, left : left + 5, MARKS[name]] = 255
            save(Path(folder, name, f"{number}.png"), frame)


@pytest.fixture(autouse=True)
def job(pytiml):
    """The base stands for a pretrained network."""
    layers = [tm.Normalize(128, 64), tm.Conv(24, 3, padding=1), tm.ReLU(), tm.GlobalMaxPool(), tm.Linear(1000)]
    tm.CNN(layers, (3, 24, 24), classes=list(map(str, range(1000))), preprocess=tm.Preprocess(0.9)).save("base")
    write_parts("parts", good=40, scratched=6, stained=5)
    write_parts("new", 1, good=10, scratched=10, stained=10)


def figures_of(pytiml, line):
    return json.loads(pytiml(f"eval {line} --json").out)


def test_the_defaults_find_rare_defects_at_the_edge_and_say_what_they_chose(pytiml):
    said = pytiml(TRAIN).out
    for words in (
        "seen whole",
        "a linear fit",
        "each counts alike",
        "has not improved for",
        "the best epoch is kept",
        "kept epoch",
    ):
        assert words in said
    result = pytiml("eval net new --json")
    assert (json.loads(result.out)["recall"], "warning" in result.err) == ([1, 1, 1], False)
    assert pytiml(TRAIN).status == 0  # the run counts as finished


def test_frames_of_one_shape_are_stretched_and_others_get_a_letterbox(pytiml):
    pytiml(f"{TRAIN} --epochs 1")
    assert tm.load("net").preprocess == tm.Preprocess(stretch=True)
    save(Path("parts/good/0.png"), np.zeros((30, 20, 3), "u1"))
    pytiml(f"{TRAIN} --epochs 1")
    assert tm.load("net").preprocess == tm.Preprocess(letterbox=True)


def test_a_solved_head_finds_a_rare_class_that_descent_fits_too_closely():
    """In 300 dimensions, eight images are told from a hundred by their noise alone."""
    rng, layers = np.random.default_rng(0), [tm.Identity(), tm.Linear(1000)]
    x, new = (rng.normal(size=(len(y), 300)) + 4.5 * np.eye(300)[0] * y[:, None] for y in (RARE, EVEN))
    base, data = tm.CNN(layers, (300,)), tm.datasets.Arrays(x, RARE, ["good", "bad"])
    recalls = [
        min(tm.evaluate(tm.train(base, data, freeze=True, validation=0.2, log=None, **choices), (new, EVEN))["recall"])
        for choices in ({}, {"epochs": 100})
    ]
    assert recalls[0] > recalls[1] + 0.2


def test_explicit_flags_keep_their_meaning_and_a_missed_class_is_warned_of(pytiml):
    said = pytiml(f"{TRAIN} --epochs 12 --fit crop --no-balance").out
    assert "epoch 12/12" in said and "kept" not in said and "alike" not in said
    assert tm.load("net").preprocess == tm.Preprocess(0.9)
    assert_same(tm.load("net").get_params(), tm.load("net.checkpoint.safetensors").get_params())
    assert "warning: scratched, stained are never predicted" in pytiml("eval net new").err
    assert "only the centre" in pytiml("train net parts -o again --epochs 1").out  # a saved model stays as it is


def test_python_gives_the_same_file(pytiml):
    flags = "--epochs 6 --patience 3 --average 0.9 --loss focal+2*cross-entropy --weight-decay *.bias=0"
    pytiml(f"{TRAIN} {flags} --augment rotate=5")
    choices = {
        "epochs": 6,
        "patience": 3,
        "average": 0.9,
        "loss": tm.Focal() + 2 * tm.CrossEntropy(),
        "weight_decays": {"*.bias": 0},
    }
    for model, data in (("base", "parts"), (tm.load("base"), tm.datasets.load("parts"))):
        tm.train(model, data, "other", freeze=True, augment=tm.Augment(False, rotate=5), log=None, **choices)
        assert Path("other").read_bytes() == Path("net").read_bytes()
    with pytest.raises(TypeError, match="did you mean 'freeze'"):
        tm.train("base", "parts", frozen=True)


def test_an_open_ended_run_resumes_to_the_same_file(pytiml):
    def interrupt(figures):
        if figures["epoch"] == 5:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        tm.train("base", "parts", "cut", freeze=True, on_epoch=interrupt, log=None)
    assert "unfinished run" in pytiml("train base parts -o cut --freeze").err
    assert "resuming at step 10" in pytiml("train base parts -o cut --freeze --resume").out
    pytiml(TRAIN)
    assert Path("cut").read_bytes() == Path("net").read_bytes()


def test_on_its_own_folder_eval_adds_the_pictures_that_were_held_out(pytiml):
    pytiml(f"{TRAIN} --epochs 2")
    shutil.move("parts", "moved")
    held = tm.datasets.load("moved").split(0.2)[1]
    result, figures = pytiml("eval net moved --csv all.csv"), figures_of(pytiml, "net moved")
    assert "51 images  loss" in result.out and "10 held out  loss" in result.out and "trained on" in result.err
    assert (figures["images"], figures["held_out"]["images"]) == (51, 10)
    assert figures["held_out"]["loss"] == pytest.approx(tm.evaluate(tm.load("net"), held)["loss"])
    with Path("all.csv").open() as file:
        assert [Path(row["file"]) for row in csv.DictReader(file) if row["held out"] == "1"] == held.paths
    pytiml("train net moved -o more --epochs 1 --seed 1")  # which trains on most of those
    assert figures_of(pytiml, "more moved").get("held_out", {"images": 0})["images"] < 10
    assert "held_out" not in figures_of(pytiml, "net new")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text


def test_the_report_is_whole_and_names_stay_text(pytiml):
    name = '=cmd(<script>"é&'
    for folder in ("parts", "new"):
        Path(folder, "stained").rename(Path(folder, name))
    Path("new/good/0.png").rename(Path("new", name, "<b>.png"))
    pytiml(TRAIN)
    assert pytiml("eval net new --report page.html --csv rows.csv").status == 0
    page = Page("page.html")
    assert "script" not in page.tags and name in page.text and "<b>.png" in page.text and "1 of 1." in page.text
    assert page.tags.count("svg") == 3 and [link[:11] for link in page.links] == ["data:image/"] * 2
    with Path("rows.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 30 and [(row["truth"], row["predicted"]) for row in rows if row["correct"] == "0"] == [
        (f"'{name}", "good")
    ]
    assert pytiml("eval net new --report page.html --csv rows.csv").status == 0
    Path("labels.csv").write_text("file,class\n")
    for flag in ("--csv labels.csv", "--report base", "--report net"):
        assert pytiml(f"eval net new {flag}").status == 2


@pytest.mark.parametrize(
    ("layers", "loss", "y"),
    [
        ([tm.Conv(3, 1)], tm.Dice(), np.ones((5, 6, 6), int)),
        ([tm.Conv(1, 1)], tm.BinaryFocal(), np.ones((5, 1, 6, 6))),
        ([tm.Conv(3, 1), tm.Linear(2)], tm.BinaryCrossEntropy(), np.eye(5, 2)),
        ([tm.Conv(3, 1), tm.Linear(1)], tm.L1(), np.ones((5, 1))),
        ([tm.Linear(50)], tm.CrossEntropy(), np.arange(5)),
    ],
)
def test_every_kind_of_output_has_its_tables_and_its_page(pytiml, layers, loss, y):
    tm.CNN(layers, (1, 6, 6), loss=loss).save("net")
    np.savez("data.npz", x=np.random.default_rng(0).normal(size=(5, 1, 6, 6)), y=y)
    result = pytiml("eval net data.npz --report page.html --csv rows.csv")
    assert result.status == 0 and ("mae" if loss == tm.L1() else "precision") in result.out
    assert len(Path("rows.csv").read_text().splitlines()) == 6 and "img" in Page("page.html").tags


def test_heat_maps_lie_on_the_defect_in_the_whole_picture(pytiml):
    layers = [tm.Normalize(128, 64), tm.Conv(24, 3, padding=1), tm.ReLU(), tm.GlobalAvgPool(), tm.Linear(2)]
    tm.train(tm.CNN(layers, (3, 24, 24)), "parts", "net", fit="letterbox", lr=0.02, epochs=40, log=None)
    assert "-> heat/0.png" in pytiml("predict net new/stained --heatmaps heat").out
    with Image.open("heat/0.png") as heated, Image.open("new/stained/0.png") as picture:
        red, is_defect = np.asarray(heated)[..., 0], np.asarray(picture)[..., 1] == 255
    assert red[is_defect].mean() > red[~is_defect].mean() + 50
    assert "would overwrite the picture" in pytiml("predict net new/stained --heatmaps new/stained").err


def test_a_letterboxed_mask_covers_the_whole_picture(pytiml):
    write_masked(Path("scenes"))
    Path("net.toml").write_text(
        'input_shape = [3, 36, 36]\nlayers = [{ type = "Normalize", mean = 128, std = 64 }, '
        '{ type = "Conv", channels = 2, kernel_size = 1 }]'
    )
    pytiml("train net.toml scenes -o net --epochs 20 --lr 0.3 --loss cross-entropy+dice --fit letterbox")
    pytiml("predict net scenes/images --masks found")
    with Image.open("found/4.png") as found, Image.open("scenes/masks/4.png") as truth:
        np.testing.assert_array_equal(found, truth)


def test_a_class_is_added_from_a_few_pictures_of_it_alone(pytiml):
    pytiml(TRAIN)
    write_parts("few", 2, dented=4)
    write_parts("new", 3, dented=10)
    assert "classes: good | scratched | stained | dented" in pytiml("add-classes net few -o more").out
    after = tm.load("more").get_params()
    assert_same(
        {key: after[key][: len(each)] for key, each in tm.load("net").get_params().items()}, tm.load("net").get_params()
    )
    assert figures_of(pytiml, "more new")["recall"] == [1, 1, 1, 1]
    write_parts("slip", good=1)
    Path("slip/good").rename("slip/Good")
    assert "nearly the model's 'good'" in pytiml("add-classes net slip -o most").err
    assert "already" in pytiml("add-classes more few -o most").err

    tm.load("net", provenance=None).save("bare")
    assert "needs a few pictures of good, scratched, stained" in pytiml("add-classes bare few -o more").err
    write_parts("few", 4, good=3, scratched=3, stained=3)
    assert pytiml("add-classes bare few -o more").status == 0
    assert figures_of(pytiml, "more new")["recall"] == [1, 1, 1, 1]
    assert "add-classes" in pytiml("train net few -o other --epochs 1").out


def test_a_class_with_one_picture_trains_with_a_note(pytiml):
    write_parts("parts", dented=1)
    result = pytiml(TRAIN)
    assert result.status == 0 and "note: dented cannot be validated" in result.out
    write_parts("few", good=3, dented=1)
    assert "cannot be validated" in pytiml("train base few -o tiny --freeze").out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--lr-scale nothing*=0.1", "lr_scales: unknown"),
        ("--average 2", "average must be"),
        ("--augment rotate=400", "rotate must be"),
        ("--monitor val_mean_iou", "give no val_mean_iou"),
        ("--loss binary-cross-entropy", "which BinaryCrossEntropy() does not take"),
    ],
)
def test_a_wrong_choice_is_refused_before_training(pytiml, flags, words):
    result = pytiml(f"{TRAIN} {flags}")
    assert (result.status, words in result.err, list(Path().glob("net*"))) == (2, True, [])


def test_ones_own_model_sees_the_whole_frame_in_a_new_job(pytiml):
    tm.load("base", replace={"linear1": tm.Linear(3)}, classes=list("abc")).save("own")
    pytiml("train own parts -o net --freeze")
    assert figures_of(pytiml, "net new")["recall"] == [1, 1, 1]


@pytest.mark.parametrize("choice", [{"flip": True}, {"loss": tm.CrossEntropy(class_weights=[1, 50, 50])}], ids=str)
def test_a_head_is_not_solved_where_that_would_ignore_a_choice(choice):
    tm.train("base", "parts", freeze=True, on_epoch=lambda figures: True, log=(said := []).append, **choice)
    assert "kept epoch" in said[-1] and not any("leaving out" in line for line in said)


def test_a_copy_of_a_training_picture_does_not_count_as_held_out(pytiml):
    write_parts("parts", 5, good=150)
    for path in list(Path("parts/scratched").iterdir()):
        for copy in "abc":
            shutil.copy(path, path.with_stem(path.stem + copy))
    pytiml(f"{TRAIN} --epochs 1")
    assert figures_of(pytiml, "net parts")["held_out"]["support"] == [30, 0, 1]
    pytiml("train net new -o more --epochs 1")
    assert "was trained on" in pytiml("eval more parts").err


def test_results_beside_a_table_of_labels_are_not_taken_for_one(pytiml):
    for number in range(6):
        save(Path(f"listed/{number}.png"), np.full((8, 8, 3), 40 * number, "u1"))
    Path("listed/labels.csv").write_text("file,class\n" + "".join(f"{n}.png,{'ab'[n // 3]}\n" for n in range(6)))
    pytiml("train base listed -o net --epochs 1")
    for _ in range(2):
        assert pytiml("eval net listed --csv listed/results.csv").status == 0


def test_a_run_that_the_caller_ends_counts_as_finished(pytiml):
    tm.train("base", "parts", "net", freeze=True, on_epoch=lambda figures: figures["epoch"] == 3, log=None)
    assert pytiml(f"{TRAIN} --epochs 1").status == 0


def test_the_head_is_that_of_the_first_output(pytiml):
    layers = [*tm.load("base").layers, tm.Linear(2, inputs="globalmaxpool1", name="other")]
    tm.CNN(layers, (3, 24, 24), outputs=["linear1", "other"], classes=list(map(str, range(1000)))).save("two")
    pytiml("train two parts -o net --freeze")
    assert figures_of(pytiml, "net new")["recall"] == [1, 1, 1]


def test_a_binary_loss_gives_masks_a_head_of_one_channel(pytiml):
    write_masked(Path("scenes"))
    assert pytiml("train segnet scenes -o net --size 16 --epochs 1 --loss binary-dice").status == 0
    assert tm.load("net")["head"].shape[0] == 1
