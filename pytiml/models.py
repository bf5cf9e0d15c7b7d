"""Well-known networks. The last layer of each is named "head".

Each takes the build options, and `input_shape=`, `replace=` and `normalize=`. `classes` is a number
or a list of names, and the head is made to fit it.

`weights` is a safetensors file, a folder with a model.safetensors, or a name on the Hugging Face
hub. The ResNets, MobileNetV3, EfficientNet and ConvNeXt take those of timm, and the ResNets those of torchvision
and transformers too. They then take raw pixels from 0 to 255. Their configuration is followed or
refused, and their own head is kept if it has as many classes as are asked for.
"""

import os
from typing import TYPE_CHECKING, Any

from ._api import assembly as _assembly
from ._api.network import CNN
from ._base import checks as _checks
from ._base import errors as _errors
from ._base import records as _records
from ._model import graph as _graph
from ._zoo import architectures as _architectures

if TYPE_CHECKING:
    from ._zoo.pretrained import Pretrained

__all__ = [
    "autoencoder",
    "convnext_atto",
    "convnext_tiny",
    "ds_cnn",
    "efficientnet_b0",
    "fcn",
    "lenet",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "mobilenet_v3_small",
    "pretrained",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "segnet",
    "timm_names",
    "untrained",
]

_Weights = str | os.PathLike[str] | None


def lenet(weights: _Weights = None, **options: Any) -> CNN:
    """Builds Caffe's LeNet, for (1, 28, 28) and 10 classes."""
    return _build("lenet", weights, options)


def segnet(weights: _Weights = None, **options: Any) -> CNN:
    """Builds a small SegNet with unpools and a transposed convolution, for (3, 128, 128) and 11 classes per pixel."""
    return _build("segnet", weights, options)


def autoencoder(weights: _Weights = None, **options: Any) -> CNN:
    """Builds a small convolutional autoencoder for (3, 128, 128). `classes` is the number of channels that it gives."""
    return _build("autoencoder", weights, options)


def fcn(weights: _Weights = None, **options: Any) -> CNN:
    """Builds the fully convolutional network for sensor data, for (1, 128) and 2 classes."""
    return _build("fcn", weights, options)


def ds_cnn(weights: _Weights = None, **options: Any) -> CNN:
    """Builds a keyword spotter behind a `LogMel`, for one second at 16 kHz and 12 classes."""
    return _build("ds_cnn", weights, options)


def resnet18(weights: _Weights = None, **options: Any) -> CNN:
    """Builds ResNet-18 for (3, 224, 224) and 1,000 classes. Try weights="timm/resnet18.a1_in1k"."""
    return _build("resnet18", weights, options)


def resnet34(weights: _Weights = None, **options: Any) -> CNN:
    """Builds ResNet-34 for (3, 224, 224) and 1,000 classes. Try weights="timm/resnet34.a1_in1k"."""
    return _build("resnet34", weights, options)


def resnet50(weights: _Weights = None, **options: Any) -> CNN:
    """Builds ResNet-50 for (3, 224, 224) and 1,000 classes. Try weights="timm/resnet50.a1_in1k"."""
    return _build("resnet50", weights, options)


def resnet101(weights: _Weights = None, **options: Any) -> CNN:
    """Builds ResNet-101 for (3, 224, 224) and 1,000 classes. Try weights="timm/resnet101.a1h_in1k"."""
    return _build("resnet101", weights, options)


def mobilenet_v2(weights: _Weights = None, **options: Any) -> CNN:
    """Builds MobileNetV2 for (3, 224, 224) and 1,000 classes."""
    return _build("mobilenet_v2", weights, options)


def mobilenet_v3_small(weights: _Weights = None, **options: Any) -> CNN:
    """Builds MobileNetV3-Small for (3, 224, 224) and 1,000 classes. Try "timm/mobilenetv3_small_100.lamb_in1k"."""
    return _build("mobilenet_v3_small", weights, options)


def mobilenet_v3_large(weights: _Weights = None, **options: Any) -> CNN:
    """Builds MobileNetV3-Large for (3, 224, 224) and 1,000 classes. Try "timm/mobilenetv3_large_100.ra_in1k"."""
    return _build("mobilenet_v3_large", weights, options)


def efficientnet_b0(weights: _Weights = None, **options: Any) -> CNN:
    """Builds EfficientNet-B0 for (3, 224, 224) and 1,000 classes. Try weights="timm/efficientnet_b0.ra_in1k"."""
    return _build("efficientnet_b0", weights, options)


def convnext_atto(weights: _Weights = None, **options: Any) -> CNN:
    """Builds ConvNeXt-Atto for (3, 224, 224) and 1,000 classes. Try weights="timm/convnext_atto.d2_in1k"."""
    return _build("convnext_atto", weights, options)


def convnext_tiny(weights: _Weights = None, **options: Any) -> CNN:
    """Builds ConvNeXt-Tiny for (3, 224, 224) and 1,000 classes. Try weights="timm/convnext_tiny.in12k_ft_in1k"."""
    return _build("convnext_tiny", weights, options)


def pretrained(weights: str | os.PathLike[str], *, architecture: str | None = None, **options: Any) -> CNN:
    """Builds the network that these weights are for, such as "timm/tf_efficientnetv2_s.in21k_ft_in1k".

    Their config.json names it. For a file without one, `architecture` is one of `timm_names()`.
    """
    name = None if architecture is None else _timm_name(architecture)
    count, found = _class_count(options), _opened(weights)
    return _filled(found, found.graph(name), count, options, takes_pixels=True)


def untrained(architecture: str, **options: Any) -> CNN:
    """Builds one of `timm_names()` with new weights, for (3, 224, 224) and 1,000 classes."""
    return _initialised(_architectures.from_timm(_timm_name(architecture)), options)


def timm_names() -> list[str]:
    """Lists the architectures that `pretrained` and `untrained` know, by timm's names."""
    from ._zoo.families import names  # here, to keep start-up short

    return names()


def _timm_name(architecture: object) -> str:
    from ._zoo.families import is_known, plain_name

    name = plain_name(_checks.checked("architecture", architecture, _checks.instance(str, "a name")))
    if name in _architectures.ARCHITECTURES:
        name = _architectures.ARCHITECTURES[name].timm_name or name
    if not is_known(name):
        raise ValueError(_errors.unknown("architecture", architecture, timm_names()))
    return name


def _build(name: str, weights: _Weights, options: dict[str, Any]) -> CNN:
    architecture = _architectures.ARCHITECTURES[name]
    if weights is None:
        return _initialised(architecture, options)
    count, found = _class_count(options), _opened(weights)
    return _filled(found, found.graph_as(name, architecture), count, options, bool(architecture.timm_name))


def _class_count(options: dict[str, Any]) -> int | None:
    """A number of classes is no build option, so it is taken out of them."""
    classes = options.get("classes")
    if hasattr(classes, "__len__"):
        return len(_checks.checked("classes", classes, _checks.several(_checks.text)))
    return None if classes is None else _checks.checked("classes", options.pop("classes"), _checks.size)


def _initialised(architecture: _architectures.Architecture, options: dict[str, Any]) -> CNN:
    layers = architecture.layers(_class_count(options) or architecture.classes)
    graph = _graph.Graph(layers, options.pop("input_shape", None) or architecture.input_shape)
    return _assembly.assemble(graph, {}, options)


def _opened(weights: object) -> "Pretrained":
    from ._zoo.pretrained import Pretrained  # here, to keep start-up short

    return Pretrained(_checks.checked("weights", weights, _checks.path))


def _filled(
    weights: "Pretrained", graph: _graph.Graph, classes: int | None, options: dict[str, Any], takes_pixels: bool
) -> CNN:
    head = graph.nodes[_architectures.HEAD]
    if classes and (classes != head.shape.channels or not weights.has_head):
        size: dict[str, Any] = {"features" if hasattr(head.layer, "features") else "channels": classes}
        options["replace"] = {head.name: _records.replace(head.layer, **size), **(options.get("replace") or {})}
    return _assembly.assemble(graph, weights.defaults(options) if takes_pixels else {}, options, weights.fill)
