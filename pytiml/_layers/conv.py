"""Convolution, transposed convolution, and sums of them."""

import math
import warnings
from functools import reduce
from numbers import Integral
from typing import Any, Literal, Self

from pytiml._base import checks
from pytiml._base.errors import about
from pytiml._base.records import replace
from pytiml._base.shape import Shape, Sizes, ceil_div
from pytiml._convolution import passes, winograd
from pytiml._convolution.geometry import Geometry
from pytiml._ir.axis_taps import Window, reach
from pytiml._ir.buffers import Map
from pytiml._ir.builder import OpBuilder
from pytiml._ir.params import MapParam, Param, Weights

from .base import Layer, Node
from .bias import add_bias, bias_start, weight_start

Bias = bool | Literal["unshared"]
AXIS_NAMES = ("rows", "columns")
bias_kind = checks.one_of(True, False, "unshared")


def _padding_or_same(value: Any) -> object:
    if not isinstance(value, str):
        return checks.paddings(value)
    if value != "same":
        raise ValueError('a number, several of them, or "same"')
    return "same"


class _Convolution(Layer, abstract=True):
    channels: int
    kernel_size: Sizes
    stride: Sizes = 1
    padding: Sizes | Literal["same"] = 0
    dilation: Sizes = 1
    groups: int = 1
    bias: Bias = True
    caffe_mode: bool = True
    init: Literal["uniform", "he"] = "uniform"
    algorithm: Literal["auto", "direct", "im2col", "winograd"] = "auto"

    _adjoint = False
    _checks = {
        "channels": checks.size,
        "kernel_size": checks.sizes,
        "stride": checks.sizes,
        "padding": checks.paddings,
        "dilation": checks.sizes,
        "groups": checks.size,
        "bias": bias_kind,
        "caffe_mode": checks.flag,
        "init": checks.one_of("uniform", "he"),
        "algorithm": checks.one_of("auto", "direct", "im2col", "winograd"),
    }

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        """Only here is it known that three sizes came without names. Files, imports and copies name theirs."""
        if len(args) >= 3:
            _warn_of_pytorchs_order(cls, args[0], args[1], args[2], args[3] if args[3:] else kwargs.get("padding", 0))
        return super().__new__(cls)

    def _window(self, x: Shape, axis: int, kernel: int, stride: int, dilation: int) -> Window:
        raise NotImplementedError

    def _geometry(self, x: Shape) -> Geometry:
        if x.channels % self.groups or self.channels % self.groups:
            raise ValueError(
                f"groups={self.groups} must divide both the {x.channels} input channels "
                f"and the {self.channels} output channels"
            )
        per_axis = zip(
            *(x.per_axis(name, getattr(self, name)) for name in ("kernel_size", "stride", "dilation")), strict=True
        )
        rows, cols = (self._window(x, axis, *sizes) for axis, sizes in enumerate(per_axis))
        inputs, outputs = (self.channels, x.channels) if self._adjoint else (x.channels, self.channels)
        return Geometry(rows, cols, inputs, outputs, self.groups, x.axes)

    def _output(self, x: Shape) -> Shape:
        geometry = self._geometry(x)
        if self.algorithm == "winograd":
            winograd.check(geometry)
        return geometry.input if self._adjoint else geometry.output

    def _fan_in(self, x: Shape) -> int:
        return math.prod(self._geometry(x).weight_shape[1:])

    def _weights(self, x: Shape) -> Weights:
        geometry = self._geometry(x)
        product = geometry.unfolded if self.algorithm == "im2col" else geometry
        return Weights(geometry.weight_shape, weight_start(self.init, self._fan_in(x)), groups=product.packed_groups)

    def _convolve(self, builder: OpBuilder, x: Map, weight: str) -> Map:
        if self.algorithm == "im2col":
            from pytiml._convolution import im2col  # here, to keep start-up short

            return im2col.convolve(builder, x, self._geometry(x.shape), weight, self._adjoint)
        return passes.convolve(builder, x, self._geometry(x.shape), weight, self._adjoint, self.algorithm)

    def _shape(self, node: Node) -> Shape:
        return self._output(node.x)

    def _params(self, node: Node) -> dict[str, Param]:
        return {"weight": self._weights(node.x), **_bias(self.bias, node.shape, self.init, self._fan_in(node.x))}

    def _flops(self, node: Node) -> int:
        return 2 * self._geometry(node.x).multiplications

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        y = self._convolve(builder, x, "weight")
        return add_bias(builder, y, self.bias == "unshared") if self.bias else y


class Conv(_Convolution):
    """Convolves an image or a signal with `channels` filters. It infers the number of channels that come in.

    `bias` is True (one per channel), "unshared" (one per output element) or False. Without
    `caffe_mode`, the output size is rounded up and the overhang reads zeros. `padding="same"` is
    TensorFlow's: any input gives its size over the stride, rounded up, and an odd cell goes at the far edge.

    Its `weight` has the shape (out, in / groups, rows, columns). docs/reference/layers.md has the sizes that it gives,
    and the choices of `init` and `algorithm`.
    """

    _checks = {"padding": _padding_or_same}

    def _window(self, x: Shape, axis: int, kernel: int, stride: int, dilation: int) -> Window:
        size = (x.rows, x.cols)[axis]
        if self.padding == "same":
            count = ceil_div(size, stride)
            missing = max((count - 1) * stride + reach(kernel, dilation) - size, 0)
            return Window(size, count, kernel, stride, dilation, missing // 2)
        before, after = x.margins(self.padding)[axis]
        room = size + before + after - reach(kernel, dilation)
        if room < 0:
            hint = "; unlike PyTorch's, a Conv is not given its input channels" if self._has_inputs_first(x) else ""
            raise ValueError(
                f"the input {x} has {size + before + after} {AXIS_NAMES[axis]} with its padding, "
                f"fewer than the {reach(kernel, dilation)} that the kernel spans{hint}"
            )
        steps = room // stride if self.caffe_mode else ceil_div(room, stride)
        return Window(size, steps + 1, kernel, stride, dilation, before)

    def _has_inputs_first(self, x: Shape) -> bool:
        return self.channels == x.channels and isinstance(self.kernel_size, int) and self.kernel_size > 7


class ConvTranspose(_Convolution):
    """Runs a `Conv` in reverse, and so spreads each input pixel over the output.

    `output_padding` adds cells to the far edges. Its `weight` has the shape (in, out / groups, rows, columns).
    """

    output_padding: Sizes = 0

    _adjoint = True
    _checks = {"output_padding": checks.one_or_several(checks.integer(0), 1, 2)}

    def _window(self, x: Shape, axis: int, kernel: int, stride: int, dilation: int) -> Window:
        assert self.padding != "same"  # only Conv's check lets it through
        count, (before, after) = (x.rows, x.cols)[axis], x.margins(self.padding)[axis]
        extra = x.per_axis("output_padding", self.output_padding, 0)[axis]
        if extra >= max(stride, dilation):
            raise ValueError(f"output_padding {extra} must be below the stride {stride} or the dilation {dilation}")
        size = (count - 1) * stride + reach(kernel, dilation) - before - after + extra
        size -= 0 if self.caffe_mode else stride - 1
        if size < 1:
            raise ValueError(
                f"the input {x} gives {size} {AXIS_NAMES[axis]} with a kernel that spans {reach(kernel, dilation)}, "
                f"a stride of {stride} and padding of {before + after}"
            )
        return Window(size, count, kernel, stride, dilation, before)


class ConvSum(Layer):
    """Adds several `Conv` and `ConvTranspose` terms, each with its own `inputs`, and then one bias.

    Its parameters are `weight0`, `weight1` and so on, and `bias`.
    """

    terms: tuple[Conv | ConvTranspose, ...] | list[Conv | ConvTranspose]
    bias: Bias = True

    _checks = {"terms": checks.several(checks.instance(_Convolution, "a Conv or a ConvTranspose")), "bias": bias_kind}

    def _rewired(self, old: str, new: str) -> Self:
        return replace(super()._rewired(old, new), terms=[term._rewired(old, new) for term in self.terms])

    def _sources(self, previous: str) -> tuple[str, ...]:
        """A term without `inputs` takes the layer's one input, or the one at its place in the layer's list."""
        defaults = self._named_inputs(previous)
        if len(defaults) not in (1, len(self.terms)):
            raise ValueError(f"has {len(self.terms)} terms, but {len(defaults)} inputs")
        return tuple(term._sources(defaults[i % len(defaults)])[0] for i, term in enumerate(self.terms))

    def _shape(self, node: Node) -> Shape:
        shapes = []
        for i, (term, x) in enumerate(zip(self.terms, node.inputs, strict=True)):
            with about(f"term {i}"):
                shapes.append(term._output(x))
            if shapes[i] != shapes[0]:
                raise ValueError(f"the terms must agree, but term 0 gives {shapes[0]} and term {i} gives {shapes[i]}")
        return shapes[0]

    def _params(self, node: Node) -> dict[str, Param]:
        pairs = list(zip(self.terms, node.inputs, strict=True))
        init = "he" if all(term.init == "he" for term in self.terms) else "uniform"
        weights: dict[str, Param] = {f"weight{i}": term._weights(x) for i, (term, x) in enumerate(pairs)}
        return weights | _bias(self.bias, node.shape, init, sum(term._fan_in(x) for term, x in pairs))

    def _flops(self, node: Node) -> int:
        return sum(2 * term._geometry(x).multiplications for term, x in zip(self.terms, node.inputs, strict=True))

    def _lower(self, builder: OpBuilder, node: Node, x: Map, *others: Any) -> Map:
        pairs = enumerate(zip(self.terms, (x, *others), strict=True))
        y = reduce(builder.add, (term._convolve(builder, source, f"weight{i}") for i, (term, source) in pairs))
        return add_bias(builder, y, self.bias == "unshared") if self.bias else y


def _warn_of_pytorchs_order(kind: type[_Convolution], channels: Any, kernel: Any, stride: Any, padding: Any) -> None:
    sides = [_longest_side(size) for size in (channels, kernel, stride, padding)]
    if isinstance(kernel, Integral) and min(sides[:3]) > 0 and _suits_pytorch_better(kind._adjoint, *sides):
        name = kind.__name__
        warnings.warn(
            f"{name}({channels}, {kernel}, {stride}) has a kernel of size {kernel} and a stride of {stride}. "
            f"Input channels are inferred, so what PyTorch writes in that way is {name}({kernel}, {stride}) here. "
            f"If it is meant as it stands, write stride={stride}.",
            stacklevel=3,
        )


def _longest_side(size: Any) -> int:
    """0 for what is no size, which the layer's checks go on to refuse."""
    sides = size if isinstance(size, list | tuple) else [size]
    return max((int(side) for side in sides if isinstance(side, Integral)), default=0)


def _suits_pytorch_better(transposed: bool, channels: int, kernel: int, stride: int, padding: int) -> bool:
    """Whether the first three are likelier to be input channels, output channels and a kernel's size."""
    # Counts of channels are even. A kernel that is really wide has the padding for it, or a stride to match.
    if kernel % 2 or padding > stride:
        return False
    if stride in (3, 5, 7):  # usual for a kernel, and rare for a stride
        return kernel >= max(6, channels // 4) and not (transposed and kernel == 2 * stride)
    reads_a_picture = channels in (1, 3) and kernel > 2 * stride
    goes_on = stride in (1, 2, 4) and 2 * kernel in (channels, 2 * channels, 4 * channels, 8 * channels)
    return kernel >= 16 and (reads_a_picture or goes_on)


def _bias(kind: Bias, y: Shape, init: str, fan_in: int) -> dict[str, Param]:
    if kind == "unshared":
        return {"bias": MapParam(y.public, bias_start(init, fan_in))}
    return {"bias": Param((y.channels,), bias_start(init, fan_in))} if kind else {}
