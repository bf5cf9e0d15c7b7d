"""What a model's metadata holds of a network: its class names, its preprocessing and its task."""

import json
from collections.abc import Mapping
from typing import Any

from pytiml._api.network import CNN
from pytiml._base.description import Description
from pytiml._files.models import PIXELS
from pytiml._files.schema import from_table, to_table
from pytiml._model.options import Options

PRODUCER = "pytiml"
KEYS = {option: f"{PRODUCER}.{option}" for option in ("classes", "preprocess", "task", "loss")}
KEEPS_DEPTHS = {f"{PRODUCER}.{key}": value for key, value in PIXELS.items()}


def metadata_of(net: CNN) -> dict[str, str]:
    options = net._options.as_dict() | ({} if net.task and not net._options.loss._is_custom else {"loss": None})
    metadata = {key: json.dumps(to_table(options[option])) for option, key in KEYS.items() if options[option]}
    return metadata | ({} if net._options.legacy_pixels else KEEPS_DEPTHS)


def options_in(metadata: Mapping[str, str], is_ours: bool) -> dict[str, Any]:
    options = {option: json.loads(metadata[key]) for option, key in KEYS.items() if key in metadata}
    options |= {name: from_table(table, Description) for name, table in options.items() if name != "classes"}
    if is_ours and not KEEPS_DEPTHS.items() <= metadata.items():
        options["legacy_pixels"] = True
    Options.parse(options)
    return options
