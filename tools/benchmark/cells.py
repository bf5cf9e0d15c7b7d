"""What the tables have in common."""

from collections.abc import Iterator

Rows = Iterator[tuple[str, ...]]
MEAN = "geometric mean"


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.3g}" if seconds < 0.1 else f"{1e3 * seconds:.0f}"
