"""Train a model on a data set, and save it."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import _idx, datasets
from .._atomic import check_writable
from .._builds import default_threads
from .._errors import about, import_extra
from .._files import SavedNetwork
from .._network import CNN, load
from .._optimizers import AdamW, Optimizer
from .._ranks import Alone, Ranks
from .._recipe import read_recipe
from .._schedules import OneCycle, Schedule
from .._training import fit
from .shared import count, fitted, given, is_saved_network, spell_figures

DEFAULT_EPOCHS = 3
DEFAULT_OPTIONS: dict[str, Any] = {"max_batch": 64, "optimizer": AdamW(OneCycle(3e-3))}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a TOML description or a saved model")
    parser.add_argument("data", type=Path, metavar="DATA", help="a folder of IDX files; a test split validates")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT", required=True, help="the model file to write")
    parser.add_argument("--epochs", type=count, metavar="N", help=f"in all (default: MODEL's, or {DEFAULT_EPOCHS})")
    parser.add_argument("--batch-size", type=count, metavar="N", help="per rank (default: MODEL's, or 64)")
    parser.add_argument("--lr", type=float, help="the learning rate, or the peak of a schedule")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument("--threads", type=count, metavar="N", help="default: all the cores that may be used")
    parser.add_argument("--copies", type=count, metavar="N", help="layer copies that share each batch")
    parser.add_argument(
        "--checkpoint", type=Path, metavar="FILE", help="default: NAME.checkpoint.safetensors, beside OUT"
    )
    parser.add_argument("--resume", action="store_true", help="continue from the checkpoint, if there is one")
    parser.add_argument("--mpi", action="store_true", help="share each batch among the ranks that mpiexec started")


def run(args: argparse.Namespace) -> int:
    comm = _join_mpi(args) if args.mpi else None
    ranks = Ranks(comm) if comm else Alone()
    checkpoint = args.checkpoint or args.output.with_name(f"{args.output.stem}.checkpoint.safetensors")

    def say(line: str) -> None:
        if ranks.rank == 0:
            print(line, flush=True)

    with ranks.together():
        if ranks.rank == 0 and check_writable(args.output) == check_writable(checkpoint):
            raise ValueError(f"{checkpoint} cannot be both the model and the checkpoint")
        resumed = args.resume and checkpoint.exists()
        net, epochs, shuffle = _from_file(checkpoint, args) if resumed else _from_model(args)
        training = fitted(datasets.load(args.data), net, args.data)
        has_test = _idx.has_split(args.data, "test")
        validation = fitted(datasets.load(args.data, "test"), net, args.data) if has_test else None

    epochs = args.epochs or epochs or DEFAULT_EPOCHS
    if args.resume:
        say(
            f"resuming at step {net.step:,}"
            if net._engine.resumes
            else f"no checkpoint at {checkpoint}: starting afresh"
        )
    say(f"training on {len(training):,} images with {net.plan.threads} threads, in {net.plan.total_bytes:,} bytes")
    fit(
        net,
        training,
        epochs,
        validation=validation,
        shuffle=shuffle is not False,
        on_epoch=lambda got: say(f"epoch {got['epoch']}/{epochs}  {spell_figures(got)}  {got['seconds']:.1f} s"),
        checkpoint=checkpoint,
        comm=comm,
    )
    if ranks.rank == 0:
        net.save(args.output)
    say(f"saved {args.output}")
    return 0


def _join_mpi(args: argparse.Namespace) -> Any:
    mpi = import_extra("mpi4py.MPI", "mpi")
    neighbours = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED).Get_size()
    args.threads = args.threads or max(1, default_threads() // neighbours)
    return mpi.COMM_WORLD


def _from_model(args: argparse.Namespace) -> tuple[CNN, int | None, bool | None]:
    if is_saved_network(args.model):
        return _from_file(args.model, args)
    recipe = read_recipe(args.model)
    options = _with_flags(DEFAULT_OPTIONS | recipe.options, args)
    with about(args.model):
        return CNN(recipe.graph.layers, recipe.graph.input.public, **options), recipe.epochs, recipe.shuffle


def _from_file(path: Path, args: argparse.Namespace) -> tuple[CNN, int | None, bool | None]:
    with SavedNetwork(path) as saved:
        optimizer, run = saved.options.optimizer, saved.run
    options = _with_flags({"optimizer": optimizer} if optimizer else DEFAULT_OPTIONS, args)
    net = load(path, **options)
    net._engine.resumes &= args.resume
    return (net, run.epochs, run.shuffle) if run else (net, None, None)


def _with_flags(options: dict[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    flags = given(max_batch=args.batch_size, seed=args.seed, threads=args.threads, copies=args.copies)
    if args.lr is not None:
        with about("--lr"):
            flags["optimizer"] = _at_rate(options["optimizer"], args.lr)
    return options | flags


def _at_rate(optimizer: Optimizer, rate: float) -> Optimizer:
    schedule = optimizer.lr
    if not isinstance(schedule, Schedule):
        return replace(optimizer, lr=rate)
    return replace(optimizer, lr=replace(schedule, **{"peak" if isinstance(schedule, OneCycle) else "lr": rate}))
