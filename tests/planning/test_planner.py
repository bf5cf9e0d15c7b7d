"""Buffers that are in use at the same time never share memory."""

from itertools import combinations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import NETWORKS
from samples import SHAPE, every_layer, least_budget

import pytiml as tm
from pytiml._base.shape import ALIGNMENT
from pytiml._ir.buffers import Kind
from pytiml._model.graph import Graph
from pytiml._model.options import Options
from pytiml._planning import layout as layouts
from pytiml._planning.budget import lay_out
from pytiml._planning.planner import Request, peak, place

TIMELINES = [("predict", "measure"), ("accumulate",), ("forward", "backward"), ("check", "update"), ("refresh",)]

requests = st.lists(
    st.builds(
        lambda blocks, first, length: Request(ALIGNMENT * blocks, first, first + length),
        *(st.integers(0, 12), st.integers(0, 15), st.integers(0, 6)),
    ),
    max_size=25,
)


def overlap(first, second):
    return max(first.start, second.start) < min(first.stop, second.stop)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(requests)
def test_random_requests_are_aligned_and_never_overlap(requests):
    offsets = place(requests)
    memory = [range(offset, offset + request.size) for offset, request in zip(offsets, requests, strict=True)]
    time = [range(request.first, request.last + 1) for request in requests]
    for i, j in combinations(range(len(requests)), 2):
        assert not (overlap(memory[i], memory[j]) and overlap(time[i], time[j]))
    assert all(offset >= 0 and offset % ALIGNMENT == 0 for offset in offsets)
    in_use = [sum(each.size for each in requests if each.first <= step <= each.last) for step in range(22)]
    assert peak(requests) == max(in_use)


def test_memory_is_reused_from_the_step_after_its_last_use():
    assert place([Request(64, 0, 1), Request(64, 1, 2), Request(64, 2, 3)]) == [0, 64, 0]


def test_a_gap_that_fits_exactly_is_filled():
    assert place([Request(128, 0, 0), Request(128, 0, 1), Request(128, 1, 1)]) == [0, 128, 0]


def test_another_order_is_tried_where_largest_first_wastes_memory():
    requests = [Request(192, 0, 0), Request(128, 0, 1), Request(128, 1, 2), Request(192, 2, 2)]
    ends = [offset + request.size for offset, request in zip(place(requests), requests, strict=True)]
    assert max(ends) < 448  # which largest first takes


def test_gaps_follow_every_buffer_and_every_workers_scratch(monkeypatch):
    monkeypatch.setattr(layouts, "GAP", 100)
    layout = lay_out(Graph(every_layer(), SHAPE), Options.parse({"max_batch": 4, "optimizer": tm.Adam(), "threads": 2}))
    pool = layout.main_pool
    spans = {buffer: range(1 << 30) for buffer in layout.owned}
    spans |= {buffer: range(first, last + 1) for buffer, (_, first, last) in pool.requests.items()}
    guarded = {buffer: range(extent(layout, buffer).start, extent(layout, buffer).stop + 100) for buffer in spans}
    for one, other in combinations(spans, 2):
        assert not (overlap(spans[one], spans[other]) and overlap(guarded[one], guarded[other]))
    assert max(each.stop for each in guarded.values()) <= layout.plan.arena_bytes
    assert layout.scratch_bytes >= 100 + max(op.scratch_bytes for op in layout.programs["accumulate"].ops)
    assert sum(layout.plan.bytes_by_kind.values()) == layout.plan.total_bytes


def steps_of(layout, timeline):
    """The reads and writes of each step, Python's at the ports included."""
    for program in (layout.programs[name] for name in timeline if name in layout.programs):
        yield [], [port.buffer for port in program.inputs]
        yield from ((op.inputs(), op.outputs()) for op in program.ops)
        yield [port.buffer for port in program.outputs], []


def extent(layout, buffer, copy=0):
    return range(layout.offset(buffer, copy), layout.offset(buffer, copy) + buffer.nbytes)


LAYOUTS = {
    **{name: (each.layers, each.input_shape, {}) for name, each in NETWORKS.items()},
    "every layer": (every_layer, SHAPE, {"input_grad": True, "outputs": ["head", "trunk", "coarse"]}),
    "recomputed": (every_layer, SHAPE, {"input_grad": True, "memory_budget": "least"}),
    "deep and recomputed": (NETWORKS["resnet18"].layers, (3, 64, 64), {"memory_budget": "least", "copies": 2}),
    "mixed levels": (every_layer, SHAPE, {"copies": 3, "levels": {"conv*": 1, "*2": 3, "pool": 2, "body": 1}}),
}


@pytest.mark.parametrize(("layers", "shape", "options"), LAYOUTS.values(), ids=LAYOUTS)
def test_in_a_real_layout_nothing_is_overwritten_before_its_last_read(layers, shape, options):
    # This replays the programs, so it trusts neither the planner's lifetimes nor the work done in place.
    options = {"max_batch": 5, "optimizer": tm.Adam(), **options}
    if options.get("memory_budget") == "least":
        options["memory_budget"] = least_budget(layers(), shape, **options)
    layout = lay_out(Graph(layers(), shape), Options.parse(options))
    assert bool(layout.plan.recomputed) == ("memory_budget" in options)
    pool = range(layout.copies_offset + layout.pool_offset, layout.copies_offset + layout.copy_bytes)
    for timeline in TIMELINES:
        intact = {}
        for reads, writes in steps_of(layout, timeline):
            for buffer in (buffer for buffer in reads if buffer.pooled and buffer not in intact):  # or it is in slices
                kin = [held for other, held in intact.items() if other.root is buffer.root]
                wanted = extent(layout, buffer)
                shared = (range(max(wanted.start, held.start), min(wanted.stop, held.stop)) for held in kin)
                assert sum(map(len, shared)) == len(wanted) and (len(kin) > 1 or len(kin[0]) > len(wanted))
            for buffer in (buffer for buffer in writes if buffer.pooled):
                written = extent(layout, buffer)
                assert pool.start <= written.start <= written.stop <= pool.stop
                intact = {other: held for other, held in intact.items() if not overlap(held, written)}
                intact[buffer] = written

    for op in (op for program in layout.programs.values() for op in program.ops):
        for written, other in product(op.outputs(), op.buffers()):
            if written.pooled and other.pooled:
                ours, theirs = extent(layout, written), extent(layout, other)
                in_place = written is op.y and ours == theirs and other.root is written.root
                assert written is other or in_place or not overlap(ours, theirs), (op.layer, op.kernel)
        assert set(op.inputs()).isdisjoint(op.outputs())

    copies = range(layout.plan.copies)
    lasting = [range(layout.scratch_offset, layout.copies_offset)]
    lasting += [range(pool.start + copy * layout.copy_bytes, pool.stop + copy * layout.copy_bytes) for copy in copies]
    for buffer in layout.owned:
        once = buffer.kind in (Kind.OPTIMIZER, Kind.TABLES)
        lasting += [extent(layout, buffer, copy) for copy in copies[: 1 if once else None]]
    assert not any(overlap(*pair) for pair in combinations(lasting, 2))
    assert all(each.start % ALIGNMENT == 0 and each.stop <= layout.plan.arena_bytes for each in lasting)
