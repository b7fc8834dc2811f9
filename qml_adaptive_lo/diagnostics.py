"""Is this kernel any good? `diagnose` answers beside the RBF kernel; its parts take any matrix."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics.pairwise import rbf_kernel

from ._checks import as_gram, as_positive
from ._runtime.limits import check_eigenproblem
from ._types import RealArray
from .feature_maps import FeatureMap
from .feature_maps.base import checked_map
from .kernels import AdaptiveLinearOpticsKernel
from .kernels.cost import outcome_probabilities
from .kernels.losses import encode_labels, misalignment

__all__ = [
    "Concentration",
    "Diagnosis",
    "alignment",
    "concentration",
    "diagnose",
    "effective_dimension",
    "geometric_difference",
    "heralding_probabilities",
]


class Concentration(NamedTuple):
    """The mean and the standard deviation of the off-diagonal entries."""

    mean: float
    spread: float


class Diagnosis(NamedTuple):
    """What `diagnose` found. Each pair holds the photonic kernel's value, then the RBF kernel's."""

    alignment: tuple[float, float]
    mean_entry: tuple[float, float]
    spread_of_entries: tuple[float, float]
    effective_dimension: tuple[float, float]
    geometric_difference: float
    least_heralding_probability: float

    def __str__(self) -> str:
        lines = [f"{'':28}{'photonic':>10}{'RBF':>10}"]
        for name, values in self._asdict().items():
            lines.append(f"{name:28}" + "".join(f"{value:10.3g}" for value in np.ravel(values)))
        return "\n".join(lines)


def diagnose(kernel: AdaptiveLinearOpticsKernel, X: ArrayLike, y: ArrayLike) -> Diagnosis:
    """Run every diagnostic, beside the kernel of ``SVC(kernel="rbf", gamma="scale")``.

    Both kernels see the rows after the map's calibration. The time grows as the cube of the rows,
    and a thousand of them are plenty.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
    >>> X, y = load_iris(return_X_y=True)
    >>> feature_map = AdaptiveLinearOpticsFeatureMap(4).calibrate(X)
    >>> diagnose(AdaptiveLinearOpticsKernel(feature_map=feature_map), X, y).alignment[0] > 0.6
    True
    """
    rows = kernel.feature_map.checked_rows(X, "X")
    encode_labels(y, len(rows), "y")
    check_eigenproblem(len(rows), "Diagnose a sample of the rows.")
    ours, scaled = kernel.evaluate(rows), kernel.feature_map.standardized(rows)
    rbf = rbf_kernel(scaled, gamma=1 / (scaled.shape[1] * scaled.var() or 1.0))
    means, spreads = zip(concentration(ours), concentration(rbf), strict=True)
    return Diagnosis(
        (alignment(ours, y), alignment(rbf, y)),
        means,
        spreads,
        (effective_dimension(ours), effective_dimension(rbf)),
        geometric_difference(ours, rbf),
        float(heralding_probabilities(kernel.feature_map, rows).min()),
    )


def alignment(matrix: ArrayLike, y: ArrayLike) -> float:
    """Return the centred alignment with the labels: 1 is perfect, and 0 is uninformative."""
    gram = as_gram(matrix, "matrix")
    return 1 - misalignment(encode_labels(y, len(gram), "y"), gram)[0]


def concentration(matrix: ArrayLike) -> Concentration:
    """Describe the off-diagonal entries.

    With a spread near 0 all rows look alike, and a device needs of the order of 1 / spread^2 shots
    to tell them apart. Lower the bandwidth if the mean is near 0, and raise it if near 1.
    """
    gram = as_gram(matrix, "matrix")
    entries = gram[~np.eye(len(gram), dtype=bool)]
    return Concentration(float(entries.mean()), float(entries.std()))


def effective_dimension(matrix: ArrayLike) -> float:
    """Return (Tr K)^2 / Tr K^2: 1 if all rows look the same, and their number if none do."""
    gram = as_gram(matrix, "matrix")
    return float(gram.trace() ** 2 / np.vdot(gram, gram))


def geometric_difference(
    matrix: ArrayLike, classical: ArrayLike, regularization: float = 0.01
) -> float:
    """Return how far a kernel could outdo a classical one on any labels (Huang et al., 2021).

        g = | sqrt(C) (C + regularization)^-1 sqrt(K) |

    in the spectral norm, with both matrices scaled to a mean diagonal of 1. If g is not large, the
    classical kernel learns whatever this one does. A large g proves no advantage.
    """
    grams = as_gram(matrix, "matrix"), as_gram(classical, "classical")
    if grams[0].shape != grams[1].shape:
        raise ValueError(
            f"matrix has shape {grams[0].shape} and classical has {grams[1].shape}. "
            "Evaluate both on the same rows."
        )
    check_eigenproblem(len(grams[0]), "Use a sample of the rows.")
    ours, theirs = (gram / gram.diagonal().mean() for gram in grams)
    values, vectors = np.linalg.eigh(theirs)
    values = np.maximum(values, 0.0)
    vectors *= np.sqrt(values) / (values + as_positive(regularization, "regularization"))
    return float(np.sqrt(np.linalg.eigvalsh(vectors.T @ ours @ vectors)[-1]))


def heralding_probabilities(feature_map: FeatureMap, X: ArrayLike) -> RealArray:
    """Return Pr[p] for each row. A device discards all other runs."""
    return outcome_probabilities(feature_map, checked_map(feature_map).checked_rows(X, "X"))
