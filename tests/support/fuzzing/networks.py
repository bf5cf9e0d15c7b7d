"""Model files, state buffers and TOML. Most get a fresh checksum after the damage, or nothing would get past it."""

import json
import tomllib
import warnings
import zlib
from functools import cache, partial
from pathlib import Path

import numpy as np
import safetensors.numpy
from samples import (
    SHAPE,
    assert_same,
    batch,
    every_layer,
    everything,
    extended_layers,
    plain,
    state_of,
    trained,
    trainer,
)

import pytiml as tm
from pytiml._base.tensors import Tensor
from pytiml._files.recipe import read_recipe
from pytiml._files.safetensors import write
from pytiml._files.schema import to_table
from pytiml._runtime.state import PREFIX

from .mutations import another_integer, damaged, mutate
from .verdicts import may_refuse

SAVED = Path(__file__).parents[2] / "promises/format-1"
MODEL, CHECKPOINT = SAVED / "model.safetensors", SAVED / "checkpoint.safetensors"
LONGEST_RUN = 1e9  # FLOPs; a network may be valid and still take for ever


def model_bytes(random, folder):
    original, path = random.pick(MODEL, CHECKPOINT), folder / "net"
    path.write_bytes(damaged(original.read_bytes(), random, head=16))
    _assert_refused_or_unchanged(path, original)


def model_header(random, folder):
    header, data = _split(CHECKPOINT)
    mutate(header, random)
    text = json.dumps(header).encode()
    (folder / "net").write_bytes(len(text).to_bytes(8, "little") + text + data)
    _assert_refused_or_unchanged(folder / "net", CHECKPOINT)


def _assert_refused_or_unchanged(path, original):
    with may_refuse(tm.FormatError, path):
        net = tm.load(path, threads=1)
    assert_same(everything(net), everything(tm.load(original, threads=1)))


def _split(path):
    whole = path.read_bytes()
    end = 8 + int.from_bytes(whole[:8], "little")
    return json.loads(whole[8:end]), whole[end:]


def model_contents(random, folder):
    _change_contents(random.pick(MODEL, CHECKPOINT, CHECKPOINT), random, folder)


def extended_model_contents(random, folder):
    _change_saved(_extended_model, random, folder)


def int8_model_contents(random, folder):
    _change_saved(_int8_model, random, folder)


def bfloat16_model_contents(random, folder):
    _change_saved(_bfloat16_trainer, random, folder)


def task_model_contents(random, folder):
    _change_saved(random.pick(_detector, _model_of_anomalies, _model_of_values), random, folder)


def _change_saved(build, random, folder):
    if not (original := folder / build.__name__).exists():
        net = build()
        net.save(original, state=net.lr is not None)
    _change_contents(original, random, folder)


def _extended_model():
    return tm.CNN(extended_layers(), SHAPE)


def _int8_model():
    return tm.quantize(tm.CNN(plain(), SHAPE, threads=1), batch()[0])


def _bfloat16_trainer():
    net = trainer(precision="bfloat16", optimizer=tm.Adam())
    net.train_step(*batch())
    return net


def _detector():
    options = {"classes": ["a", "b"], "preprocess": tm.Preprocess(letterbox=True), "loss": tm.CentreLoss()}
    return tm.CNN([tm.Conv(6, 3, padding=1)], SHAPE, task=tm.Boxes(), **options)


def _model_of_anomalies():
    layers = [tm.Conv(1, 1, name="heat"), tm.GlobalMaxPool(), tm.Flatten(name="score")]
    return tm.CNN(layers, SHAPE, outputs=["heat", "score"], task=tm.Anomalies(1.25))


def _model_of_values():
    layers = [tm.LogMel(8000, 16, 8, 4), tm.GlobalAvgPool(), tm.Linear(2)]
    preprocess = tm.Preprocess(rate=8000, columns=["x"], label_column="a,b")
    return tm.CNN(layers, (1, 64), classes=["a", "b"], loss=tm.MSE(), task=tm.Values(), preprocess=preprocess)


def _change_contents(original, random, folder):
    path = folder / "net"
    metadata, tensors = _split(original)[0]["__metadata__"], safetensors.numpy.load_file(original)
    del metadata["checksum"]
    if part := random.pick(*(name for name in ("graph", "options", "progress", "run") if name in metadata), None):
        document = [json.loads(metadata[part])]
        mutate(document, random)
        metadata[part] = json.dumps(document[0] if document else None)
    else:
        key = random.pick(*sorted(tensors))
        tensors[key] = _another_tensor(tensors[key], random)
    with path.open("wb") as file:
        entries = {key: Tensor(t.dtype, t.shape, partial(list, [t])) for key, t in tensors.items()}
        write(file, metadata, entries)

    with may_refuse(tm.FormatError, path):
        net = tm.load(path, threads=1)
    for key, values in net.get_params().items():
        np.testing.assert_array_equal(values, tensors[key], key)
    if part is None and original is CHECKPOINT:
        for key, values in state_of(net).items():
            saved = tensors[f"state/{key}"][: len(values)]
            assert saved.shape[1:] == values.shape[1:], key
            np.testing.assert_array_equal(values[: len(saved)], saved, key)
    _use(net, folder)


def _another_tensor(values, random):
    return random.pick(
        *(values[:1], values[..., :1], values[:0], values[None], values.ravel(), values.ravel()[:1].reshape(())),
        *(np.concatenate([values, values]), values.T, values.astype("f8"), values.astype("i8"), values.astype("u1")),
    )


def _use(net, folder):
    """Whatever was accepted has to run, train, show its state and be saved."""
    flops = sum(node.flops for node in net._engine.graph.nodes.values())
    if flops * net.plan.max_batch > LONGEST_RUN:
        return
    x = np.ones((2, *net.input_shape), "f4")
    scores = net.predict(x)
    if net.lr is not None and net.input_shape == SHAPE and net.get_grads():
        # The data may not suit the loss, the scale, or a run that was saved within an epoch.
        with (
            may_refuse((ValueError, tm.NonFiniteError)),
            warnings.catch_warnings(action="ignore", category=UserWarning),
        ):
            tm.fit(net, batch(10), 2)
        scores = net.predict(x)
    state_of(net)
    net.save(folder / "again", state=True)
    np.testing.assert_equal(tm.load(folder / "again", threads=1).predict(x), scores)


@cache
def _written_state():
    net = trained(level=tm.Level.TRAIN_INSPECT, optimizer=tm.Adam(), copies=2)
    memory = bytearray(net.state_nbytes)
    net.write_state(memory)
    return bytes(memory), net._state_image.counters.size


def state(random, folder):
    good, counters = _written_state()
    start = PREFIX.size
    if random.pick("damaged", "sealed", "sealed") == "damaged":
        memory = bytearray(damaged(good, random, head=start))
    else:
        memory = bytearray(good)
        numbers = np.frombuffer(memory, "<i8", counters, start)
        at = random.pick(random.between(0, 2), random.between(0, counters - 1))
        numbers[at] = another_integer(int(numbers[at]), random)
        memory[start - 4 : start] = zlib.crc32(memory[start:]).to_bytes(4, "little")

    net = trainer(level=tm.Level.TRAIN_INSPECT, optimizer=tm.Adam(), copies=2)
    before, after = bytearray(len(good)), bytearray(len(good))
    net.write_state(before)
    try:
        with may_refuse(tm.FormatError, "the "):
            net.read_state(memory)
            before = memory[: len(good)]
    finally:
        net.write_state(after)
        assert after == before
    state_of(net)
    net.save(folder / "net", state=True)
    assert tm.load(folder / "net").step == net.step >= 0
    assert np.isfinite(net.train_step(*batch()))
    net.write_state(after)


def toml(random, folder, layers=every_layer):
    training = {"epochs": 2, "batch_size": 3, "levels": {"conv*": "TRAIN_INSPECT"}, "loss": {"type": "CrossEntropy"}}
    training |= {"memory_budget": "1MB", "micro_batch": 2}
    training["optimizer"] = to_table(tm.SGD(tm.StepLR(0.01, 2), momentum=0.9))
    document = {"input_shape": list(SHAPE), "layers": to_table(layers()), "classes": list("abcd")}
    document = _without_nulls(document | {"preprocess": {"crop": 0.9}, "training": training})
    as_text = random.pick(False, False, True)
    for _ in range(0 if as_text else random.pick(1, 1, 2)):
        mutate(document, random)
    text = "\n".join(f"{key} = {_toml(value)}" for key, value in _without_nulls(document).items()).encode()
    path = folder / "net.toml"
    path.write_bytes(damaged(text, random) if as_text else text)

    with may_refuse((ValueError, TypeError), path):
        recipe = read_recipe(path)
    written = tomllib.loads(path.read_text("utf-8-sig"))
    for layer, table in zip(recipe.graph.layers, written["layers"], strict=True):
        assert all(to_table(getattr(layer, key)) == table[key] for key in table.keys() - {"type", "terms"})
    with may_refuse(ValueError):  # options are checked against the layers here
        net = tm.CNN(recipe.graph.layers, recipe.graph.input.public, **{"max_batch": 2} | recipe.options, threads=1)
    _use(net, folder)


def extended_toml(random, folder):
    toml(random, folder, extended_layers)


def _without_nulls(value):
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return repr(value) if isinstance(value, float) else json.dumps(value)
