"""Networks from other libraries, which pytiml runs from their ONNX files.

PyTorch's exporter folds batch norms into the convolutions. They are folded in PyTorch's own network too, so that a
training step is the same work on both sides.
"""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

PACKAGES = ("torchvision", "timm", "segmentation-models-pytorch", "ultralytics-opencv-headless")


class Foreign(NamedTuple):
    module: Callable[[], Any]
    input_shape: tuple[int, int, int]
    batch: int  # of a training step
    classifies: bool = True  # and so trains by cross-entropy, where the others take the mean squared error


def _torchvision(name: str) -> Any:
    import torchvision

    return torchvision.models.get_model(name, weights=None)


def _timm(name: str) -> Any:
    import timm

    return timm.create_model(name, pretrained=False)


def _unet() -> Any:
    import segmentation_models_pytorch

    return segmentation_models_pytorch.Unet("resnet18", encoder_weights=None, classes=3)


def _yolo() -> Any:
    """With its boxes decoded, as Ultralytics' own exporter writes it."""
    with tempfile.TemporaryDirectory() as settings:  # or it would write to the user's
        os.environ.update(YOLO_OFFLINE="1", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=settings)
        from ultralytics.nn.tasks import DetectionModel

        model = DetectionModel("yolov8n.yaml", verbose=False)
    for module in model.modules():
        if hasattr(module, "export"):
            module.export, module.format = True, "onnx"
        if hasattr(module, "forward_split"):
            module.forward = module.forward_split
    return model


IMAGENET = (3, 224, 224)
FOREIGN_NETWORKS = {
    "mobilenet_v3": Foreign(partial(_torchvision, "mobilenet_v3_large"), IMAGENET, 16),
    "efficientnet_b0": Foreign(partial(_torchvision, "efficientnet_b0"), IMAGENET, 8),
    "shufflenet_v2": Foreign(partial(_torchvision, "shufflenet_v2_x1_0"), IMAGENET, 16),
    "convnext_atto": Foreign(partial(_timm, "convnext_atto"), IMAGENET, 8),
    "unet": Foreign(_unet, (3, 256, 256), 4, classifies=False),
    "yolov8n": Foreign(_yolo, (3, 640, 640), 2, classifies=False),
}


def module(name: str) -> Any:
    """In evaluation mode, with seeded random weights through which a signal neither fades nor grows."""
    import torch

    torch.manual_seed(0)
    network = FOREIGN_NETWORKS[name]
    model = network.module().eval().requires_grad_()
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            if parameter.ndim == 1:  # a layer scale that starts at 1e-6 would hide its block from the check of results
                parameter.uniform_(*((-0.2, 0.2) if "bias" in key else (0.3, 0.9)))
        _fold_batch_norms(model, torch.randn(2, *network.input_shape))
    return model.eval()


def _fold_batch_norms(model: Any, images: Any) -> None:
    """Each takes the statistics of these images, and joins the convolution whose output it was given."""
    from torch import nn

    convolutions, follows = {}, {}

    def note(part: Any, inputs: Any, output: Any) -> None:
        if isinstance(part, nn.Conv2d):
            convolutions[id(output)] = part
        elif isinstance(part, nn.BatchNorm2d):
            follows[part] = convolutions[id(inputs[0])]

    norms = {key: part for key, part in model.named_modules() if isinstance(part, nn.BatchNorm2d)}
    for norm in norms.values():
        norm.train().momentum = 1.0
    with nn.modules.module.register_module_forward_hook(note):
        model(images)
    for key, norm in norms.items():
        norm.running_var += 0.1 * norm.running_var.mean()  # a nearly constant channel would magnify rounding
        conv, statistics = follows[norm], (norm.running_mean, norm.running_var, norm.eps)
        conv.weight, conv.bias = nn.utils.fuse_conv_bn_weights(
            conv.weight, conv.bias, *statistics, norm.weight, norm.bias
        )
        model.set_submodule(key, nn.Identity())
