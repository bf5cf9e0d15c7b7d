"""Say what pictures or recordings show: their classes, masks, boxes, values or anomalies."""

import argparse
from pathlib import Path
from typing import Any

from pytiml._base.checks import given
from pytiml._base.errors import FormatError
from pytiml._cli import flags, sources, values
from pytiml._cli.printing import FAILED, print_error, print_json, print_notes
from pytiml._jobs.predicting import Predictor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add("files", type=Path, nargs="+", metavar="PICTURE", help="pictures or recordings, or folders of them")
    add("--top", type=values.count, metavar="N", default=3, help="how many classes to show (default: %(default)s)")
    add("--masks", type=Path, metavar="FOLDER", help="write each picture's mask there, for a model of masks")
    add("--heatmaps", type=Path, metavar="FOLDER", help="write each picture there, with what spoke for the answer")
    add("--draw", type=Path, metavar="FOLDER", help="write each picture there with its boxes, for a detector")
    wording = "the samples from one window of a recording to the next (default: a quarter of a window)"
    add("--hop", type=values.count, metavar="N", help=wording)
    shared = (*flags.OF_ANY_MODEL, *flags.TASK, *flags.PIXELS, "--threads", "--memory-budget", "--precision")
    flags.add(parser, "--json", *shared, rate="in .npy files; default: MODEL's")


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
