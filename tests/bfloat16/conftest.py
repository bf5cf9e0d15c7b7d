import pytest
from numerics import Random

import pytiml as tm
from pytiml._machine import builds


@pytest.fixture(params=[*builds.FLOAT_BUILDS, *{"avx512bf16"}.intersection(tm.build_info()["available"])])
def rng(request, monkeypatch):
    """Runs a test on every build for bfloat16. Each gets cases of its own, the same in every run."""
    monkeypatch.setattr(builds, "isa", request.param)
    return Random(request.node.name)
