"""Models and checkpoints on disk. docs/reference/file-format.md describes them.

What loading a model does not need is imported where it is used, to keep start-up short.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Self

from pytiml._base.errors import FormatError, about
from pytiml._runtime.param_block import ParamBlock
from pytiml._runtime.progress import Progress, Run

from . import safetensors, schema

if TYPE_CHECKING:
    from pytiml._base.tensors import Tensor
    from pytiml._runtime.snapshots import Snapshot

FORMAT_VERSION = 3  # the newest
PIXELS = {"pixels": "2"}  # in the metadata; a model without it was trained on pictures as they were first read


def save(path: str | os.PathLike[str], snapshot: "Snapshot", tensors: Mapping[str, "Tensor"]) -> None:
    from .atomic import replacing
    from .versions import version_for

    check_name(path)
    options = schema.options_table(snapshot.options, of_checkpoint=bool(snapshot.progress))
    documents = {"graph": schema.graph_table(snapshot.graph), "options": options}
    if snapshot.progress:
        from . import checkpoints

        documents |= checkpoints.tables(snapshot.progress, snapshot.run)
    metadata = {"format": "pytiml", "format_version": str(version_for(snapshot.graph, options, documents.get("run")))}
    if provenance := snapshot.options.provenance:  # beside the options, where older versions pass over it
        documents["provenance"] = vars(provenance)
    metadata |= {} if snapshot.options.legacy_pixels else PIXELS
    with replacing(path) as file:
        safetensors.write(file, metadata | {name: json.dumps(value) for name, value in documents.items()}, tensors)


def check_name(path: str | os.PathLike[str]) -> None:
    if is_onnx(path):
        raise ValueError(f"{path}: models and checkpoints are saved as safetensors; to_onnx writes ONNX")


def is_onnx(path: str | os.PathLike[str]) -> bool:
    return os.fsdecode(path).lower().endswith(".onnx")


class SavedNetwork:
    """A file that has passed its checksum. Use it in a `with` block.

    Given the `stamp` of an earlier opening, it does not sum a file again that has not changed since.
    """

    def __init__(self, path: str | os.PathLike[str], stamp: object = None) -> None:
        self.path = os.fspath(path)
        if is_onnx(path):
            raise FormatError(f"{self.path}: ONNX is read by from_onnx, or `pytiml convert`")
        self._file = open(self.path, "rb")  # noqa: PTH123, SIM115 (pathlib is slow to import)
        try:
            with self.parsing():
                self.reader = safetensors.Reader(self._file)
                self._check_version()
                status = os.fstat(self._file.fileno())
                self.stamp = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns, self.reader.metadata)
                if self.stamp != stamp:
                    self.reader.verify()
                self._parse()
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Whatever is wrong with the contents, the file is at fault and not the caller."""
        with about(self.path):
            try:
                yield
            except FormatError:
                raise
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
                raise FormatError(f"not a valid pytiml model: {error}") from None

    def _check_version(self) -> None:
        if self.reader.metadata.get("format") != "pytiml":
            raise FormatError("a safetensors file, but not a pytiml model: it has no graph")
        version = int(self.reader.metadata["format_version"])
        if version > FORMAT_VERSION:
            raise FormatError(
                f"its format version is {version}, and this pytiml reads up to {FORMAT_VERSION}: upgrade pytiml"
            )

    def _document(self, name: str) -> Any:
        return json.loads(self.reader.metadata.get(name, "null"))

    def _parse(self) -> None:
        graph, options, progress, run = map(self._document, ("graph", "options", "progress", "run"))
        options |= {"legacy_pixels": not PIXELS.items() <= self.reader.metadata.items()}
        if (provenance := self._document("provenance")) is not None:
            from pytiml._model.provenance import Provenance

            options["provenance"] = Provenance.parse(provenance)
        self.graph, self.options = schema.graph_from(graph), schema.options_from(options)
        self.options.levels_of(self.graph)
        self.options.outputs_of(self.graph)
        for key, param in self.graph.params.items():
            if key not in self.reader.entries or self.reader.shape(key) != param.shape:
                raise FormatError(f"it has no tensor {key} of the shape {param.shape}")
        if self.graph.has_int8:
            self._check_types()
        self.progress: Progress | None = None
        self.run: Run | None = None
        if progress is not None:
            from .checkpoints import progress_from, run_from

            self.progress, self.run = progress_from(progress), None if run is None else run_from(run)

    def _check_types(self) -> None:
        """A conversion between whole numbers and floats would lose the weights, or their scale."""
        for key, param in self.graph.params.items():
            found = self.reader.dtype(key)
            if found != param.dtype if param.dtype else found.kind != "f":
                raise FormatError(f"the tensor {key} is {found}, expected {param.dtype or 'floats'}")

    def fill(self, block: ParamBlock, key: str) -> None:
        """Reads one parameter into the block."""
        narrows = self.reader.dtype(key).itemsize > block.layout.build.dtype.itemsize
        with block.converting(key) if narrows else nullcontext(), self.parsing(), block.writing(key) as pieces:
            self.reader.read_into(key, pieces)
