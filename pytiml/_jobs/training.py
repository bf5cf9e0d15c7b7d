"""`train`: from a model and a data set to a model for that data."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytiml._api.network import CNN
from pytiml._base.checks import given
from pytiml._base.errors import about
from pytiml._data import sources as data_sources
from pytiml._data.dataset import Dataset
from pytiml._files.models import is_onnx
from pytiml._training.ranks import Alone, Ranks

from . import heads, resuming, settings, sources
from .choices import Choices
from .descent import Descent
from .files import check_outputs, check_replaceable
from .parts import Parts, parts_of
from .sources import Source
from .tasks import choosing
from .tasks.steps import Steps

File = str | os.PathLike[str]


def train(model: File | CNN, data: File | Dataset, output: File | None = None, **choices: Any) -> CNN:
    """Trains or fine-tunes a model as `pytiml train` does, and returns it. With `output`, it is also saved.

    `model` is a name such as "resnet18", a file, or a network, which stays as it is. It gets a head for the classes of
    `data`, which is a path or a data set. By default the run sees each picture whole, balances rare classes, goes on
    until the validation loss stops improving, and keeps the best epoch. `log=None` keeps it from saying so.

    `task` is "anomaly", "classify", "segment", "detect" or "regress", and is needed where the data does not tell.

    The choices are the command's flags, such as `freeze=True`, `epochs=10`, `size=128` or `fit="stretch"`. Besides,
    `augment`, `loss`, `optimizer`, `on_epoch` and `comm` are what `fit` and `CNN` take, and `augment=True` makes mild
    changes to pictures.
    docs/reference/jobs.md describes the defaults.
    """
    return Job(Choices.of(model, data, output, choices)).run()[0]


class Job:
    steps: Steps  # once the model and the data have settled the task

    def __init__(self, choices: Choices) -> None:
        self.choices, self.ranks = choices, Alone() if choices.comm is None else Ranks(choices.comm)

    def run(self) -> tuple[CNN, list[dict[str, float]]]:
        """The network, and the figures of its epochs."""
        choices, descent, history = self.choices, None, []
        with self.ranks.together():
            if self.ranks.rank == 0:
                self._check_outputs()
            checkpoint = choices.checkpoint_to_resume()
            source = sources.saved(checkpoint) if checkpoint else sources.open_for_data(choices.spec)
            choosing.require_trainable(source)
            parts = self._read_data(source)
            source, fitting = self._resumed(source, parts) if checkpoint else self._adapted(source, parts)
            if not self.steps.descends(source):
                net = self.steps.without_descent(source, parts, choices.options | fitting, choices, self.say)
            else:
                descent = Descent(choices, self.steps, self.ranks, self.say, is_resumed=bool(checkpoint))
                net = descent.prepare(source, self.steps.for_fit(parts), fitting)
        if descent:
            history = descent.run()
            self.steps.finish(net, parts, self.say)
        if choices.output:
            if self.ranks.rank == 0:
                net.save(choices.output)
            self.say(f"saved {choices.output}")
        return net, history

    def say(self, *lines: str) -> None:
        for line in lines if (log := self.choices.log) and self.ranks.rank == 0 else ():
            log(line)  # type: ignore[misc]

    def _check_outputs(self) -> None:
        choices = self.choices
        output, checkpoint = choices.output, choices.checkpoint
        check_outputs((output, checkpoint), [choices.data if isinstance(choices.data, Path) else None, choices.labels])
        for path in filter(None, (output, checkpoint)):
            check_replaceable(path)
        if checkpoint and checkpoint.exists() and not choices.resume:
            resuming.check_finished(checkpoint)
        if output and is_onnx(output):
            raise ValueError(f"{output}: train writes safetensors; `pytiml convert` makes ONNX of that")

    def _read_data(self, source: Source) -> Parts:
        """It also settles the task."""
        choices, data = self.choices, self.choices.data
        known_task = choosing.for_reading(choices.task, source, data)
        seed = choices.options.get("seed", source.options.get("seed", 0))
        if isinstance(data, Path):
            splits = data_sources.splits(data, choices.of_reading(), known_task, source.takes_signals)
            parts = parts_of(splits, data, choices.validation, seed)
        else:
            with about("data"):
                parts = parts_of(data_sources.for_task(data, known_task), "data", choices.validation, seed)
        if not choices.resume:  # which starts by saying where it goes on
            self.say(parts.account)
        self.steps = choosing.for_run(known_task, source, parts.training, "loss" in choices.options)
        if choices.coreset and self.steps.task != "anomaly":
            raise ValueError("--coreset is for anomalies")
        if choices.augment == settings.MILD and source.takes_signals:
            raise ValueError("the mild augmentation is for pictures; name what may vary, such as gain=0.2,noise=0.01")
        if choices.rate and not source.takes_signals:
            raise ValueError("--rate is for signals")
        with about(choices.data_name):
            return self.steps.parts(parts, choices, seed)

    def _resumed(self, checkpoint: Source, parts: Parts) -> tuple[Source, dict[str, Any]]:
        """As `_adapted`, for a model that has been adapted before."""
        choices, loss = self.choices, self.choices.options.get("loss")
        source = resuming.continued(checkpoint, parts, choices, self.steps)
        if loss and loss._is_custom:  # which no file holds
            source = replace(source, options=source.options | {"loss": loss})
        preprocess = settings.preprocess_of(source, choices.fit, choices.bits, choices.mask_values)
        return source, given(preprocess=preprocess, loss=loss and source.options["loss"])

    def _adapted(self, source: Source, parts: Parts) -> tuple[Source, dict[str, Any]]:
        """The model with the layers of its task and a head that can train, and the options that fit it to the data."""
        choices, data, has_loss = self.choices, parts.training, "loss" in self.choices.options
        with about(choices.data_name):
            source = self.steps.shaped(source, parts, choices)
        if source.new_part:
            self.say(f"{choices.spec} gets {source.new_part}")
        had_int8_head = self.steps.descends(source) and heads.is_in_int8(source)
        source = heads.without_old_task(heads.in_float(source) if had_int8_head else source, data)
        if has_loss:
            source = replace(source, options=source.options | {"loss": choices.options["loss"]})
        fit = choices.fit or settings.default_fit(source, data)
        preprocess = settings.preprocess_of(source, fit, choices.bits, choices.mask_values)
        with about(choices.data_name):
            fitting = given(loss=choices.options.get("loss")) | self.steps.options(source, data, preprocess, has_loss)
        if had_int8_head and not (choices.freeze or choices.unfreeze or "replace" in fitting):
            raise ValueError(
                f"{choices.spec} is in int8 up to its head, {heads.find(source).name}, so nothing would train: add "
                "--freeze to train the head in float, or quantize the float model with --keep for the last layers"
            )
        return source, fitting
