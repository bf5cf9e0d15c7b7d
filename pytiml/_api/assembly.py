"""Networks whose layers or parameters come from elsewhere: a file, ONNX or the model zoo."""

import os
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from pytiml._base import checks, records
from pytiml._layers.base import Layer
from pytiml._model.graph import Graph
from pytiml._model.options import InputShape, Options
from pytiml._runtime.param_block import ParamBlock

from .network import CNN

if TYPE_CHECKING:
    from pytiml._files.models import SavedNetwork


def load(
    path: str | os.PathLike[str],
    *,
    input_shape: InputShape | None = None,
    replace: dict[str, Layer] | None = None,
    **options: Any,
) -> CNN:
    """Returns the network in a file from `CNN.save`. A checkpoint brings its options and state with it.

    The options are those of `CNN`. A plain model only predicts, so give it `max_batch` and `optimizer` to train it
    further. `input_shape` runs it on another size, and `replace` maps the names of layers to fresh ones.
    """
    from pytiml._files.models import SavedNetwork

    with SavedNetwork(path) as saved:
        return restored(saved, input_shape, replace, **options)


def restored(saved: "SavedNetwork", /, input_shape: object = None, replace: object = None, **options: Any) -> CNN:
    graph, kept = saved.graph.varied(saved.options.usual_shape(options, saved.graph, input_shape), replace)
    net = CNN._filled(graph, saved.options.inherited(options, saved.graph, graph, bool(replace)), kept, saved.fill)
    if saved.progress:
        from pytiml._runtime.snapshots import Snapshot

        with saved.parsing():
            net._restore(Snapshot(saved.graph, saved.options, saved.progress, saved.run), saved.reader, kept)
    return net


def assemble(
    graph: Graph,
    defaults: Mapping[str, Any],
    given: Mapping[str, Any],
    fill: Callable[[ParamBlock, str], None] | None = None,
    new_layers: Collection[str] = (),
) -> CNN:
    """`fill` writes the graph's parameter of that key to the block. Those of `new_layers` are newly initialised.

    `given` holds the caller's build options, and perhaps `input_shape`, `replace` and `normalize`:
    a layer to put in front. `defaults` may hold one of those too.
    """
    options, defaults = dict(given), dict(defaults)
    normalize = options.pop("normalize", defaults.pop("normalize", None))
    replace = options.pop("replace", None)
    input_shape, own = options.pop("input_shape", None), Options.parse(defaults)
    varied, kept = graph.varied(own.usual_shape(options, graph, input_shape), replace)
    if normalize is not None:
        from pytiml._layers.norm import Normalize
        from pytiml._model.picture_input import normalized  # here, to keep start-up short

        layer = checks.checked("normalize", normalize, checks.instance(Normalize, "a Normalize layer"))
        varied = normalized(varied, layer)
        own = records.replace(own, preprocess=own.preprocess and records.replace(own.preprocess, white=255))

    def convert(block: ParamBlock, key: str) -> None:
        assert fill
        with block.converting(key):
            fill(block, key)

    inherited = own.inherited(options, graph, varied, bool(replace))
    kept = {key for key in kept if fill and key.rpartition(".")[0] not in new_layers}
    return CNN._filled(varied, inherited, kept, convert)
