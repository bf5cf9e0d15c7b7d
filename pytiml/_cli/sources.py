"""MODEL on the command line, as its flags make it."""

import argparse
from dataclasses import replace
from typing import Any

from pytiml._api.network import CNN
from pytiml._base.checks import given
from pytiml._jobs import settings, sources
from pytiml._jobs.sources import ModelSpec, Source
from pytiml._jobs.tasks import finished
from pytiml._model.options import FOR_INFERENCE

from .flags import build_options


def spec_of(args: argparse.Namespace) -> ModelSpec:
    return ModelSpec(args.model, args.size, args.mean, args.std, args.up_to)


def open_source(args: argparse.Namespace) -> Source:
    return sources.open_source(spec_of(args))


def open_for_data(args: argparse.Namespace) -> Source:
    return sources.open_for_data(spec_of(args))


def task_options(source: Source, args: argparse.Namespace) -> dict[str, Any]:
    """The build options that say what the model is for, and how it takes pictures."""
    options = finished.options_for(args.task, source)
    source = replace(source, options=source.options | options)
    preprocess = settings.preprocess_of(source, args.fit, args.bits, getattr(args, "mask_values", None))
    return options | given(preprocess=preprocess)


def for_inference(source: Source, args: argparse.Namespace, batch: int = 1, **options: Any) -> CNN:
    if not source.trained:
        raise ValueError(f"{args.model} has no trained parameters; `pytiml train` makes a model from it")
    return source.build(**FOR_INFERENCE | options | {"max_batch": batch} | build_options(args))


def for_task(source: Source, args: argparse.Namespace, batch: int = 1) -> CNN:
    return with_task_limits(for_inference(source, args, batch, **task_options(source, args)), args)


def with_task_limits(net: CNN, args: argparse.Namespace) -> CNN:
    net._remember(task=finished.with_limits(net, args.threshold, args.overlap))
    return net
