"""Whole training runs of the examples, in pytiml and in PyTorch, from the same first parameters."""

import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import jobs
import numpy as np

import pytiml as tm
from pytiml._cli import main
from pytiml._files.recipe import read_recipe
from pytiml._jobs import settings

EXAMPLES = Path(__file__).parents[2] / "examples"
sys.path.insert(0, str(EXAMPLES))

Pair = tuple[np.ndarray, np.ndarray]


class Race(NamedTuple):
    net: tm.CNN
    training: Pair
    test: Pair
    epochs: int
    figure: str  # of `evaluate`
    command: str | None = None  # that does the same as `fit` would; it writes trained.safetensors


def fashion(data: Path, seed: int) -> Race:
    recipe = read_recipe(EXAMPLES / "fashion.toml")
    net = tm.CNN(recipe.graph.layers, recipe.graph.input.public, **recipe.options, seed=seed)
    training, test = (tm.datasets.load(data, split) for split in ("train", "test"))
    return Race(net, (training.x, training.y), (test.x, test.y), recipe.epochs, "accuracy")


def segmentation(data: Path, seed: int) -> Race:
    import common
    import segment

    training, test = common.splits(common.SAMPLE)
    scenes = segment.compose(training, segment.TRAINING_SCENES, 0), segment.compose(test, segment.TEST_SCENES, 1)
    return Race(segment.build(seed), *scenes, segment.EPOCHS, "mean_iou")


def fine_tuning(data: Path, seed: int) -> Race:
    """Five epochs of `pytiml train`. PyTorch gets its pictures decoded and resized already."""
    import export_pictures

    export_pictures.export(Path("clothes"))
    splits = [tm.datasets.load("clothes", split) for split in ("train", "test")]
    options = {
        "max_batch": settings.DEFAULT_BATCH,
        "optimizer": settings.FINE_TUNING.optimizer,
        "seed": seed,
        "classes": splits[0].classes,
    }
    net = tm.models.resnet18("timm/resnet18.a1_in1k", input_shape=(3, 96, 96), **options)
    training, test = (tuple(map(np.array, zip(*split.prepared_for(net), strict=True))) for split in splits)
    command = f"train resnet18 clothes -o trained.safetensors --size 96 --epochs 5 --fit crop --seed {seed}"
    return Race(net, training, test, 5, "accuracy", command)


RACES = {race.__name__: race for race in (fashion, segmentation, fine_tuning)}


def run(name: str, runtime: str, data: Path, seed: int) -> tuple[float, float]:
    """The seconds spent in training steps, and the figure reached on the test set."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        race = RACES[name](data, seed)
        if runtime == "pytiml in bfloat16":
            net = race.net.copy(share_params=False, precision="bfloat16")
            race = race._replace(net=net, command=race.command and f"{race.command} --precision bfloat16")
        seconds = _train_torch(race, seed) if runtime == "PyTorch" else _train_pytiml(race)
    return seconds, tm.evaluate(race.net, race.test)[race.figure]


def _train_pytiml(race: Race) -> float:
    if not race.command:
        start = time.perf_counter()
        tm.fit(race.net, race.training, race.epochs)
        return time.perf_counter() - start
    with contextlib.redirect_stdout(io.StringIO()):
        if main(race.command.split()):
            raise RuntimeError(f"failed: pytiml {race.command}")
    finished = tm.load("trained.checkpoint.safetensors")
    race.net.set_params(finished.get_params())
    return sum(figures["seconds"] for figures in tm.fit(finished, race.training, race.epochs))  # no epoch is left


def _train_torch(race: Race, seed: int) -> float:
    """Leaves the trained parameters in `race.net`, so that one piece of code judges both."""
    import torch

    torch.set_num_threads(race.net.plan.threads)
    torch.manual_seed(seed)
    model, batch, recipe = jobs.twin(race.net), race.net.plan.max_batch, race.net._options.optimizer
    x, y = (torch.from_numpy(array) for array in race.training)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=recipe.weight_decay, fused=True)
    steps = race.epochs * -(-len(x) // batch)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, recipe.lr.peak, steps, cycle_momentum=False)
    start = time.perf_counter()
    for _ in range(race.epochs):
        for rows in torch.randperm(len(x)).split(batch):
            images = x[rows].to(torch.float32, memory_format=torch.channels_last)
            jobs.twin_step(model, optimizer, images, y[rows].long())
            schedule.step()
    seconds = time.perf_counter() - start
    trained = model.parts.state_dict()
    race.net.set_params({key: trained[key].numpy() for key in race.net.get_params()})
    return seconds


ALL_CHANGES = tm.Augment(
    rotate=15, scale=0.2, crop=0.8, brightness=0.2, contrast=0.2, colour=0.2, noise=0.03, erase=0.5
)


def resnet_epochs(threads: int, images: int, epochs: int, is_frozen: bool, augment: tm.Augment | None) -> jobs.Call:
    """A call of `fit` for ResNet-18 with three classes, on bytes."""
    levels = {"level": tm.Level.INFER, "levels": {"head": tm.Level.TRAIN}} if is_frozen else {}
    options = {"max_batch": 16, "optimizer": tm.AdamW(1e-6), "threads": threads, "classes": list("abc")} | levels
    net, random = tm.models.resnet18(normalize=tm.Normalize(128, 64), **options), np.random.default_rng(0)
    data = random.integers(0, 256, (images, *net.input_shape), np.uint8), random.integers(3, size=images)
    return lambda: len(tm.fit(net, data, epochs, augment=augment)) / epochs
