"""Tells a YOLO detector by its output, and gives it what it needs to take pictures and to give boxes."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pytiml._base.shape import Shape
from pytiml._model.options import Options
from pytiml._model.preprocess import Preprocess
from pytiml._model.tasks.boxes import Boxes, yolo_form

PICTURES = Preprocess(interpolation="opencv", letterbox=True, white=1)
MOST_TEXT = 1 << 20  # of the names


def yolo_options(x: Shape, outputs: list[Shape], metadata: Mapping[str, str]) -> dict[str, Any]:
    """None at all for other models. Those for masks, poses and turned boxes have more in the place of classes."""
    form, has_masks = yolo_form(x, outputs[0]), any(each.axes == 2 for each in outputs[1:])
    if not form or has_masks or x.channels not in (1, 3) or metadata.get("task", "detect") != "detect":
        return {}
    task = Boxes(form, overlap=0.45 if form == "yolov5" else 0.7)  # as each one's makers have it
    options: dict[str, Any] = {"task": task, "preprocess": PICTURES}
    with suppress(ValueError, TypeError, LookupError, SyntaxError, RecursionError, MemoryError):
        table = ast.literal_eval(metadata["names"][:MOST_TEXT])
        names = Options.parse({"classes": [str(table[number]) for number in range(len(table))]}).classes
        return options | {"classes": names} if len(names or ()) == task._classes(outputs[0]) else {}
    return options
