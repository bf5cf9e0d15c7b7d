"""One network at many input sizes, against networks that were built for each."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from samples import CLASSES, assert_close, assert_same, everything, state_of, timeless

import pytiml as tm
from pytiml import Level
from pytiml._cli import main
from pytiml._machine import memory
from pytiml._runtime import resizing
from pytiml._runtime.arena import Arena, Binding

LARGEST = (3, 14, 12)
SIZES = [(3, 9, 12), LARGEST, (3, 4, 5), (3, 9, 12)]


def layers():
    """Has batch statistics, random masks, constant tables and derived ones."""
    return [
        *(tm.Conv(6, 3, padding=1, bias=False), tm.BatchNorm(), tm.ReLU(), tm.MaxPool(2), tm.Dropout(0.25)),
        *(tm.Conv(5, 3, padding=1, algorithm="winograd"), tm.Upsample(2, mode="bilinear")),
        tm.Conv(CLASSES, 1, algorithm="im2col", name="head"),
    ]


def training(**options):
    return {"max_batch": 3, "optimizer": tm.Adam(0.01), "threads": 1} | options


def flexible(input_shape=None, **options):
    return tm.CNN(layers(), input_shape, max_input_shape=LARGEST, **training(**options))


def fixed(shape, **options):
    return tm.CNN(layers(), shape, **training(**options))


def batch(shape, count=3):
    random = np.random.default_rng(shape)
    x = random.standard_normal((count, *shape), np.float32)
    return x, random.integers(CLASSES, size=(count, *(size // 2 * 2 for size in shape[1:])))


@pytest.mark.parametrize(
    "options",
    [{}, {"copies": 2, "level": Level.TRAIN_INSPECT}, {"micro_batch": 2, "dtype": "float64"}, {"threads": 2}],
    ids=str,
)
def test_every_call_gives_the_bits_of_a_network_of_that_size(options):
    options = options | {"input_grad": True}
    net = flexible(**options)
    for shape in SIZES:
        x, y = batch(shape)
        results = []
        for each in (net, fixed(shape, **options)):
            each.read_state_from(fixed(each.input_shape, **options))
            scores = each.predict(x)
            out = each.predict(x, out=np.empty_like(scores))
            dx = each.backward(each.forward(x[:2]))
            loss = each.accumulate(x, y)
            assert "Winograd" in each.profile(x, y)
            results.append({"scores": scores, "out": out, "dx": dx, "loss": loss} | state_of(each))
        assert_same(*results)


def test_training_carries_over_from_size_to_size(tmp_path):
    """The other network is rebuilt for each batch, from a checkpoint."""
    net, other = flexible(copies=2), fixed(LARGEST, copies=2)
    for number, shape in enumerate(SIZES * 2):
        other.save(tmp_path / "other", state=True)
        other = tm.load(tmp_path / "other", input_shape=shape, threads=1)
        call = tm.CNN.train_step if number % 3 == 2 else tm.CNN.accumulate
        assert call(net, *batch(shape)) == call(other, *batch(shape))
        net.predict(batch((3, 6, 6))[0])
    assert net.step == 2
    assert_same(everything(net), everything(other))


def test_no_size_takes_memory_and_the_plan_says_how_much_there_is(monkeypatch):
    net = flexible((3, 8, 8))
    assert net.plan == tm.plan(layers(), max_input_shape=LARGEST, **training())
    assert net.plan.arena_bytes == net._engine.arena.memory.nbytes
    assert sum(net.plan.bytes_by_kind.values()) == net.plan.total_bytes
    monkeypatch.setattr(memory, "allocate", None)
    for shape in SIZES:
        net.train_step(*batch(shape))
    assert net.plan == tm.plan(layers(), max_input_shape=LARGEST, **training())


def test_recent_sizes_are_kept_and_older_ones_let_go(monkeypatch):
    net, made, bind = flexible(optimizer=None), [], Binding.of
    monkeypatch.setattr(Binding, "of", lambda *given: made.append(weakref.ref(binding := bind(*given))) or binding)
    shapes = [(3, 2, 2 + number) for number in range(resizing.RECENT_SIZES + 2)]
    first = net.predict(batch(shapes[0])[0])
    for shape in (*shapes, *shapes[2:], LARGEST):
        net.predict(batch(shape)[0])
    assert [bool(each()) for each in made] == [False] * 2 + [True] * resizing.RECENT_SIZES
    assert_same(net.predict(batch(shapes[0])[0]), first)


def test_the_memory_goes_with_the_network_and_needs_no_collector():
    gc.disable()
    try:
        net = flexible()
        net.train_step(*batch(SIZES[0]))
        arena = weakref.ref(net._engine.arena.memory.base)
        del net
        assert arena() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("kept_bytes", [0, resizing.KEPT_TABLE_BYTES])
def test_a_shared_copy_renews_its_derived_tables(kept_bytes, monkeypatch):
    monkeypatch.setattr(resizing, "KEPT_TABLE_BYTES", kept_bytes)
    net = fixed((3, 8, 8))
    server = net.copy(share_params=True, optimizer=None, level=Level.INFER, max_input_shape=LARGEST)
    assert (server.input_shape, server.max_input_shape, server.plan.param_bytes) == ((3, 8, 8), LARGEST, 0)
    for shape in SIZES * 2:
        x, _ = batch(shape)
        assert_close(server.predict(x), net.copy(share_params=True, input_shape=shape).predict(x), 1e-5)
        if shape == LARGEST:
            net.train_step(*batch((3, 8, 8)))


def test_layer_copies_run_at_sizes_of_their_own():
    net = flexible(copies=2, max_batch=6, levels={"dropout1": Level.INFER})
    first, second = net.copies
    other = flexible(levels={"dropout1": Level.INFER})
    for copy, shape in ((first, SIZES[0]), (second, SIZES[2])):
        twin = fixed(shape, copies=2, max_batch=6, levels={"dropout1": Level.INFER}).copies[0]
        assert copy.accumulate(*batch(shape)) == twin.accumulate(*batch(shape))
        other.accumulate(*batch(shape))
    before = second.predict(x := batch(SIZES[2])[0])
    net.update(), other.update()
    assert_close(net.get_params(), other.get_params(), 1e-5)
    assert not np.array_equal(second.predict(x), before)
    assert_close(second.predict(x), other.predict(x), 1e-5)
    scores = first.forward(x)
    second.predict(batch(LARGEST)[0])
    with pytest.raises(RuntimeError, match="backward needs a forward"):
        first.backward(scores)


def test_threads_may_call_it_at_different_sizes():
    net, images = flexible(optimizer=None), [batch((3, 2 + number, 7))[0] for number in range(12)]
    with ThreadPoolExecutor(3) as threads:
        for x, scores in zip(images * 3, list(threads.map(net.predict, images * 3)), strict=True):
            assert_same(scores, net.predict(x))


@pytest.mark.parametrize("step", [(Arena, "_arrange"), (Binding, "of"), (resizing.ResizingEngine, "_use")], ids=str)
def test_a_change_of_size_that_is_cut_short_is_made_again(step, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    for shape in (LARGEST, SIZES[0]):
        net, whole = flexible(), flexible()
        net.accumulate(*batch(LARGEST)), whole.accumulate(*batch(LARGEST))
        with monkeypatch.context() as patch:
            patch.setattr(*step, interrupt)
            with pytest.raises(KeyboardInterrupt):
                net.train_step(*batch(SIZES[0]))
        for each in (net, whole):
            each.update()
            each.train_step(*batch(shape))
        assert_same(everything(net), everything(whole))


class TestState:
    def test_inspected_maps_have_the_latest_size_and_move_to_other_networks(self):
        net, other = (flexible(level=Level.TRAIN_INSPECT) for _ in range(2))
        head, (x, y) = net["head"], batch(SIZES[2])
        net.accumulate(x, y)
        assert (head.shape, head.state["delta"].shape) == ((CLASSES, 14, 12), (3, CLASSES, 4, 4))
        other.read_state_from(net)
        assert_same(state_of(other), state_of(net))

    def test_a_buffer_and_a_checkpoint_hold_all_but_the_maps_of_other_sizes(self, tmp_path):
        net, reader = (flexible((3, 8, 8), level=Level.TRAIN_INSPECT) for _ in range(2))
        buffer = bytearray(net.state_nbytes)
        reader.predict(batch(LARGEST)[0])
        for shape in (SIZES[0], net.input_shape):
            net.train_step(*batch(shape))
            scores = net.forward(batch(shape)[0])
            net.write_state(buffer), net.save(tmp_path / "run", state=True)
            state = state_of(net)
            net.backward(scores)
            reader.read_state(buffer)
            for each in (reader, loaded := tm.load(tmp_path / "run", threads=1)):
                for key, values in state_of(each).items():
                    if shape == net.input_shape or not key.endswith(("map", "delta", "mask", "index", "reshape")):
                        assert_same(values, state[key])
                    else:
                        assert not values.any(), key
            assert (loaded.input_shape, loaded.max_input_shape, loaded.plan) == ((3, 8, 8), LARGEST, net.plan)


def test_the_usual_size_stays_if_it_fits(tmp_path):
    fixed((3, 8, 8)).save(tmp_path / "net")
    assert tm.load(tmp_path / "net").max_input_shape is None
    for limit, usual in ((LARGEST, (3, 8, 8)), ((3, 6, 20), (3, 6, 20))):
        net = tm.load(tmp_path / "net", max_input_shape=limit)
        assert (net.input_shape, net.copy(share_params=False).max_input_shape) == (usual, limit)
        assert net.prepare(np.zeros((30, 30, 3), "u1")).shape == (1, *usual)
        net.predict(batch(SIZES[2])[0])
        net.save(tmp_path / "again")
        assert (tm.load(tmp_path / "again").input_shape, tm.load(tmp_path / "again").max_input_shape) == (usual, None)
    assert net.copy(share_params=True, max_input_shape=None, input_shape=(3, 30, 30)).max_input_shape is None


def test_ready_made_networks_and_the_command_line_take_it(tmp_path, capsys):
    net = tm.models.mobilenet_v2(max_input_shape=(3, 40, 64), threads=1)
    assert (net.input_shape, net.predict(batch((3, 33, 17), 1)[0]).shape) == ((3, 40, 64), (1, 1000))
    flexible((3, 8, 8)).save(path := str(tmp_path / "run"), state=True)
    assert main(["info", path, "--plot", str(tmp_path / "arena.png")]) == 0
    assert "reserve for other sizes" in capsys.readouterr().out
    assert main(["profile", path, "--size", "20", "--threads", "1"]) == 0


def test_several_inputs_vary_each_on_its_own():
    gated = [tm.GlobalAvgPool(inputs="guide", name="gate"), tm.Mul(inputs=["image", "gate"])]
    net = tm.CNN(gated, {"image": (2, 4, 4), "guide": (2, 3, 3)}, max_input_shape={"image": (2, 9, 9)}, input_grad=True)
    assert net.max_input_shape == {"image": (2, 9, 9), "guide": (2, 3, 3)}
    (image, _), (guide, _) = batch((2, 9, 5), 1), batch((2, 2, 3), 1)
    assert_close(scores := net.forward((image, guide)), image * guide.mean((2, 3), keepdims=True), 1e-6)
    assert [each.shape for each in net.backward(scores)] == [image.shape, guide.shape]
    with pytest.raises(ValueError, match=r"x\['guide'\] has the shape \(1, 2, 9, 5\).* max_input_shape=\(2, 3, 3\)"):
        net.predict((image, image))


class TestData:
    ITEMS = tuple((x[0], y[0]) for x, y in (batch(shape, 1) for shape in (*SIZES, SIZES[0], LARGEST)))

    def test_fit_takes_items_of_any_size_one_by_one(self):
        net, by_hand = flexible(), flexible()
        history = tm.fit(net, self.ITEMS, 1, batch_size=1, shuffle=False, validation=self.ITEMS)
        losses = [by_hand.train_step(x[None], y[None]) for x, y in self.ITEMS]
        assert_same(everything(net), everything(by_hand))
        assert timeless(history)[0]["loss"] == pytest.approx(np.mean(losses))

    def test_evaluate_counts_all_their_pixels(self):
        net = flexible()
        figures, parts = tm.evaluate(net, self.ITEMS), [tm.evaluate(net, [item]) for item in self.ITEMS]
        assert_same(figures["confusion"], sum(part["confusion"] for part in parts))
        pixels = [y.size for _, y in self.ITEMS]
        assert figures["loss"] == pytest.approx(np.average([part["loss"] for part in parts], weights=pixels))

    def test_arrays_of_another_size_and_an_augment_that_changes_it(self):
        net, other, (x, y) = flexible(), fixed((3, 4, 8)), batch(SIZES[0], 5)
        tm.fit(net, tm.datasets.Arrays(x, y), 1, augment=lambda x, y, _: (x[..., :4, :8], y[..., :4, :8]))
        tm.fit(other, (x[..., :4, :8], y[..., :4, :8]), 1)
        assert_same(everything(net), everything(other))

    def test_a_mixed_batch_and_a_bad_label_are_named(self):
        with pytest.raises(ValueError, match=r"data\[0\] has the shape \(3, 9, 12\) and data\[1\] .* batch_size=1"):
            tm.fit(flexible(), self.ITEMS, 1, shuffle=False)
        x, y = self.ITEMS[2]
        with pytest.raises(ValueError, match=r"data\[2\]: image 0 has the label"):
            tm.evaluate(flexible(), [*self.ITEMS[:2], (x, y + CLASSES)])


class TestRefusals:
    @pytest.mark.parametrize(
        ("shape", "message"),
        [
            ((3, 15, 12), r"expected N images of any size up to max_input_shape=\(3, 14, 12\)"),
            ((3, 0, 12), "up to max_input_shape"),
            ((3, 14), "up to max_input_shape"),
            ((2, 8, 8), r"cannot take the shape \(2, 8, 8\): conv1.weight would have the shape"),
            ((3, 1, 8), r"cannot take the shape \(3, 1, 8\): maxpool1: "),
        ],
    )
    def test_a_size_that_cannot_be_changes_nothing(self, shape, message):
        net = flexible()
        scores = net.forward(batch(SIZES[0])[0])
        for call in (net.predict, net.forward, lambda x: net.train_step(x, np.zeros((1, 8, 8)))):
            with pytest.raises(ValueError, match=message):
                call(np.zeros((1, *shape)))
        net.backward(scores)

    def test_a_linear_on_a_flattened_map_is_named(self):
        flat = [tm.Conv(2, 3), tm.Linear(2, name="head")]
        with pytest.raises(ValueError, match=r"max_input_shape=\(3, 14, 12\): head.weight would have the shape"):
            tm.CNN(flat, (3, 8, 8), max_input_shape=LARGEST)
        with pytest.raises(ValueError, match=r"head\.weight would have the shape"):
            tm.CNN(flat, max_input_shape=LARGEST).predict(np.zeros((1, 3, 8, 8)))

    @pytest.mark.parametrize(
        ("limit", "message"),
        [
            (640, "max_input_shape must be a shape such as"),
            ((3, None, 8), "max_input_shape must be a shape such as"),
            ((640, 640), r"needs 3 axes, as in \(3, 8, 8\)"),
            ((3, 7, 20), r"input_shape is \(3, 8, 8\), which is beyond max_input_shape=\(3, 7, 20\)"),
            ([LARGEST, LARGEST], r"a shape for each input \(input\)"),
            ({"input": LARGEST, "other": LARGEST}, "unknown input 'other'"),
        ],
    )
    def test_a_bad_maximum(self, limit, message):
        with pytest.raises((ValueError, TypeError), match=message):
            tm.plan(layers(), (3, 8, 8), max_input_shape=limit)

    def test_a_network_of_one_size_points_to_the_option(self):
        for shape, is_hinted in (((3, 9, 8), True), ((4, 9, 8), False)):
            with pytest.raises(ValueError, match="x has the shape") as refusal:
                fixed((3, 8, 8)).predict(np.zeros((1, *shape)))
            assert ("max_input_shape=" in str(refusal.value)) == is_hinted


@pytest.mark.parametrize(
    ("arguments", "wording"),
    [
        ({}, "give input_shape, .* or max_input_shape"),
        ({"max_input_shape": (14,)}, r"max_input_shape=\(14,\): conv1"),
        ({"input_shape": [LARGEST, LARGEST]}, "a dict for several inputs"),
    ],
)
def test_a_refusal_names_the_shape_that_was_given(arguments, wording):
    with pytest.raises((TypeError, ValueError), match=wording):
        tm.plan(layers(), **arguments)


def test_the_size_flag_goes_beyond_the_maximum_of_a_checkpoint(tmp_path, capsys):
    tm.CNN(layers(), max_input_shape=LARGEST).save(path := tmp_path / "net.safetensors", state=True)
    assert main(["info", str(path), "--size", "40"]) == 0
    assert f"({CLASSES}, 40, 40)" in capsys.readouterr().out
