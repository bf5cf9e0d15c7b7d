"""What a config.json of timm or transformers says about a network. Each setting is followed or refused.

Depths and widths are not looked at, since the shapes of the tensors show them.
"""

from collections.abc import Mapping
from typing import Any

from pytiml._base import checks
from pytiml._base.errors import FormatError
from pytiml._layers.activation import HardSwish, LeakyReLU, ReLU, ReLU6, Sigmoid, SiLU, Tanh
from pytiml._model.losses import MSE, BinaryCrossEntropy

from .families import PRUNED, Design, is_known, plain_name
from .families.convnext import GELUS, ConvNeXt
from .families.draft import Activation
from .families.mobile import Mobile
from .families.resnet import ResNet
from .repository import without_nulls

Config = Mapping[str, Any]

ACTIVATIONS: dict[str, Activation] = {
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
# The same for the arguments of timm's networks. One that is neither fixed, followed nor free is refused.
FIXED_ARGUMENTS: dict[str, tuple[object, ...]] = {
    "global_pool": AVERAGES,
    "output_stride": (32,),
    "features_only": (False,),
}
FIXED_IN_FAMILY: dict[type[Design], dict[str, tuple[object, ...]]] = {
    ResNet: {"norm_layer": ("batchnorm", "batchnorm2d"), "block_args": ({},)},
    Mobile: {"pad_type": ("", "same")},
    ConvNeXt: {"norm_layer": ("layernorm", "layernorm2d"), "patch_size": (4,), "conv_bias": (True,)},
}
# Tensors show these. They are fixed only for a caller who asks for one network, such as `resnet18`.
PLAIN_RESNET: dict[str, tuple[object, ...]] = {
    "stem_type": ("",),
    "replace_stem_pool": (False, ""),
    "avg_down": (False,),
    "down_kernel_size": (1,),
}
FREE_ARGUMENTS = {
    *("act_layer", "in_chans"),  # are followed
    *("num_classes", "drop_rate", "drop_path_rate", "pretrained", "scriptable", "exportable", "no_jit"),
}
FREE_IN_FAMILY: dict[type[Design], set[str]] = {
    ResNet: {
        *("layers", "channels", "cardinality", "base_width", "stem_width", "block_reduce_first", *PLAIN_RESNET),
        *("drop_block_rate", "zero_init_last"),  # served its training
    },
    Mobile: {"bn_eps", "bn_momentum", "channel_multiplier", "depth_multiplier"},
    ConvNeXt: {
        *("norm_eps", "depths", "dims", "kernel_sizes", "stem_type", "conv_mlp", "use_grn"),
        *("head_norm_first", "head_hidden_size", "ls_init_value", "head_init_scale"),
    },
}


def architecture(config: Config, asked: str | None = None) -> str | None:
    """timm's name for the network, if either has one. Some networks share their tensors, so both must agree."""
    if (name := config.get("architecture")) is None:
        return asked
    plain = plain_name(str(name))
    plain = PRUNED.get(plain, plain)
    if asked not in (None, plain) and is_known(plain):
        raise FormatError(f"architecture={name!r} is not {asked}; tm.models.pretrained() builds what is named here")
    if not is_known(plain):
        raise _unfollowed("architecture", name)
    return plain


def configured(design: Design, config: Config, exactly: bool) -> Design:
    arguments, family = _table(config, "model_args"), type(design)
    fixed_arguments = FIXED_ARGUMENTS | FIXED_IN_FAMILY[family] | (PLAIN_RESNET if exactly and family is ResNet else {})
    for settings, fixed in ((config, FIXED), (arguments, fixed_arguments)):
        for key, allowed in fixed.items():
            if key in settings and settings[key] not in allowed:
                raise _unfollowed(key, settings[key])
    if others := sorted(arguments.keys() - fixed_arguments.keys() - FREE_ARGUMENTS - FREE_IN_FAMILY[family]):
        raise _unfollowed(others[0], arguments[others[0]])
    if isinstance(design, ResNet):
        inner = _activation(arguments, "act_layer", design.activation)
        return design._replace(
            activation=_activation(config, "hidden_act", inner),  # transformers keeps ReLU within blocks
            inner_activation=inner,
            strides_first_stage=_flag(config, "downsample_in_first_stage"),
            strides_first_unit=_flag(config, "downsample_in_bottleneck"),
        )
    activation = _activation(arguments, "act_layer", design.activation, ACTIVATIONS | GELUS)
    eps_key = "bn_eps" if family is Mobile else "norm_eps"
    eps = checks.checked(eps_key, arguments.get(eps_key, design.eps), checks.positive)
    if isinstance(design, Mobile) and "pad_type" in arguments:
        design = design._replace(same=arguments["pad_type"] == "same")
    return design._replace(activation=activation, eps=eps)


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


def _activation(
    settings: Config, key: str, usual: Activation, known: Mapping[str, Activation] = ACTIVATIONS
) -> Activation:
    if key not in settings:
        return usual
    if (name := str(settings[key])) not in known:
        raise _unfollowed(key, name)
    return known[name]


def _unfollowed(key: str, value: object) -> FormatError:
    return FormatError(f"pytiml's networks do not compute what {key}={value!r} asks for; export the network to ONNX")
