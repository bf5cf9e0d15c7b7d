"""The build options, which `CNN`, `plan`, `load` and `copy` share."""

import math
import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Final, Literal

import numpy as np

from pytiml._base import checks
from pytiml._base.errors import about, unknown
from pytiml._base.records import field, record, replace
from pytiml._base.shape import Shape
from pytiml._layers.base import Node
from pytiml._machine.builds import MAX_THREADS

from .graph import Graph
from .losses import CrossEntropy, Loss, Term

if TYPE_CHECKING:
    from .optimizers import Optimizer
    from .preprocess import Preprocess
    from .provenance import Provenance
    from .tasks import Task

InputShape = Sequence[int] | Mapping[str, Sequence[int]] | Sequence[Sequence[int]]

MAX_COPIES = 1024
BYTE_UNITS = {"": 1, "b": 1} | {
    f"{prefix}{unit}": base**power
    for power, prefix in enumerate("kmgt", 1)
    for unit, base in (("b", 1000), ("ib", 1024))
}


class Level(IntEnum):
    """A layer's allocator level says whether it trains, and whether it keeps its maps for you to inspect.

    A layer at `TRAIN` or `TRAIN_INSPECT` learns, and one at `INFER` or `INFER_INSPECT` is frozen.
    """

    __module__ = "pytiml"

    TRAIN_INSPECT = 1
    INFER_INSPECT = 2
    INFER = 3
    TRAIN = 4

    @property
    def trains(self) -> bool:
        """It is true if a layer at this level gets gradients, and is updated."""
        return self in (Level.TRAIN_INSPECT, Level.TRAIN)

    @property
    def inspects(self) -> bool:
        """It is true if a layer at this level keeps its maps for you to read."""
        return self in (Level.TRAIN_INSPECT, Level.INFER_INSPECT)


AUTO: Final = "auto"  # as `level`: TRAIN for each layer that int8 does not freeze, which is what an optimizer implies

# Overrides whatever a checkpoint says about training.
FOR_INFERENCE: dict[str, Any] = {
    "optimizer": None,
    "level": Level.INFER,
    "levels": {},
    "copies": 1,
    "memory_budget": None,
    "micro_batch": None,
    "max_input_shape": None,
}


def _level(value: Any) -> Level:
    if isinstance(value, str) and value.upper() in Level.__members__:
        return Level[value.upper()]
    if isinstance(value, int | np.integer) and not isinstance(value, bool) and 1 <= value <= len(Level):
        return Level(int(value))
    raise ValueError(f"a Level: {', '.join(Level.__members__)}")


def _base_level(value: Any) -> Level | str:
    return AUTO if isinstance(value, str) and value == AUTO else _level(value)


def _levels(value: Any) -> dict[str, Level]:
    if not isinstance(value, Mapping) or not all(isinstance(pattern, str) for pattern in value):
        raise TypeError("a dict from layer names or globs to levels")
    try:
        return {pattern: _level(level) for pattern, level in value.items()}
    except ValueError as error:
        raise ValueError(f"a dict in which each value is {error}") from None


def _optimizer(value: Any) -> "Optimizer":
    from .optimizers import Optimizer  # here, to keep start-up short

    return checks.instance(Optimizer, "an optimizer, such as SGD(0.01)")(value)


def _preprocess(value: Any) -> "Preprocess":
    from .preprocess import Preprocess  # here, to keep start-up short

    return checks.instance(Preprocess, "a Preprocess")(value)


def _dtype(value: Any) -> str:
    for name in ("float32", "float64"):
        if isinstance(value, str | type | np.dtype) and value in (name, np.dtype(name).type):
            return name
    hint = " (bfloat16 is a precision=)" if str(value).endswith("bfloat16") else ""
    raise ValueError(f"'float32' or 'float64'{hint}")


def _shapes(value: Any) -> Any:
    """A shape, or one for each input."""
    shape = checks.shape
    try:
        if isinstance(value, Mapping) and value:
            return {checks.text(name): shape(each) for name, each in value.items()}
        is_nested = isinstance(value, list | tuple) and value and isinstance(value[0], list | tuple)
        return checks.several(shape)(value) if is_nested else shape(value)
    except (ValueError, TypeError) as error:
        raise type(error)("a shape such as (3, 640, 640), or a dict from the names of inputs to shapes") from None


def byte_count(value: Any) -> int:
    wording = "a number of bytes above 0, or text such as '64MB' or '64MiB'"
    if isinstance(value, str):
        if re.fullmatch(r"\d{1,3}(,\d{3})+", value):  # as errors print bytes; before a unit, a comma is ambiguous
            value = value.replace(",", "")
        found = re.fullmatch(r"\s*(\d{1,30})(?:\.(\d{1,30}))?\s*([a-z]*)\s*", value.lower(), re.ASCII)
        if not found or found[3] not in BYTE_UNITS:
            raise ValueError(wording)
        whole, decimals, unit = found.groups("")
        count = int(whole + decimals) * BYTE_UNITS[unit] // 10 ** len(decimals)
    elif isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool):
        count = value
    else:
        raise TypeError(wording)
    if not 1 <= count < math.inf:
        raise ValueError(wording)
    return int(count)


def _loss(value: Any) -> Loss:
    if callable(value) and not isinstance(value, type):
        from .losses.custom import CustomLoss  # here, to keep start-up short

        return CustomLoss(value)
    return checks.instance(Loss, "a loss, such as CrossEntropy(), or a function")(value)


def _provenance(value: Any) -> "Provenance":
    from .provenance import Provenance  # here, to keep start-up short

    return checks.instance(Provenance, "None, which forgets it")(value)


def _task(value: Any) -> "Task":
    from .tasks import Task  # here, to keep start-up short

    return checks.instance(Task, "an Anomalies, a Boxes or a Values")(value)


def loss_for(loss: Loss, old_classes: int, new_classes: int) -> Loss:
    """The loss without what it says of each class, for an output with other classes."""
    return loss._changed(lambda each: each._for_classes(old_classes, new_classes))


def _sharers_level(node: Node, levels: Mapping[str, Level], is_named: bool) -> Level:
    """A parameter trains in all of the layers that use it, or in none."""
    level, (owner, *others) = levels[node.name], node.owners
    trains = levels[owner].trains
    for other in [*others, node.name] if is_named else others:
        if levels[other].trains != trains:
            training, frozen = (owner, other) if trains else (other, owner)
            raise ValueError(
                f"levels: {training} trains and {frozen} does not, but {node.name} shares the parameters of "
                f"{' and '.join(node.owners)}, so they train together or not at all"
            )
    return next(each for each in Level if (each.trains, each.inspects) == (trains, level.inspects))


_CHECKS: dict[str, checks.Check] = {
    "max_batch": checks.size,
    "optimizer": _optimizer,
    "loss": _loss,
    "level": _base_level,
    "levels": _levels,
    "threads": checks.integer(1, MAX_THREADS),
    "copies": checks.integer(1, MAX_COPIES),
    "memory_budget": byte_count,
    "micro_batch": checks.size,
    "outputs": checks.one_or_several(checks.text),
    "input_grad": checks.flag,
    "classes": checks.several(checks.text),
    "preprocess": _preprocess,
    "legacy_pixels": checks.flag,
    "dtype": _dtype,
    "precision": checks.one_of("float32", "bfloat16"),
    "seed": checks.seed,
    "max_input_shape": _shapes,
    "provenance": _provenance,
    "task": _task,
}


@record(frozen=True)
class Options:
    """None stands for a default that depends on the machine, the layers or another option."""

    max_batch: int | None = None
    optimizer: "Optimizer | None" = None
    loss: Loss = field(default_factory=CrossEntropy)
    level: Level | Literal["auto"] | None = None
    levels: Mapping[str, Level] = field(default_factory=dict)
    threads: int | None = None
    copies: int = 1
    memory_budget: int | None = None
    micro_batch: int | None = None
    outputs: str | tuple[str, ...] | None = None
    input_grad: bool = False
    classes: tuple[str, ...] | None = None
    preprocess: "Preprocess | None" = None
    legacy_pixels: bool = False
    dtype: str = "float32"
    seed: int = 0
    max_input_shape: InputShape | None = None
    precision: str | None = None
    provenance: "Provenance | None" = None
    task: "Task | None" = None

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Options":
        for name in given:
            if name not in _CHECKS:
                raise TypeError(unknown("option", name, _CHECKS))
        if isinstance(given.get("loss"), Mapping | list | tuple):
            from .losses.combined import per_output  # here, to keep start-up short

            outputs = checks.checked("outputs", given.get("outputs"), checks.optional(_CHECKS["outputs"]))
            given = {**given, **dict(zip(("loss", "outputs"), per_output(given["loss"], outputs), strict=True))}
        options = cls(
            **{name: checks.checked(name, value, _CHECKS[name]) for name, value in given.items() if value is not None}
        )
        if options.optimizer and options.max_batch is None:
            raise ValueError("max_batch is required with an optimizer: the memory for a batch is taken in advance")
        if options.precision and options.dtype != "float32":
            raise ValueError(f"precision={options.precision!r} goes with dtype='float32', not {options.dtype!r}")
        if options.optimizer and options.optimizer._is_narrow and options.dtype != "float32":
            raise ValueError(f"an optimizer with precision='bfloat16' goes with dtype='float32', not {options.dtype!r}")
        implied = options.loss._lead._task
        return replace(options, task=implied) if implied and not options.task else options

    def inherited(self, given: Mapping[str, Any], old: Graph, new: Graph, has_new_layers: bool) -> "Options":
        """These options with the `given` ones on top, for a copy or a loaded network on the graph `new`."""
        options = self.as_dict() | {"level": self.lasting_level(new)}
        asked = {name: given[name] for name in ("loss", "outputs") if name in given}
        outputs = Options.parse({"outputs": self.outputs} | asked).outputs
        new_outputs = Options(outputs=outputs).outputs_of(new)
        old_scores, new_scores = old.shapes[self.outputs_of(old)[0]], new.shapes[new_outputs[0]]
        loss: Any = self.loss
        options["loss"] = loss = loss._on(new_outputs) if loss._is_sum else loss
        if has_new_layers:
            options["provenance"] = None
        names = Options.parse({"classes": given.get("classes")}).classes if has_new_layers else None
        has_other_names = names and self.classes and sorted(names) != sorted(self.classes)
        if self.task and new_outputs != self.outputs_of(old):  # it says nothing of other outputs
            options |= {"task": None, "classes": None} | ({"loss": None} if loss._lead._task else {})
            options |= {"loss": None} if old_scores.channels != new_scores.channels else {}
        elif self.class_count(old_scores) != self.class_count(new_scores) or has_other_names:
            options |= {"classes": None, "loss": loss_for(loss, old_scores.channels, new_scores.channels)}
            if self.preprocess and has_new_layers:
                options["preprocess"] = replace(self.preprocess, masks=None)
        if Options.parse({"dtype": given.get("dtype")}).dtype != "float32":
            options["precision"] = None
            options["optimizer"] = self.optimizer and replace(self.optimizer, precision="float32")
        return Options.parse(options | dict(given))

    def graph_of(self, layers: object, input_shape: object) -> Graph:
        """Without a usual size, a network has its largest one."""
        if input_shape is not None:
            return Graph(layers, input_shape)
        if self.max_input_shape is None:
            raise TypeError("give input_shape, such as (3, 224, 224), or max_input_shape")
        with about(f"max_input_shape={self.max_input_shape}"):
            return Graph(layers, self.max_input_shape)

    def usual_shape(self, given: Mapping[str, Any], old: Graph, asked: object) -> object:
        """The `input_shape` for a copy or a loaded network, or None if that of `old` stays."""
        limit = given.get("max_input_shape", self.max_input_shape)
        if asked is not None or limit is None:
            return asked
        from .limits import is_within, limits_of  # here, to keep start-up short

        limits = limits_of(old, checks.checked("max_input_shape", limit, _shapes))
        return None if is_within(old, limits) else limits

    def as_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    @property
    def batch(self) -> int:
        return self.max_batch or 1

    @property
    def is_narrow(self) -> bool:
        return self.precision == "bfloat16"

    @property
    def base_level(self) -> Level:
        if isinstance(self.level, Level):
            return self.level
        return Level.TRAIN if self.optimizer or self.level else Level.INFER

    def lasting_level(self, graph: Graph) -> Level | Literal["auto"] | None:
        """The `level` that means the same without the optimizer, so that such a copy still computes gradients."""
        if isinstance(self.level, Level) or not self.base_level.trains:
            return self.level
        return AUTO if graph.has_int8 else Level.TRAIN

    def levels_of(self, graph: Graph) -> dict[str, Level]:
        levels = dict.fromkeys(graph.nodes, self.base_level)
        named: set[str] = set()
        singled_out: set[str] = set()  # layers that share, and were given a level apart from their owners
        for pattern, level in self.levels.items():
            from fnmatch import fnmatchcase  # here, to keep start-up short

            matches = [pattern] if pattern in levels else [name for name in levels if fnmatchcase(name, pattern)]
            if not matches:
                raise ValueError(f"levels: {unknown('layer or glob', pattern, levels)}")
            levels.update(dict.fromkeys(matches, level))
            named.update(matches)
            singled_out.update(name for name in matches if not {*graph.nodes[name].owners} <= {*matches})
        if graph.has_int8:
            levels |= self._frozen_by_int8(graph, levels, named)
        for name, node in graph.nodes.items():
            if node.owners:
                levels[name] = _sharers_level(node, levels, name in singled_out)
        return levels

    def _frozen_by_int8(self, graph: Graph, levels: Mapping[str, Level], named: set[str]) -> dict[str, Level]:
        """An implied level gives way, as does that of a layer without parameters which is not named itself."""
        from .freezing import Freezing  # here, to keep start-up short

        if (other := self.precision or self.dtype) != "float32":
            first = next(name for name, node in graph.nodes.items() if node.layer.int8)
            raise ValueError(f"{first} is in int8, which goes with float32; for {other}, use the float model")
        freezing = Freezing(graph, self.outputs_of(graph))
        training = {name: level for name, level in levels.items() if level.trains}
        asked = [name for name in training if graph.nodes[name].uses or name in self.levels]
        freezing.refuse_training([name for name in asked if name in named], "levels")
        if isinstance(self.level, Level):
            freezing.refuse_training(asked, "level")
        if self.input_grad:
            freezing.refuse_input_grad()
        if self.optimizer:
            freezing.refuse_idle_optimizer()
        return {
            name: Level.INFER_INSPECT if level.inspects else Level.INFER
            for name, level in training.items()
            if name in freezing.reasons
        }

    def class_count(self, scores: Shape) -> int:
        return self.task._classes(scores) if self.task else scores.channels

    def outputs_of(self, graph: Graph) -> tuple[str, ...]:
        names = self.outputs or next(reversed(graph.nodes))
        names = (names,) if isinstance(names, str) else names
        for name in names:
            if name not in graph.nodes:
                raise ValueError(f"outputs: {unknown('layer', name, graph.nodes)}")
        first = graph.shapes[names[0]]
        if self.task:
            self.task._check_outputs([graph.shapes[name] for name in names])
        if self.classes and len(self.classes) != (count := self.class_count(first)):
            raise ValueError(f"classes has {len(self.classes)} names, but {names[0]} gives {count} scores")
        for loss, _, output in self.loss._terms:
            if output and output not in names:
                raise ValueError(f"loss: {unknown('output', output, names)}")
            loss._check_scores(graph.shapes[output or names[0]])
        if self.loss._terms[0].output not in (None, names[0]):
            raise ValueError(f"loss: the first output, {names[0]}, must have the first loss")
        return names

    def terms_of(self, graph: Graph) -> list[Term]:
        """Those of the loss, each with the name of its output. A function has none."""
        first = self.outputs_of(graph)[0]
        return [term._replace(output=term.output or first) for term in self.loss._terms if not term.loss._is_custom]
