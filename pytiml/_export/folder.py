"""Puts an export's files into a folder, and touches none that an export did not write."""

import errno
import hashlib
import json
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from pytiml._machine.signals import DeferredSignals

RECORD = ".pytiml-export"  # the digest of each file, as it was written
Writer = Callable[[Path], object]


def fill(folder: Path, name: str, files: Mapping[str, Writer], editable: Collection[str]) -> None:
    """Files that are the same already keep their times, so that `make` compiles only what has changed."""
    earlier = _recorded(folder, name)
    for inner in {(folder / each).parent for each in files}:
        if os.path.lexists(inner) and not inner.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, "an export needs a folder there", str(inner))
    found = {each: _digest(folder / each) for each in {*files, *earlier} if os.path.lexists(folder / each)}
    changed = {each for each, digest in found.items() if digest not in earlier.get(each, ())}
    if in_the_way := sorted(changed & files.keys() - (set(editable) & earlier.keys())):
        cause = "was changed since the last export" if in_the_way[0] in earlier else "is not from an export"
        raise FileExistsError(
            errno.EEXIST, f"it {cause}; move it, or choose another folder", str(folder / in_the_way[0])
        )

    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f"{RECORD}-", dir=folder) as temporary, DeferredSignals():
        drafts = {each: Path(temporary, str(number)) for number, each in enumerate(files)}
        for each, write in files.items():
            write(drafts[each])
        digests = {each: _digest(draft) for each, draft in drafts.items()}
        # Until all have moved, the record knows both versions of each.
        both = earlier | {each: [*earlier.get(each, ()), digest] for each, digest in digests.items()}
        _record(folder, Path(temporary), name, both)
        for each, draft in drafts.items():
            if each not in changed and found.get(each) != digests[each]:
                (folder / each).parent.mkdir(exist_ok=True)
                draft.replace(folder / each)
        for each in found.keys() - files.keys() - changed:
            (folder / each).unlink()
        _record(folder, Path(temporary), name, {each: [digest] for each, digest in digests.items()})


def _digest(path: Path) -> str:
    if path.is_symlink() or not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _record(folder: Path, temporary: Path, name: str, digests: dict[str, list[str]]) -> None:
    (temporary / RECORD).write_text(json.dumps({"name": name, "files": digests}, indent=1))
    (temporary / RECORD).replace(folder / RECORD)


def _recorded(folder: Path, name: str) -> dict[str, list[str]]:
    path = folder / RECORD
    if not os.path.lexists(path):
        return {}
    try:
        record = json.loads(path.read_bytes())
        theirs, files = record["name"], {each: list(filter(None, digests)) for each, digests in record["files"].items()}
    except (ValueError, TypeError, KeyError, AttributeError):
        raise FileExistsError(errno.EEXIST, "it is damaged; export to an empty folder", str(path)) from None
    if theirs != name:
        raise FileExistsError(
            errno.EEXIST, f"it holds the export {theirs!r}; give each a folder of its own", str(folder)
        )
    return {
        each: digests for each, digests in files.items() if (folder / each).resolve().is_relative_to(folder.resolve())
    }
