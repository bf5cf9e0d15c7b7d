"""Show a model's layers, and the memory that it needs."""

import argparse

from .._budget import lay_out
from .._errors import about
from .._options import Options
from .._reports import summary
from . import sources
from .shared import count, given, spell_classes
from .train import DEFAULT_OPTIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser)
    parser.add_argument("--train", action="store_true", help="plan for training, also if MODEL has no optimizer")
    parser.add_argument("--batch-size", type=count, metavar="N")
    parser.add_argument("--threads", type=count, metavar="N")
    parser.add_argument("--copies", type=count, metavar="N")


def run(args: argparse.Namespace) -> int:
    source = sources.open_source(args)
    options = DEFAULT_OPTIONS | source.options if args.train or "optimizer" in source.options else source.options
    with about(args.model):
        parsed = Options.parse(options | given(max_batch=args.batch_size, threads=args.threads, copies=args.copies))
        layout = lay_out(source.graph, parsed)
    if source.step is not None:
        print(f"checkpoint at step {source.step:,}")
    if parsed.classes:
        print(f"classes: {spell_classes(parsed.classes)}")
    if parsed.preprocess:
        print(f"pictures: {parsed.preprocess!r}")
    purpose = f"training with {parsed.optimizer!r}" if parsed.optimizer else "inference"
    print(f"planned for {purpose}: batch {parsed.batch}, threads {layout.plan.threads}, copies {parsed.copies}\n")
    print(summary(layout))
    return 0
