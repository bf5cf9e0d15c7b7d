"""The arrays that a CNN's calls take, and those that they refuse."""

import copy
import pickle

import numpy as np
import pytest
from samples import (
    CLASSES,
    SHAPE,
    assert_close,
    assert_same,
    batch,
    everything,
    per_pixel,
    plain,
    trained,
    trainer,
)

import pytiml as tm


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


DISGUISES = {
    **{name: lambda array, name=name: array.astype(name) for name in ("?", "u1", "i8", "u8", "f2", "f8", "g")},
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "column-major": np.asfortranarray,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "sliced": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "unaligned": unaligned,
    "read-only": read_only,
    "lists": np.ndarray.tolist,
}


class TestArrays:
    @pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
    def test_any_real_dtype_byte_order_and_strides_are_taken_by_value(self, disguise):
        x, y = batch()
        x, y, dy = (x > 0).astype("f4"), y % 2, np.eye(6, CLASSES, dtype="f4")

        def results(convert):
            net = trainer(plain, input_grad=True)
            net.set_params({"head.weight": convert(np.eye(CLASSES, 20))}, strict=False)
            found = {"predict": net.predict(convert(x)), "loss": net.train_step(convert(x), convert(y))}
            return found | {"forward": net.forward(convert(x)), "dx": net.backward(convert(dy))} | net.get_grads()

        assert_same(results(disguise), results(np.copy))

    def test_a_broadcast_array_is_read_as_its_values(self):
        net, x = trainer(), np.broadcast_to(np.arange(8.0), (5, *SHAPE))
        assert_same(net.predict(x), net.predict(x.copy()))

    def test_the_callers_arrays_are_not_written_or_kept(self):
        # Flat and in the build's own dtype, they could be used in place.
        net = trainer(lambda: [tm.ReLU(), tm.Linear(5), tm.ReLU()], (5,), loss=tm.MSE(), input_grad=True)
        twin = net.copy(share_params=False)
        x, y, dy = given = np.random.default_rng(0).standard_normal((3, 6, 5), np.float32)
        before = given.copy()
        for each in (net, twin):
            each.predict(x)
            each.train_step(x, y)
        twin.forward(x)
        dx = twin.backward(dy)
        assert_same(given, before)
        net.forward(x)
        x[...] = np.nan
        assert_same(net.backward(dy), dx)
        assert_same(net.get_grads(), twin.get_grads())

    def test_returned_arrays_are_the_callers_own(self):
        net = trained(level=tm.Level.TRAIN_INSPECT, input_grad=True)
        x, _ = batch()
        returned = [net.predict(x), net.forward(x), net.backward(np.ones((6, CLASSES)))]
        returned += [*everything(net).values(), *net.get_grads().values(), *net["conv1"].params.values()]
        for memory in (net._engine.arena.memory, net._engine.block.memory):
            assert not any(np.may_share_memory(array, memory) for array in returned)

    @pytest.mark.parametrize("count", [0, 1, 6, 7, 20])
    def test_predict_takes_any_number_of_images(self, count):
        net, (x, _) = trained(dtype="float64"), batch(20)
        one_by_one = np.concatenate([net.predict(image[None]) for image in x])
        assert_close(net.predict(x[:count]), one_by_one[:count])

    def test_predict_fills_and_returns_out(self):
        net, (x, _) = trainer(), batch(9)
        frame = np.full((9, 2 * CLASSES), 7.0)
        out = frame[:, ::2]
        assert net.predict(x, out=out) is out
        assert_same(out, net.predict(x).astype("f8"))
        assert (frame[:, 1::2] == 7).all()

    @pytest.mark.parametrize(
        ("out", "error", "message"),
        [
            (np.zeros((5, CLASSES)), ValueError, r"out has the shape \(5, 4\), expected \(6, 4\)"),
            (np.zeros((6, CLASSES), int), TypeError, "out must be .* floats"),
            ([[0.0] * CLASSES] * 6, TypeError, "out must be a NumPy array"),
            (read_only(np.zeros((6, CLASSES))), ValueError, "out is read-only"),
        ],
    )
    def test_an_unfit_out_is_refused(self, out, error, message):
        with pytest.raises(error, match=message):
            trainer().predict(batch()[0], out=out)


X, Y = batch()


def with_label(label):
    return [*Y[:4], label, Y[5]]


class TestRefusals:
    @pytest.mark.parametrize(
        ("x", "y", "error", "message"),
        [
            (X[:, :, :7], Y, ValueError, r"x has the shape \(6, 3, 7, 8\), expected \(N, 3, 8, 8\)"),
            (X[0], Y[:1], ValueError, "a batch of one"),
            (X.transpose(0, 2, 3, 1), Y, ValueError, "channels come first"),
            (X[:0], Y[:0], ValueError, "0 images"),
            (*batch(7), ValueError, "7 images.*max_batch=6"),
            (X + 0j, Y, TypeError, "x must hold real numbers"),
            (None, Y, TypeError, "x must hold real numbers"),
            (X, Y[:5], ValueError, r"y has the shape \(5,\).*expects \(6,\)"),
            (X, 1, ValueError, r"y has the shape \(\)"),
            (X, np.eye(CLASSES)[Y], ValueError, r"y has the shape \(6, 4\)"),
            (X, Y.astype(str), TypeError, "y must hold real numbers"),
            (X, with_label(CLASSES), ValueError, "image 4 has the label 4,.* 0 to 3"),
            (X, with_label(-1), ValueError, "image 4 has the label -1,"),
            (X, with_label(1.5), ValueError, r"image 4 has the label 1\.5,"),
            (X, with_label(np.nan), ValueError, "image 4 has the label nan,"),
            (X, with_label(2**32 + 1), ValueError, "image 4 has the label 4294967297,"),
        ],
    )
    def test_a_bad_batch_is_named_and_changes_nothing(self, x, y, error, message):
        net = trained(level=tm.Level.TRAIN_INSPECT, copies=2)
        before = everything(net)
        for call in (net.train_step, net.accumulate):
            with pytest.raises(error, match=message):
                call(x, y)
        assert_same(everything(net), before)

    def test_a_bad_pixel_label_names_its_image(self):
        labels = np.zeros((6, 8, 8), int)
        labels[3, 7, 7] = 255
        with pytest.raises(ValueError, match="image 3 has the label 255,"):
            trainer(per_pixel).train_step(X, labels)

    @pytest.mark.parametrize("shape", [(6,), (6, 1), (1, CLASSES)])
    def test_targets_are_never_broadcast(self, shape):
        with pytest.raises(ValueError, match=r"MSE expects \(6, 4\)"):
            trainer(loss=tm.MSE()).train_step(X, np.zeros(shape))

    def test_a_network_for_inference_says_how_to_train(self):
        net = tm.CNN(plain(), SHAPE, max_batch=6)
        with pytest.raises(ValueError, match="optimizer="):
            net.train_step(X, Y)
        with pytest.raises(ValueError, match="no layer trains"):
            net.accumulate(X, Y)

    def test_a_step_without_an_optimizer_leaves_no_gradient(self):
        net = trainer(optimizer=None, level=tm.Level.TRAIN)
        with pytest.raises(ValueError, match="no optimizer"):
            net.train_step(X, Y)
        assert not any(values.any() for values in net.get_grads().values())

    @pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy, copy.deepcopy])
    def test_a_network_is_not_duplicated_by_accident(self, duplicate):
        with pytest.raises(TypeError, match="save or copy"):
            duplicate(trainer())


def test_predictions_may_be_written_over_their_input():
    values = np.arange(-3, 4, dtype="f4")[:, None]
    expected = np.maximum(values[:-1], 0)
    assert_same(tm.CNN([tm.ReLU()], (1,), max_batch=2).predict(values[:-1], out=values[1:]), expected)


def test_a_path_in_place_of_an_array_points_to_prepare():
    with pytest.raises(TypeError, match=r"net\.prepare\(path\)"):
        tm.CNN([tm.ReLU()], (1,)).forward("cat.jpg")
    with pytest.raises(ValueError, match="pictures need an input of"):
        tm.CNN([tm.ReLU()], (1,)).predict("cat.jpg")
