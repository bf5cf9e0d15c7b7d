"""What the nodes of one translation share, and the way between their tensors and layers."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING

from pytiml._base.shape import Array

from .draft import Draft
from .flows import ACROSS_BATCH, Dims, Flow, Operand, Place, Transposed, UnsupportedError, View, product, quotient
from .formulas import Traced, computed
from .reading import Model
from .sizes import differing, varies
from .weights import Weights

if TYPE_CHECKING:
    from .call import Call
    from .constants.following import Follower


class Loose(Enum):
    """What depends on a size, in a constant that has no formulas."""

    SHAPE = auto()
    VALUES = auto()


Trace = Array | Loose | None  # of a constant: the formula of each value, or None if it depends on no size


@dataclass
class Context:
    model: Model
    draft: Draft
    batch: int
    traces: dict[str, Trace] = field(default_factory=dict)  # by the constant's name
    calls: dict[str, "Call"] = field(default_factory=dict)  # by the name of their first output
    follower: "Follower | None" = None

    @cached_property
    def weights(self) -> Weights:
        return Weights(self.model)

    # From layers to tensors

    def view(self, layer: str) -> View:
        """With the batch in front."""
        if layer in self.draft.steady:
            return View((1, *self.draft.sizes.dims[layer]), layer, None)
        return View((self.batch, *self.draft.sizes.dims[layer]), layer)

    def seen(self, layer: str, image: Dims, place: Place | None, origin: str = "") -> View:
        """A layer's output as the tensor that has that image, and its batch at that place."""
        if place is None:
            return View(image, layer, None if layer in self.draft.steady else 1, origin=origin)
        dims = tuple(product((size, self.batch)) if axis == place.axis else size for axis, size in enumerate(image))
        return View(dims, layer, place.blocks(dims), origin=origin)

    # From tensors to layers

    def place(self, view: View) -> Place | None:
        """None if there is no batch to keep track of."""
        if view.blocks is None or self.batch == 1:
            return None
        for axis, size in enumerate(view.dims):
            before = product(view.dims[:axis])
            if int(view.blocks) % before or int(size) % (view.blocks // before * self.batch):
                continue
            if size == self.batch and not varies([size]):
                self.draft.sizes.match([view.blocks], [before])
                return Place(axis)
            outer = quotient(view.blocks, before)
            if varies([outer]):
                self.draft.sizes.match([view.blocks % before, size % (outer * self.batch)], [0, 0])
            return Place(axis, outer)
        raise UnsupportedError(ACROSS_BATCH, view.origin)

    def image(self, dims: Dims, place: Place | None) -> Dims:
        return tuple(size // self.batch if place and axis == place.axis else size for axis, size in enumerate(dims))

    def shaped(self, view: View, shape: Dims) -> str:
        """A layer that gives one image's values in that shape."""
        shape = shape or (1,)
        layer = self.draft.reshaped(view.layer, shape)
        self.require_reshaped(shape, self.draft.sizes.dims[layer])
        return layer

    def has_batch_in_front(self, view: View) -> bool:
        """Whether the first axis is the batch and nothing else, and there are more."""
        return (
            len(view.dims) > 1
            and view.dims[0] == (1 if view.blocks is None else self.batch)
            and view.blocks in (1, None)
        )

    def is_as_given(self, view: View) -> bool:
        """Whether the view is its layer's output without any reshape, at every size."""
        own = self.view(view.layer).dims
        return self.has_batch_in_front(view) and len(own) == len(view.dims) and not differing(own, view.dims)

    def layer_of(self, view: View) -> str:
        """A layer whose output has the view's very shape, which must have the batch in front."""
        if not self.has_batch_in_front(view):
            raise UnsupportedError(ACROSS_BATCH, view.origin)
        layer = self.draft.reshaped(view.layer, view.dims[1:])
        self.require_reshaped(view.dims, self.view(layer).dims)
        self.draft.sizes.keep(view.blocks or 1)
        return layer

    def output(self, flow: Flow) -> str:
        """The layer for one of the model's outputs. One number per image keeps its axis."""
        view = self.settled(flow)
        if view.blocks is None and self.batch > 1:
            raise ValueError("it does not depend on the input")
        layer = self.layer_of(replace(view, dims=(*view.dims, 1)) if view.dims == (self.batch,) else view)
        return self.draft.copied(layer) if layer in self.draft.inputs else layer

    def operand(self, view: View, axes: Collection[int] = ()) -> Operand:
        """For a layer that works along those axes of the tensor."""
        place = self.place(view)
        if place and place.axis in axes:
            raise UnsupportedError(ACROSS_BATCH)
        image = self.image(view.dims, place)
        if len(image) < 2 or image[0] != 1 or 0 in axes:
            return Operand(self.shaped(view, image), image, place, 1)
        layer = self.draft.reshaped(view.layer, image[1:])
        self.require_reshaped(image, (1, *self.draft.sizes.dims[layer]))
        return Operand(layer, (1, *self.draft.sizes.dims[layer]), place, 0)

    def settled(self, flow: Flow) -> View:
        """The tensor as a view, for which a transpose has to become a layer."""
        if isinstance(flow, View):
            return flow
        if not isinstance(flow, Transposed):
            raise flow.refusal()
        order, place = flow.order, self.place(flow.view)
        image = self.image(flow.view.dims, place)
        moved, layer = tuple(image[axis] for axis in order), flow.view.layer
        long_axes = [axis for axis in order if image[axis] > 1 or varies([image[axis]])]
        if sum(size > 1 for size in image) <= 1:
            self.draft.sizes.keep_ones(image)
        elif long_axes != sorted(long_axes):
            x = self.operand(flow.view)
            steps = [axis + x.shift for axis in order if axis or x.shift]
            layer = self.draft.transposed(x.source, (0, *steps))
        return self.seen(layer, moved, place and place._replace(axis=order.index(place.axis)), flow.origin)

    def require_reshaped(self, dims: Dims, wanted: Dims) -> None:
        """At any size, the reshapes that led to `dims` must give `wanted`, which has as many values."""
        pairs = differing(dims, wanted)
        if not pairs or (len(pairs) == 1 and (isinstance(pairs[0][0], Traced) or self.model.is_fixed)):
            return  # the other axes leave a single one no choice
        # An export at a fixed size has that size in its reshapes. Where they fail, its layers may well run.
        fails = self.model.is_fixed and computed("Not", computed("Equal", math.prod(dims), math.prod(wanted)))
        self.draft.sizes.require(*(computed("Or", fails, computed("Equal", a, b)) for a, b in pairs))
