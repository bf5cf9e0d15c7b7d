"""Layers with random arguments, drawn from a `numerics.Random`."""

import math
from dataclasses import replace

from arrivals import broadcastable, refactored
from numerics import CHANNEL_COUNTS
from random_graphs import random_pad, random_slice, random_split
from reference.windows import span

import pytiml as tm

COORDINATES = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric")


def random_channels(rng):
    """Input channels, output channels and groups: dense, grouped, depthwise, or depthwise with a multiplier."""
    groups, many = rng.between(2, 4), rng.pick(*CHANNEL_COUNTS[:17])
    return rng.pick(
        (rng.between(1, 6), rng.between(1, 6), 1),
        (rng.pick(*CHANNEL_COUNTS), rng.pick(*CHANNEL_COUNTS), 1),
        (groups * rng.between(1, 9), groups * rng.between(1, 18), groups),
        (many, many, many),
        (many, many * rng.between(2, 3), many),
        (many * rng.between(2, 3), many, many),
    )


# Convolutions are cut into panels of up to 64 outputs, blocks of 512 (input, tap) pairs and boxes of 400 positions.
BLOCKING = {
    "several panels and blocks": (tm.Conv(130, 3, padding=1), (70, 9, 8), 2, 2),
    "blocks without padding": (tm.Conv(17, 3), (131, 7, 6), 2, 2),
    "deep pointwise": (tm.Conv(530, 1), (1030, 3, 3), 3, 3),
    "deep strided pointwise": (tm.Conv(70, 1, 2), (520, 7, 7), 2, 2),
    "deep groups": (tm.Conv(140, 3, 2, 1, groups=2), (150, 9, 9), 2, 2),
    "deep depthwise": (tm.Conv(530, 3, 2, 1, groups=530), (530, 9, 9), 2, 2),
    "deep transposed": (tm.ConvTranspose(70, 4, 2, 1), (130, 5, 6), 2, 3),
    "deep transposed, with cells that no tap reaches": (tm.ConvTranspose(20, 2, 3), (260, 4, 4), 2, 2),
    "deep im2col": (tm.Conv(66, 3, padding=1, algorithm="im2col"), (70, 8, 8), 2, 3),
    "more taps than a block": (tm.Conv(5, 23, padding=9), (18, 8, 9), 2, 2),
    "wide rows": (tm.Conv(9, 3, padding=1), (3, 4, 811), 2, 2),
    "wide rows without padding": (tm.Conv(9, (2, 3), (1, 2)), (5, 3, 1001), 1, 2),
    "wide transposed": (tm.ConvTranspose(5, 3, 2, 1, output_padding=1), (6, 3, 433), 2, 2),
    "wide depthwise": (tm.Conv(20, 3, padding=2, dilation=2, groups=20), (20, 3, 450), 1, 1),
    "several boxes per image": (tm.Conv(20, 7, 2, 3), (3, 75, 61), 2, 2),
    "boxes that shrink to fit the cache": (tm.Conv(8, 3, 4, 1), (56, 81, 81), 1, 1),
    "several images per box": (tm.Conv(24, 3, padding=1), (10, 5, 5), 37, 37),
    "a batch that ends inside a box": (tm.Conv(24, 3, padding=1, bias="unshared"), (10, 5, 5), 19, 64),
    "one image of many": (tm.ConvTranspose(40, 3, 2), (33, 6, 6), 1, 50),
    "a long signal": (tm.Conv(6, 9, 2, 4, dilation=3), (2, 20_011), 2, 2),
    "a long transposed signal": (tm.ConvTranspose(3, 8, 4, 2), (5, 5003), 1, 2),
}


def random_convolution(rng, kind, algorithm):
    """A layer and an input shape that it fits, sometimes only just."""
    axes, (inputs, outputs, groups) = rng.pick(2, 2, 2, 1), random_channels(rng)
    kernel, stride = rng.sizes(axes, 1, 5), rng.sizes(axes, 1, rng.pick(1, 2, 5))
    dilation, padding = rng.sizes(axes, 1, rng.pick(1, 3)), rng.sizes(2 * axes, 0, rng.pick(0, 2, 5))
    bias, caffe_mode = rng.pick(True, False, "unshared"), rng.pick(True, False)
    layer = kind(outputs, kernel, stride, padding, dilation, groups, bias, caffe_mode, algorithm=algorithm)
    uncovered = [span(kernel[i], dilation[i]) - padding[i] - padding[axes + i] for i in range(axes)]
    if kind is tm.Conv:
        least = uncovered
    else:
        layer = replace(
            layer, output_padding=[rng.between(1, max(pair)) - 1 for pair in zip(stride, dilation, strict=True)]
        )
        least = [1 + math.ceil((s - cells) / s) for s, cells in zip(stride, uncovered, strict=True)]
    return layer, (inputs, *(max(size, 1) + rng.between(0, 8 if kind is tm.Conv else 4) for size in least))


def random_pool(rng, kind):
    """A pool named "pool", and an input shape in which each of its windows sees something."""
    axes = rng.pick(2, 2, 1)
    kernel, dilation = rng.sizes(axes, 1, 4), rng.sizes(axes, 1, rng.pick(1, 3))
    own = {} if kind is tm.MaxPool else {"count_include_pad": rng.pick(True, False)}
    stride, padding = (
        rng.pick(None, rng.sizes(axes, 1, 2), rng.sizes(axes, 1, 5)),
        [rng.between(0, k - 1) for k in 2 * kernel],
    )
    least = [max(dilation[i], span(kernel[i], dilation[i]) - padding[i] - padding[axes + i]) for i in range(axes)]
    layer = kind(kernel, stride, padding, dilation=dilation, ceil_mode=rng.pick(True, False), name="pool", **own)
    return layer, (*rng.shape(axes=0), *(size + rng.between(0, 7) for size in least))


def random_resize(rng, shape, mode):
    """For an input with 3 to 9 cells along each axis."""
    axes = len(shape) - 1
    arguments = {"coordinate_transformation_mode": rng.pick(*COORDINATES, "tf_crop_and_resize")}
    if arguments["coordinate_transformation_mode"] not in COORDINATES:
        arguments |= {"roi": [rng.between(-2, 12) / 10 for _ in range(2 * axes)], "extrapolation_value": 0.75}
    if mode == "nearest":
        arguments["nearest_mode"] = rng.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    else:
        arguments |= {"antialias": rng.pick(False, True), "exclude_outside": rng.pick(False, True)}
    if mode == "cubic":
        arguments["cubic_coeff_a"] = rng.pick(-0.5, -0.75, -1)
    if rng.pick(False, True):
        return tm.Resize([rng.pick(0.4, 0.5, 2 / 3, 1, 1.1, 1.5, 2, 3) for _ in range(axes)], mode=mode, **arguments)
    policy = rng.pick("stretch", "stretch", "not_larger", "not_smaller")
    size = list(rng.sizes(axes, 1 if policy == "stretch" else 3, 14))
    if axes == 2 and rng.pick(False, False, True):
        size[rng.pick(0, 1)] = None
    return tm.Resize(size=size, mode=mode, keep_aspect_ratio_policy=policy, **arguments)


def _on_any_shape(draw):
    def case(rng):
        shape = rng.any_shape()
        return draw(rng, shape), shape

    return case


def _reshape(rng, shape):
    sizes = list(refactored(rng, shape, most_rank=7))
    sizes[rng.integers(len(sizes))] = -1
    return tm.Reshape([0 if shape[axis : axis + 1] == (size,) else size for axis, size in enumerate(sizes)])


def _crop(rng, shape):
    return tm.Crop([rng.between(1, size) for size in shape[-rng.between(1, max(1, len(shape) - 1)) :]])


def _expand(rng):
    whole = rng.any_shape()
    return tm.Expand(rng.pick(whole, broadcastable(rng, whole))), broadcastable(rng, whole)


def _channel_shuffle(rng):
    groups = rng.between(1, 5)
    return tm.ChannelShuffle(groups), (groups * rng.pick(*CHANNEL_COUNTS), *rng.sizes(rng.between(0, 3), 1, 4))


def _pixel_shuffle(rng):
    scale, channels, (rows, cols) = rng.between(1, 4), rng.pick(1, 2, 3, 8, 17), rng.sizes(2, 1, 5)
    return rng.pick(
        (tm.PixelShuffle(scale), (channels * scale**2, rows, cols)),
        (tm.PixelUnshuffle(scale), (channels, rows * scale, cols * scale)),
    )


REARRANGEMENTS = {
    "reshape": _on_any_shape(_reshape),
    "transpose": _on_any_shape(lambda rng, shape: tm.Transpose(rng.order(shape))),
    "slice": _on_any_shape(random_slice),
    "split": _on_any_shape(random_split),
    "crop": _on_any_shape(_crop),
    "pad": _on_any_shape(random_pad),
    "expand": _expand,
    "channel shuffle": _channel_shuffle,
    "pixel shuffle": _pixel_shuffle,
}
