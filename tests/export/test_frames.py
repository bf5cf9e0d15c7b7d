"""`model_prepare` and `model_find_boxes` against `prepare` and `predict`."""

import numpy as np
import pytest

import pytiml as tm

SIZES = [(48, 64), (37, 91), (5, 3), (1, 1), (700, 45), (24, 40), (300, 1100), (200, 100), (130, 90), (90, 20)]


def frames_for(folder):
    """Writes them for drive.c, with padded rows. Returns each, and whether it is BGR."""
    rng, frames = np.random.default_rng(0), []
    with (folder / "frames").open("wb") as file:
        for number, (size, channels) in enumerate((size, channels) for size in SIZES for channels in (1, 3, 4)):
            rows = rng.integers(256, size=(size[0], size[1] * channels + number % 4), dtype="u1")
            bgr = channels > 1 and number % 2 == 1
            file.write(np.int32([*size, channels, rows.shape[1], bgr]).tobytes() + rows.tobytes())
            frames.append((rows[:, : size[1] * channels].reshape(*size, channels), bgr))
        file.write(bytes(20))
    return frames


@pytest.mark.parametrize(
    ("shape", "preprocess"),
    [
        ((3, 24, 40), None),
        ((3, 70, 70), tm.Preprocess(crop=0.875, interpolation="bicubic", white=1)),
        ((1, 24, 40), tm.Preprocess(stretch=True, interpolation="nearest")),
        ((4, 33, 17), tm.Preprocess(letterbox=True)),
        ((3, 64, 64), tm.Preprocess(letterbox=True, interpolation="opencv", white=1)),
        ((24, 40, 3), tm.Preprocess(crop=0.7, interpolation="opencv")),
    ],
)
def test_frames_become_the_same_input(toolchain, tmp_path, shape, preprocess):
    layers = [*[tm.Transpose((0, 3, 1, 2))] * (shape[-1] == 3), tm.MaxPool(2)]
    net = tm.CNN(layers, shape, preprocess=preprocess)
    frames = frames_for(toolchain.export(net, tmp_path))
    toolchain.drive(tmp_path, np.zeros((1, *shape)))
    prepared = np.fromfile(tmp_path / "prepared", "f4").reshape(len(frames), *shape)
    for ours, (frame, bgr) in zip(prepared, frames, strict=True):
        np.testing.assert_array_equal(ours, net.prepare(frame, bgr)[0], err_msg=str(frame.shape))


def test_boxes_are_in_the_pixels_of_the_frame(toolchain, tmp_path):
    preprocess, task = tm.Preprocess(letterbox=True, white=1), tm.Boxes(threshold=0.5, overlap=0.1, most=7)
    net = tm.CNN([tm.Conv(6, 4, 4)], (3, 32, 48), preprocess=preprocess, task=task, seed=1)
    frames = frames_for(toolchain.export(net, tmp_path))
    toolchain.drive(tmp_path, np.zeros((1, 3, 32, 48)))
    ours = np.fromfile(tmp_path / "boxes", [("corners", "f4", 4), ("score", "f4"), ("label", "i4")])
    expected = []
    for frame, bgr in frames:
        found = task._found(net.predict(net.prepare(frame, bgr))[0], (48, 32))
        expected += np.hstack(
            [net._framing().boxes_in_picture(found[:, :4], frame.shape[1::-1]), found[:, 4:]]
        ).tolist()
    assert len(expected) > len(frames)
    np.testing.assert_array_equal(
        np.column_stack([ours["corners"], ours["score"], ours["label"]]), np.float32(expected)
    )
