"""Show, export, plot or compare the state of a model, a checkpoint or an earlier dump."""

import argparse
from pathlib import Path

from pytiml._base import checks
from pytiml._base.tables import table
from pytiml._cli import flags, values
from pytiml._cli.dumps.compare import Comparison
from pytiml._cli.dumps.dump import Dump, is_dump, read_sample
from pytiml._cli.dumps.plot import plot
from pytiml._cli.dumps.twins import Twins
from pytiml._cli.printing import print_json
from pytiml._jobs.files import check_outputs

DIFFERENT, NOTHING_TO_COMPARE = 1, 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a saved model, a checkpoint, or a dump from --npz")
    add("--layer", action="append", metavar="GLOB", help="only these layers; may be repeated")
    add("--input", type=Path, metavar="X", help="run this first: a picture, .npy array, dump or data set")
    add("--npz", type=values.file_path, metavar="OUT", help="write a dump, for NumPy or a later --diff")
    other = parser.add_mutually_exclusive_group()
    other.add_argument("--diff", type=Path, metavar="OTHER", help="name the first layer that differs from OTHER's")
    other.add_argument("--twin", type=Path, metavar="FLOAT", help="set each int8 map beside that of the float model")
    add("--rtol", type=float, default=1e-4, help="the relative tolerance of --diff (default: %(default)s)")
    add("--atol", type=float, default=1e-5, help="the absolute tolerance of --diff (default: %(default)s)")
    flags.add(parser, "--json", plot="of feature maps and histograms")


def run(args: argparse.Namespace) -> int:
    rtol, atol = (checks.checked(f"--{name}", getattr(args, name), checks.non_negative) for name in ("rtol", "atol"))
    paths = [path for path in (args.file, args.diff, args.twin) if path]
    check_outputs((args.npz, args.plot), (*paths, args.input))
    dumps = {path: Dump.read(path) for path in paths if is_dump(path)}
    if args.input and len(dumps) == len(set(paths)):
        raise ValueError("--input needs a model to run it through; a dump holds only results")
    # A model that is compared with a dump gets the input that the dump recorded.
    recorded = (dump.input for dump in dumps.values())
    sample = read_sample(args.input) if args.input else next(recorded, None)
    dump, *others = (dumps.get(path) or Dump.of_file(path, sample) for path in paths)

    shown = dump.only(args.layer) if args.layer else dump
    twins = Twins(dump, others[0], shown.layers) if args.twin else None
    if args.npz:
        shown.write(args.npz)
    if args.plot:
        plot(twins.side_by_side() if twins else shown, args.plot)
    if twins:
        print_json(twins.figures()) if args.json else print(twins)
        return 0
    if not others:
        print_json(shown.figures()) if args.json else print(_report(shown))
        return 0
    other, globs = others[0], args.layer or ["*"]
    if not dump.rounds_like(other):
        dump, other = (each if each.source in dumps else each.with_errors() for each in (dump, other))
    comparison = Comparison(dump, other, dump.matching(globs) | other.matching(globs), rtol, atol)
    print_json(comparison.figures()) if args.json else print(comparison)
    return NOTHING_TO_COMPARE if not comparison.compared else DIFFERENT if comparison.differences else 0


def _report(dump: Dump) -> str:
    rows = []
    for layer in dump.figures()["layers"]:
        buffers = [
            (name, str(each.pop("shape")), *each.values())
            for name, each in (layer["params"] | layer["buffers"]).items()
        ]
        for i, row in enumerate(buffers or [(None,) * 9]):
            rows.append((*((None, None) if i else (layer["name"], layer["level"])), *row))
    header = ("layer", "level", "buffer", "shape", "bytes", "min", "max", "mean", "std", "zeros", "non-finite")
    hint = "" if dump.buffers else "\n\nThere is no state here. Use --input to run a sample, or save with state=True."
    return f"{dump.title}\n\n{table(header, rows)}{_grids(dump)}{hint}"


def _grids(dump: Dump) -> str:
    grids = {name: [dump.grid(name, side) for side in ("input", "output")] for name in dump.layers}
    rows = [
        (name, *(read or (None, None)), *(given or (None, None)))
        for name, (read, given) in grids.items()
        if read or given
    ]
    header = ("layer", "input scale", "zero point", "output scale", "zero point")
    return f"\n\n{table(header, rows)}" if rows else ""
