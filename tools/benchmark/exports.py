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
from typing import Any

import foreign
import jobs
import numpy as np
from networks import ALL_NETWORKS
from turns import new_process

import pytiml as tm

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pytiml-benchmark"

PARAMS, IMAGE, OUTPUT = "params.npz", "image.npy", "output.npy"
PYTIML_ONNX, TORCH_ONNX, TRACE = "pytiml.onnx", "torch.onnx", "trace.pt"
NCNN_GRAPH, NCNN_WEIGHTS = "trace.ncnn.param", "trace.ncnn.bin"


def exported(name: str) -> Path:
    """The folder of that network's files. It holds the parameters too, so that every runtime gets the same bits."""
    export = _export_foreign if name in foreign.FOREIGN_NETWORKS else _export
    folder = CACHE / f"{name}-{_fingerprint(name)}"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch, new_process() as process:
            unfinished = Path(scratch, name)
            unfinished.mkdir()
            process.submit(export, name, unfinished).result()
            unfinished.rename(folder)
    return folder


def _fingerprint(name: str) -> str:
    if name in foreign.FOREIGN_NETWORKS:
        parts = [*map(version, foreign.PACKAGES), *map(inspect.getsource, (foreign, _export_foreign))]
    else:
        network, twin = ALL_NETWORKS[name], Path(__file__).with_name("torch_twin.py")
        parts = [network.layers(), network.input_shape, tm.__version__, inspect.getsource(_export), twin.read_text()]
    parts += [*map(version, ("torch", "onnxscript", "pnnx")), inspect.getsource(_convert)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _export(name: str, folder: Path) -> None:
    from torch_twin import Twin

    net = jobs.build(name, threads=1)
    image, _ = jobs.batch(net, 1)
    np.savez(folder / PARAMS, **net.get_params())
    tm.to_onnx(net, folder / PYTIML_ONNX)
    _convert(Twin(net).eval(), image, folder)


def _export_foreign(name: str, folder: Path) -> None:
    model, shape = foreign.module(name), foreign.FOREIGN_NETWORKS[name].input_shape
    np.savez(folder / PARAMS, **{key: value.numpy() for key, value in model.state_dict().items()})
    _convert(model, np.random.default_rng(1).standard_normal((1, *shape), np.float32), folder)


def _convert(model: Any, image: np.ndarray, folder: Path) -> None:
    import pnnx
    import torch

    np.save(folder / IMAGE, image)
    logging.disable(logging.WARNING)  # the exporter lists every operator library that is not installed
    x = torch.from_numpy(image)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        np.save(folder / OUTPUT, model(x).numpy())  # which also has YOLO work out its anchors before it is traced
        torch.onnx.export(model, (x,), folder / TORCH_ONNX, external_data=False, verbose=False)
        torch.jit.trace(model, x, check_trace=False).save(folder / TRACE)

    # The program itself, because pnnx's Python wrapper ignores its exit status.
    command = [pnnx.EXEC_PATH, TRACE, f"inputshape={list(image.shape)}".replace(" ", ""), "fp16=0"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"pnnx failed on {folder.name}:\n{done.stderr}")
    for by_product in folder.glob("*pnnx*"):
        by_product.unlink()
