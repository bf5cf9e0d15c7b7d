import numpy as np
import pytest
from numerics import Random, assert_close

import pytiml as tm

SHAPE, EMPTY = (7, 9, 13), [-1] * 5
BOXES = np.array(
    [
        [[0, 0.3, 0.4, 0.9, 0.8], [2, 0.42, 0.5, 0.1, 0.2], EMPTY],
        [EMPTY, [1, 1, 0, 0.01, 0.5], [1, 0.5, 0.5, 1, 1]],
        [EMPTY] * 3,
    ]
)


def plain_loss(x, targets):
    """As docs/reference/jobs.md has it."""
    total, (rows, cols) = 0, np.indices(x.shape[2:])
    for image, boxes in zip(x, targets, strict=True):
        boxes, wanted = boxes[boxes[:, 0] >= 0] * (1, 13, 9, 13, 9), np.zeros((3, 9, 13))
        bells = np.zeros((len(boxes), 9, 13))
        for bell, (label, cx, cy, width, height) in zip(bells, boxes, strict=True):
            across, down = (
                (cols - min(int(cx), 12)) / max(0.09 * width, 0.5),
                (rows - min(int(cy), 8)) / max(0.09 * height, 0.5),
            )
            bell[:] = np.exp(-(across**2 + down**2) / 2) * (np.maximum(abs(across), abs(down)) <= 3)
            wanted[int(label)] = np.maximum(wanted[int(label)], bell)
        p = 1 / (1 + np.exp(-image[4:]))
        total -= np.where(wanted == 1, (1 - p) ** 2 * np.log(p), (1 - wanted) ** 4 * p**2 * np.log(1 - p)).sum()
        for number, (_, cx, cy, *sides) in enumerate(boxes):
            weights, (width, height) = bells[number] * (bells.argmax(axis=0) == number), np.maximum(sides, 0.25)
            places = 2 * abs(image[0] + cols + 0.5 - cx) / max(width, 1) + 2 * abs(image[1] + rows + 0.5 - cy) / max(
                height, 1
            )
            total += np.average(
                places + abs(image[2] - np.log(width)) + abs(image[3] - np.log(height)), weights=weights
            )
    return total / np.maximum((targets[..., 0] >= 0).sum(axis=1), 1).sum()


def learner(**options):
    layers = [tm.Parameter(shape=SHAPE, name="map"), tm.Add(inputs=["input", "map"])]
    return tm.CNN(layers, SHAPE, max_batch=3, optimizer=tm.Adam(0.1), loss=tm.CentreLoss(3), **options)


@pytest.mark.parametrize("options", [{}, {"copies": 2, "micro_batch": 2}])
def test_the_loss_and_its_gradient_however_the_batch_is_split(dtype, options):
    rng, net = Random(), learner(dtype=dtype, **options)
    x = rng.values(3, *SHAPE)
    assert_close(net.accumulate(x, BOXES), plain_loss(x, BOXES), dtype, 100)
    for channels in (slice(4), slice(4, None)):
        step = np.zeros(SHAPE)
        step[channels] = 1e-7 * rng.values(*SHAPE)[channels]
        slope = (plain_loss(x + step, BOXES) - plain_loss(x - step, BOXES)) / 2
        assert np.vdot(net.get_grads()["map.value"], step) == pytest.approx(slope, rel=1e-4)


def test_what_it_teaches_decodes_to_the_boxes():
    net, x = learner(), np.zeros((1, *SHAPE))
    for rate in np.geomspace(0.3, 0.001, 300):
        net.lr = rate
        net.train_step(x, BOXES[:1])
    found = net.task._found(net.predict(x)[0], (130, 90))
    expected = [[-19.5, 0, 97.5, 72, 0], [48.1, 36, 61.1, 54, 2]]
    np.testing.assert_allclose(found[found[:, 5].argsort()][:, [0, 1, 2, 3, 5]], expected, atol=0.3)
    assert tm.evaluate(net, (x, BOXES[:1]))["map50"] == 1


@pytest.mark.parametrize("box", [[3, 0.5, 0.5, 1, 1], [0.5, 0.5, 0.5, 1, 1], [0, 20, 20, 5, 5], [0, 0.5, np.nan, 1, 1]])
def test_a_wrong_box_is_refused(box):
    with pytest.raises(ValueError, match="image 1 has the box"):
        learner().train_step(np.zeros((2, *SHAPE)), [BOXES[0], [EMPTY, EMPTY, box]])


def test_a_flat_map_has_few_peaks_and_suppression_is_by_class():
    assert len(tm.Boxes(threshold=0, overlap=1)._found(np.zeros(SHAPE), (1, 1))) == 3
    anchors = np.array([[10, 10, 8, 8, 0.9, 0], [11, 10, 8, 8, 0.8, 0], [11, 10, 8, 8, 0, 0.7], [30, 9, 2, 2, 0.2, 0]])
    expected = [[6, 6, 14, 14, 0.9, 0], [7, 6, 15, 14, 0.7, 1]]
    np.testing.assert_allclose(tm.Boxes("yolov8")._found(anchors.T, (64, 64)), expected, rtol=1e-6)
    with_objects = np.insert(anchors, 4, [1, 1, 0.3, 1], axis=1)
    np.testing.assert_allclose(tm.Boxes("yolov5")._found(with_objects, (64, 64)), expected[:1], rtol=1e-6)


def test_mse_weighs_its_channels(dtype):
    x, y, weights = Random().values(2, 3, 5), Random(1).values(2, 3, 5), np.array([1, 0, 4])
    layers = [tm.Parameter(shape=(3, 5), name="map"), tm.Add(inputs=["input", "map"])]
    net = tm.CNN(layers, (3, 5), max_batch=2, optimizer=tm.SGD(0), loss=tm.MSE(weights), dtype=dtype)
    assert_close(net.accumulate(x, y), np.mean(weights[:, None] * (x - y) ** 2), dtype, 30)
    assert_close(net.get_grads()["map.value"], 2 * weights[:, None] * (x - y).sum(axis=0) / 30, dtype, 4)
