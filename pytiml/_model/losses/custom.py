"""A loss that the user computes in Python."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pytiml._base import checks
from pytiml._base.shape import Array

from .basic import Loss


class CustomLoss(Loss):
    """Wraps a `function(outputs, y)` that returns the mean loss of those images, and its gradient for the outputs.

    `loss=function` makes one. A file holds only the function's name, so `load` needs `loss=` again to train.
    """

    function: Callable[[Any, Any], tuple[float, Any]] | str

    _is_custom = True
    _checks = {"function": lambda value: value if callable(value) else checks.text(value)}

    @property
    def _name(self) -> str:
        return self.function if isinstance(self.function, str) else getattr(self.function, "__name__", "function")

    def __repr__(self) -> str:
        return f"CustomLoss({self._name!r})"

    def _call(self, outputs: Sequence[Array], y: Any, as_tuple: bool) -> tuple[float, list[Array]]:
        """The loss, and a gradient for each output."""
        if isinstance(self.function, str):
            raise ValueError(f"the loss is the function {self._name}, which no file can hold: load it with loss=")
        result, who = self.function(tuple(outputs) if as_tuple else outputs[0], y), f"the loss {self._name}"
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"{who} must return a pair (loss, gradient), got {type(result).__name__}")
        loss, gradients = checks.real_array(f"{who}: its value", result[0]), result[1] if as_tuple else [result[1]]
        if loss.size != 1:
            raise ValueError(f"{who} must give one number for the batch, got the shape {loss.shape}")
        if not isinstance(gradients, tuple | list) or len(gradients) != len(outputs):
            raise ValueError(f"{who} must give a tuple of {len(outputs)} gradients, one for each output")
        deltas = [checks.real_array(f"{who}: its gradient", each) for each in gradients]
        for delta, output in zip(deltas, outputs, strict=True):
            if delta.shape != output.shape:
                raise ValueError(f"{who} gave a gradient of the shape {delta.shape}, expected {output.shape}")
        return float(np.ravel(loss)[0]), deltas
