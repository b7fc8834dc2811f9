"""Everything else that users call, on the default map unless a size is given."""

import os
import subprocess
import sys
import tempfile

import numpy as np
from qiskit.circuit.library import zz_feature_map
from qiskit_machine_learning.algorithms import QSVC, PegasosQSVC
from qiskit_machine_learning.kernels import FidelityStatevectorKernel
from sklearn.datasets import load_digits
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import qml_adaptive_lo as q

from .timing import best_time, duration, figure, fresh_rows, gram_time, make_kernel, print_table

GRADIENTS = [
    ("Alignment", (8, 4), 200),
    ("Alignment", (8, 4), 1000),
    ("Alignment", (14, 4), 1000),
    ("Alignment", (16, 8), 500),
    ("SVM", (8, 4), 1000),
    ("SVM", (16, 8), 500),
]
FIRST_RUN = """
import time, numpy as np
start = time.perf_counter()
from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap as Map
from qml_adaptive_lo import AdaptiveLinearOpticsKernel as Kernel
imported = time.perf_counter()
Kernel(feature_map=Map(4)).evaluate(np.random.default_rng(0).normal(size=(200, 4)))
print(imported - start, time.perf_counter() - imported)
"""


def ratios():
    """Yield our time beside that of something to compare it with."""
    qubits = FidelityStatevectorKernel(feature_map=zz_feature_map(4))
    peer = best_time(lambda: qubits.evaluate(fresh_rows(1000)), 2)[0]
    yield (
        "1,000 rows of 4 features",
        gram_time(make_kernel(), 1000),
        "`FidelityStatevectorKernel`",
        peer,
    )

    X, y = load_digits(return_X_y=True)

    def fit_and_predict(model):
        rows = scale(X) + 1e-9 * fresh_rows(*X.shape)
        return best_time(lambda: model.fit(rows[:1400], y[:1400]).predict(rows[1400:]), 1)[0]

    ours = min(fit_and_predict(QSVC(quantum_kernel=make_kernel(features=64))) for _ in range(5))
    yield (
        "QSVC fit and predict on digits",
        ours,
        '`SVC(kernel="rbf")`',
        min(fit_and_predict(SVC()) for _ in range(5)),
    )

    for name, size, rows in GRADIENTS:
        kernel, loss = make_kernel(*size), getattr(q, f"{name}Loss")()

        def step(kernel=kernel, loss=loss, rows=rows):
            x = fresh_rows(rows)
            loss.value_and_gradient(kernel.parameter_values, kernel, x, x[:, 0] * x[:, 1] > 0)

        label = f"`{name}Loss` and its gradient, {rows:,} rows at {size}"
        yield label, best_time(step, 10)[0], "one matrix", gram_time(kernel, rows)


def times():
    """Yield the time of each other interface."""
    kernel, known = make_kernel(), fresh_rows(1000)
    labels = known[:, 0] * known[:, 1] > 0
    yield "One pair of rows", gram_time(kernel, 1, 1)
    yield (
        "One new row against 1,000 known ones",
        best_time(lambda: kernel.evaluate(fresh_rows(1), known), 200)[0],
    )
    pegasos = PegasosQSVC(quantum_kernel=kernel, C=100, num_steps=1000, seed=0)
    yield "`PegasosQSVC`, 1,000 steps", best_time(lambda: pegasos.fit(known, labels), 2)[0]
    varying = make_kernel(outcome=lambda x: (int(x[0] > 0) + int(x[1] > 0),))
    yield "1,000 rows, outcomes that vary by row", gram_time(varying, 1000)
    mixer = q.mesh(np.arange(64.0), 8)

    def build(x):
        first = mixer * np.exp(1j * np.tile(x, 2)) @ mixer
        return q.AdaptiveInterferometer([first, None], (1, 1, 1, 1, 0, 0, 0, 0))

    custom = q.AdaptiveLinearOpticsKernel(feature_map=q.CustomFeatureMap(build, 4, outcome=(1,)))
    yield "1,000 rows, `CustomFeatureMap`", gram_time(custom, 1000)
    yield '1,000 rows, `outcome="all"`', gram_time(make_kernel(outcome="all"), 1000)
    yield (
        "1,000 rows, a million shots",
        gram_time(make_kernel(shots=10**6, enforce_psd=False), 1000),
    )
    yield "The same with `enforce_psd`", gram_time(make_kernel(shots=10**6), 1000)
    for backend, rows in (("thewalrus", 1000), ("perceval", 1000), ("gurvits", 30)):
        yield f'{rows:,} rows, `backend="{backend}"`', gram_time(make_kernel(backend=backend), rows)
    classifier = q.AdaptiveLinearOpticsClassifier()
    yield "Classifier, fit on 1,000 rows", best_time(lambda: classifier.fit(known, labels), 2)[0]
    yield (
        "Classifier, predict 1,000 rows",
        best_time(lambda: classifier.predict(fresh_rows(1000)))[0],
    )
    for size, shots in (((8, 4, (1,)), 10**6), ((32, 16, (1, 1)), 1000)):
        circuit = make_kernel(*size).feature_map.interferometer(known[0])
        yield (
            f"{shots:,} samples at {size}",
            best_time(lambda c=circuit, s=shots: c.sample(s), 3)[0],
        )
    with tempfile.TemporaryDirectory() as cache:
        for label in (
            "The first default matrix after installing, which compiles",
            "The same in a later process",
        ):
            environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
            output = subprocess.check_output([sys.executable, "-c", FIRST_RUN], env=environment)
            importing, seconds = map(float, output.split())
            yield label, seconds
    yield "Importing the kernel, with Qiskit and scikit-learn", importing


def main():
    lines = (
        (work, duration(t), peer, duration(u), figure(t / u) if t > u else f"1/{figure(u / t)}")
        for work, t, peer, u in ratios()
    )
    print_table(["Work", "Ours", "Against", "Its time", "Ratio"], lines)
    print_table(["Work", "Time"], ((work, duration(seconds)) for work, seconds in times()))


if __name__ == "__main__":
    main()
