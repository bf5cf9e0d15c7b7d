#!/usr/bin/env python3
"""Shows, exports, plots or compares a network's state. Installed, it is `pytiml state`."""

import sys

from pytiml._cli import main

if __name__ == "__main__":
    sys.exit(main(["state", *sys.argv[1:]]))
