"""Networks for signals. Each takes its number of classes, and the length and the rate of its input."""

from pytiml._layers.activation import ReLU
from pytiml._layers.base import Layer
from pytiml._layers.conv import Conv
from pytiml._layers.extended.spectra import LogMel
from pytiml._layers.linear import Linear
from pytiml._layers.norm import BatchNorm, Normalize
from pytiml._layers.pool import GlobalAvgPool

from .architectures import HEAD, SPEECH_RATE


def fcn(classes: int, length: int = 0, rate: int = 0) -> list[Layer]:
    """Wang et al. (2017), as Ismail Fawaz et al. (2019) ran it."""
    layers: list[Layer] = []
    for channels, kernel in ((128, 8), (256, 5), (128, 3)):
        layers += [Conv(channels, kernel, padding="same", bias=False), BatchNorm(), ReLU()]
    return [*layers, GlobalAvgPool(), Linear(classes, name=HEAD)]


def ds_cnn(classes: int, length: int = SPEECH_RATE, rate: int = SPEECH_RATE) -> list[Layer]:
    """After Zhang et al. (2017), on a log-mel spectrogram with about fifty frames."""
    frame = min(max(1 << (min(length, rate) // 32).bit_length(), 16), 2048)
    front = LogMel(rate, min(40, frame // 4), frame, hop=frame * 5 // 8, floor=1e-7)
    layers = [front, Normalize(-40, 20), Conv(64, 5, stride=2, padding=2, bias=False), BatchNorm(), ReLU()]
    for stride in (2, 1, 1, 1):
        layers += [Conv(64, 3, stride=stride, padding=1, groups=64, bias=False), BatchNorm(), ReLU()]
        layers += [Conv(64, 1, bias=False), BatchNorm(), ReLU()]
    return [*layers, GlobalAvgPool(), Linear(classes, name=HEAD)]
