"""What comes back from another machine: the buffer that the C library saves, and dumps."""

import json
import zlib
from pathlib import Path

import numpy as np
from samples import assert_same, batch, plain, state_of, trainer

import pytiml as tm
from pytiml._cli.dumps.dump import CONTEXT_KEY, Dump

from .mutations import changed_json, damaged
from .verdicts import may_refuse

EXPORT = Path(__file__).parents[2] / "promises/learned-1"


def learned_buffer(random, folder):
    """Most get a fresh checksum."""
    good, path = (EXPORT / "learned.bin").read_bytes(), folder / "learned.bin"
    end = 8 + int.from_bytes(good[:8], "little")
    match random.pick("damaged", "header", "header", "values", "values"):
        case "damaged":
            data = damaged(good, random, head=16)
        case "header":
            text = changed_json(json.loads(good[8:end]), random)
            data = _sealed(len(text).to_bytes(8, "little") + text + good[end:-4])
        case "values":
            data = bytearray(good[:-4])
            data[(at := random.between(end, len(data) - 4)) : at + 4] = random.pick(b"\xff" * 4, random.bytes(4))
            data = _sealed(data)
    path.write_bytes(data + b"\xff" * random.pick(0, 0, 100))

    with may_refuse(tm.FormatError, path):
        net = tm.from_c(EXPORT, path, threads=1)
    header = json.loads(data[8 : (end := 8 + int.from_bytes(data[:8], "little"))])
    for key, values in net.get_params(trainable_only=True).items():
        assert values.tobytes() == data[end:][slice(*header[key]["data_offsets"])]
    assert all(np.isfinite(values).all() for values in (net.get_params() | state_of(net)).values())


def _sealed(data):
    return data + zlib.crc32(data).to_bytes(4, "little")


def dump(random, folder):
    original, path = folder / "original.npz", folder / "dump.npz"
    if not original.exists():
        trainer(plain).save(folder / "net")
        Dump.of_file(folder / "net", batch(1)[0]).write(original)
    if random.pick(False, True):
        path.write_bytes(damaged(original.read_bytes(), random))
    else:
        with np.load(original) as archive:
            context = changed_json(json.loads(archive[CONTEXT_KEY].item()), random).decode(errors="replace")
            np.savez(path, **{**archive, CONTEXT_KEY: context})

    with may_refuse(tm.FormatError, path):
        found = Dump.read(path)
    expected = Dump.read(original).buffers
    assert_same(found.buffers, {key: expected[key] for key in found.buffers})
    assert found.title and found.figures()
