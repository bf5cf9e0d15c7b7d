"""Names, wiring and shapes."""

import numpy as np
import pytest
from samples import SHAPE, assert_close, assert_same, batch, plain, trainer

import pytiml as tm


def names(*layers):
    return [layer.name for layer in tm.CNN(layers, SHAPE).layers]


def test_a_default_name_is_the_kind_and_its_count():
    layers = (tm.Conv(2, 1), tm.ReLU(), tm.Conv(2, 1, name="middle"), tm.BatchNorm(), tm.Conv(2, 1))
    assert names(*layers) == ["conv1", "relu1", "middle", "batchnorm1", "conv3"]


def test_default_names_avoid_those_that_are_taken():
    assert names(tm.ReLU(), tm.ReLU(name="relu1")) == ["relu2", "relu1"]
    assert len(set(names(tm.ReLU6(), *[tm.ReLU()] * 61))) == 62  # "relu6" + "1" meets "relu" + "61"


def test_one_description_used_twice_gives_two_layers():
    conv = tm.Conv(3, 1)
    params = tm.CNN([conv, conv], SHAPE).get_params()
    assert not np.array_equal(params["conv1.weight"], params["conv2.weight"])


def test_a_name_may_hold_dots_and_brackets():
    net = trainer(
        lambda: [tm.Conv(2, 1, name="stage.0"), tm.Linear(4, name="stage[1].fc")],
        level=tm.Level.INFER,
        levels={"stage[1].fc": tm.Level.TRAIN},
    )
    assert list(net.get_grads()) == ["stage[1].fc.weight", "stage[1].fc.bias"]
    assert_same(net.copy(share_params=False).get_params(), net.get_params())


def test_a_networks_layers_build_it_again():
    net = trainer()
    assert_same(tm.CNN(net.layers, net.input_shape).get_params(), net.get_params())


def test_a_layer_takes_the_one_before_it_or_those_that_it_names():
    layers = [
        tm.ReLU(name="positive"),
        tm.Tanh(inputs="input"),
        tm.Normalize(scale=3, name="tripled"),
        tm.Add(inputs=["positive", "tripled", "input", "positive"]),
    ]
    x = batch()[0].astype("f8")
    assert_close(tm.CNN(layers, SHAPE, dtype="float64").predict(x), 2 * np.maximum(x, 0) + 3 * np.tanh(x) + x)


def test_a_branch_that_leads_nowhere_gets_no_gradient():
    net = trainer(lambda: [tm.Conv(2, 3, name="unused"), tm.Linear(4, inputs="input", name="head")])
    net.accumulate(*batch())
    assert {key for key, values in net.get_grads().items() if values.any()} == {"head.weight", "head.bias"}


def test_a_built_layer_tells_its_shape_and_parameters():
    net = trainer(plain)
    assert [net[layer.name].shape for layer in net.layers] == [
        *((6, 8, 8), (6, 8, 8), (6, 4, 4)),
        *((5, 2, 2), (5, 2, 2), (4,)),
    ]
    assert {name: values.shape for name, values in net["conv2"].params.items()} == {
        "weight": (5, 6, 3, 3),
        "bias": (5,),
    }
    with pytest.raises(KeyError, match="'haed'; did you mean 'head'"):
        net["haed"]


def test_a_one_dimensional_network_is_one_of_a_single_row_without_that_axis():
    line = tm.CNN([tm.Conv(4, 3, 2, 1), tm.MaxPool(2)], (3, 20), dtype="float64")
    row = tm.CNN([tm.Conv(4, (1, 3), (1, 2), (0, 1)), tm.MaxPool((1, 2))], (3, 1, 20), dtype="float64")
    weight, bias = line.get_params().values()
    row.set_params({"conv1.weight": weight[:, :, None], "conv1.bias": bias})
    x, _ = batch(shape=(3, 20))
    assert_close(line.predict(x), row.predict(x[:, :, None])[:, :, 0])


@pytest.mark.parametrize("build", [tm.CNN, tm.plan])
@pytest.mark.parametrize(
    ("layers", "shape", "error", "message"),
    [
        ([], SHAPE, ValueError, "layers must be a list that is not empty"),
        ([tm.ReLU], SHAPE, TypeError, "layers must be a list in which each is a layer"),
        (tm.ReLU(), SHAPE, TypeError, "layers must be a list"),
        ([tm.ReLU()], (2,) * 8, ValueError, "input_shape"),
        ([tm.ReLU()], (3, 0, 8), ValueError, "input_shape must be"),
        ([tm.ReLU()], (4, 1 << 16, 1 << 16), ValueError, "input_shape: .* beyond the limits"),
        ([tm.ReLU(name="a"), tm.Tanh(name="a")], SHAPE, ValueError, "2 layers are named 'a'"),
        ([tm.ReLU(name="input")], SHAPE, ValueError, "no layer may be named 'input'"),
        ([tm.ReLU(), tm.Tanh(inputs="rleu1")], SHAPE, ValueError, "tanh1: .*'rleu1'; did you mean 'relu1'"),
        ([tm.ReLU(inputs="later"), tm.Tanh(name="later")], SHAPE, ValueError, "relu1: .*'later'.*earlier layers"),
        ([tm.ReLU(name="loop", inputs="loop")], SHAPE, ValueError, "loop: unknown input 'loop'"),
        ([tm.ReLU(inputs=["input", "input"])], SHAPE, ValueError, "relu1: takes one input, got 2"),
        ([tm.Conv(2, 9)], SHAPE, ValueError, "conv1: .* 8 rows .* the 9 "),
        ([tm.Conv(2, 1), tm.Add(inputs=["input", "conv1"])], SHAPE, ValueError, r"add1: .*\(2, 8, 8\)"),
        ([tm.Linear(5), tm.Conv(2, 1)], SHAPE, ValueError, r"conv1: .*\(5,\)"),
    ],
)
def test_a_bad_graph_is_refused_by_name(build, layers, shape, error, message):
    with pytest.raises(error, match=message):
        build(layers, shape)
