"""Show a model's layers, and the memory that it needs."""

import argparse
from pathlib import Path

from .._budget import lay_out
from .._errors import about
from .._figures import check_plot
from .._options import Options
from .._reports import memory_report, summary
from . import arena, sources
from .shared import add_memory_arguments, check_outputs, count, given, memory_options, spell_classes
from .train import DEFAULT_OPTIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser)
    parser.add_argument("--train", action="store_true", help="plan for training, also if MODEL has no optimizer")
    parser.add_argument("--batch-size", type=count, metavar="N")
    parser.add_argument("--threads", type=count, metavar="N")
    parser.add_argument("--copies", type=count, metavar="N")
    add_memory_arguments(parser)
    parser.add_argument("--plot", type=Path, metavar="OUT.png", help="draw the arena over the time of a pass")


def run(args: argparse.Namespace) -> int:
    if args.plot:
        check_outputs([args.plot], [Path(args.model)])
        check_plot(args.plot)
    source = sources.open_source(args)
    options = DEFAULT_OPTIONS | source.options if args.train or "optimizer" in source.options else source.options
    with about(args.model):
        flags = given(max_batch=args.batch_size, threads=args.threads, copies=args.copies) | memory_options(args)
        parsed = Options.parse(options | flags)
        layout = lay_out(source.graph, parsed)
    if source.step is not None:
        print(f"checkpoint at step {source.step:,}")
    if parsed.classes:
        print(f"classes: {spell_classes(parsed.classes)}")
    if parsed.preprocess:
        print(f"pictures: {parsed.preprocess!r}")
    purpose = f"training with {parsed.optimizer!r}" if parsed.optimizer else "inference"
    print(f"planned for {purpose}: batch {parsed.batch}, threads {layout.plan.threads}, copies {parsed.copies}\n")
    print(f"{memory_report(layout)}\n\n{summary(layout)}")
    if args.plot:
        arena.plot(layout, args.plot)
    return 0
