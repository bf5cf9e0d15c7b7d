"""Spells out what argparse would misread in a command line."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pytiml._data.augment import Augment
from pytiml._zoo.architectures import ARCHITECTURES

from .values import MILD

# A flag may be cut short. Where that fits several, those of the first release win, so that scripts keep working.
FIRST_FLAGS = {
    "train": """help size mean std output epochs lr freeze unfreeze copies flip shift validation plot seed batch-size
        threads memory-budget micro-batch checkpoint resume mpi""",
    "eval": "help size mean std split batch-size threads memory-budget micro-batch json",
    "predict": "help size mean std top masks json threads",
    "info": "help size mean std train freeze unfreeze copies batch-size threads memory-budget micro-batch plot",
    "profile": "help size mean std train batch-size threads memory-budget micro-batch",
    "convert": "help size mean std classes crop",
    "state": "help layer input json npz plot diff rtol atol",
}


def spelled_out(words: Sequence[str]) -> Iterator[str]:
    first_flags = [f"--{name}" for name in FIRST_FLAGS.get(words[0], "").split()] if words else []
    for place, word in enumerate(words):
        flag, equals, value = word.partition("=")
        if word == "--":
            yield from words[place:]
            return
        if word == "--augment" and any(map(_is_model_or_data, words[place + 1 : place + 2])):
            yield f"{word}={MILD}"
        elif len(flag) > len("--") and len(meant := [each for each in first_flags if each.startswith(flag)]) == 1:
            yield meant[0] + equals + value
        else:
            yield word


def _is_model_or_data(word: str) -> bool:
    return (
        word not in (MILD, *Augment._fields)
        and "=" not in word
        and ("/" in word or word in ARCHITECTURES or Path(word).exists())
    )
