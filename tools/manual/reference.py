"""A hook for MkDocs that writes the manual's reference entries from pytiml itself.

In a page, a line `::: Conv datasets.load models.*` becomes those names' signatures and docstrings, `::: pytiml train`
becomes that command's help, and `::: model.h` the header of a C library.
"""

import contextlib
import enum
import fnmatch
import inspect
import io
import os
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from importlib.resources import files
from operator import attrgetter
from string import Template
from typing import Any
from unittest import mock

from mkdocs.plugins import get_plugin_logger

import pytiml as tm
from pytiml._cli import COMMANDS, main

COLUMNS = 88
MODULES = ("datasets", "models", "ops")
PUBLIC = [
    *(name for name in tm.__all__ if name not in MODULES),
    *(f"{module}.{name}" for module in MODULES for name in getattr(tm, module).__all__),
]
listed: Counter[str] = Counter()


def on_pre_build(**_: Any) -> None:
    listed.clear()


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"^::: (.*)$", lambda line: _expanded(line[1]), markdown, flags=re.MULTILINE)


def on_post_build(**_: Any) -> None:
    """With `--strict`, a warning fails the build."""
    for name in (*PUBLIC, *(f"pytiml {command}" for command in COMMANDS)):
        if listed[name] != 1:
            get_plugin_logger("reference").warning(f"{name} has {listed[name]} entries in the manual, and needs one")


def _expanded(request: str) -> str:
    if request == "model.h":
        template = Template(files("pytiml._export").joinpath("c/model.h").read_text("utf-8"))
        return f"```c\n{template.substitute(name='model', constants='/* The constants of the export. */')}```"
    if request.startswith("pytiml "):
        listed[request] += 1
        return f"```text\n{_help_of(request.split()[1])}```"
    names = [name for word in request.split() for name in (fnmatch.filter(PUBLIC, word) or [word])]
    listed.update(names)
    return "".join(f"{part}\n\n" for name in names for part in _entry(name))


def _help_of(command: str) -> str:
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.suppress(SystemExit),
        mock.patch.dict(os.environ, COLUMNS=str(COLUMNS)),
    ):
        main([command, "--help"])
    return printed.getvalue()


def _entry(name: str) -> Iterator[str]:
    found = attrgetter(name)(tm)
    yield f"### `{name}` {{#tm.{name}}}"
    if not (inspect.isclass(found) and issubclass(found, enum.Enum | Exception)):
        yield _call(f"tm.{name}", found)
    yield _prose(found)
    for key, member in vars(found).items() if inspect.isclass(found) else ():
        if not key.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)):
            yield f"#### `{name}.{key}` {{#tm.{name}.{key}}}"
            if inspect.isfunction(member):
                yield _call(key, member)
            yield _prose(member)


def _call(name: str, callee: Any) -> str:
    """Without types, and without the arguments that all layers have."""
    is_layer = inspect.isclass(callee) and tm.Layer in callee.__mro__[1:]
    hidden = {"self", *(inspect.signature(tm.Layer).parameters if is_layer else ())}
    parameters = inspect.signature(callee).parameters
    shown = [each.replace(annotation=each.empty) for key, each in parameters.items() if key not in hidden]
    return f"```py\n{textwrap.fill(f'{name}{inspect.Signature(shown)}', COLUMNS, subsequent_indent='    ')}\n```"


def _prose(documented: Any) -> str:
    """A path into the manual becomes a link. All entries are on pages of the reference."""
    text = inspect.getdoc(documented).replace(" * ", r" \* ")
    return re.sub(r"docs/(\S+)\.md", r"[\1](../\1.md)", text)
