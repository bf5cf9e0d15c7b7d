"""The part of `train` that is a call of `fit`: its settings, the network for it, and what is said meanwhile."""

from dataclasses import dataclass
from typing import Any

from pytiml._api.network import CNN
from pytiml._base.checks import given
from pytiml._base.errors import about
from pytiml._base.shape import Array, ceil_div
from pytiml._model.losses import CrossEntropy
from pytiml._model.optimizers import Optimizer
from pytiml._model.options import Options
from pytiml._runtime.progress import Policy
from pytiml._training.fitting import fit
from pytiml._training.policy import CHECKS as POLICY_CHECKS
from pytiml._training.policy import can_balance
from pytiml._training.ranks import Alone
from pytiml._training.remembering import remember_history

from . import exemplars, heads, settings, solving, telling
from .choices import Choices
from .parts import Parts
from .sources import Source
from .tasks.steps import Say, Steps

MOST_LINES = 100  # for epochs that nobody asked for one by one
CHECKPOINT_SECONDS = 30  # where an epoch may take far less time than to save the model


@dataclass
class Descent:
    choices: Choices
    steps: Steps
    ranks: Alone
    say: Say
    is_resumed: bool

    def prepare(self, source: Source, parts: Parts, fitting: dict[str, Any]) -> CNN:
        choices = self.choices
        self.pace = self.steps.pace(source, parts.training, choices.freeze, choices.unfreeze)
        self.net = net = source.build(**self._options(source) | fitting)
        if not choices.resume:
            net._trainer.close_run()
        with about(choices.data_name):
            training, validation = (each and each.prepared_for(net) for each in parts[:2])
            self.parts = parts._replace(training=training or parts.training, validation=validation)
        self.arguments = self._arguments(source)
        self.features: Array | None = None
        has_new_head = not self.is_resumed and bool(source.new_part or "replace" in fitting or not source.trained)
        if has_new_head and self.steps.task != "classify":
            self.steps.start(net, heads.find(source).name, self.parts.training)
        is_solved = not self.is_resumed and bool(source.general or "replace" in fitting) and self._solve(source)
        self._tell(source, fitting, is_solved)
        return net

    def run(self) -> list[dict[str, float]]:
        choices, net, arguments = self.choices, self.net, self.arguments
        is_open_ended = choices.epochs is None and bool(arguments.get("patience") or arguments["epochs"] > MOST_LINES)
        lines = telling.EpochLines(self.say, arguments["epochs"], is_open_ended)

        def on_epoch(figures: dict[str, float]) -> object:
            lines(figures)
            if not (choices.on_epoch and choices.on_epoch(figures)):
                return False
            net._trainer.shorten_run()  # or its checkpoint would pass for that of an interrupted one
            if choices.checkpoint and self.ranks.rank == 0:
                net.save(choices.checkpoint, state=True)
            return True

        try:
            history = fit(net, self.parts.training, validation=self.parts.validation, on_epoch=on_epoch, **arguments)
        except KeyboardInterrupt:
            if choices.checkpoint and choices.checkpoint.exists():
                self.say(f"to go on from {choices.checkpoint}, run the same command with --resume")
            raise
        if arguments.get("keep_best") and history:
            self.say(telling.outcome(history, net._trainer.best_epoch))
        remember_history(net, history)  # `fit` does so only for data in files
        exemplars.remember(net, self.parts.training, self.features)
        return history

    def _options(self, source: Source) -> dict[str, Any]:
        """The build options. What was given comes first, and then what the model says."""
        choices = self.choices
        options = settings.for_training(source, choices.spec, choices.freeze, choices.unfreeze, self.pace)
        options |= choices.options | given(max_batch=choices.batch_size)
        optimizer = Options.parse({"max_batch": 1, "optimizer": options["optimizer"]}).optimizer
        assert optimizer
        return options | {"optimizer": self._adjusted(optimizer)}

    def _adjusted(self, optimizer: Optimizer) -> Optimizer:
        choices = self.choices
        return settings.adjusted(optimizer, choices.lr, choices.warmup, choices.lr_scales, choices.weight_decays)

    @property
    def _per_epoch(self) -> int:
        return ceil_div(len(self.parts.training), self.net.plan.max_batch * self.ranks.size)

    def _has_no_length(self, source: Source) -> bool:
        return not (
            self.choices.epochs or "epochs" in source.settings or "optimizer" in source.options | self.choices.options
        )

    def _arguments(self, source: Source) -> dict[str, Any]:
        """Those of `fit`. The length of a run depends on the data as the network takes it, and so does its schedule."""
        choices, own = self.choices, source.settings
        arguments = {"epochs": own.get("epochs", settings.DEFAULT_EPOCHS), "shuffle": own.get("shuffle", True)}
        arguments |= {name: value for name, value in vars(own.get("policy", Policy())).items() if value}
        arguments.pop("validation", None)  # the parts are already made
        if self._has_no_length(source):
            optimizer, ending = self.pace.without_length(self._per_epoch, bool(self.parts.validation))
            self.net._set_optimizer(self._adjusted(optimizer))
            arguments |= ending
        if choices.patience and choices.keep_best is None:
            arguments["keep_best"] = True
        augment = choices.augment or self.steps.augment(source, choices.freeze and not choices.unfreeze)
        arguments |= given(epochs=choices.epochs, augment=augment, checkpoint=choices.checkpoint, comm=choices.comm)
        arguments |= given(**{name: getattr(choices, name) for name in POLICY_CHECKS if name != "validation"})
        if (self.pace is settings.HEAD_ALONE and not augment) or isinstance(self.pace, settings.SetPace):
            arguments["checkpoint_every"] = CHECKPOINT_SECONDS
        if "balance" not in arguments and not self.is_resumed:
            arguments["balance"] = can_balance(self.net._options.loss) and settings.is_uneven(self.parts.training)
        return arguments

    def _solve(self, source: Source) -> bool:
        """A new head on frozen layers starts from a solution, and then only needs to be refined."""
        choices, net, data = self.choices, self.net, self.parts.training
        if not (self.pace is settings.HEAD_ALONE and self._has_no_length(source) and self.parts.validation):
            return False
        head = heads.of_linear_classifier(net)
        is_plain = net._options.loss == CrossEntropy() and not (choices.augment or choices.weight_decays)
        if not (is_plain and head and "bias" in head.uses and data._has_labels):
            return False
        if not solving.is_solvable(head.shape.size, head.x.size, data._y, bool(net._options.memory_budget)):
            return False
        self.features = exemplars.features(net, head, data)
        if not solving.solve(net, head, self.features, data._y, bool(self.arguments.get("balance"))):
            return False
        optimizer, refining = settings.pace_from_solution(self.parts.validation).open_ended(self._per_epoch)
        net._set_optimizer(self._adjusted(optimizer))
        self.arguments |= refining | given(
            patience=choices.patience, monitor=choices.monitor, keep_best=choices.keep_best
        )
        return True

    def _tell(self, source: Source, fitting: dict[str, Any], is_solved: bool) -> None:
        choices, net, parts = self.choices, self.net, self.parts
        if choices.resume:
            is_found = net._trainer.resumes
            self.say(
                f"resuming at step {net.step:,}" if is_found else f"no run in {choices.checkpoint}: starting afresh"
            )
            self.say(parts.account)
        for name in () if source.new_part else fitting.get("replace", ()):
            classes = len(net.classes) if net.task and net.classes else heads.classes_of(net._graph.nodes[name])
            self.say(f"{name} is a new head for {classes} classes")
        notes = telling.notes(parts, self.arguments["epochs"] * self._per_epoch)
        self.say(*telling.outline(net, parts), *telling.choices(self.arguments, parts, is_solved))
        if self.arguments.get("augment") and not choices.augment:
            self.say(f"it changes them at random, by {self.arguments['augment']!r}")
        self.say(
            *(f"note: {note}" for note in (*notes, source.note, heads.note_on_adding(source, parts.training)) if note)
        )
