"""One short message about all that cannot be imported, and what the user can do about it."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import onnx

from .flows import UnsupportedError
from .reading import reads

MAX_SUGGESTED = 8  # tensors
_SIZED = ("Add", "AveragePool", "Concat", "Conv", "Gemm", "MatMul", "MaxPool", "Mul", "Reshape", "Split", "Sub")


class _Visit(NamedTuple):
    op: str
    node: onnx.NodeProto


class Refusals:
    """Nodes go by their titles."""

    def __init__(self) -> None:
        self._visits: dict[str, _Visit] = {}
        self._reasons: dict[str, str] = {}
        self._misfits: set[str] = set()  # the nodes that might do at another size

    def __bool__(self) -> bool:
        return bool(self._reasons)

    def visit(self, op: str, node: onnx.NodeProto) -> str:
        """Gives the node its title."""
        title = repr(node.name or next(iter(node.output), ""))
        title += f" (node {len(self._visits)})" if title in self._visits else ""
        self._visits[title] = _Visit(op, node)
        return title

    def add(self, title: str, error: Exception) -> None:
        reason = str(error) if isinstance(error, ValueError) else f"it is malformed ({type(error).__name__}: {error})"
        self._reasons.setdefault(getattr(error, "culprit", "") or title, reason)
        if self._visits[title].op in _SIZED and not isinstance(error, UnsupportedError):
            self._misfits.add(title)

    def report(self, is_map: Callable[[str], bool], can_be_output: Callable[[str], bool], is_fixed: bool) -> str:
        """The two functions say of a tensor whether nodes compute it from the input, and whether a layer gives it."""
        titles = [title for title in self._visits if title in self._reasons]
        counts, firsts = Counter(self._visits[title].op for title in titles), dict[str, str]()
        for title in titles:
            firsts.setdefault(self._visits[title].op, title)
        listing = "; ".join(
            f"{counts[op]} × {op} at {title}{' and later' * (counts[op] > 1)}: {self._reasons[title]}"
            for op, title in firsts.items()
        )
        them = "them" if len(titles) > 1 else "it"
        if cut := self._cut(is_map, can_be_output):
            advice = f"Pass outputs={cut} to import the part before {them}, or export the model without {them}"
        else:
            advice = f"Export the model without {them}; docs/reference/onnx.md lists the operators"
        if not is_fixed and titles[0] in self._misfits:
            advice = f"The model may not take an input of this size. {advice}"
        return f"cannot import {len(titles)} node{'s' * (len(titles) > 1)}: {listing}. {advice}"

    def _cut(self, is_map: Callable[[str], bool], can_be_output: Callable[[str], bool]) -> list[str]:
        """The tensors that the rest of the model takes from the part that can be imported."""
        lost: set[str] = set()
        wanted: list[str] = []
        for title, (op, node) in self._visits.items():
            inputs = list(reads(node))
            if title in self._reasons or not lost.isdisjoint(inputs):
                wanted += [name for name in inputs if name not in lost and op != "Shape"]
                lost.update(filter(None, node.output))
            elif op == "Output":
                wanted += inputs
        sources = {name: node for _, node in self._visits.values() for name in node.output}

        def given(names: list[str]) -> Iterator[str]:
            """Goes back from a tensor that no layer gives, such as one whose batch is not in front."""
            seen, waiting = set(), names[::-1]
            while waiting:
                if (name := waiting.pop()) not in seen and is_map(name):
                    seen.add(name)
                    if can_be_output(name):
                        yield name
                    else:
                        waiting += reversed(sources[name].input)

        cut = list(given(wanted))
        return cut if len(cut) <= MAX_SUGGESTED else cut[:1]
