"""Where two dumps part, in the order in which the network computes."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pytiml._base.shape import Array
from pytiml._base.tables import table

from .dump import Dump, of_layer

OUTPUT = "(output)"
CAUSES = {
    "input": "The inputs differ, so look at what prepares them.",
    "layer": "The layer is described differently, so these may not be the same model.",
    "parameter": "Its parameters differ, so these are not the same model.",
    "output": "The layers agree at the inspect level, so the cause is in a layer that was not compared, or in fusion.",
}


@dataclass(frozen=True)
class Difference:
    layer: str
    buffer: str
    role: str  # "input", "layer", "parameter", "state" or "output"
    how: str
    max_abs_difference: float | None = None


class Comparison:
    def __init__(self, ours: Dump, theirs: Dump, rtol: float, atol: float) -> None:
        self.ours, self.theirs, self.rtol, self.atol = ours, theirs, rtol, atol
        self.compared = dict.fromkeys(("input", "parameter", "state", "output"), 0)
        self.differences: list[Difference] = []
        self.unmatched: list[str] = []  # what only one of the two has

        common = [name for name in ours.layers if name in theirs.layers]
        if ours.input is not None and theirs.input is not None and common:
            self._compare("input", "values", "input", ours.input, theirs.input)
        for layer in ours.layers | theirs.layers:
            one, other = (dump.layers.get(layer, {}).get("description", "nothing") for dump in (ours, theirs))
            if one != other:
                self.differences.append(Difference(layer, "description", "layer", f"{one} and {other}"))
            if layer in common:
                self._compare_layer(layer)
        for i, pair in enumerate(zip(ours.outputs, theirs.outputs, strict=False) if common else ()):
            self._compare(OUTPUT, f"output{i or ''}", "output", *pair)
        self.compared = {role: count for role, count in self.compared.items() if count}

    def _compare_layer(self, layer: str) -> None:
        for role, field in (("parameter", "checksums"), ("state", "buffers")):
            ours, theirs = (of_layer(getattr(dump, field), layer) for dump in (self.ours, self.theirs))
            self.unmatched += [f"{layer}.{name}" for name in sorted(ours.keys() ^ theirs.keys())]
            for name in (name for name in ours if name in theirs):
                key = f"{layer}.{name}"
                if role == "state":
                    self._compare(layer, name, role, ours[name], theirs[name])
                elif key in self.ours.params and key in self.theirs.params:
                    self._compare(layer, name, role, self.ours.params[key], self.theirs.params[key])
                else:
                    self.compared[role] += 1
                    if ours[name] != theirs[name]:
                        self.differences.append(Difference(layer, name, role, "the checksums differ"))

    def _compare(self, layer: str, name: str, role: str, ours: Array, theirs: Array) -> None:
        self.compared[role] += 1
        if ours.shape != theirs.shape:
            self.differences.append(Difference(layer, name, role, f"the shapes are {ours.shape} and {theirs.shape}"))
            return
        exact = ours.dtype.kind in "iu" and role == "state"  # indices and masks
        a, b = ours.astype(np.float64), theirs.astype(np.float64)
        apart = a != b if exact else ~np.isclose(a, b, self.rtol, self.atol, equal_nan=True)
        if apart.any():
            gaps = np.abs(a[apart] - b[apart])
            worst = int(np.argmax(gaps))  # a NaN, if there is one
            place = np.argwhere(apart)[worst].tolist()
            how = (
                f"{len(gaps):,} of {a.size:,} values, by up to {gaps[worst]:.3g}: "
                f"{a[apart][worst]:.9g} and {b[apart][worst]:.9g} at {place}"
            )
            self.differences.append(Difference(layer, name, role, how, float(gaps[worst])))

    def figures(self) -> dict[str, Any]:
        return {
            "files": [
                {"file": str(dump.source), "isa": dump.isa, "version": dump.version}
                for dump in (self.ours, self.theirs)
            ],
            "compared": self.compared,
            "first_layer": self.differences[0].layer if self.differences else None,
            "differences": [asdict(difference) for difference in self.differences],
            "unmatched": self.unmatched,
        }

    def __str__(self) -> str:
        lines = [self.ours.title, self.theirs.title, ""]
        if not self.compared:
            return "\n".join([*lines, "Nothing can be compared: the two have no layer with a buffer in common."])
        counts = ", ".join(f"{role} {count}" for role, count in self.compared.items())
        lines.append(f"Arrays compared with rtol {self.rtol:g} and atol {self.atol:g}: {counts}.")
        if self.unmatched:
            more = f" and {len(self.unmatched) - 6} more" if len(self.unmatched) > 6 else ""
            lines.append(f"Only one of the two has {', '.join(self.unmatched[:6])}{more}.")
        if not self.differences:
            return "\n".join([*lines, "No differences."])
        first = self.differences[0]
        lines.append(f"First difference: {first.layer}, in {first.buffer}: {first.how}.")
        if first.role in CAUSES:
            lines.append(CAUSES[first.role])
        elif self.ours.isa != self.theirs.isa and "input" in self.compared:
            lines.append(
                f"Everything before it agrees. {self.ours.isa} and {self.theirs.isa} round differently, "
                "which explains a gap in the last digits only."
            )
        rows = [(each.layer, each.buffer, each.how) for each in self.differences]
        return "\n".join([*lines, "", table(("layer", "buffer", "difference"), rows)])
