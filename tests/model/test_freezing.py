"""Which layers of a network in int8 train, and what is said to those who ask for more."""

import pytest
from samples import SHAPE

import pytiml as tm
from pytiml import Level

GRID = (0.05, 128)
ROUNDS, PRODUCT = tm.Int8(output=GRID), tm.Int8(GRID, GRID)
TRAINING = {"optimizer": tm.SGD(0.1), "max_batch": 4, "threads": 1}


def partly():
    """A float layer between two in int8, and a float head."""
    return [
        *(tm.Conv(4, 3, name="stem", int8=PRODUCT), tm.Conv(4, 1, name="kept"), tm.Conv(4, 3, int8=PRODUCT)),
        *(tm.Dropout(name="head.drop", int8=tm.Int8()), tm.Linear(5, name="head.hidden"), tm.ReLU(name="head.relu")),
        tm.Linear(3, name="head.out"),
    ]


def wholly():
    return [
        *(tm.Conv(4, 3, name="stem", int8=PRODUCT), tm.ReLU(int8=ROUNDS)),
        *(tm.Conv(3, 1, name="head", int8=PRODUCT), tm.GlobalAvgPool(name="pool", int8=ROUNDS)),
    ]


HEAD = ["head.hidden", "head.relu", "head.out"]


def training(net):
    return [name for name in net if net[name].level.trains]


def test_an_optimizer_trains_what_int8_leaves_free():
    net = tm.CNN(partly(), SHAPE, **TRAINING)
    assert training(net) == HEAD
    assert set(net.get_grads()) == {f"head.{name}.{key}" for name in ("hidden", "out") for key in ("weight", "bias")}


def test_the_implied_level_stays_implied_through_copies_and_checkpoints(tmp_path):
    net = tm.CNN(partly(), SHAPE, **TRAINING, copies=2)
    for _ in range(2):
        for each in (net.copy(share_params=True, optimizer=None), net.copies[1], net):
            each.save(tmp_path / "net", state=True)
            assert training(each) == training(tm.load(tmp_path / "net")) == HEAD
        net = tm.load(tmp_path / "net").copy(share_params=False)


def test_a_glob_passes_over_int8_layers_that_have_nothing_to_learn():
    net = tm.CNN(partly(), SHAPE, **TRAINING, level=Level.INFER, levels={"head.*": Level.TRAIN_INSPECT})
    assert training(net) == HEAD
    assert net["head.drop"].level is Level.INFER_INSPECT


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels": {"stem": "train"}}, "levels: stem cannot train, since it is in int8. To train stem, .* keep="),
        ({"levels": {"head.drop": "train"}}, "levels: head.drop cannot train, since it is in int8"),
        ({"levels": {"*": "train_inspect"}}, r"levels: stem cannot train \(nor can 2 more\)"),
        ({"levels": {"kept": "train"}}, "kept cannot train, since its gradient would have to pass conv3, which is in"),
        ({"level": "train"}, "level: stem cannot train .* Without level=, an optimizer trains the layers that can"),
        ({"input_grad": True}, "input_grad: the gradient of input would have to pass stem, which is in int8"),
        ({"dtype": "float64"}, "stem is in int8, which goes with float32; for float64, use the float model"),
    ],
)
def test_what_int8_rules_out_is_refused(options, message):
    for build in (tm.plan, tm.CNN):
        with pytest.raises(ValueError, match=message):
            build(partly(), SHAPE, **TRAINING, **options)


def test_an_optimizer_with_nothing_to_train_is_told_how_to_get_a_head():
    with pytest.raises(ValueError, match=r"no layer to train: .* is head, and it is in int8. .* replace={'head': "):
        tm.CNN(wholly(), SHAPE, **TRAINING)


def test_a_layer_that_would_get_only_part_of_its_gradient_is_frozen():
    layers = [tm.Conv(3, 1, name="fork"), tm.Conv(3, 1, name="side", int8=PRODUCT), tm.Add(inputs=["fork", "side"])]
    layers.append(tm.Linear(2, name="head"))
    assert training(tm.CNN(layers, SHAPE, **TRAINING)) == ["add1", "head"]
    layers[2] = tm.ReLU(inputs="fork")  # now no output needs the side
    assert training(tm.CNN(layers, SHAPE, **TRAINING)) == ["fork", "relu1", "head"]


def test_a_layer_is_frozen_with_one_whose_parameters_it_shares():
    layers = [tm.Conv(3, 1, name="owner"), tm.ReLU(int8=ROUNDS), tm.Conv(3, 1, name="twin", shares="owner")]
    layers.append(tm.Linear(2, name="head"))
    assert training(tm.CNN(layers, SHAPE, **TRAINING)) == ["head"]
    with pytest.raises(ValueError, match="twin cannot train, since it shares parameters with owner"):
        tm.CNN(layers, SHAPE, **TRAINING, levels={"twin": "train"})


def test_a_new_head_takes_the_layers_behind_it_to_float():
    net = tm.CNN(wholly(), SHAPE, threads=1)
    tuned = net.copy(share_params=False, replace={"head": tm.Conv(7, 1)}, **TRAINING)
    assert training(tuned) == ["head", "pool"]
    assert [layer.int8 for layer in tuned.layers] == [PRODUCT, ROUNDS, None, None]
    middle = net.copy(share_params=False, replace={"stem": tm.Conv(4, 3)})
    assert [layer.int8 for layer in middle.layers] == [None, ROUNDS, PRODUCT, ROUNDS]
