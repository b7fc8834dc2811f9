"""How every benchmark measures and prints."""

import time

import numpy as np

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
