"""Files hold what the schema lists, whatever else the classes gain."""

import pickle

import pytest
from samples import batch, plain, trainer

import pytiml as tm
from pytiml._base import description
from pytiml._files import schema
from pytiml._model.options import Options


@pytest.fixture
def later_conv(monkeypatch):
    """Conv as a later version might have it, with one more argument."""
    monkeypatch.setitem(description.KINDS, "Conv", tm.Conv)
    fields = {"__module__": "pytiml._layers", "__annotations__": {"tilt": int}, "tilt": 0}
    return lambda: monkeypatch.setattr(tm, "Conv", type("Conv", (tm.Conv,), fields))


def saved_bytes(net, path):
    net.save(path, state=True)
    net.write_state(buffer := bytearray(net.state_nbytes))
    return path.read_bytes(), buffer


def test_a_new_argument_changes_no_file_that_does_not_use_it(later_conv, tmp_path):
    before = saved_bytes(trainer(plain), tmp_path / "net")
    later_conv()
    assert saved_bytes(trainer(plain), tmp_path / "net") == before
    tm.CNN([tm.Conv(2, 1, tilt=3)], (1, 2, 2)).save(tmp_path / "net")
    assert tm.load(tmp_path / "net").layers[0].tilt == 3


def test_a_pickle_from_before_an_argument_gets_its_default(later_conv):
    pickled = pickle.dumps(tm.Conv(2, 1))
    later_conv()
    assert pickle.loads(pickled) == tm.Conv(2, 1, tilt=0)


def test_a_new_field_of_the_progress_changes_no_file(tmp_path):
    net = trainer(plain)
    tm.fit(net, batch(), 1)
    before = saved_bytes(net, tmp_path / "net")
    for record in (net._engine.progress, net._engine.run, net._engine.options):
        vars(record)["added"] = 1
    assert saved_bytes(net, tmp_path / "net") == before


def test_no_build_option_is_forgotten():
    assert {
        *schema.CHECKPOINT_OPTIONS,
        *schema.LATER_CHECKPOINT_OPTIONS,
        "precision",
        "threads",
        "legacy_pixels",
        "provenance",
        "task",
    } == Options().as_dict().keys()
