"""A benchmark network in int8, by each runtime's own quantiser. All get the same samples."""

import contextlib
import hashlib
import io
import logging
import os
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import exports
import numpy as np
import predictors
from foreign import FOREIGN_NETWORKS
from turns import new_process

import pytiml as tm

from . import ncnn_files

SAMPLES = 8
PYTIML, PYTIML_QDQ = "pytiml.safetensors", "pytiml.onnx"
ONNX_RUNTIME_FORMS, OPENVINO, NCNN = ("QDQ", "QOperator"), "nncf.xml", "ncnn.param"


def quantized(name: str) -> Path:
    """The folder of the files. The peers' are kept, and pytiml's are made anew."""
    floats = exports.exported(name)
    parts = [*map(version, ("onnxruntime", "nncf", "ncnn")), Path(__file__).read_text()]
    parts.append(Path(ncnn_files.__file__).read_text())
    folder = floats / f"int8-{hashlib.sha256(repr(parts).encode()).hexdigest()[:12]}"
    with new_process() as process:
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=floats) as scratch:
                (unfinished := Path(scratch, name)).mkdir()
                process.submit(_by_peers, name, floats, unfinished).result()
                unfinished.rename(folder)
        process.submit(_by_pytiml, name, floats, folder).result()
    return folder


def _samples(floats: Path) -> np.ndarray:
    image = np.load(floats / exports.IMAGE)
    return np.vstack([image, np.random.default_rng(0).standard_normal((SAMPLES - 1, *image.shape[1:]), np.float32)])


def _by_pytiml(name: str, floats: Path, folder: Path) -> None:
    small = tm.quantize(predictors.pytiml_net(name, floats, threads=None), _samples(floats))
    small.save(folder / PYTIML)
    tm.to_onnx(small, folder / PYTIML_QDQ)


def _by_peers(name: str, floats: Path, folder: Path) -> None:
    logging.disable(logging.WARNING)
    samples = _samples(floats)
    # PyTorch's unpooling is slow in both runtimes.
    is_ours = name not in FOREIGN_NETWORKS and predictors.obstacles(name)
    source = floats / (exports.PYTIML_ONNX if is_ours else exports.TORCH_ONNX)
    _by_onnx_runtime(source, samples, folder)
    _by_nncf(source, samples, folder / OPENVINO)
    if "ncnn" not in predictors.obstacles(name):
        ncnn_files.quantize(floats / exports.NCNN_GRAPH, floats / exports.NCNN_WEIGHTS, samples, folder / NCNN)


def _by_onnx_runtime(source: Path, samples: np.ndarray, folder: Path) -> None:
    """Unsigned maps and signed weights are its fastest on x86."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx
    from onnxruntime import quantization

    class Feed(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            port = onnx.load(folded).graph.input[0].name
            self.feeds = ({port: x[None]} for x in samples)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    quantization.quant_pre_process(source, folded := folder / "folded.onnx", skip_symbolic_shape=True)
    settings = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
    for form in ONNX_RUNTIME_FORMS:
        quantization.quantize_static(
            folded, folder / f"{form}.onnx", Feed(), quantization.QuantFormat[form], **settings
        )
    folded.unlink()


def _by_nncf(source: Path, samples: np.ndarray, target: Path) -> None:
    sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None  # so that neither sends any
    import nncf
    import openvino as ov

    model = ov.Core().read_model(source)
    model.reshape([1, *samples.shape[1:]])
    with contextlib.redirect_stdout(io.StringIO()):
        small = nncf.quantize(model, nncf.Dataset(list(samples[:, None])), subset_size=len(samples))
    ov.save_model(small, target, compress_to_fp16=False)
