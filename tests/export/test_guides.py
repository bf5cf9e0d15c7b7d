"""The C programs of the guides compile as they are written, and say what `tm.predict` says."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pytiml as tm

GUIDES = Path(__file__).parents[2] / "docs/guide"
NAMES = ["good", "scratched", "stained"]
FRAME = np.random.default_rng(0).integers(256, size=(5, 6, 3), dtype=np.uint8).repeat(8, axis=0).repeat(8, axis=1)


def c_of(guide):
    return re.search(r"```c\n(.*?)```", (GUIDES / f"{guide}.md").read_text("utf-8"), re.DOTALL)[1]


def network(*head, **options):
    layers = [tm.Normalize(128, 64), tm.Conv(8, 3, padding=1, init="he"), tm.ReLU(), *head]
    return tm.CNN(layers, (3, 40, 48), preprocess=tm.Preprocess(stretch=True), **options)


@pytest.fixture
def run(toolchain, tmp_path):
    def lines(net, program, standard_input):
        tm.to_c(net, tmp_path / "c")
        (tmp_path / "c/main.c").write_text(program)
        toolchain.build(tmp_path / "c", "example")
        done = subprocess.run([tmp_path / "c/example"], input=standard_input, capture_output=True, check=True)
        return done.stdout.decode().splitlines()

    return lines


@pytest.fixture
def answers(run, tmp_path):
    """What the first program prints with a guide's answer in it, and what Python says."""

    def both(net, guide=None):
        program = c_of("c")
        if guide:
            program = f"{program.partition('/* The answer */')[0]}{c_of(guide)}}}\n"
        Image.fromarray(FRAME).save(tmp_path / "part.ppm")
        return run(net, program, (tmp_path / "part.ppm").read_bytes()), tm.predict(net, FRAME)[0]

    return both


@pytest.mark.parametrize("names", [NAMES, None])
def test_classes(answers, names):
    printed, expected = answers(network(tm.Linear(3), classes=names))
    assert printed == [expected["top"][0]["class"] if names else str(expected["top"][0]["index"])]


def test_anomalies(answers):
    head = tm.Conv(1, 1, name="heat"), tm.GlobalMaxPool(), tm.Flatten(name="score")
    printed, expected = answers(network(*head, outputs=["heat", "score"], task=tm.Anomalies(0.1)), "anomalies")
    assert printed == [f"anomalous {expected['score']:.3f}"]


def test_masks(answers):
    printed, expected = answers(network(tm.Conv(3, 1), classes=NAMES), "masks")
    assert len(expected["top"]) == 3
    assert sorted(printed) == sorted(f"{each['class']} {each['share']:.2%}" for each in expected["top"])


def test_boxes(answers):
    net = network(tm.Conv(7, 4, stride=4), classes=NAMES, loss=tm.CentreLoss(), task=tm.Boxes(threshold=0.6))
    printed, expected = answers(net, "boxes")
    spelled = "{class} {score:.2f} at {box[0]:.0f} {box[1]:.0f} {box[2]:.0f} {box[3]:.0f}"
    assert printed == [spelled.format(**each) for each in expected["boxes"]] != []


def test_values(answers):
    head = tm.Linear(2), tm.Normalize(scale=1000)
    printed, expected = answers(network(*head, classes=["width", "height"], loss=tm.MSE(), task=tm.Values()), "values")
    assert printed == [f"{name} {value:.1f}" for name, value in zip(expected["names"], expected["values"], strict=True)]


def test_signals(run):
    net = tm.CNN([tm.Linear(3, bias=False)], (1, 64), classes=NAMES, preprocess=tm.Preprocess(rate=16000))
    samples = np.random.default_rng(0).integers(-9000, 9000, 320, np.int16)
    windows = tm.predict(net, samples, rate=16000)[0]["windows"]
    while_it_fills = 3
    assert run(net, c_of("signals"), samples.tobytes())[while_it_fills:] == [
        each["top"][0]["class"] for each in windows
    ]


def test_the_header_names_a_sensors_channels(tmp_path):
    tm.to_c(tm.CNN([tm.Linear(3)], (2, 8), preprocess=tm.Preprocess(columns=["flow", "a */ b"])), tmp_path)
    assert '#define MODEL_CHANNELS 2 /* in this order: "flow", "a \\052/ b" */' in (tmp_path / "model.h").read_text()
