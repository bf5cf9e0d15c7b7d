"""Values are moved only where a kernel needs them in another order."""

import pytest
from numerics import Random, Trial

import pytiml as tm
from pytiml import Conv, Level, Linear, Transpose

TO_LAST, TO_FIRST = Transpose((0, 2, 3, 1)), Transpose((0, 3, 1, 2))
PROGRAMS = {Level.INFER: ["predict"], Level.TRAIN: ["predict", "forward", "backward"]}
each_level = pytest.mark.parametrize("level", PROGRAMS, ids=lambda level: level.name)


def copies(layers, level):
    """The most copies of a map in any program, when the layers lie between convolutions in a channels-last network."""
    whole = [TO_FIRST, Conv(16, 3, padding=1, name="stem"), *layers, Conv(8, 1), TO_LAST]
    trial = Trial(whole, (5, 6, 3), "float64", Random(layers), batch=2, level=level)
    trial.check()
    assert trial.net._engine.arena.build.catalogue.arguments("Copy")
    programs = [trial.net._engine.programs[name].ops for name in PROGRAMS[level]]
    least = 5 * 6 * trial.net.plan.max_batch  # which leaves out values per channel that are spread over the pixels
    return max(sum(op.kernel == "Copy" and op.x.count > least for op in ops) for ops in programs)


FREE = {
    "a channels-last input and output": [],
    "transposes that cancel": [Transpose((0, 3, 2, 1)), tm.Tanh(), Transpose((0, 3, 2, 1))],
    "a Keras block": [
        TO_LAST,
        tm.Scale(bias=True, axis=-1),
        tm.ReLU(),
        TO_FIRST,
        tm.MaxPool(2),
        TO_LAST,
        tm.ELU(),
        TO_FIRST,
    ],
    "a ConvNeXt block": [
        *(Conv(16, 7, padding=3, groups=16), TO_LAST, tm.LayerNorm(), Linear(64, axis=-1), tm.GELU()),
        *(
            Linear(16, axis=-1),
            tm.Scale(axis=-1),
            TO_FIRST,
            tm.Dropout(0, name="body"),
            tm.Add(inputs=["stem", "body"]),
        ),
    ],
    "pixels as tokens": [
        *(tm.Reshape((0, -1)), Transpose((0, 2, 1)), tm.LayerNorm(), Linear(16, axis=-1), tm.Softmax(-1)),
        *(Transpose((0, 2, 1)), tm.Reshape((0, 5, 6))),
    ],
    "norms over channels": [tm.LayerNorm(1), tm.GroupNorm(4), tm.InstanceNorm(), tm.L2Norm()],
    "a gate": [tm.ReduceMean((2, 3)), tm.Sigmoid(name="gate"), tm.Mul(inputs=["stem", "gate"])],
}


@each_level
@pytest.mark.parametrize("layers", FREE.values(), ids=FREE)
def test_what_needs_no_copy(layers, level):
    assert copies(layers, level) == 0


ONE_COPY = {
    "a channel shuffle": [tm.ChannelShuffle(2)],
    "a shuffle as PyTorch exports it": [tm.Reshape((2, 8, 5, 6)), Transpose((0, 2, 1, 3, 4)), tm.Reshape((16, 5, 6))],
    "a pixel shuffle": [tm.PixelShuffle(2)],
    "rows for columns": [Transpose((0, 1, 3, 2))],
}


@each_level
@pytest.mark.parametrize("layers", ONE_COPY.values(), ids=ONE_COPY)
def test_what_needs_one_copy(layers, level):
    assert copies(layers, level) == 1


def test_two_readers_share_one_copy():
    readers = [Conv(4, 1, name="a"), Conv(4, 3, padding=1, inputs="shuffled", name="b"), tm.Add(inputs=["a", "b"])]
    assert copies([tm.ChannelShuffle(2, name="shuffled"), *readers], Level.INFER) == 1


@pytest.mark.parametrize("layer", [tm.Tanh(), tm.Dropout(), tm.Scale(axis=-1)], ids=repr)
def test_inspection_changes_no_order_and_so_no_bit_of_a_later_sum(layer, dtype):
    trial = Trial([layer, tm.ReduceSum((1, 2, 3))], (8, 5, 6), dtype, Random(layer), batch=20, level=Level.INFER)
    inspected = trial.inspected_twin()
    assert inspected.predict(trial.x).tobytes() == trial.net.predict(trial.x).tobytes()
    trial.check(inspected)
    if isinstance(layer, tm.Dropout):
        assert inspected["dropout1"].state["mask"][:20].all()
