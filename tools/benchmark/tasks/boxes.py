"""The detector that pytiml trains, and the boxes of an imported YOLO beside those of Ultralytics."""

import argparse
import os
import tempfile
import time
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np
from cells import Rows
from turns import new_process

import pytiml as tm

YOLOS = ("yolov5n", "yolov8n", "yolo11n")
PHOTOGRAPHS = ("astronaut", "coffee", "chelsea", "rocket", "retina")  # of several sizes, above and below the model's
SIDE = 416


def boxes(args: argparse.Namespace) -> Rows:
    """Boxes around Fashion-MNIST's items"""
    import make_scenes

    yield "mAP at 0.5", "mAP", "seconds"
    with tempfile.TemporaryDirectory() as name:
        make_scenes.write(folder := Path(name, "scenes"), args.data)
        start = time.perf_counter()
        net = tm.train("resnet18", folder, Path(name, "net"), threads=args.threads, log=None)
        seconds, figures = time.perf_counter() - start, tm.evaluate(net, tm.datasets.load(folder, "validation"))
    yield f"{figures['map50']:.3f}", f"{figures['map']:.3f}", f"{seconds:.0f}"


def by_ultralytics(name: str, paths: list[Path]) -> tuple[Path, list[np.ndarray]]:
    """Its own export of random weights that find some boxes, and its own boxes from PyTorch."""
    os.environ |= {"YOLO_OFFLINE": "1", "YOLO_VERBOSE": "false", "YOLO_CONFIG_DIR": str(paths[0].parent)}
    import torch
    from PIL import Image
    from ultralytics import YOLO

    torch.manual_seed(0)
    yolo = YOLO(f"{name}.yaml")
    images = np.stack([np.asarray(Image.open(path).resize((SIDE, SIDE))) for path in paths])
    for module in yolo.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        yolo.model.train()(torch.tensor(images).permute(0, 3, 1, 2) / 255)
        for branch in yolo.model.model[-1].cv3:
            branch[-1].weight *= 2
            branch[-1].bias[:] = -4
    with chdir(paths[0].parent), redirect_stdout(None):
        file = Path(yolo.export(format="onnx", imgsz=SIDE, simplify=False)).absolute()
    return file, [yolo.predict(str(path), imgsz=SIDE, rect=False)[0].boxes.data.numpy() for path in paths]


def yolo(args: argparse.Namespace) -> Rows:
    """The boxes of an imported YOLO against Ultralytics' own"""
    from PIL import Image
    from skimage import data

    yield "network", "its boxes", "pytiml's", "in common", "largest gap, pixels", "of scores"
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}.jpg") for name in PHOTOGRAPHS]
        for path in paths:
            Image.fromarray(getattr(data, path.stem)()).save(path)
        for name in YOLOS:
            with new_process() as process:
                file, expected = process.submit(by_ultralytics, name, paths).result()
            results, gaps = tm.predict(tm.from_onnx(file, threads=args.threads), paths), []
            expected = [each[(each[:, 2:4] > each[:, :2]).all(axis=1)] for each in expected]  # not only on the bars
            for result, theirs in zip(results, expected, strict=True):
                for box in result["boxes"]:
                    apart = np.abs(theirs - [*box["box"], box["score"], box["index"]])
                    gaps += [each for each in apart if each[:4].max() < 1 and not each[5] and each[4] < 1e-3][:1]
            counts = sum(map(len, expected)), sum(len(each["boxes"]) for each in results), len(gaps)
            largest = np.max(gaps, axis=0)
            yield name, *map(str, counts), f"{largest[:4].max():.1e}", f"{largest[4]:.1e}"
