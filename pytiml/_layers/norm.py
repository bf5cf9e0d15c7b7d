"""Normalisation: of the input, over a batch, and across neighbouring channels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pytiml._base import checks
from pytiml._base.records import replace
from pytiml._base.shape import Array, Shape
from pytiml._ir.buffers import Buffer, Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.params import Param
from pytiml._ir.program import Op
from pytiml._ir.storage import StagedStatistics

from .base import Layer, Node
from .bias import take_moments, take_sums

PerChannel = float | Sequence[float]


class Normalize(Layer):
    """Computes (x * scale - mean) / std. Use it as the first layer, so that a model takes raw pixels.

    Each argument is a number, or has one for each channel.
    """

    mean: PerChannel = 0
    std: PerChannel = 1
    scale: PerChannel = 1

    _checks = {
        "mean": checks.one_or_several(checks.finite),
        "std": checks.one_or_several(checks.positive),
        "scale": checks.one_or_several(checks.finite),
    }

    def _validate(self) -> None:
        largest, std = float(np.abs(np.hstack([self.mean, self.scale])).max()), float(np.min(self.std))
        if not checks.fits_float32(largest / std):
            raise ValueError(f"a mean or scale of {largest:g} over a std of {std:g} is beyond float32")

    def _shape(self, node: Node) -> Shape:
        for name in ("mean", "std", "scale"):
            if np.size(getattr(self, name)) not in (1, node.x.channels):
                raise ValueError(
                    f"{name} has {np.size(getattr(self, name))} values, "
                    f"but the input {node.x} has {node.x.channels} channels"
                )
        return node.x

    @property
    def _is_elementwise(self) -> bool:
        return not any(isinstance(each, tuple) for each in (self.mean, self.std, self.scale))

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        # An image has few channels. Taking a run of pixels as one fills the vectors.
        channels, pixels = x.shape.channels, x.shape.pixels
        run = np.gcd(pixels, builder.build.lanes).item() if channels < builder.build.lanes else 1
        wide = builder.reshape(x, Shape(channels * run, 1, pixels // run))
        count, dtype = wide.shape.channels, builder.build.dtype
        scale = builder.table(count, dtype, _quotients, self.scale, self.std, 1, count)
        shift = builder.table(count, dtype, _quotients, self.mean, self.std, -1, count)
        return builder.reshape(_affine(builder, wide, scale, shift), x.shape)


def _quotients(top: PerChannel, bottom: PerChannel, sign: int, count: int) -> Array:
    return np.resize(sign * np.divide(top, bottom), count)


def _affine(builder: OpBuilder, x: Map, scale: Buffer, shift: Buffer) -> Map:
    y = builder.pointwise(x, scale=scale, shift=shift)
    builder.on_backward(y, x, lambda dy: builder.pointwise(dy, scale=scale))
    return y


class BatchNorm(Layer):
    """Normalises each channel: by the batch's statistics while it trains, and otherwise by the running ones.

    Its parameters are `weight`, `bias`, `running_mean` and `running_var`. It takes no number of channels.
    """

    eps: float = 1e-5
    momentum: float = 0.1

    _checks = {"eps": checks.positive, "momentum": checks.fraction}

    def _shape(self, node: Node) -> Shape:
        if 1 < self.eps == node.x.channels:  # PyTorch's first argument
            raise ValueError(f"eps is {self.eps:g}, the number of channels; those are inferred, so write BatchNorm()")
        return node.x

    def _params(self, node: Node) -> dict[str, Param]:
        shape = (node.x.channels,)
        return {
            "weight": Param(shape, ("constant", 1)),
            "bias": Param(shape, ("constant", 0)),
            "running_mean": Param(shape, ("constant", 0), trainable=False),
            "running_var": Param(shape, ("constant", 1), trainable=False),
        }

    def _flops(self, node: Node) -> int:
        return 2 * node.shape.size

    def _stages(self, node: Node) -> bool:
        """One that shares its statistics adds to its owner's."""
        if len({node.keys[name].rpartition(".")[0] for name in ("running_mean", "running_var")}) > 1:
            raise ValueError(f"{node.name}: shares: running_mean and running_var go together")
        return "running_mean" in node.params

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        return self._by_batch(builder, x) if builder.training else _affine(builder, x, *self._frozen(builder, node))

    def _frozen(self, builder: OpBuilder, node: Node) -> tuple[Buffer, Buffer]:
        """The scale and shift, which are derived again only when the parameters change."""
        channels = node.x.channels

        def halves(table: Buffer) -> tuple[Buffer, Buffer]:
            return table.part(0, channels), table.part(channels, channels)

        def freeze(builder: OpBuilder, table: Buffer) -> None:
            scale, shift = halves(table)
            op = Op("FreezeBatchNorm", writes={"scale": scale, "shift": shift})
            op.reads = {name: builder.param(name) for name in node.uses}
            op.settings = {"channels": channels, "eps": self.eps}
            builder.emit(op)

        return halves(builder.refreshed((builder.name, "frozen"), 2 * channels, freeze))

    def _by_batch(self, builder: OpBuilder, x: Map) -> Map:
        channels = x.shape.channels
        moments, parts = take_moments(builder, x)
        minus_mean, inverse_std, scale = (builder.buffer(channels) for _ in range(3))
        statistics = Op(
            "BatchStatistics",
            moments,
            parts=parts,
            reads={"weight": builder.param("weight")},
            writes={"minus_mean": minus_mean, "inverse_std": inverse_std, "scale": scale, "staged": _staged(builder)},
            settings={"eps": self.eps},
        )
        builder.emit(statistics)
        y = replace(builder.pointwise(x, bias=minus_mean, scale=scale, shift=builder.param("bias")), derivable=True)

        def derive(dy: Map) -> Map:
            sums, parts = take_sums(builder, dy, x.buffer, minus_mean)
            terms = {"mean_dy": builder.buffer(channels), "slope": builder.buffer(channels)}
            reduction = Op(
                "BatchNormSums",
                sums,
                parts=parts,
                reads={"inverse_std": inverse_std},
                writes={
                    **terms,
                    "weight_gradient": builder.gradient("weight"),
                    "bias_gradient": builder.gradient("bias"),
                },
                settings={"pixels": x.shape.pixels},
            )
            builder.emit(reduction)
            reads = {"minus_mean": minus_mean, "gain": scale, **terms}
            return builder.compute(
                "BatchNormGradient", x, dy=dy, reads=reads, epilogue=True, overwrites=("dy", "x"), by_image=True
            )

        builder.on_backward(y, x, derive)
        return y

    def _lower_update(self, builder: OpBuilder) -> None:
        if builder.keys["running_mean"] != f"{builder.name}.running_mean":
            return
        staged = _staged(builder)
        op = Op("CommitStatistics", settings={"channels": staged.count, "momentum": self.momentum})
        op.writes = {"staged": staged, **{name: builder.param(name) for name in ("running_mean", "running_var")}}
        builder.emit(op)


def _staged(builder: OpBuilder) -> Buffer:
    return builder.storage.state[builder.keys["running_mean"].rpartition(".")[0]][StagedStatistics.NAME].buffer


class LRN(Layer):
    """Applies local response normalisation, which is x / (k + alpha * mean(x² over `size` channels)) ** beta."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0

    _checks = {"size": checks.size, "alpha": checks.non_negative, "beta": checks.finite, "k": checks.positive}

    def _flops(self, node: Node) -> int:
        return node.shape.size * (self.size + 4)

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        def run(dy: Map | None) -> Map:
            scratch_bytes = 3 * (x.shape.channels + self.size + builder.build.lanes) * builder.build.dtype.itemsize
            settings: dict[str, Any] = {"size": self.size, "alpha": self.alpha, "beta": self.beta, "k": self.k}
            return builder.compute("LRN", x, dy=dy, scratch_bytes=scratch_bytes, **settings)

        y = run(None)
        builder.on_backward(y, x, run)
        return y
