"""A list of layers in the making, which takes its sizes from a file's tensors if it has any."""

from collections.abc import Callable, Mapping

from pytiml._layers.base import INPUT, Layer
from pytiml._layers.conv import Conv
from pytiml._layers.merge import Mul
from pytiml._layers.pool import GlobalAvgPool

Activation = Callable[..., Layer]
Shapes = Mapping[str, tuple[int, ...]]


class Draft:
    """Each question takes the `usual` answer, which holds where no tensor gives another."""

    def __init__(self, tensors: Shapes | None = None) -> None:
        self.tensors = tensors or {}
        self.layers: list[Layer] = []
        self.channels = 0  # of the last convolution

    @property
    def last(self) -> str:
        """The name of the last layer that has one."""
        return next((layer.name for layer in reversed(self.layers) if layer.name), INPUT)

    def has(self, layer: str, usual: bool) -> bool:
        return f"{layer}.weight" in self.tensors if self.tensors else usual

    def size(self, layer: str, axis: int, usual: int) -> int:
        """Of the layer's weight."""
        shape = self.tensors.get(f"{layer}.weight", ())
        return (shape[axis] if axis < len(shape) else 0) or usual

    def depth(self, layer: str, usual: int) -> int:
        """The blocks of a stage. `layer` is one that each has, with a {} where the block's number goes."""
        count = 0
        while self.has(layer.format(count), False):
            count += 1
        return count or usual

    def add(self, *layers: Layer) -> None:
        self.layers += layers

    def conv(
        self,
        name: str,
        channels: int,
        kernel: int = 1,
        stride: int = 1,
        *,
        groups: int = 1,
        bias: bool = False,
        padding: int | None = None,
        same: bool = False,
        inputs: str | None = None,
    ) -> None:
        """Without `padding`, it keeps the map's size but for the stride: as PyTorch does, or `same` as TensorFlow."""
        self.channels = self.size(name, 0, channels)
        margin = kernel // 2 if padding is None else padding
        differs = same and stride > 1 and kernel > 1
        self.add(
            Conv(
                self.channels,
                kernel,
                stride=stride,
                padding="same" if differs else margin,
                groups=groups,
                bias=bias,
                name=name,
                inputs=inputs,
            )
        )

    def excite(self, name: str, parts: tuple[str, str], hidden: int, activation: Activation, gate: Activation) -> None:
        """Squeeze-and-excitation: each channel is scaled by a gate that sees the means of all."""
        source, channels = self.last, self.channels
        self.add(GlobalAvgPool(name=f"{name}_pool"))
        self.conv(f"{name}_{parts[0]}", hidden, bias=True)
        self.add(activation(name=f"{name}_act"))
        self.conv(f"{name}_{parts[1]}", channels, bias=True)
        self.add(gate(name=f"{name}_gate"), Mul(inputs=[source, f"{name}_gate"], name=name))


def rounded(channels: float, least_share: float = 0.9) -> int:
    """To a multiple of 8 that is at least that share of them, as timm's `make_divisible`."""
    result = max(8, int(channels + 4) // 8 * 8)
    return result + 8 if result < least_share * channels else result
