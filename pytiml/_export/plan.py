"""Writes a network's plan as C, and finds the constants of its header."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from pytiml._api.network import CNN
from pytiml._files.framing import BARS, Framing
from pytiml._ir.buffers import Buffer, Kind
from pytiml._ir.program import Op, Port, Program
from pytiml._model.losses import TERMS
from pytiml._model.tasks import Anomalies
from pytiml._model.tasks.boxes import Boxes
from pytiml._planning.layout import ArenaLayout
from pytiml._runtime.handover import Handover

from .learned import SavedBuffer
from .linking import Linker
from .syntax import Name, array, constant, defines, literal, numbers
from .targets import Target

MOST_NUMBERED = 1 << 12  # classes without names; a longer output is rather a map, and its numbers would only take room
TARGET_TYPES = {"CLASSES": "int32_t classes", "VALUES": "floats", "BOXES": "floats: class, x, y, width, height"}


class _PlainOp(Op):
    """For a kernel from outside of any program, whose `rows` are a number."""

    TYPED_ARGUMENTS = ("x",)


class PlanWriter:
    """`constants` are the header's lines, `private` the macros of plan.c, and `data` its declarations."""

    def __init__(self, net: CNN, given: Handover, target: Target, name: str, layout: ArenaLayout) -> None:
        self.net, self.given, self.layout, self.target, self.name = net, given, layout, target, name
        self.trains, self.framing = given.trains, _framing_of(net)
        self.finds_boxes = bool(self.framing) and isinstance(net.task, Boxes)
        self.linker = Linker(layout, self._programs(), given.values)
        self.constants: list[str] = []
        self.private: dict[str, object] = {"PIECE_AXES": 1}
        self.data: list[str] = []
        if self.finds_boxes:
            found = self.linker.programs["find_boxes"].ops[0].writes
            for macro, buffer in zip(("FOUND_BOXES", "FOUND_COUNT"), filter(None, found.values()), strict=True):
                self.private[macro] = self.linker.reserve(buffer)
        self._describe()
        self._write_operations()
        self._write_predicting()
        if self.framing:
            self._write_framing(self.framing)
        if self.trains:
            self._write_training()
            self._write_saving()

    @property
    def kernels(self) -> list[str]:
        return sorted({op.kernel for program in self.linker.programs.values() for op in program.ops})

    def source(self) -> str:
        """plan.c."""
        parts = ["instance", "threads", *["frames"] * bool(self.framing), *["training", "saving"] * self.trains]
        header = f'#include "{self.name}.h"'
        if self.name != "model":
            header = f"#define {self.name} model /* as the runtime calls it */\n{header}\n#undef {self.name}"
        sections = (
            "/* The plan that pytiml made of a network. Offsets are bytes into an instance's block or the weights. */",
            f"#undef _DEFAULT_SOURCE\n#define _DEFAULT_SOURCE\n#include <stddef.h>\n#include <stdint.h>\n\n{header}",
            defines(self.private),
            '#include "runtime/plan.h"',
            "\n".join(f"extern const struct CType {self.name}_kernel_{kernel};" for kernel in self.kernels),
            *self.data,
            "\n".join(f'#include "runtime/{part}.inc"' for part in parts),
        )
        return "\n\n".join(sections) + "\n"

    def _programs(self) -> dict[str, Program]:
        planned, nodes = self.layout.programs, self.layout.graph.nodes
        names = ("predict", "accumulate", "check", "update") if self.trains else ("predict",)
        programs, refresh = {name: planned[name] for name in names}, planned["refresh"].ops
        learning = {name for name in nodes if self.trains and self.layout.levels[name].trains}
        programs["refresh_frozen"] = Program([op for op in refresh if op.layer not in learning], per_copy=False)
        if self.trains:
            programs["refresh_learned"] = Program([op for op in refresh if op.layer in learning], per_copy=False)
        if self.finds_boxes:
            programs["find_boxes"] = Program([self._finding_boxes()], per_copy=False)
        return programs

    def _finding_boxes(self) -> Op:
        assert self.framing
        task = self.net.task
        assert isinstance(task, Boxes)
        room, settings = task._finding(self.layout.graph.shapes[self.layout.outputs[0]], self.framing.size)
        boxes = Buffer(Kind.OWNED, self.layout.storage.build.catalogue.dtype("FoundBox"), room)
        writes: dict[str, Buffer | None] = {"boxes": boxes, "count": Buffer(Kind.OWNED, np.dtype(np.intp), 1)}
        return _PlainOp(
            "FindBoxes", x=self.layout.programs["predict"].outputs[0].buffer, writes=writes, settings=settings
        )

    def _publish(self, name: str, value: object, comment: str = "") -> None:
        self.constants.append(defines({f"{self.name.upper()}_{name}": value}) + f" /* {comment} */" * bool(comment))

    def _describe(self) -> None:
        net, layout, task = self.net, self.layout, self.net.task
        self._publish("MEMORY_BYTES", self.linker.memory_bytes, "all that an instance ever writes")
        self._publish("MAX_BATCH", layout.options.batch)
        self._publish("MAX_THREADS", layout.threads)
        self._publish("ISA", self.target.name)
        self._publish_arrays("INPUT", [(name, shape.public, "floats") for name, shape in layout.graph.inputs.items()])
        outputs = zip(layout.outputs, layout.output_shapes, strict=True)
        self._publish_arrays("OUTPUT", [(name, shape, "floats") for name, shape in outputs])
        classes = layout.options.class_count(layout.graph.shapes[layout.outputs[0]])
        self._publish("CLASSES", classes)
        self._publish("TRAINS", self.trains)
        self._publish("TAKES_FRAMES", bool(self.framing))
        self._publish("FINDS_BOXES", self.finds_boxes)
        if isinstance(task, Anomalies):
            self._publish("THRESHOLD", task.threshold, "a part is anomalous if its score, the last output, is higher")
        if isinstance(task, Boxes):
            self._publish("THRESHOLD", task.threshold, "that the score of a box is above")
            self._publish("MAX_BOXES", task.most)
        if net.preprocess and net.preprocess.rate:
            self._publish("SAMPLE_RATE", net.preprocess.rate, "per second")
        if net.preprocess and net.preprocess.columns and (signal := layout.graph.input).channels > 1:
            self._publish(
                "CHANNELS", signal.channels, "in this order: " + ", ".join(map(literal, net.preprocess.columns))
            )
        names = net.classes or map(str, range(min(classes, MOST_NUMBERED)))
        self.data.append(array("char *const", "class_names", [*names, Name("NULL")]))

    def _publish_arrays(self, kind: str, arrays: Sequence[tuple[str, tuple[int, ...], str]]) -> None:
        """Each has a name, a shape and a type. Those of one image lie one after the other."""
        sizes = [math.prod(shape) for _, shape, _ in arrays]
        about = [f"{literal(name)}: {' x '.join(map(str, shape)) or 1} {ctype}" for name, shape, ctype in arrays]
        self._publish(f"{kind}_SIZE", sum(sizes), "per image, " + (about[0] if len(arrays) == 1 else "in this order:"))
        for number, size in enumerate(sizes if len(arrays) > 1 else ()):
            self._publish(f"{kind}_{number}_OFFSET", sum(sizes[:number]), about[number])
            self._publish(f"{kind}_{number}_SIZE", size)

    def _write_operations(self) -> None:
        words, operations, relocations, word = [], list[object](), list[int](), 0
        for name, program in self.linker.programs.items():
            copies, first = self.layout.options.copies if program.per_copy else 1, len(operations)
            for bound in (self.linker.bind(op, copies) for op in program.ops):
                op = bound.op
                if name == "find_boxes":  # it reads the caller's array
                    fields = self.linker.catalogue.dtype(op.kernel).fields
                    assert fields
                    self.private["BOXES_READ_WORD"] = word + fields["x"][1] // 8
                words.append(f"    /* {name}: {op.kernel} of {literal(op.layer)} */\n{numbers(bound.words)}")
                operations.append((Name(f"&{self.name}_kernel_{op.kernel}"), word, op.images.start, len(op.images)))
                relocations += [4 * (word + place) + flags for place, flags in bound.pointers]
                word += len(bound.words)
            self.data.append(constant("struct program", name, (first, len(operations), copies)))
        self.private |= {"OPERATIONS": len(operations), "RELOCATIONS": len(relocations)}
        self.data += [  # C has no empty arrays, so each has an entry to spare
            "static const uint64_t words[] = {\n" + "\n".join([*words, "    0"]) + "\n};",
            f"static const uint32_t relocations[] = {{\n{numbers([*relocations, 0])}\n}};",
            array("struct planned", "operations", [*operations, (Name("NULL"), 0, 0, 0)]),
            array("struct table", "tables", [*self.linker.tables(), (0, 0, 0)]),
        ]

    def _ports(self, ports: Sequence[Port]) -> Iterator[tuple[object, ...]]:
        sizes = [math.prod(port.shape) for port in ports]
        for port, first, size in zip(ports, accumulate([0, *sizes]), sizes, strict=False):
            yield self.linker.place(port.buffer), first, size

    def _write_predicting(self) -> None:
        layout, predict, copies = self.layout, self.linker.programs["predict"], self.layout.options.copies
        self.private |= {
            "RUNS_HERE": Name(self.target.runs_here),
            "HEAD_BYTES": self.linker.head_bytes,
            "COPIES": copies,
            "MICRO_BATCH": min(layout.micro_batch, layout.storage.batch * copies),
            "INPUTS": len(predict.inputs),
            "SCRATCH": self.linker.arena + layout.scratch_offset,
            "SCRATCH_BYTES": layout.scratch_bytes,
        }
        self.data.append(array("struct port", "predict_inputs", self._ports(predict.inputs)))
        self.data.append(array("struct port", "predict_outputs", self._ports(predict.outputs)))

    def _write_framing(self, framing: Framing) -> None:
        how, flags = (
            framing.preprocess,
            (framing.channels_last, framing.preprocess.stretch, framing.preprocess.letterbox),
        )
        values = how.crop, Name(how.interpolation.upper()), np.float32(255 / how.white), BARS
        self.data.append(constant("struct Framing", "framing", (*framing.input.public, *flags, *values)))

    def _write_training(self) -> None:
        layout, progress, optimizer = self.layout, self.given.progress, self.layout.options.optimizer
        assert optimizer
        inputs, count = self.linker.programs["accumulate"].inputs, len(layout.graph.inputs)
        start, stages = progress.schedule()
        sums = layout.offset(layout.storage.gradients, 0)
        self.private |= {
            "IS_SUM": layout.options.loss._is_sum,
            "STREAM": progress.stream,
            "FIRST_STEP": progress.step,
            "EARLIER_PASSES": progress.passes,  # of that step, which its dropout masks depend on
            "SCHEDULE_START": start,
            "SUMS": self.linker.arena + sums,  # gradients and batch statistics
            "SUMS_BYTES": layout.tables_offset - sums,
        }
        self.data += [
            array("struct port", "accumulate_inputs", self._ports(inputs[:count])),
            array("struct term", "terms", list(self._terms(inputs[count:]))),
            array("struct Stage", "stages", [(Name(kind), *map(float, rest)) for kind, *rest in stages]),
            constant("struct UpdateLimits", "limits", map(float, optimizer._limits(layout.storage.build.dtype))),
        ]

    def _terms(self, ports: Sequence[Port]) -> Iterator[tuple[object, ...]]:
        """Those on one output share its targets."""
        storage, firsts, given, end = self.layout.storage, dict[str, int](), [], 0
        for number, ((loss, weight, output), port) in enumerate(zip(self.layout.terms, ports, strict=True)):
            weighing = loss._weighing(self.layout.graph.shapes[str(output)], storage.build)
            if str(output) not in firsts:
                firsts[str(output)], end = end, end + weighing.size
                given.append((str(output), port.shape, TARGET_TYPES[weighing.kind]))
            weights = Name("NULL" if weighing.class_weights is None else f"class_weights{number}")
            if weighing.class_weights is not None:
                self.data.append(f"static const double {weights}[] = {{\n{numbers(weighing.class_weights)}\n}};")
            counts = weighing.size, weighing.classes, float(weighing.per_image), float(weighing.ignored)
            factor = storage.tables.get((TERMS, number))
            yield (
                (self.linker.place(port.buffer), firsts[str(output)], weighing.size),
                (Name(weighing.kind), *counts, weights),
                loss._takes_chances,
                float(weight),
                self.linker.place(factor) if factor else (0, 0),
            )
        self._publish_arrays("TARGET", given)

    def _write_saving(self) -> None:
        saved = SavedBuffer(self.given, self.linker)
        pieces = list(saved.pieces())
        axes = max(len(shape) for _, _, shape, _ in pieces)
        self._publish("SAVED_BYTES", saved.nbytes)
        self.private |= {
            "PIECE_AXES": axes,
            "SAVED_HEADER_BYTES": len(saved.header),
            "FIRST_SAVED": self.linker.weights.add(saved.first_bytes, saved.first_values),
            "FIRST_PIECES": len(list(saved.pieces(only_first=True))),
        }
        padded = [
            (*start, (*(1,) * axes, *shape)[-axes:], (*(0,) * axes, *steps)[-axes:]) for *start, shape, steps in pieces
        ]
        self.data.append(array("struct piece", "pieces", padded))


def _framing_of(net: CNN) -> Framing | None:
    try:
        framing = net._framing()
    except ValueError:  # it does not take pictures
        return None
    # Old models resize four channels in a way that frames.pxi does not have.
    return None if framing.legacy_pixels and framing.input.channels == 4 else framing
