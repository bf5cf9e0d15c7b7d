"""A benchmark network in the formats that other runtimes read. Converting is slow, so the files are kept."""

import hashlib
import inspect
import logging
import os
import subprocess
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import jobs
import numpy as np
from networks import ALL_NETWORKS
from turns import new_process

import pytiml as tm

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pytiml-benchmark"

PARAMS, IMAGE = "params.npz", "image.npy"
PYTIML_ONNX, TORCH_ONNX, TRACE = "pytiml.onnx", "torch.onnx", "trace.pt"
NCNN_GRAPH, NCNN_WEIGHTS = "trace.ncnn.param", "trace.ncnn.bin"


def exported(name: str) -> Path:
    """The folder of that network's files. It holds the parameters too, so that every runtime gets the same bits."""
    folder = CACHE / f"{name}-{_fingerprint(name)}"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch, new_process() as process:
            unfinished = Path(scratch, name)
            process.submit(_export, name, unfinished).result()
            unfinished.rename(folder)
    return folder


def _fingerprint(name: str) -> str:
    network = ALL_NETWORKS[name]
    versions = [tm.__version__, *map(version, ("torch", "onnxscript", "pnnx"))]
    sources = [inspect.getsource(_export), Path(__file__).with_name("torch_twin.py").read_text()]
    return hashlib.sha256(repr((network.layers(), network.input_shape, versions, sources)).encode()).hexdigest()[:12]


def _export(name: str, folder: Path) -> None:
    import pnnx
    import torch
    from torch_twin import Twin

    folder.mkdir()
    net = jobs.build(name, threads=1)
    image, _ = jobs.batch(net, 1)
    np.savez(folder / PARAMS, **net.get_params())
    np.save(folder / IMAGE, image)
    tm.to_onnx(net, folder / PYTIML_ONNX)

    logging.disable(logging.WARNING)  # the exporter lists every operator library that is not installed
    model, x = Twin(net).eval(), torch.from_numpy(image)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(model, (x,), folder / TORCH_ONNX, external_data=False, verbose=False)
        torch.jit.trace(model, x, check_trace=False).save(folder / TRACE)

    # The program itself, because pnnx's Python wrapper ignores its exit status.
    command = [pnnx.EXEC_PATH, TRACE, f"inputshape={list(image.shape)}".replace(" ", ""), "fp16=0"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"pnnx failed on {name}:\n{done.stderr}")
    for by_product in folder.glob("*pnnx*"):
        by_product.unlink()
