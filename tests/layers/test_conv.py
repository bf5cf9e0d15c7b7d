import math
from dataclasses import replace

import numpy as np
import pytest
from numerics import (
    CHANNEL_COUNTS,
    Random,
    Trial,
    assert_close,
    check,
    check_by_finite_differences,
    draws,
    every_level,
    refusal,
    run,
)
from random_layers import BLOCKING, random_convolution
from reference.windows import Axis, span, unfold

import pytiml as tm
from pytiml import Conv, ConvSum, ConvTranspose, Level

each_kind = pytest.mark.parametrize("kind", [Conv, ConvTranspose])
each_algorithm = pytest.mark.parametrize("algorithm", ["direct", "im2col"])


@each_kind
@each_algorithm
def test_random_geometries_agree_with_the_reference(kind, algorithm, dtype):
    for rng, level in draws(66, dtype, kind.__name__, algorithm):
        layer, shape = random_convolution(rng, kind, algorithm)
        check([layer], shape, dtype, rng, level=level)


def test_channel_counts_around_each_vector_width(dtype):
    for inputs, outputs in zip(CHANNEL_COUNTS, reversed(CHANNEL_COUNTS), strict=True):
        check([Conv(outputs, 3, padding=1), Conv(outputs, 3, padding=1, groups=outputs)], (inputs, 3, 5), dtype)


@pytest.mark.parametrize(("layer", "shape", "batch", "max_batch"), BLOCKING.values(), ids=BLOCKING)
def test_sizes_that_cross_the_blocking_limits(layer, shape, batch, max_batch, dtype):
    check([layer], shape, dtype, batch=batch, max_batch=max_batch, threads=2)


def test_a_bias_and_a_residual_are_added_once_however_many_blocks_there_are(dtype):
    layers = [Conv(130, 3, padding=1), tm.BatchNorm(name="body"), tm.Add(inputs=["body", "input"]), tm.Tanh()]
    check(layers, (130, 4, 4), dtype, levels={"body": Level.INFER})


@each_algorithm
def test_the_transpose_is_the_adjoint(algorithm, dtype):
    for rng, _ in draws(12, dtype, "adjoint", algorithm):
        layer, shape = random_convolution(rng, Conv, algorithm)
        forth = tm.CNN([replace(layer, bias=False, name="both")], shape, dtype=dtype)
        x, y = rng.values(1, *shape), rng.values(1, *forth["both"].shape)
        settings = vars(forth.layers[0]) | {"channels": shape[0]}
        back = tm.CNN([restoring(ConvTranspose(**settings), y.shape[2:], shape[1:])], y.shape[1:], dtype=dtype)
        back.set_params(forth.get_params())
        left, right = forth.predict(x) * y, x * back.predict(y)
        assert_close(left.sum(), right.sum(), dtype, terms=left.size + right.size, scale=np.abs(left).max())


def restoring(layer, extents, wanted):
    """The transposed convolution, with the `output_padding` that takes these extents to the wanted ones."""
    before, after = np.reshape(layer.padding, (2, -1))
    stride, reach = np.array(layer.stride), span(np.array(layer.kernel_size), np.array(layer.dilation))
    plain = (np.array(extents) - 1) * stride + reach - before - after - (0 if layer.caffe_mode else stride - 1)
    return replace(layer, output_padding=wanted - plain)


def test_sums_of_terms_with_their_own_inputs_and_geometries(dtype):
    for rng, level in draws(12, dtype, "sum"):
        axes, channels = rng.pick(2, 2, 1), 2 * rng.between(1, 10)
        terms = [
            Conv(channels, 3, padding=1, inputs="input"),
            Conv(channels, 1, groups=2, inputs="input"),
            Conv(channels, 3, padding=2, dilation=2, bias="unshared"),  # a term's bias is ignored
            Conv(channels, 4, 2, 1, inputs="large"),
            ConvTranspose(channels, 2, 2, inputs="small"),
        ]
        chosen = [replace(rng.pick(*terms), algorithm=rng.pick("direct", "im2col")) for _ in range(rng.between(1, 4))]
        layers = [
            tm.Upsample(2, name="large"),
            tm.AvgPool(2, name="small", inputs="input"),
            Conv(5, 1, inputs="input"),
            ConvSum(chosen, bias=rng.pick(True, False, "unshared")),
        ]
        check(layers, tuple(2 * size for size in rng.sizes(1 + axes, 1, 4)), dtype, rng, level=level)


@every_level
@each_algorithm
def test_a_stack_of_all_kinds_at_every_level(algorithm, level, dtype):
    down, up = Conv(6, 3, 2, 1, algorithm=algorithm), ConvTranspose(4, 4, 2, 1, groups=2, algorithm=algorithm)
    check([down, ConvSum([up, Conv(4, 1, inputs="input")]), up], (3, 6, 8), dtype, level=level)


@pytest.mark.parametrize(
    "layer",
    [
        Conv(4, (3, 2), (2, 1), (1, 0, 2, 1), (1, 2), groups=2),
        Conv(4, 3, 2, groups=4, bias="unshared", caffe_mode=False),
        Conv(3, 2, 3, algorithm="im2col"),
        ConvTranspose(6, 3, 2, 1, groups=2, output_padding=1),
        ConvTranspose(2, 2, 3, caffe_mode=False, algorithm="im2col"),
        ConvSum([Conv(3, 3, padding=1), ConvTranspose(3, 1)]),
    ],
    ids=repr,
)
def test_gradients_agree_with_finite_differences(layer):
    check_by_finite_differences([layer], (4, 6, 5))


def test_the_kernel_is_not_flipped_and_the_overhang_reads_zeros(dtype):
    net = tm.CNN([Conv(1, 2, 2, bias=False, caffe_mode=False)], (1, 5), dtype=dtype)
    net.set_params({"conv1.weight": [[[10, 1]]]})
    assert net.predict([[[1, 2, 3, 4, 5]]]).tolist() == [[[12, 34, 50]]]


@pytest.mark.parametrize(
    ("layer", "shape", "output"),
    [
        (ConvTranspose(1, 3, 2, 1, output_padding=1), (1, 16, 16), (1, 32, 32)),
        (ConvTranspose(1, 3, 2, 1), (1, 16, 16), (1, 31, 31)),
        (ConvTranspose(1, 3, 2, (0, 0, 1, 1)), (1, 3, 3), (1, 6, 6)),
        (ConvTranspose(1, 3, 3, caffe_mode=False), (1, 4, 2), (1, 10, 4)),
        (Conv(2, 3, 2), (1, 6, 7), (2, 2, 3)),
        (Conv(2, 3, 2, caffe_mode=False), (1, 6, 7), (2, 3, 3)),
        (Conv(2, 1, padding=(1, 2, 3, 5)), (1, 1, 1), (2, 5, 8)),
        (Conv(2, 3, dilation=4), (1, 9), (2, 1)),
    ],
    ids=repr,
)
def test_output_shapes(layer, shape, output):
    assert run([layer], np.zeros((1, *shape)), "float32").shape[1:] == output


@pytest.mark.parametrize(
    ("layer", "shape", "params"),
    [
        (Conv(6, (3, 2), groups=2), (4, 5, 5), {"weight": (6, 2, 3, 2), "bias": (6,)}),
        (Conv(6, 3, bias="unshared"), (4, 5, 7), {"weight": (6, 4, 3, 3), "bias": (6, 3, 5)}),
        (Conv(6, 3, bias="unshared"), (4, 7), {"weight": (6, 4, 3), "bias": (6, 5)}),
        (ConvTranspose(6, (3, 2), groups=2, bias=False), (4, 5, 5), {"weight": (4, 3, 3, 2)}),
        (
            ConvSum([Conv(2, 1), ConvTranspose(2, 1)]),
            (3, 5),
            {"weight0": (2, 3, 1), "weight1": (3, 2, 1), "bias": (2,)},
        ),
    ],
    ids=repr,
)
def test_parameter_shapes(layer, shape, params):
    built = tm.CNN([replace(layer, name="it")], shape)["it"]
    assert {key: value.shape for key, value in built.params.items()} == params


@pytest.mark.parametrize(("kind", "fan_in"), [(Conv, 8 * 9), (ConvTranspose, 128 * 9)])
def test_uniform_weights_and_biases_fill_their_range(kind, fan_in, dtype):
    for values in tm.CNN([kind(256, 3, groups=2)], (16, 3, 3), dtype=dtype).get_params().values():
        unit = np.sort(values, axis=None) * math.sqrt(fan_in)
        assert np.abs(unit).max() <= 1 + np.finfo(dtype).eps
        # Kolmogorov's test: a uniform sample strays this far once in a thousand times.
        assert np.abs(unit - np.linspace(-1, 1, unit.size)).max() / 2 < 1.95 / math.sqrt(unit.size)


@pytest.mark.parametrize(("kind", "fan_in"), [(Conv, 8 * 9), (ConvTranspose, 128 * 9)])
def test_he_weights_are_normal_and_their_bias_is_zero(kind, fan_in, dtype):
    weight, bias = tm.CNN([kind(256, 3, groups=2, init="he")], (16, 3, 3), dtype=dtype).get_params().values()
    unit = weight.astype(np.float64) / math.sqrt(2 / fan_in)
    for power, moment, variance in [(1, 0, 1), (2, 1, 2), (4, 3, 96)]:
        assert abs(np.mean(unit**power) - moment) < 4 * math.sqrt(variance / unit.size)
    assert not bias.any()


@pytest.mark.parametrize("level", [Level.TRAIN_INSPECT, Level.INFER_INSPECT])
def test_im2col_keeps_the_last_images_matrix(level, dtype):
    layer = Conv(4, (3, 2), (2, 1), (1, 0), groups=2, algorithm="im2col")
    trial = Trial([layer], (6, 7, 5), dtype, Random("columns"), batch=3, max_batch=5, level=level)
    trial.check()
    windows = unfold(trial.x[-1:], [Axis(7, 4, 3, 2, 1, 1), Axis(5, 4, 2, 1, 1, 0)])
    np.testing.assert_array_equal(trial.net["conv1"].state["prev_feature_map_reshape"], windows.reshape(6 * 6, 4 * 4))


@every_level
@each_algorithm
def test_only_an_inspected_im2col_owns_a_matrix(algorithm, level):
    state = tm.CNN([Conv(2, 3, algorithm=algorithm)], (1, 4, 4), level=level)["conv1"].state
    assert ("prev_feature_map_reshape" in state) == (algorithm == "im2col" and level.inspects)


@each_kind
@each_algorithm
@pytest.mark.parametrize("groups", [1, 2, 6])
def test_a_nan_reaches_only_the_outputs_that_read_it(kind, algorithm, groups, dtype):
    x = np.ones((2, 6, 7, 7))
    x[1, 2, 3, 4] = np.nan
    trial = Trial([kind(6, 3, 2, 1, groups=groups, algorithm=algorithm)], x.shape[1:], dtype, Random("nan"), x=x)
    np.testing.assert_array_equal(np.isnan(trial.net.predict(x)), np.isnan(trial.expected.output))


@pytest.mark.parametrize(
    ("layer", "shape", "sizes"),
    [
        (Conv(1, 7, padding=1), (1, 4, 9), [6, 7]),
        (Conv(1, 3, dilation=5), (1, 20, 10), [10, 11]),
        (Conv(1, 7, 4, caffe_mode=False), (1, 6), [6, 7]),
        (Conv(6, 1, groups=3), (4, 5, 5), [3, 4]),
        (Conv(6, 1, groups=4), (8, 5, 5), [4, 6]),
        (Conv(1, (3, 3)), (1, 9), ["kernel_size", (1, 9)]),
        (Conv(1, 1), (12,), [(12,)]),
        (ConvTranspose(6, 1, groups=3), (4, 5, 5), [3, 4]),
        (ConvTranspose(1, 3, padding=4), (1, 5, 5), [(1, 5, 5), 8]),
        (ConvTranspose(1, 3, 2, output_padding=5), (1, 4, 4), ["output_padding", 5, 2]),
        (ConvSum([Conv(2, 1), Conv(2, 3)]), (1, 5, 5), [(2, 5, 5), (2, 3, 3)]),
        (ConvSum([Conv(2, 1), Conv(3, 1)]), (1, 5, 5), [(2, 5, 5), (3, 5, 5)]),
        (ConvSum([Conv(2, 1), Conv(2, 7)]), (1, 5, 5), [5, 7]),
        (ConvSum([Conv(2, 1, inputs="elsewhere")]), (1, 5, 5), ["elsewhere"]),
    ],
    ids=repr,
)
def test_an_impossible_geometry_is_refused_with_its_name_and_sizes(layer, shape, sizes):
    with refusal("culprit", *sizes):
        tm.plan([replace(layer, name="culprit")], shape)


@each_kind
@pytest.mark.parametrize(
    ("argument", "value", "error"),
    [
        ("channels", 0, ValueError),
        ("channels", 2.5, TypeError),
        ("kernel_size", (1, 2, 3), ValueError),
        ("stride", 0, ValueError),
        ("padding", -1, ValueError),
        ("padding", 1.5, TypeError),
        ("dilation", (1, 0), ValueError),
        ("groups", 0, ValueError),
        ("bias", "shared", ValueError),
        ("caffe_mode", "no", TypeError),
        ("init", "xavier", ValueError),
        ("algorithm", "fft", ValueError),
    ],
)
def test_a_bad_argument_is_named(kind, argument, value, error):
    with refusal(argument, error=error):
        kind(**{"channels": 2, "kernel_size": 3, argument: value})


@pytest.mark.parametrize(("terms", "error"), [([], ValueError), ([tm.ReLU()], TypeError)])
def test_a_sum_needs_convolutions(terms, error):
    with refusal("terms", error=error):
        ConvSum(terms)


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        *((Conv, sizes) for sizes in [(1, 16, 3), (1, 6, 5), (1, 10, 5), (3, 64, 7, 2, 3), (16, 32, (3, 3), 1, 1)]),
        *((Conv, sizes) for sizes in [(3, 96, 11, 4), (3, 768, 16, 16), (64, 128, 1), (3, 64, 4, 2, 1), (64, 64, 3)]),
        *((ConvTranspose, sizes) for sizes in [(128, 64, 2, 2), (64, 32, 4, 2, 1), (16, 8, 3)]),
    ],
)
def test_sizes_in_pytorchs_order_give_a_warning_at_the_line_that_has_them(kind, sizes):
    with pytest.warns(UserWarning, match=rf"is {kind.__name__}\({sizes[1]}, .* here") as caught:
        layer = kind(*sizes)
    assert [warning.filename for warning in caught] == [__file__]
    assert layer == kind(*sizes[:2], **dict(zip(("stride", "padding", "dilation"), sizes[2:], strict=False)))


@pytest.mark.filterwarnings("error")
def test_the_sizes_of_real_networks_give_no_warning():
    pictures = [(96, 11, 4), (64, 7, 2, 3), (32, 8, 4), (64, 6, 2, 2), (96, 4, 4), (128, 1, 2), (64, 3, 3), (1, 4, 2)]
    patches = [(768, 16, 16), (16, 16, 16), (3, 32, 32), (384, 14, 14), (768, 16, 10), (64, 7, 7)]
    sounds = [(512, 10, 5), (128, 80, 4), (16, 64, 2, 32), (16, 64, 16), (64, 16, 1), (80, 251, 1), (256, 14, 7)]
    for sizes in (*pictures, *patches, *sounds):
        Conv(*sizes)
    for sizes in [(21, 64, 32), (21, 16, 8), (1, 16, 8), (3, 6, 3), (16, 4, 2, 1), (64, 16, 4, 6), (1, 10, 5)]:
        ConvTranspose(*sizes)


def test_the_warning_is_not_repeated_by_copies_and_files(tmp_path):
    with pytest.warns(UserWarning) as caught:
        tm.CNN([Conv(1, 16, 3)], (1, 28, 28)).copy(share_params=False).save(tmp_path / "net")
        tm.load(tmp_path / "net")
    assert len(caught) == 1


def test_errors_that_come_of_pytorchs_order_say_so():
    with pytest.raises(ValueError, match="not given its input channels"):
        tm.plan([Conv(256, 64, 1)], (256, 8, 8))
    with pytest.raises(TypeError, match=r"Linear\(n, 10\) is Linear\(10\)"):
        tm.Linear(784, 10)
