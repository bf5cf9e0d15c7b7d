"""What a model's metadata holds of a network: its class names and its preprocessing."""

import json
from collections.abc import Mapping
from typing import Any

from pytiml._api.network import CNN
from pytiml._base.description import Description
from pytiml._files.models import PIXELS
from pytiml._files.schema import from_table, to_table
from pytiml._model.options import Options

PRODUCER = "pytiml"
KEYS = {option: f"{PRODUCER}.{option}" for option in ("classes", "preprocess")}
KEEPS_DEPTHS = {f"{PRODUCER}.{key}": value for key, value in PIXELS.items()}


def metadata_of(net: CNN) -> dict[str, str]:
    metadata = {key: json.dumps(to_table(getattr(net, option))) for option, key in KEYS.items() if getattr(net, option)}
    return metadata | ({} if net._options.legacy_pixels else KEEPS_DEPTHS)


def options_in(metadata: Mapping[str, str], is_ours: bool) -> dict[str, Any]:
    options = {option: json.loads(metadata[key]) for option, key in KEYS.items() if key in metadata}
    if "preprocess" in options:
        options["preprocess"] = from_table(options["preprocess"], Description)
    if is_ours and not KEEPS_DEPTHS.items() <= metadata.items():
        options["legacy_pixels"] = True
    Options.parse(options)
    return options
