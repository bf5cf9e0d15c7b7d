"""A slip in a configuration is blamed on its file, and not followed in silence."""

import json

import pytest
from fuzzing.configurations import PROCESSOR, TRANSFORMERS, narrow_resnet
from safetensors.numpy import save_file

import pytiml as tm


@pytest.mark.parametrize(
    ("config", "processor", "message"),
    [
        ([], PROCESSOR, "config.json: .* must be a table"),
        (TRANSFORMERS | {"id2label": {"0": "cat", "1": None}}, PROCESSOR, "config.json: its labels must be"),
        (TRANSFORMERS, PROCESSOR | {"do_normalize": "false"}, "preprocessor_config.json: .* do_normalize='false'"),
    ],
)
def test_it_is_refused(config, processor, message, tmp_path):
    save_file(narrow_resnet(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    with pytest.raises((ValueError, TypeError), match=message):
        tm.models.pretrained(tmp_path, threads=1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_one_that_windows_saved_is_not_damaged(encoding, tmp_path):
    save_file(narrow_resnet(), tmp_path / "model.safetensors")
    config = TRANSFORMERS | {"id2label": {"0": "Kätzchen", "1": "Hund"}}
    (tmp_path / "config.json").write_text(json.dumps(config, ensure_ascii=False), encoding)
    assert tm.models.pretrained(tmp_path, threads=1).classes == ["Kätzchen", "Hund"]
