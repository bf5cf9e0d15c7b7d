"""Where pytiml's documentation is silent, PyTorch decides. These tests also vouch for the NumPy reference."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from networks import NETWORKS
from numerics import Random, assert_close, draws, largest

import pytiml as tm

torch = pytest.importorskip("torch")
Twin = pytest.importorskip("torch_twin").Twin
comparison = pytest.importorskip("torch_comparison")
compare, leaf = comparison.compare, comparison.leaf
F, optim, schedulers = torch.nn.functional, torch.optim, torch.optim.lr_scheduler

pytestmark = pytest.mark.torch

IMAGE, SIGNAL = (6, 7, 9), (6, 11)


@pytest.fixture(autouse=True)
def one_thread():
    """On tensors this small, PyTorch's threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def unpooled(x):
    y, indices = F.max_pool2d(x, 2, return_indices=True)
    return F.max_unpool2d(y.tanh(), indices, 2, output_size=x.shape[2:])


CASES = [
    (
        tm.Conv(4, (3, 2), (2, 1), (1, 2), (1, 3), 2),
        IMAGE,
        lambda x, w, b: F.conv2d(x, w, b, (2, 1), (1, 2), (1, 3), 2),
    ),
    (
        tm.Conv(12, 3, padding=(0, 1, 2, 3), groups=6),
        IMAGE,
        lambda x, w, b: F.conv2d(F.pad(x, (1, 3, 0, 2)), w, b, groups=6),
    ),
    (tm.Conv(4, 2, 2, caffe_mode=False), IMAGE, lambda x, w, b: F.conv2d(F.pad(x, (0, 1, 0, 1)), w, b, 2)),
    (tm.Conv(4, 3, 2, 1, bias="unshared"), SIGNAL, lambda x, w, b: F.conv1d(x, w, None, 2, 1) + b),
    (
        tm.ConvTranspose(9, 3, 2, 1, groups=3, output_padding=1),
        IMAGE,
        lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, 1, 3),
    ),
    (
        tm.ConvTranspose(2, 2, 1, 0, 3, output_padding=2),
        IMAGE,
        lambda x, w, b: F.conv_transpose2d(x, w, b, 1, 0, 2, 1, 3),
    ),
    (tm.ConvTranspose(2, 4, 3, caffe_mode=False), SIGNAL, lambda x, w, b: F.conv_transpose1d(x, w, b, 3)[..., :-2]),
    (
        tm.ConvSum([tm.Conv(2, 3, padding=1), tm.ConvTranspose(2, 1)]),
        IMAGE,
        lambda x, w0, w1, b: F.conv2d(x, w0, b, padding=1) + F.conv_transpose2d(x, w1),
    ),
    (tm.Linear(5), IMAGE, lambda x, w, b: F.linear(x.flatten(1), w, b)),
    (tm.Flatten(), IMAGE, lambda x: x.flatten(1)),
    (tm.MaxPool(3, 2, 1, 2, True), SIGNAL, lambda x: F.max_pool1d(x, 3, 2, 1, 2, True)),
    (tm.AvgPool(4, 3, 2, True), SIGNAL, lambda x: F.avg_pool1d(x, 4, 3, 2, True)),
    (tm.GlobalAvgPool(), IMAGE, lambda x: F.adaptive_avg_pool2d(x, 1)),
    ([tm.MaxPool(2, name="pool"), tm.Tanh(), tm.MaxUnpool("pool")], IMAGE, unpooled),
    (tm.Upsample(2.5, mode="bilinear"), SIGNAL, lambda x: F.interpolate(x, scale_factor=2.5, mode="linear")),
    (tm.Pad((1, 2, 3, 0), value=2), IMAGE, lambda x: F.pad(x, (2, 0, 1, 3), value=2)),
    *(
        (tm.Pad((1, 2, 6, 0), mode), IMAGE, lambda x, mode=mode: F.pad(x, (2, 0, 1, 6), mode))
        for mode in ("reflect", "replicate", "circular")
    ),
    *(
        (tm.BatchNorm(0.01), shape, lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True, eps=0.01))
        for shape in (IMAGE, SIGNAL, (6,))
    ),
    *(
        (tm.LRN(size, 0.7, 0.6, 2), IMAGE, lambda x, size=size: F.local_response_norm(x, size, 0.7, 0.6, 2))
        for size in (1, 2, 3, 4, 9)
    ),
    (tm.Normalize(1, 2, 3), IMAGE, lambda x: (x * 3 - 1) / 2),
    (tm.LogSoftmax(), IMAGE, lambda x: x.log_softmax(1)),
    (tm.Softmax(), IMAGE, lambda x: x.softmax(1)),
    ([tm.GlobalAvgPool(name="a"), tm.Add(inputs=["a", "input"])], IMAGE, lambda x: x.mean((2, 3), keepdim=True) + x),
    ([tm.GlobalAvgPool(name="a"), tm.Mul(inputs=["a", "input"])], IMAGE, lambda x: x.mean((2, 3), keepdim=True) * x),
    ([tm.Tanh(name="a"), tm.Concat(inputs=["a", "input"])], IMAGE, lambda x: torch.cat([x.tanh(), x], 1)),
]


@pytest.mark.parametrize(("layers", "shape", "function"), CASES, ids=[f"{case[0]} on {case[1]}" for case in CASES])
def test_layers(layers, shape, function):
    compare(layers if isinstance(layers, list) else [layers], shape, function)


CURVES = {
    tm.ReLU(): F.relu,
    tm.ReLU6(): F.relu6,
    tm.LeakyReLU(): F.leaky_relu,
    tm.Clip(-1, 2): lambda x: x.clamp(-1, 2),
    tm.Sigmoid(): torch.sigmoid,
    tm.Tanh(): torch.tanh,
    tm.SiLU(): F.silu,
    tm.HardSigmoid(): lambda x: F.relu6(x + 3) / 6,  # the slope of F.hardsigmoid is 1/6 in single precision
    tm.HardSwish(): F.hardswish,
}


@pytest.mark.parametrize("layer", CURVES, ids=repr)
def test_activations_between_and_on_their_corners(layer):
    x = np.arange(-8, 8, 1 / 8)[None]
    compare([layer], x.shape[1:], CURVES[layer], x=x)


def test_random_pools():
    for rng, _ in draws(40, "float64", "pools"):
        kernel, dilation, ceil_mode = rng.sizes(2, 1, 4), rng.pick(1, 2), rng.pick(True, False)
        window = (kernel, rng.sizes(2, 1, 4), tuple(rng.between(0, size // 2) for size in kernel))
        shape, with_padding = (2, *rng.sizes(2, 7, 11)), rng.pick(True, False)
        for kind, twin, settings in [
            (tm.MaxPool, torch.nn.MaxPool2d, {"dilation": dilation}),
            (tm.AvgPool, torch.nn.AvgPool2d, {"count_include_pad": with_padding}),
        ]:
            compare(
                [kind(*window, ceil_mode=ceil_mode, **settings)], shape, twin(*window, ceil_mode=ceil_mode, **settings)
            )


def test_pool_indices_among_ties_and_nans():
    x = Random("indices").choice([-np.inf, 0, 1, np.nan], (2, 3, 9, 8), p=[0.6, 0.15, 0.15, 0.1])
    expected = F.max_pool2d(torch.tensor(x), 3, 2, 1, ceil_mode=True, return_indices=True)
    np.testing.assert_equal(tm.ops.max_pool2d(x, 3, 2, 1, ceil_mode=True), [each.numpy() for each in expected])


@pytest.mark.parametrize(("mode", "align_corners"), [("nearest", None), ("bilinear", False), ("bilinear", True)])
def test_random_upsamples(mode, align_corners):
    for rng, _ in draws(25, "float64", mode, align_corners):
        scale, size = rng.pick(
            (tuple(rng.pick(0.5, 1, 1.5, 2, 2.75, 3) for _ in "yx"), None), (None, rng.sizes(2, 1, 20))
        )
        twin = torch.nn.Upsample(size, scale, mode, align_corners)
        compare([tm.Upsample(scale, size, mode, bool(align_corners))], (2, *rng.sizes(2, 2, 9)), twin)


WEIGHTS = torch.tensor([0.5, 2, 0, 1.25], dtype=torch.float64)
LOSSES = {
    tm.CrossEntropy(): torch.nn.CrossEntropyLoss(),
    tm.CrossEntropy(1, label_smoothing=0.2): torch.nn.CrossEntropyLoss(ignore_index=1, label_smoothing=0.2),
    tm.CrossEntropy(3, WEIGHTS.tolist(), 0.2): torch.nn.CrossEntropyLoss(WEIGHTS, ignore_index=3, label_smoothing=0.2),
    tm.MSE(): torch.nn.MSELoss(),
    tm.BinaryCrossEntropy(): torch.nn.BCEWithLogitsLoss(),
    tm.BinaryCrossEntropy(WEIGHTS.tolist()): lambda x, y: F.binary_cross_entropy_with_logits(
        x.movedim(1, -1), y.movedim(1, -1), pos_weight=WEIGHTS
    ),
}


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("shape", [(4,), (4, 3, 5)])
def test_losses(loss, shape):
    rng = Random(loss, shape)
    x = rng.values(9, *shape, scale=3)
    targets = rng.integers(4, size=(9, *shape[1:])) if isinstance(loss, tm.CrossEntropy) else rng.random(x.shape)
    scores = leaf(x)
    expected = LOSSES[loss](scores, torch.tensor(targets))
    expected.backward()
    net = tm.CNN([tm.Normalize()], shape, max_batch=9, level=1, loss=loss, input_grad=True, dtype="float64")
    for value, gradient in (
        (net.accumulate(x, targets), net["normalize1"].state["delta"]),
        reference.loss(loss, x, targets),
    ):
        assert_close(value, expected.item(), "float64", x.size)
        assert_close(gradient, scores.grad.numpy(), "float64", terms=8)


OPTIMIZERS = {
    tm.SGD(0.1): lambda params: optim.SGD(params, 0.1),
    tm.SGD(0.1, 0.9, 0.01): lambda params: optim.SGD(params, 0.1, 0.9, weight_decay=0.01),
    tm.SGD(0.1, 0.9, 0.01, True): lambda params: optim.SGD(params, 0.1, 0.9, weight_decay=0.01, nesterov=True),
    tm.Adam(): optim.Adam,
    tm.Adam(0.01, (0.8, 0.9), 1e-3, 0.1): lambda params: optim.Adam(params, 0.01, (0.8, 0.9), 1e-3, 0.1),
    tm.AdamW(0.01): lambda params: optim.AdamW(params, 0.01),
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
@pytest.mark.parametrize("clip_norm", [None, 0.5])
def test_training_steps_with_batch_norm(optimizer, clip_norm):
    layers = [tm.Conv(5, 3, bias=False), tm.BatchNorm(), tm.ReLU(), tm.MaxPool(2), tm.Linear(3)]
    net = tm.CNN(layers, IMAGE, max_batch=8, optimizer=replace(optimizer, clip_norm=clip_norm), dtype="float64")
    twin, rng = Twin(net), Random("steps")
    stepper = OPTIMIZERS[optimizer](twin.parameters())
    terms = 8 * np.prod(IMAGE)
    for batch in (8, 8, 3, 8):
        x, labels = rng.values(batch, *IMAGE), rng.integers(3, size=batch)
        stepper.zero_grad()
        loss = F.cross_entropy(twin(torch.tensor(x)), torch.tensor(labels))
        loss.backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(twin.parameters(), clip_norm)
        stepper.step()
        assert_close(net.train_step(x, labels), loss.item(), "float64", terms, what="the loss")
    for key, value in net.get_params().items():
        assert_close(value, twin.parts.state_dict()[key].numpy(), "float64", terms, scale=1, what=key)


SCHEDULES = {
    tm.StepLR(0.3, 4, 0.5): lambda stepper: schedulers.StepLR(stepper, 4, 0.5),
    tm.Cosine(0.3, 17): lambda stepper: schedulers.CosineAnnealingLR(stepper, 17),
    tm.OneCycle(0.3, 17): lambda stepper: schedulers.OneCycleLR(stepper, 0.3, 17, cycle_momentum=False),
    tm.OneCycle(0.3, 20): lambda stepper: schedulers.OneCycleLR(stepper, 0.3, 20, cycle_momentum=False),
}


@pytest.mark.parametrize("schedule", SCHEDULES, ids=repr)
def test_schedules(schedule):
    net = tm.CNN([tm.Linear(1)], (1,), max_batch=1, optimizer=tm.SGD(schedule))
    stepper = optim.SGD([leaf([0])], 0.3)
    scheduler = SCHEDULES[schedule](stepper)
    for step in range(17):
        assert_close([net.lr, reference.rate(schedule, step)], 2 * scheduler.get_last_lr(), "float64", 17, scale=0.3)
        net.update()
        stepper.step()
        scheduler.step()


@pytest.mark.parametrize("name", NETWORKS)
def test_benchmark_networks(name):
    rng, (channels, size, _) = Random(name), NETWORKS[name].input_shape
    x = rng.values(3, channels, min(size, 40), min(size, 40))
    net = tm.CNN(NETWORKS[name].layers(), x.shape[1:], max_batch=3, level=tm.Level.TRAIN, dtype="float64", threads=1)
    # At their start, fifty batch norms and ReLUs on so few values magnify rounding errors, PyTorch's as much as
    # pytiml's. Biases that leave most of the ReLUs open prevent that.
    norms = [layer.name for layer in net.layers if isinstance(layer, tm.BatchNorm)]
    net.set_params({f"{norm}.bias": rng.uniform(0.5, 2, net[norm].shape[0]) for norm in norms}, strict=False)
    twin = Twin(net)
    terms = sum(value[0].size for value in net.get_params().values())  # of all the sums on the way

    with torch.no_grad():
        assert_close(net.predict(x), twin.eval()(torch.tensor(x)).numpy(), "float64", terms, what="the prediction")
    scores = twin.train()(torch.tensor(x))
    labels = rng.integers(scores.shape[1], size=(3, *scores.shape[2:]))
    loss = F.cross_entropy(scores, torch.tensor(labels))
    loss.backward()
    assert_close(net.accumulate(x, labels), loss.item(), "float64", terms, what="the loss")
    expected = {key: param.grad.numpy() for key, param in twin.parts.named_parameters()}
    grads, scale = net.get_grads(), largest(*expected.values())
    assert grads.keys() == expected.keys()
    for key, grad in grads.items():
        assert_close(grad, expected[key], "float64", terms, scale, f"the gradient of {key}")
