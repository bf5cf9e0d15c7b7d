"""Make a model compute in int8, and show what that gains and costs."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np

import pytiml as tm
from pytiml._api.network import CNN
from pytiml._base.errors import about, import_extra
from pytiml._base.tables import table
from pytiml._cli import flags, sources, values
from pytiml._cli.printing import print_json, print_notes, progress
from pytiml._data.dataset import Dataset
from pytiml._files.models import is_onnx
from pytiml._jobs.files import check_outputs, check_replaceable
from pytiml._judging.reading import SPLITS
from pytiml._layers.int8.roles import Role, role_of
from pytiml._quantization import reading

from .evaluate import DEFAULT_BATCH

TIMED_SECONDS, LEAST_RUNS = 0.1, 3  # for each model in each round
ROUNDS = 3
LARGE_DROP = 0.1
ROWS = {  # the title and the format of each figure
    "param_bytes": ("bytes of parameters", ","),
    "total_bytes": ("bytes in all, for one image", ","),
    "milliseconds": ("ms for one image", ".3f"),
    "loss": ("loss", ".4f"),
    "accuracy": ("accuracy", ".2%"),
    "mean_iou": ("mean IoU", ".2%"),
    "auroc": ("AUROC", ".2%"),
    "pixel_auroc": ("AUROC of pixels", ".2%"),
    "map50": ("mAP at 0.5", ".2%"),
    "map": ("mAP", ".2%"),
    "mae": ("mean absolute error", ".4g"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    wording = "typical inputs: a data set as for train, or without labels, pictures, recordings or an .npy array"
    add("data", type=Path, metavar="DATA", help=wording)
    add("--keep", action="append", default=[], metavar="GLOB", help="leave these layers in float; may be repeated")
    wording = "leave the worst layers in float until accuracy falls by no more than this, such as 0.5%%"
    add("--max-drop", type=values.share, metavar="SHARE", help=wording)
    wording = "how many layers to show, the worst first (default: %(default)s)"
    add("--worst", type=values.count, metavar="N", default=5, help=wording)
    flags.add(
        parser,
        *("--json", "--threads", *flags.OF_ANY_MODEL, *flags.TASK, *flags.PIXELS, *flags.DATA, "--mask-values"),
        output="ONNX if it ends in .onnx",
        split="for the samples; default: train, or with --max-drop, images that were held out",
    )


def run(args: argparse.Namespace) -> int:
    check_outputs([args.output], [Path(args.model), args.data, args.labels])
    check_replaceable(args.output)
    if is_onnx(args.output):
        import_extra("onnx", "onnx")
    source = sources.open_source(args)
    products = [node for node in source.graph.nodes.values() if role_of(node) is Role.PRODUCT]
    if source.graph.has_int8 and all("weight_scale" in node.uses for node in products):
        raise ValueError(f"{args.model} is in int8 already; start from its float model")
    net = sources.for_task(source, args)
    print_notes(source.note, _note_on_drop(args.max_drop))

    say = progress(args.json)
    wanted = [reading.calibration_splits(args.split, args.max_drop), SPLITS]
    given, judged = reading.read(net, args.data, wanted, flags.data_choices(args), say, print_notes)
    say(f"quantizing on samples from {given}")
    small = tm.quantize(net, given.data, keep=args.keep, max_drop=args.max_drop, threads=net.plan.threads)
    report = tm.quantization_report(net, small, judged.data)
    with about(args.data):
        figures = {"float": _figures(net, judged), "int8": _figures(small, judged)}
    figures["float"]["milliseconds"], figures["int8"]["milliseconds"] = _milliseconds(net, small)
    tm.to_onnx(small, args.output) if is_onnx(args.output) else small.save(args.output)

    if args.json:
        layers = [
            {key: getattr(each, key) for key in ("name", "kind", "error", "accumulated")} for each in report.layers
        ]
        findings = {key: getattr(report, key) for key in ("output_error", "agreement", "in_float", "equalized")}
        setting = {"output": str(args.output), "images": len(judged.data), "threads": net.plan.threads}
        print_json(setting | figures | findings | {"layers": layers})
    else:
        print(f"\n{report.table(args.worst)}\n\n{_comparison(*figures.values())}\n")
        print(f"measured on {judged}, with {net.plan.threads} thread{'s' * (net.plan.threads > 1)}")
    say(f"saved {args.output} ({args.output.stat().st_size:,} bytes)")
    return 0


def _note_on_drop(share: float | None) -> str | None:
    is_large = share is not None and share >= LARGE_DROP
    return f"--max-drop allows {share:.0%}; for {share:g} points, write {share:g}%" if is_large else None


def _figures(net: CNN, part: reading.Part) -> dict[str, Any]:
    figures = {"param_bytes": net.plan.param_bytes, "total_bytes": net.plan.total_bytes}
    if isinstance(part.data, Dataset):
        figures |= tm.evaluate(net.copy(share_params=True, max_batch=DEFAULT_BATCH), part.data)
    return {name: value for name, value in figures.items() if name in ROWS}


def _milliseconds(*nets: CNN) -> list[float]:
    """The median of each. They take turns, so that whatever else the machine does slows them alike."""
    x = np.random.default_rng(0).random((1, *nets[0]._graph.input.public), np.float32)
    seconds: dict[CNN, list[float]] = {net: [] for net in nets}
    for net in nets * ROUNDS:
        taken: list[float] = []
        end = time.perf_counter() + TIMED_SECONDS
        while (start := time.perf_counter()) < end or len(taken) < LEAST_RUNS:
            net.predict(x)
            taken.append(time.perf_counter() - start)
        seconds[net] += taken
    return [1e3 * float(np.median(each)) for each in seconds.values()]


def _comparison(before: dict[str, Any], after: dict[str, Any]) -> str:
    rows = []
    for name, (title, form) in ROWS.items():
        if name in before:
            old, new = before[name], after[name]
            change = f"{100 * (new - old):+.2f} points" if "%" in form else f"{new / old:.2f}×" if old else ""
            rows.append((title, f"{old:{form}}".rjust(13), f"{new:{form}}".rjust(13), change))
    return table(("", "float".rjust(13), "int8".rjust(13), "change"), rows)
