"""Where weights and their configuration lie: in a folder, or on the Hugging Face hub."""

import json
import os
import re
import warnings
from pathlib import Path
from typing import Any

from pytiml._base import checks
from pytiml._base.errors import FormatError, import_extra
from pytiml._files.text import require_small

WEIGHTS_FILE, CONFIG_FILE, PROCESSOR_FILE = "model.safetensors", "config.json", "preprocessor_config.json"


def is_hub_name(name: str | os.PathLike[str]) -> bool:
    return (
        isinstance(name, str)
        and bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name))
        and not name.endswith((".safetensors", ".onnx", ".toml"))
        and not Path(name).exists()
    )


class Repository:
    """Only the weights have to be there."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.source, self.is_remote = source, is_hub_name(source)
        if self.is_remote:
            self.weights = _download(str(source), WEIGHTS_FILE)
        elif Path(source).is_dir():
            self.weights = Path(source, WEIGHTS_FILE)
            if not self.weights.exists():
                raise FileNotFoundError(f"{source} is given as the model, but it is a folder without a {WEIGHTS_FILE}")
        else:
            self.weights = Path(source)

    def config(self, name: str) -> dict[str, Any]:
        """What the JSON file of that name holds, which is nothing if there is none."""
        if not self.is_remote:
            path = self.weights.with_name(name)
            return _read_config(path) if path.exists() else {}
        try:
            return _read_config(_download(str(self.source), name))
        except OSError as error:
            reason = error.__cause__
            if not isinstance(
                reason, FileNotFoundError | import_extra("huggingface_hub.utils", "hub").EntryNotFoundError
            ):
                raise
            if (
                isinstance(reason, FileNotFoundError) and reason.__cause__
            ):  # not in the cache, and no answer from the hub
                warnings.warn(f"the hub did not say if {self.source} has a {name}, so it is used without", stacklevel=1)
            return {}


def hub_config(repository: str) -> dict[str, Any]:
    return _read_config(_download(repository, CONFIG_FILE))


def _download(repository: str, name: str) -> Path:
    hub = import_extra("huggingface_hub", "hub")
    try:
        return Path(hub.hf_hub_download(repository, name))
    except Exception as error:  # its errors and those of its HTTP client have no base in common
        reason = str(error).strip().partition("\n")[0]
        raise OSError(
            f"{repository} is not a file, and the Hugging Face hub gave no {name} for it: {reason}"
        ) from error


def _read_config(path: Path) -> dict[str, Any]:
    require_small(path, "a model's configuration")
    try:
        return without_nulls(checks.checked("it", json.loads(path.read_bytes()), checks.instance(dict, "a table")))
    except (ValueError, TypeError, RecursionError) as error:
        raise FormatError(f"{path}: not a model's configuration: {error}") from None


def without_nulls(settings: dict[str, Any]) -> dict[str, Any]:
    """Both libraries write null for a setting that is left at its default."""
    return {key: value for key, value in settings.items() if value is not None}
