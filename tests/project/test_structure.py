"""The shape of the tree. `make lint` checks the order of its imports."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "pytiml"
SOURCES = [
    path
    for folder in ("pytiml", "pyx", "tools", "tests")
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".py", ".pyi", ".pyx", ".pxi", ".pxd", ".h", ".c")
]


def test_no_folder_is_crowded():
    counts = Counter(path.parent for path in SOURCES)
    assert 0 < counts[PACKAGE] <= 10
    assert {folder: count for folder, count in counts.items() if count > 15} == {}


@pytest.mark.parametrize("path", sorted(PACKAGE.rglob("__init__.py")), ids=lambda path: path.parent.name)
def test_each_package_opens_with_its_job(path):
    docstring = ast.get_docstring(ast.parse(path.read_text("utf-8")))
    assert 2 <= len(re.findall(r"\.(?:\s|$)", docstring)) <= 3


def test_only_cnn_and_the_runtime_reach_for_an_engine():
    def reaches(path):
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        return any(isinstance(node, ast.Attribute) and node.attr in ("_engine", "engine") for node in nodes)

    outside = [path for path in PACKAGE.rglob("*.py") if not path.is_relative_to(PACKAGE / "_runtime")]
    assert list(filter(reaches, outside)) == [PACKAGE / "_api/network.py"]
