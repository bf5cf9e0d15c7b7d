"""Fusion and in-place reuse must not change a result, whatever the graph and its levels."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from numerics import Random, Trial, assert_close, check, draws, every_level, largest
from reference.pool import window_axes
from reference.windows import unfold

import pytiml as tm
from pytiml import Level
from pytiml._graph import Graph

CORNERS = {tm.ReLU: [0], tm.ReLU6: [0, 6], tm.LeakyReLU: [0], tm.HardSwish: [-3, 3], tm.Clip: [-1, 1.5]}
MARGIN = 1e-4  # far above the rounding error of these small networks


class RandomGraph:
    """Mostly chains of the layers that fuse or hand their input on, with branches from and to anywhere."""

    def __init__(self, rng):
        self.rng, self.layers = rng, []
        self.input_shape = (rng.pick(1, 3, 4, 17), *rng.pick((4, 6), (3, 3), (1, 1), (8,), ()))
        self.shapes = {"input": self.input_shape}
        for number in range(rng.between(3, 12)):
            source = rng.pick(*self.shapes) if rng.random() < 0.25 else next(reversed(self.shapes))
            layer = rng.pick(*self._choices(source))
            layer = replace(layer, name=f"n{number}", inputs=layer.inputs or source)
            self.layers.append(layer)
            self.shapes[layer.name] = Graph(self.layers, self.input_shape).shapes[layer.name].public

    def _choices(self, source):
        rng, (channels, *extents) = self.rng, self.shapes[source]
        same = self._with_shape(lambda shape: shape in (self.shapes[source], (channels, *[1] * len(extents))))
        stackable = self._with_shape(lambda shape: list(shape[1:]) == extents)
        curves = [tm.Tanh(), tm.Sigmoid(), tm.SiLU(), tm.HardSwish(), tm.LeakyReLU(0.25), tm.Clip(-1, 1.5)]
        choices = [
            *(tm.ReLU(), tm.ReLU6(), tm.BatchNorm(), tm.BatchNorm(), tm.Normalize(0.5, 2), tm.Dropout(0.25)),
            *(rng.pick(*curves), rng.pick(tm.Softmax(), tm.LRN(3, 0.5)), rng.pick(tm.Flatten(), tm.Linear(5))),
            tm.Add(inputs=[source, rng.pick(*same)]),
            tm.Add(inputs=[rng.pick(*same), source, rng.pick(*same)]),
            tm.Mul(inputs=[rng.pick(*same), source]),
            tm.Concat(inputs=[source, rng.pick(*stackable)]),
        ]
        if not extents:
            return [*choices, tm.Linear(channels, bias=rng.pick(True, False))]
        options = {"padding": 1, "bias": rng.pick(True, False, "unshared"), "algorithm": rng.pick("direct", "im2col")}
        winograd = [tm.Conv(channels, 3, padding=1, algorithm="winograd")] * (len(extents) == 2)
        pools = [layer.name for layer in self.layers if isinstance(layer, tm.MaxPool)]
        return [
            *choices,
            *winograd,
            *(tm.Conv(channels, 3, **options), tm.Conv(channels, 3, groups=channels, **options)),
            rng.pick(tm.ConvTranspose(channels, 3, rng.pick(1, 2), **options), tm.Conv(6, 3, 2, **options)),
            tm.ConvSum([tm.Conv(channels, 1), tm.Conv(channels, 1, inputs=rng.pick(*stackable))], options["bias"]),
            rng.pick(tm.MaxPool(2, ceil_mode=True), tm.MaxPool(3, 1, 1)),
            rng.pick(tm.AvgPool(3, 1, 1), tm.GlobalAvgPool(), tm.Pad(1, value=0.5), tm.Upsample(2, mode="bilinear")),
            *(tm.MaxUnpool(pool) for pool in 3 * pools if self.shapes[pool] == self.shapes[source]),
        ]

    def _with_shape(self, fits):
        return [name for name, shape in self.shapes.items() if fits(shape)]

    def options(self):
        """Every layer that nothing reads is an output, and sometimes one that is read as well."""
        rng, names = self.rng, [layer.name for layer in self.layers]
        read = {source for layer in self.layers for source in np.atleast_1d(layer.inputs)}
        outputs = [name for name in reversed(names) if name not in read or rng.random() < 0.15]
        mix = rng.pick([Level.TRAIN], [Level.INFER], [Level.TRAIN, Level.INFER], list(Level), list(Level))
        levels = {name: rng.pick(*mix) for name in names}
        input_grad = rng.pick(True, True, False) or not any(level.trains for level in levels.values())
        return {"outputs": outputs, "levels": levels, "input_grad": input_grad, "copies": rng.pick(1, 1, 1, 2)}


def rounding_could_decide(site):
    """Whether a value is next to a corner or a tie, or a batch norm would magnify its error. Zeros are exact."""
    layer, x = site.layer, site.inputs[0]
    if isinstance(layer, tm.BatchNorm):
        return site.training and x.std(axis=(0, *range(2, x.ndim))).min() < 0.1
    if isinstance(layer, tm.MaxPool):
        second, best = np.moveaxis(np.sort(unfold(x, window_axes(layer, x), -np.inf), axis=2)[:, :, -2:], 2, 0)
        return np.any((best - second < MARGIN) & ((best != 0) | (second != 0)))
    return any(np.any((np.abs(x - corner) < MARGIN) & (x != 0)) for corner in CORNERS.get(type(layer), ()))


def random_trial(rng, dtype):
    while True:
        graph = RandomGraph(rng)
        trial = Trial(graph.layers, graph.input_shape, dtype, rng, batch=4, loss=tm.MSE(), **graph.options())
        if not any(map(rounding_could_decide, trial.expected.sites.values())):
            return trial


def check_accumulate(trial, rng):
    """A step with its loss is a program of its own, which is rewritten apart from forward and backward."""
    net, scores = trial.twin(), trial.expected.maps[trial.outputs[0]]
    targets = rng.values(*scores.shape)
    loss, dy = reference.loss(tm.MSE(), scores, targets)
    with trial.described():
        scale = largest(1, *trial.expected.maps.values())
        assert_close(net.accumulate(trial.x, targets), loss, trial.dtype, trial.terms, scale, "the loss")
        trial.check_grads(net, *trial.expected.backward({trial.outputs[0]: dy}))


@pytest.mark.parametrize("group", range(3))
def test_random_graphs_agree_with_the_reference_pooled_and_inspected(group, dtype):
    for rng, _ in draws(7, dtype, "graph", group):
        trial = random_trial(rng, dtype)
        trial.check()
        trial.check(trial.inspected_twin())
        check_accumulate(trial, rng)


FIRST = tm.Conv(3, 3, padding=1, name="a")
TRAPS = {
    "stages in the fused order": [FIRST, tm.BatchNorm(name="b"), tm.Add(inputs=["b", "input"]), tm.ReLU()],
    "stages against that order": [FIRST, tm.ReLU(name="b"), tm.Add(inputs=["b", "input"]), tm.BatchNorm()],
    "each stage twice": [FIRST, tm.Normalize(1, 2), tm.BatchNorm(), tm.Normalize(scale=9), tm.ReLU6(), tm.ReLU()],
    "a map that is read before and after its clamp": [FIRST, tm.ReLU(name="b"), tm.Add(inputs=["a", "b"])],
    "a map that is added to itself": [FIRST, tm.Add(inputs=["a", "a", "a"], name="b"), tm.Mul(inputs=["b", "b"])],
    "a residual that is computed later": [FIRST, tm.Tanh(name="b", inputs="input"), tm.Add(inputs=["a", "b"])],
    "channels that change their meaning": [tm.Conv(3, 3, bias="unshared"), tm.BatchNorm(), tm.Normalize((1, 2, 3))],
    "one map under several names": [
        *(tm.Conv(1, 3, name="a"), tm.Dropout(0), tm.Flatten(name="b"), tm.BatchNorm(), tm.ReLU(name="c")),
        *(tm.Flatten(inputs="a", name="d"), tm.Concat(inputs=["b", "c", "d"])),
    ],
}


@every_level
@pytest.mark.parametrize("layers", TRAPS.values(), ids=TRAPS)
def test_graphs_that_invite_a_wrong_rewrite(layers, level):
    check(layers, (3, 4, 4), "float64", batch=4, level=level)


@pytest.mark.parametrize("first", Level, ids=lambda level: level.name)
@every_level
def test_outputs_that_share_their_memory_or_feed_later_layers(first, level):
    layers = [tm.Linear(6, name="a"), tm.Flatten(name="b"), tm.Dropout(0, name="c"), tm.ReLU(name="d")]
    check(layers, (5,), "float64", Random("outputs"), level=level, levels={"a": first}, outputs=["d", "a", "c", "b"])


def test_a_pool_is_not_fused_past_the_unpool_that_reads_its_winners():
    layers = [
        tm.MaxPool(2, name="pool"),
        tm.AvgPool(2, inputs="input"),
        tm.MaxUnpool("pool", name="unpooled"),
        tm.ReLU(inputs="pool", name="rectified"),
    ]
    x = np.random.default_rng(0).normal(size=(1, 3, 6, 6))
    inspected, pooled = (tm.CNN(layers, (3, 6, 6), outputs=["unpooled", "rectified"], level=level) for level in (2, 3))
    np.testing.assert_equal(pooled.predict(x), inspected.predict(x))
