"""What a released version promised: its public surface stays, and what it wrote still opens.

Each folder here was written by the release that it is named after, on x86-64. Never write one again.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from samples import assert_close, run_python, state_of, stateful, trained, trainer
from surface import surface, taken_back

import pytiml as tm
from pytiml._cli import main

HERE = Path(__file__).parent
every_release = pytest.mark.parametrize("release", sorted(HERE.glob("released/*")), ids=lambda folder: folder.name)
with_arrays = pytest.mark.skipif(np.__version__ == "1.26.0", reason="it cannot read the pickles of NumPy 2")


@every_release
def test_no_name_argument_or_flag_has_gone(release):
    released = (release / "surface.txt").read_text().splitlines()
    assert len(released) > 200
    assert taken_back(released, surface()) == []


@pytest.mark.parametrize(
    ("now", "holds"),
    [
        ("f(a, b=1, *, c=2, **options)", True),
        ("f(a=0, b=1, c=2, d=3, *, e=4, **others)", True),
        ("g(a, b=1, *, c=2, **options)", False),
        ("f", False),
        ("f(x, b=1, *, c=2, **options)", False),
        ("f(a, d=3, b=1, *, c=2, **options)", False),
        ("f(a, *, b=1, c=2, **options)", False),
        ("f(a, /, b=1, *, c=2, **options)", False),
        ("f(a, b=2, *, c=2, **options)", False),
        ("f(a, b, *, c=2, **options)", False),
        ("f(a, b=1, *, c=2, d, **options)", False),
        ("f(a, b=1, **options)", False),
        ("f(a, b=1, *, c=2)", False),
    ],
)
def test_a_signature_may_grow_but_not_change(now, holds):
    assert (not taken_back(["f(a, b=1, *, c=2, **options)"], [now])) == holds


def test_a_method_that_goes_is_missed(monkeypatch):
    before = surface()
    monkeypatch.delattr(tm.CNN, "zero_grad")
    assert taken_back(before, surface()) == ["pytiml.CNN.zero_grad(self)"]


@every_release
@with_arrays
def test_pickles_load(release):
    found = pickle.loads((release / "objects.pickle").read_bytes())
    for spelled, description in found["descriptions"].items():
        made = eval(spelled, {name: getattr(tm, name) for name in tm.__all__} | {"inf": np.inf})
        assert (description, hash(description)) == (made, hash(made))
    assert tm.CNN([each for each in found["descriptions"].values() if each == tm.ReLU6()], (1,)).predict([[7]]) == 6
    assert found["levels"] == [tm.Level(number) for number in (1, 2, 3, 4)]
    assert (found["plan"].param_bytes, found["plan"].threads) == (192, 1)
    assert [type(error) for error in found["errors"]] == [tm.BudgetError, tm.FormatError, tm.NonFiniteError]
    assert (found["data"].y.tolist(), found["data"].classes) == ([1, 0], ["a", "b"])


@every_release
@with_arrays
def test_pickles_load_before_anything_else_is_imported(release):
    script = "import pickle, sys; print(len(pickle.load(open(sys.argv[1], 'rb'))['descriptions']))"
    assert int(run_python(script, release / "objects.pickle")) > 40


@every_release
def test_a_state_buffer_is_read(release):
    options = {"level": tm.Level.TRAIN_INSPECT, "optimizer": tm.Adam(), "copies": 2, "max_batch": 3, "dtype": "float64"}
    net = trainer(stateful, (1, 6, 6), **options)
    net.read_state((release / "state.bin").read_bytes())
    assert_close(state_of(net), state_of(trained(stateful, shape=(1, 6, 6), **options)))
    assert net.step == 2


@every_release
def test_a_dump_agrees_with_the_model_that_it_was_made_of(release, capsys):
    assert main(["state", str(HERE / "format-1/model.safetensors"), "--diff", str(release / "dump.npz")]) == 0
    printed = capsys.readouterr().out  # on another instruction set, a line between the two says so
    assert "input 1, parameter 18, state 35, output 1.\n" in printed
    assert printed.endswith("\nNo differences.\n")


@every_release
def test_what_was_loaded_is_saved_as_the_same_file(release, tmp_path):
    for path, state in ((HERE / "format-1/model.safetensors", False), (release / "checkpoint.safetensors", True)):
        tm.load(path).save(tmp_path / "again", state=state)
        assert (tmp_path / "again").read_bytes() == path.read_bytes()


@every_release
def test_a_released_model_sees_the_pixels_that_it_was_trained_on(release):
    with np.load(release / "pixels/expected.npz") as expected:
        assert len(expected) == 18
        for key, pixels in expected.items():
            channels, name = key.split("-")
            net = tm.load(release / f"pixels/{channels}.safetensors")
            np.testing.assert_array_equal(net.prepare(release / "pixels" / name), pixels, err_msg=key, strict=True)
