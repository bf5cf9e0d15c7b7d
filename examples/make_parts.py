"""Writes pictures of good, scratched and stained parts, a folder per class, to stand in for your own.

The parts are slightly different views of a photograph that scikit-image ships. The defects are synthetic.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from skimage import data

SIZE = (640, 480)
PHOTOGRAPHS = ("brick", "gravel", "grass", "coffee", "rocket", "astronaut")
TRAINING = {"good": 120, "scratched": 15, "stained": 10}


def part(photograph: Image.Image, random: np.random.Generator) -> Image.Image:
    """As under a fixed camera: its place, its size and the light vary a little."""
    width = min(photograph.width, photograph.height * 4 // 3) * random.uniform(0.8, 0.85)
    room = np.subtract(photograph.size, (width, width * 3 / 4))
    left, top = room / 2 + random.uniform(-0.04, 0.04, 2) * width
    view = photograph.resize(SIZE, Image.Resampling.BICUBIC, (left, top, left + width, top + width * 3 / 4))
    return ImageEnhance.Brightness(view).enhance(random.uniform(0.85, 1.15))


def with_defect(picture: Image.Image, kind: str, random: np.random.Generator) -> Image.Image:
    """Its middle is anywhere in the frame, up to a margin that keeps most of it in view."""
    mask, centre = Image.new("L", SIZE), random.uniform(45, np.subtract(SIZE, 45))
    angle, draw = random.uniform(0, np.pi), ImageDraw.Draw(mask)
    if kind == "scratched":
        along = np.linspace(-1, 1, 7)[:, None] * random.uniform(90, 150) * (np.cos(angle), np.sin(angle))
        draw.line((centre + along + random.normal(0, 4, along.shape)).ravel().tolist(), 255, int(random.integers(5, 9)))
        colour, blur = (245, 245, 240), 1
    else:
        for middle in centre + random.normal(0, 14, (5, 2)):
            draw.circle(middle.tolist(), random.uniform(20, 34), 220)
        colour, blur = (70, 40, 15), 4
    return Image.composite(Image.new("RGB", SIZE, colour), picture, mask.filter(ImageFilter.GaussianBlur(blur)))


def write(folder: Path, counts: dict[str, int], photograph: str = PHOTOGRAPHS[0], seed: int = 0) -> None:
    source, random = Image.fromarray(getattr(data, photograph)()).convert("RGB"), np.random.default_rng(seed)
    for kind, count in counts.items():
        (folder / kind).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            picture = part(source, random)
            picture = picture if kind == "good" else with_defect(picture, kind, random)
            picture.save(folder / kind / f"{number}.jpg", quality=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--each", type=int, metavar="N", help=f"pictures of each class (default: {TRAINING})")
    parser.add_argument("--photograph", choices=PHOTOGRAPHS, default=PHOTOGRAPHS[0])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    write(args.folder, dict.fromkeys(TRAINING, args.each) if args.each else TRAINING, args.photograph, args.seed)
