"""`padding="same"`, which follows the input's size."""

import numpy as np
import pytest
from numerics import check

import pytiml as tm


@pytest.mark.parametrize("shape", [(4, 8, 9), (4, 1, 2), (4, 10)])
@pytest.mark.parametrize(
    "sizes",
    [
        {"kernel_size": 3, "stride": 2},
        {"kernel_size": 5, "stride": 2, "groups": 4},
        {"kernel_size": 4},
        {"kernel_size": 2, "stride": 3, "dilation": 3},
        {"kernel_size": 1, "stride": 4, "caffe_mode": False},
    ],
)
def test_it_agrees_with_the_reference(sizes, shape):
    check([tm.Conv(4, padding="same", **sizes)], shape, "float64")


@pytest.mark.parametrize(("shape", "padding"), [((2, 8, 9), (0, 1, 1, 1)), ((2, 7, 4), (1, 0, 1, 1))])
def test_a_saved_network_pads_each_size_as_tensorflow_does_and_so_does_its_export(shape, padding, tmp_path):
    tm.CNN([tm.Conv(3, 3, stride=2, padding="same")], (2, 6, 6)).save(tmp_path / "net")
    net, x = tm.load(tmp_path / "net", input_shape=shape), np.random.default_rng(0).random((1, *shape), "f4")
    expected = tm.CNN([tm.Conv(3, 3, stride=2, padding=padding)], shape).predict(x)
    np.testing.assert_array_equal(net.predict(x), expected)
    onnxruntime = pytest.importorskip("onnxruntime")  # which the emulated Arm lacks
    tm.to_onnx(net, tmp_path / "net.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: x})[0], expected, atol=1e-6)


def test_no_other_word_and_no_other_layer_takes_it():
    with pytest.raises(ValueError, match="or \"same\", got 'valid'"):
        tm.Conv(4, 3, padding="valid")
    with pytest.raises(TypeError, match="padding must be a whole number"):
        tm.ConvTranspose(4, 3, padding="same")
