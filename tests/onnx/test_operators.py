"""Each general operator, wherever the batch is, against ONNX Runtime: the layers it becomes, and at another size."""

import re

import numpy as np
import pytest
from onnx_files import assert_agree, normal, outputs_of, runtime_outputs, write

import pytiml as tm

CONSTANTS = {
    **{"half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "six": 6.0, "zero": 0.0, "eps": 1e-5, "lowest": -np.inf},
    **{"root2": 1.4142135, "cubic": 0.044715, "slope": 0.7978846, "sixth": 0.166667, "near": 1.702, "tiny": 1e-12},
    **{"c": normal(4, 1, 1), "d": normal(4, 1, 1, seed=1), "c4": normal(4), "d4": normal(4, seed=1), "c2": normal(2)},
    **{"plane": normal(6, 8), "row": normal(8), "stack": normal(4, 8, 3), "token": normal(1, 4, 1, 8)},
    **{"m": normal(4, 5), "b": normal(5), "left": normal(3, 6), "w": normal(3, 2, 3, 3), "positive": abs(normal(4))},
    **{"ones": np.ones(2), "zeros": np.zeros(2), "mask": normal(6, 8) > 0, "wide": normal(3, 4, 6, 8), "thousand": 1e3},
    **{"middle": [[1], [2]], "apart": [[0], [2]]},
    "hiding": np.triu(np.full((6, 8), -np.inf), -2),
    **{"n0": 0, "n1": 1, "last_cell": -1, "picks": [3, 2, 1, 0, 0, -1, -2, 0, 2], "pairs": [[0, 1], [2, 3]]},
}
LAST = "t = Transpose<perm=[0,2,3,1]>(x)"  # channels
TOKENS = "f = Reshape(x, [0,4,-1]) t = Transpose<perm=[2,0,1]>(f)"  # as (T, N, C)
BACK = "y = Transpose<perm=[1,0,2]>(z)"
HEADS = "s = Shape<start=2>(x) u = Concat<axis=0>([-1,2], s) h = Reshape(x, u)"  # as (N * 2, 2, H, W)
MERGED = "v = Shape<start=2>(z) o = Shape<end=1>(x) p = Concat<axis=0>(o, [-1], v) y = Reshape(z, p)"
GROUPS = "g = Reshape(x, [0,2,-1]) n = InstanceNormalization(g, ones, zeros) s = Shape(x) r = Reshape(n, s)"


def centred(axes):
    return f"a = ReduceMean(x, {axes}) e = Sub(x, a) q = Pow(e, two) v = ReduceMean(q, {axes}) s = Add(v, eps)"


FOLLOWING = {
    # Functions of one value
    "a = Abs(x) e = Sqrt(a) f = Exp(e) g = Log(f) y = Erf(g)": "Abs Sqrt Exp Log Erf",
    "a = Exp(x) e = Reciprocal(a) f = Pow(e, near) y = Softplus(f)": "Exp Pow Pow Softplus",
    'a = Gelu(x) e = Gelu<approximate="tanh">(a) y = Mish(e)': "GELU GELU Mish",
    "a = Elu<alpha=0.7>(x) y = Selu(a)": "ELU ELU Normalize",
    "y = Celu<alpha=2.0>(x)": "Normalize ELU Normalize",
    "a = Softplus(x) g = Greater(x, half) y = Where(g, x, a)": "Softplus",
    "s = Mul(x, two) a = Softplus(s) e = Div(a, two) g = Greater(s, one) y = Where(g, x, e)": "Softplus",
    "t = Transpose<perm=[1,0,2,3]>(x) s = Slice(t, [0], [2]) u = Tanh(s) z = ScatterND(t, middle, u) "
    "y = Transpose<perm=[1,0,2,3]>(z)": None,
    "y = Softsign(x)": "Abs Normalize Div",
    "y = PRelu(x, half)": "PReLU",
    "y = PRelu(x, c)": "PReLU",
    f"{LAST} p = PRelu(t, c4) y = Transpose<perm=[0,3,1,2]>(p)": "PReLU",
    "a = Tanh(x) y = PRelu(x, a)": "Tanh ReLU Clip Mul Add",
    # Curves that are spelled out
    "a = Div(x, root2) e = Erf(a) f = Add(e, one) g = Mul(x, f) y = Mul(g, half)": "GELU",
    "h = Mul(half, x) a = Div(x, root2) e = Erf(a) f = Add(one, e) y = Mul(h, f)": "GELU",
    "a = Pow(x, three) e = Mul(a, cubic) f = Add(x, e) g = Mul(f, slope) h = Tanh(g) i = Add(h, one) "
    "j = Mul(i, half) y = Mul(x, j)": "GELU",
    "a = Softplus(x) e = Tanh(a) y = Mul(x, e)": "Mish",
    "a = Neg(x) e = Exp(a) f = Add(e, one) y = Div(x, f)": "SiLU",
    "r = Mul(x, two) a = Add(r, three) e = Clip(a, zero, six) f = Mul(r, e) y = Mul(f, sixth)": "Normalize HardSwish",
    "a = Mul(x, near) e = Sigmoid(a) y = Mul(x, e)": "Normalize Sigmoid Mul",
    "a = Add(x, three) e = Relu(a) f = Mul(x, e) y = Div(f, six)": "Normalize ReLU Mul Normalize",
    # Broadcasting
    "a = ReduceSum(x, [1]) y = Sub(x, a)": "ReduceSum Sub",
    "a = ReduceSum(x, [2]) e = ReduceMin(x, [3]) y = Mul(a, e)": "ReduceSum ReduceMin Mul",
    "a = Exp(x) y = Div(c, a)": "Exp Constant Div",
    "a = Exp(x) y = Pow(a, x)": "Exp Pow",
    "y = Pow(two, x)": "Constant Pow",
    "a = Neg(x) y = Max(x, a, c)": "Normalize Constant Max",
    "a = Cast<to=11>(x) e = Relu(a) y = Cast<to=1>(e)": "ReLU",
    "y = Min(half, x)": "Clip",
    "a = Tanh(x) y = Mean(x, a, c)": "Tanh Add Normalize Normalize",
    "a = ReduceMin<keepdims=0>(x) y = Relu(x)": "ReLU",
    f"{LAST} y = Mul(t, c4)": "Normalize Transpose",
    f"{TOKENS} a = ReduceSum(t, [0]) z = Add(t, a) {BACK}": "Reshape ReduceSum Add Transpose",
    "a = ReduceSum(x, [1]) s = Shape(x) y = Expand(a, s)": "ReduceSum Expand",
    "y = Tile(x, [1,1,1,2])": "Reshape Expand Reshape",
    # Normalisation
    f"{LAST} n = LayerNormalization(t, c4, d4) y = Transpose<perm=[0,3,1,2]>(n)": "LayerNorm",
    f"{TOKENS} z = LayerNormalization(t, c4) {BACK}": "Reshape LayerNorm Transpose",
    f"{LAST} n, a, i = LayerNormalization(t, c4) y = Mul(a, i)": None,
    f"{centred('[1]')} r = Sqrt(s) n = Div(e, r) k = Mul(c, n) y = Add(k, d)": "LayerNorm",
    f"{centred('[2,3]')} r = Sqrt(s) i = Reciprocal(r) y = Mul(i, e)": "LayerNorm",
    f"{GROUPS} k = Mul(r, c) y = Add(k, d)": "GroupNorm",
    "y = GroupNormalization<num_groups=2>(x, c4, d4)": "GroupNorm",
    "y = InstanceNormalization(x, c4, d4)": "InstanceNorm",
    f"{HEADS} z = InstanceNormalization(h, c2, c2) {MERGED}": "Reshape LayerNorm Scale Reshape",
    f"{HEADS} z = BatchNormalization(h, c2, ones, zeros, ones) {MERGED}": None,
    "a = Unsqueeze(x, [2]) y = BatchNormalization(a, c4, d4, c4, positive)": "Reshape BatchNorm",
    "y = LpNormalization<axis=2>(x)": "L2Norm",
    "y = LpNormalization<p=1>(x)": "Abs ReduceSum Clip Div",
    "n = ReduceL2(x, [1]) l = Clip(n, tiny) s = Shape(x) e = Expand(l, s) y = Div(x, e)": "L2Norm",
    f"{LAST} y = RMSNormalization(t, c4)": "Mul ReduceMean Normalize Pow Mul Scale Transpose",
    # Parts
    "y = Slice(x, [1,-1], [3,-99], [1,3], [1,-2])": "Slice",
    "s = Shape<start=3>(x) e = Div(s, [2]) y = Slice(x, [1], e, [3])": "Slice",
    "a, e = Split<axis=3, num_outputs=2>(x) y = Mul(a, e)": "Split Split Mul",
    "a, e, f = Split<axis=1>(x, [1,0,3]) y = Concat<axis=1>(f, e, a)": "Slice Slice Concat",
    "s = Shape<start=3>(x) r = Sub(s, [1]) t = Concat<axis=0>([1], r) a, y = Split<axis=3>(x, t)": "Split",
    "y = Gather<axis=3>(x, last_cell)": "Slice Reshape",
    "s = Shape<start=3>(x) i = Sub(s, [2]) y = Gather<axis=3>(x, i)": "Slice",
    "y = Gather<axis=1>(x, picks)": "Slice Slice Slice Slice Concat",
    "y = Gather<axis=1>(x, pairs)": "Reshape",
    "a = Reshape(x, [0,2,2,-1]) t = Transpose<perm=[1,0,2,3]>(a) y = Gather(t, n1)": "Reshape Slice Reshape",
    "a = Tanh(x) y = Concat<axis=-1>(x, a)": "Tanh Concat",
    f"{TOKENS} z = Concat<axis=0>(t, t) {BACK}": "Reshape Transpose Reshape Concat Reshape",
    "a = Tanh(x) j = Concat<axis=0>(x, a) p = MaxPool<kernel_shape=[2,2]>(j) e, f = Split<num_outputs=2>(p) "
    "y = Mul(e, f)": None,
    # Rearranging
    f"{LAST} r = Relu(t) y = Transpose<perm=[0,3,1,2]>(r)": "ReLU",
    f"{LAST} y = Transpose<perm=[0,2,1,3]>(t)": "Transpose",
    f"{TOKENS} r = Reshape(t, [-1,4]) g = Gemm(r, m, b) s = Shape<end=2>(t) u = Concat<axis=0>(s, [5]) "
    f"z = Reshape(g, u) {BACK}": "Reshape Transpose Linear",
    'y = DepthToSpace<blocksize=2, mode="CRD">(x)': "PixelShuffle",
    "a = Concat<axis=1>(x, x) y = DepthToSpace<blocksize=2>(a)": "Concat Reshape Transpose Reshape",
    "y = SpaceToDepth<blocksize=2>(x)": "Reshape Transpose Reshape",
    "s = Shape<start=2>(x) u = Concat<axis=0>([-1,2,2], s) a = Reshape(x, u) t = Transpose<perm=[0,2,1,3,4]>(a) "
    "v = Shape(x) y = Reshape(t, v)": "ChannelShuffle",
    # Reductions and softmaxes
    f"{LAST} y = ReduceMean<keepdims=0>(t, [1,2])": "GlobalAvgPool Flatten",
    "y = ReduceMax<keepdims=0>(x, [1,3])": "ReduceMax",
    "y = ReduceL1(x, [1])": "Abs ReduceSum",
    "y = ReduceL2<keepdims=0>(x, [-1])": "Mul ReduceSum Clip Sqrt",
    "y = ReduceSumSquare(x, [2])": "Mul ReduceSum",
    "a = Mul(x, thousand) y = ReduceLogSumExp(a, [1])": "Normalize ReduceMax Sub Exp ReduceSum Log Add",
    "y = LogSoftmax<axis=2>(x)": "LogSoftmax",
    f"{TOKENS} z = Softmax<axis=0>(t) {BACK}": "Reshape Softmax Transpose",
    "p = Softmax(x) n = IsNaN(p) y = Where(n, zero, p)": "Softmax",
    # Products
    f"{LAST} p = MatMul(t, m) y = Add(p, b)": "Transpose Linear",
    f"{LAST} y = MatMul(t, c4)": "Transpose Linear Reshape",
    "t = Transpose<perm=[0,1,3,2]>(x) y = MatMul(x, t)": "Transpose MatMul",
    f"{HEADS} t = Transpose<perm=[0,1,3,2]>(h) z = MatMul(h, t) {MERGED}": "Reshape Transpose MatMul Reshape",
    "a = ReduceSum<keepdims=0>(x, [2,3]) t = Gemm<transA=1, transB=1>(m, a) y = Transpose(t)": "ReduceSum Linear",
    'y = Einsum<equation="nchw->nwc">(x)': "ReduceSum Transpose",
    'y = Einsum<equation="nchw,ndhw->ncd">(x, x)': "Transpose Reshape Reshape MatMul",
    'y = Einsum<equation="nc...,cf->nf...">(x, m)': "Transpose Linear Transpose",
    'a = Tanh(x) y, k, v = Attention<scale=0.3>(x, x, x, "", a, a)': None,
    "y = Attention<scale=0.3>(x, x, x)": "Transpose MatMul Normalize Softmax MatMul",
    "k = Slice(x, [0], [2], [1]) y = Attention<scale=0.3, softcap=2.0>(x, k, k)": None,
    f"{TOKENS} q = Transpose<perm=[1,0,2]>(t) y = Attention<q_num_heads=2, kv_num_heads=2>(q, q, q)": None,
    # Windows
    "a = Unsqueeze(x, [1]) y = MaxPool<kernel_shape=[2,3,2], strides=[2,1,2], pads=[1,0,0,0,1,1]>(a)": None,
    "a = Unsqueeze(x, [1]) y = AveragePool<kernel_shape=[3,3,2], strides=[2,2,2], pads=[1,1,0,1,1,1]>(a)": None,
    f"{HEADS} z = MaxPool<kernel_shape=[2,2]>(h) {MERGED}": "MaxPool",
    f"{HEADS} z = Conv(h, w) {MERGED}": "Reshape Slice Reshape Slice Reshape Conv Conv Concat",
}
# Their constants fit one size.
FIXED = {
    "y = Add(x, plane)": "Constant Add",
    "y = Sub(row, x)": "Constant Sub",
    "a = Unsqueeze(x, [1]) y = Mul(a, wide)": "Constant Mul",
    "y = PRelu(x, plane)": "Constant ReLU Clip Mul Add",
    "y = Where(mask, x, c)": "Constant Mul Constant Add",
    "a = Tanh(x) y = Where(mask, x, a)": "Tanh Constant Mul Constant Mul Add",
    "a = Where(mask, lowest, x) y = Softmax(a)": "Constant Constant Mul Add Softmax",
    "n = Shape<end=1>(x) s = Concat<axis=0>(n, [1,1,1]) e = Expand(token, s) "
    "y = Concat<axis=2>(e, x)": "Constant Concat",
    "y = LayerNormalization<axis=2>(x, plane, plane)": "LayerNorm",
    "y = LayerNormalization<axis=2>(x, row)": "LayerNorm Constant Mul",
    "y = MatMul(x, stack)": "Constant MatMul",
    "y = MatMul(left, x)": "Transpose Linear Transpose",
    "y = Attention<is_causal=1>(x, x, x)": None,
    "a = Add(x, hiding) p = Softmax(a) n = IsNaN(p) y = Where(n, zero, p)": "Constant Add Softmax Constant Mul",
    "a = Reshape(x, [-1,4,3,2,4,2]) t = Transpose<perm=[0,1,3,5,2,4]>(a) y = Reshape(t, [-1,16,3,4])": "PixelUnshuffle",
    "a = Reshape(x, [-1,1,2,2,6,8]) t = Transpose<perm=[0,1,4,2,5,3]>(a) y = Reshape(t, [-1,1,12,16])": "PixelShuffle",
}


def written(path, body, shape, opset=23):
    """Lists of whole numbers may stand among a node's inputs."""
    lists = {}

    def named(match):
        lists[name := f"list{len(lists)}"] = list(map(int, match[1].split(",")))
        return name

    body = re.sub(r"(?<!=)\[([-\d,]+)\]", named, body)
    used = {name: values for name, values in CONSTANTS.items() if re.search(rf"\b{name}\b(?![=,]* =)", body)}
    return write(path, body, shape, opset=opset, **used, **lists)


def kinds(net):
    return " ".join(type(layer).__name__ for layer in net.layers)


@pytest.mark.parametrize("body", [*FOLLOWING, *FIXED])
def test_operator(body, path):
    x, other = normal(5, 4, 6, 8), normal(2, 4, 8, 10)
    written(path, body, "N, 4, H, W")
    expected = runtime_outputs(path, x)
    net = tm.from_onnx(path, input_shape=(4, 6, 8), max_batch=4, threads=1)
    assert_agree(outputs_of(net, x), expected)
    assert (FOLLOWING | FIXED)[body] in (kinds(net), None)
    if body in FOLLOWING:
        resized = net.copy(share_params=True, input_shape=(4, 8, 10))
        assert_agree(outputs_of(resized, other), runtime_outputs(path, other))
    else:
        with pytest.raises(ValueError, match=r"imported for the input|would have the shape|constant. gives"):
            net.copy(share_params=True, input_shape=(4, 8, 10))
    assert_agree(outputs_of(tm.from_onnx(written(path, body, "1, 4, 6, 8"), max_batch=5, threads=1), x), expected)


@pytest.mark.parametrize(
    "body",
    [
        "a = Squeeze(x, [0]) e = Softmax<axis=0>(a) y = Unsqueeze(e, [0])",
        "a = Tanh(x) e = Concat<axis=0>(x, a) y = ReduceMax(e, [0])",
        "a = Reshape(x, [4,48]) g = Gemm<transB=1, alpha=0.5, beta=2.0>(a, a, c4) y = Unsqueeze(g, [0])",
        "a = Reshape(x, [-1]) e = MatMul(a, a) y = Reshape(e, [1,1])",
        "a = Reshape(x, [-1]) e = Slice(a, [3], [99], [0], [7]) y = Unsqueeze(e, [0])",
        "a = ReduceMean<keepdims=0>(x) y = Mul(x, a)",
    ],
)
def test_with_a_batch_of_one_a_file_may_use_every_axis(body, path):
    x = normal(3, 4, 6, 8)
    written(path, body, "1, 4, 6, 8")
    expected = np.concatenate([runtime_outputs(path, image[None])[0] for image in x])
    assert_agree([tm.from_onnx(path, max_batch=3, threads=1).predict(x)], [expected])
    with pytest.raises(ValueError, match="cannot import"):
        tm.from_onnx(written(path, body, "N, 4, 6, 8"))


REFUSALS = {
    f"{TOKENS} z = Softmax<axis=1>(t) {BACK}": "Softmax.*across the batch axis",
    f"{HEADS} z = ReduceSum(h, [0]) y = Add(h, z)": "ReduceSum.*across the batch axis",
    "a = Flatten(x) y = Gemm<transB=1>(a, a)": "Gemm.*across the batch axis",
    "a = Flatten(x) t = Transpose(a) y = MatMul(t, a)": "MatMul.*across the batch axis",
    "a = Reshape(x, [4,-1,6,8]) y = Softmax<axis=1>(a)": "across the batch axis",
    "a = ReduceSum<keepdims=0>(x, [1,2,3]) e = Unsqueeze(a, [1]) y = Add(a, e)": "Add.*across the batch axis",
    "n = IsNaN(x) y = Where(n, zero, x)": "IsNaN.*only as a guard after Softmax",
    "j = Concat<axis=0>(x, x) n = Shape<end=1>(x) e = Add(n, [1]) y = Slice(j, [1], e)": "Slice.*across the batch axis",
    "a = Softplus(x) e = Div(a, two) g = Greater(x, one) y = Where(g, x, e)": "Greater.*threshold of a Softplus",
    "t = Transpose<perm=[1,0,2,3]>(x) s = Slice(t, [0], [2]) y = ScatterND(t, apart, s)": "assignment to a slice",
    "y = Gather(x, n0)": "Gather.*across the batch axis",
    "y = Gather<axis=1>(x, [4])": "its indices do not fit an axis of 4",
    "y = Slice(x, [2], [1], [1])": "Slice.*it gives an empty tensor",
    "y, e = Split<axis=1>(x, [1,2])": "it cannot split 4 into",
    "y = DepthToSpace<blocksize=3>(x)": "blocksize=3 does not fit",
    "y = MatMul(x, m)": "it cannot multiply",
    'y = Einsum<equation="nccw->nw">(x)': "it takes a diagonal",
    'y = Einsum<equation="nc->n">(x)': "does not fit its inputs",
    "a = Slice(x, [0], [5], [3]) y = Attention(x, x, x, a)": "its mask is shorter than its keys",
    "a = Unsqueeze(x, [1]) k = Unsqueeze(wide, [1]) y = Conv(a, k)": "3 spatial axes",
}


@pytest.mark.parametrize("body", REFUSALS)
def test_refusal(body, path):
    with pytest.raises(ValueError, match=REFUSALS[body]):
        tm.from_onnx(written(path, body, "N, 4, 6, 8"))


def test_an_axis_as_long_as_a_fixed_batch_is_not_taken_for_it(path):
    body = "t = Transpose<perm=[1,0,2]>(x) r = Reshape(t, [4,2]) a = Reshape(r, [2,2,2]) e = Tanh(a) z = Mul(a, e)"
    x = normal(2, 2, 2)
    written(path, f"{body} {BACK}", "2, 2, 2")
    assert_agree([tm.from_onnx(path, threads=1).predict(x)], runtime_outputs(path, x))


def test_a_fixed_export_follows_through_reshapes_that_keep_or_merge_axes(path):
    body = "a = Reshape(x, [1,2,2,%s]) e = Softmax<axis=2>(a) y = Reshape(e, [1,4,%s])"
    net, x = tm.from_onnx(written(path, body % ("6,8", 48), "1, 4, 6, 8"), threads=1), normal(1, 4, 5, 7)
    expected = runtime_outputs(written(path, body % ("5,7", 35), "1, 4, 5, 7"), x)
    assert_agree([net.copy(share_params=True, input_shape=(4, 5, 7)).predict(x)], expected)
    with pytest.raises(ValueError, match="does something else"):  # the file runs there, and cuts its rows elsewhere
        net.copy(share_params=True, input_shape=(4, 8, 6))


@pytest.mark.parametrize(
    ("end", "layers"), [("y = Mul(h, f)", "GELU"), ("y = Relu(f)", "Normalize Erf Normalize ReLU")]
)
def test_erfc_as_keras_writes_it(end, layers, path):
    body, x = "h = Mul(half, x) n = Neg(x) a = Div(n, root2) %s " + end, normal(2, 4, 6, 8)
    expected = runtime_outputs(written(path, body % "e = Erf(a) f = Sub(one, e)", "N, 4, 6, 8"), x)
    net = tm.from_onnx(written(path, body % "f = Erfc(a)", "N, 4, 6, 8"), threads=1)
    assert_agree(outputs_of(net, x), expected)
    assert kinds(net) == layers
