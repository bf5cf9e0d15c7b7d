"""Tables of examples, loggers' tables, sound and arrays."""

import io
import warnings
from functools import cache

import numpy as np
import soundfile

import pytiml as tm
from pytiml._data.signals import recording

from .mutations import INTEGERS, damaged, retyped
from .verdicts import assert_are_names, may_refuse, numbers_in

EXAMPLES = (
    "id,label,a,b,c,d,e,f\n1,up,0.5,1.25,-2,3,4,5\n2,down,5,4.5,3,2,1,NaN\n3,up,1,2,3,4,5,6.5\n",
    "-1\t0.5\t1.25\t-2\t3\t4\t5\n1\t5\t4.5\t3\t2\t1\t0\n",
    "sep=;\nRun 7;;\n400;410;420;430;440;450;class\n0,5;1,25;-2;3;4;5;a\n5;4,5;3;2;1;0;b\n",
)
LOGS = (
    "Rate,100\ntime,step,ax,remarks\n10:00:00,3,0.5,\n10:00:01,1,-1.25,hit\n10:00:02,2,7,\n",
    "0;1,5;2\n10;2,5;-3\n20;0,25;4\n30;1;5\n40;2;6\n",
    "# logger\nx\n0,25\n1,5\n-2\n",
)
SOUNDS = (
    ("wav", "PCM_16"),
    ("wav", "FLOAT"),
    ("wav", "IMA_ADPCM"),
    ("flac", "PCM_24"),
    ("aiff", "PCM_16"),
    ("ogg", "VORBIS"),
)


def example_table(random, folder):
    path = folder / "table.csv"
    path.write_bytes(retyped(random.pick(*EXAMPLES), random))
    with may_refuse(tm.FormatError, path):
        data = tm.datasets.load(
            path, label_column=random.pick(None, None, "last"), task=random.pick(None, None, "regress")
        )
    assert_are_names(data.classes)
    assert set(np.abs(data.x).flat) <= numbers_in(path)


def logged_table(random, folder):
    path = folder / "log.csv"
    path.write_bytes(retyped(random.pick(*LOGS), random))
    found = _recording(path)
    assert_are_names(found.columns)
    assert set(np.abs(found.samples).flat) <= numbers_in(path)


def sound(random, folder):
    """libsndfile decodes it, but what it declares decides how much pytiml allocates and converts."""
    suffix, subtype = random.pick(*SOUNDS)
    path, data = folder / f"sound.{suffix}", bytearray(_sound(suffix, subtype))
    if random.pick(False, True):
        data[(at := 2 * random.between(2, 22)) : at + 4] = (random.pick(*INTEGERS) % (1 << 32)).to_bytes(4, "little")
    else:
        data = damaged(data, random, head=48)
    path.write_bytes(data)
    found = _recording(path)
    with may_refuse(tm.FormatError, "cannot convert"), np.errstate(over="ignore", invalid="ignore"):
        converted = found.converted(1, tm.Preprocess(rate=16_000))
    assert converted.samples.shape == (1, -(-found.samples.shape[1] * 16_000 // found.rate))


@cache
def _sound(suffix, subtype):
    soundfile.write(encoded := io.BytesIO(), np.sin(np.arange(200)).reshape(-1, 2) / 2, 8000, subtype, format=suffix)
    return encoded.getvalue()


def npy(random, folder):
    path, saved = folder / "array.npy", io.BytesIO()
    np.save(saved, np.arange(12).astype(random.pick("<f4", ">f8", "i2")).reshape(random.pick(-1, (2, 6), (6, 2))))
    data = saved.getvalue()
    header = retyped(data[10:128].decode().rstrip(), random).ljust(117) + b"\n"
    path.write_bytes(
        random.pick(
            damaged(data, random), data[:8] + (len(header) % (1 << 16)).to_bytes(2, "little") + header + data[128:]
        )
    )
    with warnings.catch_warnings(action="ignore"):  # NumPy's, of old spellings in a header
        found, written = _recording(path), np.load(path)
    assert sorted(found.samples.flat) == sorted(written.astype("f4").flat)


def _recording(path):
    with may_refuse(tm.FormatError, path):
        found = recording.read(path)
    assert found.samples.ndim == 2 and found.samples.size and np.isfinite(found.samples).all()
    return found
