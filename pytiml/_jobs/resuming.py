"""Keeps one run's checkpoint from being lost to another run, or taken for it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pytiml._base.errors import about
from pytiml._data.dataset import image_shape
from pytiml._data.signals.dataset import Recordings

from . import heads, sources
from .choices import Choices
from .parts import Parts
from .sources import Source
from .tasks.steps import Steps


def check_finished(checkpoint: Path) -> None:
    run = sources.saved(checkpoint).run
    if run and not run.is_over(run.best_epoch()):
        raise ValueError(f"{checkpoint} holds an unfinished run: add --resume to go on with it, or delete it")


def continued(checkpoint: Source, parts: Parts, choices: Choices, steps: Steps) -> Source:
    """The checkpoint, if it holds the same run as far as that is cheap to tell."""
    training, spec, graph = parts.training, choices.spec, checkpoint.graph
    if (run := checkpoint.run) and run.samples != len(training) and not isinstance(training, Recordings):
        raise ValueError(
            f"the checkpoint's run has {run.samples:,} images, but {choices.data_name} gives {len(training):,}; "
            "it needs the same data, and the same --validation"
        )
    size: Any = {2: image_shape(graph)[1:], 1: (graph.input.cols,) * 2}.get(graph.input.axes)
    if spec.size not in (None, size):
        raise ValueError(f"the checkpoint's run is on images of {graph.input}, so --size cannot change")
    try:
        with about(f"{spec} does not fit the checkpoint"):
            source = sources.open_for_data(spec := replace(spec, size=size))
            source = heads.in_float(steps.shaped(source, parts, replace(choices, spec=spec)))
    except OSError:  # the checkpoint is all that it takes
        return checkpoint
    new_head = steps.options(source, training, checkpoint.options.get("preprocess"), False).get("replace")
    if source.graph.varied(None, new_head)[0].layers != graph.layers:
        raise ValueError(
            f"the checkpoint holds another network than {spec}: repeat the command that began its run, "
            "or give a new run another OUT"
        )
    return replace(checkpoint, architecture=source.architecture)
