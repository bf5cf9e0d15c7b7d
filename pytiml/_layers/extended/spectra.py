"""The front ends for sound and vibration, which turn a signal into an image of its frequencies over time."""

import math
from typing import Literal

import numpy as np

from pytiml._base import checks
from pytiml._base.shape import Array, Shape
from pytiml._ir.algebra import activated, product, scaled
from pytiml._ir.buffers import Activation, Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.program import Op
from pytiml._ir.views import View, arranged
from pytiml._layers.base import AnyOrder, Node

MAX_FRAME = 1 << 14
DECIBELS = 10 / math.log(10)  # times a natural logarithm of a power
SLANEY_KNEE, SLANEY_STEP = 15, math.log(6.4) / 27  # his scale is linear up to so many mels, which are 1000 Hz


def hann(size: int, length: int) -> Array:
    """Periodic, in the middle of a frame of that size."""
    window = np.sin(np.pi * np.arange(length) / length) ** 2 if length > 1 else np.ones(1)
    return np.pad(window, ((size - length) // 2, (size - length + 1) // 2))


def _turns(size: int) -> Array:
    return np.exp(-2j * np.pi * np.arange(size) / size).view(float)


class _Frames(AnyOrder, abstract=True):
    _checks = {
        "frame": checks.integer(2, MAX_FRAME),
        "hop": checks.optional(checks.size),
        "window": checks.optional(checks.size),
        "centre": checks.flag,
    }

    @property
    def _framing(self) -> tuple[int, int, int, int]:
        """The size of a frame, the hop, the length of the window, and the zeros at each end of the signal."""
        frame, hop, window, centre = (getattr(self, name) for name in ("frame", "hop", "window", "centre"))
        return frame, hop or max((window or frame) // 4, 1), window or frame, frame // 2 * centre

    def _validate(self) -> None:
        frame, _, window, _ = self._framing
        if window > frame:
            raise ValueError(f"a window of {window} samples does not fit a frame of {frame}")

    def _shape(self, node: Node) -> Shape:
        frame, hop, _, margin = self._framing
        if node.x.axes != 1:
            raise ValueError(f"needs a signal of the shape (channels, samples), but its input is {node.x}")
        if node.x.cols + 2 * margin < frame:
            raise ValueError(f"its input {node.x} is shorter than a frame of {frame} samples")
        return Shape.of((node.x.channels, frame // 2 + 1, (node.x.cols + 2 * margin - frame) // hop + 1))

    def _flops(self, node: Node) -> int:
        frame = self._framing[0]
        return node.x.channels * node.shape.cols * 5 * frame * frame.bit_length()

    def _powers(self, builder: OpBuilder, node: Node, x: View) -> View:
        """As (channels, frames, bins)."""
        (size, hop, window, margin), x = self._framing, arranged(builder, x, (0, 1))
        (channels, length), frames, bins = x.dims, node.shape.cols, size // 2 + 1
        tables = {"window": builder.table(size, "f8", hann, size, window)}
        tables["turns"] = builder.table(2 * size, "f8", _turns, size)

        def run(dy: Map | None, shape: Shape) -> Map:
            y = builder.exact_map(shape)
            op = Op("Spectrum", x.map.buffer, dy.buffer if dy else None, y=y.buffer, reads=dict(tables))
            op.settings = {"channels": channels, "length": length, "frames": frames}
            op.settings |= {"size": size, "hop": hop, "before": margin}
            op.scratch_bytes = 4 * size * builder.build.kernels.SPECTRUM_FRAMES * 8
            builder.emit(op)
            return y

        y = run(None, Shape(bins, 1, channels * frames, 1))
        builder.on_backward(y, x.map, lambda dy: run(dy, x.map.shape))
        return View.dense(y, (channels, frames, bins))


class Spectrogram(_Frames):
    """Gives the power of each frequency in each frame of a signal: (C, L) becomes (C, frame / 2 + 1, frames).

    A frame has `frame` samples under a Hann window of the length `window`, and starts every `hop` samples. Those two
    default to the frame and a quarter of the window. With `centre`, half a frame of zeros is added at each end.
    It equals librosa's `abs(stft(…)) ** 2`.
    """

    frame: int = 512
    hop: int | None = None
    window: int | None = None
    centre: bool = True

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        return self._powers(builder, node, inputs[0]).transposed((0, 2, 1))


class LogMel(_Frames):
    """Computes a `Spectrogram` in `bands` of the mel scale, and in decibels: (C, L) becomes (C, bands, frames).

    `rate` is the signal's samples per second, and the bands run from `low` to `high` hertz, or to half of the rate.
    A power below `floor` counts as that. It equals librosa's `power_to_db(melspectrogram(…), top_db=None)`.

    `scale` is "slaney" or "htk", which are the two usual formulas of the mel scale.
    """

    rate: float
    bands: int = 40
    frame: int = 512
    hop: int | None = None
    window: int | None = None
    centre: bool = True
    low: float = 0
    high: float | None = None
    scale: Literal["slaney", "htk"] = "slaney"
    floor: float = 1e-10

    _checks = {
        "rate": checks.number("from 1e-6 to 1e12", lambda rate: 1e-6 <= rate <= 1e12),
        "bands": checks.integer(1, 1024),
        "low": checks.non_negative,
        "high": checks.optional(checks.positive),
        "scale": checks.one_of("slaney", "htk"),
        "floor": checks.number("from 1e-30 to 1e30", lambda floor: 1e-30 <= floor <= 1e30),
    }

    def _validate(self) -> None:
        super()._validate()
        if not self.low * 1.001 < (high := self.high or self.rate / 2) <= self.rate / 2:
            raise ValueError(
                f"the bands must lie within 0 to {self.rate / 2:g} Hz, but run from {self.low:g} to {high:g}"
            )

    def _shape(self, node: Node) -> Shape:
        return super()._shape(node)._replace(rows=self.bands)

    def _flops(self, node: Node) -> int:
        return super()._flops(node) + node.shape.size * self.frame

    def _filters(self) -> Array:
        """As (bins, bands): triangles of equal area."""
        ends = _to_mels(np.array([self.low, self.high or self.rate / 2]), self.scale)
        edges = _to_hertz(np.linspace(ends[0], ends[1], self.bands + 2), self.scale)
        left, peak, right, bins = (
            edges[:-2],
            edges[1:-1],
            edges[2:],
            np.fft.rfftfreq(self.frame, 1 / self.rate)[:, None],
        )
        heights = np.minimum((bins - left) / (peak - left), (right - bins) / (right - peak))
        return np.asarray(np.maximum(heights, 0) * 2 / (right - left))

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        dims = (self.frame // 2 + 1, self.bands)
        table = builder.table(math.prod(dims), builder.build.dtype, _flat_filters, self)
        filters = View.dense(Map(table, Shape(table.count), shared=True), dims)
        powers = product(builder, self._powers(builder, node, inputs[0]), filters)
        floored = activated(builder, powers, Activation("CLIP", low=self.floor, high=math.inf))
        return scaled(builder, activated(builder, floored, Activation("LOGARITHM")), DECIBELS).transposed((0, 2, 1))


def _flat_filters(layer: LogMel) -> Array:
    return layer._filters().ravel()


def _to_mels(hertz: Array, scale: str) -> Array:
    if scale == "htk":
        return np.asarray(np.log1p(hertz / 700))
    return np.asarray(hertz.clip(0, 1000) * SLANEY_KNEE / 1000 + np.log(hertz.clip(1000) / 1000) / SLANEY_STEP)


def _to_hertz(mels: Array, scale: str) -> Array:
    if scale == "htk":
        return np.asarray(700 * np.expm1(mels))
    return np.asarray(
        mels.clip(0, SLANEY_KNEE) * 1000 / SLANEY_KNEE * np.exp((mels - SLANEY_KNEE).clip(0) * SLANEY_STEP)
    )
