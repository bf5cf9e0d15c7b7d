"""Show a model's layers and the memory it needs, without taking any of that."""

import argparse
from pathlib import Path

from .._errors import about
from .._files import SavedNetwork
from .._options import Options
from .._plan import Layout
from .._recipe import read_recipe
from .._reports import summary
from .shared import count, given, is_saved_network
from .train import DEFAULT_OPTIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a TOML description, a saved model or a checkpoint")
    parser.add_argument(
        "--train", action="store_true", help="plan as `pytiml train` would, also without an optimizer in MODEL"
    )
    parser.add_argument("--batch-size", type=count, metavar="N")
    parser.add_argument("--threads", type=count, metavar="N")
    parser.add_argument("--copies", type=count, metavar="N")


def run(args: argparse.Namespace) -> int:
    if is_saved_network(args.model):
        with SavedNetwork(args.model) as saved:
            graph, options = saved.graph, given(**saved.options.as_dict())
            if saved.progress:
                print(f"checkpoint at step {saved.progress.step:,}")
    else:
        recipe = read_recipe(args.model)
        graph, options = recipe.graph, recipe.options
    if args.train or "optimizer" in options:
        options = DEFAULT_OPTIONS | options
    with about(args.model):
        parsed = Options.parse(options | given(max_batch=args.batch_size, threads=args.threads, copies=args.copies))
        layout = Layout(graph, parsed)
    if parsed.classes:
        print(f"classes: {', '.join(parsed.classes)}")
    purpose = f"training with {parsed.optimizer!r}" if parsed.optimizer else "inference"
    print(f"planned for {purpose}: batch {parsed.batch}, threads {layout.plan.threads}, copies {parsed.copies}\n")
    print(summary(layout))
    return 0
