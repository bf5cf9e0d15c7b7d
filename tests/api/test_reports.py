"""The tables of `summary`, `profile` and a plan."""

import re

import pytest
from samples import SHAPE, assert_same, batch, everything, plain, trained, trainer

import pytiml as tm

X, Y = batch()


def rows_of(table):
    """Each row's cells, by its first."""
    rows = (re.split(r" {2,}", line) for line in table.splitlines() if not line.startswith("-"))
    return {first: rest for first, *rest in rows}


def number(cell):
    return float(cell.replace(",", ""))


def test_the_summary_has_each_layers_shape_level_parameters_and_flops():
    net = trainer(plain, levels={"conv2": tm.Level.INFER})
    layers, memory = net.summary().split("\n\n")
    rows = rows_of(layers)
    assert list(rows) == ["layer", "input", *(layer.name for layer in net.layers), "total"]
    for name, described, parameters, flops in [
        ("conv1", ["Conv", "(6, 8, 8)", "TRAIN"], 6 * 27 + 6, 2 * 27 * 6 * 8 * 8),
        ("conv2", ["Conv", "(5, 2, 2)", "INFER"], 5 * 54 + 5, 2 * 54 * 5 * 2 * 2),
        ("head", ["Linear", "(4,)", "TRAIN"], 4 * 20 + 4, 2 * 20 * 4),
    ]:
        assert rows[name][:3] == described
        assert (number(rows[name][3]), number(rows[name][5])) == (parameters, flops)
    for column in (-3, -2, -1):
        assert number(rows["total"][column]) == sum(number(rows[layer.name][column]) for layer in net.layers)
    assert memory == str(net.plan)


def test_a_layers_own_bytes_are_those_that_its_level_adds():
    net = tm.CNN(plain(), SHAPE, max_batch=10, copies=2, levels={"relu1": tm.Level.INFER_INSPECT})
    rows = rows_of(net.summary())
    assert (number(rows["relu1"][4]), number(rows["tanh1"][4])) == (10 * 6 * 8 * 8 * 4, 0)


def test_a_printed_plan_adds_up_to_its_total():
    plan = trainer().plan
    _, *parts, total = (cells[0] for cells in rows_of(str(plan)).values())
    assert sum(map(number, parts)) == number(total) == plan.total_bytes


@pytest.mark.parametrize("labels", [None, Y], ids=["inference", "training"])
def test_the_profile_has_a_time_for_each_layer(labels):
    net = trainer()
    rows = rows_of(net.profile(X, labels))
    del rows["layer"]
    total = number(rows.pop("total")[0])
    assert rows.keys() >= {layer.name for layer in net.layers}
    assert ("(loss)" in rows) == (labels is not None)
    assert sum(number(cells[0]) for cells in rows.values()) == pytest.approx(total, rel=1e-3)  # four digits each


@pytest.mark.parametrize("copies", [1, 2])
def test_profiling_leaves_no_trace_in_training(copies):
    net, twin = trained(copies=copies), trained(copies=copies)
    net.profile(X)
    net.profile(X[:3], Y[:3])
    assert net.train_step(X, Y) == twin.train_step(X, Y)
    assert_same(everything(net), everything(twin))


def test_profiling_a_step_needs_a_layer_that_trains():
    with pytest.raises(ValueError, match="no layer trains"):
        tm.CNN(plain(), SHAPE, max_batch=6).profile(X, Y)
