"""Every network that has a name of timm's, beside timm itself. Run as a program, this writes timm.json anew."""

import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import timm_files

import pytiml as tm
from pytiml._model.graph import Graph
from pytiml._zoo import pretrained
from pytiml._zoo.architectures import ARCHITECTURES
from pytiml._zoo.families import PRUNED, design_of, is_known, layers_of, plain_name
from pytiml._zoo.picture_config import TimmPictures

pytestmark = pytest.mark.timm

MOST_PARAMETERS = 30e6  # of a network that is run; of the larger ones, only those below are
LARGE = ["resnetrs50", "senet154", "seresnextaa101d_32x8d", "wide_resnet50_2", "tf_efficientnetv2_m"]
# Added to variances, as a share of their mean. Deep networks are chaotic with too little, and fade with too much.
DAMPING = {"tf_efficientnet_b5": 0.14}
ONE_EACH = {"layers": [1, 1, 1, 1]}
NARROW = {"depths": [1, 1, 2, 1], "dims": [8, 16, 24, 32]}
VARIED = [
    ("resnet50", ONE_EACH | {"stem_type": "deep_tiered", "avg_down": True, "act_layer": "silu", "cardinality": 2}),
    ("resnet18", {"layers": [1, 3, 1, 2], "replace_stem_pool": True, "down_kernel_size": 3}),
    ("efficientnet_lite0", {"act_layer": "gelu", "pad_type": "same", "bn_eps": 0.01}),
    ("tf_mobilenetv3_small_100", {"pad_type": "", "act_layer": "swish"}),
    ("convnext_xxlarge", NARROW),
    ("convnext_large_mlp", NARROW | {"kernel_sizes": 3, "ls_init_value": 0.5, "act_layer": "relu", "norm_eps": 0.01}),
]
# For tests/zoo/test_families.py, which runs without timm.
PINNED = {
    "test_resnet": {},
    "seresnextaa101d_32x8d": ONE_EACH | {"channels": [8, 16, 24, 32], "cardinality": 2, "base_width": 32},
    "ecaresnet26t": ONE_EACH | {"channels": [8, 16, 24, 32]},
    "test_efficientnet": {},
    "tf_mobilenetv3_small_075": {},
    "convnext_atto_ols": NARROW,
    "convnextv2_tiny": NARROW,
}


def create(name, **arguments):
    import timm

    return timm.create_model(name, **{"num_classes": 5} | arguments).eval()


def shapes_of(model):
    return {name: tuple(each.shape) for name, each in model.state_dict().items() if each.is_floating_point()}


def described(name):
    return Graph(layers_of(design_of(name), 5), (3, 64, 64))


def lively(name, **arguments):
    """With random weights, and batch norms that have the statistics of what reaches them."""
    import torch

    model = seeded(name, **arguments)
    norms = [each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    with torch.no_grad():
        model(torch.tensor(timm_files.normalized(timm_files.pixels(64, 64, 4))).float())
        for norm in norms:
            norm.running_var += DAMPING.get(name, 0.2) * norm.running_var.mean()
    return model.eval()


def seeded(name, **arguments):
    import torch

    model = create(name, **arguments)
    tensors = {key: torch.from_numpy(timm_files.tensor(key, shape)) for key, shape in shapes_of(model).items()}
    model.load_state_dict(model.state_dict() | tensors)
    return model


def saved(model, folder, name, arguments=None):
    return timm_files.write(folder, {key: each.numpy() for key, each in model.state_dict().items()}, name, arguments)


def outputs(model, images):
    import torch

    return model(torch.tensor(timm_files.normalized(images), dtype=next(model.parameters()).dtype))


def assert_near(found, expected, share):
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max())


@pytest.mark.parametrize("name", tm.models.timm_names())
def test_each_name_has_timms_tensors(name):
    import torch

    with torch.device("meta"):
        theirs = shapes_of(create(name))
    ours = {key: param.shape for key, param in described(name).params.items()}
    flat = {key: (*theirs[original], 1, 1)[: len(ours[key])] for key, original in pretrained._our_keys(theirs).items()}
    assert ours == flat


@pytest.mark.parametrize(("name", "arguments"), [*((name, {}) for name in (*tm.models.timm_names(), *PRUNED)), *VARIED])
def test_outputs_are_timms_at_even_and_odd_sizes(name, arguments, tmp_path):
    size = sum(math.prod(param.shape) for param in described(PRUNED.get(name, name)).params.values())
    if size > MOST_PARAMETERS and not arguments and name not in LARGE:
        pytest.skip("it differs from a smaller one only in its tensors")
    model = lively(name, **arguments)
    folder = saved(model, tmp_path, name, arguments)
    for sides in [(64, 96)] if "aa" in name else [(64, 96), (45, 70)]:  # in timm too, pools for strides need even maps
        images = timm_files.pixels(*sides, 4)
        expected = outputs(model, images).detach().numpy()
        assert np.ptp(expected, axis=0).max() > 50e-4 * np.abs(expected).max()  # the image matters
        assert_near(tm.models.pretrained(folder, input_shape=(3, *sides)).predict(images), expected, 1e-4)
    (folder / "model.safetensors").unlink()


@pytest.mark.parametrize(
    "name",
    [
        *("resnet10t", "seresnext26t_32x4d", "ecaresnet26t", "tf_efficientnetv2_b0", "efficientnet_b0"),
        *("tf_mobilenetv3_small_100", "lcnet_035", "convnext_atto", "convnextv2_atto"),
    ],
)
def test_gradients_are_timms(name, tmp_path):
    import torch

    model, images = lively(name), timm_files.pixels(45, 70, 3)
    options = {"input_shape": (3, 45, 70), "max_batch": 3, "level": tm.Level.TRAIN, "dtype": "float64"}
    net = tm.models.pretrained(saved(model, tmp_path, name), **options)
    delta = np.random.default_rng(0).standard_normal((3, 5))
    net.forward(images)
    net.backward(delta)
    outputs(model.double().train(), images).backward(torch.tensor(delta))
    theirs, ours = {key: each.grad.numpy() for key, each in model.named_parameters()}, net.get_grads()
    # PyTorch rounds the slope of a hard sigmoid to float32, in float64 too.
    share = 1e-7 if any(isinstance(layer, tm.HardSigmoid) for layer in net.layers) else 1e-9
    margin = share * max(np.abs(each).max() for each in theirs.values())
    for key, original in pretrained._our_keys(theirs).items():
        np.testing.assert_allclose(ours[key].ravel(), theirs[original].ravel(), atol=margin, err_msg=key)


def test_the_pictures_of_all_published_weights_can_be_prepared():
    import timm

    tagged = [name for name in timm.list_pretrained() if is_known(plain_name(name))]
    assert len(tagged) > 300
    for name in tagged:
        TimmPictures(timm.get_pretrained_cfg(name).to_dict()).preprocess()


def test_the_usual_weights_are_published():
    import timm

    usual = {each.hub_weights.removeprefix("timm/") for each in ARCHITECTURES.values() if each.hub_weights}
    assert usual <= set(timm.list_pretrained())


def test_an_old_name_means_the_network_that_timm_takes_it_for():
    import timm

    renamed = timm.models.get_deprecated_models()
    known = {old: plain_name(old) for old in renamed if is_known(plain_name(old))}
    assert len(known) > 50
    # timm sends these two to the wrong width, but their own tensors have the right one.
    wrong = {"ig_resnext101_32x16d", "ig_resnext101_32x32d"}
    assert {old for old, name in known.items() if name != renamed[old].partition(".")[0]} == wrong


def pin(name):
    model = seeded(name, **PINNED[name])
    tensors = " ".join(f"{key}:{'x'.join(map(str, shape))}" for key, shape in shapes_of(model).items())
    expected = outputs(model.double(), timm_files.pixels(*(sides := (64, 32) if "aa" in name else (37, 50))))
    return {"arguments": PINNED[name], "sides": list(sides), "outputs": expected.tolist(), "tensors": tensors}


@pytest.mark.parametrize("name", PINNED)
def test_what_is_pinned_is_timms(name):
    pinned, now = json.loads(timm_files.PINNED.read_text())[name], pin(name)
    assert_near(pinned.pop("outputs"), now.pop("outputs"), 1e-9)
    assert pinned == now


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(pin(name))}" for name in PINNED)
    timm_files.PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
