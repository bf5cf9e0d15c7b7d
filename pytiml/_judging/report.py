"""An evaluation as one HTML page, which holds its own pictures and runs no script."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.shape import Array
from pytiml._base.tables import Row
from pytiml._files import pictures
from pytiml._files.atomic import replacing
from pytiml._model.picture_input import takes_channels_last
from pytiml._runtime.bundle import arrays_of
from pytiml._training.batches import Batches
from pytiml._training.metrics import Figures, OneOfSeveral, YesOrNo, area_under

from . import charts, painting, tables
from .explaining import Explainer
from .verdicts import Verdict, Verdicts, decisions, names_of

TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "mean_iou": "Mean IoU",
    "roc_auc": "ROC AUC",
    "mae": "Mean absolute error",
    "r2": "R²",
    "loss": "Loss",
}
LOSSES = {"loss": "training", "val_loss": "validation"}
SHARES = {"val_accuracy": "accuracy", "val_balanced_accuracy": "balanced accuracy", "val_mean_iou": "mean IoU"}
MOST_MISTAKES, CLOSE_CALLS = 24, 6
THUMBNAIL = 320  # pixels


def write_report(
    path: Path, batches: Batches, figures: Figures, verdicts: Verdicts, warnings: Sequence[str], is_held_out: bool
) -> None:
    net, formats = batches.net, tables.FORMATS | tables.FURTHER_FORMATS
    subject = f"{len(batches):,} {'pictures that the model held out in training' if is_held_out else 'images'}"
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
        _section("Curves", "", list(_curves(net, figures, verdicts))),
        _mistakes(batches, verdicts),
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
        text = f"{value:,}" if isinstance(value, int) else escape(str(value))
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


def _curves(net: CNN, figures: Figures, verdicts: Verdicts) -> Iterator[str]:
    history = net._options.provenance.history if net._options.provenance else []
    if lines := charts.history_lines(history, LOSSES):
        yield charts.chart("Loss while training", "epoch", lines)
    if lines := charts.history_lines(history, SHARES):
        yield charts.chart("Validation while training", "epoch", lines, top=1)
    if isinstance(verdicts.metrics, OneOfSeveral | YesOrNo) and "roc_auc" in figures:
        names = tables.class_names(net, figures)
        curves = {number: each for number, each in enumerate(verdicts.metrics.ranking.curves()) if each}
        shown = sorted(sorted(curves, key=lambda number: area_under(curves[number]))[: len(charts.COLOURS)])
        title = "ROC: the share found" + f", for the worst {len(shown)} classes" * (len(shown) < len(curves))
        if shown:
            yield charts.chart(title, "share of false alarms", [(names[each], *curves[each]) for each in shown], top=1)


def _mistakes(batches: Batches, verdicts: Verdicts) -> str:
    """If there is none, the images that came closest."""
    errors = np.nan_to_num([each.error for each in verdicts.all], nan=np.inf)
    order = np.argsort(-errors, kind="stable")[: min(np.count_nonzero(errors), MOST_MISTAKES)]
    title, remark = "The worst mistakes", f"{len(order)} of {np.count_nonzero(errors):,}."
    if not len(order):
        chances = [each.cells.get("probability of truth", np.inf) for each in verdicts.all]
        order = np.argsort(chances, kind="stable")[: min(np.isfinite(chances).sum(), CLOSE_CALLS)]
        title, remark = "The closest calls", "There is no mistake. The model was least sure of these."
    painter, names = _Painter(batches, verdicts), names_of(batches)
    figures = [
        f"<figure>{''.join(map(_embedded, painter.pictures(index)))}<figcaption>{_caption(verdicts.all[index])}"
        f"<br>{'' if batches.paths else 'image '}{escape(names[index])}</figcaption></figure>"
        for index in order.tolist()
    ]
    return _section(title, f"{remark} {painter.legend}", figures)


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


class _Painter:
    """An image, and beside it what spoke for the guess, or which of its pixels are wrong."""

    def __init__(self, batches: Batches, verdicts: Verdicts) -> None:
        self.batches, self.verdicts, self.net, self.paths = batches, verdicts, batches.net, batches.paths
        self.explainer, self.legend, self.has_pictures = None, "", False
        with suppress(ValueError):  # it takes no pictures, or has no map to explain
            self.has_pictures = bool(self.net._framing())
            if getattr(verdicts.metrics, "per_pixel", False):
                self.legend = "Wrong pixels are bright."
            elif isinstance(verdicts.metrics, OneOfSeveral | YesOrNo):
                self.explainer, self.legend = Explainer(self.net), "What spoke for the model's answer is bright."

    def pictures(self, index: int) -> list[Any]:
        if not self.has_pictures:
            return []
        ((x, y),) = self.batches.stream([np.array([index])])
        x, metrics, heat = arrays_of(x)[0], self.verdicts.metrics, None
        if self.explainer:
            heat = self.explainer.heat(x[0], self.verdicts.all[index].guess)
        elif isinstance(metrics, OneOfSeveral | YesOrNo) and metrics.per_pixel and self.net._scores.shape.axes == 2:
            outputs = self.net.predict(x)
            truth, guess = decisions(metrics, outputs[0] if self.net._as_tuple else outputs, arrays_of(y)[0])
            heat = ((truth != guess) & (truth >= 0)).reshape(-1, *truth.shape[-2:]).any(axis=0)
        if self.paths:
            image = painting.shown(self.net, self.paths[index], THUMBNAIL)
            return [image] if heat is None else [image, painting.heat_on_picture(self.net, image, heat)]
        image = self._as_picture(x[0])
        if heat is None:
            return [image]
        return [image, painting.heated(image, pictures.pillow().fromarray(painting.as_bytes(heat)).resize(image.size))]

    def _as_picture(self, x: Array) -> Any:
        values = x if takes_channels_last(self.net._graph) else x.transpose(1, 2, 0)
        if values.dtype != np.uint8:
            values = np.nan_to_num(values.astype(np.float32))
            values = painting.as_bytes((values - values.min()) / (np.ptp(values) or 1))
        image = pictures.as_image(np.ascontiguousarray(values[..., :3])).convert("RGB")
        return pictures.pillow("ImageOps").contain(image, (THUMBNAIL, THUMBNAIL), pictures.pillow().Resampling.NEAREST)


def _embedded(image: Any) -> str:
    image.save(encoded := io.BytesIO(), "JPEG", quality=85)
    return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}">'
