"""Removes noise from Fashion-MNIST items, with a convolutional autoencoder."""

import common
import numpy as np

import pytiml as tm

NOISE = 70  # its deviation, in pixel values

LAYERS = [
    tm.Normalize(scale=1 / 255),
    *(tm.Conv(32, 3, padding=1), tm.ReLU(name="fine")),
    *(tm.Conv(32, 4, stride=2, padding=1), tm.ReLU()),
    *(tm.Conv(64, 4, stride=2, padding=1), tm.ReLU()),
    *(tm.ConvTranspose(32, 4, stride=2, padding=1), tm.ReLU()),
    *(tm.ConvTranspose(16, 4, stride=2, padding=1), tm.ReLU(name="coarse")),
    tm.ConvSum([tm.Conv(1, 3, padding=1, inputs="coarse"), tm.Conv(1, 1, inputs="fine")]),
    tm.Sigmoid(),
]


def add_noise(x: np.ndarray, y: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """New noise for every batch. The targets are the clean pixels, from 0 to 1."""
    return np.clip(x + NOISE * random.standard_normal(x.shape, np.float32), 0, 255), y / 255


def decibels(error: float) -> float:
    return -10 * np.log10(error)


def main() -> None:
    args = common.arguments(__doc__, "denoising.png", epochs=30)
    rows = common.picture_rows(10, "input", "truth", "result")
    training, test = common.splits(args.data)
    noisy, clean = add_noise(test.x, test.x, np.random.default_rng(0))
    net = tm.CNN(LAYERS, (1, 28, 28), max_batch=32, loss=tm.MSE(), optimizer=tm.AdamW(tm.OneCycle(5e-3)))
    history = tm.fit(
        net,
        (training.x, training.x),
        args.epochs,
        augment=add_noise,
        validation=(noisy, clean),
        on_epoch=common.show_epoch,
    )
    before, after = decibels(np.mean((noisy / 255 - clean) ** 2)), decibels(history[-1]["val_loss"])
    print(f"peak signal-to-noise ratio: {before:.1f} dB before, {after:.1f} dB after")

    for row, images in zip(rows, (noisy, test.x, 255 * net.predict(noisy[:10])), strict=True):
        common.draw(row, images)
    rows[0, 0].figure.savefig(args.picture)
    print(f"wrote {args.picture}")


if __name__ == "__main__":
    main()
