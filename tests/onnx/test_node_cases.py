"""ONNX's own test cases for the supported operators. docs/inside/onnx.md says which count, and has the counts."""

import fnmatch
import importlib
import pkgutil
import re
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx.backend.test import loader
from onnx.reference import ReferenceEvaluator
from onnx_files import outputs_of

import pytiml as tm
from pytiml._onnx.importer.translation import OPERATORS

PAGE = Path(__file__).parents[2] / "docs/inside/onnx.md"
# These are no supported operators, but steps of what an exporter writes for one layer.
PARTS_OF_PATTERNS = {"GatherND", "IsNaN", "ScatterND"}
WITH_WEIGHTS = {"Conv", "ConvTranspose", "Gemm"}
ALONG_AN_AXIS = {"Concat", "Gather", "LpNormalization", "MatMul", "Split"}
OTHER_MODULES = {"batchnorm", "instancenorm"}  # of onnx's cases, which are not named as their operators are
DIFFERS = "it runs, and differs in its"

# What goes wrong, and for which of the cases that count. The page gives the reasons.
EXCEPTIONS = {
    "differs from image to image|mask is shorter than its keys": """
        attention_4d_*_padded_kv attention_4d_gqa_causal_nonpad_decode attention_4d_causal_nonpad_attn_mask_composition
        attention_4d_causal_nonpad_batch_prefill attention_local_window_ext_cache_*""",
    "scores that are infinite": "attention_4d_with_past_and_present_qk_matmul_bias_?d_mask_causal",
    "in training mode": "training_dropout training_dropout_default* training_dropout_mask",
    "only its first output|its indices are supported only|storage_order": "*dropout_*_mask* maxpool_with_argmax_*",
    "must be those of a MaxPool": "maxunpool_*",
    "3 spatial axes": "conv*_3d",
    "takes a diagonal": "einsum_batch_diagonal",
    f"{DIFFERS} dtype": "cast*_FLOAT_to_DOUBLE cast*_DOUBLE_to_FLOAT",
    f"{DIFFERS} values": "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}


class Case:
    """An input is fed if it is like the first in type, rank and batch, and is no weight. The others are constants."""

    def __init__(self, case):
        self.name, self.model, self.tolerances = case.name.removeprefix("test_"), case.model, (case.rtol, case.atol)
        self.op = case.model.graph.node[0].op_type
        inputs, self.outputs = (list(map(array, values)) for values in case.data_sets[0])
        x = inputs[0]
        is_elementwise = all(each.shape in (x.shape, ()) for each in (*inputs, *self.outputs))
        if x.ndim == 1 and is_elementwise and self.op not in ALONG_AN_AXIS and self.outputs[0].ndim:  # as one row
            inputs, self.outputs = ([a[None] if a.ndim else a for a in each] for each in (inputs, self.outputs))
            x = inputs[0]
        self.inputs = {each.name: values for each, values in zip(case.model.graph.input, inputs, strict=True)}
        # Attention's cache of keys and values has four axes, even beside queries of three.
        cache = list(case.model.graph.node[0].input[4:6]) if self.op == "Attention" else []
        kinds = {name: (a.dtype, a.ndim, a.shape[:1]) for name, a in self.inputs.items()}
        alike = [name for name, kind in kinds.items() if kind == (x.dtype, x.ndim, x.shape[:1]) or name in cache]
        weights = list(self.inputs)[1:2] if self.op in WITH_WEIGHTS else []
        self.x, self.fed = x, [name for name in alike if name not in weights]

    def exclusion(self):
        """Why it does not count, if so. pytiml has no say in this."""
        if not all(each.size for each in (self.x, *self.outputs)):
            return "are empty"
        if self.x.ndim < 2 or self.outputs[0].shape[:1] != self.x.shape[:1] or self.mixes_images():
            return "keep no batch axis"
        if not {self.x.dtype.name, self.outputs[0].dtype.name} <= {"float32", "float64"}:
            return "are not on float or double"
        return None

    def mixes_images(self):
        """Whether, in onnx's evaluator, a change to one image changes the result for another."""
        if len(self.x) == 1 or self.x.dtype.kind != "f":
            return False
        evaluator = ReferenceEvaluator(self.model)
        before = evaluator.run(None, self.inputs)[0]
        for image in range(len(self.x)):
            changed = {name: self.inputs[name].copy() for name in self.fed}
            for values in changed.values():
                values[image] = values[image] * 0.5 + 0.25
            after = evaluator.run(None, self.inputs | changed)[0]
            if np.delete(before, image, 0).tobytes() != np.delete(after, image, 0).tobytes():
                return True
        return False

    def outcome(self, path):
        """None if it passes, or else the refusal, or how the result differs."""
        model = onnx.ModelProto.FromString(self.model.SerializeToString())
        for each, (name, values) in zip(model.graph.input, self.inputs.items(), strict=True):
            if name in self.fed:
                each.CopyFrom(onnx.helper.make_tensor_value_info(name, each.type.tensor_type.elem_type, values.shape))
            else:
                model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        onnx.save(model, path)
        try:
            net = tm.from_onnx(path, threads=1)
        except ValueError as error:
            return str(error).removeprefix(str(path))
        x = {name: self.inputs[name] for name in net.input_shape} if isinstance(net.input_shape, dict) else self.x
        for ours, theirs in zip(outputs_of(net, x), self.outputs, strict=True):
            expected = theirs[:, None] if theirs.ndim == 1 else theirs
            if ours.shape != expected.shape or not np.allclose(ours, expected, *self.tolerances, equal_nan=True):
                return f"{DIFFERS} values"
            if ours.dtype != expected.dtype:
                return f"{DIFFERS} dtype"
        return None

    def expected_failure(self):
        for wording, patterns in EXCEPTIONS.items():
            if any(fnmatch.fnmatchcase(self.name, pattern) for pattern in patterns.split()):
                return wording
        return None


def array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def applies(case):
    """One supported node on tensors, and not the same case again with the operator spelled out."""
    nodes, inputs = case.model.graph.node, case.model.graph.input
    is_one = len(nodes) == 1 and nodes[0].op_type in OPERATORS and "expanded" not in case.name
    return is_one and all(each.type.HasField("tensor_type") for each in inputs)


@pytest.fixture(scope="module")
def cases():
    """onnx computes its cases on import, so only the modules of the supported operators are loaded."""
    wanted = {op.lower() for op in OPERATORS} | OTHER_MODULES

    def import_wanted(package):
        for module in pkgutil.iter_modules(package.__path__):
            if module.name.replace("_", "") in wanted:
                importlib.import_module(f"{package.__name__}.{module.name}")

    with warnings.catch_warnings(action="ignore"), mock.patch.object(loader, "import_recursive", import_wanted):
        found = [Case(case) for case in loader.load_model_tests(kind="node") if applies(case)]
        return {case: "" if case.op in PARTS_OF_PATTERNS else case.exclusion() for case in found}


def test_each_case_is_right_or_refused_and_one_that_counts_only_for_its_known_reason(cases, path):
    surprises = {}
    for case, exclusion in cases.items():
        found, wording = case.outcome(path), case.expected_failure()
        as_expected = re.search(wording, found or "") if wording else found is None
        if not as_expected and (exclusion is None or DIFFERS in (found or "")):
            surprises[case.name] = found or "passes, though it is listed as an exception"
    assert surprises == {}
    assert {case.op for case in cases} == set(OPERATORS) - {"Erfc"}  # which ONNX does not have


def test_nine_in_ten_pass_and_the_page_has_the_counts(cases):
    counted = [case for case, exclusion in cases.items() if exclusion is None]
    reasons, page = Counter(case.expected_failure() for case in counted), PAGE.read_text()
    assert reasons[None] >= 0.9 * len(counted) > 250
    if f"onnx {onnx.__version__}" not in page:
        pytest.skip("the page counts the cases of another version of onnx")
    by_operator = defaultdict(list)
    for case in counted:
        by_operator[case.op].append(case.expected_failure() is None)
    listing = ", ".join(f"{op} {sum(passes)}/{len(passes)}" for op, passes in sorted(by_operator.items()))
    text = " ".join(page.split())
    assert f"{reasons[None]} of the {len(counted)} cases that count pass" in text
    assert listing in text
    for exclusion, count in Counter(filter(None, cases.values())).items():
        assert f"{count} {exclusion}" in text
    assert re.findall(r"^\| (\d+) \|", page, re.MULTILINE) == [str(reasons[wording]) for wording in EXCEPTIONS]
