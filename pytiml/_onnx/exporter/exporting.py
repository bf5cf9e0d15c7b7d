"""From a network to an ONNX file."""

import os
import warnings
from collections.abc import Mapping

import onnx

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.shape import Array
from pytiml._compiled.cpu import VERSION
from pytiml._files.atomic import check_writable, replacing
from pytiml._files.versions import version_for
from pytiml._model.limits import limits_of
from pytiml._onnx.metadata import PRODUCER, metadata_of
from pytiml._onnx.recorded import record_of

from . import arithmetic, convolutions, normalization, pools, quantized, rearranging, resizing, spelled_out, stored
from .varying import Axes, open_axes
from .writer import OneSizeError, Writer, element_type

OPSET, IR_VERSION = 19, 9  # the first with Pad's mode "wrap"
MAX_BYTES = (1 << 31) - (1 << 24)  # of parameters: protobuf's limit, less room for the graph
WRITERS = {
    kind: write
    for family in (arithmetic, convolutions, normalization, pools, rearranging, resizing, spelled_out, stored)
    for kind, write in family.WRITERS.items()
}


def export_network(net: CNN, path: str | os.PathLike[str]) -> None:
    checks.checked("net", net, checks.instance(CNN, "a CNN"))
    check_writable(path)
    graph, limit = net._graph, net._options.max_input_shape
    if (nbytes := sum(param.size for param in graph.params.values()) * net._build.dtype.itemsize) > MAX_BYTES:
        raise ValueError(f"the parameters take {nbytes:,} bytes, and one ONNX file holds {MAX_BYTES:,}")
    params = net.get_params()
    try:
        model = _model(net, params, open_axes(graph, limits_of(graph, limit)) if limit else {})
    except OneSizeError as error:
        note = f"{error} has no ONNX form that holds at every size, so the file takes only {graph.input_shape}"
        warnings.warn(note, stacklevel=3)
        model = _model(net, params, {})
    with replacing(path) as file:
        file.write(model.SerializeToString())


def _model(net: CNN, params: Mapping[str, Array], symbolic: Mapping[str, Axes]) -> onnx.ModelProto:
    graph, sources = net._graph, net._options.outputs_of(net._graph)
    out = Writer(graph, params, net._build.dtype.name, sources, symbolic)
    for out.node in graph.nodes.values():
        layer = out.node.layer
        if type(layer) not in WRITERS:
            raise ValueError(f"{layer.name}: a {type(layer).__name__} has no ONNX form")
        try:
            WRITERS[type(layer)](out, layer, *out.node.sources)
            out.name_node()
            quantized.round_result(out)
            out.close_layer()
        except OneSizeError:
            raise OneSizeError(f"{layer.name}: this {type(layer).__name__}") from None

    outputs: dict[str, onnx.ValueInfoProto] = {}
    for source in sources:
        name = out.step("Identity", source) if source in outputs else source
        outputs[name] = _declared(out, name, source)
    inputs = [_declared(out, name, name) for name in graph.inputs]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(out.nodes, PRODUCER, inputs, list(outputs.values()), out.tensors),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name=PRODUCER,
        producer_version=VERSION,
    )
    metadata = metadata_of(net)
    if symbolic or version_for(graph, {}) > 1:  # the importer knows the nodes of all other networks
        metadata |= record_of(model, graph, sources, {key: tensor for key, (tensor, _) in out.stored.items()})
    onnx.helper.set_model_props(model, metadata)
    return model


def _declared(out: Writer, name: str, layer: str) -> onnx.ValueInfoProto:
    """Sizes that are left open each get a name of their own, since equal names would promise equal sizes."""
    sizes = enumerate(out.graph.shapes[layer].public)
    dims = [f"{layer}.{axis + 1}" if axis in out.varying[layer] else size for axis, size in sizes]
    if len(out.graph.inputs) == 1 and layer in out.graph.inputs and len(out.varying[layer]) == 2:
        names = iter(("height", "width"))
        dims = [next(names) if isinstance(size, str) else size for size in dims]
    return onnx.helper.make_tensor_value_info(name, element_type(out.dtype), ["batch", *dims])
