"""Optimizers. Unless a pattern says otherwise, weight decay applies to every parameter that trains."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, ClassVar

import numpy as np

from pytiml._base import checks
from pytiml._base.description import Description
from pytiml._base.errors import unknown
from pytiml._base.records import field, replace
from pytiml._base.shape import ceil_div
from pytiml._ir.builder import OpBuilder
from pytiml._ir.program import Op

from .schedules import Schedule, rate_or_schedule

ByPattern = Mapping[str, float] | Sequence[tuple[str, float]] | None


def _by_pattern(value: Any) -> tuple[tuple[str, float], ...] | None:
    """As pairs, which can be hashed."""
    try:
        pairs = dict(value or {}).items()
        return tuple((checks.text(pattern), checks.non_negative(number)) for pattern, number in pairs) or None
    except (ValueError, TypeError) as error:
        raise type(error)("a dict from names or globs to numbers that are finite and at least 0") from None


class Optimizer(Description, abstract=True):
    """`lr` is a number or a schedule. `clip_norm` limits the norm of all gradients together.

    `precision="bfloat16"` halves the memory of the averages that it keeps for each parameter.

    `lr_scales` multiplies the rate, and `weight_decays` replaces the decay, for the layers or parameters that a name or
    glob matches, as in `{"*.bias": 0}`. Of several patterns that match, the last counts.
    """

    lr: float | Schedule
    clip_norm: float | None = field(default=None, kw_only=True)
    precision: str = field(default="float32", kw_only=True)
    lr_scales: ByPattern = field(default=None, kw_only=True)
    weight_decays: ByPattern = field(default=None, kw_only=True)

    _kernel: ClassVar[str]
    _optional_momenta: ClassVar[tuple[str, ...]] = ()  # which its kernel can do without
    _checks = {
        "lr": rate_or_schedule,
        "clip_norm": checks.optional(checks.positive),
        "precision": checks.one_of("float32", "bfloat16"),
        "weight_decay": checks.non_negative,
        "lr_scales": _by_pattern,
        "weight_decays": _by_pattern,
    }

    @property
    def _is_narrow(self) -> bool:
        return self.precision == "bfloat16"

    def _momenta(self) -> tuple[str, ...]:
        """The buffers that it keeps for each parameter."""
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        raise NotImplementedError

    def _gains(self) -> tuple[float, float]:
        """`gain` and `square_share` of its limits."""
        raise NotImplementedError

    def _limits(self, dtype: np.dtype[Any]) -> tuple[float, ...]:
        """The fields of `UpdateLimits` in step.pxi."""
        scales, decays = (dict(each or {}).values() for each in (self.lr_scales, self.weight_decays))
        highest = max([1, *scales]), max([vars(self)["weight_decay"], *decays])
        return self.clip_norm or 0, *highest, *self._gains(), float(np.finfo(dtype).max)

    def _groups(self, keys: Collection[str]) -> dict[str, dict[str, float]]:
        """The kernel's settings that patterns change, by parameter."""
        groups: dict[str, dict[str, float]] = {}
        for setting in ("lr_scale", "weight_decay"):
            for pattern, value in vars(self)[f"{setting}s"] or ():
                names = {name: None for key in keys for name in (key.rpartition(".")[0], key)}
                found = {pattern} if pattern in names else {name for name in names if fnmatchcase(name, pattern)}
                if not found:
                    raise ValueError(
                        f"{setting}s: {unknown('parameter, layer with parameters, or glob', pattern, names)}"
                    )
                for key in keys:
                    if key in found or key.rpartition(".")[0] in found:
                        groups.setdefault(key, {})[setting] = value
        return groups

    def _lower_check(self, builder: OpBuilder) -> None:
        """Leaves the gradients' squared norm as the total. That is not finite if the update must not happen."""
        gradients, staged = builder.storage.gradients, builder.storage.staged
        sums = builder.buffer(ceil_div(gradients.count, builder.build.kernels.FLAT_CHUNK_SIZE), "f8")
        size = {"count": gradients.count}
        builder.emit(Op("SquaredNorm", reads={"values": gradients}, writes={"sums": sums}, settings=size))
        builder.emit(Op("FlatTotal", reads={"sums": sums}, settings=size))
        if staged.count:
            builder.emit(Op("CheckStatistics", reads={"staged": staged}, settings={"channels": staged.count}))

    def _lower_update(self, builder: OpBuilder) -> None:
        storage = builder.storage
        for stretch, group in storage.stretches_by(self._groups(storage.params.params)):
            settings = {"count": stretch.count, "is_narrow": self._is_narrow, "lr_scale": 1, **self._settings()}
            op = Op(self._kernel, settings=settings | (group or {}))
            op.writes = dict.fromkeys(self._optional_momenta)
            op.writes["params"] = storage.params.block.part(stretch.in_block, stretch.count)
            op.writes["gradients"] = storage.gradients.part(stretch.in_gradients, stretch.count)
            for name, mirror in storage.momenta.items():
                part = mirror.part(stretch.in_gradients, stretch.count)
                op.writes[name] = replace(part, dtype=np.dtype("u1"), count=part.nbytes)
            builder.emit(op)


class SGD(Optimizer):
    """Updates the parameters by stochastic gradient descent, as PyTorch's `SGD` does.

    `lr` is a number or a schedule. docs/reference/losses.md describes the keywords that all optimizers take.
    """

    momentum: float = 0
    weight_decay: float = 0
    nesterov: bool = False

    _kernel = "SGD"
    _optional_momenta = ("inc",)
    _checks = {"momentum": checks.fraction, "nesterov": checks.flag}

    def _validate(self) -> None:
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov needs a momentum above 0")

    def _momenta(self) -> tuple[str, ...]:
        return ("inc",) if self.momentum else ()

    def _settings(self) -> dict[str, Any]:
        return {"momentum": self.momentum, "weight_decay": self.weight_decay, "nesterov": self.nesterov}

    def _gains(self) -> tuple[float, float]:
        return (1 + self.nesterov) / max(1 - self.momentum, 1e-3), 0


class Adam(Optimizer):
    """Updates the parameters as PyTorch's `Adam` does. Its weight decay is added to the gradient.

    `lr` is a number or a schedule. docs/reference/losses.md describes the keywords that all optimizers take.
    """

    lr: float | Schedule = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0

    _kernel = "Adam"
    _decoupled = False
    _checks = {
        "betas": checks.several(checks.below_one, 2),
        "eps": checks.number("finite and at least 1e-30", lambda eps: 1e-30 <= eps < float("inf")),
    }

    def _momenta(self) -> tuple[str, ...]:
        return ("inc", "sq_avg")

    def _settings(self) -> dict[str, Any]:
        beta1, beta2 = self.betas
        return {
            "beta1": beta1,
            "beta2": beta2,
            "eps": self.eps,
            "weight_decay": self.weight_decay,
            "decoupled": self._decoupled,
        }

    def _gains(self) -> tuple[float, float]:
        return 1 / (1 - self.betas[0]), 1 - self.betas[1]


class AdamW(Adam):
    """This is `Adam` with a weight decay that shrinks the parameters directly. It is a good first choice."""

    weight_decay: float = 0.01

    _decoupled = True
