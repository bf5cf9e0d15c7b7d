import json

import numpy as np
import onnxruntime
import pytest

import pytiml as tm


@pytest.fixture
def base(pytiml):
    """Stands for a pretrained classifier, with stages at the strides 2, 4 and 8."""
    layers = [tm.Normalize(128, 64)]
    for channels in (8, 16, 16):
        layers += [tm.Conv(channels, 3, stride=2, padding=1, init="he"), tm.ReLU()]
    names = list(map(str, range(1000)))
    layers += [tm.GlobalAvgPool(), tm.Linear(1000)]
    tm.CNN(layers, (3, 24, 24), classes=names, preprocess=tm.Preprocess(0.9)).save("base")


@pytest.fixture
def as_json(pytiml):
    def run(line):
        result = pytiml(f"{line} --json")
        assert result.status == 0, result.err
        return json.loads(result.out)

    return run


@pytest.fixture
def whole_path(pytiml, as_json):
    """What every task must offer for the model "net": a report, a table, int8 and ONNX. Gives the figures of each."""

    def run(data, file):
        figures = as_json(f"eval net {data} --report report.html --csv results.csv")
        assert as_json(f"eval net {data} --report report.html --csv results.csv") == figures  # it knows its own table
        assert pytiml("convert net net.onnx").status == 0
        assert as_json(f"predict net.onnx {file}") == as_json(f"predict net {file}")
        x = np.random.default_rng(0).random((1, *(net := tm.load("net")).input_shape), np.float32)
        found, expected = onnxruntime.InferenceSession("net.onnx").run(None, {"input": x})[0], net.predict(x)
        expected = expected[0] if isinstance(expected, tuple) else expected
        np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())
        assert "int8" in as_json(f"quantize net {data} -o small")
        return figures, as_json(f"eval small {data}")

    return run
