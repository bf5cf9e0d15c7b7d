"""How timm and transformers say that a picture becomes a network's input. Each setting is followed or refused."""

import math
from typing import Any, Protocol

from pytiml._base import checks
from pytiml._base.errors import FormatError
from pytiml._layers.norm import Normalize
from pytiml._model.preprocess import Preprocess

from .repository import CONFIG_FILE, PROCESSOR_FILE

# ImageNet's usual values, for what a file leaves out.
MEAN, STD, CROP, SIDE = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 0.875, 224


class PictureConfig(Protocol):
    file: str

    def size(self) -> tuple[int, int]: ...
    def normalize(self) -> Normalize: ...
    def preprocess(self) -> Preprocess: ...


class TimmPictures:
    """A `pretrained_cfg`. Its `test_` settings are an alternative that timm itself takes only on request."""

    KEYS = frozenset(("input_size", "mean", "std", "crop_pct", "crop_mode", "interpolation"))
    file = CONFIG_FILE

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings

    def size(self) -> tuple[int, int]:
        shape = self.settings.get("input_size", (3, SIDE, SIDE))
        _, rows, cols = checks.checked("input_size", shape, checks.several(checks.size, 3))
        return rows, cols

    def normalize(self) -> Normalize:
        return Normalize(self.settings.get("mean", MEAN), self.settings.get("std", STD), 1 / 255)

    def preprocess(self) -> Preprocess:
        mode = _choice(self.settings, "crop_mode", "center", "squash")
        interpolation = _choice(self.settings, "interpolation", "bilinear", "bicubic", "nearest")
        return Preprocess(_crop(self.settings), mode == "squash", interpolation)


class TransformersPictures:
    """An image processor. ResNets come with ConvNeXt's, but may have been trained with another."""

    FILTERS: dict[int, Any] = {3: "bicubic", 2: "bilinear", 0: "nearest"}  # by Pillow's numbers
    STEPS = ("do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_convert_rgb")
    WARPS_FROM = 384  # the size from which ConvNeXt's takes the whole picture
    # For the others: whether a size of one number is a square or the shorter side, and whether they crop.
    PLAIN = {
        "ViT": (True, False),
        **dict.fromkeys(("DeiT", "Beit"), (True, True)),
        **dict.fromkeys(("Bit", "CLIP", "MobileNetV1", "MobileNetV2"), (False, True)),
    }
    file = PROCESSOR_FILE

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.type_key = "image_processor_type" if "image_processor_type" in settings else "feature_extractor_type"
        name = str(settings.get(self.type_key, self._likely_family()))
        self.family = name.removesuffix("Fast").removesuffix("ImageProcessor").removesuffix("FeatureExtractor")

    def size(self) -> tuple[int, int]:
        return self._sides("crop_size" if self._crops else "size")

    def normalize(self) -> Normalize:
        get = self.settings.get
        mean, std = (get("image_mean", MEAN), get("image_std", STD)) if self._does("do_normalize") else (0, 1)
        return Normalize(mean, std, get("rescale_factor", 1 / 255) if self._does("do_rescale") else 1)

    def preprocess(self) -> Preprocess:
        settings = self.settings
        _choice(settings, "do_resize", True)
        for key in settings:
            if key.startswith("do_") and key not in self.STEPS:
                _choice(settings, key, False)
        interpolation = self.FILTERS[_choice(settings, "resample", *self.FILTERS)]
        if self.family == "ConvNext":
            if self._has_both_sides:
                raise _unfollowed("size", settings["size"])
            warps = self.size()[0] >= self.WARPS_FROM
            return Preprocess(1 if warps else _crop(settings), warps, interpolation)
        if self.family not in self.PLAIN:
            raise _unfollowed(self.type_key, settings[self.type_key])
        stretch = self._has_both_sides or (self.PLAIN[self.family][0] and not isinstance(settings.get("size"), dict))
        if not (stretch or self._crops):  # which leaves each picture its own proportions
            raise _unfollowed("size", settings.get("size"))
        down, across = (kept / whole for kept, whole in zip(self.size(), self._sides("size"), strict=True))
        if down > 1 or not math.isclose(down, across):
            raise _unfollowed("crop_size", settings.get("crop_size"))
        return Preprocess(down, stretch, interpolation)

    def _does(self, step: str) -> bool:
        return bool(_choice(self.settings, step, True, False))

    def _likely_family(self) -> str:
        """Of a file that does not name it."""
        if self.settings.get("do_center_crop") and "crop_pct" not in self.settings:
            return "Bit"
        return "ViT" if self._has_both_sides else "ConvNext"

    @property
    def _crops(self) -> bool:
        return self.family in self.PLAIN and self.PLAIN[self.family][1] and self._does("do_center_crop")

    @property
    def _has_both_sides(self) -> bool:
        size = self.settings.get("size")
        return isinstance(size, list) or (isinstance(size, dict) and size.get("height") is not None)

    def _sides(self, key: str) -> tuple[int, int]:
        match size := self.settings.get(key, SIDE):
            case {"height": int(rows), "width": int(cols)} | [rows, cols]:
                pass
            case {"longest_edge": int()}:
                raise FormatError(f"{key}={size!r} gives each picture a size of its own")
            case {"shortest_edge": rows} | rows:
                cols = rows
        return checks.checked(key, rows, checks.size), checks.checked(key, cols, checks.size)


def _choice(settings: dict[str, Any], key: str, *choices: Any) -> Any:
    """The first is the default."""
    if (value := settings.get(key, choices[0])) not in choices:
        raise _unfollowed(key, value)
    return value


def _crop(settings: dict[str, Any]) -> float:
    if (crop := checks.checked("crop_pct", settings.get("crop_pct", CROP), checks.positive)) > 1:
        raise _unfollowed("crop_pct", crop)
    return crop


def _unfollowed(key: str, value: object) -> FormatError:
    return FormatError(f"pytiml cannot prepare pictures as {key}={value!r} asks; in Python, choose with preprocess=")
