"""What a model's metadata holds of a network: its class names and its preprocessing."""

import json
from collections.abc import Mapping
from typing import Any

from pytiml._api.network import CNN
from pytiml._base.description import Description
from pytiml._files.schema import from_table, to_table
from pytiml._model.options import Options

PRODUCER = "pytiml"
KEYS = {option: f"{PRODUCER}.{option}" for option in ("classes", "preprocess")}


def metadata_of(net: CNN) -> dict[str, str]:
    return {key: json.dumps(to_table(getattr(net, option))) for option, key in KEYS.items() if getattr(net, option)}


def options_in(metadata: Mapping[str, str]) -> dict[str, Any]:
    options = {option: json.loads(metadata[key]) for option, key in KEYS.items() if key in metadata}
    if "preprocess" in options:
        options["preprocess"] = from_table(options["preprocess"], Description)
    Options.parse(options)
    return options
