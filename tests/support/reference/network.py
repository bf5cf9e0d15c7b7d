"""Runs a list of named layers, forward and backward."""

from dataclasses import dataclass, field

import numpy as np

import pytiml as tm

from . import activation, conv, merge, norm, pool, resize

LAYERS = activation.LAYERS | conv.LAYERS | merge.LAYERS | norm.LAYERS | pool.LAYERS | resize.LAYERS


@dataclass
class Site:
    """What a layer is given besides its description, and what it leaves besides its output."""

    layer: tm.Layer
    sources: list
    inputs: list
    params: dict
    training: bool
    mask: np.ndarray | None
    earlier: dict
    grads: dict = field(default_factory=dict)
    statistics: dict = field(default_factory=dict)  # the running ones, as an update would leave them
    indices: np.ndarray | None = None
    sum_length: int = 1  # of its longest sum, forward or back, which bounds its rounding error


class Pass:
    """A forward pass. The layers named in `training` train, and `masks` holds those of their dropouts."""

    def __init__(self, layers, params, x, training=(), masks=None):
        self.maps, self.sites, self._backwards = {"input": np.asarray(x, np.float64)}, {}, {}
        previous = "input"
        for layer in layers:
            name, sources = layer.name, _sources(layer, previous)
            own = {
                key.removeprefix(f"{name}."): np.asarray(value, np.float64)
                for key, value in params.items()
                if key.rpartition(".")[0] == name
            }
            inputs = [self.maps[source] for source in sources]
            site = Site(layer, sources, inputs, own, name in training, (masks or {}).get(name), self.sites)
            self.maps[name], self._backwards[name] = LAYERS[type(layer)](layer, site, *inputs)
            self.sites[name], previous = site, name
        self.output = self.maps[previous]

    def backward(self, seeds):
        """From some layers' output gradients: those of all maps, and of the parameters that train."""
        deltas = {name: np.zeros(y.shape) + seeds.get(name, 0) for name, y in self.maps.items()}
        for name, site in reversed(self.sites.items()):
            for source, dx in zip(site.sources, self._backwards[name](deltas[name]), strict=True):
                deltas[source] += dx
        return deltas, self._collect("grads")

    @property
    def statistics(self):
        return self._collect("statistics")

    def _collect(self, what):
        training = {name: getattr(site, what) for name, site in self.sites.items() if site.training}
        return {f"{name}.{key}": value for name, values in training.items() for key, value in values.items()}


def _sources(layer, previous):
    inputs = layer.inputs or previous
    if isinstance(layer, tm.ConvSum):
        return [_sources(term, inputs)[0] for term in layer.terms]
    return [inputs] if isinstance(inputs, str) else list(inputs)
