"""The same seed, data and options give the bits that were recorded. `make same-bits` covers the large networks too.

A change that is meant to round otherwise, or to plan otherwise, records them anew with that tool.
"""

import json
from pathlib import Path

import bits
import pytest
from same_bits import differences

from pytiml._machine import builds

RECORD = json.loads((Path(__file__).parent / "bits.json").read_text())


@pytest.mark.skipif(bits.toolchain() != RECORD["toolchain"], reason=f"the record is of {RECORD['toolchain']}")
@pytest.mark.parametrize("case", bits.SMALL_CASES)
def test_results_and_plans_are_the_recorded_ones(case, dtype, monkeypatch):
    widest = next(each for each in builds.FLOAT_BUILDS if f"{each}: {case}" in RECORD["hashes"])  # that both ran
    monkeypatch.setattr(builds, "isa", widest)
    build = dtype if dtype == "float64" else widest
    assert bits.hashes_of(bits.SMALL_CASES[case], dtype) == RECORD["hashes"][f"{build}: {case}"]


def test_one_changed_bit_is_found_and_named():
    one, other = ({"a": {"loss": "0", "gradients": bits.digest({"w": [1.0, zero]})}} for zero in (0.0, -0.0))
    assert list(differences(one, one | {"b": {}})) == []
    assert list(differences(one, other)) == ["a: gradients"]
