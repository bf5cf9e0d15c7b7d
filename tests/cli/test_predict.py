"""The `predict` command shows a model's own probabilities, whatever form its output has."""

import json

import numpy as np
import pytest
from PIL import Image

import pytiml as tm


@pytest.mark.parametrize("loss", [tm.CrossEntropy(), tm.BinaryCrossEntropy()], ids=repr)
@pytest.mark.parametrize(
    ("head", "logits"),
    [
        (tm.Softmax(), np.log([0.75, 0.25])),
        (tm.LogSoftmax(), np.log([3, 1])),
        (tm.Sigmoid(), np.log([3, 1 / 3])),
        (tm.HardSigmoid(), [1.5, -1.5]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_nothing_is_applied_twice(pytiml, head, logits, loss):
    net = tm.CNN([tm.Conv(2, 1), tm.GlobalAvgPool(), head, tm.Flatten(), tm.Dropout()], (1, 4, 4), loss=loss)
    net.set_params({"conv1.weight": np.zeros((2, 1, 1, 1)), "conv1.bias": logits})
    net.save("model")
    Image.new("L", (4, 4)).save("a.png")
    (result,) = json.loads(pytiml("predict model a.png --json").out)
    assert [each["probability"] for each in result["top"]] == pytest.approx([0.75, 0.25])
