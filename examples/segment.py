"""Labels every pixel of scenes composed from Fashion-MNIST items, with a SegNet-style network."""

import common
import numpy as np

import pytiml as tm

CLASSES = ["background", *common.CLASSES]
SCENE, ITEM, ITEMS_PER_SCENE = 64, 28, 3
TRAINING_SCENES, TEST_SCENES, EPOCHS, BATCH = 10_000, 1000, 3, 16


def compose(items: tm.datasets.Arrays, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Scenes of items that may cover each other, on a noisy background, and the class of each pixel."""
    random = np.random.default_rng(seed)
    scenes = random.integers(0, 40, (count, 1, SCENE, SCENE), np.uint8)
    masks = np.zeros((count, SCENE, SCENE), np.uint8)
    for scene, mask in zip(scenes, masks, strict=True):
        for index in random.integers(len(items), size=ITEMS_PER_SCENE):
            (pixels,), label = items[index]
            place = tuple(slice(start, start + ITEM) for start in random.integers(SCENE - ITEM + 1, size=2))
            solid = pixels > 20
            scene[0][place][solid], mask[place][solid] = pixels[solid], label + 1
    return scenes, masks


def block(channels: int, **geometry: int) -> list[tm.Layer]:
    return [tm.Conv(channels, 3, **{"padding": 1, **geometry}, bias=False), tm.BatchNorm(), tm.ReLU()]


def build(seed: int = 0) -> tm.CNN:
    layers = [
        tm.Normalize(mean=60, std=75),
        *block(16, stride=2),
        *block(32),
        tm.MaxPool(2, name="outer"),
        *block(64),
        tm.MaxPool(2, name="inner"),
        *block(64),
        *block(64, padding=2, dilation=2),
        tm.MaxUnpool("inner"),
        *block(32),
        tm.MaxUnpool("outer"),
        *block(16),
        tm.ConvTranspose(len(CLASSES), 4, stride=2, padding=1),
    ]
    return tm.CNN(
        layers, (1, SCENE, SCENE), max_batch=BATCH, optimizer=tm.AdamW(tm.OneCycle(1e-2)), classes=CLASSES, seed=seed
    )


def main() -> None:
    args = common.arguments(__doc__, "segmentation.png", epochs=EPOCHS, scenes=TRAINING_SCENES)
    rows = common.picture_rows(8, "input", "truth", "result")
    training, test = common.splits(args.data)
    scenes, masks = compose(test, TEST_SCENES, seed=1)
    net = build()
    tm.fit(
        net,
        compose(training, args.scenes, seed=0),
        args.epochs,
        validation=(scenes, masks),
        on_epoch=common.show_epoch,
    )

    from matplotlib import colormaps, colors, patches

    palette = colors.ListedColormap(["black", *colormaps["tab10"].colors])
    common.draw(rows[0], scenes)
    common.draw(rows[1], masks, palette, len(CLASSES) - 1)
    common.draw(rows[2], net.predict(scenes[:8]).argmax(axis=1), palette, len(CLASSES) - 1)
    legend = [patches.Patch(color=color, label=name) for color, name in zip(palette.colors, CLASSES, strict=True)]
    rows[0, 0].figure.legend(handles=legend, loc="outside right center", frameon=False)
    rows[0, 0].figure.savefig(args.picture)
    print(f"wrote {args.picture}")


if __name__ == "__main__":
    main()
