"""The build options of a training run, which `train` uses and `info` plans with."""

import argparse
from typing import Any

from pytiml._model.optimizers import AdamW
from pytiml._model.options import Level
from pytiml._model.schedules import OneCycle

from . import heads
from .shared import count, from_flags
from .sources import Source

DEFAULT_BATCH = 32
FROM_SCRATCH = AdamW(OneCycle(3e-3))
FINE_TUNING = AdamW(OneCycle(1e-3))  # for trained layers, which a higher rate would make forget
HEAD_ALONE = AdamW(OneCycle(1e-2))


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--freeze", action="store_true", help="train only the head")
    add("--unfreeze", action="append", default=[], metavar="GLOB", help="train only the head and these layers")
    add("--copies", type=count, metavar="N", help="layer copies that share each batch")


def for_training(source: Source, args: argparse.Namespace) -> dict[str, Any]:
    """The flags come first, then what the model says, and then the defaults."""
    options: dict[str, Any] = {"max_batch": DEFAULT_BATCH, "optimizer": FINE_TUNING if source.trained else FROM_SCRATCH}
    if source.trained and source.graph.has_int8 and len(heads.learners(source)) == 1:
        options["optimizer"] = HEAD_ALONE
    if args.freeze or args.unfreeze:
        if not source.trained:
            raise ValueError(f"{args.model} is untrained, so freezing it would keep random layers")
        options |= {} if args.unfreeze else {"optimizer": HEAD_ALONE}
        options |= {
            "level": Level.INFER,
            "levels": dict.fromkeys((heads.find(source).name, *args.unfreeze), Level.TRAIN),
        }
    options |= {name: source.options[name] for name in ("max_batch", "optimizer") if name in source.options}
    return options | from_flags(args)
