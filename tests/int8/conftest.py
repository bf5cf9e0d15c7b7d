import pytest
from numerics import Random

import pytiml as tm
from pytiml._machine import builds


@pytest.fixture(params=tm.build_info()["available"])
def rng(request, monkeypatch):
    """Runs a test on every instruction set of this processor. Each gets cases of its own, the same in every run."""
    monkeypatch.setattr(builds, "isa", request.param)
    return Random(request.node.name)
