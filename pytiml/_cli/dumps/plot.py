"""A picture of a dump: for each buffer a histogram, and for maps the first image's channels too."""

from pathlib import Path
from typing import Any

import numpy as np

from pytiml._base.shape import Array
from pytiml._files.figures import drawing

from .dump import Dump

MOST_ROWS = 200  # more would exceed the largest picture that matplotlib draws
MOST_CHANNELS = 12
MAPS = ("feature_map", "delta")


def plot(dump: Dump, path: Path) -> None:
    maps = {key: values for key, values in dump.buffers.items() if key.rpartition(".")[2] in MAPS}
    arrays = maps or dump.params | dump.buffers
    if not 1 <= len(arrays) <= MOST_ROWS:
        raise ValueError(
            f"a plot takes 1 to {MOST_ROWS} buffers, and there are {len(arrays)}; choose some with --layer"
        )
    with drawing(path, (12, 1.25 * len(arrays))) as figure:
        rows = figure.subplots(len(arrays), 2 if maps else 1, squeeze=False, width_ratios=(4, 1) if maps else None)
        for (key, values), row in zip(arrays.items(), rows, strict=True):
            _draw_row(row, key, values)


def _draw_row(row: Any, key: str, values: Array) -> None:
    finite = values[np.isfinite(values)].astype(np.float64)
    spoiled = f", {values.size - finite.size:,} not finite" if finite.size < values.size else ""
    row[0].set_title(f"{key} {values.shape}{spoiled}", loc="left", fontsize=9, parse_math=False)
    if finite.size:
        row[-1].hist(finite, bins=40 if np.ptp(finite) > 1e-9 * np.abs(finite).max() else 1, log=True)
    if len(row) > 1:
        _draw_map(row[0], np.where(np.isfinite(values[0]), values[0], np.nan))
    for axes in row:
        axes.tick_params(which="both", labelsize=7)


def _draw_map(axes: Any, image: Array) -> None:
    if image.size == len(image):
        axes.plot(image.ravel(), ".")
    elif image.ndim == 2:
        axes.plot(image[:MOST_CHANNELS].T, linewidth=0.7)
    else:
        image = image.reshape(len(image), -1, image.shape[-1])  # further axes go one below the other
        gap = np.full((image.shape[1], max(1, image.shape[2] // 16)), np.nan)
        axes.imshow(
            np.hstack([part for plane in image[:MOST_CHANNELS] for part in (plane, gap)]), interpolation="nearest"
        )
        axes.set_anchor("W")
        axes.set_axis_off()
