"""A feature changes how a job starts or trains, and then checks what only it promises."""

import re
from functools import partial

import numpy as np
import onnxruntime
import pytest
from c_exports import assert_same_in_c, side_by_side
from samples import assert_same

import pytiml as tm

from .jobs import Plain
from .ranks import on_two_ranks

ROUNDING = 1e-4


def assert_near(found, expected, share):
    """To within that share of how much the expected values vary, beyond their own last bits."""
    found, expected = side_by_side(found), side_by_side(expected)
    np.testing.assert_allclose(found, expected, rtol=3e-7 * bool(share), atol=share * np.ptp(expected))


def each_input(change, x):
    return tuple(map(change, x)) if isinstance(x, tuple) else change(x)


def each_shape(change, shapes):
    return {name: change(shape) for name, shape in shapes.items()} if isinstance(shapes, dict) else change(shapes)


class Feature:
    tolerance = 0  # by which it may move the outputs of the same job without it

    def set_up(self, job):
        pass

    def leave_out(self, job):
        """Makes the job without it comparable."""

    def train(self, job, train, **options):
        return train(**options)

    def finish(self, job, net):
        return net

    def check(self, job, net):
        pass


class Inputs(Feature):
    """The red channel comes apart from the others."""

    tolerance = ROUNDING

    def set_up(self, job):
        old, (channels, *size) = job.model, job.model.input_shape
        shapes = {"red": (1, *size), "others": (max(channels - 1, 1), *size)}
        layers = [tm.Concat(inputs=list(shapes)), tm.Slice(stop=channels, axis=1), *old.layers]
        job.model = tm.CNN(layers, shapes, threads=1)
        job.model.set_params(old.get_params())
        job.options.pop("size", None)
        if isinstance(job, Plain):
            job.x = job.x[:, :1], job.x[:, 1:]

    def check(self, job, net):
        assert list(net.input_shape) == ["red", "others"]


class Int8(Feature):
    """A head learns behind layers in int8, and is then quantized too. That model can go on learning."""

    tolerance = 0.03

    def set_up(self, job):
        keep = "head" if isinstance(job, Plain) else ()  # `train` brings a head back to float by itself
        job.model, job.is_frozen = tm.quantize(job.model, job.samples, keep=keep), True

    def leave_out(self, job):
        job.is_frozen = True

    def check(self, job, net):
        x, before = job.inputs_for(net), net.get_params()
        small = tm.quantize(net, job.samples)
        assert any(each.dtype == np.int8 for each in before.values())
        assert type(small.task) is type(net.task) and small.classes == net.classes
        assert_near(small.predict(x), net.predict(x), self.tolerance)
        if not isinstance(job, Plain):
            job.model = small
            assert job.judged(job.train(**job.options | {"lr": job.lr / 10})) > job.bar


class Bfloat16(Feature):
    tolerance = 0.03

    def set_up(self, job):
        job.options["precision"] = "bfloat16"

    def check(self, job, net):
        wide, x = net.copy(share_params=False, precision="float32", memory_budget=None), job.inputs_for(net)
        assert (side_by_side(net.predict(x)) != side_by_side(wide.predict(x))).any()
        assert_near(net.predict(x), wide.predict(x), self.tolerance)


class Sizes(Feature):
    """`train` has one size, so only its result gets a range."""

    tolerance = ROUNDING

    def set_up(self, job):
        job.largest = each_shape(lambda shape: (shape[0], *(size + 8 for size in shape[1:])), job.model.input_shape)
        if isinstance(job, Plain):
            job.options["max_input_shape"] = job.largest

    def finish(self, job, net):
        if net.max_input_shape:
            return net
        net.save(job.folder / "fixed")
        return tm.load(job.folder / "fixed", max_input_shape=job.largest, threads=1)

    def check(self, job, net):
        x = job.other_size(net)
        shapes = each_input(lambda each: each.shape[1:], x)
        alone = net.copy(share_params=False, input_shape=shapes, max_input_shape=None, memory_budget=None)
        assert_near(net.predict(x), alone.predict(x), job.rounding)


class Budget(Feature):
    """The least that the job says it needs."""

    tolerance = ROUNDING

    def train(self, job, train, **options):
        with pytest.raises(tm.BudgetError) as refusal:
            train(**options, memory_budget=1)
        job.budget = refusal.value.needed_bytes
        return train(**options, memory_budget=job.budget)

    def check(self, job, net):
        assert net.plan.total_bytes <= job.budget


class Slices(Feature):
    tolerance = ROUNDING

    def set_up(self, job):
        job.options["micro_batch"] = 3

    def check(self, job, net):
        assert net.plan.micro_batch <= 3


class Copies(Feature):
    tolerance = ROUNDING

    def set_up(self, job):
        job.options["copies"] = 3

    def check(self, job, net):
        assert len(net.copies) == 3


class Mpi(Feature):
    tolerance = ROUNDING

    def train(self, job, train, batch_size, **options):
        first, second = on_two_ranks(lambda comm: train(**options, batch_size=batch_size // 2, comm=comm))
        assert_same(second.get_params(), first.get_params())
        assert second.task == first.task
        return first


class Resume(Feature):
    """The run fails after its second epoch, and goes on from its file."""

    def train(self, job, train, **options):
        def fail(figures):
            if figures["epoch"] == 2:
                raise OSError("the power is gone")

        options["checkpoint"], epochs = job.folder / "checkpoint", []
        with pytest.raises(OSError, match="the power is gone"):
            train(**options, on_epoch=fail)
        net = train(**options, resume=True, on_epoch=lambda figures: epochs.append(figures["epoch"]))
        assert epochs[0] == 3
        return net


class Onnx(Feature):
    """The job starts from an imported model, and its result is exported. That file can go on learning."""

    tolerance = ROUNDING

    def set_up(self, job):
        tm.to_onnx(job.model, job.folder / "start.onnx")
        job.model = tm.from_onnx(job.folder / "start.onnx", loss=job.model._options.loss, threads=1)

    def check(self, job, net):
        tm.to_onnx(net, path := job.folder / "net.onnx")
        session, back = onnxruntime.InferenceSession(path), tm.from_onnx(path, max_input_shape=net.max_input_shape)
        assert (back.task, back.classes, back.preprocess) == (net.task, net.classes, net.preprocess)
        for x in [job.inputs_for(net), *[job.other_size(net)] * bool(net.max_input_shape)]:
            names = [each.name for each in session.get_inputs()]
            found = session.run(None, dict(zip(names, x if isinstance(x, tuple) else [x], strict=True)))
            assert_near(tuple(found), net.predict(x), job.rounding)
            assert_near(back.predict(x), net.predict(x), job.rounding)
        if not isinstance(job, Plain):
            job.model, job.options["size"] = path, net.input_shape[-1]
            assert job.judged(job.train(**job.options | {"lr": 1e-6, "epochs": 1})) > job.bar


class C(Feature):
    """The library predicts and goes on training with Python's bits."""

    def check(self, job, net):
        folder, count = job.folder / "c", min(net.plan.max_batch, 4)
        x, y = (each_input(lambda each: each[:count], arrays) for arrays in job.batch_for(net))
        if net.lr is not None:
            net.lr = 0.01
        if not hasattr(job, "budget"):
            assert_same_in_c(job.toolchain, folder, net, x, y, steps=2 * (net.lr is not None))
            return
        with pytest.raises(tm.BudgetError, match="in C the leanest plan needs") as refusal:
            tm.to_c(net, folder)
        assert not folder.exists()
        roomier = net.copy(share_params=False, memory_budget=refusal.value.needed_bytes)
        roomier.lr = 0.01
        job.toolchain.export(roomier, folder)
        assert int(re.search(r"MEMORY_BYTES (\d+)", (folder / "model.h").read_text())[1]) <= refusal.value.needed_bytes
        assert_near(job.toolchain.drive(folder, x, y)[0], net.predict(x), ROUNDING)


# In the order in which they are applied.
FEATURES = {
    "inputs": Inputs(),
    "int8": Int8(),
    "bfloat16": Bfloat16(),
    "sizes": Sizes(),
    "slices": Slices(),
    "copies": Copies(),
    "mpi": Mpi(),
    "resume": Resume(),
    "budget": Budget(),
    "onnx": Onnx(),
    "c": C(),
}


def trained(job, names, without=()):
    features = [feature for name, feature in FEATURES.items() if name in names]
    job.rounding = max([ROUNDING, *(feature.tolerance for feature in features)])
    for name in without:
        FEATURES[name].leave_out(job)
    train = job.train
    for feature in features:
        feature.set_up(job)
        train = partial(feature.train, job, train)
    net = train(**job.options)
    for feature in features:
        net = feature.finish(job, net)
    return net
