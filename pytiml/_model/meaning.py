"""What an output's values are. The losses, `evaluate` and `predict` ask here, so that nothing is applied twice."""

import math
from typing import Literal

import numpy as np

from pytiml._base.records import record
from pytiml._base.shape import Array
from pytiml._layers.activation import HardSigmoid, LogSoftmax, Sigmoid, Softmax

from .graph import Graph

Form = Literal["logits", "probabilities", "log-probabilities"]


@record(frozen=True)
class Meaning:
    """`values` and `logits` name layers. Their maps have the output's shape, or get it by being flattened."""

    form: Form
    values: str  # the last one that changes anything
    exclusive: bool = False  # whether the channels share one whole, as after a softmax, or each stands alone
    logits: str | None = None  # the one with the logits that these values were made of, if there is one

    @property
    def even_chance(self) -> float:
        """The value above which a channel that stands alone says yes."""
        return {"logits": 0, "probabilities": 0.5, "log-probabilities": math.log(0.5)}[self.form]

    def probabilities(self, image: Array, independent: bool) -> Array:
        """Of one image's output. `independent` says how logits are to be read, which they cannot tell."""
        if self.form == "logits":
            image = image - (np.logaddexp(image, 0) if independent else np.logaddexp.reduce(image, axis=0))
        return image if self.form == "probabilities" else np.exp(image)


def meaning_of(graph: Graph, output: str) -> Meaning:
    """Whatever is not known to be something else counts as logits."""
    if not any(isinstance(layer, (Softmax, LogSoftmax, Sigmoid, HardSigmoid)) for layer in graph.layers):
        return Meaning("logits", output)
    from .probabilities import traced  # here, to keep start-up short

    return traced(graph, output)
