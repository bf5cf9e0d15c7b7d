"""One image through each runtime, from a NumPy array to a NumPy array, given a folder from `exports`."""

import os
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import exports
import numpy as np
from foreign import FOREIGN_NETWORKS
from jobs import Call
from networks import ALL_NETWORKS
from turns import Job

import pytiml as tm


def runtimes(name: str, threads: int, precision: str = "float32") -> dict[str, list[Job]]:
    """Each runtime in the forms that may be its fastest, which depends on the network and the processor.

    Where pytiml computes in bfloat16, a peer may do so too, or stay in float32.
    """
    folder = exports.exported(name)
    is_foreign = name in FOREIGN_NETWORKS
    onnx_files = (exports.TORCH_ONNX,) if is_foreign else (exports.PYTIML_ONNX, exports.TORCH_ONNX)
    forms = {
        "pytiml": [partial(pytiml, name, folder, threads, precision)],
        "ONNX Runtime": [partial(onnx_runtime, folder, threads, file) for file in onnx_files],
        "OpenVINO": [partial(openvino, folder, threads, file) for file in onnx_files],
        "ncnn": [partial(ncnn, folder, threads, winograd) for winograd in (True, False)],
        "PyTorch": [partial(pytorch, folder, threads, one_dnn_layout) for one_dnn_layout in (False, True)],
    }
    if precision == "bfloat16":
        forms["OpenVINO"] += [partial(form, precision="bf16") for form in forms["OpenVINO"]]
        forms["ncnn"] += [partial(form, in_bfloat16=True) for form in forms["ncnn"]]
        forms["PyTorch"].append(partial(pytorch, folder, threads, one_dnn_layout=False, in_bfloat16=True))
    return forms | {runtime: [] for runtime in obstacles(name)}


def obstacles(name: str) -> dict[str, str]:
    """The runtimes that cannot run this network, with the reason. Any other failure is an error."""
    layers = ALL_NETWORKS[name].layers() if name in ALL_NETWORKS else []
    unpools = any(isinstance(layer, tm.MaxUnpool) for layer in layers)
    return {"ncnn": "no unpooling"} if unpools else {}


def pytiml_net(name: str, folder: Path, threads: int | None, **options: Any) -> tm.CNN:
    if name in FOREIGN_NETWORKS:
        return tm.from_onnx(folder / exports.TORCH_ONNX, threads=threads, **options)
    net = tm.CNN(ALL_NETWORKS[name].layers(), ALL_NETWORKS[name].input_shape, threads=threads, **options)
    with np.load(folder / exports.PARAMS) as params:
        net.set_params(dict(params))
    return net


def pytiml(name: str, folder: Path, threads: int, precision: str = "float32") -> Call:
    net, x = pytiml_net(name, folder, threads, precision=precision), np.load(folder / exports.IMAGE)
    return lambda: net.predict(x)


def onnx_runtime(folder: Path, threads: int, file: str | Path) -> Call:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx
    import onnxruntime

    x, model = np.load(folder / exports.IMAGE), onnx.load(folder / file)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    (source,), (result,) = model.graph.input, model.graph.output
    if symbolic_batch := source.type.tensor_type.shape.dim[0].dim_param:
        options.add_free_dimension_override_by_name(symbolic_batch, 1)
    session = onnxruntime.InferenceSession(folder / file, options, ["CPUExecutionProvider"])
    results, feed = [result.name], {source.name: x}
    return lambda: session.run(results, feed)[0]


def openvino(folder: Path, threads: int, file: str | Path, precision: str | None = "f32") -> Call:
    sys.modules["openvino.tools.ovc"] = None  # keeps out the converter, whose import sends telemetry
    import openvino as ov

    x, core = np.load(folder / exports.IMAGE), ov.Core()
    model = core.read_model(folder / file)
    model.reshape(list(x.shape))
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    if precision is None and "ONEDNN_MAX_CPU_ISA" in os.environ:  # or it would ask for bfloat16, and fail
        precision = "f32"
    settings |= {"INFERENCE_PRECISION_HINT": precision} if precision else {}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    source, result = request.get_input_tensor().data, request.get_output_tensor().data

    def predict() -> np.ndarray:
        source[...] = x
        request.infer(share_outputs=True)
        return result

    return predict


def ncnn_net(graph: Path, weights: Path, threads: int, winograd: bool, in_bfloat16: bool = False) -> Any:
    import ncnn

    net = ncnn.Net()
    for option in dir(net.opt):
        if option.startswith(("use_fp16", "use_bf16")):
            setattr(net.opt, option, in_bfloat16 and "bf16" in option)
    net.opt.num_threads, net.opt.use_winograd_convolution = threads, winograd
    if net.load_param(str(graph)) or net.load_model(str(weights)):
        raise RuntimeError(f"ncnn cannot load {graph}")
    return net


def ncnn(
    folder: Path, threads: int, winograd: bool, file: str | Path = exports.NCNN_GRAPH, in_bfloat16: bool = False
) -> Call:
    import ncnn

    x, graph = np.load(folder / exports.IMAGE), folder / file
    net = ncnn_net(graph, graph.with_suffix(".bin"), threads, winograd, in_bfloat16)

    def predict() -> np.ndarray:
        extractor = net.create_extractor()
        extractor.input("in0", ncnn.Mat(x[0]))
        status, y = extractor.extract("out0")
        if status:
            raise RuntimeError(f"ncnn failed with status {status}")
        return y.numpy()[None]

    return predict


def pytorch(folder: Path, threads: int, one_dnn_layout: bool, in_bfloat16: bool = False) -> Call:
    """Freezing folds batch norm and leaves no Python per layer. oneDNN's layout also packs the weights once."""
    import torch

    torch.set_num_threads(threads)
    x = np.load(folder / exports.IMAGE)
    layout = torch.contiguous_format if one_dnn_layout else torch.channels_last
    dtype = torch.bfloat16 if in_bfloat16 else torch.float32
    with warnings.catch_warnings(action="ignore"):
        model = torch.jit.freeze(torch.jit.load(folder / exports.TRACE).to(dtype, memory_format=layout).eval())
        model = torch.jit.optimize_for_inference(model) if one_dnn_layout else model

    @torch.inference_mode()
    def predict() -> np.ndarray:
        return model(torch.from_numpy(x).to(dtype, memory_format=layout)).float().numpy()

    return predict
