"""Keeps one run's checkpoint from being lost to another run, or taken for it."""

import argparse
from pathlib import Path

from .._data.dataset import Dataset
from . import heads, sources
from .sources import Source


def check_finished(checkpoint: Path) -> None:
    run = sources.saved(checkpoint).run
    if run and len(run.history) < run.epochs:
        raise ValueError(f"{checkpoint} holds an unfinished run: add --resume to go on with it, or delete it")


def check_same_run(checkpoint: Source, training: Dataset, args: argparse.Namespace) -> None:
    """As far as that is cheap to tell."""
    if (run := checkpoint.run) and run.samples != len(training):
        raise ValueError(f"the checkpoint's run has {run.samples:,} images, but {args.data} gives {len(training):,}")
    source = sources.open_source(args)
    asked, _ = source.graph.varied(None, heads.options_for(training, source).get("replace"))
    if (asked.layers, asked.input) != (checkpoint.graph.layers, checkpoint.graph.input):
        raise ValueError(
            f"the checkpoint holds another network than {args.model} on {asked.input}; delete it to start afresh"
        )
