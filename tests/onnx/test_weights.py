"""Which of a file's constants learn, and which are one parameter of several layers."""

import numpy as np
import pytest
from onnx_files import assert_agree, normal, outputs_of, runtime_outputs, write

import pytiml as tm

SQUARE = normal(3, 3, 1, 1)
TOKENS = "a = Conv(x, stem_weight) f = Reshape(a, planes) t = Transpose<perm=[0,2,1]>(f)"
CONSTANTS = {"stem_weight": SQUARE, "head_weight": normal(3, 2), "planes": [0, 3, -1]}


def trainer(path):
    """The import, once it has agreed with ONNX Runtime."""
    net, x = tm.from_onnx(path, max_batch=3, optimizer=tm.SGD(0.01), loss=tm.MSE(), threads=1), normal(3, 3, 6, 6)
    assert_agree(outputs_of(net, x), runtime_outputs(path, x))
    return net


def gradients(net):
    y = net.forward(normal(3, 3, 6, 6))
    net.backward(normal(*y.shape, seed=1))
    return net.get_grads()


def learning(path, body, **constants):
    return set(gradients(trainer(write(path, body, **CONSTANTS, **constants)))) - {"stem.weight", "head.weight"}


def test_tokens_positions_and_layer_scales_learn_even_from_uniform_values(path):
    body = f"""{TOKENS} n = Shape<end=1>(x) s = Concat<axis=0>(n, rest) e = Expand(cls_token, s)
        j = Concat<axis=1>(e, t) p = Add(j, pos_embed) g = Mul(p, gamma) y = MatMul(g, head_weight)"""
    constants = {"cls_token": np.zeros((1, 1, 3)), "pos_embed": np.zeros((1, 37, 3)), "gamma": np.full(3, 0.1)}
    assert learning(path, body, rest=[1, 1], **constants) == {"cls_token.value", "pos_embed.value", "gamma.weight"}


def test_what_is_computed_from_a_stored_table_learns(path):
    body = f"{TOKENS} b = Gather(table, cells) p = Add(t, b) y = MatMul(p, head_weight)"
    assert learning(path, body, table=normal(5, 3), cells=np.arange(36) % 5) == {"b.value"}


@pytest.mark.parametrize(
    "body",
    [
        "m = Sub(x, plane) a = Conv(m, stem_weight) y = Relu(a)",  # before any weights
        f"{TOKENS} y = Mul(t, places)",  # behind all of them
        f"{TOKENS} p = Add(t, mask) y = MatMul(p, head_weight)",
        f"{TOKENS} k = Constant<value_floats=[1.0,2.0,3.0]>() p = Mul(t, k) y = MatMul(p, head_weight)",
        f"{TOKENS} p = Mul(t, number) y = MatMul(p, head_weight)",
        "a = Conv(x, stem_weight) g = Mul(a, gamma) t = Transpose<perm=[0,2,3,1]>(g) y = MatMul(t, head_weight)",
    ],
)
def test_other_constants_stay_fixed(body, path):
    constants = {"plane": normal(6, 6), "places": normal(36, 3), "mask": -100.0 * (normal(36, 3) > 0)}
    assert learning(path, body, number=0.5, gamma=normal(3, 1, 1), **constants) == set()


def test_a_factor_per_channel_learns_behind_a_layer_norm(path):
    body = """a = Conv(x, stem_weight) n = LayerNormalization<axis=1>(a, ones) r = Relu(n) g = Mul(r, gamma)
        t = Transpose<perm=[0,2,3,1]>(g) y = MatMul(t, head_weight)"""
    assert learning(path, body, ones=np.ones((3, 6, 6)), gamma=normal(3, 1, 1)) == {"gamma.weight"}


SHARED = {
    "a = Conv(x, w, b) r = Tanh(a) y = Conv(r, w, b)": "conv1.weight conv1.bias",
    "a = Conv(x, w, b) r = Tanh(a) y = ConvTranspose(r, w)": "conv1.weight conv1.bias",
    "a = Conv(x, w, zeros) r = Tanh(a) y = Conv(r, w, zeros)": "conv1.weight conv1.bias",
    "a = Conv(x, w) r = Tanh(a) i = Identity(w) y = Conv(r, i)": "conv1.weight",
    "a = MatMul(x, m) r = Tanh(a) t = Transpose(m) y = MatMul(r, t)": "linear1.weight",
    "a = MatMul(x, m) e = Add(a, c) r = Tanh(x) f = MatMul(r, m) g = Add(f, c) "
    "y = Mul(e, g)": "linear1.weight linear1.bias",
}
TENSORS = {"w": SQUARE, "b": normal(3), "zeros": np.zeros(3), "m": normal(6, 4), "c": normal(4), "v": -SQUARE}


@pytest.mark.parametrize("body", SHARED)
def test_a_tensor_that_two_nodes_read_is_one_parameter_with_both_gradients(body, path):
    net = trainer(write(path, body, **TENSORS))
    found = gradients(net)
    assert " ".join(found) == SHARED[body]
    name = "m" if "MatMul" in body else "w"
    move, x = normal(*TENSORS[name].shape, seed=2) * 1e-2, normal(3, 3, 6, 6)
    ends = [
        runtime_outputs(write(path, body, **TENSORS | {name: TENSORS[name] + each}), x)[0] for each in (move, -move)
    ]
    slope = ((ends[0] - ends[1]) / 2 * normal(*ends[0].shape, seed=1)).sum()
    gradient = next(iter(found.values()))
    assert (gradient * (move.T if name == "m" else move)).sum() == pytest.approx(slope, rel=1e-2)


@pytest.mark.parametrize(
    "body",
    [
        "a = Conv(x, w, zeros) y = Conv(a, v, zeros)",
        'a = Conv(x, w, b) "second.weight" = Identity(w) "second.bias" = Identity(b) '
        'y = Conv(a, "second.weight", "second.bias")',
    ],
)
def test_tensors_that_an_exporter_merged_for_being_equal_stay_apart(body, path):
    assert len(gradients(trainer(write(path, body, **TENSORS)))) == 4


def test_two_batch_norms_of_one_map_keep_their_own_statistics(path):
    body = "a = BatchNormalization(x, b, zeros, mean, v) e = BatchNormalization(x, k, zeros, mean, other) y = Mul(a, e)"
    tensors = {"b": normal(3), "zeros": np.zeros(3), "mean": normal(3, seed=1), "v": [1.0, 2, 3], "other": [3.0, 2, 2]}
    assert len(trainer(write(path, body, **tensors, k=[2.0, 1, 4])).get_params()) == 8


def test_a_nameless_copy_of_a_matrix_is_that_matrix_if_it_is_transposed_or_in_the_same_module(path):
    body = '["/fc/MatMul"] a = MatMul(x, first) e = MatMul(a, back) ["/%s/MatMul_1"] y = MatMul(e, again)'
    tensors = {"first": TENSORS["m"], "back": TENSORS["m"].T, "again": TENSORS["m"]}
    assert list(gradients(trainer(write(path, body % "fc", **tensors)))) == ["fc.weight"]
    assert list(gradients(trainer(write(path, body % "clone", **tensors)))) == ["fc.weight", "clone.weight"]


def test_a_tie_that_cannot_be_kept_is_a_warning(path):
    write(path, "a = Conv(x, w) t = Transpose<perm=[1,0,2,3]>(w) y = Conv(a, t)", **TENSORS)
    with pytest.warns(UserWarning, match="are both 'w', in forms that cannot share one parameter"):
        assert len(gradients(trainer(path))) == 2


def test_the_length_of_a_channel_of_zeros_has_a_gradient(path):
    body = "a = Conv(x, w, dead) r = Relu(a) y = ReduceL2(r, pixels)"
    found = gradients(trainer(write(path, body, w=SQUARE, dead=[0.0, -99.0, 1.0], pixels=[2, 3])))
    assert [bool(each.any()) for each in found["conv1.weight"]] == [True, False, True]


@pytest.mark.parametrize(("slope", "count"), [(0.25, 2), (0.2371, 1)])
def test_one_slope_that_two_nodes_read_is_shared_unless_it_is_an_initial_value(slope, count, path):
    body = "a = Conv(x, stem_weight) e = PRelu(a, slope) f = Neg(e) y = PRelu(f, slope)"
    assert len(learning(path, body, slope=[slope])) == count
