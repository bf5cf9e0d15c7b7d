"""pytiml: an embedded-style CNN runtime that trains and predicts on the CPU.

Describe a network as a list of layers, and give it to `CNN`. The names here and in `datasets`, `models` and `ops`
are public, and everything with a leading underscore is not.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

# First, so that a checkout that is not built says so, and not that NumPy is missing.
from ._compiled import VERSION as _VERSION

# isort: split
from ._api.assembly import load
from ._api.network import CNN
from ._base.errors import BudgetError, FormatError, NonFiniteError
from ._layers.activation import (
    Clip,
    HardSigmoid,
    HardSwish,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Tanh,
)
from ._layers.base import Layer
from ._layers.conv import Conv, ConvSum, ConvTranspose
from ._layers.linear import Flatten, Linear
from ._layers.pool import AvgPool, GlobalAvgPool, MaxPool, MaxUnpool
from ._machine.builds import build_info
from ._model.losses import MSE, BinaryCrossEntropy, CrossEntropy
from ._model.options import Level
from ._planning.budget import plan
from ._planning.layout import Plan

# What a plain network's prediction does not need is imported on first use.
_LAZY_MODULES = ("datasets", "models", "ops")
_NAMES_BY_MODULE = {
    "_api.built_layer": "BuiltLayer",
    "_data.augment": "Augment",
    "_export.learned": "from_c",
    "_export.library": "to_c",
    "_jobs.adding": "add_classes",
    "_jobs.predicting": "predict",
    "_jobs.training": "train",
    "_judging.evaluation": "evaluate",
    "_judging.explaining": "explain",
    "_layers.dropout": "Dropout",
    "_layers.extended.arithmetic": "Div MatMul Max Min PReLU Scale Sub",
    "_layers.extended.computed": "Computed",
    "_layers.extended.constant": "Constant Parameter",
    "_layers.extended.curves": "ELU GELU Abs Cos Erf Exp Log Mish Pow Sin Softplus Sqrt",
    "_layers.extended.nearest": "NearestDistance",
    "_layers.extended.rearranging": "ChannelShuffle Expand Identity PixelShuffle PixelUnshuffle Reshape Transpose",
    "_layers.extended.reduction": "ReduceMax ReduceMean ReduceMin ReduceSum",
    "_layers.extended.resampling": "AdaptiveAvgPool AdaptiveMaxPool GlobalMaxPool Resize",
    "_layers.extended.slicing": "Crop Slice Split",
    "_layers.extended.spectra": "LogMel Spectrogram",
    "_layers.extended.standardizing": "GroupNorm InstanceNorm L2Norm LayerNorm",
    "_layers.int8.description": "Int8",
    "_layers.merge": "Add Concat Mul",
    "_layers.norm": "LRN BatchNorm Normalize",
    "_layers.padding": "Pad",
    "_layers.resize": "Upsample",
    "_model.losses.centres": "CentreLoss",
    "_model.losses.combined": "LossSum",
    "_model.losses.custom": "CustomLoss",
    "_model.losses.extended": "L1 BinaryDice BinaryFocal Dice Focal Huber SoftCrossEntropy",
    "_model.optimizers": "SGD Adam AdamW",
    "_model.preprocess": "Preprocess",
    "_model.schedules": "Cosine OneCycle StepLR Warmup",
    "_model.tasks": "Anomalies Values",
    "_model.tasks.boxes": "Boxes",
    "_onnx": "from_onnx to_onnx",
    "_quantization.quantizing": "quantize",
    "_quantization.judging.report": "quantization_report",
    "_training.fitting": "fit",
}
_LAZY_NAMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

if TYPE_CHECKING:
    from . import datasets, models, ops
    from ._api.built_layer import BuiltLayer
    from ._data.augment import Augment
    from ._export.learned import from_c
    from ._export.library import to_c
    from ._jobs.adding import add_classes
    from ._jobs.predicting import predict
    from ._jobs.training import train
    from ._judging.evaluation import evaluate
    from ._judging.explaining import explain
    from ._layers.dropout import Dropout
    from ._layers.extended.arithmetic import Div, MatMul, Max, Min, PReLU, Scale, Sub
    from ._layers.extended.computed import Computed
    from ._layers.extended.constant import Constant, Parameter
    from ._layers.extended.curves import ELU, GELU, Abs, Cos, Erf, Exp, Log, Mish, Pow, Sin, Softplus, Sqrt
    from ._layers.extended.nearest import NearestDistance
    from ._layers.extended.rearranging import (
        ChannelShuffle,
        Expand,
        Identity,
        PixelShuffle,
        PixelUnshuffle,
        Reshape,
        Transpose,
    )
    from ._layers.extended.reduction import ReduceMax, ReduceMean, ReduceMin, ReduceSum
    from ._layers.extended.resampling import AdaptiveAvgPool, AdaptiveMaxPool, GlobalMaxPool, Resize
    from ._layers.extended.slicing import Crop, Slice, Split
    from ._layers.extended.spectra import LogMel, Spectrogram
    from ._layers.extended.standardizing import GroupNorm, InstanceNorm, L2Norm, LayerNorm
    from ._layers.int8.description import Int8
    from ._layers.merge import Add, Concat, Mul
    from ._layers.norm import LRN, BatchNorm, Normalize
    from ._layers.padding import Pad
    from ._layers.resize import Upsample
    from ._model.losses.centres import CentreLoss
    from ._model.losses.combined import LossSum
    from ._model.losses.custom import CustomLoss
    from ._model.losses.extended import L1, BinaryDice, BinaryFocal, Dice, Focal, Huber, SoftCrossEntropy
    from ._model.optimizers import SGD, Adam, AdamW
    from ._model.preprocess import Preprocess
    from ._model.schedules import Cosine, OneCycle, StepLR, Warmup
    from ._model.tasks import Anomalies, Values
    from ._model.tasks.boxes import Boxes
    from ._onnx import from_onnx, to_onnx
    from ._quantization.judging.report import quantization_report
    from ._quantization.quantizing import quantize
    from ._training.fitting import fit
else:

    def __getattr__(name: str) -> object:
        if name in _LAZY_MODULES:
            return _import_module(f"{__name__}.{name}")
        if name in _LAZY_NAMES:
            return getattr(_import_module(f"{__name__}.{_LAZY_NAMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__version__ = _VERSION

__all__ = [
    "CNN",
    "ELU",
    "GELU",
    "L1",
    "LRN",
    "MSE",
    "SGD",
    "Abs",
    "Adam",
    "AdamW",
    "AdaptiveAvgPool",
    "AdaptiveMaxPool",
    "Add",
    "Anomalies",
    "Augment",
    "AvgPool",
    "BatchNorm",
    "BinaryCrossEntropy",
    "BinaryDice",
    "BinaryFocal",
    "Boxes",
    "BudgetError",
    "BuiltLayer",
    "CentreLoss",
    "ChannelShuffle",
    "Clip",
    "Computed",
    "Concat",
    "Constant",
    "Conv",
    "ConvSum",
    "ConvTranspose",
    "Cos",
    "Cosine",
    "Crop",
    "CrossEntropy",
    "CustomLoss",
    "Dice",
    "Div",
    "Dropout",
    "Erf",
    "Exp",
    "Expand",
    "Flatten",
    "Focal",
    "FormatError",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "HardSigmoid",
    "HardSwish",
    "Huber",
    "Identity",
    "InstanceNorm",
    "Int8",
    "L2Norm",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "Level",
    "Linear",
    "Log",
    "LogMel",
    "LogSoftmax",
    "LossSum",
    "MatMul",
    "Max",
    "MaxPool",
    "MaxUnpool",
    "Min",
    "Mish",
    "Mul",
    "NearestDistance",
    "NonFiniteError",
    "Normalize",
    "OneCycle",
    "PReLU",
    "Pad",
    "Parameter",
    "PixelShuffle",
    "PixelUnshuffle",
    "Plan",
    "Pow",
    "Preprocess",
    "ReLU",
    "ReLU6",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "ReduceSum",
    "Reshape",
    "Resize",
    "Scale",
    "SiLU",
    "Sigmoid",
    "Sin",
    "Slice",
    "SoftCrossEntropy",
    "Softmax",
    "Softplus",
    "Spectrogram",
    "Split",
    "Sqrt",
    "StepLR",
    "Sub",
    "Tanh",
    "Transpose",
    "Upsample",
    "Values",
    "Warmup",
    "add_classes",
    "build_info",
    "datasets",
    "evaluate",
    "explain",
    "fit",
    "from_c",
    "from_onnx",
    "load",
    "models",
    "ops",
    "plan",
    "predict",
    "quantization_report",
    "quantize",
    "to_c",
    "to_onnx",
    "train",
]
