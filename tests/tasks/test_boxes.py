"""The scenes are synthetic: red and green rectangles on noise."""

import json
import shutil
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import onnx
import pytest
from picture_files import save
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import pytiml as tm
from pytiml._training.average_precision import Matches

WIDTH, HEIGHT = 64, 48
TRAIN = "train base scenes -o net"


@pytest.fixture(autouse=True)
def scenes(base):
    """Also gives the validation scenes in COCO's form. The last one has no file of labels."""
    rng, annotations = np.random.default_rng(0), []
    for split, count in (("train", 24), ("val", 9)):
        Path("scenes/labels", split).mkdir(parents=True)
        for number in range(count):
            frame, lines = rng.integers(40, 90, (HEIGHT, WIDTH, 3), dtype="u1"), []
            for left in (2, 34) if number != 8 else ():
                label, x, y, w, h = rng.integers((0, left, 0, 10, 10), (2, left + 10, 26, 20, 20)).tolist()
                frame[y : y + h, x : x + w, label] = 250
                lines.append(f"{label} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}\n")
                box = {"id": len(annotations) + 1, "image_id": number, "category_id": 5 + label, "bbox": [x, y, w, h]}
                annotations += [box | {"area": w * h, "iscrowd": 0}] * (split == "val")
            save(Path("scenes/images", split, f"{number}.png"), frame)
            lines and Path("scenes/labels", split, f"{number}.txt").write_text("".join(lines))
    images = [{"id": number, "file_name": f"{number}.png", "width": WIDTH, "height": HEIGHT} for number in range(9)]
    return {
        "images": images,
        "annotations": annotations,
        "categories": [{"id": 5, "name": "0"}, {"id": 6, "name": "1"}],
    }


def by_pycocotools(document, results):
    with redirect_stdout(None):
        truth = COCO()
        truth.dataset = document | {"info": {}}
        truth.createIndex()
        judge = COCOeval(truth, truth.loadRes(results), "bbox")
        for step in (judge.evaluate, judge.accumulate, judge.summarize):
            step()
    return judge.stats[:2].tolist()


def as_result(image, category, corners, score):
    return {
        "image_id": image,
        "category_id": category,
        "score": score,
        "bbox": [*corners[:2], *np.subtract(corners[2:], corners[:2])],
    }


def test_a_detector_from_training_to_int8(pytiml, as_json, whole_path, scenes):
    assert "val_map50" in pytiml(f"{TRAIN} --size 51x51 --fit letterbox --epochs 25 --batch-size 4 --lr 0.006").out
    figures, in_int8 = whole_path("scenes", "scenes/images/val/0.png")
    assert figures["classes"] == ["0", "1"] and figures["map50"] > 0.9 < in_int8["map50"]
    results = [
        as_result(int(Path(each["file"]).stem), 5 + box["index"], box["box"], box["score"])
        for each in as_json("predict net scenes/images/val --threshold 0.001")
        for box in each["boxes"]
    ]
    assert [figures["map"], figures["map50"]] == pytest.approx(by_pycocotools(scenes, results), abs=1e-9)

    shutil.copytree("scenes/images/val", "coco/val2017")
    Path("coco/annotations").mkdir()
    Path("coco/annotations/instances_val2017.json").write_text(json.dumps(scenes))
    for data in ("coco", "coco/annotations/instances_val2017.json"):
        assert as_json(f"eval net {data}")["map"] == pytest.approx(figures["map"])
    assert "no box" in pytiml("predict net scenes/images/val --draw drawn").out
    for number, is_same in ((0, False), (8, True)):
        assert (
            np.array_equal(*(Image.open(f"{each}/{number}.png") for each in ("drawn", "scenes/images/val"))) == is_same
        )


def test_a_detector_goes_on_with_other_classes_and_resumes(pytiml):
    assert (
        pytiml(f"{TRAIN} --epochs 1").status == 0 and "resuming at step 2" in pytiml(f"{TRAIN} --epochs 2 --resume").out
    )
    Path("scenes/data.yaml").write_text("names: [no, yes, '=maybe']")
    assert "new head for 3 classes" in pytiml("train net scenes -o other --epochs 1").out
    assert tm.load("other").classes == ["no", "yes", "=maybe"]
    assert "start from a classifier" in pytiml("train net scenes -o third --task segment").err


def test_average_precision_with_crowds_ties_and_many_guesses():
    rng, matches, annotations, results = np.random.default_rng(0), Matches(tm.Boxes(), 4), [], []
    for image in range(12):
        starts, labels, crowds = rng.integers(40, size=(6, 2)), rng.integers(3, size=6), rng.random(6) < 0.2
        corners = np.hstack([starts, starts + rng.integers(10, 30, (6, 2))]).astype(float)
        picks = rng.integers(6, size=400 if image == 3 else 3 * image)
        guessed = np.where(rng.random(len(picks)) < 0.2, 3, labels[picks])
        scores = np.sort(rng.integers(1, 20, len(picks)))[::-1] / 20
        found = np.column_stack([corners[picks] + rng.integers(-3, 4, (len(picks), 4)), scores, guessed])
        matches.add_image(found, labels, corners, crowds)
        results += [as_result(image, int(each[5]), each[:4], each[4]) for each in found]
        for own, label, is_crowd in zip(corners, labels, crowds, strict=True):
            annotations.append(
                as_result(image, label, own, 1) | {"id": len(annotations) + 1, "iscrowd": is_crowd, "area": 1}
            )
    document = {"images": [{"id": each} for each in range(12)], "categories": [{"id": each} for each in range(4)]}
    expected = by_pycocotools(document | {"annotations": annotations}, results)
    assert [matches.figures()[name] for name in ("map", "map50")] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    "augment", [tm.Augment(shift=9, flip_vertical=True), tm.Augment(scale=0.5, crop=0.7), tm.Augment(rotate=40)]
)
def test_boxes_follow_the_augmentation_and_nothing_is_mirrored_into_view(augment):
    x = np.zeros((100, 1, 40, 60), "u1")
    x[..., 4:16, 10:30] = 255
    y = np.tile([[1, 1 / 3, 0.25, 1 / 3, 0.3], [-1] * 5], (100, 1, 1))
    x, y = augment(x, y, np.random.default_rng(0), boxes=True)
    assert (y[:, 1] == -1).all() and (y[:, 0, 0] == 1).mean() > 0.7
    for image, (label, *centre, width, height) in zip(x, y[:, 0], strict=True):
        rows, cols = np.nonzero(image[0] > 127)
        if label < 0:
            assert len(rows) < 0.33 * 240 * (1.5 / 0.7) ** 2
            continue
        corners = (np.tile(centre, 2) + np.array([-width, -height, width, height]) / 2) * (60, 40, 60, 40)
        np.testing.assert_allclose(
            corners, [cols.min(), rows.min(), cols.max() + 1, rows.max() + 1], atol=4 if augment.rotate else 1.1
        )


def boxes_in(path, split="validation"):
    data = tm.datasets.load(path, split)
    return {each.stem: data[index][1].round(5).tolist() for index, each in enumerate(data.paths)}


def test_other_layouts_and_other_ways_to_save_labels_give_the_same_boxes():
    expected = boxes_in("scenes")
    assert expected["8"] == [] and len(expected["0"]) == 2
    for kind in ("images", "labels"):
        shutil.copytree(f"scenes/{kind}/val", f"roboflow/valid/{kind}")
        shutil.copytree(f"scenes/{kind}/val", "flat", dirs_exist_ok=True)
    Path("roboflow/data.yaml").write_text("val: ../valid/images\nnames:\n  0: red\n  1: green\n")
    Path("flat/classes.txt").write_text("red\r\ngreen\r\n")
    text = Path("flat/0.txt").read_text().replace(" ", "\t").replace(".", ",")
    Path("flat/0.txt").write_bytes(f"\ufeff{text}\n  \n{text}".replace("\n", "\r\n").encode())
    Path("flat/8.txt").touch()
    assert boxes_in("roboflow") == boxes_in("roboflow/data.yaml") == boxes_in("flat", "train") == expected
    assert tm.datasets.load("flat").classes == tm.datasets.load("roboflow", "validation").classes == ["red", "green"]


def test_no_split_is_lost_to_the_name_of_its_folder():
    expected = boxes_in("scenes")
    Path("scenes/labels/val").rename("scenes/labels/Valid")
    assert boxes_in("scenes") == expected
    Path("scenes/labels/Valid").rename("scenes/labels/holdout")
    with pytest.raises(tm.FormatError, match="images/val: its pictures have no labels"):
        boxes_in("scenes")
    Path("scenes/images/val").rename("scenes/images/holdout")
    Path("scenes/data.yaml").write_text("train: images/train\nval: images/holdout\nnames: [red, green]\n")
    assert boxes_in("scenes") == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0.95 0.5 0.3 0.2", "outside its picture"),
        ("0 30 20 10 10", "outside its picture"),
        ("0 0.5 0.5 0 0.2", "no area"),
        ("2 0.5 0.5 0.1 0.2", "no such class"),
        ("cat 0.5 0.5 0.1 0.2", "unknown class 'cat'"),
        ("-1 0.5 0.5 0.1 0.2", "unknown class"),
        ("0 0.5 0.5 0.1", "expected a class"),
        ("0 0.5 nan 0.1 0.1", "expected a class"),
    ],
)
def test_a_wrong_box_is_refused_with_its_file_and_line(pytiml, line, message):
    Path("scenes/labels/val/3.txt").write_text(f"0 0.5 0.5 0.1 0.1\n\n{line}\n")
    error = pytiml(f"{TRAIN} --epochs 1").err
    assert "labels/val/3.txt, line 3: " in error and message in error and not Path("net").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"category_id": 9}, "unknown class"),
        ({"bbox": [60, 0, 10, 10]}, "outside its picture"),
        ({"bbox": "wide"}, "not COCO's JSON"),
        ({"bbox": [0.1, 0.2, 0.3, 0.3]}, "in shares of the picture"),
        ({"bbox": [1, 2, 3]}, "four finite numbers"),
        ({"image_id": 99}, "no image has the id 99"),
    ],
)
def test_a_wrong_annotation_is_refused_with_its_place(scenes, change, message):
    scenes["annotations"][2] |= change
    Path("scenes/images/val/_annotations.coco.json").write_text(json.dumps(scenes, indent=1))
    with pytest.raises(tm.FormatError, match=rf"coco.json, line \d+, annotation 3.*{message}"):
        tm.datasets.load("scenes/images/val")


@pytest.mark.parametrize("form", ["yolov8", "yolov5"])
def test_an_imported_yolo_is_known_and_gives_boxes_in_the_pictures_pixels(pytiml, as_json, form):
    """Its one box scores the mean of its input, which shows the scale and the letterbox's bars."""
    anchors = np.zeros((6, 84)) if form == "yolov8" else np.zeros((252, 7))
    weights = np.zeros_like(anchors)
    (anchors.T if form == "yolov8" else anchors)[0, :5] = 32, 32, 16, 8, form == "yolov5"
    (weights.T if form == "yolov8" else weights)[0, -1] = 1
    layers = [tm.ReduceMean((1, 2, 3), keepdims=False, name="mean"), tm.Constant(weights, name="weights")]
    layers += [tm.Mul(inputs=["mean", "weights"], name="scores"), tm.Constant(anchors, name="anchors")]
    tm.to_onnx(tm.CNN([*layers, tm.Add(inputs=["scores", "anchors"])], (3, 64, 64)), "yolo.onnx")
    model = onnx.load("yolo.onnx")
    model.producer_name = "pytorch"
    onnx.helper.set_model_props(model, {"names": "{0: 'cat', 1: 'dog'}"})
    onnx.save(model, "yolo.onnx")
    save(Path("wide.png"), np.full((100, 200, 3), 204, "u1"))
    assert pytiml("convert yolo.onnx saved").err == ""
    for line in ("yolo.onnx", "saved", "yolo.onnx --mean 0 --std 1"):
        ((box,),) = (each["boxes"] for each in as_json(f"predict {line} wide.png"))
        assert box == {
            "index": 1,
            "class": "dog",
            "score": pytest.approx(159 / 255, rel=1e-5),
            "box": [75, 37.5, 125, 62.5],
        }
    assert as_json("eval yolo.onnx scenes")["map50"] < 0.1
    assert "not trained" in pytiml("train yolo.onnx never-read -o net").err
    with pytest.raises(ValueError, match="no loss for a YOLO"):
        tm.fit(tm.load("saved", max_batch=2, optimizer=tm.Adam()), tm.datasets.load("scenes"), 1)
