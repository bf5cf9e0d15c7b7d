import numpy as np
import onnxruntime
import pytest
from numerics import Random, assert_close

import pytiml as tm


def spectra(x, frame, hop, window, centre):
    """As (N, C, frames, bins)."""
    taper, margin = np.zeros(frame), frame // 2 * centre
    taper[(frame - window) // 2 :][:window] = np.hanning(window + 1)[:-1]
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((0, 0), (0, 0), (margin, margin))), frame, axis=2)
    return np.fft.rfft(frames[:, :, ::hop] * taper)


def powers(x, *framing):
    return np.abs(spectra(x, *framing).swapaxes(2, 3)) ** 2


@pytest.mark.parametrize("framing", [(16, 4, 16, True), (30, 7, 21, False), (13, 20, 13, True), (2, 1, 2, False)])
def test_a_spectrogram_and_its_gradient_for_frames_of_any_size(dtype, framing):
    rng = Random(framing)
    x, net = (
        rng.values(3, 2, 83),
        tm.CNN([tm.Spectrogram(*framing)], (2, 83), max_batch=4, input_grad=True, dtype=dtype),
    )
    assert_close(y := net.forward(x), powers(x, *framing), dtype, 4)
    dy, steps = rng.values(*y.shape), np.eye(83)[:, None, None]
    slopes = [(dy * (powers(x + step, *framing) - powers(x - step, *framing))).sum(axis=(2, 3)) / 2 for step in steps]
    assert_close(net.backward(dy), np.stack(slopes, axis=2), dtype, 1000)


def test_quiet_bands_beside_a_loud_tone_keep_their_level():
    x = (np.sin(np.arange(2000) * 0.3) + 1e-6 * Random().values(2000)).astype("f4")[None, None]
    layer = tm.LogMel(16000, 20, 400, 160, floor=1e-20)
    expected = 10 * np.log10(np.abs(spectra(x.astype(float), 400, 160, 400, True)) ** 2 @ layer._filters())
    assert np.ptp(expected) > 120
    np.testing.assert_allclose(tm.CNN([layer], (1, 2000)).predict(x), expected.swapaxes(2, 3), atol=1e-4, rtol=0)


@pytest.mark.torch
@pytest.mark.parametrize("options", [{}, {"low": 300, "high": 3000, "window": 200, "hop": 77, "scale": "htk"}])
def test_log_mel_equals_librosas(options):
    import librosa

    x = Random().values(4000).astype("f4") * np.repeat(np.float32([0, 1, 1e-3, 0.1]), 1000)
    layer = tm.LogMel(8000, 24, 256, **options)
    theirs = {"hop_length": layer.hop or 64, "win_length": layer.window, "fmin": layer.low, "fmax": layer.high}
    found = librosa.feature.melspectrogram(y=x, sr=8000, n_fft=256, n_mels=24, htk=layer.scale == "htk", **theirs)
    ours = tm.CNN([layer], (1, 4000)).predict(x[None, None])[0, 0]
    np.testing.assert_allclose(ours, librosa.power_to_db(found, top_db=None), atol=1e-4, rtol=0)


def test_log_mel_passes_a_gradient_and_hears_all_bits_in_bfloat16():
    rng, layers = Random(), [tm.LogMel(8000, 6, 32)]
    net, x = tm.CNN(layers, (2, 70), input_grad=True, dtype="float64"), rng.values(1, 2, 70)
    dy, step = rng.values(*net.forward(x).shape), 1e-6 * rng.values(1, 2, 70)
    slope = np.vdot(net.backward(dy), step)
    assert slope == pytest.approx(np.vdot(dy, net.predict(x + step) - net.predict(x - step)) / 2, rel=1e-5)
    loud = np.sin(np.arange(70) * np.pi / 8) + 1e-4 * x
    np.testing.assert_allclose(tm.CNN(layers, (2, 70), precision="bfloat16").predict(loud), net.predict(loud), atol=1)


def test_an_export_takes_signals_of_any_length(tmp_path):
    net = tm.CNN([tm.LogMel(8000, 6, 32), tm.Conv(2, 3)], max_input_shape=(2, 100))
    tm.to_onnx(net, tmp_path / "net.onnx")
    session, x = onnxruntime.InferenceSession(tmp_path / "net.onnx"), Random().values(2, 2, 61).astype("f4")
    np.testing.assert_allclose(session.run(None, {"input": x})[0], net.predict(x), atol=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tm.Spectrogram(16, window=17), "does not fit a frame"),
        (lambda: tm.LogMel(8000, high=4001), "within 0 to 4000 Hz"),
        (lambda: tm.CNN([tm.Spectrogram()], (1, 8, 8)), "needs a signal"),
        (lambda: tm.CNN([tm.Spectrogram(centre=False)], (1, 511)), "shorter than a frame"),
    ],
)
def test_what_does_not_fit_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
