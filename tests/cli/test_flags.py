"""The commands agree with each other and with Python, in their flags and in their JSON."""

import argparse
import inspect
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from pairs.jobs import Classify, classifier, scenes
from picture_files import save
from samples import assert_same, differing, timeless

import pytiml as tm
from pytiml._cli import COMMANDS, _parse, module_of

RELEASED = Path(__file__).parents[1] / "promises/released/369a875/surface.txt"
COMPUTING = set(COMMANDS) - {"state"}
WHO_HAS = {
    "--json": set(COMMANDS),
    "--threads --size --mean --std --up-to": COMPUTING,
    "--precision --memory-budget": COMPUTING - {"quantize", "add-classes"},
    "--batch-size --micro-batch": {"train", "eval", "info", "profile", "convert"},
    "--freeze --unfreeze --copies": {"train", "info", "profile"},
    "--task --fit --bits": {"train", "eval", "predict", "convert", "quantize"},
    "--threshold --overlap": {"eval", "predict", "convert", "quantize"},
    "--layout --labels --label-column --skip-conflicts": {"train", "add-classes", "eval", "quantize"},
    "--split": {"eval", "quantize"},
}
# What a command needs besides its flags.
ARGUMENTS = {"train": "a b -o c", "eval": "a b", "predict": "a b", "convert": "a b"}


def flags_of(command):
    module_of(command).add_arguments(parser := argparse.ArgumentParser())
    return {flag: action for action in parser._actions for flag in action.option_strings if flag.startswith("--")}


@pytest.fixture(scope="module")
def by_flag():
    found = defaultdict(dict)
    for command in COMMANDS:
        for flag, action in flags_of(command).items():
            found[flag][command] = action
    return found


def test_a_flag_is_the_same_in_every_command(by_flag):
    for flag, actions in by_flag.items():
        forms = {
            (each.dest, each.metavar, each.type, each.choices, each.nargs, each.help.partition(" (")[0])
            for each in actions.values()
        }
        assert len(forms) == 1, flag


@pytest.mark.parametrize("flags", WHO_HAS)
def test_a_flag_is_wherever_it_makes_sense(by_flag, flags):
    for flag in flags.split():
        assert set(by_flag[flag]) == WHO_HAS[flags], flag


@pytest.mark.parametrize(
    ("command", "function", "own"),
    [
        ("eval", tm.evaluate, ""),
        ("predict", tm.predict, ""),
        ("quantize", tm.quantize, "output worst"),
        ("convert", tm.to_c, "to classes crop learned"),
        ("add-classes", tm.add_classes, "output"),
    ],
)
def test_a_flag_has_the_name_of_its_argument_in_python(command, function, own):
    """Those that say how a model or its data is loaded go with the function that loads it."""
    of_loading = {*inspect.signature(tm.datasets.load).parameters} - {"split"}
    of_loading |= {"threads", "memory_budget", "micro_batch", "precision", "batch_size", "threshold", "overlap"}
    of_loading |= {"size", "mean", "std", "up_to", "fit", "bits", "mask_values"}
    names = {action.dest for action in flags_of(command).values()} - {"help", "json", *own.split()}
    assert names - of_loading <= set(inspect.signature(function).parameters)


def test_train_takes_its_flags_in_python():
    names = {action.dest for action in flags_of("train").values()} - {"help", "output", "json", "plot", "mpi"}
    with pytest.raises(FileNotFoundError):  # and no TypeError for an unknown choice
        tm.train("none.safetensors", "data", **dict.fromkeys(names))


def test_a_released_flag_can_be_cut_as_short_as_ever():
    released = defaultdict(dict)
    for words in map(str.split, RELEASED.read_text().splitlines()):
        if words[0] == "pytiml" and len(words) == 5 and words[2].startswith("--") and words[3] == "takes":
            released[words[1]][words[2]] = int(words[4])
    assert len(released) == 7
    for command, counts in released.items():
        start = [command, *ARGUMENTS.get(command, "a").split()]
        for flag in counts.keys() - {"--help"}:
            value = ["train" if flag == "--split" else "1"] * counts[flag]
            starts = (flag[:length] for length in range(3, len(flag) + 1))
            shortest = next(each for each in starts if sum(other.startswith(each) for other in counts) == 1)
            assert _parse([*start, shortest, *value]) == _parse([*start, flag, *value]), (command, flag)
    assert _parse(["convert", "a", "b", "--me=0.5"]).mean == [0.5]
    assert _parse(["predict", "a", "--", "--me"]).files == [Path("--me")]


@pytest.mark.parametrize("line", ["--augment lenet data", "lenet --augment data", "lenet --augment none/"])
def test_augment_without_a_value_leaves_model_and_data_alone(pytiml, line):
    Path("data").mkdir()
    Path("flip").mkdir()
    found = _parse(["train", *line.split(), "-o", "out"])
    assert (found.model, found.data.name) == ("lenet", line.split()[-1].rstrip("/"))
    assert found.augment == _parse(["train", "a", "b", "-o", "out", "--augment"]).augment
    assert _parse(["train", "lenet", "--augment", "flip", "data", "-o", "out"]).augment == {"flip": True}


def test_the_mild_augmentation_is_the_same_in_python(pytiml):
    Classify(Path())
    classifier().save("base")
    assert pytiml("train base --augment data -o net --epochs 1").status == 0
    mild, plain = (tm.train("base", "data", epochs=1, log=None, augment=each).get_params() for each in (True, None))
    assert_same(tm.load("net").get_params(), mild)
    assert differing(mild, plain)


def test_json_has_pythons_names_and_values(pytiml):
    def printed(line):
        result = pytiml(f"{line} --json")
        assert result.status == 0, result.err
        return json.loads(result.out)

    Classify(Path())
    classifier().save("base")
    history = []
    net = tm.train("base", "data", epochs=2, threads=1, on_epoch=history.append, log=None)
    found = printed("train base data -o net --epochs 2 --threads 1")
    assert timeless(found.pop("history")) == timeless(history)
    assert found == {"output": "net", "task": "classify", "classes": net.classes}

    net = tm.load("net", max_batch=16, threads=1)
    figures, found = tm.evaluate(net, "data", split="train"), printed("eval net data --split train")
    assert set(found) - set(figures) == {"images", "classes", "warnings"}
    assert (found["loss"], found["recall"]) == (figures["loss"], figures["recall"])
    assert printed("predict net data --top 1") == tm.predict(net, "data", top=1)

    found = printed("info net --batch-size 16 --threads 1")
    assert all(found[name] == getattr(net.plan, name) for name in ("total_bytes", "bytes_by_kind", "max_batch"))
    assert (found["classes"], tuple(found["input_shape"])) == (net.classes, net.input_shape)
    assert sum(each["parameters"] for each in found["layers"]) == sum(each.size for each in net.get_params().values())
    for line in ("info net", "profile net", "state net"):
        assert [each["name"] for each in printed(line)["layers"] if each["name"] in net] == list(net)

    small, found = tm.quantize(tm.load("net"), "data"), printed("quantize net data -o small")
    assert_same(tm.load(found["output"]).get_params(), small.get_params())
    assert found["output_error"] == tm.quantization_report(net, small, "data").output_error
    assert found["int8"]["accuracy"] == tm.evaluate(small, "data")["accuracy"]
    assert printed("convert net net.onnx") == {"output": "net.onnx", "to": "onnx"}

    Path("data/red").rename("data/orange")
    assert printed("add-classes net data -o more")["classes"] == tm.add_classes(net, "data").classes


def test_profile_times_a_detector_and_only_what_trains(pytiml):
    tm.CNN([tm.Conv(4, 3), tm.Conv(6, 3)], (3, 8, 8), loss=tm.CentreLoss(2)).save("net")
    whole, frozen = (json.loads(pytiml(f"profile net {flag} --json").out)["layers"] for flag in ("--train", "--freeze"))
    assert whole[1]["name"] == "conv1" and set(frozen[1]["kernels"]) < set(whole[1]["kernels"])


def test_predict_frames_a_picture_as_told_and_keeps_to_a_budget(pytiml):
    save(Path("wide.png"), np.hstack(scenes(3)[0]))
    classifier().save("net")
    for flag, preprocess in (("crop", tm.Preprocess()), ("letterbox", tm.Preprocess(letterbox=True))):
        expected = tm.predict(tm.load("net", preprocess=preprocess), "wide.png")
        assert json.loads(pytiml(f"predict net wide.png --fit {flag} --json").out) == expected
    assert "the smallest plan needs" in pytiml("predict net wide.png --memory-budget 1kB").err


def test_convert_keeps_the_classes_and_the_fit_that_go_with_a_task(pytiml):
    tm.CNN([tm.Conv(6, 8, 8), tm.Reshape((6, -1))], (3, 24, 24)).save("net")
    Path("names.txt").write_text("cat\ndog")
    assert pytiml("convert net out --task detect --classes names.txt --fit stretch").status == 0
    net = tm.load("out")
    assert (net.task.form, net.classes, net.preprocess.stretch, net.preprocess.white) == (
        "yolov8",
        ["cat", "dog"],
        True,
        1,
    )


def test_a_split_needs_a_path():
    with pytest.raises(ValueError, match="split goes with the path"):
        tm.evaluate(classifier(), (np.zeros((1, 3, 24, 24)), [0]), split="test")


def test_onnx_has_no_bfloat16(pytiml):
    classifier().save("net")
    assert "not for ONNX" in pytiml("convert net net.onnx --precision bfloat16").err
    assert not Path("net.onnx").exists()
