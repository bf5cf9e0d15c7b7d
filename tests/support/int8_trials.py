"""Networks with layers in int8, on random parameters and on grids that fit their maps, beside the reference."""

import math
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle

import numpy as np
import reference
from numerics import ROUNDINGS, by_input
from reference.int8 import rounded
from samples import assert_same

import pytiml as tm
from pytiml import Level
from pytiml._model.graph import Graph

# In place of a grid: one that a trial fits to the map, and that of the layer's first input if it has one.
FITTED, SAME = (1e-20, 1), (1e-20, 2)
FLOAT_TOLERANCE = 1e-4  # Winograd's. Layers that run in float have tests of their own.
PRODUCTS = (tm.Conv, tm.ConvTranspose, tm.Linear)
ORDERED = (tm.AvgPool, tm.GlobalAvgPool, tm.AdaptiveAvgPool, tm.Upsample, tm.Resize, tm.Normalize)  # in a fixed order


def in_int8(layer, output=FITTED, input=SAME, equalized=False, **changes):
    """Only a product takes the `input` grid."""
    return replace(layer, int8=tm.Int8(input if isinstance(layer, PRODUCTS) else None, output, equalized), **changes)


def to_bytes(grid=FITTED, **wiring):
    return in_int8(tm.Identity(**wiring), grid)


def fitted_grid(rng, values):
    """It may cut off the extremes. A scale of few bits makes ties, and does not depend on the reference's last bit."""
    finite = values[np.abs(values) < 1e15]
    low, high = finite.min(initial=0), finite.max(initial=0)
    fraction, exponent = math.frexp(max(high - low, 1e-6) / 255 * rng.pick(0.7, 1, 1.2))
    scale = math.ldexp(rng.pick(1, round(fraction, 2), round(fraction, 2)), exponent)
    return scale, int(np.clip(round(-low / scale) + rng.pick(0, 0, 7), 0, 255))


def random_params(graph, rng):
    """Weights in int8 span their whole range, and their scales keep the maps near one."""
    params = {}
    for key, param in graph.params.items():
        name, _, part = key.rpartition(".")
        if part == "weight" and f"{name}.weight_scale" in graph.params:
            params[key] = rng.integers(-128, 128, param.shape, np.int8)
        elif part == "weight_scale":
            fan_in = params[f"{name}.weight"].size / param.shape[0]
            params[key] = rng.uniform(0.5, 1.5, param.shape).astype(np.float32) / np.float32(74 * fan_in**0.5)
        elif part in ("running_var", "input_gain"):
            params[key] = rng.uniform(0.5, 1.5, param.shape).astype(np.float32)
        else:
            fan_in = math.prod(param.shape[1:]) if "weight" in part else 1
            params[key] = rng.values(*param.shape, scale=fan_in**-0.5).astype(np.float32)
    return params


class Int8Trial:
    """With named inputs, `input_shape` and `x` are dicts. `params` replace random ones."""

    def __init__(self, layers, input_shape, rng, *, batch=None, x=None, params=None, **options):
        self.batch = len(next(iter(by_input(x).values()))) if x is not None else batch or rng.between(1, 3)
        self.x = rng.batch(self.batch, input_shape) if x is None else x
        graph = Graph(layers, input_shape)
        self.input_shape, self.params = input_shape, random_params(graph, rng) | (params or {})
        self.layers = list(self._fitted(graph, rng))
        self.options = {"max_batch": self.batch + rng.pick(0, 0, 2), "threads": 1, "outputs": [self.layers[-1].name]}
        self.options |= options

    def _fitted(self, graph, rng):
        so_far = reference.Pass([], self.params, self.x)

        def chosen(grid, source, values):
            if not grid or grid.scale > 2 * FITTED[0]:
                return grid
            inherited = grid.zero_point == SAME[1] and source in so_far.sites and so_far.sites[source].grid
            return inherited or fitted_grid(rng, values)

        for node in graph.nodes.values():
            layer, source = node.layer, next(iter(node.sources), None)
            if layer.int8:
                int8 = replace(layer.int8, input=chosen(layer.int8.input, source, so_far.maps.get(source)), output=None)
                site = so_far.run(replace(layer, int8=int8), source, self.params)
                layer = replace(layer, int8=replace(int8, output=chosen(layer.int8.output, source, site.unrounded)))
            so_far.run(layer, source, self.params)
            yield layer

    def network(self, **options):
        net = tm.CNN(self.layers, self.input_shape, **self.options | options)
        net.set_params(self.params)
        return net

    def predict(self, **options):
        """The outputs of a new network, by name."""
        with self.described():
            return dict(zip(self.options["outputs"], self.network(**options).predict(self.x), strict=True))

    def check(self):
        """Each layer must be right on the inputs that it got, and fusion must change no bit. Returns the outputs."""
        with self.described():
            inspected = self.network(level=Level.INFER_INSPECT)
            outputs = dict(zip(self.options["outputs"], inspected.predict(self.x), strict=True))
            maps = {layer.name: inspected[layer.name].state["feature_map"][: self.batch] for layer in self.layers}
            expected = reference.Pass([], self.params, self.x)
            for name, node in Graph(self.layers, self.input_shape).nodes.items():
                _check_layer(expected.run(node.layer, next(iter(node.sources), None), self.params), maps[name])
                expected.maps[name] = maps[name].astype(np.float64)
            assert_same(outputs, {name: maps[name] for name in outputs})
        fused = self.predict()
        with self.described():
            assert_same(fused, outputs)
        return outputs

    @contextmanager
    def described(self):
        """Adds the case to a failure's report, so that it can be run alone."""
        try:
            yield
        except Exception as error:
            layers = "\n".join(map(repr, self.layers))
            error.add_note(f"{layers}\non {self.batch} of {self.input_shape} with {self.options}")
            raise


@np.errstate(all="ignore")
def _check_layer(site, actual):
    """Where the order of a sum is free, a value that is next to a tie may be rounded either way."""
    name = site.layer.name
    expected = site.unrounded if site.layer.int8 else site.maps[name]
    assert (actual.shape, actual.dtype) == (expected.shape, np.float32), name
    if site.is_exact:
        np.testing.assert_array_equal(actual, rounded(site.grid, expected) if site.grid else expected, err_msg=name)
        return
    scale = max(np.abs(each[np.isfinite(each)]).max(initial=1e-30) for each in (expected, *site.inputs))
    error = ROUNDINGS * np.finfo(np.float32).eps * math.sqrt(site.sum_length + 1)
    error = scale * error if site.layer.int8 and isinstance(site.layer, ORDERED) else max(scale, 1) * FLOAT_TOLERANCE
    low, high = expected - error, expected + error
    if site.grid:
        low, high = rounded(site.grid, low), rounded(site.grid, high)
        np.testing.assert_array_equal(actual, rounded(site.grid, actual), err_msg=f"{name} is off its grid")
    wrong = ~((low <= actual) & (actual <= high) | np.isnan(actual) & np.isnan(low))
    assert not wrong.any(), f"{name} has {actual[wrong][:5]} for {expected[wrong][:5]}, in {wrong.sum()} places"


def check(layers, input_shape, rng, **options):
    return Int8Trial(layers, input_shape, rng, **options).check()


def whole_network():
    """Every role, in the blocks of real networks, with no layer in float. It takes images of any even size."""
    unrounded, kept = {"output": None}, {"output": SAME}
    return [
        *(in_int8(tm.Normalize([0.1, 0.2, 0.3], [0.9, 1.1, 1.3])), in_int8(tm.Conv(24, 5, padding=2), **unrounded)),
        *(in_int8(tm.ReLU(name="stem")), in_int8(tm.MaxPool(2, name="pool"), **kept)),
        *(in_int8(tm.Conv(24, 3, padding=1), **unrounded), in_int8(tm.Identity(name="body"), **unrounded)),
        *(in_int8(tm.Add(inputs=["body", "pool"]), **unrounded), in_int8(tm.ReLU(name="block"))),
        *(in_int8(tm.Conv(70, 1)), in_int8(tm.HardSwish())),
        *(in_int8(tm.Conv(70, 3, padding=1, groups=70), **unrounded), in_int8(tm.ReLU6(name="wide"))),
        *map(in_int8, [tm.GlobalAvgPool(), tm.Conv(9, 1), tm.SiLU(), tm.Conv(70, 1), tm.Sigmoid(name="gate")]),
        *map(in_int8, [tm.Mul(inputs=["wide", "gate"]), tm.Conv(24, 3, padding=2, dilation=2, groups=2, name="back")]),
        *(in_int8(tm.Sub(inputs=["back", "block"], name="coarse")), in_int8(tm.MaxUnpool("pool", name="a"), **kept)),
        in_int8(tm.ConvTranspose(7, 4, 2, 1, inputs="coarse", name="b")),
        *map(in_int8, [tm.AvgPool(3, 1, 1, inputs="coarse"), tm.Upsample(2, mode="bilinear", name="c")]),
        *map(in_int8, [tm.Concat(inputs=["a", "b", "c"]), tm.Scale(bias=True), tm.GELU()]),
        *(in_int8(tm.ChannelShuffle(5), **kept), in_int8(tm.Conv(5, 1, name="pixels"), **unrounded)),
        *(in_int8(tm.AdaptiveAvgPool(3)), in_int8(tm.Linear(10, name="scores"), **unrounded)),
    ]


def floats_between_products():
    """As `quantize` leaves the way to an equalized convolution."""
    curves = [tm.HardSwish(), tm.SiLU(), tm.GELU(), tm.Tanh(), tm.Mish(), tm.ELU(), tm.LeakyReLU(), tm.ReLU6()]
    products = [tm.Conv(21, 3, padding=1, groups=21), tm.Conv(21, 1), tm.ConvTranspose(21, 3, padding=1, groups=3)]
    layers = [in_int8(tm.Conv(21, 1), None)]
    for curve, product in zip(curves, cycle(products)):
        layers += [in_int8(curve, None), in_int8(product, None, FITTED, equalized=True)]
    return layers
