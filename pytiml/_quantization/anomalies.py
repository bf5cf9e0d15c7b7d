"""What a model of anomalies needs besides. It is calibrated on good parts, but must still see defects."""

import math

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.shape import Array
from pytiml._model.picture_input import takes_channels_last
from pytiml._model.tasks import Anomalies

from .samples import Batch

BLOTS, LARGEST_BLOT = 3, 0.25  # in every other image, and the share of its sides that one may have


def with_blots(net: CNN, batches: list[Batch]) -> list[Batch]:
    """Grids that fit only the good parts would cut off what a defect does to the maps."""
    random, white = np.random.default_rng(0), net.preprocess.white if net.preprocess else 255
    blotted = [Batch({name: x.copy() for name, x in batch.maps.items()}) for batch in batches]
    for image in [image for batch in blotted for x in batch.maps.values() for image in x][::2]:
        planes = image.transpose(2, 0, 1) if takes_channels_last(net._graph) else image
        for _ in range(BLOTS):
            rows, cols = sides = np.ceil(random.uniform(0, LARGEST_BLOT, 2) * planes.shape[1:]).astype(int)
            top, left = random.integers(np.subtract(planes.shape[1:], sides), endpoint=True)
            planes[:, top : top + rows, left : left + cols] = white * random.integers(2, size=(len(planes), 1, 1))
    return blotted


def with_rounding(task: Anomalies, net: CNN, small: CNN, batches: list[Batch]) -> Anomalies:
    """Rounding is noise, whose square adds to that of each distance. So the threshold rises with the scores."""

    def scores(net: CNN) -> Array:
        return np.concatenate([net.predict(batch.maps)[1].ravel() for batch in batches]).astype(float)

    before, after = scores(net), scores(small)
    gains = (after**2 - before**2)[before <= task.threshold]
    return Anomalies(math.sqrt(task.threshold**2 + max(float(np.mean(gains)), 0))) if len(gains) else task
