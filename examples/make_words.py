"""Writes synthetic recordings of spoken words, a folder for each, with espeak-ng. The test has voices of its own."""

import argparse
import subprocess
from pathlib import Path

import numpy as np

WORDS = ("yes", "no", "up", "down", "left", "right", "on", "off", "stop", "go")
ACCENTS = ("en-gb", "en-us", "en-gb-scotland", "en-gb-x-rp", "en-029", "en-gb-x-gbclan")
VOICES = {
    "train": "m1 m2 m3 m4 m5 f1 f2 f3 klatt klatt2 Andy Annie Denis Lee Michael adam anika david linda max",
    "test": "m6 m7 f4 f5 klatt3 Gene steph robert",
}


def write(folder: Path, takes: int = 3, seed: int = 0) -> None:
    random = np.random.default_rng(seed)
    for split, voices in VOICES.items():
        for word in WORDS:
            (folder / split / word).mkdir(parents=True, exist_ok=True)
            for voice in voices.split():
                for take in range(takes):
                    speed, pitch = random.integers((130, 30), (200, 70))
                    manner = ["-v", f"{random.choice(ACCENTS)}+{voice}", "-s", str(speed), "-p", str(pitch)]
                    path = folder / split / word / f"{voice}_{take}.wav"
                    subprocess.run(["espeak-ng", *manner, "-w", path, word], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--takes", type=int, default=3, help="of each word by each voice (default: %(default)s)")
    args = parser.parse_args()
    write(args.folder, args.takes)
