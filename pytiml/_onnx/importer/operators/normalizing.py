"""The normalisations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pytiml._base.shape import Array
from pytiml._layers.extended.arithmetic import Div, Scale, Sub
from pytiml._layers.extended.curves import Abs, Pow
from pytiml._layers.extended.reduction import ReduceMean, ReduceSum
from pytiml._layers.extended.standardizing import GroupNorm, InstanceNorm
from pytiml._layers.merge import Add, Mul
from pytiml._layers.norm import LRN, BatchNorm
from pytiml._onnx.importer.call import Call, Translator, Value
from pytiml._onnx.importer.flows import Dims, Flow, Pending, UnsupportedError, View, padded, through, transposed
from pytiml._onnx.importer.patterns.norms import l2_norm, layer_norm

from .activations import clipped
from .broadcasting import as_map, combined, common_place
from .reductions import TINY, reduced
from .reshaping import reshaped
from .scaling import affine


def _batch_norm(call: Call) -> Pending:
    if call.attribute("training_mode", 0) or any(call.node.output[1:]):
        raise UnsupportedError("it is in training mode; export the model for inference")
    layer = BatchNorm(call.attribute("epsilon", 1e-5), round(1 - call.attribute("momentum", 0.9), 9))
    names = ("weight", "bias", "running_mean", "running_var")
    params = {name: call.weight(position) for position, name in enumerate(names, 1)}
    dims = call.dims()
    x = reshaped(call, call.flow(), dims + (1,) * (2 - len(dims)))
    if call.context.has_batch_in_front(x):
        return reshaped(call, call.apply(layer, call.context.operand(x), params=params), dims)
    swap = (1, 0, *range(2, len(x.dims)))  # several maps of each image count as pixels
    y = call.apply(layer, call.context.operand(call.context.settled(transposed(x, swap)), [0]), params=params)
    return reshaped(call, transposed(y, swap), dims)


def _lrn(call: Call) -> View:
    size = call.attribute("size")
    if size % 2 == 0:
        raise UnsupportedError(f"size={size} is even, and ONNX centres such a window unlike the LRN layer")
    return call.add(LRN(size, call.attribute("alpha", 1e-4), call.attribute("beta", 0.75), call.attribute("bias", 1)))


def _is_filler(call: Call) -> bool:
    """Whether the scale and bias are only the ones and zeros that the operator needs for a norm that has neither."""
    numbers = {position: neutral for position, neutral in ((1, 1), (2, 0)) if call.given(position)}
    if any(isinstance(call.inputs[each], Flow) or (call.constant(each) != numbers[each]).any() for each in numbers):
        return False
    return not call.context.weights.has_name(call.node.input[1])


def _per_channel(call: Call, repeats: int = 1) -> dict[str, Array]:
    values = (call.constant(each) if repeats == 1 else np.repeat(call.constant(each), repeats) for each in (1, 2))
    return {name: call.weight(position, next(values)) for position, name in ((1, "weight"), (2, "bias"))}


def _scaled(call: Call, x: Pending, axis: int, params: dict[str, Array]) -> Pending:
    def apply(view: View, axis: int) -> View:
        operand = call.context.operand(view, [axis])
        return call.apply(Scale(bias="bias" in params, axis=axis + operand.shift), operand, params=params)

    return through(x, [axis], apply)


def _instance_norm(call: Call) -> Pending:
    x, eps, is_plain = call.view(), call.attribute("epsilon", 1e-5), _is_filler(call)
    if len(x.dims) < 3 or call.dims(1) != x.dims[1:2]:
        raise ValueError(f"its scale of the shape {call.dims(1)} does not fit {x.dims}")
    if not call.context.has_batch_in_front(x):
        y = layer_norm(call, x, range(2, len(x.dims)), eps)
        return y if is_plain else _scaled(call, y, 1, _per_channel(call))
    own = call.context.view(x.layer).dims
    if is_plain and own != x.dims and own[1] % x.dims[1] == 0:  # how PyTorch writes a group norm
        call.draft.sizes.keep(*x.dims[:2])
        return replace(x, layer=call.add(GroupNorm(int(x.dims[1]), eps, affine=False), x.layer, shape=own[1:]).layer)
    params = None if is_plain else _per_channel(call)
    return call.apply(InstanceNorm(eps, affine=not is_plain), call.context.operand(x), params=params)


def _group_norm(call: Call) -> Pending:
    call.ignore("stash_type")
    x, groups, eps = call.view(), call.attribute("num_groups"), call.attribute("epsilon", 1e-5)
    if len(x.dims) < 2 or groups < 1 or x.dims[1] % groups:
        raise ValueError(f"num_groups={groups} does not fit the shape {x.dims}")
    size = x.dims[1] // groups
    params = _per_channel(call, int(size) if call.dims(1) == (groups,) else 1)  # before opset 21, they are per group
    if call.context.has_batch_in_front(x):
        return call.apply(GroupNorm(groups, eps), call.context.operand(x), params=params)
    grouped = reshaped(call, x, (x.dims[0], groups, size, *x.dims[2:]))
    return _scaled(call, reshaped(call, layer_norm(call, grouped, range(2, len(x.dims) + 1), eps), x.dims), 1, params)


def _trailing_axes(call: Call) -> range:
    call.ignore("stash_type")
    rank = len(call.dims())
    return range(call.axis(call.attribute("axis", -1), rank), rank)


def _spanning(call: Call, shape: Dims) -> dict[str, Array] | None:
    """The scale and the bias, if both are constants of that shape."""
    positions = {name: position for position, name in ((1, "weight"), (2, "bias")) if call.given(position)}
    rank = len(call.dims())
    for each in positions.values():
        if isinstance(call.inputs[each], Flow) or padded(call.dims(each), rank) != padded(shape, rank):
            return None
    return {name: call.weight(each, call.constant(each).reshape(shape)) for name, each in positions.items()}


def _scaled_anyhow(call: Call, y: Pending) -> Pending:
    """For a scale and a bias that broadcast, or are maps."""
    for position, layer in ((1, Mul()), (2, Add())):
        if not call.given(position):
            continue
        if isinstance(call.inputs[position], Flow):
            y = combined(call, layer, y, call.flow(position))
        else:
            place = common_place(call, [call.context.settled(y)], len(y.dims))
            y = combined(call, layer, y, as_map(call, position, call.constant(position), len(y.dims), place))
    return y


def _layer_norm(call: Call) -> tuple[Value, ...]:
    x, axes, eps = call.flow(), _trailing_axes(call), call.attribute("epsilon", 1e-5)
    params = {} if _is_filler(call) else _spanning(call, x.dims[axes[0] :])
    y = layer_norm(call, x, axes, eps, params)
    y = _scaled_anyhow(call, y) if params is None else y
    if not any(call.node.output[1:]):
        return (y,)
    mean = reduced(call, ReduceMean, x, axes)
    return y, mean, _inverse_root_mean_square(call, combined(call, Sub(), x, mean), axes, eps)


def _inverse_root_mean_square(call: Call, x: Pending, axes: Sequence[int], eps: float) -> Pending:
    mean = reduced(call, ReduceMean, combined(call, Mul(), x, x), axes)
    return call.pointwise(Pow(-0.5), affine(call, mean, shift=eps))


def _rms_norm(call: Call) -> Pending:
    x, axes = call.flow(), _trailing_axes(call)
    y = combined(call, Mul(), x, _inverse_root_mean_square(call, x, axes, call.attribute("epsilon", 1e-5)))
    params = _spanning(call, x.dims[-1:])
    return _scaled(call, y, axes[-1], params) if params else _scaled_anyhow(call, y)


def _lp_norm(call: Call) -> Pending:
    x, axis = call.flow(), call.axis(call.attribute("axis", -1), len(call.dims()))
    if call.attribute("p", 2, among=(1, 2)) == 2:
        return l2_norm(call, x, axis, TINY)
    total = reduced(call, ReduceSum, call.pointwise(Abs(), x), [axis])
    return combined(call, Div(), x, clipped(call, total, TINY, np.inf))


OPERATORS: dict[str, Translator] = {
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LRN": _lrn,
    "LayerNormalization": _layer_norm,
    "LpNormalization": _lp_norm,
    "RMSNormalization": _rms_norm,
}
