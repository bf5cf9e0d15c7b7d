"""A network's state, detached from the network, with enough context to explain a difference."""

import hashlib
import json
import platform
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from pytiml._api.assembly import load
from pytiml._api.network import CNN
from pytiml._base.errors import FormatError, about, unknown
from pytiml._base.shape import Array
from pytiml._data import folders, npz, sources
from pytiml._data.dataset import Arrays
from pytiml._data.signals.recording import read_array
from pytiml._files.atomic import replacing
from pytiml._files.pictures import MODES
from pytiml._ir.grids import Grid
from pytiml._layers.base import Node
from pytiml._layers.int8.roles import computes_in_int8
from pytiml._machine.builds import build_info
from pytiml._model.options import FOR_INFERENCE, Level
from pytiml._model.picture_input import require_one_input

DUMP_VERSION = 1
CONTEXT_KEY = "context"
# The fields of a `Dump` that its context holds. Older dumps lack the later ones.
CONTEXT = ("isa", "version", "step", "layers", "checksums")
LATER_CONTEXT = ("machine", "sources", "is_whole")
MAP = "feature_map"


@dataclass(frozen=True)
class Dump:
    """Keys are spelled "layer.buffer"."""

    source: Path
    isa: str
    version: str
    step: int
    layers: dict[str, dict[str, Any]]  # the kind, description and level of each, and for one in int8 its grids
    checksums: dict[str, str]  # of the parameters
    buffers: dict[str, Array]
    params: dict[str, Array]  # an .npz has only their checksums
    input: Array | None
    outputs: list[Array]  # of the normal plan, where layers are fused and share memory
    machine: str | None = None  # the kind of processor, since each has an instruction set named baseline
    sources: dict[str, list[str]] = field(default_factory=dict)  # the layers that each layer, and each output, reads
    is_whole: bool = False  # whether it is known to have all of its network's layers
    errors: dict[str, float] = field(default_factory=dict)  # of each buffer's rounding, where that was measured

    @classmethod
    def of_file(cls, path: Path, sample: Array | Path | None) -> "Dump":
        """The state that the file holds, or with a `sample`, the state after predicting that."""
        if sample is None:
            return cls._of_network(load(path), path, None, [])
        net = load(path, max_batch=1, **FOR_INFERENCE)
        require_one_input(net._graph, "--input is")
        shape = net._graph.input.public
        if isinstance(sample, Path):
            sample = net.prepare(sample)
        elif sample.size and sample.shape == shape[-sample.ndim :] and sample.size == np.prod(shape):
            sample = sample.reshape(1, *shape)
        elif sample.dtype == np.uint8 and sample.ndim == 3 and sample.shape[1:] != shape and sample.shape[2] in MODES:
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
        sources = {name: list(node.sources) for name, node in net._graph.nodes.items()}
        sources |= {output_key(i): [name] for i, name in enumerate(net._options.outputs_of(net._graph))}
        return cls(
            source=path,
            isa=net._build.title,
            version=build_info()["version"],
            step=net.step,
            layers={name: _traits(node, built[name].level) for name, node in net._graph.nodes.items()},
            checksums={key: hashlib.sha256(values.data).hexdigest() for key, values in params.items()},
            buffers={f"{name}.{key}": values for name, layer in built.items() for key, values in layer.state.items()},
            params=params,
            input=sample,
            outputs=outputs,
            machine=platform.machine(),
            sources=sources,
            is_whole=True,
        )

    def with_errors(self) -> "Dump":
        """A model's dump, and how far each buffer is from that of the same run in float64."""
        if self.input is None or self.isa == "float64" or self.has_int8:
            return self
        net = load(self.source, max_batch=1, **FOR_INFERENCE)
        exact = net.copy(share_params=False, level=Level.INFER_INSPECT, max_batch=len(self.input), dtype="float64")
        exact.predict(self.input)
        with np.errstate(invalid="ignore"):
            errors = {
                f"{name}.{key}": largest(values.astype(np.float64) - self.buffers[f"{name}.{key}"])
                for name in exact
                for key, values in exact[name].state.items()
            }
        return replace(self, errors=errors)

    def rounds_like(self, other: "Dump") -> bool:
        same_machine = self.machine == other.machine or None in (self.machine, other.machine)
        return same_machine and (self.isa, self.version) == (other.isa, other.version)

    @property
    def has_int8(self) -> bool:
        return any("int8" in traits for traits in self.layers.values())

    def grid(self, layer: str, side: str) -> Grid | None:
        """Of a layer's "input" or "output"."""
        grid = self.layers.get(layer, {}).get("int8", {}).get(side)
        return Grid(**grid) if grid else None

    @property
    def maps(self) -> dict[str, Array]:
        """Each layer's feature map."""
        return {layer: buffers[MAP] for layer, buffers in by_layer(self.buffers).items() if MAP in buffers}

    def likely_sources(self) -> dict[str, list[str]]:
        """For a dump that does not record them: most layers read the one before."""
        return {name: [before] for before, name in pairwise((*self.layers, output_key(0)))}

    @classmethod
    def read(cls, path: Path) -> "Dump":
        with npz.opened(path, "a dump from `pytiml state --npz`") as archive:
            arrays = dict(archive)
            context = json.loads(arrays.pop(CONTEXT_KEY).item())
            version = int(context.pop("dump_version"))
            if version <= DUMP_VERSION:
                outputs = [arrays.pop(f"output{i or ''}") for i in range(context.pop("outputs"))]
                fields = {key: context[key] for key in (*CONTEXT, *(context.keys() & LATER_CONTEXT))}
                dump = cls(path, **fields, input=arrays.pop("input", None), outputs=outputs, buffers=arrays, params={})
                dump._check()
                return dump
        raise FormatError(f"{path}: its dump version is {version}, and this pytiml reads up to {DUMP_VERSION}")

    def _check(self) -> None:
        texts = [self.isa, self.version, self.machine or "", *self.checksums.values()]
        texts += [traits[key] for traits in self.layers.values() for key in ("kind", "description", "level")]
        texts += [name for names in self.sources.values() for name in names]
        if not isinstance(self.step, int) or not all(isinstance(text, str) for text in texts):
            raise ValueError("its context has a value of the wrong type")
        for layer in self.layers:
            self.grid(layer, "input"), self.grid(layer, "output")
        if strays := by_layer(self.buffers).keys() - self.layers.keys():
            raise ValueError(f"it has arrays of no layer, {min(strays)!r}")

    def write(self, path: Path) -> None:
        context = {key: getattr(self, key) for key in CONTEXT + LATER_CONTEXT}
        arrays: dict[str, Any] = {
            CONTEXT_KEY: json.dumps(context | {"dump_version": DUMP_VERSION, "outputs": len(self.outputs)}),
            **({} if self.input is None else {"input": self.input}),
            **{f"output{i or ''}": values for i, values in enumerate(self.outputs)},
            **self.buffers,
        }
        with replacing(path) as file:
            np.savez_compressed(file, **arrays)

    def matching(self, globs: Sequence[str]) -> set[str]:
        """The layers that have one of those names, or match it."""
        return {name for glob in globs for name in self._matching(glob)}

    def _matching(self, glob: str) -> list[str]:
        return [glob] if glob in self.layers else [name for name in self.layers if fnmatchcase(name, glob)]

    def only(self, globs: Sequence[str]) -> "Dump":
        for glob in globs:
            if not self._matching(glob):
                raise ValueError(unknown("layer or glob", glob, self.layers))
        chosen = self.matching(globs)
        tables: dict[str, Any] = {
            table: {key: value for key, value in getattr(self, table).items() if key.rpartition(".")[0] in chosen}
            for table in ("checksums", "buffers", "params")
        }
        layers = {name: traits for name, traits in self.layers.items() if name in chosen}
        return replace(self, layers=layers, is_whole=self.is_whole and layers == self.layers, **tables)

    @property
    def title(self) -> str:
        return f"{self.source}: step {self.step:,}, pytiml {self.version} on {self.isa}"

    def figures(self) -> dict[str, Any]:
        params, buffers = (
            by_layer({key: statistics(values) for key, values in arrays.items()})
            for arrays in (self.params, self.buffers)
        )
        layers = [
            {"name": name, **traits, "params": params[name], "buffers": buffers[name]}
            for name, traits in self.layers.items()
        ]
        return {"file": str(self.source), "isa": self.isa, "version": self.version, "step": self.step, "layers": layers}


def _traits(node: Node, level: Level) -> dict[str, Any]:
    layer = node.layer
    traits: dict[str, Any] = {"kind": type(layer).__name__, "description": repr(layer), "level": level.name}
    if layer.int8:
        grids = {"input": layer.int8.input, "output": layer.int8.output}
        traits["int8"] = {side: grid and grid._asdict() for side, grid in grids.items()}
        traits["int8"]["exact"] = computes_in_int8(node)
    return traits


def by_layer(table: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """It has an empty entry for any other layer."""
    grouped: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in table.items():
        layer, _, name = key.rpartition(".")
        grouped[layer][name] = value
    return grouped


def output_key(number: int) -> str:
    """In `sources`."""
    return f"(output{number or ''})"


def largest(values: Array) -> float:
    """The magnitude of the largest finite value."""
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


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
    return np.array(read_array(path))
