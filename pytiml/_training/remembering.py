"""Which pictures a model was trained on and which it held out. They are known by their content, wherever they lie."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pytiml._api.network import CNN
from pytiml._base.records import replace
from pytiml._base.shape import ceil_div
from pytiml._data import scale
from pytiml._model.provenance import DIGEST_LENGTH, Provenance, digests_in

from .batches import Batches

MOST_EPOCHS = 500  # of a history that a model keeps


def digest(path: Path) -> str:
    """Empty for a file that cannot be read, which is reported in its turn."""
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
    return ""


def remember_data(net: CNN, training: Batches, held_out: Batches | None) -> None:
    """A picture that an earlier run on the same folder did not hold out is no longer unseen."""
    if not (paths := training.paths):
        return
    before = net._options.provenance or Provenance()
    sample = {digest(paths[index]) for index in scale.sample(len(paths))}
    held = set(map(digest, (held_out and held_out.paths) or ())) - sample
    if not digests_in(before.trained_on).isdisjoint(sample | held):
        held &= digests_in(before.held_out)
    net._remember(provenance=Provenance(_joined(held), _joined(sample)))


def _joined(digests: Iterable[str]) -> str:
    return "".join(sorted(digests))


def remember_history(net: CNN, history: Sequence[dict[str, float]]) -> None:
    """Without the seconds, so that the same run gives the same file."""
    thinned = history[:: -(ceil_div(len(history), MOST_EPOCHS) or 1)][::-1]
    kept = [{name: value for name, value in figures.items() if name != "seconds"} for figures in thinned]
    net._remember(provenance=replace(net._options.provenance or Provenance(), history=kept))
