"""One pass of a model over labelled data, in the way of its task.

Each kind gives the figures, a verdict on each image, and what a report shows of them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pytiml._base.shape import Array
from pytiml._training.batches import Batches
from pytiml._training.metrics import Figures

from ..verdicts import Verdict

THUMBNAIL = 320  # pixels


class Examination:
    legend = ""  # for the illustrations

    def __init__(self, batches: Batches, with_verdicts: bool) -> None:
        self.batches, self.net, self.paths = batches, batches.net, batches.paths
        self.verdicts: list[Verdict] = []
        self.figures = self._run(with_verdicts)

    def _run(self, with_verdicts: bool) -> Figures:
        raise NotImplementedError

    def curves(self) -> Iterator[str]:
        """Charts, as HTML."""
        raise NotImplementedError

    def illustrations(self, index: int) -> list[Any]:
        """Of one image: Pillow images, or arrays of signals."""
        raise NotImplementedError

    def warnings(self) -> list[str]:
        return []

    def _outputs(self) -> Iterator[tuple[Array, ...]]:
        """For one image after the other, without a loss."""
        data = self.batches.dataset
        assert data
        for x in data._inputs_for(self.net, self.net._options.batch):
            outputs = self.net.predict(x)
            yield from zip(*outputs if isinstance(outputs, tuple) else [outputs], strict=True)


def require_finite(*outputs: Array) -> None:
    if not all(np.isfinite(each).all() for each in outputs):
        raise ValueError("the model's outputs are not finite")
