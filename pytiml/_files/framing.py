"""Fits a picture to a network's input. Training and prediction both come through here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytiml._base.shape import Array, Shape
from pytiml._model.graph import Graph
from pytiml._model.picture_input import require_one_input, takes_channels_last
from pytiml._model.preprocess import Box, Preprocess

from . import pictures
from .pictures import FULL_WHITE, MODES, Picture, pillow

DRAFT_MARGIN = 2  # a JPEG is decoded at no less than twice the size needed, so that the result hardly changes
BARS = 114  # the grey of a letterbox, which is near the mean of photographs
LUMA = np.array([[0.299], [0.587], [0.114]])  # as Pillow makes grey


@dataclass(frozen=True)
class Framing:
    """What a network takes, and how a picture gets there."""

    input: Shape  # channels first, however the network takes it
    preprocess: Preprocess
    legacy_pixels: bool = False
    channels_last: bool = False

    @classmethod
    def of(cls, graph: Graph, preprocess: Preprocess, legacy_pixels: bool) -> "Framing":
        require_one_input(graph, "pictures are")
        if not takes_channels_last(graph):
            return cls(graph.input, preprocess, legacy_pixels)
        rows, cols, channels = graph.input.public
        return cls(Shape.of((channels, rows, cols)), preprocess, legacy_pixels, channels_last=True)

    def __post_init__(self) -> None:
        if self.input.axes != 2 or self.input.channels not in MODES:
            raise ValueError(
                f"pictures need an input of (1, H, W), (3, H, W) or (4, H, W), but the network takes {self.input}"
            )

    @property
    def size(self) -> tuple[int, int]:
        return self.input.cols, self.input.rows

    def box(self, picture: tuple[int, int]) -> Box:
        return self.preprocess._box(picture, self.size)

    def place(self, picture: tuple[float, float], scores: Shape | None = None) -> tuple[int, int, int, int]:
        """Where the `box` is in the input, or in an output with pixels."""
        place = self.preprocess._place(picture, self.size)
        if not scores:
            return place
        zooms = np.divide((scores.cols, scores.rows), self.size)
        left, top = np.minimum(np.rint(place[:2] * zooms), (scores.cols - 1, scores.rows - 1)).astype(int).tolist()
        right, bottom = np.maximum(np.rint(place[2:] * zooms), (left + 1, top + 1)).astype(int).tolist()
        return left, top, right, bottom

    def batch(self, sources: Sequence[Any], bgr: bool, threads: int) -> Array:
        from concurrent.futures import ThreadPoolExecutor  # here, as it brings `logging` with it

        if not sources:
            raise ValueError("there are no pictures in the list")
        with ThreadPoolExecutor(min(threads, len(sources)), "pytiml-decode") as workers:
            return np.stack(list(workers.map(lambda source: self.pixels(source, bgr), sources)))

    def pixels(self, source: Any, bgr: bool = False) -> Array:
        """The input for a path, encoded bytes, a Pillow image or a frame, as (C, H, W) or (H, W, C), with white at 255.

        It is bytes, or for a picture of more than 8 bits or another white, float32.
        """
        image = self._planes(source, bgr)
        if self.preprocess.white != 255:
            image = image / np.float32(255 / self.preprocess.white)
        return image.transpose(1, 2, 0).copy() if self.channels_last else image

    def _planes(self, source: Any, bgr: bool) -> Array:
        legacy = self.legacy_pixels and not self.preprocess.bits
        if file := pictures.file_of(source):
            least_side = math.ceil(DRAFT_MARGIN * max(self.size) / self.preprocess.crop)
            picture = pictures.read(file, None if self.preprocess.interpolation == "opencv" else least_side, legacy)
        else:
            picture = pictures.picture_of(source, bgr, legacy)
        if picture.is_deep and not legacy:
            values = _levels(picture, self.input.channels, picture.bits or self.preprocess.bits or 16)
            resized = [self._resized(pillow().fromarray(plane), picture) for plane in np.moveaxis(values, 2, 0)]
            return np.stack(resized).clip(0, max(float(values.max()), 255))
        image = as_shown(picture, MODES[self.input.channels])
        if image.mode == "RGBA" and not legacy:  # together, Pillow would weigh the first three by the fourth
            return np.stack([self._resized(band, picture) for band in image.split()])
        return planes(self._resized(image, picture))

    def _resized(self, image: Any, picture: Picture) -> Array:
        left, top, right, bottom = picture.extent or (0, 0, *picture.size)
        box = np.add(self.preprocess._box((right - left, bottom - top), self.size), (left, top, left, top))
        box, place = np.minimum(box, 2 * picture.size), self.place((right - left, bottom - top))
        if self.preprocess.interpolation == "opencv":
            seen = _resized_as_by_opencv(np.asarray(image), box, _size_of(place))
        else:
            resampling = pillow().Resampling[self.preprocess.interpolation.upper()]
            seen = np.asarray(image.resize(_size_of(place), resampling, tuple(box.tolist())))
        return _between_bars(seen, place, self.size, BARS)

    def boxes_in_input(self, corners: Array, picture: tuple[int, int]) -> Array:
        """Rows of left, top, right and bottom, from a picture's pixels to the input's."""
        box, place = np.reshape(self.box(picture), (2, 2)), np.reshape(self.place(picture), (2, 2))
        return _carried(corners, box, place)

    def boxes_in_picture(self, corners: Array, picture: tuple[int, int]) -> Array:
        box, place = np.reshape(self.box(picture), (2, 2)), np.reshape(self.place(picture), (2, 2))
        return _carried(corners, place, box)

    def labels(self, mask: Array, scores: Shape) -> Array:
        """The part of a mask that `pixels` takes of its picture, at its size in the network's output."""
        image = pillow().fromarray(mask)
        size = _size_of(self.place(image.size, scores))
        return np.array(image.resize(size, pillow().Resampling.NEAREST, self.box(image.size)))

    def whole_labels(self, labels: Array, picture: tuple[int, int], scores: Shape, bars: int) -> Array:
        """What `labels` gave, with that label for the bars of a letterbox."""
        if not self.preprocess.letterbox:
            return labels
        labels = labels.astype(np.promote_types(labels.dtype, np.min_scalar_type(bars))) if bars else labels
        return _between_bars(labels, self.place(picture, scores), (scores.cols, scores.rows), bars)

    def on_picture(self, values: Array, picture: tuple[int, int], unseen: int, smooth: bool = False) -> Any:
        """A map of bytes or of float32 that covers the input, as a Pillow image of the picture's size."""
        module, (left, top, right, bottom) = pillow(), map(round, self.box(picture))
        seen = module.fromarray(values).crop(self.place(picture, Shape.of((1, *values.shape))))
        resampling = module.Resampling.BILINEAR if smooth else module.Resampling.NEAREST
        whole = module.new(seen.mode, picture, unseen)
        whole.paste(seen.resize((max(right - left, 1), max(bottom - top, 1)), resampling), (left, top))
        return whole


def _size_of(place: tuple[int, int, int, int]) -> tuple[int, int]:
    return place[2] - place[0], place[3] - place[1]


def _carried(corners: Array, source: Array, target: Array) -> Array:
    """From one rectangle to another, each as two corners. What would lie outside of it is cut off."""
    points = (corners.reshape(-1, 2, 2) - source[0]) * (target[1] - target[0]) / (source[1] - source[0]) + target[0]
    return np.asarray(points.clip(target[0], target[1]).reshape(-1, 4))


def _resized_as_by_opencv(values: Array, box: Array, size: tuple[int, int]) -> Array:
    """Its INTER_LINEAR reads two cells along each axis, however much it shrinks, and weighs bytes in 11 bits."""

    def taps(start: float, end: float, count: int, cells: int, axis: int) -> tuple[Array, Array, Array]:
        places = (start + (np.arange(count) + 0.5) * ((end - start) / count) - 0.5).astype(np.float32)
        first = np.floor(places.clip(0, cells - 1) if axis else places).astype(int)
        shares = (places - first.astype(np.float32)).clip(0, 1).reshape(-1, *(1,) * (values.ndim - 1 - axis))
        return first.clip(0), np.minimum(first + 1, cells - 1), np.rint(shares * 2048).astype(np.int32)

    if size == values.shape[1::-1] and not box[:2].any():
        return values
    above, below, down = taps(box[1], box[3], size[1], values.shape[0], axis=0)
    left, right, across = taps(box[0], box[2], size[0], values.shape[1], axis=1)
    upper, lower = (
        rows.take(left, axis=1) * (2048 - across) + rows.take(right, axis=1) * across
        for rows in (values[above], values[below])
    )
    if values.dtype != np.uint8:
        return np.asarray((upper * (2048 - down) + lower * down) / 2048**2, values.dtype)
    return np.asarray((((upper >> 4) * (2048 - down) >> 16) + ((lower >> 4) * down >> 16) + 2) >> 2, np.uint8)


def _between_bars(values: Array, place: tuple[int, int, int, int], size: tuple[int, int], bars: int) -> Array:
    """Of (H, W) or (H, W, C) values."""
    if _size_of(place) == size:
        return values
    whole = np.full((size[1], size[0], *values.shape[2:]), bars, values.dtype)
    whole[place[1] : place[3], place[0] : place[2]] = values
    return whole


def as_shown(picture: Picture, mode: str) -> Any:
    """A Pillow image of 8 bits. Unless the mode has a fourth channel, what is transparent is on white."""
    image = picture.pixels
    if picture.is_deep:
        white = (1 << (picture.bits or 16)) - 1
        values = np.where(image[..., 1:] == 0, white, image[..., :1]) if image.shape[2] == 2 else image
        image = pictures.as_image(np.rint(values * (255 / white)).astype(np.uint8))
    elif picture.fourth and mode == "RGBA":
        return pillow().merge(mode, [*image.split(), picture.fourth])
    if image.has_transparency_data and mode != "RGBA":
        image = pillow().alpha_composite(pillow().new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def planes(image: Any) -> Array:
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy()


def _levels(picture: Picture, channels: int, bits: int) -> Array:
    """`as_shown` for a deep picture, without rounding. A value above the camera's white stays above 255."""
    stored = picture.pixels if picture.fourth is None or channels < 4 else np.dstack([picture.pixels, picture.fourth])
    values = stored * (255 / ((1 << bits) - 1))
    if stored.shape[2] == 2 or (stored.shape[2] == 4 and channels < 4):
        opacity = stored[..., -1:] / FULL_WHITE
        values = values[..., :-1] * opacity + 255 * (1 - opacity)
    if channels == 1:
        values = values @ LUMA if values.shape[2] == 3 else values
    elif values.shape[2] < channels:
        colour = np.broadcast_to(values, (*values.shape[:2], 3))
        values = np.dstack([colour, np.full(values.shape[:2], 255)])[..., :channels]
    return np.asarray(values, np.float32)
