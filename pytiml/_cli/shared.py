"""What several commands need."""

import argparse
import json
import math
import sys
from collections.abc import Mapping
from typing import Any

FAILED = 2  # as for a usage error; 1 is left to mean "they differ"


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def spell_figures(figures: Mapping[str, Any]) -> str:
    formats = {"loss": ".4f", "accuracy": ".2%", "mean_iou": ".2%"}
    return "  ".join(
        f"{name} {value:{formats[name.removeprefix('val_')]}}"
        for name, value in figures.items()
        if name.removeprefix("val_") in formats
    )


def print_error(error: Exception) -> str:
    message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    message = " ".join(line.strip() for line in message.splitlines()) or type(error).__name__
    print(f"pytiml: error: {message}", file=sys.stderr)
    return message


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
