"""Hashes of what the importable pytiml computes. It keeps to names that every released version has.

As a script, it prints the hashes of one build as JSON.
"""

import hashlib
import json
import platform
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from networks import ALL_NETWORKS
from samples import least_budget, per_pixel, state_of

import pytiml as tm

SHAPE = (3, 24, 20)
FIRST_MODEL = Path(__file__).parents[2] / "tests/promises/format-1/model.safetensors"


def every_layer() -> list[tm.Layer]:
    """The tests' network of that name, as it was first released. Theirs grows with layers that older commits lack."""
    return tm.load(FIRST_MODEL).layers


class Case(NamedTuple):
    layers: Callable[[], list[tm.Layer]]
    input_shape: tuple[int, ...]
    options: dict[str, Any]
    least_memory: bool = False


def small(layers: Callable[[], list[tm.Layer]] = every_layer, least_memory: bool = False, **options: Any) -> Case:
    return Case(layers, SHAPE, {"max_batch": 9, **options}, least_memory)


def large(name: str, **options: Any) -> Case:
    network = ALL_NETWORKS[name]
    return Case(network.layers, network.input_shape, {"max_batch": network.batch, **options})


HEAD_ALONE = {"level": tm.Level.INFER, "levels": {"head": tm.Level.TRAIN}}
SMALL_CASES = {
    "every_layer": small(),
    "every_layer, AdamW and clipping": small(optimizer=tm.AdamW(0.01, clip_norm=0.1), input_grad=True),
    "every_layer, Adam and three copies": small(optimizer=tm.Adam(tm.Cosine(0.01, 5), weight_decay=0.1), copies=3),
    "every_layer, inspected": small(level=tm.Level.TRAIN_INSPECT, copies=2),
    "every_layer, in slices": small(optimizer=tm.SGD(0.1, 0.9, 0.01, nesterov=True), micro_batch=4),
    "every_layer, in the least memory": small(least_memory=True),
    "every_layer, head alone": small(**HEAD_ALONE),
    "per_pixel, weighted classes": small(per_pixel, loss=tm.CrossEntropy(2, [1, 2, 3, 4], 0.1)),
    "per_pixel, squared error": small(per_pixel, loss=tm.MSE()),
    "per_pixel, binary cross-entropy": small(per_pixel, loss=tm.BinaryCrossEntropy([1, 2, 3, 4])),
    "lenet": large("lenet"),
}
CASES = SMALL_CASES | {
    **{name: large(name) for name in ALL_NETWORKS},
    "resnet18, head alone": large("resnet18", max_batch=2, **HEAD_ALONE),
    "mobilenet_v2, in the least memory": large("mobilenet_v2", max_batch=2)._replace(least_memory=True),
}


def digest(value: Any) -> str:
    hashed = hashlib.sha256()
    for key, each in value.items() if isinstance(value, Mapping) else [("", value)]:
        hashed.update(key.encode() + np.asarray(each).tobytes())
    return hashed.hexdigest()[:12]


def hashes_of(case: Case, dtype: str) -> dict[str, str]:
    options = {"optimizer": tm.SGD(1e-3, 0.9), "threads": 2, "dtype": dtype} | case.options
    if case.least_memory:
        options["memory_budget"] = least_budget(case.layers(), case.input_shape, **options)
    net, random = tm.CNN(case.layers(), case.input_shape, **options), np.random.default_rng(0)
    count, (classes, *pixels) = net.plan.max_batch, net[net.layers[-1].name].shape
    x = random.standard_normal((count, *case.input_shape), np.float32)
    takes_classes = isinstance(options.get("loss", tm.CrossEntropy()), tm.CrossEntropy)
    y = random.integers(classes, size=(count, *pixels)) if takes_classes else random.random((count, classes, *pixels))
    server = net.copy(share_params=True, optimizer=None, level=tm.Level.INFER, levels={}, max_batch=1, copies=1)

    results = {"plans": [repr(each.plan) for each in (net, server)], "first predictions": server.predict(x[:1])}
    results["loss"] = net.accumulate(x, y)
    results["gradients"] = net.get_grads()
    net.update()
    scores = net.forward(x[: net.plan.micro_batch // 2 + 1])
    dx = net.backward(scores / scores.size)
    results["forward and backward"] = net.get_grads() | {"scores": scores, "dx": [] if dx is None else dx}
    results["state"] = state_of(net)
    net.update()
    results["trained parameters"] = net.get_params()
    results["predictions"] = {"batch": net.predict(x), "one image": server.predict(x[:1])}
    net.write_state(buffer := bytearray(net.state_nbytes))
    with tempfile.TemporaryDirectory() as folder:
        net.save(path := Path(folder, "checkpoint"), state=True)
        results["files"] = {"checkpoint": bytearray(path.read_bytes()), "state buffer": buffer}
    return {name: digest(value) for name, value in results.items()}


def toolchain() -> str:
    """Compilers differ in which products they fuse with a sum, and C libraries in their logarithms."""
    return f"{tm.build_info()['compiler']} with {' '.join(platform.libc_ver())} on {platform.machine()}"


if __name__ == "__main__":
    dtype, cases = sys.argv[1], SMALL_CASES if sys.argv[2] == "small" else CASES
    hashes = {name: hashes_of(case, dtype) for name, case in cases.items()}
    print(json.dumps({"file": tm.__file__, "toolchain": toolchain(), "hashes": hashes}))
