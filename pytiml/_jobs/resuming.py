"""Keeps one run's checkpoint from being lost to another run, or taken for it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pytiml._base.errors import about
from pytiml._data.dataset import Dataset, image_shape

from . import heads, sources
from .sources import ModelSpec, Source


def check_finished(checkpoint: Path) -> None:
    run = sources.saved(checkpoint).run
    if run and not run.is_over(run.best_epoch()):
        raise ValueError(f"{checkpoint} holds an unfinished run: add --resume to go on with it, or delete it")


def check_same_run(checkpoint: Source, training: Dataset, spec: ModelSpec, data: object) -> None:
    """As far as that is cheap to tell."""
    if (run := checkpoint.run) and run.samples != len(training):
        raise ValueError(
            f"the checkpoint's run has {run.samples:,} images, but {data} gives {len(training):,}; "
            "it needs the same data, and the same --validation"
        )
    graph = checkpoint.graph
    size: Any = image_shape(graph)[1:] if graph.input.axes == 2 else None
    if spec.size not in (None, size):
        raise ValueError(f"the checkpoint's run is on images of {graph.input}, so --size cannot change")
    try:
        with about(f"{spec} does not fit the checkpoint"):
            source = heads.in_float(sources.open_for_data(replace(spec, size=size)))
    except OSError:  # the checkpoint is all that it takes
        return
    asked, _ = source.graph.varied(
        None, heads.options_for(training, source, checkpoint.options.get("preprocess")).get("replace")
    )
    if asked.layers != graph.layers:
        raise ValueError(
            f"the checkpoint holds another network than {spec}: repeat the command that began its run, "
            "or give a new run another OUT"
        )
