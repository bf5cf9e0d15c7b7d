"""Whole training runs of the examples, in pytiml and in PyTorch, from the same first parameters."""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import jobs
import numpy as np

import pytiml as tm
from pytiml._recipe import read_recipe

EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.insert(0, str(EXAMPLES))


class Race(NamedTuple):
    net: tm.CNN
    training: tuple[np.ndarray, np.ndarray]
    test: tuple[np.ndarray, np.ndarray]
    epochs: int
    figure: str  # of `evaluate`


def fashion(data: Path, seed: int) -> Race:
    recipe = read_recipe(EXAMPLES / "fashion.toml")
    net = tm.CNN(recipe.graph.layers, recipe.graph.input.public, **recipe.options, seed=seed)
    training, test = (tm.datasets.load(data, split) for split in ("train", "test"))
    return Race(net, (training.x, training.y), (test.x, test.y), recipe.epochs, "accuracy")


def segmentation(data: Path, seed: int) -> Race:
    import common
    import segment

    training, test = common.splits(common.SAMPLE)
    scenes = (
        segment.compose(training, segment.TRAINING_SCENES, seed=0),
        segment.compose(test, segment.TEST_SCENES, seed=1),
    )
    return Race(segment.build(seed), *scenes, segment.EPOCHS, "mean_iou")


RACES = {"fashion": fashion, "segmentation": segmentation}


def run(name: str, runtime: str, data: Path, seed: int) -> tuple[float, float]:
    """The seconds spent training, and the figure reached on the test set."""
    race = RACES[name](data, seed)
    seconds = _train_pytiml(race) if runtime == "pytiml" else _train_torch(race, seed)
    return seconds, tm.evaluate(race.net, race.test)[race.figure]


def _train_pytiml(race: Race) -> float:
    start = time.perf_counter()
    tm.fit(race.net, race.training, race.epochs)
    return time.perf_counter() - start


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
            jobs.twin_step(
                model, optimizer, x[rows].to(torch.float32, memory_format=torch.channels_last), y[rows].long()
            )
            schedule.step()
    seconds = time.perf_counter() - start
    trained = model.parts.state_dict()
    race.net.set_params({key: trained[key].numpy() for key in race.net.get_params()})
    return seconds
