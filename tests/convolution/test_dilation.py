"""A widely dilated kernel stages a band for each tap, and not the gaps between them."""

import pytest
from numerics import check, draws

import pytiml as tm

each_kind = pytest.mark.parametrize("kind", [tm.Conv, tm.ConvTranspose])


@each_kind
def test_wide_dilations_agree_with_the_reference(kind, dtype):
    for rng, level in draws(24, dtype, kind.__name__, "bands"):
        kernel, stride, dilation = rng.sizes(2, 2, 3), rng.sizes(2, 1, rng.pick(1, 3)), rng.sizes(2, 1, 40)
        reach = [(taps - 1) * gap for taps, gap in zip(kernel, dilation, strict=True)]
        padding = [*(cells // 2 for cells in reach), *(cells - cells // 2 for cells in reach)]
        channels = rng.pick(2, 5, 17)
        layer = kind(channels, kernel, stride, padding, dilation, groups=rng.pick(1, channels))
        check([layer], (channels, rng.between(2, 30), rng.between(2, rng.pick(6, 50))), dtype, rng, level=level)


@pytest.mark.parametrize("groups", [1, 16])
def test_bands_are_staged_behind_an_expansion_and_a_batch_norm(groups, dtype):
    dilated = tm.Conv(16, 3, padding=18, dilation=18, groups=groups)
    check([tm.Conv(16, 1), dilated], (4, 21, 20), dtype)
    check([tm.Conv(16, 1, bias=False), tm.BatchNorm(), dilated], (4, 21, 20), dtype)


@each_kind
@pytest.mark.parametrize("groups", [1, 32])
@pytest.mark.parametrize("level", [tm.Level.INFER, tm.Level.TRAIN])
def test_memory_stops_growing_with_the_dilation(kind, groups, level):
    def total_bytes(dilation):
        layers = [tm.Conv(32, 1), kind(32, 3, padding=dilation, dilation=dilation, groups=groups)]
        return tm.plan(layers, (8, 64, 64), level=level, threads=2).total_bytes

    assert total_bytes(500) == total_bytes(5000)
    assert max(map(total_bytes, (6, 12, 24, 48, 100, 500))) < 2 * total_bytes(1)
