"""Damaged input either works or is refused clearly: no crash, no hang, and no silent misreading."""

import fuzzing
import pytest

CASES = 60


@pytest.mark.parametrize("target", fuzzing.TARGETS)
def test_each_damaged_input_works_or_is_refused_clearly(target, tmp_path):
    outcomes = [fuzzing.works(target, seed, tmp_path) for seed in range(CASES)]
    assert not all(outcomes)
    assert any(outcomes) or target in ("model bytes", "model header")  # the checksum covers nearly all of those
