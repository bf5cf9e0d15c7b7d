"""Checks of the files that a job is to read and write."""

from collections.abc import Iterable
from pathlib import Path

from pytiml._files.atomic import check_writable, real_path
from pytiml._files.models import is_onnx


def is_safetensors(path: Path) -> bool:
    """Such a file starts with a 64-bit length, whose upper half no text has."""
    with path.open("rb") as file:
        return file.read(8)[4:] == bytes(4) or path.suffix == ".safetensors"


def refuse_foreign(path: Path) -> None:
    if path.suffix.lower() in (".pt", ".pth", ".h5", ".keras", ".tflite"):
        raise ValueError(f"{path}: pytiml neither reads nor writes {path.suffix} files; go by way of ONNX")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None] = ()) -> None:
    """Before any work, so that its results have somewhere to go, and replace nothing that it reads."""
    read = {real_path(path) for path in inputs if path}
    written: set[Path] = set()
    for path in filter(None, outputs):
        target = check_writable(path)
        if target in read | written:
            raise ValueError(
                f"{path} is being read, so it cannot be written"
                if target in read
                else f"{path} is named for two outputs, which need a file each"
            )
        written.add(target)


def check_replaceable(path: Path) -> None:
    """A slip of the hand must not turn a description or a data set into a model."""
    refuse_foreign(path)
    if path.is_file() and path.stat().st_size and not is_onnx(path) and not is_safetensors(path):
        raise ValueError(f"{path} exists and is not a model, so it is not replaced by one")
