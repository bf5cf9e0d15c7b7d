"""What `Augment` does to signals."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pytiml._base.shape import Array

if TYPE_CHECKING:
    from numpy.random import Generator


def changed_signals(augment: Any, x: Array, targets: list[Array], random: "Generator") -> tuple[Array, list[Array]]:
    """Each channel varies around its own mean, so that a sensor's offset stays. Targets for each sample move along."""
    count, _, length = x.shape
    if augment.shift >= length:
        raise ValueError(f"a shift of {augment.shift} is too large for signals of {length} samples")
    if augment.shift:
        shifts = random.integers(-augment.shift, augment.shift, count, endpoint=True)
        x, *targets = (_shifted(each, shifts) if each.shape[1:][-1:] == (length,) else each for each in (x, *targets))
    means = x.mean(axis=2, keepdims=True, dtype=np.float32)
    waves = np.subtract(x, means, dtype=np.float32)
    if augment.mask_band:
        spectra = np.fft.rfft(waves)
        spectra *= _all_but_a_stretch(np.sqrt(np.linspace(0, 1, spectra.shape[2])), augment.mask_band, count, random)
        waves = np.fft.irfft(spectra, length).astype(np.float32, copy=False)
    if augment.mask_time:
        waves *= _all_but_a_stretch(np.linspace(0, 1, length), augment.mask_time, count, random)
    if augment.noise:
        deviations = random.uniform(0, augment.noise, (count, 1, 1)) * np.ptp(waves, axis=2, keepdims=True)
        waves += random.standard_normal(waves.shape, np.float32) * deviations.astype(np.float32)
    waves *= random.uniform(1 - augment.gain, 1 + augment.gain, (count, 1, 1)).astype(np.float32)
    return waves + means, targets


def _shifted(batch: Array, shifts: Array) -> Array:
    """The value at an end fills what comes into view."""
    moved, cells = np.empty_like(batch), np.arange(batch.shape[-1])
    for row, shift in enumerate(shifts):
        moved[row] = batch[row].take(cells + shift, axis=-1, mode="clip")
    return moved


def _all_but_a_stretch(places: Array, most: float, count: int, random: "Generator") -> Array:
    """The places run from 0 to 1. Those of frequencies are their roots, which is near to how they are heard."""
    widths = random.uniform(0, most, (count, 1, 1))
    starts = random.uniform(0, 1 - widths)
    return np.asarray((places < starts) | (places >= starts + widths))
