"""The `pytiml` command."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from .._builds import build_info
from . import evaluate, info, state, train

FAILED = 2  # as for a usage error; 1 is left to mean "they differ"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("pytiml", description="Train, evaluate and inspect CNNs on the CPU.")
    parser.add_argument("--version", action="version", version="pytiml {version} ({isa})".format(**build_info()))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in (("train", train), ("eval", evaluate), ("info", info), ("state", state)):
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(arguments)
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        print("pytiml: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except (ValueError, TypeError, ArithmeticError, OSError, MemoryError, ImportError) as error:
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        print(f"pytiml: error: {message}", file=sys.stderr)
        return FAILED
    return status
