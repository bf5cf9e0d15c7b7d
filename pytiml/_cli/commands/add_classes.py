"""Teach a classifier further classes from a few pictures, and leave the known ones as they are."""

import argparse
from pathlib import Path

from pytiml._cli import sources
from pytiml._cli.shared import add_data_arguments, add_threads_argument, data_choices, file_path
from pytiml._data.account import describe, spell_classes
from pytiml._data.sources import read_split, splits
from pytiml._files.models import check_name
from pytiml._jobs.adding import add_classes
from pytiml._jobs.files import check_outputs, check_replaceable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a folder with a folder for each new class, and any of the known ones")
    add("-o", "--output", type=file_path, metavar="OUT", required=True, help="the model file to write")
    add_data_arguments(parser)
    add_threads_argument(parser)


def run(args: argparse.Namespace) -> int:
    check_outputs([args.output], [args.data, args.labels])
    check_replaceable(args.output)
    check_name(args.output)
    net = sources.for_inference(sources.open_for_data(args), args)
    data = read_split(args.data, splits(args.data, data_choices(args)), "train")
    print(describe(data), flush=True)
    larger = add_classes(net, data)
    larger.save(args.output)
    print(f"classes: {spell_classes(larger.classes or [])}\nsaved {args.output}")
    return 0
