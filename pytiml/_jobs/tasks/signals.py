"""What differs for signals, whichever the task: the window, the pace, and sliding along a recording."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.checks import given, real_array
from pytiml._base.errors import FormatError, about
from pytiml._base.shape import Array
from pytiml._data import scale
from pytiml._data.augment import Augment
from pytiml._data.dataset import Dataset, Pictures
from pytiml._data.signals import recording, rows
from pytiml._data.signals.dataset import Recordings, signal_shape
from pytiml._data.signals.layouts import FEWEST_SAMPLES
from pytiml._data.tables import is_table
from pytiml._data.tables.numbers import read_sheet
from pytiml._layers.norm import Normalize
from pytiml._model.graph import Graph
from pytiml._model.preprocess import Preprocess
from pytiml._zoo.architectures import ARCHITECTURES, SPEECH_RATE

from .. import settings
from ..sources import Source, from_scratch

if TYPE_CHECKING:
    from ..choices import Choices
    from ..predicting import Predictor

WHOLE_SECONDS, WHOLE_ROWS = 2, 512  # a recording up to this length is one example
WINDOW_ROWS = 256  # for longer ones; of sound, a second
PACES = {
    "fcn": settings.SetPace.of(1e-3, updates=1200, batch=16, most_epochs=400),
    "ds_cnn": settings.SetPace.of(5e-3, updates=1500, batch=32, monitor="val_loss", most_epochs=400),
}


def shaped(source: Source, data: Dataset, choices: "Choices") -> Source:
    """A ready-made network follows the data's channels, rate and length."""
    own = source.options.get("preprocess") or Preprocess()
    if isinstance(data, Pictures):
        raise ValueError(f"it has pictures, but the model takes signals of the shape {source.graph.input}")
    if not (name := source.architecture):
        changes = given(rate=choices.rate, label_column=choices.label_column)
        return replace(source, options=source.options | {"preprocess": replace(own, **changes)}) if changes else source
    rate = choices.rate
    if isinstance(data, Recordings):
        rate = rate or (data._rate and min(data._rate, SPEECH_RATE if name == "ds_cnn" else data._rate))
        first = data._x[0]
        channels = 1 if first.rate and name == "ds_cnn" else len(first.samples)
        preprocess, signals = Preprocess(rate=rate, columns=first.columns), []
        for each in data._x[scale.sample(len(data))]:
            with about(each.path):
                signals.append(each.converted(channels, preprocess).samples)
        length = _window([each.shape[1] for each in signals], rate if first.rate else None)
    else:
        signals = list(_channels_first(data._x[scale.sample(len(data))]))
        channels, length = signals[0].shape
    length = choices.spec.size[0] if choices.spec.size else length
    layers = ARCHITECTURES[name].layers(2, length, rate or SPEECH_RATE)
    values = np.concatenate(signals, axis=1, dtype=float)
    means, spreads = values.mean(axis=1), values.std(axis=1)
    if not np.isfinite(spreads).all():
        raise ValueError("it has samples that are not finite")
    spreads = np.where(spreads > 0, spreads, 1) * (1 if name == "fcn" else 10)  # sound is about a tenth of full scale
    graph = Graph([Normalize(means.tolist(), spreads.tolist()), *layers], (channels, length))
    known = given(rate=rate, label_column=choices.label_column)
    return from_scratch(name, graph, {"preprocess": Preprocess(**known)} if known else {})


def _window(lengths: list[int], rate: int | None) -> int:
    """The longest recording, if nearly all are short."""
    short = [length for length in lengths if length <= (WHOLE_SECONDS * rate if rate else WHOLE_ROWS)]
    return max(short) if len(short) >= 0.9 * len(lengths) else rate or WINDOW_ROWS


def _channels_first(x: Array) -> Array:
    sizes = [size for size in x.shape[1:] if size > 1]
    if not 1 <= len(sizes) <= 2:
        raise ValueError(f"its examples have the shape {x.shape[1:]}, but the model takes (channels, samples)")
    x = x.reshape(len(x), -1, sizes[-1])
    return x.transpose(0, 2, 1) if x.shape[1] > x.shape[2] else x


def pace(source: Source, data: Dataset) -> settings.Pace | None:
    return PACES.get(source.architecture or "")


def augment(source: Source) -> Augment | None:
    """A word may come at any moment, loudly or softly. Of a sensor, pytiml cannot know what may vary."""
    if source.architecture != "ds_cnn":
        return None
    return Augment(shift=source.graph.input.cols // 10, gain=0.5, noise=0.005, mask_time=0.1, mask_band=0.1)


def answers(predictor: "Predictor", source: Any) -> Iterator[dict[str, Any]]:
    """One for a recording, or one for each row of a table or an array of examples."""
    net, (channels, length) = predictor.net, signal_shape(predictor.net)
    found = _read(net, source, predictor.rate)
    if not isinstance(found, recording.Recording):
        for first in range(0, len(found), 256):
            for row, output in enumerate(predictor.first_outputs(found[first : first + 256]), first + 1):
                yield {"row": row} | predictor.steps.read(predictor, [output])
        return
    try:
        found = found.converted(channels, net.preprocess)
    except FormatError as error:
        raise FormatError(f"{found.path or 'the array'}: {error}") from None
    starts, most = found.starts(length, predictor.hop or max(length // 4, 1)), max((1 << 22) // (channels * length), 1)
    parts = (found.windows(starts[first : first + most], length) for first in range(0, len(starts), most))
    outputs = np.concatenate(list(map(predictor.first_outputs, parts)))
    result = predictor.steps.of_windows(predictor, outputs)
    if len(starts) > 1:
        unit = found.rate or 1
        spans = ({"start": start / unit, "end": (start + length) / unit} for start in starts.tolist())
        result["unit"] = "seconds" if found.rate else "samples"
        result["windows"] = [
            span | predictor.steps.read(predictor, [each]) for span, each in zip(spans, outputs, strict=True)
        ]
    yield result


def _read(net: CNN, source: Any, rate: int | None) -> recording.Recording | Array:
    path, (channels, length) = source if isinstance(source, Path) else None, signal_shape(net)
    if path and is_table(path):
        sheet, titles = read_sheet(path), net.preprocess.columns if net.preprocess else None
        values = [place for place, title in enumerate(sheet.header.cells) if title in (net.classes or ()) and net.task]
        extra = sheet.width - len({*sheet.counters(), *values}) - length
        if not (channels == 1 < length and extra in (0, 1)):
            are_rows = min(length + extra, 3 * len(sheet.rows)) >= FEWEST_SAMPLES
            if channels == 1 and are_rows and len(titles or ()) != 1:
                raise FormatError(f"{path}: its rows have {length + extra:,} numbers, but the model takes {length:,}")
            return recording.of_sheet(sheet)
        wanted = net.preprocess.label_column if net.preprocess else None
        if extra and net.task and net.classes and not sheet.labels():
            raise FormatError(
                f"{path}: its rows have one number more than the model takes; leave out the value to predict"
            )
        labels = rows.label_columns(sheet, wanted, bool(net.task)) if extra else ()
        return rows.examples(sheet, [*values, *labels], net.preprocess)
    if path and path.suffix.lower() != ".npy":
        return recording.read(path)
    array = recording.read_array(path) if path else real_array("a recording", source)
    is_batch = array.shape[1:] == (channels, length) or (
        channels == 1 and array.shape[1:] == (length,) and len(array) > 1
    )
    if is_batch and array.dtype.kind in "iuf":
        return array.reshape(-1, channels, length)
    if rate and array.dtype == np.int16:  # sound as a microphone gives it
        array = array / 32768
    return recording.of_array(array, path, rate, channels)


def spell_windows(result: dict[str, Any]) -> list[str]:
    """Neighbours of one class are joined."""
    lines, unit = [], " s" if result["unit"] == "seconds" else ""
    by_class = groupby(result["windows"], lambda window: window["top"][0]["class"] if "top" in window else id(window))
    for name, run in ((name, list(run)) for name, run in by_class):
        span = f"{run[0]['start']:.{2 if unit else 0}f} to {run[-1]['end']:.{2 if unit else 0}f}{unit}"
        if "top" in run[0]:
            surest = max(each["top"][0].get("probability", each["top"][0].get("share")) for each in run)
            lines.append(f"{span}: {surest:6.1%}  {name}")
        else:
            lines.append(f"{span}: {'  '.join(f'{value:.6g}' for value in run[0]['values'])}")
    return lines
