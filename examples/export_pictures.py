"""Writes Fashion-MNIST items as PNG files, a folder per class, to stand in for your own photos."""

import argparse
from pathlib import Path

import common
import numpy as np
from PIL import Image

PER_CLASS = 50


def export(folder: Path) -> None:
    for split, data in zip(("train", "test"), common.splits(common.SAMPLE), strict=True):
        for label, name in enumerate(common.CLASSES):
            class_folder = folder / split / name
            class_folder.mkdir(parents=True, exist_ok=True)
            for index in np.flatnonzero(data.y == label)[:PER_CLASS]:
                Image.fromarray(data.x[index, 0]).save(class_folder / f"{index}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    export(parser.parse_args().folder)
