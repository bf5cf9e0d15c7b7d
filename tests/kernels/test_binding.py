"""Binding refuses whatever does not fit a kernel's struct, so that the kernels need check nothing."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pytiml as tm
from pytiml._compiled.executor import Catalogue
from pytiml._ir.buffers import Clamp
from pytiml._ir.program import Epilogue, Op, Rows
from pytiml._ir.views import MAX_RUNS, Loop
from pytiml._machine.builds import build_for
from pytiml._runtime.room import KERNEL_BYTES

PYX = Path(__file__).parents[2] / "pyx"
GONE = object()


def activate(dtype, **changes):
    x, y = np.array([-2, 3], dtype), np.zeros(2, dtype)
    curve = {"curve": "CLIP", "slope": 0, "low": -1, "high": 1, "slopes": None, "per_channel": False}
    arguments = {"x": x, "slope_at": None, "y": y, "rows": Rows(1, 2, 16), "activation": curve}
    for name, value in changes.items():
        table = arguments if name in arguments else curve
        table.pop(name) if value is GONE else table.update({name: value})
    return build_for(dtype).catalogue.bind("Activate", arguments, lambda array, is_written: array.ctypes.data)


def test_each_argument_lands_in_its_field(dtype):
    struct = np.frombuffer(activate(dtype, high=1e300, low=0.25), build_for(dtype).catalogue.dtype("Activate"))[0]
    assert struct["rows"].tolist() == (1, 2, 16)
    assert struct["activation"][["low", "high"]].tolist() == (0.25, np.inf if dtype == "float32" else 1e300)
    assert struct["x"] and struct["y"] and not struct["slope_at"]


def test_an_array_takes_a_list_up_to_its_length():
    def bind(loops):
        arguments = {"x": values, "y": values, "x_first": 0, "y_first": 0, "levels": len(loops), "loops": loops}
        return catalogue.bind("Copy", arguments, lambda array, is_written: array.ctypes.data)

    catalogue, values = build_for("float32").catalogue, np.zeros(1, "f4")
    bound = np.frombuffer(bind([Loop(2, 3, 4), Loop(5, 6, 7, 8)]), catalogue.dtype("Copy"))[0]["loops"]
    assert bound[:3].tolist() == [(2, 3, 4, 1), (5, 6, 7, 8), (0, 0, 0, 0)]
    assert len(bound) == MAX_RUNS + 2
    with pytest.raises(TypeError, match=r"Copy\.loops: expected 16 values at most, got 17"):
        bind([Loop(1, 1, 1)] * 17)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"slope": GONE}, "Activation lacks slope"),
        ({"slope_at": GONE}, "Activate lacks slope_at"),
        ({"slop": 1}, "Activation has no slop"),
        ({"slop": 1, "slope": GONE}, "the struct Activation lacks slope and has no slop"),
        ({"x": None}, "Activate.x: expected a buffer of float32, got None"),
        ({"x": np.zeros(2)}, "Activate.x: expected a buffer of float32, got float64"),
        ({"x": 4096}, "Activate.x: "),
        ({"slope": None}, "Activation.slope: "),
        ({"slope": "1"}, "Activation.slope: "),
        ({"slope": True}, "Activation.slope: expected a real, got True"),
        ({"curve": "CLAMP"}, "Activation.curve: Curve has no member 'CLAMP'"),
        ({"rows": None}, "Activate.rows: Rows.per_image: "),
        ({"rows": Rows(1.0, 2, 16)}, "Activate.rows: Rows.per_image: 'float'"),
        ({"rows": Rows(1 << 63, 2, 16)}, "Activate.rows: Rows.per_image: "),
        ({"rows": {"per_image": 1, "width": 2}}, "Activate.rows: the struct Rows lacks chunk"),
    ],
)
def test_a_missing_unknown_or_mistyped_argument_is_refused_by_name(changes, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        activate("float32", **changes)


def test_a_flag_takes_no_number_and_an_output_no_read_only_array():
    values = np.zeros(4, "f4")
    arguments = {"values": values, "count": 4, "key": 1, "first": 0, "scale": 1, "normal": False}
    build_for("float32").run("DrawValues", **arguments)
    assert values.all()
    with pytest.raises(TypeError, match=r"DrawValues\.normal: expected a bint, got 0"):
        build_for("float32").run("DrawValues", **arguments | {"normal": 0})
    values.flags.writeable = False
    with pytest.raises(TypeError, match=r"DrawValues\.values: .* writable"):
        build_for("float32").run("DrawValues", **arguments)


def test_outside_of_a_program_denormals_are_kept():
    target, source = np.full(16, 1.5e-38, "f4"), np.full(16, -1.4e-38, "f4")
    expected = target + source
    build_for("float32").run("MoveGradients", target=target, source=source, count=16)
    assert target.tolist() == expected.tolist() != [0] * 16


def test_no_struct_is_larger_than_the_check_for_room_assumes():
    floats, int8 = (Catalogue(each.kernels.CATALOGUE) for each in (build_for("float64"), build_for("float32").int8))
    sizes = [
        (int8 if path.parent.name == "int8" else floats).dtype(name).itemsize
        for path in PYX.rglob("*.pxi")
        for name in re.findall(r"cdef public void (\w+)_run", path.read_text("utf-8"))
    ]
    assert 256 < max(sizes) <= KERNEL_BYTES


def emitting(make_op):
    class Mistaken(tm.Layer):
        def _lower(self, builder, node, x):
            y = builder.pointwise(x, clamp=Clamp(0, 1))
            builder.emit(make_op(x.buffer, y.buffer))
            return y

    return [Mistaken()]


@pytest.mark.parametrize(
    ("make_op", "error", "message"),
    [
        (lambda x, y: Op("KeepLastImag", x, y=y), LookupError, "there is no struct KeepLastImag"),
        (lambda x, y: Op("KeepLastImage", x, y=y, settings={"y": 1}), TypeError, "KeepLastImage got y twice"),
        (lambda x, y: Op("Clamp", y=y), LookupError, "there is no kernel Clamp"),
        (lambda x, y: Op("KeepLastImage", x, y=y), TypeError, "KeepLastImage lacks size"),
        (lambda x, y: Op("KeepLastImage", y=y, settings={"size": 1}), TypeError, r"KeepLastImage\.x: expected"),
        (
            lambda x, y: Op("KeepLastImage", x, y=y, epilogue=Epilogue(), settings={"size": 1}),
            TypeError,
            "KeepLastImage has no epilogue",
        ),
        (
            lambda x, y: Op("MoveGradients", reads={"source": x}, writes={"target": y}, settings={"count": 0}),
            TypeError,
            r"MoveGradients\.source: the kernel writes it, but the operation lists it as an input",
        ),
        (
            lambda x, y: Op("KeepLastImage", x.part(1 << 20, 1), y=y, settings={"size": 1}),
            TypeError,
            r"KeepLastImage\.x: 4 bytes at \d+ are outside a block",
        ),
    ],
)
def test_a_layers_mistake_shows_when_the_network_is_built(make_op, error, message):
    with pytest.raises(error, match=message):
        tm.CNN(emitting(make_op), (4,))


@pytest.mark.parametrize(
    ("lower", "message"),
    [
        (tm.Layer._lower, "Unfinished does not define _lower"),
        (lambda self, builder, node, x: None, "unfinished1: _lower must return the output map, got None"),
        (lambda self, builder, node, x: builder.pointwise(x), "unfinished1 passes no delta back"),
        (lambda self, builder, node, x: builder.compute("Softmax", x, overwrites=("y",)), "Softmax: overwrites names"),
    ],
)
def test_an_unfinished_layer_is_named(lower, message):
    class Unfinished(tm.Layer):
        _lower = lower

    with pytest.raises((NotImplementedError, TypeError, ValueError), match=message):
        tm.CNN([tm.ReLU(), Unfinished(), tm.Tanh()], (4,), input_grad=True)


def refusal_of(source, folder):
    (folder / "kernels.pyx").write_text('include "new.pxi"\n')
    (folder / "new.pxi").write_text(source)
    command = [sys.executable, PYX / "write_catalogue.py", "kernels.pyx", "out.c"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert bool(done.returncode) == bool(done.stderr)
    return done.stderr


@pytest.mark.parametrize("field", ["real* x, y", "int count", "real values[LANES]", "Later inner"])
def test_a_field_that_binding_could_not_check_stops_the_build(field, tmp_path):
    source = f"cdef public struct New:\n    # A comment.\n    {field}  # another\n"
    assert f"New: `{field}` must declare" in refusal_of(source, tmp_path)


@pytest.mark.parametrize("part", ["struct New", "Py_ssize_t New_tasks", "void New_run"])
def test_a_kernel_with_a_part_that_is_not_public_stops_the_build(part, tmp_path):
    source = "cdef public struct New:\n    real* y\ncdef public Py_ssize_t New_tasks(\ncdef public void New_run(\n"
    assert not refusal_of(source, tmp_path)
    assert "New: a kernel is" in refusal_of(source.replace(f"public {part}", part), tmp_path)
