"""Show a model's layers, and the memory that it needs."""

import argparse
from pathlib import Path
from typing import Any

from pytiml._api.reports import layer_figures, memory_report, summary
from pytiml._base.errors import about
from pytiml._cli import arena, flags, sources
from pytiml._cli.printing import print_json
from pytiml._data.account import spell_classes
from pytiml._files.figures import check_plot
from pytiml._jobs import heads, settings
from pytiml._jobs.files import check_outputs
from pytiml._judging.reading import task_name
from pytiml._model.options import Options
from pytiml._planning.budget import lay_out
from pytiml._planning.layout import ArenaLayout


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser, untrained_too=True)
    flags.add(
        parser,
        *("--json", *flags.OF_ANY_MODEL, *flags.FREEZING, *flags.RESOURCES),
        plot="of the memory in use during a pass",
        train="default: if MODEL has an optimizer",
        batch_size=f"default: MODEL's, or 1, or for training {settings.DEFAULT_BATCH}",
    )


def run(args: argparse.Namespace) -> int:
    if args.plot:
        check_outputs([args.plot], [Path(args.model)])
        check_plot(args.plot)
    source = sources.open_source(args)
    trains = args.train or args.freeze or args.unfreeze or "optimizer" in source.options
    source = heads.in_float(source) if trains else source
    for_training = settings.for_training(source, args.model, args.freeze, args.unfreeze) if trains else {}
    options = source.options | for_training | flags.build_options(args)
    with about(args.model):
        parsed = Options.parse(options)
        layout = lay_out(source.graph, parsed)
    print_json(_figures(layout, source.step)) if args.json else _show(layout, source.step)
    if args.plot:
        arena.plot(layout, args.plot)
    return 0


def _figures(layout: ArenaLayout, step: int | None) -> dict[str, Any]:
    """Under the names that a network and its `plan` have."""
    options, graph, plan = layout.options, layout.graph, layout.plan
    return {
        "task": task_name(options.task, options.loss, graph.shapes[layout.outputs[0]]),
        "classes": options.classes,
        "input_shape": graph.input_shape,
        "precision": options.precision or options.dtype,
        "step": step,
        "total_bytes": plan.total_bytes,
        **vars(plan),
        "layers": layer_figures(layout),
    }


def _show(layout: ArenaLayout, step: int | None) -> None:
    options = layout.options
    if step is not None:
        print(f"checkpoint at step {step:,}")
    if options.classes:
        print(f"classes: {spell_classes(options.classes)}")
    if options.task:
        print(f"task: {options.task!r}")
    if options.preprocess:
        print(f"pictures: {options.preprocess!r}")
    purpose = f"training with {options.optimizer!r}" if options.optimizer else "inference"
    purpose += " in bfloat16" * options.is_narrow
    print(f"planned for {purpose}: batch {options.batch}, threads {layout.plan.threads}, copies {options.copies}\n")
    print(f"{memory_report(layout)}\n\n{summary(layout)}")
