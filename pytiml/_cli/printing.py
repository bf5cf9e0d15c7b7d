"""What the commands print besides their tables: errors, notes and JSON."""

import json
import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

FAILED = 2  # as for a usage error; 1 is left to mean "they differ"


def progress(is_json: bool) -> Callable[..., None]:
    """A `print` for what a command says on its way, which must not get into its JSON."""
    return partial(print, file=sys.stderr if is_json else sys.stdout, flush=True)


def print_error(error: Exception) -> str:
    message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    message = " ".join(line.strip() for line in message.splitlines()) or type(error).__name__
    print(f"pytiml: error: {message}", file=sys.stderr)
    return message


def print_notes(*notes: str | None) -> None:
    """On standard error, as the results may be JSON."""
    for note in filter(None, notes):
        print(f"pytiml: note: {note}", file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(_plain(value), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """JSON has no arrays of NumPy's, and no NaN: that becomes null."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
