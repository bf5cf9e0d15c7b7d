"""Every size up to `max_input_shape` has a layout in the arena, under any budget that the largest has one in."""

from contextlib import suppress
from itertools import product

import numpy as np
import pytest
from numerics import Random
from random_graphs import ExtendedGraph, RandomGraph
from samples import assert_close, assert_same, least_budget

import pytiml as tm
from pytiml._model.graph import Graph
from pytiml._model.options import Options
from pytiml._planning import sizes
from pytiml._planning.budget import lay_out
from pytiml._planning.layout import RESERVE

TRAINING = {"max_batch": 4, "optimizer": tm.SGD(0.05, momentum=0.9), "loss": tm.MSE()}


def deep(norm=True):
    return [tm.Conv(16, 3, padding=1), *[tm.BatchNorm()] * norm, tm.SiLU(), tm.MaxPool(3, 1, 1)] * 3


def sweep(layers, largest, shapes, **options):
    """Plans those of the shapes that the layers take under the tightest budget, and counts them."""
    options |= {"max_input_shape": largest, "threads": 2}
    needed = least_budget(layers, None, **options)
    graph = Graph(layers, largest)
    top, graphs = lay_out(graph, Options.parse(options | {"memory_budget": needed})), []
    assert top.plan.total_bytes == needed
    for shape in shapes:
        with suppress(ValueError):
            graphs.append(graph.varied(shape, None)[0])
    for each in graphs:
        layout = sizes.lay_out_smaller(each, top)
        assert layout.plan.total_bytes <= needed
        assert (layout.tables_offset, layout.micro_batch) == (top.tables_offset, top.micro_batch)
    return len(graphs)


def all_shapes(largest):
    if isinstance(largest, dict):  # the inputs shrink together
        return [
            [tuple(map(min, each, (*shape, *each))) for each in largest.values()]
            for shape in all_shapes(largest["input"])
        ]
    return list(product(largest[:1], *(range(1, size + 1) for size in largest[1:])))


@pytest.mark.parametrize("kind", [RandomGraph, ExtendedGraph])
def test_all_sizes_of_random_graphs(kind):
    planned = 0
    for number in range(8):
        graph = kind(Random("sizes", number))
        options = graph.options() | TRAINING
        planned += sweep(graph.layers, graph.input_shape, all_shapes(graph.input_shape), **options)
    assert planned > 15


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2"])
def test_sizes_of_real_networks_just_below_the_largest(name):
    layers = getattr(tm.models, name)(input_shape=(3, 32, 32)).layers
    assert sweep(layers, (3, 113, 113), [(3, 112, 112), (3, 113, 96), (3, 1, 1)]) == 3


def test_a_size_that_would_keep_its_filters_makes_them_in_each_pass_with_the_same_bits(monkeypatch):
    layers, shape = [tm.Conv(128, 3, padding=1, algorithm="winograd")] * 4, (128, 8, 8)
    alone, net = tm.CNN(layers, shape, threads=1), tm.CNN(layers, max_input_shape=(128, 9, 9), threads=1)
    monkeypatch.setattr(net._engine.arena.largest, "allowance", alone.plan.total_bytes - 1)
    assert_same(net.predict(x := Random().values(1, *shape)), alone.predict(x))
    assert not net._engine.layout.storage.frugal
    assert net._engine.layout.plan.bytes_by_kind["tables"] < alone.plan.bytes_by_kind["tables"] / 10


def test_winograd_is_the_last_thing_to_be_given_up(monkeypatch):
    layers, shape = [tm.Conv(64, 3, padding=1, algorithm="winograd")], (64, 4, 4)
    lean = least_budget([tm.Conv(64, 3, padding=1, algorithm="direct")], shape)
    assert lean < least_budget(layers, shape)
    net, x = tm.CNN(layers, max_input_shape=(64, 5, 5), threads=1), Random().values(1, *shape)
    monkeypatch.setattr(net._engine.arena.largest, "allowance", lean - 1)
    with pytest.raises(ValueError, match=rf"cannot take the shape \(64, 4, 4\): it needs {lean:,} bytes there"):
        net.predict(x)
    monkeypatch.setattr(net._engine.arena.largest, "allowance", lean)
    assert_close(net.predict(x), tm.CNN(layers, shape).predict(x), 1e-4)


@pytest.mark.parametrize("layers", [deep(), deep(norm=False)], ids=["recomputed", "sliced"])
def test_needed_bytes_is_exact_and_results_stay_within_rounding(layers):
    options = TRAINING | {"max_input_shape": (16, 24, 24), "dtype": "float64", "threads": 1}
    free, needed = tm.CNN(layers, **options), least_budget(layers, None, **options)
    with pytest.raises(tm.BudgetError, match=RESERVE):
        tm.plan(layers, **options, memory_budget=needed - 1)
    for budget in np.linspace(needed + 1, free.plan.total_bytes + 1, 5, dtype=int):
        assert tm.plan(layers, **options, memory_budget=budget).total_bytes <= budget
    net = tm.CNN(layers, **options, memory_budget=needed)
    assert net.plan.recomputed
    for size in (23, 5, 24):
        x, y = Random(size).values(2, 4, 16, size, 24)
        assert_close(net.train_step(x, y), free.train_step(x, y))
    assert_close(net.get_params(), free.get_params())


@pytest.mark.parametrize("is_tight", [False, True])
def test_threads_change_no_bit_at_any_size(is_tight):
    layers, options = [tm.Conv(64, 3, padding=1), tm.ReLU()] * 2, {"max_input_shape": (64, 30, 30)}
    options["memory_budget"] = least_budget(layers, None, **options) + 99_999 if is_tight else None
    one, four = (tm.CNN(layers, **options, threads=threads) for threads in (1, 4))
    for size in (30, 28, 24, 14):
        x = Random(size).values(1, 64, size, size)
        assert_same(four.predict(x), one.predict(x))
