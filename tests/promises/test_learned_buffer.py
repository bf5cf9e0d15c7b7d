"""A buffer that `model_save` wrote on x86-64, with the checkpoint of its export. Never write them again."""

from pathlib import Path

import numpy as np
import safetensors.numpy
from samples import assert_same

import pytiml as tm

FOLDER = Path(__file__).with_name("learned-1")


def test_it_opens_and_a_new_export_has_the_same_header(tmp_path):
    saved = safetensors.numpy.load_file(FOLDER / "learned.bin")
    net = tm.from_c(FOLDER, FOLDER / "learned.bin")
    assert net.step == 3
    assert_same(net.get_params(trainable_only=True), {key: saved[key] for key in ("head.weight", "head.bias")})
    np.testing.assert_array_equal(net["head"].state["weight_sq_avg"], saved["state/head.weight_sq_avg"])
    tm.to_c(net, tmp_path)
    data = (FOLDER / "learned.bin").read_bytes()
    assert data[: 8 + int.from_bytes(data[:8], "little")] in (tmp_path / "weights.bin").read_bytes()
