"""Trades time for memory: a map is let go while it waits for backward, and computed again when it is read.

The timeline is played through under a ceiling on the pooled bytes. Whenever a result would not fit,
the map goes that frees the most bytes for the longest time at the least work. A repeated operation
gives the same bits as the first time, so none of this changes a result.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pytiml._base.records import record, replace
from pytiml._base.shape import aligned
from pytiml._ir.buffers import Buffer
from pytiml._ir.program import Op, Timeline

FLOPS_PER_BYTE = 10  # that a core computes in the time it takes to move one
MOST_EXTRA_WORK = 1.0  # as a share of the timeline's own
PRECISION = 1.03  # of the search for the lowest ceiling


class _Step(NamedTuple):
    """An operation, or without one, Python's access to the ports. It lists pooled buffers only."""

    program: str
    op: Op | None
    reads: tuple[Buffer, ...] = ()
    writes: tuple[Buffer, ...] = ()
    overwrites: tuple[Buffer, ...] = ()
    work: float = 0


class _Recipe(NamedTuple):
    """The steps that make a buffer again. A concatenation has one for each part."""

    steps: list[_Step]
    reads: list[Buffer]
    work: float


class Recomputer:
    """What can be repeated in a timeline that does not yet work in place."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.steps = list(_steps(timeline))
        self.recipes = _recipes(timeline, self.steps)
        self.uses: dict[Buffer, list[int]] = defaultdict(list)
        for time, step in enumerate(self.steps):
            for buffer in step.reads + step.writes:
                self.uses[buffer].append(time)
        self.sizes = {buffer: aligned(buffer.nbytes) for buffer in self.uses}

        # A concatenation is cheap to repeat only while its parts are there, so its uses count for the small ones.
        for buffer, recipe in reversed(self.recipes.items()):
            for source in recipe.reads if len(recipe.steps) > 1 else ():
                if 2 * self.sizes[source] <= self.sizes[buffer]:
                    self.uses[source] = sorted({*self.uses[source], *self.uses[buffer][len(recipe.steps) :]})

        # A buffer may be wanted until the last use of anything that can be computed from it.
        self.wanted_until = {buffer: times[-1] for buffer, times in self.uses.items()}
        self.neighbours: dict[Buffer, list[Buffer]] = defaultdict(list)
        for buffer, recipe in reversed(self.recipes.items()):
            for source in recipe.reads:
                self.wanted_until[source] = max(self.wanted_until[source], self.wanted_until[buffer])
                if source in self.recipes:
                    self.neighbours[source].append(buffer)
                    self.neighbours[buffer].append(source)
        self.held_until = self.wanted_until | {buffer: self.uses[buffer][-1] for buffer in self.recipes}
        self.expiring: dict[int, list[Buffer]] = defaultdict(list)
        for buffer, time in self.held_until.items():
            self.expiring[time].append(buffer)

    def within(self, ceiling: int) -> Timeline | None:
        """The timeline with enough repeats to hold no more than `ceiling` bytes at a time, if there is one."""
        try:
            return _Rehearsal(self, ceiling).play()
        except _TooLowError:
            return None

    def leanest(self, low_enough: int = 0) -> tuple[int, Timeline]:
        """The lowest ceiling that works, but none below `low_enough`, and the timeline under it."""
        low = max(1, low_enough, *(self.sizes[buffer] for buffer in self.sizes))
        if low == low_enough and (found := self.within(low)):
            return low, found
        high, best = sum(self.sizes.values()), self.timeline
        while high > low * PRECISION:
            middle = math.isqrt(low * high)
            if found := self.within(middle):
                high, best = middle, found
            else:
                low = middle + 1
        return high, best


def _steps(timeline: Timeline) -> Iterator[_Step]:
    for name, program in timeline.items():
        yield _Step(name, None, writes=_pooled(port.buffer for port in program.inputs))
        for op in program.ops:
            inputs, outputs = op.inputs(), op.outputs()
            work = 2 * op.copied_bytes or op.flops / FLOPS_PER_BYTE + sum(buffer.nbytes for buffer in inputs + outputs)
            yield _Step(name, op, _pooled(inputs), _pooled(outputs), _pooled(op.overwritable()), work)
        yield _Step(name, None, reads=_pooled(port.buffer for port in program.outputs))


def _pooled(buffers: Iterable[Buffer]) -> tuple[Buffer, ...]:
    return tuple(dict.fromkeys([buffer.root for buffer in buffers if buffer.pooled]))


def _recipes(timeline: Timeline, steps: list[_Step]) -> dict[Buffer, _Recipe]:
    """For each buffer of the forward pass whose writers do just that and nothing else."""
    writers = Counter(buffer for step in steps for buffer in step.writes)
    first, *later = timeline.values()
    ports = [port for program in later for port in program.inputs] or first.inputs[-1:]
    of_backward = {port.buffer for port in ports}  # all that depends on the targets, or on the caller's deltas
    repeatable: dict[Buffer, list[_Step]] = {}
    for step in steps:
        if not (op := step.op):
            continue
        written = op.outputs()
        if not of_backward.isdisjoint(buffer.root for buffer in op.inputs()):
            of_backward.update(buffer.root for buffer in written)
        elif all(buffer.pooled for buffer in written):
            results = [buffer.root for buffer in written if buffer not in op.optional_outputs()]
            if len(results) == 1 and results[0] not in step.reads:
                earlier = repeatable.pop(results[0], [])  # so that they stay in the order of their last steps
                repeatable[results[0]] = [*earlier, step._replace(writes=(results[0],))]
    return {
        buffer: _Recipe(own, [source for step in own for source in step.reads], sum(step.work for step in own))
        for buffer, own in repeatable.items()
        if len(own) == writers[buffer]
    }


class _TooLowError(Exception):
    pass


@record(eq=False)
class _Stretch:
    """Connected buffers that are all gone. Letting a neighbour go too makes the way back that much longer."""

    buffers: set[Buffer]
    work: float


class _Rehearsal:
    """One play of a timeline under a ceiling."""

    def __init__(self, facts: Recomputer, ceiling: int) -> None:
        self.facts, self.room, self.now = facts, ceiling, 0
        self.work_left = MOST_EXTRA_WORK * sum(step.work for step in facts.steps)
        self.present: set[Buffer] = set()
        self.candidates: dict[Buffer, None] = {}  # those that are whole and have a recipe, in a repeatable order
        self.pins = dict.fromkeys(facts.sizes, 0)  # how many steps under way read each buffer
        self.gone: dict[Buffer, _Stretch] = {}

    def play(self) -> Timeline:
        timeline = {name: replace(program, ops=[]) for name, program in self.facts.timeline.items()}
        for step in self.facts.steps:
            waiting = [self._pinned(step)]
            while waiting:
                if missing := [buffer for buffer in waiting[-1].reads if buffer not in self.present]:
                    waiting += map(self._pinned, reversed(self._recipe(missing[0]).steps))
                    continue
                ready = waiting.pop()
                self._run(ready)
                if ready.op:
                    timeline[step.program].ops.append(ready.op)
            for buffer in self.facts.expiring.get(self.now, ()):
                self._let_go(buffer)
            self.now += 1
        return timeline

    def _pinned(self, step: _Step) -> _Step:
        for buffer in step.reads:
            self.pins[buffer] += 1
        return step

    def _recipe(self, buffer: Buffer) -> _Recipe:
        recipe = self.facts.recipes[buffer]
        self.work_left -= recipe.work
        if self.work_left < 0:
            raise _TooLowError
        if stretch := self.gone.pop(buffer, None):
            stretch.buffers.remove(buffer)
            stretch.work -= recipe.work
        return recipe

    def _run(self, step: _Step) -> None:
        facts, is_repeat = self.facts, step is not self.facts.steps[self.now]
        done_before = self.now if is_repeat else self.now + 1
        spent = [buffer for buffer in step.reads if self.pins[buffer] == 1 and facts.held_until[buffer] < done_before]
        for buffer in step.overwrites:
            if buffer in spent:  # the result takes its place
                self._let_go(buffer)
                break
        results = [buffer for buffer in step.writes if buffer not in self.present]
        for buffer in results:
            self.room -= facts.sizes[buffer]
        while self.room < 0:
            choices = [buffer for buffer in self.candidates if not self.pins[buffer]]
            if not choices:
                raise _TooLowError
            self._let_go(max(choices, key=self._gain))
        self.present.update(results)
        for buffer in step.writes:
            if buffer in facts.recipes and facts.recipes[buffer].steps[-1].op is step.op:
                self.candidates[buffer] = None
        for buffer in step.reads:
            self.pins[buffer] -= 1
        for buffer in spent:
            self._let_go(buffer)

    def _gain(self, buffer: Buffer) -> float:
        facts, times = self.facts, self.facts.uses[buffer]
        work = facts.recipes[buffer].work
        for stretch in self._stretches_beside(buffer):
            work += stretch.work
        return facts.sizes[buffer] * (times[bisect_left(times, self.now)] - self.now) / work

    def _stretches_beside(self, buffer: Buffer) -> dict[_Stretch, None]:
        return {self.gone[other]: None for other in self.facts.neighbours[buffer] if other in self.gone}

    def _let_go(self, buffer: Buffer) -> None:
        if buffer not in self.present:
            return
        self.present.remove(buffer)
        self.room += self.facts.sizes[buffer]
        if buffer in self.candidates:
            del self.candidates[buffer]
            if self.facts.wanted_until[buffer] > self.now:
                self._join_stretches(buffer)

    def _join_stretches(self, buffer: Buffer) -> None:
        stretches = [*self._stretches_beside(buffer), _Stretch({buffer}, self.facts.recipes[buffer].work)]
        self.gone[buffer] = stretches[-1]
        longest, *others = sorted(stretches, key=lambda stretch: -len(stretch.buffers))
        for stretch in others:
            longest.buffers |= stretch.buffers
            longest.work += stretch.work
            self.gone.update(dict.fromkeys(stretch.buffers, longest))
