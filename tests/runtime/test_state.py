"""Which buffers a layer owns, and how they move between networks and in and out of memory."""

import mmap
from functools import cache

import numpy as np
import pytest
from samples import (
    CLASSES,
    SHAPE,
    assert_close,
    assert_same,
    batch,
    differing,
    everything,
    plain,
    state_of,
    stateful,
    trained,
    trainer,
)

import pytiml as tm
from pytiml import Level
from pytiml._machine import builds

X, Y = batch()
NAMES = [layer.name for layer in tm.CNN(stateful(), SHAPE).layers]
PARAMS = [
    "conv1.weight",
    *(f"{name}.{each}" for name in ("batchnorm1", "conv2", "head") for each in ("weight", "bias")),
]

MAPS = {f"{name}.feature_map" for name in NAMES}
MAPS |= {"maxpool1.max_index", "dropout1.mask", "conv2.prev_feature_map_reshape"}
DELTAS = {f"{name}.delta" for name in NAMES}
GRADIENTS = {f"{key}_grad_accum" for key in PARAMS} | {"batchnorm1.staged_statistics"}
MOMENTA, SQUARES = ({f"{key}_{suffix}" for key in PARAMS} for suffix in ("inc", "sq_avg"))
OWNED = {
    Level.TRAIN_INSPECT: MAPS | DELTAS | GRADIENTS | MOMENTA,
    Level.INFER_INSPECT: MAPS,
    Level.INFER: set(),
    Level.TRAIN: GRADIENTS | MOMENTA,
}


def used(level, seed, rows, **options):
    """A network in which every buffer holds something, and something else for another seed."""
    net, (x, y) = trainer(level=level, seed=seed, **options), batch(rows, seed)
    if level.trains:
        net.train_step(x, y)
        net.accumulate(x, y)
    else:
        net.predict(x)
    return net


source_at = cache(lambda level: used(level, seed=1, rows=4))


class TestOwnedBuffers:
    @pytest.mark.parametrize("level", Level)
    def test_the_level_decides_them(self, level):
        assert state_of(source_at(level)).keys() == OWNED[level]

    @pytest.mark.parametrize(
        ("optimizer", "momenta"), [(None, set()), (tm.SGD(0.1), set()), (tm.Adam(), MOMENTA | SQUARES)]
    )
    def test_the_optimizer_adds_only_those_it_needs(self, optimizer, momenta):
        assert state_of(trainer(level=Level.TRAIN, optimizer=optimizer)).keys() == GRADIENTS | momenta

    @pytest.mark.parametrize("copies", [1, 3])
    def test_they_hold_the_last_pass_in_the_public_layout(self, copies, dtype):
        net = trainer(level=Level.TRAIN_INSPECT, copies=copies, dtype=dtype)
        net.accumulate(*batch(seed=1))  # its last two rows must not show
        dy = np.arange(4 * CLASSES, dtype=dtype).reshape(4, CLASSES)
        scores = net.forward(X[:4])
        net.backward(dy)
        state = state_of(net)
        for key in (MAPS | DELTAS) - {"conv2.prev_feature_map_reshape"}:
            assert state[key].shape == (6, *net[key.partition(".")[0]].shape)
            assert not state[key][4:].any(), key
        maps = {name: state[f"{name}.feature_map"][:4] for name in NAMES}

        assert_same(maps["head"], scores)
        assert_same(state["head.delta"][:4], dy)
        assert_close(maps["relu1"], np.maximum(maps["batchnorm1"], 0), tolerance=0)
        winners = state["maxpool1.max_index"][:4].reshape(4, 6, 16)
        assert_same(np.take_along_axis(maps["relu1"].reshape(4, 6, 64), winners, 2), maps["maxpool1"].reshape(4, 6, 16))
        assert_close(maps["dropout1"], maps["maxpool1"] * state["dropout1.mask"][:4] / 0.75, tolerance=1e-6)
        assert_same(state["head.weight_grad_accum"], net.get_grads()["head.weight"])
        patches = np.lib.stride_tricks.sliding_window_view(maps["dropout1"][-1], (3, 3), axis=(1, 2))
        assert_same(state["conv2.prev_feature_map_reshape"], patches.transpose(0, 3, 4, 1, 2).reshape(54, 4))

    def test_the_first_momentum_is_the_gradient(self):
        net = trainer()
        net.accumulate(X, Y)
        gradients = net.get_grads()
        net.update()
        assert_close({key: state_of(net)[f"{key}_inc"] for key in PARAMS}, gradients, tolerance=0)


MISMATCHES = {
    "max_batch: 5, expected 6": {"max_batch": 5},
    "dtype: float64, expected float32": {"dtype": "float64"},
    "shape": {"shape": (3, 10, 10)},
    "different layers: batchnorm1, dropout1": {"layers": plain},
    # Only the last layer differs in these, so a check made on the way would come too late.
    r"shape: \(5,\), expected \(4,\)": {"layers": lambda: [*stateful()[:-1], tm.Linear(5, name="head")]},
    "kind: Conv, expected Linear": {"layers": lambda: [*stateful()[:-1], tm.Conv(CLASSES, 2, name="head")]},
}


class TestReadStateFrom:
    @pytest.mark.parametrize("source_level", Level, ids=lambda level: f"from {level.name}")
    @pytest.mark.parametrize("level", Level, ids=lambda level: f"to {level.name}")
    def test_exactly_the_buffers_that_both_own_move(self, level, source_level):
        net, source = used(level, seed=2, rows=6), source_at(source_level)
        before, offered = everything(net), everything(source)
        common = OWNED[level] & OWNED[source_level]
        assert sorted(net.read_state_from(source)) == sorted(common)
        assert differing(everything(net), before) - {"step"} == common
        assert_same(everything(net), before | {key: offered[key] for key in (*common, "step")})
        assert_same(everything(source), offered)

    def test_a_layer_reads_only_its_own(self):
        net, source = used(Level.TRAIN_INSPECT, seed=2, rows=6), source_at(Level.INFER_INSPECT)
        before = everything(net)
        assert sorted(net["maxpool1"].read_state_from(source["maxpool1"])) == ["feature_map", "max_index"]
        moved = {f"maxpool1.{key}": values for key, values in source["maxpool1"].state.items()}
        assert_same(everything(net), before | moved)

    def test_a_layer_reads_its_like_in_the_same_network(self):
        net = tm.CNN([tm.Tanh(), tm.Tanh()], SHAPE, max_batch=6, level=Level.INFER_INSPECT)
        net.predict(X)
        expected = net["tanh1"].state
        net["tanh2"].read_state_from(net["tanh1"])
        assert_same(net["tanh2"].state, expected)

    @pytest.mark.parametrize(("ours", "theirs"), [(1, 3), (3, 1), (2, 3), (4, 4)])
    def test_the_number_of_layer_copies_may_differ(self, ours, theirs):
        net = used(Level.TRAIN_INSPECT, seed=2, rows=2, copies=ours)
        source = used(Level.TRAIN_INSPECT, seed=1, rows=5, copies=theirs)
        net.read_state_from(source)
        assert_same(state_of(net), state_of(source))

    def test_a_clone_with_the_state_trains_on_like_the_original(self):
        net = trained(plain, optimizer=tm.Adam(tm.Cosine(0.01, steps=5)))
        clone = net.copy(share_params=False)
        clone.read_state_from(net)
        assert clone.train_step(X, Y) == net.train_step(X, Y)
        assert_same(everything(clone), everything(net))

    def test_the_momenta_of_sgd_do_not_send_adam_flying(self):
        # Both call theirs `weight_inc`, but only Adam has the `weight_sq_avg` that it divides by.
        net = trainer(plain, optimizer=tm.Adam(1e-3))
        before = net.get_params()
        net.read_state_from(trained(plain))
        net.update()
        assert max(np.abs(values - before[key]).max() for key, values in net.get_params().items()) < 10 * net.lr

    def test_a_copy_keeps_its_own_random_stream(self):
        net = trainer()
        copy = net.copy(share_params=True)
        copy.read_state_from(net)
        assert differing(copy.forward(X), net.forward(X))

    @pytest.mark.parametrize(("message", "other"), MISMATCHES.items(), ids=MISMATCHES)
    def test_a_mismatch_raises_before_a_byte_moves(self, message, other):
        net, source = used(Level.TRAIN_INSPECT, seed=2, rows=6), trained(level=Level.TRAIN_INSPECT, **other)
        before = everything(net)
        with pytest.raises(ValueError, match=message):
            net.read_state_from(source)
        assert_same(everything(net), before)

    def test_a_layer_refuses_another_kind_and_a_whole_network(self):
        net = trainer(level=Level.TRAIN_INSPECT)
        with pytest.raises(ValueError, match=r"relu1 cannot read the state of batchnorm1.* kind"):
            net["relu1"].read_state_from(net["batchnorm1"])
        with pytest.raises(TypeError, match="other must be a network's layer"):
            net["relu1"].read_state_from(net)


def image_of(net):
    net.write_state(buffer := bytearray(net.state_nbytes))
    return buffer


class TestStateInMemory:
    @pytest.mark.parametrize("options", [{}, {"level": Level.TRAIN_INSPECT, "copies": 3}], ids=["pooled", "owned"])
    def test_reading_it_back_rewinds_a_run(self, options, dtype):
        net = trained(optimizer=tm.Adam(), dtype=dtype, **options)
        buffer, params, before = image_of(net), net.get_params(), everything(net)
        loss, after = net.train_step(X, Y), everything(net)
        net.read_state(bytes(buffer))
        assert differing(everything(net), before) == params.keys()
        net.set_params(params)
        assert net.train_step(X, Y) == loss
        assert_same(everything(net), after)

    @pytest.mark.parametrize(
        "allocate",
        [
            lambda size: memoryview(bytearray(size + 1))[1:],
            lambda size: np.zeros((size // 8 + 5, 2), np.float32),
            lambda size: mmap.mmap(-1, size),
        ],
        ids=["unaligned", "larger array", "mmap"],
    )
    def test_any_contiguous_memory_carries_it_to_another_network(self, allocate):
        net, other = trained(level=Level.TRAIN_INSPECT), trainer(level=Level.TRAIN_INSPECT, threads=2, seed=1)
        net.write_state(buffer := allocate(net.state_nbytes))
        other.read_state(buffer)
        assert_same(state_of(other), state_of(net))
        assert other.step == net.step

    def test_it_writes_nothing_past_state_nbytes(self):
        net = trained()
        net.write_state(buffer := bytearray(b"\xaa" * (net.state_nbytes + 64)))
        assert buffer == image_of(net) + b"\xaa" * 64

    @pytest.mark.parametrize(
        ("allocate", "error", "message"),
        [
            (lambda size: bytearray(size - 1), ValueError, "but the state takes"),
            (bytes, ValueError, "read-only"),
            (lambda size: np.zeros(2 * size, np.uint8)[::2], TypeError, "contiguous"),
            (lambda size: [0] * size, TypeError, "contiguous memory"),
        ],
    )
    def test_unfit_memory_is_not_written(self, allocate, error, message):
        net = trained()
        buffer = allocate(net.state_nbytes)
        with pytest.raises(error, match=message):
            net.write_state(buffer)
        assert not any(buffer)

    def test_every_truncation_and_altered_byte_is_refused(self):
        net = trained(lambda: [tm.Linear(CLASSES)], shape=(2,), level=Level.TRAIN_INSPECT)
        buffer = image_of(net)
        net.update()
        before = everything(net)
        for position in range(len(buffer)):
            altered = buffer.copy()
            altered[position] ^= 1 << position % 8
            for damaged in (altered, buffer[:position]):
                with pytest.raises(tm.FormatError):
                    net.read_state(damaged)
        assert_same(everything(net), before)

    @pytest.mark.parametrize(
        "other",
        [
            {"level": Level.TRAIN_INSPECT},
            {"max_batch": 7},
            {"copies": 2},
            {"dtype": "float64"},
            {"optimizer": tm.Adam()},
            {"layers": lambda: [*stateful()[:-2], tm.Sigmoid(name="tanh1"), stateful()[-1]]},
        ],
        ids=lambda other: next(iter(other)),
    )
    def test_that_of_another_layout_is_refused(self, other):
        net, foreign = trained(), image_of(trainer(**other))
        before = everything(net)
        with pytest.raises(tm.FormatError, match="another network"):
            net.read_state(foreign)
        assert_same(everything(net), before)

    @pytest.mark.skipif(tm.build_info()["isa"] == "baseline", reason="needs a second instruction set")
    def test_that_of_another_instruction_set_is_refused(self, monkeypatch):
        net = trainer()
        monkeypatch.setattr(builds, "isa", "baseline")
        other = trainer()
        with pytest.raises(tm.FormatError, match="instruction set"):
            net.read_state(image_of(other))
        with pytest.raises(ValueError, match="instruction set"):
            net.read_state_from(other)


def test_an_array_of_objects_is_no_state_buffer():
    net = trainer()
    with pytest.raises(TypeError, match="holds Python objects"):
        net.write_state(np.empty(net.state_nbytes, object))
