"""However a run is stopped, its checkpoint resumes to the bits of a run that never was."""

import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from samples import (
    PATIENCE,
    assert_same,
    batch,
    everything,
    finish_run,
    resumable,
    start_python,
    state_of,
    timeless,
    trained,
    trainer,
)

import pytiml as tm
from pytiml import Level
from pytiml._training import loop

X, Y = batch()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@cache
def uninterrupted():
    net = resumable()
    return timeless(finish_run(net)), everything(net)


def assert_resumes_exactly(path):
    net = tm.load(path)
    history, state = uninterrupted()
    resumed = timeless(finish_run(net))
    assert_same(everything(net), state)
    assert resumed == history


class TestSavedState:
    @pytest.mark.parametrize(
        "options",
        [
            {"optimizer": tm.AdamW(tm.StepLR(0.01, 3), clip_norm=0.5), "seed": 2**64 - 1},
            {"levels": {"conv*": Level.INFER, "conv2": Level.TRAIN_INSPECT}, "dtype": "float64", "input_grad": True},
            {"level": Level.TRAIN_INSPECT, "copies": 3, "loss": tm.CrossEntropy(class_weights=[1, 2, 3, 4])},
        ],
        ids=["schedule", "levels", "copies"],
    )
    def test_it_resumes_in_mid_step_with_the_same_options(self, path, options):
        net = trained(**options)
        net.save(path, state=True)
        loaded = tm.load(path, threads=1)
        assert loaded.plan == net.plan
        assert_same(everything(loaded), everything(net))
        for _ in range(3):
            assert loaded.train_step(X, Y) == net.train_step(X, Y)
        assert_same(everything(loaded), everything(net))

    def test_it_keeps_a_rate_that_was_set_and_a_copys_stream_but_not_the_threads(self, path, monkeypatch):
        net = trainer(threads=3).copy(share_params=True)
        net.lr = 0.125
        net.save(path, state=True)
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
        loaded = tm.load(path)
        assert (loaded.lr, loaded.plan.threads) == (0.125, 1)
        assert_same(loaded.forward(X), net.forward(X))

    def test_another_kind_of_optimizer_starts_without_momenta(self, path):
        trained().save(path, state=True)
        loaded = tm.load(path, optimizer=tm.Adam(0.25))
        assert (loaded.lr, loaded.step) == (0.25, 2)
        assert not any(values.any() for key, values in state_of(loaded).items() if key.endswith(("_inc", "_sq_avg")))


class TestResumingFit:
    @pytest.fixture
    def checkpoints(self, path, monkeypatch):
        """Every file that a run leaves when it saves after each step, and again after each epoch."""
        files, save = [], tm.CNN.save

        def save_and_keep(net, *arguments, **keywords):
            save(net, *arguments, **keywords)
            files.append(path.read_bytes())

        with monkeypatch.context() as patch:
            patch.setattr(loop, "CHECKPOINT_SECONDS", -1)
            patch.setattr(tm.CNN, "save", save_and_keep)
            finish_run(resumable(), checkpoint=path)
        assert len(files) == 4 * (3 + 1)
        return files

    def test_every_checkpoint_of_a_run_resumes_exactly(self, path, checkpoints):
        for contents in checkpoints:
            path.write_bytes(contents)
            assert_resumes_exactly(path)

    def test_other_batches_cannot_finish_an_epoch_that_was_begun(self, path, checkpoints):
        path.write_bytes(checkpoints[0])
        net = tm.load(path)
        with pytest.raises(ValueError, match=r"10 samples in batches of 4 .* 10 in batches of 3"):
            finish_run(net, batch_size=3)
        assert timeless(finish_run(net)) == uninterrupted()[0]

    def test_a_run_that_on_epoch_stopped_resumes_exactly(self, path):
        assert len(finish_run(resumable(), checkpoint=path, on_epoch=lambda figures: True)) == 1
        assert_resumes_exactly(path)

    def test_epochs_count_those_of_the_checkpoint_but_only_in_the_first_call(self, path):
        tm.fit(trainer(), (X, Y), 2, batch_size=3, checkpoint=path)
        net = tm.load(path)
        assert [figures["epoch"] for figures in tm.fit(net, (X, Y), 3)] == [1, 2, 3]
        assert net.step == 6  # still in batches of 3
        assert len(tm.fit(net, (X, Y), 1)) == 1
        assert net.step == 7

    def test_fit_leaves_the_signal_handlers_as_they_were_and_works_off_the_main_thread(self, path):
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        tm.fit(trainer(), (X, Y), 1, checkpoint=path)
        assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers
        with ThreadPoolExecutor(1) as pool:
            pool.submit(finish_run, resumable(), checkpoint=path).result(PATIENCE)
        assert_resumes_exactly(path)


TRAINER = """
    import os, signal, sys
    from pytiml._training import loop
    from samples import finish_run, resumable

    def await_permission():
        order = sys.stdin.readline().strip()
        if order == "die while saving":
            os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
        elif order.startswith("SIG"):  # from within, so that it arrives at a known step
            os.kill(os.getpid(), signal.Signals[order])
        print("stepping", flush=True)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts without it
    loop.CHECKPOINT_SECONDS = float(sys.argv[2])
    finish_run(resumable(sys.argv[1]), await_permission, checkpoint=sys.argv[1])
    sys.stdin.readline()
"""


@contextmanager
def training_process(path, seconds_between_saves=-1):
    """It takes a step only when `permit` lets it, so it cannot outrun a test on a busy machine."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with start_python(TRAINER, path, seconds_between_saves, **pipes) as child:
        try:
            yield child
        finally:
            child.kill()


def permit(child, steps, order="step"):
    """Returns once the last of the steps has begun."""
    for _ in range(steps):
        print(order, file=child.stdin, flush=True)
        assert child.stdout.readline() == "stepping\n", child.stderr.read()


class TestSignals:
    def test_a_run_that_is_killed_again_and_again_resumes_exactly(self, path):
        random, steps = np.random.default_rng(0), 0
        for _ in range(5):
            with training_process(path) as child:
                permit(child, 1)
                started = time.monotonic()
                permit(child, 1)
                time.sleep(random.uniform(0, time.monotonic() - started))  # somewhere in a step or its save
            assert child.returncode == -signal.SIGKILL
            assert tm.load(path).step > steps
            steps = tm.load(path).step
            assert_resumes_exactly(path)

    def test_a_kill_while_saving_leaves_the_previous_checkpoint(self, path):
        with training_process(path) as child:
            permit(child, 4)
            permit(child, 1, "die while saving")
            assert child.wait(PATIENCE) == -signal.SIGKILL
        assert tm.load(path).step == 4
        assert_resumes_exactly(path)
        trainer().save(path)
        assert list(path.parent.iterdir()) == [path]  # the next save clears up what the kill left

    @pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
    def test_a_polite_signal_finishes_the_step_saves_and_exits(self, path, number):
        with training_process(path, seconds_between_saves=1e9) as child:
            permit(child, 4)
            permit(child, 1, number.name)
            assert child.wait(PATIENCE) == -number
        assert tm.load(path).step == 5
        assert_resumes_exactly(path)


def test_a_run_whose_step_count_was_rolled_back_still_saves_what_loads(path):
    net = trainer(optimizer=tm.SGD(tm.Cosine(0.1)))
    start = bytearray(net.state_nbytes)
    net.write_state(start)
    tm.fit(net, (X, Y), 5)
    tm.fit(net, (X, Y), 1)
    net.read_state(start)
    net.save(path, state=True)
    tm.fit(tm.load(path), (X, Y), 3, checkpoint=path)
    assert (tm.load(path).step, tm.load(path).lr) == (2, 0)


class TestLongHistories:
    @pytest.fixture
    def written(self, monkeypatch):
        """The epochs in each checkpoint, on a clock by which an epoch takes a millisecond."""
        lengths, save = [], tm.CNN.save

        def save_and_count(net, *arguments, **keywords):
            lengths.append(len(net._engine.run.history))
            save(net, *arguments, **keywords)

        self.net = tm.CNN([tm.Linear(4)], X.shape[1:], max_batch=6, optimizer=tm.SGD(0.01), threads=1)
        monkeypatch.setattr(tm.CNN, "save", save_and_count)
        monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: self.net.step / 1000))
        return lengths

    def test_what_is_written_grows_no_faster_than_the_run(self, path, written):
        tm.fit(self.net, (X, Y), 2000, checkpoint=path)
        assert written[:100] == list(range(1, 101))
        assert sum(written) < 20 * 2000  # a save after each epoch would write a thousand times that many
        assert tm.load(path).step == 2000

    def test_an_error_does_not_cost_the_epochs_that_were_not_saved_yet(self, path, written):
        with pytest.raises(ZeroDivisionError):
            tm.fit(self.net, (X, Y), 400, checkpoint=path, on_epoch=lambda figures: not 1 / (figures["epoch"] - 333))
        assert tm.load(path).step == 333
