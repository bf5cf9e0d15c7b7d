"""Networks with several inputs, with channels last, or with more than three axes."""

import numpy as np
import pytest
from PIL import Image
from samples import CLASSES, assert_close, assert_same, everything, state_of, timeless

import pytiml as tm
from pytiml._api.assembly import assemble
from pytiml._cli import main

SHAPES = {"left": (2, 6, 6), "right": (3, 6, 6)}


def body():
    return [tm.Conv(5, 3), tm.BatchNorm(), tm.ReLU(), tm.Linear(CLASSES)]


def training(**options):
    return {"max_batch": 4, "optimizer": tm.SGD(0.05, 0.9), "threads": 1, "dtype": "float64"} | options


def pair(**options):
    return tm.CNN([tm.Concat(inputs=list(SHAPES)), *body()], SHAPES, **training(**options))


def joined(**options):
    """Computes the same as `pair`, from one array that holds both inputs."""
    return tm.CNN(body(), (5, 6, 6), **training(**options))


def data(count=4):
    random = np.random.default_rng(count)
    x = random.standard_normal((count, 5, 6, 6))
    return x, (x[:, :2], x[:, 2:]), random.integers(CLASSES, size=count)


@pytest.mark.parametrize("options", [{}, {"copies": 2}, {"micro_batch": 3}], ids=str)
def test_two_inputs_predict_and_train_like_their_concatenation(options):
    ours, theirs, (x, both, y) = pair(**options), joined(**options), data()
    assert ours.input_shape == SHAPES
    assert ours.train_step(both, y) == pytest.approx(theirs.train_step(x, y), rel=1e-12)
    ours.accumulate({"right": both[1], "left": both[0]}, y), theirs.accumulate(x, y)
    assert_close(everything(ours), everything(theirs))
    x, both, _ = data(11)
    assert_close(ours.predict(list(both)), theirs.predict(x))
    assert ours.predict((both[0][:0], both[1][:0])).shape == (0, CLASSES)


def test_backward_gives_the_gradient_of_each_input():
    ours, theirs, (x, both, _) = pair(input_grad=True), joined(input_grad=True), data()
    left, right = ours.backward(ours.forward(both))
    assert_close(np.concatenate([left, right], 1), theirs.backward(theirs.forward(x)))


def test_a_long_prediction_may_write_over_any_input():
    net = tm.CNN([tm.Add(inputs=["a", "b"])], {"a": (1,), "b": (1,)})
    a, b = np.ones((5, 1), "f4"), np.arange(5, dtype="f4")[:, None]
    expected = a + b
    assert_same(net.predict((a, b), out=b[::-1]), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, b: a, r"a tuple or a dict with an array for each input \(left, right\), got ndarray"),
        (lambda a, b: (a,), "for each input .*, got 1"),
        (lambda a, b: (b, a), r"x\['left'\] has the shape \(4, 3, 6, 6\), expected \(N, 2, 6, 6\)"),
        (lambda a, b: (a, b[:3]), "the same number of images, but left has 4, right has 3"),
        (lambda a, b: {"left": a}, "no entry for the input 'right'"),
        (lambda a, b: {"left": a, "rigth": b}, "did you mean 'right'"),
    ],
)
def test_wrong_inputs_are_refused(change, message):
    net, (_, both, y) = pair(), data()
    for call in (net.predict, net.forward, net.profile, lambda x: net.train_step(x, y)):
        with pytest.raises((ValueError, TypeError), match=message):
            call(change(*both))


def test_a_single_input_may_come_in_a_dict_or_a_tuple():
    net, (x, _, _) = joined(), data()
    for given in ({"pixel_values": x}, (x,), tuple(x)):
        assert_same(net.predict(given), net.predict(x))
    with pytest.raises(ValueError, match="x has 2 entries, but the network has one input"):
        net.predict({"a": x, "b": x})


def test_a_single_input_keeps_its_name():
    net, (x, _, y) = tm.CNN([tm.ReLU(inputs="picture"), *body()], {"picture": (5, 6, 6)}, **training()), data()
    assert_same(tm.CNN(net.layers, net.input_shape, **training()).predict(x), net.predict(x))
    assert_close(tm.evaluate(net, tm.datasets.Arrays(x, y)), tm.evaluate(net, (x, y)))


FORMS = {
    "arrays": lambda both, y: (both, y),
    "named arrays": lambda both, y: (dict(zip(SHAPES, both, strict=True)), y),
    "items": lambda both, y: [((a, b), label) for a, b, label in zip(*both, y, strict=True)],
    "named items": lambda both, y: [({"right": b, "left": a}, label) for a, b, label in zip(*both, y, strict=True)],
}


@pytest.mark.parametrize("count", [2, 7])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_fit_and_evaluate(form, count):
    ours, theirs, (x, both, y) = pair(), joined(), data(count)
    history = tm.fit(ours, form(both, y), 2, validation=form(both, y), augment=lambda x, y, _: ((-x[0], -x[1]), y))
    expected = tm.fit(theirs, (x, y), 2, validation=(x, y), augment=lambda x, y, _: (-x, y))
    assert_close(timeless(history)[-1], timeless(expected)[-1])
    assert_close(tm.evaluate(ours, form(both, y)), tm.evaluate(theirs, (x, y)))


def test_files_copies_and_state_keep_the_inputs(tmp_path):
    net, (_, both, y) = pair(level=tm.Level.TRAIN_INSPECT), data()
    net.train_step(both, y)
    net.save(tmp_path / "net", state=True)
    net.write_state(buffer := bytearray(net.state_nbytes))
    copy = net.copy(share_params=False)
    copy.read_state(buffer)
    for other in (tm.load(tmp_path / "net"), copy):
        assert list(other.input_shape.items()) == list(SHAPES.items())
        assert_same(everything(other), everything(net))
    assert tm.plan(net.layers, SHAPES, **training(level=tm.Level.TRAIN_INSPECT)) == net.plan


def test_what_needs_one_picture_is_refused(tmp_path):
    net, (x, both, y) = pair(), data()
    for call in (
        lambda: net.prepare(np.zeros((6, 6, 3), "u1")),
        lambda: tm.fit(net, (both, y), 1, augment=tm.Augment()),
        lambda: tm.evaluate(net, tm.datasets.Arrays(x, y)),
    ):
        with pytest.raises(ValueError, match="for a network with one input, but this one has left, right"):
            call()


def test_the_command_line_describes_and_times_them(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    recipe = "input_shape = {left = [2, 6, 6], right = [2, 1, 1]}\n[[layers]]\ntype = 'Mul'\ninputs = ['left', 'right']"
    (tmp_path / "pair.toml").write_text(recipe)
    pair().save("pair.safetensors")
    Image.new("RGB", (6, 6)).save("a.png")
    assert main(["info", "pair.toml"]) == 0
    assert "(2, 1, 1)" in capsys.readouterr().out.partition("\nright ")[2]
    for command in ("profile {} --train --threads 1 --batch-size 2", "convert {} b.safetensors", "state {}"):
        assert main(command.format("pair.safetensors").split()) == 0
    for command in ("predict {} a.png", "info {} --size 8", "state {} --input a.png"):
        assert main(command.format("pair.safetensors").split()) == 2
        assert "with one input, but this one has left, right" in capsys.readouterr().err


def test_more_than_three_axes_in_arrays_state_and_dumps(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    layers = [tm.Scale(2), tm.Transpose((0, 3, 1, 4, 2), name="turned"), tm.ReLU()]
    options = training(level=tm.Level.TRAIN_INSPECT, loss=tm.MSE())
    net, x = tm.CNN(layers, (2, 3, 4, 5), **options), np.random.default_rng(0).standard_normal((4, 2, 3, 4, 5))
    turned = 2 * x.transpose(0, 3, 1, 4, 2)
    assert net.accumulate(x, turned) == pytest.approx(np.mean(np.minimum(turned, 0) ** 2))
    assert_same(net["turned"].state["feature_map"], turned)
    assert "(4, 2, 5, 3)" in net.summary()
    net.save("net.safetensors", state=True)
    assert_same(state_of(tm.load("net.safetensors")), state_of(net))
    np.save("x.npy", x)
    assert main(["state", "net.safetensors", "--input", "x.npy", "--npz", "dump.npz", "--plot", "maps.png"]) == 0
    assert main(["state", "net.safetensors", "--diff", "dump.npz"]) == 0


class TestChannelsLast:
    @staticmethod
    def twins(channels=3):
        """The same network with channels last, and first."""
        front = tm.Transpose((0, 3, 1, 2)) if channels > 1 else tm.Reshape((1, 6, 8))
        layers, options = [tm.Normalize(128, 64), tm.Conv(4, 3), tm.GlobalAvgPool(), tm.Linear(2)], training()
        return tm.CNN([front, *layers], (6, 8, channels), **options), tm.CNN(layers, (channels, 6, 8), **options)

    @pytest.fixture
    def folder(self, tmp_path):
        for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(6, 9, 10, 3), dtype="u1")):
            (place := tmp_path / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(place / f"{number}.png")
        return tmp_path / "data"

    @pytest.mark.parametrize("channels", [1, 3, 4])
    def test_pictures_and_augment_reach_the_right_axes(self, channels, folder):
        last, first = self.twins(channels)
        assert_same(last.prepare(folder / "a/0.png"), first.prepare(folder / "a/0.png").transpose(0, 2, 3, 1))
        for net in (last, first):
            tm.fit(net, tm.datasets.load(folder), 1, augment=tm.Augment(shift=2))
        assert_close(last.get_params(), first.get_params())

    def test_a_data_set_in_memory_may_have_either_order(self):
        (last, first), y = self.twins(), np.arange(4) % 2
        x = np.random.default_rng(0).integers(256, size=(4, 3, 6, 8))
        for images in (x, x.transpose(0, 2, 3, 1)):
            assert_close(tm.evaluate(last, tm.datasets.Arrays(images, y)), tm.evaluate(first, (x, y)))
        with pytest.raises(ValueError, match="this network takes channels last"):
            last.predict(x)

    def test_the_command_line_gives_the_same(self, folder, tmp_path, capsys):
        said = []
        for net in self.twins():
            net.save(model := tmp_path / "net.safetensors")
            for command in (
                f"train {model} {folder} -o {model} --epochs 1 --size 7x9 --flip --threads 1",
                f"eval {model} {folder} --threads 1",
                f"predict {model} {folder} --threads 1",
            ):
                assert main(command.split()) == 0
                output = capsys.readouterr().out
                said += [] if command.startswith("train") else [output]
        assert said[:2] == said[2:]

    def test_normalize_sees_the_channels(self):
        x, normalize = np.random.default_rng(0).random((2, 3, 6, 8)), tm.Normalize([1, 2, 3], [4, 5, 6])
        results = []
        for net, images in zip(self.twins(), (x.transpose(0, 2, 3, 1), x), strict=True):
            results.append(assemble(net._graph, {}, {"normalize": normalize, "dtype": "float64"}).predict(images))
        assert_close(*results)

    def test_the_command_line_finds_classes_that_come_last(self, tmp_path, monkeypatch, capsys):
        monkeypatch.chdir(tmp_path)
        for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(6, 6, 8, 3), dtype="u1")):
            for kind, values in (("images", pixels), ("masks", pixels[..., 0] // 86)):
                (place := tmp_path / "data" / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(values).save(place / f"{number}.png")
        front, said = [tm.Transpose((0, 3, 1, 2)), tm.Normalize(128, 64), tm.Conv(3, 1)], []
        for end in ([tm.Softmax()], [tm.Transpose((0, 2, 3, 1)), tm.Softmax(-1)]):
            net = tm.CNN([*front, *end], (6, 8, 3), dtype="float64", seed=5)
            net.save("net.safetensors")
            for command in (
                "predict net.safetensors data/images",
                "eval net.safetensors data",
                "train net.safetensors data -o new.safetensors --lr 0.1 --epochs 5",
                "train net.safetensors data -o new.safetensors --resume",
                "eval new.safetensors data",
            ):
                assert main(command.split()) == 0
                output = capsys.readouterr().out
                said += [] if command.startswith("train") else [output]
        assert said[:3] == said[3:]
        assert said[1] != said[2]
        with pytest.raises(ValueError, match="gives its classes last"):
            tm.evaluate(net, tm.datasets.load("data"))

        one_channel = [*front[:-1], tm.Conv(1, 1), tm.Sigmoid(), tm.Reshape((6, 8, 1))]
        tm.to_onnx(tm.CNN(one_channel, (6, 8, 3)), "net.onnx")
        assert main(["train", "net.onnx", "data", "-o", "wider.safetensors"]) == 0
        assert "a new head for 3 classes" in capsys.readouterr().out

    def test_a_head_on_the_last_axis_is_fitted_to_the_data(self, folder, tmp_path, capsys):
        tokens = [tm.Conv(4, 2, stride=2), tm.Reshape((4, -1)), tm.Transpose((0, 2, 1))]  # two, as there are classes
        tm.CNN([*tokens, tm.Linear(5, axis=-1), tm.ReduceMean(1, False)], (3, 2, 4)).save(tmp_path / "net.safetensors")
        assert main(f"train {tmp_path}/net.safetensors {folder} -o {tmp_path}/new.safetensors".split()) == 0
        assert "a new head for 2 classes" in capsys.readouterr().out
