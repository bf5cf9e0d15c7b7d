"""What a config.json of timm or transformers says about a ResNet. Each setting is followed or refused.

Depths and widths are not looked at, since the shapes of the tensors show them.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from pytiml._base import checks
from pytiml._base.errors import FormatError
from pytiml._layers.activation import HardSwish, LeakyReLU, ReLU, ReLU6, Sigmoid, SiLU, Tanh
from pytiml._layers.base import Layer
from pytiml._model.losses import MSE, BinaryCrossEntropy

from .architectures import Variant
from .repository import without_nulls

Config = Mapping[str, Any]

ACTIVATIONS: dict[str, Callable[..., Layer]] = {
    "relu": ReLU,
    "relu6": ReLU6,
    "leaky_relu": LeakyReLU,
    "silu": SiLU,
    "swish": SiLU,
    "hard_swish": HardSwish,
    "sigmoid": Sigmoid,
    "tanh": Tanh,
}
AVERAGES = ("avg", "fast", "fastavg")

# The values that these keys may have.
FIXED: dict[str, tuple[object, ...]] = {
    "model_type": ("resnet", "timm_wrapper"),
    "layer_type": ("basic", "bottleneck"),
    "global_pool": AVERAGES,
    "auto_map": ({},),  # names the repository's own code
    "quantization_config": ({},),
}
# The same for the arguments of timm's ResNet. One that is neither here nor among the free ones is refused.
FIXED_ARGUMENTS: dict[str, tuple[object, ...]] = {
    "global_pool": AVERAGES,
    "output_stride": (32,),
    "stem_type": ("",),
    "replace_stem_pool": (False, ""),
    "avg_down": (False,),
    "down_kernel_size": (1,),
    "norm_layer": ("batchnorm", "batchnorm2d"),
    "block_args": ({},),
    "features_only": (False,),
}
FREE_ARGUMENTS = {
    *("act_layer", "in_chans"),  # are followed
    *("num_classes", "layers", "channels", "cardinality", "base_width", "stem_width", "block_reduce_first"),  # shapes
    *("drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last", "pretrained"),  # served its training
    *("scriptable", "exportable", "no_jit"),
}


def check_name(config: Config, architecture: str) -> None:
    """Several of timm's networks have the tensors of a plain ResNet, and blur or pool between them."""
    name = config.get("architecture", architecture)
    if not re.fullmatch(rf"((tv|ssl|swsl|gluon)_)?{architecture}(_v1b)?(\..*)?", str(name), re.IGNORECASE):
        raise _unfollowed("architecture", name)


def variant(config: Config) -> Variant:
    arguments = _table(config, "model_args")
    for settings, fixed in ((config, FIXED), (arguments, FIXED_ARGUMENTS)):
        for key, allowed in fixed.items():
            if key in settings and settings[key] not in allowed:
                raise _unfollowed(key, settings[key])
    if others := sorted(arguments.keys() - FIXED_ARGUMENTS.keys() - FREE_ARGUMENTS):
        raise _unfollowed(others[0], arguments[others[0]])
    inner = _activation(arguments, "act_layer")
    return Variant(
        _activation(config, "hidden_act") if "hidden_act" in config else inner,  # transformers keeps ReLU within blocks
        inner,
        strides_first_stage=_flag(config, "downsample_in_first_stage"),
        strides_first_unit=_flag(config, "downsample_in_bottleneck"),
    )


def input_channels(config: Config) -> int:
    size = checks.checked("input_size", timms_settings(config).get("input_size", [3]), checks.several(checks.size))
    channels = _table(config, "model_args").get("in_chans", config.get("num_channels", size[0]))
    return checks.checked("the number of input channels", channels, checks.size)


def loss_option(config: Config) -> dict[str, Any]:
    """The loss says what the outputs mean: classes that exclude each other, independent labels, or quantities."""
    match kind := config.get("problem_type", "single_label_classification"):
        case "single_label_classification":
            return {}
        case "multi_label_classification":
            return {"loss": BinaryCrossEntropy()}
        case "regression":
            return {"loss": MSE()}
    raise _unfollowed("problem_type", kind)


def class_names(config: Config) -> list[str]:
    timms = timms_settings(config)
    names = config.get("label_names") or config.get("id2label") or timms.get("label_names") or timms.get("labels")
    if isinstance(names, dict):
        return [names[str(number)] for number in range(len(names)) if str(number) in names]
    return names if isinstance(names, list) else []


def timms_settings(config: Config) -> dict[str, Any]:
    """Its older files have them at the top."""
    return _table(config, "pretrained_cfg") if "pretrained_cfg" in config else dict(config)


def _table(config: Config, key: str) -> dict[str, Any]:
    return without_nulls(checks.checked(key, config.get(key, {}), checks.instance(dict, "a table")))


def _flag(config: Config, key: str) -> bool:
    return checks.checked(key, config.get(key, False), checks.flag)


def _activation(settings: Config, key: str) -> Callable[..., Layer]:
    name = str(settings.get(key, "relu"))
    if name not in ACTIVATIONS:
        raise _unfollowed(key, name)
    return ACTIVATIONS[name]


def _unfollowed(key: str, value: object) -> FormatError:
    return FormatError(f"pytiml's ResNets do not compute what {key}={value!r} asks for; export the network to ONNX")
