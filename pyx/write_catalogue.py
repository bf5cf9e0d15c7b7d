"""Writes the catalogue of a module of kernels as C: each public struct's fields, and each kernel's two functions.

meson.build runs it as `write_catalogue.py KERNELS.pyx OUT.c`. The result includes Cython's C, so the compiler fills in
the sizes and offsets, and binding checks against what the kernels really read. core/kernel.pxi has a struct's rules.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

CONTRACT = "core/kernel.pxi"  # its structs are no kernel's arguments
NUMBERS = {
    **{"Py_ssize_t": "i", "int32_t": "i", "int64_t": "i", "int8_t": "i", "uint8_t": "u", "uint64_t": "u"},
    **{"real": "f", "double": "f", "bint": "b"},
}
DECLARATION = re.compile(r"^cdef public (struct|enum) (\w+):.*\n((?:(?: .*)?\n)*)", re.MULTILINE)
FUNCTION = re.compile(r"^cdef public \w+ (\w+)\(", re.MULTILINE)
FIELDS = re.compile(
    r"(?P<const>const )?(?P<type>\w+)(?:(?P<star>\*) (?P<name>\w+)| (?P<names>\w+(?:, \w+)*)(?:\[(?P<length>\d+)\])?)"
)


def catalogue(module: Path) -> Iterator[str]:
    included = re.findall(r'^include "(.*)"', module.read_text("utf-8"), re.MULTILINE)
    source = "\n".join((module.parent / name).read_text("utf-8") for name in included if name != CONTRACT)
    functions, names = set(FUNCTION.findall(source)), list(NUMBERS)
    kernels = {name.rpartition("_")[0] for name in functions if name.endswith(("_tasks", "_run"))}
    for name in sorted(kernels):
        if f"cdef public struct {name}:" not in source or not {f"{name}_tasks", f"{name}_run"} <= functions:
            sys.exit(f"{name}: a kernel is the struct {name}, {name}_tasks and {name}_run, and all three are public")
    yield from (f'#include "{module.stem}.c"', "typedef int bint;")
    if "simd_maps" in module.read_text("utf-8"):
        names.append("stored")
        yield """static const struct CType stored_type = {"stored", NARROW_MAPS ? 'u' : 'f', sizeof(stored)};"""
    for name, kind in NUMBERS.items():
        yield f"static const struct CType {name}_type = {{\"{name}\", '{kind}', sizeof({name})}};"
    for keyword, name, body in DECLARATION.findall(source):
        lines = [(code.strip(), comment) for code, _, comment in (line.partition("# ") for line in body.splitlines())]
        lines = [(code, comment) for code, comment in lines if code]
        if keyword == "enum":
            fields = [f'{{"{code}", NULL, {code}}}' for code, _ in lines]
        else:
            fields = [field for code, comment in lines for field in _fields(name, code, comment, names)]
        yield from _entry(keyword, name, fields, is_kernel=name in kernels)
        names.append(name)
    yield f"const struct CType *catalogue[] = {{{', '.join(f'&{name}_type' for name in names)}, NULL}};"


def _fields(struct: str, code: str, comment: str, types: list[str]) -> Iterator[str]:
    found = FIELDS.fullmatch(code)
    if not found or found["type"] not in types:
        sys.exit(
            f"{struct}: `{code}` must declare one pointer, one array or some values, of one of: {', '.join(types)}"
        )
    flags = (found["star"], found["star"] and not found["const"], comment.startswith("optional"))
    for name in (found["name"] or found["names"]).split(", "):
        place = f'"{name}", &{found["type"]}_type, offsetof(struct {struct}, {name})'
        yield f"{{{place}, {', '.join(str(int(bool(flag))) for flag in flags)}, {found['length'] or 0}}}"


def _entry(keyword: str, name: str, fields: list[str], is_kernel: bool) -> Iterator[str]:
    values = f"\"{name}\", '{keyword[0]}', sizeof({keyword} {name}), {name}_fields, {len(fields)}"
    yield f"static const struct Field {name}_fields[] = {{{', '.join(fields)}}};"
    if is_kernel:
        yield f"static Py_ssize_t {name}_cut(const void *k, const struct Pass *now) {{ return {name}_tasks(k, now); }}"
        yield f"static void {name}_call(const void *k, const struct Task *task) {{ {name}_run(k, task); }}"
        values += f", {name}_cut, {name}_call"
    yield f"static const struct CType {name}_type = {{{values}}};"


if __name__ == "__main__":
    Path(sys.argv[2]).write_text("\n".join(catalogue(Path(sys.argv[1]))) + "\n")
