"""Files that earlier versions wrote, on x86-64. Every later version must open them, on any processor.

Never write them again: a new format gets a folder of its own.
"""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from samples import assert_close, assert_same, state_of

import pytiml as tm

pytestmark = pytest.mark.parametrize(
    "folder",
    [Path(__file__).parent / f"format-{version}" for version in (1, 2)],
    ids=lambda folder: folder.name,
)


@pytest.fixture
def expected(folder):
    with np.load(folder / "expected.npz") as archive:
        arrays = dict(archive)
    for key in ("x", "train_x"):  # named inputs have an array each, such as x_picture
        named = {name.removeprefix(f"{key}_"): each for name, each in arrays.items() if name.startswith(f"{key}_")}
        arrays.setdefault(key, named)
    return arrays


def test_a_model_of_every_kind_of_layer_predicts_what_it_did(folder, expected, dtype):
    net = tm.load(folder / "model.safetensors", dtype=dtype, threads=1)
    assert_close(net.predict(expected["x"]), expected["scores"], tolerance=1e-6)
    assert net.classes == ["a", "b", "ç", "d"]
    assert net.preprocess == tm.Preprocess(0.9, interpolation="bicubic")


def test_a_checkpoint_brings_back_every_bit(folder):
    stored = safetensors.numpy.load_file(folder / "checkpoint.safetensors")
    net = tm.load(folder / "checkpoint.safetensors", threads=1)
    assert_same(net.get_params() | {f"state/{key}": values for key, values in state_of(net).items()}, stored)
    assert (net.step, net.plan.max_batch, net.plan.copies) == (5, 4, 2)


def test_a_checkpoint_from_within_an_epoch_finishes_its_run(folder, expected, dtype):
    net = tm.load(folder / "checkpoint.safetensors", dtype=dtype, threads=1)
    history = tm.fit(net, (expected["train_x"], expected["train_y"]), 3)
    assert_close([figures["loss"] for figures in history], expected["losses"], tolerance=1e-5)
    assert_close(net.predict(expected["x"]), expected["final_scores"], tolerance=1e-5)
