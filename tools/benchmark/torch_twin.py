"""A pytiml network as PyTorch modules with the same parameters, for benchmarks and comparisons."""

from collections import Counter

import numpy as np
import torch
from torch import Tensor, nn

import pytiml as tm


class Twin(nn.Module):
    """Covers the layers of the benchmark networks and the examples."""

    def __init__(self, net: tm.CNN) -> None:
        super().__init__()
        names = ["input", *(layer.name for layer in net.layers)]
        self.steps = [(layer, _sources(layer, before)) for layer, before in zip(net.layers, names, strict=False)]
        readers = Counter(source for _, sources in self.steps for source in sources)
        shapes = {"input": net.input_shape} | {name: net[name].shape for name in names[1:]}
        unpooled = {layer.pool for layer in net.layers if isinstance(layer, tm.MaxUnpool)}
        self.parts = nn.ModuleDict()
        for layer, (source, *_) in self.steps:
            in_place = readers[source] == 1 and source != "input"
            self.parts[layer.name] = _module(layer, shapes[source], in_place, layer.name in unpooled)
        last_use = {source: layer.name for layer, sources in self.steps for source in sources}
        self.done_after = {name: [source for source, last in last_use.items() if last == name] for name in names}
        params = {key: torch.from_numpy(value) for key, value in net.get_params().items()}
        self.to(next(iter(params.values())).dtype)
        self.parts.load_state_dict(self.parts.state_dict() | params)

    def forward(self, x: Tensor) -> Tensor:
        maps, pools = {"input": x}, {}
        for layer, sources in self.steps:
            part, x = self.parts[layer.name], maps[sources[0]]
            if isinstance(layer, tm.Add):
                y = x + maps[sources[1]]
            elif isinstance(layer, tm.Concat):
                y = torch.cat([maps[source] for source in sources], 1)
            elif isinstance(layer, tm.MaxUnpool):
                indices, size = pools[layer.pool]
                y = torch.ops.aten.max_unpool2d(x, indices, list(size))  # the functional form cannot be traced
            else:
                y = part(x.flatten(1) if isinstance(layer, tm.Linear) else x)
            if isinstance(y, tuple):
                y, pools[layer.name] = y[0], (y[1], x.shape[2:])
            maps[layer.name] = y
            for name in self.done_after[layer.name]:  # as nn.Sequential would, let go of each map early
                del maps[name]
        return y


class Normalize(nn.Module):
    def __init__(self, layer: tm.Normalize) -> None:
        super().__init__()
        for name, values in (
            ("scale", np.divide(layer.scale, layer.std)),
            ("shift", -np.divide(layer.mean, layer.std)),
        ):
            self.register_buffer(name, torch.tensor(values).reshape(-1, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.shift


def _sources(layer: tm.Layer, before: str) -> tuple[str, ...]:
    inputs = layer.inputs or before
    return (inputs,) if isinstance(inputs, str) else tuple(inputs)


def _module(layer: tm.Layer, x: tuple[int, ...], in_place: bool, with_indices: bool) -> nn.Module:
    match layer:
        case tm.Conv() | tm.ConvTranspose():
            kind = nn.Conv2d if isinstance(layer, tm.Conv) else nn.ConvTranspose2d
            sizes = (layer.kernel_size, layer.stride, layer.padding)
            return kind(x[0], layer.channels, *sizes, dilation=layer.dilation, groups=layer.groups, bias=layer.bias)
        case tm.Linear():
            return nn.Linear(torch.Size(x).numel(), layer.features, layer.bias)
        case tm.BatchNorm():
            return nn.BatchNorm2d(x[0], layer.eps, layer.momentum)
        case tm.MaxPool():
            return nn.MaxPool2d(layer.kernel_size, layer.stride, layer.padding, return_indices=with_indices)
        case tm.AvgPool():
            return nn.AvgPool2d(layer.kernel_size, layer.stride, layer.padding)
        case tm.GlobalAvgPool():
            return nn.AdaptiveAvgPool2d(1)
        case tm.ReLU():
            return nn.ReLU(in_place)
        case tm.ReLU6():
            return nn.ReLU6()  # in place, its backward would clone the input
        case tm.Normalize():
            return Normalize(layer)
        case tm.Add() | tm.Concat() | tm.MaxUnpool():
            return nn.Identity()
    raise ValueError(f"no twin for {layer!r}")
