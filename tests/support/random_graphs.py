"""Random networks for the tests of rewriting and of budgets."""

from dataclasses import replace

import numpy as np

import pytiml as tm
from pytiml import Level
from pytiml._model.graph import Graph


class RandomGraph:
    """Mostly chains of the layers that fuse or hand their input on, with branches from and to anywhere."""

    def __init__(self, rng):
        self.rng, self.layers = rng, []
        self.input_shape = (rng.pick(1, 3, 4, 17), *rng.pick((4, 6), (3, 3), (1, 1), (8,), ()))
        self.shapes = {"input": self.input_shape}
        for number in range(rng.between(3, 12)):
            source = rng.pick(*self.shapes) if rng.random() < 0.25 else next(reversed(self.shapes))
            layer = rng.pick(*self._choices(source))
            layer = replace(layer, name=f"n{number}", inputs=layer.inputs or source)
            self.layers.append(layer)
            self.shapes[layer.name] = Graph(self.layers, self.input_shape).shapes[layer.name].public

    def _choices(self, source):
        rng, (channels, *extents) = self.rng, self.shapes[source]
        same = self._with_shape(lambda shape: shape in (self.shapes[source], (channels, *[1] * len(extents))))
        stackable = self._with_shape(lambda shape: list(shape[1:]) == extents)
        curves = [tm.Tanh(), tm.Sigmoid(), tm.SiLU(), tm.HardSwish(), tm.LeakyReLU(0.25), tm.Clip(-1, 1.5)]
        choices = [
            *(tm.ReLU(), tm.ReLU6(), tm.BatchNorm(), tm.BatchNorm(), tm.Normalize(0.5, 2), tm.Dropout(0.25)),
            *(rng.pick(*curves), rng.pick(tm.Softmax(), tm.LRN(3, 0.5)), rng.pick(tm.Flatten(), tm.Linear(5))),
            tm.Add(inputs=[source, rng.pick(*same)]),
            tm.Add(inputs=[rng.pick(*same), source, rng.pick(*same)]),
            tm.Mul(inputs=[rng.pick(*same), source]),
            tm.Concat(inputs=[source, rng.pick(*stackable)]),
        ]
        if not extents:
            return [*choices, tm.Linear(channels, bias=rng.pick(True, False))]
        options = {"padding": 1, "bias": rng.pick(True, False, "unshared"), "algorithm": rng.pick("direct", "im2col")}
        winograd = [tm.Conv(channels, 3, padding=1, algorithm="winograd")] * (len(extents) == 2)
        pools = [layer.name for layer in self.layers if isinstance(layer, tm.MaxPool)]
        return [
            *choices,
            *winograd,
            *(tm.Conv(channels, 3, **options), tm.Conv(channels, 3, groups=channels, **options)),
            rng.pick(tm.ConvTranspose(channels, 3, rng.pick(1, 2), **options), tm.Conv(6, 3, 2, **options)),
            tm.ConvSum([tm.Conv(channels, 1), tm.Conv(channels, 1, inputs=rng.pick(*stackable))], options["bias"]),
            rng.pick(tm.MaxPool(2, ceil_mode=True), tm.MaxPool(3, 1, 1)),
            rng.pick(tm.AvgPool(3, 1, 1), tm.GlobalAvgPool(), tm.Pad(1, value=0.5), tm.Upsample(2, mode="bilinear")),
            *(tm.MaxUnpool(pool) for pool in 3 * pools if self.shapes[pool] == self.shapes[source]),
        ]

    def _with_shape(self, fits):
        return [name for name, shape in self.shapes.items() if fits(shape)]

    def options(self):
        """Every layer that nothing reads is an output, and sometimes one that is read as well."""
        rng, names = self.rng, [layer.name for layer in self.layers]
        read = {source for layer in self.layers for source in np.atleast_1d(layer.inputs)}
        outputs = [name for name in reversed(names) if name not in read or rng.random() < 0.15]
        mix = rng.pick([Level.TRAIN], [Level.INFER], [Level.TRAIN, Level.INFER], list(Level), list(Level))
        levels = {name: rng.pick(*mix) for name in names}
        input_grad = rng.pick(True, True, False) or not any(level.trains for level in levels.values())
        return {"outputs": outputs, "levels": levels, "input_grad": input_grad, "copies": rng.pick(1, 1, 1, 2)}
