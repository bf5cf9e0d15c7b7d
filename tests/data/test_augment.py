import itertools

import numpy as np
import pytest

import pytiml as tm

IMAGE = np.arange(2 * 5 * 6).reshape(2, 5, 6)
BATCH = np.repeat(IMAGE[None], 400, axis=0)


def augmented(augment, y, seed=0):
    return augment(BATCH, y, np.random.default_rng(seed))


@pytest.mark.parametrize("augment", [tm.Augment(), tm.Augment(False, 1), tm.Augment(True, 1, flip_vertical=True)])
def test_every_flip_and_crop_of_the_mirrored_image_occurs_and_nothing_else(augment):
    padded = np.pad(IMAGE, [(0, 0), *[(augment.shift,) * 2] * 2], "reflect")
    corners = itertools.product(range(2 * augment.shift + 1), repeat=2)
    crops = [padded[:, top : top + 5, left : left + 6] for top, left in corners]
    steps = list(itertools.product((1, -1)[: 1 + augment.flip_vertical], (1, -1)[: 1 + augment.flip]))
    x, y = augmented(augment, np.arange(400))
    assert {image.tobytes() for image in x} == {crop[:, ::i, ::j].tobytes() for crop in crops for i, j in steps}
    np.testing.assert_array_equal(y, np.arange(400))


@pytest.mark.parametrize("part", [np.s_[:, 0], np.s_[:]])
def test_masks_move_with_their_images(part):
    x, y = augmented(tm.Augment(shift=2, flip_vertical=True), BATCH[part])
    np.testing.assert_array_equal(y, x[part])


def test_the_seed_decides():
    first, again, other = (augmented(tm.Augment(shift=2), np.zeros(400), seed)[0].tobytes() for seed in (1, 1, 2))
    assert first == again != other


def test_a_shift_that_cannot_be_made_is_refused():
    with pytest.raises(ValueError, match="too large for images of 5×6"):
        augmented(tm.Augment(shift=5), np.zeros(400))
    with pytest.raises(ValueError, match="needs masks of the images' size"):
        augmented(tm.Augment(shift=1), np.zeros((400, 3, 3)))


ROWS, COLS = np.mgrid[:40, :60].astype("f4")
PLACES = np.repeat(np.stack([ROWS, COLS])[None], 200, axis=0)  # each pixel holds where it came from


def sources_of(**changes):
    """The steps from the centre down and to the right, and the centre itself, in each image's source."""
    x, _ = tm.Augment(**{"flip": False} | changes)(PLACES, np.zeros(200), np.random.default_rng(0))
    return x[:, :, 20, 29] - x[:, :, 19, 29], x[:, :, 19, 30] - x[:, :, 19, 29], x[:, :, 19:21, 29:31].mean((2, 3))


def test_a_rotation_keeps_lengths_and_right_angles_on_an_oblong_image():
    down, right, centre = sources_of(rotate=30)
    degrees = np.degrees(np.arctan2(down[:, 1], down[:, 0]))
    assert (degrees.min(), degrees.max()) == pytest.approx((-30, 30), abs=1)
    np.testing.assert_allclose(right, down[:, ::-1] * (-1, 1), atol=1e-4)
    np.testing.assert_allclose(np.hypot(*down.T), 1, atol=1e-4)
    np.testing.assert_allclose(centre, [(19.5, 29.5)] * 200, atol=1e-4)


def test_a_zoom_and_a_crop_cover_their_ranges():
    zooms = 1 / sources_of(scale=0.25)[0][:, 0]
    assert (zooms.min(), zooms.max()) == pytest.approx((0.75, 1.25), abs=0.01)
    down, _, centre = sources_of(crop=0.5)
    reach = np.abs(centre - (19.5, 29.5)) / (20, 30) + down[:, :1]
    assert down[:, 0].min() == pytest.approx(0.5, abs=0.01) and 0.99 < reach.max() <= 1.001


def test_a_tiny_turn_flips_and_shifts_as_none_does():
    plain, turned = (augmented(tm.Augment(True, 2, True, rotate=degrees), np.zeros(400))[0] for degrees in (0, 1e-9))
    np.testing.assert_allclose(turned, plain, atol=1e-3)


@pytest.mark.parametrize("step", [1, 2])
def test_masks_of_any_size_follow_a_warp_and_keep_their_labels(step):
    mask = np.where(ROWS < 20, -100, np.where(COLS < 30, 7, 1 << 40)).astype(np.int64)
    images = np.repeat(np.stack([mask == 7, mask == -100])[None], 20, axis=0).astype("f4")
    augment = tm.Augment(rotate=40, scale=0.3, crop=0.7)
    x, y = augment(images, np.repeat(mask[None, ::step, ::step], 20, axis=0), np.random.default_rng(1))
    assert y.dtype == np.int64 and {*np.unique(y)} == {-100, 7, 1 << 40}
    shares = x[:, 0].reshape(20, 40 // step, step, 60 // step, step).mean((2, 4))
    assert np.mean((shares > 0.5) == (y == 7)) > 0.99


def recoloured(**changes):
    image = np.random.default_rng(0).integers(80, 160, (1, 3, 20, 30), dtype="u1")
    x, y = tm.Augment(False, **changes)(np.repeat(image, 200, axis=0), np.ones((200, 20, 30)), np.random.default_rng(0))
    assert (y == 1).all()
    return image.astype(float), x.astype(float)


def test_brightness_contrast_colour_and_noise_each_change_their_own():
    each = {"axis": (1, 2, 3)}
    image, x = recoloured(brightness=0.3)
    assert np.ptp(x / image, **each).max() < 1e-5 and np.ptp(x / image) == pytest.approx(0.6, abs=0.02)
    image, x = recoloured(contrast=0.3)
    assert np.ptp(x.mean(**each)) < 1 and np.ptp(x.std(**each) / image.std()) == pytest.approx(0.6, abs=0.02)
    image, x = recoloured(colour=0.4)
    assert np.ptp(x.std(axis=1).mean((1, 2)) / image.std(axis=1).mean()) > 0.6
    image, x = recoloured(noise=0.05)
    assert (x - image).std(**each).max() == pytest.approx(0.05 * 255, rel=0.05) and abs((x - image).mean()) < 0.1
    assert (recoloured(brightness=1, noise=1)[1].min(), recoloured(brightness=1)[1].max()) == (0, 255)


def test_a_box_is_erased_from_that_share_of_the_images():
    image, x = recoloured(erase=0.5)
    shares = (x != image).any(axis=1).mean((1, 2))
    assert np.mean(shares > 0) == pytest.approx(0.5, abs=0.11) and 0.1 < shares.max() < 0.2


@pytest.mark.parametrize("shape", [(0, 3, 4, 4), (2, 1, 1, 1), (2, 4, 1, 300), (2, 3, 300, 1)])
def test_all_changes_work_at_any_size_repeat_and_leave_the_callers_array(shape):
    x = np.random.default_rng(0).random(shape, np.float32)
    before, augment = x.copy(), tm.Augment(True, 0, True, 180, 0.9, 0.1, 1, 1, 1, 1, 1)
    first, again = (augment._apply(x, [x[:, 0]], np.random.default_rng(1), threads)[0] for threads in (1, 3))
    assert first.shape == shape and np.isfinite(first).all() and first.tobytes() == again.tobytes()
    np.testing.assert_array_equal(x, before)
