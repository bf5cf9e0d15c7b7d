"""Runs a list of named layers, forward and backward."""

from dataclasses import dataclass, field

import numpy as np

import pytiml as tm

from . import activation, conv, merge, norm, pool, rearranging, reduction, resize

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
            name, sources, keys = layer.name, _sources(layer, previous), self._keys(layer, params)
            used = {part: np.asarray(params[key], np.float64) for part, key in keys.items()}
            inputs, mask = [self.maps[source] for source in sources], (masks or {}).get(name)
            site = Site(layer, sources, inputs, used, keys, name in training, mask, self.sites, self.maps)
            y, self._backwards[name] = LAYERS[type(layer)](layer, site, *inputs)
            self.maps[name], self.sites[name], previous = disturb(name, y), site, name
        self.output = self.maps[previous]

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
