"""Layers, losses, optimizers and schedules are immutable values."""

import dataclasses
import json
import pickle
import pprint

import numpy as np
import pytest
from samples import SHAPE, every_layer, extended_layers

import pytiml as tm
from pytiml._base.description import Description
from pytiml._files.schema import from_table, to_table

# No network of the samples has these: they take signals, or pass no gradient.
APART = [tm.Spectrogram(16, 4), tm.LogMel(8000, 8, 64, scale="htk"), tm.NearestDistance(3)]
DESCRIPTIONS = [
    *APART,
    *(tm.Anomalies(1.5), tm.Boxes("yolov8", 0.5), tm.Values(), tm.CentreLoss(7), tm.MSE([1, 2])),
    *every_layer(),
    *extended_layers(),
    tm.Constant([[1, -2]], (3, 2)),
    tm.Slice((None, 1), (-1, None), axis=(2, 3)),
    tm.Conv(4, 3, shares=["stem.weight"]),
    tm.Clip(low=-np.inf, high=1),
    *(tm.Int8(output=(0.1, 3)), tm.Conv(4, 3, int8=tm.Int8((0.5, 0), (1e-3, 255)))),
    tm.ConvTranspose(4, (3, 2), [2, 1], (1, 0, 2, 0), output_padding=(1, 0), caffe_mode=False, init="he"),
    *(tm.CrossEntropy(255, [1, 2, 3], 0.1), tm.MSE(), tm.BinaryCrossEntropy([1, 2])),
    *(tm.SGD(0.1, 0.9, nesterov=True), tm.Adam(betas=[0.8, 0.9]), tm.AdamW(tm.Cosine(0.1), clip_norm=1)),
    *(tm.L1(), tm.Huber(2), tm.Focal(1, [1, 2], ignore_index=3), tm.Dice(2), tm.SoftCrossEntropy([1, 2])),
    *(tm.BinaryFocal(1, pos_weight=2), tm.BinaryDice(), tm.MSE() + 2 * tm.L1(), tm.CustomLoss("mine")),
    *(tm.Warmup(tm.Cosine(0.1), 5), tm.SGD(1, lr_scales={"a*": 0.5}, weight_decays={"*.bias": 0})),
    *(tm.StepLR(0.1, 10), tm.Cosine(0.1, 100), tm.OneCycle(0.1)),
    *(tm.Preprocess(0.9, interpolation="bicubic"), tm.Augment(shift=2)),
]
PUBLIC = {name: getattr(tm, name) for name in tm.__all__}


def test_the_samples_cover_every_public_kind():
    public = {kind for kind in PUBLIC.values() if isinstance(kind, type) and issubclass(kind, Description)}
    assert {type(each) for each in DESCRIPTIONS} == public - {tm.Layer}
    layers = every_layer() + extended_layers() + APART
    assert {type(each) for each in layers} == {kind for kind in public if tm.Layer in kind.__mro__[1:]}


@pytest.mark.parametrize("description", DESCRIPTIONS, ids=lambda each: type(each).__name__)
def test_a_description_is_frozen_and_survives_pickle_repr_and_json(description):
    with pytest.raises(dataclasses.FrozenInstanceError):
        description.name = "changed"
    for twin in (
        pickle.loads(pickle.dumps(description)),
        eval(repr(description), PUBLIC | {"inf": np.inf}),
        from_table(json.loads(json.dumps(to_table(description))), Description),
    ):
        assert twin == description
        assert hash(twin) == hash(description)


def test_the_standard_library_takes_a_description_for_a_dataclass():
    layer = tm.Linear(4, name="head")
    assert dataclasses.replace(layer, features=5) == tm.Linear(5, name="head")
    assert dataclasses.asdict(layer) == {
        "name": "head",
        "inputs": None,
        "shares": None,
        "int8": None,
        "features": 4,
        "bias": True,
        "init": "uniform",
        "axis": None,
        "transposed": False,
    }
    assert pprint.pformat(layer, width=1) == "Linear(4, name='head')"
    assert (tm.Linear.__match_args__, tm.Linear.name) == (("features", "bias", "init", "axis", "transposed"), None)
    with pytest.raises(ValueError, match="features must be at least 1"):
        dataclasses.replace(layer, features=0)


def test_kind_arguments_and_name_all_count_for_equality():
    assert tm.Conv(4, 3) != tm.ConvTranspose(4, 3)
    assert tm.Conv(4, 3) != tm.Conv(4, 3, stride=2)
    assert tm.Conv(4, 3) != tm.Conv(4, 3, name="stem")
    assert tm.Adam(weight_decay=0.01) != tm.AdamW()


def test_a_description_does_not_keep_the_callers_list():
    inputs = ["a", "b"]
    layer = tm.Add(inputs=inputs)
    inputs.append("c")
    assert layer.inputs == ("a", "b")


def test_numpy_values_become_plain_ones():
    layer = tm.Conv(np.int64(4), np.array([3, 5]), bias=np.False_)
    assert repr(layer) == "Conv(4, (3, 5), bias=False)"


def test_building_leaves_the_descriptions_as_they_were():
    layers = every_layer()
    tm.CNN(layers, SHAPE).layers.clear()
    assert layers == every_layer()


@pytest.mark.parametrize(
    ("describe", "error", "message"),
    [
        (lambda: tm.Conv(0, 3), ValueError, "Conv: channels must be at least 1, got 0"),
        (lambda: tm.Conv(4.0, 3, name="stem"), TypeError, "stem: channels must be a whole number, got 4.0"),
        (lambda: tm.Conv(True, 3), TypeError, "channels must be a whole number"),
        (lambda: tm.Conv(4, (3, 3, 3)), ValueError, r"kernel_size must be .* got \(3, 3, 3\)"),
        (lambda: tm.Conv(4, 3, padding=-1), ValueError, "padding must be at least 0"),
        (lambda: tm.Conv(4, 3, bias="shared"), ValueError, "bias must be True or False or 'unshared'"),
        (lambda: tm.Dropout(1.5), ValueError, "p must be from 0 to 1"),
        (lambda: tm.Normalize(std=[1, 0]), ValueError, "std must be .* above 0"),
        (lambda: tm.ConvSum([tm.ReLU()]), TypeError, "terms must be .* a Conv or a ConvTranspose"),
        (lambda: tm.ReLU(name=""), ValueError, "name must be"),
        (lambda: tm.ReLU(inputs=[]), ValueError, "inputs must be"),
        (lambda: tm.SGD(float("nan")), ValueError, "SGD: lr must be finite"),
        (lambda: tm.SGD(0.1, nesterov=True), ValueError, "nesterov needs a momentum"),
        (lambda: tm.Adam(betas=(0.9, 1)), ValueError, "betas must be .* below 1"),
        (lambda: tm.CrossEntropy(class_weights=[1, -1]), ValueError, "class_weights must be"),
        (lambda: tm.StepLR(0.1, every=0), ValueError, "every must be at least 1"),
    ],
)
def test_a_bad_argument_is_refused_when_it_is_described(describe, error, message):
    with pytest.raises(error, match=message):
        describe()
