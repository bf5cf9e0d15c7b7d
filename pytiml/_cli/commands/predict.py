"""Say what pictures or recordings show: their classes, masks, boxes, values or anomalies."""

import argparse
from pathlib import Path
from typing import Any

from pytiml._base.checks import given
from pytiml._base.errors import FormatError
from pytiml._cli import sources
from pytiml._cli.shared import (
    FAILED,
    add_precision_argument,
    add_threads_argument,
    count,
    print_error,
    print_json,
    print_notes,
)
from pytiml._jobs.predicting import Predictor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser)
    add = parser.add_argument
    add("files", type=Path, nargs="+", metavar="PICTURE", help="pictures or recordings, or folders of them")
    add("--top", type=count, metavar="N", default=3, help="classes to show (default: %(default)s)")
    sources.add_task_arguments(parser)
    add("--masks", type=Path, metavar="FOLDER", help="for a class per pixel: where to write a PNG of each")
    add("--heatmaps", type=Path, metavar="FOLDER", help="where to write each picture with what spoke for the answer")
    add("--draw", type=Path, metavar="FOLDER", help="for a detector: where to write each picture with its boxes")
    add("--hop", type=count, metavar="N", help="samples from one window to the next (default: a quarter of one)")
    add("--rate", type=count, metavar="HZ", help="of sound in .npy files (default: MODEL's)")
    add("--json", action="store_true", help="print JSON")
    add_threads_argument(parser)
    add_precision_argument(parser)


def run(args: argparse.Namespace) -> int:
    """A bad file is reported, and the others still get their results."""
    source = sources.open_for_data(args)
    net = sources.for_task(source, args)
    folders = given(masks=args.masks, heatmaps=args.heatmaps, draw=args.draw)
    predictor = Predictor(net, args.top, None, None, folders, rate=args.rate, hop=args.hop)
    results: list[dict[str, Any]] = []
    for path, name in predictor.find(args.files, print_notes):
        try:
            answers = list(predictor.answers(path, name))
        except (FormatError, OSError) as error:
            results.append({"file": str(path), "error": print_error(error)})
            continue
        if args.json:
            results += answers
        else:
            print(*map(predictor.spell, answers), sep="\n")
    if args.json:
        print_json(results)
    print_notes(source.note)
    return FAILED if any("error" in result for result in results) else 0
