"""Damaged input either works or is refused clearly: no crash, no hang, and no silent misreading."""

import fuzzing
import pytest

CASES = 60
FEWER = {"bfloat16 model contents": 15, "learned buffer": 30}  # as each takes long


@pytest.mark.parametrize("target", fuzzing.TARGETS)
def test_each_damaged_input_works_or_is_refused_clearly(target, tmp_path):
    outcomes = [fuzzing.works(target, seed, tmp_path) for seed in range(FEWER.get(target, CASES))]
    assert not all(outcomes)
    assert any(outcomes) or target in ("model bytes", "model header")  # the checksum covers nearly all of those


@pytest.mark.parametrize(
    ("target", "seed"),
    [("model contents", 46), ("model contents", 164), ("idx", 208), ("npz", 19), ("npz", 212)],
    ids=["a map without axes", "maps of unequal rows", "no values in a vast shape", "a negative offset", "encrypted"],
)
def test_what_longer_runs_have_found_is_refused(target, seed, tmp_path):
    assert not fuzzing.works(target, seed, tmp_path)


def test_the_output_of_a_refused_node_is_not_offered_as_a_place_to_cut(tmp_path):
    assert not fuzzing.works("onnx graph", 100437, tmp_path)
