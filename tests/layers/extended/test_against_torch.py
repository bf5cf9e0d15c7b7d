"""PyTorch decides what these layers mean. These tests also vouch for the NumPy reference."""

import numpy as np
import pytest
from numerics import run
from samples import attention

import pytiml as tm

torch = pytest.importorskip("torch")
compare = pytest.importorskip("torch_comparison").compare
F = torch.nn.functional

pytestmark = pytest.mark.torch

IMAGE = (8, 6, 9)


def attend(x, gain, shift, *weights):
    tokens = x.flatten(2).transpose(1, 2)
    heads = F.linear(F.layer_norm(tokens, (12,), gain, shift), *weights[:2]).unflatten(-1, (3, 2, 6))
    mixed = F.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4), scale=0.25).transpose(1, 2).flatten(2)
    return tokens + F.linear(mixed, *weights[2:])


CASES = [
    (tm.PReLU(), IMAGE, F.prelu),
    (tm.PReLU(per_channel=True), IMAGE, F.prelu),
    (tm.Scale(bias=True), IMAGE, lambda x, w, b: x * w[:, None, None] + b[:, None, None]),
    (tm.Scale(axis=-1), IMAGE, lambda x, w: x * w),
    (tm.LayerNorm(), IMAGE, lambda x, w, b: F.layer_norm(x, (9,), w, b)),
    (tm.LayerNorm((2, 3), 0.1, bias=False), IMAGE, lambda x, w: F.layer_norm(x, (6, 9), w, eps=0.1)),
    (tm.LayerNorm(1), IMAGE, lambda x, w, b: F.layer_norm(x.movedim(1, -1), (8,), w, b).movedim(-1, 1)),
    (tm.GroupNorm(4), IMAGE, lambda x, w, b: F.group_norm(x, 4, w, b)),
    (tm.GroupNorm(2, affine=False), (8,), lambda x: F.group_norm(x, 2)),
    (tm.InstanceNorm(), (3, 2, 4, 5), F.instance_norm),
    (tm.InstanceNorm(0.1, affine=True), IMAGE, lambda x, w, b: F.instance_norm(x, weight=w, bias=b, eps=0.1)),
    (tm.L2Norm(), IMAGE, F.normalize),
    (tm.L2Norm(-1, eps=3), IMAGE, lambda x: F.normalize(x, dim=-1, eps=3)),
    (tm.ReduceSum((1, 3)), IMAGE, lambda x: x.sum((1, 3), keepdim=True)),
    (tm.ReduceMean(-2, keepdims=False), IMAGE, lambda x: x.mean(-2)),
    ([tm.Clip(-1, 1), tm.ReduceMax((2, 3))], IMAGE, lambda x: x.clamp(-1, 1).amax((2, 3), keepdim=True)),
    (tm.ReduceMin(1, keepdims=False), IMAGE, lambda x: x.amin(1)),
    (tm.Reshape((0, 3, -1)), IMAGE, lambda x: x.reshape(-1, 8, 3, 18)),
    (tm.Transpose((0, 3, 1, 2)), IMAGE, lambda x: x.permute(0, 3, 1, 2)),
    (tm.Expand((2, 1, 5)), (4, 1), lambda x: x[:, None].expand(-1, 2, 4, 5)),
    (tm.Slice((1, None), (-2, 7), (2, 3), (1, 3)), IMAGE, lambda x: x[:, 1:-2:2, :, :7:3]),
    (tm.Slice(step=-1, axis=2), IMAGE, lambda x: x.flip(2)),
    (tm.Split(3, 2), IMAGE, lambda x: x.chunk(3, 1)[2]),
    (tm.Split((2, 4, 3), 1, -1), IMAGE, lambda x: x.split((2, 4, 3), -1)[1]),
    (tm.Crop((3, 5)), IMAGE, lambda x: x[..., 1:4, 2:7]),
    (tm.ChannelShuffle(2), IMAGE, lambda x: F.channel_shuffle(x, 2)),
    (tm.PixelShuffle(2), IMAGE, lambda x: F.pixel_shuffle(x, 2)),
    (tm.PixelUnshuffle(3), IMAGE, lambda x: F.pixel_unshuffle(x, 3)),
    (tm.Pad((1, -1, 2, 3), value=2, axes=(1, 3)), IMAGE, lambda x: F.pad(x, (-1, 3, 0, 0, 1, 2), value=2)),
    *(
        (tm.Pad((-1, 2, 3, -2), mode), IMAGE, lambda x, mode=mode: F.pad(x, (2, -2, -1, 3), mode))
        for mode in ("constant", "reflect", "replicate", "circular")
    ),
    (tm.Softmax(-1), IMAGE, lambda x: x.softmax(-1)),
    (tm.LogSoftmax(2), IMAGE, lambda x: x.log_softmax(2)),
    (tm.Linear(5, axis=-1), IMAGE, F.linear),
    (tm.Linear(5, axis=-1, transposed=True), IMAGE, lambda x, w, b: x @ w + b),
    (tm.Concat(3, inputs=["a", "b"]), {"a": IMAGE, "b": (8, 6, 2)}, lambda a, b: torch.cat([a, b], 3)),
    (tm.Sub(inputs=["a", "b"]), {"a": (8, 1, 9), "b": (6, 1)}, lambda a, b: a - b[:, None]),
    (tm.Min(inputs=["a", "b"]), {"a": (9,), "b": IMAGE}, lambda a, b: torch.minimum(a[:, None, None], b)),
    (tm.Max(inputs=["a", "a", "b"]), {"a": IMAGE, "b": IMAGE}, torch.maximum),
    ([tm.Exp(), tm.Div(inputs=["b", "exp1"])], {"a": (1, 9), "b": (6, 9)}, lambda a, b: b / a.exp()),
    ([tm.Sigmoid(), tm.Pow(inputs=["sigmoid1", "b"])], {"a": (6, 9), "b": (6, 1)}, lambda a, b: a.sigmoid() ** b),
    (tm.MatMul(inputs=["a", "b"]), {"a": (2, 1, 4, 5), "b": (3, 5, 6)}, lambda a, b: a @ b[:, None]),
    ([tm.Parameter(shape=(6, 1)), tm.Mul(inputs=["input", "parameter1"])], IMAGE, torch.mul),
    (
        [tm.Conv(4, 3, name="a"), tm.ConvTranspose(8, 3, shares=["a.weight"])],
        IMAGE,
        lambda x, w, b, c: F.conv_transpose2d(F.conv2d(x, w, b), w, c),
    ),
    (attention(), (12, 3, 5), attend),
]


@pytest.mark.parametrize(("layers", "shape", "function"), CASES, ids=[f"{case[0]}"[:80] for case in CASES])
def test_layers(layers, shape, function):
    compare(layers if isinstance(layers, list) else [layers], shape, function)


CURVES = {
    tm.GELU(): F.gelu,
    tm.GELU("tanh"): lambda x: F.gelu(x, approximate="tanh"),
    tm.ELU(0.5): lambda x: F.elu(x, 0.5),
    tm.Mish(): F.mish,
    tm.Softplus(): F.softplus,
    tm.Softplus(2, 3): lambda x: F.softplus(x, 2, 3),
    tm.Abs(): torch.abs,
    tm.Exp(): torch.exp,
    tm.Log(): torch.log,
    tm.Sqrt(): torch.sqrt,
    tm.Erf(): torch.erf,
    tm.Sin(): torch.sin,
    tm.Cos(): torch.cos,
    **{tm.Pow(power): lambda x, power=power: x**power for power in (0, 1, 2, 3, 4, 0.5, 2.5, -0.5, -1, -2, -3)},
}


def assert_like_torch(layer, function, x, dtype):
    """With NaNs and infinities in the same places."""
    leaves = [torch.tensor(values, requires_grad=True) for values in x.values()]
    expected = function(*leaves)
    expected.sum().backward()
    y, dx = run([layer], x, dtype, dy=1)
    slopes = dx if len(x) > 1 else [dx]
    tolerance = 32 * np.finfo(dtype).eps
    for ours, theirs in zip([y, *slopes], [expected.detach(), *(each.grad for each in leaves)], strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), tolerance, tolerance)


@pytest.mark.parametrize("layer", CURVES, ids=repr)
def test_curves_inside_and_outside_their_domains(layer, dtype):
    assert_like_torch(layer, CURVES[layer], {"x": np.arange(-24, 24, 1 / 8)[None]}, dtype)


@pytest.mark.parametrize(
    ("kind", "function"), [(tm.Div, torch.div), (tm.Pow, torch.pow), (tm.Max, torch.maximum), (tm.Min, torch.minimum)]
)
def test_all_pairs_of_awkward_operands(kind, function, dtype):
    a, b = np.meshgrid(*[[-3, -2, -1, -0.5, 0, 0.5, 1, 2, 3]] * 2)
    assert_like_torch(kind(inputs=["a", "b"]), function, {"a": a, "b": b}, dtype)
