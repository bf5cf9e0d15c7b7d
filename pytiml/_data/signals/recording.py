"""One recording, and how it gets the rate, the channels and the length that a network takes."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pytiml._base.errors import FormatError, import_extra, unknown
from pytiml._base.shape import Array, ceil_div
from pytiml._machine.memory import require
from pytiml._model.preprocess import Preprocess

from .. import npz
from ..tables import is_number, is_table, titled
from ..tables.numbers import AMBIGUOUS_TITLE, Sheet, read_sheet

SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".aif", ".aiff", ".mp3")
MOST_SAMPLES, MOST_RATE = 1 << 30, 1 << 20  # of all channels together, and per second
MOST_RATIO, MOST_TERM = 256, 1 << 17  # of two rates, and of that fraction at its lowest, which sizes the filter
SINC_ZEROS, KAISER_BETA, CUTOFF = 32, 10, 0.95  # of the filter that converts rates; the last is a share of Nyquist
PERIODS = 1024  # of two rates' pattern, that are converted together and so stay in the cache


class Recording(NamedTuple):
    samples: Array  # as (channels, length), in float32
    rate: int | None = None  # per second, if its file says
    columns: Sequence[str] | None = None
    path: Path | None = None
    spare: Mapping[str, Array] = {}  # columns that seem to count the rows, but may be channels in other files

    def with_columns(self, titles: Collection[str]) -> "Recording":
        """With those of its spare columns that have one of the titles."""
        wanted = {title.casefold() for title in titles}
        if not (self.columns and (taken := [title for title in self.spare if title.casefold() in wanted])):
            return self
        samples = np.vstack([self.samples, *(self.spare[title] for title in taken)])
        return self._replace(samples=samples, columns=[*self.columns, *taken], spare={})

    def converted(self, channels: int, preprocess: Preprocess | None) -> "Recording":
        """With a network's channels and rate. Sound is mixed down or repeated, and columns are matched by title."""
        samples, wanted, rate = self.samples, preprocess and preprocess.columns, preprocess and preprocess.rate
        if wanted and self.columns and len(wanted) == channels:  # or else they are those of a table of examples
            whole = self.with_columns(wanted)
            places = {title.casefold(): place for place, title in enumerate(whole.columns or ())}
            if missing := [title for title in wanted if title.casefold() not in places]:
                raise FormatError(
                    f"the model needs a column that it lacks: {unknown('column', missing[0], self.columns)}"
                )
            samples = whole.samples[[places[title.casefold()] for title in wanted]]
        if self.rate and len(samples) != channels and 1 in (channels, len(samples)):
            samples = samples.mean(axis=0, keepdims=True).repeat(channels, axis=0)
        if len(samples) != channels:
            raise FormatError(
                f"it has {len(samples):,} channels of {samples.shape[1]:,} samples, but the model takes {channels:,}"
            )
        if rate and self.rate and rate != self.rate:
            samples = resampled(samples, self.rate, rate)
        return self._replace(samples=samples, rate=rate or self.rate)

    def starts(self, length: int, hop: int) -> Array:
        """Of windows that cover it evenly, at most a hop apart. A short recording lies in the middle of one."""
        room = self.samples.shape[1] - length
        if room < max(hop // 4, 1):
            return np.array([room // 2])
        return np.linspace(0, room, ceil_div(room, hop) + 1).round().astype(int)

    def windows(self, starts: Array, length: int) -> Array:
        """Beyond its ends, sound is silent and a sensor keeps its value."""
        samples, missing = self.samples, length - self.samples.shape[1]
        if missing > 0:
            ends = (-starts[0], missing + starts[0])
            return np.pad(samples, ((0, 0), ends), "constant" if self.rate else "edge")[None]
        return sliding_window_view(samples, length, axis=1).transpose(1, 0, 2)[starts]


def is_recording(path: Path) -> bool:
    return path.suffix.lower() in (*SOUND_SUFFIXES, ".npy") or is_table(path)


def read(path: Path) -> Recording:
    if is_table(path):
        return of_sheet(read_sheet(path))
    if path.suffix.lower() == ".npy":
        return of_array(read_array(path), path)
    return _sound(path)


def read_array(path: Path) -> Array:
    with npz.reading(path, "an array from numpy.save"):
        return np.asarray(np.lib.format.open_memmap(path, "r"))  # which checks its size before taking any memory


def of_array(array: Array, path: Path | None = None, rate: int | None = None, channels: int | None = None) -> Recording:
    """Its channels are the axis that has the network's number of them, or else the shorter one."""
    who = path or "the array"
    if array.ndim not in (1, 2) or not array.size or array.dtype.kind not in "iuf":
        raise FormatError(f"{who}: a recording has one or two axes of numbers, but this is {array.dtype} {array.shape}")
    _require_room(array.size, who)
    with np.errstate(over="ignore", invalid="ignore"):
        samples = np.array(array, np.float32, ndmin=2)
    is_turned = samples.shape[1] == channels if channels in samples.shape else samples.shape[1] < len(samples)
    if not np.isfinite(samples).all():
        raise FormatError(f"{who}: it has samples that are not finite")
    return Recording(samples.T if is_turned and len(samples) != channels else samples, rate, None, path)


def _require_room(samples: int, who: object) -> None:
    if samples > MOST_SAMPLES:
        raise FormatError(f"{who}: it declares {samples:,} samples, and a recording may have {MOST_SAMPLES:,} at most")
    require(9 * samples, str(who))


def of_sheet(sheet: Sheet) -> Recording:
    """A row for each moment, and a column for each channel. Columns of times and of labels are left out."""
    path, first = sheet.rows[0].table, sheet.rows[0]
    left_out = {*sheet.counters(may_be_shuffled=False), *sheet.labels()}
    if not sheet.header.cells and sheet.width > 1 and _starts_with_times(sheet):
        left_out = {0}
    if not (columns := [column for column in range(sheet.width) if column not in left_out]):
        raise FormatError(f"{first}: it has no column besides those of times and labels")
    samples = sheet.numbers(columns).astype(np.float32)
    if len(samples) == 1:
        return Recording(samples, path=path)
    spare = {}
    for column in left_out.intersection(titled(sheet.header, AMBIGUOUS_TITLE)):
        with suppress(FormatError):
            spare[sheet.header[column]] = sheet.numbers([column])[:, 0].astype(np.float32)
    return Recording(samples.T, None, sheet.titles(columns), path, spare)


def _starts_with_times(sheet: Sheet) -> bool:
    """Dates, or numbers that rise in nearly equal steps."""
    if not any(is_number(row[0]) for row in sheet.rows):
        return True
    steps = np.diff(sheet.numbers([0])[:, 0])
    return len(steps) > 2 and bool(
        steps.min() > 0 and np.median(np.abs(steps - (usual := np.median(steps)))) < usual / 10
    )


def _sound(path: Path) -> Recording:
    soundfile = import_extra("soundfile", "signals")
    with path.open("rb") as file:
        try:
            with soundfile.SoundFile(os.dup(file.fileno())) as sound:  # a Python file prints tracebacks of bad seeks
                if sound.samplerate > MOST_RATE:
                    raise FormatError(f"{path}: it declares {sound.samplerate:,} Hz, of {MOST_RATE:,} at most")
                _require_room(sound.frames * sound.channels, path)
                samples, rate = sound.read(sound.frames, "float32", always_2d=True), sound.samplerate
        except soundfile.SoundFileError as error:
            advice = "" if path.suffix.lower() in SOUND_SUFFIXES else " A table's name must end in .csv or .tsv."
            cause = getattr(error, "error_string", error)
            raise FormatError(f"{path}: damaged, or not sound: {cause}{advice}") from None
    if not len(samples):
        raise FormatError(f"{path}: it holds no sound")
    return of_array(samples.T, path, rate, samples.shape[1])


def resampled(samples: Array, rate: int, wanted: int) -> Array:
    """By a windowed sinc, which also takes out what the new rate cannot hold."""
    if max(rate, wanted) > min(MOST_RATIO * min(rate, wanted), MOST_TERM * math.gcd(rate, wanted)):
        raise FormatError(
            f"cannot convert {rate:,} Hz to {wanted:,} Hz: their ratio may be {MOST_RATIO} at most, "
            f"and must be a fraction of numbers up to {MOST_TERM:,}"
        )
    band, count = CUTOFF * min(wanted / rate, 1), ceil_div(samples.shape[1] * wanted, rate)
    reach, phases = math.ceil(SINC_ZEROS / band), wanted // math.gcd(rate, wanted)
    require(len(samples) * 4 * (count + 2 * reach) + 96 * reach * phases, f"converting {rate:,} Hz to {wanted:,} Hz")
    filters = _sinc_filters(band, reach, phases)
    spans = sliding_window_view(np.pad(samples, ((0, 0), (reach, reach))), 2 * reach + 1, axis=1)
    result, step = np.empty((len(samples), count), np.float32), phases * rate // wanted
    for low in range(0, count, phases * PERIODS):
        part = result[:, low : low + phases * PERIODS]
        own = spans[:, low // phases * step :][:, : step * PERIODS]
        for first in range(min(phases, part.shape[1])):  # every so many samples lie alike between the old ones
            start, phase = divmod(first * step, phases)
            part[:, first::phases] = np.einsum("cst,t->cs", own[:, start::step], filters[phase])
    return result


@lru_cache(4)
def _sinc_filters(band: float, reach: int, phases: int) -> Array:
    distances = np.arange(-reach, reach + 1) - np.arange(phases)[:, None] / phases
    taper = np.i0(KAISER_BETA * np.sqrt(np.maximum(1 - (distances / reach) ** 2, 0))) / np.i0(KAISER_BETA)
    return np.asarray(band * np.sinc(band * distances) * taper, np.float32)
