"""What is fused, and that it gives the reference's results at sizes that make several boxes, blocks and spans."""

import numpy as np
import pytest
from numerics import Random, Trial, assert_close, kernels_of, largest, layers_running

import pytiml as tm
from pytiml import BatchNorm, Conv, Level, ReLU, ReLU6

READERS = {
    "a padded convolution": [Conv(9, 3, padding=1)],
    "a pointwise convolution": [Conv(70, 1)],
    "a strided pointwise convolution": [Conv(9, 1, 2)],
    "groups": [Conv(6, 3, 2, 1, groups=2)],
    "a depthwise convolution": [Conv(22, 3, 2, 1, groups=22)],
    "Winograd": [Conv(9, 3, algorithm="winograd")],
    "a pool": [tm.MaxPool(3, 2, 1)],
    "two convolutions": [
        Conv(4, 1, name="left"),
        Conv(4, 3, padding=1, inputs="clamp"),
        tm.Mul(inputs=["left", "conv3"]),
    ],
}


def agreeing(layers, shape, dtype, **options):
    """A network that has passed the comparison. Its batch is drawn again until no clamp depends on rounding."""
    for attempt in range(100):
        trial = Trial(layers, shape, dtype, Random(layers, attempt), **options)
        clamped = [site.inputs[0] for site in trial.expected.sites.values() if isinstance(site.layer, ReLU | ReLU6)]
        if all(np.abs(x - corner).min() > 1e-5 for x in clamped for corner in (0, 6)):
            trial.check()
            return trial.net
    pytest.fail("every batch has a value at a corner")


@pytest.mark.parametrize("readers", READERS.values(), ids=READERS)
def test_a_training_batch_norm_and_its_clamp_take_no_pass_of_their_own(readers, dtype):
    layers = [Conv(22, 1, bias=False), BatchNorm(), ReLU6(name="clamp"), *readers]
    net = agreeing(layers, (3, 21, 23), dtype, batch=2, max_batch=3)
    assert layers_running("Pointwise", net, "forward") == layers_running("TakePartialSums", net, "forward") == []
    assert layers_running("BatchNormSums", net, "backward") == ["batchnorm1"]
    assert "batchnorm1" not in layers_running("TakePartialSums", net, "backward")


def test_a_map_that_someone_needs_whole_is_stored():
    layers = [BatchNorm(), ReLU(name="clamp"), Conv(4, 3, name="conv"), tm.AvgPool(2, inputs="clamp", name="mean")]
    for outputs in (["conv", "mean"], ["conv", "clamp"]):
        net = agreeing(layers if "mean" in outputs else layers[:3], (5, 6, 6), "float64", batch=2, outputs=outputs)
        assert "Pointwise" in kernels_of(net, "forward")


SUMMERS = {
    "several spans": (Conv(530, 1), (300, 3, 3), 5),
    "groups that share a vector": (Conv(15, 3, groups=3), (6, 30, 30), 2),
    "boxes within a row": (Conv(5, 3, padding=1), (2, 3, 811), 2),
    "phases": (tm.ConvTranspose(5, 3, 2), (4, 3, 433), 2),
    "tiles within a row": (Conv(5, 3, padding=1, algorithm="winograd"), (2, 6, 141), 2),
    "several images per box": (Conv(24, 3, padding=1), (10, 5, 5), 37),
    "a row kernel": (tm.AvgPool(2), (7, 90, 90), 2),
}


@pytest.mark.parametrize(("layer", "shape", "batch"), SUMMERS.values(), ids=SUMMERS)
def test_statistics_are_taken_by_whoever_writes_the_map(layer, shape, batch, dtype):
    net = agreeing([BatchNorm(), layer, BatchNorm()], shape, dtype, batch=batch, max_batch=batch + 3, threads=2)
    assert (
        kernels_of(net, "forward").count("TakePartialSums") == kernels_of(net, "backward").count("TakePartialSums") == 1
    )


def test_fused_statistics_lose_nothing_to_a_large_mean(dtype):
    x = Random("mean").values(4, 1, 30, 30).round(2) + 4096
    net = tm.CNN([Conv(1, 1, bias=False), BatchNorm()], x.shape[1:], max_batch=4, level=Level.TRAIN, dtype=dtype)
    net.set_params({"conv1.weight": [[[[1]]]]}, strict=False)
    net.forward(x)
    count, _, squares = net["batchnorm1"].state["staged_statistics"]
    assert_close(squares / count, [x.astype(dtype).astype(np.float64).var()], dtype, terms=100)


@pytest.mark.parametrize(
    ("depthwise", "shape"),
    [
        (Conv(150, 3, padding=1, groups=150), (7, 5, 6)),
        (Conv(70, 3, 2, 1, groups=70), (11, 61, 47)),
        (Conv(9, (5, 3), padding=(6, 0, 1, 4), dilation=(1, 2), groups=9), (3, 4, 1900)),
        (Conv(20, 5, padding=2, groups=20), (4, 30)),
    ],
    ids=repr,
)
@pytest.mark.parametrize("activation", [ReLU6(), tm.SiLU(), tm.Sigmoid()], ids=repr)  # padding must stay zero
def test_a_pointwise_convolution_runs_inside_the_depthwise_one(depthwise, shape, activation, dtype):
    layers = [Conv(depthwise.channels, 1), BatchNorm(), activation, depthwise, BatchNorm(), ReLU()]
    trial = Trial(layers, shape, dtype, Random(shape), batch=2, max_batch=3, level=Level.INFER, input_grad=False)
    assert [kernel for kernel in kernels_of(trial.net, "predict") if kernel != "Copy"] == ["ExpandDepthwise"]
    scale = np.abs(trial.expected.maps["conv1"]).max()
    assert_close(trial.net.predict(trial.x), trial.expected.output, dtype, trial.terms, scale)


@pytest.mark.parametrize(
    "first",
    [
        Conv(8, 1, 2),
        Conv(8, 1, padding=1),
        Conv(8, 1, groups=2),
        Conv(8, 3),
        Conv(8, 1, bias="unshared"),
        tm.ConvTranspose(8, 1),
    ],
    ids=repr,
)
@pytest.mark.parametrize("stride", [1, 2])
def test_other_layers_before_a_depthwise_convolution(first, stride):
    for kernel in (1, 3):
        agreeing([first, Conv(8, kernel, stride, groups=8)], (4, 7, 7), "float64", level=Level.INFER)


@pytest.mark.parametrize("other_reader", [[], [Conv(3, 3, 2, 1, inputs="relu1"), tm.Add(inputs=["maxpool1", "conv2"])]])
def test_a_clamp_before_a_pool_gates_the_pooled_delta(other_reader, dtype):
    net = agreeing([Conv(3, 1), ReLU(), tm.MaxPool(3, 2, 1), *other_reader], (2, 9, 9), dtype)
    epilogues = [op.epilogue for op in net._engine.programs["backward"].ops if op.epilogue]
    masks = [each.clamp_mask.map for each in epilogues if each.clamp_mask]
    assert (
        sorted(clamp_mask.count // net.plan.max_batch for clamp_mask in masks)
        == [3 * 5 * 5, 3 * 9 * 9][: 1 + bool(other_reader)]
    )


@pytest.mark.parametrize("reader", [Conv(4, 3, padding=1), tm.MaxPool(2)], ids=repr)
@pytest.mark.parametrize("shape", [(3, 4, 4), (3, 2, 2), (3, 8), (1, 2)])
def test_an_unshared_bias_and_a_normalize_are_not_taken_for_a_batch_norm(shape, reader, dtype):
    agreeing([Conv(shape[0], 1, bias="unshared"), tm.Normalize(0.5, 2), reader], shape, dtype, level=Level.INFER)


CURVES = [tm.SiLU(), tm.HardSwish(), tm.LeakyReLU(0.25), tm.Sigmoid(), tm.GELU(), tm.Mish(), tm.ELU(), tm.PReLU(True)]
WRITERS = {
    "a convolution and its batch norm": [Conv(19, 3, padding=1), BatchNorm()],
    "Winograd": [Conv(19, 3, algorithm="winograd")],
    "a depthwise convolution": [Conv(18, 3, 2, groups=18)],
    "a transposed convolution": [tm.ConvTranspose(19, 2, 2)],
    "a residual": [Conv(18, 1, name="body"), tm.Add(inputs=["body", "input"])],
    "an expansion": [Conv(40, 1), tm.SiLU(), Conv(40, 3, padding=1, groups=40)],
    "a layer norm": [tm.LayerNorm(1)],
    "Linear": [tm.Linear(19, axis=1)],
}


@pytest.mark.parametrize("writer", WRITERS)
def test_an_activation_joins_the_operation_before_it_at_inference(writer, dtype):
    def operations(net):
        return len(kernels_of(net, "predict"))

    # Another loss would keep the logits before a sigmoid.
    rng, options = Random(writer), {"batch": 2, "max_batch": 2, "level": Level.INFER, "loss": tm.MSE()}
    plain = Trial(WRITERS[writer], (18, 7, 9), dtype, rng, input_grad=False, **options)
    for curve in CURVES:
        trial = Trial([*WRITERS[writer], curve], (18, 7, 9), dtype, rng, input_grad=False, **options)
        with trial.described():
            assert operations(trial.net) == operations(plain.net)
            scale = largest(*trial.expected.maps.values())
            assert_close(trial.net.predict(trial.x), trial.expected.output, dtype, trial.terms, scale)


@pytest.mark.parametrize(
    "after",
    [
        [tm.SiLU(), tm.GELU()],
        [tm.SiLU(), BatchNorm(), ReLU()],
        [ReLU6(), tm.Sigmoid(), tm.Clip(0.25, 0.75)],
        [tm.PReLU(True), tm.Scale(bias=True), tm.Tanh()],
        [tm.SiLU(name="bent"), tm.Add(inputs=["bent", "input"]), tm.HardSwish()],
        [tm.Mish(name="bent"), tm.Mul(inputs=["bent", "conv1"])],
    ],
    ids=lambda layers: ", ".join(type(each).__name__ for each in layers),
)
def test_what_follows_a_joined_activation_stays_behind_it(after, dtype):
    agreeing([Conv(18, 3, padding=1), *after], (18, 5, 6), dtype, level=Level.INFER)
