"""Judge a model on a data set: overall, by class, and picture by picture."""

import argparse
import sys
from pathlib import Path

from pytiml._base.errors import about
from pytiml._cli import flags, sources, values
from pytiml._cli.printing import print_json, print_notes, progress
from pytiml._data.account import describe, spell_classes
from pytiml._data.sources import read_split
from pytiml._jobs.files import check_outputs
from pytiml._judging.evaluation import judge
from pytiml._judging.reading import split_to_judge, splits_for
from pytiml._judging.tables import spell_details, spell_figures

DEFAULT_BATCH = 16
LARGE_INPUT = 3 * 240 * 240  # values, beyond which a batch only takes memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a data set with labels, as for train")
    add(
        "--report",
        type=values.file_path,
        metavar="OUT.html",
        help="write a page with the figures and the worst mistakes",
    )
    add("--csv", type=values.file_path, metavar="OUT.csv", help="write a table with each image's result")
    shared = (*flags.OF_ANY_MODEL, *flags.TASK, *flags.PIXELS, *flags.DATA, "--mask-values", *flags.RESOURCES)
    split, batch = "default: the first of these that it has", f"default: {DEFAULT_BATCH}, or 1 for a large input"
    flags.add(parser, "--json", *shared, split=split, batch_size=batch)


def run(args: argparse.Namespace) -> int:
    check_outputs([args.report, args.csv], [Path(args.model), args.data, args.labels])
    source = sources.open_for_data(args)
    batch = 1 if source.graph.input.size > LARGE_INPUT else DEFAULT_BATCH
    net = sources.for_task(source, args, batch)
    present = splits_for(net, args.data, flags.data_choices(args))
    split = args.split or split_to_judge(present)
    data = read_split(args.data, present, split)
    progress(args.json)(describe(data))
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
