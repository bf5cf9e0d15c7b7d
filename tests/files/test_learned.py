"""`from_c` takes and refuses the buffers that `model_load` does."""

import zlib
from pathlib import Path

import pytest
from samples import assert_same, everything

import pytiml as tm

EXPORT = Path(__file__).parents[1] / "promises/learned-1"
SAVED = (EXPORT / "learned.bin").read_bytes()


def test_padding_as_from_flash_does_no_harm(tmp_path):
    (tmp_path / "page").write_bytes(SAVED + b"\xff" * 4096)
    padded, exact = (tm.from_c(EXPORT, path, threads=1) for path in (tmp_path / "page", EXPORT / "learned.bin"))
    assert_same(everything(padded), everything(exact))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (SAVED[:-8] + b"\xff" * 4, "state/.* not finite"),
        (SAVED[:-4].replace(b"state/head.bias", b"state/head.Bias"), "fits no parameter"),
        (SAVED[:-4].replace(b"F32", b"I32"), "fits no parameter"),
    ],
    ids=["NaN in an average", "another name", "whole numbers"],
)
def test_a_right_checksum_is_not_enough(data, message, tmp_path):
    (tmp_path / "saved").write_bytes(data + zlib.crc32(data).to_bytes(4, "little"))
    with pytest.raises(tm.FormatError, match=message):
        tm.from_c(EXPORT, tmp_path / "saved", threads=1)
