"""Decodes pictures as a viewer shows them, at their full depth. `framing` then fits them to a network."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pytiml._base.checks import real_array
from pytiml._base.errors import FormatError, import_extra
from pytiml._base.shape import Array
from pytiml._machine.memory import require

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
TURNS: dict[object, str] = dict(
    enumerate(
        ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90"), 2
    )
)  # by EXIF orientation
BITS_PER_SAMPLE, PHOTOMETRIC, PLANAR = 258, 262, 284  # tags of a TIFF
FULL_WHITE = 65535
FEW_PIXELS = 1 << 22  # which are decoded without asking for the memory
NO_RANGE = "its pixels are signed or of 32 bits, so their range is unknown"


class Picture(NamedTuple):
    """Upright, and either a Pillow image of 8 bits or an (H, W, C) array of 16."""

    pixels: Any
    bits: int | None = None  # that are in use, where a file says so
    extent: tuple[float, float, float, float] | None = None  # of the picture within pixels that were decoded small
    fourth: Any = None  # a channel that is not alpha, in the same form as `pixels`

    @property
    def is_deep(self) -> bool:
        return isinstance(self.pixels, np.ndarray)

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height."""
        size: tuple[int, int] = self.pixels.shape[1::-1] if self.is_deep else self.pixels.size
        return size


class Encoded:
    """A picture's file in memory. It stands in for a path."""

    def __init__(self, content: bytes | bytearray) -> None:
        self.content = bytes(content)

    def open(self, mode: str) -> io.BytesIO:
        return io.BytesIO(self.content)

    def __str__(self) -> str:
        return f"the picture of {len(self.content):,} bytes"


File = Path | Encoded


def file_of(source: Any) -> File | None:
    """None for a frame or a Pillow image."""
    if isinstance(source, bytes | bytearray):
        return Encoded(source)
    return Path(source) if isinstance(source, str | os.PathLike) else None


def pillow(module: str = "Image") -> Any:
    return import_extra(f"PIL.{module}", "images")


@contextmanager
def opened(path: File) -> Iterator[Any]:
    """A picture whose header has been read. Whatever goes wrong while it is decoded is blamed on the file."""
    module = pillow()
    with path.open("rb") as file:
        try:
            yield module.open(file)
        except module.UnidentifiedImageError:
            raise FormatError(f"{path}: damaged, or in a picture format that Pillow cannot read") from None
        except MemoryError:
            raise
        except Exception as error:  # each of its decoders has errors of its own
            raise FormatError(f"{path}: cannot read this picture: {error}") from None


def require_room(image: Any, path: File, bytes_per_pixel: int) -> None:
    """A small file may unpack to a vast picture. Pillow itself refuses those above 179 million pixels."""
    if image.width * image.height > FEW_PIXELS:
        require(bytes_per_pixel * image.width * image.height, f"{path}, with {image.width}×{image.height} pixels,")


def picture_of(source: Any, bgr: bool = False, legacy: bool = False) -> Picture:
    """Of a Pillow image or a frame. `legacy` is the build option `legacy_pixels`."""
    if not isinstance(source, pillow().Image):
        return _from_frame(source, bgr, legacy)
    if not legacy and getattr(source, "filename", None) and _has_more(source):
        return read(Path(source.filename))
    if not legacy and getattr(source, "filename", None) and (source.format, source.mode) == ("PPM", "I"):
        with opened(Path(source.filename)) as unloaded:
            if (_netpbm_bits(unloaded) or 16) < 16:  # Pillow has stretched them
                return _from_image(source, legacy)._replace(bits=16)
    return _from_image(source, legacy)


def read(path: File, least_side: int | None = None, legacy: bool = False) -> Picture:
    """A large JPEG is decoded at a half, a quarter or an eighth, down to `least_side`."""
    with opened(path) as image:
        _, extent = (least_side and image.draft(None, (least_side, least_side))) or (None, None)
        if image.format == "TIFF" and image.mode == "I":
            raise ValueError(NO_RANGE)
        require_room(image, path, 16 * len(image.getbands()) if _is_deep(image) else 6)
        layout, turn = _layout(image), TURNS.get(_orientation(image) if extent else None)
        if not legacy and _has_more(image):
            return _from_netpbm(path, image) if image.format == "PPM" else _with_hidden_bytes(path, image, layout)
        image.load()
        picture = _from_image(image, legacy)
        return picture._replace(extent=_turned(extent, image.size, turn)) if extent and not legacy else picture


def may_be_deep(path: Path) -> bool:
    """Tells from the header alone."""
    with opened(path) as image:
        return _is_deep(image)


def _is_deep(image: Any) -> bool:
    return bool(image.mode.startswith("I") or _has_more(image))


def upright_size(path: File) -> tuple[int, int]:
    """The width and height of what `read` gives at full size."""
    with opened(path) as image:
        width, height = image.size
        if image.format == "PNG":  # Pillow decodes it to look for tags at its end
            require_room(image, path, 4)
        return (height, width) if _orientation(image) in (5, 6, 7, 8) else (width, height)


def _orientation(image: Any) -> object:
    """Pillow turns a TIFF itself."""
    return None if image.format == "TIFF" else image.getexif().get(pillow("ExifTags").Base.Orientation)


def upright(image: Any) -> Any:
    """Pillow's `exif_transpose` also rewrites the other tags, and fails on odd ones."""
    turn = TURNS.get(_orientation(image))
    return image.transpose(pillow().Transpose[turn]) if turn else image


def _turned(extent: tuple[float, ...], size: tuple[int, int], turn: str | None) -> tuple[float, float, float, float]:
    """A size that does not divide is rounded up, so the last row and column are only partly picture."""
    across, down = (0.0, extent[2]), (0.0, extent[3])
    if turn in ("FLIP_LEFT_RIGHT", "ROTATE_180", "TRANSVERSE", "ROTATE_90"):
        across = (size[0] - extent[2], size[0])
    if turn in ("FLIP_TOP_BOTTOM", "ROTATE_180", "TRANSVERSE", "ROTATE_270"):
        down = (size[1] - extent[3], size[1])
    if turn in ("TRANSPOSE", "TRANSVERSE", "ROTATE_90", "ROTATE_270"):
        across, down = down, across
    return across[0], down[0], across[1], down[1]


def _from_image(image: Any, legacy: bool) -> Picture:
    if image.mode == "F":
        raise ValueError("its pixels are floating-point, so their range is unknown")
    if not image.mode.startswith("I"):
        return Picture(upright(image))
    values, tags = np.array(upright(image)), {} if legacy else getattr(image, "tag_v2", {})
    bits = tags.get(BITS_PER_SAMPLE, (16,))[0]
    if bits > 16 or (not legacy and not 0 <= values.min() <= values.max() <= FULL_WHITE):
        raise ValueError(NO_RANGE)
    is_clear = values == image.info.get("transparency", -1)
    if tags.get(PHOTOMETRIC) == 0:  # zero is white; Pillow turns that round only in 8 bits
        values = (1 << bits) - 1 - values
    planes = [np.clip(values, 0, FULL_WHITE)] + ([np.where(is_clear, 0, FULL_WHITE)] if is_clear.any() else [])
    return Picture(np.dstack(planes).astype(np.uint16), bits if bits < 16 else None)


def _from_frame(frame: Any, bgr: bool, legacy: bool) -> Picture:
    values = real_array("image", frame)
    values = values[..., None] if values.ndim == 2 else values
    if values.ndim != 3 or values.shape[2] not in MODES or not values.size:
        raise ValueError(
            f"image has the shape {np.shape(frame)}, expected (H, W), or (H, W, C) with 1, 3 or 4 channels"
        )
    if bgr and values.shape[2] > 1:
        values = values[..., [2, 1, 0, 3][: values.shape[2]]]
    if values.dtype.kind == "u" and values.itemsize == 2:
        return Picture(values)
    if values.dtype == bool and not legacy:
        values = values * np.uint8(255)
    if values.dtype != np.uint8:
        if not 0 <= values.min() <= values.max() <= 255:
            raise ValueError(
                f"image has values from {values.min()} to {values.max()}, expected pixels from 0 to 255, "
                "or the dtype uint16 for more than 8 bits"
            )
        if values.dtype.kind == "f" and values.max() <= 1 and (values % 1).any():
            raise ValueError("image has values from 0 to 1, expected pixels from 0 to 255: multiply it by 255")
        values = np.rint(values).astype(np.uint8)
    return Picture(as_image(values))


def as_image(values: Array) -> Any:
    """Of (H, W, C) bytes."""
    return pillow().fromarray(values[..., 0] if values.shape[2] == 1 else values)


# Pillow keeps only the upper byte of 16-bit colour, and drops a fourth sample that is not alpha. Decoding the file
# again as if it had another byte order brings out what it dropped.

OTHER_ORDER = {"RGBX": "XBGR"} | {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in ("BL", "LB", "NB")  # native is little-endian wherever pytiml runs
}


def _layout(image: Any) -> object:
    """How the file stores its pixels, in Pillow's words. None once they are loaded."""
    arguments = image.tile[0].args if getattr(image, "tile", None) else None
    return arguments[0] if isinstance(arguments, tuple) and arguments else arguments


def _has_more(image: Any) -> bool:
    is_hidden = image.format in ("PNG", "TIFF") and _layout(image) in OTHER_ORDER
    return is_hidden or _has_deep_planes(image) or bool(_netpbm_bits(image))


def _has_deep_planes(image: Any) -> bool:
    tags = getattr(image, "tag_v2", {})
    return bool(tags.get(PLANAR) == 2 and len(image.getbands()) > 1 and tags.get(BITS_PER_SAMPLE, (8,))[0] > 8)


def _netpbm_bits(image: Any) -> int | None:
    """Of a binary PGM or PPM that Pillow would rescale, as its header states them."""
    if image.format != "PPM" or not image.tile or image.tile[0].codec_name != "ppm":
        return None
    white: int = image.tile[0].args[-1]
    return white.bit_length() if white > 255 and not white & (white + 1) else None


def _from_netpbm(path: File, image: Any) -> Picture:
    shape, bits = (image.height, image.width, len(image.getbands())), _netpbm_bits(image)
    with path.open("rb") as file:
        content = file.read()[image.tile[0].offset :]
    if len(content) < 2 * math.prod(shape):
        raise ValueError("it is cut short")
    values = np.frombuffer(content, ">u2", math.prod(shape))
    return Picture(values.reshape(shape).astype(np.uint16), None if bits == 16 else bits)


def _with_hidden_bytes(path: File, image: Any, layout: Any) -> Picture:
    if _has_deep_planes(image):
        raise ValueError("Pillow misreads 16-bit channels that lie in separate planes; save them interleaved")
    hidden = _decoded_as(path, OTHER_ORDER[layout])
    if layout == "RGBX":
        return Picture(as_image(np.array(upright(image))), fourth=as_image(hidden[..., :1]))
    has_fourth = layout.startswith("RGBX")
    values = (_decoded_as(path, layout) if has_fourth else np.array(upright(image))).astype(np.uint16) << 8 | hidden
    return Picture(values[..., :3], fourth=values[..., 3:]) if has_fourth else Picture(values)


def _decoded_as(path: File, layout: str) -> Array:
    with path.open("rb") as file:
        image = pillow().open(file)
        if layout.startswith("RGBX;"):  # only as alpha is the fourth sample kept
            image._mode, layout = "RGBA", layout.replace("X", "A")
        image.tile = [
            tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
            for tile in image.tile
        ]
        return np.array(upright(image))
