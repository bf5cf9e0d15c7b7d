"""The mobile networks by timm's names.

A block is written as timm writes it: its kind, then r for repeats, k for the kernel, s for the stride, e for the
expansion and c for the channels, and then flags. Spaces part the stages, and a + the blocks of one stage.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from pytiml._layers.activation import HardSigmoid, HardSwish, ReLU, ReLU6

from .draft import rounded
from .mobile import Block, Kind, Mobile

KINDS: dict[str, Kind] = {"cn": "plain", "ds": "separable", "dsa": "separable", "ir": "inverted", "er": "fused"}

EFFICIENTNET = (
    "ds_r1_k3_s1_c16_se ir_r2_k3_s2_e6_c24_se ir_r2_k5_s2_e6_c40_se ir_r3_k3_s2_e6_c80_se ir_r3_k5_s1_e6_c112_se "
    "ir_r4_k5_s2_e6_c192_se ir_r1_k3_s1_e6_c320_se"
)
EDGE = (
    "er_r1_k3_s1_e4_c24_f24_noskip er_r2_k3_s2_e8_c32 er_r4_k3_s2_e8_c48 ir_r5_k5_s2_e8_c96 ir_r4_k5_s1_e8_c144 "
    "ir_r2_k5_s2_e8_c192"
)
V2_BASE = (
    "cn_r1_k3_s1_c16 er_r2_k3_s2_e4_c32 er_r2_k3_s2_e4_c48 ir_r3_k3_s2_e4_c96_se ir_r5_k3_s1_e6_c112_se "
    "ir_r8_k3_s2_e6_c192_se"
)
V2_SMALL = (
    "cn_r2_k3_s1_c24 er_r4_k3_s2_e4_c48 er_r4_k3_s2_e4_c64 ir_r6_k3_s2_e4_c128_se ir_r9_k3_s1_e6_c160_se "
    "ir_r15_k3_s2_e6_c256_se"
)
V2_MEDIUM = (
    "cn_r3_k3_s1_c24 er_r5_k3_s2_e4_c48 er_r5_k3_s2_e4_c80 ir_r7_k3_s2_e4_c160_se ir_r14_k3_s1_e6_c176_se "
    "ir_r18_k3_s2_e6_c304_se ir_r5_k3_s1_e6_c512_se"
)
V2_LARGE = (
    "cn_r4_k3_s1_c32 er_r7_k3_s2_e4_c64 er_r7_k3_s2_e4_c96 ir_r10_k3_s2_e4_c192_se ir_r19_k3_s1_e6_c224_se "
    "ir_r25_k3_s2_e6_c384_se ir_r7_k3_s1_e6_c640_se"
)
V2_EXTRA_LARGE = (
    "cn_r4_k3_s1_c32 er_r8_k3_s2_e4_c64 er_r8_k3_s2_e4_c96 ir_r16_k3_s2_e4_c192_se ir_r24_k3_s1_e6_c256_se "
    "ir_r32_k3_s2_e6_c512_se ir_r8_k3_s1_e6_c640_se"
)
V2_TEST = "cn_r1_k3_s1_c16 er_r1_k3_s2_e4_c24 er_r1_k3_s2_e4_c32 ir_r1_k3_s2_e4_c48_se ir_r1_k3_s2_e4_c64_se"
MOBILENET_V1 = "dsa_r1_k3_s1_c64 dsa_r2_k3_s2_c128 dsa_r2_k3_s2_c256 dsa_r6_k3_s2_c512 dsa_r2_k3_s2_c1024"
MOBILENET_V2 = (
    "ds_r1_k3_s1_c16 ir_r2_k3_s2_e6_c24 ir_r3_k3_s2_e6_c32 ir_r4_k3_s2_e6_c64 ir_r3_k3_s1_e6_c96 ir_r3_k3_s2_e6_c160 "
    "ir_r1_k3_s1_e6_c320"
)
V3_SMALL = (
    "ds_r1_k3_s2_c16_se_relu ir_r1_k3_s2_e4.5_c24_relu+ir_r1_k3_s1_e3.67_c24_relu "
    "ir_r1_k5_s2_e4_c40_se+ir_r2_k5_s1_e6_c40_se ir_r2_k5_s1_e3_c48_se ir_r3_k5_s2_e6_c96_se cn_r1_k1_s1_c576_noskip"
)
V3_LARGE = (
    "ds_r1_k3_s1_c16_relu ir_r1_k3_s2_e4_c24_relu+ir_r1_k3_s1_e3_c24_relu ir_r3_k5_s2_e3_c40_se_relu "
    "ir_r1_k3_s2_e6_c80+ir_r1_k3_s1_e2.5_c80+ir_r2_k3_s1_e2.3_c80 ir_r2_k3_s1_e6_c112_se ir_r3_k5_s2_e6_c160_se "
    "cn_r1_k1_s1_c960_noskip"
)
LCNET = (
    "dsa_r1_k3_s1_c32 dsa_r2_k3_s2_c64 dsa_r2_k3_s2_c128 dsa_r1_k3_s2_c256+dsa_r1_k5_s1_c256 dsa_r4_k5_s1_c256 "
    "dsa_r2_k5_s2_c512_se"
)
MNASNET = (
    "ds_r1_k3_s1_c16_noskip ir_r3_k3_s2_e3_c24 ir_r3_k5_s2_e3_c40 ir_r3_k5_s2_e6_c80 ir_r2_k3_s1_e6_c96 "
    "ir_r4_k5_s2_e6_c192 ir_r1_k3_s1_e6_c320_noskip"
)
SEMNASNET = (
    "ds_r1_k3_s1_c16_noskip ir_r2_k3_s2_e6_c24 ir_r3_k5_s2_e3_c40_se ir_r4_k3_s2_e6_c80 ir_r2_k3_s1_e6_c112_se "
    "ir_r3_k5_s2_e6_c160_se ir_r1_k3_s1_e6_c320"
)

# The width and depth of each size of EfficientNet.
SCALES = {
    "b0": (1.0, 1.0),
    "b1": (1.0, 1.1),
    "b2": (1.1, 1.2),
    "b3": (1.2, 1.4),
    "b4": (1.4, 1.8),
    "b5": (1.6, 2.2),
    "b6": (1.8, 2.6),
    "b7": (2.0, 3.1),
    "b8": (2.2, 3.6),
    "l2": (4.3, 5.3),
}
TINY_SCALES = {"a": (1.0, 1.2), "b": (0.75, 1.1), "c": (0.54, 0.85), "d": (0.54, 0.695), "e": (0.51, 0.6)}

Designs = Iterator[tuple[str, Mobile]]


@cache
def mobile_designs() -> dict[str, Mobile]:
    return dict((*_efficientnets(), *_efficientnets_v2(), *_mobilenets(), *_mobilenets_v3()))


def _efficientnets() -> Designs:
    for size, (width, depth) in SCALES.items():
        design = Mobile(_stages(EFFICIENTNET, width, depth), rounded(32 * width), rounded(1280 * width))
        yield from _also_from_tensorflow(f"efficientnet_{size}", design)
    for number in range(5):
        stages = _stages(EFFICIENTNET.replace("_se", ""), *SCALES[f"b{number}"], fixed_ends=True)
        yield from _also_from_tensorflow(f"efficientnet_lite{number}", Mobile(stages, activation=ReLU6))
    for name, size in (("es", "b0"), ("em", "b1"), ("el", "b3")):
        width, depth = SCALES[size]
        design = Mobile(_stages(EDGE, width, depth), rounded(32 * width), rounded(1280 * width), ReLU)
        yield from _also_from_tensorflow(f"efficientnet_{name}", design)
    for letter, (width, depth) in TINY_SCALES.items():
        yield f"tinynet_{letter}", Mobile(_stages(EFFICIENTNET, width, depth, whole=round))


def _efficientnets_v2() -> Designs:
    for size in ("b0", "b1", "b2", "b3"):
        width, depth = SCALES[size]
        design = Mobile(_stages(V2_BASE, width, depth, least_share=0), rounded(32 * width, 0), rounded(1280 * width))
        yield f"tf_efficientnetv2_{size}", _from_tensorflow(design)
    sizes = {"s": (V2_SMALL, 24), "m": (V2_MEDIUM, 24), "l": (V2_LARGE, 32), "xl": (V2_EXTRA_LARGE, 32)}
    for size, (text, stem) in sizes.items():
        yield from _also_from_tensorflow(f"efficientnetv2_{size}", Mobile(_stages(text), stem))
    changed = V2_SMALL.replace("cn_", "er_").replace("c256", "c272")
    yield "efficientnetv2_rw_t", Mobile(_stages(V2_SMALL, 0.8, 0.9), 24, 1024)
    yield "efficientnetv2_rw_s", Mobile(_stages(changed), 24, 1792)
    yield "efficientnetv2_rw_m", Mobile(_stages(changed, 1.2, 1.2)[:4] + _stages(changed, 1.2, 1.6)[4:], 32, 2152)
    yield "test_efficientnet", Mobile(_stages(V2_TEST), 24, 256)


def _mobilenets() -> Designs:
    for name, width, features in (("100", 1, 0), ("100h", 1, 1024), ("125", 1.25, 0)):
        yield f"mobilenetv1_{name}", Mobile(_stages(MOBILENET_V1, width), rounded(32 * width), features, ReLU6)
    for name, width in _widths("035 050 075 100 140"):
        features = max(1280, rounded(1280 * width))
        yield f"mobilenetv2_{name}", Mobile(_stages(MOBILENET_V2, width), rounded(32 * width), features, ReLU6)
    for name, width, depth in (("110d", 1.1, 1.2), ("120d", 1.2, 1.4)):
        yield f"mobilenetv2_{name}", Mobile(_stages(MOBILENET_V2, width, depth, fixed_ends=True), activation=ReLU6)
    for name, width in _widths("050 075 100 140"):
        for family, text in (("mnasnet", MNASNET), ("semnasnet", SEMNASNET)):
            yield f"{family}_{name}", Mobile(_stages(text, width), rounded(32 * width), activation=ReLU)


def _mobilenets_v3() -> Designs:
    plain = partial(Mobile, activation=HardSwish, pools_first=True, se_gate=HardSigmoid, se_of_expanded=True)
    usual = partial(plain, se_activation=ReLU, se_rounded=True)
    for size, text, features in (("small", V3_SMALL, 1024), ("large", V3_LARGE, 1280)):
        for name, width in _widths("075 100"):
            yield from _also_from_tensorflow(f"mobilenetv3_{size}_{name}", usual(_stages(text, width), 16, features))
        minimal = _stages(text.replace("_se", "").replace("_relu", "").replace("k5", "k3"))
        yield f"tf_mobilenetv3_{size}_minimal_100", _from_tensorflow(usual(minimal, 16, features, activation=ReLU))
    yield "mobilenetv3_small_050", usual(_stages(V3_SMALL, 0.5), 16, 1024)
    yield "mobilenetv3_large_150d", usual(_stages(V3_LARGE, 1.5, 1.2), 24)
    yield "mobilenetv3_rw", plain(_stages(V3_LARGE.replace("c16_", "c16_noskip_")), 16, features_bias=False, eps=1e-3)
    for name, width in _widths("035 050 075 100 150"):
        yield f"lcnet_{name}", plain(_stages(LCNET, width), rounded(16 * width), se_activation=ReLU)


def _widths(percentages: str) -> list[tuple[str, float]]:
    return [(each, int(each) / 100) for each in percentages.split()]


def _from_tensorflow(design: Mobile) -> Mobile:
    return design._replace(eps=1e-3, same=True)


def _also_from_tensorflow(name: str, design: Mobile) -> Designs:
    yield name, design
    yield f"tf_{name}", _from_tensorflow(design)


def _stages(
    text: str,
    width: float = 1,
    depth: float = 1,
    *,
    fixed_ends: bool = False,
    least_share: float = 0.9,
    whole: Callable[[float], int] = math.ceil,
) -> list[list[Block]]:
    """With `fixed_ends`, the first and the last stage do not deepen."""
    stages, result = text.split(), list[list[Block]]()
    for number, stage in enumerate(stages):
        blocks, repeats = zip(*map(_block, stage.split("+")), strict=True)
        total = sum(repeats) if fixed_ends and number in (0, len(stages) - 1) else max(whole(sum(repeats) * depth), 1)
        result.append([])
        for block, count in zip(blocks, _shared_out(total, repeats), strict=True):
            channels = rounded(block.channels * width, least_share)
            expands_from = block.expands_from and rounded(block.expands_from * width)
            result[-1] += [block._replace(channels=channels, expands_from=expands_from)] * count
    return result


def _shared_out(total: int, repeats: Sequence[int]) -> list[int]:
    """In proportion, from the last one back, so that a stage's first block is the least likely to be repeated."""
    if not repeats:
        return []
    last = max(1, round(repeats[-1] / sum(repeats) * total))
    return [*_shared_out(total - last, repeats[:-1]), last]


@cache
def _block(text: str) -> tuple[Block, int]:
    """With its repeats."""
    kind, *words = text.split("_")
    number = {word[0]: float(word[1:]) for word in words if word[1].isdigit()}
    block = Block(
        KINDS[kind],
        int(number["k"]),
        int(number["s"]),
        int(number["c"]),
        number.get("e", 1),
        se="se" in words,
        activation=ReLU if "relu" in words else None,
        skip=kind != "dsa" and "noskip" not in words,
        activates_output=kind == "dsa",
        expands_from=int(number.get("f", 0)),
    )
    return block, int(number["r"])
