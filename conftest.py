"""Settings shared by the tests and by the examples in docstrings."""

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Mark the examples that import Strawberry Fields, which takes seconds."""
    for item in items:
        if item.nodeid.startswith("plugins/qml_adaptive_lo_strawberryfields"):
            item.add_marker(pytest.mark.slow)
