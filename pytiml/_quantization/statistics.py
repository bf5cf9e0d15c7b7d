"""What the float network's maps are like on the samples, in little memory."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.shape import Array, ceil_div
from pytiml._model.options import Options

from .samples import Batch

KEPT_VALUES = 1 << 16  # of each map
LEAST_PIXELS = 128
Site = tuple[str, int]  # a map, and the axis of its channels


def by_channel(maps: Array, axis: int) -> Array:
    """A batch of maps as (images, channels, pixels)."""
    return np.moveaxis(maps, axis + 1, 1).reshape(len(maps), maps.shape[axis + 1], -1)


def with_outputs(net: CNN, names: Sequence[str], batch_size: int, threads: int | None) -> CNN:
    """A float32 copy that gives those maps. Unlike `net.copy`, this leaves no trace in the network."""
    options = Options(max_batch=batch_size, threads=threads, outputs=tuple(names), max_input_shape=net.max_input_shape)
    return CNN._filled(net._graph, options, net._graph.params, net._fill)


class Distribution:
    """Some pixels of a map, drawn at random, and each image's extremes in each channel.

    The first stand for the bulk of the values, and the second for the rare ones that decide where a range may end.
    """

    def __init__(self, images: int) -> None:
        self._images, self._random = images, np.random.default_rng(0)
        self._parts: list[tuple[Array, float]] = []  # (points, channels), and how many pixels each stands for

    def add(self, maps: Array) -> None:
        images, channels, pixels = maps.shape
        count = ceil_div(max(KEPT_VALUES // channels, LEAST_PIXELS), self._images)
        if pixels <= count + 2:
            self._parts.append((maps.transpose(0, 2, 1).reshape(-1, channels).copy(), 1))
            return
        drawn = maps[np.arange(images)[:, None], :, self._random.integers(pixels, size=(images, count))]
        self._parts += [(drawn.reshape(-1, channels), pixels / count), (np.vstack([maps.min(2), maps.max(2)]), 1)]

    def points(self) -> tuple[Array, Array]:
        """Values as (points, channels), and each point's share of the map. What is not finite counts as zero."""
        values = np.nan_to_num(np.vstack([part for part, _ in self._parts]), copy=False, posinf=0, neginf=0)
        shares = np.concatenate([np.full(len(part), pixels, np.float64) for part, pixels in self._parts])
        return values, shares / shares.sum()


class Statistics:
    """It measures what it is asked for, and remembers that for the next draft of the same network."""

    def __init__(self, net: CNN, batches: list[Batch], batch_size: int, threads: int | None) -> None:
        self._net, self._threads = net, threads
        self.batches, self.batch_size = batches, batch_size
        self.distributions: dict[Site, Distribution] = {}

    def measure(self, sites: Collection[Site]) -> None:
        images = sum(batch.images for batch in self.batches)
        new = {site: Distribution(images) for site in sites if site not in self.distributions}
        for maps in self._maps({name for name, _ in new}):
            for (name, axis), distribution in new.items():
                distribution.add(by_channel(maps[name], axis))
        self.distributions |= new

    def _maps(self, names: set[str]) -> Iterator[dict[str, Array]]:
        layers = [name for name in self._net if name in names]
        net = with_outputs(self._net, layers, self.batch_size, self._threads) if layers else None
        for batch in self.batches:
            inputs = {name: array.astype(np.float32) for name, array in batch.maps.items()}
            yield inputs | (dict(zip(layers, net.predict(inputs), strict=True)) if net else {})
