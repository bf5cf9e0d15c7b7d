"""Finds the register tile's inner loops in an aarch64 module, by what they do, and looks for spills."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

LEAST_SUMS = 8  # registers. A loop with fewer is an edge, which takes little of the time however it is unrolled.
INSTRUCTION = re.compile(r"^\s*([0-9a-f]+):\t(\S+)\t?([^\n<]*)", re.MULTILINE)
BRANCH = re.compile(r"b(\.\w+)?|cbn?z|tbn?z")
NOT_IN_A_TILE = {"ret", "fmul", "fadd", "fsub", "fdiv", "fmadd", "fmls"}


class Loop(NamedTuple):
    products: int  # vector multiply-adds
    instructions: int
    spills: int  # accesses to the stack
    lines: list[str]  # without the branch

    @property
    def loads(self) -> int:
        return sum(line.startswith("ld") for line in self.lines)


def tile_loops(disassembly: str, product: str = "fmla") -> Iterator[Loop]:
    """Innermost loops that load operands, and whose only arithmetic is that multiply-add of NEON."""
    code = [(int(address, 16), name, operands) for address, name, operands in INSTRUCTION.findall(disassembly)]
    place = {address: index for index, (address, _, _) in enumerate(code)}
    last_loop_end = -1
    for end, (_, name, operands) in enumerate(code):
        start = place.get(int(operands.split()[-1], 16), end) if BRANCH.fullmatch(name) else end
        if start >= end:
            continue
        is_innermost, last_loop_end = start > last_loop_end, end
        body = code[start : end + 1]
        names = [name for _, name, _ in body]
        sums = [operands.split(",")[0] for _, name, operands in body if name == product and operands.startswith("v")]
        loads = any(name.startswith("ld") for name in names)
        if is_innermost and loads and len({*sums}) >= LEAST_SUMS and NOT_IN_A_TILE.isdisjoint(names):
            lines = [f"{name} {operands}".strip() for _, name, operands in body if not BRANCH.fullmatch(name)]
            yield Loop(len(sums), len(body), sum("[sp" in line for line in lines), lines)


def loops_of(module: Path, product: str) -> Iterator[Loop]:
    command = ["aarch64-linux-gnu-objdump", "--disassemble", "--no-show-raw-insn", str(module)]
    return tile_loops(subprocess.check_output(command, text=True), product)


def is_clean(module: Path, product: str) -> bool:
    """Prints the loops. There must be some, and none may touch the stack."""
    loops = sorted(loops_of(module, product), reverse=True)
    print(f"{module.name}: {len(loops)} loops of the tile")
    for loop in loops:
        print(f"  {loop.products:3} {product} in {loop.instructions:3} instructions, {loop.spills} on the stack")
    return bool(loops) and not any(loop.spills for loop in loops)
