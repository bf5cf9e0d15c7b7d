"""Write a model as pytiml's own file, as ONNX, or as a C library."""

import argparse
from dataclasses import replace
from pathlib import Path

from pytiml._api.network import CNN
from pytiml._base.checks import given
from pytiml._cli import flags, sources, values
from pytiml._cli.printing import print_json, print_notes, progress
from pytiml._data.folders import read_names
from pytiml._files.models import is_onnx
from pytiml._jobs.files import check_outputs, check_replaceable
from pytiml._model.preprocess import Preprocess
from pytiml._onnx import to_onnx

FOR_C = ("name", "isa", "batch_size", "threads", "memory_budget", "micro_batch")
FOR_A_MODEL = ("up_to", "size", "mean", "std", "classes", "crop", "task", "fit", "bits", "mask_values")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add("output", metavar="OUT", help="ONNX if it ends in .onnx, a folder for --to c, and otherwise safetensors")
    add("--to", choices=("safetensors", "onnx", "c"), help="the format to write (default: by OUT's ending)")
    add("--classes", type=Path, metavar="FILE", help="class names to store, one on each line")
    add("--crop", type=float, metavar="SHARE", help="how much of a picture's centre the model sees, such as 0.875")
    add = parser.add_argument_group("a C library").add_argument
    add("--name", help="the word that starts every name in its header (default: model)")
    add("--isa", help="the instruction set that it is for, such as avx2 or aarch64 (default: this machine's)")
    add("--learned", type=Path, metavar="FILE", help="take back what model_save wrote; MODEL is the library's folder")
    shared = (*flags.OF_ANY_MODEL, *flags.TASK, *flags.PIXELS, "--mask-values", *flags.RESOURCES)
    flags.add(parser, "--json", *shared, batch_size="default: a checkpoint's, or 1")


def run(args: argparse.Namespace) -> int:
    form = args.to or ("onnx" if is_onnx(args.output) else "safetensors")
    if form == "c":
        from pytiml._export.library import to_c  # here, to keep start-up short

        to_c(_network(args, form), args.output, **given(name=args.name, isa=args.isa))
    else:
        _refuse(args, FOR_C, "is for --to c")
        if form == "onnx" and args.precision == "bfloat16":
            raise ValueError("--precision bfloat16 is not for ONNX, whose files compute in float32")
        output = _file_path(args.output)
        check_outputs([output], [args.classes, args.learned])
        check_replaceable(output)
        write = to_onnx if form == "onnx" else CNN.save
        write(_network(args, form), output)
    progress(args.json)(f"saved {args.output}")
    if args.json:
        print_json({"output": args.output, "to": form})
    return 0


def _network(args: argparse.Namespace, form: str) -> CNN:
    if args.learned:
        from pytiml._export.learned import from_c  # here, to keep start-up short

        _refuse(args, FOR_A_MODEL, "does not go with --learned; convert the result again")
        return sources.with_task_limits(from_c(args.model, args.learned, **flags.build_options(args)), args)
    source = sources.open_source(args)
    options = sources.task_options(source, args) | given(classes=args.classes and read_names(args.classes))
    if args.crop is not None:
        options["preprocess"] = replace(options.get("preprocess", Preprocess()), crop=args.crop)
    if form != "onnx":
        print_notes(source.note)
    if form == "c" and source.step is not None:  # a checkpoint keeps its optimizer, and goes on training there
        return sources.with_task_limits(source.build(**options | flags.build_options(args)), args)
    return sources.with_task_limits(sources.for_inference(source, args, **options), args)


def _refuse(args: argparse.Namespace, names: tuple[str, ...], cause: str) -> None:
    for name in names:
        if getattr(args, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} {cause}")


def _file_path(text: str) -> Path:
    try:
        return values.file_path(text)
    except argparse.ArgumentTypeError as error:
        raise ValueError(f"argument OUT: {error}") from None
