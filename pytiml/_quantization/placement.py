"""Which layers compute in int8, and which maps are rounded. The fewer grids, the more layers fuse."""

from collections.abc import Collection

from pytiml._layers.activation import Softmax
from pytiml._layers.base import Node
from pytiml._layers.int8.roles import Role
from pytiml._layers.norm import Normalize

from .draft import Draft
from .folding import PASSED


def products_of(draft: Draft) -> list[str]:
    """The layers that are to get int8 weights.

    One that reads a softmax takes a mean of its weights, as YOLO does for its boxes. Bytes would blur that, and it is
    cheap anyway.
    """
    products, probabilities = [], set[str]()
    for name, node in draft.graph.nodes.items():
        role = draft.role(name)
        if isinstance(node.layer, Softmax) or (role is Role.MOVE and probabilities.issuperset(node.sources)):
            probabilities.add(name)
        elif role is Role.PRODUCT and name not in draft.int8 and node.sources[0] not in probabilities:
            products.append(name)
    return products


class Placement:
    """`layers` get an Int8, and those in `rounded` a grid for their result. Layers that have one are not among them.

    A map is rounded only on its way from one product to another, or just before the first. On the way to one that is
    `equalized`, it is not.
    """

    def __init__(self, draft: Draft, products: Collection[str], equalized: Collection[str]) -> None:
        self._draft, nodes = draft, draft.graph.nodes
        self._products = {*products, *draft.int8_params}
        self._between = {name for name in nodes if draft.role(name) not in (None, Role.PRODUCT)}
        self._behind_product = self._spread(self._products)
        self._before_product = set(self._products)
        self.rounded: set[str] = set()
        need_floats = {*equalized, *(name for name, int8 in draft.int8.items() if int8.equalized)}
        for name in reversed(nodes):
            if name in self._between and not self._before_product.isdisjoint(draft.readers[name]):
                self._before_product.add(name)
            if not need_floats.isdisjoint(draft.readers[name]):
                need_floats.update(self._between & {name})
            elif self._is_rounded(name):
                self.rounded.add(name)

        at_start = self._spread(draft.graph.inputs) & self._before_product
        # A kept head can train only if nothing behind it is in int8.
        behind_kept = self._spread(draft.kept) - self._before_product
        as_bytes = {*self.rounded, *draft.grids()}
        self.layers: list[str] = []
        for name, node in nodes.items():
            if draft.role(name) is Role.MOVE and as_bytes.issuperset(node.sources):
                as_bytes.add(name)
            # A last curve of floats is left to the faster float kernel.
            is_curve = draft.role(name) is Role.CURVE and not isinstance(node.layer, Normalize)
            is_wanted = not is_curve or name in self._before_product or as_bytes.issuperset(node.sources)
            follows_int8 = any(source in draft.int8 or source in self.layers for source in node.sources)
            is_carried = name in self._between and is_wanted and (follows_int8 or name in at_start)
            is_carried = is_carried and name not in behind_kept
            if name not in draft.int8 and (name in products or name in self.rounded or is_carried):
                self.layers.append(name)

    def _spread(self, firsts: Collection[str]) -> set[str]:
        """Those maps, and all that come from them without a product or a float layer."""
        reached = set(firsts)
        for name, node in self._draft.graph.nodes.items():
            if name in self._between and not reached.isdisjoint(node.sources):
                reached.add(name)
        return reached

    def _is_rounded(self, name: str) -> bool:
        draft = self._draft
        if name in draft.int8 or name in draft.outputs or not (name in self._products or name in self._between):
            return False
        readers = [draft.graph.nodes[reader] for reader in draft.readers[name]]
        wishes = [self._takes_bytes(reader, name) for reader in readers]
        return any(wishes) and (name in self._behind_product or all(wishes))

    def _takes_bytes(self, reader: Node, name: str) -> bool:
        role = self._draft.role(reader.name)
        if reader.name in self._products:
            return True
        if role is Role.MOVE and reader.name in self.rounded:
            return True
        if name not in self._behind_product or reader.name not in self._before_product:
            return False
        if role is Role.ARITHMETIC and reader.shape_of(name).size < reader.shape.size:
            return False  # such as the gate of a squeeze-and-excitation block: small, and it scales whole channels
        return not self._fuses(name, reader)

    def _fuses(self, name: str, reader: Node) -> bool:
        """Whether the reader becomes part of the pass that computes that map."""
        draft = self._draft
        if not draft.only_reader(name):
            return False
        writer, role = draft.role(self._writer(name)), draft.role(reader.name)
        if type(reader.layer).__name__ in PASSED:
            return True
        if role is Role.CLAMP:
            return writer is not Role.MOVE
        if role is Role.CURVE and isinstance(reader.layer, Normalize):
            return writer in (Role.CURVE, Role.CLAMP)
        if type(reader.layer).__name__ == "Add" and writer is Role.PRODUCT and len(set(reader.sources)) == 2:
            # The product must run after whatever it adds.
            return max(reader.sources, key=lambda source: self._number(self._writer(source))) == name
        return False

    def _writer(self, name: str) -> str:
        """The layer that computes the values which that one only passes on."""
        draft = self._draft
        while name in self._between and type((node := draft.graph.nodes[name]).layer).__name__ in PASSED:
            if not draft.only_reader(node.sources[0]):
                break
            name = node.sources[0]
        return name

    def _number(self, name: str) -> int:
        node = self._draft.graph.nodes.get(name)
        return node.number if node and name not in self._draft.constants else -1
