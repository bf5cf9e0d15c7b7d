"""Show a model's layers, and the memory that it needs."""

import argparse
from pathlib import Path

from pytiml._api.reports import memory_report, summary
from pytiml._base.errors import about
from pytiml._cli import sources
from pytiml._cli.shared import add_freezing_arguments, add_resource_arguments, file_path, from_flags
from pytiml._data.account import spell_classes
from pytiml._files.figures import check_plot
from pytiml._jobs import heads, settings
from pytiml._jobs.files import check_outputs
from pytiml._model.options import Options
from pytiml._planning.budget import lay_out

from . import arena


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser, untrained_too=True)
    parser.add_argument("--train", action="store_true", help="plan for training, also if MODEL has no optimizer")
    add_freezing_arguments(parser)
    add_resource_arguments(parser, f"MODEL's, or 1, or for training {settings.DEFAULT_BATCH}")
    parser.add_argument("--plot", type=file_path, metavar="OUT.png", help="draw the arena over the time of a pass")


def run(args: argparse.Namespace) -> int:
    if args.plot:
        check_outputs([args.plot], [Path(args.model)])
        check_plot(args.plot)
    source = sources.open_source(args)
    trains = args.train or args.freeze or args.unfreeze or "optimizer" in source.options
    source = heads.in_float(source) if trains else source
    for_training = settings.for_training(source, args.model, args.freeze, args.unfreeze) if trains else {}
    options = source.options | for_training | from_flags(args)
    with about(args.model):
        parsed = Options.parse(options)
        layout = lay_out(source.graph, parsed)
    if source.step is not None:
        print(f"checkpoint at step {source.step:,}")
    if parsed.classes:
        print(f"classes: {spell_classes(parsed.classes)}")
    if parsed.preprocess:
        print(f"pictures: {parsed.preprocess!r}")
    purpose = f"training with {parsed.optimizer!r}" if parsed.optimizer else "inference"
    purpose += " in bfloat16" * parsed.is_narrow
    print(f"planned for {purpose}: batch {parsed.batch}, threads {layout.plan.threads}, copies {parsed.copies}\n")
    print(f"{memory_report(layout)}\n\n{summary(layout)}")
    if args.plot:
        arena.plot(layout, args.plot)
    return 0
