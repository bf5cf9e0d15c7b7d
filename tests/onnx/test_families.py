"""A small block of each family of models, as exporters write them: they agree with ONNX Runtime, and train."""

import numpy as np
import onnx
import pytest
from numerics import kernels_of
from onnx_files import assert_agree, normal, outputs_of, runtime_outputs

import pytiml as tm


class Block:
    """Writes nodes as calls: block.Relu(x). Lists of numbers become constants."""

    def __init__(self):
        self.nodes, self.tensors = [], []

    def __getattr__(self, op):
        def node(*inputs, outputs=1, **attributes):
            names = [f"{op}{len(self.nodes)}_{i}" for i in range(outputs)]
            self.nodes.append(onnx.helper.make_node(op, list(map(self.tensor, inputs)), names, **attributes))
            return names if outputs > 1 else names[0]

        return node

    def tensor(self, values):
        if isinstance(values, str):
            return values
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.tensors.append(onnx.numpy_helper.from_array(array, f"val_{len(self.tensors)}"))
        return self.tensors[-1].name

    def weight(self, *shape):
        return self.tensor(normal(*shape, seed=len(self.tensors)) / np.sqrt(np.prod(shape[1:]) + 1))

    def conv(self, x, inputs, filters, kernel=1, group=1, **attributes):
        weight = self.weight(filters, inputs // group, kernel, kernel)
        return self.Conv(x, weight, self.weight(filters), pads=[kernel // 2] * 4, group=group, **attributes)

    def linear(self, x, inputs, features):
        return self.Add(self.MatMul(x, self.weight(inputs, features)), self.weight(features))

    def layer_norm(self, x, size):
        return self.LayerNormalization(x, self.weight(size), self.weight(size))

    def silu(self, x):
        return self.Mul(x, self.Sigmoid(x))

    def save(self, path, y, **shapes):
        inputs = [onnx.helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items()]
        output = onnx.helper.make_tensor_value_info(y, 1, None)
        graph = onnx.helper.make_graph(self.nodes, "block", inputs, [output], self.tensors)
        onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=9), path)
        return path


def yolo(b, x):
    """C2f, and the head: each side of a box is the mean of a distribution over four distances."""
    first, second = b.Split(b.silu(b.conv(x, 4, 8)), [4, 4], axis=1, outputs=2)
    inner = b.Add(second, b.silu(b.conv(second, 4, 4, 3)))
    fine = b.silu(b.conv(b.Concat(first, second, inner, axis=1), 12, 8))
    levels = [b.Reshape(b.conv(fine, 8, 19, 3, strides=[step, step]), [0, 19, -1]) for step in (1, 2)]
    sides, classes = b.Split(b.Concat(*levels, axis=2), [16, 3], axis=1, outputs=2)
    shares = b.Softmax(b.Transpose(b.Reshape(sides, [0, 4, 4, -1]), perm=[0, 2, 1, 3]), axis=1)
    distances = b.Reshape(b.Conv(shares, np.arange(4.0).reshape(1, 4, 1, 1)), [0, 4, -1])
    anchors = b.tensor(abs(normal(1, 2, 60)))
    near, far = b.Sub(anchors, b.Slice(distances, [0], [2], [1])), b.Add(anchors, b.Slice(distances, [2], [4], [1]))
    boxes = b.Concat(b.Div(b.Add(near, far), 2.0), b.Sub(far, near), axis=1)
    return b.Concat(b.Mul(boxes, np.repeat([[1.0, 2.0]], [48, 12], 1)), b.Sigmoid(classes), axis=1)


def attention(b, x):
    """As timm writes it, with the queries, keys and values on an axis in front of the batch."""
    tokens = b.Add(b.Transpose(b.Reshape(b.conv(x, 4, 6), [0, 6, -1]), perm=[0, 2, 1]), b.weight(1, 48, 6))
    stack = b.Transpose(b.Reshape(b.linear(b.layer_norm(tokens, 6), 6, 18), [0, 0, 3, 2, 3]), perm=[2, 0, 3, 1, 4])
    q, k, v = (b.Squeeze(each, [0]) for each in b.Split(stack, [1, 1, 1], outputs=3))
    shares = b.Softmax(b.MatMul(b.Mul(q, 0.5), b.Transpose(k, perm=[0, 1, 3, 2])))
    mixed = b.Reshape(b.Transpose(b.MatMul(shares, v), perm=[0, 2, 1, 3]), [0, 0, 6])
    return b.Gather(b.Add(tokens, b.linear(mixed, 6, 6)), 0, axis=1)


def multihead(b, x):
    """As nn.MultiheadAttention, with the tokens in front and the batch merged with the heads."""
    tokens = b.Transpose(b.Reshape(x, [0, 4, -1]), perm=[2, 0, 1])
    q, k, v = (b.Transpose(b.Reshape(b.linear(tokens, 4, 6), [48, -1, 3]), perm=[1, 0, 2]) for _ in range(3))
    shares = b.Softmax(b.MatMul(q, b.Transpose(k, perm=[0, 2, 1])))
    rows = b.Reshape(b.Transpose(b.MatMul(shares, v), perm=[1, 0, 2]), [-1, 6])
    return b.Transpose(b.Reshape(b.Gemm(rows, b.weight(5, 6), transB=1), [48, -1, 5]), perm=[1, 0, 2])


def convnext(b, x):
    wide = b.linear(b.layer_norm(b.Transpose(b.conv(x, 4, 4, 3, group=4), perm=[0, 2, 3, 1]), 4), 4, 16)
    gelu = b.Mul(b.Mul(wide, b.Add(b.Erf(b.Div(wide, 2**0.5)), 1.0)), 0.5)
    return b.conv(b.Add(x, b.Transpose(b.Mul(b.linear(gelu, 16, 4), b.weight(4)), perm=[0, 3, 1, 2])), 4, 2)


def shufflenet(b, x):
    kept, changed = b.Split(b.conv(x, 4, 8), axis=1, num_outputs=2, outputs=2)
    both = b.Concat(kept, b.Relu(b.conv(b.conv(changed, 4, 4, 3, group=4), 4, 4)), axis=1)
    return b.conv(b.Reshape(b.Transpose(b.Reshape(both, [0, 2, 4, 6, 8]), perm=[0, 2, 1, 3, 4]), [0, 8, 6, 8]), 8, 2)


def super_resolution(b, x):
    body = b.conv(b.PRelu(b.conv(x, 4, 8, 3), b.weight(8, 1, 1)), 8, 16, 3)
    return b.Add(b.DepthToSpace(body, blocksize=2, mode="CRD"), b.Resize(x, "", [1.0, 1.0, 2.0, 2.0]))


def style(b, x):
    framed = b.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect")
    normed = b.InstanceNormalization(b.Conv(framed, b.weight(4, 4, 3, 3)), b.weight(4), b.weight(4))
    return b.Add(x, b.conv(b.Relu(normed), 4, 4))


def tcn(b, x):
    signal = b.Reshape(x, [0, 4, -1])
    causal = b.Slice(b.Conv(signal, b.weight(4, 4, 3), pads=[4, 4], dilations=[2]), [0], [-4], [2])
    return b.Gemm(b.Gather(b.Add(signal, b.Relu(causal)), -1, axis=2), b.weight(3, 4), b.weight(3), transB=1)


def joined_pair(b, x):
    """One backbone on both pictures, as one batch of twice the size."""
    features = b.Tanh(b.conv(b.Concat(*b.Split(x, [2, 2], axis=1, outputs=2), axis=0), 2, 3, 3))
    return b.Mul(*b.Split(features, num_outputs=2, outputs=2))


# With the layers that each must have.
FAMILIES = {
    yolo: "SiLU Split Constant",
    attention: "Parameter LayerNorm MatMul",
    multihead: "MatMul",
    convnext: "LayerNorm GELU Scale",
    shufflenet: "Split ChannelShuffle",
    super_resolution: "PReLU PixelShuffle",
    style: "InstanceNorm",
    tcn: "Slice",
    joined_pair: "Conv",
}
TRAINING = {"max_batch": 4, "optimizer": tm.Adam(0.01), "loss": tm.MSE(), "threads": 1}


def assert_trains(net, x):
    before, targets = net.get_params(), 0.5 * net.predict(x)
    losses = [net.train_step(x, targets) for _ in range(8)]
    assert losses[-1] < 0.95 * losses[0]
    fixed = {f"{layer.name}.value" for layer in net.layers if isinstance(layer, tm.Constant)}
    assert {key for key, values in net.get_params().items() if np.array_equal(values, before[key])} == fixed


@pytest.mark.parametrize("batch", ["N", 1, 3])
@pytest.mark.parametrize("family", FAMILIES, ids=lambda each: each.__name__)
def test_block(family, batch, path):
    block, x = Block(), normal(5, 4, 6, 8)
    y = family(block, "x")
    expected = runtime_outputs(block.save(path, y, x=["N", 4, 6, 8]), x)[0]
    net = tm.from_onnx(block.save(path, y, x=[batch, 4, 6, 8]), **TRAINING)
    for count in (1, 5):
        assert_agree(outputs_of(net, x[:count]), [expected[:count]])
    assert set(FAMILIES[family].split()) <= {type(layer).__name__ for layer in net.layers}
    if batch == "N":
        assert_trains(net, x[:4])


def test_a_siamese_network_has_one_backbone(path):
    b, x = Block(), {"left": normal(4, 2, 6, 8), "right": normal(4, 2, 6, 8, seed=1)}
    conv, norm = b.weight(4, 2, 3, 3), [b.weight(4), b.tensor(np.zeros(4)), b.weight(4), b.tensor(np.ones(4))]
    codes = [b.ReduceMean(b.Relu(b.BatchNormalization(b.Conv(each, conv), *norm)), [2, 3], keepdims=0) for each in x]
    b.save(path, b.linear(b.Abs(b.Sub(*codes)), 4, 1), **dict.fromkeys(x, ("N", 2, 6, 8)))
    net = tm.from_onnx(path, **TRAINING)
    assert_agree([net.predict(x)], runtime_outputs(path, x))
    assert [layer.shares for layer in net.layers if layer.shares] == ["conv1", "batchnorm1"]
    assert_trains(net, x)


def mobile(b, x, flipped):
    """With `flipped`, every node is between two transposes, as tf2onnx writes them before it optimises."""
    last, first = (
        lambda x, perm=perm: b.Transpose(x, perm=perm) if flipped else x for perm in ([0, 2, 3, 1], [0, 3, 1, 2])
    )
    channels, pixels = ((8,), [1, 2]) if flipped else ((8, 1, 1), [2, 3])
    stem = b.Add(last(b.Conv(first(b.Mul(x, 0.5)), b.weight(8, 3, 3, 3))), b.weight(*channels))
    gated = b.Mul(stem, b.Mul(b.Clip(b.Add(stem, 3.0), 0.0, 6.0), 1 / 6))
    mixed = b.Add(gated, b.Relu(last(b.conv(first(gated), 8, 8, 3, group=8))))
    squeezed = b.Sigmoid(last(b.conv(first(b.ReduceMean(mixed, pixels)), 8, 8)))
    return b.Softmax(b.linear(b.ReduceMean(b.Mul(mixed, squeezed), pixels, keepdims=0), 8, 5))


def test_a_channels_last_model_copies_no_more_than_its_channels_first_twin(path):
    x, nets = normal(4, 6, 8, 3), []
    for images in (x, x.transpose(0, 3, 1, 2).copy()):
        block = Block()
        block.save(path, mobile(block, "x", flipped=images is x), x=["N", *images.shape[1:]])
        nets.append(tm.from_onnx(path, **TRAINING))
        assert_agree([nets[-1].predict(images)], runtime_outputs(path, images))
    last, first = ([type(layer) for layer in net.layers] for net in nets)
    assert last == [first[0], tm.Transpose, *first[1:]]
    for program in ("predict", "forward", "backward"):
        assert len(kernels_of(nets[0], program)) <= len(kernels_of(nets[1], program))
    assert_trains(nets[0], x)
