import numpy as np
import pytest
from scipy.stats import binom, chisquare, norm

from qml_adaptive_lo._numerics.draws import binomials, row_keys

KEYS = np.arange(200_000, dtype=np.uint64)


@pytest.mark.parametrize(
    ("trials", "chance"),
    [(1, 0.3), (7, 0.9), (60, 0.45), (1000, 0.03), (1000, 0.7), (10**6, 0.5), (10**15, 4e-14)],
)
def test_draws_follow_the_binomial_law(trials, chance):
    hits = binomials(trials, np.full(len(KEYS), chance), KEYS)
    mean = trials * chance
    cuts = np.unique(np.floor(mean + np.sqrt(mean * (1 - chance)) * np.linspace(-3, 3, 25)))
    cuts = cuts[(cuts >= 0) & (cuts < trials)]
    expected = np.diff([0, *binom.cdf(cuts, trials, chance), 1]) * len(hits)
    assert chisquare(np.bincount(np.searchsorted(cuts, hits)), expected).pvalue > 1e-3


def test_the_largest_number_of_shots_scatters_normally():
    scores = (binomials(10**15, np.full(len(KEYS), 0.3), KEYS) - 3e14) / np.sqrt(2.1e14)
    bins = np.floor(30 * norm.cdf(scores)).astype(int)
    assert chisquare(np.bincount(bins)).pvalue > 1e-3


def test_certain_events_do_not_scatter():
    assert binomials(50, np.array([0.0, 1.0]), KEYS[:2]).tolist() == [0, 50]


def test_a_key_follows_the_row_and_the_seed_but_not_rounding():
    table = np.array([[0.5, -0.25], [-0.25, 0.5], [0.5 + 1e-15, -0.25]])
    keys = row_keys(table, 0)
    assert keys[0] == keys[2] != keys[1] and keys[0] != row_keys(table, 1)[0]
