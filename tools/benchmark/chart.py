"""Draws the benchmark's speed-ups as bars, with a panel for each table."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

FASTER, SLOWER, INK = "#2b7bba", "#c8553d", "#333333"
STYLE = {
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "pytiml",  # the same figures give the same file
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9,
    "text.color": INK,
    "ytick.labelcolor": INK,
}


def draw(speed_ups: dict[str, dict[str, float]], caption: str, path: Path) -> None:
    """`speed_ups` maps each panel's title to its bars. Every panel has the same bars, and the last is their mean."""
    bars = max(map(len, speed_ups.values()))
    longest = max(1, *(ratio for panel in speed_ups.values() for ratio in panel.values()))
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(1.2 + 3.4 * len(speed_ups), 1 + 0.27 * bars), layout="constrained")
        (panels,) = figure.subplots(1, len(speed_ups), sharey=True, squeeze=False)
        for axes, (title, ratios) in zip(panels, speed_ups.items(), strict=True):
            _panel(axes, title, ratios, longest)
        panels[0].invert_yaxis()
        figure.supxlabel(caption, fontsize=8)
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def _panel(axes: Axes, title: str, ratios: dict[str, float], longest: float) -> None:
    colors = [FASTER if ratio >= 1 else SLOWER for ratio in ratios.values()]
    bars = axes.barh(list(ratios), list(ratios.values()), height=0.66, color=colors)
    labels = axes.bar_label(bars, fmt="{:.2f}×", padding=3, bbox={"color": "white", "pad": 0.5})
    labels[-1].set_fontweight("bold")
    axes.axvline(1, color=INK, linewidth=0.8, linestyle="--")
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_xlim(0, 1.18 * longest)
    axes.set_xticks([1], ["the fastest peer"], color=INK)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
