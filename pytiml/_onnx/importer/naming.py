"""Finds a readable name for the layer that a node becomes."""

import re

import onnx

from .reading import Model
from .weights import WEIGHT_NAME, WITH_WEIGHTS, is_uniform

_TENSOR_NAME = re.compile(r"[A-Za-z][\w.]*", re.ASCII)  # and not "onnx::Mul_7" or "/head/Constant_output_0"
_COMPUTED = re.compile(r"(val|view|unsqueeze|expand|permute|transpose|repeat|slice|select|cat|add|mul|clone)(_\d+)?")


def label_of(node: onnx.NodeProto, model: Model) -> str | None:
    """None leaves the layer its default name, such as `relu3`."""
    if node.op_type in WITH_WEIGHTS or node.op_type == "PRelu":
        label = _of_weight(node, model) or _of_module(node) or _of_node(node, model)
    else:
        label = node.name if model.is_ours else ""
    return label if isinstance(label, str) and label and label.isprintable() else None


def label_of_tensor(name: str, model: Model) -> str | None:
    """For the layer that a stored tensor becomes, such as `pos_embed` or `blocks.0.gamma`."""
    if (stored := model.unconverted(name)) != name:
        name = stored.removesuffix("_quantized")
    if model.is_ours:
        return name.rpartition(".")[0] or None if name.isprintable() else None
    if not _TENSOR_NAME.fullmatch(name) or _COMPUTED.fullmatch(name):  # PyTorch names what it folds after the operator
        return None
    return re.sub(r"\.(weight|w_0)$", "", name)


def _of_weight(node: onnx.NodeProto, model: Model) -> str | None:
    """Exporters merge equal tensors, so a uniform one that several nodes read may be named after any of them."""
    for weight in node.input[1:2]:
        stored = model.unconverted(weight)
        name = stored if stored == weight else stored.removesuffix("_quantized")
        if (match := WEIGHT_NAME.fullmatch(name)) and stored in model.constants:
            return match[1] if model.readers[weight] == 1 or not is_uniform(model.constants[stored]) else None
    return None


def _of_node(node: onnx.NodeProto, model: Model) -> str:
    """Without what ONNX Runtime's quantiser appends."""
    is_quantized = isinstance(node.name, str) and any(model.unconverted(name) != name for name in node.input)
    return node.name.removesuffix("_quant") if is_quantized else node.name


def _of_module(node: onnx.NodeProto) -> str | None:
    """The path of the PyTorch module, where the exporter has folded its weights into nameless ones."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":  # "['', 'layer1', 'layer1.0', 'layer1.0.conv1', 'conv2d_1']"
            *modules, _ = re.findall(r"'([^']*)'", entry.value) or [""]
            return str(modules[-1]) if modules else None
    if not node.name.startswith("/"):
        return None
    scopes = node.name.split("/")[1:-1]  # "/layer1/layer1.0/conv1/Conv"
    following = [*scopes[1:], ""]
    return ".".join(scope for scope, then in zip(scopes, following, strict=False) if not then.startswith(f"{scope}."))
