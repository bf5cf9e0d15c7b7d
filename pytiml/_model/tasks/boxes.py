"""How a detector's output becomes boxes."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from pytiml._base import checks
from pytiml._base.shape import Array, Shape, ceil_div
from pytiml._machine.builds import build_for

from . import Task

BOX_CHANNELS = 4
FORMS = {"centres": "CENTRES", "yolov8": "YOLO_V8", "yolov5": "YOLO_V5"}  # to `BoxForm` in boxes.pxi
SHAPES = {"centres": "(4 + classes, H, W)", "yolov8": "(4 + classes, anchors)", "yolov5": "(anchors, 5 + classes)"}
YOLO_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


class Boxes(Task):
    """The output holds boxes: in the `form` "centres" that `CentreLoss` trains, or as a YOLO gives them.

    "yolov8" is also the form of YOLO11. A box counts if its score is above `threshold`, unless its IoU with a better
    one of its class is above `overlap`. A picture has `most` boxes at most.
    """

    form: Literal["centres", "yolov8", "yolov5"] = "centres"
    threshold: float = 0.25
    overlap: float = 0.7
    most: int = 300

    _checks = {
        "form": checks.one_of(*FORMS),
        "threshold": checks.fraction,
        "overlap": checks.fraction,
        "most": checks.size,
    }

    def _classes(self, scores: Shape) -> int:
        return scores.cols - BOX_CHANNELS - 1 if self.form == "yolov5" else scores.channels - BOX_CHANNELS

    def _check_outputs(self, outputs: Sequence[Shape]) -> None:
        if outputs[0].axes != 1 + (self.form == "centres") or self._classes(outputs[0]) < 1:
            raise ValueError(f"task: the form {self.form!r} is {SHAPES[self.form]}, but the output is {outputs[0]}")

    def _finding(self, scores: Shape, size: tuple[float, float]) -> tuple[int, dict[str, Any]]:
        """How many boxes `FindBoxes` needs room for, and its settings, for an input of that width and height."""
        rows, cols = scores.rows, scores.channels if self.form == "yolov5" else scores.cols
        classes, has_cells = self._classes(scores), self.form == "centres"
        room = classes * ceil_div(rows, 2) * ceil_div(cols, 2) if has_cells else cols
        layout = {"form": FORMS[self.form], "classes": classes, "rows": rows, "cols": cols}
        limits = {"most": self.most, "threshold": self.threshold, "overlap": self.overlap}
        return room, layout | limits | {"cell_width": size[0] / cols, "cell_height": size[1] / rows}

    def _found(self, output: Array, size: tuple[float, float]) -> Array:
        """For one image of that width and height: rows of left, top, right, bottom, score and class, the best first."""
        build, (room, settings) = build_for("float32"), self._finding(Shape.of(output.shape), size)
        boxes, count = np.empty(room, build.catalogue.dtype("FoundBox")), np.zeros(1, np.intp)
        if not np.isfinite(output).all():  # which would also give more peaks than there is room for
            raise ValueError("the model's outputs are not finite")
        build.run("FindBoxes", x=np.ascontiguousarray(output, np.float32), boxes=boxes, count=count, **settings)
        return boxes[: count[0]].view(np.float32).reshape(-1, 6).astype(float)


def yolo_form(x: Shape, output: Shape) -> Literal["yolov8", "yolov5"] | None:
    """A YOLO has one anchor, or three, for each cell of maps at certain strides."""
    if x.axes != 2 or output.axes != 1:
        return None
    cells = {sum(ceil_div(x.rows, step) * ceil_div(x.cols, step) for step in steps) for steps in YOLO_STRIDES}
    if output.cols in cells and output.channels > BOX_CHANNELS:
        return "yolov8"
    return "yolov5" if output.channels / 3 in cells and output.cols > BOX_CHANNELS + 1 else None
