"""timm's families without timm: timm.json holds the tensors of a few small members, and what timm computes for them."""

import json

import numpy as np
import pytest
import timm_files
from PIL import Image

import pytiml as tm
from pytiml._cli import main

PINNED = json.loads(timm_files.PINNED.read_text())
MOBILE = "tf_mobilenetv3_small_075"


def tensors_of(name):
    entries = (entry.split(":") for entry in PINNED[name]["tensors"].split())
    return {key: timm_files.tensor(key, [int(size) for size in shape.split("x")]) for key, shape in entries}


def folder_of(name, tmp_path):
    return timm_files.write(tmp_path, tensors_of(name), name, PINNED[name]["arguments"])


def assert_as_timm(net, name):
    expected = np.array(PINNED[name]["outputs"])
    assert np.abs(expected[0] - expected[1]).max() > 0.01 * np.abs(expected).max()
    found = net.predict(timm_files.pixels(*PINNED[name]["sides"]))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("name", PINNED)
def test_each_computes_what_timm_does(name, tmp_path):
    assert_as_timm(tm.models.pretrained(folder_of(name, tmp_path), input_shape=(3, *PINNED[name]["sides"])), name)


def test_tensorflows_padding_follows_a_smaller_input(tmp_path):
    assert_as_timm(tm.models.pretrained(folder_of(MOBILE, tmp_path), max_input_shape=(3, 64, 64)), MOBILE)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("resnet34", 21_797_672),
        ("resnet101", 44_549_160),
        ("mobilenet_v3_small", 2_542_856),
        ("mobilenet_v3_large", 5_483_032),
        ("efficientnet_b0", 5_288_548),
        ("convnext_atto", 3_695_520),
        ("convnext_tiny", 28_589_128),
    ],
)
def test_each_plain_function_has_its_well_known_size(name, parameters):
    params = getattr(tm.models, name)(input_shape=(3, 32, 32)).get_params()
    assert sum(values.size for key, values in params.items() if "running" not in key) == parameters


@pytest.mark.parametrize("name", ["test_efficientnet", "test_convnext2.r160_in1k"])
def test_a_name_without_weights_learns(name):
    net = tm.models.untrained(name, classes=2, input_shape=(3, 32, 32), max_batch=2, optimizer=tm.AdamW(1e-3))
    losses = [net.train_step(timm_files.normalized(timm_files.pixels(32, 32)), [0, 1]) for _ in range(10)]
    assert losses[-1] < losses[0] / 2


def test_an_unknown_name_is_refused_with_the_nearest():
    with pytest.raises(ValueError, match="did you mean 'efficientnetv2_s'"):
        tm.models.untrained("efficientnet_v2_s")
    with pytest.raises(TypeError, match="architecture must be a name"):
        tm.models.pretrained("anything", architecture=18)


def test_a_bare_file_is_named_by_the_caller_where_its_tensors_leave_doubt(tmp_path):
    (folder_of(MOBILE, tmp_path) / "config.json").unlink()
    with pytest.raises(tm.FormatError, match="architecture= in Python"):
        tm.models.pretrained(tmp_path)
    with pytest.raises(tm.FormatError, match="not weights of mobilenetv3_large_100"):
        tm.models.pretrained(tmp_path, architecture="mobilenet_v3_large")
    options = {
        "input_shape": (3, *PINNED[MOBILE]["sides"]),
        "normalize": tm.Normalize(timm_files.MEAN, timm_files.STD, 1 / 255),
    }
    assert_as_timm(tm.models.pretrained(tmp_path / "model.safetensors", architecture=MOBILE, **options), MOBILE)


@pytest.mark.parametrize("name", ["seresnet18", "convnextv2_atto"])
def test_a_bare_file_of_other_families_shows_its_network(name, tmp_path):
    net = tm.models.untrained(name, input_shape=(3, 32, 32), classes=3)
    (timm_files.write(tmp_path, net.get_params(), name) / "config.json").unlink()
    loaded, x = tm.models.pretrained(tmp_path, input_shape=(3, 32, 32), normalize=None), timm_files.pixels(32, 32)
    np.testing.assert_array_equal(loaded.predict(x), net.predict(x))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("mobilenetv4_conv_small", {}, "architecture='mobilenetv4_conv_small'"),
        ("test_efficientnet", {"aa_layer": "blurpc"}, "aa_layer='blurpc'"),
        ("test_efficientnet", {"pad_type": "valid"}, "pad_type='valid'"),
        ("test_efficientnet", {"norm_layer": "groupnorm"}, "norm_layer='groupnorm'"),
        ("test_efficientnet", {"bn_eps": 0}, "bn_eps must be"),
        ("efficientnet_b0", {}, "not weights of efficientnet_b0"),
        ("convnext_atto", {"norm_layer": "rmsnorm2d"}, "norm_layer='rmsnorm2d'"),
    ],
)
def test_what_would_compute_something_else_is_refused_by_name(name, arguments, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        tm.models.pretrained(timm_files.write(tmp_path, tensors_of("test_efficientnet"), name, arguments))


def test_the_caller_and_the_configuration_must_agree(tmp_path):
    with pytest.raises(tm.FormatError, match=f"architecture='{MOBILE}' is not mobilenetv3_small_075"):
        tm.models.pretrained(folder_of(MOBILE, tmp_path), architecture="mobilenetv3_small_075")


@pytest.mark.parametrize("shape", [(0, 48, 3, 3), (48, 0, 3, 3), (48, 7, 3, 3), (47, 48, 3, 3), (48,), ()])
def test_a_tensor_that_fits_no_network_is_refused(shape, tmp_path):
    tensors = tensors_of("test_resnet") | {"layer3.0.conv2.weight": np.zeros(shape, "f4")}
    with pytest.raises(tm.FormatError, match="layer3_0_"):
        tm.models.pretrained(timm_files.write(tmp_path, tensors, "test_resnet"))


def test_weights_without_a_head_need_classes(tmp_path):
    tensors = {key: each for key, each in tensors_of("convnextv2_tiny").items() if not key.startswith("head.fc")}
    timm_files.write(tmp_path, tensors, "convnextv2_tiny")
    with pytest.raises(tm.FormatError, match="have no head; give them one with classes="):
        tm.models.pretrained(tmp_path)
    for count in (1, 3):
        net = tm.models.pretrained(tmp_path, classes=count)
        assert net["head"].shape == (count,)
        np.testing.assert_array_equal(net.get_params()["head_norm.bias"], tensors["head.norm.bias"])


@pytest.mark.parametrize("name", [MOBILE, "convnextv2_tiny"])
def test_the_command_line_trains_a_new_head_and_predicts(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(folder_of(name, tmp_path))
    for label in ("dark", "light"):
        (tmp_path / "data" / label).mkdir(parents=True)
        for number in range(5):
            Image.new("RGB", (40, 30), (number + 200 * (label == "light"),) * 3).save(f"data/{label}/{number}.png")
    assert main(["train", ".", "data", "--freeze", "--epochs", "2", "--size", "33", "-o", "mine.safetensors"]) == 0
    before, after = tm.models.pretrained(tmp_path).get_params(), tm.load("mine.safetensors").get_params()
    assert [key for key in before if not np.array_equal(before[key], after[key])] == ["head.weight", "head.bias"]
    for model, classes in (("mine.safetensors", 2), ("model.safetensors", 5)):
        capsys.readouterr()
        assert main(["predict", model, "data/dark/0.png", "--json", "--top", "9"]) == 0
        assert len(json.loads(capsys.readouterr().out)[0]["top"]) == classes
