"""The check of a folder of ONNX files."""

import pytest
import zoo
from onnx_files import normal, write

import pytiml as tm


@pytest.fixture
def folder(tmp_path):
    write(
        tmp_path / "small.onnx",
        "a = Conv(x, conv_weight) y = Tanh(a)",
        "N, 3, H, W",
        conv_weight=normal(2, 3, 3, 3) / 5,
    )
    return tmp_path


def test_a_file_that_is_refused_fails_and_the_others_go_on(folder, capsys):
    write(folder / "mixing.onnx", "y = Softmax<axis=0>(x)")
    assert zoo.main([str(folder), "--size", "8"]) == 1
    *_, reason, row, total = capsys.readouterr().out.splitlines()
    assert ("across the batch" in reason, "FAILS" in row, total) == (True, False, "1 of 2 files pass")


def test_a_gradient_that_is_a_thousandth_off_fails(folder, monkeypatch, capsys):
    backward = tm.CNN.backward
    monkeypatch.setattr(tm.CNN, "backward", lambda net, dy: backward(net, 1.001 * dy))
    assert zoo.main([str(folder), "--size", "8", "--only", "predict", "dx", "dw"]) == 1
    assert capsys.readouterr().out.splitlines()[1].split()[2:] == ["FAILS", "FAILS"]
