"""Layers that take a part of a map."""

from pytiml._base import checks
from pytiml._base.shape import Shape, Sizes, ceil_div
from pytiml._ir.builder import OpBuilder
from pytiml._ir.parts import Cells, sliced
from pytiml._ir.views import View
from pytiml._layers.base import Node

from .rearranging import _Rearranging

Limits = int | tuple[int | None, ...] | None
_index = checks.integer(-(1 << 63), 1 << 63)


class _Part(_Rearranging, abstract=True):
    def _cells(self, node: Node) -> Cells:
        raise NotImplementedError

    def _shape(self, node: Node) -> Shape:
        return node.x.resized({axis: len(taken) for axis, taken in self._cells(node).items()})

    def _lower_views(self, builder: OpBuilder, node: Node, *inputs: View) -> View:
        return sliced(builder, inputs[0], self._cells(node))


class Slice(_Part):
    """Takes x[start:stop:step] along `axis`, as Python slices. For several axes, each argument may be a list."""

    start: Limits = None
    stop: Limits = None
    step: Sizes = 1
    axis: Sizes = 1

    _checks = {
        "start": checks.one_or_several(checks.optional(_index)),
        "stop": checks.one_or_several(checks.optional(_index)),
        "step": checks.one_or_several(_index),
        "axis": checks.axes,
    }

    def _validate(self) -> None:
        if any(each.step == 0 for each in self._slices()):
            raise ValueError("step must not be 0")

    def _slices(self) -> list[slice]:
        count, columns = len(self.axis) if isinstance(self.axis, tuple) else 1, []
        for name in ("start", "stop", "step"):
            given = getattr(self, name)
            columns.append(given if isinstance(given, tuple) else (given,) * count)
            if len(columns[-1]) != count:
                raise ValueError(f"{name} has {len(given)} values, but axis is {self.axis}")
        return list(map(slice, *columns))

    def _cells(self, node: Node) -> Cells:
        cells = {}
        for axis, taken in zip(node.x.distinct_axes(self.axis), self._slices(), strict=True):
            cells[axis] = range(node.x.public[axis])[taken]
            if not cells[axis]:
                raise ValueError(f"{taken} takes nothing of axis {axis + 1} of the input {node.x}")
        return cells


class Split(_Part):
    """Cuts along `axis`, and gives the part `index`. `sizes` lists the parts, or counts them as for `torch.chunk`."""

    sizes: Sizes
    index: int
    axis: int = 1

    _checks = {"sizes": checks.one_or_several(checks.size), "index": checks.integer(0), "axis": checks.axis}

    def _cells(self, node: Node) -> Cells:
        axis = node.x.axis(self.axis)
        size = node.x.public[axis]
        if isinstance(self.sizes, int):
            length = ceil_div(size, self.sizes)
            count, first = ceil_div(size, length), self.index * length
        elif sum(self.sizes) == size:
            count, first = len(self.sizes), sum(self.sizes[: self.index])
            length = self.sizes[min(self.index, count - 1)]
        else:
            raise ValueError(
                f"sizes add up to {sum(self.sizes)}, but axis {self.axis} of the input {node.x} has {size}"
            )
        if self.index >= count:
            raise ValueError(f"index is {self.index}, but the input {node.x} gives {count} parts")
        return {axis: range(first, min(first + length, size))}


class Crop(_Part):
    """Keeps the centre of a map: `size` cells along its last axes, or as many as the map that `like` names has.

    A single number applies to all axes behind the channels. Of an odd margin, the larger half is cut from the far edge.
    """

    size: Sizes | None = None
    like: str | None = None

    _checks = {"size": checks.optional(checks.one_or_several(checks.size)), "like": checks.optional(checks.text)}

    def _validate(self) -> None:
        if (self.size is None) == (self.like is None):
            raise ValueError("give either size or like")

    def _cells(self, node: Node) -> Cells:
        dims, size = node.x.public, node.shape_of(self.like).extents if self.like else self.size
        sizes = (size,) * node.x.axes if isinstance(size, int) else size or ()
        first = len(dims) - len(sizes)
        if not sizes or first < 0 or any(kept > whole for kept, whole in zip(sizes, dims[first:], strict=True)):
            raise ValueError(f"cannot crop the input {node.x} to {size}")
        starts = {axis: (dims[axis] - kept) // 2 for axis, kept in enumerate(sizes, first)}
        return {axis: range(start, start + sizes[axis - first]) for axis, start in starts.items()}
