"""What the tests of the exporter ask of every file."""

import numpy as np
import onnx
import onnxruntime
from onnx_files import normal, outputs_of
from samples import assert_same

import pytiml as tm


def randomised(layers, shape, **options):
    net = tm.CNN(layers, shape, threads=1, **options)
    random = np.random.default_rng(1)
    net.set_params(
        {
            key: random.uniform(0.5, 1.5, values.shape) if values.ndim == 1 or np.ptp(values) == 0 else values
            for key, values in net.get_params().items()
        }
    )
    return net


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def inputs_for(input_shape, batch):
    shapes = input_shape if isinstance(input_shape, dict) else {"input": input_shape}
    return {name: 3 * normal(batch, *shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items(), 5)}


def predicted(net, inputs):
    return outputs_of(net, tuple(inputs.values()) if len(inputs) > 1 else next(iter(inputs.values())))


def assert_near(actual, expected, tolerance, what):
    """The tolerance is a share of each output's largest value."""
    for ours, theirs in zip(actual, expected, strict=True):
        limit = tolerance * abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=limit, equal_nan=False, err_msg=what, strict=True)


def without_record(path):
    """A copy that an import has to understand node by node."""
    model = onnx.load(path)
    kept = {each.key: each.value for each in model.metadata_props if each.key != "pytiml.network"}
    if len(kept) == len(model.metadata_props):
        return None
    onnx.helper.set_model_props(model, kept)
    onnx.save(model, bare := path.with_name("bare.onnx"))
    return bare


def check_export(net, path, tolerance=1e-5, by_nodes=True):
    """The file is valid, ONNX Runtime agrees at any batch, and so does its import, with and without the record."""
    tm.to_onnx(net, path)
    onnx.checker.check_model(path, full_check=True)
    session, back = session_of(path), tm.from_onnx(path, threads=1)
    for batch in (1, 3):
        inputs = inputs_for(net._graph.input_shape, batch)
        expected = predicted(net, inputs)
        assert_near(session.run(None, inputs), expected, tolerance, f"ONNX Runtime on {net.layers}")
    assert_near(predicted(back, inputs), expected, tolerance, f"the import of {net.layers}")
    if bare := without_record(path):
        assert back.layers == net.layers
        if by_nodes:
            other = tm.from_onnx(bare, threads=1)
            needed = {name: inputs[name] for name in other._graph.inputs} if len(inputs) > 1 else inputs
            assert_near(predicted(other, needed), expected, tolerance, f"the nodes of {net.layers}")
    return back


def assert_same_network(back, net):
    assert (back.layers, back.input_shape) == (net.layers, net.input_shape)
    assert_same(back.get_params(), net.get_params())
