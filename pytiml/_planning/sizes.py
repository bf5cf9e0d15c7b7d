"""Plans for a network that takes any size up to a largest one, all within one arena.

A smaller input may need more memory. It may get a hungrier algorithm, which the search for a budget then gives up. It
may also have larger boxes and so more scratch and tables, or wider gaps in the pool. The arena has a reserve for those.
"""

from typing import Any

from pytiml._base.records import record, replace
from pytiml._base.shape import aligned
from pytiml._layers.conv import ConvSum
from pytiml._model.graph import Graph

from .budget import Search
from .layout import ArenaLayout

RESERVE_PART = 8  # one byte for so many of maps, tables and scratch
LEAST_RESERVE = 16 * 1024  # bytes, besides one more scratch


@record(frozen=True)
class Reserve:
    """How many bytes an arena takes for a layout of its largest size. Neither threads nor a budget change that rule."""

    fixed: int  # the bytes that are the same at every size
    base: int

    @classmethod
    def of(cls, fastest: ArenaLayout) -> "Reserve":
        fixed = fastest.param_bytes + fastest.tables_offset
        return cls(fixed, LEAST_RESERVE + fastest.scratch_bytes)

    def added_to(self, total: int) -> int:
        return total + self.base + aligned((total - self.fixed) // RESERVE_PART)

    def taken_from(self, budget: int) -> int:
        """The largest total that the budget holds with its reserve."""
        total = self.fixed + (budget - self.base - self.fixed) * RESERVE_PART // (RESERVE_PART + 1) + RESERVE_PART
        while self.added_to(total) > budget:
            total -= 1
        return total


def lay_out_largest(search: Search) -> ArenaLayout:
    """The layout of the largest size, with the bytes that other sizes may need besides."""
    layout = search.layout(search.lowered(search.batch, frugal=False))
    reserve, budget = Reserve.of(layout), search.options.memory_budget
    allowance = reserve.added_to(layout.plan.total_bytes)
    total = allowance + (search.threads - 1) * layout.scratch_bytes
    if budget is not None and allowance > budget:
        allowance, layout = budget, _leaner(search, reserve, budget)
    total = min(total, budget or total)
    return layout.on_threads(search.threads, total).with_reserve(total, allowance)


def _leaner(search: Search, reserve: Reserve, budget: int) -> ArenaLayout:
    if layout := search.within(reserve.taken_from(budget)):
        return layout
    smallest = search.smallest()
    needed = reserve.added_to(smallest.plan.total_bytes)
    raise search.refusal(smallest.with_reserve(needed, needed))


def lay_out_smaller(graph: Graph, largest: ArenaLayout) -> ArenaLayout:
    """The fastest layout in the arena of the `largest`, with its micro-batch. Threads change no bit here either."""
    options = replace(largest.options, micro_batch=largest.micro_batch)
    for is_last_resort in (False, True):
        each = _all_direct(graph) if is_last_resort else graph
        search = Search(each, options, largest.storage.build, largest.shares_params, largest.threads)
        search.may_slice = not largest.options.micro_batch
        if layout := _fitted(search, largest.allowance, only_predicts=not largest.storage.gradients.count):
            return layout.on_threads(largest.threads, largest.plan.total_bytes)
    raise ValueError(
        f"it needs {search.smallest().plan.total_bytes:,} bytes there, which is more than at "
        f"max_input_shape={largest.graph.input_shape}; build a network for this size"
    )


def _fitted(search: Search, allowance: int, only_predicts: bool) -> ArenaLayout | None:
    """Transformed weights are the first thing to go, since to make them in every pass changes no bit."""
    if only_predicts and (layout := search.fastest(allowance)):
        return layout
    search.keeps_filters = False
    return search.within(allowance)


def _all_direct(graph: Graph) -> Graph:
    """Even the frugal choice of Winograd's blocks may take several times the scratch from one size to the next."""
    return Graph(list(map(_without_winograd, graph.layers)), graph.input_shape)


def _without_winograd(layer: Any) -> Any:
    if isinstance(layer, ConvSum):
        return replace(layer, terms=list(map(_without_winograd, layer.terms)))
    return replace(layer, algorithm="direct") if getattr(layer, "algorithm", None) in ("auto", "winograd") else layer
