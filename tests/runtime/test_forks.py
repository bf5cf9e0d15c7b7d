"""The child of a fork gets whole networks, and neither process is left waiting."""

import textwrap

import pytest
from samples import run_python

START = """
    import os, signal, sys, threading, time, warnings
    import pytiml as tm
    from pytiml._runtime import state
    from pytiml._runtime.engine import Engine
    from pytiml._runtime.param_block import ParamBlock
    from samples import PATIENCE, batch, differing, everything, trained, trainer

    warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about forking with threads
    signal.alarm(PATIENCE // 2)
    net, (x, y) = trainer(), batch()

    def holds_in_a_child(check):
        if not (child := os.fork()):
            signal.alarm(PATIENCE // 4)
            os._exit(0 if check() else 1)
        return os.waitpid(child, 0)[1] == 0

    def before_first(owner, name, happen):
        def once(*arguments):
            setattr(owner, name, original)
            happen()
            return original(*arguments)

        original = getattr(owner, name)
        setattr(owner, name, once)
"""


def run(script):
    return run_python(textwrap.dedent(START) + textwrap.dedent(script))


@pytest.mark.parametrize(
    ("change", "midway"),
    [
        ("net.train_step(x, y)", "Engine, 'update'"),
        ("net.accumulate(x, y)", "Engine, '_close_pass'"),
        ("tm.fit(net, (x, y), 1)", "Engine, 'update'"),
        ("net.set_params(source.get_params())", "ParamBlock, 'set'"),
        ("net.read_state(buffer)", "state, '_copy_pieces'"),
        ("net.read_state_from(source)", "state, '_copy_pieces'"),
    ],
)
def test_a_fork_waits_for_another_threads_change(change, midway):
    script = f"""
        source, buffer, begun = trained(), bytearray(net.state_nbytes), threading.Event()
        source.write_state(buffer)
        {change}
        expected, net = everything(net), trainer()
        before_first({midway}, lambda: (begun.set(), time.sleep(0.2)))
        threading.Thread(target=lambda: {change}).start()
        begun.wait()
        print(holds_in_a_child(lambda: not differing(everything(net), expected) and net.train_step(x, y)))
    """
    assert run(script) == "True"


def test_a_fork_from_within_a_pass_does_not_wait_for_the_update_that_waits_for_that_pass():
    script = """
        server = net.copy(share_params=True, optimizer=None, level=tm.Level.INFER)
        params, training = net.get_params(), threading.Thread(target=net.train_step, args=(x, y))

        def fork():  # as a signal handler would
            training.start()
            time.sleep(0.2)
            print(holds_in_a_child(lambda: not differing(server.get_params(), params) and net.train_step(x, y)))

        before_first(Engine, "_run_forward", fork)
        server.predict(x)
        training.join()
        print(net.step)
    """
    assert run(script).split() == ["True", "1"]


def test_both_processes_can_finish_the_call_that_forked():
    script = """
        children, twin = [], trainer()
        before_first(Engine, "_run_forward", lambda: children.append(os.fork()))
        for each in (net, net, twin, twin):
            each.train_step(x, y)
        is_same = not differing(everything(net), everything(twin))
        if not children[0]:
            os._exit(0 if is_same else 1)
        print(is_same, os.wait()[1])
    """
    assert run(script) == "True 0"


def test_a_worker_that_a_data_set_forks_can_be_terminated_although_fit_holds_signals_back(tmp_path):
    script = f"""
        class Forking:
            def __len__(self):
                return 1

            def __getitem__(self, index):
                print(not holds_in_a_child(lambda: signal.raise_signal(signal.SIGTERM) or True))
                return x[0], y[0]

        tm.fit(net, Forking(), 1, checkpoint={str(tmp_path / "run")!r})
    """
    assert run(script) == "True"
