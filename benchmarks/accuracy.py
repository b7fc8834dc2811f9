"""Five-fold accuracy with default settings on standardised data, beside the RBF kernel."""

import warnings

import numpy as np
from qiskit_machine_learning.algorithms import QSVC, QSVR
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.model_selection import StratifiedKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC, SVR

from qml_adaptive_lo import (
    AdaptiveLinearOpticsClassifier,
    AlignmentLoss,
    GaussianProcessKernel,
    SVMLoss,
    train_kernel,
)

from .timing import best_time, duration, make_kernel, print_table

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def familiar_sets():
    for name in ("iris", "wine", "breast_cancer", "digits"):
        yield name.replace("_", " "), *getattr(datasets, f"load_{name}")(return_X_y=True)
    yield "moons", *datasets.make_moons(300, noise=0.2, random_state=0)
    yield "circles", *datasets.make_circles(300, noise=0.1, factor=0.6, random_state=0)


def held_out_sets():
    """These played no part in choosing the defaults."""
    for d in (3, 9, 25, 100):
        options = {"n_informative": max(3, d // 3), "n_redundant": 0, "n_classes": 3}
        yield (
            f"clusters, {d} features",
            *datasets.make_classification(600, d, random_state=100 + d, **options),
        )
    for d in (4, 12, 30):
        yield (
            f"shells, {d} features",
            *datasets.make_gaussian_quantiles(
                n_samples=600, n_features=d, n_classes=2, random_state=100 + d
            ),
        )
    X, target = datasets.make_friedman1(600, random_state=100)
    yield "Friedman, 10 features", X, target > np.median(target)


def lines(sets):
    scores = []
    for name, X, y in sets:
        models = [QSVC(quantum_kernel=make_kernel(features=X.shape[1])), SVC()]
        scores.append(
            [
                cross_val_score(make_pipeline(StandardScaler(), m), X, y, cv=FOLDS).mean()
                for m in models
            ]
        )
        yield name, *(f"{score:.3f}" for score in scores[-1])
    yield "**mean**", *(f"**{score:.3f}**" for score in np.mean(scores, axis=0))


def classifier_lines():
    for name, X, y in familiar_sets():
        if name != "digits":
            result = cross_validate(AdaptiveLinearOpticsClassifier(), scale(X), y, cv=FOLDS)
            rbf = cross_val_score(SVC(), scale(X), y, cv=FOLDS).mean()
            yield (
                name,
                f"{result['test_score'].mean():.3f}",
                f"{rbf:.3f}",
                duration(np.median(result["fit_time"])),
            )


def training_lines():
    X, y = datasets.make_moons(1300, noise=0.2, random_state=7)
    X = scale(np.hstack([X, np.random.default_rng(7).normal(size=(1300, 8))]))

    def scores(kernel):
        data = X[:, : kernel.num_features]
        models = (model.fit(data[:300], y[:300]) for model in (QSVC(quantum_kernel=kernel), SVC()))
        return [f"{model.score(data[300:], y[300:]):.3f}" for model in models]

    yield "The two real features", *scores(make_kernel(features=2)), ""
    yield "All ten, untrained", *scores(make_kernel(features=10)), ""
    for loss in (SVMLoss(), AlignmentLoss()):
        seconds, trained = best_time(
            lambda loss=loss: train_kernel(make_kernel(features=10), X[:300], y[:300], loss), 2
        )
        yield f"All ten, trained with `{type(loss).__name__}`", *scores(trained), duration(seconds)


def regression_sets(seed):
    """Yield 120 rows to train on and 300 to test. These played no part in choosing the defaults."""
    rng, state = np.random.default_rng(200 + seed), {"random_state": 200 + seed}
    X, noise = rng.uniform(-1, 1, (420, 3)), rng.normal(size=420)
    sets = {
        "sinc, 1 feature": (X[:, :1], np.sinc(4 * X[:, 0]) + 0.05 * noise),
        "ripple, 2 features": (X[:, :2], np.cos(5 * np.hypot(*X[:, :2].T)) + 0.1 * noise),
        "Ishigami, 3 features": (X, ishigami(*np.pi * X.T) + 0.3 * noise),
        "Friedman 2, 4 features": datasets.make_friedman2(420, noise=20, **state),
        "Friedman 3, 4 features": datasets.make_friedman3(420, noise=0.05, **state),
        "sparse linear, 10 features": datasets.make_sparse_uncorrelated(420, **state),
    }
    for name, (X, y) in sets.items():
        X, y = scale(X), scale(y)
        yield name, (X[:120], y[:120]), (X[120:], y[120:])


def ishigami(a, b, c):
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


def processes(kernel, training):
    """Yield Gaussian processes with one width and with a width for each feature."""
    for widths in (1.0, np.ones(kernel.num_features)):
        for covariance in (GaussianProcessKernel(kernel, widths), RBF(widths)):
            yield GaussianProcessRegressor(ConstantKernel() * covariance + WhiteKernel())


def support_vector_regressors(kernel, training):
    trained = (train_kernel(kernel, *training, loss) for loss in (None, AlignmentLoss()))
    return [*(QSVR(quantum_kernel=each) for each in (kernel, *trained)), SVR()]


def regression_lines(models):
    """Yield the mean R^2 over three samples of each set."""
    scores = {}
    for seed in range(3):
        for name, training, testing in regression_sets(seed):
            kernel = make_kernel(features=training[0].shape[1])
            # A width that is fitted to its bound switches its feature off, as it should.
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                fitted = [model.fit(*training) for model in models(kernel, training)]
            scores.setdefault(name, []).append([model.score(*testing) for model in fitted])
    for name, found in scores.items():
        yield name, *(f"{score:.3f}" for score in np.mean(found, axis=0))


def main():
    for sets in (familiar_sets(), held_out_sets()):
        print_table(["Data", "QSVC", "RBF"], lines(sets))
    print_table(["Data", "Classifier", "RBF", "One fit"], classifier_lines())
    print_table(["Moons with eight noise features", "QSVC", "RBF", "Training"], training_lines())
    header = ["Data", "One bandwidth", "`RBF`", "One for each feature", "`RBF`"]
    print_table(header, regression_lines(processes))
    header = ["Data", "Untrained", "`MarginalLikelihoodLoss`", "`AlignmentLoss`", "RBF"]
    print_table(header, regression_lines(support_vector_regressors))


if __name__ == "__main__":
    main()
