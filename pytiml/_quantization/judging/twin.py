"""The float network whose every map is what that of a quantised one stands for."""

from pytiml._api.network import CNN
from pytiml._layers.extended.rearranging import Identity
from pytiml._quantization import folding
from pytiml._quantization.draft import Draft


def twin_of(net: CNN, small: Draft) -> Draft:
    """It has the same layers folded, so that a convolution's map is that of its batch norm."""
    ours, theirs = net._graph.shapes, small.graph.shapes
    for name in (*ours, *theirs):
        if name not in ours or name not in theirs:
            raise ValueError(f"the int8 network was not made of this float one: only one of them has {name!r}")
        if ours[name] != theirs[name]:
            raise ValueError(
                f"the int8 network was not made of this float one: {name} gives {theirs[name]}, and not {ours[name]}"
            )
    twin = Draft(net, small.outputs)
    twin.threads = small.threads
    products = [name for name in small.graph.nodes if name in small.int8_params and name not in twin.int8_params]
    folding.fold(twin, products, [name for name, node in small.graph.nodes.items() if isinstance(node.layer, Identity)])
    twin.int8 = {}
    return twin
