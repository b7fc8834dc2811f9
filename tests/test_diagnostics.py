import numpy as np
import pytest
from helpers import assert_close, kernel_of, moons, small_map
from scipy.linalg import sqrtm

from qml_adaptive_lo import diagnose, diagnostics
from qml_adaptive_lo.testing import reference

X, y = moons(30)


def test_closed_forms():
    blocks = (y[:, None] == y).astype(float)
    assert_close(diagnostics.alignment(blocks, y), 1.0)
    assert diagnostics.alignment(np.ones((30, 30)), y) == 0
    assert_close(diagnostics.effective_dimension(blocks), 2.0)
    assert_close(diagnostics.effective_dimension(np.eye(30)), 30.0)
    assert_close(diagnostics.concentration(0.3 + 0.7 * np.eye(4)), [0.3, 0.0])


def test_geometric_difference_follows_its_definition():
    ours, theirs = (kernel_of(small_map(bandwidth=b)).evaluate(X[:8]) for b in (3.0, 1.0))
    expected = np.linalg.norm(
        sqrtm(theirs) @ np.linalg.solve(theirs + 0.01 * np.eye(8), sqrtm(ours)), 2
    )
    assert_close(diagnostics.geometric_difference(ours, 5 * theirs), expected, atol=1e-8)


def test_heralding_probabilities():
    feature_map = small_map(outcome=lambda x: (int(x[0] > 0),))
    expected = [
        reference.outcome_probability(feature_map.interferometer(x), feature_map.outcome(x))
        for x in X
    ]
    assert_close(diagnostics.heralding_probabilities(feature_map, X), expected)
    assert_close(diagnostics.heralding_probabilities(small_map(outcome="all"), X), 1.0)


def test_a_diagnosis_shows_badly_scaled_data():
    good, bad = diagnose(kernel_of(), X, y), diagnose(kernel_of(), 100 * X, y)
    assert good.alignment[0] > 1.5 * bad.alignment[0]
    assert good.spread_of_entries[0] > 2 * bad.spread_of_entries[0]
    assert_close(good.alignment[1], bad.alignment[1])  # the RBF kernel rescales itself
    assert "RBF" in str(good)


def test_a_matrix_that_is_not_a_training_matrix_is_refused():
    with pytest.raises(ValueError, match=r"symmetric.*\(30, 2\)"):
        diagnostics.effective_dimension(X)


def test_the_rbf_baseline_gets_the_same_calibration():
    raw = X * [1000, 0.01] + 7
    found, expected = (
        diagnose(kernel_of(small_map().calibrate(raw)), raw, y),
        diagnose(kernel_of(), X, y),
    )
    assert_close(np.hstack(found), np.hstack(expected), atol=1e-8)
