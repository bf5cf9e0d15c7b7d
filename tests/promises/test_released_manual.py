"""The programs in a release's manual still run as they were written."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

import pytiml as tm

HERE = Path(__file__).parent
MANUALS = {path.parent.name: tomllib.loads(path.read_text("utf-8")) for path in HERE.glob("released/*/manual.toml")}
PAGES = [(release, page) for release, manual in MANUALS.items() for page in manual if page.endswith(".md")]
# A plan may become smaller than a page says, and then need no recomputation.
ON_LARGE_PLANS = re.compile(r"^assert .*total_bytes > .*$| and within\.recomputed", re.MULTILINE)


@pytest.fixture(autouse=True)
def in_a_checkout(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(HERE.parents[1] / "examples")
    monkeypatch.chdir(tmp_path)


def test_every_release_has_its_manual():
    assert MANUALS.keys() == {folder.name for folder in HERE.glob("released/*")} != set()


@pytest.mark.parametrize(("release", "page"), PAGES)
def test_a_page_runs(release, page):
    exec(compile(ON_LARGE_PLANS.sub("", MANUALS[release][page]), page, "exec"), {})


@pytest.mark.parametrize("release", MANUALS)
def test_the_commands_run(release, pytiml):
    tm.models.lenet().save("model.safetensors")
    np.save("frame.npy", np.random.default_rng(0).random((1, 28, 28)))
    results = [pytiml(line.removeprefix("pytiml ")) for line in MANUALS[release]["commands"]]
    assert [result.err for result in results if result.status] == []
    assert (
        tm.evaluate(tm.load("fashion.safetensors"), tm.datasets.load("examples/fashion-sample", "test"))["accuracy"]
        > 0.8
    )
    assert results[-1].out.endswith("No differences.\n")
