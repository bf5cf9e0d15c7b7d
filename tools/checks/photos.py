"""Real pictures to calibrate and judge on: those of OpenCV's examples and manual, from Debian's opencv-doc.

Each list is dealt in turns to calibration and to judging, so that no picture serves both.
"""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from hub import LINE_HEIGHT, pixels
from PIL import Image

import pytiml as tm

FOLDERS = ("examples/data", "examples/text", "examples/hfs/data", "opencv4/html")
SCENES = """
    aero1 aloeL apple baboon basketball1 board box_in_scene building butterfly chicky_512 ela_original fruits graf1 home
    left leuvenA licenseplate_motion messi5 orange rubberwhale1 smarties squirrel_cls starry_night stuff sudoku plant
    000 001 002 scenetext01 scenetext02 scenetext03 scenetext04 scenetext06 cat_det aero_det opencv_bus_res corridor_fld
    feature_building handSrc astra_color bicubicOutput motion_original realsense detect_test1 detect_test2
    fusion_mertens newspaper
""".split()  # noqa: SIM905
TEXTS = """
    scenetext01 scenetext02 scenetext03 scenetext04 scenetext05 scenetext06 scenetext_segmented_word01
    scenetext_segmented_word02 scenetext_segmented_word03 scenetext_segmented_word04 scenetext_segmented_word05 box
    newspaper imageTextN 4_barcodes sudoku PropertyPageExample viewer_context_menu
""".split()  # noqa: SIM905
LINES_PER_PICTURE = 16

Box = tuple[int, int, int, int]  # left, top, right, bottom
Pictures = Sequence[Image.Image]


def fetch(folder: Path) -> None:
    """Unpacks the package, which needs no root, and keeps the listed pictures."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        subprocess.run(["apt-get", "download", "--quiet", "opencv-doc"], cwd=scratch, check=True)
        subprocess.run(["dpkg", "--extract", next(Path(scratch).glob("*.deb")), scratch], check=True)
        root, kept = Path(scratch, "usr/share/doc/opencv-doc"), Path(scratch, "kept")
        kept.mkdir()
        for name in {*SCENES, *TEXTS}:
            paths = (root / place / f"{name}.{suffix}" for place in FOLDERS for suffix in ("jpg", "png"))
            Image.open(next(filter(Path.exists, paths))).convert("RGB").save(kept / f"{name}.png")
        kept.rename(folder)


def dealt(folder: Path, names: Sequence[str]) -> tuple[Pictures, Pictures]:
    """Those to calibrate on, and those to judge on."""
    if not folder.exists():
        fetch(folder)
    pictures = [Image.open(folder / f"{name}.png") for name in names]
    return pictures[::2], pictures[1::2]


def views(pictures: Pictures, count: int) -> Iterator[Image.Image]:
    """Each picture, and then random parts of it that are half to three quarters as wide."""
    random = np.random.default_rng(0)
    for picture in pictures:
        yield picture
        for _ in range(count - 1):
            size = np.array(picture.size) * random.uniform(0.5, 0.75)
            corner = (picture.size - size) * random.random(2)
            yield picture.crop((*corner, *(corner + size)))


def boxes(mask: np.ndarray, left: int = 0, top: int = 0) -> Iterator[Box]:
    """Cuts a mask along its empty rows and columns, until there are none."""

    def runs(filled: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.diff(filled, prepend=False, append=False)).reshape(-1, 2)

    for y0, y1 in runs(mask.any(axis=1)):
        for x0, x1 in runs(mask[y0:y1].any(axis=0)):
            if (y1 - y0, x1 - x0) == mask.shape:
                yield left, top, left + x1, top + y1
            else:
                yield from boxes(mask[y0:y1, x0:x1], left + x0, top + y0)


def lines(pictures: Pictures, detector: tm.CNN) -> Iterator[Image.Image]:
    """The lines of text that the float detector finds, spread evenly over each picture."""
    for picture in pictures:
        shrink = max(1, max(picture.size) / detector.max_input_shape[-1])
        picture = picture.resize([32 * round(side / shrink / 32) for side in picture.size])
        found = boxes(detector.predict(pixels(picture))[0, 0] > 0.3)
        found = [(x0, y0, x1, y1) for x0, y0, x1, y1 in found if x1 - x0 >= 2 * (y1 - y0) >= 8]
        for x0, y0, x1, y1 in found[:: len(found) // LINES_PER_PICTURE + 1]:
            margin = (y1 - y0) * 3 // 4  # the detector marks the core of a line
            line = picture.crop((x0 - margin, y0 - margin, x1 + margin, y1 + margin))
            yield line.resize((round(line.width * LINE_HEIGHT / line.height), LINE_HEIGHT))


def padded(line: Image.Image, width: int) -> np.ndarray:
    """The start of a line, filled up with zeros as PaddleOCR does."""
    values = pixels(line)[0, :, :, :width]
    return np.pad(values, ((0, 0), (0, 0), (0, width - values.shape[-1])))
