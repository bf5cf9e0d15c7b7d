"""What PyTorch's two exporters write."""

import importlib
import warnings

import numpy as np
import pytest
from networks import NETWORKS
from onnx_files import assert_agree, calibrated, normal, outputs_of

import pytiml as tm

pytestmark = pytest.mark.torch
EXPORTERS = pytest.mark.parametrize("dynamo", [True, False], ids=["dynamo", "script"])


@pytest.fixture
def torch():
    return importlib.import_module("torch")


@pytest.fixture
def build(torch):
    def model(name, *arguments, source="torch_models"):
        torch.manual_seed(0)
        module = getattr(importlib.import_module(source), name)(*arguments)
        for key, values in module.state_dict().items():
            if values.ndim == 1 and not key.endswith("bias"):
                values.uniform_(0.3, 0.9)
        return module.eval()

    return model


@pytest.fixture
def export(torch, path):
    def write(module, shape, dynamo, symbolic=(), **options):
        """`symbolic` lists the axes that stay open. Without any, the batch is fixed at 1."""
        if symbolic and dynamo:
            options["dynamic_shapes"] = (dict.fromkeys(symbolic, torch.export.Dim.DYNAMIC),)
        elif symbolic:
            options["dynamic_axes"] = {"x": {axis: f"size{axis}" for axis in symbolic}}
        x = torch.zeros(2 if symbolic else 1, *shape)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module, (x,), path, input_names=["x"], dynamo=dynamo, verbose=False, **options)
        return path

    return write


@pytest.fixture
def compare(torch):
    def check(net, module, tolerance=1e-5):
        x = normal(3, *net.input_shape, seed=3)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            y = module(torch.from_numpy(x))
        assert_agree(outputs_of(net, x), [each.numpy() for each in (y if isinstance(y, tuple) else [y])], tolerance)

    return check


@EXPORTERS
@pytest.mark.parametrize("symbolic", [(), (0,)], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("name", ["Mobile", "UNet", "Classic", "Signal"])
def test_model(name, symbolic, dynamo, build, export, compare):
    module = build(name)
    net = tm.from_onnx(export(module, module.shape, dynamo, symbolic), threads=1)
    compare(net, module)
    assert "fc" in net


@EXPORTERS
@pytest.mark.parametrize("symbolic", [(), (0,)], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("name", ["Transformer", "Modern", "Restoring", "Tied"])
def test_block(name, symbolic, dynamo, build, export, compare):
    module = build(name, source="torch_blocks")
    options = {"max_batch": 4, "optimizer": tm.Adam(1e-3), "loss": tm.MSE(), "threads": 1}
    net = tm.from_onnx(export(module, module.shape, dynamo, symbolic), **options)
    compare(net, module)
    assert set(module.layers.split()) <= {type(layer).__name__ for layer in net.layers}
    x = normal(4, *module.shape)
    targets = normal(*net.predict(x).shape, seed=1)
    losses = [net.train_step(x, targets) for _ in range(8)]
    assert losses[-1] < losses[0]
    assert sum(each.size for each in net.get_grads().values()) == sum(each.numel() for each in module.parameters())


@pytest.mark.parametrize("opset", [11, 13, 17])
@pytest.mark.parametrize("name", ["Mobile", "UNet", "Signal"])
def test_older_opset(name, opset, build, export, compare):
    module = build(name)
    compare(tm.from_onnx(export(module, module.shape, False, (0,), opset_version=opset), threads=1), module)


@pytest.mark.parametrize("symbolic", [(), (0,)], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("shape", [(3, 7, 9), (3, 9)])
def test_unpooling(shape, symbolic, build, export, compare):
    module = build("Unpooling", *shape)
    net = tm.from_onnx(export(module, shape, True, symbolic), threads=1)
    compare(net, module)
    assert [type(layer) for layer in net.layers] == [tm.MaxPool, tm.Conv, tm.MaxUnpool, tm.Conv]


@EXPORTERS
def test_symbolic_image_size(dynamo, build, export, compare):
    module = build("UNet")
    net = tm.from_onnx(export(module, module.shape, dynamo, (0, 2, 3)), input_shape=(2, 16, 9), threads=1)
    compare(net, module)
    compare(net.copy(share_params=True, input_shape=(2, 20, 13)), module)


@EXPORTERS
def test_layers_have_their_modules_names_and_train(dynamo, build, export):
    module = build("Mobile")
    options = {"max_batch": 4, "optimizer": tm.SGD(0.1), "levels": {"features.*": tm.Level.INFER}, "threads": 1}
    net = tm.from_onnx(export(module, module.shape, dynamo), replace={"fc": tm.Linear(2)}, **options)
    trained = {key.rpartition(".")[0] for key in net.get_grads()}
    assert trained == {"gate.1", "gate.3", "excite.0", "excite.2", "fc"}
    assert all(name in net for name in ("features.0.0", "features.1.0", "features.1.2"))
    losses = [net.train_step(normal(4, *module.shape), np.arange(4) % 2) for _ in range(5)]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("name", "dynamo"),
    [(name, dynamo) for name in NETWORKS for dynamo in (True, False) if dynamo or name != "segnet"],  # it cannot unpool
)
def test_benchmark_network(name, dynamo, export, compare):
    shape = (NETWORKS[name].input_shape[0], 32, 32)
    twin = importlib.import_module("torch_twin").Twin(calibrated(NETWORKS[name].layers(), shape)).eval()
    compare(tm.from_onnx(export(twin, shape, dynamo), threads=1), twin, tolerance=1e-4)
