"""Resize layers with random attributes."""

import pytiml as tm

COORDINATES = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric")


def random_resize(rng, shape, mode):
    """For a `numerics.Random`, and an input with 3 to 9 cells along each axis."""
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
