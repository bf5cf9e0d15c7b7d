"""`quantize`, and the steps that it takes."""

import warnings
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.errors import unknown
from pytiml._base.records import replace
from pytiml._judging.reading import path_in
from pytiml._layers.int8.description import Int8
from pytiml._layers.norm import Normalize
from pytiml._model.options import FOR_INFERENCE, Options
from pytiml._model.tasks import Anomalies, Values

from . import anomalies, folding, reading
from .draft import Draft
from .equalizing import Equalizer
from .placement import Placement, products_of
from .rounding import round_weights
from .samples import Samples
from .sharing import Grids, site_of
from .statistics import Statistics


def quantize(
    net: CNN,
    samples: Any,
    *,
    keep: str | Sequence[str] = (),
    max_drop: float | None = None,
    split: str | None = None,
    **options: Any,
) -> CNN:
    """Returns a network that computes in int8, and takes and gives the same arrays. `net` stays as it is.

    `samples` are typical inputs: what `predict` takes, a pair (x, y), a data set, or any iterable of batches.
    A path is read as `pytiml quantize` reads it, needs no labels, and may have a `split`.

    `keep` has names or globs of layers that stay in float. With `max_drop`, more of them do, the worst first, until the
    accuracy on the samples is at most that much below the float network's: 0.005 is half a point. The other options
    are those of `CNN`.
    """
    checks.checked("net", net, checks.instance(CNN, "a CNN"))
    kept = _matches(keep, list(net))
    if done := [name for name in net if name in kept and "weight_scale" in net._graph.nodes[name].uses]:
        raise ValueError(f"keep: {done[0]} is in int8 already; start from the float model")
    if isinstance(net.task, Values) and isinstance(units := net._scores.layer, Normalize) and not units.int8:
        kept.add(net._scores.name)  # folded into the head, the units would upset the rate at which that trains
    if max_drop is not None:
        wording = "a fraction from 0 to below 1, such as 0.005 for half a point"
        checks.checked("max_drop", max_drop, checks.number(wording, lambda drop: 0 <= drop < 1))
    built_with = _options(net, options)
    if built_with.max_input_shape not in (None, net._options.max_input_shape):  # so that it takes samples of any size
        net = CNN._filled(net._graph, replace(built_with, memory_budget=None), net._graph.params, net._fill)
    if path := path_in(samples, split):
        notes: list[str] = []
        samples = reading.read(net, path, [reading.calibration_splits(split, max_drop)], note=notes.append)[0].data
        if notes and max_drop is not None:  # nothing else looks at labels
            warnings.warn(notes[0], stacklevel=2)
    data = Samples(samples, net)
    batches = data.calibration()
    data.warn_of_scale(batches)
    calibration = anomalies.with_blots(net, batches) if isinstance(net.task, Anomalies) else batches
    statistics = Statistics(net, calibration, data.batch_size, built_with.threads)

    def drafted(kept: Collection[str]) -> Draft:
        draft = Draft(net, built_with.outputs_of(net._graph), kept)
        draft.threads = built_with.threads
        _convert(draft, statistics)
        return draft

    if max_drop is None:
        small = drafted(kept).built(built_with)
    else:
        from .judging.tolerance import within

        small = within(max_drop, net, data, statistics.batches, drafted, kept, built_with).built(built_with)
    if isinstance(task := small.task, Anomalies) and task == net.task:
        small._remember(task=anomalies.with_rounding(task, net, small, batches))
    return small


def _convert(draft: Draft, statistics: Statistics) -> None:
    products = products_of(draft)
    folding.fold(draft, products, {*draft.graph.nodes} - {*draft.kept})
    folding.freeze_batch_norms(draft, products)
    int8 = _grids(draft, statistics, products, ())
    equalizer = Equalizer(draft, statistics, int8)
    if equalized := {name: found for name in products if (found := equalizer.gains_for(name))}:
        int8 = _grids(draft, statistics, products, equalized)
    draft.int8 |= int8 | {name: Int8(grid, int8[name].output, True) for name, (_, grid) in equalized.items()}
    for name in products:
        inputs = statistics.distributions[site_of(draft, draft.graph.nodes[name].sources[0], name)]
        round_weights(draft, name, inputs, equalized[name][0] if name in equalized else None)


def _grids(draft: Draft, statistics: Statistics, products: list[str], equalized: Collection[str]) -> dict[str, Int8]:
    grids = Grids(draft, products, Placement(draft, products, equalized))
    statistics.measure(grids.sites)
    return grids.choose(statistics)


def _matches(keep: object, names: list[str]) -> set[str]:
    if isinstance(keep, set | frozenset):
        keep = list(keep)
    if keep is None or (isinstance(keep, tuple | list) and not keep):
        return set()
    patterns = checks.checked("keep", keep, checks.one_or_several(checks.text))
    matches: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (found := [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]):
            raise ValueError(f"keep: {unknown('layer or glob', pattern, names)}")
        matches.update(found)
    return matches


def _options(net: CNN, given: dict[str, Any]) -> Options:
    """Those of the network that concern predicting, with the given ones on top."""
    predicting = FOR_INFERENCE | {"level": None, "input_grad": False, "dtype": "float32", "precision": None}
    if provenance := net._options.provenance:
        predicting["provenance"] = replace(provenance, exemplars=None)  # they are of the float layers
    own = Options.parse(net._options.as_dict() | predicting | {"max_input_shape": net._options.max_input_shape})
    options = own.inherited(given, net._graph, net._graph, has_new_layers=False)
    if (other := options.precision or options.dtype) != "float32":
        raise ValueError(f"{other} was asked for, but the floats of a network in int8 are float32")
    options.outputs_of(net._graph)
    return options
