"""Saving and loading."""

import dataclasses
import errno
import fcntl
import os
import pickle
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from samples import (
    CLASSES,
    PATIENCE,
    SHAPE,
    assert_close,
    assert_same,
    batch,
    every_layer,
    per_pixel,
    plain,
    state_of,
    trained,
    trainer,
)

import pytiml as tm
from pytiml import Level
from pytiml._files import atomic, models, versions
from pytiml._machine import builds

X, Y = batch()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.safetensors"


def metadata_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()


class TestRoundTrip:
    def test_every_kind_of_layer_comes_back(self, path, dtype):
        net = trained(every_layer, dtype=dtype)
        net.save(path)
        loaded = tm.load(str(path), max_batch=6)
        assert (loaded.layers, loaded.input_shape) == (net.layers, SHAPE)
        assert_same(loaded.get_params(), net.get_params())
        assert_same(loaded.predict(X), net.predict(X))

    def test_a_file_opens_on_every_build(self, path, dtype, monkeypatch):
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr(builds, "isa", tm.build_info()["available"][0])
            net = trained(every_layer, level=Level.TRAIN_INSPECT)
        net.save(path, state=True)
        loaded = tm.load(path, dtype=dtype)
        assert_close(loaded.get_params(), net.get_params(), tolerance=0)
        assert_close(state_of(loaded), state_of(net), tolerance=0)
        assert_close(loaded.predict(X), net.predict(X), tolerance=1e-6)

    @pytest.mark.parametrize(
        ("layers", "shape"),
        [([tm.Conv(2, 3), tm.MaxPool(2)], (3, 9)), ([tm.Linear(2, name="tête/0.a")], (5,)), ([tm.ReLU()], SHAPE)],
        ids=["one-dimensional", "flat", "no parameters"],
    )
    def test_other_shapes_of_network_come_back(self, path, layers, shape):
        net, (x, _) = tm.CNN(layers, shape, seed=1, level=Level.INFER_INSPECT), batch(shape=shape)
        expected = net.predict(x)
        net.save(path, state=True)
        loaded = tm.load(path)
        assert_same(state_of(loaded), state_of(net))
        assert_same(loaded.predict(x), expected)

    def test_a_model_keeps_its_classes_outputs_and_loss_but_not_its_training(self, path):
        classes = ["猫", "chien", 'a "b"', "d"]
        loss = tm.CrossEntropy(label_smoothing=0.5)
        net = trained(classes=classes, outputs=["head", "relu1"], loss=loss, copies=2, dtype="float64")
        net.save(path)
        loaded = tm.load(path)
        assert (loaded.classes, len(loaded.predict(X))) == (classes, 2)
        assert_close(tm.evaluate(loaded, (X, Y)), tm.evaluate(net, (X, Y)))
        assert (loaded["head"].level, loaded.lr, loaded.step) == (Level.INFER, None, 0)
        assert (loaded.plan.max_batch, loaded.plan.copies) == (1, 1)

    def test_a_loaded_model_trains_with_the_options_given(self, path):
        net = trainer(seed=5)
        net.save(path)
        loaded = tm.load(path, max_batch=6, optimizer=tm.SGD(0.05, momentum=0.9), seed=5)
        assert loaded.train_step(X, Y) == net.train_step(X, Y)
        assert_same(loaded.get_params(), net.get_params())

    def test_saving_and_loading_hold_no_second_copy_of_the_parameters(self, path):
        net = tm.CNN([tm.Linear(2000)], (1000,))
        tracemalloc.start()
        try:
            net.save(path)
            assert tracemalloc.get_traced_memory()[1] < net.plan.param_bytes / 4
            assert tm.load(path).plan == net.plan
            assert tracemalloc.get_traced_memory()[1] < net.plan.total_bytes + net.plan.param_bytes / 4
        finally:
            tracemalloc.stop()


class TestTheSafetensorsLibrary:
    def test_it_reads_the_parameters_and_the_state(self, path):
        net = trained(level=Level.TRAIN_INSPECT)
        net.save(path)
        assert_same(safetensors.numpy.load_file(path), net.get_params())
        net.accumulate(X, Y)
        net.save(path, state=True)
        state = {f"state/{key}": values for key, values in state_of(net).items()}
        assert_same(safetensors.numpy.load_file(path), net.get_params() | state)

    def test_a_file_that_it_rewrote_still_loads(self, path, tmp_path):
        net = trained()
        net.save(path, state=True)
        safetensors.numpy.save_file(safetensors.numpy.load_file(path), tmp_path / "again", metadata_of(path))
        assert_same(tm.load(tmp_path / "again").get_params(), net.get_params())


class TestVariations:
    def test_input_shape_runs_the_parameters_on_another_size(self, path):
        net, (x, _) = trainer(per_pixel, seed=1), batch(shape=(3, 11, 14))
        net.save(path)
        built = tm.CNN(per_pixel(), (3, 11, 14), seed=1)
        assert_same(tm.load(path, input_shape=(3, 11, 14)).predict(x), built.predict(x))

    def test_input_shape_drops_the_maps_of_the_old_size(self, path):
        # Eight and nine rows pool to the same four, so the unpool's input stays and only its output changes.
        net = trainer(per_pixel, level=Level.INFER_INSPECT)
        net.predict(X)
        net.save(path, state=True)
        loaded = tm.load(path, input_shape=(3, 9, 9))
        assert_same(loaded["maxunpool1"].state["feature_map"], np.zeros((6, 6, 9, 9), np.float32))

    @pytest.mark.parametrize("state", [False, True])
    @pytest.mark.parametrize("features", [CLASSES, 7])
    def test_replace_gives_a_fresh_layer_and_keeps_the_rest(self, path, features, state):
        net = trained(classes=list("abcd"))
        net.save(path, state=state)
        loaded = tm.load(path, replace={"head": tm.Linear(features)})
        fresh = tm.CNN([tm.Linear(features, name="head")], (20,))
        assert_same(loaded.get_params(), net.get_params() | fresh.get_params())
        assert not any(values.any() for values in loaded["head"].state.values())
        assert loaded.classes == (net.classes if features == CLASSES else None)

    def test_a_replacement_takes_over_the_wiring(self, path):
        tm.CNN([tm.Tanh(), tm.Sigmoid(name="last", inputs="input")], SHAPE).save(path)
        assert_close(tm.load(path, replace={"last": tm.ReLU()}).predict(X), np.maximum(X, 0), tolerance=0)

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"input_shape": (1, 8, 8)}, r"conv1.weight would have the shape \(6, 1, 3, 3\)"),
            ({"replace": {"conv2": tm.Conv(9, 3)}}, r"head.weight would have the shape \(4, 36\)"),
            ({"replace": {"haed": tm.Linear(2)}}, "did you mean 'head'"),
            ({"replace": {"head": tm.Linear(2, name="tail")}}, "takes the name of the one it replaces"),
            ({"levels": {"tail": 1}}, "levels: .*'tail'"),
        ],
    )
    def test_a_bad_variation_is_not_blamed_on_the_file(self, path, options, message):
        trainer(plain).save(path)
        with pytest.raises(ValueError, match=message) as caught:
            tm.load(path, **options)
        assert not isinstance(caught.value, tm.FormatError)


def assert_refused(path, contents, message=""):
    path.write_bytes(contents)
    with pytest.raises(tm.FormatError, match=f"{re.escape(str(path))}: .*{message}"):
        tm.load(path)


class TestBadFiles:
    @pytest.fixture
    def good(self, path):
        tm.CNN([tm.Linear(2)], (3,)).save(path)
        return path.read_bytes()

    def test_every_truncation_is_refused(self, path, good):
        for length in range(len(good)):
            assert_refused(path, good[:length])

    @pytest.mark.parametrize("flipped", [0x01, 0x20, 0x80], ids=["neighbour", "other case", "not text"])
    def test_every_altered_byte_is_refused(self, path, good, flipped):
        for position in range(len(good)):
            altered = bytearray(good)
            altered[position] ^= flipped
            assert_refused(path, altered)

    def test_trailing_bytes_are_refused(self, path, good):
        assert_refused(path, good + b"\0", "too long")

    def test_a_newer_version_asks_for_an_upgrade(self, path, monkeypatch):
        with monkeypatch.context() as future:
            future.setattr(versions, "version_for", lambda *_: models.FORMAT_VERSION + 1)
            trainer(plain).save(path)
        assert_refused(path, path.read_bytes(), "upgrade pytiml")

    def test_other_formats_are_named_as_such(self, path):
        assert_refused(path, pickle.dumps(plain()), "not a safetensors file")
        assert_refused(path, safetensors.numpy.save({"weight": np.ones(3, "f4")}), "not a pytiml model")

    def test_a_missing_file_is_not_a_format_error(self, path):
        with pytest.raises(FileNotFoundError):
            tm.load(path)


class TestAtomicWrites:
    @pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
    def test_a_failed_save_leaves_the_previous_file_and_no_other(self, path, failure, monkeypatch):
        trainer(plain).save(path)
        previous = path.read_bytes()

        def fail(descriptor):
            raise failure

        monkeypatch.setattr(os, "fsync", fail)
        with pytest.raises(type(failure)):
            trainer(plain, seed=1).save(path)
        assert path.read_bytes() == previous
        assert list(path.parent.iterdir()) == [path]

    def test_readers_and_rival_writers_only_meet_whole_files(self, path):
        nets = [tm.CNN([tm.Linear(300)], (100 + size,)) for size in range(2)]
        nets[0].save(path)

        def save_and_load(net):
            for _ in range(10):
                net.save(path)
                loaded = tm.load(path)
                assert_same(loaded.get_params(), nets[loaded.input_shape[0] - 100].get_params())

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(save_and_load, nets, timeout=PATIENCE))
        assert list(path.parent.iterdir()) == [path]

    def test_a_link_and_the_permissions_survive(self, path, tmp_path):
        path.touch(0o600)
        link = tmp_path / "latest"
        link.symlink_to(path)
        trainer(plain).save(link)
        assert link.is_symlink()
        assert path.stat().st_mode & 0o777 == 0o600
        assert tm.load(path).input_shape == SHAPE

    def test_a_place_that_cannot_hold_a_file_is_named(self, tmp_path):
        net = trainer(plain)
        with pytest.raises(FileNotFoundError, match="missing/net"):
            net.save(tmp_path / "missing" / "net")
        with pytest.raises(IsADirectoryError):
            net.save(tmp_path)
        assert not list(tmp_path.iterdir())


def test_a_descriptor_that_a_fork_inherited_does_not_keep_the_file_locked(tmp_path):
    with atomic.replacing(tmp_path / "net") as file:
        inherited = os.dup(file.fileno())
    with os.fdopen(inherited, "wb"), (tmp_path / "net").open("rb") as again:
        fcntl.flock(again, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises if it would have to wait


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [("absent/", OSError, "names a folder"), ("loop", OSError, "symbolic links"), ("net.ONNX", ValueError, "to_onnx")],
)
def test_a_name_that_is_not_a_models_is_refused(name, error, message, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(error, match=message):
        trainer().save(f"{tmp_path}/{name}")
    assert [path.name for path in tmp_path.iterdir()] == ["loop"]


def test_parameters_that_float32_cannot_hold_are_not_narrowed(tmp_path):
    net = trainer(dtype="float64")
    net.set_params({"head.bias": [0, 1e300, 0, 0]}, strict=False)
    net.save(tmp_path / "net")
    for narrow in (partial(tm.load, tmp_path / "net"), partial(net.copy, share_params=False)):
        with pytest.raises(ValueError, match=r"head\.bias has values that are not finite in float32"):
            narrow(dtype="float32")


@pytest.mark.parametrize("loss", [tm.CrossEntropy(class_weights=[1, 2]), tm.BinaryCrossEntropy([1, 2])], ids=repr)
def test_a_saved_loss_that_does_not_fit_the_layers_is_the_files_fault(loss, tmp_path):
    net = trainer()
    net._engine.options = dataclasses.replace(net._engine.options, loss=loss)
    net.save(tmp_path / "net")
    with pytest.raises(tm.FormatError, match=r"net: .* has 2 values"):
        tm.load(tmp_path / "net")
