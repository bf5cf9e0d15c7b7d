"""ONNX's own test cases for the supported operators, with every input but the first bound as a constant."""

import fnmatch
import importlib
import pkgutil
import re
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx.backend.test import loader
from onnx_files import outputs_of

import pytiml as tm
from pytiml._onnx.importer.translation import OPERATORS

# These are supported on constants, or as steps of a larger pattern. The page does not count their cases.
PARTS_OF_PATTERNS = {
    *("Cast", "CastLike", "Expand", "Gather", "GatherND", "Max", "Min", "Pow", "ScatterND", "Slice", "Transpose")
}
ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Sum"}
PAGE = Path(__file__).parents[2] / "docs" / "onnx.md"

# What a refusal says, and the cases that must get it. The page gives the reasons.
EXCEPTIONS = {
    "across the batch axis": """
        concat_[23]d_axis_0 concat_2d_axis_negative_2 concat_3d_axis_negative_3 flatten_axis[023]
        flatten_negative_axis[124] gemm_*transpose gemm_transposeA gemm_all_attributes gemm_default_matrix_bias
        reduce_*_default_axes_* reshape_reordered_all_dims reshape_one_dim reshape_negative_extended_dims
        *softmax_*axis_0 squeeze unsqueeze_axis_0""",
    "must have a batch axis": "concat_1d_* matmul_1d_* constant_pad_to_empty negative_pad_*",
    "pass input_shape=|cannot reshape": "gemm_linear_empty_features_* reduce_max_empty_set reshape_allowzero_*",
    "no layer gives that shape": """
        reshape_reordered_last_dims reshape_extended_dims reshape_negative_dim reshape_zero_* squeeze_negative_axes
        unsqueeze_axis_[12] unsqueeze_*_axes""",
    "Linear takes a row per image": "gemm_linear_rank* gemm_linear_empty_batch_* matmul_[34]d* matmul_bcast",
    "no layer reduces over channels": "reduce_*_keepdims_*",
    "not over channels": """
        concat_3d_axis_2 concat_3d_axis_negative_1 *softmax_axis_2 *softmax_negative_axis *softmax_default_axis
        logsoftmax_small_*_axis_-1""",
    "must be computed from the network's input": "concat_[23]d_axis_1 concat_2d_axis_negative_1 concat_3d_*_2",
    "differs from pixel to pixel": "???_bcast",
    "in training mode": "batchnorm_*_training_mode training_dropout training_dropout_default* training_dropout_mask",
    "only its first output|its indices are supported only|storage_order": "*dropout_*_mask* maxpool_with_argmax_*",
    "must be those of a MaxPool": "maxunpool_*",
    "'cubic'|'tf_crop_and_resize'|antialias=1": "resize_*_cubic* resize_tf_crop_* resize_*_antialias",
    "samples at places that Upsample does not": """
        resize_downsample_sizes_nearest resize_downsample_sizes_nearest_not_smaller resize_*_half_pixel_symmetric
        resize_*_pytorch_half_pixel resize_*_round_prefer_ceil_asymmetric resize_*_nearest_ceil_half_pixel""",
}

PATTERN_EXCEPTIONS = {
    "it casts a map to": "cast*",
    "across the batch axis": "expand_dim_changed gather_0 slice slice_neg_steps transpose_default transpose_*_[2-5]",
    "changes the number of channels": "gather_1 gather_2d_indices",
    "must have a batch axis": "gather_negative_indices",
    "batch_dims=1 is not supported": "gathernd_selected_*",
    "only as PyTorch writes": "gathernd_example_* scatternd",
    "reduction='.*' is not supported": "scatternd_*",
    "between a map and one number": "m??_example m??_one_input",
    "where one number belongs": "m??_two_inputs m??_float* pow pow_example pow_bcast_array pow_types_*",
    "no layer takes a part of a map": "slice_*",
    "no layer puts the axes in the order": "transpose_all_permutations_1",
}


@pytest.fixture(scope="module")
def cases():
    """onnx computes its cases on import, so only the modules of the supported operators are loaded."""
    wanted = {op.lower() for op in OPERATORS} | {"batchnorm"}

    def import_wanted(package):
        for module in pkgutil.iter_modules(package.__path__):
            if module.name.replace("_", "") in wanted:
                importlib.import_module(f"{package.__name__}.{module.name}")

    with warnings.catch_warnings(action="ignore"), mock.patch.object(loader, "import_recursive", import_wanted):
        return {case.name.removeprefix("test_"): case for case in loader.load_model_tests(kind="node") if applies(case)}


def applies(case):
    """One supported node, from floats to floats, with 2 spatial axes at most."""
    graph = case.model.graph
    types = {each.type.tensor_type.elem_type for each in (*graph.input[:1], graph.output[0])}
    if len(graph.node) != 1 or graph.node[0].op_type not in OPERATORS or "expanded" in case.name:
        return False
    return types <= {onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE} and array(case.data_sets[0][0][0]).ndim <= 4


def array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def prepare(case, path):
    """Writes the model, and returns its input and outputs. A case without a batch runs as one row."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    (x, *constants), outputs = (list(map(array, values)) for values in case.data_sets[0])
    op, same_shapes = operator(case), all(each.shape in (x.shape, ()) for each in (*constants, *outputs))
    if op in ELEMENTWISE and same_shapes:
        x, outputs, constants = x.reshape(1, -1), as_rows(outputs), as_rows(constants)
    elif x.ndim == 1 and (op == "Gemm" or (same_shapes and op != "MatMul")):
        x, outputs = x[None], as_rows(outputs)
    declared = model.graph.input[0]
    declared.CopyFrom(onnx.helper.make_tensor_value_info(declared.name, declared.type.tensor_type.elem_type, x.shape))
    for each, values in zip(model.graph.input[1:], constants, strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, each.name))
    onnx.save(model, path)
    return x, outputs


def as_rows(arrays):
    return [each.reshape(1, -1) for each in arrays]


def operator(case):
    return case.model.graph.node[0].op_type


def expected_refusal(name, case):
    for wording, patterns in (PATTERN_EXCEPTIONS if operator(case) in PARTS_OF_PATTERNS else EXCEPTIONS).items():
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns.split()):
            return wording
    return None


def refusal(name, case, path):
    """The error's text, or None for a case that is imported. That one must give the expected outputs."""
    x, expected = prepare(case, path)
    try:
        net = tm.from_onnx(path, threads=1)
    except ValueError as error:
        return str(error).removeprefix(str(path))
    for ours, theirs in zip(outputs_of(net, x), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=case.rtol, atol=case.atol, strict=True, err_msg=name)
    return None


def test_each_case_passes_or_is_refused_for_its_known_reason(cases, path):
    surprises = {}
    for name, case in cases.items():
        found, wording = refusal(name, case, path), expected_refusal(name, case)
        as_expected = re.search(wording, found or "") if wording else found is None
        if not as_expected:
            surprises[name] = found or "passes, though it is listed as an exception"
    assert len(cases) > 300
    assert set(OPERATORS) <= set(map(operator, cases.values()))
    assert surprises == {}


def test_the_page_has_the_counts(cases):
    page = PAGE.read_text()
    if f"onnx {onnx.__version__}" not in page:
        pytest.skip("the page counts the cases of another version of onnx")
    counts = Counter(
        expected_refusal(name, case) for name, case in cases.items() if operator(case) not in PARTS_OF_PATTERNS
    )
    assert f"{counts[None]} of the {counts.total()} cases pass" in page
    assert re.findall(r"^\| (\d+) \|", page, re.MULTILINE) == [str(counts[wording]) for wording in EXCEPTIONS]
