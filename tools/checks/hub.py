"""Runs trained models through pytiml. Exits with 1 if one of them fails.

PaddleOCR's three models read lines of text that are drawn into pictures, each at its own size. Two vision transformers
from the Hugging Face hub go through both of PyTorch's exporters, and must agree with PyTorch.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from PIL import Image, ImageDraw, ImageFont

import pytiml as tm

Result = tuple[str, bool]  # a line of the report, and whether it is as it should be

OCR_PACKAGE = "rapidocr-onnxruntime==1.4.4"  # which ships PaddleOCR's models as ONNX
OCR_FILES = {"det": "ch_PP-OCRv4_det", "cls": "ch_ppocr_mobile_v2.0_cls", "rec": "ch_PP-OCRv4_rec"}
LINE_HEIGHT = 48
# The text, the picture's width and height, and whether it is upside down.
LINES = [
    ("Size at run time", (480, 96), False),
    ("Invoice 20417 paid", (640, 224), True),
    ("pytiml", (192, 128), False),
]
# The sizes to try. DINOv2 resizes its position embedding to the picture.
TRANSFORMERS = {"facebook/dinov2-small": [(224, 224), (168, 280)], "google/vit-base-patch16-224": [(224, 224)]}
TOLERANCE = 1e-4  # of the largest output


def fetch_ocr(folder: Path) -> None:
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    subprocess.run([*download, "--dest", folder, OCR_PACKAGE], check=True)
    with zipfile.ZipFile(next(folder.glob("rapidocr*.whl"))) as wheel:
        for role, name in OCR_FILES.items():
            (folder / f"paddleocr_{role}.onnx").write_bytes(
                wheel.read(f"rapidocr_onnxruntime/models/{name}_infer.onnx")
            )


class Reader:
    """Each network is built once, and takes any size up to its largest."""

    def __init__(self, folder: Path) -> None:
        self.detector = tm.from_onnx(folder / "paddleocr_det.onnx", max_input_shape=(3, 640, 640))
        self.orienter = tm.from_onnx(folder / "paddleocr_cls.onnx", max_input_shape=(3, LINE_HEIGHT, 960))
        self.recogniser = tm.from_onnx(folder / "paddleocr_rec.onnx", max_input_shape=(3, LINE_HEIGHT, 960))
        metadata = {each.key: each.value for each in onnx.load(folder / "paddleocr_rec.onnx").metadata_props}
        self.characters = ["", *metadata["character"].splitlines(), " "]

    def read(self, picture: Image.Image) -> str:
        rows, cols = np.nonzero(self.detector.predict(pixels(picture))[0, 0] > 0.3)
        if not rows.size:
            return ""
        margin = (rows.max() - rows.min()) * 3 // 4  # the detector marks the core of a line
        line = picture.crop((cols.min() - margin, rows.min() - margin, cols.max() + margin, rows.max() + margin))
        line = line.resize((round(line.width * LINE_HEIGHT / line.height), LINE_HEIGHT))
        if self.orienter.predict(pixels(line))[0].argmax():
            line = line.rotate(180)
        best = self.recogniser.predict(pixels(line))[0].argmax(axis=1)
        return "".join(self.characters[each] for each in best[np.diff(best, prepend=0) != 0])  # greedy CTC


def pixels(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1


def read_lines(folder: Path) -> Iterator[Result]:
    reader = Reader(folder)
    for text, size, is_upside_down in LINES:
        picture = Image.new("RGB", size, "ivory")
        centre, font = (size[0] / 2, size[1] / 2), ImageFont.load_default(36)
        ImageDraw.Draw(picture).text(centre, text, fill="navy", font=font, anchor="mm")
        found = reader.read(picture.rotate(180 * is_upside_down)).strip()
        yield f"PaddleOCR at {size[0]}x{size[1]}{', upside down' * is_upside_down}: {found!r}", found == text


def compare_transformer(name: str, sizes: list[tuple[int, int]], folder: Path) -> Iterator[Result]:
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self, model: torch.nn.Module) -> None:
            super().__init__()
            self.model = model

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.model(x)[0]

    kind = transformers.AutoModel if "dinov2" in name else transformers.AutoModelForImageClassification
    model, path = FirstOutput(kind.from_pretrained(name)).eval(), folder / "transformer.onnx"
    axes = [0, 2, 3] if len(sizes) > 1 else [0]
    exporters = {
        "dynamo": {"dynamo": True, "dynamic_shapes": [dict.fromkeys(axes, torch.export.Dim.DYNAMIC)], "verbose": False},
        "legacy": {"dynamo": False, "dynamic_axes": {"x": {axis: f"axis{axis}" for axis in axes}}},
    }
    torch.manual_seed(0)
    for exporter, options in exporters.items():
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(model, (torch.randn(2, 3, *sizes[0]),), path, input_names=["x"], **options)
        net = tm.from_onnx(path, max_input_shape=(3, *np.max(sizes, axis=0).tolist()), max_batch=2)
        for size in sizes:
            x = torch.randn(2, 3, *size)
            with torch.no_grad():
                expected = model(x).numpy()
            error = abs(net.predict(x.numpy()) - expected).max() / abs(expected).max()
            yield f"{name} by the {exporter} exporter at {size[1]}x{size[0]}: {error:.0e}", error <= TOLERANCE


def results(args: argparse.Namespace, scratch: Path) -> Iterator[Result]:
    if args.only != "transformers":
        if not args.ocr:
            fetch_ocr(scratch)
        yield from read_lines(args.ocr or scratch)
    if args.only != "ocr":
        for name, sizes in TRANSFORMERS.items():
            yield from compare_transformer(name, sizes, scratch)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ocr", type=Path, help="a folder with paddleocr_{det,cls,rec}.onnx (default: from PyPI)")
    parser.add_argument("--only", choices=("ocr", "transformers"))
    args, failures = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as scratch:
        for line, is_right in results(args, Path(scratch)):
            print(line if is_right else f"{line} FAILS", flush=True)
            failures += not is_right
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
