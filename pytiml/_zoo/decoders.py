"""Layers that turn the maps of any classifier into masks, boxes or patch features."""

from collections.abc import Sequence

from pytiml._layers.activation import ReLU
from pytiml._layers.base import Layer, Node
from pytiml._layers.conv import Conv
from pytiml._layers.extended.nearest import NearestDistance
from pytiml._layers.merge import Add, Concat
from pytiml._layers.norm import BatchNorm
from pytiml._layers.pool import AvgPool
from pytiml._layers.resize import Upsample
from pytiml._model.graph import Graph
from pytiml._model.picture_input import takes_channels_last
from pytiml._model.tasks.boxes import BOX_CHANNELS

from .architectures import HEAD

DECODER = "decoder"  # the names of a new part's layers start so
UNET_WIDTHS = {1: 16, 2: 16, 4: 32, 8: 64, 16: 128}  # by stride
PYRAMID_WIDTH = 64
PATCHES, DISTANCES = "patches", "distances"

Stages = dict[int, str]  # by stride, the layer whose map stands for it


def stages_of(graph: Graph) -> Stages:
    """The last map of each size that all paths go through. Where there are residual blocks, it is one of their sums."""
    last_read = {source: node.number for node in graph.nodes.values() for source in node.sources}
    reach, stride, previous = last_read.get(next(iter(graph.inputs)), 0), 1, None
    found: dict[int, tuple[bool, str]] = {}
    for name, node in graph.nodes.items():
        is_on_trunk, reach = reach <= node.number, max(reach, last_read.get(name, 0))
        if previous is None and not hasattr(node.layer, "kernel_size"):  # it may yet turn its input
            continue
        previous = previous or node.x
        if not is_on_trunk or node.shape.axes != 2:
            continue
        if node.shape.pixels == 1 or node.shape.pixels > previous.pixels:
            break
        while max(previous.rows / node.shape.rows, previous.cols / node.shape.cols) > stride * 1.45:
            stride *= 2
        if (is_sum := _is_a_blocks_sum(graph, node)) or not found.get(stride, (False, ""))[0]:
            found[stride] = is_sum, name
    return {stride: name for stride, (_, name) in found.items()}


def _is_a_blocks_sum(graph: Graph, node: Node) -> bool:
    """Or the activation of one."""
    before = graph.nodes.get(node.sources[0]) if node.layer._is_elementwise and len(node.sources) == 1 else node
    return bool(
        before
        and isinstance(before.layer, Add)
        and all(graph.nodes[each].sources for each in before.sources if each in graph.nodes)
    )


def to_input_size(graph: Graph, size: Sequence[int], name: str, mode: str = "nearest") -> Layer:
    arguments = {"size": tuple(size)} if takes_channels_last(graph) else {"like": next(iter(graph.inputs))}
    return Upsample(**arguments, mode=mode, name=name)  # type: ignore[arg-type]


def _unit(name: str, channels: int, kernel: int = 3, inputs: str | None = None) -> list[Layer]:
    conv = Conv(channels, kernel, padding=kernel // 2, bias=False, name=f"{name}_conv", inputs=inputs)
    return [conv, BatchNorm(name=f"{name}_bn"), ReLU(name=name)]


def unet(graph: Graph, stages: Stages, size: Sequence[int], classes: int) -> list[Layer]:
    """The decoder of Ronneberger et al. (2015), with batch norms, and with upsampling by repetition."""
    layers: list[Layer] = []
    for stride in sorted({1, *stages}, reverse=True)[1:]:
        name, width = f"{DECODER}{stride}", UNET_WIDTHS.get(stride, max(UNET_WIDTHS.values()))
        if stride in stages:
            layers.append(Upsample(like=stages[stride], name=f"{name}_up"))
            layers.append(Concat(inputs=[f"{name}_up", stages[stride]], name=f"{name}_joined"))
        else:
            layers.append(to_input_size(graph, size, f"{name}_up"))
        layers += [*_unit(f"{name}_1", width), *_unit(f"{name}_2", width)]
    return [*layers, Conv(classes, 3, padding=1, name=HEAD)]


def centre_detector(stages: Stages, classes: int) -> list[Layer]:
    """A feature pyramid from the coarsest stage to the finest, and one map as `CentreLoss` takes it."""
    coarsest, *finer = sorted(stages, reverse=True)
    layers = _unit(f"{DECODER}{coarsest}", PYRAMID_WIDTH, inputs=stages[coarsest])
    for stride in finer:
        name = f"{DECODER}{stride}"
        layers.append(Upsample(like=stages[stride], mode="bilinear", name=f"{name}_up"))
        layers += _unit(f"{name}_side", PYRAMID_WIDTH, 1, stages[stride])
        layers += [Add(inputs=[f"{name}_up", f"{name}_side"], name=f"{name}_sum"), *_unit(name, PYRAMID_WIDTH)]
    return [*layers, Conv(BOX_CHANNELS + classes, 3, padding=1, name=HEAD)]


def patch_search(fine: str, coarse: str, count: int) -> list[Layer]:
    """PatchCore's (Roth et al., 2022): two stages, each averaged with its neighbours, at the size of the finer."""
    return [
        AvgPool(3, 1, 1, inputs=fine, name=f"{PATCHES}_fine"),
        AvgPool(3, 1, 1, inputs=coarse, name=f"{PATCHES}_coarse"),
        Upsample(like=fine, mode="bilinear", name=f"{PATCHES}_up"),
        Concat(inputs=[f"{PATCHES}_fine", f"{PATCHES}_up"], name=PATCHES),
        NearestDistance(count, name=DISTANCES),
    ]
