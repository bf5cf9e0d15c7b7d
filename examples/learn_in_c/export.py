"""Exports a network that knows nine kinds of clothes and has room for a tenth, with pictures to teach it that one."""

import argparse
import shutil
from pathlib import Path

import numpy as np

import pytiml as tm

HERE = Path(__file__).parent
CLASSES = ["T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
NEW = CLASSES.index("Bag")
LESSONS = 8  # pictures of each class; those of the known classes keep the network from forgetting them


def write_pictures(folder: Path, data: tm.datasets.Arrays, per_class: int) -> None:
    folder.mkdir(exist_ok=True)
    for label in range(len(CLASSES)):
        for index in np.flatnonzero(data.y == label)[:per_class]:
            (folder / f"{label}-{index}.pgm").write_bytes(b"P5 28 28 255\n" + data.x[index].tobytes())


def export(folder: Path) -> None:
    train, test = (tm.datasets.load(HERE.parent / "fashion-sample", split) for split in ("train", "test"))
    layers = [tm.Normalize(73, 90)]
    for channels in (16, 32):
        layers += [tm.Conv(channels, 3, padding=1), tm.BatchNorm(), tm.ReLU(), tm.MaxPool(2)]
    layers.append(tm.Linear(len(CLASSES), name="head"))
    net = tm.CNN(layers, (1, 28, 28), max_batch=20, optimizer=tm.AdamW(tm.OneCycle(3e-3)), classes=CLASSES)
    tm.fit(net, (train.x[train.y != NEW], train.y[train.y != NEW]), epochs=3)

    only_the_head = {"level": tm.Level.INFER, "levels": {"head": tm.Level.TRAIN}}
    # The known classes have had many more pictures, so the new one's count more.
    loss = tm.CrossEntropy(class_weights=[5 if label == NEW else 1 for label in range(len(CLASSES))])
    tm.to_c(net.copy(share_params=False, optimizer=tm.SGD(2e-4, momentum=0.9), loss=loss, **only_the_head), folder)
    shutil.copyfile(HERE / "learn.c", folder / "main.c")
    write_pictures(folder / "lessons", train, LESSONS)
    write_pictures(folder / "exam", test, 40)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    export(parser.parse_args().folder)
