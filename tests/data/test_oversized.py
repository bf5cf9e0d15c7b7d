"""Labels, tables, sound, pictures and configurations beyond their limits are refused quickly, under `ulimit -v`."""

import json
import re
import struct
import zlib

import numpy as np
import soundfile
from picture_files import save
from PIL import Image
from safetensors.numpy import save_file
from samples import run_python

MB = 1 << 20
SCRIPT = """
    import json, resource, sys, time
    from pathlib import Path
    import soundfile, yaml, PIL.Image
    import pytiml as tm
    from pytiml._zoo.pretrained import Pretrained

    def read(folder):
        if (folder / "config.json").exists():
            return Pretrained(folder).graph()
        data = tm.datasets.load(folder)
        data.prepared_for(listener) if (folder / "a").exists() else data[0]

    PIL.Image.init()
    listener = tm.CNN([tm.Linear(1)], (1, 8), preprocess=tm.Preprocess(rate=16_000), threads=1)
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 200_000_000,) * 2)
    outcomes = {}
    for folder in Path(sys.argv[1]).iterdir():
        start, message = time.process_time(), "accepted"
        try:
            read(folder)
        except (tm.FormatError, MemoryError) as error:
            message = str(error)
        outcomes[folder.name] = message, time.process_time() - start
    print(json.dumps(outcomes))
"""


def file(name, start, size=None):
    """With zeros up to that size, which take no room on the disk."""

    def write(folder):
        (folder / name).parent.mkdir(exist_ok=True)
        with (folder / name).open("wb") as opened:
            opened.write(start.encode() if isinstance(start, str) else start)
            opened.truncate(size)

    return write


def picture(name="images/0.png", size=(4, 3), declared=None):
    def write(folder):
        data = bytearray(save(folder / name, Image.new("1", size)).read_bytes())
        data[16:24] = struct.pack(">II", *declared or size)
        data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
        (folder / name).write_bytes(data)

    return write


def coco(segmentation=((0, 0, 2, 0, 2, 2),), **image):
    document = {
        "images": [{"id": 1, "file_name": "0.png"} | image],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": segmentation}],
    }
    return file("coco.json", json.dumps(document))


def wav(rate=8000, size=100):
    header = struct.pack("<4sI8sIHHIIHH4sI", b"RIFF", size + 36, b"WAVEfmt ", 16, 1, 1, rate, rate, 1, 8, b"data", size)
    return file("a/0.wav", header, 44 + size)


def flac(samples):
    def write(folder):
        (folder / "a").mkdir()
        soundfile.write(path := folder / "a/0.flac", np.zeros(100), 8000)
        data = bytearray(path.read_bytes())
        data[22:26] = samples.to_bytes(4, "big")
        path.write_bytes(data)

    return write


def npy(samples):
    header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': ({samples},)}}".ljust(118)
    return file("a/0.npy", b"\x93NUMPY\1\0\x76\0" + header.encode(), 128 + samples)


def weights(folder):
    save_file({}, folder / "model.safetensors")


YOLO = picture(), file("labels/0.txt", "0 0.5 0.5 0.5 0.5\n")
KEYS = '{"images": [], "annotations": '
LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20)) + "names: *a20"
LEAVES = "needs [\\d,]+ bytes, but `ulimit -v` leaves"
CASES = {
    "a vast picture": ("exceeds limit of 178956970 pixels", picture(declared=(100_000, 100_000)), YOLO[1]),
    "a large picture": (f"0.png, with 9400×9400 pixels, {LEAVES}", picture(declared=(9400, 9400)), YOLO[1]),
    "a large mask": (f"masks/0.png, with .* {LEAVES}", picture(), picture("masks/0.png", declared=(9000, 9000))),
    "COCO's size of a picture": ("100000×100000 pixels, but that has 4×3", picture(), coco(width=10**5, height=10**5)),
    "a giant run": ("runs do not cover", picture(), coco({"counts": [0, 1 << 62, 1 << 62, 1 << 62, (1 << 62) + 12]})),
    "a giant packed run": ("runs are damaged", picture(), coco({"counts": "o" * 1000})),
    "a zigzag": ("may cross 4,194,304 rows", picture(size=(2, 1000)), coco([[0, 0, 2, 1000] * 3000])),
    "deep COCO": ("nested too deeply", picture(), file("coco.json", KEYS + "[" * 100_000)),
    "vast COCO": ("of 2,147,483,648 at most", picture(), file("coco.json", KEYS, 2048 * MB + 1)),
    "large COCO": (f"coco.json {LEAVES}", picture(), file("coco.json", KEYS, 20 * MB)),
    "many boxes": ("65,536 lines at most", picture(), file("labels/0.txt", "0 0.5 0.5 0.5 0.5\n" * 65_537)),
    "vast labels": ("of 16,777,216 at most", picture(), file("labels/0.txt", "", 16 * MB + 1)),
    "vast names": ("of 16,777,216 at most", *YOLO, file("classes.txt", "", 16 * MB + 1)),
    "vast YAML": ("of 1,048,576 at most", *YOLO, file("data.yaml", "", MB + 1)),
    "deep YAML": ("nested too deeply", *YOLO, file("data.yaml", "- " * 100_000)),
    "nested aliases": ("names must be a list of names", *YOLO, file("data.yaml", LAUGHS)),
    "long aliases": (
        "its names have more than",
        *YOLO,
        file("data.yaml", f"a: &a {'x' * 9999}\nnames: [{'*a,' * 999}]"),
    ),
    "a million columns": ("line 2: a line may have 262,144 cells", file("a/0.csv", "x\n" + "1," * 10**6)),
    "a giant line": ("line 1: .* 8,388,608 characters", picture(), file("labels.csv", "", 20 * MB)),
    "a giant cell": ("line 2: field larger than", file("a/0.csv", 'x\n"' + "1\n" * 70_000)),
    "many cells": (f"0.csv {LEAVES}", file("a/0.csv", ("1," * 999 + "1\n") * 3000)),
    "days of WAV": ("1,073,741,824 at most", wav(size=2000 * MB)),
    "hours of WAV": (f"0.wav {LEAVES}", wav(size=100 * MB)),
    "days of FLAC": ("it declares 4,000,000,000 samples", flac(4_000_000_000)),
    "hours of FLAC": (f"0.flac {LEAVES}", flac(100 * MB)),
    "a large array": (f"0.npy {LEAVES}", npy(100 * MB)),
    "a high rate": ("2,000,000,000 Hz, of 1,048,576 at most", wav(2_000_000_000)),
    "a low rate": ("0.wav: cannot convert 1 Hz", wav(1)),
    "a prime rate": ("0.wav: cannot convert 1,048,573 Hz", wav(1_048_573)),
    "a vast configuration": ("of 16,777,216 at most", weights, file("config.json", "{}", 16 * MB + 1)),
    "a deep configuration": ("not a model's configuration", weights, file("config.json", "[" * 100_000)),
}


def test_each_is_refused_quickly_and_with_its_limit(tmp_path):
    for name, (_, *writers) in CASES.items():
        (tmp_path / name).mkdir()
        for write in writers:
            write(tmp_path / name)
    outcomes = json.loads(run_python(SCRIPT, tmp_path))
    assert outcomes.keys() == CASES.keys()
    assert not {name: message for name, (message, _) in outcomes.items() if not re.search(CASES[name][0], message)}
    assert max(seconds for _, seconds in outcomes.values()) < 5
