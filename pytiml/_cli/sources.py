"""MODEL on the command line, and the flags that go with it."""

import argparse
from typing import Any

from pytiml._api.network import CNN
from pytiml._data.sources import TASKS
from pytiml._jobs import sources
from pytiml._jobs.predicting import with_limits
from pytiml._jobs.sources import ModelSpec, Source
from pytiml._jobs.tasks import choosing
from pytiml._model.options import FOR_INFERENCE
from pytiml._zoo.architectures import ARCHITECTURES

from .shared import count, from_flags

TRAINED = "a saved model, an ONNX file, pretrained weights or their hub name"


def add_arguments(parser: argparse.ArgumentParser, untrained_too: bool = False) -> None:
    names = ", ".join(name for name, each in ARCHITECTURES.items() if untrained_too or each.hub_weights)
    parser.add_argument("model", metavar="MODEL", help=f"{TRAINED}{', a TOML file' * untrained_too}, or one of {names}")
    wording = "import an ONNX file only as far as these tensors, which become its outputs"
    parser.add_argument("--up-to", type=lambda names: names.split(","), metavar="NAME,...", help=wording)
    group = parser.add_argument_group("the model's input")
    group.add_argument(
        "--size", type=_size, metavar="N|HxW", help="another image size than the model's own, or a signal's length"
    )
    for name, example in (("mean", "0.485,0.456,0.406"), ("std", "0.229,0.224,0.225")):
        wording = f"for ONNX that expects (pixels / 255 - mean) / std, such as {example}"
        group.add_argument(f"--{name}", type=_numbers, metavar="R,G,B", help=wording)


def add_task_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--task", choices=TASKS, help="what MODEL is for, if its file does not say")
    add("--threshold", type=float, metavar="SCORE", help="above which a part is anomalous, or a box counts")
    add("--overlap", type=float, metavar="IOU", help="above which the worse of two boxes goes")


def spec_of(args: argparse.Namespace) -> ModelSpec:
    return ModelSpec(args.model, args.size, args.mean, args.std, args.up_to)


def open_source(args: argparse.Namespace) -> Source:
    return sources.open_source(spec_of(args))


def open_for_data(args: argparse.Namespace) -> Source:
    return sources.open_for_data(spec_of(args))


def for_inference(source: Source, args: argparse.Namespace, batch: int = 1, **options: Any) -> CNN:
    if not source.trained:
        raise ValueError(f"{args.model} has no trained parameters; `pytiml train` makes a model from it")
    return source.build(**FOR_INFERENCE | options | {"max_batch": batch} | from_flags(args))


def for_task(source: Source, args: argparse.Namespace, batch: int = 1, **options: Any) -> CNN:
    net = for_inference(source, args, batch, **options | choosing.options_for(args.task, source))
    return with_task_limits(net, args)


def with_task_limits(net: CNN, args: argparse.Namespace) -> CNN:
    net._remember(task=with_limits(net, args.threshold, args.overlap))
    return net


def _size(text: str) -> tuple[int, int]:
    rows, _, cols = text.lower().replace("×", "x").partition("x")
    return count(rows), count(cols or rows)


def _numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers with commas between them, got {text!r}") from None
