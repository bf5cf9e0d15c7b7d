"""Turns a graph into the programs that a network runs."""

from collections.abc import Iterator
from functools import cached_property

from pytiml._base.records import replace
from pytiml._base.shape import Shape, ceil_div
from pytiml._ir.buffers import Buffer, Map
from pytiml._ir.builder import OpBuilder, Trace
from pytiml._ir.params import ParamLayout
from pytiml._ir.program import Op, Program, Timeline
from pytiml._ir.storage import Storage, map_state
from pytiml._ir.views import View, arranged, as_map, channels_last, deliver, receive, reshaped
from pytiml._layers.base import AnyOrder, Node
from pytiml._machine.builds import BFLOAT16, Build
from pytiml._model.graph import Graph
from pytiml._model.meaning import meaning_of
from pytiml._model.options import Level, Options

from .rewriting import simplify

LOSS = "(loss)"
Maps = dict[str, Map | View]  # by layer


class Lowering:
    """`timelines` holds these programs, as far as the levels and options call for them:

    predict, measure    inference, and then its loss
    accumulate          a training forward, the loss and backward
    forward, backward   the same around a loss of the caller's
    check, update       the gradients' norm, and then the optimizer
    refresh             what is derived from the parameters
    """

    def __init__(self, graph: Graph, options: Options, build: Build, micro_batch: int, frugal: bool) -> None:
        self.graph, self.options, self.micro_batch = graph, options, micro_batch
        self.levels, self.outputs = options.levels_of(graph), options.outputs_of(graph)
        training = [node for name, node in graph.nodes.items() if self.levels[name].trains]
        optimizer = options.optimizer
        self.storage = Storage(
            ParamLayout(graph.params, build),
            build.narrow if options.is_narrow else build,
            batch=ceil_div(micro_batch, options.copies),
            copies=options.copies,
            training={
                f"{node.name}.{name}" for node in training for name, param in node.params.items() if param.trainable
            },
            staging={node.name: node.shape.channels for node in training if node.layer._stages(node)},
            momenta=dict.fromkeys(optimizer._momenta(), BFLOAT16 if optimizer._is_narrow else build.dtype)
            if optimizer
            else {},
            frugal=frugal,
        )
        if optimizer and (optimizer.lr_scales or optimizer.weight_decays):
            optimizer._groups(graph.params)  # refuses a pattern that matches nothing

        self.terms = options.terms_of(graph)
        self.meanings = {str(term.output): meaning_of(graph, str(term.output)) for term in self.terms}
        self.taken = [loss._takes(str(output), self.meanings[str(output)]) for loss, _, output in self.terms]
        self.exact = {*self.outputs, *(each.values for each in self.taken)}  # in float32 at any precision

        # Backward stops at the lowest layers that learn, or that show their delta.
        self.needs_delta = dict.fromkeys(graph.inputs, options.input_grad) | {LOSS: True}
        for name, node in graph.nodes.items():
            wants = self.levels[name].trains and (bool(node.uses) or self.levels[name].inspects)
            passes_on = not node.layer.int8 and any(self.needs_delta[source] for source in node.sources)
            self.needs_delta[name] = wants or passes_on

        # A prediction runs only what leads to an output, or to a map that is there to be inspected.
        self.predicting = {*self.outputs, *(name for name, level in self.levels.items() if level.inspects)}
        for name, node in reversed(graph.nodes.items()):
            if name in self.predicting:
                self.predicting.update(node.sources, node.layer._pools_followed())

        # Where an unpool follows a pool's winners, all that leads to that pool must keep equal values equal.
        self.keeps_ties: set[str] = set()
        for name, node in reversed(graph.nodes.items()):
            self.keeps_ties.update(node.layer._pools_followed(), node.sources if name in self.keeps_ties else ())
        self.goes_backward = bool(training or options.input_grad)

    @cached_property
    def main_timeline(self) -> Timeline:
        """A training step, or where there is none, inference. It alone may show that a budget is too small."""
        if not self.goes_backward:
            return simplify(self._inference())
        return simplify(self._step() if self.terms else self._halves())

    @cached_property
    def timelines(self) -> list[Timeline]:
        timelines = [self.main_timeline]
        if self.goes_backward:
            timelines += [simplify(self._halves())] if self.terms else []
            timelines.append(simplify(self._inference()))
        if self.options.optimizer and self.storage.gradients.count:
            timelines.append(simplify(self._update()))
        return [*timelines, {"refresh": self.storage.refresh}]

    def _inference(self) -> Timeline:
        trace = Trace(training=False)
        predict, maps = trace.program, self._forward(trace)
        for name in self.outputs:
            deliver(self._builder(trace, name), View.of(maps[name]))
        trace.program = Program()
        self._losses(trace, maps)
        trace.tape.clear()
        return {"predict": predict, "measure": trace.program}

    def _step(self) -> Timeline:
        trace = Trace(training=True)
        maps = self._forward(trace)
        self._backward(trace, maps, self._losses(trace, maps))
        return {"accumulate": trace.program}

    def _losses(self, trace: Trace, maps: Maps) -> list[tuple[Map, Map]]:
        """Each term's scores and their gradient. The program's last inputs are the targets of each."""
        builder, seeds, shown = self._builder(trace, LOSS), [], dict[str, Map]()
        for number, ((loss, _, output), taken) in enumerate(zip(self.terms, self.taken, strict=True)):
            shape, meaning = self.graph.shapes[str(output)], self.meanings[str(output)]
            scores, term = _in_shape(builder, maps[taken.values], shape), number if self.options.loss._is_sum else None
            targets = loss._receive_targets(builder, scores.shape)
            gradient = loss._lower(builder, scores, targets, taken, term)
            seeds.append((scores, gradient))
            bypassed = list(filter(self._owns_delta, self._between(taken.values, str(output)))) * trace.training
            if bypassed and taken.values != meaning.values:
                values = _in_shape(builder, maps[meaning.values], shape)
                gradient = loss._lower(builder, values, targets, meaning, term, counts=False)
            for name in bypassed:
                shown[name] = builder.pointwise(gradient, residual=shown[name]) if name in shown else gradient
        reached = {taken.values for taken in self.taken}
        for name in [name for name in shown if name not in reached]:
            self._show_delta(self._builder(trace, name), self.graph.shapes[name], shown[name])
            del maps[name]
        return seeds

    def _halves(self) -> Timeline:
        trace = Trace(training=True)
        forward, maps = trace.program, self._forward(trace)
        outputs = [deliver(self._builder(trace, name), View.of(maps[name])).map for name in self.outputs]
        trace.program = Program()
        given = [receive(self._builder(trace, name), self.graph.shapes[name]).map for name in self.outputs]
        seeds = [(y, Map(dy.buffer, y.shape)) for y, dy in zip(outputs, given, strict=True)]
        deltas = self._backward(trace, maps, seeds)
        for name in self.graph.inputs if self.options.input_grad else ():
            builder, x = self._builder(trace, name), View.of(maps[name])
            if x.map not in deltas:
                self._require_no_effect(name, maps, deltas)
            deliver(builder, x.over(deltas.get(x.map) or _zeros_like(builder, x.map)))
        trace.tape.clear()
        return {"forward": forward, "backward": trace.program}

    def _require_no_effect(self, source: str, maps: Maps, deltas: dict[Map, Map]) -> None:
        """For an input that got no delta."""
        reached = {source}
        for name, node in self.graph.nodes.items():
            if not reached.isdisjoint(node.sources):
                if View.of(maps[name]).map in deltas:
                    raise TypeError(f"{name} passes no delta back, which input_grad needs")
                reached.add(name)

    def _update(self) -> Timeline:
        assert self.options.optimizer
        check, update = (Trace(training=True, program=Program(per_copy=False)) for _ in range(2))
        self.options.optimizer._lower_check(self._builder(check, "(optimizer)"))
        self.options.optimizer._lower_update(self._builder(update, "(optimizer)"))
        for name, node in self.graph.nodes.items():
            if self.levels[name].trains:
                node.layer._lower_update(self._builder(update, name))
        return {"check": check.program, "update": update.program}

    def _forward(self, trace: Trace) -> Maps:
        maps: Maps = {name: receive(self._builder(trace, name), shape) for name, shape in self.graph.inputs.items()}
        codes: Maps = {}  # of the layers whose result is on a grid; what nothing reads as floats is dropped later
        for name, node in self.graph.nodes.items():
            if trace.training or name in self.predicting:
                builder = self._builder(trace, name)
                if node.layer.int8:
                    y: Map | View = self._lowered_in_int8(builder, node, maps, codes)
                else:
                    y = self._lowered(builder, node, [maps[source] for source in node.sources])
                if builder.build.is_narrow and name in self.exact:
                    y = builder.exact(y) if isinstance(y, Map) else y.over(builder.exact(y.map))
                maps[name] = _inspected(builder, y, self._owns_delta(name)) if builder.inspects else y
        return maps

    def _lowered_in_int8(self, builder: OpBuilder, node: Node, maps: Maps, codes: Maps) -> View:
        """Returns the result as floats."""
        from pytiml._layers.int8 import lowering  # here, to keep start-up short

        inputs = [View.of(codes.get(source) or maps[source]) for source in node.sources]
        y = lowering.lowered(builder, node, inputs, lambda builder, inputs: self._lowered(builder, node, inputs))
        if y.map.grid:
            codes[node.name] = y
        return lowering.as_floats(builder, y)

    def _lowered(self, builder: OpBuilder, node: Node, inputs: list[Map | View]) -> Map | View:
        """A copy that brings a map into the order that a layer needs is put down to the layer that gave that map."""
        layer = node.layer
        if isinstance(layer, AnyOrder):
            return layer._lower_views(builder, node, *map(View.of, inputs))
        if isinstance(x := inputs[0], View) and layer._is_elementwise and not x.is_in(channels_last(len(x.dims))):
            x = arranged(builder, x, x.order) if x.map.shared else x
            return x.over(layer._lower(builder, node, x.map))
        stored = [
            x if isinstance(x, Map) else as_map(self._builder(builder.trace, source), x)
            for source, x in zip(node.sources, inputs, strict=True)
        ]
        y = layer._lower(builder, node, *stored)
        if not isinstance(y, Map):
            raise TypeError(f"{node.name}: _lower must return the output map, got {y!r}")
        return y

    def _backward(self, trace: Trace, maps: Maps, seeds: list[tuple[Map, Map]]) -> dict[Map, Map]:
        deltas: dict[Map, Map] = {}

        def contribute(builder: OpBuilder, x: Map, dx: Map) -> None:
            deltas[x] = builder.pointwise(dx, residual=deltas[x]) if x in deltas else dx

        for y, dy in seeds:
            contribute(self._builder(trace, LOSS), y, dy)
        for rule in reversed(trace.tape):
            if self.needs_delta[rule.builder.name] and rule.y in deltas:
                dx = rule.derive(deltas[rule.y])
                if rule.x and dx:
                    contribute(rule.builder, rule.x, dx)
        for name, kept in maps.items():
            # It has no effect, but an earlier pass's delta may be there.
            if self._owns_delta(name) and View.of(kept).map not in deltas:
                builder = self._builder(trace, name)
                self._show_delta(builder, self.graph.shapes[name], _zeros_like(builder, View.of(kept).map))
        trace.tape.clear()  # its rules refer to the trace, and would wait for the garbage collector
        gradients = self.storage.gradients
        if self.options.copies > 1 and gradients.count:
            reduction = Op("ReduceCopies", writes={"gradients": gradients}, settings={"count": gradients.count})
            self._builder(trace, "(copies)").emit(reduction)
        return deltas

    def _between(self, taken: str, name: str) -> Iterator[str]:
        """The layers that a loss bypasses, from an output back to the map that it takes."""
        while name != taken:
            yield name
            name = self.graph.nodes[name].sources[0]

    def _owns_delta(self, name: str) -> bool:
        return self.levels.get(name) is Level.TRAIN_INSPECT

    @staticmethod
    def _show_delta(builder: OpBuilder, shape: Shape, dy: Map) -> None:
        """Fills the delta of a layer that backward does not go through. `dy` may be reshaped."""
        dy = as_map(builder, reshaped(builder, View.of(dy), shape.public))
        _keep(builder, builder.pointwise(dy), _own_delta(builder, shape))

    def _builder(self, trace: Trace, name: str) -> OpBuilder:
        level, node = self.levels.get(name, Level.INFER), self.graph.nodes.get(name)
        flops, keys = (node.flops, node.keys) if node else (0, None)
        return OpBuilder(self.storage, trace, name, level.trains, level.inspects, name in self.keeps_ties, flops, keys)


def _in_shape(builder: OpBuilder, x: Map | View, output: Shape) -> Map:
    """A map that an output is made of value by value, in that one's shape."""
    return as_map(builder, reshaped(builder, View.of(x), output.public))


def _zeros_like(builder: OpBuilder, x: Map) -> Map:
    from pytiml._ir.parts import filled  # here, to keep start-up short

    return filled(builder, x.shape, 0)


def _inspected(builder: OpBuilder, y: Map | View, owns_delta: bool) -> Map | View:
    """Later layers get the map in the order that it had, since another would change how their sums round."""

    def derive(dy: Map) -> Map:
        if delta and is_plain:
            return _keep(builder, dy, delta)
        if delta:
            _keep(builder, as_map(builder, view.over(dy)), delta)
        return dy

    view, stored = View.of(y), as_map(builder, y)
    is_plain = stored.buffer is view.map.buffer
    kept = _keep(builder, stored, builder.own("feature_map", map_state(stored.shape, stored.dtype)))
    delta = _own_delta(builder, stored.shape) if owns_delta else None
    if is_plain:
        builder.on_backward(kept, stored, derive)
        return kept
    same = replace(view.map)  # with a delta of its own
    builder.on_backward(same, view.map, derive)
    return view.over(same)


def _own_delta(builder: OpBuilder, shape: Shape) -> Buffer:
    return builder.own("delta", map_state(shape, builder.build.map_dtype, "backward"))


def _keep(builder: OpBuilder, y: Map, owned: Buffer) -> Map:
    """Makes a map live in an owned buffer. That takes a copy only if it has an owner already, or another type."""
    if not y.buffer.pooled or y.dtype != owned.dtype:
        y = builder.pointwise(y)
        y.buffer.dtype = owned.dtype
    y.buffer.parent = owned
    return Map(y.buffer, y.shape)
