"""`to_c`: what can be exported, and which files make up its folder."""

import ctypes
import os
import re
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from string import Template

from pytiml import _compiled
from pytiml._api.network import CNN
from pytiml._base import checks
from pytiml._base.errors import BudgetError
from pytiml._compiled import cpu
from pytiml._files.models import save
from pytiml._machine.builds import Build
from pytiml._planning.layout import ArenaLayout
from pytiml._runtime.handover import Handover

from . import folder as folders
from .learned import CHECKPOINT
from .linking import Weights
from .plan import PlanWriter
from .targets import target_named

TEMPLATES, COMPILED = Path(__file__).with_name("c"), Path(cpu.__file__).parent
INTERFACE = ("plan.h", "kernels.h", "instance.inc", "threads.inc", "frames.inc", "training.inc", "saving.inc")
# Words of C and C++, libraries that `-l` must still find, and what the header and its example name.
TAKEN = """
    alignas alignof and asm auto bool break case catch char class compl concept const constexpr continue decltype
    default delete do double else enum explicit export extern false float for friend goto if inline int linux long
    mutable namespace new noexcept not nullptr operator or private protected public register requires restrict return
    short signed sizeof static std struct switch template this throw true try typedef typeid typename typeof union unix
    unsigned using virtual void volatile while xor c m gcc pthread main defined stddef stdint stdio stdlib string math
    features EOF FILE NULL bytes height width channels stride bgr left top right bottom score label context
"""


def to_c(net: CNN, folder: str | os.PathLike[str], name: str = "model", isa: str | None = None) -> None:
    """Writes the network as a C library, which `make` builds in that folder without Python.

    `name` starts every name in its header. `isa` is the instruction set that it is for, such as "avx2" or "aarch64",
    and by default the one in use here. A network with an optimizer goes on training in C. See docs/reference/c.md.
    """
    net = checks.checked("net", net, checks.instance(CNN, "a CNN"))
    _check_name(checks.checked("name", name, checks.text))
    if not os.fspath(folder):
        raise ValueError("folder: the path is empty")
    with net._handing_over() as given:
        _check_exportable(given)
        own = target_named(given.isa)
        target = own if isa is None else target_named(checks.checked("isa", isa, checks.text))
        plan = _planned(given, None if target is own else target.build, partial(PlanWriter, net, given, target, name))
        files: dict[str, folders.Writer] = {
            path: partial(Path.write_bytes, data=text.encode()) for path, text in _texts(plan).items()
        }
        files["weights.bin"] = partial(_write_weights, plan.linker.weights)
        if plan.trains:
            files[CHECKPOINT] = lambda path: save(path, *given.checkpoint())
        folders.fill(Path(folder), name, files, editable={"main.c"})


def _planned(given: Handover, build: Build | None, write: Callable[[ArenaLayout], PlanWriter]) -> PlanWriter:
    """The block also holds the operations, which Python keeps outside of its plan. A budget must cover those too."""
    plan, budget = write(given.layout(build)), given.options.memory_budget
    while budget and (excess := plan.linker.memory_bytes - budget) > 0:
        total = plan.layout.plan.total_bytes - plan.layout.reserve
        try:
            plan = write(given.layout_within(max(total - excess, 1), build))
        except BudgetError as refusal:
            plan = write(given.layout_within(refusal.needed_bytes, build))
            if (needed := plan.linker.memory_bytes) > budget:
                raise BudgetError(
                    f"the memory budget is {budget:,} bytes, but in C the leanest plan needs {needed:,}, "
                    f"of which {plan.linker.head_bytes:,} describe its operations",
                    needed,
                ) from None
    return plan


def _check_name(name: str) -> None:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,62}", name):
        raise ValueError(f"name must be a C name of up to 63 letters, digits and _, with a letter first, got {name!r}")
    if name in TAKEN.split() or name.endswith("_t") or hasattr(ctypes.CDLL(None), name):  # the C library's
        raise ValueError(f"name: {name!r} means something else in C, C++ or the header; choose another")


def _check_exportable(given: Handover) -> None:
    if given.options.dtype != "float32":
        raise ValueError("a C library computes in float32; export net.copy(share_params=False, dtype='float32')")
    if not given.trains:
        return
    if given.options.loss._is_custom:
        raise ValueError("a loss in Python cannot train in C; choose one of pytiml's, or a copy with optimizer=None")
    given.require_whole_step()
    first, [(kind, _, steps, _), *_] = given.progress.schedule()
    if kind in ("COSINE", "ONE_CYCLE") and given.progress.step - first >= steps:
        advice = "set net.lr first, or call model_set_rate"
        warnings.warn(f"the schedule has ended, so training in C will change little; {advice}", stacklevel=3)


def _texts(plan: PlanWriter) -> dict[str, str]:
    name, target, build = plan.name, plan.target, plan.layout.storage.build
    in_int8 = [kernel for kernel in plan.kernels if f" {kernel}_run(" not in _compiled_text("kernels.inc")]
    in_float = [kernel for kernel in plan.kernels if kernel not in in_int8]
    modules = {"kernels": in_float} | ({"int8": in_int8} if in_int8 else {})
    values = {
        "name": name,
        "version": _compiled.VERSION,
        "isa": target.name,
        "constants": "\n".join(plan.constants),
        "machine": target.machine,
        "objects": " ".join(["plan.o", *(f"runtime/{module}.o" for module in modules)]),
        "gcc_flags": target.gcc_flags,
        "kernels_flags": f"{target.flags} {target.pairs_flag * build.is_narrow}".strip(),
        "int8_flags": f"{target.flags} {target.dot_flag}".strip(),
    }
    has = {"TRAINS": plan.trains, "TAKES_FRAMES": bool(plan.framing), "FINDS_BOXES": plan.finds_boxes}
    header = re.sub(
        r"#if MODEL_(\w+)\n(.*?)#endif\n", lambda m: m[2] * has[m[1]], _template("model.h"), flags=re.DOTALL
    )
    texts = {f"{name}.h": _filled(header, values), "plan.c": plan.source()}
    texts |= {each: _filled(_template(each), values) for each in ("main.c", "Makefile", "README.md")}
    texts |= {f"runtime/{each}": _filled(_template(each), values) for each in INTERFACE}
    sources = [
        "cpu.h",
        "simd.h",
        "simd_maps.h",
        "runtime.inc",
        "kernels.inc",
        *["simd_int8.h", "int8.inc"] * bool(in_int8),
    ]
    texts |= {f"runtime/{each}": _compiled_text(each) for each in sources}
    return texts | {f"runtime/{module}.c": _kernel_source(plan, module, kernels) for module, kernels in modules.items()}


def _template(name: str) -> str:
    return (TEMPLATES / name).read_text("utf-8")


@cache
def _compiled_text(name: str) -> str:
    return (COMPILED / name).read_text("utf-8")


def _filled(template: str, values: Mapping[str, str]) -> str:
    renamed = re.sub(r"(?:\b|(?<=lib))model(?=_|\.[ha]\b)", "${name}", template)
    return Template(re.sub(r"\bMODEL_", "${NAME}_", renamed)).substitute(values, NAME=values["name"].upper())


def _kernel_source(plan: PlanWriter, module: str, kernels: list[str]) -> str:
    build = plan.layout.storage.build
    if module == "int8":
        lines = ['#include "simd_int8.h"']
        word = f"WORD_CELLS == {build.int8.word}"
    else:
        lines = [*["#define PYTIML_BFLOAT16"] * build.is_narrow, '#include "simd_maps.h"']
        word = f"HAS_PAIRS == {build.word - 1}"
    planned_for = f"LANES == {build.lanes} && TILE_VECS == {build.panel // build.lanes} && {word}"
    lines += [
        f'#include "{module}.inc"\n#include "kernels.h"\n',
        f'_Static_assert({planned_for}, "the plan is for {plan.target.name}, unlike the compiler or its flags");\n',
        *(f"EXPORT_KERNEL({kernel});" for kernel in kernels),
    ]
    return "/* The kernels that the plan uses. */\n" + "\n".join(lines) + "\n"


def _write_weights(weights: Weights, path: Path) -> None:
    with path.open("wb") as file:
        for offset, pieces in weights.parts:
            file.seek(offset)
            for piece in pieces():
                file.write(piece.tobytes())
        file.truncate(weights.nbytes)
