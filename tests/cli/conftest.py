from typing import NamedTuple

import pytest

from pytiml._cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def pytiml(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda line: Result(main(line.split()), *capsys.readouterr())
