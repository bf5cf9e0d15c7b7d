"""Where a quantised network differs from the float one."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.records import record
from pytiml._base.shape import Array
from pytiml._base.tables import table
from pytiml._ir.grids import CODES, Grid
from pytiml._judging.reading import SPLITS, path_in
from pytiml._layers.int8.roles import Role
from pytiml._model.losses import ClassLoss
from pytiml._quantization.draft import Draft
from pytiml._quantization.pieces import Piece
from pytiml._quantization.reading import read
from pytiml._quantization.samples import Batch, Samples
from pytiml._quantization.statistics import with_outputs

from .twin import twin_of

LEAST_IMAGES, MOST_VALUES = 8, 1 << 27  # for the layers' errors: the second counts the values of all maps


class LayerError(NamedTuple):
    """Errors are root mean squares, relative to that of the float map."""

    name: str
    kind: str
    error: float  # if this layer alone were in int8: from the grids that it reads, and from its weights
    accumulated: float  # of its map in the quantised network


@record(frozen=True)
class Report:
    """What `quantization_report` gives. Print it for a table."""

    layers: list[LayerError]  # those that compute on rounded values, the worst first
    output_error: float  # relative, of the worst output
    agreement: float | None  # the share of classes that are the float network's, if the first output scores classes
    in_float: list[str]  # the layers that compute in float
    equalized: list[str]  # the convolutions with a gain for each input channel, whose input is stored in float

    def table(self, rows: int | None = None) -> str:
        """With `rows`, it lists only so many layers."""
        shown = self.layers[:rows]
        cells = [(each.name, each.kind, _percent(each.error), _percent(each.accumulated)) for each in shown]
        lines = [table(("layer", "kind", "own error %", "accumulated %"), cells)] if cells else []
        if len(shown) < len(self.layers):
            lines.append(f"and {len(self.layers) - len(shown):,} more")
        for title, names in (("in float", self.in_float), ("equalized", self.equalized)):
            if names:
                lines.append(f"{title}: {', '.join(names[:8])}" + f" and {len(names) - 8:,} more" * (len(names) > 8))
        agreement = "" if self.agreement is None else f"; the same class as in float: {self.agreement:.2%}"
        return "\n".join([*lines, f"error of the output: {self.output_error:.2%}{agreement}"])

    def __str__(self) -> str:
        return self.table()

    __repr__ = __str__


def _percent(share: float) -> float:
    return round(100 * share, 2)


def quantization_report(net: CNN, small: CNN, samples: Any) -> Report:
    """Ranks the layers of `small`, which `quantize` made of `net`, by their own error on the samples.

    The first ones are those to name in `keep`. Labels are not used; `evaluate` gives the accuracy.
    """
    checks.checked("net", net, checks.instance(CNN, "a CNN"))
    checks.checked("small", small, checks.instance(CNN, "a CNN"))
    if net._graph.has_int8 and not small._graph.has_int8:
        raise ValueError("net is in int8 and small is not: give the float network first")
    outputs = small._options.outputs_of(small._graph)
    draft = Draft(small, outputs)
    twin = twin_of(net, draft)
    if path := path_in(samples, None):
        samples = read(net, path, [SPLITS])[0].data
    data = Samples(samples, net)
    batches = data.calibration()
    output_error, agreement = closeness(with_outputs(net, outputs, data.batch_size, draft.threads), small, batches)
    in_float = [
        name
        for name, node in draft.graph.nodes.items()
        if node.flops and name not in draft.constants and not (name in draft.int8 and draft.role(name))
    ]
    equalized = [name for name in small if name in draft.int8 and draft.int8[name].equalized]
    return Report(ranked(twin, draft, small, batches), output_error, agreement, in_float, equalized)


class _Error:
    def __init__(self) -> None:
        self.squares = self.power = 0.0

    def add(self, found: Array, expected: Array) -> None:
        """Where the float network is not finite, there is no error."""
        expected = expected.astype(np.float64)
        if not (is_finite := np.isfinite(expected)).all():
            found, expected = np.where(is_finite, found, 0), np.where(is_finite, expected, 0)
        difference = found - expected
        self.squares += float(np.vdot(difference, difference))
        self.power += float(np.vdot(expected, expected))

    @property
    def relative(self) -> float:
        if not self.squares <= np.finfo(float).max or (self.squares > 0 and not self.power):
            return np.inf
        return math.sqrt(max(self.squares, 0) / (self.power or 1))


def closeness(net: CNN, small: CNN, batches: Iterable[Batch]) -> tuple[float, float | None]:
    """The error of the worst output, and the agreement. `net` gives the same outputs as a tuple."""
    errors = [_Error() for _ in small._options.outputs_of(small._graph)]
    same = decisions = 0
    for batch in batches:
        expected, found = net.predict(batch.maps), small.predict(batch.maps)
        found = found if isinstance(found, tuple) else (found,)
        for error, *pair in zip(errors, found, expected, strict=True):
            error.add(*pair)
        agrees = found[0].argmax(1) == expected[0].argmax(1)
        same, decisions = same + int(agrees.sum()), decisions + agrees.size
    return max(error.relative for error in errors), same / decisions if _scores_classes(small) else None


def _scores_classes(net: CNN) -> bool:
    """Only names tell that a map has a class at each pixel: a detector's has the same shape."""
    scores = net._scores.shape
    is_one_choice = scores.pixels == 1 and not isinstance(net._options.outputs, tuple)
    return not net.task and (
        isinstance(net._options.loss._lead, ClassLoss) and scores.channels > 1 and (is_one_choice or bool(net.classes))
    )


def ranked(twin: Draft, draft: Draft, small: CNN, batches: list[Batch]) -> list[LayerError]:
    """`draft` is that of `small`. Each layer gets the twin's maps, rounded as it reads them."""
    nodes, grids = draft.graph.nodes, draft.grids()
    names = [
        name
        for name, node in nodes.items()
        if name in draft.int8_params
        or (name in draft.int8 and draft.role(name) is not Role.MOVE and not grids.keys().isdisjoint(node.sources))
    ]
    if not names:
        return []
    most = max(MOST_VALUES // sum(shape.size for shape in draft.graph.shapes.values()), LEAST_IMAGES)
    batches = batches[: np.searchsorted(np.cumsum([batch.images for batch in batches]), most) + 1]
    images = max(batch.images for batch in batches)
    given = {source for name in names for source in nodes[name].sources} - draft.constants
    maps = [name for name in nodes if name in given or name in names]
    in_int8 = with_outputs(small, names, images, draft.threads)
    own, accumulated = ({name: _Error() for name in names} for _ in range(2))
    size = None
    for batch in sorted(batches, key=lambda batch: batch.size):
        if batch.size != size:
            size, in_float = batch.size, Piece(twin, twin.at(batch.shapes), maps, (), images)
            pieces = {name: Piece(draft, draft.at(batch.shapes), [name], given, images) for name in names}
        exact = batch.maps | dict(zip(maps, in_float(batch.maps), strict=True))
        for name, found in zip(names, in_int8.predict(batch.maps), strict=True):
            accumulated[name].add(found, _within_range(exact[name], draft, name, grids.get(name)))
            read = {each: _rounded(exact[each], grids.get(each)) for each in pieces[name].reads}
            own[name].add(pieces[name](read)[0], exact[name])
    rows = (
        LayerError(name, type(nodes[name].layer).__name__, own[name].relative, accumulated[name].relative)
        for name in names
    )
    return sorted(rows, key=lambda row: -row.error)


def _within_range(values: Array, draft: Draft, name: str, grid: Grid | None) -> Array:
    """A grid leaves out on purpose what the activations behind it would flatten anyway."""
    if grid and all(draft.role(reader) in (Role.CURVE, Role.CLAMP) for reader in draft.readers[name]):
        return np.clip(values, *grid.values(np.array([0, CODES - 1])))
    return values


def _rounded(values: Array, grid: Grid | None) -> Array:
    rounded: Array = grid.values(grid.codes(values)) if grid else values
    return rounded
