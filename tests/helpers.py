"""Circuits, data and strategies that several test files use."""

import _thread
import os
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from hypothesis import strategies as st
from sklearn.datasets import make_moons
from sklearn.preprocessing import scale

from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel
from qml_adaptive_lo._engine.observables import reader
from qml_adaptive_lo._runtime.memo import row_cache
from qml_adaptive_lo.testing import reference

assert_close = partial(np.testing.assert_allclose, rtol=0, atol=1e-10)


def rows(count, features=2, seed=0):
    return np.random.default_rng(seed).normal(size=(count, features))


def moons(count=80, seed=0):
    X, y = make_moons(count, noise=0.2, random_state=seed)
    return scale(X), y


def small_map(features=2, **options):
    return AdaptiveLinearOpticsFeatureMap(features, **{"num_modes": 5, "num_photons": 3, **options})


def kernel_of(feature_map=None, **options):
    return AdaptiveLinearOpticsKernel(feature_map=feature_map or small_map(), **options)


@contextmanager
def ctrl_c_after(seconds):
    """Press Ctrl-C during the block, and expect it to end that way."""
    timer = threading.Timer(seconds, _thread.interrupt_main)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.cancel()


@contextmanager
def preferring(*kinds):
    """Make these classes of method the cheapest, wherever they can serve."""

    def free(cost):
        return lambda self, shape, rows: (work := cost(self, shape, rows)) and 0 * work

    def forget():
        reader._priced.cache_clear()
        row_cache.clear()

    with pytest.MonkeyPatch.context() as patch:
        for kind in kinds:
            patch.setattr(kind, "cost", free(kind.cost))
            patch.setattr(kind, "least_seconds", lambda *_: 0.0)
        forget()
        try:
            yield
        finally:
            forget()


def run_python(code, *arguments, **options):
    """Run code in a new process, and return what it prints."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    options["env"] = {**options.get("env", os.environ), "PYTHONUTF8": "1"}
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@st.composite
def layouts(draw, max_modes=5, max_photons=4):
    """Draw an input state, bunched or not, and measured modes in any order."""
    modes = draw(st.integers(1, max_modes))
    photons = draw(st.integers(0, max_photons))
    measured = draw(st.permutations(range(modes)))[: draw(st.integers(0, modes))]
    return draw(st.sampled_from(reference.patterns(modes, photons))), tuple(measured)


def possible_outcomes(input_state, measured):
    """Draw an outcome that conserves photons."""
    photons = sum(input_state)
    detected = [photons] if len(measured) == len(input_state) else range(photons + 1)
    return st.sampled_from([p for r in detected for p in reference.patterns(len(measured), r)])
