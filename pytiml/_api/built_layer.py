"""One layer of a network as users hold it."""

from pytiml._base import checks
from pytiml._base.shape import Array
from pytiml._machine.signals import DeferredSignals
from pytiml._model.options import Level
from pytiml._runtime.state import LayerState


class BuiltLayer:
    """This is one layer of a built network, as `net["conv1"]` gives it. It shows its parameters and state."""

    __module__ = "pytiml"

    def __init__(self, state: LayerState) -> None:
        self._state = state

    @property
    def name(self) -> str:
        """The layer's name also starts the keys of its parameters."""
        return self._state.node.name

    @property
    def level(self) -> Level:
        """The allocator level says whether the layer trains, and which buffers it owns."""
        return self._state.level

    @property
    def shape(self) -> tuple[int, ...]:
        """This is the shape of the layer's output for one image."""
        return self._state.node.shape.public

    @property
    def params(self) -> dict[str, Array]:
        """These are copies of the parameters, also of those that it shares with an earlier layer."""
        return self._state.params()

    @property
    def state(self) -> dict[str, Array]:
        """This is a snapshot of each buffer that the layer owns. Rows past the last batch read zero."""
        return self._state.snapshot()

    def read_state_from(self, other: "BuiltLayer") -> list[str]:
        """Copies each buffer that both layers own, and returns their names."""
        source = checks.checked("other", other, checks.instance(BuiltLayer, "a network's layer, such as net['conv1']"))
        first, second = self._state.holds(source._state)
        with DeferredSignals(), first, second:
            self._state.check_source(source._state)
            return self._state.read_from(source._state)

    def __repr__(self) -> str:
        return f"<{self._state.node.layer!r} at {self.level.name}, giving {self.shape}>"
