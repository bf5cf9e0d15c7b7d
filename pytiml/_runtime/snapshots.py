"""What goes from an engine into a file, and what comes back from a checkpoint. Tensors have their public layouts."""

from collections.abc import Collection
from functools import partial

from pytiml._base.errors import FormatError
from pytiml._base.records import record, replace
from pytiml._base.tensors import Tensor, TensorSource
from pytiml._ir.buffers import Kind
from pytiml._ir.storage import ParamState
from pytiml._model.graph import Graph
from pytiml._model.options import Options

from .engine import Engine
from .progress import AVERAGE, BEST, Progress, Run
from .state import LayerState


@record(frozen=True)
class Snapshot:
    """A network apart from its tensors. Only a checkpoint has the progress."""

    graph: Graph
    options: Options
    progress: Progress | None = None
    run: Run | None = None


def take(engine: Engine, with_state: bool) -> tuple[Snapshot, dict[str, Tensor]]:
    """The tensors are views, so the caller holds the locks until it has written them."""
    graph, options = engine.graph, engine.options
    if options.level:  # a float network's file spells it as older versions do
        options = replace(options, level=options.lasting_level(graph))
    if options.memory_budget and not engine.layout.param_bytes:  # whoever loads it has the parameters too
        options = replace(options, memory_budget=options.memory_budget + engine.layout.storage.params.block.nbytes)
    tensors = {
        key: Tensor(engine.block.layout.buffers[key].dtype, param.shape, partial(engine.block.pieces, key))
        for key, param in graph.params.items()
    }
    if not with_state:
        return Snapshot(graph, options), tensors
    engine.collect()
    for state in (LayerState(engine, name) for name in graph.nodes):
        for key, each in state.buffers.items():
            if each.buffer.kind is not Kind.OWNED or engine.layout is engine.usual:  # the file's graph has that size
                tensors[_state_key(state, key)] = Tensor(*state.form(key), partial(state.stream, key))
    for name, kept in engine.run.kept.items() if engine.run else ():
        tensors |= kept.tensors(engine.block, name)
    return Snapshot(graph, options, engine.progress, engine.run), tensors


def restore(engine: Engine, saved: Snapshot, tensors: TensorSource, kept: Collection[str]) -> None:
    """As much as still applies under the engine's options, given that it has the parameters in `kept`."""
    assert saved.progress
    same_optimizer = type(engine.options.optimizer) is type(saved.options.optimizer)
    for name, node in engine.graph.nodes.items():
        theirs = saved.graph.nodes[name]
        if node.layer == theirs.layer and all(f"{name}.{param}" in kept for param in node.params):
            same_maps = (node.inputs, node.shape) == (theirs.inputs, theirs.shape)
            _restore_layer(tensors, LayerState(engine, name), same_optimizer, same_maps)
    if len(kept) == len(engine.graph.params):  # with a new head, it is a new run
        engine.progress = replace(
            saved.progress,
            stream=saved.progress.stream if engine.options.seed == saved.options.seed else engine.progress.stream,
            lr=saved.progress.lr if engine.options.optimizer == saved.options.optimizer else engine.progress.lr,
        )
        engine.run, engine.resumes = saved.run, bool(saved.run)
        if saved.run and engine.options.optimizer:
            _restore_kept(engine, saved.run, tensors)
    # Adam has one count for all parameters, so its averages are kept for all of them or for none.
    trained = (f"state/{key}_grad_accum" in tensors and key in kept for key in engine.layout.storage.gradient_of)
    if not (same_optimizer and all(trained)):
        engine.reset_optimizer()


def _restore_kept(engine: Engine, run: Run, tensors: TensorSource) -> None:
    for name, is_kept in ((AVERAGE, run.policy.average), (BEST, run.policy.keep_best)):
        if is_kept:
            from .fitting.kept_params import KeptParams  # here, to keep start-up short

            run.kept[name] = KeptParams(engine)
            run.kept[name].restore(engine.block, name, tensors)
    run.averaged_at = engine.progress.step


def _restore_layer(tensors: TensorSource, state: LayerState, same_optimizer: bool, same_maps: bool) -> None:
    rows: dict[str, tuple[int, ...]] = {}  # of the last forward and backward
    # Maps go first: their rows tell which layer copy had the last image.
    for key, buffer in sorted(state.buffers.items(), key=lambda item: not item[1].follows):
        name, kind = _state_key(state, key), buffer.buffer.kind
        applies = {Kind.OPTIMIZER: same_optimizer, Kind.OWNED: same_maps}.get(kind, True)
        if not applies or name not in tensors:
            continue
        if isinstance(buffer, ParamState):
            if tensors.shape(name) != buffer.param.shape:
                raise FormatError(f"{name} has the shape {tensors.shape(name)}, expected {buffer.param.shape}")
            stored = state.pieces(key)[0].view(buffer.buffer.dtype)
            tensors.read_into(name, buffer.places(stored, state.engine.arena.build))
        else:
            values = tensors.read(name)
            if buffer.follows and rows.setdefault(buffer.follows, values.shape[:1]) != values.shape[:1]:
                raise FormatError(f"{name} and the layer's other maps differ in their number of rows")
            state.set(key, values[: state.engine.micro_batch] if buffer.follows else values)


def _state_key(state: LayerState, buffer: str) -> str:
    return f"state/{state.node.name}.{buffer}"
