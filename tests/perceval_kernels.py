"""A small kernel on a remote processor, for the tests that use `perceval_cloud`."""

import numpy as np
import perceval as pcvl
import pytest
from helpers import kernel_of

from qml_adaptive_lo.testing import reference
from qml_adaptive_lo.testing.conformance import Case
from qml_adaptive_lo_perceval import PercevalBackend, jobs

X = np.array([[0.3, -0.8], [0.1, -0.5], [-0.4, 0.2], [0.9, 0.6]])
MAP = Case((1, 0, 1), (1,), (1,)).feature_map()
EXACT = reference.kernel_matrix(MAP, X)
INTERFACES = ["processor", "computer"]


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(jobs, "POLL_SECONDS", 0)
    monkeypatch.setattr(pcvl.RemoteJob, "STATUS_REFRESH_DELAY", -1)


def kernel(make, feature_map=MAP, shots=2000, seed=None, **options):
    backend = PercevalBackend(processor=make, **{"max_shots_per_call": 10**6, **options})
    return kernel_of(feature_map, backend=backend, shots=shots, seed=seed, enforce_psd=False)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)
