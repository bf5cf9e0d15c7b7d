"""Operators that take parts of a map, and Concat."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from pytiml._base import checks
from pytiml._layers.extended.slicing import Slice, Split
from pytiml._layers.merge import Concat
from pytiml._onnx.importer.call import Call, Translator, Value
from pytiml._onnx.importer.draft import unknown
from pytiml._onnx.importer.flows import ACROSS_BATCH, Flow, Operand, Place, UnsupportedError, View, quotient, replaced
from pytiml._onnx.importer.formulas import computed
from pytiml._onnx.importer.sizes import differing, varies

from .broadcasting import as_map, common_place
from .reshaping import reshaped, slices
from .resizing import as_upsample

MAX_RUNS = 256  # of evenly spaced indices in a Gather, each of which becomes a Slice


@dataclass(frozen=True, eq=False)
class Empty(Flow):
    """A part without values, which only a Concat can take."""

    def refusal(self) -> ValueError:
        return UnsupportedError("it gives an empty tensor", self.origin)


# Slice and Split


def sliced(call: Call, view: View, taken: Mapping[int, slice]) -> View:
    """`taken` is by axis, and its limits may be traced."""
    place = call.context.place(view)
    if place and place.axis in taken:
        part, place = _whole_batches(call, view, place, taken[place.axis])
        taken = {**taken, place.axis: part}
    x = _operand(call, view, taken)._replace(place=place)
    starts, stops = ([_limit(getattr(each, end)) for each in taken.values()] for end in ("start", "stop"))
    steps, axes = [int(each.step or 1) for each in taken.values()], [axis + x.shift for axis in taken]
    sizes = {
        axis: unknown(len(range(x.image[axis])[each]), x.image[axis], each.start, each.stop)
        for axis, each in taken.items()
    }
    columns = ([each if each is None else int(each) for each in column] for column in (starts, stops, steps, axes))
    is_plain = len(taken) == 1 and not varies([*starts, *stops])
    arguments: list[Any] = [each[0] if is_plain else tuple(each) for each in columns]
    return call.apply(Slice(*arguments), x, replaced(x.image, sizes), follows={"start": starts, "stop": stops})


def _whole_batches(call: Call, view: View, place: Place, taken: slice) -> tuple[slice, Place]:
    """Where an axis holds several batches, as after a Concat of two, a slice may take some of them."""
    size = view.dims[place.axis]
    cells, each = range(size)[taken], int(size) // place.outer
    if cells.step != 1 or cells.start % each or cells.stop % each:
        raise UnsupportedError(ACROSS_BATCH)
    call.draft.sizes.keep(size, place.outer, *filter(None, (taken.start, taken.stop)))
    return slice(cells.start // call.batch, cells.stop // call.batch), place._replace(outer=len(cells) // each)


def _operand(call: Call, view: View, axes: Collection[int]) -> Operand:
    """Even for the axis that has the batch."""
    place = call.context.place(view)
    image = call.context.image(view.dims, place)
    return call.context.operand(View(image, view.layer, None), axes)._replace(place=place)


def _limit(index: int | None) -> Any:
    """ONNX writes an open end as a huge number."""
    return index if index is None or varies([index]) or abs(index) <= checks.MAX_SIZE else None


def _slice(call: Call) -> Flow:
    x, taken = call.flow(), {}
    call.followed.update((1, 2))
    for axis, (size, each) in enumerate(zip(x.dims, slices(call), strict=True)):
        # A crop that follows the size needs its layer even where it comes to nothing.
        may_crop = varies([each.start]) or (varies([each.stop]) and bool(differing([each.stop], [size])))
        if range(size)[each] == range(size) and (call.context.model.is_fixed or not may_crop):
            call.draft.sizes.require(*_takes_all(each, size))
        else:
            taken[axis] = each
    counts = {axis: len(range(x.dims[axis])[each]) for axis, each in taken.items()}
    if not all(counts.values()):
        call.draft.sizes.keep(*(end for axis, each in taken.items() for end in (x.dims[axis], each.start, each.stop)))
        return Empty(replaced(x.dims, counts), origin=call.title)
    return sliced(call, call.view(), taken) if taken else x


def _takes_all(taken: slice, size: int) -> list[int]:
    """The conditions for a slice to go on taking a whole axis."""
    if taken.step is None:
        return []
    if taken.step != 1:
        return [computed("Equal", each, int(each)) for each in (size, taken.start, taken.stop)]
    is_open = not varies([taken.stop]) and taken.stop >= checks.MAX_SIZE
    starts = computed("Equal", taken.start, 0) if taken.start == 0 else computed("LessOrEqual", taken.start + size, 0)
    return [starts, is_open or computed("GreaterOrEqual", taken.stop, size)]


def _split(call: Call) -> tuple[Value, ...]:
    view, count = call.view(), len(call.node.output)
    axis = call.axis(call.attribute("axis", 0), len(view.dims))
    total, listed = view.dims[axis], call.integers(1, "split")
    call.attribute("num_outputs", count, among=[count])
    call.followed.add(1)
    if listed is None:
        each = (total + (count - 1)) // count
        sizes = [*[each] * (count - 1), total - each * (count - 1)]
        if not call.has("num_outputs"):
            call.draft.sizes.require(computed("Equal", total % count, 0))
    else:
        sizes = listed
    if len(sizes) != count or sum(sizes) != total or min(sizes) < 0:
        raise ValueError(f"it cannot split {total} into {listed or f'{count} parts'}")
    place = call.context.place(view)
    if count == 1 or 0 in sizes or (place and place.axis == axis):
        return _uneven_parts(call, view, axis, sizes)
    x = call.context.operand(view, [axis])
    parts, follows = (count, {}) if listed is None else (tuple(map(int, sizes)), {"sizes": sizes})
    return tuple(
        call.apply(Split(parts, index, axis + x.shift), x, replaced(x.image, {axis: size}), follows=follows)
        for index, size in enumerate(sizes)
    )


def _uneven_parts(call: Call, view: View, axis: int, sizes: Sequence[int]) -> tuple[Value, ...]:
    """Where a part is empty or the whole, or the axis has the batch."""
    call.draft.sizes.match(
        [sum(sizes), *(size for size in sizes if not size)], [view.dims[axis], *[0] * sizes.count(0)]
    )
    parts: list[Value] = []
    for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False):
        if size in (0, view.dims[axis]):
            parts.append(view if size else Empty(replaced(view.dims, {axis: 0}), origin=call.title))
        else:
            parts.append(sliced(call, view, {axis: slice(start, start + size)}))
    return tuple(parts)


# Gather


def _gather(call: Call) -> View:
    view, indices = call.view(), call.constant(1)
    axis = call.axis(call.attribute("axis", 0), len(view.dims))
    size, cells = view.dims[axis], indices.reshape(-1)
    if not cells.size or cells.dtype.kind != "i" or cells.min() < -size or cells.max() >= size:
        raise ValueError(f"its indices do not fit an axis of {size}")
    if call.draft.is_basic and call.context.has_batch_in_front(view) and (resized := as_upsample(call)):
        return resized
    dims = view.dims[:axis], view.dims[axis + 1 :]
    if cells.size == size and np.array_equal(cells % size, np.arange(size)):
        call.draft.sizes.keep(size)
        return reshaped(call, view, (*dims[0], *indices.shape, *dims[1]))
    if cells.size == 1 and varies(index := call.integers(1) or []):
        call.followed.add(1)
        call.draft.sizes.require(computed("Less", index[0], size), computed("GreaterOrEqual", index[0] + size, 0))
        runs = [slice(index[0] % size, index[0] % size + 1)]
    else:
        if (needed := max(int(cells.max()) + 1, -int(cells.min()))) > 1:
            call.draft.sizes.require(computed("GreaterOrEqual", size, needed))
        runs = _runs(cells)
    y = joined(call, [sliced(call, view, {axis: run}) for run in runs], axis)
    return reshaped(call, y, (*y.dims[:axis], *indices.shape, *y.dims[axis + 1 :]))


def _runs(cells: Any) -> list[slice]:
    """Slices that pick those cells. Those that count from the end do so at any size."""
    steps, runs, first = np.diff(cells), list[slice](), 0
    breaks = np.flatnonzero((steps[1:] != steps[:-1]) | np.diff(cells[1:] < 0)) + 1  # where a run ends at the latest
    while first < len(cells):
        if len(runs) == MAX_RUNS:
            raise UnsupportedError(f"its indices are more than {MAX_RUNS} evenly spaced runs")
        last, step = first, 1
        if first < len(steps) and steps[first] and (cells[first] < 0) == (cells[first + 1] < 0):
            following = breaks[np.searchsorted(breaks, first, "right") :]
            last, step = int(following[0]) if len(following) else len(steps), int(steps[first])
        stop = int(cells[last]) + (1 if step > 0 else -1)
        runs.append(slice(int(cells[first]), stop if (stop < 0) == (cells[last] < 0) else None, step))
        first = last + 1
    return runs


# Concat


def joined(call: Call, views: Sequence[View], axis: int) -> View:
    if len(views) == 1:
        return views[0]
    place = _joint_place(call, views, axis)
    operands = [_operand(call, view, [axis]) for view in views]
    x = next((each for each, view in zip(operands, views, strict=True) if view.blocks is not None), operands[0])
    lengths = [each.image[axis] for each in operands]
    image = replaced(x.image, {axis: sum(lengths[1:], lengths[0])})
    y = call.add(Concat(axis=axis + x.shift), *(each.source for each in operands), shape=image[1 - x.shift :])
    return call.seen(y.layer, (1,) * (1 - x.shift) + y.dims[1:], place)


def _joint_place(call: Call, views: Sequence[View], axis: int) -> Place | None:
    """Along the batch's axis, the batches come to lie one after the other."""
    places = list(filter(None, map(call.context.place, views)))
    if all(place.axis != axis for place in places):
        return common_place(call, views, len(views[0].dims))
    if len(places) < len(views) or any(place.axis != axis for place in places):
        raise UnsupportedError(ACROSS_BATCH)
    lengths = [quotient(view.dims[axis], place.outer) for view, place in zip(views, places, strict=True)]
    if len(set(lengths)) > 1:
        raise UnsupportedError(ACROSS_BATCH)
    call.draft.sizes.match(lengths[1:], lengths[:-1])
    return Place(axis, sum((place.outer for place in places[1:]), places[0].outer))


def _concat(call: Call) -> View:
    rank = len(call.dims())
    axis = call.axis(call.attribute("axis"), rank)
    positions = [position for position in range(len(call.inputs)) if 0 not in call.dims(position)] or [0]
    if len({replaced(call.dims(position), {axis: 1}) for position in positions}) > 1:
        raise ValueError(f"it cannot join {', '.join(str(call.dims(each)) for each in positions)} along axis {axis}")
    views = {position: call.view(position) for position in positions if isinstance(call.inputs[position], Flow)}
    place = common_place(call, list(views.values()), rank) if len(views) < len(positions) else None
    if place and place.axis == axis:
        raise UnsupportedError(ACROSS_BATCH)
    return joined(
        call, [views.get(each) or as_map(call, each, call.constant(each), rank, place) for each in positions], axis
    )


OPERATORS: dict[str, Translator] = {"Concat": _concat, "Gather": _gather, "Slice": _slice, "Split": _split}
