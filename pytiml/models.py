"""Well-known networks. The last layer of each is named "head".

Each takes the build options, and `input_shape=`, `replace=` and `normalize=`. `classes` is a number
or a list of names, and the head is made to fit it.

`weights` is a safetensors file, a folder with a model.safetensors, or a name on the Hugging Face
hub. The ResNets take those of timm, torchvision and transformers, and then raw pixels from 0 to 255.
Their configuration is followed or refused, and their own head is kept
if it has as many classes as are asked for.
"""

import os
from typing import Any

from ._api import assembly as _assembly
from ._api.network import CNN
from ._base import checks as _checks
from ._model import graph as _graph
from ._zoo import architectures as _architectures

__all__ = ["lenet", "mobilenet_v2", "resnet18", "resnet50", "segnet"]

_Weights = str | os.PathLike[str] | None


def lenet(weights: _Weights = None, **options: Any) -> CNN:
    """Caffe's LeNet, for (1, 28, 28) and 10 classes."""
    return _build("lenet", weights, options)


def segnet(weights: _Weights = None, **options: Any) -> CNN:
    """A small SegNet with two unpools and a transposed convolution, for (3, 128, 128) and 11 classes per pixel."""
    return _build("segnet", weights, options)


def resnet18(weights: _Weights = None, **options: Any) -> CNN:
    """ResNet-18, for (3, 224, 224) and 1,000 classes. Try weights="timm/resnet18.a1_in1k"."""
    return _build("resnet18", weights, options)


def resnet50(weights: _Weights = None, **options: Any) -> CNN:
    """ResNet-50, for (3, 224, 224) and 1,000 classes. Try weights="timm/resnet50.a1_in1k"."""
    return _build("resnet50", weights, options)


def mobilenet_v2(weights: _Weights = None, **options: Any) -> CNN:
    """MobileNetV2, for (3, 224, 224) and 1,000 classes."""
    return _build("mobilenet_v2", weights, options)


def _build(name: str, weights: _Weights, options: dict[str, Any]) -> CNN:
    architecture, classes = _architectures.ARCHITECTURES[name], options.get("classes")
    count = None
    if hasattr(classes, "__len__"):
        count = len(_checks.checked("classes", classes, _checks.several(_checks.text)))
    elif classes is not None:
        count = _checks.checked("classes", options.pop("classes"), _checks.size)

    if weights is None:
        input_shape = options.pop("input_shape", None) or architecture.input_shape
        graph = _graph.Graph(architecture.layers(count or architecture.classes), input_shape)
        return _assembly.assemble(graph, {}, options)
    from ._zoo.pretrained import Pretrained  # here, to keep start-up short

    pretrained = Pretrained(_checks.checked("weights", weights, _checks.path))
    graph = pretrained.graph(name)
    if count not in (None, graph.shapes[_architectures.HEAD].channels):
        options["replace"] = {
            _architectures.HEAD: architecture.layers(count or 1)[-1],
            **(options.get("replace") or {}),
        }
    defaults = pretrained.defaults(options) if architecture.hub_weights else {}
    return _assembly.assemble(graph, defaults, options, pretrained.fill)
