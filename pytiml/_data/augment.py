"""Random changes to training batches."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from pytiml._base import checks
from pytiml._base.description import Description
from pytiml._base.shape import Array
from pytiml._machine.builds import build_for, default_threads

from .boxes.targets import as_targets, corners_of
from .signals.changes import changed_signals

if TYPE_CHECKING:
    from numpy.random import Generator

COLOUR_CAST = 0.25  # of `colour`, by which each channel's gain varies
ERASED_AREA, ERASED_PROPORTIONS = (0.02, 0.15), 3  # the share of an image, and the longer side over the shorter
FOR_SIGNALS = ("gain", "mask_time", "mask_band")
FOR_BOTH = ("flip", "shift", "noise")
LEAST_VISIBLE = 0.3  # of a box that stays


class Augment(Description):
    """Changes each image at random for `fit(augment=...)`, anew in every epoch. Masks move with their images.

    `flip` mirrors half of the images left to right, and `flip_vertical` top to bottom. `shift` moves an image by up to
    that many pixels, `rotate` turns it by up to that many degrees, and `scale` zooms in or out by up to that share.
    `crop` is the least share of its width and height that a random part keeps. What comes into view is mirrored.

    `brightness`, `contrast` and `colour` vary by up to that share. `noise` is the largest deviation, as a share of the
    range of values. `erase` is the share of the images in which a random box is filled with their mean.

    Boxes move with their images too, and what comes into view is then plain. Signals are never mirrored. They take
    `shift` in samples, `noise`, and `gain`, by up to which share they get louder or softer. `mask_time` and
    `mask_band` are the largest shares of a signal's length and of its frequencies that are blanked out.
    """

    flip: bool = True
    shift: int = 0
    flip_vertical: bool = False
    rotate: float = 0
    scale: float = 0
    crop: float = 1
    brightness: float = 0
    contrast: float = 0
    colour: float = 0
    noise: float = 0
    erase: float = 0
    gain: float = 0
    mask_time: float = 0
    mask_band: float = 0

    _checks = {
        "flip": checks.flag,
        "shift": checks.integer(0),
        "flip_vertical": checks.flag,
        "rotate": checks.number("from 0 to 180 degrees", lambda degrees: 0 <= degrees <= 180),
        "scale": checks.number("from 0 to 0.9", lambda share: 0 <= share <= 0.9),
        "crop": checks.number("above 0 and at most 1", lambda share: 0 < share <= 1),
        **dict.fromkeys(("brightness", "contrast", "colour", "noise", "erase", *FOR_SIGNALS), checks.fraction),
    }

    def __call__(self, x: Array, y: Array, random: "Generator", boxes: bool = False) -> tuple[Array, Array]:
        """Flips and shifts alone keep the images' dtype. All else gives float32, and bytes stay from 0 to 255.

        With `boxes`, y is as `CentreLoss` takes it.
        """
        x, (y,) = self._apply(x, [y], random, default_threads(), boxes)
        return x, y

    def _refuse(self, names: Iterable[str], kind: str) -> None:
        for name in names:
            if getattr(self, name) != self._fields[name]["default"]:
                raise ValueError(f"Augment's {name} is not for {kind}")

    def _apply(
        self, x: Array, targets: list[Array], random: "Generator", threads: int, boxes: bool = False
    ) -> tuple[Array, list[Array]]:
        if x.ndim == 3:
            self._refuse((name for name in self._fields if name not in FOR_SIGNALS + FOR_BOTH), "signals")
            return changed_signals(self, x, targets, random)
        if x.ndim != 4:
            raise ValueError(f"Augment takes images as (N, C, H, W), or signals as (N, C, L); got the shape {x.shape}")
        self._refuse(FOR_SIGNALS, "images")
        found, targets = (targets[:1], targets[1:]) if boxes else ([], targets)
        if self.shift >= min(x.shape[2:]):
            raise ValueError(f"a shift of {self.shift} is too large for images of {x.shape[2]}×{x.shape[3]}")
        for y in filter(_are_masks, targets):
            if self.shift and y.shape[-2:] != x.shape[2:]:
                raise ValueError(f"a shift needs masks of the images' size {x.shape[2:]}, but they have {y.shape[-2:]}")
        dtype = x.dtype
        flips = (random.random((len(x), 2)) < 0.5) & (self.flip_vertical, self.flip)
        shifts = random.integers(-self.shift, self.shift, (len(x), 2), endpoint=True)
        if self.rotate or self.scale or self.crop < 1 or boxes:
            places = self._places(x.shape[2:], flips, shifts, random)
            x = _warped(x, places, threads, fill=float(x[..., ::8, ::8].mean()) if boxes else None)
            found = [np.stack(list(map(_moved_boxes, each, places))) for each in found]
            targets = [_warped(y, places, threads, True).astype(y.dtype) if _are_masks(y) else y for y in targets]
        else:
            x, targets = _moved(x, flips, shifts), [_moved(y, flips, shifts) if _are_masks(y) else y for y in targets]
        if x.size and (self.brightness or self.contrast or self.colour or self.noise or self.erase):
            x = np.ascontiguousarray(x, np.float32)
            self._recolour(x, dtype, random, threads)
            self._erase(x, random)
        return x, [*found, *targets]

    def _places(self, size: tuple[int, ...], flips: Array, shifts: Array, random: "Generator") -> Array:
        """For each image, the affine map from a pixel to its source, with rows and columns running from -1 to 1."""
        count, halves = len(flips), np.divide(size, 2)
        angles = np.radians(random.uniform(-self.rotate, self.rotate, count))
        kept = random.uniform(self.crop, 1, count)
        zooms = random.uniform(1 - self.scale, 1 + self.scale, count) / kept
        centres = random.uniform(-1, 1, (count, 2)) * (1 - kept[:, None]) + shifts / halves
        turns = np.moveaxis(np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]]), -1, 0)
        linear = turns * (halves / halves[:, None]) * np.where(flips, -1, 1)[:, None] / zooms[:, None, None]
        return np.concatenate([linear, centres[..., None]], axis=2)

    def _recolour(self, x: Array, dtype: np.dtype[Any], random: "Generator", threads: int) -> None:
        def varied(share: float, columns: int = 1) -> Array:
            return random.uniform(1 - share, 1 + share, (len(x), columns))

        channels, sample = x.shape[1], x.reshape(len(x), -1)[:, :: x[0].size // 1000 | 1]
        colour = self.colour if channels == 3 else 0
        brightness = varied(self.brightness) * varied(COLOUR_CAST * colour, channels)
        contrast, saturation = varied(self.contrast), varied(colour)
        span = 255 if dtype == np.uint8 else np.ptp(sample, axis=1, keepdims=True)
        tones = np.broadcast_arrays(
            brightness * contrast * saturation,
            brightness * contrast * (1 - saturation),
            brightness * (1 - contrast) * sample.mean(axis=1, keepdims=True),
            random.uniform(0, self.noise, (len(x), 1)) * span,
        )
        low, high = (0, np.iinfo(dtype).max) if dtype.kind == "u" else (-math.inf, math.inf)
        sizes = {"images": len(x), "channels": channels, "pixels": x[0, 0].size}
        settings = {"tones": np.stack(tones, -1, dtype=x.dtype), "key": int(random.integers(1 << 63))}
        build_for("float32").run("Recolour", threads, values=x, low=low, high=high, **sizes, **settings)

    def _erase(self, x: Array, random: "Generator") -> None:
        """A mask stays as it is, so that the network learns to see what is hidden."""
        size = np.array(x.shape[2:])
        for row in np.flatnonzero(random.random(len(x)) < self.erase):
            side, stretch = math.sqrt(random.uniform(*ERASED_AREA)), ERASED_PROPORTIONS ** random.uniform(-0.5, 0.5)
            rows, cols = box = np.ceil(size * (side * stretch, side / stretch)).astype(int)
            top, left = random.integers(size - box, endpoint=True)
            x[row, :, top : top + rows, left : left + cols] = x[row, :, ::4, ::4].mean(axis=(1, 2), keepdims=True)


def _are_masks(y: Array) -> bool:
    return y.ndim >= 3 and y.shape[-2:] != (1, 1)


def _warped(batch: Array, places: Array, threads: int, nearest: bool = False, fill: float | None = None) -> Array:
    """Labels that float32 would round are warped in float64."""
    build = build_for("float64" if nearest and batch.size and np.abs(batch).max() > 1 << 24 else "float32")
    source, (rows, cols) = np.ascontiguousarray(batch, build.dtype), batch.shape[-2:]
    halves, warped = np.array([rows, cols]) / 2, np.empty_like(source)
    linear = places[..., :2] * (halves[:, None] / halves)
    starts = (places[..., 2] + 1) * halves - 0.5 - linear @ (halves - 0.5)
    in_pixels = np.concatenate([linear, starts[..., None]], axis=2)
    sizes = {"images": len(batch), "channels": math.prod(batch.shape[1:-2]), "rows": rows, "cols": cols}
    settings = {
        "places": np.ascontiguousarray(in_pixels),
        "nearest": nearest,
        "fills": fill is not None,
        "fill": fill or 0,
    }
    build.run("Warp", threads, x=source, y=warped, **settings, **sizes)
    return warped


def _moved_boxes(targets: Array, place: Array) -> Array:
    """Each becomes the box around its four corners."""
    labels, corners = corners_of(targets)
    sources = 2 * corners[:, [[1, 0], [1, 2], [3, 0], [3, 2]]] - 1
    points = ((sources - place[:, 2]) @ np.linalg.inv(place[:, :2]).T)[..., ::-1] / 2 + 0.5
    moved = np.hstack([points.min(axis=1), points.max(axis=1)])
    whole, seen = (np.prod(each[:, 2:] - each[:, :2], axis=1) for each in (moved, moved.clip(0, 1)))
    stays = seen >= LEAST_VISIBLE * whole
    return as_targets(labels[stays], moved[stays], len(targets))


def _moved(batch: Array, flips: Array, shifts: Array) -> Array:
    moved = np.empty_like(batch)
    for i, image in enumerate(batch):
        for axis, flip, shift in zip((-2, -1), flips[i], shifts[i], strict=True):
            if shift:
                last = image.shape[axis] - 1
                image = image.take(last - np.abs(last - np.abs(np.arange(last + 1) + shift)), axis)
            image = np.flip(image, axis) if flip else image
        moved[i] = image
    return moved
