"""Walks a graph at one batch size, turns its nodes into layers, and collects every refusal."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx

from pytiml._base.errors import FormatError
from pytiml._layers.base import INPUT

from .call import Call, Value
from .constants.evaluating import gives_indices, inferred
from .constants.folding import Folder
from .constants.following import Follower
from .constants.tracing import keep_constants, tidy, trace_of_sizes, traces_of_folded
from .context import Context, Trace
from .draft import Draft, Imported
from .flows import Codes, Dims, Flow, UnsupportedError
from .operators import reshaping
from .operators.table import OPERATORS
from .patterns import unpooling
from .patterns.interpolation import follow_cells
from .patterns.lrn import follow_lrn
from .patterns.softplus import as_threshold
from .patterns.wide_padding import follow_wide_padding
from .reading import CONVERSIONS, DEFAULT_DOMAINS, DTYPES, Model
from .refusals import Refusals
from .upgrading import upgraded

_PATTERNS = (unpooling.follow_indices, follow_lrn, follow_cells, follow_wide_padding)
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)


@dataclass(frozen=True, eq=False)
class Extra(Flow):
    """A further output that no layer gives, such as a dropout's mask."""

    def refusal(self) -> ValueError:
        return UnsupportedError("only its first output is supported", self.origin)


@dataclass(frozen=True, eq=False)
class Unknown(Flow):
    """What a refused node gives, if no map can stand in for it. Its readers are only looked up among the operators."""

    is_index: bool = False  # or a mask. What is computed from those alone is part of the same refusal.

    def refusal(self) -> ValueError:
        return ValueError("it comes from a node that was refused")


def translate(model: Model, shapes: Mapping[str, Dims], batch: int, for_any_size: bool) -> Imported:
    """`shapes` has those of the inputs, by the file's names. `for_any_size` spends layers on following the size."""
    with np.errstate(all="ignore"):  # the layers refuse what is not finite
        return _Translation(model, shapes, batch, for_any_size).run()


class _Translation:
    def __init__(self, model: Model, shapes: Mapping[str, Dims], batch: int, for_any_size: bool) -> None:
        keys = {name: name if len(shapes) > 1 else INPUT for name in shapes}
        self.model, self.context = model, Context(model, Draft({keys[name]: shapes[name] for name in keys}), batch)
        for name in filter(model.starts_with_extent, keys):
            self.context.draft.sizes.vary(keys[name], has_channels=False)
        self.values: dict[str, Value] = {"": None, **model.constants}
        self.values |= {name: self.context.view(key) for name, key in keys.items()}
        self.folder = Folder(sum(each.size for each in model.constants.values()))
        self.follower = self.context.follower = Follower(self.context, _to_layers)
        self.refusals, self.for_any_size = Refusals(), for_any_size

    def run(self) -> Imported:
        try:
            self._walk(self.model.nodes)
            outputs = list(map(self._output, self.model.outputs))
            if self.refusals:
                raise ValueError(self.refusals.report(self._is_inner_map, self._can_be_output, self.model.is_fixed))
            if self.context.draft.has_int8:
                from .quantized.placing import in_int8

                outputs = in_int8(self.context, outputs)
        finally:  # these and the context hold each other, and with that the weights
            self.context.calls.clear()
            self.context.follower = None
        return self.context.draft.finish(outputs)

    def _value(self, name: str) -> Value:
        if name not in self.values:
            raise FormatError(f"it uses {name!r} before any node gives it")
        return self.values[name]

    def _walk(self, nodes: Iterable[onnx.NodeProto]) -> None:
        for node in nodes:
            try:
                current = upgraded(node, self.model.declared_opset, self.values)
            except _MALFORMED as error:
                self.refusals.add(self.refusals.visit(node.op_type, node), error)
                self.values |= dict.fromkeys(filter(None, node.output), Unknown(()))
            else:
                for each in current:
                    self._visit(each)

    def _visit(self, node: onnx.NodeProto) -> None:
        op = str(node.op_type) if node.domain in DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"
        title = self.refusals.visit(op, node)
        call = Call(node, title, [self._value(name) for name in node.input], self.context)
        try:
            results = self._translate(call, op)
        except FormatError:
            raise
        except _MALFORMED as error:
            self.refusals.add(title, error)
            results = self._stand_ins(call)
        dims = results[0].dims if results and isinstance(results[0], Flow) else ()
        for position, name in enumerate(node.output):
            if name:
                self.values[name] = results[position] if position < len(results) else Extra(dims, origin=title)

    def _translate(self, call: Call, op: str) -> Sequence[Value]:
        operands = call.inputs[:1] if op == "CastLike" else call.inputs
        flows = [each for each in operands if isinstance(each, Flow)]
        is_constant = op in ("Shape", "Size") or not flows
        if flows and op in self.folder and all(isinstance(each, Unknown) and each.is_index for each in flows):
            is_index = "Cast" not in op or call.cast_type().kind != "f"
            return [Unknown((), is_index)] * len(call.node.output)
        if op == "Greater" and (above := as_threshold(call)):
            return [above]
        if op not in ("If", "Shape", "Size", *CONVERSIONS) and not (
            op in self.folder if is_constant else op in OPERATORS
        ):
            exception = ", except on constants" if op in self.folder else " on constants" if op in OPERATORS else ""
            raise UnsupportedError(f"the operator is not supported{exception}")
        if _is_in_doubt(call):
            return [None if is_constant and op != "If" else Unknown(())] * len(call.node.output)
        layers = len(self.context.draft.shapes)
        # What basic layers can say keeps those layers, unless the caller has asked for any size.
        if not is_constant and not self.model.is_fixed and (self.for_any_size or not self.context.draft.is_basic):
            self.follower.follow_numbers(call)
        results = self._branch(call) if op == "If" else self._folded(call) if is_constant else _to_layers(call)
        _require_read(call)
        self.context.draft.settle(f"{op} at {call.title}", since=layers)
        return results

    def _folded(self, call: Call) -> Sequence[Value]:
        if call.op in ("Shape", "Size"):
            sizes = reshaping.measured(self.follower.with_sizes(call))
            result = np.array(sizes, np.int64).reshape(() if call.op == "Size" else -1)
            self._trace(call, [trace_of_sizes(sizes, result)])
            return [result]
        results = self.folder.fold(call)
        self._trace(call, traces_of_folded(call, results, self.folder))
        self.follower.note(call, results)
        return results

    def _trace(self, call: Call, traces: list[Trace]) -> None:
        self.context.traces.update(zip(call.node.output, map(tidy, traces), strict=False))

    def _branch(self, call: Call) -> Sequence[Value]:
        branches = call.attribute("else_branch"), call.attribute("then_branch")
        taken = branches[bool(call.constant(0).item())]
        keep_constants(call)
        self.context.draft.sizes.settle(f"If at {call.title}")
        self.values |= self.model.initializers(taken)
        self._walk(taken.node)
        self._trace(call, [self.context.traces.get(each.name) for each in taken.output])
        return [self._value(each.name) for each in taken.output]

    def _output(self, name: str) -> str:
        value = self._value(name)
        title = self.refusals.visit("Output", onnx.NodeProto(name=name, input=[name]))
        try:
            if isinstance(value, np.ndarray):
                raise ValueError("it does not depend on the input")
            layer = "" if value is None or isinstance(value, Unknown) else self.context.output(value)
            self.context.draft.sizes.settle(f"the output {name!r}")
        except _MALFORMED as error:
            self.refusals.add(title, error)
            return ""
        return layer

    # After a refusal

    def _stand_ins(self, call: Call) -> Sequence[Value]:
        """Maps of the shapes that a refused node gives, so that the nodes after it can be checked too."""
        is_constant = not any(isinstance(each, Flow) for each in call.inputs) and call.op != "Loop"
        results: list[Value] = [None if is_constant else Unknown((), is_index) for is_index in gives_indices(call)]
        if not is_constant and not _is_in_doubt(call) and call.node.domain in DEFAULT_DOMAINS:
            with suppress(*_MALFORMED):
                for position, (element_type, dims) in enumerate(inferred(call)):
                    if element_type in DTYPES and dims and len(dims) > 1 and dims[0] == call.batch and all(dims):
                        results[position] = self.context.view(self.context.draft.stand_in(dims[1:]))
        return results

    def _is_inner_map(self, name: str) -> bool:
        return isinstance(self.values.get(name), Flow) and name in self.model.tensors and name not in self.model.inputs

    def _can_be_output(self, name: str) -> bool:
        with suppress(*_MALFORMED):
            return isinstance(value := self.values[name], Flow) and bool(self.context.output(value))
        return False


def _to_layers(call: Call) -> Sequence[Value]:
    """For a node with a map among its inputs."""
    if call.op not in CONVERSIONS and not any(isinstance(each, Codes) for each in call.inputs):
        return _in_float(call)
    from .quantized import conversions

    results = conversions.translate(call, _in_float)
    keep_constants(call)
    return results


def _in_float(call: Call) -> Sequence[Value]:
    steps = (follow(call) for follow in _PATTERNS)
    result: Value | tuple[Value, ...] = next((step for step in steps if step is not None), None)
    result = OPERATORS[call.op](call) if result is None else result
    keep_constants(call)
    _require_read(call)
    return result if isinstance(result, tuple) else [result]


def _require_read(call: Call) -> None:
    if call.unread:
        raise UnsupportedError(f"the attribute {', '.join(sorted(call.unread))} is not supported")


def _is_in_doubt(call: Call) -> bool:
    """Whether a refused node has left one of its inputs unknown."""
    return any(isinstance(each, Unknown) or (each is None and call.given(i)) for i, each in enumerate(call.inputs))
