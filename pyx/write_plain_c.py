"""Cuts Cython's C for a module down to the types and functions of its source, which need nothing of Python.

meson.build runs it as `write_plain_c.py MODULE.c OUT.inc`, and `to_c` copies the result. All functions become static,
so the compiler leaves out those that a network does not use, and two exports can share a program.
"""

import re
import sys
from pathlib import Path

SECTION = re.compile(r"^/\* #### Code section: (\w+) ### \*/$", re.MULTILINE)
SHORTER = {
    r"/\*.*?\*/": "",
    r"__PYX_EXTERN_C DL_IMPORT[^;]*;": "",  # the catalogue, which only Python reads
    r"\b__PYX_EXTERN_C\b": "static __attribute__((unused))",
    r"\bCYTHON_INLINE\b": "inline __attribute__((always_inline, unused))",
    r"\bCYTHON_UNUSED\b": "__attribute__((unused))",
    r"\bPy_ssize_t\b": "ptrdiff_t",
    r"__pyx_([fte])_6pytiml_9_compiled_\d+[a-z0-9]+_": r"\1_",
    r"\b__pyx_": "",
    r"\s*\n": "\n",
}
HEAD = """\
/* Cython made this of pytiml's {name}.pyx, which is the one to read. */
#pragma GCC system_header
"""


def plain_c(translated: Path) -> str:
    _, *parts = SECTION.split(translated.read_text("utf-8"))
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    declarations = sections["module_declarations"]
    code = sections["type_declarations"] + declarations[declarations.index("/* Module declarations from") :]
    code += sections["module_code"]
    for pattern, short in SHORTER.items():
        code = re.sub(pattern, short, code, flags=re.DOTALL)
    if left := set(re.findall(r"\b(?:__Pyx|_?Py|CYTHON)\w+", code)):
        sys.exit(f"{translated.name} needs Python or Cython's helpers for {', '.join(sorted(left))}")
    return HEAD.format(name=translated.stem) + code


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(plain_c(Path(sys.argv[1])))
