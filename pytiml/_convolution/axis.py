"""A convolution or its adjoint along one axis: where it is applied, and which taps reach which cells."""

from pytiml._base.records import record, replace
from pytiml._base.shape import ceil_div
from pytiml._ir.axis_taps import Window


@record(frozen=True)
class Phase:
    """Along one axis: the taps that reach the target cells at `cell` modulo the spread."""

    cell: int
    taps: list[int]
    offsets: list[int]  # of the source cell that each tap reads, from the origin


@record(frozen=True)
class Axis:
    positions: int
    source: int
    target: int
    origin: int
    stride: int
    reach: int
    spread: int
    step: int = 1
    box: int = 1
    kernel: int = 1
    dilation: int = 1
    lead: int = 0  # the taps read the source cells (lead + i * dilation) // spread, from the origin

    @classmethod
    def of(cls, window: Window, adjoint: bool) -> "Axis":
        size, count, stride = window.size, window.count, window.stride
        taps = {"kernel": window.kernel, "dilation": window.dilation}
        if not adjoint:
            return cls(count, size, count, -window.before, stride, window.reach, 1, **taps)
        first, lead = divmod(window.before - window.reach + stride, stride)
        reach = ceil_div(window.before, stride) - first + 1
        return cls(ceil_div(size, stride), count, size, first, 1, reach, stride, lead=lead, **taps)

    def tiled(self, size: int) -> "Axis":
        """With a position for every `size` outputs. The stride must be one."""
        return replace(
            self, positions=ceil_div(self.target, size), stride=size, reach=self.reach + size - 1, spread=size
        )

    def thinned(self) -> "Axis":
        """Skipping the cells between its positions, if no tap reads them."""
        if self.reach > 1 or self.needs_padding:
            return self
        return replace(self, stride=1, step=self.stride * self.step)

    @property
    def phase_count(self) -> int:
        return min(self.spread, self.target)

    @property
    def needs_padding(self) -> bool:
        return self.origin < 0 or self.origin + self.cells(self.positions) > self.source

    def cells(self, positions: int) -> int:
        return (positions - 1) * self.stride + self.reach

    @property
    def band(self) -> int:
        """The cells that one tap passes over in a box."""
        return (self.box - 1) * self.stride + 1

    @property
    def bands(self) -> int:
        """One for each tap, if staging those without the gaps between them saves half or more. Otherwise 0."""
        return self.kernel if self.dilation > 1 and 2 * self.kernel * self.band <= self.cells(self.box) else 0

    @property
    def staged_cells(self) -> int:
        return self.bands * self.band or self.cells(self.box)

    def staged_offsets(self, offsets: list[int]) -> list[int]:
        """Where the taps that read those source cells find them in the stage."""
        if not self.bands:
            return offsets
        return [ceil_div(offset * self.spread - self.lead, self.dilation) * self.band for offset in offsets]

    def phases(self, window: Window, adjoint: bool) -> list[Phase]:
        if not adjoint:
            return [Phase(0, list(range(window.kernel)), list(range(0, window.reach, window.dilation)))]
        phases = [Phase(cell, [], []) for cell in range(self.phase_count)]
        for tap in range(window.kernel):
            back, cell = divmod(tap * window.dilation - window.before, window.stride)
            if cell < len(phases):
                phases[cell].taps.append(tap)
                phases[cell].offsets.append(-back - self.origin)
        return phases
