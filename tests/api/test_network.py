"""The calls of a CNN: what they return, and what they leave alone."""

import numpy as np
import pytest
from samples import (
    CLASSES,
    assert_close,
    assert_same,
    batch,
    differing,
    every_layer,
    everything,
    plain,
    stateful,
    trained,
    trainer,
)

import pytiml as tm

X, Y = batch()


def exercise(net, x, y, before_each=lambda: None):
    """The results of every kind of pass, on a full and a short batch."""
    calls = {
        "step": lambda: net.train_step(x, y),
        "predict": lambda: net.predict(x),
        "evaluate": lambda: tm.evaluate(net, (x, y))["loss"],
        "short step": lambda: net.accumulate(x[:-2], y[:-2]),
        "halves": lambda: net.backward(net.forward(x[:3]) ** 2),
    }
    results = {}
    for name, call in calls.items():
        before_each()
        results[name] = call()
    results |= {f"gradient of {key}": values for key, values in net.get_grads().items()}
    before_each()
    net.update()
    assert all(np.isfinite(values).all() for values in results.values())
    return results | net.get_params()


def wide():
    """Has enough filters and parameters that weight gradients, norms and updates take many tasks too."""
    return [tm.Conv(70, 3, 2), tm.BatchNorm(), tm.ReLU(), tm.Conv(90, 3, 2), tm.Linear(130), tm.Linear(CLASSES)]


class TestRepeatability:
    @pytest.mark.parametrize("layers", [every_layer, wide])
    def test_the_number_of_threads_changes_no_bit(self, layers, dtype):
        shape = (3, 24, 20)
        options = {"max_batch": 9, "optimizer": tm.AdamW(clip_norm=0.1), "input_grad": True, "dtype": dtype}
        one, two, three = (
            exercise(trainer(layers, shape, threads=threads, **options), *batch(9, shape=shape))
            for threads in (1, 2, 3)
        )
        assert_same(two, one)
        assert_same(three, one)

    @pytest.mark.parametrize("options", [{}, {"level": tm.Level.TRAIN_INSPECT, "copies": 2}], ids=["pooled", "owned"])
    def test_nans_in_the_pool_and_scratch_change_no_bit(self, options, dtype):
        clean, dirty = (trainer(every_layer, input_grad=True, dtype=dtype, **options) for _ in range(2))
        arena, layout = dirty._engine.arena, dirty._engine.layout
        pools = arena.memory[layout.copies_offset :].reshape(layout.plan.copies, -1)[:, layout.pool_offset :]
        assert pools.size == dirty.plan.bytes_by_kind["pooled maps"]

        def poison():
            arena.scratch[...] = pools[...] = 0xFF  # a NaN in both precisions

        assert_same(exercise(dirty, *batch(), poison), exercise(clean, *batch()))

    @pytest.mark.parametrize("options", [{}, {"level": tm.Level.TRAIN_INSPECT, "copies": 3}], ids=["pooled", "owned"])
    def test_a_short_batch_shows_no_trace_of_the_nans_before_it(self, options, dtype):
        clean, dirty = (trainer(every_layer, dtype=dtype, **options) for _ in range(2))
        x, y = batch()
        assert np.isnan(dirty.predict(x * np.nan)).all()
        assert_same(dirty.predict(x[:2]), clean.predict(x[:2]))
        with pytest.raises(tm.NonFiniteError):
            dirty.train_step(x * np.nan, y)
        assert dirty.train_step(x[:2], y[:2]) == clean.train_step(x[:2], y[:2])
        assert_same(everything(dirty), everything(clean))

    def test_the_seed_decides_the_weights(self):
        first, again, other = (trainer(plain, seed=seed).get_params() for seed in (1, 1, 2))
        assert_same(again, first)
        assert differing(other, first) == first.keys()

    def test_dropout_draws_new_masks_for_every_pass_step_and_seed(self):
        def masks(seed):
            net = trainer(lambda: [tm.Linear(200), tm.Dropout()], optimizer=tm.SGD(0), seed=seed)
            for _ in range(2):
                for _ in range(2):
                    yield from (row.tobytes() for row in net.forward(batch(2)[0]) == 0)
                net.update()

        assert list(masks(0)) == list(masks(0))
        assert len({*masks(0), *masks(1)}) == 16


class TestNonFinite:
    @staticmethod
    def nan_pixel(net):
        x = X.copy()
        x[5, 2, 7, 7] = np.nan
        net.train_step(x, Y)

    @staticmethod
    def infinite_gradient(net):
        net.backward(np.full_like(net.forward(X), np.inf))
        net.update()

    @staticmethod
    def nan_in_an_ignored_image(net):
        x = X.copy()
        x[4] = np.nan
        net.train_step(x, [*Y[:4], -100, Y[5]])

    @pytest.mark.parametrize("copies", [1, 3])
    @pytest.mark.parametrize("mishap", ["nan_pixel", "infinite_gradient", "nan_in_an_ignored_image"])
    def test_it_raises_clears_the_gradients_and_keeps_the_model(self, mishap, copies):
        net, twin = (trained(optimizer=tm.Adam(), copies=copies) for _ in range(2))
        with pytest.raises(tm.NonFiniteError, match="step 2"):
            getattr(self, mishap)(net)
        twin.zero_grad()
        assert_same(everything(net), everything(twin))

    def test_a_nan_stays_in_its_own_image_at_inference(self, dtype):
        x = X.copy()
        x[2, 0, 3, 3] = np.nan
        scores = trainer(every_layer, dtype=dtype).predict(x)
        assert np.isnan(scores).any(axis=1).tolist() == [False, False, True, False, False, False]

    def test_a_huge_finite_gradient_is_clipped_and_not_refused(self):
        net = trainer(lambda: [tm.Linear(1, bias=False)], (1,), optimizer=tm.SGD(1, clip_norm=1))
        net.set_params({"linear1.weight": [[0]]})
        net.forward([[1]])
        net.backward([[1e25]])  # its square is beyond float32
        net.update()
        assert net["linear1"].params["weight"].item() == pytest.approx(-1, rel=1e-6)


class TestSteps:
    def test_train_step_is_accumulate_and_update(self):
        whole, parts = trained(), trained()
        loss = parts.accumulate(X, Y)
        parts.update()
        assert whole.train_step(X, Y) == loss
        assert_same(everything(whole), everything(parts))
        assert whole.step == 3
        assert not any(values.any() for values in whole.get_grads().values())

    def test_scaled_parts_add_up_to_the_gradient_of_the_whole(self):
        whole, parts = (trainer(plain, dtype="float64") for _ in range(2))
        loss = whole.accumulate(X, Y)
        first, second = parts.accumulate(X[:2], Y[:2], scale=2 / 6), parts.accumulate(X[2:], Y[2:], scale=4 / 6)
        assert_close(parts.get_grads(), whole.get_grads())
        assert_close((2 * first + 4 * second) / 6, loss)

    def test_only_update_changes_the_model(self):
        net = trainer()
        before = net.get_params()
        net.accumulate(X, Y)
        net.backward(net.forward(X))
        net.predict(X)
        assert_same(net.get_params(), before)
        net.update()
        assert differing(net.get_params(), before) == before.keys()

    def test_zero_grad_also_drops_the_staged_statistics(self):
        net = trainer()
        before = net.get_params()
        net.accumulate(X, Y)
        net.zero_grad()
        net.update()
        assert_same(net.get_params(), before)

    def test_predict_sees_each_update_of_the_running_statistics(self):
        net = trainer()
        net.predict(X)
        net.train_step(X, Y)
        assert_same(net.predict(X), net.copy(share_params=False).predict(X))

    def test_after_reset_optimizer_a_step_is_that_of_a_new_network(self):
        net = trained(plain, optimizer=tm.Adam())
        fresh = net.copy(share_params=False)
        net.zero_grad()
        net.reset_optimizer()
        assert net.train_step(X, Y) == fresh.train_step(X, Y)
        assert_same(net.get_params(), fresh.get_params())
        assert net.step == 3

    def test_lr_follows_its_schedule_until_it_is_set(self):
        net = trainer(plain, optimizer=tm.SGD(tm.StepLR(0.5, every=1, gamma=0.5)), dtype="float64")
        net.train_step(X, Y)
        assert net.lr == 0.25
        net.lr = 2
        net.accumulate(X, Y)
        expected = {key: net.get_params()[key] - 2 * values for key, values in net.get_grads().items()}
        net.update()
        assert_close(net.get_params(), expected)

    @pytest.mark.parametrize(("lr", "error"), [(-1, ValueError), (np.nan, ValueError), ("fast", TypeError)])
    def test_a_bad_lr_is_refused(self, lr, error):
        net = trainer()
        with pytest.raises(error, match="lr must be"):
            net.lr = lr
        assert net.lr == 0.05


def reread_state(net):
    net.write_state(buffer := bytearray(net.state_nbytes))
    net.read_state(buffer)


INTERRUPTIONS = {
    "backward": lambda net: net.backward(np.ones((6, CLASSES))),
    "predict": lambda net: net.predict(X),
    "accumulate": lambda net: net.accumulate(X, Y),
    "evaluate": lambda net: tm.evaluate(net, (X, Y)),
    "profile": lambda net: net.profile(X),
    "update": lambda net: net.update(),
    "set_params": lambda net: net.set_params(net.get_params()),
    "update of a sharing copy": lambda net: net.copy(share_params=True).train_step(X, Y),
    "forward of a layer copy": lambda net: net.copies[0].forward(X),
    "read_state": reread_state,
    "read_state_from": lambda net: net.read_state_from(net.copy(share_params=True)),
    "a layer's read_state_from": lambda net: net["head"].read_state_from(net.copy(share_params=True)["head"]),
}


class TestBackward:
    def test_the_halves_give_the_gradient_of_the_built_in_loss(self):
        whole, halves = (trainer(stateful, loss=tm.MSE(), dtype="float64") for _ in range(2))
        targets = np.eye(CLASSES)[Y]
        whole.accumulate(X, targets)
        assert halves.backward(2 * (halves.forward(X) - targets) / targets.size) is None
        assert_close(everything(halves), everything(whole))

    def test_it_needs_a_forward(self):
        with pytest.raises(RuntimeError, match="needs a forward"):
            trainer().backward(np.ones((6, CLASSES)))

    @pytest.mark.parametrize("interrupt", INTERRUPTIONS.values(), ids=INTERRUPTIONS)
    def test_it_raises_if_something_came_between(self, interrupt):
        net = trainer()
        scores = net.forward(X)
        interrupt(net)
        with pytest.raises(RuntimeError, match="needs a forward"):
            net.backward(scores)

    def test_it_takes_the_latest_forward(self):
        net, twin = trainer(plain), trainer(plain)
        net.forward(X)
        for each in (net, twin):
            each.backward(each.forward(X[3:5]))
        assert_same(net.get_grads(), twin.get_grads())

    def test_refused_calls_and_mere_looks_do_not_spoil_the_forward(self, tmp_path):
        net, twin = trainer(copies=2), trainer(copies=2)
        scores = net.forward(X[:5])
        with pytest.raises(ValueError, match=r"dy has the shape \(4, 4\), expected \(5, 4\)"):
            net.backward(scores[:4])
        with pytest.raises(ValueError, match="label 9"):
            net.train_step(X, [*Y[:4], 9, Y[5]])
        everything(net)
        net.save(tmp_path / "net", state=True)
        net.copy(share_params=True).predict(X)
        net.backward(scores)
        twin.backward(twin.forward(X[:5]))
        assert_same(everything(net), everything(twin))


class TestSetParams:
    def test_another_networks_parameters_give_its_predictions(self, dtype):
        source, net = trained(every_layer, dtype=dtype), trainer(every_layer, dtype=dtype, seed=1)
        net.predict(X)  # so that what it derives from the old parameters has to be renewed
        net.set_params(source.get_params())
        assert_same(net.get_params(), source.get_params())
        assert_same(net.predict(X), source.predict(X))

    def test_without_strict_the_missing_ones_stay(self):
        net = trainer()
        before = net.get_params()
        net.set_params({"head.bias": [1, 2, 3, 4]}, strict=False)
        assert_same(net.get_params(), before | {"head.bias": np.float32([1, 2, 3, 4])})

    @pytest.mark.parametrize(
        ("last", "strict", "error", "message"),
        [
            ({}, True, ValueError, "missing parameters: .*head.bias"),
            ({"head.bais": np.ones(4)}, False, ValueError, "'head.bais'; did you mean 'head.bias'"),
            ({"head.bias": np.ones(1)}, False, ValueError, r"head.bias has the shape \(1,\), expected \(4,\)"),
            ({"head.bias": [0, 0, np.nan, 0]}, False, ValueError, "head.bias .* not finite"),
            ({"head.bias": [0, 0, -1e39, 0]}, False, ValueError, "head.bias .* not finite in float32"),
            ({"head.bias": list("abcd")}, False, TypeError, "head.bias must hold real numbers"),
        ],
    )
    def test_it_checks_everything_before_it_writes(self, last, strict, error, message):
        net = trainer()
        before = net.get_params()
        with pytest.raises(error, match=message):
            net.set_params({"conv1.weight": before["conv1.weight"] + 1} | last, strict=strict)
        assert_same(net.get_params(), before)
