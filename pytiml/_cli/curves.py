"""A picture of a run's history."""

from pathlib import Path

from pytiml._files.figures import drawing

PANELS = {"loss": ("loss", "val_loss"), "share right": ("val_accuracy", "val_mean_iou")}


def plot(history: list[dict[str, float]], path: Path) -> None:
    panels = {
        title: found for title, names in PANELS.items() if (found := [name for name in names if name in history[-1]])
    }
    with drawing(path, (5 * len(panels), 3.5)) as figure:
        for axes, (title, names) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
            for name in names:
                points = [(figures["epoch"], figures[name]) for figures in history if name in figures]
                axes.plot(*zip(*points, strict=True), marker=".", label=name)
            axes.set(xlabel="epoch", ylabel=title)
            axes.locator_params("x", integer=True)
            axes.grid(alpha=0.3)
            axes.legend()
