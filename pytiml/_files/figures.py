"""Drawing with matplotlib, which is an extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytiml._base.errors import import_extra

from .atomic import replacing

FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


def check_plot(path: Path) -> str:
    """The format that the name asks for. Raises if that, or matplotlib, is not to be had."""
    import_extra("matplotlib", "plot")
    kind = path.suffix.lstrip(".").lower() or "png"
    if kind not in FORMATS:
        raise ValueError(f"{path}: a plot's name must end in one of {', '.join(FORMATS)}")
    return kind


@contextmanager
def drawing(path: Path, inches: tuple[float, float]) -> Iterator[Any]:
    """A figure that is saved at the end of the block."""
    kind = check_plot(path)
    figure = import_extra("matplotlib.figure", "plot").Figure(figsize=inches, layout="constrained")
    yield figure
    with replacing(path) as file:
        figure.savefig(file, format=kind)
