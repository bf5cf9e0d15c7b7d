"""Measures what int8 costs trained models in accuracy. Exits with 1 if it costs too much.

Two classifiers of Fashion-MNIST may lose half a point on its test set. On real pictures, the outputs of pretrained
networks must be as close to float as with the best of several settings of ONNX Runtime's quantiser. What does not
depend on `tm.quantize` is kept in --cache.
"""

import argparse
import contextlib
import io
import json
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import hub
import numpy as np
import onnx
import onnxruntime
import photos
from hub import Result
from onnxruntime import quantization
from PIL import ImageOps

import pytiml as tm

EXAMPLES = Path(__file__).parents[2] / "examples"
MAX_DROP = 0.005
PRETRAINED = {
    "resnet50": "timm/resnet50.a1_in1k",
    "mobilenet_v2": "timm/mobilenetv2_100.ra_in1k",
    "mobilenet_v3_large": "timm/mobilenetv3_large_100.ra_in1k",
    "mobilenet_v3_small": "timm/mobilenetv3_small_100.lamb_in1k",
    "efficientnet_b0": "timm/efficientnet_b0.ra_in1k",
    "convnext_atto": "timm/convnext_atto.d2_in1k",
}
PAGE = (320, 320)  # of the text detector's pictures

Method = quantization.CalibrationMethod
CALIBRATIONS = {
    "extremes": (Method.MinMax, {}),
    "averaged extremes": (Method.MinMax, {"CalibMovingAverage": True}),
    "entropy": (Method.Entropy, {}),
    **{f"percentile {each}": (Method.Percentile, {"CalibPercentile": each}) for each in (99.999, 99.99, 99.9)},
}
# The second leaves more in float than pytiml does, which is often closer.
OPERATORS = {"all operators": None, "products only": ["Conv", "ConvTranspose", "Gemm", "MatMul", "Relu", "Clip"]}
STRIDE = 4  # pictures whose maps the calibrator holds at once


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Path]:
    """So that an interrupted run leaves nothing in the cache."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        yield Path(scratch, path.name)
        Path(scratch, path.name).rename(path)


def remembered(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        with writing(path) as draft:
            draft.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


# Accuracy on labelled pictures


def trained(name: str, command: list[Any], args: argparse.Namespace) -> tm.CNN:
    if not (path := args.cache / f"{name}.safetensors").exists():
        with writing(path) as draft:
            words = ["train", *command, "-o", draft, "--threads", args.threads]
            subprocess.run([sys.executable, "-m", "pytiml", *map(str, words)], check=True, stdout=sys.stderr)
    return tm.load(path, threads=args.threads)


def accuracy_drop(name: str, net: tm.CNN, samples: Any, args: argparse.Namespace) -> Result:
    numbered = tm.datasets.load(args.data, "test")
    names = tomllib.loads((EXAMPLES / "fashion.toml").read_text())["classes"]  # a folder of pictures sorts them
    test = tm.datasets.Arrays(numbered.x, numbered.y, names)
    before = remembered(args.cache / f"{name}.json", lambda: tm.evaluate(net, test)["accuracy"])
    after = tm.evaluate(tm.quantize(net, samples, threads=args.threads), test)["accuracy"]
    return f"{before:.2%} in float and {after:.2%} in int8, of {len(test):,} pictures", before - after <= MAX_DROP


def fashion(name: str, args: argparse.Namespace) -> Result:
    net = trained(name, [EXAMPLES / "fashion.toml", args.data], args)
    return accuracy_drop(name, net, tm.datasets.load(args.data, "train"), args)


def fine_tuned(name: str, args: argparse.Namespace) -> Result:
    """The model of docs/guide/classes.md. Its own 500 test pictures are too few to show half a point."""
    if not (clothes := args.cache / "clothes").exists():
        with writing(clothes) as draft:
            subprocess.run([sys.executable, EXAMPLES / "export_pictures.py", draft], check=True)
    net = trained(name, ["resnet18", clothes, "--size", 96, "--epochs", 5], args)
    return accuracy_drop(name, net, tm.datasets.load(clothes, "train"), args)


# Distance from float, beside ONNX Runtime


class Subject(NamedTuple):
    net: tm.CNN
    onnx_file: Path
    samples: np.ndarray
    judged: np.ndarray
    agreement: Callable[[np.ndarray, np.ndarray], float]  # of the decisions that two outputs lead to


def same_class(ours: np.ndarray, exact: np.ndarray) -> float:
    return float(np.mean(ours.argmax(axis=1) == exact.argmax(axis=1)))


def same_text(ours: np.ndarray, exact: np.ndarray) -> float:
    def read(scores: np.ndarray) -> list[int]:
        best = scores.argmax(axis=1)
        return [each for each in best[np.diff(best, prepend=0) != 0] if each]  # greedy CTC

    return float(np.mean([read(a) == read(b) for a, b in zip(ours, exact, strict=True)]))


def same_region(ours: np.ndarray, exact: np.ndarray) -> float:
    return float(((ours > 0.3) & (exact > 0.3)).sum() / ((ours > 0.3) | (exact > 0.3)).sum())


def classifier(name: str, args: argparse.Namespace) -> Subject:
    net = tm.models.pretrained(PRETRAINED[name], threads=args.threads)
    if not (path := args.cache / f"{name}.onnx").exists():
        with writing(path) as draft:
            tm.to_onnx(net, draft)
    halves = zip(photos.dealt(args.cache / "photos", photos.SCENES), (2, 4), strict=True)
    samples, judged = (np.concatenate([net.prepare(view) for view in photos.views(*half)]) for half in halves)
    return Subject(net, path, samples.astype(np.float32), judged.astype(np.float32), same_class)


def paddleocr(name: str, args: argparse.Namespace) -> Subject:
    if not (folder := args.cache / "paddleocr").exists():
        with writing(folder) as draft:
            hub.fetch_ocr(draft)
    detector = tm.from_onnx(folder / "paddleocr_det.onnx", max_input_shape=(3, 960, 960), threads=args.threads)

    def inputs(pictures: photos.Pictures) -> np.ndarray:
        if name == "paddleocr_det":
            return np.concatenate([hub.pixels(ImageOps.fit(view, PAGE)) for view in photos.views(pictures, 4)])
        lines = list(photos.lines(pictures, detector))
        if name == "paddleocr_cls":
            return np.stack([photos.padded(line.rotate(turn), 192) for line in lines for turn in (0, 180)])
        return np.stack([photos.padded(line, 320) for line in lines])

    samples, judged = map(inputs, photos.dealt(args.cache / "photos", photos.TEXTS))
    net = tm.from_onnx(path := folder / f"{name}.onnx", input_shape=samples.shape[1:], threads=args.threads)
    agreement = {"paddleocr_det": same_region, "paddleocr_cls": same_class, "paddleocr_rec": same_text}[name]
    return Subject(net, path, samples[: len(samples) // STRIDE * STRIDE], judged, agreement)


class Feed(quantization.CalibrationDataReader):
    def __init__(self, port: str, samples: np.ndarray) -> None:
        self.feeds = [{port: x[None]} for x in samples]
        self.set_range(0, len(samples))

    def __len__(self) -> int:
        return len(self.feeds)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.remaining = iter(self.feeds[start_index:end_index])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.remaining, None)


def fold(source: Path, target: Path) -> onnx.GraphProto:
    """Folds constants and batch norms in a session, since `quant_pre_process` fails to for PaddleOCR's files."""
    model, options = onnx.load(source), onnxruntime.SessionOptions()
    if model.opset_import[0].version < 13:  # which has no scales per channel
        model = onnx.version_converter.convert_version(model, 13)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(target), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    quantization.quant_pre_process(target, target, skip_optimization=True, skip_symbolic_shape=True)
    return onnx.load(target).graph


def peer_outputs(subject: Subject, threads: int) -> Iterator[tuple[str, np.ndarray]]:
    """For each setting of ONNX Runtime's quantiser. All have a scale per channel, and folded batch norms."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.x64quantprecision", "1")  # or else its sums saturate on AVX2
    with tempfile.TemporaryDirectory() as scratch:
        folded, small = Path(scratch, "folded.onnx"), Path(scratch, "small.onnx")
        graph = fold(subject.onnx_file, folded)
        port = graph.input[0].name
        scaling = [node.name for node in takewhile(lambda node: node.op_type != "Conv", graph.node)]
        for index, (calibration, (method, extra)) in enumerate(CALIBRATIONS.items()):
            for operators, op_types in OPERATORS.items():
                with contextlib.redirect_stdout(io.StringIO()):
                    quantization.quantize_static(
                        folded,
                        small,
                        Feed(port, subject.samples),
                        op_types_to_quantize=op_types,
                        nodes_to_exclude=scaling,
                        per_channel=True,
                        activation_type=quantization.QuantType.QUInt8,
                        calibrate_method=method,
                        extra_options={"CalibStridedMinMax": STRIDE, **extra},
                        calibration_cache_path=Path(scratch, f"ranges{index}.json"),
                    )
                session = onnxruntime.InferenceSession(small, options)
                outputs = [session.run(None, {port: x[None]})[0] for x in subject.judged]
                yield f"{calibration}, {operators}", np.concatenate(outputs)


def beside_peer(prepare: Callable[[str, argparse.Namespace], Subject], name: str, args: argparse.Namespace) -> Result:
    subject = prepare(name, args)
    exact = subject.net.predict(subject.judged)

    def figures(outputs: np.ndarray) -> tuple[float, float]:
        return float(np.linalg.norm(outputs - exact) / np.linalg.norm(exact)), subject.agreement(outputs, exact)

    peers = remembered(
        args.cache / f"{name}-onnxruntime-{onnxruntime.__version__}.json",
        lambda: {setting: figures(outputs) for setting, outputs in peer_outputs(subject, args.threads)},
    )
    setting = min(peers, key=peers.get)
    peer_error, peer_agreement = peers[setting][0], max(agreement for _, agreement in peers.values())
    error, agreement = figures(tm.quantize(subject.net, subject.samples, threads=args.threads).predict(subject.judged))
    return (
        f"error {error:.3f} and agreement {agreement:.1%}; ONNX Runtime {peer_error:.3f} ({setting}) and "
        f"{peer_agreement:.1%}; {len(subject.samples)} samples, {len(exact)} judged"
    ), error <= peer_error


CHECKS = {
    "fashion": fashion,
    "fine_tuned_resnet18": fine_tuned,
    **{f"paddleocr_{role}": partial(beside_peer, paddleocr) for role in hub.OCR_FILES},
    **dict.fromkeys(PRETRAINED, partial(beside_peer, classifier)),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"of these names: {', '.join(CHECKS)}")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="all of Fashion-MNIST")
    parser.add_argument("--cache", type=Path, default=EXAMPLES.parent / "build/int8-accuracy")
    parser.add_argument("--threads", type=int, default=2)
    args, failures = parser.parse_args(), 0
    if not (names := [name for name in CHECKS if any(fnmatch(name, each) for each in args.patterns)]):
        parser.error(f"no such check: choose from {', '.join(CHECKS)}")
    if {"fashion", "fine_tuned_resnet18"} & {*names} and not args.data.is_dir():
        parser.error(f"{args.data} is missing: install Debian's dataset-fashion-mnist, or give --data")
    args.cache.mkdir(parents=True, exist_ok=True)
    for name in names:
        line, is_right = CHECKS[name](name, args)
        print(f"{name}: {line}{' FAILS' * (not is_right)}", flush=True)
        failures += not is_right
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
