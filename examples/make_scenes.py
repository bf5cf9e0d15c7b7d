"""Writes synthetic scenes of Fashion-MNIST's items with YOLO's labels, to stand in for your own pictures."""

import argparse
from pathlib import Path

import numpy as np
from common import CLASSES, SAMPLE, splits
from PIL import Image

import pytiml as tm

SIDE = 128
ITEM_SIDES, MOST_ITEMS = (24, 48), 5


def scene(items: tm.datasets.Arrays, random: np.random.Generator) -> tuple[np.ndarray, list[str]]:
    """The picture, and a line for each box. Items do not overlap."""
    canvas, is_taken, lines = random.integers(0, 30, (SIDE, SIDE), np.uint8), np.zeros((SIDE, SIDE), bool), []
    for index in random.integers(len(items), size=random.integers(MOST_ITEMS, 2 * MOST_ITEMS)):
        item = Image.fromarray(items.x[index, 0]).resize([int(random.integers(*ITEM_SIDES))] * 2)
        pixels = np.asarray(item.crop(item.point(lambda level: 255 * (level > 20)).getbbox()))
        (height, width), (top, left) = pixels.shape, random.integers(np.subtract(SIDE + 1, pixels.shape))
        place = np.s_[top : top + height, left : left + width]
        if len(lines) < MOST_ITEMS and not is_taken[place].any():
            canvas[place], is_taken[place] = np.maximum(canvas[place], pixels), True
            shares = np.divide((left + width / 2, top + height / 2, width, height), SIDE)
            lines.append(f"{items.y[index]} {' '.join(f'{share:.6f}' for share in shares)}\n")
    return canvas, lines


def write(folder: Path, source: Path = SAMPLE, scenes: int = 2000, seed: int = 0) -> None:
    """No item of the validation scenes is in those for training."""
    random = np.random.default_rng(seed)
    for split, items, count in zip(("train", "val"), splits(source), (scenes, max(scenes // 10, 1)), strict=True):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            canvas, lines = scene(items, random)
            Image.fromarray(canvas).save(folder / "images" / split / f"{number}.png")
            (folder / "labels" / split / f"{number}.txt").write_text("".join(lines))
    (folder / "classes.txt").write_text("\n".join(CLASSES) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path, default=SAMPLE, help="a folder of Fashion-MNIST's IDX files")
    parser.add_argument("--scenes", type=int, default=2000, help="to train on (default: %(default)s)")
    args = parser.parse_args()
    write(args.folder, args.data, args.scenes)
