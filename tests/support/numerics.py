"""Seeded cases, and comparisons with the reference whose tolerances follow from the arithmetic."""

import math
import re
import zlib
from contextlib import contextmanager
from itertools import cycle, islice

import numpy as np
import pytest
import reference

import pytiml as tm
from pytiml import Level

ROUNDINGS = 4  # that one term of a sum may suffer
# Around one, two and four vectors of 2, 4, 8 and 16 lanes.
CHANNEL_COUNTS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65)
WITH_INSPECTION = {Level.TRAIN: Level.TRAIN_INSPECT, Level.INFER: Level.INFER_INSPECT}

every_level = pytest.mark.parametrize("level", Level, ids=lambda level: level.name)


class Random(np.random.Generator):
    """A generator that is seeded by anything printable, and draws plain Python values."""

    def __init__(self, *seed):
        super().__init__(np.random.PCG64(zlib.crc32(repr(seed).encode())))

    def between(self, low, high):
        return int(self.integers(low, high, endpoint=True))

    def pick(self, *choices):
        return choices[self.integers(len(choices))]

    def sizes(self, count, low, high):
        return tuple(self.between(low, high) for _ in range(count))

    def shape(self, axes=None, least=1, most=7):
        """An image, a signal or a flat input."""
        return (self.pick(*CHANNEL_COUNTS), *self.sizes(self.pick(2, 2, 1, 0) if axes is None else axes, least, most))

    def values(self, *shape, scale=1, mean=0):
        """Normal values that float32 holds exactly, so that every build gets the reference's input."""
        return self.normal(mean, scale, shape).astype(np.float32).astype(np.float64)

    def batch(self, images, input_shape):
        """An array, or a dict of them for named inputs."""
        if isinstance(input_shape, dict):
            return {name: self.values(images, *shape) for name, shape in input_shape.items()}
        return self.values(images, *input_shape)

    def any_shape(self, least_rank=1, most_rank=7, cells=3000):
        """Any number of axes, of which one, anywhere, is around the width of a vector."""
        while True:
            sizes = list(self.sizes(self.between(least_rank, most_rank), 1, 4))
            sizes[self.integers(len(sizes))] = self.pick(*CHANNEL_COUNTS)
            if math.prod(sizes) <= cells:
                return tuple(sizes)

    def axis(self, shape):
        """An axis behind the batch, counted from either end."""
        return self.axes(shape, 1)[0]

    def axes(self, shape, count=None):
        """Different axes, in rising order, each counted from either end."""
        chosen = sorted(self.permutation(len(shape))[: count or self.between(1, len(shape))].tolist())
        return [self.pick(axis + 1, axis - len(shape)) for axis in chosen]

    def order(self, shape):
        """An argument for Transpose."""
        return (0, *(self.permutation(len(shape)) + 1).tolist())


def by_input(value):
    """A shape or an array as a dict by the input's name, if it is not one yet."""
    return value if isinstance(value, dict) else {"input": value}


def draws(count, dtype, *topic):
    """Pairs of a generator and a level. Each build gets cases of its own, the same in every run."""
    build = dtype if dtype == "float64" else tm.build_info()["isa"]
    levels = cycle([Level.TRAIN, Level.TRAIN_INSPECT, Level.INFER, Level.TRAIN, Level.INFER_INSPECT, Level.TRAIN])
    return [(Random(build, topic, number), level) for number, level in enumerate(islice(levels, count))]


def largest(*arrays):
    return max(float(np.abs(array).max()) for array in arrays)


def assert_close(actual, expected, dtype, terms=1, scale=0, what="the result"):
    """Allows the rounding error of a sum of `terms` values, each as large as `scale` or the largest result."""
    __tracebackhide__ = True
    assert np.shape(actual) == np.shape(expected), f"the shape of {what}"
    tolerance = ROUNDINGS * float(np.finfo(dtype).eps) * math.sqrt(terms) * max(scale, largest(expected))
    errors = np.abs(np.asarray(actual, np.float64) - expected)
    assert np.all(errors <= tolerance), (
        f"{what} is off by up to {errors.max():.3g} in {np.sum(~(errors <= tolerance))} of {errors.size} values, "
        f"where rounding explains {tolerance:.3g}"
    )


def random_params(net, rng):
    """Parameters that keep the maps near one, with none left at a neutral value that could hide a mistake."""

    def draw(key, shape):
        if key.endswith("running_var"):
            return 0.5 + np.round(rng.random(shape), 2).astype(np.float32)
        fan_in = math.prod(shape[1:]) if "weight" in key.rpartition(".")[2] else 1
        return rng.values(*shape, scale=fan_in**-0.5)

    return {key: draw(key, value.shape) for key, value in net.get_params().items()}


class Trial:
    """A network with random parameters, a random batch, and what the reference makes of them.

    With named inputs, `input_shape` and `x` are dicts. `params` replace random ones.
    """

    def __init__(self, layers, input_shape, dtype, rng, *, batch=None, x=None, params=None, **options):
        self.batch = batch = len(next(iter(by_input(x).values()))) if x is not None else batch or rng.between(1, 3)
        defaults = {"max_batch": batch + rng.pick(0, 0, 2), "level": Level.TRAIN, "input_grad": True, "threads": 1}
        self.input_shape, self.dtype, self.options = input_shape, dtype, defaults | options
        self.net = tm.CNN(layers, input_shape, dtype=dtype, **self.options)
        self.layers = self.net.layers
        self.params = random_params(self.net, rng) | (params or {})
        self.net.set_params(self.params)
        self.levels = {layer.name: self.net[layer.name].level for layer in self.layers}
        self.outputs = options.get("outputs") or [self.layers[-1].name]
        self.x = rng.batch(batch, input_shape) if x is None else x
        self.training = [name for name, level in self.levels.items() if level.trains]
        self.masks = self._masks()
        self.expected = reference.Pass(self.layers, self.params, self.x, self.training, self.masks)
        self.dy = {name: rng.values(*self.expected.maps[name].shape) for name in self.outputs}
        self.terms = sum(site.sum_length for site in self.expected.sites.values())

    def twin(self, **options):
        """A new network with the same parameters and random stream."""
        net = tm.CNN(self.layers, self.input_shape, dtype=self.dtype, **self.options | options)
        net.set_params(self.params)
        return net

    def by_input(self, dx):
        """What `backward` returned, by the input's name."""
        return dict(zip(by_input(self.input_shape), dx if isinstance(dx, tuple) else [dx], strict=True))

    def inspected_twin(self):
        return self.twin(levels={name: WITH_INSPECTION.get(level, level) for name, level in self.levels.items()})

    def check(self, net=None):
        """Compares a training forward, its backward, what the layers keep of both, and then inference."""
        net = net or self.net
        with self.described():
            self._check_outputs(net.forward(self.x), self.expected, "forward")
            dy = tuple(self.dy.values())
            dx = net.backward(dy if "outputs" in self.options else dy[0])
            deltas, grads = self.expected.backward(self.dy)
            if self.options["input_grad"]:
                for name, actual in self.by_input(dx).items():
                    assert_close(actual, deltas[name], self.dtype, self.terms, largest(*deltas.values()), f"d {name}")
            self.check_grads(net, deltas, grads)
            self._check_state(net, deltas)
            self._check_outputs(net.predict(self.x), reference.Pass(self.layers, self.params, self.x), "predict")

    def check_accumulate(self, rng):
        """A step with its loss, MSE, is a program of its own, which is rewritten apart from forward and backward."""
        net, scores = self.twin(), self.expected.maps[self.outputs[0]]
        targets = rng.values(*scores.shape)
        loss, dy = reference.loss(tm.MSE(), scores, targets)
        with self.described():
            scale = largest(1, *self.expected.maps.values())
            assert_close(net.accumulate(self.x, targets), loss, self.dtype, self.terms, scale, "the loss")
            self.check_grads(net, *self.expected.backward({self.outputs[0]: dy}))

    def check_grads(self, net, deltas, grads):
        actual = net.get_grads()
        assert actual.keys() == grads.keys()
        for key, expected in grads.items():
            users = {name: site for name, site in self.expected.sites.items() if key in site.keys.values()}
            maps = [each for name, site in users.items() for each in (self.expected.maps[name], *site.inputs)]
            positions = max(each.size // each.shape[1] for each in maps)
            scale = largest(*deltas.values()) * largest(1, *maps)
            assert_close(actual[key], expected, self.dtype, self.terms + positions, scale, f"the gradient of {key}")

    @contextmanager
    def described(self):
        """Adds the case to a failure's report, so that it can be run alone."""
        try:
            yield
        except Exception as error:
            error.add_note(f"{self.layers}\non {self.batch} of {self.input_shape} in {self.dtype} with {self.options}")
            raise

    def _masks(self):
        dropouts = [layer.name for layer in self.layers if isinstance(layer, tm.Dropout)]
        if not dropouts:
            return {}
        twin = self.inspected_twin()
        twin.forward(self.x)
        return {name: twin[name].state["mask"][: self.batch] for name in dropouts}

    def _check_outputs(self, results, expected, call):
        for name, actual in zip(self.outputs, results if "outputs" in self.options else [results], strict=True):
            assert actual.dtype == self.dtype
            scale = largest(*expected.maps.values())
            assert_close(actual, expected.maps[name], self.dtype, self.terms, scale, f"{name} from {call}")

    def _check_state(self, net, deltas):
        for name in self.levels:
            level, wanted = net[name].level, {}
            if level.inspects:
                wanted["feature_map"] = self.expected.maps
            if level is Level.TRAIN_INSPECT and self.options["input_grad"]:
                wanted["delta"] = deltas
            for key, maps in wanted.items():
                kept, unused = np.split(net[name].state[key], [self.batch])
                assert_close(kept, maps[name], self.dtype, self.terms, largest(*maps.values()), f"{name}'s {key}")
                assert not unused.any()


def kernels_of(net, program):
    return [op.kernel for op in net._engine.programs[program].ops]


def layers_running(kernel, net, program):
    """The layer of each operation with that kernel. It must exist, or its absence would prove nothing."""
    assert net._engine.arena.build.catalogue.arguments(kernel)
    return [op.layer for op in net._engine.programs[program].ops if op.kernel == kernel]


def check(layers, input_shape, dtype, rng=None, **options):
    """Asserts that the layers agree with the reference, forward and backward."""
    Trial(layers, input_shape, dtype, rng or Random(layers, input_shape), **options).check()


def check_by_finite_differences(layers, input_shape, **options):
    """Asserts that the float64 gradients are the slopes of ⟨forward(x), dy⟩, each along a random direction."""
    rng, step = Random(layers, input_shape), 1e-6
    trial = Trial(layers, input_shape, "float64", rng, batch=3, **options)
    (dy,) = trial.dy.values()
    trial.net.forward(trial.x)
    grads = trial.by_input(trial.net.backward(dy)) | trial.net.get_grads()

    def objective(key, move):
        values = by_input(trial.x) | trial.params
        values[key] = values[key] + move
        x = {name: values.pop(name) for name in by_input(trial.x)}
        net = trial.twin()  # a new network draws the same dropout masks
        net.set_params(values)
        return np.sum(net.forward(x if isinstance(trial.x, dict) else x["input"]) * dy)

    for key, grad in grads.items():
        direction = rng.values(*grad.shape)
        slope = (objective(key, step * direction) - objective(key, -step * direction)) / (2 * step)
        # The division magnifies the objective's rounding error, which is far above the step² that truncation costs.
        scale = np.linalg.norm(trial.expected.output * dy) / step
        assert_close(np.sum(grad * direction), slope, "float64", trial.terms, scale, f"the slope along {key}")


def run(layers, x, dtype, dy=None, **options):
    """The training output for a batch that is written out; with `dy`, also the input's gradient."""
    arrays = {name: np.asarray(values, np.float64) for name, values in by_input(x).items()}
    shapes, images = {name: values.shape[1:] for name, values in arrays.items()}, len(next(iter(arrays.values())))
    x, shape = (arrays, shapes) if isinstance(x, dict) else (arrays["input"], shapes["input"])
    net = tm.CNN(layers, shape, max_batch=images, level=Level.TRAIN, input_grad=True, dtype=dtype, **options)
    y = net.forward(x)
    return y if dy is None else (y, net.backward(np.broadcast_to(dy, y.shape)))


@contextmanager
def refusal(*words, error=ValueError):
    """Expects an error whose message holds each word or number, whole."""
    with pytest.raises(error) as caught:
        yield
    for word in words:
        assert re.search(rf"(?<!\w){re.escape(str(word))}(?!\w)", str(caught.value)), f"{word!r} is not named"
