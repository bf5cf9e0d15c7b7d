import os

import pytest

from pytiml._machine import builds

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would report its use


@pytest.fixture(params=[*builds.FLOAT_BUILDS, "float64"])
def dtype(request, monkeypatch):
    """Runs a test on every build that this processor can run. Pass it on as `dtype=`."""
    if request.param == "float64":
        return "float64"
    monkeypatch.setattr(builds, "isa", request.param)
    return "float32"
