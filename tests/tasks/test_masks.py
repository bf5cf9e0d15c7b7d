"""The pictures are synthetic: small red squares on noise."""

import json
from pathlib import Path

import numpy as np
import pytest
from picture_files import save
from PIL import Image
from pycocotools import mask as rle

import pytiml as tm
from pytiml._data.masks.outlines import Outlines, checked_outline
from pytiml._model.graph import Graph
from pytiml._zoo.architectures import from_timm
from pytiml._zoo.decoders import stages_of

SIZE = (37, 45)
pytestmark = [pytest.mark.usefixtures("base"), pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")]


def write_parts(paint=lambda mask: mask, count=10):
    rng, annotations = np.random.default_rng(0), []
    for number in range(count):
        frame, mask = rng.integers(60, 160, (*SIZE, 3), dtype="u1"), np.zeros(SIZE, "u1")
        top, left = rng.integers(30, size=2).tolist()
        frame[top : top + 4, left : left + 4], mask[top : top + 4, left : left + 4] = (255, 0, 0), 1
        save(Path("parts/images", f"{number}.png"), frame)
        paint and save(Path("parts/masks", f"{number}.png"), paint(mask))
        outline = [[left, top, left + 4, top, left + 4, top + 4, left, top + 4]]
        annotations.append({"image_id": number, "category_id": 7, "bbox": [left, top, 4, 4], "segmentation": outline})
    return annotations


def in_colour(mask):
    return np.array([(0, 0, 0), (0, 200, 30)], "u1")[mask]


def test_a_u_net_finds_defects_of_one_percent_at_an_odd_size(pytiml, whole_path):
    write_parts()
    assert "U-Net" in pytiml("train base parts -o net --size 37x45 --epochs 30 --batch-size 2 --lr 0.01").out
    figures, in_int8 = whole_path("parts", "parts/images/0.png")
    assert figures["iou"][1] > 0.8 < in_int8["iou"][1]
    labels = tm.predict(tm.load("net", input_shape=(3, 41, 50)), "parts/images/0.png", maps=True)[0]["labels"]
    assert labels.shape == SIZE and (labels == np.array(Image.open("parts/masks/0.png"))).mean() > 0.99


def test_segnet_no_longer_settles_for_the_background(pytiml, as_json):
    write_parts()
    pytiml("train segnet parts -o net --size 48 --epochs 25 --batch-size 2")
    assert as_json("eval net parts")["iou"][1] > 0.4


def test_freezing_trains_the_whole_decoder_and_a_run_resumes(pytiml):
    write_parts()
    line = "train base parts -o net --freeze --epochs"
    assert pytiml(f"{line} 1").status == 0 and "resuming at step 1" in pytiml(f"{line} 2 --resume").out
    net = tm.load("net.checkpoint.safetensors")
    assert {key.split(".")[0][:4] for key in net.get_params(trainable_only=True)} == {"deco", "head"}
    np.testing.assert_array_equal(net["conv2"].params["weight"], tm.load("base")["conv2"].params["weight"])


@pytest.mark.parametrize(
    ("name", "text", "classes", "label"),
    [
        ("notes.md", "", ["#000000", "#00c81e"], 1),
        ("classes.txt", "part\nflaw\n", ["part", "flaw"], 1),
        ("labelmap.txt", "# label:color_rgb:parts:actions\nflaw:0,200,30::\npart:0,0,0::\n", ["flaw", "part"], 0),
        ("class_dict.csv", "\ufeffname,r,g,b\r\npart, 0, 0, 0\r\nbig flaw, 0, 200, 30\r\n", ["part", "big flaw"], 1),
    ],
)
def test_colour_masks_are_read(name, text, classes, label):
    write_parts(in_colour, 3)
    Path("parts", name).write_text(text, "utf-8")
    net = tm.train("base", "parts", size=SIZE, epochs=1, log=None)
    assert net.classes == classes and (tm.datasets.load("parts").prepared_for(net)[0][1] == label).sum() == 16


def test_colours_with_soft_edges_or_with_names_in_an_unknown_order_are_refused(pytiml):
    write_parts(lambda mask: Image.fromarray(in_colour(mask)).rotate(20, Image.Resampling.BILINEAR), 2)
    assert "list the colour of each class" in pytiml("train base parts -o net").err
    write_parts(lambda mask: np.array([(0, 0, 0), (255, 0, 0), (0, 0, 255)], "u1")[mask + np.roll(mask, 1)], 2)
    Path("parts/classes.txt").write_text("part\ndent\nrust\n")
    assert "#000000, #0000ff, #ff0000" in pytiml("train base parts -o net").err


def test_cocos_outlines_are_masks_unless_boxes_are_asked_for():
    annotations = write_parts(None, 3)
    images = [{"id": number, "file_name": f"{number}.png"} for number in range(3)]
    document = {"images": images, "annotations": annotations, "categories": [{"id": 7, "name": "flaw"}]}
    Path("parts/annotations.json").write_text(json.dumps(document))
    data = tm.datasets.load("parts")
    assert data.classes == ["background", "flaw"]
    np.testing.assert_array_equal(data[1][1], data[1][0][0] == 255)
    assert tm.train("base", "parts", epochs=1, log=None).classes == data.classes
    assert tm.datasets.load("parts", task="detect")[1][1].shape == (1, 5)


def test_outlines_are_drawn_as_pycocotools_draws_them():
    def drawn(outline):
        return Outlines("", (60, 50), [(1, checked_outline(outline, (60, 50)))]).drawn()

    rng, turns = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 11, endpoint=False)
    for _ in range(5):
        star = [(25 + rng.uniform(8, 35, (11, 1)) * np.column_stack([np.cos(turns), np.sin(turns)])).ravel().tolist()]
        (packed,) = rle.frPyObjects(star, 50, 60)
        expected = rle.decode(packed)
        assert (drawn(star) != expected).sum() < 0.025 * expected.sum()  # it rounds to fifths of a pixel
        np.testing.assert_array_equal(drawn({"counts": packed["counts"].decode()}), expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resnet50", {2: 64, 4: 256, 8: 512, 16: 1024, 32: 2048}),
        ("mobilenetv3_large_100", {2: 16, 4: 24, 8: 40, 16: 112, 32: 160}),
        ("convnext_atto", {4: 40, 8: 80, 16: 160, 32: 320}),
    ],
)
def test_the_stages_of_a_backbone_are_the_usual_ones(name, expected):
    graph = Graph(from_timm(name).layers(2), (3, 75, 100))
    assert {stride: graph.shapes[each].channels for stride, each in stages_of(graph).items()} == expected
