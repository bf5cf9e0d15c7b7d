"""A network's state, detached from the network, with enough context to explain a difference."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from pytiml._api.assembly import load
from pytiml._api.network import CNN
from pytiml._base.errors import FormatError, about, unknown
from pytiml._base.shape import Array
from pytiml._data import folders, npz, sources
from pytiml._data.dataset import Arrays
from pytiml._files.atomic import replacing
from pytiml._files.pictures import MODES
from pytiml._machine.builds import build_info
from pytiml._model.options import FOR_INFERENCE, Level

DUMP_VERSION = 1
CONTEXT_KEY = "context"
# From a key of the context to the field of a `Dump`.
CONTEXT = {"isa": "isa", "version": "version", "step": "step", "layers": "layers", "checksums": "checksums"}


@dataclass(frozen=True)
class Dump:
    """Keys are spelled "layer.buffer"."""

    source: Path
    isa: str
    version: str
    step: int
    layers: dict[str, dict[str, str]]  # the kind, description and level of each
    checksums: dict[str, str]  # of the parameters
    buffers: dict[str, Array]
    params: dict[str, Array]  # an .npz has only their checksums
    input: Array | None
    outputs: list[Array]  # of the normal plan, where layers are fused and share memory

    @classmethod
    def of_file(cls, path: Path, sample: Array | Path | None) -> "Dump":
        """The state that the file holds, or with a `sample`, the state after predicting that."""
        if sample is None:
            return cls._of_network(load(path), path, None, [])
        net = load(path, max_batch=1, **FOR_INFERENCE)
        if isinstance(sample, Path):
            sample = net.prepare(sample)
        elif (
            sample.size and sample.shape == net.input_shape[-sample.ndim :] and sample.size == np.prod(net.input_shape)
        ):
            sample = sample.reshape(1, *net.input_shape)
        elif (
            sample.dtype == np.uint8
            and sample.ndim == 3
            and sample.shape[1:] != net.input_shape
            and sample.shape[2] in MODES
        ):
            sample = net.prepare(sample)  # a camera's frame
        with about("the input"):
            outputs = net.predict(sample)
            inspected = net.copy(share_params=True, level=Level.INFER_INSPECT, max_batch=len(sample))
        inspected.predict(sample)
        return cls._of_network(inspected, path, sample, list(outputs) if isinstance(outputs, tuple) else [outputs])

    @classmethod
    def _of_network(cls, net: CNN, path: Path, sample: Array | None, outputs: list[Array]) -> "Dump":
        built = {name: net[name] for name in net}
        params = net.get_params()
        return cls(
            source=path,
            isa=net._build.name,
            version=build_info()["version"],
            step=net.step,
            layers={
                name: {"kind": type(layer).__name__, "description": repr(layer), "level": built[name].level.name}
                for name, layer in zip(built, net.layers, strict=True)
            },
            checksums={key: hashlib.sha256(values.data).hexdigest() for key, values in params.items()},
            buffers={f"{name}.{key}": values for name, layer in built.items() for key, values in layer.state.items()},
            params=params,
            input=sample,
            outputs=outputs,
        )

    @classmethod
    def read(cls, path: Path) -> "Dump":
        with npz.opened(path, "a dump from `pytiml state --npz`") as archive:
            arrays = dict(archive)
            context = json.loads(arrays.pop(CONTEXT_KEY).item())
            version = int(context.pop("dump_version"))
            if version <= DUMP_VERSION:
                outputs = [arrays.pop(f"output{i or ''}") for i in range(context.pop("outputs"))]
                fields = {field: context[key] for key, field in CONTEXT.items()}
                return cls(path, **fields, input=arrays.pop("input", None), outputs=outputs, buffers=arrays, params={})
        raise FormatError(f"{path}: its dump version is {version}, and this pytiml reads up to {DUMP_VERSION}")

    def write(self, path: Path) -> None:
        context = {key: getattr(self, field) for key, field in CONTEXT.items()}
        arrays: dict[str, Any] = {
            CONTEXT_KEY: json.dumps(context | {"dump_version": DUMP_VERSION, "outputs": len(self.outputs)}),
            **({} if self.input is None else {"input": self.input}),
            **{f"output{i or ''}": values for i, values in enumerate(self.outputs)},
            **self.buffers,
        }
        with replacing(path) as file:
            np.savez_compressed(file, **arrays)

    def only(self, globs: Sequence[str], strict: bool = True) -> "Dump":
        for glob in globs if strict else ():
            if glob not in self.layers and not any(fnmatchcase(name, glob) for name in self.layers):
                raise ValueError(unknown("layer or glob", glob, self.layers))
        layers = {
            name: each
            for name, each in self.layers.items()
            if name in globs or any(fnmatchcase(name, glob) for glob in globs)
        }
        tables: dict[str, Any] = {
            field: {key: value for key, value in getattr(self, field).items() if key.rpartition(".")[0] in layers}
            for field in ("checksums", "buffers", "params")
        }
        return replace(self, layers=layers, **tables)

    @property
    def title(self) -> str:
        return f"{self.source}: step {self.step:,}, pytiml {self.version} on {self.isa}"

    def figures(self) -> dict[str, Any]:
        def described(arrays: dict[str, Array], layer: str) -> dict[str, Any]:
            return {name: statistics(values) for name, values in of_layer(arrays, layer).items()}

        layers = [
            {"name": name, **traits, "params": described(self.params, name), "buffers": described(self.buffers, name)}
            for name, traits in self.layers.items()
        ]
        return {"file": str(self.source), "isa": self.isa, "version": self.version, "step": self.step, "layers": layers}


def of_layer(table: dict[str, Any], layer: str) -> dict[str, Any]:
    return {key.rpartition(".")[2]: value for key, value in table.items() if key.rpartition(".")[0] == layer}


def statistics(values: Array) -> dict[str, Any]:
    """The minimum, maximum, mean and deviation are those of the finite values."""
    finite = values[np.isfinite(values)].astype(np.float64)
    return {
        "shape": values.shape,
        "bytes": values.nbytes,
        **{name: float(getattr(finite, name)()) if finite.size else None for name in ("min", "max", "mean", "std")},
        "zeros": float(np.mean(values == 0)),
        "non_finite": values.size - finite.size,
    }


def is_dump(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def read_sample(path: Path) -> Array | Path:
    """An .npy array, the input that a dump recorded, the first image of a folder, or a picture to be prepared."""
    if path.is_dir():
        present = sources.splits(path)
        data = present.get("test", next(iter(present.values())))()
        return data.x[:1].copy() if isinstance(data, Arrays) else Path(data._x[0])
    if path.suffix.lower() in folders.SUFFIXES:
        return path
    if is_dump(path):
        sample = Dump.read(path).input
        if sample is None:
            raise ValueError(f"{path}: this dump was made without an input")
        return sample
    with npz.reading(path, "an array from numpy.save") as file:
        return np.lib.format.read_array(file)
