"""The network as users hold it: it checks what they pass, takes the locks, and leaves the rest to its engine.

Files, state, pictures and reports are imported where they are used, to keep start-up short.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from pytiml._base import checks
from pytiml._base.errors import unknown
from pytiml._base.shape import Array
from pytiml._layers.base import Layer, Node
from pytiml._model.graph import Graph
from pytiml._model.options import InputShape, Options
from pytiml._planning.layout import ArenaLayout, Plan
from pytiml._runtime.bundle import Images
from pytiml._runtime.engine import Engine, new_engine, uninterrupted

from . import arrays

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from pytiml._base.tensors import TensorSource
    from pytiml._files.framing import Framing
    from pytiml._ir.program import Op
    from pytiml._machine.builds import Build
    from pytiml._model.optimizers import Optimizer
    from pytiml._model.preprocess import Preprocess
    from pytiml._model.schedules import Schedule
    from pytiml._model.tasks import Task
    from pytiml._runtime.fitting.trainer import Trainer
    from pytiml._runtime.handover import Handover
    from pytiml._runtime.param_block import ParamBlock
    from pytiml._runtime.snapshots import Snapshot
    from pytiml._runtime.state import StateImage

    from .built_layer import BuiltLayer

    Inputs = ArrayLike | Sequence[ArrayLike] | Mapping[str, ArrayLike]


class CNN:
    """A `CNN` is a built network, which holds all of the memory that it will ever need.

    `layers` is a list of layers, and `input_shape` is the shape of one image, such as (3, 224, 224). To train, it needs
    the options `max_batch` and `optimizer`. Others are `loss`, `level`, `levels`, `threads`, `copies`, `memory_budget`,
    `precision`, `classes` and `seed`, and docs/reference/networks.md describes them all. `plan` takes the same
    arguments, and tells the memory beforehand.

    Arrays have a batch axis in front, as in (N, C, H, W), and any real dtype. For several inputs, `input_shape` is a
    dict from their names to their shapes, and `x` is a tuple in that order or a dict by name. Threads that call the
    same network take turns, so give each a `copy` to run side by side.
    """

    __module__ = "pytiml"

    def __init__(self, layers: Sequence[Layer], input_shape: InputShape | None = None, **options: Any) -> None:
        parsed = Options.parse(options)
        self._adopt(new_engine(parsed.graph_of(layers, input_shape), parsed))

    @staticmethod
    def _of(engine: Engine) -> CNN:
        net = CNN.__new__(CNN)
        net._adopt(engine)
        return net

    def _adopt(self, engine: Engine) -> None:
        self._engine, self._options, self._lock = engine, engine.options, engine.arena.lock
        self._limits = {name: shape.public for name, shape in engine.arena.largest.graph.inputs.items()}
        self._resizes = engine.options.max_input_shape is not None
        self._only_shape = engine.graph.input.public if len(self._limits) == 1 else None
        self._dtype, self._output_shapes = engine.arena.build.dtype, engine.usual.output_shapes
        self._as_tuple = isinstance(engine.options.outputs, tuple)
        self._copies_made = 0

    # Running

    def predict(self, x: Any, out: Any = None) -> Any:
        """Returns the outputs for any number of images. With `out`, they are written there and nothing is allocated.

        Besides arrays, it takes a data set, and pictures as `prepare` takes them: paths, encoded bytes, or for a
        network with a `preprocess`, a batch of (H, W, C) frames.
        """
        images: Images
        if (
            type(x) is np.ndarray
            and x.shape[1:] == self._only_shape
            and (x.dtype is self._dtype or x.dtype.kind in "biuf")
        ):
            images, shapes = x, self._output_shapes
        else:
            from .pictures import are_pictures, predict_pictures

            if are_pictures(x, self):
                return predict_pictures(self, x, out)
            images = self._images(x)
            shapes = self._engine.layout_for(images).output_shapes
        if out is None:
            results = self._new_outputs(len(images), shapes)
        else:
            results = arrays.given_outputs(out, len(images), shapes, self._dtype, self._as_tuple)
        with self._lock.writing():
            self._engine.predict(images, results)
        return tuple(results) if self._as_tuple else results[0]

    def train_step(self, x: Inputs, y: Inputs) -> float:
        """Makes one update from a batch of images and their targets, and returns the mean loss."""
        images, targets = self._labelled_batch(x, y)
        with self._lock.changing():
            return self._engine.train_step(images, targets)

    def accumulate(self, x: Inputs, y: Inputs, scale: float = 1) -> float:
        """Adds `scale` times a batch's gradient to the others since the last `update`, and returns the mean loss."""
        images, targets = self._labelled_batch(x, y)
        with self._lock.changing():
            return self._engine.accumulate(images, targets, checks.checked("scale", scale, checks.finite))

    def forward(self, x: Inputs) -> Any:
        """Returns the outputs as in training, for a loss of your own. Give that loss's gradient to `backward`."""
        images, most = self._batch(x), self._engine.micro_batch
        if len(images) > most:
            raise ValueError(
                f"x has {len(images)} images, but forward takes at most {most} (see plan.micro_batch): "
                "call forward and backward for each slice"
            )
        results = self._new_outputs(len(images), self._engine.layout_for(images).output_shapes)
        with self._lock.changing():
            self._engine.forward(images, results)
        return tuple(results) if self._as_tuple else results[0]

    def backward(self, dy: Any) -> Any:
        """Adds the gradients of the latest `forward`. With `input_grad`, returns those of the input or inputs."""
        given = arrays.one_per_output("dy", dy, len(self._output_shapes), self._as_tuple)
        with self._lock.changing():
            batch, layout = self._engine.open_batch(), self._engine.layout
            deltas = [
                arrays.batch_of("dy", each, shape, batch)
                for each, shape in zip(given, layout.output_shapes, strict=True)
            ]
            inputs = layout.graph.inputs.values() if self._options.input_grad else ()
            dx = [np.empty((batch, *shape.public), self._dtype) for shape in inputs]
            self._engine.backward(deltas, dx)
        return tuple(dx) if len(dx) > 1 else dx[0] if dx else None

    def update(self) -> None:
        """Applies the optimizer, commits batch-norm statistics, and clears the gradients."""
        with self._lock.changing():
            self._engine.update()

    def zero_grad(self) -> None:
        """Clears the gradients and the staged batch-norm statistics."""
        with self._lock.changing():
            self._engine.zero_grad()

    def reset_optimizer(self) -> None:
        """Makes the optimizer forget its momenta, as if it were new."""
        with uninterrupted(), self._lock.changing():
            self._engine.reset_optimizer()

    @property
    def step(self) -> int:
        """The step counts the updates that the network has made so far."""
        return self._engine.progress.step

    @property
    def lr(self) -> float | None:
        """This is the rate of the next update, or None without an optimizer. Set it to a number or a schedule."""
        return self._engine.rate() if self._options.optimizer else None

    @lr.setter
    def lr(self, value: float | Schedule) -> None:
        from pytiml._model.schedules import rate_or_schedule

        self._engine.require_optimizer()
        self._engine.progress.lr = checks.checked("lr", value, rate_or_schedule)

    # Parameters

    def get_params(self, trainable_only: bool = False) -> dict[str, Array]:
        """Returns copies of the parameters, under keys such as "conv1.weight"."""
        engine = self._engine
        with engine.block.lock.reading():
            return {
                key: engine.block.get(key)
                for key in engine.graph.params
                if not trainable_only or key in engine.layout.storage.gradient_of
            }

    def get_grads(self) -> dict[str, Array]:
        """Returns copies of the accumulated gradients, under the keys of the parameters that train."""
        with self._lock.changing():
            return self._engine.get_grads()

    def set_params(self, params: Mapping[str, ArrayLike], strict: bool = True) -> None:
        """Checks all values of a dict of parameters, and then writes them. Without `strict`, keys may be missing."""
        block, known = self._engine.block, self._engine.graph.params
        checked = arrays.parameters(params, known, self._dtype, strict)
        with uninterrupted(), block.lock.changing():
            block.count_change(checked)
            for key, array in checked.items():
                block.set(key, array)

    # Description

    @property
    def layers(self) -> list[Layer]:
        """These are the descriptions of the layers, each with its name filled in."""
        return self._engine.graph.layers

    @property
    def input_shape(self) -> Any:
        """This is the shape of one image, or for named inputs, a dict from their names to their shapes."""
        return self._graph.input_shape

    @property
    def max_input_shape(self) -> Any:
        """This is the largest `input_shape` that the network takes, or None if it takes only one size."""
        return self._engine.arena.largest.graph.input_shape if self._resizes else None

    @property
    def classes(self) -> list[str] | None:
        """These are the names of the classes in the order of the scores, or None if it has none."""
        return list(self._options.classes) if self._options.classes else None

    @property
    def preprocess(self) -> Preprocess | None:
        """This says how a picture or a recording becomes the input, or is None if the model does not know."""
        return self._options.preprocess

    @property
    def task(self) -> Task | None:
        """This says how the outputs are read in a model for anomalies, boxes or values, and is otherwise None."""
        return self._options.task

    def prepare(self, image: Any, bgr: bool = False) -> Array:
        """Resizes and crops a path, encoded bytes or an (H, W, C) frame as in training, and returns a batch of one.

        A list of those, or frames as (N, H, W, C), give a batch of all. `bgr` is for frames from OpenCV.
        """
        from .pictures import prepared

        return prepared(self, image, checks.checked("bgr", bgr, checks.flag))

    @property
    def plan(self) -> Plan:
        """The plan tells the memory that the network has taken, to the byte."""
        return self._engine.arena.largest.plan

    def summary(self) -> str:
        """Returns a table of each layer's shape, level, parameters, bytes and FLOPs, and one of the memory plan."""
        from .reports import summary

        return summary(self._engine.arena.largest)

    def profile(self, x: Inputs, y: Inputs | None = None) -> str:
        """Returns a table of each layer's time for one batch: to predict it, or with `y`, to train on it."""
        from .reports import layer_times, profile

        return profile(layer_times(self._graph, self._timed(x, y)))

    def __getitem__(self, name: str) -> BuiltLayer:
        from pytiml._runtime.state import LayerState

        from .built_layer import BuiltLayer

        if not isinstance(name, str) or name not in self._engine.graph.nodes:
            raise KeyError(unknown("layer", name, self._engine.graph.nodes))
        return BuiltLayer(LayerState(self._engine, name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._engine.graph.nodes)

    def __contains__(self, name: object) -> bool:
        return name in self._engine.graph.nodes

    def __repr__(self) -> str:
        return f"<pytiml.CNN of {len(self.layers)} layers on {self.input_shape}, {self.plan.total_bytes:,} bytes>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a CNN cannot be pickled or deep-copied; use its save or copy method")

    # Files, copies and state

    def save(self, path: str | os.PathLike[str], state: bool = False) -> None:
        """Writes one safetensors file, atomically. With `state`, it is a checkpoint from which `load` resumes."""
        from pytiml._files.models import save
        from pytiml._runtime import snapshots

        with self._lock.writing(), self._engine.block.lock.reading():
            save(path, *snapshots.take(self._engine, checks.checked("state", state, checks.flag)))

    def copy(
        self,
        *,
        share_params: bool,
        input_shape: InputShape | None = None,
        replace: dict[str, Layer] | None = None,
        **options: Any,
    ) -> CNN:
        """Returns a network with its own state and random stream, on the same parameters or a clone of them.

        It inherits the options that are not given.
        """
        from pytiml._runtime.copying import branch_stream, copy_of

        new = copy_of(self._engine, share_params, input_shape, replace, options)
        with self._lock.writing():
            self._copies_made += 1
            if "seed" not in options:
                new.progress.stream = branch_stream(self._engine, self._copies_made)
        return CNN._of(new)

    @cached_property
    def copies(self) -> tuple[CNN, ...]:
        """The layer copies that share each batch. They live in this network's memory, and take turns with it."""
        from pytiml._runtime.copying import layer_copies

        with self._lock.writing():
            return tuple(map(CNN._of, layer_copies(self._engine)))

    def read_state_from(self, other: CNN) -> list[str]:
        """Copies every state buffer that both networks own, and the step count. Returns the buffers' keys."""
        from pytiml._runtime.state import holds, read_state_from

        source = checks.checked("other", other, checks.instance(CNN, "a CNN"))._engine
        first, second = holds(self._engine, source)
        with uninterrupted(), first, second:
            return read_state_from(self._engine, source)

    def take_grads_from(self, other: CNN) -> None:
        """Adds a copy's gradients and staged statistics to this network's, and clears the copy's."""
        from pytiml._runtime.state import holds, take_grads_from

        source = checks.checked("other", other, checks.instance(CNN, "a CNN"))._engine
        first, second = holds(self._engine, source)
        with uninterrupted(), first, second:
            take_grads_from(self._engine, source)

    @property
    def state_nbytes(self) -> int:
        """This is the size in bytes of the buffer that `write_state` needs."""
        return self._state_image.nbytes

    def write_state(self, buffer: Any) -> None:
        """Copies all state to your memory. Only a network of the same layers and options can read it back."""
        with uninterrupted(), self._lock.changing():
            self._state_image.write(buffer)

    def read_state(self, buffer: Any) -> None:
        """Restores what `write_state` wrote. A damaged or foreign buffer raises FormatError and changes nothing."""
        with uninterrupted(), self._lock.changing():
            self._state_image.read(buffer)

    # The internal interface: all that the rest of pytiml may use, besides `_options` and the public names

    @staticmethod
    def _filled(graph: Graph, options: Options, keys: Collection[str], fill: Callable[[ParamBlock, str], None]) -> CNN:
        """A network whose parameters of those keys are written by `fill`. The others are newly initialised."""
        engine = new_engine(graph, options, unset=keys)
        for key in graph.params:
            if key in keys:
                fill(engine.block, key)
        return CNN._of(engine)

    def _fill(self, block: ParamBlock, key: str) -> None:
        """Writes one of its parameters to another network's block."""
        block.copy_from(self._engine.block, key)

    def _restore(self, saved: Snapshot, tensors: TensorSource, kept: Collection[str]) -> None:
        """Takes as much of a checkpoint's state as still applies."""
        from pytiml._runtime import snapshots

        snapshots.restore(self._engine, saved, tensors, kept)

    @property
    def _graph(self) -> Graph:
        return self._engine.graph

    @property
    def _scores(self) -> Node:
        """The first output, which the loss takes."""
        return self._graph.nodes[self._engine.layout.outputs[0]]

    @property
    def _build(self) -> Build:
        return self._engine.arena.build

    @property
    def _trainer(self) -> Trainer:
        from pytiml._runtime.fitting.trainer import Trainer

        return Trainer(self._engine)

    @contextmanager
    def _handing_over(self) -> Iterator[Handover]:
        from pytiml._runtime.handover import Handover

        with self._lock.writing(), self._engine.block.lock.reading():
            yield Handover(self._engine)

    def _timed(self, x: Inputs, y: Inputs | None) -> list[tuple[Op, float]]:
        """The seconds of each operation of a prediction, or with `y`, of a step."""
        from pytiml._runtime.profiling import time_operations

        images, targets = (self._batch(x), None) if y is None else self._labelled_batch(x, y)
        with self._lock.changing():
            return time_operations(self._engine, images, targets)

    def _framing(self) -> Framing:
        from pytiml._files.framing import Framing
        from pytiml._model.preprocess import Preprocess

        return Framing.of(self._graph, self.preprocess or Preprocess(), self._options.legacy_pixels)

    def _learn_from_data(self, names: Sequence[str] | None, preprocess: Preprocess | None) -> None:
        """Takes the preprocessing that a data set has settled, and its names if the network has none and they fit."""
        learned: dict[str, Any] = {"preprocess": preprocess}
        if names and not self.classes and len(names) == self._options.class_count(self._scores.shape):
            learned["classes"] = names
        self._remember(**learned)

    def _remember(self, **options: Any) -> None:
        """Changes options that no program depends on."""
        self._options = self._engine.options = Options.parse(self._options.as_dict() | options)

    def _set_optimizer(self, optimizer: Optimizer) -> None:
        """One that differs from its own in nothing but the rate."""
        self._remember(optimizer=optimizer)
        self._engine.progress.lr = optimizer.lr

    def _labelled_batch(self, x: Inputs, y: Inputs) -> tuple[Images, Images]:
        images = self._batch(x)
        return images, arrays.targets_of(y, len(images), self._engine.layout_for(images))

    def _images(self, x: Inputs) -> Images:
        """Any number of them, checked."""
        return arrays.images_of(x, self._limits, self._resizes)

    def _layout_for(self, images: Images) -> ArenaLayout:
        """It has the shapes of the outputs at the size of those images."""
        return self._engine.layout_for(images)

    def _new_outputs(self, count: int, shapes: list[tuple[int, ...]]) -> list[Array]:
        if not self._as_tuple:
            return [np.empty((count, *shapes[0]), self._dtype)]
        return [np.empty((count, *shape), self._dtype) for shape in shapes]

    # This class's own

    @cached_property
    def _state_image(self) -> StateImage:
        from pytiml._runtime.state import StateImage

        return StateImage(self._engine)

    def _batch(self, x: Inputs) -> Images:
        images = self._images(x)
        if not 1 <= len(images) <= self._options.batch:
            raise ValueError(f"x has {len(images)} images, but a batch has from 1 to max_batch={self._options.batch}")
        return images
