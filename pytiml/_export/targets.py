"""The processors that an export can be for. Planning for one needs its constants, and not its kernels."""

import platform
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

from pytiml._base.errors import unknown
from pytiml._machine.builds import WITHOUT_DOT_PRODUCT, Build, build_for

AVX2 = "-mavx2 -mfma"
AVX512 = "-mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma"
UNROLLED = (
    "--param=max-completely-peeled-insns=20000 --param=max-completely-peel-times=32 --param=max-peel-branches=1000"
)


@dataclass(frozen=True)
class Target:
    """The flags are those of meson.build. The exported C asserts the numbers against simd.h."""

    name: str
    machine: str
    lanes: int
    tile_vectors: int
    runs_here: str = "1"  # in cpu.h
    flags: str = ""
    dot_flag: str = ""  # for int8, whose words then hold four values
    pairs_flag: str = ""  # for products in bfloat16

    @property
    def isa(self) -> str:
        """As `build_info` calls it on that machine."""
        return "baseline" if self.name == self.machine else self.name

    @property
    def gcc_flags(self) -> str:
        return UNROLLED + " -fno-schedule-insns -frename-registers" * (self.machine == "aarch64")

    @cached_property
    def build(self) -> Build:
        """It cannot run. Structs are the same on all targets, so it binds them with this machine's catalogue."""
        own = build_for("float32")
        return _Foreign.like(own, self, WITHOUT_DOT_PRODUCT.get(self.isa, self.isa))


class _Foreign(Build):
    target: Target

    @classmethod
    def like(cls, own: Build, target: Target, name: str, word: int = 1, **constants: bool) -> "_Foreign":
        kernels, panel = SimpleNamespace(**vars(own.kernels) | constants), target.lanes * target.tile_vectors
        build = cls(name, kernels, own.catalogue, own.dtype, target.lanes, panel, target.isa, word, own.is_narrow)
        vars(build)["target"] = target
        return build

    @cached_property
    def narrow(self) -> Build:
        return self.like(build_for("float32").narrow, self.target, self.name, 2 if self.target.pairs_flag else 1)

    @cached_property
    def int8(self) -> Build:
        own, has_dot = build_for("float32").int8, bool(self.target.dot_flag)
        are_codes = has_dot and self.target.machine == "x86_64"
        return self.like(own, self.target, self.isa, 4 if has_dot else 2, CELLS_ARE_CODES=are_codes)


TARGETS = {
    target.name: target
    for target in (
        Target("x86_64", "x86_64", 4, 2),
        Target("avx2", "x86_64", 8, 2, "HAS_AVX2", AVX2),
        Target("avxvnni", "x86_64", 8, 2, "HAS_AVX_VNNI", AVX2, "-mavxvnni"),
        Target("avx512", "x86_64", 16, 4, "HAS_AVX512", AVX512),
        Target("avx512vnni", "x86_64", 16, 4, "HAS_AVX512_VNNI", AVX512, "-mavx512vnni"),
        Target("avx512bf16", "x86_64", 16, 4, "HAS_AVX512_BF16", AVX512, "-mavx512vnni", "-mavx512bf16"),
        Target("aarch64", "aarch64", 4, 4),
        Target("dotprod", "aarch64", 4, 4, "HAS_DOTPROD", "", "-march=armv8.2-a+dotprod"),
    )
}


def target_named(isa: str) -> Target:
    """ "baseline" is that of this machine."""
    if not (target := TARGETS.get(platform.machine() if isa == "baseline" else isa)):
        raise ValueError(f"isa: {unknown('instruction set', isa, ['baseline', *TARGETS])}")
    return target
