"""What several commands need."""

import argparse
import json
import math
import os
import sys
from pathlib import Path
from typing import Any

from pytiml._base.checks import given
from pytiml._data.layouts import LAYOUTS
from pytiml._data.sources import Choices
from pytiml._model.options import byte_count

FAILED = 2  # as for a usage error; 1 is left to mean "they differ"


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def file_path(text: str) -> Path:
    if text.endswith(os.sep):  # which a Path would drop
        raise argparse.ArgumentTypeError(f"expected the name of a file, got the folder {text!r}")
    return Path(text)


def add_threads_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=count, metavar="N", help="default: all the cores that may be used")


def add_precision_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision", choices=("float32", "bfloat16"), help="of the maps (default: MODEL's, or float32)"
    )


def add_resource_arguments(parser: argparse.ArgumentParser, default_batch: str) -> None:
    add = parser.add_argument
    add("--batch-size", type=count, metavar="N", help=f"images at a time (default: {default_batch})")
    add_threads_argument(parser)
    add("--memory-budget", type=_bytes, metavar="SIZE", help="for the network, without Python: such as 64MB or 64MiB")
    add("--micro-batch", type=count, metavar="N", help="run each batch in slices of this size")
    add_precision_argument(parser)


def add_freezing_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--freeze", action="store_true", help="train only the head")
    add("--unfreeze", action="append", default=[], metavar="GLOB", help="train only the head and these layers")
    add("--copies", type=count, metavar="N", help="layer copies that share each batch")


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--layout", choices=LAYOUTS, help="what the folders in DATA are; groups each hold class folders")
    add("--labels", type=Path, metavar="FILE.csv", help="the table that labels DATA's pictures")
    add("--label-column", metavar="TITLE", help="the table's column of classes, or its columns of values")
    add("--skip-conflicts", action="store_true", help="leave out pictures that are in two classes")


def data_choices(args: argparse.Namespace) -> Choices:
    return Choices(args.layout, args.labels, args.label_column, args.skip_conflicts)


def from_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The build options among the flags that a command has and was given."""
    flags = vars(args) | {"max_batch": getattr(args, "batch_size", None)}
    names = ("max_batch", "threads", "copies", "memory_budget", "micro_batch", "seed", "precision")
    return given(**{name: flags.get(name) for name in names})


def _bytes(text: str) -> int:
    try:
        return byte_count(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"expected {error}, got {text!r}") from None


def print_error(error: Exception) -> str:
    message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    message = " ".join(line.strip() for line in message.splitlines()) or type(error).__name__
    print(f"pytiml: error: {message}", file=sys.stderr)
    return message


def print_notes(*notes: str | None) -> None:
    """On standard error, as the results may be JSON."""
    for note in filter(None, notes):
        print(f"pytiml: note: {note}", file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(_plain(value), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """JSON has no arrays of NumPy's, and no NaN: that becomes null."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
