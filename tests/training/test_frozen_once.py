"""Frozen layers run once for each image, and that changes no bit."""

import numpy as np
import pytest
from picture_files import write_classes
from samples import assert_same, batch, everything, least_budget, timeless

import pytiml as tm
from pytiml._files import pictures
from pytiml._runtime.fitting import cut, shelf
from pytiml._training import frozen

SHAPE = (3, 16, 16)
BODY = [
    *(tm.Conv(32, 3, padding=1), tm.BatchNorm(), tm.ReLU(name="stem"), tm.Dropout(0.2)),
    *(tm.Conv(32, 3, padding=1, name="inner"), tm.Add(inputs=["stem", "inner"], name="block")),
    *(tm.Conv(8, 3, 2, name="late"), tm.BatchNorm(name="late.norm"), tm.ReLU(), tm.GlobalAvgPool()),
    *(tm.Dropout(0.1, name="head.drop"), tm.Linear(4, name="head")),
]
DATA, VALIDATION = batch(21, 0, SHAPE), batch(9, 1, SHAPE)


def tuner(trains="head*", **options):
    levels = {"level": tm.Level.INFER, "levels": dict.fromkeys(trains.split(), tm.Level.TRAIN)}
    return tm.CNN(BODY, SHAPE, **{"max_batch": 8, "optimizer": tm.AdamW(0.01)} | levels | options)


@pytest.fixture
def runs(monkeypatch):
    """The number of images in each run of the frozen layers alone."""
    counts, rows_for = [], cut.Cut.rows_for
    monkeypatch.setattr(cut.Cut, "rows_for", lambda self, x: counts.append(len(x)) or rows_for(self, x))
    monkeypatch.setattr(cut, "LEAST_FLOPS", 1)
    return counts


def assert_as_without(make, data=DATA, validation=VALIDATION, on_epoch=lambda net: None, **arguments):
    results = []
    for cache in (None, False):
        net = make()
        callback = on_epoch(net)
        history = tm.fit(net, data, 4, validation=validation, cache=cache, on_epoch=callback, **arguments)
        results.append(everything(net) | {"history": str(timeless(history))})
    assert_same(*results)


def cross_entropy(scores, labels):
    chances = np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
    return -np.log(chances[range(len(labels)), labels]).mean(), (chances - np.eye(4)[labels]) / len(labels)


@pytest.mark.parametrize(
    "options",
    [
        *({"trains": each} for each in ("head", "head*", "head late*", "head late.norm", "head inner")),
        *({"copies": 3}, {"micro_batch": 3}, {"precision": "bfloat16"}, {"dtype": "float64"}),
        *({"loss": cross_entropy}, {"loss": tm.CrossEntropy() + tm.Focal()}),
    ],
    ids=lambda options: next(f"{name}={getattr(each, '__name__', each)}" for name, each in options.items()),
)
def test_each_image_passes_them_once_and_the_bits_are_the_same(options, runs):
    assert_as_without(lambda: tuner(**options), average=0.9, keep_best=True, balance="loss" not in options)
    assert sum(runs) == 21 + 9


def test_an_int8_backbone_runs_once(runs):
    small = tm.quantize(tuner(), DATA[0], keep="head*")
    assert_as_without(lambda: small.copy(share_params=False, max_batch=8, optimizer=tm.SGD(0.1), seed=0))
    assert sum(runs) == 21 + 9


def test_what_a_budget_has_no_room_for_goes_to_disk(runs, monkeypatch):
    places, init = [], shelf.Shelf.__init__
    monkeypatch.setattr(shelf.Shelf, "__init__", lambda *a, **k: places.append(k["in_memory"]) or init(*a, **k))
    options = tuner("head late*")._options.as_dict()
    budget = least_budget(BODY, SHAPE, **options | {"micro_batch": 8, "memory_budget": None})
    assert_as_without(lambda: tuner("head late*", memory_budget=budget, micro_batch=8), keep_best=True)
    assert sum(runs) == 21 + 9 and places.count(False) == len(places) == 4


def test_a_full_disk_only_costs_time(runs, monkeypatch):
    def write(self, offset, values, real=shelf.Shelf.write):
        if len(runs) > 1:
            raise OSError("no space left")
        real(self, offset, values)

    monkeypatch.setattr(frozen, "WITHOUT_BUDGET", 0)
    monkeypatch.setattr(shelf.Shelf, "write", write)
    assert_as_without(tuner)
    assert sum(runs) == 4 * 30 - 3 * 8


def test_they_run_again_when_their_parameters_or_the_arrays_change(runs):
    x = DATA[0].copy()

    def changing(net):
        x[...] = DATA[0]

        def change(figures):
            if figures["epoch"] == 1:
                net.set_params({"inner.bias": np.ones(32)}, strict=False)
            if figures["epoch"] == 2:
                x[-1, -1, -1, -1] += 1

        return change

    assert_as_without(tuner, (x, DATA[1]), on_epoch=changing)
    assert sum(runs) == 3 * 21 + 2 * 9


def test_what_may_differ_between_epochs_is_not_kept(runs):
    items = list(zip(*DATA, strict=True))
    tm.fit(tuner(), items, 3)
    tm.fit(tuner(), DATA, 3, augment=tm.Augment())
    tm.fit(tuner("*"), DATA, 3)
    tm.fit(tuner(level=tm.Level.INFER_INSPECT), DATA, 3)
    assert runs == []
    tm.fit(tuner(), items, 3, cache=True)
    assert sum(runs) == 21


def test_pictures_are_decoded_once(tmp_path, monkeypatch):
    data, reads, read = tm.datasets.load(write_classes(tmp_path)), [], pictures.read
    monkeypatch.setattr(pictures, "read", lambda path, *rest: reads.append(path) or read(path, *rest))
    tm.fit(tuner(), data, 5, validation=0.2)
    assert sorted(reads) == sorted(data.paths)
