"""The `pytiml` command, a thin shell around the Python interface.

`main` parses the arguments, runs one of the `commands`, and turns an error into one line and an exit status.
The other modules here hold what several commands need.
"""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from pytiml._machine.builds import build_info

from .printing import FAILED, print_error, print_notes
from .spelling import spelled_out

COMMANDS = ("train", "add-classes", "eval", "predict", "info", "profile", "convert", "quantize", "state")


def module_of(command: str) -> ModuleType:
    return import_module(f"{__name__}.commands.{'evaluate' if command == 'eval' else command.replace('-', '_')}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(FAILED, f"pytiml: error: {message} (see {self.prog} --help)\n")


class _Version(argparse.Action):
    """Loads the build only when asked. An MPI rank that fails before it joins leaves the others waiting."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("pytiml {version} ({isa})".format(**build_info()))
        parser.exit()


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser("pytiml", description="Train, run and inspect CNNs on the CPU.")
    parser.add_argument(
        "--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="show the version and exit"
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    words = list(spelled_out(sys.argv[1:] if arguments is None else arguments))
    for name in [word for word in words[:1] if word in COMMANDS] or COMMANDS:  # the others would only slow the start
        module = module_of(name)
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser.parse_args(words)


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # the process is ours, and searching all modules for garbage takes a tenth of a short command
        gc.freeze()
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be text in the terminal's encoding
    try:
        args = _parse(arguments)
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = lambda message, *_, **__: print_notes(str(message))
            status: int = args.run(args)
        print(end="", flush=True)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        print("pytiml: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except (ValueError, TypeError, ArithmeticError, OSError, MemoryError, ImportError) as error:
        print_error(error)
        return FAILED
    return status
