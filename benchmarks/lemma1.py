"""The thewalrus back end against a plain loop over Lemma 1."""

import itertools
import math

import numpy as np
from thewalrus import perm

from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel
from qml_adaptive_lo_thewalrus import WalrusBackend

from .timing import best_time, duration, figure, fresh_rows, print_table

# Modes, photons, outcome, and rows on each side of the matrix.
CASES = [(8, 4, (1,), 100), (12, 6, (1, 1), 40), (16, 8, (2,), 24), (10, 8, (7,), 24)]


def plain_lemma1(u, v, p):
    """Return Eq. 35 as printed, from the occupied columns of two unitaries with one outcome."""
    photons, k = range(u.shape[1]), len(p)
    detectors, total = np.repeat(range(k), p), 0
    for i, j in itertools.product(itertools.combinations(photons, sum(p)), repeat=2):
        not_i, not_j = ([photon for photon in photons if photon not in s] for s in (i, j))
        a = u[np.ix_(detectors, i)].conj().T
        b = v[np.ix_(detectors, j)]
        c = u[k:, not_i].conj().T @ v[k:, not_j]
        total += math.prod(perm(np.ascontiguousarray(m), method="bbfg") for m in (a, b, c))
    return total / math.prod(map(math.factorial, p))


def compare(modes, photons, outcome, rows):
    """Return one line of the table."""
    feature_map = AdaptiveLinearOpticsFeatureMap(
        4, num_modes=modes, num_photons=photons, outcome=outcome
    )
    x = fresh_rows(2)
    u, v = (feature_map.interferometer(row).branch(outcome).columns[0] for row in x)
    norms = abs(plain_lemma1(u, u, outcome) * plain_lemma1(v, v, outcome))
    # The loop is charged for one inner product alone, and the back end for the whole kernel.
    plain, product = best_time(lambda: plain_lemma1(u, v, outcome))

    def per_entry(route):
        backend = WalrusBackend(route)
        kernel = AdaptiveLinearOpticsKernel(feature_map=feature_map, backend=backend, n_jobs=1)
        np.testing.assert_allclose(kernel(*x), abs(product) ** 2 / norms, 0, 1e-9)
        seconds, _ = best_time(lambda: kernel.evaluate(fresh_rows(rows), fresh_rows(rows)), 2)
        return seconds / rows**2

    times = [per_entry(route) for route in ("terms", "auto")]
    size = f"{modes}, {photons}, {outcome}"
    return size, *map(duration, [plain, *times]), f"{figure(plain / times[-1])}x"


def main():
    """Print the time for one kernel entry, on one core."""
    header = ["m, n, outcome", "Plain loop", '`"terms"`', '`"auto"`', "Speed-up"]
    print_table(header, itertools.starmap(compare, CASES))


if __name__ == "__main__":
    main()
