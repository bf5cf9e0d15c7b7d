"""Prints pytiml's public surface, a fact on each line: names, signatures, options, commands and flags.

A release's list is kept with the tests, which fail if a later version takes any of it back.
"""

import argparse
import ast
import enum
import inspect
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any
from unittest import mock

from building import ROOT

import pytiml as tm

PROTOCOLS = {"__call__", "__contains__", "__getitem__", "__iter__", "__len__"}


def surface() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return [
        *_names("pytiml", tm),
        *(f"pytiml.{name}" for name in dir(tm) if name == "__version__"),
        *(f"build_info key {key}" for key in tm.build_info()),
        *(f"build option {name}" for name in _build_options()),
        *_commands("pytiml", _parser(project["scripts"]["pytiml"])),
        *(f"extra {name}" for name in project["optional-dependencies"]),
        *(f"meson option {name}" for name in re.findall(r"option\(\s*'(\w+)'", (ROOT / "meson.options").read_text())),
    ]


def _names(path: str, value: Any) -> Iterator[str]:
    if inspect.ismodule(value):
        for name in value.__all__:
            yield from _names(f"{path}.{name}", getattr(value, name))
    elif inspect.isclass(value):
        yield from _members(path, value)
    else:
        yield path + _signature(value)


def _members(path: str, kind: type) -> Iterator[str]:
    if issubclass(kind, enum.Enum):
        yield from (f"{path}.{member.name} = {member.value}" for member in kind)
    elif kind is not tm.BuiltLayer:  # which only a network makes
        with suppress(ValueError):  # an error that is made like Python's own has no signature
            yield path + _signature(kind)
    for base in kind.__mro__[1:-1]:
        if base.__module__ in ("builtins", "pytiml", "pytiml.datasets"):
            yield f"{path} is a {base.__name__}"
    ours = (base for base in reversed(kind.__mro__) if base.__module__.startswith("pytiml"))
    for name, member in {name: member for base in ours for name, member in vars(base).items()}.items():
        if inspect.isfunction(member) and (name in PROTOCOLS or not name.startswith("_")):
            yield f"{path}.{name}{_signature(member)}"
        elif hasattr(member, "__get__") and not name.startswith("_"):
            yield f"{path}.{name}"
            if getattr(member, "fset", None):
                yield f"{path}.{name} can be set"


def _signature(function: Any) -> str:
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters))


def _build_options() -> list[str]:
    try:
        tm.plan([tm.ReLU()], (1,), **{"?": 0})
    except TypeError as error:
        return str(error).partition("expected one of ")[2].split(", ")
    return []


def _parser(entry_point: str) -> argparse.ArgumentParser:
    module, _, function = entry_point.partition(":")
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit) as parse:
        with suppress(SystemExit):
            getattr(import_module(module), function)([])
        return parse.call_args.args[0]


def _commands(command: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    needs = [action.option_strings[-1:] or [action.metavar] for action in parser._actions if action.required]
    yield f"{command} needs {' '.join(name for (name,) in needs)}"
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for name, inner in action.choices.items():
                yield from _commands(f"{command} {name}", inner)
            continue
        for flag in action.option_strings or [action.metavar]:
            yield f"{command} {flag} takes {1 if action.nargs is None else action.nargs}"
            if action.default not in (None, argparse.SUPPRESS):
                yield f"{command} {flag} defaults to {action.default}"
            yield from (f"{command} {flag} may be {choice}" for choice in action.choices or ())


def taken_back(released: Iterable[str], current: Iterable[str]) -> list[str]:
    """The released lines that no longer hold. A signature may grow, as long as every old call means the same."""
    lines = {line.partition("(")[0]: line for line in current if "(" in line} | {line: line for line in current}

    def holds(line: str) -> bool:
        name = line.partition("(")[0]
        return line in lines or ("(" in line and "(" in lines.get(name, "") and _extends(lines[name], line))

    return [line for line in released if not holds(line)]


def _extends(new: str, old: str) -> bool:
    (places, keywords, defaults, rest), (old_places, old_keywords, old_defaults, old_rest) = map(_parsed, (new, old))
    return (
        places[: len(old_places)] == old_places
        and old_keywords <= keywords
        and old_defaults.items() <= defaults.items()
        and old_rest <= rest
        and {*places, *keywords} - defaults.keys() <= {*old_places, *old_keywords}
    )


def _parsed(line: str) -> tuple[list[str], set[str], dict[str, str], set[str]]:
    """The arguments by place and by keyword, their defaults, and the stars that take any others."""
    found = ast.parse(f"def f({line.partition('(')[2]}: pass").body[0].args
    places = [each.arg for each in (*found.posonlyargs, *found.args)]
    keyword_only = [each.arg for each in found.kwonlyargs]
    defaults = [
        *zip(places[::-1], found.defaults[::-1], strict=False),
        *zip(keyword_only, found.kw_defaults, strict=True),
    ]
    return (
        places,
        {*(each.arg for each in found.args), *keyword_only},
        {name: ast.unparse(value) for name, value in defaults if value},
        {stars for stars, taker in (("*", found.vararg), ("**", found.kwarg)) if taker},
    )


if __name__ == "__main__":
    print(*surface(), sep="\n")
