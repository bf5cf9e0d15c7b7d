"""The tensors that layers compute, and where the batch is in them.

Layers see one image at a time, but a file may put its batch anywhere: (T, N, C), (N * heads, T, C). A tensor's *image*
is what is left of its shape without the batch: (T, 1, C), (heads, T, C). With a fixed batch of 1 the two are the same.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from pytiml._ir.grids import Grid

Dims = tuple[int, ...]
ACROSS_BATCH = "it works across the batch axis"


class UnsupportedError(ValueError):
    """A refusal. It is the fault of the node titled `culprit`, if one is given."""

    def __init__(self, reason: str, culprit: str = "") -> None:
        super().__init__(reason)
        self.culprit = culprit


@dataclass(frozen=True, eq=False)
class Flow:
    """A tensor that layers compute. `dims` includes the batch."""

    dims: Dims
    origin: str = field(default="", kw_only=True)  # the node to blame if no layer can take the tensor

    def refusal(self) -> ValueError:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class View(Flow):
    """A layer's output, perhaps reshaped. Most reshapes are undone before any layer has to know of them."""

    layer: str
    blocks: int | None = 1  # its values lie as (blocks, batch, the rest); None if all images share them


@dataclass(frozen=True, eq=False)
class Transposed(Flow):
    """A view with its axes in another order. Most transposes are undone too."""

    view: View
    order: Dims


Pending = View | Transposed  # what an operator takes if it can leave a transpose for later


@dataclass(frozen=True, eq=False)
class Codes(Flow):
    """A tensor of bytes. The layers hold the `values` that those stand for, and count int8 from -128 on."""

    values: Pending
    grid: "Grid"
    dtype: np.dtype[Any]

    def refusal(self) -> ValueError:
        return UnsupportedError("its bytes must go through DequantizeLinear", self.origin)


class Place(NamedTuple):
    """Where the batch is: `axis` runs over (outer, batch, the rest)."""

    axis: int
    outer: int = 1

    def blocks(self, dims: Dims) -> int:
        return product((*dims[: self.axis], self.outer))


class Operand(NamedTuple):
    """A layer whose output has a tensor's image as its shape, or that image without a leading 1."""

    source: str
    image: Dims
    place: Place | None
    shift: int  # from the tensor's axes to the layer's: 0 if the layer's batch stands for the leading 1, or else 1


def transposed(x: Pending, order: Sequence[int], origin: str = "") -> Pending:
    view, axes = (x.view, tuple(x.order[axis] for axis in order)) if isinstance(x, Transposed) else (x, tuple(order))
    if list(axes) == sorted(axes):
        return view
    return Transposed(tuple(view.dims[axis] for axis in axes), view, axes, origin=origin or x.origin)


def through(x: Pending, axes: Sequence[int], apply: Callable[..., Pending]) -> Pending:
    """Does `apply(view, *axes)`, which keeps the rank, before a pending transpose. The next one may well undo that."""
    if isinstance(x, Transposed):
        return transposed(apply(x.view, *(x.order[axis] for axis in axes)), x.order, x.origin)
    return apply(x, *axes)


def padded(dims: Dims, rank: int) -> Dims:
    """As it broadcasts."""
    return (1,) * (rank - len(dims)) + tuple(dims)


def replaced(dims: Dims, sizes: Mapping[int, int]) -> Dims:
    return tuple(sizes.get(axis, size) for axis, size in enumerate(dims))


def product(sizes: Dims) -> int:
    """With as short a formula as can be."""
    traced = [size for size in sizes if type(size) is not int]
    plain = math.prod(size for size in sizes if type(size) is int)
    return math.prod(traced[1:] + [plain] * (plain != 1), start=traced[0]) if traced else plain


def quotient(size: int, divisor: int) -> int:
    return size if type(divisor) is int and divisor == 1 else size // divisor
