"""Times the operations of a pass one by one."""

import time

import numpy as np

from pytiml._base.shape import Array
from pytiml._ir.program import Op
from pytiml._machine.builds import usable_threads

from .bundle import Images, arrays_of
from .engine import Engine

PROFILE_RUNS = 5


def time_operations(engine: Engine, x: Images, y: Images | None) -> list[tuple[Op, float]]:
    """The median seconds of each operation of a prediction, or with `y`, of a step. The gradients stay as they are."""
    if y is not None and engine.options.loss._is_custom:
        raise ValueError("a step around a loss in Python cannot be profiled; profile a copy with loss=MSE()")
    engine.enter(engine.layout_for(x))
    ops = engine.training_program("predict" if y is None else "accumulate").ops
    slices = (slice(first, first + engine.micro_batch) for first in range(0, len(x), engine.micro_batch))
    seconds = [_time_pass(engine, x[rows], None if y is None else y[rows]) for rows in slices]
    return list(zip(ops, np.sum(seconds, axis=0).tolist(), strict=True))


def _time_pass(engine: Engine, x: Images, y: Images | None) -> Array:
    program = engine.training_program("predict" if y is None else "accumulate")
    threads = usable_threads(engine.layout.plan.threads)
    sums = [] if y is None else [(values, values.copy()) for values in (*engine.gradients, *engine.staged)]
    passes = engine.progress.passes
    seconds = np.zeros((PROFILE_RUNS, len(program.ops)))

    def restore() -> None:
        engine.progress.passes = passes
        for values, before in sums:
            values[...] = before

    try:
        if y is None:
            engine.predict(x, [np.empty((len(x), *shape)) for shape in engine.layout.output_shapes])
        else:
            engine.accumulate(x, y, 1)
        with engine.block.lock.reading():
            for run in seconds:
                for port, batch in enumerate(arrays_of(x)):
                    program.write(port, batch)
                if y is not None:
                    engine.objective.write(program, y)
                for index in range(len(run)):
                    start = time.perf_counter()
                    program.executor.run_range(index, index + 1, threads)
                    run[index] = time.perf_counter() - start
        restore()
    except BaseException:  # unlike `finally`, this also covers a Ctrl-C within `restore`
        restore()
        raise
    return np.asarray(np.median(seconds, axis=0))
