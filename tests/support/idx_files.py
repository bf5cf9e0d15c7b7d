"""Writes IDX files for the tests."""

import numpy as np

CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}


def idx_bytes(values):
    header = bytes([0, 0, CODES[values.dtype.str[1:]], values.ndim])
    return header + np.array(values.shape, ">u4").tobytes() + values.tobytes()


def write_split(folder, prefix, images, labels):
    folder.mkdir(exist_ok=True)
    paths = folder / f"{prefix}-images-idx3-ubyte", folder / f"{prefix}-labels-idx1-ubyte"
    for path, values in zip(paths, (images, labels), strict=True):
        path.write_bytes(idx_bytes(values))
    return paths
