"""Write a model as pytiml's own file, or as ONNX."""

import argparse
from pathlib import Path

from .._atomic import check_writable
from .._data.folders import read_names
from .._onnx import to_onnx
from .._preprocess import Preprocess
from . import sources


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser)
    parser.add_argument("output", type=Path, metavar="OUT", help="ONNX if it ends in .onnx, and otherwise safetensors")
    parser.add_argument("--classes", type=Path, metavar="FILE", help="class names to store, one on each line")
    parser.add_argument(
        "--crop", type=float, metavar="SHARE", help="of a picture's centre that the model sees, such as 0.875"
    )


def run(args: argparse.Namespace) -> int:
    check_writable(args.output)
    options = {"classes": read_names(args.classes)} if args.classes else {}
    net = sources.for_inference(
        args, 1, **options, **({} if args.crop is None else {"preprocess": Preprocess(args.crop)})
    )
    if args.output.suffix.lower() == ".onnx":
        to_onnx(net, args.output)
    else:
        net.save(args.output)
    print(f"saved {args.output}")
    return 0
