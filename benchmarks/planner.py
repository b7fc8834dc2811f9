"""The planner's choice against the better route, forced, over a grid of sizes and shapes."""

import itertools
import statistics
import sys

from qml_adaptive_lo.backends import NativeBackend

from .timing import duration, fresh_rows, gram_time, make_kernel, print_table, size_label

SIZES = [
    (4, 2, (1,)), (6, 3, ()), (6, 3, (1,)), (7, 4, (1,)), (8, 4, ()), (8, 4, (1,)), (8, 4, (1, 1)),
    (9, 5, (1,)), (10, 4, (1,)), (10, 5, (2,)), (11, 6, (1, 1)), (12, 6, (1,)), (12, 6, (1, 1)),
    (12, 6, (1, 1, 1)), (12, 8, (2, 1)), (14, 7, (2, 1)), (16, 3, (1,)), (16, 8, (2, 1, 1)),
    (11, 10, (3,)), (30, 2, ()), (30, 3, (1,)),
]  # fmt: skip
SHAPES = [(1000, None), (100, None), (3000, 40), (1, 1000), (1, 1)]


def measure(size, shape):
    """Return the ratio, and a line of the table."""
    kernels = [
        make_kernel(*size, backend=NativeBackend(r)) for r in ("auto", "states", "permanents")
    ]
    rounds = [[gram_time(kernel, *shape, seconds=0.01) for kernel in kernels] for _ in range(5)]
    _, *forced = map(min, *rounds)
    # Within a round the machine runs at one speed, and between rounds it may not.
    ratio = statistics.median(auto / min(others) for auto, *others in rounds)
    chosen = kernels[0].cost(*(fresh_rows(count) for count in shape if count)).route
    entries = f"{shape[0]} x {shape[1] or 'itself'}"
    return ratio, (size_label(*size), entries, chosen, *map(duration, forced), f"{ratio:.2f}")


def main():
    results = sorted(itertools.starmap(measure, itertools.product(SIZES, SHAPES)), reverse=True)
    print(f"{len(results)} cases, median ratio {results[len(results) // 2][0]:.2f}. The worst:")
    header = ["m, n, outcome", "Matrix", "Choice", "States", "Permanents", "Ratio"]
    print_table(header, (line for _, line in results[: None if "--all" in sys.argv else 3]))


if __name__ == "__main__":
    main()
