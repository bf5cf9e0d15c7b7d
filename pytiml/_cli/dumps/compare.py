"""Where two dumps part, in the order in which the network computes."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pytiml._base.shape import Array
from pytiml._base.tables import table

from .dump import MAP, Dump, by_layer, largest, output_key
from .rounding import Rounding

OUTPUT = "(output)"
WINNERS = "max_index"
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
    """Of the `chosen` layers, and the input and outputs."""

    def __init__(self, ours: Dump, theirs: Dump, chosen: Collection[str], rtol: float, atol: float) -> None:
        self.ours, self.theirs, self.rtol, self.atol = ours, theirs, rtol, atol
        self.compared = dict.fromkeys(("input", "parameter", "state", "output"), 0)
        self.differences: list[Difference] = []
        self.unmatched: list[str] = []  # what only one of the two has
        self.after_ties: set[str] = set()  # the layers that follow a max pool's tie, broken in two ways
        self._unpools: dict[str, bool] = {}  # whether they do, by how the description begins
        self._rounding = Rounding(ours, theirs)
        self._checksums = by_layer(ours.checksums), by_layer(theirs.checksums)
        self._buffers = by_layer(ours.buffers), by_layer(theirs.buffers)
        # What a checkpoint kept of its last batch says nothing about the run of an input.
        self._same_run = (ours.input is None) == (theirs.input is None)

        common = ours.layers.keys() & theirs.layers.keys() & set(chosen)
        if ours.input is not None and theirs.input is not None and common:
            self._compare("input", "values", "input", ours.input, theirs.input)
        for layer in ours.layers | theirs.layers:
            self._follow_ties(layer)
            if layer in chosen:
                self._compare_descriptions(layer)
            if layer in common:
                self._compare_parameters(layer)
                self._compare_state(layer)
        for i, (one, other) in enumerate(zip(ours.outputs, theirs.outputs, strict=False) if common else ()):
            if self.after_ties.isdisjoint(self._rounding.sources.get(output_key(i), self.after_ties)):
                allowance = self._rounding.allowance(output_key(i), MAP, one)
                self._compare(OUTPUT, f"output{i or ''}", "output", one, other, allowance)
        self.compared = {role: count for role, count in self.compared.items() if count}

    def _follow_ties(self, layer: str) -> None:
        """An unpool turns a tie that was broken differently into a wide gap, which all later layers inherit."""
        rounding, (one, other) = self._rounding, (buffers[layer].get(WINNERS) for buffers in self._buffers)
        is_close = bool(rounding.errors.get(f"{layer}.{WINNERS}"))  # float64 has other winners
        if one is None or other is None or one.shape != other.shape:
            is_tied = is_close
        else:
            is_tied = bool((rounding.are_ties(layer, one, other, self.rtol, self.atol) & (one != other)).any())
        if is_tied or is_close:
            self._unpools[f"MaxUnpool({layer!r}"] = is_tied
        description = (self.ours.layers.get(layer) or self.theirs.layers[layer])["description"]
        unpools_a_tie = self._unpools.get(description.partition(", name=")[0])
        if unpools_a_tie or not self.after_ties.isdisjoint(rounding.sources.get(layer, ())):
            self.after_ties.add(layer)
        elif unpools_a_tie is False:  # from here on, float64's gaps are those of its other winners
            rounding.errors = {key: error for key, error in rounding.errors.items() if key.endswith(WINNERS)}

    def _compare_descriptions(self, layer: str) -> None:
        dumps = self.ours, self.theirs
        one, other = (dump.layers.get(layer, {}).get("description", "nothing") for dump in dumps)
        if any(layer not in dump.layers and not dump.is_whole for dump in dumps):  # --layer may have left it out
            self.unmatched.append(layer)
        elif one != other:
            self.differences.append(Difference(layer, "description", "layer", f"{one} and {other}"))

    def _in_both(self, layer: str, ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
        self.unmatched += [f"{layer}.{name}" for name in sorted(ours.keys() ^ theirs.keys())]
        return [name for name in ours if name in theirs]

    def _compare_parameters(self, layer: str) -> None:
        ours, theirs = (checksums[layer] for checksums in self._checksums)
        for name in self._in_both(layer, ours, theirs):
            if (key := f"{layer}.{name}") in self.ours.params and key in self.theirs.params:
                self._compare(layer, name, "parameter", self.ours.params[key], self.theirs.params[key])
            else:
                self.compared["parameter"] += 1
                if ours[name] != theirs[name]:
                    self.differences.append(Difference(layer, name, "parameter", "the checksums differ"))

    def _compare_state(self, layer: str) -> None:
        ours, theirs = (buffers[layer] for buffers in self._buffers)
        if not self._same_run:
            self.unmatched += [f"{layer}.{name}" for name in ours | theirs]
            return
        for name in () if layer in self.after_ties else self._in_both(layer, ours, theirs):
            one, other = ours[name], theirs[name]
            if name == WINNERS and one.shape == other.shape:
                other = np.where(self._rounding.are_ties(layer, one, other, self.rtol, self.atol), one, other)
            allowance = self._rounding.allowance(layer, name, one) if one.dtype.kind == "f" else 0
            gap = self._compare(layer, name, "state", one, other, allowance)
            if name == MAP:
                self._rounding.gaps[layer] = min(gap, allowance)

    def _compare(self, layer: str, name: str, role: str, ours: Array, theirs: Array, allowance: float = 0) -> float:
        """Returns the widest finite gap."""
        self.compared[role] += 1
        if ours.shape != theirs.shape:
            self.differences.append(Difference(layer, name, role, f"the shapes are {ours.shape} and {theirs.shape}"))
            return 0
        exact = ours.dtype.kind in "iu" and role == "state"  # indices and masks
        a, b = ours.astype(np.float64), theirs.astype(np.float64)
        apart = a != b if exact else ~np.isclose(a, b, self.rtol, self.atol + allowance, equal_nan=True)
        with np.errstate(invalid="ignore"):
            all_gaps = np.abs(a - b)
        if apart.any():
            gaps = all_gaps[apart]
            worst = int(np.argmax(gaps))  # a NaN, if there is one
            place = np.argwhere(apart)[worst].tolist()
            how = (
                f"{len(gaps):,} of {a.size:,} values, by up to {gaps[worst]:.3g}: "
                f"{a[apart][worst]:.9g} and {b[apart][worst]:.9g} at {place}"
            )
            self.differences.append(Difference(layer, name, role, how, float(gaps[worst])))
        return largest(all_gaps)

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
            "after_ties": [layer for layer in self.ours.layers if layer in self.after_ties],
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
        if self._rounding.applies:
            lines.append("The two round differently, so each map is also allowed the gap that this explains.")
        if self.after_ties:
            lines.append(
                f"Rounding decides a tie in a max pool, so the maps of {len(self.after_ties)} layers, "
                "from its unpool on, cannot be compared."
            )
        if not self.differences:
            return "\n".join([*lines, "No differences."])
        first = self.differences[0]
        lines.append(f"First difference: {first.layer}, in {first.buffer}: {first.how}.")
        if self.ours.has_int8 != self.theirs.has_int8 and first.role == "layer":
            lines.append("One of the two is in int8. To set its maps beside those of the float model, use --twin.")
        elif first.role in CAUSES:
            lines.append(CAUSES[first.role])
        rows = [(each.layer, each.buffer, each.how) for each in self.differences]
        return "\n".join([*lines, "", table(("layer", "buffer", "difference"), rows)])
