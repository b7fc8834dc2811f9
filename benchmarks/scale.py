"""Many rows, features, modes and photons: time, and memory beyond the result."""

import tracemalloc

import numpy as np
from qiskit_machine_learning.algorithms import QSVC
from sklearn.datasets import make_classification
from sklearn.linear_model import SGDClassifier
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from qml_adaptive_lo import AdaptiveLinearOpticsNystroem

from .timing import best_time, duration, figure, fresh_rows, make_kernel, print_table, size_label

# Modes, photons, outcome, features and rows.
SIZES = [
    (8, 4, (1,), 4, 2000),
    (8, 4, (1,), 4, 20_000),
    (12, 6, (1, 1), 4, 20_000),
    (80, 4, (1,), 4, 2000),
    (23, 4, (1,), 40, 2000),
    (173, 4, (1,), 640, 2000),
]


def traced(function):
    """Return the time, the peak of all arrays allocated meanwhile, and the result."""
    tracemalloc.start()
    seconds, result = best_time(function, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak, result


def gram_line(modes, photons, outcome, features, rows):
    kernel = make_kernel(modes, photons, outcome, features)
    kernel.evaluate(fresh_rows(50, features))
    peak = traced(lambda: kernel.evaluate(fresh_rows(rows, features)))[1] - 8 * rows**2
    seconds = best_time(lambda: kernel.evaluate(fresh_rows(rows, features)), 2)[0]
    return (
        size_label(modes, photons, outcome),
        features,
        f"{rows:,}",
        duration(seconds),
        f"{figure(peak / 1e6)} MB",
    )


def million_rows():
    X, y = make_classification(
        1_020_000, 8, n_informative=5, n_clusters_per_class=3, random_state=0
    )
    X, test, kernel = scale(X), slice(1_000_000, None), make_kernel(features=8)

    def stream():
        features = AdaptiveLinearOpticsNystroem(kernel, n_components=500).fit(X[:20_000])
        model = SGDClassifier(alpha=1e-6, average=True, random_state=0)
        for part in np.split(np.arange(1_000_000), 50):
            model.partial_fit(features.transform(X[part]), y[part], classes=[0, 1])
        return model.score(features.transform(X[test]), y[test])

    seconds, peak, score = traced(stream)
    print(f"\nNystroem on a million rows: {duration(seconds)}, {figure(peak / 1e6)} MB")
    print(f"Its accuracy: {score:.3f}")
    for model in (QSVC(quantum_kernel=kernel), SVC()):
        score = model.fit(X[:10_000], y[:10_000]).score(X[test], y[test])
        print(f"{type(model).__name__} on 10,000 of them: accuracy {score:.3f}")


def main():
    header = ["m, n, outcome", "Features", "Rows", "Time", "Memory beyond the result"]
    print_table(header, (gram_line(*size) for size in SIZES))
    million_rows()


if __name__ == "__main__":
    main()
