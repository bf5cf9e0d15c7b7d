"""Predicts, trains, saves and exports each ONNX file of a folder. Prints a table, and exits with 1 on a failure.

The metadata "zoo" of a file may give the shapes of its inputs, as in {"shapes": [[1, 3, 64, 64]]}. Without that, a
symbolic batch is 1 and any other symbolic size is --size.
"""

import argparse
import json
import math
import sys
import tempfile
import traceback
from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from PIL import Image, ImageDraw

import pytiml as tm

Arrays = Sequence[np.ndarray]

# The largest error that each check allows. docs/inside/onnx.md says what they measure.
LIMITS = {
    "predict": 1e-4,
    "batch": 1e-4,
    "dx": 1e-5,
    "dw": 1e-5,
    "float32": 2e-2,
    "train": 0,
    "save": 0,
    "export": 1e-4,
}
# A finite difference is wrong if it is long enough to cross the kink of a ReLU, or short enough to drown in rounding.
STEPS = (1e-8, 1e-7, 3e-9, 3e-8, 1e-9, 1e-6, 3e-10, 1e-5)


def session_of(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def run(session: onnxruntime.InferenceSession, inputs: Arrays) -> Arrays:
    outputs = session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)})
    return [y[:, None] if y.ndim == 1 else y for y in outputs]


def listed(arrays: Any) -> Arrays:
    return list(arrays) if isinstance(arrays, tuple) else [arrays]


def packed(arrays: Arrays) -> Any:
    return tuple(arrays) if len(arrays) > 1 else arrays[0]


def distance(ours: Arrays, theirs: Arrays) -> float:
    """The largest difference, as a share of that output's largest value."""
    if [y.shape for y in ours] != [y.shape for y in theirs]:
        raise ValueError(f"the outputs are {[y.shape for y in ours]}, and not {[y.shape for y in theirs]}")
    return float(np.max([abs(a - b).max() / abs(b).max() for a, b in zip(ours, theirs, strict=True)]))


def letters(rows: int, cols: int) -> np.ndarray:
    """Something for a trained detector to find. In mere noise its scores are all 0, up to rounding."""
    picture = Image.new("L", (cols, rows), 255)
    ImageDraw.Draw(picture).text((cols / 2, rows / 2), "Zoo 12", anchor="mm", font_size=max(rows / 4, 1))
    return np.asarray(picture, np.float32) / 127.5 - 1


def dot(first: Iterable[np.ndarray], second: Iterable[np.ndarray]) -> float:
    return sum(float(np.vdot(a, b)) for a, b in zip(first, second, strict=True))


class Trial:
    """One file. Each check is a method that returns its error."""

    def __init__(self, path: Path, size: int, scratch: Path) -> None:
        self.path, self.scratch, self.random = path, scratch, np.random.default_rng(0)
        self.session = session_of(path)
        declared = [
            [each if isinstance(each, int) and each > 0 else size if axis else 1 for axis, each in enumerate(x.shape)]
            for x in self.session.get_inputs()
        ]
        self.shapes = json.loads(self.session.get_modelmeta().custom_metadata_map.get("zoo", "{}")).get(
            "shapes", declared
        )
        self.net = tm.from_onnx(path, input_shape=packed([tuple(s[1:]) for s in self.shapes]), max_batch=2, threads=1)
        self.x = [each[:2] for each in self.inputs(2)]

    def inputs(self, batches: int) -> Arrays:
        """Noise, for so many of the file's batches."""
        arrays = [self.random.standard_normal((batches * n, *shape), np.float32) for n, *shape in self.shapes]
        arrays = [x / 4 + letters(*x.shape[2:]) if x.ndim == 4 and x.shape[1] == 3 else x for x in arrays]
        ports = zip(self.session.get_inputs(), arrays, strict=True)
        return [abs(64 * x).astype(np.uint8) if "uint8" in port.type else x for port, x in ports]

    def predict(self, batches: int = 1) -> float:
        inputs = self.inputs(batches)
        parts = [run(self.session, part) for part in zip(*(np.split(x, batches) for x in inputs), strict=True)]
        return distance(listed(self.net.predict(packed(inputs))), list(map(np.concatenate, zip(*parts, strict=True))))

    def batch(self) -> float:
        return self.predict(batches=2)

    # Gradients, of a random sum of the outputs

    @cached_property
    def lively(self) -> tm.CNN:
        """The network without dropout. Weights that are all one number leave no gradient, and are drawn anew."""
        dropouts = {layer.name: tm.Dropout(0) for layer in self.net.layers if isinstance(layer, tm.Dropout)}
        net = self.net.copy(share_params=False, replace=dropouts)
        for key, values in net.get_params().items():
            if key.endswith(".weight") and values.ndim > 1 and not np.ptp(values):
                net.set_params({key: self.random.normal(0, math.sqrt(2 / values[0].size), values.shape)}, strict=False)
        return net

    @cached_property
    def dy(self) -> Arrays:
        return [
            self.random.standard_normal(y.shape) / abs(y).max() for y in listed(self.lively.predict(packed(self.x)))
        ]

    def differentiated(self, dtype: str) -> tuple[tm.CNN, Arrays, dict[str, np.ndarray]]:
        net = self.lively.copy(share_params=False, dtype=dtype, level=tm.Level.TRAIN, input_grad=True)
        net.forward(packed(self.x))
        return net, listed(net.backward(packed(self.dy))), net.get_grads()

    @cached_property
    def exact(self) -> tuple[tm.CNN, Arrays, dict[str, np.ndarray]]:
        return self.differentiated("float64")

    def slope_error(self, of_params: bool) -> float:
        """Along one random direction, as a share of the slope that such a direction has on average."""
        net, dx, grads = self.exact
        params = net.get_params(trainable_only=True)
        start, gradient = ([params[key] for key in grads], list(grads.values())) if of_params else (self.x, dx)
        direction = [self.random.standard_normal(each.shape) * (abs(each).mean() or 1) for each in start]

        def outputs(step: float) -> Arrays:
            moved = [each + step * way for each, way in zip(start, direction, strict=True)]
            if of_params:
                net.set_params(dict(zip(grads, moved, strict=True)), strict=False)
            return listed(net.forward(packed(self.x if of_params else moved)))

        terms = [a * b for a, b in zip(gradient, direction, strict=True)]
        slope, usual, errors = dot(gradient, direction), math.sqrt(dot(terms, terms)), []
        for step in STEPS:
            change = [after - before for after, before in zip(outputs(step), outputs(-step), strict=True)]
            errors.append(abs(dot(change, self.dy) / (2 * step) - slope) / usual)
            if errors[-1] <= LIMITS["dx"]:
                break
        net.set_params(params, strict=False)
        return min(errors)

    def dx(self) -> float:
        return self.slope_error(of_params=False)

    def dw(self) -> float:
        return self.slope_error(of_params=True)

    def float32(self) -> float:
        """By the norm, since rounding sends a few values to the other side of a kink."""
        (_, dx, grads), (_, exact_dx, exact_grads) = self.differentiated("float32"), self.exact
        errors = []
        for ours, exact in ((dx, exact_dx), (grads.values(), exact_grads.values())):
            differences = [a - b for a, b in zip(ours, exact, strict=True)]
            errors.append(math.sqrt(dot(differences, differences) / dot(exact, exact)))
        return float(np.max(errors))

    def train(self) -> float:
        """A step must lower the loss, if it is short enough."""
        net = self.lively.copy(share_params=False, optimizer=tm.SGD(0), loss=tm.MSE(), level=tm.Level.TRAIN)
        x, y = packed(self.x), listed(net.forward(packed(self.x)))[0]
        targets = y + abs(y).max() * self.random.standard_normal(y.shape)
        loss, grads = net.accumulate(x, targets), net.get_grads().values()
        net.zero_grad()
        net.lr = 1e-5 * loss / dot(grads, grads)
        if not (before := net.train_step(x, targets)) > (after := net.train_step(x, targets)):
            raise ValueError(f"a step takes the loss from {before} to {after}")
        return 0

    # Files

    def save(self) -> float:
        self.net.save(path := self.scratch / "net.safetensors")
        loaded = tm.load(path, threads=1)
        return distance(listed(loaded.predict(packed(self.x))), listed(self.net.predict(packed(self.x))))

    def export(self) -> float:
        tm.to_onnx(self.lively, path := self.scratch / "net.onnx")
        onnx.checker.check_model(path)
        theirs = run(session_of(path), [x.astype(np.float32) for x in self.x])
        return distance(listed(self.lively.predict(packed(self.x))), theirs)


def row(path: Path, checks: Sequence[str], args: argparse.Namespace) -> tuple[list[str], list[str]]:
    """The cells of a file, and what failed."""
    cells, failures = [], []

    def fail(check: str, error: Exception) -> None:
        told = "".join(traceback.format_exception(error)) if args.tracebacks else f"{type(error).__name__}: {error}"
        failures.append(f"{check}: {told}")
        cells.append("FAILS")

    with tempfile.TemporaryDirectory() as scratch:
        try:
            trial = Trial(path, args.size, Path(scratch))
        except Exception as error:
            fail("import", error)
            return cells, failures
        for check in checks:
            try:
                if not (found := getattr(trial, check)()) <= LIMITS[check]:
                    raise ValueError(f"the error is {found:.1e}, and the limit {LIMITS[check]:g}")
                cells.append(f"{found:.0e}" if LIMITS[check] else "ok")
            except Exception as error:
                fail(check, error)
    return cells, failures


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the files' names, such as 'yolo*'")
    parser.add_argument("--only", nargs="+", choices=LIMITS, default=list(LIMITS), help="the checks to make")
    parser.add_argument("--size", type=int, default=64, help="of symbolic axes (default: 64)")
    parser.add_argument("--tracebacks", action="store_true", help="show where each failure comes from")
    args = parser.parse_args(arguments)
    paths = [path for path in sorted(args.folder.glob("*.onnx")) if any(fnmatch(path.stem, p) for p in args.patterns)]
    if not paths:
        parser.error(f"{args.folder} has no such ONNX files")
    width, passed = max(len(path.stem) for path in paths), 0
    print(" " * width, *(f"{check:>8}" for check in args.only))
    for path in paths:
        cells, failures = row(path, args.only, args)
        print(
            f"{path.stem:{width}}",
            *(f"{cell:>8}" for cell in cells),
            *(f"\n    {each}" for each in failures),
            flush=True,
        )
        passed += not failures
    print(f"{passed} of {len(paths)} files pass")
    return int(passed < len(paths))


if __name__ == "__main__":
    sys.exit(main())
