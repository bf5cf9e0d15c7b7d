import json
import re
from importlib.resources import files

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import pytiml as tm
from pytiml._cli import main
from pytiml._model.graph import Graph

SMALL = (3, 32, 32)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """A ResNet-18 of 7 classes under torchvision's names, in half precision, and its parameters under ours."""
    params = {key: values.astype("f2") for key, values in tm.models.resnet18(classes=7, seed=3).get_params().items()}
    renames = {"_shortcut_conv": ".downsample.0", "_shortcut_bn": ".downsample.1", "head": "fc", r"(?<=\d)_": "."}
    tensors = {"bn1.num_batches_tracked": np.array(5)}
    for key, values in params.items():
        for ours, theirs in renames.items():
            key = re.sub(ours, theirs, key)
        tensors[key] = values
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    save_file(tensors, path)
    return path, params


@pytest.mark.parametrize(
    ("name", "parameters", "output"),
    [
        ("lenet", 431_080, (10,)),
        ("segnet", 49_499, (11, 128, 128)),
        ("resnet18", 11_689_512, (1000,)),
        ("resnet50", 25_557_032, (1000,)),
        ("mobilenet_v2", 3_504_872, (1000,)),
    ],
)
def test_each_has_its_well_known_size(name, parameters, output):
    net = getattr(tm.models, name)()
    assert sum(values.size for key, values in net.get_params().items() if "running" not in key) == parameters
    assert net["head"].shape == output


def test_the_head_fits_the_classes():
    assert tm.models.segnet(classes=3, input_shape=(1, 40, 24))["head"].shape == (3, 40, 24)
    net = tm.models.lenet(classes=["cat", "dog"])
    assert (net["head"].shape, net.classes) == ((2,), ["cat", "dog"])
    with pytest.raises(TypeError, match="classes must be a list"):
        tm.models.lenet(classes="cat")


def test_weights_come_with_their_head_and_imagenets_preprocessing(weights):
    path, params = weights
    net = tm.models.resnet18(path.parent, input_shape=SMALL)
    np.testing.assert_equal(net.get_params(), params)
    assert net.layers[0] == tm.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 1 / 255, name="normalize1")
    assert net.preprocess == tm.Preprocess(0.875)


def test_a_config_beside_the_weights_gives_names_and_preprocessing(weights, tmp_path):
    (tmp_path / "model.safetensors").symlink_to(weights[0])
    settings = {"mean": [0.5] * 3, "std": [0.25] * 3, "crop_pct": 0.9, "interpolation": "bicubic"}
    (tmp_path / "config.json").write_text(json.dumps({"label_names": list("abcdefg"), "pretrained_cfg": settings}))
    net = tm.models.resnet18(tmp_path, input_shape=SMALL)
    assert (net.classes, net.layers[0].std, net.preprocess) == (
        list("abcdefg"),
        (0.25,) * 3,
        tm.Preprocess(0.9, False, "bicubic"),
    )


def test_one_call_replaces_the_head_and_freezes_the_rest(weights):
    path, params = weights
    frozen = {"level": tm.Level.INFER, "levels": {"head": tm.Level.TRAIN}}
    net = tm.models.resnet18(path, classes=["a", "b"], input_shape=SMALL, max_batch=2, optimizer=tm.SGD(0.1), **frozen)
    before = net.get_params()
    net.train_step(np.full((2, *SMALL), 200), [0, 0])
    assert [key for key, values in net.get_params().items() if (values != before[key]).any()] == [
        "head.weight",
        "head.bias",
    ]
    np.testing.assert_array_equal(before["layer4_1_conv2.weight"], params["layer4_1_conv2.weight"])


def test_weights_of_another_network_or_cut_short_are_refused(weights, tmp_path):
    with pytest.raises(
        tm.FormatError, match=r"not weights of resnet50: for layer1_0_conv1\.weight they have \(64, 64, 3, 3\)"
    ):
        tm.models.resnet50(weights[0])
    save_file(load_file(weights[0]) | {"layer1.2.conv1.weight": np.zeros(1, "f4")}, tmp_path / "deeper")
    with pytest.raises(tm.FormatError, match=r"layer1_2_conv1\.weight .* it has nothing"):
        tm.models.resnet18(tmp_path / "deeper")
    (tmp_path / "cut").write_bytes(weights[0].read_bytes()[:-10])
    with pytest.raises(tm.FormatError, match="cut: cut short"):
        tm.models.resnet18(tmp_path / "cut")


def test_weights_that_overflow_the_dtype_are_refused(weights, tmp_path):
    save_file(load_file(weights[0]) | {"bn1.bias": np.full(64, 1e300)}, tmp_path / "huge")
    with pytest.raises(ValueError, match=r"bn1\.bias has values that are not finite in float32"):
        tm.models.resnet18(tmp_path / "huge", input_shape=SMALL)


def test_normalize_goes_in_front_of_everything_that_reads_the_input():
    layers = [
        tm.ReLU(),
        tm.ConvSum([tm.Conv(2, 1, inputs="input"), tm.Conv(2, 1)]),
        tm.Add(inputs=["input", "convsum1"]),
    ]
    plain, x = tm.CNN(layers, (2, 3, 3)), np.arange(18).reshape(1, 2, 3, 3)
    fronted = tm.CNN(Graph(layers, (2, 3, 3)).behind(tm.Normalize(8, 2)).layers, (2, 3, 3))
    np.testing.assert_array_equal(fronted.predict(x), plain.predict((x - 8) / 2))


def torch_resnet(tensors, x):
    """The network that timm's names describe."""
    import torch.nn.functional as f

    def unit(x, conv, bn, stride):
        weight = tensors[f"{conv}.weight"]
        statistics = (tensors[f"{bn}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return f.batch_norm(f.conv2d(x, weight, None, stride, weight.shape[-1] // 2), *statistics)

    x = f.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in sorted({name[:8] for name in tensors if name.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in tensors else (stride, 1)
        y = x
        for i, each in enumerate(strides, 1):
            y = unit(y.relu(), f"{block}.conv{i}", f"{block}.bn{i}", each)
        if f"{block}.downsample.0.weight" in tensors:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return f.linear(x.mean((2, 3)), tensors["fc.weight"], tensors["fc.bias"])


@pytest.fixture
def cat():
    return str(files("skimage") / "data/chelsea.png")


@pytest.mark.torch
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_pretrained_resnets_give_pytorchs_logits(name, cat):
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    net = getattr(tm.models, name)(f"timm/{name}.a1_in1k")
    pixels = net.prepare(cat)
    x = (pixels / 255 - np.reshape([0.485, 0.456, 0.406], (3, 1, 1))) / np.reshape([0.229, 0.224, 0.225], (3, 1, 1))
    tensors = load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors"))
    np.testing.assert_allclose(
        net.predict(pixels), torch_resnet(tensors, torch.tensor(x).float()).numpy(), rtol=0, atol=1e-3
    )


@pytest.mark.torch
@pytest.mark.parametrize("model", ["resnet18", "timm/resnet50.a1_in1k", "microsoft/resnet-50"])
def test_the_command_line_names_the_cat(model, cat, capsys):
    assert main(["predict", model, cat, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["top"][0]["class"].endswith(" cat")
