"""Write a model as pytiml's own file, or as ONNX."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytiml._cli import pixels, sources
from pytiml._cli.shared import add_precision_argument, file_path, print_notes
from pytiml._data.folders import read_names
from pytiml._files.models import is_onnx
from pytiml._jobs.files import check_outputs, check_replaceable
from pytiml._model.preprocess import Preprocess
from pytiml._onnx import to_onnx


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser)
    parser.add_argument(
        "output", type=file_path, metavar="OUT", help="ONNX if it ends in .onnx, and otherwise safetensors"
    )
    parser.add_argument("--classes", type=Path, metavar="FILE", help="class names to store, one on each line")
    parser.add_argument(
        "--crop", type=float, metavar="SHARE", help="of a picture's centre that the model sees, such as 0.875"
    )
    pixels.add_arguments(parser)
    add_precision_argument(parser)


def run(args: argparse.Namespace) -> int:
    check_outputs([args.output], [args.classes])
    check_replaceable(args.output)
    source = sources.open_source(args)
    options: dict[str, Any] = {"classes": read_names(args.classes)} if args.classes else {}
    options["preprocess"] = pixels.preprocess_of(source, args)
    if args.crop is not None:
        options["preprocess"] = replace(options["preprocess"] or Preprocess(), crop=args.crop)
    net = sources.for_inference(source, args, **options)
    if is_onnx(args.output):
        to_onnx(net, args.output)
    else:
        net.save(args.output)
        print_notes(source.note)
    print(f"saved {args.output}")
    return 0
