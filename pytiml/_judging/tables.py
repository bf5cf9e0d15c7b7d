"""The figures of an evaluation as text."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.tables import Row, table
from pytiml._training.metrics import Figures

FORMATS = {"loss": ".4f", "accuracy": ".2%", "mean_iou": ".2%"} | dict.fromkeys(
    ("auroc", "pixel_auroc", "map50", "map"), ".4f"
)
FURTHER_FORMATS = {"balanced_accuracy": ".2%", "roc_auc": ".4f", "mae": ".4g", "r2": ".4f", "threshold": ".4g"}
COLUMNS = {"precision": "precision", "recall": "recall", "f1": "F1", "iou": "IoU", "roc_auc_by_class": "ROC AUC"}
COLUMNS |= {"ap50": "AP at 0.5", "ap": "AP"}
MOST_ROWS, MOST_CONFUSIONS = 40, 10
WIDEST_MATRIX = 20  # classes; of more, only the commonest confusions are listed


def spell_figures(figures: Mapping[str, Any], formats: Mapping[str, str] = FORMATS) -> str:
    return "  ".join(
        f"{name} {value:{formats[name.removeprefix('val_')]}}"
        for name, value in figures.items()
        if name.removeprefix("val_") in formats
    )


def unit_of(net: CNN) -> str:
    return "examples" if net._graph.input.axes == 1 else "images"


def class_names(net: CNN, figures: Figures) -> list[str]:
    count, names = len(figures["support"]), net.classes
    if "flagged" in figures:
        return ["good", "anomalous"]
    if net._scores.shape.channels == 1 and count == 2:
        return [f"not {names[0]}", names[0]] if names else ["no", "yes"]
    return names or [f"class {number}" for number in range(count)]


def rows_by_class(net: CNN, figures: Figures) -> tuple[Row, list[Row], str]:
    """The header, the rows, and a remark. Of very many classes, only the worst are shown."""
    names, per_pixel = class_names(net, figures), "mean_iou" in figures
    columns = {key: title for key, title in COLUMNS.items() if key in figures and (per_pixel or key != "iou")}
    shown, remark = list(range(len(names))), ""
    if len(shown) > MOST_ROWS:
        occurring = [number for number in shown if figures["support"][number] or figures["predicted"][number]]
        shown = sorted(occurring, key=figures["f1"].__getitem__)[:MOST_ROWS]
        remark = f"the worst {len(shown)} of {len(names):,} classes"
    rows: list[Row] = [
        (names[number], figures["support"][number], *(_cell(key, figures, number) for key in columns))
        for number in shown
    ]
    counted = "pixels" if per_pixel else "boxes" if "ap" in figures else unit_of(net)
    return ("class", counted, *columns.values()), rows, remark


def rows_by_kind(figures: Figures) -> tuple[Row, list[Row]]:
    return ("kind", "flagged"), [(name, f"{share:.1%}".rjust(7)) for name, share in figures["flagged"].items()]


def rows_by_value(net: CNN, figures: Figures) -> tuple[Row, list[Row]]:
    columns = {name: figures[f"{name}_by_value"] for name in ("mae", "r2") if name in figures}
    names = net.classes or [f"value {number}" for number in range(len(columns["mae"]))]
    rows: list[Row] = list(zip(names, *columns.values(), strict=True))
    return ("value", *columns), rows[:MOST_ROWS]


def _cell(key: str, figures: Figures, number: int) -> str:
    value, truths, guesses = (figures[name][number] for name in (key, "support", "predicted"))
    is_undefined = math.isnan(value) or not {"precision": guesses, "f1": truths + guesses, "iou": truths + guesses}.get(
        key, truths
    )
    return "–" if is_undefined else f"{value:.3f}" if key in ("roc_auc_by_class", "ap50", "ap") else f"{value:.1%}"


def confusion_names(net: CNN, figures: Figures) -> list[str]:
    """Channels that each stand alone are counted together."""
    names = class_names(net, figures)
    is_by_class = len(names) == len(figures["confusion"]) and figures["confusion"].sum(1).tolist() == figures["support"]
    return names if is_by_class else ["no", "yes"]


def commonest_confusions(names: list[str], confusion: Any) -> list[Row]:
    truths, guesses = np.nonzero(confusion)
    truths, guesses = truths[truths != guesses], guesses[truths != guesses]
    order = np.argsort(-confusion[truths, guesses], kind="stable")[:MOST_CONFUSIONS]
    return [(names[truths[i]], names[guesses[i]], int(confusion[truths[i], guesses[i]])) for i in order]


def spell_details(net: CNN, figures: Figures) -> str:
    """All that the summary line leaves out."""
    parts = [spell_figures(figures, FURTHER_FORMATS)]
    if "support" in figures:
        header, rows, remark = rows_by_class(net, figures)
        titles = (*header[:2], *(str(title).rjust(7) for title in header[2:]))
        aligned = [
            (*row[:2], *(str(cell).rjust(len(str(title))) for cell, title in zip(row[2:], titles[2:], strict=True)))
            for row in rows
        ]
        parts.append(f"{table(titles, aligned)}\n{remark}".rstrip())
    if "mae_by_value" in figures:
        parts.append(table(*rows_by_value(net, figures)))
    if "flagged" in figures:
        parts.append(table(*rows_by_kind(figures)))
    elif "confusion" in figures:
        names, confusion = confusion_names(net, figures), figures["confusion"]
        if len(names) <= WIDEST_MATRIX:
            is_narrow = sum(map(len, names)) + 2 * len(names) <= 90
            heads = names if is_narrow else [f"({number})" for number in range(len(names))]
            labels = names if is_narrow else [f"{head} {name}" for head, name in zip(heads, names, strict=True)]
            rows = [(label, *row) for label, row in zip(labels, confusion.tolist(), strict=True)]
            parts.append(table(("truth \\ predicted", *heads), rows))
        elif rows := commonest_confusions(names, confusion):
            parts.append(table(("truth", "taken for", "times"), rows))
    return "\n\n".join(filter(None, parts))
