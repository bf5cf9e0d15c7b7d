"""Random networks for the tests of rewriting and of budgets, and ways to judge their results."""

import math
from dataclasses import replace

import numpy as np
import reference
from arrivals import broadcastable, refactored
from numerics import Random, largest
from samples import ramp

import pytiml as tm
from pytiml import Level
from pytiml._model.graph import Graph

NOISE = 1e-5  # far above the rounding error of these small networks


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


class ExtendedGraph(RandomGraph):
    """Also has all the other layers, on maps of any rank, with constants, shared parameters and several inputs."""

    MOST_CELLS = 1500

    def __init__(self, rng):
        self.rng, self.layers = rng, []
        first = (rng.pick(1, 3, 4, 8, 18), *rng.pick((4, 6), (4, 4), (2, 3), (1, 1), (8,), (2, 3, 2), ()))
        second = rng.pick(None, None, first, broadcastable(rng, first))
        self.input_shape = {"input": first, "other": second} if second else first
        self.shapes = dict(self.input_shape) if second else {"input": first}
        count = rng.between(3, 14)
        while len(self.layers) < count:
            source = rng.pick(*self.shapes) if rng.random() < 0.25 else next(reversed(self.shapes))
            family = rng.pick(self._basic, self._rearranging, self._joining, self._others, self._sharing)
            choice = rng.pick(*family(source))
            self._append(choice if isinstance(choice, list) else [choice], source)

    def _append(self, chain, source):
        """In a layer's inputs, "before" stands for the layer before it. A chain that makes a large map is left out."""
        layers = list(self.layers)
        for layer in chain:
            given = np.atleast_1d(layer.inputs or "before").tolist()
            inputs = [source if each == "before" else each for each in given]
            source = f"n{len(layers)}"
            makes_its_map = isinstance(layer, tm.Constant | tm.Parameter | tm.Computed)
            layers.append(replace(layer, name=source, inputs=None if makes_its_map else inputs))
        shapes = {name: shape.public for name, shape in Graph(layers, self.input_shape).shapes.items()}
        if max(map(math.prod, shapes.values())) <= self.MOST_CELLS:
            self.layers, self.shapes = layers, shapes

    def _basic(self, source):
        if len(self.shapes[source]) <= 3:
            return self._choices(source)
        return [tm.ReLU(), tm.Tanh(), tm.BatchNorm(), tm.Dropout(0.25), tm.Normalize(0.5, 2), tm.Flatten()]

    def _rearranging(self, source):
        rng, shape = self.rng, self.shapes[source]
        channels, *extents = shape
        choices = [
            *(tm.Transpose(rng.order(shape)), tm.Transpose(rng.order(shape))),
            *(tm.Reshape(refactored(rng, shape)), tm.Reshape(refactored(rng, shape, most_rank=3))),
            *(random_slice(rng, shape), random_split(rng, shape), random_pad(rng, shape)),
            tm.Expand([2 if size == 1 else 1 for size in rng.pick(shape, (1, *shape))[-7:]]),
            tm.ChannelShuffle(self._divisor(channels)),
        ]
        if len(extents) == 2:
            inner = self._with_shape(lambda other: len(other) == 3 and all(np.less_equal(other[1:], extents)))
            size = rng.sizes(2, 1, 5)
            resized = rng.pick(tm.AdaptiveAvgPool(size), tm.AdaptiveMaxPool(size), tm.Resize(size=size, mode="cubic"))
            choices += [tm.Crop(like=rng.pick(*inner)), resized, rng.pick(resized, tm.GlobalMaxPool())]
            choices += [tm.PixelShuffle(2)] * (channels % 4 == 0) + [tm.PixelUnshuffle(2)] * (
                math.gcd(*extents) % 2 == 0
            )
        return choices

    def _joining(self, source):
        rng, shape = self.rng, self.shapes[source]
        axis = rng.between(1, len(shape))
        other = rng.pick(*self._with_shape(lambda each: _broadcast(each, shape)))
        stackable = self._with_shape(
            lambda each: _without(each, axis) == _without(shape, axis) and len(each) == len(shape)
        )
        kind, made = rng.pick(tm.Add, tm.Mul, tm.Sub, tm.Min, tm.Max), rng.pick(tm.Constant, tm.Parameter)
        positive, part = [tm.Sigmoid(), tm.Normalize(-0.5)], broadcastable(rng, shape)
        either_way = rng.pick([source, "before"], ["before", source])
        choices = [
            *(kind(inputs=[source, other]), kind(inputs=[other, source])),
            [rng.pick(made(shape=part), made(shape=part), tm.Computed(ramp(*part))), kind(inputs=either_way)],
            [*positive, rng.pick(tm.Div(inputs=[other, "before"]), tm.Pow(inputs=["before", other]))],
            tm.Concat(axis, inputs=[source, rng.pick(*stackable)]),
        ]
        if len(shape) > 1:
            swap = tm.Transpose((*range(len(shape) - 1), len(shape), len(shape) - 1))
            fitting = self._with_shape(lambda each: each[-2:-1] == shape[-1:] and _broadcast(each[:-2], shape[:-2]))
            choices.append([swap, tm.MatMul(inputs=either_way)])
            choices.append([made(shape=(shape[-1], 3)), tm.MatMul(inputs=[source, "before"])])
            choices += [tm.MatMul(inputs=[source, name]) for name in fitting[-2:]]
        return choices

    def _others(self, source):
        rng, shape = self.rng, self.shapes[source]
        axis, axes, flag = rng.axis(shape), rng.axes(shape), rng.pick(True, False)
        norms = [tm.LayerNorm(axes, 0.1, flag), tm.GroupNorm(self._divisor(shape[0]), 0.1, flag), tm.L2Norm(axis, 0.5)]
        return [
            rng.pick(tm.GELU(), tm.GELU("tanh"), tm.ELU(), tm.Mish(), tm.Softplus(), tm.Erf(), tm.Abs(), tm.Pow(2)),
            [tm.Sigmoid(), rng.pick(tm.Exp(), tm.Log(), tm.Sqrt(), tm.Pow(-0.5))],
            rng.pick(tm.PReLU(flag, axis=axis), tm.Scale(bias=flag, axis=axis)),
            rng.pick(*norms, *[tm.InstanceNorm(0.1, flag)] * (len(shape) > 1)),
            rng.pick(tm.ReduceSum, tm.ReduceMean, tm.ReduceMax, tm.ReduceMin)(rng.pick(axis, axes), flag),
            rng.pick(tm.Softmax, tm.LogSoftmax)(axis),
            tm.Linear(rng.pick(5, shape[-1]), flag, axis=rng.pick(-1, axis), transposed=rng.pick(True, False)),
        ]

    def _sharing(self, source):
        """A layer with parameters once more, on a map of the same shape."""
        kinds = tm.Conv | tm.ConvTranspose | tm.Linear | tm.BatchNorm | tm.PReLU | tm.Scale
        owners = [each for each in self.layers if isinstance(each, kinds)]
        fitting = [each for each in owners if self.shapes[each.inputs[0]] == self.shapes[source]]
        return [replace(each, inputs=None, shares=each.name) for each in fitting] or self._basic(source)

    def _divisor(self, number):
        return self.rng.pick(*(each for each in range(1, number + 1) if number % each == 0))

    def options(self):
        options = super().options()
        for layer in self.layers:
            if layer.shares:
                options["levels"][layer.name] = options["levels"][layer.shares]
        options["input_grad"] |= not any(level.trains for level in options["levels"].values())
        return options


def _broadcast(first, second):
    return all(a == b or 1 in (a, b) for a, b in zip(first[::-1], second[::-1], strict=False))


def _without(shape, axis):
    return shape[: axis - 1] + shape[axis:]


def random_slice(rng, shape):
    axes, bounds = rng.axes(shape, rng.between(1, min(3, len(shape)))), []
    for size in _sizes(shape, axes):
        cut = slice(0, 0)
        while not range(size)[cut]:
            cut = slice(*(rng.pick(None, rng.between(-size - 1, size + 1)) for _ in "ab"), rng.pick(1, 1, 2, 3, -1, -2))
        bounds.append((cut.start, cut.stop, cut.step))
    return tm.Slice(*bounds[0], axes[0]) if len(axes) == 1 else tm.Slice(*zip(*bounds, strict=True), axes)


def random_split(rng, shape):
    axis, count = rng.axis(shape), rng.between(1, 4)
    (size,) = _sizes(shape, [axis])
    if rng.pick(True, False):
        return tm.Split(count, rng.between(0, (size - 1) // math.ceil(size / count)), axis)
    sizes = np.diff(sorted({0, *rng.sizes(count, 0, size), size}))
    return tm.Split(sizes, rng.between(0, len(sizes) - 1), axis)


def random_pad(rng, shape):
    axes = rng.permutation(rng.axes(shape, rng.between(1, min(3, len(shape)))))
    mode = rng.pick("constant", "constant", "reflect", "replicate", "circular")
    sides = [_random_sides(rng, size, mode) for size in _sizes(shape, axes)]
    return tm.Pad(np.transpose(sides).ravel(), mode, 0.5 * (mode == "constant"), axes)


def _random_sides(rng, size, mode):
    while True:
        sides = rng.sizes(2, -2, 3)
        kept = size + sum(min(side, 0) for side in sides)
        if kept > 0 and max(sides) <= {"reflect": kept - 1, "circular": kept}.get(mode, 3):
            return sides


def _sizes(shape, axes):
    return [(None, *shape)[axis] for axis in axes]


def magnification(trial):
    """How many times a small relative error in every map has grown in the worst map or delta.

    It is huge where rounding could decide a corner or a tie.
    """
    expected, growth = [trial.expected.maps, trial.expected.backward(trial.dy)[0]], [1]
    for sign in (1, -1):

        def disturb(name, values, sign=sign):
            return values * (1 + sign * NOISE * Random(name).uniform(-1, 1, values.shape))

        moved = reference.Pass(trial.layers, trial.params, trial.x, trial.training, trial.masks, disturb)
        for exact, inexact in zip(expected, [moved.maps, moved.backward(trial.dy)[0]], strict=True):
            growth += [largest(inexact[name] - exact[name]) / (NOISE * largest(*exact.values())) for name in exact]
    return np.max(growth)


def all_results(trial, **options):
    """What a twin computes whose pooled memory is full of NaNs before each call."""
    net = trial.twin(**options)
    layout = net._engine.layout

    def spoilt():
        net._engine.arena.memory[layout.copies_offset + layout.pool_offset :][: layout.pool_bytes] = 0xFF
        return net

    results = {"loss": spoilt().accumulate(trial.x, trial.dy[trial.outputs[0]])}
    results |= {f"forward {index}": y for index, y in enumerate(spoilt().forward(trial.x))}
    dx = net.backward(tuple(trial.dy.values()))
    results |= net.get_grads() | (trial.by_input(dx) if trial.options["input_grad"] else {})
    return results | {f"predict {index}": y for index, y in enumerate(spoilt().predict(trial.x))}, net.plan


def without_winograd(layer):
    """A tight budget may give it smaller tiles, which round differently."""
    is_free = isinstance(layer, tm.Conv | tm.ConvTranspose) and layer.algorithm != "im2col"
    return replace(layer, algorithm="direct") if is_free else layer
