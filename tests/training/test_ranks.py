"""`fit` on two real MPI ranks. Each runs this file as a script, with the name of a job in it."""

import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
import pytest
from samples import (
    CLASSES,
    PATIENCE,
    SUPPORT,
    assert_close,
    assert_same,
    batch,
    everything,
    finish_run,
    per_pixel,
    plain,
    resumable,
    start_python,
    timeless,
    trainer,
)

import pytiml as tm

pytestmark = pytest.mark.mpi


def launch(job, folder):
    """The exit status and the messages of the whole job."""
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    command = [mpiexec, "-n", "2", sys.executable, "-W", "error", __file__, job.__name__]
    path = os.pathsep.join(filter(None, [str(SUPPORT), os.environ.get("PYTHONPATH")]))
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, text=True, **pipes) as launcher:
        try:
            messages, _ = launcher.communicate(timeout=PATIENCE)
        finally:
            launcher.terminate()  # which it passes on to its ranks
    return launcher.returncode, messages


def results_of(job, folder):
    """What the job returned on each rank."""
    status, messages = launch(job, folder)
    assert status == 0, messages
    return [pickle.loads((folder / f"rank{rank}").read_bytes()) for rank in range(2)]


def with_dropout():
    return [*plain()[:3], tm.Dropout(0.3), *plain()[3:]]


# In joined batches of 8, the last ones are uneven, or leave a rank without an image.
CASES = {
    "even": (plain, 16, {}),
    "uneven": (with_dropout, 13, {}),
    "one image left": (with_dropout, 9, {}),
    "layer copies": (with_dropout, 11, {"copies": 3}),
    "data set": (per_pixel, 9, {}),
    "ignored labels": (plain, 13, {"loss": tm.CrossEntropy(ignore_index=0, class_weights=[1, 2, 3, 4])}),
    "regression": (plain, 9, {"loss": tm.MSE()}),
}


def train_case(name, comm=None):
    layers, samples, options = CASES[name]
    data = x, y = batch(samples)
    if name == "data set":
        data = list(zip(x, x.argmax(axis=1), strict=True))
    elif name == "regression":
        data = x, np.eye(CLASSES)[y]
    elif name == "ignored labels":
        y[:-4] = 0  # so that a rank's whole share is ignored
    optimizer = tm.SGD(tm.Cosine(0.1), momentum=0.9, clip_norm=0.5)
    rank, size = (comm.rank, comm.size) if comm else (0, 1)
    # The second rank starts from other weights and random numbers, and must take over those of the first.
    net = trainer(layers, max_batch=8 // size, optimizer=optimizer, seed=rank, dtype="float64", **options)
    history = timeless(tm.fit(net, data, 3, validation=data, comm=comm))
    return everything(net) | {figure: [epoch[figure] for epoch in history] for figure in history[0]}


def all_cases(comm):
    return {name: train_case(name, comm) for name in CASES}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return results_of(all_cases, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("name", CASES)
def test_two_ranks_match_one_process_on_the_joined_batch(cases, name):
    first, second = (rank[name] for rank in cases)
    assert_same(second, first)
    assert_close(first, train_case(name))


def batch_norm(comm):
    net = trainer(max_batch=4, seed=comm.rank)
    tm.fit(net, batch(17), 2, comm=comm)
    return everything(net)


def test_with_batch_norm_the_ranks_stay_identical(tmp_path):
    first, second = results_of(batch_norm, tmp_path)
    assert_same(second, first)
    assert all(np.isfinite(values).all() for values in first.values())
    assert first["batchnorm1.running_mean"].all()


def running_statistics(comm=None):
    net = trainer(max_batch=4 if comm else 8, dtype="float64")
    tm.fit(net, batch(7), 1, comm=comm)
    return {name: net["batchnorm1"].params[name] for name in ("running_mean", "running_var")}


def test_the_running_statistics_cover_the_batches_of_all_ranks(tmp_path):
    assert_close(results_of(running_statistics, tmp_path)[1], running_statistics())


def whole_and_resumed(comm):
    whole, checkpoint = resumable(), f"checkpoint{comm.rank}"
    finish_run(whole, comm=comm)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    net = resumable()

    def interrupt_the_second_rank():
        if (comm.rank, net.step) == (1, 2):
            os.kill(os.getpid(), signal.SIGINT)

    def stop(number, frame):
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, stop)  # what the first rank is left with
    with pytest.raises(KeyboardInterrupt):
        finish_run(net, interrupt_the_second_rank, checkpoint=checkpoint, comm=comm)
    resumed = resumable(checkpoint)
    steps = resumed.step
    finish_run(resumed, comm=comm)
    return steps, everything(whole), everything(resumed)


def test_a_signal_to_one_rank_stops_both_and_the_first_ones_checkpoint_resumes_exactly(tmp_path):
    ranks = results_of(whole_and_resumed, tmp_path)
    assert [steps for steps, _, _ in ranks] == [3, 0]  # only the first wrote a file
    for _, whole, resumed in ranks:
        assert_same(resumed, whole)


def stopped_by_one(comm):
    return len(finish_run(resumable(), on_epoch=lambda figures: comm.rank == 1, comm=comm))


def test_on_epoch_of_one_rank_stops_both(tmp_path):
    assert results_of(stopped_by_one, tmp_path) == [1, 1]


def nan_on_one_rank(comm):
    net = trainer(plain)
    with pytest.raises(tm.NonFiniteError):
        tm.fit(net, batch(12), 1, augment=lambda x, y, random: (x * np.nan if comm.rank else x, y), comm=comm)
    return everything(net)


def test_a_non_finite_loss_on_one_rank_raises_on_both(tmp_path):
    for state in results_of(nan_on_one_rank, tmp_path):
        assert_same(state, everything(trainer(plain)))


def error_in_a_step(comm):
    def read_from_disk():
        if comm.rank == 1:
            raise OSError("the disk is gone")

    finish_run(resumable(), read_from_disk, comm=comm)


def bad_label(comm):
    x, y = batch(12)
    tm.fit(trainer(plain), (x, y + 9 * comm.rank), 1, comm=comm)


def other_data(comm):
    tm.fit(trainer(plain), batch(12 + comm.rank), 1, comm=comm)


def other_layers(comm):
    tm.fit(trainer(with_dropout if comm.rank else plain), batch(12), 1, comm=comm)


@pytest.mark.parametrize("job", [error_in_a_step, bad_label, other_data, other_layers])
def test_a_failing_rank_ends_the_job_instead_of_hanging_it(job, tmp_path):
    status, messages = launch(job, tmp_path)
    assert status != 0
    assert "rank 1 failed" in messages


def test_a_rank_aborts_only_once_a_slow_launcher_has_read_its_message(tmp_path):
    script = """
        import pathlib, sys, types
        from pytiml._training import ranks

        ranks.FORWARDING_SECONDS = 0
        comm = types.SimpleNamespace(Allreduce=None, Get_rank=lambda: 1, Get_size=lambda: 2)
        comm.Abort = lambda status: pathlib.Path(sys.argv[1]).touch()
        with ranks.Ranks(comm).together():
            raise OSError("the disk is gone")
    """
    with start_python(script, tmp_path / "aborted", stderr=subprocess.PIPE) as rank:
        select.select([rank.stderr], [], [], PATIENCE)
        time.sleep(1)
        assert not (tmp_path / "aborted").exists()
        assert rank.communicate(timeout=PATIENCE)[1].startswith("rank 1 failed: OSError: the disk is gone\n")
    assert (tmp_path / "aborted").exists()


def bad_validation(comm):
    x, y = batch(12)
    tm.fit(trainer(plain), (x, y), 1, validation=[(x[0], 99)], checkpoint="run", comm=comm)


def test_a_failed_validation_ends_the_job_only_once_the_epoch_is_saved(tmp_path):
    assert launch(bad_validation, tmp_path)[0] != 0
    assert tm.load(tmp_path / "run").step == 1


if __name__ == "__main__":
    from mpi4py.MPI import COMM_WORLD

    result = globals()[sys.argv[1]](COMM_WORLD)
    Path(f"rank{COMM_WORLD.rank}").write_bytes(pickle.dumps(result))
