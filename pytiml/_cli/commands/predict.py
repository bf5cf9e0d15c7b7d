"""Name what pictures show, or write a mask or a heat map for each."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from pytiml._api.network import CNN
from pytiml._base.errors import FormatError
from pytiml._base.shape import Array
from pytiml._cli import sources
from pytiml._cli.shared import (
    FAILED,
    add_precision_argument,
    add_threads_argument,
    count,
    print_error,
    print_json,
    print_notes,
)
from pytiml._data import folders
from pytiml._data.account import spell_passed_over
from pytiml._files import pictures
from pytiml._files.atomic import real_path, replacing
from pytiml._judging import painting
from pytiml._judging.explaining import Explainer
from pytiml._model.losses import BinaryLoss, SoftmaxLoss
from pytiml._model.meaning import meaning_of

UNSEEN = 255  # in a mask, where the crop left the picture out
MARK = ("Software", "pytiml")  # in a mask's PNG text, to tell it from one that was drawn for training


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser)
    parser.add_argument("pictures", type=Path, nargs="+", metavar="PICTURE", help="files, or folders of them")
    parser.add_argument("--top", type=count, metavar="N", default=3, help="classes to show (default: %(default)s)")
    parser.add_argument(
        "--masks", type=Path, metavar="FOLDER", help="for a class per pixel: where to write a PNG of each"
    )
    parser.add_argument(
        "--heatmaps", type=Path, metavar="FOLDER", help="where to write each picture with what spoke for its class"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_threads_argument(parser)
    add_precision_argument(parser)


def run(args: argparse.Namespace) -> int:
    """A bad picture is reported, and the others still get their results."""
    found = _find(args.pictures)
    source = sources.open_for_data(args)
    net = sources.for_inference(source, args)
    if not (isinstance(loss := net._options.loss._lead, SoftmaxLoss | BinaryLoss) or (loss._is_custom and net.classes)):
        raise ValueError(f"{args.model} was trained with {net._options.loss!r}, so its outputs are not classes")
    net._framing()  # refuses a model that takes no pictures
    if args.masks:
        _check_masks(net)
        _check_targets(found, args.masks, "mask")
    if explainer := args.heatmaps and Explainer(net):
        _check_targets(found, args.heatmaps, "heat map")
    results: list[dict[str, Any]] = []
    for path, name in found.items():
        try:
            chances = _probabilities(net, x := net.prepare(path))
        except (FormatError, OSError) as error:
            results.append({"file": str(path), "error": print_error(error)})
            continue
        results.append({"file": str(path), **_judge(net, chances, args.top)})
        if args.masks:
            results[-1]["mask"] = str(_write_mask(net, path, _labels(chances), args.masks / name))
        if explainer:
            image = painting.heat_on_picture(net, painting.shown(net, path), explainer.heat(x[0], None))
            results[-1]["heatmap"] = str(_write_marked(image, args.heatmaps / name))
        if not args.json:
            print(_spell(results[-1]))
    if args.json:
        print_json(results)
    print_notes(source.note)
    return FAILED if any("error" in result for result in results) else 0


def _find(paths: list[Path]) -> dict[Path, Path]:
    """Each picture, and the name of its mask or heat map."""
    found = {}
    for path in paths:
        if not path.is_dir():
            found[path] = Path(path.stem + ".png")
            continue
        inside = folders.search(path)
        passed_over = list(spell_passed_over(inside.passed_over))
        if not inside.pictures:
            raise ValueError("; ".join([f"{path}: it has no pictures", *passed_over]))
        print_notes(*passed_over)
        found |= {each: each.relative_to(path).with_suffix(".png") for each in inside.pictures}
    return found


def _check_masks(net: CNN) -> None:
    scores = net._scores.shape
    if scores.pixels == 1 or scores.channels > UNSEEN:
        raise ValueError(
            f"--masks needs a model with a class per pixel, and {UNSEEN} classes at most; this gives {scores}"
        )


def _check_targets(found: dict[Path, Path], folder: Path, kind: str) -> None:
    taken = {real_path(path): f"the picture {path}" for path in found}
    for path, name in found.items():
        target = real_path(folder / name)
        if target in taken:
            raise ValueError(f"the {kind} of {path} would overwrite {taken[target]}")
        if target.exists():
            with pictures.opened(target) as existing:
                is_ours = existing.info.get(MARK[0]) == MARK[1]
            if not is_ours:
                raise ValueError(f"the {kind} of {path} would overwrite {folder / name}, which pytiml did not write")
        taken[target] = f"the {kind} of {path}"


def _probabilities(net: CNN, x: Array) -> Array:
    outputs = net.predict(x)
    scores: Array = (outputs[0] if isinstance(outputs, tuple) else outputs)[0].astype(np.float64)
    if not np.isfinite(scores).all():
        raise ValueError("the model's outputs are not finite")
    independent = isinstance(net._options.loss._lead, BinaryLoss) or len(scores) == 1
    return meaning_of(net._graph, net._scores.name).probabilities(scores, independent)


def _labels(chances: Array) -> Array:
    labels: Array = chances[0] > 0.5 if len(chances) == 1 else chances.argmax(axis=0)
    return labels.astype(np.int64)


def _judge(net: CNN, chances: Array, top: int) -> dict[str, Any]:
    """The likeliest classes, or for a class per pixel, those that cover the most."""
    measure, values, names = "probability", chances.ravel(), net.classes
    if chances.size > len(chances):
        labels = _labels(chances).ravel()
        measure, values = "share", np.bincount(labels) / labels.size
        names = ["background", *(names or ["foreground"])] if len(chances) == 1 else names
    order = np.argsort(-values, kind="stable")[:top].tolist()
    return {"top": [{"index": i, "class": names[i] if names else str(i), measure: float(values[i])} for i in order]}


def _spell(result: dict[str, Any]) -> str:
    title = result["file"] + "".join(f" -> {result[key]}" for key in ("mask", "heatmap") if key in result)
    lines = [f"  {each.get('probability', each.get('share')):6.1%}  {each['class']}" for each in result["top"]]
    return "\n".join([title, *lines])


def _write_mask(net: CNN, picture: Path, labels: Array, target: Path) -> Path:
    """At the picture's size, with a palette, so that it shows in a viewer and can be trained on."""
    mask = net._framing().on_picture(labels.astype(np.uint8), pictures.upright_size(picture), UNSEEN)
    colours = np.arange(256)[:, None] * (151, 83, 211) % 256  # odd factors, so that no two are alike
    if net.preprocess and isinstance(own := net.preprocess.masks, tuple):
        colours[: len(own)] = [list(bytes.fromhex(colour[1:])) for colour in own[: len(colours)]]
    colours[UNSEEN] = 255
    mask.putpalette(colours.astype(np.uint8).tobytes())
    return _write_marked(mask, target)


def _write_marked(image: Any, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    text = pictures.pillow("PngImagePlugin").PngInfo()
    text.add_text(*MARK)
    with replacing(target) as file:
        image.save(file, "PNG", pnginfo=text)
    return target
