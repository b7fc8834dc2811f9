"""The constants of the cost model, in seconds on one core of the benchmark machine."""

ENTRY_SECONDS = 1.5e-9  # to normalise and store one entry of a matrix
CACHE_SECONDS = 2e-5  # to look for rows in the cache, and to add them
BACKWARD_PASSES = 3.0  # the time of a derivative, in forward passes


def worth_keeping(entries: int) -> float:
    """Return the time past which a matrix is cached: a copy then adds a few percent at most."""
    return 0.005 + 1e-7 * entries
