"""Writing a file so that a crash, a kill or a full disk leaves the previous one whole."""

import errno
import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

from pytiml._machine.signals import DeferredSignals

LOCK_POLL_SECONDS = 0.005


def check_writable(path: str | os.PathLike[str], least_bytes: int = 0) -> Path:
    """The file that `path` leads to. Writes a byte beside it, since permissions do not tell of a full disk."""
    target = _target(path)
    try:
        with DeferredSignals(), TemporaryFile(dir=target.parent, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        raise OSError(error.errno, f"its folder cannot be written to: {error.strerror}", str(path)) from None
    total, _, free = shutil.disk_usage(target.parent)
    if total and least_bytes > free:  # a mounted bucket may report no size at all
        raise OSError(errno.ENOSPC, f"it needs {least_bytes:,} bytes or more, and its disk has {free:,}", str(path))
    return target


def real_path(path: str | os.PathLike[str]) -> Path:
    """Unlike `Path.resolve`, it leaves a loop of links for the first use to report as an OSError."""
    return Path(os.path.realpath(path))


def _target(path: str | os.PathLike[str]) -> Path:
    target = real_path(path)
    if target.is_symlink():
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(path))
    if os.fspath(path).endswith(os.sep):
        raise IsADirectoryError(errno.EISDIR, "that names a folder, and not a file", str(path))
    if target.exists() and not target.is_file():
        raise OSError(errno.EISDIR if target.is_dir() else errno.EINVAL, "not a regular file", str(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "its folder does not exist", str(path))
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise PermissionError(errno.EACCES, "its folder cannot be written to", str(path))
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on the disk.

    Signals wait for that. One that raised on the way could leave a descriptor open, and the file locked.
    """
    target = _target(path)
    partial = target.with_name(f".{target.name[:60]}.partial")  # one name, so that kills leave no pile of them
    with DeferredSignals() as signals:
        with _naming(path), _exclusive(partial, signals) as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                if target.exists():
                    shutil.copymode(target, partial)
            except BaseException:
                partial.unlink()
                raise
            partial.replace(target)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """A failed write names no file, and closing a file on a full disk fails once more."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise


@contextmanager
def _exclusive(path: Path, signals: DeferredSignals) -> Iterator[BinaryIO]:
    """Waits for any other writer of the same file."""
    while True:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666), "wb", buffering=0) as file:
            _lock(file, signals)
            try:
                if path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno())):
                    file.truncate()
                    with os.fdopen(file.fileno(), "wb", closefd=False) as buffered:
                        yield buffered
                    return
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing would not free it if a fork has the descriptor too


def _lock(file: BinaryIO, signals: DeferredSignals) -> None:
    """The other writer may be stuck, so signals do not wait for it."""
    while True:
        try:
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(LOCK_POLL_SECONDS)
        signals.deliver()
