"""Builds small ONNX models, and runs them in ONNX Runtime."""

from types import SimpleNamespace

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


# Quantised models


def quantize_file(path, target, samples, form="QDQ", types=("QUInt8", "QInt8"), **options):
    """With ONNX Runtime's quantiser. `types` are of maps and of weights, and options in capitals are extra ones."""
    from onnxruntime import quantization

    name = onnx.load(path, load_external_data=False).graph.input[0].name
    feeds = iter([{name: image[None]} for image in samples])
    quantization.quantize_static(
        path,
        target,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        quantization.QuantFormat[form],
        activation_type=quantization.QuantType[types[0]],
        weight_type=quantization.QuantType[types[1]],
        extra_options={key: options.pop(key) for key in list(options) if key[0].isupper()},
        **options,
    )
    return target


def unoptimized_run(model, feeds, outputs):
    """Node by node, and without the kernels whose sums saturate."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    _with_unsigned_weights(model.graph)
    model.graph.ClearField("output")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip(outputs, session.run(outputs, feeds), strict=True))


def _with_unsigned_weights(graph):
    """On AVX2, uint8 times int8 saturates. session.x64quantprecision makes this change, but only as an optimisation."""
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    for node in (node for node in graph.node if node.op_type in ("QLinearConv", "QLinearMatMul", "QGemm")):
        x_zero, weight, zero = (stored.get(node.input[position], np.float32(0)) for position in (2, 3, 5))
        if x_zero.dtype == np.uint8 and weight.dtype == np.int8:
            for position, values in ((3, weight), (5, zero)):
                node.input[position] = name = f"{node.output[0]}@{position}"
                graph.initializer.append(onnx.numpy_helper.from_array(values.view(np.uint8) ^ np.uint8(128), name))


def steps_from_runtime(path, image, scratch, **options):
    """For each map of bytes in a file, how far each is from ONNX Runtime's, when both give its node the same inputs.

    Also gives our outputs for that one image, and those of ONNX Runtime from our last bytes.
    """
    model = onnx.load(path)
    graph, feeds = model.graph, {model.graph.input[0].name: image[None]}
    graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    graph.ClearField("value_info")
    outputs, maps = [each.name for each in graph.output], list(feeds)
    for node in graph.node:
        maps += node.output if node.op_type != "Shape" and not set(maps).isdisjoint(node.input) else []
    codes = {name: a for name, a in unoptimized_run(model, feeds, maps[1:]).items() if a.dtype in (np.uint8, np.int8)}

    shown = onnx.ModelProto.FromString(model.SerializeToString())  # it also gives each map's bytes, as a row of floats
    constants = {"@one": np.float32(1), "@row": np.array([1, -1])}
    shown.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in constants.items())
    for name in codes:
        shown.graph.node.append(onnx.helper.make_node("DequantizeLinear", [name, "@one"], [f"{name}@"]))
        shown.graph.node.append(onnx.helper.make_node("Reshape", [f"{name}@", "@row"], [f"{name}@row"]))
        shown.graph.output.append(onnx.ValueInfoProto(name=f"{name}@row"))
    onnx.save(shown, scratch)
    results = outputs_of(tm.from_onnx(scratch, **options), image[None])
    ours = dict(zip(codes, results[len(outputs) :], strict=True))

    for node in graph.node:
        node.input[:] = [f"{name}@ours" if name in codes else name for name in node.input]
    for name, a in codes.items():
        feeds[f"{name}@ours"] = ours[name] = ours[name].reshape(a.shape).astype(a.dtype)
        element_type = onnx.helper.np_dtype_to_tensor_dtype(a.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(f"{name}@ours", element_type, a.shape))
    theirs = unoptimized_run(model, feeds, [*codes, *outputs])
    steps = {name: abs(ours[name].astype(np.int16) - theirs[name]) for name in codes}
    return steps, results[: len(outputs)], [theirs[name] for name in outputs]
