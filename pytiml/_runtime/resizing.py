"""Runs one network at many input sizes, which take turns in its arena.

Momenta, gradients and staged statistics lie at the same offsets at every size, and so a change of size leaves them be.
"""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

from pytiml._base.errors import about
from pytiml._base.shape import Array
from pytiml._model.graph import Graph
from pytiml._model.limits import resized
from pytiml._model.options import Options
from pytiml._planning.layout import ArenaLayout, Table
from pytiml._planning.sizes import lay_out_smaller

from .arena import Arena, Binding
from .bundle import Images, arrays_of
from .engine import Engine
from .param_block import ParamBlock

RECENT_SIZES = 8  # whose plans and programs are kept, besides those of the usual size and the largest
KEPT_TABLE_BYTES = 1 << 20  # per size; larger tables are worked out again

Size = tuple[tuple[int, ...], ...]  # a shape for each input


class Sizes:
    """The layouts of an arena's sizes. Planning touches no buffer, so `layout` needs no lock."""

    def __init__(self, graph: Graph, largest: ArenaLayout) -> None:
        self.graph, self.largest = graph, largest
        self._recent: dict[Size, ArenaLayout] = {}  # the latest comes last
        self._lasting = {_size_of(largest.graph): largest}
        self.usual = self._lasting[_size_of(graph)] = self.layout(_size_of(graph))
        self._recent.clear()
        self._tables: WeakKeyDictionary[ArenaLayout, list[Table]] = WeakKeyDictionary()

    def layout(self, size: Size) -> ArenaLayout:
        if layout := self._lasting.get(size):
            return layout
        self._recent[size] = layout = self._recent.pop(size, None) or self._planned(size)
        if len(self._recent) > RECENT_SIZES:
            for stale in list(self._recent)[:-RECENT_SIZES]:
                self._recent.pop(stale, None)
        return layout

    def _planned(self, size: Size) -> ArenaLayout:
        shapes = dict(zip(self.graph.inputs, size, strict=True))
        with about(f"the network cannot take the shape {size[0] if len(size) == 1 else shapes}"):
            return lay_out_smaller(resized(self.graph, shapes), self.largest)

    def arrange(self, arena: Arena, layout: ArenaLayout) -> None:
        if layout not in self._tables and sum(each.nbytes for each in layout.owned if each.fill) <= KEPT_TABLE_BYTES:
            self._tables[layout] = list(layout.tables())
        arena.rearrange(layout, self._tables.get(layout) or layout.tables())


def _size_of(graph: Graph) -> Size:
    return tuple(shape.public for shape in graph.inputs.values())


class ResizingEngine(Engine):
    """Before each pass, it gives the arena the layout for that batch, and takes the programs that are bound to it."""

    def __init__(self, arena: Arena, copies: range, options: Options, stream: int, sizes: Sizes) -> None:
        super().__init__(arena, copies, options, stream)
        self.sizes, self.usual, self.graph = sizes, sizes.usual, sizes.graph
        self._bindings = WeakKeyDictionary({arena.layout: self.binding})  # each goes when its layout does
        self._bound_to: ArenaLayout | None = arena.layout

    def for_copies(self, copies: range, options: Options, stream: int) -> Engine:
        self.enter(self.layout)
        return ResizingEngine(self.arena, copies, options, stream, self.sizes)

    def layout_for(self, x: Images) -> ArenaLayout:
        return self.sizes.layout(tuple([array.shape[1:] for array in arrays_of(x)]))

    def enter(self, layout: ArenaLayout) -> None:
        """If Ctrl-C cuts this short, the arena or the engine stays marked, and the next call does it again."""
        arena = self.arena
        if arena.layout is not layout or not arena.is_arranged:
            self.sizes.arrange(arena, layout)
        if self._bound_to is not layout:
            self._bound_to = None
            if layout not in self._bindings:
                self._bindings[layout] = Binding.of(arena, self.group.copies)
            self._use(self._bindings[layout])
            self._bound_to = layout

    def follow(self, other: Engine) -> None:
        size, limits = _size_of(other.layout.graph), _size_of(self.sizes.largest.graph)
        if list(map(len, size)) == list(map(len, limits)):
            pairs = (pair for shape, limit in zip(size, limits, strict=True) for pair in zip(shape, limit, strict=True))
            if all(extent <= most for extent, most in pairs):
                self.enter(self.sizes.layout(size))

    def predict(self, x: Images, outputs: Sequence[Array]) -> None:
        self.enter(self.layout_for(x))
        super().predict(x, outputs)

    def accumulate(
        self, x: Images, y: Images, scale: float, first_sample: int = 0, over_ranks: Callable[[float], float] = float
    ) -> float:
        self.enter(self.layout_for(x))
        return super().accumulate(x, y, scale, first_sample, over_ranks)

    def forward(self, x: Images, outputs: Sequence[Array]) -> None:
        self.enter(self.layout_for(x))
        super().forward(x, outputs)

    def update(self) -> None:
        self.enter(self.layout)  # a layer copy may have changed it
        super().update()


def resizing_engine(graph: Graph, largest: ArenaLayout, block: ParamBlock) -> Engine:
    """It starts at its usual size, which is that of the `graph`."""
    sizes, options = Sizes(graph, largest), largest.options
    arena = Arena(largest, block)
    if sizes.usual is not largest:
        sizes.arrange(arena, sizes.usual)
    return ResizingEngine(arena, range(options.copies), options, options.seed, sizes)
