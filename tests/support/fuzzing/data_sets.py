"""IDX, CIFAR and NumPy archives. What is accepted must be what a plain reading of the bytes gives."""

import gzip
import io
import struct

import numpy as np
from idx_files import CODES, write_split

import pytiml as tm

from .mutations import INTEGERS, damaged
from .verdicts import may_refuse


def idx(random, folder):
    images = random.integers(100, size=(3, *random.sizes(random.between(1, 3), 1, 3)))
    paths = write_split(folder, "train", images.astype(">" + random.pick(*CODES)), np.arange(3, dtype="u1"))
    victim = random.pick(*paths)
    data = bytearray(victim.read_bytes())
    match random.pick("bytes", "gzip", "within gzip", "sizes"):
        case "bytes":
            data = damaged(data, random)
        case "gzip":
            data = damaged(gzip.compress(data, mtime=0), random)
        case "within gzip":
            data = gzip.compress(damaged(data, random))
        case "sizes":
            sizes = [random.pick(*INTEGERS) % (1 << 32) for _ in range(data[3])]
            data[4:] = struct.pack(f">{len(sizes)}I", *sizes) + random.pick(b"", data[4 + 4 * len(sizes) :])
    victim.write_bytes(data)

    with may_refuse(tm.FormatError, folder):
        loaded = tm.datasets.load(folder)
    for actual, path in zip((loaded.x, loaded.y), paths, strict=True):
        data = path.read_bytes()
        data = gzip.decompress(data) if data[0] else data
        sizes = struct.unpack_from(f">{data[3]}I", data, 4)
        code = dict(zip(CODES.values(), "Bbhifd", strict=True))[data[2]]
        assert [size for size in actual.shape if size != 1] == [size for size in sizes if size != 1]
        values = [value for (value,) in struct.iter_unpack(f">{code}", data[4 + 4 * len(sizes) :])]
        np.testing.assert_array_equal(actual.ravel(), values)


def cifar(random, folder):
    name, labels, classes = random.pick(("data_batch_1.bin", 1, 10), ("train.bin", 2, 100))
    for stale in folder.glob("*.bin"):
        stale.unlink()
    records = b"".join(bytes([random.between(0, 9)] * labels) + random.bytes(3072) for _ in range(3))
    data = damaged(records, random, head=labels)
    (folder / name).write_bytes(data)

    with may_refuse(tm.FormatError, folder):
        loaded = tm.datasets.load(folder)
    assert len(loaded) * (labels + 3072) == len(data)
    for index in range(len(loaded)):
        (image, label), start = loaded[index], index * (labels + 3072) + labels
        assert label == data[start - 1] < classes
        assert image.tobytes() == data[start : start + 3072]


def npz(random, folder):
    x, y, archive = random.integers(256, size=(3, 2, 2, 2), dtype="u1"), np.arange(3), io.BytesIO()
    random.pick(np.savez, np.savez_compressed)(archive, x=x, y=y)
    path = folder / "data.npz"
    path.write_bytes(damaged(archive.getvalue(), random))

    with may_refuse(tm.FormatError, path):
        loaded = tm.datasets.load(path)
    np.testing.assert_array_equal(loaded.x, x)
    np.testing.assert_array_equal(loaded.y, y)
