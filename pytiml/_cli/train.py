"""Train or fine-tune a model on a data set, and save it."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import datasets
from .._builds import default_threads
from .._data.augment import Augment
from .._data.dataset import Dataset, Pictures
from .._data.sources import splits
from .._errors import about, import_extra
from .._figures import check_plot
from .._files import SavedNetwork
from .._network import CNN
from .._optimizers import AdamW, Optimizer
from .._options import Level
from .._ranks import Alone, Ranks
from .._reports import spell_measures
from .._schedules import OneCycle, Schedule
from .._training import fit
from . import curves, heads, sources
from .shared import (
    add_memory_arguments,
    check_outputs,
    check_replaceable,
    count,
    given,
    memory_options,
    spell_classes,
    spell_figures,
)
from .sources import Source

DEFAULT_EPOCHS = 3
DEFAULT_OPTIONS: dict[str, Any] = {"max_batch": 32, "optimizer": AdamW(OneCycle(3e-3))}
FINE_TUNING = AdamW(OneCycle(1e-3))  # for trained layers, which a higher rate would make forget
HEAD_ALONE = AdamW(OneCycle(1e-2))
HELD_OUT_SHARE = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a folder of pictures per class, images and masks, IDX, CIFAR or .npz")
    add("-o", "--output", type=Path, metavar="OUT", required=True, help="the model file to write")
    add("--epochs", type=count, metavar="N", help=f"in all (default: MODEL's, or {DEFAULT_EPOCHS})")
    add("--batch-size", type=count, metavar="N", help=f"per rank (default: MODEL's, or {DEFAULT_OPTIONS['max_batch']})")
    add("--lr", type=float, help="the learning rate, or the peak of a schedule")
    add("--freeze", action="store_true", help="train only the head")
    add("--unfreeze", action="append", default=[], metavar="GLOB", help="train only the head and these layers")
    add("--flip", action="store_true", help="mirror half of the images")
    add("--shift", type=count, default=0, metavar="PIXELS", help="crop each image at a random offset up to this")
    add(
        "--validation",
        type=float,
        metavar="SHARE",
        help="of DATA to hold out (default: its own split, else 0.2 of pictures)",
    )
    add("--plot", type=Path, metavar="OUT.png", help="draw the learning curves")
    add("--seed", type=int, metavar="N")
    add("--threads", type=count, metavar="N", help="default: all the cores that may be used")
    add("--copies", type=count, metavar="N", help="layer copies that share each batch")
    add_memory_arguments(parser)
    add("--checkpoint", type=Path, metavar="FILE", help="default: NAME.checkpoint.safetensors, beside OUT")
    add("--resume", action="store_true", help="continue from the checkpoint, if there is one")
    add("--mpi", action="store_true", help="share each batch among the ranks that mpiexec started")


def run(args: argparse.Namespace) -> int:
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
        source = sources.saved(checkpoint) if resumed else sources.open_source(args)
        training, validation = _read_data(args, seed=given(seed=args.seed).get("seed", source.options.get("seed", 0)))
        heads.note_black_and_white(training, validation)
        head = {} if resumed else heads.options_for(training, source)
        net = _build(source, args, head)
        if resumed:
            _check_same_run(net, training, args)
        net._engine.resumes &= args.resume
        with about(args.data):
            training, validation = training.prepared_for(net), validation and validation.prepared_for(net)

    epochs = args.epochs or source.settings.get("epochs", DEFAULT_EPOCHS)
    if args.resume:
        say(
            f"resuming at step {net.step:,}"
            if net._engine.resumes
            else f"no checkpoint at {checkpoint}: starting afresh"
        )
    for name in head.get("replace", ()):
        say(f"{name} is a new head for {net[name].shape[0]} classes")
    if training.classes:
        say(f"classes: {spell_classes(training.classes)}")
    held_out = f" and validating on {len(validation):,}" if validation else ""
    say(
        f"training on {len(training):,} images{held_out}, "
        f"with {net.plan.threads} threads in {net.plan.total_bytes:,} bytes"
    )
    if measures := spell_measures(net.plan):
        say(measures)
    history = fit(
        net,
        training,
        epochs,
        validation=validation,
        shuffle=source.settings.get("shuffle", True),
        augment=Augment(args.flip, args.shift) if args.flip or args.shift else None,
        on_epoch=lambda got: say(f"epoch {got['epoch']}/{epochs}  {spell_figures(got)}  {got['seconds']:.1f} s"),
        checkpoint=checkpoint,
        comm=comm,
    )
    if ranks.rank == 0:
        net.save(args.output)
        if args.plot:
            curves.plot(history, args.plot)
    say(f"saved {args.output}")
    return 0


def _join_mpi(args: argparse.Namespace) -> Any:
    mpi = import_extra("mpi4py.MPI", "mpi")
    neighbours = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED).Get_size()
    args.threads = args.threads or max(1, default_threads() // neighbours)
    return mpi.COMM_WORLD


def _check_outputs(args: argparse.Namespace, checkpoint: Path) -> None:
    check_outputs((args.output, checkpoint, args.plot), [args.data])
    check_replaceable(args.output)
    check_replaceable(checkpoint)
    if checkpoint.exists() and not args.resume:
        with SavedNetwork(checkpoint) as saved:
            if saved.run and len(saved.run.history) < saved.run.epochs:
                raise ValueError(f"{checkpoint} holds an unfinished run: add --resume to go on with it, or delete it")
    if args.output.suffix.lower() == ".onnx":
        raise ValueError(f"{args.output}: train writes safetensors; `pytiml convert` makes ONNX of that")
    if args.plot:
        check_plot(args.plot)


def _check_same_run(net: CNN, training: Dataset, args: argparse.Namespace) -> None:
    """Whether the checkpoint that `net` came from fits the command line, as far as that is cheap to tell."""
    run = net._engine.run
    if run and run.samples != len(training):
        raise ValueError(f"the checkpoint's run has {run.samples:,} images, but {args.data} gives {len(training):,}")
    if Path(args.model).suffix.lower() == ".toml":
        source = sources.open_source(args)
        described, _ = source.graph.varied(None, heads.options_for(training, source).get("replace"))
        if described.layers != net.layers:
            raise ValueError(f"the checkpoint holds another network than {args.model}; delete it to start afresh")


def _read_data(args: argparse.Namespace, seed: int) -> tuple[Dataset, Dataset | None]:
    training, present = datasets.load(args.data), splits(args.data)
    own = present.get("validation") or present.get("test")
    if args.validation is None and own:
        return training, own()
    share = args.validation
    if share is None and isinstance(training, Pictures) and len(training) * HELD_OUT_SHARE >= 1:
        share = HELD_OUT_SHARE
    with about("--validation"):
        return training.split(share, seed) if share else (training, None)


def _build(source: Source, args: argparse.Namespace, head: dict[str, Any]) -> CNN:
    options = DEFAULT_OPTIONS | ({"optimizer": FINE_TUNING} if source.trained else {})
    if args.freeze or args.unfreeze:
        if not source.trained:
            raise ValueError(f"{args.model} is untrained, so freezing it would keep random layers")
        options |= {} if args.unfreeze else {"optimizer": HEAD_ALONE}
        head = head | {
            "level": Level.INFER,
            "levels": dict.fromkeys((heads.find(source).name, *args.unfreeze), Level.TRAIN),
        }
    options |= {name: source.options[name] for name in DEFAULT_OPTIONS if name in source.options}
    options |= given(max_batch=args.batch_size, seed=args.seed, threads=args.threads, copies=args.copies)
    options |= memory_options(args)
    if args.lr is not None:
        with about("--lr"):
            options["optimizer"] = _at_rate(options["optimizer"], args.lr)
    return source.build(**options | head)


def _at_rate(optimizer: Optimizer, rate: float) -> Optimizer:
    schedule = optimizer.lr
    if not isinstance(schedule, Schedule):
        return replace(optimizer, lr=rate)
    return replace(optimizer, lr=replace(schedule, **{"peak" if isinstance(schedule, OneCycle) else "lr": rate}))
