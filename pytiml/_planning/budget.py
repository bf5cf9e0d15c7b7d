"""Chooses the fastest layout that fits a memory budget.

Speed is given up in this order: algorithms that need more memory, then recomputation, then slices of the batch.
What could change a result's rounding is chosen with one worker's scratch, so that threads never matter to it.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pytiml._base.errors import BudgetError
from pytiml._base.shape import ceil_div
from pytiml._compiler.lowering import Lowering
from pytiml._ir.buffers import Kind
from pytiml._layers.base import Layer
from pytiml._machine.builds import Build, build_for, default_threads, usable_threads
from pytiml._model.graph import Graph
from pytiml._model.options import InputShape, Options

from .layout import ArenaLayout, Plan, at_least, pool_of
from .pool import Pool

if TYPE_CHECKING:
    from .recomputing import Recomputer

OPERATION_BYTES = 24_000  # that planning leaves resident. Slices make so many operations that it shows.
LEAST_STEP = 0.02  # by which a ceiling is lowered when the gaps between buffers make the pool too large


def plan(layers: Sequence[Layer], input_shape: InputShape | None = None, **options: Any) -> Plan:
    """Returns the `Plan` of the memory that `CNN` takes with the same arguments. None of it is allocated."""
    parsed = Options.parse(options)
    return lay_out(parsed.graph_of(layers, input_shape), parsed).plan


def lay_out(graph: Graph, options: Options, build: Build | None = None, shares_params: bool = False) -> ArenaLayout:
    """`build` is for one that is not this machine's usual, such as that which packed another network's parameters."""
    threads = usable_threads(options.threads) if options.threads else default_threads()
    build = build or build_for(options.dtype)
    if options.max_input_shape:
        from pytiml._model.limits import largest_of  # here, to keep start-up short

        from .sizes import lay_out_largest

        return lay_out_largest(
            Search(largest_of(graph, options.max_input_shape), options, build, shares_params, threads)
        )
    search = Search(graph, options, build, shares_params, threads)
    if options.memory_budget is None:
        return search.layout(search.lowered(search.batch, frugal=False)).on_threads(threads)
    if layout := search.within(options.memory_budget):
        return layout
    raise search.refusal(search.smallest())


class Search:
    def __init__(self, graph: Graph, options: Options, build: Build, shares_params: bool, threads: int) -> None:
        self.graph, self.options, self.threads = graph, options, threads
        self.build, self.shares_params = build, shares_params
        self.batch = min(options.micro_batch or options.batch, options.batch)
        self.keeps_filters, self.may_slice = True, not options.micro_batch
        self.fastest_at_least = 0  # bytes
        self._drafts: list[_Draft] = []  # those that did not fit: the whole batch, and perhaps slices

    def lowered(self, micro_batch: int, frugal: bool) -> Lowering:
        lowering = Lowering(self.graph, self.options, self.build, micro_batch, frugal)
        lowering.storage.keeps_filters = self.keeps_filters
        return lowering

    def layout(self, lowering: Lowering) -> ArenaLayout:
        return ArenaLayout(lowering, self.shares_params)

    def within(self, budget: int) -> ArenaLayout | None:
        if found := self.fastest(budget):
            return found
        whole = self._draft(self.batch)
        if found := whole.fitted(budget, self.threads):
            return found
        self._drafts = [whole]
        if not self.options.micro_batch and not _against_slices(whole.lowering) and _slice_sizes(self.options):
            thinnest = self._draft(self.options.copies)
            if found := self._sliced(budget, whole.plain, thinnest.plain) or thinnest.fitted(budget, self.threads):
                return found
            self._drafts.append(thinnest)
        elif self.may_slice and _can_slice_between_statistics(whole.lowering):
            self._drafts.append(sliced := whole.between_statistics())
            operations = sum(len(program.ops) for program in sliced.plain.programs.values())
            return sliced.fitted(budget, self.threads, spare=operations * OPERATION_BYTES)
        return None

    def smallest(self) -> ArenaLayout:
        """Of all layouts, once `within` has found none."""
        smallest = self._drafts[0].leanest
        for thinnest in self._drafts[1:]:
            smallest = _smaller(thinnest.leanest, smallest)
        if self.fastest_at_least < smallest.plan.total_bytes:
            smallest = _smaller(smallest, self.layout(self.lowered(self.batch, frugal=False)))
        return smallest

    def refusal(self, smallest: ArenaLayout) -> BudgetError:
        plan, remedies = smallest.plan, _remedies(smallest.plan, self._drafts[0].lowering)
        parts = ", ".join(f"{kind} {nbytes:,}" for kind, nbytes in plan.bytes_by_kind.items() if nbytes)
        return BudgetError(
            f"the memory budget is {self.options.memory_budget:,} bytes, but the smallest plan needs "
            f"{plan.total_bytes:,} ({parts}). To lower that: {'; '.join(remedies)}",
            plan.total_bytes,
        )

    def fastest(self, budget: int) -> ArenaLayout | None:
        lowering = self.lowered(self.batch, frugal=False)
        self.fastest_at_least = at_least(lowering, self.shares_params)
        if self.fastest_at_least <= budget and (layout := self.layout(lowering)).fits(budget):
            return layout.on_threads(self.threads, budget)
        return None

    def _sliced(self, budget: int, whole: ArenaLayout, thinnest: ArenaLayout) -> ArenaLayout | None:
        """Between those two, and without recomputation, which costs more than further slices do."""
        if not thinnest.fits(budget):
            return None
        per_image = (whole.least_bytes - thinnest.least_bytes) / (whole.micro_batch - thinnest.micro_batch)
        for size in _slice_sizes(self.options)[:-1]:
            likely = thinnest.least_bytes + per_image * (size - thinnest.micro_batch) <= budget
            if likely and (layout := self._draft(size).plain).fits(budget):
                return layout.on_threads(self.threads, budget)
        return None

    def _draft(self, micro_batch: int) -> "_Draft":
        return _Draft(self.lowered(micro_batch, frugal=True), self.shares_params)


def _smaller(first: ArenaLayout, second: ArenaLayout) -> ArenaLayout:
    return second if second.fits(first.plan.total_bytes - 1) else first


class _Draft:
    """One choice of algorithms and micro-batch, and its layouts with more or less recomputation."""

    def __init__(self, lowering: Lowering, shares_params: bool) -> None:
        self.lowering = lowering
        self.plain = ArenaLayout(lowering, shares_params)
        self._lowest_ceiling = 0  # that of `leanest`

    def between_statistics(self) -> "_Draft":
        from copy import copy  # here, to keep start-up short

        from .slicing import in_slices

        vars(self).pop("_recomputers", None)  # its `leanest` is known, and the next draft can reuse their memory
        lowering = copy(self.lowering)
        lowering.timelines = [in_slices(each, lowering.storage.batch) for each in lowering.timelines]
        return _Draft(lowering, self.plain.shares_params)

    @cached_property
    def _recomputers(self) -> "dict[int, Recomputer]":
        """By the timeline's number."""
        from .recomputing import Recomputer  # here, to keep start-up short

        return {
            number: Recomputer(timeline)
            for number, timeline in enumerate(self.lowering.timelines)
            if timeline.keys() & {"accumulate", "backward"}
        }

    @cached_property
    def leanest(self) -> ArenaLayout:
        """It does not depend on the budget, which is what makes `needed_bytes` exact."""
        pools = list(self.plain.pools)
        for number, recomputer in self._recomputers.items():
            self._lowest_ceiling, timeline = recomputer.leanest(self._lowest_ceiling)
            pool = pool_of(timeline)
            if not pools[number].fits(pool.nbytes):
                pools[number] = pool
        return self.plain.with_pools(pools)

    def fitted(self, budget: int, threads: int, spare: int = 0) -> ArenaLayout | None:
        """With the least recomputation that fits, and if it can, leaves those `spare` bytes.

        Since that changes no bit, it makes room for all threads.
        """
        if self.plain.fits(budget - spare):
            return self.plain.on_threads(threads, budget)
        if not self.leanest.fits(budget):
            return None
        room = max(self.plain.room_for_pool(budget - spare, threads), self.leanest.pool_bytes)
        if room == self.leanest.pool_bytes:
            return self.leanest.on_threads(threads, budget)
        pools = [
            next(pool for pool in self._ever_leaner(number, room) if pool.fits(room))
            for number in range(len(self.plain.pools))
        ]
        return self.plain.with_pools(pools).on_threads(threads, budget)

    def _ever_leaner(self, number: int, room: int) -> Iterator[Pool]:
        yield self.plain.pools[number]
        ceiling = room
        while ceiling > self._lowest_ceiling:
            excess = 0
            if timeline := self._recomputers[number].within(ceiling):
                yield (pool := pool_of(timeline))
                excess = pool.nbytes - room
            ceiling -= max(excess // 2, int(LEAST_STEP * room), 1)
        yield self.leanest.pools[number]


def _slice_sizes(options: Options) -> list[int]:
    """From large to small: the micro-batches that cut a batch evenly, down to one image for each layer copy."""
    rows = ceil_div(options.batch, options.copies)
    sizes: list[int] = []
    while (size := sizes[-1] if sizes else rows) > 1:
        sizes.append(ceil_div(rows, ceil_div(rows, size - 1)))
    return [size * options.copies for size in sizes]


def _against_slices(lowering: Lowering) -> str | None:
    """Why micro-batches would change more than the rounding, if they would."""
    if lowering.storage.staged.count:
        return "batch norm would then see one slice"
    if any(level.inspects for level in lowering.levels.values()):
        return "inspected layers would then keep one slice"
    return None


def _can_slice_between_statistics(lowering: Lowering) -> bool:
    is_inspected = any(level.inspects for level in lowering.levels.values())
    return lowering.storage.staged.count > 0 and lowering.storage.batch > 1 and not is_inspected


def _remedies(plan: Plan, lowering: Lowering) -> Iterator[str]:
    options, momenta = lowering.options, len(lowering.storage.momenta)
    if plan.micro_batch > plan.copies and options.micro_batch:
        yield "use a smaller micro_batch (--micro-batch)"
    elif plan.micro_batch > plan.copies and (reason := _against_slices(lowering)):
        yield f"use a smaller max_batch (--batch-size), or set micro_batch ({reason})"
    if any(level.inspects for level in lowering.levels.values()):
        yield "put fewer layers at an inspect level"
    if plan.copies > 1:
        yield "use fewer copies"
    if len({key.rpartition(".")[0] for key in lowering.storage.gradient_of}) > 1:
        yield "freeze layers (Level.INFER, or --freeze)"
    if plan.bytes_by_kind[Kind.OPTIMIZER.value]:
        if not (options.optimizer and options.optimizer._is_narrow):
            yield "give the optimizer precision='bfloat16'"
        yield "use SGD, which keeps less than Adam" if momenta > 1 else "use SGD without momentum"
    if options.dtype == "float64":
        yield "use float32"
    elif not (options.is_narrow or lowering.graph.has_int8) and plan.pool_lower_bound > plan.total_bytes // 4:
        yield "use precision='bfloat16' (--precision)"
    yield "use a smaller input or network"
