"""The buffers that outlive a pass: parameters, gradients, optimizer state, tables and layers' own state."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np

from pytiml._base.records import record
from pytiml._base.shape import Array, Shape, aligned
from pytiml._machine.builds import BFLOAT16, Build

from .buffers import Buffer, Kind
from .params import Param, ParamLayout
from .program import Program

T = TypeVar("T")


class StateBuffer:
    """A named part of a layer's state, and how its stored form and its public one convert."""

    follows: str | None = None  # "forward" or "backward" if it has a row per image of that pass's batch
    buffer: Buffer

    @property
    def form(self) -> object:
        """Equal for two buffers whose bytes mean the same."""
        return {name: value for name, value in vars(self).items() if name != "buffer"}

    def stored_as(self, build: Build, batch: int) -> tuple[np.dtype[Any], int]:
        raise NotImplementedError

    def to_public(self, stored: Array, build: Build) -> Array:
        raise NotImplementedError

    def from_public(self, values: Array, stored: Array, build: Build) -> None:
        raise NotImplementedError


@record()
class MapState(StateBuffer):
    shape: Shape
    follows: str = "forward"
    dtype: str | None = None

    def stored_as(self, build: Build, batch: int) -> tuple[np.dtype[Any], int]:
        return np.dtype(self.dtype or build.dtype), batch * self.shape.size

    def to_public(self, stored: Array, build: Build) -> Array:
        return self.shape.channels_first(stored).copy()

    def from_public(self, values: Array, stored: Array, build: Build) -> None:
        self.shape.channels_first(stored)[...] = values


class NarrowMapState(MapState):
    """In bfloat16. Users see float32."""

    def to_public(self, stored: Array, build: Build) -> Array:
        from pytiml._base.bfloat16 import widened  # here, to keep start-up short

        return super().to_public(widened(stored), build)

    def from_public(self, values: Array, stored: Array, build: Build) -> None:
        from pytiml._base.bfloat16 import narrowed

        super().from_public(narrowed(values), stored, build)


def map_state(shape: Shape, dtype: np.dtype[Any], follows: str = "forward") -> MapState:
    return NarrowMapState(shape, follows, dtype.name) if dtype == BFLOAT16 else MapState(shape, follows)


@record()
class ParamState(StateBuffer):
    """A gradient or a momentum, stored like its parameter."""

    param: Param
    buffer: Buffer

    def to_public(self, stored: Array, build: Build) -> Array:
        return self.param.unpack(stored, build)

    def from_public(self, values: Array, stored: Array, build: Build) -> None:
        self.param.pack(values, stored, build)

    def stream(self, stored: Array, build: Build) -> Iterator[Array]:
        """What `to_public` gives, a little at a time."""
        return self.param.pieces(stored, build)

    def places(self, stored: Array, build: Build) -> Iterator[Array]:
        """Arrays to fill, one after the other, in place of `from_public`."""
        return self.param.pieces(stored, build)


@record()
class NarrowParamState(ParamState):
    """In bfloat16. Users see float32."""

    precision: str = "bfloat16"  # a part of its form

    def to_public(self, stored: Array, build: Build) -> Array:
        from pytiml._base.bfloat16 import widened  # here, to keep start-up short

        return super().to_public(widened(stored), build)

    def from_public(self, values: Array, stored: Array, build: Build) -> None:
        from pytiml._base.bfloat16 import narrowed

        super().from_public(values, packed := np.zeros(len(stored), build.dtype), build)
        stored[...] = narrowed(packed)

    def stream(self, stored: Array, build: Build) -> Iterator[Array]:
        from pytiml._base.bfloat16 import widened

        return map(widened, self.param.pieces(stored, build))

    def places(self, stored: Array, build: Build) -> Iterator[Array]:
        from pytiml._base.bfloat16 import narrowed

        for piece in self.param.pieces(stored, build):
            yield (wide := np.empty(piece.shape, np.float32))
            piece[...] = narrowed(wide)


@record()
class StagedStatistics(StateBuffer):
    """Per channel: the count, the mean and the sum of squared deviations since the last update."""

    NAME: ClassVar[str] = "staged_statistics"
    buffer: Buffer

    def to_public(self, stored: Array, build: Build) -> Array:
        return np.stack([stored[name] for name in stored.dtype.names or ()])

    def from_public(self, values: Array, stored: Array, build: Build) -> None:
        for name, row in zip(stored.dtype.names or (), values, strict=True):
            stored[name] = row


@record(frozen=True)
class Stretch:
    """Trainable parameters that are next to each other in the block."""

    in_block: int
    in_gradients: int
    count: int


class Storage:
    """`training` holds the keys of the parameters that train, and `staging` the channels of each such batch norm."""

    def __init__(
        self,
        params: ParamLayout,
        build: Build,
        batch: int,
        copies: int,
        training: set[str],
        staging: Mapping[str, int],
        momenta: Mapping[str, np.dtype[Any]],
        frugal: bool = False,
    ) -> None:
        self.frugal = frugal  # whether layers should prefer the algorithm that needs the least memory
        self.keeps_filters = True  # whether transformed weights may stay from pass to pass
        self.params, self.build, self.batch, self.copies = params, build, batch, copies
        self.tables: dict[Hashable, Buffer] = {}
        self.state: dict[str, dict[str, StateBuffer]] = {}
        self.refresh = Program(per_copy=False)  # derives tables from the parameters whenever those change

        self.gradients = Buffer(Kind.GRADIENTS, self.build.dtype, 0)
        self.momenta = {name: Buffer(Kind.OPTIMIZER, dtype, 0) for name, dtype in momenta.items()}
        self.gradient_of: dict[str, Buffer] = {}
        self._stretch_of: dict[str, Stretch] = {}
        for key in params.buffers:
            if key in training:
                self._mirror(key)
        self.stretches = [stretch for stretch, _ in self.stretches_by({})]

        self.staged = Buffer(Kind.GRADIENTS, self.build.catalogue.dtype("Moments"), 0)
        for layer, channels in staging.items():
            self.state.setdefault(layer, {})[StagedStatistics.NAME] = StagedStatistics(
                self.staged.part(self.staged.count, channels)
            )
            self.staged.count += channels

    def _mirror(self, key: str) -> None:
        """Gives a parameter its place in the gradients and in each of the optimizer's buffers."""
        layer, _, name = key.rpartition(".")
        stored, first = self.params.buffers[key], self.gradients.count
        stretch = Stretch(stored.start // stored.dtype.itemsize, first, aligned(stored.nbytes) // stored.dtype.itemsize)
        for suffix, flat in {"grad_accum": self.gradients, **self.momenta}.items():
            kind = NarrowParamState if flat.dtype == BFLOAT16 else ParamState
            state = kind(self.params.params[key], flat.part(first, stored.count))
            self.state.setdefault(layer, {})[f"{name}_{suffix}"] = state
            flat.count += stretch.count
        self.gradient_of[key] = self.state[layer][f"{name}_grad_accum"].buffer
        self._stretch_of[key] = stretch

    def stretches_by(self, groups: Mapping[str, T]) -> list[tuple[Stretch, T | None]]:
        """The parameters that train, with neighbours joined if they are in the same group, or in none."""
        joined: list[tuple[Stretch, T | None]] = []
        for key, stretch in self._stretch_of.items():
            last, group = joined[-1] if joined else (None, None)
            if last and last.in_block + last.count == stretch.in_block and group == groups.get(key):
                joined[-1] = Stretch(last.in_block, last.in_gradients, last.count + stretch.count), group
            else:
                joined.append((stretch, groups.get(key)))
        return joined

    def trains(self, param: Buffer) -> bool:
        first = param.start // self.build.dtype.itemsize
        return any(0 <= first - each.in_block < each.count for each in self.stretches)

    def own(self, layer: str, name: str, state: StateBuffer) -> Buffer:
        owned = self.state.setdefault(layer, {})
        if name not in owned:
            state.buffer = Buffer(Kind.OWNED, *state.stored_as(self.build, self.batch), layer)
            owned[name] = state
        return owned[name].buffer
