"""pytiml: an embedded-style CNN runtime that trains and predicts on the CPU."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

try:
    from ._cpu import VERSION as _VERSION
except ModuleNotFoundError:
    # In a checkout, this folder hides the installed package, which is where the compiled modules are.
    __path__ = _import_module("pkgutil").extend_path(__path__, __name__)
    if not _import_module("importlib.util").find_spec(f"{__name__}._cpu"):
        raise ImportError(
            "pytiml is not built for this Python: run `pip install .`, or after `make demo`, `. .venv/bin/activate`"
        ) from None
    from ._cpu import VERSION as _VERSION

from ._assembly import load
from ._budget import plan
from ._builds import build_info
from ._errors import BudgetError, FormatError, NonFiniteError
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
from ._layers.dropout import Dropout
from ._layers.linear import Flatten, Linear
from ._layers.merge import Add, Concat, Mul
from ._layers.norm import LRN, BatchNorm, Normalize
from ._layers.pool import AvgPool, GlobalAvgPool, MaxPool, MaxUnpool
from ._layers.resize import Pad, Upsample
from ._losses import MSE, BinaryCrossEntropy, CrossEntropy
from ._network import CNN
from ._optimizers import SGD, Adam, AdamW
from ._options import Level
from ._plan import Plan
from ._preprocess import Preprocess
from ._schedules import Cosine, OneCycle, StepLR

# What a program that only predicts does not need is imported on first use.
_LAZY_MODULES = ("datasets", "models", "ops")
_LAZY_NAMES = {
    "Augment": "_data.augment",
    "BuiltLayer": "_built_layer",
    "evaluate": "_evaluation",
    "fit": "_training",
    "from_onnx": "_onnx",
    "to_onnx": "_onnx",
}

if TYPE_CHECKING:
    from . import datasets, models, ops
    from ._built_layer import BuiltLayer
    from ._data.augment import Augment
    from ._evaluation import evaluate
    from ._onnx import from_onnx, to_onnx
    from ._training import fit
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
    "LRN",
    "MSE",
    "SGD",
    "Adam",
    "AdamW",
    "Add",
    "Augment",
    "AvgPool",
    "BatchNorm",
    "BinaryCrossEntropy",
    "BudgetError",
    "BuiltLayer",
    "Clip",
    "Concat",
    "Conv",
    "ConvSum",
    "ConvTranspose",
    "Cosine",
    "CrossEntropy",
    "Dropout",
    "Flatten",
    "FormatError",
    "GlobalAvgPool",
    "HardSigmoid",
    "HardSwish",
    "Layer",
    "LeakyReLU",
    "Level",
    "Linear",
    "LogSoftmax",
    "MaxPool",
    "MaxUnpool",
    "Mul",
    "NonFiniteError",
    "Normalize",
    "OneCycle",
    "Pad",
    "Plan",
    "Preprocess",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "StepLR",
    "Tanh",
    "Upsample",
    "build_info",
    "datasets",
    "evaluate",
    "fit",
    "from_onnx",
    "load",
    "models",
    "ops",
    "plan",
    "to_onnx",
]
