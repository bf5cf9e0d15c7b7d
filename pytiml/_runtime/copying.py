"""The engines of a network's copies: those with an arena of their own, and the layer copies within its arena."""

from collections.abc import Mapping
from typing import Any

from pytiml import _compiled
from pytiml._base import checks
from pytiml._base.records import replace
from pytiml._base.shape import ceil_div
from pytiml._model.options import Level

from .engine import Engine, new_engine


def copy_of(
    engine: Engine, share_params: object, input_shape: object, swaps: object, given: Mapping[str, Any]
) -> Engine:
    """Takes the arguments of `CNN.copy`, unchecked."""
    options = engine.options
    graph, kept = engine.graph.varied(options.usual_shape(given, engine.graph, input_shape), swaps)
    inherited = options.inherited(given, engine.graph, graph, bool(swaps))
    if checks.checked("share_params", share_params, checks.flag):
        if swaps or inherited.dtype != options.dtype:
            raise ValueError("a copy with replaced layers or another dtype needs share_params=False")
        new = new_engine(graph, inherited, shared=engine.block)
    else:
        new = new_engine(graph, inherited, unset=kept)
        with engine.block.lock.reading():
            for key in kept:
                new.block.copy_from(engine.block, key)
    if "optimizer" not in given:
        new.progress.lr = engine.progress.lr
    return new


def layer_copies(engine: Engine) -> list[Engine]:
    engine.arena.copies_lent = True
    whole = engine.options
    options = replace(
        whole,
        max_batch=ceil_div(whole.batch, whole.copies),
        copies=1,
        micro_batch=whole.micro_batch and engine.layout.storage.batch,
        optimizer=None,
        level=whole.lasting_level(engine.graph) or Level.INFER,
    )
    return [
        engine.for_copies(range(copy, copy + 1), options, branch_stream(engine, -1 - copy))
        for copy in engine.group.copies
    ]


def branch_stream(engine: Engine, number: int) -> int:
    """A copy's own stream of random numbers."""
    next_key = _compiled.executor.next_key
    return next_key(next_key(engine.progress.stream, (1 << 64) - 2), number % (1 << 63))
