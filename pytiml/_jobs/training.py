"""`train`: from a model and a data set to a model for that data."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.checks import given
from pytiml._base.errors import about, unknown
from pytiml._base.shape import Array, ceil_div
from pytiml._data.augment import Augment
from pytiml._data.dataset import Dataset
from pytiml._data.layouts import LAYOUTS
from pytiml._data.sources import Choices
from pytiml._files.models import is_onnx
from pytiml._model.losses import CrossEntropy
from pytiml._model.options import Options
from pytiml._runtime.progress import Policy
from pytiml._training.fitting import fit
from pytiml._training.loop import Augmenter
from pytiml._training.policy import CHECKS as POLICY_CHECKS
from pytiml._training.policy import can_balance
from pytiml._training.ranks import Alone, Ranks
from pytiml._training.remembering import remember_history

from . import exemplars, heads, resuming, settings, solving, sources, telling
from .files import check_outputs, check_replaceable
from .parts import Parts, parts_of
from .sources import ModelSpec, Source

File = str | os.PathLike[str]
BUILD_OPTIONS = ("threads", "copies", "memory_budget", "micro_batch", "seed", "precision", "optimizer", "loss")
WITH_FLIP = "an Augment, to go with flip or shift"
MOST_LINES = 100  # for epochs that nobody asked for one by one
HEAD_CHECKPOINT_SECONDS = 30  # an epoch behind frozen layers may take far less time than to save them


def train(model: File | CNN, data: File | Dataset, output: File | None = None, **choices: Any) -> CNN:
    """Trains or fine-tunes a model as `pytiml train` does, and returns it. With `output`, it is also saved.

    `model` is a name such as "resnet18", a file, or a network, which stays as it is. It gets a head for the classes of
    `data`, which is a path or a data set. By default the run sees each picture whole, balances rare classes, goes on
    until the validation loss stops improving, and keeps the best epoch. `log=None` keeps it from saying so.

    The choices are the command's flags, such as `freeze=True`, `epochs=10`, `size=128` or `fit="stretch"`. Besides,
    `augment`, `loss`, `optimizer`, `on_epoch` and `comm` are what `fit` and `CNN` take. docs/command-line.md has them.
    """
    return Job.of(model, data, output, choices).run()[0]


def _file(value: Any) -> Path:
    return Path(checks.path(value))


def _size(value: Any) -> tuple[int, ...]:
    sizes = checks.one_or_several(checks.size, 2)(value)
    return sizes if isinstance(sizes, tuple) else (sizes, sizes)


def _listed(check: checks.Check) -> checks.Check:
    def check_all(value: Any) -> tuple[Any, ...]:
        values = value if np.ndim(value) else [value]
        return () if isinstance(values, list | tuple) and not values else checks.several(check)(values)

    return check_all


def _validation(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, Real | Dataset):
        raise TypeError("a share, or a data set such as datasets.load gives")
    return value


def _function(value: Any) -> Any:
    if not callable(value):
        raise TypeError("a function")
    return value


CHECKS: dict[str, checks.Check] = POLICY_CHECKS | {
    **dict.fromkeys(("freeze", "resume", "skip_conflicts"), checks.flag),
    **dict.fromkeys(("epochs", "batch_size", "bits"), checks.size),
    **dict.fromkeys(("checkpoint", "labels"), _file),
    **dict.fromkeys(("unfreeze", "up_to"), _listed(checks.text)),
    **dict.fromkeys(("mean", "std"), _listed(checks.finite)),
    **dict.fromkeys(("augment", "on_epoch", "log"), _function),
    "size": _size,
    "warmup": checks.integer(0),
    "fit": checks.one_of(*settings.FITS),
    "layout": checks.one_of(*LAYOUTS),
    "label_column": checks.text,
    "validation": _validation,
}


@dataclass
class Job:
    spec: ModelSpec
    data: Path | Dataset
    output: Path | None
    options: dict[str, Any]  # the build options that were given

    freeze: bool = False
    unfreeze: Sequence[str] = ()
    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    warmup: int | None = None
    lr_scales: Mapping[str, float] | None = None
    weight_decays: Mapping[str, float] | None = None
    patience: int | None = None
    keep_best: bool | None = None
    monitor: str | None = None
    average: float | None = None
    balance: bool | None = None
    validation: float | Dataset | None = None
    augment: Augmenter | None = None
    fit: str | None = None
    bits: int | None = None
    mask_values: Any = None
    layout: str | None = None
    labels: Path | None = None
    label_column: str | None = None
    skip_conflicts: bool = False
    checkpoint: Path | None = None
    resume: bool = False
    comm: Any = None
    on_epoch: Callable[[dict[str, float]], object] | None = None
    log: Callable[[str], object] | None = print

    @classmethod
    def of(cls, model: Any, data: Any, output: Any, choices: Mapping[str, Any]) -> "Job":
        own, of_model = ([each.name for each in fields(kind)] for kind in (cls, ModelSpec))
        for name in choices:
            if name not in (known := (*own[4:], *of_model[1:], *BUILD_OPTIONS, "flip", "shift")):
                raise TypeError(unknown("choice", name, known))
        values = {
            name: checks.checked(name, value, CHECKS.get(name, _same)) for name, value in given(**choices).items()
        }
        if changes := {name: value for name in ("flip", "shift") if (value := values.pop(name, None))}:
            augment = checks.checked(
                "augment", values.get("augment", Augment(False)), checks.instance(Augment, WITH_FLIP)
            )
            values["augment"] = replace(augment, **changes)
        model = model if isinstance(model, CNN) else os.fspath(checks.checked("model", model, checks.path))
        spec = ModelSpec(model, **{name: values.pop(name) for name in of_model if name in values})
        options = {name: values.pop(name) for name in BUILD_OPTIONS if name in values}
        if "loss" in options:
            options["loss"] = Options.parse({"loss": options["loss"]}).loss
        data = data if isinstance(data, Dataset) else checks.checked("data", data, _file)
        job = cls(spec, data, checks.checked("output", output, checks.optional(_file)), options, **values)
        job.log = job.log if choices.get("log", print) else None
        if job.output and not job.checkpoint:
            job.checkpoint = job.output.with_name(f"{job.output.stem}.checkpoint.safetensors")
        if job.resume and not job.checkpoint:
            raise ValueError("resume needs output= or checkpoint=, to find the run")
        return job

    def run(self) -> tuple[CNN, list[dict[str, float]]]:
        """The network, and the figures of its epochs."""
        self.ranks = Alone() if self.comm is None else Ranks(self.comm)
        with self.ranks.together():
            if self.ranks.rank == 0:
                self._check_outputs()
            net, parts, arguments = self._prepare()
        is_open_ended = self.epochs is None and bool(arguments.get("patience") or arguments["epochs"] > MOST_LINES)
        lines = telling.EpochLines(self._say, arguments["epochs"], is_open_ended)

        def on_epoch(figures: dict[str, float]) -> object:
            lines(figures)
            if not (self.on_epoch and self.on_epoch(figures)):
                return False
            net._trainer.shorten_run()  # or its checkpoint would pass for that of an interrupted one
            if self.checkpoint and self.ranks.rank == 0:
                net.save(self.checkpoint, state=True)
            return True

        try:
            history = fit(net, parts.training, validation=parts.validation, on_epoch=on_epoch, **arguments)
        except KeyboardInterrupt:
            if self.checkpoint and self.checkpoint.exists():
                self._say(f"to go on from {self.checkpoint}, run the same command with --resume")
            raise
        if arguments.get("keep_best") and history:
            self._say(telling.outcome(history, net._trainer.best_epoch))
        remember_history(net, history)
        exemplars.remember(net, parts.training, self._features)
        if self.output:
            if self.ranks.rank == 0:
                net.save(self.output)
            self._say(f"saved {self.output}")
        return net, history

    def _say(self, *lines: str) -> None:
        for line in lines if self.log and self.ranks.rank == 0 else ():
            self.log(line)  # type: ignore[misc]

    def _check_outputs(self) -> None:
        check_outputs((self.output, self.checkpoint), [self.data if isinstance(self.data, Path) else None, self.labels])
        for path in filter(None, (self.output, self.checkpoint)):
            check_replaceable(path)
        if self.checkpoint and self.checkpoint.exists() and not self.resume:
            resuming.check_finished(self.checkpoint)
        if self.output and is_onnx(self.output):
            raise ValueError(f"{self.output}: train writes safetensors; `pytiml convert` makes ONNX of that")

    def _prepare(self) -> tuple[CNN, Parts, dict[str, Any]]:
        """The network, the data as it takes them, and the other arguments of `fit`."""
        earlier = self.checkpoint if self.resume and self.checkpoint and self.checkpoint.exists() else None
        source = sources.saved(earlier) if earlier else sources.open_for_data(self.spec)
        choices = Choices(self.layout, self.labels, self.label_column, self.skip_conflicts)
        parts = parts_of(self.data, choices, self.validation, self.options.get("seed", source.options.get("seed", 0)))
        if not self.resume:  # which starts by saying where it goes on
            self._say(parts.account)
        source, head = self._fitted(source, parts.training, is_resumed=bool(earlier))
        options, arguments = self._settings(source, parts)
        is_open_ended = self.epochs is None and "patience" in arguments and bool(parts.validation)
        net = source.build(**options | head)
        if not self.resume:
            net._trainer.close_run()
        with about(self._data_name):
            training, validation = (each and each.prepared_for(net) for each in parts[:2])
            parts = parts._replace(training=training or parts.training, validation=validation)
        if "balance" not in arguments and not earlier:
            arguments["balance"] = can_balance(net._options.loss) and settings.is_uneven(parts.training)

        self._features: Array | None = None
        is_head_alone = settings.pace_of(source, self.freeze, self.unfreeze) is settings.HEAD_ALONE
        may_solve = is_head_alone and is_open_ended and not earlier and "optimizer" not in source.options | self.options
        is_solved = may_solve and bool(source.general or "replace" in head) and self._solve(net, parts, arguments)

        if self.resume:
            is_found = net._trainer.resumes
            self._say(f"resuming at step {net.step:,}" if is_found else f"no run in {self.checkpoint}: starting afresh")
            self._say(parts.account)
        for name in head.get("replace", ()):
            self._say(f"{name} is a new head for {heads.classes_of(net._graph.nodes[name])} classes")
        updates = arguments["epochs"] * ceil_div(len(parts.training), net.plan.max_batch * self.ranks.size)
        notes = (*telling.notes(parts, updates), source.note, heads.note_on_adding(source, parts.training))
        self._say(*telling.outline(net, parts), *telling.choices(arguments, parts, is_solved))
        self._say(*(f"note: {note}" for note in notes if note))
        return net, parts, arguments

    def _solve(self, net: CNN, parts: Parts, arguments: dict[str, Any]) -> bool:
        """A head that starts from a solution only needs to be refined."""
        head, data = exemplars.head_of(net), parts.training
        is_plain = net._options.loss == CrossEntropy() and not (self.augment or self.weight_decays)  # all that it heeds
        if not (is_plain and head and "bias" in head.uses and data._has_labels):
            return False
        if not solving.is_solvable(head.shape.size, head.x.size, data._y, bool(net._options.memory_budget)):
            return False
        self._features = exemplars.features(net, head, data)
        if not solving.solve(net, head, self._features, data._y, bool(arguments.get("balance"))):
            return False
        pace = settings.pace_from_solution(parts.validation)
        optimizer, refining = pace.open_ended(ceil_div(len(data), net.plan.max_batch * self.ranks.size))
        net.lr = settings.adjusted(optimizer, self.lr, self.warmup, None, None).lr
        arguments |= refining | given(patience=self.patience, monitor=self.monitor, keep_best=self.keep_best)
        return True

    @property
    def _data_name(self) -> object:
        return self.data if isinstance(self.data, Path) else "data"

    def _fitted(self, source: Source, data: Dataset, is_resumed: bool) -> tuple[Source, dict[str, Any]]:
        """The model with a head that can train, and the build options that fit it to the data."""
        had_int8_head = heads.is_in_int8(source)
        if is_resumed:
            resuming.check_same_run(source, data, self.spec, self._data_name)
        else:
            source = heads.in_float(heads.without_old_task(source, data))
        if "loss" in self.options and (not is_resumed or self.options["loss"]._is_custom):
            source = replace(source, options=source.options | {"loss": self.options["loss"]})
        fit = self.fit or (None if is_resumed else settings.default_fit(source, data))
        preprocess = settings.preprocess_of(source, fit, self.bits, self.mask_values)
        with about(self._data_name):
            head = (
                given(preprocess=preprocess)
                if is_resumed
                else heads.options_for(data, source, preprocess, "loss" in self.options)
            )
        if "loss" in self.options:
            head = {"loss": source.options["loss"]} | head
        if had_int8_head and not (self.freeze or self.unfreeze or "replace" in head):
            raise ValueError(
                f"{self.spec} is in int8 up to its head, {heads.find(source).name}, so nothing would train: add "
                "--freeze to train the head in float, or quantize the float model with --keep for the last layers"
            )
        return source, head

    def _settings(self, source: Source, parts: Parts) -> tuple[dict[str, Any], dict[str, Any]]:
        """The build options and the arguments of `fit`. What was given comes first, and then what the model says."""
        options = settings.for_training(source, self.spec, self.freeze, self.unfreeze)
        options |= self.options | given(max_batch=self.batch_size)
        pace, own = settings.pace_of(source, self.freeze, self.unfreeze), source.settings
        arguments = {"epochs": own.get("epochs", settings.DEFAULT_EPOCHS), "shuffle": own.get("shuffle", True)}
        arguments |= {name: value for name, value in vars(own.get("policy", Policy())).items() if value}
        arguments.pop("validation", None)  # the parts are already made
        if not (self.epochs or "epochs" in own or "optimizer" in source.options | self.options):
            per_epoch = ceil_div(len(parts.training), options["max_batch"] * self.ranks.size)
            if parts.validation:
                options["optimizer"], open_ended = pace.open_ended(per_epoch)
                arguments |= open_ended
            else:  # nothing tells when it is done
                arguments["epochs"] = max(ceil_div(2 * pace.halving, per_epoch), settings.DEFAULT_EPOCHS)
        if self.patience and self.keep_best is None:
            arguments["keep_best"] = True
        arguments |= given(**{name: getattr(self, name) for name in ("epochs", "augment", "checkpoint", "comm")})
        arguments |= given(**{name: getattr(self, name) for name in POLICY_CHECKS if name != "validation"})
        if pace is settings.HEAD_ALONE and not self.augment:
            arguments["checkpoint_every"] = HEAD_CHECKPOINT_SECONDS
        optimizer = Options.parse({"max_batch": 1, "optimizer": options["optimizer"]}).optimizer
        assert optimizer
        options["optimizer"] = settings.adjusted(optimizer, self.lr, self.warmup, self.lr_scales, self.weight_decays)
        return options, arguments


def _same(value: Any) -> Any:
    return value
