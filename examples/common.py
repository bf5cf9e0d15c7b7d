"""What the examples share: their arguments, the data, and a picture of their results."""

import argparse
from pathlib import Path

import numpy as np

import pytiml as tm

SAMPLE = Path(__file__).with_name("fashion-sample")
CLASSES = ["T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]


def arguments(description: str, picture: str, **counts: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=SAMPLE, help="a folder of Fashion-MNIST's IDX files")
    for name, count in counts.items():
        parser.add_argument(f"--{name}", type=int, default=count, help="default: %(default)s")
    parser.add_argument("--picture", type=Path, default=picture, help="default: %(default)s")
    return parser.parse_args()


def splits(folder: Path) -> tuple[tm.datasets.Arrays, tm.datasets.Arrays]:
    return tm.datasets.load(folder, "train"), tm.datasets.load(folder, "test")


def show_epoch(figures: dict[str, float]) -> None:
    print("  ".join(f"{name} {value:.4g}" for name, value in figures.items()), flush=True)


def picture_rows(columns: int, *titles: str) -> np.ndarray:
    """Axes for a row of images per title. Made before training, so that a missing matplotlib shows at once."""
    from matplotlib.figure import Figure

    rows = Figure(figsize=(1.4 * columns, 1.5 * len(titles)), layout="constrained").subplots(len(titles), columns)
    for row, title in zip(rows, titles, strict=True):
        row[0].set_ylabel(title)
        for axes in row:
            axes.set(xticks=[], yticks=[])
    return rows


def draw(row: np.ndarray, images: np.ndarray, colors: object = "gray", highest: float = 255) -> None:
    for axes, image in zip(row, images, strict=False):
        axes.imshow(image.squeeze(), cmap=colors, vmin=0, vmax=highest, interpolation="nearest")
