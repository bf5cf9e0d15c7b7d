"""The check of the Arm disassembly can fail."""

import pytest
from tile_loops import tile_loops

PRODUCTS = [f"fmla\tv{i}.4s, v30.4s, v31.s[0]" for i in range(8)]


def listing(*body):
    lines = ["nop", "ldr\tq30, [x1], #16", *body, "b.ne\t104 <multiply+0x4>  // b.any", "ret"]
    return "".join(f"   {0x100 + 4 * number:x}:\t{line}\n" for number, line in enumerate(lines))


@pytest.mark.parametrize(
    ("body", "loops"),
    [
        (PRODUCTS, [(8, 10, 0)]),
        ([*PRODUCTS, "str\tq0, [sp, #16]"], [(8, 11, 1)]),
        ([*PRODUCTS, "fmul\tv9.4s, v30.4s, v31.4s"], []),
        (["fmla\ts0, s1, v2.s[0]"] * 8, []),
        ([*PRODUCTS[:4] * 2, "str\tq0, [sp, #16]"], []),
    ],
    ids=["clean", "a spill", "other arithmetic", "scalars", "an edge"],
)
def test_loops_are_told_by_their_content(body, loops):
    assert [loop[:3] for loop in tile_loops(listing(*body))] == loops
