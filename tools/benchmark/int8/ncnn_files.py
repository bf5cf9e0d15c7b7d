"""Quantises an ncnn model as its tools ncnn2table and ncnn2int8 do, which its wheel lacks.

Convolutions and inner products get int8 weights, and one that feeds another directly hands it bytes.
"""

import math
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from predictors import ncnn_net

INT8_TAG = 0x000D4B38
# The numbers of the settings that give the count of weights and say whether there is a bias.
PRODUCTS = {"Convolution": ("6", "5"), "ConvolutionDepthWise": ("6", "5"), "InnerProduct": ("2", "1")}


class Layer(NamedTuple):
    kind: str
    words: list[str]  # its line, without the settings
    settings: dict[str, str]

    @classmethod
    def parse(cls, line: str) -> "Layer":
        words = line.split()
        end = 4 + int(words[2]) + int(words[3])
        return cls(words[0], words[:end], dict(word.split("=") for word in words[end:]))

    def number(self, key: str, default: int = 0) -> int:
        return int(self.settings.get(key, default))

    def __str__(self) -> str:
        return " ".join([*self.words, *map("=".join, self.settings.items())])


def quantize(graph: Path, weights: Path, samples: np.ndarray, target: Path) -> None:
    """Writes `target` with the suffixes .param and .bin."""
    magic, counts, *lines = graph.read_text().splitlines()
    layers = list(map(Layer.parse, lines))
    readers = {layer.words[4]: layer for layer in layers if layer.kind in PRODUCTS}
    scales = _input_scales(graph, weights, samples, list(readers))
    with weights.open("rb") as source, target.with_suffix(".bin").open("wb") as out:
        for layer in layers:
            if layer.kind not in PRODUCTS:
                out.write(source.read(4 * _stored_words(layer)))
                continue
            reader = readers.get(layer.words[5])
            gives_bytes = reader and "InnerProduct" not in (layer.kind, reader.kind)
            _convert(layer, source, out, [scales[blob] for blob in layer.words[4 : 6 if gives_bytes else 5]])
        if source.read(1):
            raise RuntimeError(f"{weights} has a kind of layer whose weights this converter does not know")
    target.with_suffix(".param").write_text("\n".join([magic, counts, *map(str, layers), ""]))


def _input_scales(graph: Path, weights: Path, samples: np.ndarray, blobs: list[str]) -> dict[str, float]:
    import ncnn

    net, largest = ncnn_net(graph, weights, threads=1, winograd=True), dict.fromkeys(blobs, 1e-9)
    for x in samples:
        extractor = net.create_extractor()
        extractor.set_light_mode(False)
        extractor.input("in0", ncnn.Mat(x))
        for blob in blobs:
            largest[blob] = max(largest[blob], np.abs(np.array(extractor.extract(blob)[1])).max())
    return {blob: 127 / value for blob, value in largest.items()}


def _convert(layer: Layer, source: BinaryIO, out: BinaryIO, map_scales: list[float]) -> None:
    size, has_bias = map(layer.number, PRODUCTS[layer.kind])
    channels, is_grouped = layer.number("0"), layer.kind == "ConvolutionDepthWise"
    filters = np.fromfile(source, "<f4", 1 + size)[1:].reshape(layer.number("7") if is_grouped else channels, -1)
    scales = 127 / np.abs(filters).max(1, initial=1e-9)
    codes = np.rint(filters * scales[:, None]).astype(np.int8).tobytes()
    out.write(INT8_TAG.to_bytes(4, "little") + codes + bytes(-size % 4) + source.read(4 * channels * has_bias))
    out.write(np.array([*scales, *map_scales], "<f4").tobytes())
    layer.settings["8"] = str((1 if is_grouped else 2) + 100 * (len(map_scales) - 1))


def _stored_words(layer: Layer) -> int:
    match layer.kind:
        case "LayerNorm":
            return 2 * layer.number("0") * layer.number("2", 1)
        case "MemoryData":
            return math.prod(layer.number(key, 1) for key in ("0", "1", "11", "2"))
        case "Deconvolution":
            return 1 + layer.number("6") + layer.number("0") * layer.number("5")
    return 0
