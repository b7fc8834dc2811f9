import math
import tracemalloc

import pytest
from helpers import kernel_of, rows, small_map

from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, TooLargeError
from qml_adaptive_lo._runtime.memo import row_cache
from qml_adaptive_lo.backends import GurvitsBackend, NativeBackend
from qml_adaptive_lo.feature_maps import adaptive
from qml_adaptive_lo.testing import reference


def test_the_counts_of_tables_2_to_4():
    feature_map = small_map(num_modes=6, num_photons=4, outcome=(1, 0, 1))
    circuit, cost = feature_map.interferometer([0, 0]), kernel_of(feature_map).cost(rows(5))
    assert cost.num_outcomes == len(reference.outcomes(circuit))
    assert cost.probability_terms == sum(sum(p) == 2 for p in reference.outcomes(circuit))
    assert cost.lemma_terms == 36
    assert cost.state_dimension == len(reference.state(circuit, (1, 0, 1)))
    assert cost.allowed and "lemma_terms       36" in str(cost)


@pytest.mark.parametrize(
    ("modes", "photons", "outcome", "route"),
    [(6, 3, (1,), "states"), (16, 8, (2,), "permanents"), (12, 10, (4, 4), "states")],
)
def test_the_planner_picks_the_cheaper_route(modes, photons, outcome, route):
    feature_map = small_map(num_modes=modes, num_photons=photons, outcome=outcome)
    assert kernel_of(feature_map).cost(rows(1000)).route == route


def test_a_job_that_would_be_refused_still_has_a_cost():
    feature_map = small_map(num_modes=100, num_photons=50)
    exact = kernel_of(feature_map).cost(rows(20))
    assert not exact.allowed and exact.seconds > 1e6 and exact.device_runs > 210
    fine, rough = (
        kernel_of(feature_map, backend=GurvitsBackend(a)).cost(rows(20)) for a in (0.002, 0.1)
    )
    assert fine.allowed and fine.seconds > 5 * rough.seconds


def test_all_outcomes_have_no_heralding_cost():
    assert math.isnan(kernel_of(small_map(outcome="all")).cost(rows(3)).device_runs)


@pytest.mark.parametrize(
    "kernel",
    [
        kernel_of(AdaptiveLinearOpticsFeatureMap(3072)),
        kernel_of(small_map(num_modes=400, num_photons=200, outcome=(14,)), backend="gurvits"),
    ],
)
def test_the_report_agrees_with_the_refusal(kernel):
    x = rows(4, kernel.num_features)
    assert not kernel.cost(x).allowed
    with pytest.raises(TooLargeError):
        kernel.evaluate(x)


@pytest.mark.parametrize("options", [{"shots": 100}, {"shots": 100, "enforce_psd": False}, {}])
def test_the_report_counts_shots_and_the_repair(options):
    kernel, x = kernel_of(**options), rows(20_000)
    report = kernel.cost(x)
    assert report.allowed == ("shots" not in options)
    if not report.allowed:
        with pytest.raises(TooLargeError, match=f"{report.num_bytes / 2**30:.2g} GiB"):
            kernel.evaluate(x)


@pytest.mark.parametrize(
    ("options", "settings", "count"),
    [
        ({}, {}, 1500),
        ({}, {"shots": 100, "enforce_psd": False}, 1500),
        ({"num_modes": 12, "num_photons": 6}, {"backend": NativeBackend("states")}, 400),
        ({"num_modes": 60}, {}, 1200),
    ],
)
def test_the_estimated_memory_is_within_a_factor_of_three(options, settings, count):
    kernel, x = kernel_of(small_map(**options), n_jobs=2, **settings), rows(count, seed=count)
    kernel.evaluate(rows(100))
    estimate = kernel.cost(x).num_bytes
    row_cache.clear()
    tracemalloc.start()
    kernel.evaluate(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert estimate / 3 < peak < 3 * estimate


def test_a_refusal_builds_nothing(monkeypatch):
    monkeypatch.setattr(adaptive, "_draw", None)
    feature_map = small_map(num_modes=48, num_photons=24, outcome=lambda x: (int(x[0] > 0),))
    with pytest.raises(TooLargeError):
        kernel_of(feature_map).evaluate(rows(2000))
    assert kernel_of(AdaptiveLinearOpticsFeatureMap(784)).cost(rows(10, 784)).seconds > 1
