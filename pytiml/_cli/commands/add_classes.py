"""Teach a classifier further classes from a few pictures, and leave the known ones as they are."""

import argparse
from pathlib import Path

from pytiml._cli import flags, sources
from pytiml._cli.printing import print_json, progress
from pytiml._data.account import describe, spell_classes
from pytiml._data.sources import read_split
from pytiml._files.models import check_name
from pytiml._jobs.adding import add_classes
from pytiml._jobs.files import check_outputs, check_replaceable
from pytiml._judging.reading import splits_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    wording = "a folder with a folder for each new class, and any of the known ones"
    parser.add_argument("data", type=Path, metavar="DATA", help=wording)
    flags.add(parser, "--output", "--json", "--threads", *flags.OF_ANY_MODEL, *flags.DATA)


def run(args: argparse.Namespace) -> int:
    check_outputs([args.output], [args.data, args.labels])
    check_replaceable(args.output)
    check_name(args.output)
    net = sources.for_inference(sources.open_for_data(args), args)
    data = read_split(args.data, splits_for(net, args.data, flags.data_choices(args)), "train")
    say = progress(args.json)
    say(describe(data))
    larger = add_classes(net, data)
    larger.save(args.output)
    say(f"classes: {spell_classes(larger.classes or [])}\nsaved {args.output}")
    if args.json:
        print_json({"output": str(args.output), "classes": larger.classes})
    return 0
