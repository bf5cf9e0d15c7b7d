"""Runs a list of named layers, forward and backward."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

import pytiml as tm

from . import activation, conv, int8, merge, norm, pool, rearranging, reduction, resize

LAYERS = activation.LAYERS | conv.LAYERS | merge.LAYERS | norm.LAYERS | pool.LAYERS | resize.LAYERS
LAYERS |= rearranging.LAYERS | reduction.LAYERS


@dataclass
class Site:
    """What a layer is given besides its description, and what it leaves besides its output."""

    layer: tm.Layer
    sources: list
    inputs: list
    params: dict
    keys: dict  # the full key of each parameter, which names another layer if it is shared
    training: bool
    mask: np.ndarray | None
    earlier: dict
    maps: dict
    grads: dict = field(default_factory=dict)
    statistics: dict = field(default_factory=dict)  # the running ones, as an update would leave them
    indices: np.ndarray | None = None
    grid: tuple | None = None  # if its output is bytes
    unrounded: np.ndarray | None = None  # an int8 layer's result, before it goes to that grid
    is_exact: bool = False  # whether every bit of that result is prescribed
    sum_length: int = 1  # of its longest sum, forward or back, which bounds its rounding error


class Pass:
    """A forward pass. The layers named in `training` train, and `masks` holds those of their dropouts.

    `x` is an array, or a dict of named inputs. `disturb(name, map)` may replace each map, as rounding would.
    """

    @np.errstate(all="ignore")  # NaNs and infinities are results like any other
    def __init__(self, layers, params, x, training=(), masks=None, disturb=lambda name, values: values):
        given = x if isinstance(x, dict) else {"input": x}
        self.maps = {name: disturb(name, np.asarray(values, np.float64)) for name, values in given.items()}
        self.sites, self._backwards = {}, {}
        previous = next(iter(given))
        for layer in layers:
            name = layer.name
            self.run(layer, previous, params, name in training, (masks or {}).get(name))
            self.maps[name], previous = disturb(name, self.maps[name]), name
        self.output = self.maps[previous]

    @np.errstate(all="ignore")
    def run(self, layer, previous, params, training=False, mask=None):
        """Adds a layer, or replaces the last one. `previous` is what it reads unless it names its inputs."""
        sources, keys = _sources(layer, previous), self._keys(layer, params)
        used = {part: np.asarray(params[key], np.float64) for part, key in keys.items()}
        inputs = [self.maps[source] for source in sources]
        site = Site(layer, sources, inputs, used, keys, training, mask, self.sites, self.maps)
        compute = partial(int8.frozen, LAYERS[type(layer)]) if layer.int8 else LAYERS[type(layer)]
        self.maps[layer.name], self._backwards[layer.name] = compute(layer, site, *inputs)
        self.sites[layer.name] = site
        return site

    @np.errstate(all="ignore")
    def backward(self, seeds):
        """From some layers' output gradients: those of all maps, and of the parameters that train."""
        deltas = {name: np.zeros(y.shape) + seeds.get(name, 0) for name, y in self.maps.items()}
        for name, site in reversed(self.sites.items()):
            for source, dx in zip(site.sources, self._backwards[name](deltas[name]), strict=True):
                deltas[source] += dx
        grads = {}
        for key, values in self._collect("grads"):
            grads[key] = grads.get(key, 0) + values
        return deltas, grads

    @property
    def statistics(self):
        return dict(self._collect("statistics"))

    def _collect(self, what):
        training = [site for site in self.sites.values() if site.training]
        return [(site.keys[part], values) for site in training for part, values in getattr(site, what).items()]

    def _keys(self, layer, params):
        keys = {key.rpartition(".")[2]: key for key in params if key.rpartition(".")[0] == layer.name}
        if isinstance(layer.shares, str):
            return keys | self.sites[layer.shares].keys
        for owner, _, part in (key.rpartition(".") for key in layer.shares or ()):
            keys[part] = self.sites[owner].keys[part]
        return keys


def _sources(layer, previous):
    if isinstance(layer, tm.Constant | tm.Parameter | tm.Computed):
        return []
    inputs = layer.inputs or previous
    if isinstance(layer, tm.ConvSum):
        return [_sources(term, inputs)[0] for term in layer.terms]
    return [inputs] if isinstance(inputs, str) else list(inputs)
