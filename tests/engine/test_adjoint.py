"""Reverse mode through square and rectangular matrices, against differences of the reference."""

import numpy as np
import pytest
from helpers import assert_close, kernel_of, rows, small_map

from qml_adaptive_lo import AdaptiveLinearOpticsKernel, ProjectedKernel
from qml_adaptive_lo._engine import plan
from qml_adaptive_lo.backends import NativeBackend
from qml_adaptive_lo.testing import reference

each_route = pytest.mark.parametrize("route", ["states", "permanents"])
each_outcome = pytest.mark.parametrize("outcome", [(), (2,), "all", lambda x: (int(x[0] > 0),)])


def slope(function, step=1e-5):
    return (function(step) - function(-step)) / (2 * step)


def check_gradients(kernel, tables, d_matrix, matrix_of):
    """Compare the derivative along one random direction in each table, and in the weights."""
    rng, feature_map = np.random.default_rng(3), kernel.feature_map
    matrix, pull_back = kernel.vjp(*tables)
    gradients = pull_back(d_matrix)
    assert_close(matrix, matrix_of(feature_map, *tables))
    assert (gradients.y is None) == (len(tables) == 1)
    for index, table in enumerate(tables):
        direction = rng.normal(size=table.shape)

        def moved(step, index=index, direction=direction):
            shifted = [t + step * direction if i == index else t for i, t in enumerate(tables)]
            return np.vdot(d_matrix, matrix_of(feature_map, *shifted))

        assert np.vdot(gradients[index], direction) == pytest.approx(slope(moved), 1e-6, 1e-7)
    weights, direction = feature_map.weight_values, rng.normal(size=len(gradients.weights))

    def turned(step):
        changed = feature_map.with_weights(weights + step * direction)
        return np.vdot(d_matrix, matrix_of(changed, *tables))

    assert gradients.weights @ direction == pytest.approx(slope(turned), 1e-6, 1e-7)


@each_route
@each_outcome
@pytest.mark.parametrize("counts", [(4,), (3, 2), (1, 3), (1,)])
def test_gradients_equal_differences_of_the_reference(route, outcome, counts):
    kernel = kernel_of(small_map(num_modes=4, outcome=outcome), backend=NativeBackend(route))
    tables = [rows(count, seed=seed) for seed, count in enumerate(counts)]
    d_matrix = rows(counts[0], counts[-1], seed=7)  # not symmetric
    check_gradients(kernel, tables, d_matrix, reference.kernel_matrix)


@each_route
@each_outcome
@pytest.mark.parametrize("counts", [(300,), (270, 45)])
@pytest.mark.parametrize("prepared_bytes", [plan.PREPARED_BYTES, 30_000])
def test_gradients_across_tiles_and_loads(monkeypatch, route, outcome, counts, prepared_bytes):
    monkeypatch.setattr(plan, "PREPARED_BYTES", prepared_bytes)
    kernel = kernel_of(small_map(outcome=outcome), backend=NativeBackend(route))
    tables = [rows(count, seed=seed) for seed, count in enumerate(counts)]
    d_matrix = rows(counts[0], counts[-1], seed=7)
    d_matrix[::3] = d_matrix[:, ::3] = 0.0  # rows that the loss ignores
    check_gradients(kernel, tables, d_matrix, lambda f, *data: kernel_of(f).evaluate(*data))


def test_equal_tables_keep_their_own_gradients():
    x, d_matrix = rows(5), rows(5, 5, seed=1)
    one, two = kernel_of().vjp(x)[1](d_matrix), kernel_of().vjp(x, x)[1](d_matrix)
    assert_close(two.x + two.y, one.x)
    assert_close(two.weights, one.weights)


@pytest.mark.parametrize("kind", [AdaptiveLinearOpticsKernel, ProjectedKernel])
def test_the_pull_back_ignores_later_changes_and_can_be_repeated(kind):
    kernel, x, d_matrix = kind(feature_map=small_map()), rows(5), rows(5, 5, seed=1)
    pull_back = kernel.vjp(x)[1]
    first = pull_back(d_matrix)
    x += 1.0
    kernel.feature_map.set_params(bandwidth=0.3)
    assert_close(pull_back(d_matrix).x, first.x)
    assert_close(pull_back(d_matrix).weights, first.weights)


@pytest.mark.parametrize("counts", [(0,), (0, 3), (3, 0)])
def test_empty_tables_have_zero_gradients(counts):
    matrix, pull_back = kernel_of().vjp(*map(rows, counts))
    gradients = pull_back(matrix)
    assert gradients.x.shape == (counts[0], 2) and not gradients.weights.any()


def test_what_has_no_gradient_is_refused_by_name():
    with pytest.raises(ValueError, match=r"shots=10\b.*SPSA"):
        kernel_of(shots=10).vjp(rows(3))
    with pytest.raises(ValueError, match="backend='gurvits'"):
        kernel_of(backend="gurvits").vjp(rows(3))
    with pytest.raises(ValueError, match=r"dL/dK has shape \(2, 3\)"):
        kernel_of().vjp(rows(3))[1](np.ones((2, 3)))
