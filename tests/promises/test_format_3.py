"""Files of format 3, written on x86-64. It has int8, bfloat16 and the tasks. Never write them again."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from samples import assert_close, assert_same

import pytiml as tm

FOLDER = Path(__file__).with_name("format-3")
MODELS = {  # each one's task and preprocess
    "int8": (None, None),
    "anomalies": (tm.Anomalies(1.5), None),
    "boxes": (tm.Boxes(threshold=0.4, overlap=0.5), tm.Preprocess(letterbox=True, white=1, interpolation="opencv")),
    "sound": (None, tm.Preprocess(rate=8000)),
    "values": (tm.Values(), tm.Preprocess(columns=["x", "y"], label_column="fat")),
}


@pytest.fixture
def expected():
    with np.load(FOLDER / "expected.npz") as archive:
        return dict(archive)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_what_it_did(name, expected):
    net = tm.load(FOLDER / f"{name}.safetensors")
    outputs = net.predict(expected["pictures" if len(net.input_shape) == 3 else "signals"])
    assert_close(outputs[0] if name == "anomalies" else outputs, expected[name], tolerance=1e-5)
    assert (net.task, net.preprocess) == MODELS[name]


@pytest.mark.parametrize("name", [*MODELS, "checkpoint"])
def test_no_tensor_is_lost_when_a_file_is_saved_again(name, tmp_path):
    path = FOLDER / f"{name}.safetensors"
    assert safetensors.safe_open(path, "numpy").metadata()["format_version"] == "3"
    tm.load(path).save(tmp_path / "again", state=name == "checkpoint")
    assert_same(*map(safetensors.numpy.load_file, (tmp_path / "again", path)))


def test_a_checkpoint_in_bfloat16_finishes_its_run(expected):
    history = tm.fit(tm.load(FOLDER / "checkpoint.safetensors"), (expected["pictures"], expected["labels"]), 4)
    assert_close([figures["loss"] for figures in history], expected["losses"], tolerance=2**-7)  # a step of bfloat16
    assert "val_loss" in history[-1]
