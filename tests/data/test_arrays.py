import zipfile

import numpy as np
import pytest

import pytiml as tm

X = np.random.default_rng(0).integers(0, 256, (6, 3, 32, 32), "u1")
Y = np.array([9, 0, 3, 3, 1, 7], "u1")


def assert_holds(data, x, y):
    np.testing.assert_array_equal(data.x, x, strict=True)
    np.testing.assert_array_equal(data.y, y, strict=True)


def records(x, *labels):
    return np.column_stack([*labels, x.reshape(len(x), -1)]).tobytes()


def test_cifar_10_joins_its_batches_in_order(tmp_path):
    for name, rows in (("data_batch_1", slice(3)), ("data_batch_2", slice(3, 5)), ("test_batch", slice(5, 6))):
        (tmp_path / f"{name}.bin").write_bytes(records(X[rows], Y[rows]))
    (tmp_path / "batches.meta.txt").write_text("\n".join("abcdefghij") + "\n\n")
    assert_holds(tm.datasets.load(tmp_path), X[:5], Y[:5])
    assert_holds(tm.datasets.load(tmp_path, "test"), X[5:], Y[5:])
    assert tm.datasets.load(tmp_path).classes == list("abcdefghij")


def test_cifar_100_gives_the_fine_labels(tmp_path):
    (tmp_path / "train.bin").write_bytes(records(X, Y, Y + 90))
    assert_holds(tm.datasets.load(tmp_path), X, Y + 90)


@pytest.mark.parametrize(
    ("contents", "message"),
    [(records(X, Y)[:-1], "whole number"), (b"", "whole number"), (records(X, Y + 1), "label 10")],
    ids=range(3),
)
def test_a_damaged_cifar_file_is_named(tmp_path, contents, message):
    (tmp_path / "data_batch_1.bin").write_bytes(contents)
    with pytest.raises(tm.FormatError, match=f"data_batch_1.bin: .*{message}"):
        tm.datasets.load(tmp_path)


@pytest.mark.parametrize(
    ("arrays", "split"),
    [
        ({"x": X, "y": Y}, "train"),
        ({"X": X, "y": Y}, "train"),
        ({"images": X, "labels": Y}, "train"),
        ({"x_train": X[:1], "y_train": Y[:1], "x_test": X.transpose(0, 2, 3, 1), "y_test": Y[:, None]}, "test"),
        ({"val_images": X, "val_labels": Y}, "validation"),
    ],
)
def test_an_archive_is_read_under_the_usual_names_and_layouts(tmp_path, arrays, split):
    np.savez_compressed(tmp_path / "data.npz", **arrays)
    assert_holds(tm.datasets.load(tmp_path / "data.npz", split), X, Y)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": X, "arr_1": Y}, "found arr_0, arr_1"),
        ({"x": X, "y": Y[:5]}, "6 images but 5 labels"),
        ({"x": X, "y": Y.astype(object)}, "allow_pickle"),
    ],
)
def test_a_wrong_archive_says_what_it_holds(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(tm.FormatError, match=f"data.npz: .*{message}"):
        tm.datasets.load(tmp_path / "data.npz")


def test_arrays_fit_a_network_by_their_axes_of_one_or_by_its_preprocessing():
    signals = tm.datasets.Arrays(X[:, :1], Y)
    assert signals.prepared_for(tm.CNN([tm.Linear(10)], (32, 32)))[0][0].shape == (32, 32)
    with pytest.raises(ValueError, match=r"\(1, 32, 32\), but the model takes \(3, 8, 8\)"):
        signals.prepared_for(tm.CNN([tm.Linear(10)], (3, 8, 8)))
    net = tm.CNN([tm.Linear(10)], (3, 8, 8), preprocess=tm.Preprocess())
    np.testing.assert_array_equal(signals.prepared_for(net)[4][0], net.prepare(X[4, 0])[0])


def test_a_split_is_seeded_and_keeps_the_share_of_each_class():
    data = tm.datasets.Arrays(np.arange(100), np.repeat([0, 1, 2], [70, 20, 10]))
    rest, held = data.split(0.2, seed=1)
    assert np.bincount(held.y).tolist() == [14, 4, 2]
    assert sorted([*rest.x, *held.x]) == list(range(100))
    assert held.x.tolist() == data.split(0.2, seed=1)[1].x.tolist() != data.split(0.2, seed=2)[1].x.tolist()
    with pytest.raises(ValueError, match="leaves one part empty"):
        data.split(0.001)


@pytest.mark.parametrize("share", [0.3, 0.5, 0.9])
def test_a_split_leaves_every_class_something_to_learn_from(share):
    labels = np.repeat(np.arange(8), [1, 1, 2, 1, 20, 1, 1, 1])
    rest, held = tm.datasets.Arrays(np.arange(28), labels).split(share)
    assert set(rest.y) == set(labels)
    assert (held.y == 4).sum() == 20 * share


def test_labels_follow_the_names_of_the_networks_classes():
    data = tm.datasets.Arrays(X[:3], np.array([0, 1, -100]), ["dog", "cat"])
    net = tm.CNN([tm.Linear(2)], X.shape[1:], classes=["cat", "dog"])
    assert data.prepared_for(net).y.tolist() == [1, 0, -100]


@pytest.mark.parametrize("dtype", ["u1", "i8", "f4"])
@pytest.mark.parametrize("pixels", [(), (1, 3)])
def test_labels_of_any_type_and_masks_follow_the_names_too(dtype, pixels):
    x, y = np.reshape([[0, 9], [9, 0]], (2, 2, *(1 for _ in pixels))), np.arange(2).reshape(2, *(1 for _ in pixels))
    data = tm.datasets.Arrays(x * np.ones(pixels), (y * np.ones(pixels)).astype(dtype), ["dog", "cat"])
    assert tm.evaluate(tm.CNN([tm.ReLU()], (2, *pixels), classes=["cat", "dog"]), data)["accuracy"] == 1


def test_equal_names_are_matched_only_if_the_lists_are_the_same():
    net = tm.CNN([tm.ReLU()], (3,), classes=["crane", "crane", "hen"])
    assert tm.evaluate(net, tm.datasets.Arrays(np.eye(3).tolist(), [0, 1, 2], net.classes))["accuracy"] == 1
    with pytest.raises(ValueError, match="several classes named 'crane'"):
        tm.evaluate(net, tm.datasets.Arrays(np.eye(3), [0, 1, 2], ["hen", "crane", "crane"]))


def test_an_archive_with_damaged_lzma_is_refused(tmp_path):
    path = tmp_path / "data.npz"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_LZMA) as archive:
        for name, values in (("x.npy", X), ("y.npy", Y)):
            with archive.open(name, "w") as member:
                np.save(member, values)
    path.write_bytes(path.read_bytes()[:44] + b"\xff" * 8 + path.read_bytes()[52:])
    with pytest.raises(tm.FormatError, match=r"data.npz: damaged"):
        tm.datasets.load(path)


def test_the_ignored_label_may_have_a_name_that_the_network_lacks():
    net = tm.CNN([tm.ReLU()], (2,), classes=["dog", "cat"], loss=tm.CrossEntropy(ignore_index=2))
    data = tm.datasets.Arrays(np.ones((3, 2)), [0, 1, 2], np.array(["cat", "dog", "void"]))
    assert data.prepared_for(net).y.tolist() == [1, 0, 2]


def test_every_numbered_cifar_batch_is_read_and_no_copy_of_one(tmp_path):
    for name in ("1", "1 (1)", "12"):
        (tmp_path / f"data_batch_{name}.bin").write_bytes(bytes(3073))
    assert len(tm.datasets.load(tmp_path)) == 2


NUMBERS = np.array([1, 0, 2, 1])


@pytest.mark.parametrize("size", [32, 8])
@pytest.mark.parametrize(
    "y",
    [np.eye(3)[NUMBERS], np.eye(3, dtype=bool)[NUMBERS], NUMBERS * 1.0, NUMBERS[:, None] * 1.0]
    + [np.array(["a", "b", "c"], kind)[NUMBERS].reshape(shape) for kind, shape in (("U", 4), ("S", 4), ("U", (4, 1)))],
)
def test_labels_in_any_usual_form_are_classes_to_a_classifier(tmp_path, y, size):
    np.savez(tmp_path / "data.npz", x=X[:4], y=y)
    data = tm.datasets.load(tmp_path / "data.npz")
    net = tm.CNN([tm.Linear(3)], (3, size, size), preprocess=tm.Preprocess())
    assert [label for _, label in data.prepared_for(net)] == [1, 0, 2, 1]
    assert list(tm.datasets.describe(data).counts.values()) == [1, 2, 1]


@pytest.mark.parametrize("y", [np.eye(3)[NUMBERS], NUMBERS[:, None] * 1.0, NUMBERS[:, None]])
def test_targets_that_look_like_classes_stay_values_to_a_regression(tmp_path, y):
    np.savez(tmp_path / "data.npz", x=np.zeros((4, 2)), y=y)
    net = tm.CNN([tm.Linear(y.shape[1], bias=False)], (2,), loss=tm.MSE())
    assert tm.evaluate(net, tm.datasets.load(tmp_path / "data.npz"))["loss"] == pytest.approx((y**2).mean())


def test_rows_with_several_classes_are_refused_to_a_classifier(tmp_path):
    np.savez(tmp_path / "data.npz", x=X[:2], y=[[1, 1], [0, 1]])
    with pytest.raises(ValueError, match="not all one-hot"):
        tm.evaluate(tm.CNN([tm.Linear(2)], X.shape[1:]), tm.datasets.load(tmp_path / "data.npz"))


def test_names_are_numbered_alike_in_all_splits_or_by_the_stored_classes(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, x_train=X[:3], y_train=["10", "9", "1"], x_test=X[:1], y_test=["10"], x_val=X)
    test = tm.datasets.load(path, "test")
    assert (test.classes, test.y.tolist()) == (["1", "9", "10"], [2])
    assert list(tm.datasets.describe(test).passed_over) == ["x_val"]
    np.savez(path, x=X[:2], y=["cat", "dog"], classes=["dog", "cat"])
    assert tm.datasets.load(path).y.tolist() == [1, 0]
    np.savez(path, x=X[:2], y=["cat", "hen"], classes=["dog", "cat"])
    with pytest.raises(tm.FormatError, match=r"npz: a label is not among its classes: unknown class 'hen'"):
        tm.datasets.load(path)


@pytest.mark.parametrize("name", ["良品\u3000A", "a\u200cb", "👨\u200d🔧", "10\u202fmm", "\u200fא", "\U0001fae8"])
def test_a_class_may_have_any_name_that_fits_on_a_line(tmp_path, name):
    tm.CNN([tm.Linear(2)], (1,), classes=[name, "other"]).save(tmp_path / "net")
    assert tm.load(tmp_path / "net").classes == [name, "other"]


@pytest.mark.parametrize("name", ["", "a\nb", "\x1b[0m", "a\u2028b", "\udc80"])
def test_a_name_with_a_line_break_or_a_control_code_is_refused(name):
    with pytest.raises(ValueError, match="printable text"):
        tm.datasets.Arrays(X, Y, [name])


def test_a_users_own_arrays_take_one_hot_rows_and_names_in_either_spelling():
    net = tm.CNN([tm.Linear(2)], (4,), classes=["b", "e\N{COMBINING ACUTE ACCENT}"])
    data = tm.datasets.Arrays(np.ones((3, 4)), np.eye(2)[[0, 1, 0]], ["\N{LATIN SMALL LETTER E WITH ACUTE}", "b"])
    assert data.prepared_for(net).y.tolist() == [1, 0, 1]
