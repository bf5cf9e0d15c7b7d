"""The manual's `python` blocks and the examples run as written. `py` blocks need a download or your own files."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import pytest

import pytiml as tm
from pytiml._files.recipe import read_recipe

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def named(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def in_a_checkout(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=named)
def test_the_code_of_a_page_runs(page):
    exec(compile("".join(blocks(page, "python")), page.name, "exec"), {})


def test_the_toml_of_the_manual_is_valid():
    Path("net.toml").write_text(blocks(ROOT / "docs/reference/command-line.md", "toml")[0], "utf-8")
    assert read_recipe(Path("net.toml")).graph.shapes["head"].public == (2,)


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def run_example(name, *arguments):
    return subprocess.run(
        [sys.executable, f"examples/{name}", *arguments], capture_output=True, text=True, check=True
    ).stdout


def test_the_threads_example_learns_and_copies_state():
    *_, last_epoch, copied = run_example("threads.py").splitlines()
    assert float(re.search(r"accuracy ([\d.]+)%", last_epoch)[1]) > 75
    assert copied.startswith("copied ['feature_map'] of conv2")


def test_the_denoiser_removes_noise():
    before, after = map(float, re.findall(r"([\d.]+) dB", run_example("denoise.py", "--epochs", "1")))
    assert after > before + 3
    assert matplotlib.image.imread("denoising.png")[..., :3].std() > 0.1


@pytest.mark.slow
def test_the_segmenter_finds_the_items():
    printed = run_example("segment.py", "--epochs", "1", "--scenes", "6000")
    assert float(re.search(r"val_mean_iou ([\d.]+)", printed)[1]) > 0.12  # all background would give 0.07
    assert matplotlib.image.imread("segmentation.png")[..., :3].std() > 0.1


@pytest.mark.parametrize("module", [tm, tm.datasets, tm.models, tm.ops], ids=lambda module: module.__name__)
def test_every_public_name_has_a_sentence(module):
    public = {name: getattr(module, name) for name in module.__all__}
    for name, owner in [item for item in public.items() if inspect.isclass(item[1])]:
        members = {key: each for key, each in vars(owner).items() if inspect.isfunction(each) or type(each) is property}
        public |= {f"{name}.{key}": each for key, each in members.items() if not key.startswith("_")}
    assert [
        name for name, each in public.items() if not re.match(r"[A-Z]\S*( \S+){3,}\.$", each.__doc__ or "", re.M)
    ] == []
