"""Time each layer of a model on this machine."""

import argparse

import numpy as np

from .._options import FOR_INFERENCE, Level
from . import sources
from .shared import add_memory_arguments, count, memory_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser)
    parser.add_argument("--train", action="store_true", help="time forward and backward, not a prediction")
    parser.add_argument("--batch-size", type=count, metavar="N", default=1)
    parser.add_argument("--threads", type=count, metavar="N")
    add_memory_arguments(parser)


def run(args: argparse.Namespace) -> int:
    options = FOR_INFERENCE | {"level": Level.TRAIN if args.train else Level.INFER} | memory_options(args)
    net = sources.open_source(args).build(**options, max_batch=args.batch_size, threads=args.threads)
    x = np.random.default_rng(0).random((args.batch_size, *net.input_shape), np.float32)
    target_shape = net._options.loss._target_shapes(net._engine.output_shapes[0])[0]
    print(f"batch {args.batch_size}, threads {net.plan.threads}, on {net._engine.arena.build.name}\n")
    print(net.profile(x, np.zeros((args.batch_size, *target_shape)) if args.train else None))
    return 0
