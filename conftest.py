"""Settings shared by the tests and by the examples in docstrings."""

import os
import shutil
from importlib.util import find_spec

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# Without a GPU, the CUDA kernels run on numba's simulator. numba reads this when it is imported.
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")

HAS_NUMBA_CUDA = find_spec("numba_cuda") is not None  # it has no wheel for macOS
if not HAS_NUMBA_CUDA:
    collect_ignore_glob = ["plugins/qml_adaptive_lo_cuda/*", "tests/plugins/test_cuda*.py"]


def pytest_collection_modifyitems(items):
    """Mark the examples that import Strawberry Fields, which takes seconds, or need numba-cuda."""
    for item in items:
        if item.nodeid.startswith("plugins/qml_adaptive_lo_strawberryfields"):
            item.add_marker(pytest.mark.slow)
        if item.nodeid.endswith("[cuda.md]") and not HAS_NUMBA_CUDA:
            item.add_marker(pytest.mark.skip(reason="numba-cuda is not installed"))
