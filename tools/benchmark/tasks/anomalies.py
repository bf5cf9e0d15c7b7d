"""PatchCore in pytiml and in anomalib, on the same ResNet-18."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cells import Rows
from footprint import resident_bytes
from turns import new_process

import pytiml as tm

# A photograph, and the size and opacity of the defects in it. Faint ones keep the AUROC from being 1 for everyone.
SETS = (("gravel", 0.6, 0.7), ("coffee", 0.6, 0.6))
EACH = 30  # test pictures of each kind; twice as many good ones are learned from
SIDE, PEER_BATCH = 256, 8


class Outcome(NamedTuple):
    auroc: float
    pixel_auroc: float
    fit_seconds: float
    predict_seconds: float  # for all test pictures, from their files
    peak_bytes: int


def in_pytiml(folder: Path, threads: int) -> Outcome:
    start = time.perf_counter()
    net = tm.train("resnet18", folder, threads=threads, log=None)
    fitted = time.perf_counter()
    net.predict(test := tm.datasets.load(folder, "test"))
    seconds, peak = (fitted - start, time.perf_counter() - fitted), resident_bytes()
    figures = tm.evaluate(net, test)
    return Outcome(figures["auroc"], figures["pixel_auroc"], *seconds, peak)


def in_anomalib(folder: Path, threads: int) -> Outcome:
    """Its model and its defaults, without the cost of Lightning's engine, and in smaller batches than its own."""
    import torch
    from anomalib.models import Patchcore
    from PIL import Image
    from sklearn.metrics import roc_auc_score
    from torchvision.io import decode_image

    def outputs(paths: list[Path]) -> list:
        batches = (paths[first : first + PEER_BATCH] for first in range(0, len(paths), PEER_BATCH))
        return [model(transform(torch.stack([decode_image(str(path)) for path in each]) / 255)) for each in batches]

    def mask(path: Path) -> np.ndarray:
        file = folder / "ground_truth" / path.parent.name / f"{path.stem}_mask.png"
        return np.asarray(Image.open(file).resize((SIDE, SIDE))) if file.exists() else np.zeros((SIDE, SIDE), bool)

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    start, module = time.perf_counter(), Patchcore("resnet18")
    model, transform, test = module.model, module.pre_processor.transform, sorted(folder.glob("test/*/*"))
    model.train().feature_extractor.eval()
    outputs(sorted(folder.glob("train/good/*")))
    module.fit()
    fitted = time.perf_counter()
    model.eval()
    results = outputs(test)
    seconds, peak = (fitted - start, time.perf_counter() - fitted), resident_bytes()
    scores, heat = (torch.cat([getattr(each, name) for each in results]) for name in ("pred_score", "anomaly_map"))
    auroc = roc_auc_score([path.parent.name != "good" for path in test], scores.ravel())
    return Outcome(auroc, roc_auc_score(np.ravel(list(map(mask, test))), heat.ravel()), *seconds, peak)


def anomalies(args: argparse.Namespace) -> Rows:
    """Anomalies: pytiml / anomalib"""
    import make_parts

    yield "parts", "AUROC", "of pixels", "fit, s", "ms a picture", "peak, MB", "speed-up: fit", "predict", "memory"
    for photograph, size, opacity in SETS:
        with tempfile.TemporaryDirectory() as name:
            make_parts.write_mvtec(Path(name), EACH, photograph, size=size, opacity=opacity)
            found = []
            for job in (in_pytiml, in_anomalib):
                with new_process() as process:
                    found.append(process.submit(job, Path(name), args.threads).result())
        (ours, theirs), forms = found, (".3f", ".3f", ".1f", ".0f", ".0f")
        cells = zip(*np.multiply(found, (1, 1, 1, 1e3 / (3 * EACH), 1e-6)), forms, strict=True)
        ratios = (*np.divide(theirs[2:4], ours[2:4]), ours.peak_bytes / theirs.peak_bytes)
        yield photograph, *(f"{a:{form}} / {b:{form}}" for a, b, form in cells), *(f"{each:.2f}" for each in ratios)
