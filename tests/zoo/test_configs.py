"""What lies beside pretrained weights: configurations, further tensors, and the hub's optional files."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save_file

import pytiml as tm
from pytiml._cli import main

SMALL = {"input_shape": (3, 32, 32), "threads": 1}
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    for name in ("resnet18", "resnet50"):
        save_file(getattr(tm.models, name)(**SMALL).get_params(), folder / name)
    return folder


@pytest.fixture
def configured(files, tmp_path):
    def build(config=None, processor=None, name="resnet18", **options):
        (tmp_path / "model.safetensors").symlink_to(files / name)
        for file, settings in (("config.json", config), ("preprocessor_config.json", processor)):
            if settings is not None:
                (tmp_path / file).write_text(json.dumps(settings), "utf-8-sig")
        return getattr(tm.models, name)(tmp_path, threads=1, **options)

    return build


def by_name(net):
    return {layer.name: layer for layer in net.layers}


@pytest.mark.parametrize(
    ("config", "inner"),
    [({"hidden_act": "silu"}, tm.ReLU), ({"model_args": {"act_layer": "swish", "drop_rate": 0.1}}, tm.SiLU)],
)
def test_the_activation_goes_where_each_library_puts_it(config, inner, configured):
    net = configured(config)
    layers = by_name(net)
    assert [type(each) for each in (net.layers[3], layers["layer2_0_relu1"], layers["layer2_0"])] == [
        tm.SiLU,
        inner,
        tm.SiLU,
    ]


@pytest.mark.parametrize(
    ("key", "strides"), [("downsample_in_bottleneck", [1, 1, 1, 2, 1, 2]), ("downsample_in_first_stage", [1, 2, 2] * 2)]
)
def test_the_strides_go_where_transformers_puts_them(key, strides, configured):
    layers = by_name(configured({key: True}, name="resnet50"))
    units = ("conv1", "conv2", "shortcut_conv")
    assert [layers[f"layer{stage}_0_{unit}"].stride for stage in (1, 2) for unit in units] == strides


@pytest.mark.parametrize("options", [{}, {"classes": [str(number) for number in range(1000)]}])
def test_the_problem_type_sets_the_loss(configured, options):
    net = configured({"problem_type": "multi_label_classification"}, **options)
    assert net._options.loss == tm.BinaryCrossEntropy()


@pytest.mark.parametrize(
    ("config", "processor", "size", "preprocess"),
    [
        ({"architecture": "tv_resnet18", "pretrained_cfg": {"crop_pct": None}}, None, (224, 224), (0.875,)),
        ({"pretrained_cfg": {"input_size": [3, 96, 64], "crop_mode": "squash"}}, None, (96, 64), (0.875, True)),
        ({"architecture": "resnet18", "crop_pct": 0.9, "input_size": [3, 64, 64]}, None, (64, 64), (0.9,)),
        ({"layer_type": "basic"}, None, (224, 224), (0.875, False, "bicubic")),
        (None, {"size": {"shortest_edge": 64}, "crop_pct": 0.5, "resample": 2}, (64, 64), (0.5,)),
        (None, {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 384}, (384, 384), (1, True, "bicubic")),
        (None, {"size": {"height": 48, "width": 64}, "resample": 0}, (48, 64), (1, True, "nearest")),
        (None, {"image_processor_type": "ViTImageProcessorFast", "size": 64, "resample": 2}, (64, 64), (1, True)),
        (
            None,
            {"image_processor_type": "BitImageProcessor", "size": 80, "crop_size": 60, "resample": 2},
            (60, 60),
            (0.75,),
        ),
    ],
)
def test_pictures_are_cut_as_configured(config, processor, size, preprocess, configured):
    net = configured(config, processor)
    assert (net["normalize1"].shape, net.preprocess) == ((3, *size), tm.Preprocess(*preprocess))


@pytest.mark.parametrize(
    ("processor", "values"),
    [
        ({"image_mean": [0.5] * 3, "image_std": 0.25}, ((0.5,) * 3, 0.25, 1 / 255)),
        ({"do_normalize": False, "image_mean": [0.5] * 3, "rescale_factor": 0.01}, (0, 1, 0.01)),
        ({"do_rescale": False}, (MEAN, STD, 1)),
    ],
)
def test_pixels_are_scaled_as_configured(processor, values, configured):
    assert configured(None, processor).layers[0] == tm.Normalize(*values, name="normalize1")


@pytest.mark.parametrize(
    ("config", "processor", "key"),
    [
        ({"architecture": "resnetblur18"}, None, "architecture"),
        ({"global_pool": "max"}, None, "global_pool"),
        ({"model_args": {"output_stride": 8}}, None, "output_stride"),
        ({"model_args": {"aa_layer": "blur"}}, None, "aa_layer"),
        ({"model_args": []}, None, "model_args"),
        ({"hidden_act": "gelu"}, None, "hidden_act"),
        ({"model_type": "bit"}, None, "model_type"),
        ({"auto_map": {"AutoModel": "own.Model"}}, None, "auto_map"),
        ({"pretrained_cfg": {"crop_mode": "border"}}, None, "crop_mode"),
        ({"pretrained_cfg": {"crop_pct": 1.15}}, None, "crop_pct"),
        (None, {"resample": 1}, "resample"),
        (None, {"do_resize": False}, "do_resize"),
        (None, {"do_flip_channel_order": True}, "do_flip_channel_order"),
        (None, {"size": {"shortest_edge": 64, "longest_edge": 99}}, "size"),
        (None, {"image_processor_type": "PoolFormerImageProcessor"}, "image_processor_type"),
    ],
)
def test_what_is_not_followed_is_refused_by_name(config, processor, key, configured, tmp_path, capsys):
    with pytest.raises((ValueError, TypeError), match=f"config.json: .*{key}"):
        configured(config, processor)
    assert main(["info", str(tmp_path)]) == 2
    assert key in capsys.readouterr().err.rpartition("config.json: ")[2]


def test_ones_own_preprocess_settles_a_refusal(configured):
    net = configured({"pretrained_cfg": {"crop_mode": "border"}}, preprocess=tm.Preprocess(0.5))
    assert net.preprocess == tm.Preprocess(0.5)


class EntryNotFoundError(Exception):
    pass


@pytest.fixture
def hub(files, monkeypatch):
    """A hub with one repository that has only weights. Its `error` is raised for everything else."""

    def download(repository, name):
        if (repository, name) != ("me/net", "model.safetensors"):
            raise mock.error
        return files / "resnet18"

    mock = SimpleNamespace(hf_hub_download=download, EntryNotFoundError=EntryNotFoundError)
    for module in ("huggingface_hub", "huggingface_hub.utils"):
        monkeypatch.setitem(sys.modules, module, mock)
    return mock


@pytest.mark.parametrize("error", [EntryNotFoundError, FileNotFoundError])
def test_only_the_weights_have_to_be_on_the_hub(error, hub):
    hub.error = error("not there")
    net = tm.models.resnet18("me/net", **SMALL)
    assert (net.classes, net.preprocess) == (None, tm.Preprocess(0.875))
    with pytest.raises(OSError, match=r"gave no model\.safetensors"):
        tm.models.resnet18("me/other")


def test_a_configuration_that_may_exist_is_not_dropped_in_silence(hub):
    hub.error = FileNotFoundError("not in the cache")
    hub.error.__cause__ = ConnectionError()
    with pytest.warns(UserWarning, match=r"did not say if me/net has a .*config\.json"):
        tm.models.resnet18("me/net", **SMALL)
    hub.error = PermissionError("the cache is read-only")
    with pytest.raises(OSError, match=r"config\.json .*read-only"):
        tm.models.resnet18("me/net", **SMALL)


def lenet_with(path, extras):
    """LeNet's weights in float32, and further tensors or other ones as (type, shape, bytes)."""
    tensors = {key: ("F32", each.shape, each.tobytes()) for key, each in tm.models.lenet().get_params().items()}
    header, data = {"__metadata__": None}, b""
    for name, (code, shape, values) in (tensors | extras).items():
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
        data += values
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return tm.models.lenet(path)


@pytest.mark.parametrize(
    ("code", "stored", "values"),
    [
        ("BF16", "803f 49c0", [1, -3.140625]),
        ("F8_E4M3", "7e 81", [448, -(2**-9)]),
        ("F8_E5M2", "7b 81", [57344, -(2**-16)]),
        ("F8_E4M3FNUZ", "7f 81", [240, -(2**-10)]),
        ("F8_E5M2FNUZ", "7f 81", [57344, -(2**-17)]),
        ("F8_E8M0", "7f 82", [1, 8]),
        ("I16", "0100 feff", [1, -2]),
    ],
)
def test_each_type_of_weights_is_read_exactly(code, stored, values, tmp_path):
    net = lenet_with(tmp_path / "net", {"head.weight": (code, [10, 500], bytes.fromhex(stored) * 2500)})
    np.testing.assert_array_equal(net.get_params()["head.weight"].ravel(), values * 2500)


def test_whole_numbers_beside_the_weights_are_passed_over(tmp_path):
    lenet_with(tmp_path / "net", {"epoch": ("I32", [], bytes(4)), "head.seen": ("BOOL", [3], bytes(3))})


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"head.weight_scale": ("U8", [1], b"\x7f")}, "adjusted by 'head.weight_scale'"),
        ({"head.bias": ("F4", [10], bytes(5))}, "has the type F4"),
        ({"head.bias": ("F128", [10], bytes(160))}, "'F128', which pytiml does not know"),
        ({"head.bias": ("F8_E4M3", [10], b"\x7f" * 10)}, "not finite"),
    ],
)
def test_tensors_that_are_no_weights_as_they_stand_are_refused(extras, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        lenet_with(tmp_path / "net", extras)
