"""A U-Net on ResNet-18 in pytiml, and the same one in segmentation-models-pytorch, trained in the same way."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from cells import Rows
from turns import new_process

import pytiml as tm
from pytiml._jobs.tasks.masks import U_NET
from pytiml._zoo.decoders import UNET_WIDTHS

EACH, SIZE, EPOCHS, CLASSES = 32, (192, 256), 8, 3
Outcome = tuple[list[float], float]  # the IoU of each class, and the seconds that training took


def in_pytiml(folder: Path, threads: int) -> Outcome:
    start = time.perf_counter()
    choices = {"size": SIZE, "epochs": EPOCHS, "validation": 0, "threads": threads, "log": None}
    net = tm.train("resnet18", folder, **choices)
    seconds = time.perf_counter() - start
    net.save(folder / "net")
    return tm.evaluate(net, tm.datasets.load(folder, "test"))["iou"], seconds


def in_pytorch(folder: Path, threads: int) -> Outcome:
    """Its pictures are decoded once, before the clock starts. pytiml decodes them in every epoch."""
    import segmentation_models_pytorch as smp
    import torch
    from torch.nn import functional

    torch.set_num_threads(threads)
    torch.manual_seed(0)
    ours = tm.load(folder / "net")
    (x, y), (test_x, test_y) = (tm.datasets.load(folder, split).prepared_for(ours)[:] for split in ("train", "test"))
    mean, std = (np.reshape(each, (3, 1, 1)) for each in (ours.layers[0].mean, ours.layers[0].std))
    x, test_x = (
        torch.tensor((each / 255 - mean) / std, dtype=torch.float32).contiguous(memory_format=torch.channels_last)
        for each in (x, test_x)
    )
    y, start = torch.tensor(y, dtype=torch.int64), time.perf_counter()
    model = smp.Unet("tu-resnet18", decoder_channels=sorted(UNET_WIDTHS.values(), reverse=True), classes=CLASSES)
    counts = 1 + y.ravel().bincount()
    model.segmentation_head[0].bias.data = torch.log(counts / counts.max())
    model = model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, U_NET.peak, EPOCHS * len(x) // U_NET.batch, cycle_momentum=False
    )
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(x)).split(U_NET.batch):
            scores, truths = model(x[rows]), functional.one_hot(y[rows], CLASSES).permute(0, 3, 1, 2)
            chances = scores.softmax(1)
            dice = (2 * (chances * truths).sum((2, 3)) + 1) / (chances.sum((2, 3)) + truths.sum((2, 3)) + 1)
            optimizer.zero_grad()
            (functional.cross_entropy(scores, y[rows]) + ((1 - dice) * truths.amax((2, 3))).mean()).backward()
            optimizer.step()
            schedule.step()
    seconds = time.perf_counter() - start
    with torch.no_grad():
        guesses = torch.cat([model.eval()(each).argmax(1) for each in test_x.split(U_NET.batch)]).numpy()
    pairs = ((guesses == label, test_y == label) for label in range(CLASSES))
    return [(guess & truth).sum() / (guess | truth).sum() for guess, truth in pairs], seconds


def masks(args: argparse.Namespace) -> Rows:
    """Masks of small defects"""
    import make_parts

    yield "runtime", "IoU: scratch", "stain", "seconds", "speed-up"
    with tempfile.TemporaryDirectory() as name:
        make_parts.write_masks(Path(name), EACH)
        found = {}
        for runtime, job in (("pytiml", in_pytiml), ("segmentation-models-pytorch", in_pytorch)):
            with new_process() as process:
                found[runtime] = process.submit(job, Path(name), args.threads).result()
    for runtime, (ious, seconds) in found.items():
        speed_up = found["segmentation-models-pytorch"][1] / seconds
        yield runtime, *(f"{iou:.1%}" for iou in ious[1:]), f"{seconds:.0f}", f"{speed_up:.2f}"
