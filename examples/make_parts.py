"""Writes pictures of good, scratched and stained parts, to stand in for your own.

The parts are slightly different views of a photograph, and the defects are synthetic. brick.png is from CC0Textures by
way of scikit-image, under CC0. The other photographs need that package.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

SIZE = (640, 480)
PHOTOGRAPHS = ("brick", "gravel", "grass", "coffee", "rocket", "astronaut")
TRAINING = {"good": 120, "scratched": 15, "stained": 10}

Part = tuple[str, int, Image.Image, np.ndarray]  # its kind, its number, its picture and its mask


def opened(photograph: str) -> Image.Image:
    if photograph == "brick":
        return Image.open(Path(__file__).with_name("brick.png"))
    from skimage import data

    return Image.fromarray(getattr(data, photograph)())


def part(photograph: Image.Image, random: np.random.Generator) -> Image.Image:
    """As under a fixed camera: its place, its size and the light vary a little."""
    width = min(photograph.width, photograph.height * 4 // 3) * random.uniform(0.8, 0.85)
    room = np.subtract(photograph.size, (width, width * 3 / 4))
    left, top = room / 2 + random.uniform(-0.04, 0.04, 2) * width
    view = photograph.resize(SIZE, Image.Resampling.BICUBIC, (left, top, left + width, top + width * 3 / 4))
    return ImageEnhance.Brightness(view).enhance(random.uniform(0.85, 1.15))


def with_defect(
    picture: Image.Image, kind: str, random: np.random.Generator, size: float = 1, opacity: float = 1
) -> tuple[Image.Image, np.ndarray]:
    """Also gives its mask. Its middle is anywhere in the frame, up to a margin that keeps most of it in view."""
    mask, centre = Image.new("L", SIZE), random.uniform(45, np.subtract(SIZE, 45))
    angle, draw = random.uniform(0, np.pi), ImageDraw.Draw(mask)
    if kind == "scratched":
        along = np.linspace(-1, 1, 7)[:, None] * size * random.uniform(90, 150) * (np.cos(angle), np.sin(angle))
        draw.line((centre + along + random.normal(0, 4, along.shape)).ravel().tolist(), 255, int(random.integers(5, 9)))
        colour, blur = (245, 245, 240), 1
    else:
        for middle in centre + random.normal(0, 14 * size, (5, 2)):
            draw.circle(middle.tolist(), size * random.uniform(20, 34), 220)
        colour, blur = (70, 40, 15), 4
    paint = mask.filter(ImageFilter.GaussianBlur(blur)).point(lambda level: level * opacity)
    return Image.composite(Image.new("RGB", SIZE, colour), picture, paint), np.asarray(mask) > 0


def parts(counts: dict[str, int], photograph: str, seed: int, **defects: float) -> Iterator[Part]:
    source, random = opened(photograph).convert("RGB"), np.random.default_rng(seed)
    for kind, count in counts.items():
        for number in range(count):
            picture, mask = part(source, random), np.zeros(SIZE[::-1], bool)
            yield kind, number, *((picture, mask) if kind == "good" else with_defect(picture, kind, random, **defects))


def save(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, quality=90)


def write(folder: Path, counts: dict[str, int], photograph: str = PHOTOGRAPHS[0], seed: int = 0) -> None:
    """A folder for each class."""
    for kind, number, picture, _ in parts(counts, photograph, seed):
        save(picture, folder / kind / f"{number}.jpg")


def write_mvtec(folder: Path, each: int, photograph: str = PHOTOGRAPHS[0], seed: int = 0, **defects: float) -> None:
    """Good parts to learn from, and all kinds with their masks to test on, laid out as MVTec AD is."""
    for _, number, picture, _ in parts({"good": 2 * each}, photograph, seed):
        save(picture, folder / "train/good" / f"{number}.jpg")
    for kind, number, picture, mask in parts(dict.fromkeys(TRAINING, each), photograph, seed + 1000, **defects):
        save(picture, folder / "test" / kind / f"{number}.jpg")
        if mask.any():
            save(Image.fromarray(mask), folder / "ground_truth" / kind / f"{number}_mask.png")


def write_masks(folder: Path, each: int, photograph: str = PHOTOGRAPHS[0], seed: int = 0) -> None:
    """Small defects, and a mask for each picture that holds the numbers of their classes."""
    for split, count in (("train", each), ("test", max(each // 2, 1))):
        made = parts(dict.fromkeys(TRAINING, count), photograph, seed + 1000 * (split == "test"), size=0.6)
        for kind, number, picture, mask in made:
            save(picture, folder / split / "images" / f"{kind}{number}.jpg")
            labels = Image.fromarray(mask * np.uint8(list(TRAINING).index(kind)))
            save(labels, folder / split / "masks" / f"{kind}{number}.png")
    (folder / "classes.txt").write_text("background\nscratch\nstain\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--each", type=int, metavar="N", help=f"pictures of each kind (default: {TRAINING}, or 40)")
    parser.add_argument("--task", choices=("classify", "anomaly", "segment"), default="classify")
    parser.add_argument("--photograph", choices=PHOTOGRAPHS, default=PHOTOGRAPHS[0])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.task == "classify":
        write(args.folder, dict.fromkeys(TRAINING, args.each) if args.each else TRAINING, args.photograph, args.seed)
    else:
        writer = write_mvtec if args.task == "anomaly" else write_masks
        writer(args.folder, args.each or 40, args.photograph, args.seed)
