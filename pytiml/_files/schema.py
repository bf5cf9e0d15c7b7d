"""What files hold of layers and options, key by key. docs/reference/file-format.md describes it.

Its keys are the names of public arguments, which never change. The tables here say which of them are written, so that
a new field changes no file.
"""

from typing import Any, TypeVar

from pytiml._base.description import KINDS, Description, kinds
from pytiml._base.errors import about, unknown
from pytiml._layers.base import Layer
from pytiml._model.graph import Graph
from pytiml._model.options import Options

_CONVOLUTION = "name inputs channels kernel_size stride padding dilation groups bias caffe_mode init algorithm"
_ADAM = "lr clip_norm betas eps weight_decay"

# The arguments that format 1 always holds. This table is closed: an argument or a kind that comes later is
# written only where it differs from its default, so a model that does not use it gets the file it always did.
FORMAT_1 = {
    **dict.fromkeys(("ReLU", "ReLU6", "Sigmoid", "Tanh", "SiLU", "HardSigmoid", "HardSwish"), "name inputs"),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Flatten", "Add", "Mul", "Concat", "GlobalAvgPool"), "name inputs"),
    "Conv": _CONVOLUTION,
    "ConvTranspose": f"{_CONVOLUTION} output_padding",
    "ConvSum": "name inputs terms bias",
    "Linear": "name inputs features bias init",
    "LeakyReLU": "name inputs slope",
    "Clip": "name inputs low high",
    "Normalize": "name inputs mean std scale",
    "BatchNorm": "name inputs eps momentum",
    "LRN": "name inputs size alpha beta k",
    "Dropout": "name inputs p",
    "MaxPool": "name inputs kernel_size stride padding dilation ceil_mode",
    "MaxUnpool": "name inputs pool",
    "AvgPool": "name inputs kernel_size stride padding ceil_mode count_include_pad dilation",
    "Upsample": "name inputs scale size mode align_corners",
    "Pad": "name inputs padding mode value",
    "CrossEntropy": "ignore_index class_weights label_smoothing",
    "MSE": "",
    "BinaryCrossEntropy": "pos_weight",
    "SGD": "lr clip_norm momentum weight_decay nesterov",
    "Adam": _ADAM,
    "AdamW": _ADAM,
    "StepLR": "lr every gamma",
    "Cosine": "lr steps",
    "OneCycle": "peak steps",
    "Preprocess": "crop stretch interpolation",
}
MODEL_OPTIONS = ("outputs", "classes", "preprocess", "loss", "dtype")
CHECKPOINT_OPTIONS = (  # all but `threads`, which is the machine's
    *("max_batch", "optimizer", "loss", "level", "levels", "copies", "memory_budget", "micro_batch"),
    *("outputs", "input_grad", "classes", "preprocess", "dtype", "seed"),
)
LATER_CHECKPOINT_OPTIONS = ("max_input_shape",)  # written only where they are set
BY_PATTERN = ("lr_scales", "weight_decays")  # tables that are no descriptions

D = TypeVar("D", bound=Description)


def graph_table(graph: Graph) -> dict[str, Any]:
    table = {"input_shape": graph.input_shape, "layers": to_table(graph.layers)}
    return table | {"sizing": graph.sizing} if graph.sizing else table


def graph_from(table: Any) -> Graph:
    layers = [from_table(layer, Layer) for layer in table["layers"]]
    return Graph(layers, table["input_shape"], _sizing_from(table["sizing"]) if "sizing" in table else None)


def _sizing_from(table: Any) -> dict[str, Any]:
    """Its formulas are checked when another size needs them."""
    shapes = table["input_shape"]
    return {
        "input_shape": {name: list(each) for name, each in shapes.items()}
        if isinstance(shapes, dict)
        else list(shapes),
        "layers": {name: dict(formulas) for name, formulas in table["layers"].items()},
        "conditions": [{key: each[key] for key in ("layer", "node", "formula")} for each in table["conditions"]],
    }


def options_table(options: Options, of_checkpoint: bool) -> dict[str, Any]:
    values = options.as_dict()
    later = [name for name in LATER_CHECKPOINT_OPTIONS if values[name] is not None]
    names = (*CHECKPOINT_OPTIONS, *later) if of_checkpoint else MODEL_OPTIONS
    where_set = ["precision"] * options.is_narrow + ["task"] * bool(options.task)
    return {name: to_table(values[name]) for name in (*names, *where_set)}


def options_from(table: Any) -> Options:
    descriptions = ("loss", "optimizer", "preprocess", "task")
    return Options.parse(table | {name: described(table.get(name)) for name in descriptions})


def to_table(value: Any) -> Any:
    """The value as JSON holds it. A description becomes a table of its `type` and its arguments."""
    if isinstance(value, list | tuple):
        return [to_table(item) for item in value]
    if not isinstance(value, Description):
        return value
    kind = type(value).__name__
    if kind == "CustomLoss":
        return {"type": kind, "function": value._name}  # type: ignore[attr-defined]
    if KINDS.get(kind) is not type(value):
        raise TypeError(f"{value!r} is not one of pytiml's own kinds, so no file with it could be loaded")
    given = [name for name, each in value._fields.items() if getattr(value, name) != each.get("default", ...)]
    return {"type": kind} | {name: to_table(getattr(value, name)) for name in (*FORMAT_1.get(kind, "").split(), *given)}


def from_table(table: object, base: type[D]) -> D:
    """The description that a table from JSON or TOML stands for."""
    kind = _kind_of(table.get("type") if isinstance(table, dict) else None, base, table)
    assert isinstance(table, dict)
    arguments = {key: value for key, value in table.items() if key != "type"}
    with about((table.get("int8") and table.get("name")) or kind.__name__):  # grids are many, so say whose is wrong
        for key in arguments:
            if key not in kind._fields:
                raise ValueError(unknown("key", key, kind._fields))
        for key, each in kind._fields.items():
            if "default" not in each and key not in arguments:
                raise ValueError(f"the key {key!r} is missing")
        arguments = {key: value if key in BY_PATTERN else described(value) for key, value in arguments.items()}
    return kind(**arguments)


def _kind_of(name: object, base: type[D], table: object) -> type[D]:
    if isinstance(name, str) and (kind := kinds(name).get(name)) and issubclass(kind, base):
        return kind
    known = {each: kind for each, kind in kinds().items() if issubclass(kind, base)}
    if not isinstance(name, str):
        raise ValueError(f"expected a table with a `type`, such as type = {next(iter(known))!r}; got {table!r}")
    if found := [kind for each, kind in known.items() if each.lower() == name.lower()]:
        return found[0]
    raise ValueError(unknown("type", name, known))


def described(value: Any) -> Any:
    """The value, with a description for each table in it."""
    if isinstance(value, dict):
        return from_table(value, Description)
    return [described(item) for item in value] if isinstance(value, list) else value
