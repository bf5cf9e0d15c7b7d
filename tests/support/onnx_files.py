"""Builds small ONNX models, and runs them in ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import pytiml as tm


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def write(path, body, shape="N, 3, 6, 6", outputs="y", opset=19, **constants):
    """A model from nodes in ONNX's text syntax, on the input `x`. Lists of whole numbers become int64."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}]> model (float[{shape}] x) => (float {outputs}) {{ {body} }}'
    )
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    for name, values in constants.items():
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def runtime_outputs(path, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, x if isinstance(x, dict) else {session.get_inputs()[0].name: x})


def outputs_of(net, x):
    outputs = net.predict(x)
    return list(outputs) if isinstance(outputs, tuple) else [outputs]


def assert_agree(actual, expected, tolerance=1e-5):
    """The tolerance is a share of each output's largest value."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert np.ptp(theirs) > 0
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * abs(theirs).max(), equal_nan=False)


def calibrated(layers, shape):
    """A network whose batch norms keep the signal alive, with a scale and shift of their own for each channel."""
    fitting = [tm.BatchNorm(momentum=1, name=each.name) if isinstance(each, tm.BatchNorm) else each for each in layers]
    net = tm.CNN(fitting, shape, max_batch=8, optimizer=tm.SGD(0), threads=1)
    random = np.random.default_rng(0)
    for layer in net.layers:
        if isinstance(layer, tm.BatchNorm):
            channels = net[layer.name].shape[0]
            values = {"weight": random.uniform(0.3, 0.8, channels), "bias": random.uniform(0.1, 0.6, channels)}
            net.set_params({f"{layer.name}.{name}": each for name, each in values.items()}, strict=False)
    net.forward(normal(8, *shape))
    net.update()
    return net
