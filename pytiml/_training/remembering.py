"""Which pictures a model was trained on and which it held out. They are known by their content, wherever they lie."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pytiml._api.network import CNN
from pytiml._base.records import replace
from pytiml._base.shape import ceil_div
from pytiml._data import scale
from pytiml._data.dataset import Dataset
from pytiml._model.provenance import DIGEST_LENGTH, Provenance, digests_in

from .batches import Batches

MOST_RECOGNISED = 1000  # of the pictures that earlier runs trained on
MOST_EPOCHS = 500  # of a history that a model keeps


def digest(path: Path) -> str:
    """Empty for a file that cannot be read, which is reported in its turn."""
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
    return ""


def remember_data(net: CNN, training: Batches | Dataset, held_out: Batches | Dataset | None) -> None:
    """A picture is not unseen if a copy of it is trained on, or if an earlier run on its folder did not hold it out."""
    if not (paths := list(dict.fromkeys(training.paths or ()))):  # a recording has many windows
        return
    before, held_paths = net._options.provenance or Provenance(), set((held_out and held_out.paths) or ())
    sample, sizes = {digest(paths[index]) for index in scale.sample(len(paths))}, set(map(_size, held_paths))
    held = set(map(digest, held_paths)) - {digest(path) for path in paths if sizes and _size(path) in sizes}
    earlier = digests_in(before.trained_on)
    if not earlier.isdisjoint(sample | held):
        held &= digests_in(before.held_out)
    trained_on = sample.union(sorted(earlier)[:MOST_RECOGNISED])
    net._remember(provenance=Provenance(_joined(held), _joined(trained_on)))


def with_pictures(before: Provenance | None, paths: Sequence[Path]) -> Provenance:
    """Once those were learned from as well, so that none of them is unseen any more."""
    before, digests = before or Provenance(), list(map(digest, paths))
    held_out = digests_in(before.held_out).difference(digests)
    trained_on = digests_in(before.trained_on).union(digests[each] for each in scale.sample(len(digests)))
    return Provenance(_joined(held_out), _joined(trained_on), before.history)


def _size(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_size
    return None


def _joined(digests: Iterable[str]) -> str:
    return "".join(sorted(digests))


def remember_history(net: CNN, history: Sequence[dict[str, float]]) -> None:
    """Without the seconds, so that the same run gives the same file."""
    thinned = history[:: -(ceil_div(len(history), MOST_EPOCHS) or 1)][::-1]
    kept = [{name: value for name, value in figures.items() if name != "seconds"} for figures in thinned]
    net._remember(provenance=replace(net._options.provenance or Provenance(), history=kept))
