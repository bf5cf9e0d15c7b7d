from dataclasses import replace

import pytest
from numerics import CHANNEL_COUNTS, check, check_by_finite_differences, draws, refusal

import pytiml as tm
from pytiml import Add, Concat, Mul

BRANCHES = [tm.Tanh(name="bent"), tm.Normalize(1, 2, name="moved", inputs="input")]
PIXELS = [tm.GlobalAvgPool(name="mean"), tm.Sigmoid(name="gate")]


@pytest.mark.parametrize("kind", [Add, Mul])
def test_random_operands_agree_with_the_reference(kind, dtype):
    # Operands may repeat, and those of one pixel come at any place in the list.
    for rng, level in draws(24, dtype, kind.__name__):
        shape = rng.shape()
        layers = BRANCHES + PIXELS if shape[1:] else BRANCHES
        names = ["input", *(layer.name for layer in layers)]
        merge = kind(inputs=[rng.pick(*names) for _ in range(rng.between(2, 4))])
        check([*layers, merge], shape, dtype, rng, level=level)


def test_random_concatenations_agree_with_the_reference(dtype):
    for rng, level in draws(18, dtype, "concat"):
        shape = rng.shape()
        other = tm.Conv(rng.pick(*CHANNEL_COUNTS), 1) if shape[1:] else tm.Linear(rng.pick(*CHANNEL_COUNTS))
        merge = Concat(inputs=[rng.pick("input", "bent", "other") for _ in range(rng.between(2, 4))])
        check([tm.Tanh(name="bent"), replace(other, name="other"), merge], shape, dtype, rng, level=level)


@pytest.mark.parametrize("kind", [Add, Mul])
def test_each_image_gets_its_own_pixel_when_tasks_span_images(kind, dtype):
    check([*PIXELS, kind(inputs=["gate", "input"])], (20, 13, 11), dtype, batch=9, threads=2)


@pytest.mark.parametrize(
    "merge",
    [
        Add(inputs=["input", "bent", "input"]),
        Add(inputs=["gate", "bent"]),
        Mul(inputs=["bent", "bent", "moved"]),
        Mul(inputs=["gate", "bent", "mean"]),
        Concat(inputs=["bent", "input", "bent"]),
    ],
    ids=repr,
)
def test_gradients_agree_with_finite_differences(merge):
    check_by_finite_differences([*BRANCHES, *PIXELS, merge], (3, 4, 5))


@pytest.mark.parametrize(
    ("other", "kind", "shape"),
    [
        (tm.Conv(3, 1), Add, (3, 4, 6)),
        (tm.MaxPool(2), Mul, (2, 2, 3)),
        (tm.MaxPool((2, 1)), Add, (2, 2, 6)),
        (tm.Conv(3, (4, 6)), Mul, (3, 1, 1)),
        (tm.Linear(2), Add, (2,)),
        (tm.MaxPool(2), Concat, (2, 2, 3)),
        (tm.GlobalAvgPool(), Concat, (2, 1, 1)),
    ],
)
def test_shapes_that_do_not_fit_are_refused_with_both_sizes(other, kind, shape):
    with refusal("culprit", (2, 4, 6), shape):
        tm.plan([replace(other, name="other"), kind(inputs=["input", "other"], name="culprit")], (2, 4, 6))


@pytest.mark.parametrize("kind", [Add, Mul, Concat])
@pytest.mark.parametrize(("inputs", "named"), [(None, "inputs"), (["input"], "inputs"), (["input", "later"], "later")])
def test_a_merge_needs_two_earlier_layers(kind, inputs, named):
    with refusal("culprit", named):
        tm.plan([kind(inputs=inputs, name="culprit"), tm.ReLU(name="later")], (2, 4))


def test_other_layers_refuse_two_inputs():
    with refusal("culprit", 2):
        tm.plan([tm.Tanh(name="bent"), tm.ReLU(inputs=["input", "bent"], name="culprit")], (2, 4))
