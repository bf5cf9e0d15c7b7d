"""Text files that are read whole."""

from pathlib import Path

from pytiml._base.errors import FormatError
from pytiml._machine.memory import require

MOST_BYTES = 1 << 24
BYTES_PER_CHARACTER = 12  # of memory, once the text is parsed


def require_small(path: Path, what: str, most_bytes: int = MOST_BYTES) -> None:
    if (size := path.stat().st_size) > most_bytes:
        raise FormatError(f"{path}: too large for {what}: {size:,} bytes, of {most_bytes:,} at most")
    require(BYTES_PER_CHARACTER * size, str(path))


def read_text(path: Path, what: str, most_bytes: int = MOST_BYTES) -> str:
    require_small(path, what, most_bytes)
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise FormatError(f"{path}: {what} must be saved as UTF-8 text") from None
