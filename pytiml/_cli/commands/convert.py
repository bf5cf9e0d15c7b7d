"""Write a model as pytiml's own file, as ONNX, or as a C library."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytiml._api.network import CNN
from pytiml._base.checks import given
from pytiml._cli import pixels, sources
from pytiml._cli.shared import add_resource_arguments, file_path, from_flags, print_notes
from pytiml._data.folders import read_names
from pytiml._files.models import is_onnx
from pytiml._jobs.files import check_outputs, check_replaceable
from pytiml._jobs.tasks import choosing
from pytiml._model.preprocess import Preprocess
from pytiml._onnx import to_onnx

FOR_C = ("name", "isa", "batch_size", "threads", "memory_budget", "micro_batch")
FOR_A_MODEL = ("up_to", "size", "mean", "std", "classes", "crop", "task")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser)
    add = parser.add_argument
    add("output", metavar="OUT", help="ONNX if it ends in .onnx, a folder for --to c, and otherwise safetensors")
    add("--to", choices=("safetensors", "onnx", "c"), help="the format, whatever OUT ends in")
    add("--classes", type=Path, metavar="FILE", help="class names to store, one on each line")
    add("--crop", type=float, metavar="SHARE", help="of a picture's centre that the model sees, such as 0.875")
    pixels.add_arguments(parser)
    sources.add_task_arguments(parser)
    add("--learned", type=Path, metavar="FILE", help="from model_save in C; MODEL is then the exported folder")
    add("--name", help="that starts the names in the C header (default: model)")
    add("--isa", help="that the C library is for, such as avx2 or aarch64 (default: this machine's)")
    add_resource_arguments(parser, default_batch="a checkpoint's, or 1")


def run(args: argparse.Namespace) -> int:
    if args.to == "c":
        from pytiml._export.library import to_c  # here, to keep start-up short

        to_c(_network(args), args.output, **given(name=args.name, isa=args.isa))
    else:
        _refuse(args, FOR_C, "is for --to c")
        output = _file_path(args.output)
        check_outputs([output], [args.classes, args.learned])
        check_replaceable(output)
        if args.to == "onnx" or (is_onnx(output) and not args.to):
            to_onnx(_network(args), output)
        else:
            _network(args).save(output)
    print(f"saved {args.output}")
    return 0


def _network(args: argparse.Namespace) -> CNN:
    """A checkpoint keeps its optimizer for C, where it can go on training."""
    if args.learned:
        from pytiml._export.learned import from_c  # here, to keep start-up short

        _refuse(args, FOR_A_MODEL, "does not go with --learned; convert the result again")
        return sources.with_task_limits(from_c(args.model, args.learned, **from_flags(args)), args)
    source = sources.open_source(args)
    options: dict[str, Any] = {"classes": read_names(args.classes)} if args.classes else {}
    options["preprocess"] = pixels.preprocess_of(source, args)
    if args.crop is not None:
        options["preprocess"] = replace(options["preprocess"] or Preprocess(), crop=args.crop)
    if args.to == "c" and source.step is not None:
        options |= choosing.options_for(args.task, source)
        return sources.with_task_limits(source.build(**options | from_flags(args)), args)
    if not (args.to == "onnx" or is_onnx(args.output)):
        print_notes(source.note)
    return sources.for_task(source, args, **options)


def _refuse(args: argparse.Namespace, names: tuple[str, ...], cause: str) -> None:
    for name in names:
        if getattr(args, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} {cause}")


def _file_path(text: str) -> Path:
    try:
        return file_path(text)
    except argparse.ArgumentTypeError as error:
        raise ValueError(f"argument OUT: {error}") from None
