"""Writes synthetic recordings of silence and of words that espeak-ng speaks. The test has voices of its own."""

import argparse
import subprocess
import wave
from pathlib import Path

import numpy as np

WORDS = ("yes", "no", "up", "down", "left", "right", "on", "off", "stop", "go")
ACCENTS = ("en-gb", "en-us", "en-gb-scotland", "en-gb-x-rp", "en-029", "en-gb-x-gbclan")
RATE = 22050  # espeak-ng's
VOICES = {
    "train": "m1 m2 m3 m4 m5 f1 f2 f3 klatt klatt2 Andy Annie Denis Lee Michael adam anika david linda max",
    "test": "m6 m7 f4 f5 klatt3 Gene steph robert",
}


def write_silence(folder: Path, count: int, random: np.random.Generator) -> None:
    """From none at all to a faint hiss."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        with wave.open(str(folder / f"{number}.wav"), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(random.normal(0, 10 ** random.uniform(-1, 2), RATE * 3 // 4).astype("<i2").tobytes())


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
        write_silence(folder / split / "silence", takes * len(voices.split()), random)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--takes", type=int, default=3, help="of each word by each voice (default: %(default)s)")
    args = parser.parse_args()
    write(args.folder, args.takes)
