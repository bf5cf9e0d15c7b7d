"""Time each layer of a model on this machine."""

import argparse

import numpy as np

from pytiml._cli import sources
from pytiml._cli.shared import add_resource_arguments, from_flags
from pytiml._jobs import heads
from pytiml._jobs.settings import DEFAULT_BATCH
from pytiml._model.options import AUTO, FOR_INFERENCE, Level


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser, untrained_too=True)
    parser.add_argument("--train", action="store_true", help="time forward and backward, not a prediction")
    add_resource_arguments(parser, f"1, or with --train MODEL's or {DEFAULT_BATCH}")


def run(args: argparse.Namespace) -> int:
    source = sources.open_source(args)
    source = heads.in_float(source) if args.train else source
    batch = args.batch_size or (source.options.get("max_batch", DEFAULT_BATCH) if args.train else 1)
    options = FOR_INFERENCE | {"level": AUTO if args.train else Level.INFER, "max_batch": batch}
    if args.train:
        options |= {name: source.options.get(name) for name in ("micro_batch", "memory_budget")}
    net = source.build(**options | from_flags(args))
    random = np.random.default_rng(0)
    x = {name: random.random((batch, *shape.public), np.float32) for name, shape in net._graph.inputs.items()}
    terms = net._options.terms_of(net._graph)
    shapes = {output: loss._target_shapes(net._graph.shapes[str(output)])[0] for loss, _, output in terms}
    y = tuple(np.zeros((batch, *shape)) for shape in shapes.values() or [()])
    print(
        f"batch {batch}, threads {net.plan.threads}, on {net._build.title}{', in bfloat16' * net._options.is_narrow}\n"
    )
    print(net.profile(x, (y if y[1:] else y[0]) if args.train else None))
    return 0
