"""Folders like timm's on the hub, with weights that follow from the tensors' names, so that none has to be stored."""

import json
import math
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

# What timm computes from such weights. `python tests/zoo/test_timm.py` writes it, in an environment with timm.
PINNED = Path(__file__).parents[1] / "zoo/timm.json"
MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)


def tensor(name, shape):
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if len(shape) > 1:
        return random.normal(0, math.sqrt(2 / math.prod(shape[1:])), shape).astype("f4")
    ranges = {"bias": (-0.2, 0.2), "running_mean": (-0.2, 0.2), "running_var": (0.3, 0.6)}
    return random.uniform(*ranges.get(name.rpartition(".")[2], (0.5, 1)), shape).astype("f4")


def pixels(rows, cols, count=2):
    """Of different brightness, so that the outputs differ after a global pool too."""
    return np.random.default_rng(0).integers(256, size=(count, 3, rows, cols)) // np.c_[1 : count + 1][..., None, None]


def normalized(images):
    return (images / 255 - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1))


def write(folder, tensors, architecture, arguments=None):
    save_file(tensors, folder / "model.safetensors")
    settings = {"input_size": [3, 64, 64], "mean": MEAN, "std": STD}
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": settings}
    (folder / "config.json").write_text(json.dumps(config))
    return folder
