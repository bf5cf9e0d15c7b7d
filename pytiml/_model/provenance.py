"""What a model remembers of its training, so that it can be judged fairly and extended later."""

from collections.abc import Mapping
from typing import Any

from pytiml._base import checks
from pytiml._base.records import field, record

DIGEST_LENGTH = 12  # hexadecimal digits of a picture's SHA-256


@record(frozen=True, repr=False)
class Provenance:
    """Digests stand one after the other in a text, which is quick to load."""

    held_out: str = ""  # the pictures that it was validated on
    trained_on: str = ""  # a sample of the others, by which their folder is recognised
    history: list[dict[str, float]] = field(default_factory=list)
    exemplars: Mapping[str, Any] | None = None  # what its head saw of each class; see _jobs/exemplars.py

    @classmethod
    def parse(cls, table: Any) -> "Provenance":
        found = cls(**table)
        for name, kind in (("held_out", str), ("trained_on", str), ("history", list), ("exemplars", dict)):
            if (value := getattr(found, name)) is not None or kind is not dict:
                checks.checked(name, value, checks.instance(kind, f"a {kind.__name__}"))
        for figures in found.history:
            for figure in figures.values():
                checks.checked("a figure of the history", figure, checks.number("a number", lambda _: True))
        return found


def digests_in(text: str) -> set[str]:
    return {text[first : first + DIGEST_LENGTH] for first in range(0, len(text), DIGEST_LENGTH)}
