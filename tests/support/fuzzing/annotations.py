"""What labels pictures: YOLO's and COCO's files, tables, masks and their legends."""

import io
import json
import warnings

import numpy as np
from picture_files import save
from PIL import Image

import pytiml as tm

from .mutations import changed_json, damaged, retyped
from .verdicts import assert_are_names, may_refuse, numbers_in

WIDTH, HEIGHT = SIZE = 8, 6
BOXES = "0 0.5 0.5 0.25 0.5\n1 0.25 0.25 0.125 0.25 # small\n2 0.125 0.5 0.75 0.25 0.5 1\n"
NAMES = (
    ("data.yaml", "path: .\ntrain: images\nval: images\nnc: 3\nnames:\n  0: cat\n  1: 'no'\n  2: café\n"),
    ("data.yaml", 'train: ./images\nnames: &all [cat, "dog", café]\nagain: *all\n'),
    ("classes.txt", "cat\ngrey bird\ncafé\n"),
)
COCO = {
    "images": [{"id": number, "file_name": f"{number}.png", "width": WIDTH, "height": HEIGHT} for number in (0, 1)],
    "categories": [{"id": 1, "name": "cat"}, {"id": 3, "name": "dog"}],
    "annotations": [
        {"image_id": 0, "category_id": 1, "bbox": [1, 2, 3.5, 2], "segmentation": [[1, 2, 4.5, 2, 4.5, 4.0]]},
        {"image_id": 1, "category_id": 3, "bbox": [1, 0, 2, 6], "iscrowd": 1, "segmentation": {"counts": [8, 5, 35]}},
        {"image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 4], "segmentation": {"size": [6, 8], "counts": "13\\1"}},
    ],
}
LABELS = (
    "file,label,split\n0.png,cat,train\n1.png,dog,train\n2.png,cat,train\n",
    "Run 7;;\nid;cat;dog\n0;1;0\n1;0;1\n2;1;0\n",
    'images/0.png\t"7"\n1.PNG\t8.0\n2\t7\n',
)
VALUES = ("file,mass,angle\n0.png,1.5,-3\n1.png,2.25,4e-1\n2.png,7,0\n", "0.png;1,5\n1.png;2,25\n2.png;7\n")
LEGENDS = (
    ("class_dict.csv", "name,r,g,b\nsky,0,0,0\nred car,128,0,0\ntree,0,128,64\n"),
    ("labelmap.txt", "# label:color_rgb:parts:actions\nsky:0,0,0::\nred car:128,0,0::\ntree:0,128,64::\n"),
    ("classes.txt", "sky #000000\nred car #800000\ntree #008040\n"),
)


def _pictures(folder, count, name="images"):
    if not (folder / name).exists():
        for number in range(count):
            save(folder / name / f"{number}.png", Image.new("RGB", SIZE, (128, 0, 0)))


def _write_only(folder, choices, random):
    for name, _ in choices:
        (folder / name).unlink(missing_ok=True)
    name, text = random.pick(*choices)
    (folder / name).write_bytes(retyped(text, random))


def _boxes(folder, labels):
    _pictures(folder, 1)
    (folder / "labels").mkdir(exist_ok=True)
    (folder / "labels/0.txt").write_bytes(labels)
    with may_refuse(tm.FormatError, folder):
        return tm.datasets.load(folder, task="detect")


def yolo_labels(random, folder):
    data = _boxes(folder, retyped(BOXES, random))
    lines = [line.partition("#")[0] for line in (folder / "labels/0.txt").read_text("utf-8-sig").split("\n")]
    written = [[float(word.replace(",", ".")) for word in line.split()] for line in lines if line.strip()]
    found = [[box.label, *np.divide(box.corners, SIZE * 2)] for box in data._y[0].boxes]
    for label, *numbers in written:
        points = np.reshape(numbers, (-1, 2))
        corners = points[0] + [[-0.5], [0.5]] * points[1] if len(points) == 2 else [points.min(0), points.max(0)]
        assert np.isclose(found, [label, *np.ravel(corners)]).all(axis=1).any()
    assert len(found) <= len(written)


def yolo_names(random, folder):
    _write_only(folder, NAMES, random)
    data = _boxes(folder, BOXES.encode())
    assert_are_names(data.classes)
    assert data[0][1][:, 0].tolist() == [0, 1, 2]


def coco(random, folder):
    _pictures(folder, 2)
    path, task = folder / "coco.json", random.pick("detect", "segment")
    path.write_bytes(changed_json(COCO, random))
    with may_refuse(tm.FormatError, path):
        data = tm.datasets.load(path, task=task)
    assert_are_names(data.classes)
    targets = [data[index][1] for index in range(len(data))]
    if task == "segment":
        assert all(mask.shape == (HEIGHT, WIDTH) and mask.max() < len(data.classes) for mask in targets)
        return
    written = [np.float64(each["bbox"]) for each in json.loads(path.read_text("utf-8-sig"))["annotations"]]
    found = sorted(box.corners for scene in data._y for box in scene.boxes)
    assert found == sorted((*box[:2], *box[:2] + box[2:]) for box in written)


def label_table(random, folder):
    _pictures(folder, 3)
    (folder / "labels.csv").write_bytes(retyped(random.pick(*LABELS), random))
    with may_refuse(tm.FormatError, folder):
        data = tm.datasets.load(folder, skip_conflicts=random.pick(False, True))
    assert_are_names(data.classes)
    assert 0 <= data.labels.min() <= data.labels.max() < len(data.classes)


def value_table(random, folder):
    _pictures(folder, 3)
    (folder / "labels.csv").write_bytes(retyped(random.pick(*VALUES), random))
    with may_refuse(tm.FormatError, folder):
        data = tm.datasets.load(folder, task="regress")
    assert set(np.abs(np.float32(data.labels)).flat) <= numbers_in(folder / "labels.csv")


def legend(random, folder):
    _pictures(folder, 1)
    _pictures(folder, 1, "masks")
    _write_only(folder, LEGENDS, random)
    with may_refuse(tm.FormatError, folder):
        data = tm.datasets.load(folder)
        _, mask = data[0]
    assert_are_names(data.classes)
    assert set(mask.flat) == {tm.Preprocess(masks=data._colours).masks.index("#800000")}


def picture_and_mask(random, folder):
    """Pillow decodes them, but depths, turns, palettes and alpha are pytiml's."""
    _pictures(folder, 1)
    _pictures(folder, 1, "masks")
    mode, kind = random.pick(
        *((mode, "PNG") for mode in ("1", "L", "P", "LA", "RGBA", "I;16")),
        *(("I;16", "TIFF"), ("RGB", "TIFF"), ("P", "GIF"), ("P", "BMP"), ("I;16", "PPM"), ("RGB", "JPEG")),
    )
    image, encoded = Image.fromarray(np.eye(HEIGHT, WIDTH, dtype="u1")).convert(mode), io.BytesIO()
    image.save(encoded, kind)
    victim = folder / random.pick("images", "masks") / "0.png"
    before = victim.read_bytes()
    victim.write_bytes(damaged(encoded.getvalue(), random, head=128))
    try:
        with may_refuse(tm.FormatError, folder), warnings.catch_warnings(action="ignore"):  # Pillow's, of odd tags
            pixels, mask = tm.datasets.load(folder)[0]
    finally:
        victim.write_bytes(before)
    assert pixels.shape == (3, *mask.shape)
