"""What int8 keeps from training. A layer in int8 is frozen and passes no delta back, so it also cuts off others."""

from collections.abc import Collection, Mapping

from pytiml._base.records import replace
from pytiml._layers.base import Layer, Node

from .graph import Graph


class Freezing:
    """`reasons` tells, for each layer that cannot train, why that is."""

    def __init__(self, graph: Graph, outputs: Collection[str]) -> None:
        self.graph = graph
        self.reasons: dict[str, str] = {}
        self._barriers: dict[str, str] = {}  # for a map, a layer in int8 that lies between it and an output
        needed = set(outputs)
        for name, node in reversed(graph.nodes.items()):
            barrier = self._barriers.get(name)
            if node.layer.int8:
                self.reasons[name], barrier = "it is in int8", name
            elif barrier:  # even if it has another way too, which would bring only a part of its gradient
                self.reasons[name] = f"its gradient would have to pass {barrier}, which is in int8"
            if name in needed:
                needed.update(node.sources)
                self._barriers |= dict.fromkeys(node.sources, barrier) if barrier else {}
        self._follow_sharing()

    def _follow_sharing(self) -> None:
        """A parameter trains in all of the layers that use it, or in none."""
        pairs = [(name, owner) for name, node in self.graph.nodes.items() for owner in node.owners]
        pairs += [(owner, name) for name, owner in pairs]
        while spread := {one: other for one, other in pairs if other in self.reasons and one not in self.reasons}:
            self.reasons |= {
                one: f"it shares parameters with {other}, which int8 freezes" for one, other in spread.items()
            }

    def refuse_training(self, names: Collection[str], option: str) -> None:
        """`option` has asked these layers to train."""
        if refused := [name for name in names if name in self.reasons]:
            name, others = refused[0], f" (nor can {len(refused) - 1} more)" if len(refused) > 1 else ""
            alone = "Without level=, an optimizer trains the layers that can. " if option == "level" else ""
            raise ValueError(
                f"{option}: {name} cannot train{others}, since {self.reasons[name]}. {alone}"
                f"To train {name}, quantize the float model with it and all later layers in keep="
            )

    @property
    def learners(self) -> list[str]:
        """The layers with parameters that can train."""
        return [name for name, node in self.graph.nodes.items() if _learns(node) and name not in self.reasons]

    def refuse_idle_optimizer(self) -> None:
        frozen = [name for name, node in self.graph.nodes.items() if node.uses and name in self.reasons]
        if frozen and not self.learners:
            raise ValueError(
                f"the optimizer has no layer to train: the last one with parameters is {frozen[-1]}, and "
                f"{self.reasons[frozen[-1]]}. Give a new head in float with replace={{{frozen[-1]!r}: ...}}, or "
                "quantize the float model with the layers that are to train in keep="
            )

    def refuse_input_grad(self) -> None:
        for name in self.graph.inputs:
            if name in self._barriers:
                raise ValueError(
                    f"input_grad: the gradient of {name} would have to pass {self._barriers[name]}, which is in int8 "
                    "and passes none back; use the float model"
                )


def float_behind(graph: Graph, layers: Mapping[str, Layer], swapped: Collection[str]) -> dict[str, Layer]:
    """The layers, with those in float that follow a float layer and, after the swaps, lead to no int8 weights.

    Their grids were made for layers that have gone, and they would keep the float layer from training.
    """
    still_rounded = _before_weights(graph, layers)
    freed = _before_weights(graph, {name: node.layer for name, node in graph.nodes.items()}) - still_rounded
    tail = {name for name in swapped if not layers[name].int8} - still_rounded
    tail |= {name for name in freed & {*layers} if not layers[name].int8 and _learns(graph.nodes[name])}
    for name, node in graph.nodes.items():
        if name not in swapped and not tail.isdisjoint(node.sources):
            tail.add(name)
    return {name: replace(layer, int8=None) if name in tail else layer for name, layer in layers.items()}


def _before_weights(graph: Graph, layers: Mapping[str, Layer]) -> set[str]:
    """The layers that have int8 weights, and the maps that lead to them."""
    found = {name for name, layer in layers.items() if layer.int8 and layer.int8.input}
    for name, node in reversed(graph.nodes.items()):
        if name in found:
            found.update(node.sources)
    return found


def _learns(node: Node) -> bool:
    return any(param.trainable for param in node.uses.values())
