"""Measure a saved model's loss and accuracy on a data set."""

import argparse
from pathlib import Path

from .. import datasets
from .._evaluation import evaluate
from .._network import load
from .._options import Level
from .shared import count, fitted, is_saved_network, print_json, spell_figures


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a saved model or checkpoint")
    parser.add_argument("data", type=Path, metavar="DATA", help="a folder of IDX files")
    parser.add_argument("--split", choices=("test", "train"), default="test")
    parser.add_argument("--batch-size", type=count, metavar="N", default=32)
    parser.add_argument("--threads", type=count, metavar="N")
    parser.add_argument("--json", action="store_true", help="print all figures, with the confusion matrix, as JSON")


def run(args: argparse.Namespace) -> int:
    if not is_saved_network(args.model):
        raise ValueError(f"{args.model} is not a saved model; `pytiml train` makes one from a TOML description")
    net = load(
        args.model,
        max_batch=args.batch_size,
        threads=args.threads,
        optimizer=None,
        level=Level.INFER,
        levels={},
        copies=1,
    )
    data = fitted(datasets.load(args.data, args.split), net, args.data)
    figures = evaluate(net, data)
    if args.json:
        print_json({"images": len(data), **figures, "classes": net.classes})
    else:
        print(f"{len(data):,} {args.split} images  {spell_figures(figures)}")
    return 0
