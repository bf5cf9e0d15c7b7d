import math

import numpy as np
import pytest
import reference
from numerics import Random, assert_close, draws, largest, refusal

import pytiml as tm
from pytiml import MSE, BinaryCrossEntropy, CrossEntropy, Level


def measure(loss, scores, targets, dtype, after=(), scale=1, **options):
    """The loss of the scores, and its gradient: the delta of a layer that hands them on."""
    scores = np.asarray(scores, np.float64)
    options = {"max_batch": len(scores), "level": Level.TRAIN, "levels": {"scores": Level.TRAIN_INSPECT}} | options
    layers = [tm.Normalize(name="scores"), *after]
    net = tm.CNN(layers, scores.shape[1:], loss=loss, input_grad=True, dtype=dtype, **options)
    return net.accumulate(scores, targets, scale), net["scores"].state["delta"][: len(scores)]


def check_loss(loss, scores, targets, dtype, **options):
    value, gradient = measure(loss, scores, targets, dtype, **options)
    expected_value, expected_gradient = reference.loss(loss, scores, targets)
    count, classes = np.size(targets), np.shape(scores)[1]
    assert_close(value, expected_value, dtype, count + classes, scale=1, what=f"{loss}")
    divisor_terms = count if getattr(loss, "class_weights", None) else 0  # a plain count is exact
    assert_close(gradient, expected_gradient, dtype, classes + 4 + divisor_terms, 1 / count, f"the gradient of {loss}")


def random_cross_entropy(rng, shape):
    loss = CrossEntropy(
        ignore_index=rng.pick(-100, 255, 0),
        class_weights=rng.pick(None, rng.uniform(0.5, 2, shape[1])),
        label_smoothing=rng.pick(0, 0.1, 1),
    )
    labels = rng.integers(shape[1], size=(shape[0], *shape[2:]))
    return loss, np.where(rng.random(labels.shape) < 0.3, loss.ignore_index, labels)


def random_squared_error(rng, shape):
    return MSE(), rng.values(*shape)


def random_binary_cross_entropy(rng, shape):
    loss = BinaryCrossEntropy(rng.pick(None, 0, 2.5, rng.uniform(0.5, 2, shape[1])))
    return loss, rng.pick(rng.random(shape, np.float32), rng.random(shape) < 0.5)


each_loss = pytest.mark.parametrize("draw", [random_cross_entropy, random_squared_error, random_binary_cross_entropy])


@each_loss
def test_random_losses_per_image_and_per_pixel_agree_with_the_reference(draw, dtype):
    for rng, _ in draws(18, dtype, draw.__name__):
        scores = rng.values(rng.between(1, 6), *rng.shape(), scale=3)
        loss, targets = draw(rng, scores.shape)
        check_loss(loss, scores, targets, dtype, max_batch=len(scores) + rng.pick(0, 3))


@each_loss
@pytest.mark.parametrize("shape", [(5, 11, 40, 30), (21, 1001)])
def test_the_divisor_is_the_whole_batchs_over_many_tasks_and_copies(draw, shape, dtype):
    rng = Random(draw.__name__, shape)
    loss, targets = draw(rng, shape)
    check_loss(loss, rng.values(*shape), targets, dtype, copies=3)


@each_loss
def test_the_gradient_agrees_with_finite_differences(draw):
    for rng, _ in draws(3, "float64", draw.__name__):
        scores, direction, step = rng.values(3, 5, 4), rng.values(3, 5, 4), 1e-6
        loss, targets = draw(rng, scores.shape)
        value, gradient = measure(loss, scores, targets, "float64")
        above, below = (measure(loss, scores + move * direction, targets, "float64")[0] for move in (step, -step))
        assert_close(np.sum(gradient * direction), (above - below) / (2 * step), "float64", scale=value / step)


@each_loss
def test_scale_multiplies_the_gradient_but_not_the_loss(draw, dtype):
    rng = Random("scale")
    scores = rng.values(4, 5, 3)
    loss, targets = draw(rng, scores.shape)
    (value, gradient), scaled = (measure(loss, scores, targets, dtype, scale=scale) for scale in (1, -0.25))
    np.testing.assert_equal(scaled, (value, gradient * -0.25))


@each_loss
def test_evaluate_gives_the_loss_of_the_whole_data_set(draw, dtype):
    rng = Random("evaluate", draw.__name__)
    scores = rng.values(7, 5, 3, 2)
    loss, targets = draw(rng, scores.shape)
    net = tm.CNN([tm.Normalize()], scores.shape[1:], max_batch=3, loss=loss, dtype=dtype)
    assert_close(
        tm.evaluate(net, (scores, targets))["loss"], reference.loss(loss, scores, targets)[0], dtype, scores.size
    )


@pytest.mark.parametrize(
    ("loss", "label"),
    [(CrossEntropy(), -100), (CrossEntropy(1, label_smoothing=0.2), 1), (CrossEntropy(class_weights=[0, 1, 1]), 0)],
    ids=repr,
)
def test_a_batch_that_is_all_ignored_gives_zero(loss, label, dtype):
    value, gradient = measure(loss, Random("ignored").values(2, 3, 4), np.full((2, 4), label), dtype)
    assert value == 0
    assert not gradient.any()


@pytest.mark.parametrize("level", [Level.TRAIN, Level.TRAIN_INSPECT])
def test_cross_entropy_looks_through_a_final_softmax(level, dtype):
    # The label's probability underflows, so only the logits can give this loss.
    value, gradient = measure(CrossEntropy(), [[0, -2000]], [1], dtype, after=[tm.Softmax()], level=level)
    assert value == 2000
    assert gradient.tolist() == [[1, -1]]


def test_other_losses_take_a_final_softmax_as_it_is(dtype):
    value, gradient = measure(MSE(), [[3, 3]], [[1, 0]], dtype, after=[tm.Softmax()])
    assert value == 0.25
    assert gradient.tolist() == [[-0.25, 0.25]]


def test_the_loss_takes_the_first_of_several_outputs(dtype):
    check_loss(MSE(), [[1.0, 2.0]], [[0, 5]], dtype, after=[tm.Tanh()], outputs=["scores", "tanh1"])


def test_an_output_of_one_pixel_takes_a_label_per_image(dtype):
    check_loss(CrossEntropy(), Random("pixel").values(3, 4, 1, 1), [3, 0, 2], dtype)


@pytest.mark.parametrize("size", [100, 1e4, 1e30])
def test_extreme_logits(size, dtype):
    logits = np.float32([[size, -size, 0]] * 3)
    check_loss(CrossEntropy(label_smoothing=0.1), logits, [0, 1, 2], dtype)
    check_loss(BinaryCrossEntropy(2), logits, [[0, 1, 0], [1, 0, 1], [0.5] * 3], dtype)


@pytest.mark.parametrize("offset", [1e4, -1e12, 1e30])
def test_cross_entropy_ignores_an_offset_that_all_logits_share(offset, dtype):
    assert_close(measure(CrossEntropy(), np.full((1, 3), offset), [1], dtype)[0], math.log(3), dtype)


def test_a_class_can_be_ruled_out_by_a_logit_of_minus_infinity(dtype):
    check_loss(CrossEntropy(), [[1, -np.inf, 2]], [0], dtype)


def test_a_confident_right_answer_keeps_its_small_binary_loss(dtype):
    value, gradient = measure(BinaryCrossEntropy(), [[40, -40]], [[1, 0]], dtype)
    assert_close(value, math.exp(-40), dtype, terms=4)
    assert_close(gradient, np.array([[-0.5, 0.5]]) * math.exp(-40), dtype, terms=4)


@each_loss
def test_a_nan_score_raises(draw, dtype):
    loss, targets = draw(Random("nan"), (8, 19))
    with pytest.raises(tm.NonFiniteError):
        measure(loss, np.where(np.eye(8, 19, 9), np.nan, 0), targets, dtype)


def test_gradients_add_up_over_calls(dtype):
    rng = Random("twice")
    net = tm.CNN([tm.Linear(3)], (4,), max_batch=5, level=Level.TRAIN, dtype=dtype)
    x, labels = rng.values(5, 4), rng.integers(3, size=5)
    net.accumulate(x, labels)
    whole = net.get_grads()
    net.zero_grad()
    net.accumulate(x[:2], labels[:2], 2 / 5)
    net.accumulate(x[2:], labels[2:], 3 / 5)
    for key, value in net.get_grads().items():
        assert_close(value, whole[key], dtype, scale=largest(x), what=key)


@pytest.mark.parametrize("label", [3, -1, 1.5, 2**32 + 1])
def test_a_label_that_is_no_class_is_named(label):
    with refusal(label):
        measure(CrossEntropy(), np.zeros((2, 3)), [0, label], "float32")


@pytest.mark.parametrize(
    ("loss", "shape"),
    [
        (CrossEntropy(), (2,)),
        (CrossEntropy(), (2, 1)),
        (MSE(), (2, 3, 1)),
        (MSE(), (1, 3, 4)),
        (BinaryCrossEntropy(), (2, 4)),
    ],
    ids=repr,
)
def test_targets_are_never_broadcast(loss, shape):
    with refusal(shape):
        measure(loss, np.zeros((2, 3, 4)), np.zeros(shape, int), "float32")


@pytest.mark.parametrize("target", [-0.5, 255])
def test_binary_targets_outside_zero_to_one_are_named(target):
    with refusal(target):
        measure(BinaryCrossEntropy(), [[0, 0]], [[1, target]], "float32")


@pytest.mark.parametrize(("kind", "argument"), [(CrossEntropy, "class_weights"), (BinaryCrossEntropy, "pos_weight")])
def test_weights_for_other_classes_are_refused(kind, argument):
    with refusal(argument, 2, 3):
        tm.plan([tm.Linear(3)], (4,), loss=kind(**{argument: [1, 1]}))


@pytest.mark.parametrize(
    ("kind", "argument", "value", "error"),
    [
        (CrossEntropy, "ignore_index", 0.5, TypeError),
        (CrossEntropy, "class_weights", [1, -1], ValueError),
        (CrossEntropy, "label_smoothing", 1.5, ValueError),
        (BinaryCrossEntropy, "pos_weight", np.nan, ValueError),
    ],
)
def test_a_bad_argument_is_named(kind, argument, value, error):
    with refusal(argument, error=error):
        kind(**{argument: value})
