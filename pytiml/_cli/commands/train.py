"""Train or fine-tune a model on a data set, and save it."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from pytiml._base.errors import import_extra
from pytiml._cli import curves, flags, values
from pytiml._cli.printing import print_json, progress
from pytiml._data.augment import Augment
from pytiml._files.figures import check_plot
from pytiml._jobs.choices import Choices
from pytiml._jobs.files import check_outputs
from pytiml._jobs.settings import DEFAULT_BATCH
from pytiml._jobs.training import Job
from pytiml._judging.reading import task_name
from pytiml._machine.builds import default_threads
from pytiml._training.policy import MONITORS
from pytiml._training.ranks import Alone, Ranks

OWN_FLAGS = ("run", "model", "data", "output", "json", "plot", "mpi")  # all others are choices of `train`


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser, untrained_too=True)
    add, count, switch = parser.add_argument, values.count, argparse.BooleanOptionalAction
    wording = "pictures with classes, values, masks or boxes; recordings; a table; or an .npz archive"
    add("data", type=Path, metavar="DATA", help=wording)
    flags.add(
        parser,
        *("--output", "--json", "--task", "--mask-values", *flags.OF_ANY_MODEL, *flags.DATA, *flags.FREEZING),
        *flags.RESOURCES,
        plot="of the learning curves",
        fit="default: MODEL's, or for a new job, one that sees all of it",
        bits="default: MODEL's or DATA's",
        rate="that it is converted to; default: MODEL's or DATA's",
        batch_size=f"default: MODEL's, or up to {DEFAULT_BATCH}, by the task",
    )

    add = parser.add_argument_group("how long it trains").add_argument
    add(
        "--epochs", type=count, metavar="N", help="the passes over DATA (default: MODEL's, or as many as the job needs)"
    )
    add("--patience", type=count, metavar="N", help="stop after so many epochs without a better one")
    add("--keep-best", action=switch, help="save the best epoch and not the last (default: if it stops by itself)")
    wording = f"the figure that says which epoch is best: {', '.join(MONITORS)} (default: val_loss, or the task's)"
    add("--monitor", choices=MONITORS, metavar="FIGURE", help=wording)
    wording = "how much of DATA to hold out and validate on (default: its own split, or else 0.2 of the files)"
    add("--validation", type=float, metavar="SHARE", help=wording)
    wording = "where the run is saved as it goes (default: NAME.checkpoint.safetensors, beside OUT)"
    add("--checkpoint", type=values.file_path, metavar="FILE", help=wording)
    add("--resume", action="store_true", help="continue from the checkpoint, if there is one")

    add = parser.add_argument_group("how it learns").add_argument
    by_pattern = partial(add, action="append", type=values.for_pattern, metavar="GLOB=X")
    add("--lr", type=float, metavar="RATE", help="the learning rate, or the peak of a schedule")
    by_pattern("--lr-scale", dest="lr_scales", help="multiply the rate of these layers or parameters; may be repeated")
    wording = "the decay of these layers or parameters, or without GLOB=, of all; may be repeated"
    by_pattern("--weight-decay", dest="weight_decays", help=wording)
    add("--warmup", type=int, metavar="N", help="the updates over which the rate rises from zero")
    wording = "what it minimises, such as focal or 'cross-entropy+0.5*dice' (default: MODEL's, or the task's)"
    add("--loss", type=values.loss, help=wording)
    add("--balance", action=switch, help="weigh the classes to count alike (default: if their sizes differ much)")
    add("--average", type=float, metavar="DECAY", help="keep a running average of the parameters, such as 0.99")
    add("--flip", action="store_true", help="mirror half of the images")
    add("--shift", type=int, default=0, metavar="PIXELS", help="crop each image at a random offset up to this")
    wording = f"change the images at random, by {', '.join(Augment._fields)} "
    wording += f"(without a value: {values.MILD}, a little of flip, rotate, scale, brightness and contrast)"
    add("--augment", type=values.augmentation, nargs="?", const=values.MILD, metavar="NAME=X,...", help=wording)
    wording = "how many of the good parts' patches a model of anomalies keeps, or what share of them"
    add("--coreset", type=float, metavar="N|SHARE", help=wording)
    add("--seed", type=int, metavar="N", help="settles new weights, the order of images and all else that is random")
    add("--mpi", action="store_true", help="train on the ranks that mpiexec started, each with --batch-size images")


def run(args: argparse.Namespace) -> int:
    comm = _join_mpi(args) if args.mpi else None
    ranks = Ranks(comm) if comm else Alone()
    with ranks.together():
        choices = {name: value for name, value in vars(args).items() if name not in OWN_FLAGS}
        if isinstance(args.augment, dict):
            choices["augment"] = Augment(**{"flip": False} | args.augment)
        chosen = Choices.of(args.model, args.data, args.output, choices | {"comm": comm, "log": progress(args.json)})
        if args.plot and ranks.rank == 0:
            check_outputs((args.output, chosen.checkpoint, args.plot), [args.data, args.labels])
            check_plot(args.plot)
    net, history = Job(chosen).run()
    if args.json and ranks.rank == 0:
        task = task_name(net.task, net._options.loss, net._scores.shape)
        print_json({"output": str(args.output), "task": task, "classes": net.classes, "history": history})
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
