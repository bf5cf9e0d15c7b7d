"""Train or fine-tune a model on a data set, and save it."""

import argparse
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytiml._api.network import CNN
from pytiml._api.reports import spell_measures
from pytiml._base.errors import about, import_extra
from pytiml._base.shape import ceil_div
from pytiml._cli import heads, pixels, resuming, settings, sources
from pytiml._cli.shared import (
    add_data_arguments,
    add_resource_arguments,
    check_outputs,
    check_replaceable,
    count,
    data_choices,
    file_path,
    given,
    spell_classes,
    spell_figures,
)
from pytiml._cli.sources import Source
from pytiml._data.account import describe, spell, spell_some
from pytiml._data.augment import Augment
from pytiml._data.dataset import Dataset, Pictures
from pytiml._data.sources import read_split, splits
from pytiml._files.figures import check_plot
from pytiml._files.models import is_onnx
from pytiml._machine.builds import default_threads
from pytiml._model.optimizers import Optimizer
from pytiml._model.schedules import OneCycle, Schedule
from pytiml._training.fitting import fit
from pytiml._training.ranks import Alone, Ranks

from . import curves

DEFAULT_EPOCHS = 3
FEW_UPDATES = 30  # too few for a schedule to warm up and settle
HELD_OUT_SHARE = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser, untrained_too=True)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="pictures by class, with a table or with masks; IDX, CIFAR or .npz")
    add_data_arguments(parser)
    add("-o", "--output", type=file_path, metavar="OUT", required=True, help="the model file to write")
    add("--epochs", type=count, metavar="N", help=f"in all (default: MODEL's, or {DEFAULT_EPOCHS})")
    add("--lr", type=float, help="the learning rate, or the peak of a schedule")
    settings.add_training_arguments(parser)
    pixels.add_arguments(parser)
    add("--flip", action="store_true", help="mirror half of the images")
    add("--shift", type=int, default=0, metavar="PIXELS", help="crop each image at a random offset up to this")
    add(
        "--validation",
        type=float,
        metavar="SHARE",
        help="of DATA to hold out (default: its own split, else 0.2 of pictures)",
    )
    add("--plot", type=file_path, metavar="OUT.png", help="draw the learning curves")
    add("--seed", type=int, metavar="N", help="of new weights, the order of images and all else that is random")
    add_resource_arguments(parser, f"MODEL's, or {settings.DEFAULT_BATCH}")
    add("--checkpoint", type=file_path, metavar="FILE", help="default: NAME.checkpoint.safetensors, beside OUT")
    add("--resume", action="store_true", help="continue from the checkpoint, if there is one")
    add("--mpi", action="store_true", help="train on the ranks that mpiexec started, each with --batch-size images")


def run(args: argparse.Namespace) -> int:
    augment = Augment(args.flip, args.shift) if args.flip or args.shift else None
    comm = _join_mpi(args) if args.mpi else None
    ranks = Ranks(comm) if comm else Alone()
    checkpoint = args.checkpoint or args.output.with_name(f"{args.output.stem}.checkpoint.safetensors")

    def say(line: str) -> None:
        if ranks.rank == 0:
            print(line, flush=True)

    with ranks.together():
        if ranks.rank == 0:
            _check_outputs(args, checkpoint)
        resumed = args.resume and checkpoint.exists()
        source = sources.saved(checkpoint) if resumed else sources.open_for_data(args)
        parts = _read_data(args)
        account = spell({split: describe(data) for split, data in parts.items()})
        if not args.resume:  # which starts by saying where it goes on
            say(account)
        seed = given(seed=args.seed).get("seed", source.options.get("seed", 0))
        training, validation = _hold_out(parts, args.validation, seed)
        del parts  # or its arrays would stay in memory beside their two shares
        had_int8_head = heads.is_in_int8(source)
        if resumed:
            resuming.check_same_run(source, training, args)
        else:
            source = heads.in_float(heads.without_old_task(source, training))
        preprocess = pixels.preprocess_of(source, args)
        with about(args.data):
            head = given(preprocess=preprocess) if resumed else heads.options_for(training, source, preprocess)
        if had_int8_head and not (args.freeze or args.unfreeze or "replace" in head):
            raise ValueError(
                f"{args.model} is in int8 up to its head, {heads.find(source).name}, so nothing would train: add "
                "--freeze to train the head in float, or quantize the float model with --keep for the last layers"
            )
        net = _build(source, args, head)
        if not args.resume:
            net._trainer.close_run()
        with about(args.data):
            training, validation = training.prepared_for(net), validation and validation.prepared_for(net)

    epochs = args.epochs or source.settings.get("epochs", DEFAULT_EPOCHS)
    if args.resume:
        say(f"resuming at step {net.step:,}" if net._trainer.resumes else f"no run in {checkpoint}: starting afresh")
        say(account)
    for name in head.get("replace", ()):
        say(f"{name} is a new head for {heads.classes_of(net._graph.nodes[name])} classes")
    updates = epochs * ceil_div(len(training), net.plan.max_batch * ranks.size)
    for line in (*_outline(net, training, validation), *_notes(source, updates)):
        say(line)
    try:
        history = fit(
            net,
            training,
            epochs,
            validation=validation,
            shuffle=source.settings.get("shuffle", True),
            augment=augment,
            on_epoch=lambda got: say(f"epoch {got['epoch']}/{epochs}  {spell_figures(got)}  {got['seconds']:.1f} s"),
            checkpoint=checkpoint,
            comm=comm,
        )
    except KeyboardInterrupt:
        if checkpoint.exists():
            say(f"to go on from {checkpoint}, run the same command with --resume")
        raise
    if ranks.rank == 0:
        net.save(args.output)
        if args.plot:
            curves.plot(history, args.plot)
    say(f"saved {args.output}")
    return 0


def _outline(net: CNN, training: Dataset, validation: Dataset | None) -> Iterator[str]:
    if training.classes:
        yield f"classes: {spell_classes(training.classes)}"
    held_out = f" and validating on {len(validation):,}" if validation else ""
    yield (
        f"training on {len(training):,} images{held_out}, "
        f"with {net.plan.threads} thread{'s' * (net.plan.threads > 1)} in {net.plan.total_bytes:,} bytes"
    )
    if net._options.is_narrow:
        yield "its maps are in bfloat16"
    if net._graph.has_int8:
        learning = {key.rpartition(".")[0]: None for key in net.get_params(trainable_only=True)}
        yield f"the layers in int8 are frozen, and these train: {spell_some(list(learning))}"
    if measures := spell_measures(net.plan):
        yield measures


def _notes(source: Source, updates: int) -> Iterator[str]:
    if updates < FEW_UPDATES:
        yield f"note: so few updates ({updates}) may teach it little; give more --epochs, or a smaller --batch-size"
    if source.note:
        yield f"note: {source.note}"


def _join_mpi(args: argparse.Namespace) -> Any:
    try:
        mpi = import_extra("mpi4py.MPI", "mpi")
    except RuntimeError:
        raise ImportError("mpi4py finds no MPI library; install your system's, or: pip install mpich") from None
    neighbours = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED).Get_size()
    args.threads = args.threads or max(1, default_threads() // neighbours)
    return mpi.COMM_WORLD


def _check_outputs(args: argparse.Namespace, checkpoint: Path) -> None:
    check_outputs((args.output, checkpoint, args.plot), [args.data, args.labels])
    check_replaceable(args.output)
    check_replaceable(checkpoint)
    if checkpoint.exists() and not args.resume:
        resuming.check_finished(checkpoint)
    if is_onnx(args.output):
        raise ValueError(f"{args.output}: train writes safetensors; `pytiml convert` makes ONNX of that")
    if args.plot:
        check_plot(args.plot)


def _read_data(args: argparse.Namespace) -> dict[str, Dataset]:
    """The training split, and the one to validate on, if DATA has one and no share is asked for."""
    present = splits(args.data, data_choices(args))
    own = [split for split in ("validation", "test") if split in present and args.validation is None]
    return {split: read_split(args.data, present, split) for split in ("train", *own[:1])}


def _hold_out(parts: dict[str, Dataset], share: float | None, seed: int) -> tuple[Dataset, Dataset | None]:
    training, *own = parts.values()
    if own:
        return training, own[0]
    if share is None and isinstance(training, Pictures) and len(training) * HELD_OUT_SHARE >= 1:
        with suppress(ValueError):  # its classes may have no picture to spare
            return training.split(HELD_OUT_SHARE, seed)
    with about("--validation"):
        return training.split(share, seed) if share else (training, None)


def _build(source: Source, args: argparse.Namespace, head: dict[str, Any]) -> CNN:
    options = settings.for_training(source, args)
    if args.lr is not None:
        with about("--lr"):
            options["optimizer"] = _at_rate(options["optimizer"], args.lr)
    return source.build(**options | head)


def _at_rate(optimizer: Optimizer, rate: float) -> Optimizer:
    schedule = optimizer.lr
    if not isinstance(schedule, Schedule):
        return replace(optimizer, lr=rate)
    return replace(optimizer, lr=replace(schedule, **{"peak" if isinstance(schedule, OneCycle) else "lr": rate}))
