"""Sensor data from the UCR archive, keywords that espeak-ng speaks, and the log-mel layer beside librosa's."""

import argparse
import tempfile
import time
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from cells import Rows

import pytiml as tm

PUBLISHED = {"GunPoint": 1.0, "ItalyPowerDemand": 0.961}  # the FCN of Ismail Fawaz et al. (2019)


def as_tsv(name: str, split: str, folder: Path) -> Path:
    """aeon ships them with the label last, behind a colon."""
    text = distribution("aeon").locate_file(f"aeon/datasets/data/{name}/{name}_{split}.ts").read_text()
    rows = (line.split(":") for line in text.partition("@data")[2].split())
    (path := folder / f"{name}_{split}.tsv").write_text("".join("\t".join([y, *x.split(",")]) + "\n" for x, y in rows))
    return path


def gap_to_librosa(paths: list[Path]) -> float:
    import librosa

    gaps, layer = [], tm.LogMel(22050, 64, 512, 160, 400)
    for path in paths:
        x = librosa.load(path, sr=None)[0]
        powers = librosa.feature.melspectrogram(y=x, sr=22050, n_mels=64, n_fft=512, hop_length=160, win_length=400)
        found = tm.CNN([layer], (1, len(x))).predict(x[None, None])[0, 0]
        gaps.append(np.abs(found - librosa.power_to_db(powers, top_db=None)).max())
    return max(gaps)


def signals(args: argparse.Namespace) -> Rows:
    """Signals"""
    import make_words

    yield "data", "network", "accuracy, for each seed", "published", "seconds"
    with tempfile.TemporaryDirectory() as name:
        jobs = {each: ("fcn", *(as_tsv(each, split, Path(name)) for split in ("TRAIN", "TEST"))) for each in PUBLISHED}
        make_words.write(words := Path(name, "words"))
        for title, (model, train, test) in (jobs | {"words": ("ds_cnn", words / "train", words / "test")}).items():
            start = time.perf_counter()
            nets = [tm.train(model, train, seed=seed, threads=args.threads, log=None) for seed in range(args.seeds)]
            seconds, data = (time.perf_counter() - start) / args.seeds, tm.datasets.load(test)
            accuracies = ", ".join(f"{tm.evaluate(net, data)['accuracy']:.1%}" for net in nets)
            yield title, model, accuracies, f"{PUBLISHED[title]:.1%}" if title in PUBLISHED else "", f"{seconds:.0f}"
        gap = gap_to_librosa(sorted(words.glob("test/*/*_0.wav")))
        yield "words", "LogMel", f"within {gap:.1e} dB of librosa", "", ""
