"""Copies of a network, layer copies within one, and threads that drive them."""

import threading
from concurrent.futures import Future
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest
from samples import (
    CLASSES,
    PATIENCE,
    SHAPE,
    assert_close,
    assert_same,
    batch,
    differing,
    every_layer,
    everything,
    per_pixel,
    plain,
    state_of,
    stateful,
    trained,
    trainer,
)

import pytiml as tm
from pytiml import Level

X, Y = batch()


class TestCopy:
    def test_a_sharing_copy_sees_every_change_and_a_clone_none(self):
        net = trained()
        shared, clone = net.copy(share_params=True), net.copy(share_params=False)
        before = net.predict(X)
        assert_same(shared.predict(X), before)
        for change in (
            lambda: net.train_step(X, Y),
            lambda: shared.train_step(X, Y),
            lambda: net.set_params({"batchnorm1.running_var": np.full(6, 9)}, strict=False),
        ):
            change()
            assert_same(shared.predict(X), net.predict(X))
            assert differing(shared.predict(X), before)
        assert_same(clone.predict(X), before)

    @pytest.mark.parametrize("share_params", [True, False])
    def test_a_copy_has_its_own_state(self, share_params):
        net = trained(level=Level.TRAIN_INSPECT)
        copy, before = net.copy(share_params=share_params), state_of(net)
        assert not any(values.any() for key, values in state_of(copy).items() if "max_index" not in key)
        copy.train_step(*batch(seed=1))
        assert_same(state_of(net), before)
        assert (net.step, copy.step) == (2, 1)

    def test_each_copy_has_its_own_random_stream_and_it_repeats(self):
        def passes():
            net = trainer()
            first = net.copy(share_params=True)
            family = (net, first, net.copy(share_params=True), first.copy(share_params=False))
            return [each.forward(X).tobytes() for each in family]

        assert passes() == passes()
        assert len(set(passes())) == 4

    def test_a_copy_inherits_the_options_that_are_not_given(self):
        net = trainer(classes=list("abcd"), levels={"conv1": 2}, copies=2, dtype="float64", loss=tm.MSE())
        net.lr = 0.5
        copy = net.copy(share_params=True, max_batch=3)
        assert (copy.classes, copy.lr, copy.plan.copies, copy.plan.max_batch) == (list("abcd"), 0.5, 2, 3)
        assert (copy["conv1"].level, copy["head"].level) == (Level.INFER_INSPECT, Level.TRAIN)
        assert copy.accumulate(X[:3], np.full((3, CLASSES), 100)) > 9000  # a squared error

    @pytest.mark.parametrize("level", Level)
    def test_another_level_and_batch_size_predict_the_same(self, level):
        net = trained(every_layer, dtype="float64")
        copy = net.copy(share_params=True, level=level, max_batch=4, optimizer=None)
        assert copy["trunk"].level == level
        assert_close(copy.predict(X), net.predict(X))

    @pytest.mark.parametrize("share_params", [True, False])
    @pytest.mark.parametrize("shape", [(3, 13, 21), (3, 2, 2)])
    def test_another_image_size_runs_the_same_parameters(self, share_params, shape, dtype):
        net, built = trainer(per_pixel, dtype=dtype, seed=1), trainer(per_pixel, shape, dtype=dtype)
        built.set_params(net.get_params())
        x, _ = batch(shape=shape)
        assert_same(net.copy(share_params=share_params, input_shape=shape).predict(x), built.predict(x))

    def test_a_copy_outlives_the_original(self):
        net, twin = trainer(plain), trainer(plain)
        shared, worker = net.copy(share_params=True), net.copies[0]
        del net
        assert shared.train_step(X, Y) == twin.train_step(X, Y)
        assert_same(worker.predict(X), twin.predict(X))

    def test_a_clone_may_change_its_dtype_and_layers(self):
        net = trained(classes=list("abcd"))
        clone = net.copy(share_params=False, dtype="float64", replace={"head": tm.Linear(7)})
        assert (clone["head"].shape, clone.classes) == ((7,), None)
        assert_close(clone["batchnorm1"].params, net["batchnorm1"].params, tolerance=0)

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"input_shape": (3, 10, 10)}, r"head.weight would have the shape \(4, 45\), but it has \(4, 20\)"),
            ({"dtype": "float64"}, "needs share_params=False"),
            ({"replace": {"head": tm.Linear(CLASSES)}}, "needs share_params=False"),
        ],
    )
    def test_parameters_that_would_differ_cannot_be_shared(self, options, message):
        with pytest.raises(ValueError, match=message):
            trainer().copy(share_params=True, **options)


def train_with(copies, layers, **options):
    loss = tm.CrossEntropy(class_weights=[0.5, 1, 2, 4], label_smoothing=0.1)
    optimizer = tm.SGD(0.05, momentum=0.9, weight_decay=0.01, clip_norm=1)
    net = trainer(layers, max_batch=11, copies=copies, loss=loss, optimizer=optimizer, input_grad=True, **options)
    losses = []
    for size in (11, 7, 2, 1, 8):
        x, y = batch(size, seed=size)
        y[1:4] = loss.ignore_index  # all that some copies get
        losses.append(net.train_step(x, y))
    x, y = batch(25)
    dx = net.backward(net.forward(x[:5]) ** 2)
    results = {"losses": losses, "dx": dx, "scores": net.predict(x), "held out": tm.evaluate(net, (x, y))["loss"]}
    return results | everything(net)


one_copy = cache(partial(train_with, 1, dtype="float64"))


class TestLayerCopies:
    @pytest.mark.parametrize("copies", [2, 3, 8])
    @pytest.mark.parametrize(("layers", "level"), [(stateful, Level.TRAIN_INSPECT), (every_layer, Level.TRAIN)])
    def test_they_match_one_copy_on_uneven_and_tiny_batches(self, copies, layers, level):
        assert_close(train_with(copies, layers, level=level, dtype="float64"), one_copy(layers, level=level))

    @pytest.mark.parametrize("copies", [2, 3, 8])
    def test_they_repeat_bit_for_bit_on_any_threads(self, copies):
        assert_same(train_with(copies, stateful, threads=3), train_with(copies, stateful, threads=1))

    def test_there_may_be_more_of_them_than_max_batch(self):
        one, many = (trained(max_batch=3, copies=copies, dtype="float64") for copies in (1, 5))
        assert_close(everything(many), everything(one))

    def test_each_holds_its_share_of_the_last_batch(self):
        net = trainer(copies=3, level=Level.TRAIN_INSPECT)
        scores = net.predict(X[:5])
        shares = [copy["head"].state["feature_map"] for copy in net.copies]
        assert [len(share) for share in shares] == [2, 2, 2]
        assert_same(np.concatenate(shares), np.pad(scores, ((0, 1), (0, 0))))


class TestTakeGradsFrom:
    @pytest.mark.parametrize("kind", ["layer copies", "sharing copies", "clones"])
    def test_a_hand_written_loop_matches_train_step(self, kind):
        whole, net = trainer(plain, dtype="float64"), trainer(plain, copies=3, dtype="float64")
        make = partial(net.copy, share_params=kind == "sharing copies", copies=1, optimizer=None, max_batch=2)
        workers = net.copies if kind == "layer copies" else [make() for _ in range(3)]
        for seed in range(2):
            x, y = batch(seed=seed)
            whole.train_step(x, y)
            for worker, images, labels in zip(workers, np.split(x, 3), np.split(y, 3), strict=True):
                if kind == "clones":
                    worker.set_params(net.get_params())
                worker.accumulate(images, labels, scale=1 / 3)
                net.take_grads_from(worker)
            net.update()
        assert_close(everything(net), everything(whole))

    def test_it_moves_the_staged_statistics_and_clears_the_copy(self):
        whole, net = trainer(dtype="float64"), trainer(dtype="float64")
        copy = net.copy(share_params=True)
        whole.train_step(X, Y)
        net.accumulate(X[:2], Y[:2])
        copy.accumulate(X[2:], Y[2:])
        net.take_grads_from(copy)
        net.update()
        for name in ("running_mean", "running_var"):
            assert_close(net["batchnorm1"].params[name], whole["batchnorm1"].params[name])
        assert not any(values.any() for values in state_of(copy).values())

    @pytest.mark.parametrize(
        ("other", "message"),
        [
            ({"levels": {"conv2": Level.INFER}}, "conv2.weight does not train in both"),
            ({"dtype": "float64"}, "dtype"),
            ({"shape": (3, 10, 10)}, "head.weight differs"),
            ({"layers": plain}, "different layers: batchnorm1, dropout1"),
        ],
    )
    def test_gradients_that_do_not_match_stay_where_they_are(self, other, message):
        nets = trained(), trained(**other)
        before = [everything(net) for net in nets]
        with pytest.raises(ValueError, match=message):
            nets[0].take_grads_from(nets[1])
        for net, expected in zip(nets, before, strict=True):
            assert_same(everything(net), expected)

    def test_a_network_cannot_take_its_own(self):
        net = trained()
        with pytest.raises(ValueError, match="its own gradients"):
            net.take_grads_from(net)


def at_once(*jobs):
    """The results of jobs that start together. Their threads are daemons, so that a deadlock fails and ends."""
    start, futures = threading.Barrier(len(jobs)), [Future() for _ in jobs]

    def run(job, future):
        try:
            start.wait(PATIENCE)
            future.set_result(job())
        except Exception as error:
            future.set_exception(error)

    for pair in zip(jobs, futures, strict=True):
        threading.Thread(target=run, args=pair, daemon=True).start()
    return [future.result(PATIENCE) for future in futures]


class TestThreads:
    LARGE = (3, 48, 48)  # so that a pass spends most of its time without the GIL

    def test_threads_drive_their_own_copies_at_once(self):
        def work(copy, seed):
            x, y = batch(seed=seed, shape=self.LARGE)
            return {"losses": [copy.accumulate(x, y) for _ in range(10)], "scores": copy.predict(x)} | state_of(copy)

        def jobs():
            net = trainer(shape=self.LARGE, threads=2)
            return [partial(work, net.copy(share_params=True), seed) for seed in range(3)]

        for together, job in zip(at_once(*jobs()), jobs(), strict=True):
            assert_same(together, job())

    def test_threads_that_call_one_network_take_turns(self):
        x, y = batch(shape=self.LARGE)
        net, twin = (trainer(shape=self.LARGE, optimizer=tm.SGD(1e-3)) for _ in range(2))
        losses = at_once(*[lambda: [net.train_step(x, y) for _ in range(10)]] * 3)
        assert sorted(np.ravel(losses)) == sorted(twin.train_step(x, y) for _ in range(30))
        assert_same(everything(net), everything(twin))

    def test_each_thread_gets_its_own_predictions_from_one_network(self):
        net = trainer(shape=self.LARGE)
        inputs = [batch(8 + seed, seed, self.LARGE)[0] for seed in range(3)]
        answers = at_once(*(lambda x=x: {net.predict(x).tobytes() for _ in range(10)} for x in inputs))
        assert answers == [{net.predict(x).tobytes()} for x in inputs]

    def test_predict_on_a_copy_never_sees_half_an_update(self):
        def layers():
            return [tm.Linear(600), tm.BatchNorm(), tm.Tanh(), tm.Linear(600), tm.Tanh(), tm.Linear(CLASSES)]

        net, twin = (trainer(layers, optimizer=tm.SGD(1e-3)) for _ in range(2))
        server, reference = (each.copy(share_params=True, level=Level.INFER, max_batch=2) for each in (net, twin))
        whole_states = {reference.predict(X).tobytes()}
        for _ in range(30):
            twin.train_step(X, Y)
            whole_states.add(reference.predict(X).tobytes())
        answered, done, seen = threading.Semaphore(0), threading.Event(), set()

        def train():
            try:
                for _ in range(30):
                    net.train_step(X, Y)
                    while answered.acquire(blocking=False):
                        pass
                    assert answered.acquire(timeout=PATIENCE)  # so that the two overlap on any machine
            finally:
                done.set()

        def serve():
            while not done.is_set():
                seen.add(server.predict(X).tobytes())
                answered.release()

        at_once(train, serve)
        assert len(seen) >= 10
        assert seen <= whole_states

    def test_two_networks_that_read_each_other_do_not_deadlock(self):
        first, second = trained(plain), tm.CNN(plain(), SHAPE, max_batch=6, level=Level.TRAIN)

        def trade(ours, theirs):
            for _ in range(100):
                ours.take_grads_from(theirs)

        gradients = first.get_grads()
        at_once(partial(trade, first, second), partial(trade, second, first))
        first.take_grads_from(second)
        assert_close(first.get_grads(), gradients, tolerance=0)


def test_layer_copies_that_run_alone_interleave_and_their_gradients_count():
    net, (x, _) = trainer(plain, copies=2), batch()
    alone, halves = trainer(plain), (x[:3], x[3:])
    alone.backward(alone.forward(x))
    outputs = [copy.forward(half) for copy, half in zip(net.copies, halves, strict=True)]
    for copy, output in zip(net.copies, outputs, strict=True):
        copy.backward(output)
    np.testing.assert_allclose(net["head"].state["bias_grad_accum"], alone.get_grads()["head.bias"], rtol=1e-5)


@pytest.mark.parametrize("through_a_copy", [False, True])
def test_training_a_head_leaves_what_was_derived_from_frozen_layers(through_a_copy):
    layers = [tm.Conv(16, 3, algorithm="winograd", name="conv"), tm.BatchNorm(name="frozen"), tm.BatchNorm(name="head")]
    options = {"max_batch": 2, "optimizer": tm.SGD(0.1), "loss": tm.MSE(), "level": tm.Level.INFER}
    net = tm.CNN(layers, (16, 40, 40), levels={"head": tm.Level.TRAIN}, **options)
    server = net.copy(share_params=True, optimizer=None, levels={}, max_batch=1) if through_a_copy else net
    x = np.random.default_rng(0).normal(size=(2, 16, 40, 40))
    refresh, renewed = server._engine.programs["refresh"], []
    executor = refresh.executor

    def run_range(first, end, threads):
        renewed.extend(op.layer for op in refresh.ops[first:end])
        executor.run_range(first, end, threads)

    def layers_renewed_after(change):
        change()
        renewed.clear()
        assert_close(server.predict(x), server.copy(share_params=False).predict(x), tolerance=0)
        return set(renewed)

    refresh.executor = SimpleNamespace(run_range=run_range)
    assert layers_renewed_after(lambda: None) == {"frozen", "head"} | ({"conv"} if through_a_copy else set())
    assert layers_renewed_after(lambda: net.train_step(x, x[:, :, 2:, 2:])) == {"head"}
    assert layers_renewed_after(lambda: net.set_params({"frozen.bias": np.ones(16)}, strict=False)) == {"frozen"}
    other = net.copy(share_params=True, levels={"conv": tm.Level.TRAIN})
    assert layers_renewed_after(lambda: other.train_step(x, x[:, :, 2:, 2:])) == ({"conv"} if through_a_copy else set())
