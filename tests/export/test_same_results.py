"""An exported library predicts and trains as Python does, bit for bit."""

import re

import numpy as np
import pytest
from c_exports import assert_same_in_c, train_like_drive
from samples import (
    CLASSES,
    SHAPE,
    assert_same,
    batch,
    every_layer,
    extended_layers,
    least_budget,
    per_pixel,
    stateful,
    trainer,
)

import pytiml as tm

ALL_THREADS = ("one 1", "pool 2", "pool 9", "own 3")
FROZEN = {"level": tm.Level.INFER, "levels": {"head": tm.Level.TRAIN}}


@pytest.mark.parametrize("layers", [every_layer, extended_layers])
def test_every_layer_with_any_number_of_threads(toolchain, tmp_path, layers):
    net = trainer(layers, threads=3, optimizer=tm.AdamW(tm.Warmup(tm.OneCycle(0.01, 120), 7), clip_norm=0.5))
    assert_same_in_c(toolchain, tmp_path, net, *batch(), 100, ALL_THREADS)


@pytest.mark.parametrize(
    "options",
    [
        {"copies": 4, "threads": 2, "loss": tm.CrossEntropy(class_weights=[1, 0.3, 2, 0.7])},
        {"micro_batch": 4, "copies": 2, "optimizer": tm.SGD(tm.StepLR(0.1, 3, 0.5), 0.9, 0.01, nesterov=True)},
        {"optimizer": tm.SGD(tm.Cosine(0.1, 8), lr_scales={"head": 3}), "level": tm.Level.TRAIN_INSPECT},
        {"optimizer": tm.Adam(0.01), "input_grad": True, **FROZEN},
        {"max_input_shape": SHAPE, "seed": 2**63 - 1},
    ],
    ids=lambda options: ",".join(options),
)
def test_options(toolchain, tmp_path, options):
    assert_same_in_c(toolchain, tmp_path, trainer(**options), *batch(), 10, ("one 1", "pool 2"))


@pytest.mark.slow
def test_bfloat16(toolchain, tmp_path):
    net = trainer(every_layer, precision="bfloat16", optimizer=tm.Adam(0.01, precision="bfloat16"), threads=2)
    assert_same_in_c(toolchain, tmp_path, net, *batch(), 100, ("one 1", "pool 2"))


def block_bytes(folder):
    return int(re.search(r"MEMORY_BYTES (\d+)", (folder / "model.h").read_text())[1])


def test_a_budget_covers_the_whole_block_and_recomputing_more_changes_no_bit(toolchain, tmp_path):
    shape = (3, 24, 24)
    roomy = trainer(every_layer, shape, memory_budget=0.8 * trainer(every_layer, shape).plan.total_bytes)
    net = trainer(every_layer, shape, memory_budget=roomy.plan.total_bytes + 1000)
    assert net.plan.recomputed
    assert_same_in_c(toolchain, tmp_path, net, *batch(shape=shape), 5)
    assert block_bytes(tmp_path) <= roomy.plan.total_bytes + 1000


def test_the_least_budget(toolchain, tmp_path):
    """Frozen weights are not in the block, so those of a layer that is not used make room for the operations."""

    def layers():
        return [tm.Linear(400, name="unused"), tm.Identity(inputs="input"), *every_layer()]

    options = {"max_batch": 6, "optimizer": tm.SGD(0.05), "threads": 1, "levels": {"unused": tm.Level.INFER}}
    net = trainer(layers, **options, memory_budget=least_budget(layers(), SHAPE, **options))
    assert net.plan.recomputed or net.plan.micro_batch < 6
    assert_same_in_c(toolchain, tmp_path, net, *batch(), 5)


def test_a_usual_size_below_the_largest_and_a_sum_of_losses(toolchain, tmp_path):
    loss = tm.LossSum([tm.CrossEntropy(ignore_index=3), tm.Dice(ignore_index=3)], weights=[1, 0.5])
    net = trainer(per_pixel, max_input_shape=(3, 64, 64), loss=loss, copies=2)
    masks = np.random.default_rng(0).integers(CLASSES, size=(6, 8, 8))
    assert_same_in_c(toolchain, tmp_path, net, batch()[0], masks, 5)


def test_several_inputs_outputs_and_kinds_of_target(toolchain, tmp_path):
    layers = [
        *(tm.Conv(4, 3, inputs="picture"), tm.GlobalAvgPool(), tm.Flatten(name="seen")),
        *(tm.Concat(inputs=["seen", "extra"], name="both"), tm.Linear(CLASSES, name="kind")),
        *(tm.Linear(2, inputs="both", name="place"), tm.Linear(3, inputs="both", name="flags")),
    ]
    loss = {"kind": tm.CrossEntropy(), "place": tm.Huber(), "flags": tm.BinaryCrossEntropy()}
    net = trainer(lambda: layers, {"picture": SHAPE, "extra": (5,)}, loss=loss, micro_batch=4)
    (x, y), rng = batch(), np.random.default_rng(1)
    assert_same_in_c(toolchain, tmp_path, net, (x, rng.random((6, 5))), (y, rng.random((6, 2)), rng.random((6, 3))), 5)


def test_a_detector_trains(toolchain, tmp_path):
    net = trainer(lambda: [tm.Conv(6, 3, 2, 1)], loss=tm.CentreLoss(max_boxes=2))
    boxes = np.tile(np.float32([[1, 0.4, 0.6, 0.3, 0.2], [-1, 0, 0, 0, 0]]), (6, 1, 1))
    assert_same_in_c(toolchain, tmp_path, net, batch()[0], boxes, 5)


def test_int8_and_a_head_that_trains_on_it(toolchain, tmp_path):
    x, y = batch()
    small = tm.quantize(tm.CNN(every_layer(), SHAPE), x, max_batch=6, threads=2)
    assert_same_in_c(toolchain, tmp_path / "predicts", small, x, threads=("one 1", "pool 2"))
    small = tm.quantize(tm.CNN(stateful(), SHAPE), x)
    tuned = small.copy(share_params=False, replace={"head": tm.Linear(CLASSES)}, max_batch=6, optimizer=tm.SGD(0.1))
    assert_same_in_c(toolchain, tmp_path / "trains", tuned, x, y, 100)


def test_training_goes_from_python_to_c_over_a_restart_and_back(toolchain, tmp_path):
    net, (x, y) = trainer(optimizer=tm.Adam(tm.Cosine(0.01, 20))), batch()
    train_like_drive(net, x, y, 3)
    net.accumulate(x, y)  # the next dropout masks depend on it
    net.zero_grad()
    assert_same_in_c(toolchain, tmp_path, net, x, y, 3)
    (tmp_path / "saved").rename(tmp_path / "resume")
    toolchain.drive(tmp_path, x, y, 3)
    back = tm.from_c(tmp_path, tmp_path / "saved")
    train_like_drive(back, x, y, 3)
    train_like_drive(net, x, y, 6)
    assert_same(back.get_params(), net.get_params())


def test_a_layer_copy_and_a_network_on_shared_parameters(toolchain, tmp_path):
    net = trainer(copies=2, max_batch=12)
    assert_same_in_c(toolchain, tmp_path / "copy", net.copies[1], batch()[0])
    assert_same_in_c(toolchain, tmp_path / "shared", net.copy(share_params=True), *batch(), 3)
