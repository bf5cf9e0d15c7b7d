"""From a network to an ONNX file."""

import os

import onnx

from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._compiled.cpu import VERSION
from pytiml._files.atomic import check_writable, replacing
from pytiml._layers.base import INPUT
from pytiml._onnx.metadata import PRODUCER, metadata_of

from .layer_nodes import WRITERS
from .writer import Writer

OPSET, IR_VERSION = 19, 9  # the first with Pad's mode "wrap"
MAX_BYTES = (1 << 31) - (1 << 24)  # of parameters: protobuf's limit, less room for the graph


def export_network(net: CNN, path: str | os.PathLike[str]) -> None:
    checks.checked("net", net, checks.instance(CNN, "a CNN"))
    check_writable(path)
    graph, dtype = net._graph, net._build.dtype
    if (nbytes := sum(param.size for param in graph.params.values()) * dtype.itemsize) > MAX_BYTES:
        raise ValueError(f"the parameters take {nbytes:,} bytes, and one ONNX file holds {MAX_BYTES:,}")
    out = Writer(graph, net.get_params(), dtype.name)
    for out.node in graph.nodes.values():
        layer = out.node.layer
        if type(layer) not in WRITERS:
            raise ValueError(f"{layer.name}: a {type(layer).__name__} has no ONNX form")
        WRITERS[type(layer)](out, layer, *out.node.sources)
        out.close_layer()

    def declared(name: str, layer: str) -> onnx.ValueInfoProto:
        element = onnx.helper.np_dtype_to_tensor_dtype(dtype)
        return onnx.helper.make_tensor_value_info(name, element, ["batch", *graph.shapes[layer].public])

    outputs: dict[str, onnx.ValueInfoProto] = {}
    for source in net._options.outputs_of(graph):
        name = out.step("Identity", source) if source in outputs else source
        outputs[name] = declared(name, source)
    model = onnx.helper.make_model(
        onnx.helper.make_graph(out.nodes, PRODUCER, [declared(INPUT, INPUT)], list(outputs.values()), out.tensors),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name=PRODUCER,
        producer_version=VERSION,
    )
    onnx.helper.set_model_props(model, metadata_of(net))
    with replacing(path) as file:
        file.write(model.SerializeToString())
