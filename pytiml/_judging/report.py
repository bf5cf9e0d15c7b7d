"""An evaluation as one HTML page, which holds its own pictures and runs no script."""

import base64
import io
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.shape import Array
from pytiml._base.tables import Row, spell_cell
from pytiml._files.atomic import replacing
from pytiml._training.metrics import Figures

from . import charts, tables
from .examinations import Examination
from .verdicts import Verdict, names_of

TITLES = {
    "auroc": "AUROC",
    "pixel_auroc": "AUROC of pixels",
    "map50": "mAP at 0.5",
    "map": "mAP",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "mean_iou": "Mean IoU",
    "roc_auc": "ROC AUC",
    "mae": "Mean absolute error",
    "r2": "R²",
    "loss": "Loss",
}
LOSSES = {"loss": "training", "val_loss": "validation"}
SHARES = {
    "val_accuracy": "accuracy",
    "val_balanced_accuracy": "balanced accuracy",
    "val_mean_iou": "mean IoU",
    "val_map50": "mAP at 0.5",
    "val_map": "mAP",
}
MOST_MISTAKES, CLOSE_CALLS = 24, 6


def write_report(path: Path, examined: Examination, warnings: Sequence[str], is_held_out: bool) -> None:
    net, figures, formats = examined.net, examined.figures, tables.FORMATS | tables.FURTHER_FORMATS
    unit = tables.unit_of(net)
    held_out = f"{'pictures' if unit == 'images' else unit} that the model held out in training"
    subject = f"{len(examined.batches):,} {held_out if is_held_out else unit}"
    cards = (
        f"<div><dt>{title}</dt><dd>{figures[name]:{formats[name]}}</dd></div>"
        for name, title in TITLES.items()
        if name in figures
    )
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n<title>Evaluation</title>',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<style>{files(__package__).joinpath('report.css').read_text('utf-8')}</style>",
        f"<h1>Evaluation</h1><p>On {subject}.</p>",
        *(f'<p class="warning">Warning: {escape(each)}.</p>' for each in warnings[is_held_out:]),
        f'<dl class="row">{"".join(cards)}</dl>',
        f'<div class="row">{"".join(_tables(net, figures))}</div>',
        _section("Curves", "", [*_learning_curves(net), *examined.curves()]),
        _mistakes(examined),
        "</html>\n",
    ]
    with replacing(path) as file:
        file.write("\n".join(parts).encode(errors="backslashreplace"))


def _section(title: str, remark: str, figures: list[str]) -> str:
    remark = f"<p>{remark}</p>" if remark else ""
    return f'<h2>{title}</h2>{remark}<div class="row">{"".join(figures)}</div>' if figures else ""


def _tables(net: CNN, figures: Figures) -> Iterator[str]:
    if "support" in figures:
        header, rows, remark = tables.rows_by_class(net, figures)
        yield _table(f"By class{f': {remark}' * bool(remark)}", header, rows)
    if "mae_by_value" in figures:
        yield _table("By value", *tables.rows_by_value(net, figures))
    if "flagged" in figures:
        yield _table("By kind", *tables.rows_by_kind(figures))
    if "confusion" in figures:
        names, confusion = tables.confusion_names(net, figures), figures["confusion"]
        if len(names) <= tables.WIDEST_MATRIX:
            rows = [(name, *row) for name, row in zip(names, confusion.tolist(), strict=True)]
            shades = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
            yield _table("Confusion matrix", ("truth ↓ predicted →", *names), rows, shades)
        else:
            rows = tables.commonest_confusions(names, confusion)
            yield _table("The commonest confusions", ("truth", "taken for", "times"), rows)


def _table(title: str, header: Row, rows: Sequence[Row], shades: Array | None = None) -> str:
    """With `shades`, the diagonal is green and the rest is red."""

    def cell(row: int, column: int, value: object) -> str:
        text = escape(spell_cell(value))
        if shades is None or not shades[row, column]:
            return f"<td>{text}</td>"
        colour, opacity = "0,158,115" if row == column else "213,60,40", 0.12 + 0.5 * shades[row, column]
        return f'<td style="background:rgba({colour},{opacity:.2f})">{text}</td>'

    head = "".join(f"<th>{escape(str(each))}</th>" for each in header)
    body = "".join(
        f"<tr><th>{escape(str(name))}</th>{''.join(cell(number, *each) for each in enumerate(values))}</tr>"
        for number, (name, *values) in enumerate(rows)
    )
    return f"<section><h2>{title}</h2><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></section>"


def _learning_curves(net: CNN) -> Iterator[str]:
    history = net._options.provenance.history if net._options.provenance else []
    if lines := charts.history_lines(history, LOSSES):
        yield charts.chart("Loss while training", "epoch", lines)
    if lines := charts.history_lines(history, SHARES):
        yield charts.chart("Validation while training", "epoch", lines, top=1)


def _mistakes(examined: Examination) -> str:
    """If there is none, the images that came closest."""
    verdicts, names = examined.verdicts, names_of(examined.batches)
    errors = np.nan_to_num([each.error for each in verdicts], nan=np.inf)
    order = np.argsort(-errors, kind="stable")[: min(np.count_nonzero(errors), MOST_MISTAKES)]
    title, remark = "The worst mistakes", f"{len(order)} of {np.count_nonzero(errors):,}."
    if not len(order):
        doubts = np.array([each.doubt for each in verdicts])
        order = np.argsort(-doubts, kind="stable")[: min(np.isfinite(doubts).sum(), CLOSE_CALLS)]
        title, remark = "The closest calls", "There is no mistake. The model was least sure of these."
    figures = [
        f"<figure>{''.join(map(_embedded, examined.illustrations(index)))}<figcaption>{_caption(verdicts[index])}"
        f"<br>{'' if examined.paths else 'image '}{escape(names[index])}</figcaption></figure>"
        for index in order.tolist()
    ]
    return _section(title, f"{remark} {examined.legend}", figures)


def _caption(verdict: Verdict) -> str:
    cells = {name: escape(value) if isinstance(value, str) else value for name, value in verdict.cells.items()}
    if "probability of truth" in cells:
        taken = "rightly" if cells["correct"] else f"taken for <b>{cells['predicted']}</b>"
        return f"<b>{cells['truth']}</b>, {taken} at {cells['probability']:.0%}"
    return ", ".join(
        f"{name} <b>{value if isinstance(value, str) else f'{value:.4g}'}</b>"
        for name, value in cells.items()
        if name != "correct"
    )


def _embedded(image: Any) -> str:
    if isinstance(image, np.ndarray):
        return charts.trace(image)
    image.save(encoded := io.BytesIO(), "JPEG", quality=85)
    return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}">'
