"""The parameters of a layer with int8 weights."""

from pytiml._ir.params import Param
from pytiml._layers.base import Node


def int8_params(node: Node, shape: tuple[int, ...]) -> dict[str, Param]:
    channels = getattr(node.layer, "features", None) or node.shape.channels
    return {"weight": Param(shape, ("constant", 0), False), "weight_scale": Param((channels,), ("constant", 1), False)}
