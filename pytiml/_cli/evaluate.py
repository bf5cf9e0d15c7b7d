"""Measure a model's loss and accuracy on a data set."""

import argparse
from pathlib import Path

from .. import datasets
from .._data.sources import splits
from .._errors import about
from .._evaluation import evaluate
from . import sources
from .shared import add_memory_arguments, count, print_json, spell_figures

SPLITS = ("test", "validation", "train")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser)
    parser.add_argument("data", type=Path, metavar="DATA", help="a data set, as for train")
    parser.add_argument("--split", choices=SPLITS, help="default: the first of these that DATA has")
    parser.add_argument("--batch-size", type=count, metavar="N", default=16)
    parser.add_argument("--threads", type=count, metavar="N")
    add_memory_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print all figures, with the confusion matrix, as JSON")


def run(args: argparse.Namespace) -> int:
    present = splits(args.data)
    split = args.split or min(present, key=SPLITS.index)
    net = sources.for_inference(args, args.batch_size)
    data = datasets.load(args.data, split)  # type: ignore[arg-type]
    with about(args.data):
        data = data.prepared_for(net)
    figures = evaluate(net, data)
    if args.json:
        print_json({"images": len(data), **figures, "classes": net.classes})
    else:
        print(f"{len(data):,} {f'{split} ' if len(present) > 1 else ''}images  {spell_figures(figures)}")
    return 0
