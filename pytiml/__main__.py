"""`python -m pytiml` is the `pytiml` command."""

import sys

from ._cli import main

sys.exit(main())
