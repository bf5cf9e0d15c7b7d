import re

import numpy as np
import pytest
from picture_files import save
from PIL import Image

import pytiml as tm
from pytiml._files import framing, pictures

# Flat 16×16 patches survive JPEG compression.
PATCHES = np.array([[(250, 10, 10), (10, 250, 10), (10, 10, 250)], [(0, 0, 0), (128, 128, 128), (255, 255, 255)]], "u1")
UPRIGHT = PATCHES.repeat(16, 0).repeat(16, 1)
JPEG = {"quality": 100, "subsampling": 0}


def taking(*shape, **options):
    return tm.CNN([tm.GlobalAvgPool()], shape, **options)


def seen(source, **arguments):
    """What a network of the picture's own size sees, as (H, W, C)."""
    return taking(3, *UPRIGHT.shape[:2]).prepare(source, **arguments)[0].transpose(1, 2, 0).astype(int)


@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (1, UPRIGHT),
        (2, UPRIGHT[:, ::-1]),
        (3, UPRIGHT[::-1, ::-1]),
        (4, UPRIGHT[::-1]),
        (5, UPRIGHT.swapaxes(0, 1)),
        (6, np.rot90(UPRIGHT)),
        (7, UPRIGHT[::-1, ::-1].swapaxes(0, 1)),
        (8, np.rot90(UPRIGHT, -1)),
    ],
)
def test_a_jpeg_is_turned_as_its_exif_says(tmp_path, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(tmp_path / "photo.jpg", np.ascontiguousarray(stored), exif=exif, **JPEG)
    np.testing.assert_allclose(seen(path), UPRIGHT, atol=2)
    with Image.open(path) as image:
        np.testing.assert_array_equal(seen(image), seen(str(path)))
    assert pictures.upright_size(path) == (48, 32)


def test_a_cmyk_jpeg_has_its_colours(tmp_path):
    path = save(tmp_path / "print.jpg", Image.fromarray(UPRIGHT).convert("CMYK"), **JPEG)
    np.testing.assert_allclose(seen(path), UPRIGHT, atol=2)


def test_a_palette_gives_its_colours_and_its_transparency(tmp_path):
    indexed = Image.fromarray(np.arange(6, dtype="u1").reshape(2, 3).repeat(16, 0).repeat(16, 1))
    indexed.putpalette(PATCHES.tobytes())
    np.testing.assert_array_equal(seen(save(tmp_path / "opaque.png", indexed)), UPRIGHT)
    expected = UPRIGHT.copy()
    expected[:16, :16] = 255
    np.testing.assert_array_equal(seen(save(tmp_path / "holed.png", indexed, transparency=0)), expected)


@pytest.mark.parametrize("alpha", [0, 51, 255])
def test_what_is_transparent_is_on_white(tmp_path, alpha):
    path = save(tmp_path / "logo.png", np.dstack([UPRIGHT, np.full(UPRIGHT.shape[:2], alpha, "u1")]))
    np.testing.assert_allclose(seen(path), UPRIGHT * (alpha / 255) + 255 - alpha, atol=0.5)


@pytest.mark.parametrize("name", ["deep.png", "deep.tif", "deep.pgm", None])
def test_16_bits_are_scaled_not_clipped(tmp_path, name):
    deep = UPRIGHT[..., 0].astype("u2") * 257
    np.testing.assert_array_equal(seen(save(tmp_path / name, deep) if name else deep), UPRIGHT[..., [0, 0, 0]])


def test_a_frame_gives_the_same_as_its_file(tmp_path):
    frame = np.random.default_rng(0).integers(0, 256, (50, 77, 3), "u1")
    net = taking(3, 16, 20, preprocess=tm.Preprocess(0.8, interpolation="bicubic"))
    expected = net.prepare(save(tmp_path / "frame.png", frame))
    assert (expected.shape, expected.dtype) == ((1, 3, 16, 20), np.uint8)
    for same in (net.prepare(frame), net.prepare(frame[..., ::-1], bgr=True), net.prepare(frame.astype(">f4"))):
        np.testing.assert_array_equal(same, expected)


def test_colour_and_grey_are_converted_to_what_the_network_takes():
    np.testing.assert_allclose(taking(1, 32, 48).prepare(UPRIGHT)[0, 0], UPRIGHT @ [0.299, 0.587, 0.114], atol=0.51)
    np.testing.assert_array_equal(seen(UPRIGHT[..., 1]), UPRIGHT[..., [1, 1, 1]])


@pytest.mark.parametrize(
    ("preprocess", "size", "expected"),
    [
        (None, (32, 32), UPRIGHT[:, 8:40]),
        (tm.Preprocess(crop=0.5), (16, 16), UPRIGHT[8:24, 16:32]),
        (tm.Preprocess(stretch=True, interpolation="nearest"), (2, 6), PATCHES.repeat(2, 1)),
    ],
)
def test_the_centre_is_taken_as_saved_with_the_model(tmp_path, preprocess, size, expected):
    taking(3, *size, preprocess=preprocess).save(tmp_path / "net")
    np.testing.assert_array_equal(tm.load(tmp_path / "net").prepare(UPRIGHT)[0].transpose(1, 2, 0), expected)


def test_a_large_jpeg_is_decoded_small_and_looks_the_same(tmp_path, monkeypatch):
    large = np.asarray(Image.fromarray(PATCHES).resize((1200, 800), Image.Resampling.BICUBIC))
    decoded, as_shown = [], framing.as_shown
    monkeypatch.setattr(framing, "as_shown", lambda image, mode: decoded.append(image.size) or as_shown(image, mode))
    np.testing.assert_allclose(seen(save(tmp_path / "large.jpg", large, **JPEG)), seen(large), atol=2)
    assert decoded == [(150, 100), (1200, 800)]


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png", "cut.bmp", "cut.gif"])
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_a_damaged_picture_is_reported_by_its_path(tmp_path, name, share):
    path = save(tmp_path / name, np.random.default_rng(0).integers(0, 256, (40, 40, 3), "u1"))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(tm.FormatError, match=re.escape(str(path))):
        seen(path)


@pytest.mark.parametrize(
    ("net", "frame", "message"),
    [
        (taking(3, 8, 8), np.zeros((3, 8, 8)), r"\(3, 8, 8\), expected \(H, W\)"),
        (taking(3, 8, 8), np.zeros((0, 8, 3)), r"\(0, 8, 3\), expected"),
        (taking(3, 8, 8), np.full((8, 8), 300), "from 0 to 255"),
        (taking(3, 8, 8), np.full((8, 8), np.nan), "from 0 to 255"),
        (taking(2, 8, 8), UPRIGHT, r"the network takes \(2, 8, 8\)"),
        (taking(3, 8), UPRIGHT, r"the network takes \(3, 8\)"),
    ],
)
def test_what_is_no_picture_is_refused(net, frame, message):
    with pytest.raises(ValueError, match=message):
        net.prepare(frame)


def test_a_turned_tiff_is_turned_once(tmp_path):
    path = save(tmp_path / "scan.tif", np.ascontiguousarray(np.rot90(UPRIGHT)), tiffinfo={0x0112: 6})
    np.testing.assert_array_equal(seen(path), UPRIGHT)
    assert pictures.upright_size(path) == (48, 32)


def test_pixels_of_an_unknown_range_are_refused(tmp_path):
    with pytest.raises(ValueError, match="multiply it by 255"):
        seen(UPRIGHT / 255)
    for dtype in ("f4", "i4"):
        with pytest.raises(tm.FormatError, match=r"wide\.tif: .*range is unknown"):
            seen(save(tmp_path / "wide.tif", UPRIGHT[..., 0].astype(dtype)))


def test_the_clear_grey_of_16_bits_is_white(tmp_path):
    path = save(tmp_path / "deep.png", np.array([[257, 514]], "u2"), transparency=257)
    assert tm.CNN([tm.ReLU()], (1, 1, 2)).prepare(path).tolist() == [[[[255, 2]]]]


def test_whatever_a_decoder_raises_is_blamed_on_the_file(tmp_path, monkeypatch):
    def fail(image):
        raise RuntimeError("Failed to decode image")  # as that of AVIF does

    path = save(tmp_path / "a.png", np.zeros((2, 2), "u1"))
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", fail)
    with pytest.raises(tm.FormatError, match=r"a\.png: cannot read this picture: Failed"):
        tm.CNN([tm.ReLU()], (1, 2, 2)).prepare(path)
