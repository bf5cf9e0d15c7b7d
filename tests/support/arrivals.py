"""The ways in which a map can reach a layer. Each leaves it stored in some order, on which no result may depend."""

import math
from dataclasses import replace

from numerics import Trial

import pytiml as tm


def arrival(rng, shape, name):
    """An input's shape, and layers that make a map of `shape` from the input `name`_in. The last one has that name."""
    order = rng.order(shape)
    turned = tuple(shape[order.index(axis) - 1] for axis in range(1, len(order)))
    axis = rng.between(1, len(shape))
    longer = (*shape[: axis - 1], shape[axis - 1] + 2, *shape[axis:])
    given, layers = rng.pick(
        (shape, [tm.Reshape(shape)]),
        (shape, [tm.Normalize(0.25)]),  # which leaves the channels last
        (turned, [tm.Transpose(order)]),
        (turned, [tm.Normalize(0.25), tm.Transpose(order)]),
        (refactored(rng, shape), [tm.Normalize(0.25), tm.Reshape(shape)]),
        (refactored(rng, shape), [tm.Normalize(0.25), tm.Reshape(turned), tm.Transpose(order)]),
        (longer, [tm.Slice(1, -1, axis=axis)]),
        ((1,), [tm.Parameter(shape=shape)]),
        ((1,), [rng.pick(tm.Constant, tm.Parameter)(shape=turned), tm.Transpose(order)]),
    )
    if not isinstance(layers[0], tm.Constant | tm.Parameter):
        layers[0] = replace(layers[0], inputs=f"{name}_in")
    return given, [*layers[:-1], replace(layers[-1], name=name)]


def refactored(rng, shape, most_rank=5):
    """Another shape with as many cells. Its axes may split those of `shape`, join them or cut across them."""
    factors = [factor for size in shape for factor in rng.permutation(_primes(size)).astype(int).tolist()]
    if rng.random() < 0.3:
        rng.shuffle(factors)
    cuts = sorted(rng.sizes(rng.between(0, most_rank - 1), 0, len(factors)))
    return tuple(math.prod(factors[start:stop]) for start, stop in zip([0, *cuts], [*cuts, None], strict=True))


def _primes(number):
    factor = next((each for each in range(2, number + 1) if number % each == 0), None)
    return [factor, *_primes(number // factor)] if factor else []


def trial_behind_anything(layers, shapes, dtype, rng, **options):
    """A trial of layers that read the maps "a", "b" and so on. Those have these shapes, and arrive in random ways."""
    inputs, before = {}, []
    for name, shape in zip("abcd", shapes, strict=False):
        inputs[f"{name}_in"], route = arrival(rng, tuple(shape), name)
        before += route
    return Trial([*before, *layers], inputs, dtype, rng, **options)


def check_behind_anything(layers, shapes, dtype, rng, **options):
    trial_behind_anything(layers, shapes, dtype, rng, **options).check()


def broadcastable(rng, shape, least_rank=1):
    """A shape that broadcasts to `shape`: some of its axes are 1, and leading ones may be missing."""
    ones = rng.pick(0, 0.3, 0.7)
    sizes = tuple(1 if rng.random() < ones else size for size in shape)
    return sizes[rng.pick(0, rng.between(0, len(shape) - least_rank)) :]
