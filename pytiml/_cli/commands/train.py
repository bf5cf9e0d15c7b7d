"""Train or fine-tune a model on a data set, and save it."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from pytiml._base.errors import import_extra
from pytiml._cli import curves, pixels, sources, values
from pytiml._cli.shared import add_data_arguments, add_freezing_arguments, add_resource_arguments, count, file_path
from pytiml._data.augment import Augment
from pytiml._data.sources import TASKS
from pytiml._files.figures import check_plot
from pytiml._jobs.choices import Choices
from pytiml._jobs.files import check_outputs
from pytiml._jobs.settings import DEFAULT_BATCH
from pytiml._jobs.training import Job
from pytiml._machine.builds import default_threads
from pytiml._training.policy import MONITORS
from pytiml._training.ranks import Alone, Ranks

OWN_FLAGS = ("run", "model", "data", "output", "plot", "mpi")  # all others are choices of `train`


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser, untrained_too=True)
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add(
        "data",
        type=Path,
        metavar="DATA",
        help="pictures with classes, values, masks or boxes; recordings; a table or .npz",
    )
    add("--task", choices=TASKS, help="the job, where DATA does not settle it")
    add_data_arguments(parser)
    add("-o", "--output", type=file_path, metavar="OUT", required=True, help="the model file to write")
    add_freezing_arguments(parser)
    pixels.add_arguments(parser)
    add("--rate", type=count, metavar="HZ", help="that sound is converted to (default: MODEL's or DATA's)")
    add("--coreset", type=float, metavar="N|SHARE", help="of the good parts' patches to keep, for anomalies")
    add("--plot", type=file_path, metavar="OUT.png", help="draw the learning curves")
    add("--seed", type=int, metavar="N", help="of new weights, the order of images and all else that is random")
    add_resource_arguments(parser, f"MODEL's, or {DEFAULT_BATCH}")
    add("--checkpoint", type=file_path, metavar="FILE", help="default: NAME.checkpoint.safetensors, beside OUT")
    add("--resume", action="store_true", help="continue from the checkpoint, if there is one")
    add("--mpi", action="store_true", help="train on the ranks that mpiexec started, each with --batch-size images")

    add = parser.add_argument_group("how long it trains").add_argument
    add("--epochs", type=count, metavar="N", help="in all (default: MODEL's, or until it stops improving)")
    add("--patience", type=count, metavar="N", help="stop after so many epochs without a better one")
    add("--keep-best", action=switch, help="save the best epoch and not the last (default: if it stops by itself)")
    add("--monitor", choices=MONITORS, metavar="FIGURE", help="that says which is best (default: val_loss)")
    wording = "of DATA to hold out (default: its own split, else 0.2 of pictures)"
    add("--validation", type=float, metavar="SHARE", help=wording)

    add = parser.add_argument_group("how it learns").add_argument
    by_pattern = partial(add, action="append", type=values.for_pattern, metavar="GLOB=X")
    add("--lr", type=float, help="the learning rate, or the peak of a schedule")
    by_pattern("--lr-scale", dest="lr_scales", help="multiply the rate of these layers or parameters; may be repeated")
    by_pattern("--weight-decay", dest="weight_decays", help="of these layers or parameters, or of all; may be repeated")
    add("--warmup", type=int, metavar="N", help="updates over which the rate rises from zero")
    add("--loss", type=values.loss, help="such as focal, or 'cross-entropy+0.5*dice' (default: MODEL's)")
    add("--balance", action=switch, help="weigh the classes to count alike (default: if their sizes differ much)")
    add("--average", type=float, metavar="DECAY", help="keep a running average of the parameters, such as 0.99")
    add("--flip", action="store_true", help="mirror half of the images")
    add("--shift", type=int, default=0, metavar="PIXELS", help="crop each image at a random offset up to this")
    wording = f"random changes, of {', '.join(Augment._fields)} (alone: {values.MILD})"
    add("--augment", type=values.augmentation, nargs="?", const=values.MILD, metavar="NAME=X,...", help=wording)


def run(args: argparse.Namespace) -> int:
    comm = _join_mpi(args) if args.mpi else None
    ranks = Ranks(comm) if comm else Alone()
    with ranks.together():
        choices = {name: value for name, value in vars(args).items() if name not in OWN_FLAGS}
        choices |= {"augment": Augment(**{"flip": False} | args.augment) if args.augment else None}
        chosen = Choices.of(
            args.model, args.data, args.output, choices | {"comm": comm, "log": partial(print, flush=True)}
        )
        if args.plot and ranks.rank == 0:
            check_outputs((args.output, chosen.checkpoint, args.plot), [args.data, args.labels])
            check_plot(args.plot)
    _, history = Job(chosen).run()
    if args.plot and ranks.rank == 0 and history:
        curves.plot(history, args.plot)
    return 0


def _join_mpi(args: argparse.Namespace) -> Any:
    try:
        mpi = import_extra("mpi4py.MPI", "mpi")
    except RuntimeError:
        raise ImportError("mpi4py finds no MPI library; install your system's, or: pip install mpich") from None
    neighbours = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED).Get_size()
    args.threads = args.threads or max(1, default_threads() // neighbours)
    return mpi.COMM_WORLD
