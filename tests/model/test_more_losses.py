"""The losses beyond the usual three, their sums, a loss for each output, and a function as the loss."""

import numpy as np
import pytest
from numerics import Random, refusal
from samples import assert_close, assert_same, everything

import pytiml as tm

SHAPES = [(5, 3), (3, 4, 5, 7), (2, 19, 3), (3, 2, 70, 66)]


def softmax(x):
    return np.exp(x - np.logaddexp.reduce(x, axis=1, keepdims=True))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def along_channels(values, x):
    return np.reshape(np.ones(x.shape[1]) if values is None else values, (-1, *[1] * (x.ndim - 2)))


def one_hot(labels, x):
    return labels[:, None] == along_channels(np.arange(x.shape[1]), x)


def dice(chances, truths, loss):
    overlap, areas = (each.reshape(*chances.shape[:2], -1).sum(2) for each in (chances * truths, chances + truths))
    misses = 1 - (2 * overlap + loss.smooth) / (areas + loss.smooth)
    return np.mean(misses * (overlap > 0) if loss.present_only else misses)


def by_definition(loss, x, y):
    match loss:
        case tm.L1():
            return np.abs(x - y).mean()
        case tm.MSE():
            return np.mean((x - y) ** 2)
        case tm.Huber(delta=delta):
            return np.where(np.abs(x - y) < delta, (x - y) ** 2 / 2, delta * (np.abs(x - y) - delta / 2)).mean()
        case tm.Focal() | tm.CrossEntropy():
            weights, p = one_hot(y, x) * along_channels(loss.class_weights, x), softmax(x)
            return -np.sum(weights * (1 - p) ** getattr(loss, "gamma", 0) * np.log(p)) / weights.sum()
        case tm.BinaryFocal(gamma=gamma):
            p, yes = sigmoid(x), y * (loss.pos_weight or 1)
            return -np.mean(yes * (1 - p) ** gamma * np.log(p) + (1 - y) * p**gamma * np.log(1 - p))
        case tm.SoftCrossEntropy():
            return -np.sum(y * along_channels(loss.class_weights, x) * np.log(softmax(x)), axis=1).mean()
        case tm.Dice():
            return dice(softmax(x) * (y != loss.ignore_index)[:, None], one_hot(y, x), loss)
        case tm.BinaryDice():
            return dice(sigmoid(x), y, loss)
    return sum(weight * by_definition(each, x, y) for each, weight in zip(loss.losses, loss.weights, strict=True))


def labels(rng, shape):
    found = np.where(
        rng.random((shape[0], *shape[2:])) < 0.2, -100, rng.integers(shape[1], size=(shape[0], *shape[2:]))
    )
    found.flat[0] = 0
    return found


def values(rng, shape):
    return rng.values(*shape)


def chances(rng, shape):
    return softmax(rng.values(*shape).astype(float)).astype("f4")


CASES = {
    "L1": (lambda classes: tm.L1(), values),
    "Huber": (lambda classes: tm.Huber(0.7), values),
    "Focal": (lambda classes: tm.Focal(1.5, np.arange(1, classes + 1)), labels),
    "Focal at 0": (lambda classes: tm.Focal(0), labels),
    "BinaryFocal": (lambda classes: tm.BinaryFocal(2, pos_weight=3), chances),
    "Soft": (lambda classes: tm.SoftCrossEntropy(np.arange(1, classes + 1)), chances),
    "Dice": (lambda classes: tm.Dice(0.5), labels),
    "Dice of those present": (lambda classes: tm.Dice(present_only=True), labels),
    "BinaryDice": (lambda classes: tm.BinaryDice(), chances),
    "sum by class": (lambda classes: tm.CrossEntropy(class_weights=range(1, classes + 1)) + 0.5 * tm.Dice(), labels),
    "sum by value": (lambda classes: (tm.MSE() + tm.L1() * 3) * 0.25, values),
}


def passing(shape, loss, after=(), **options):
    """Its learnable map is added to the scores, so that its gradient is theirs, summed over the batch."""
    layers = [tm.Parameter(0, shape[1:], name="offset"), tm.Add(inputs=["input", "offset"], name="scores"), *after]
    options = {"max_batch": shape[0], "optimizer": tm.SGD(0.1), "dtype": "float64"} | options
    return tm.CNN(layers, shape[1:], loss=loss, **options)


def measured(net, x, y):
    net.zero_grad()
    return net.accumulate(x, y), next(iter(net.get_grads().values()))


@pytest.mark.parametrize("case", CASES)
def test_a_loss_and_its_gradient_follow_the_definition(case, dtype):
    tolerance = 1e-7 if dtype == "float64" else 2e-5
    for shape in SHAPES:
        rng, (make, draw) = Random(case, shape), CASES[case]
        loss, x, y = make(shape[1]), rng.values(*shape, scale=2).astype(float), draw(rng, shape)
        net = passing(shape, loss, dtype=dtype, max_batch=shape[0] + 1, levels={"scores": tm.Level.TRAIN_INSPECT})
        assert net.accumulate(x, y) == pytest.approx(by_definition(loss, x, y), rel=tolerance)
        assert tm.evaluate(net, (x, y))["loss"] == pytest.approx(by_definition(loss, x, y), rel=tolerance)
        gradient = net["scores"].state["delta"][: len(x)]
        for direction in (np.sign(gradient), rng.values(*shape)):
            above, below = (by_definition(loss, x + step * direction.astype(float), y) for step in (1e-7, -1e-7))
            scale = float(np.abs(gradient * direction).sum())
            assert np.sum(gradient * direction, dtype=float) == pytest.approx((above - below) / 2e-7, abs=1e-4 * scale)


@pytest.mark.parametrize("case", CASES)
def test_how_a_batch_is_split_changes_nothing(case):
    shape, rng, (make, draw) = (7, 3, 5, 4), Random(case), CASES[case]
    x, y = rng.values(*shape), draw(rng, shape)
    whole = passing(shape, make(3))
    for options in ({"copies": 3}, {"micro_batch": 2}, {"max_input_shape": shape[1:], "copies": 2, "micro_batch": 4}):
        net = passing(shape, make(3), **options)
        assert_close(dict(enumerate(measured(net, x, y))), dict(enumerate(measured(whole, x, y))))
        assert tm.evaluate(net, (x, y))["loss"] == pytest.approx(tm.evaluate(whole, (x, y))["loss"])


@pytest.mark.parametrize("case", ["Focal", "Soft", "Dice", "sum by class", "BinaryFocal", "BinaryDice"])
def test_a_softmax_or_sigmoid_is_not_applied_twice(case):
    shape, rng, (make, draw) = (3, 4, 5, 2), Random(case), CASES[case]
    x, y, last = rng.values(*shape), draw(rng, shape), tm.Sigmoid() if "Binary" in case else tm.Softmax()
    found, expected = (measured(passing(shape, make(4), after), x, y) for after in ([last], []))
    assert_close(dict(enumerate(found)), dict(enumerate(expected)))


@pytest.mark.parametrize("case", CASES)
def test_extreme_scores_are_finite_and_a_nan_is_refused(case):
    shape, rng, (make, draw) = (3, 4, 2), Random(case), CASES[case]
    net, y = passing(shape, make(4), dtype="float32"), draw(rng, shape)
    loss, gradient = measured(net, 500 * np.sign(rng.values(*shape)), y)
    assert np.isfinite(loss) and np.isfinite(gradient).all()
    with pytest.raises(tm.NonFiniteError):
        net.train_step(np.full(shape, np.nan), y)


@pytest.mark.parametrize("case", CASES)
def test_a_file_holds_the_loss_and_bfloat16_computes_it(case, tmp_path):
    shape, rng, (make, draw) = (3, 4, 9), Random(case), CASES[case]
    x, y = rng.values(*shape), draw(rng, shape)
    passing(shape, make(4), dtype="float32").save(tmp_path / "net", state=True)
    loaded, narrow = (tm.load(tmp_path / "net", precision=each) for each in ("float32", "bfloat16"))
    assert loaded._options.loss == make(4)
    for found, expected in zip(measured(narrow, x, y), measured(loaded, x, y), strict=True):
        assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)


TWO_HEADS = [tm.Conv(4, 3, name="body"), tm.Linear(3, name="kind"), tm.Conv(1, 1, inputs="body", name="depth")]


def two_heads(loss, **options):
    return tm.CNN(
        TWO_HEADS, (2, 6, 6), **{"max_batch": 6, "optimizer": tm.SGD(0.1), "dtype": "float64"} | options, loss=loss
    )


def two_targets():
    rng = Random("two")
    return rng.values(6, 2, 6, 6), (rng.integers(3, size=6), rng.values(6, 1, 4, 4))


def test_a_loss_for_each_output_is_the_sum_of_their_own(tmp_path):
    x, (kinds, depths) = two_targets()
    first, second = two_heads(tm.CrossEntropy(), outputs="kind"), two_heads(tm.L1(), outputs="depth")
    expected = first.accumulate(x, kinds) + 0.3 * second.accumulate(x, depths)
    gradients = {key: each + 0.3 * second.get_grads()[key] for key, each in first.get_grads().items()}
    by_name = two_heads({"kind": tm.CrossEntropy(), "depth": 0.3 * tm.L1()})
    by_name.save(tmp_path / "net", state=True)
    in_order = two_heads([tm.CrossEntropy(), 0.3 * tm.L1()], outputs=["kind", "depth"], micro_batch=4)
    for net, y in ((tm.load(tmp_path / "net"), {"depth": depths, "kind": kinds}), (in_order, (kinds, depths))):
        assert net.accumulate(x, y) == pytest.approx(expected)
        assert_close(net.get_grads(), gradients)
    assert tm.load(tmp_path / "net", outputs="kind").accumulate(x, kinds) == pytest.approx(first.accumulate(x, kinds))


def test_fit_takes_several_targets_from_arrays_or_items_and_augments_them():
    x, y = two_targets()
    nets = [two_heads({"kind": tm.CrossEntropy(), "depth": tm.MSE()}) for _ in range(2)]
    for net, data in zip(nets, [(x, y), [(x[i], (y[0][i], y[1][i])) for i in range(6)]], strict=True):
        history = tm.fit(net, data, 12, batch_size=4, validation=data, augment=tm.Augment(rotate=3))
        assert history[-1]["val_loss"] < history[0]["val_loss"] and "val_accuracy" in history[-1]
    assert_same(everything(nets[0]), everything(nets[1]))


def squared_error(outputs, y):
    return np.mean((outputs - y) ** 2), 2 * (outputs - y) / outputs.size


@pytest.mark.parametrize("options", [{}, {"micro_batch": 4}, {"copies": 2, "input_grad": True}], ids=str)
def test_a_function_trains_like_the_same_loss_of_ones_own(options):
    x, (_, y) = two_targets()
    ours, theirs = two_heads(tm.MSE()), two_heads(squared_error, **options)
    expected, found = (tm.fit(net, (x, y), 3, validation=(x, y))[-1] for net in (ours, theirs))
    assert_close(theirs.get_params(), ours.get_params())
    assert (found["loss"], found["val_loss"]) == pytest.approx((expected["loss"], expected["val_loss"]))


def test_a_file_names_the_function_and_asks_for_it(tmp_path):
    x, (_, y) = two_targets()
    (net := two_heads(squared_error)).save(tmp_path / "net", state=True)
    assert_same(tm.load(tmp_path / "net").predict(x), net.predict(x))
    with refusal("squared_error", "loss="):
        tm.load(tmp_path / "net").train_step(x, y)
    assert tm.load(tmp_path / "net", loss=squared_error).train_step(x, y) == net.train_step(x, y)


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda out, y: (1.0, out[:, 0]), ValueError, "gradient of the shape (6, 4, 4), expected (6, 1, 4, 4)"),
        (lambda out, y: (out, out), ValueError, "one number for the batch"),
        (lambda out, y: 1.0, TypeError, "a pair (loss, gradient)"),
        (lambda out, y: (1.0, None), TypeError, "its gradient must hold real numbers"),
        (lambda out, y: (np.nan, out), tm.NonFiniteError, "the loss is nan"),
    ],
)
def test_a_wrong_function_is_refused_before_anything_changes(function, error, words):
    net, (x, (_, y)) = two_heads(function), two_targets()
    before = everything(net)
    with refusal(words, error=error):
        tm.fit(net, (x, y), 1)
    assert_same(everything(net), before)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: tm.CrossEntropy() + tm.MSE(), "share its targets"),
        (lambda: tm.CrossEntropy(255) + tm.Dice(), "ignore_index=255"),
        (lambda: -1 * tm.MSE(), "at least 0"),
        (lambda: two_heads([tm.MSE()] * 3, outputs=["kind", "depth"]), "3 losses"),
        (lambda: two_heads({"knid": tm.MSE()}), "did you mean 'kind'"),
        (lambda: two_heads({"depth": tm.MSE()}, outputs=["kind", "depth"]), "the first output"),
        (lambda: two_heads({"kind": tm.Focal(), "depth": tm.L1()}).train_step(two_targets()[0], ([0] * 6,)), "got 1"),
        (
            lambda: two_heads(tm.CrossEntropy(), outputs="kind").train_step(two_targets()[0], np.eye(6, 3)),
            "SoftCrossEntropy",
        ),
    ],
)
def test_what_does_not_fit_is_named(make, words):
    with refusal(words):
        make()
