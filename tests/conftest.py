import os
from typing import NamedTuple

import pytest
from c_exports import Toolchain

from pytiml._cli import main
from pytiml._machine import builds

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would report its use


@pytest.fixture(params=[*builds.FLOAT_BUILDS, "float64"])
def dtype(request, monkeypatch):
    """Runs a test on every build that this processor can run. Pass it on as `dtype=`."""
    if request.param == "float64":
        return "float64"
    monkeypatch.setattr(builds, "isa", request.param)
    return "float32"


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def pytiml(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda line: Result(main(line.split()), *capsys.readouterr())


@pytest.fixture(scope="session")
def toolchain(tmp_path_factory):
    """tools/checks/c_library runs the tests of exports again with other compilers and flags."""
    base = tmp_path_factory.getbasetemp()
    cache = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "kernels"
    return Toolchain(cache, os.environ.get("EXPORT_CC", "cc"), os.environ.get("EXPORT_CFLAGS", ""))
