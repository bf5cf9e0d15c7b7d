"""The flags that several commands have. Each is declared once, so that it means the same everywhere."""

import argparse
from pathlib import Path
from typing import Any

from pytiml._base.checks import given
from pytiml._data.layouts import LAYOUTS
from pytiml._data.sources import TASKS, Choices
from pytiml._jobs.settings import FITS
from pytiml._judging.reading import SPLITS
from pytiml._zoo.architectures import ARCHITECTURES

from . import values

Flag = dict[str, Any]


def _value(kind: Any, metavar: str, wording: str, **others: Any) -> Flag:
    return {"type": kind, "metavar": metavar, "help": wording, **others}


def _choice(choices: tuple[str, ...], wording: str) -> Flag:
    return {"choices": choices, "help": wording}


def _switch(wording: str) -> Flag:
    return {"action": "store_true", "help": wording}


SCALING = "for ONNX that expects (pixels / 255 - mean) / std, such as"
SECTIONS: dict[str, dict[str, Flag]] = {
    "the results": {
        "--output": _value(values.file_path, "OUT", "the model file to write", required=True),
        "--json": _switch("print the results as JSON, and all else on standard error"),
        "--plot": _value(values.file_path, "OUT.png", "draw a chart"),
    },
    "the model": {
        "--task": _choice(TASKS, "what the model is for, if its file or the data does not tell"),
        "--threshold": _value(float, "SCORE", "a part is anomalous, or a box counts, above this score"),
        "--overlap": _value(float, "IOU", "of two boxes that overlap by more than this, only the better one counts"),
        "--up-to": _value(values.names, "NAME,...", "cut an ONNX file off at these tensors, which become its outputs"),
        "--train": _switch("go by a step of training, and not by a prediction"),
        "--freeze": _switch("train only the head, which is the last layer with weights"),
        "--unfreeze": _value(
            str, "GLOB", "train only the head and these layers; may be repeated", action="append", default=[]
        ),
    },
    "the model's input": {
        "--size": _value(values.size, "N|HxW", "the input's height and width, or a signal's length (default: MODEL's)"),
        "--fit": _choice(FITS, "how a picture is brought to the input's proportions"),
        "--bits": _value(values.count, "N", "how many bits the camera fills in 16-bit pictures"),
        "--rate": _value(values.count, "HZ", "the samples per second of sound"),
        "--mean": _value(values.numbers, "R,G,B", f"{SCALING} 0.485,0.456,0.406"),
        "--std": _value(values.numbers, "R,G,B", f"{SCALING} 0.229,0.224,0.225"),
    },
    "how data is read": {
        "--split": _choice(SPLITS, "the part of DATA to use"),
        "--layout": _choice(LAYOUTS, "what the folders in DATA stand for; groups each hold a folder for each class"),
        "--labels": _value(Path, "FILE.csv", "the table that labels DATA's pictures or recordings"),
        "--label-column": _value(str, "TITLE", "the table's column of classes, or its columns of values"),
        "--skip-conflicts": _switch("leave out pictures that are in two classes"),
        "--mask-values": _value(
            values.mask_meaning,
            "MEANING",
            "what a mask's pixels are: numbers, indices, binary, or each class's colour, such as '#000000,#ff0000'",
        ),
    },
    "speed and memory": {
        "--batch-size": _value(values.count, "N", "how many images the network takes at a time"),
        "--threads": _value(values.count, "N", "how many threads compute (default: one for each usable core)"),
        "--copies": _value(values.count, "N", "split each batch over this many copies of the layers"),
        "--memory-budget": _value(
            values.byte_size, "SIZE", "the most that the network may take, without Python, such as 64MB or 64MiB"
        ),
        "--micro-batch": _value(values.count, "N", "run each batch in slices of this size, which takes less memory"),
        "--precision": _choice(
            ("float32", "bfloat16"), "bfloat16 halves the memory of the maps (default: MODEL's, or float32)"
        ),
    },
}
OF_ANY_MODEL = ("--up-to", "--size", "--mean", "--std")
TASK = ("--task", "--threshold", "--overlap")
PIXELS = ("--fit", "--bits")
DATA = ("--layout", "--labels", "--label-column", "--skip-conflicts")
FREEZING = ("--freeze", "--unfreeze", "--copies")
RESOURCES = ("--threads", "--memory-budget", "--micro-batch", "--precision")


def add_model(parser: argparse.ArgumentParser, untrained_too: bool = False) -> None:
    names = ", ".join(name for name, each in ARCHITECTURES.items() if untrained_too or each.hub_weights)
    files = "a saved model, an ONNX file, pretrained weights or their hub name" + ", a TOML file" * untrained_too
    parser.add_argument("model", metavar="MODEL", help=f"{files}, or one of {names}")


def add(parser: argparse.ArgumentParser, *flags: str, **remarks: str) -> None:
    """A remark, such as `batch_size="default: 16"`, adds its flag too, and follows its help in brackets."""
    remarks = {f"--{name.replace('_', '-')}": remark for name, remark in remarks.items()}
    for title, section in SECTIONS.items():
        group = parser.add_argument_group(title)
        for flag in [flag for flag in section if flag in flags or flag in remarks]:
            wording = section[flag]["help"] + (f" ({remarks[flag]})" if flag in remarks else "")
            group.add_argument(*["-o"] * (flag == "--output"), flag, **section[flag] | {"help": wording})


def data_choices(args: argparse.Namespace) -> Choices:
    return Choices(args.layout, args.labels, args.label_column, args.skip_conflicts)


def build_options(args: argparse.Namespace) -> dict[str, Any]:
    """Among the flags that a command has and was given."""
    flags = vars(args) | {"max_batch": getattr(args, "batch_size", None)}
    names = ("max_batch", "threads", "copies", "memory_budget", "micro_batch", "precision")
    return given(**{name: flags.get(name) for name in names})
