"""A network takes the memory of its plan when it is built, takes no more, and gives it back."""

import gc
import sys
import tracemalloc
import weakref
from contextlib import contextmanager

import numpy as np
import pytest
from networks import NETWORKS
from samples import SHAPE, assert_same, batch, every_layer, everything, per_pixel, plain, stateful, trainer

import pytiml as tm
from pytiml import Level

BOOKKEEPING = 1024  # bytes of arrays outside the plan: alignment, and a row count per layer
SMALL_OBJECTS = 8192  # bytes that a call may take for its Python frames, views and slices


@contextmanager
def tracing():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


def peak_bytes(call):
    with tracing():
        call()
        return tracemalloc.get_traced_memory()[1]


def array_bytes():
    return sum(trace.size for trace in tracemalloc.take_snapshot().traces if trace.domain == np.lib.tracemalloc_domain)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_batch": 5, "level": Level.INFER_INSPECT, "dtype": "float64"},
        {"max_batch": 7, "optimizer": tm.Adam(), "copies": 3, "threads": 3, "levels": {"conv*": 1}},
    ],
    ids=["inference", "inspection", "training"],
)
def test_a_build_allocates_what_the_plan_says(options):
    plan = tm.plan(stateful(), SHAPE, **options)
    with tracing():
        net = tm.CNN(stateful(), SHAPE, **options)
        allocated = array_bytes()
    assert net.plan == plan
    assert (net._engine.block.memory.nbytes, net._engine.arena.memory.nbytes) == (plan.param_bytes, plan.arena_bytes)
    assert plan.total_bytes <= allocated <= plan.total_bytes + BOOKKEEPING
    assert sum(plan.bytes_by_kind.values()) == plan.total_bytes


def test_planning_allocates_nothing_of_the_plan():
    layers = [tm.Conv(512, 3), tm.BatchNorm(), tm.MaxPool(2), tm.Conv(512, 3, bias="unshared"), tm.Linear(1000)]
    arguments, options = (layers, (3, 1024, 1024)), {"max_batch": 256, "optimizer": tm.Adam()}
    assert tm.plan(*arguments, **options).total_bytes > 1e12
    assert peak_bytes(lambda: tm.plan(*arguments, **options)) < 1e6


def test_a_plan_beyond_the_machine_raises_instead_of_swapping():
    with pytest.raises(MemoryError, match="this machine has"):
        tm.CNN([tm.Tanh()], (64, 4096, 4096), max_batch=1 << 20)


def test_a_sharing_copys_plan_leaves_out_the_parameters():
    net = trainer()
    assert net.copy(share_params=False).plan == net.plan
    assert net.copy(share_params=True).plan.total_bytes == net.plan.arena_bytes


def test_the_plan_counts_every_layer_copy_but_one_optimizer_state():
    one, three = (
        tm.plan(stateful(), SHAPE, max_batch=4 * copies, copies=copies, optimizer=tm.Adam(), level=1).bytes_by_kind
        for copies in (1, 3)
    )
    assert {kind for kind in one if three[kind] == 3 * one[kind]} == {"gradients", "owned maps", "pooled maps"}
    assert three["parameters"] == one["parameters"]
    assert three["optimizer state"] == one["optimizer state"]


def test_pooling_and_freezing_save_memory():
    def total(level, **options):
        return tm.plan(every_layer(), SHAPE, max_batch=32, level=level, **options).total_bytes

    assert total(Level.INFER) < total(Level.INFER_INSPECT) < total(Level.TRAIN_INSPECT)
    assert total(Level.INFER, levels={"head": Level.TRAIN}) < total(Level.TRAIN) < total(Level.TRAIN_INSPECT)


def test_the_pool_of_a_chain_does_not_grow_with_its_depth():
    shallow, deep = (tm.plan([tm.Conv(16, 3, padding=1), tm.ReLU()] * depth, (16, 32, 32)) for depth in (3, 30))
    assert deep.bytes_by_kind["pooled maps"] == shallow.bytes_by_kind["pooled maps"] == 2 * 16 * 32 * 32 * 4


@pytest.mark.parametrize("name", ["lenet", "segnet", "resnet18"])
def test_the_pool_is_near_its_lower_bound(name):
    layers, shape, size = NETWORKS[name]
    plan = tm.plan(layers(), shape, max_batch=size, optimizer=tm.SGD(0.1))
    assert plan.pool_lower_bound <= plan.bytes_by_kind["pooled maps"] <= 1.25 * plan.pool_lower_bound


@pytest.mark.parametrize("name", NETWORKS)
def test_the_pool_of_a_prediction_is_within_five_percent_of_its_lower_bound(name):
    plan = tm.plan(NETWORKS[name].layers(), NETWORKS[name].input_shape)
    assert plan.pool_lower_bound <= plan.bytes_by_kind["pooled maps"] <= 1.05 * plan.pool_lower_bound


class TestOneLargeParameter:
    """It takes 4 MB, nearly all of the network, so a second copy of it would show."""

    SPARE = 1_000_000
    OPTIONS = {"max_batch": 1, "optimizer": tm.SGD(0.1, momentum=0.9), "threads": 1}

    @pytest.fixture(params=[(16, 1 << 16), (1 << 10, 1 << 10)], ids=["long rows", "square"])
    def net(self, request):
        features, inputs = request.param
        return tm.CNN([tm.Linear(features)], (inputs,), **self.OPTIONS)

    def test_building_and_cloning(self, net):
        most = net.plan.total_bytes + self.SPARE
        assert peak_bytes(lambda: tm.CNN(net.layers, net.input_shape, **self.OPTIONS)) < most
        assert peak_bytes(lambda: net.copy(share_params=False)) < most

    def test_saving_and_loading_a_checkpoint(self, net, tmp_path):
        net.train_step(*batch(1, shape=net.input_shape))
        trainer().save(tmp_path / "run")  # so that what it imports is there
        assert peak_bytes(lambda: net.save(tmp_path / "run", state=True)) < self.SPARE
        assert peak_bytes(lambda: tm.load(tmp_path / "run", threads=1)) < net.plan.total_bytes + self.SPARE
        assert_same(everything(tm.load(tmp_path / "run")), everything(net))


def test_a_checkpoint_takes_inspected_maps_an_image_at_a_time(tmp_path):
    net = tm.CNN([tm.ReLU()], (16, 32, 32), max_batch=64, level=Level.INFER_INSPECT)
    net.save(tmp_path / "run", state=True)
    net.predict(np.ones((64, 16, 32, 32)))
    assert peak_bytes(lambda: net.save(tmp_path / "run", state=True)) < net.plan.bytes_by_kind["owned maps"] / 4


def test_fit_makes_no_copy_of_a_data_set_of_bytes():
    shape = (3, 64, 64)
    net, x, y = trainer(plain, shape), np.ones((240, *shape), np.uint8), np.ones(240, np.uint8)
    tm.fit(net, (x[:1], y[:1]), 1, augment=tm.Augment())
    assert peak_bytes(lambda: tm.fit(net, (x, y), 1, validation=(x, y), augment=tm.Augment())) < x.nbytes / 4


class TestAfterTheBuild:
    """Inputs, labels, outputs and class weights are each much larger than SMALL_OBJECTS, so a copy would show."""

    @pytest.mark.parametrize("given", ["float32", "uint8", "float64"])
    @pytest.mark.parametrize(("copies", "micro_batch"), [(1, None), (2, None), (1, 4)])
    def test_steps_and_predictions_allocate_no_arrays(self, given, copies, micro_batch):
        shape = (3, 64, 64)
        net = trainer(per_pixel, shape, optimizer=tm.AdamW(clip_norm=1), copies=copies, micro_batch=micro_batch)
        x, y = np.ones((13, *shape), given), np.ones((6, 64, 64), given)
        out = np.empty((13, *net["head"].shape), np.float32)
        assert peak_bytes(lambda: net.train_step(x[:6], y)) < SMALL_OBJECTS
        assert peak_bytes(lambda: net.predict(x, out=out)) < SMALL_OBJECTS

    @pytest.mark.parametrize(
        "loss",
        [tm.CrossEntropy(class_weights=[2] * 10_000), tm.MSE(), tm.BinaryCrossEntropy([2] * 10_000)],
        ids=lambda loss: type(loss).__name__,
    )
    def test_a_loss_allocates_no_arrays(self, loss):
        net = trainer(lambda: [tm.Linear(10_000)], (2,), loss=loss)
        x, y = np.ones((6, 2)), np.ones(6 if isinstance(loss, tm.CrossEntropy) else (6, 10_000))
        assert peak_bytes(lambda: net.train_step(x, y)) < SMALL_OBJECTS

    def test_no_python_runs_per_layer(self):
        x, y = batch()

        def python_calls(depth):
            block = [tm.Conv(4, 3, padding=1), tm.BatchNorm(), tm.ReLU(), tm.Dropout()]
            net, events = trainer(lambda: [*block * depth, tm.Linear(4)], levels={"*2": 1, "*3": 3}), []
            net.train_step(x, y)
            with no_collector():  # which could run other objects' finalizers
                sys.setprofile(lambda frame, event, argument: events.append(event))
                try:
                    net.train_step(x, y)
                    net.predict(x)
                finally:
                    sys.setprofile(None)
            return len(events)

        assert python_calls(12) == python_calls(3)


@contextmanager
def no_collector():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def memory_of(net):
    return [weakref.ref(owner.memory.base) for owner in (net._engine.arena, net._engine.block)]


def test_deleting_a_used_network_frees_its_memory_at_once(tmp_path):
    x, y = batch()
    with no_collector():
        net = trainer(copies=2, level=Level.TRAIN_INSPECT)
        tm.fit(net, (x, y), 1, validation=(x, y), checkpoint=tmp_path / "run")
        net.write_state(bytearray(net.state_nbytes))
        net.profile(x, y)
        net.copies[1].forward(x[:1])
        loaded = tm.load(tmp_path / "run")
        memory = memory_of(net) + memory_of(loaded)
        del net, loaded
        assert all(reference() is None for reference in memory)


def test_a_sharing_copy_keeps_the_parameters_alive_and_nothing_else():
    with no_collector():
        net = trainer(plain)
        copy = net.copy(share_params=True)
        arena, params = memory_of(net)
        del net
        assert arena() is None
        assert params() is not None
        del copy
        assert params() is None
