"""The JSON files of timm and transformers, beside weights that fit them."""

import json

from safetensors.numpy import save_file
from timm_files import tensor

from pytiml._model.graph import Graph
from pytiml._model.options import Options
from pytiml._zoo.pretrained import Pretrained

from .mutations import changed_json
from .verdicts import may_refuse

TIMM = {
    "architecture": "resnet18",
    "label_names": ["cat", "dog"],
    "model_args": {"act_layer": "silu", "in_chans": 3, "global_pool": "avg"},
    "pretrained_cfg": {"input_size": [3, 32, 32], "mean": [0.5, 0.4, 0.3], "std": [0.2, 0.25, 0.3], "crop_pct": 0.9},
}
TRANSFORMERS = {
    "model_type": "resnet",
    "layer_type": "basic",
    "hidden_act": "relu",
    "num_channels": 3,
    "downsample_in_bottleneck": False,
    "problem_type": "multi_label_classification",
    "id2label": {"0": "cat", "1": "dog"},
}
PROCESSOR = {
    "image_processor_type": "BitImageProcessor",
    "size": {"shortest_edge": 40},
    "crop_size": {"height": 32, "width": 32},
    "do_center_crop": True,
    "do_normalize": True,
    "resample": 3,
    "rescale_factor": 0.004,
    "image_mean": [0.5, 0.4, 0.3],
    "image_std": 0.2,
}


def hub_config(random, folder):
    if not (folder / "model.safetensors").exists():
        save_file(narrow_resnet(), folder / "model.safetensors")
    documents = {"config.json": random.pick(TIMM, TRANSFORMERS), "preprocessor_config.json": PROCESSOR}
    victim = "config.json" if documents["config.json"] is TIMM else random.pick(*documents)
    for name, document in documents.items():
        (folder / name).write_bytes(changed_json(document, random) if name == victim else json.dumps(document).encode())
    with may_refuse((ValueError, TypeError), folder):
        weights = Pretrained(folder)
        graph, options = weights.graph(), weights.defaults({})
    with may_refuse(ValueError, "normalize"):  # the number of its means is compared with the channels here
        Graph([options.pop("normalize"), *graph.layers], graph.input_shape)
    assert Options.parse(options).classes is None or len(options["classes"]) == 2


def narrow_resnet():
    """One block of four channels in each stage."""
    shapes = {"fc.weight": (2, 4), "fc.bias": (2,)}
    units = {("conv1", "bn1"): (3, 7, 7)}
    for stage in range(1, 5):
        units |= {(f"layer{stage}.0.conv{unit}", f"layer{stage}.0.bn{unit}"): (4, 3, 3) for unit in (1, 2)}
        units |= {(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1"): (4, 1, 1)} if stage > 1 else {}
    for (conv, norm), shape in units.items():
        shapes[f"{conv}.weight"] = (4, *shape)
        shapes |= {f"{norm}.{name}": (4,) for name in ("weight", "bias", "running_mean", "running_var")}
    return {name: tensor(name, shape) for name, shape in shapes.items()}
