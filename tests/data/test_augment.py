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
