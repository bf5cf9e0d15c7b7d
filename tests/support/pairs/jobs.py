"""A job is a model, data and a way to train. All data is synthetic, and takes a fraction of a second to learn."""

from pathlib import Path

import numpy as np
from picture_files import save

import pytiml as tm

SIDE, COUNT, BATCH = 24, 24, 8


def classifier(shape=(3, SIDE, SIDE), mean=100, std=64):
    """Stands for a pretrained one, with stages at the strides 2, 4 and 8."""
    layers, axes = [tm.Normalize(mean, std)], len(shape) - 1
    for channels in (8, 16, 16):
        layers += [tm.Conv(channels, (3,) * axes, stride=2, padding=1, init="he"), tm.ReLU()]
    layers += [tm.GlobalAvgPool(), tm.Linear(1000, name="head")]
    return tm.CNN(layers, shape, classes=list(map(str, range(1000))), threads=1)


def scenes(count=COUNT):
    """Each has a red or a green square on noise. Gives the frames, and the class, left, top and side of each square."""
    rng = np.random.default_rng(0)
    frames = rng.integers(60, 90, (count, SIDE, SIDE, 3), dtype="u1")
    squares = np.column_stack([np.arange(count) % 2, rng.integers((1, 1, 6), (11, 11, 13), (count, 3))])
    for frame, (label, left, top, side) in zip(frames, squares, strict=True):
        frame[top : top + side, left : left + side, label] = 250
    return frames, squares.tolist()


class Job:
    def other_size(self, net):
        x = self.inputs_for(net)
        return tuple(each[..., 2:] for each in x) if isinstance(x, tuple) else x[..., 2:]

    def inputs_for(self, net):
        return self.batch_for(net)[0]


class Plain(Job):
    """Arrays and `fit`, with dropout and an optimizer that has state."""

    def __init__(self, folder):
        frames, squares = scenes()
        self.folder, self.options, self.is_frozen = folder, {"batch_size": BATCH}, False
        self.x, self.y = frames.transpose(0, 3, 1, 2).astype("f4"), np.array(squares)[:, 0]
        layers = [*classifier().layers[:-1], tm.Dropout(0.2), tm.Linear(2, name="head")]
        self.model = tm.CNN(layers, (3, SIDE, SIDE), threads=1)

    def train(self, batch_size, checkpoint=None, resume=False, on_epoch=None, comm=None, **options):
        options |= (
            {"level": tm.Level.INFER, "levels": {"head": tm.Level.TRAIN}} if self.is_frozen else {"level": "auto"}
        )
        options |= {"max_batch": batch_size, "optimizer": tm.SGD(tm.Cosine(0.05), momentum=0.9), "seed": 0}
        net = tm.load(checkpoint) if resume else self.model.copy(share_params=False, **options)
        tm.fit(net, (self.x, self.y), 4, checkpoint=checkpoint, on_epoch=on_epoch, comm=comm)
        return net

    @property
    def samples(self):
        return self.x

    def batch_for(self, net):
        return self.x, self.y


class Task(Job):
    """Files and `tm.train`. A model has learned the task if its `figure` is above the `bar`."""

    epochs, lr, bar = 12, 0.02, 0.9

    def __init__(self, folder):
        self.folder, self.data, self.model, self.is_frozen = folder, folder / "data", classifier(), False
        self.options = {"batch_size": BATCH, "epochs": self.epochs, "lr": self.lr}
        self.said = []
        self.write(*scenes())

    def train(self, **options):
        options["epochs"] *= 4 if self.is_frozen and self.task == "regress" else 1
        options |= {"task": self.task, "freeze": self.is_frozen, "threads": 1, "log": self.said.append}
        return tm.train(self.model, self.data, **options)

    def test_data(self):
        return tm.datasets.load(self.data, task=self.task)

    @property
    def samples(self):
        return self.data

    def batch_for(self, net):
        data = self.test_data().prepared_for(net)
        x, y = map(np.array, zip(*(data[index] for index in range(len(data))), strict=True))
        return x.astype("f4"), y.astype("f4") if y.dtype.kind == "f" else y

    def judged(self, net):
        return tm.evaluate(net, self.data)[self.figure]


class Classify(Task):
    task, figure = "classify", "accuracy"

    def write(self, frames, squares):
        for number, (frame, (label, *_)) in enumerate(zip(frames, squares, strict=True)):
            save(self.data / ("red", "green")[label] / f"{number}.png", frame)


class Segment(Task):
    task, figure, bar, epochs = "segment", "mean_iou", 0.8, 12

    def __init__(self, folder):
        super().__init__(folder)
        self.options["size"] = SIDE

    def write(self, frames, squares):
        for number, frame in enumerate(frames):
            save(self.data / f"images/{number}.png", frame)
            save(self.data / f"masks/{number}.png", (frame.max(axis=2) == 250).astype("u1"))


class Detect(Segment):
    task, figure, epochs, lr = "detect", "map50", 16, 0.01

    def write(self, frames, squares):
        (self.data / "labels/train").mkdir(parents=True)
        for number, (frame, (label, left, top, side)) in enumerate(zip(frames, squares, strict=True)):
            save(self.data / f"images/train/{number}.png", frame)
            box = np.array([left + side / 2, top + side / 2, side, side]) / SIDE
            Path(self.data, f"labels/train/{number}.txt").write_text(" ".join(map(str, [label, *box])))


class Anomaly(Segment):
    """By a search among the patches of good parts, which trains nothing."""

    task, figure, bar = "anomaly", "auroc", 0.95

    def write(self, frames, squares):
        for number, frame in enumerate(frames):
            good = np.random.default_rng(number).integers(60, 90, frame.shape, dtype="u1")
            save(self.data / ("test/good", "train/good", "train/good")[number % 3] / f"{number}.png", good)
        for number, frame in enumerate(frames[:4]):
            save(self.data / f"test/square/{number}.png", frame)
            save(self.data / f"ground_truth/square/{number}_mask.png", frame.max(axis=2) == 250)

    def test_data(self):
        return tm.datasets.load(self.data, "test")


class Autoencoder(Anomaly):
    def __init__(self, folder):
        super().__init__(folder)
        layers = [tm.Normalize(100, 64), tm.Conv(4, 2, 2), tm.ReLU(), tm.ConvTranspose(3, 2, 2, name="head")]
        self.model = tm.CNN(layers, (3, SIDE, SIDE), loss=tm.MSE(), threads=1)


class Regress(Task):
    """The values have an offset that is a thousand times their spread."""

    task, figure, bar, epochs = "regress", "r2", 0.8, 20

    def write(self, frames, squares):
        rows = ["file,pressure"]
        for number, (frame, (label, *_, side)) in enumerate(zip(frames, squares, strict=True)):
            save(self.data / f"{number}.png", frame)
            rows.append(f"{number}.png,{1013.25 + (label - 0.5) * side**2 / 50}")
        (self.data / "values.csv").write_text("\n".join(rows))


class Signals(Task):
    """Slow and quick waves from a sensor whose offset is a thousand times their size."""

    task, figure = "classify", "accuracy"

    def __init__(self, folder):
        super().__init__(folder)
        self.model = classifier((1, 2 * SIDE), mean=1000, std=1)

    def write(self, frames, squares):
        for number, (label, phase, *_) in enumerate(squares):
            path = self.data / ("slow", "quick")[label] / f"{number}.npy"
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, 1000 + np.sin(phase + np.arange(2 * SIDE) * (0.3 + label)))


TASKS = {each.__name__.lower(): each for each in (Classify, Segment, Detect, Anomaly, Autoencoder, Regress, Signals)}
