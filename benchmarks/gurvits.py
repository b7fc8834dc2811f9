"""The Gurvits back end: whole matrices, its cost model, and the price of a proven bound."""

import time

import numpy as np
from sklearn.datasets import make_moons
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from qml_adaptive_lo.backends import GurvitsBackend
from qml_adaptive_lo.optics.estimation import estimate_amplitude, square_radius

from .timing import best_time, duration, figure, fresh_rows, make_kernel, print_table, size_label

ACCURACY, CONFIDENCE = 0.02, 0.95
MOONS = scale(make_moons(200, noise=0.2, random_state=0)[0])


def gurvits_kernel(photons, outcome, features=2, **options):
    backend = GurvitsBackend(ACCURACY, CONFIDENCE)
    kernel = make_kernel(2 * photons, photons, outcome, features, backend=backend, **options)
    kernel.evaluate(fresh_rows(2, features))  # compiles, and fits the encoding
    return kernel


def matrix_line(photons, count):
    kernel = gurvits_kernel(photons, (1,))
    seconds, found = best_time(lambda: kernel.estimate(MOONS[:count]), 1)
    label = size_label(2 * photons, photons, (1,))
    return label, count, duration(seconds), f"{found.error.max():.4f}"


def proven_seconds(feature_map, x, y):
    """Time one entry to the same accuracy and confidence by the empirical Bernstein bound."""
    circuits = [feature_map.interferometer(row) for row in (x, y)]
    allowed = ACCURACY * np.prod([c.outcome_probability(feature_map.outcome) for c in circuits])
    circuit, start = feature_map.overlap_circuit(x, y), time.perf_counter()
    estimate_amplitude(
        circuit,
        lambda modulus, radius: square_radius(modulus, radius) <= allowed,
        1 - CONFIDENCE,
        np.random.default_rng(0),
        "",
    )
    return time.perf_counter() - start


def pair_line(photons, outcome, count):
    kernel, x = gurvits_kernel(photons, outcome, 4, n_jobs=1, enforce_psd=False), fresh_rows(count)
    seconds = best_time(lambda: kernel.evaluate(x), 1)[0]
    ours = seconds / (count * (count - 1) / 2)
    with threadpool_limits(1):
        proven = np.mean([proven_seconds(kernel.feature_map, *x[i : i + 2]) for i in range(8)])
    ratios = f"{figure(proven / ours)}x", f"{kernel.cost(x).seconds / seconds:.1f}"
    return size_label(2 * photons, photons, outcome), duration(ours), duration(proven), *ratios


def main():
    header = ["m, n, outcome", "Rows", "Time", "Largest standard error"]
    print_table(header, (matrix_line(*size) for size in ((50, 60), (100, 200))))
    header = ["m, n, outcome", "One pair", "With a proven bound", "Ratio", "Estimate over truth"]
    sizes = (20, (1,), 30), (50, (1,), 30), (50, (2,), 16), (100, (1,), 24), (200, (1,), 12)
    print_table(header, (pair_line(*size) for size in sizes))


if __name__ == "__main__":
    main()
