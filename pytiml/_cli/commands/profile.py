"""Time each layer of a model on this machine."""

import argparse
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._api.reports import layer_times, profile
from pytiml._cli import flags, sources
from pytiml._cli.printing import print_json
from pytiml._jobs import heads
from pytiml._jobs.settings import DEFAULT_BATCH, freezing
from pytiml._model.options import AUTO, FOR_INFERENCE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser, untrained_too=True)
    shared = (*flags.OF_ANY_MODEL, *flags.FREEZING, *flags.RESOURCES)
    flags.add(
        parser, "--json", "--train", *shared, batch_size=f"default: 1, or for training MODEL's or {DEFAULT_BATCH}"
    )


def run(args: argparse.Namespace) -> int:
    trains = bool(args.train or args.freeze or args.unfreeze)
    net = _network(args, trains)
    graph, plan, random = net._graph, net.plan, np.random.default_rng(0)
    x = {name: random.random((plan.max_batch, *shape.public), np.float32) for name, shape in graph.inputs.items()}
    layers = layer_times(graph, net._timed(x, _blank_targets(net) if trains else None))
    if args.json:
        setting = {"max_batch": plan.max_batch, "threads": plan.threads, "isa": net._build.isa}
        setting["precision"] = net._options.precision or net._options.dtype
        print_json(setting | {"milliseconds": sum(each["milliseconds"] for each in layers), "layers": layers})
    else:
        print(f"batch {plan.max_batch}, threads {plan.threads}, on {net._build.title}", end="")
        print(f"{', in bfloat16' * net._options.is_narrow}\n\n{profile(layers)}")
    return 0


def _network(args: argparse.Namespace, trains: bool) -> CNN:
    source = sources.open_source(args)
    if not trains:
        return source.build(**FOR_INFERENCE | {"max_batch": 1} | flags.build_options(args))
    source = heads.in_float(source)
    options = FOR_INFERENCE | {"level": AUTO, "max_batch": source.options.get("max_batch", DEFAULT_BATCH)}
    options |= {name: source.options.get(name) for name in ("micro_batch", "memory_budget")}
    return source.build(
        **options | freezing(source, args.model, args.freeze, args.unfreeze) | flags.build_options(args)
    )


def _blank_targets(net: CNN) -> Any:
    """Zeros, or for a detector, rows that are not in use."""
    graph = net._graph
    targets = {
        output: np.full((net.plan.max_batch, *loss._target_shapes(graph.shapes[str(output)])[0]), -bool(loss._task))
        for loss, _, output in net._options.terms_of(graph)
    }
    y = tuple(targets.values()) or (np.zeros(net.plan.max_batch),)
    return y if y[1:] else y[0]
