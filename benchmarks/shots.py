"""Learning with shots: the repaired training matrix beside the exact and the unrepaired one."""

import warnings
from collections import defaultdict

import numpy as np
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale
from sklearn.svm import SVC, SVR

from qml_adaptive_lo import GaussianProcessKernel

from .timing import make_kernel, print_table

SHOTS = (100, 1000, 3000, 10_000)
PENALTIES = (1, 10, 100)
SEEDS = range(5)
# QSVC and QSVR are these models on the kernel's matrices, so each matrix is measured only once.
MODELS = {
    "QSVC": lambda C: SVC(C=C, kernel="precomputed"),
    "QSVR": lambda C: SVR(C=C, kernel="precomputed"),
    "ridge": lambda C: KernelRidge(alpha=1 / C, kernel="precomputed"),
}


def data_sets(seed):
    """Yield a name, the models to try, the data and the number of training rows.

    Only moons and diabetes, with other seeds, played a part in the design of the repair.
    """
    rng, state = np.random.default_rng(100 + seed), {"random_state": 100 + seed}
    classifiers, regressors = ["QSVC"], ["QSVR", "ridge", "process"]
    yield "moons", classifiers, *datasets.make_moons(800, noise=0.25, **state), 300
    yield "wine", classifiers, *datasets.load_wine(return_X_y=True), 90
    shells = datasets.make_gaussian_quantiles(n_samples=600, n_features=4, n_classes=2, **state)
    yield "shells", classifiers, *shells, 200
    clusters = datasets.make_classification(600, 8, n_informative=4, n_classes=3, **state)
    yield "clusters", classifiers, *clusters, 200
    yield "Friedman 2", regressors, *datasets.make_friedman2(450, noise=20, **state), 150
    yield "Friedman 3", regressors, *datasets.make_friedman3(450, noise=0.05, **state), 150
    X = rng.uniform(-2, 2, (450, 2))
    bump = X[:, 0] * np.exp(-(X**2).sum(axis=1) / 2) + 0.02 * rng.normal(size=450)
    yield "bump", regressors, X, bump, 150
    yield "sparse linear", regressors, *datasets.make_sparse_uncorrelated(450, 6, **state), 100
    yield "diabetes", regressors, *datasets.load_diabetes(return_X_y=True), 150


def process_scores(kernel, X, y, count):
    """Return R^2, and the share of the test targets that lie within two deviations."""
    model = GaussianProcessRegressor(ConstantKernel() * kernel + WhiteKernel())
    mean, deviation = model.fit(X[:count], y[:count]).predict(X[count:], return_std=True)
    errors = mean - y[count:]
    return 1 - np.mean(errors**2) / y[count:].var(), np.mean(abs(errors) <= 2 * deviation)


def kernels(features, seed):
    """Yield each kernel under the name of its column, and the same for Gaussian processes."""
    yield "RBF", rbf_kernel, RBF(np.sqrt(features / 2), "fixed")
    settings = {"exact": {}}
    for shots in SHOTS:
        settings[shots] = {"shots": shots}
        settings[shots, "unrepaired"] = {"shots": shots, "enforce_psd": False}
    for column, options in settings.items():
        kernel = make_kernel(features=features, seed=seed, n_jobs=1, **options)
        yield column, kernel, GaussianProcessKernel(kernel, bandwidth_bounds="fixed")


def measure():
    """Return the mean over the seeds for each (data, model, C) and column."""
    found = defaultdict(lambda: defaultdict(list))
    for seed in SEEDS:
        for name, models, X, y, count in data_sets(seed):
            order = np.random.default_rng(100 + seed).permutation(len(X))
            X, y = scale(X)[order], y[order] if "QSVC" in models else scale(y)[order]
            for column, kernel, covariance in kernels(X.shape[1], seed):
                training, testing = kernel(X[:count]), kernel(X[count:], X[:count])
                for model in models[:2]:
                    for C in PENALTIES:
                        fitted = MODELS[model](C).fit(training, y[:count])
                        found[name, model, C][column].append(fitted.score(testing, y[count:]))
                if "process" in models:
                    try:
                        score, cover = process_scores(covariance, X, y, count)
                    except np.linalg.LinAlgError:  # an unrepaired matrix is no covariance
                        score, cover = -np.inf, 0.0
                    found[name, "process", ""][column].append(score)
                    found[name, "cover", ""][column].append(cover)
    return {key: {c: np.mean(v) for c, v in line.items()} for key, line in found.items()}


def cell(line, column):
    unrepaired = line.get((column, "unrepaired"))
    if unrepaired is None:
        return f"{line[column]:.2f}"
    return f"{line[column]:.2f} ({'< 0' if unrepaired < 0 else f'{unrepaired:.2f}'})"


def worst_losses(found):
    """Yield for each model its least gain over the unrepaired matrix, and where that is."""
    for model in (*MODELS, "process"):
        gain, name, C, shots = min(
            (line[shots] - line[shots, "unrepaired"], name, C, shots)
            for (name, own, C), line in found.items()
            for shots in SHOTS
            if own == model
        )
        yield model, f"{gain:+.3f}", f"{name}, {shots:,} shots" + (f", C = {C}" if C else "")


def widest_gaps(found, shots=3000):
    """Yield for each data set the most that any model, at any C, loses to the exact kernel."""
    gaps = defaultdict(list)
    for (name, model, _), line in found.items():
        if model != "cover":
            gaps[name].append(line["exact"] - line[shots])
    yield from ((name, f"{max(each):.3f}") for name, each in gaps.items())


def main():
    with warnings.catch_warnings():  # those that scikit-learn has for an unrepaired matrix
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "Singular matrix|Predicted variances|Ill-conditioned")
        found = measure()
    columns = ["RBF", "exact", *SHOTS]
    header = [f"{c:,} shots" if c in SHOTS else c.replace("exact", "Exact") for c in columns]
    print_table(
        ["Data", "Model", *header],
        (
            (name, model, *(cell(line, column) for column in columns))
            for (name, model, C), line in found.items()
            if C in (10, "") and model != "cover"
        ),
    )
    print_table(["Model", "Least gain over `enforce_psd=False`", "Where"], worst_losses(found))
    print_table(["Data", "Most lost at 3,000 shots"], widest_gaps(found))
    print_table(
        ["Targets within two deviations", *header],
        (
            (name, *(f"{line[column]:.0%}" for column in columns))
            for (name, model, _), line in found.items()
            if model == "cover"
        ),
    )


if __name__ == "__main__":
    main()
