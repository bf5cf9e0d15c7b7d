"""Heat maps, and `predict` on pictures, frames and data sets."""

import numpy as np
import pytest
from numerics import refusal
from picture_files import noisy, write_classes, write_masked
from PIL import Image
from samples import assert_same

import pytiml as tm

BODY = [tm.Normalize(128, 64), tm.Conv(6, 3, padding=1, name="early"), tm.ReLU(name="last")]
HEAD = [tm.GlobalAvgPool(), tm.Linear(3, name="head")]
X = np.random.default_rng(0).integers(0, 256, (4, 3, 12, 16), dtype="u1")


def classifier(layers=(*BODY, *HEAD), shape=X.shape[1:], **options):
    return tm.CNN(list(layers), shape, classes=["blue", "green", "red"], preprocess=tm.Preprocess(), **options)


@pytest.mark.parametrize("end", [[], [tm.Softmax()]], ids=len)
def test_behind_a_global_pool_it_is_the_class_activation_map(end):
    net = classifier([*BODY, *HEAD, *end])
    maps, weight = net.copy(share_params=True, outputs="last", classes=None).predict(X), net["head"].params["weight"]
    for classes, numbers in ((None, net.predict(X).argmax(1)), ("red", [2] * 4), ([0, "green", 2, 1], [0, 1, 2, 1])):
        expected = np.maximum(np.einsum("nc,nchw->nhw", weight[numbers], maps), 0)
        np.testing.assert_allclose(
            tm.explain(net, X, classes), expected / expected.max((1, 2), keepdims=True), atol=1e-5
        )


def test_it_finds_what_a_trained_network_looks_for_in_float_and_in_int8():
    rng = np.random.default_rng(0)
    x, y, places = rng.integers(90, 160, (96, 3, 24, 32), dtype="u1"), np.arange(96) % 3, rng.integers(0, 18, (96, 2))
    for image, label, (top, left) in zip(x, y, places, strict=True):
        image[:label, top : top + 6, left : left + 6] = 255  # class 0 has no mark
    marked = np.flatnonzero(y)[:12]
    layers = [*BODY, tm.MaxPool(2), tm.Conv(8, 3, padding=1), tm.BatchNorm(), tm.ReLU(), *HEAD]
    tm.fit(net := classifier(layers, x.shape[1:], max_batch=16, optimizer=tm.Adam(0.01)), (x, y), 10)
    before = net.get_params()
    for each in (net, tm.quantize(net, x), net.copy(share_params=False, precision="bfloat16")):
        peaks = np.unravel_index(tm.explain(each, x[marked]).reshape(len(marked), -1).argmax(axis=1), x.shape[2:])
        assert np.abs(np.transpose(peaks) - places[marked] - 2.5).max() <= 5
    assert_same(net.get_params(), before)


def test_any_layer_any_size_signals_and_channels_last():
    branches = [*BODY, tm.Conv(6, 1, name="inner"), tm.Add(inputs=["inner", "last"]), *HEAD]
    assert tm.explain(classifier(branches), X, layer="inner").shape == (4, 12, 16)
    assert tm.explain(classifier(max_input_shape=(3, 20, 20)), X[:, :, :7]).shape == (4, 7, 16)
    assert tm.explain(tm.CNN([tm.Conv(4, 3), tm.Linear(2)], (3, 16)), X[:, :, 0]).shape == (4, 16)
    turned = classifier([tm.Transpose((0, 3, 1, 2)), *BODY, *HEAD], (12, 16, 3))
    np.testing.assert_allclose(tm.explain(turned, X.transpose(0, 2, 3, 1)), tm.explain(classifier(), X), atol=1e-5)


def test_what_cannot_be_explained_is_refused():
    for words, call in {
        "did you mean 'red'": lambda: tm.explain(classifier(), X, "rad"),
        "2 entries for 4": lambda: tm.explain(classifier(), X, [0, 1]),
        "at most 2": lambda: tm.explain(classifier(), X, 3),
        "no map of the input": lambda: tm.explain(classifier(), X, layer="head"),
        "one class of an image": lambda: tm.explain(tm.CNN(BODY, X.shape[1:]), X),
        "has none": lambda: tm.explain(tm.CNN([tm.Linear(2)], X.shape[1:]), X),
    }.items():
        with refusal(words):
            call()


def test_predict_takes_a_data_set_paths_bytes_and_frames(tmp_path):
    net, data = classifier(max_batch=4), tm.datasets.load(write_classes(tmp_path, 7))
    assert [path.parent.name for path in data.paths] == [data.classes[label] for label in data.labels]
    expected = net.predict(np.concatenate([net.prepare(path) for path in data.paths]))
    frames = [np.asarray(Image.open(path)) for path in data.paths]
    for given in (data, data.paths, [path.read_bytes() for path in data.paths], frames):
        assert_same(net.predict(given), expected)
    assert_same(net.predict(data.paths[3].read_bytes()), expected[3:4])
    assert_same(tm.explain(net, data), tm.explain(net, net.prepare(data.paths)))
    video = np.stack([noisy("red", seed, (30, 40)) for seed in range(3)])
    assert_same(net.predict(video), net.predict(net.prepare(video[..., ::-1], bgr=True)))
    assert_same(net.predict(tm.datasets.Arrays(X, np.zeros((4, 9)))), net.predict(X))
    with refusal("the picture of 4 bytes", error=tm.FormatError):
        net.predict(b"oops")


def test_a_letterbox_shows_the_edges_and_masks_ignore_its_bars(tmp_path):
    letterbox, frame = tm.Preprocess(letterbox=True, interpolation="nearest"), np.zeros((30, 60, 3), "u1")
    frame[:, :5], frame[:, -5:] = 200, 250
    tm.CNN([tm.Conv(2, 1)], (3, 12, 12), preprocess=letterbox).save(tmp_path / "net")
    net = tm.load(tmp_path / "net")
    expected = np.full((12, 12), 114)
    expected[3:9] = [200, *[0] * 10, 250]
    assert_same(net.prepare(frame)[0, 1], expected.astype("u1"))
    data = tm.datasets.load(write_masked(tmp_path / "scenes")).prepared_for(net)
    for image, mask in (data[index] for index in range(len(data))):
        assert_same(mask, np.where((image == 114).all(axis=0), -100, image[0] > 128).astype(mask.dtype))
    with refusal("only one"):
        tm.Preprocess(stretch=True, letterbox=True)
