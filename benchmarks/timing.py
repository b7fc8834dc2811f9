"""How every benchmark measures and prints."""

import time
from functools import partial

import numpy as np

from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel

_rng = np.random.default_rng(0)


def fresh_rows(count, features=4):
    """Return standardised rows that no cache has seen."""
    return _rng.standard_normal((count, features))


def best_time(function, repeats=5):
    """Return the least time of `repeats` calls, and the last result."""
    best = float("inf")
    for _ in range(repeats):
        result = None  # frees the last result outside the timed span
        start = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - start)
    return best, result


def duration(seconds):
    """Write a time with a suitable unit."""
    unit, scale = next(
        (pair for pair in (("s", 1), ("ms", 1e3), ("µs", 1e6)) if seconds * pair[1] >= 1),
        ("ns", 1e9),
    )
    return f"{figure(seconds * scale)} {unit}"


def figure(value):
    """Write a number with about three digits."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_table(header, rows):
    """Print a Markdown table, each row as soon as it is known."""
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def make_kernel(modes=None, photons=4, outcome=(1,), features=4, **options):
    """Return a kernel on the built-in map."""
    feature_map = AdaptiveLinearOpticsFeatureMap(
        features, num_modes=modes, num_photons=photons, outcome=outcome
    )
    return AdaptiveLinearOpticsKernel(feature_map=feature_map, **options)


def gram_time(kernel, rows, columns=None, seconds=0.5):
    """Return the least time for a matrix of unseen rows, over about `seconds` of repeats."""
    times = []
    while len(times) < 3 or (sum(times) < seconds and len(times) < 50):
        data = [fresh_rows(count, kernel.num_features) for count in (rows, columns) if count]
        times.append(best_time(partial(kernel.evaluate, *data), 1)[0])
    return min(times)


def size_label(modes, photons, outcome):
    """Write a size as the tables do."""
    return f"{modes}, {photons}, {outcome}"
