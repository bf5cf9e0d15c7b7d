"""A path, a Pillow image and a frame of one picture give one input, at its full depth and with all its channels."""

import numpy as np
import pytest
from picture_files import save, save_deep_png, save_tiff
from PIL import Image

import pytiml as tm

RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.integers(0, 1024, (12, 18, 3), "u2")


def taking(*shape, **options):
    return tm.CNN([tm.ReLU()], shape, threads=1, **options)


def assert_one_input(net, path, frame):
    with Image.open(path) as image:
        for source in (path, image):
            np.testing.assert_array_equal(net.prepare(source), net.prepare(frame), strict=True)


@pytest.mark.parametrize("bits", [10, 12, 16, None])
@pytest.mark.parametrize("name", ["deep.png", "deep.tif"])
def test_grey_keeps_every_level(bits, name, tmp_path):
    white = 2 ** (bits or 16) - 1
    frame = np.linspace(0, white, 28 * 28).astype("u2").reshape(28, 28)
    net = taking(1, 28, 28, preprocess=tm.Preprocess(bits=bits))
    np.testing.assert_allclose(net.prepare(frame)[0, 0], frame * (255 / white), rtol=1e-6)
    assert_one_input(net, save(tmp_path / name, frame), frame)


@pytest.mark.parametrize("kind", ["png", "tiff", "deflated tiff"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_colour_of_16_bits_keeps_its_lower_byte(kind, channels, tmp_path):
    if kind == "png":
        path = save_deep_png(tmp_path / "deep.png", COLOUR)
    else:
        path = save_tiff(tmp_path / "deep.tif", COLOUR.tobytes(), (18, 12), 16, 2, 3, deflated=kind != "tiff")
    net, levels = taking(channels, 12, 18, preprocess=tm.Preprocess(bits=10)), COLOUR * (255 / 1023)
    expected = {1: levels @ [[0.299], [0.587], [0.114]], 3: levels, 4: np.dstack([levels, np.full((12, 18), 255)])}
    np.testing.assert_allclose(net.prepare(path)[0], expected[channels].transpose(2, 0, 1), rtol=1e-6)
    assert_one_input(net, path, COLOUR)
    np.testing.assert_array_equal(net.prepare(COLOUR[..., ::-1], bgr=True), net.prepare(path))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
def test_deep_and_shallow_pictures_are_resized_alike(interpolation):
    frame = RANDOM.integers(30, 220, (41, 57, 3), "u1")
    net = taking(3, 9, 10, preprocess=tm.Preprocess(0.8, interpolation=interpolation))
    np.testing.assert_allclose(net.prepare(frame.astype("u2") * 257), net.prepare(frame), atol=1.1)


@pytest.mark.parametrize(("bits", "photometric", "white"), [(8, 0, b"\0"), (12, 1, b"\xff"), (16, 0, b"\0")])
def test_a_tiff_says_itself_what_is_white(bits, photometric, white, tmp_path):
    path = save_tiff(tmp_path / "white.tif", white * (3 * bits), (6, 4), bits, photometric)
    for net in (taking(1, 4, 6), taking(1, 4, 6, preprocess=tm.Preprocess(bits=10 if bits == 12 else 16))):
        with Image.open(path) as image:
            assert net.prepare(path).min() == net.prepare(image).max() == 255
    assert tm.datasets.load(folder_of(path))[0][0].min() == 255


def folder_of(path):
    for name in "ab":
        (path.parent / "data" / name).mkdir(parents=True)
        (path.parent / "data" / name / path.name).write_bytes(path.read_bytes())
    return path.parent / "data"


@pytest.mark.parametrize("fourth", [0, 3, 255])
def test_a_fourth_channel_is_data(fourth, tmp_path):
    net, pixel = taking(4, 4, 4), [100, 200, 50, fourth]
    frame = np.full((8, 8, 4), pixel, "u1")
    assert (pixel == net.prepare(frame)[0].T).all()
    assert_one_input(net, save(tmp_path / "alpha.png", frame), frame)
    assert_one_input(net, save_tiff(tmp_path / "infrared.tif", frame.tobytes(), (8, 8), 8, 2, 4, extra=0), frame)
    deep = frame.astype("u2") * 257
    np.testing.assert_allclose(net.prepare(deep), net.prepare(frame), atol=1e-4)
    assert_one_input(net, save_deep_png(tmp_path / "deep.png", deep), deep)


def test_one_bit_is_black_and_white(tmp_path):
    frame = np.eye(4, dtype=bool)
    assert taking(1, 4, 4).prepare(frame).max() == 255
    assert_one_input(taking(1, 4, 4), save(tmp_path / "bits.png", frame), frame)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_that_is_decoded_small_is_not_shifted(orientation, tmp_path):
    rows, cols = np.mgrid[:601, :809]
    exif = Image.Exif()
    exif[0x0112] = orientation
    waves = ((np.sin(cols / 14) * np.sin(rows / 14) + 1) * 127).astype("u1")
    path, net = save(tmp_path / "waves.jpg", waves, exif=exif, quality=95), taking(1, 32, 32)
    with Image.open(path) as image:
        assert np.abs(net.prepare(path).astype(int) - net.prepare(image)).max() <= 5


def write_deep(folder, white):
    for number, name in enumerate("ab"):
        for i in range(4):
            save(folder / name / f"{i}.png", np.linspace(0, white // (2 - number), 64).astype("u2").reshape(8, 8))
    return tm.datasets.load(folder)


def trainer(**options):
    return tm.CNN([tm.Normalize(128, 64), tm.Linear(2)], (1, 8, 8), max_batch=4, optimizer=tm.Adam(0.05), **options)


@pytest.mark.parametrize(("white", "bits"), [(900, 10), (4095, 12), (65520, 16)])
def test_fit_finds_the_cameras_bits_and_the_model_keeps_them(white, bits, tmp_path):
    net, data, seen = trainer(), write_deep(tmp_path / "data", white), []
    tm.fit(net, data, 10, augment=lambda x, y, random: seen.append(x) or (x, y))
    net.save(tmp_path / "net")
    loaded = tm.load(tmp_path / "net")
    assert loaded.preprocess == tm.Preprocess(bits=bits)
    assert np.max(seen) == loaded.prepare(tmp_path / "data/b/0.png").max() == pytest.approx(255 * white / (2**bits - 1))
    assert tm.evaluate(loaded, data)["accuracy"] == 1


def test_a_model_without_bits_gets_a_note_on_pictures_that_fill_few(tmp_path):
    with pytest.warns(UserWarning, match=r"only 12 of their 16 bits.*Preprocess\(bits=12\)"):
        tm.evaluate(trainer(), write_deep(tmp_path, 4095))


def test_a_batch_may_mix_depths(tmp_path):
    write_deep(tmp_path, 1023)
    save(tmp_path / "a/0.png", np.full((8, 8), 77, "u1"))
    net, data, seen = trainer(), tm.datasets.load(tmp_path), []
    tm.fit(net, data, 1, shuffle=False, augment=lambda x, y, random: seen.append(x) or (x, y))
    np.testing.assert_array_equal(np.concatenate(seen), data.prepared_for(net)[:][0])
    assert (seen[0][0] == 77).all()


def test_data_that_is_refused_teaches_no_bits(tmp_path):
    net = trainer(classes=["x", "y"])
    with pytest.raises(ValueError, match="no such class"):
        tm.fit(net, write_deep(tmp_path, 1023), 1)
    assert net.preprocess is None


def test_arrays_of_any_size_are_scaled_by_the_models_bits():
    net = taking(1, 4, 4, preprocess=tm.Preprocess(bits=10))
    net = tm.CNN([tm.GlobalAvgPool()], (1, 4, 4), preprocess=net.preprocess)
    for side in (4, 8):
        assert (tm.datasets.Arrays(np.full((1, 1, side, side), 1023, "u2"), [0]).prepared_for(net)[0][0] == 255).all()


def test_a_released_model_keeps_its_pixels_through_copies_saves_and_training(tmp_path):
    trainer(legacy_pixels=True).save(tmp_path / "net")
    net = tm.load(tmp_path / "net").copy(share_params=False, max_batch=4, optimizer=tm.SGD(0.1))
    with pytest.warns(UserWarning, match="fill only 10 of their 16 bits"):
        tm.fit(net, write_deep(tmp_path / "data", 1023), 1)
    net.save(tmp_path / "net")
    assert np.unique(tm.load(tmp_path / "net").prepare(tmp_path / "data/b/0.png")).tolist() == [0, 1, 2, 3, 4]
    upgraded = tm.load(tmp_path / "net", preprocess=tm.Preprocess(bits=10))
    assert upgraded.prepare(tmp_path / "data/b/0.png").max() == 255


@pytest.mark.parametrize(
    ("first", "white", "note"),
    [
        (tm.Normalize(0.5, 0.25, 1 / 255), 1, "from 0 to 1, but the model expects 0 to 255"),
        (tm.Normalize(0.5, 0.25), 255, "from 0 to 255, but the model expects 0 to 1"),
        (tm.Normalize(73, 90), 4095, "from 0 to 4095, but the model expects 0 to 255"),
        (tm.Normalize(73, 90), 60, None),
        (tm.Normalize(0.5, 0.25), 1, None),
        (tm.ReLU(), 4095, None),
    ],
)
def test_data_far_off_the_models_scale_gets_a_note(first, white, note, recwarn):
    x = np.linspace(0, white, 32).reshape(2, 1, 4, 4)
    tm.evaluate(tm.CNN([first, tm.Linear(2)], (1, 4, 4)), (x, [0, 1]))
    assert [str(each.message).partition("run ")[2] for each in recwarn] == [note] * bool(note)


@pytest.mark.parametrize("deflated", [False, True])
@pytest.mark.parametrize("channels", [3, 4])
def test_a_fourth_sample_of_16_bits_is_data_and_not_alpha(deflated, channels, tmp_path):
    frame = np.dstack([COLOUR, COLOUR[::-1, :, 0]])
    path = save_tiff(tmp_path / "nir.tif", frame.tobytes(), (18, 12), 16, 2, 4, extra=0, deflated=deflated)
    assert_one_input(taking(channels, 12, 18, preprocess=tm.Preprocess(bits=10)), path, frame[..., :channels])


@pytest.mark.parametrize("white", [1023, 65535])
@pytest.mark.parametrize(("magic", "channels"), [("P5", 1), ("P6", 3)])
def test_pgm_and_ppm_keep_their_levels(magic, channels, white, tmp_path):
    frame, path = COLOUR[..., :channels], tmp_path / "deep.pnm"
    path.write_bytes(f"{magic} 18 12 {white}\n".encode() + frame.astype(">u2").tobytes())
    net = taking(channels, 12, 18, preprocess=tm.Preprocess(bits=10))
    assert_one_input(net, path, frame)
    if channels == 1:
        with Image.open(path) as image:
            image.load()
            np.testing.assert_allclose(net.prepare(image), net.prepare(frame), atol=0.01)


def test_deep_planes_are_refused(tmp_path):
    path = save_tiff(tmp_path / "planes.tif", COLOUR.tobytes(), (18, 12), 16, 2, 3, planar=True)
    with pytest.raises(tm.FormatError, match="separate planes"):
        taking(3, 12, 18).prepare(path)


def test_pictures_brighter_than_the_models_white_get_a_note(tmp_path):
    for name in "ab":
        save(tmp_path / name / "0.png", np.full((2, 2), 4000, "u2"))
    net = tm.CNN([tm.Linear(2)], (1, 2, 2), preprocess=tm.Preprocess(bits=10))
    with pytest.warns(UserWarning, match="fill 12 bits, but the model's white has 10.*--bits 12"):
        tm.evaluate(net, tm.datasets.load(tmp_path))
