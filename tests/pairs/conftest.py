import os

import pytest
from c_exports import Toolchain


@pytest.fixture(scope="session")
def toolchain(tmp_path_factory):
    """It shares its compiled kernels with that of tests/export."""
    base = tmp_path_factory.getbasetemp()
    cache = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "kernels"
    return Toolchain(cache, os.environ.get("EXPORT_CC", "cc"), os.environ.get("EXPORT_CFLAGS", ""))
