"""Build options: levels, frozen layers, outputs, and the refusal of bad ones."""

import numpy as np
import pytest
from samples import (
    CLASSES,
    SHAPE,
    assert_close,
    assert_same,
    batch,
    differing,
    every_layer,
    plain,
    stateful,
    trained,
    trainer,
)

import pytiml as tm
from pytiml import Level

X, Y = batch()


def levels_of(net):
    return {layer.name: net[layer.name].level for layer in net.layers}


def test_levels_have_their_documented_numbers():
    assert [Level.TRAIN_INSPECT, Level.INFER_INSPECT, Level.INFER, Level.TRAIN] == [1, 2, 3, 4]


def test_the_default_level_follows_the_optimizer():
    assert set(levels_of(trainer()).values()) == {Level.TRAIN}
    assert set(levels_of(tm.CNN(plain(), SHAPE)).values()) == {Level.INFER}


def test_the_last_matching_name_or_glob_wins():
    net = trainer(plain, level=3, levels={"conv1": 2, "*1": "train_inspect", "relu?": Level.TRAIN})
    assert levels_of(net) == {"conv1": 1, "relu1": 4, "maxpool1": 1, "conv2": 3, "tanh1": 1, "head": 3}


@pytest.mark.parametrize("seed", range(6))
def test_inspecting_any_mix_of_layers_changes_only_rounding(seed):
    random = np.random.default_rng(seed)
    names = list(levels_of(tm.CNN(every_layer(), SHAPE)))
    pooled = {name: Level.TRAIN if random.random() < 0.7 or name == "head" else Level.INFER for name in names}
    inspecting = {Level.TRAIN: Level.TRAIN_INSPECT, Level.INFER: Level.INFER_INSPECT}
    mixed = {name: inspecting[level] if random.random() < 0.5 else level for name, level in pooled.items()}

    def results(levels):
        net = trained(every_layer, levels=levels, dtype="float64", input_grad=True)
        dx = net.backward(net.forward(X) ** 2)
        net.update()
        return net.get_params() | {"dx": dx, "scores": net.predict(X)}

    assert_close(results(mixed), results(pooled))


@pytest.mark.parametrize("frozen", [Level.INFER, Level.INFER_INSPECT])
class TestFrozenLayers:
    def test_only_the_head_trains(self, frozen):
        net = trainer(optimizer=tm.AdamW(weight_decay=0.5), level=frozen, levels={"head": Level.TRAIN})
        before = net.get_params()
        net.train_step(X, Y)
        head = {"head.weight", "head.bias"}
        assert differing(net.get_params(), before) == head
        assert net.get_grads().keys() == net.get_params(trainable_only=True).keys() == head

    def test_layers_on_both_sides_train_as_if_it_did(self, frozen):
        whole, net = trainer(plain, dtype="float64"), trainer(plain, dtype="float64", levels={"conv2": frozen})
        before = net["conv2"].params
        whole.train_step(X, Y)
        net.train_step(X, Y)
        assert_close(net.get_params(), whole.get_params() | {f"conv2.{name}": before[name] for name in before})

    def test_batch_norm_and_dropout_run_as_at_inference(self, frozen):
        levels = {"batchnorm1": frozen, "dropout1": frozen}
        net = trained(dtype="float64").copy(share_params=False, levels=levels)
        before = net["batchnorm1"].params
        assert_close(net.forward(X), net.predict(X))
        net.train_step(X, Y)
        assert_same(net["batchnorm1"].params, before)

    def test_input_grad_passes_through_a_network_that_is_all_frozen(self, frozen):
        nets = [trainer(plain, optimizer=None, level=level, input_grad=True, dtype="float64") for level in (4, frozen)]
        expected, dx = (net.backward(net.forward(X)) for net in nets)
        assert expected.any()
        assert_close(dx, expected)
        assert nets[1].get_grads() == {}


@pytest.mark.parametrize(
    ("relu_level", "input_grad", "reaches_the_pool"),
    [(Level.TRAIN, False, False), (Level.TRAIN, True, True), (Level.TRAIN_INSPECT, False, True)],
)
def test_backward_stops_at_the_lowest_layer_that_learns_or_shows_its_delta(relu_level, input_grad, reaches_the_pool):
    net = trainer(plain, levels={"conv1": Level.INFER, "relu1": relu_level}, input_grad=input_grad)
    reached = {op.layer for op in net._engine.programs["backward"].ops}
    assert "conv2" in reached
    assert ("maxpool1" in reached) == reaches_the_pool


def test_running_statistics_are_not_trainable():
    net = trainer()
    statistics = net.get_params().keys() - net.get_params(trainable_only=True).keys()
    assert statistics == {"batchnorm1.running_mean", "batchnorm1.running_var"}


class TestOutputs:
    def test_a_list_gives_a_tuple_and_a_name_an_array(self):
        scores, maps = trainer(plain, outputs=["head", "conv1"], dtype="float64").predict(X)
        assert_close(scores, trainer(plain, dtype="float64").predict(X))
        assert_close(maps, tm.CNN(plain()[:1], SHAPE, dtype="float64").predict(X))
        (only,) = trainer(plain, outputs=["conv1"], dtype="float64").predict(X)
        assert_close(only, maps)
        assert_close(trainer(plain, outputs="conv1", dtype="float64").predict(X), maps)

    def test_the_loss_takes_the_first(self):
        net, single = trainer(outputs=["head", "conv1"], dtype="float64"), trainer(dtype="float64")
        assert_close(net.accumulate(X, Y), single.accumulate(X, Y))
        assert_close(net.get_grads(), single.get_grads())

    def test_backward_adds_the_gradients_of_all(self):
        def dx(outputs):
            net = trainer(stateful, outputs=outputs, input_grad=True, dtype="float64")
            return net.backward(net.forward(X))

        assert_close(dx(["head", "conv1", "relu1"]), dx("head") + dx("conv1") + dx("relu1"))

    def test_out_and_dy_need_an_array_for_each(self):
        net = trainer(outputs=["head", "conv1"])
        scores, _ = net.forward(X)
        with pytest.raises(ValueError, match="dy must be a tuple of 2"):
            net.backward(scores)
        with pytest.raises(ValueError, match="out must be a tuple of 2"):
            net.predict(X, out=(scores,))


def test_the_dtype_is_that_of_results_and_parameters(dtype):
    net = trainer(dtype=np.dtype(dtype))
    assert {values.dtype.name for values in (net.predict(X), *net.get_params().values())} == {dtype}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"max_bacth": 4}, TypeError, "'max_bacth'; did you mean 'max_batch'"),
        ({"optimizer": tm.SGD(0.1)}, ValueError, "max_batch is required with an optimizer"),
        ({"optimizer": tm.SGD, "max_batch": 1}, TypeError, "optimizer must be an optimizer"),
        ({"loss": "mse"}, TypeError, "loss must be a loss"),
        ({"loss": tm.CrossEntropy(class_weights=[1, 2])}, ValueError, "class_weights has 2 values.* 4 classes"),
        ({"max_batch": 0}, ValueError, "max_batch must be at least 1"),
        ({"threads": 0}, ValueError, "threads must be at least 1"),
        ({"copies": 1.5}, TypeError, "copies must be a whole number"),
        ({"seed": -1}, ValueError, "seed must be at least 0"),
        ({"dtype": "float16"}, ValueError, "dtype must be 'float32' or 'float64'"),
        ({"input_grad": "yes"}, TypeError, "input_grad must be True or False"),
        ({"level": 5}, ValueError, "level must be a Level"),
        ({"levels": {"head": 0}}, ValueError, "levels must be .* a Level"),
        ({"levels": {"dense*": 3}}, ValueError, r"levels: .*'dense\*'"),
        ({"outputs": ["head", "tail"]}, ValueError, "outputs: unknown layer 'tail'"),
        ({"classes": ["cat", "dog"]}, ValueError, f"classes has 2 names, but head gives {CLASSES}"),
        ({"classes": "abcd"}, TypeError, "classes must be a list"),
    ],
)
def test_a_bad_option_is_refused_by_name(options, error, message):
    for build in (tm.CNN, tm.plan):
        with pytest.raises(error, match=message):
            build(plain(), SHAPE, **options)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (tm.CrossEntropy(255, [1, 5], 0.1), tm.CrossEntropy(255, None, 0.1)),
        (tm.CrossEntropy(2), tm.CrossEntropy()),
        (tm.BinaryCrossEntropy([1, 5]), tm.BinaryCrossEntropy()),
        (tm.BinaryCrossEntropy(5), tm.BinaryCrossEntropy(5)),
    ],
    ids=repr,
)
def test_what_a_saved_loss_says_of_each_class_blocks_no_other_output(loss, expected, tmp_path):
    tm.CNN([tm.Linear(3, name="body"), tm.Linear(2, name="head")], (4,), loss=loss).save(tmp_path / "net")
    assert tm.load(tmp_path / "net")._options.loss == loss
    for change in ({"replace": {"head": tm.Linear(3)}}, {"outputs": "body"}):
        assert tm.load(tmp_path / "net", **change)._options.loss == expected


@pytest.mark.parametrize(
    ("changes", "is_kept"),
    [
        ({"replace": {"head": tm.Linear(3)}}, False),
        ({"replace": {"head": tm.Linear(4)}, "classes": list("wxyz")}, False),
        ({"replace": {"head": tm.Linear(4)}}, True),
        ({"classes": list("ABCD")}, True),
    ],
)
def test_a_new_head_for_other_classes_forgets_the_weights_and_masks_of_the_old(changes, is_kept, tmp_path):
    loss, preprocess = tm.CrossEntropy(class_weights=[1, 2, 3, 4]), tm.Preprocess(0.5, masks="indices")
    net = tm.CNN(plain(), SHAPE, classes=list("abcd"), loss=loss, preprocess=preprocess)
    net.save(tmp_path / "net")
    for new in (tm.load(tmp_path / "net", **changes), net.copy(share_params=False, **changes)):
        assert new._options.loss == (loss if is_kept else tm.CrossEntropy())
        assert new.preprocess == (preprocess if is_kept else tm.Preprocess(0.5))
