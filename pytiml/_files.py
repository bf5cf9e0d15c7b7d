"""Models and checkpoints on disk. docs/file-format.md describes them."""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

from . import _safetensors, _vetting
from ._description import Description, from_table, to_table
from ._engine import Engine, Progress, Run
from ._errors import FormatError, about
from ._graph import Graph
from ._layers.base import Layer
from ._options import Options
from ._program import Kind
from ._records import replace
from ._safetensors import Tensor
from ._state import LayerState
from ._storage import ParamState

FORMAT_VERSION = 1
MODEL_OPTIONS = (
    "outputs",
    "classes",
    "preprocess",
    "loss",
    "dtype",
)  # a checkpoint keeps all the others too, but `threads`


def save(engine: Engine, path: str | os.PathLike[str], with_state: bool) -> None:
    from ._atomic import replacing  # here, to keep start-up short

    graph, block = engine.graph, engine.block
    options = {name: to_table(value) for name, value in engine.options.as_dict().items() if name != "threads"}
    if engine.options.memory_budget and not engine.layout.param_bytes:  # whoever loads it has the parameters too
        options["memory_budget"] += engine.layout.storage.params.block.nbytes
    documents: dict[str, Any] = {
        "graph": {"input_shape": graph.input.public, "layers": to_table(graph.layers)},
        "options": options if with_state else {name: options[name] for name in MODEL_OPTIONS},
    }
    tensors = {
        key: Tensor(engine.arena.build.dtype, param.shape, partial(block.pieces, key))
        for key, param in graph.params.items()
    }
    if with_state:
        engine.collect()
        documents["progress"] = vars(engine.progress) | {"lr": to_table(engine.progress.lr)}
        documents["run"] = engine.run and vars(engine.run)
        for name in graph.nodes:
            state = LayerState(engine, name)
            for key in state.buffers:
                tensors[_state_key(name, key)] = Tensor(*state.form(key), partial(state.stream, key))
    metadata = {"format": "pytiml", "format_version": str(FORMAT_VERSION)}
    with replacing(path) as file:
        _safetensors.write(file, metadata | {name: json.dumps(value) for name, value in documents.items()}, tensors)


def try_writing(path: str | os.PathLike[str]) -> os.PathLike[str]:
    """The file that `path` leads to. Writes a byte beside it, since permissions do not tell of a full disk."""
    from tempfile import TemporaryFile  # here, as it is slow to import

    from ._atomic import check_writable

    target = check_writable(path)
    try:
        with TemporaryFile(dir=target.parent, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        raise OSError(error.errno, f"its folder cannot be written to: {error.strerror}", os.fspath(path)) from None
    return target


def _state_key(layer: str, buffer: str) -> str:
    return f"state/{layer}.{buffer}"


class SavedNetwork:
    """A file that has passed its checksum. Use it in a `with` block.

    Given the `stamp` of an earlier opening, it does not sum a file again that has not changed since.
    """

    def __init__(self, path: str | os.PathLike[str], stamp: object = None) -> None:
        self.path = os.fspath(path)
        self._file = open(self.path, "rb")  # noqa: PTH123, SIM115 (pathlib is slow to import)
        try:
            with self._parsing():
                self._reader = _safetensors.Reader(self._file)
                self._check_version()
                status = os.fstat(self._file.fileno())
                self.stamp = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns, self._reader.metadata)
                if self.stamp != stamp:
                    self._reader.verify()
                self._parse()
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        """Whatever is wrong with the contents, the file is at fault and not the caller."""
        with about(self.path):
            try:
                yield
            except FormatError:
                raise
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
                raise FormatError(f"not a valid pytiml model: {error}") from None

    def _check_version(self) -> None:
        if self._reader.metadata.get("format") != "pytiml":
            raise FormatError("a safetensors file, but not a pytiml model: it has no graph")
        version = int(self._reader.metadata["format_version"])
        if version > FORMAT_VERSION:
            raise FormatError(
                f"its format version is {version}, and this pytiml reads up to {FORMAT_VERSION}: upgrade pytiml"
            )

    def _document(self, name: str) -> Any:
        return json.loads(self._reader.metadata.get(name, "null"))

    def _parse(self) -> None:
        graph, options, progress, run = map(self._document, ("graph", "options", "progress", "run"))
        self.graph = Graph([from_table(layer, Layer) for layer in graph["layers"]], graph["input_shape"])
        self.options = Options.parse(
            options | {name: _described(options.get(name)) for name in ("loss", "optimizer", "preprocess")}
        )
        self.options.levels_of(self.graph)
        self.options.outputs_of(self.graph)
        for key, param in self.graph.params.items():
            if key not in self._reader.entries or self._reader.shape(key) != param.shape:
                raise FormatError(f"it has no tensor {key} of the shape {param.shape}")
        self.progress = None if progress is None else Progress(**progress | {"lr": _described(progress["lr"])})
        self.run = None if run is None else Run(**run)
        if self.progress:
            _vetting.check_progress(self.progress, self.run)

    def restore(self, engine: Engine, kept: Collection[str]) -> None:
        """Reads the parameters in `kept`, and as much state as still applies under the engine's options."""
        with self._parsing():
            for key in kept:
                self._reader.read_into(key, engine.block.pieces(key))
            if not self.progress:
                return
            same_optimizer = type(engine.options.optimizer) is type(self.options.optimizer)
            for name, node in engine.graph.nodes.items():
                saved = self.graph.nodes[name]
                if node.layer == saved.layer and all(f"{name}.{param}" in kept for param in node.params):
                    self._restore_layer(
                        LayerState(engine, name),
                        same_optimizer,
                        (node.inputs, node.shape) == (saved.inputs, saved.shape),
                    )
        if len(kept) == len(engine.graph.params):  # with a new head, it is a new run
            engine.progress = replace(
                self.progress,
                stream=self.progress.stream if engine.options.seed == self.options.seed else engine.progress.stream,
                lr=self.progress.lr if engine.options.optimizer == self.options.optimizer else engine.progress.lr,
            )
            engine.run, engine.resumes = self.run, bool(self.run)
        # Adam has one count for all parameters, so its averages are kept for all of them or for none.
        trained = (
            f"state/{key}_grad_accum" in self._reader.entries and key in kept
            for key in engine.layout.storage.gradient_of
        )
        if not (same_optimizer and all(trained)):
            engine.reset_optimizer()

    def _restore_layer(self, state: LayerState, same_optimizer: bool, same_maps: bool) -> None:
        rows: dict[str, tuple[int, ...]] = {}  # of the last forward and backward
        # Maps go first: their rows tell which layer copy had the last image.
        for key, buffer in sorted(state.buffers.items(), key=lambda item: not item[1].follows):
            name, kind = _state_key(state.node.name, key), buffer.buffer.kind
            applies = {Kind.OPTIMIZER: same_optimizer, Kind.OWNED: same_maps}.get(kind, True)
            if not applies or name not in self._reader.entries:
                continue
            if isinstance(buffer, ParamState):
                if self._reader.shape(name) != buffer.param.shape:
                    raise FormatError(f"{name} has the shape {self._reader.shape(name)}, expected {buffer.param.shape}")
                self._reader.read_into(name, state.stream(key))
            else:
                values = self._reader.read(name)
                if buffer.follows and rows.setdefault(buffer.follows, values.shape[:1]) != values.shape[:1]:
                    raise FormatError(f"{name} and the layer's other maps differ in their number of rows")
                state.set(key, values[: state.engine.micro_batch] if buffer.follows else values)


def _described(value: Any) -> Any:
    return from_table(value, Description) if isinstance(value, dict) else value
