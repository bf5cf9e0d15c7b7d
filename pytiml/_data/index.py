"""Finds the picture that a table or a file of annotations names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from .folders import as_text, split_named
from .tables import whole_number


class Index:
    """Finds pictures by the end of their path, in any case, and with or without the extension."""

    def __init__(self, top: Path, paths: Sequence[Path], noun: str = "picture") -> None:
        self.noun = noun  # for messages
        self._top, self._depth = top, max((len(path.parts) for path in paths), default=0)
        self._whole: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._ends: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for path in paths:
            *parents, name = (as_text(part).casefold() for part in path.parts[len(top.parts) :])
            stem = name.rpartition(".")[0]
            for spelled in (name, whole_number(stem) or stem):
                self._whole[(*parents, spelled)].append(path)
                for start in range(len(parents) + 1):
                    self._ends[(*parents[start:], spelled)].append(path)

    def __bool__(self) -> bool:
        return bool(self._whole)

    def find(self, cell: str) -> list[Path]:
        *parents, name = re.split(r"[/\\]", cell.casefold())
        parts = (*(part for part in parents if part not in ("", ".", "..")), whole_number(name) or name)
        # A path may start further up than the data set does, as on the machine where the table was made.
        longer = (self._whole.get(parts[start:]) for start in range(len(parts))[-self._depth :])
        return self._whole.get(parts) or self._ends.get(parts) or next(filter(None, longer), [])

    def is_in_split(self, path: Path, split: str) -> bool:
        return split in map(split_named, path.parts[len(self._top.parts) : -1])
