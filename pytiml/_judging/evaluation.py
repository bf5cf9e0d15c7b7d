"""How well a network does on labelled data."""

import os
from pathlib import Path
from typing import Any
from warnings import warn as give_warning

import numpy as np

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.errors import about
from pytiml._base.shape import Array
from pytiml._data.account import spell_some
from pytiml._data.boxes.dataset import Scenes
from pytiml._data.dataset import Arrays, Dataset
from pytiml._data.inspected import Inspected
from pytiml._data.sources import read_split
from pytiml._data.tables import is_table_of_results
from pytiml._files.atomic import check_writable, real_path
from pytiml._model.provenance import digests_in
from pytiml._model.tasks import Anomalies
from pytiml._model.tasks.boxes import Boxes
from pytiml._training.batches import Batches
from pytiml._training.metrics import Figures
from pytiml._training.remembering import digest

from .examinations import Examination
from .examinations.anomalies import OfAnomalies
from .examinations.boxes import OfBoxes
from .examinations.by_loss import ByLoss
from .reading import path_in, split_to_judge, splits_for
from .tables import class_names, unit_of
from .verdicts import write_csv

File = str | os.PathLike[str]


def evaluate(
    net: CNN,
    data: Any,
    *,
    split: str | None = None,
    report: File | None = None,
    csv: File | None = None,
    warn: bool = False,
) -> dict[str, Any]:
    """Returns the mean `loss` on a data set, and the figures that go with the network's job.

    `data` is what `fit` takes, or the path of a data set, which is then read as `pytiml eval` reads it: its `split`,
    or else the first of "test", "validation" and "train" that it has.

    For classes, those are `accuracy`, `balanced_accuracy`, `roc_auc` and the `confusion` matrix [truth, guess], and
    lists in class order of `precision`, `recall`, `f1`, `iou` and `support`. Where there is a class per pixel, they
    count pixels, and `mean_iou` averages over the classes that occur in the labels or the guesses. Ignored labels
    count nowhere. For regression, they are `mae` and `r2`. A detector gets `map50` and `map`, and a model of
    anomalies `auroc` and `pixel_auroc`.

    On pictures that the network was trained on, `held_out` has the same figures for those that it was not.
    With `warn`, that gives a warning, and so does a class that is never predicted. `report` names an HTML page to
    write, with the worst mistakes, and `csv` a table of each image's result.
    """
    checks.checked("net", net, checks.instance(CNN, "a CNN"))
    checks.checked("warn", warn, checks.flag)
    if path := path_in(data, split):
        present = splits_for(net, path)
        data = read_split(path, present, split or split_to_judge(present))
    figures, warnings = judge(net, data, report, csv)
    for warning in warnings if warn else ():
        give_warning(warning, stacklevel=2)
    return figures


def judge(net: CNN, data: Any, report: File | None, csv: File | None) -> tuple[Figures, list[str]]:
    """The figures, and what makes them misleading."""
    files = _checked_files(report=report, csv=csv)
    whole = shown = examination_of(net, data, bool(files))
    batches, examine = whole.batches, type(whole)
    figures, warnings, is_held_out = dict(whole.figures), [], _held_out(batches)
    files_hold = "pictures" if unit_of(net) == "images" else "recordings"
    seen = f"these figures include {files_hold} that the model was trained on"
    if is_held_out is not None and is_held_out.any():
        shown = examine(batches.part(np.flatnonzero(is_held_out)), bool(files))
        figures["held_out"] = {"images": len(shown.batches)} | shown.figures
        warnings.append(f"{seen}; go by the {len(shown.batches):,} that it held out")
    elif is_held_out is not None:
        warnings.append(f"{seen}, and none that it held out")
    warnings += whole.warnings() + _never_predicted(net, figures, shown.figures)
    if "csv" in files:
        write_csv(files["csv"], batches, whole.verdicts, is_held_out)
    if "report" in files:
        from .report import write_report  # here, as few calls need it

        write_report(files["report"], shown, warnings, is_held_out=shown is not whole)
    return figures, warnings


def examination_of(net: CNN, data: Any, with_verdicts: bool) -> Examination:
    if isinstance(net.task, Anomalies):
        with about("data"):
            parts = Inspected.of(data)
        return OfAnomalies(Batches("data", parts, net), with_verdicts)
    if isinstance(net.task, Boxes) and isinstance(data, Dataset) and not isinstance(data, Scenes | Arrays):
        raise ValueError("data: it has no boxes, but the model is a detector")
    return (OfBoxes if isinstance(data, Scenes) else ByLoss)(Batches("data", data, net), with_verdicts)


def _checked_files(**given: File | None) -> dict[str, Path]:
    """A slip of the hand must not turn a model or a picture into a page."""
    files = {name: Path(checks.checked(name, path, checks.path)) for name, path in given.items() if path is not None}
    for name, path in files.items():
        check_writable(path)
        endings = (".html", ".htm") if name == "report" else (".csv",)
        if path.is_file() and path.stat().st_size and path.suffix.lower() not in endings:
            raise ValueError(f"{path} exists and does not end in {endings[0]}, so the {name} does not replace it")
        if name == "csv" and path.is_file() and path.stat().st_size and not is_table_of_results(path):
            raise ValueError(f"{path} is another table, perhaps of labels, so the results do not replace it")
    if len(set(map(real_path, files.values()))) < len(files):
        raise ValueError(f"{files['csv']} is named for two outputs, which need a file each")
    return files


def _held_out(batches: Batches) -> Array | None:
    """Whether each picture was, if the network was trained on some of the others."""
    if not ((provenance := batches.net._options.provenance) and provenance.trained_on and (paths := batches.paths)):
        return None
    by_path = {path: digest(path) for path in set(paths)}
    digests, held, trained = (
        [by_path[path] for path in paths],
        digests_in(provenance.held_out),
        digests_in(provenance.trained_on),
    )
    return None if trained.isdisjoint(digests) else np.array([each in held for each in digests])


def _never_predicted(net: CNN, *parts: Figures) -> list[str]:
    """Of the classes that occur."""
    for figures, where in zip(parts, ("", " among the held-out pictures"), strict=True):
        if "support" in figures:
            counts = zip(class_names(net, figures), figures["support"], figures["predicted"], strict=True)
            if missed := [name for name, truths, guesses in counts if truths and not guesses]:
                return [f"{spell_some(missed)} {'are' if missed[1:] else 'is'} never predicted{where}"]
    return []
