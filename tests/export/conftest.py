import os

import pytest
from c_exports import Toolchain


@pytest.fixture(scope="session")
def toolchain(tmp_path_factory):
    """tools/checks/c_library.py runs these tests again with other compilers and flags."""
    base = tmp_path_factory.getbasetemp()
    cache = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "kernels"
    return Toolchain(cache, os.environ.get("EXPORT_CC", "cc"), os.environ.get("EXPORT_CFLAGS", ""))
