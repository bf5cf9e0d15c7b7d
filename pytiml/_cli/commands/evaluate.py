"""Judge a model on a data set: overall, by class, and picture by picture."""

import argparse
import sys
from pathlib import Path

from pytiml._base.checks import given
from pytiml._base.errors import about
from pytiml._cli import pixels, sources
from pytiml._cli.shared import (
    add_data_arguments,
    add_resource_arguments,
    data_choices,
    file_path,
    print_json,
    print_notes,
)
from pytiml._data.account import describe, spell_classes
from pytiml._data.sources import read_split
from pytiml._jobs.files import check_outputs
from pytiml._judging.evaluation import judge
from pytiml._judging.reading import SPLITS, split_to_judge, splits_for
from pytiml._judging.tables import spell_details, spell_figures

DEFAULT_BATCH = 16
LARGE_INPUT = 3 * 240 * 240  # values, beyond which a batch only takes memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser)
    parser.add_argument("data", type=Path, metavar="DATA", help="a data set, as for train")
    parser.add_argument("--split", choices=SPLITS, help="default: the first of these that DATA has")
    sources.add_task_arguments(parser)
    add_data_arguments(parser)
    pixels.add_arguments(parser)
    add_resource_arguments(parser, str(DEFAULT_BATCH))
    parser.add_argument("--json", action="store_true", help="print all figures, with the confusion matrix, as JSON")
    parser.add_argument("--report", type=file_path, metavar="OUT.html", help="write a page with the worst mistakes")
    parser.add_argument("--csv", type=file_path, metavar="OUT.csv", help="write each image's result")


def run(args: argparse.Namespace) -> int:
    check_outputs([args.report, args.csv], [Path(args.model), args.data, args.labels])
    source = sources.open_for_data(args)
    batch = 1 if source.graph.input.size > LARGE_INPUT else DEFAULT_BATCH
    net = sources.for_task(source, args, batch, **given(preprocess=pixels.preprocess_of(source, args)))
    present = splits_for(net, args.data, data_choices(args))
    split = args.split or split_to_judge(present)
    data = read_split(args.data, present, split)
    print(describe(data), file=sys.stderr if args.json else sys.stdout, flush=True)
    with about(args.data):
        data = data.prepared_for(net)
    figures, warnings = judge(net, data, args.report, args.csv)
    if args.json:
        print_json({"images": len(data), **figures, "classes": net.classes, "warnings": warnings})
    else:
        print(f"{len(data):,} {f'{split} ' if len(present) > 1 else ''}{data._unit}s  {spell_figures(figures)}")
        if held_out := figures.get("held_out"):
            print(f"{held_out['images']:,} held out  {spell_figures(held_out)}")
        print(
            f"\n{'of those held out:  ' * bool(held_out)}{spell_details(net, held_out or figures)}".rstrip(), flush=True
        )
    for warning in warnings:
        print(f"pytiml: warning: {warning}", file=sys.stderr)
    print_notes(source.note)
    if data.classes and not net.classes and not net.task:
        print_notes(f"the model has no class names, so its outputs were taken for {spell_classes(data.classes)}")
    return 0
