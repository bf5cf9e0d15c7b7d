"""What onnx itself does for an import: old opsets, local functions, and arithmetic on constants."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx_files import assert_agree, normal, outputs_of, runtime_outputs, write
from samples import run_python

import pytiml as tm

X = normal(2, 3, 6, 6)
CONSTANTS = {
    **{"w": normal(3, 3, 3, 3), "c": normal(3), "positive": [0.5, 1.0, 2.0], "m": normal(6, 6), "half": 0.5},
    **{
        "up": [1.0, 1.0, 2.0, 1.5],
        "down": [1.0, 1.0, 0.6, 0.6],
        "both": [1.0, 1.0, 0.6, 2.0],
        "grid": normal(1, 3, 4, 4),
    },
    **{"i0": [0], "i1": [1], "i6": [6], "n0": 0, "n1": 1, "n6": 6, "sizes": [1, 3, 6, 6], "filters": [3, 3, 3, 3]},
    **{"bytes": (9 * normal(3, 3, 3, 3)).astype(np.int8), "margins": [1, 0, 0, 1], "small": normal(5, 5)},
    **{"huge": [1 << 20, 1 << 20], "wide": [1 << 12, 1 << 12], "n_huge": 1 << 40, "far": [1, 3, 1 << 20, 1 << 20]},
}


def check(path):
    assert_agree(outputs_of(tm.from_onnx(path, threads=1), X), runtime_outputs(path, X))


OLD = [
    (7, "y = Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x)"),
    (8, 'y = Upsample<scales=[1.0, 1.0, 2.0, 2.0], mode="linear">(x)'),
    (9, "y = Upsample(x, up)"),
    (10, 'y = Resize<mode="linear">(x, up)'),
    (10, "y = Resize(x, down)"),
    (7, "a = Slice<starts=[1], ends=[3], axes=[1]>(x) y = Slice<starts=[1], ends=[3], axes=[1]>(a)"),
    (9, "y = Pad<pads=[0,0,1,2,0,0,0,1], value=1.5>(x)"),
    (10, 'y = Pad<pads=[0,0,1,2,0,0,0,1], mode="reflect">(x)'),
    (7, "a = Clip<min=0.0, max=6.0>(x) y = Clip<max=0.5>(a)"),
    (7, "y = BatchNormalization<spatial=1>(x, c, c, c, positive)"),
    (7, "a = Dropout<ratio=0.2>(x) d = Flatten(a) y = Softmax(d)"),
    (9, "s = Shape(x) t = Slice<starts=[0], ends=[2]>(s) u = Concat<axis=0>(t, i1, i6, i6) y = Reshape(x, u)"),
    (9, "f = ConstantOfShape<value=float[1] {0.02}>(filters) y = Conv(x, f)"),
]


@pytest.mark.parametrize(("opset", "body"), OLD)
def test_an_old_opset(opset, body, path):
    check(write(path, body, opset=opset, **CONSTANTS))


def test_an_old_file_that_lists_its_weights_as_inputs_and_keeps_them_outside(path):
    model = onnx.load(write(path, "a = Conv(x, w) y = Clip<min=0.0>(a)", opset=7, w=CONSTANTS["w"]))
    model.ir_version = 3
    model.graph.input.insert(0, onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, (3, 3, 3, 3)))
    onnx.save(model, path, save_as_external_data=True, location="model.data", size_threshold=0)
    check(path)


@pytest.mark.parametrize(
    ("opset", "node", "wording"),
    [
        (7, "BatchNormalization<spatial=0>(a, c, c, c, c)", r"from opset 7 \(Attribute spatial must have value 1\)"),
        (7, "Upsample(a)", "from opset 7 .*scales"),
        (10, "Resize(a, both)", "shrinks one axis and enlarges another"),
    ],
)
def test_a_node_that_cannot_be_converted_is_refused_where_it_is_needed(opset, node, wording, path):
    write(path, f"a = Relu(x) y = {node}", opset=opset, **CONSTANTS)
    with pytest.raises(ValueError, match=rf"at 'y': .*{wording}.* outputs=\['a'\]"):
        tm.from_onnx(path)
    assert list(tm.from_onnx(path, outputs="a")) == ["relu1"]


def test_an_opset_that_is_too_old(path):
    with pytest.raises(ValueError, match="opset 6; export it with opset 7"):
        tm.from_onnx(write(path, "y = Relu(x)", opset=6))


def with_functions(path, body, *functions):
    header = '<domain: "local", opset_import: ["": 19, "local": 1]>'
    model = onnx.load(write(path, body, w=CONSTANTS["w"]))
    model.opset_import.add(domain="local", version=1)
    model.functions.extend(onnx.parser.parse_function(f"{header} {each}") for each in functions)
    onnx.save(model, path)
    return path


def test_local_functions(path):
    act = "Act<slope>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"
    block = "Block(a, k) => (b) { c = Conv(a, k) b = local.Act<slope=0.3>(c) }"
    check(with_functions(path, "a = local.Block(x, w) y = local.Act<slope=0.1>(a)", act, block))


def test_functions_without_end(path):
    with pytest.raises(tm.FormatError, match="its functions call themselves"):
        tm.from_onnx(with_functions(path, "y = local.F(x)", "F(a) => (b) { b = local.F(a) }"))
    doubling = [f"F{i}(a) => (b) {{ c = local.F{i + 1}(a) b = local.F{i + 1}(c) }}" for i in range(40)]
    with pytest.raises(tm.FormatError, match="nodes, and the limit is 65,536"):
        tm.from_onnx(with_functions(path, "y = local.F0(x)", *doubling))


@pytest.mark.parametrize(
    "body",
    [
        "k = MatMul(m, m)",
        'k = Einsum<equation="ij,kj->ik">(m, m)',
        "a = Softmax(m) d = Erf(a) k = Clip(d, half)",
        "a, d = Split<num_outputs=2>(m) k = Concat<axis=0>(d, a)",
        "a = ReduceL2(m, i1) k = Div(m, a)",
        "k = Trilu(m)",
        "k = Pad(small, margins)",
        'k = Resize<mode="cubic">(grid, "", "", sizes)',
        "a = Conv<pads=[2,2,2,2]>(grid, w) k = Tanh(a)",
        "k = MaxPool<kernel_shape=[3,3], pads=[2,2,2,2]>(grid)",
        "r = Range(n0, n6, n1) a = NonZero(r) d = ReduceSum(a) k = Cast<to=1>(d)",
        "a, i = TopK(m, i6) d = GatherElements<axis=1>(m, i) k = Add(a, d)",
        "a = Cast<to=16>(m) k = Cast<to=1>(a)",
        "f = DequantizeLinear(bytes, half) k = Conv<pads=[1,1,1,1]>(x, f)",
    ],
)
def test_arithmetic_on_constants(body, path):
    check(write(path, f"{body} y = Mul(x, k)", **CONSTANTS))


@pytest.mark.parametrize(
    "body",
    [
        "k = Range(n0, n_huge, n1)",
        "k = Tile(m, huge)",
        'k = Resize(grid, "", "", far)',
        "a = Expand(half, wide) k = MatMul(a, a)",
        'a = Expand(half, wide) k = Einsum<equation="ij,jk,ki->">(a, a, a)',
        "a = Expand(half, wide) k = Erf(a)",
        "a = Expand(half, wide) d = Tanh(a) e = Tanh(d) k = Tanh(e)",
        "k = Conv<pads=[99999,99999,99999,99999], strides=[99999,99999]>(grid, w)",
        "k = MaxPool<kernel_shape=[999,999], pads=[998,998,998,998], strides=[9,9]>(grid)",
    ],
)
def test_a_small_file_cannot_make_much_work(body, path):
    with pytest.raises(ValueError, match=r"at 'k': it computes [\d,]+ constant values, which is beyond the limit"):
        tm.from_onnx(write(path, f"{body} y = Mul(x, k)", **CONSTANTS))


def test_arithmetic_on_shapes_does_not_load_the_evaluator(path):
    write(path, "s = Shape(x) n = Gather(s, i0) m = Neg(i1) t = Concat<axis=0>(n, m) y = Reshape(x, t)", i0=[0], i1=[1])
    script = f"import sys, pytiml as tm; tm.from_onnx({str(path)!r}); print('onnx.reference' in sys.modules)"
    assert run_python(script).strip() == "False"
