"""Walks a graph at one batch size, turns its nodes into layers, and collects every refusal."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from pytiml._base.errors import FormatError
from pytiml._layers.base import INPUT

from .call import Call, Translator, Value
from .context import Context, Trace
from .draft import Draft, Imported
from .flows import Flow, ShapeError, UnsupportedError
from .folding import Folder
from .operators import arithmetic, reshaping, resizing, windows
from .patterns import unpooling
from .patterns.interpolation import follow_cells, gather_cells
from .patterns.lrn import follow_lrn
from .patterns.wide_padding import follow_wide_padding
from .reading import DEFAULT_DOMAINS, Model
from .tracing import keep_constants, tidy, trace_of_folded, trace_of_measure

OPERATORS: dict[str, Translator] = (
    arithmetic.OPERATORS | reshaping.OPERATORS | resizing.OPERATORS | unpooling.OPERATORS | windows.OPERATORS
) | {"GatherND": gather_cells}
_PATTERNS = (unpooling.follow_indices, follow_lrn, follow_cells, follow_wide_padding)
# Even when one of these is refused, the shape of its output is known.
_KEEP_THE_SHAPE = frozenset(
    {"Abs", "BatchNormalization", "Cast", "Celu", "Clip", "Dropout", "Elu", "Erf", "Exp", "Gelu", "GroupNormalization"}
    | {"InstanceNormalization", "LRN", "LayerNormalization", "Log", "LogSoftmax", "Mish", "PRelu", "Selu", "Softmax"}
    | {"Softplus", "Softsign", "Sqrt", "Swish"}
)
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)


@dataclass(frozen=True, eq=False)
class Extra(Flow):
    """A further output that no layer gives, such as a dropout's mask."""

    def refusal(self) -> ValueError:
        return UnsupportedError("only its first output is supported", self.origin)


def translate(model: Model, input_shape: Sequence[int], batch: int) -> Imported:
    with np.errstate(all="ignore"):  # the layers refuse what is not finite
        return _Translation(model, input_shape, batch).run()


class _Translation:
    def __init__(self, model: Model, input_shape: Sequence[int], batch: int) -> None:
        self.model, self.context = model, Context(model, Draft({INPUT: input_shape}), batch)
        self.values: dict[str, Value] = {"": None, **model.constants, model.input: self.context.view(INPUT)}
        self.folder = Folder(sum(each.size for each in model.constants.values()))
        self.guessed: set[str] = set()  # values whose shape is in doubt
        self.operators: dict[str, str] = {}  # by the node's title
        self.refusals: dict[str, str] = {}  # likewise

    def run(self) -> Imported:
        self._walk(self.model.graph)
        outputs = [self._output(each.name) for each in self.model.graph.output]
        self.context.calls.clear()  # they and the context hold each other, and with that the weights
        if self.refusals:
            raise ValueError(self._report())
        return self.context.draft.finish(outputs)

    def _value(self, name: str) -> Value:
        if name not in self.values:
            raise FormatError(f"it uses {name!r} before any node gives it")
        return self.values[name]

    def _walk(self, graph: onnx.GraphProto) -> None:
        for node in graph.node:
            title = repr(node.name or next(iter(node.output), ""))
            title += f" (node {len(self.operators)})" if title in self.operators else ""
            known = node.domain in DEFAULT_DOMAINS
            self.operators[title] = str(node.op_type) if known else f"{node.domain}.{node.op_type}"
            inputs = [self._value(name) for name in node.input]
            call = Call(node, title, inputs, self.context, not self.guessed.isdisjoint(node.input))
            try:
                results = self._translate(call, self.operators[title])
            except FormatError:
                raise
            except _MALFORMED as error:
                self._refuse(title, error, call.guessed)
                results = (self._stand_in(call),)
                call.guessed |= call.op not in _KEEP_THE_SHAPE or results[0] is None
            dims = results[0].dims if results and isinstance(results[0], Flow) else ()
            for position, name in enumerate(node.output):
                if name:
                    self.values[name] = results[position] if position < len(results) else Extra(dims, origin=title)
                    self.guessed.update([name] if call.guessed else [])

    def _translate(self, call: Call, op: str) -> tuple[Value, ...]:
        operands = call.inputs[:1] if op == "CastLike" else call.inputs
        layers = len(self.context.draft.shapes)
        result: Value | tuple[Value, ...]
        if op == "If":
            result = self._branch(call)
        elif op in self.folder.operators and not any(isinstance(each, Flow) for each in operands):
            result = np.asarray(self.folder.operators[op](call))
            self._trace(call, [trace_of_folded(call, result, self.folder)])
        elif op in ("Shape", "Size"):
            sizes = np.array(reshaping.measured(call), np.int64)
            result = sizes.reshape(()) if op == "Size" else sizes
            self._trace(call, [trace_of_measure(call, result)])
        elif op not in OPERATORS:
            folds = op in self.folder.operators
            raise UnsupportedError("it is supported on constants only" if folds else "the operator is not supported")
        else:
            steps = (follow(call) for follow in _PATTERNS)
            result = next((step for step in steps if step is not None), None)
            result = OPERATORS[op](call) if result is None else result
            keep_constants(call)
        if call.unread:
            raise UnsupportedError(f"the attribute {', '.join(sorted(call.unread))} is not supported")
        self.context.draft.settle(f"{op} at {call.title}", since=layers)
        return result if isinstance(result, tuple) else (result,)

    def _trace(self, call: Call, traces: list[Trace]) -> None:
        self.context.traces.update(zip(call.node.output, map(tidy, traces), strict=False))

    def _branch(self, call: Call) -> tuple[Value, ...]:
        branches = call.attribute("else_branch"), call.attribute("then_branch")
        taken = branches[bool(call.constant(0).item())]
        keep_constants(call)
        self.context.draft.sizes.settle(f"If at {call.title}")
        self.values |= self.model.initializers(taken)
        self._walk(taken)
        self._trace(call, [self.context.traces.get(each.name) for each in taken.output])
        call.guessed |= any(each.name in self.guessed for each in taken.output)
        return tuple(self._value(each.name) for each in taken.output)

    def _stand_in(self, call: Call) -> Value:
        """Most operators keep the rank, which is enough to check the attributes of those that follow."""
        x = next((each for each in call.inputs if isinstance(each, Flow)), None)
        if x is None or not 2 <= len(x.dims) <= 4:
            return None
        return self.context.view(self.context.draft.stand_in(x.dims[1:]))

    def _output(self, name: str) -> str:
        value = self._value(name)
        try:
            if not isinstance(value, Flow):
                raise ValueError("it does not depend on the input")
            layer = self.context.output(value)
            self.context.draft.sizes.settle(f"the output {name!r}")
        except _MALFORMED as error:
            self.operators[f"output {name!r}"] = "Output"
            self._refuse(f"output {name!r}", error, name in self.guessed)
            return ""
        return layer

    def _refuse(self, title: str, error: Exception, guessed: bool) -> None:
        """A complaint that may only follow from an earlier refusal is left out."""
        if guessed and (isinstance(error, ShapeError) or not isinstance(error, UnsupportedError)):
            return
        reason = str(error) if isinstance(error, ValueError) else f"it is malformed ({type(error).__name__}: {error})"
        self.refusals.setdefault(getattr(error, "culprit", "") or title, reason)

    def _report(self) -> str:
        titles = defaultdict(list)
        for title, op in self.operators.items():
            if title in self.refusals:
                titles[op, self.refusals[title]].append(title)
        count = len(self.refusals)
        listing = "; ".join(f"{op} at {', '.join(nodes)}: {reason}" for (op, reason), nodes in titles.items())
        return f"cannot import {count} node{'s' * (count > 1)}: {listing}"
