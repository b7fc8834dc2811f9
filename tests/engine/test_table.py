"""Every way of asking for a quantity goes through one table, and so gets one answer."""

import pickle

import numpy as np
import pytest
import torch
from devices import DEVICES
from helpers import assert_close, preferring

from qml_adaptive_lo import (
    AdaptiveInterferometer,
    AdaptiveLinearOpticsFeatures,
    CustomFeatureMap,
    Noise,
    RareOutcomeError,
    beam_splitter,
    settings,
)
from qml_adaptive_lo._engine.marginals import OneByOne, SharedQuadrature, SummedRuns
from qml_adaptive_lo._engine.observables.matrices import Hermitian
from qml_adaptive_lo.backends import Method, NativeBackend, Values, Work, get_backend
from qml_adaptive_lo.testing import noisy_reference, random_circuit
from qml_adaptive_lo_torch import TorchLayer

GROUPS = [(1, 2)]
X = np.array([[0.3]])


def mixed(x):
    return random_circuit((1, 1, 1, 0), (0,), 0, x)


def dip(x):
    """One count in mode 0 is impossible."""
    return AdaptiveInterferometer([beam_splitter(num_modes=3), beam_splitter(x[0])], (1, 1, 0))


def refilled(x):
    stages = [beam_splitter(x[0], 0.2, num_modes=3), mixed(x).stage((1,))]
    return AdaptiveInterferometer(stages, (1, 1, 0), [0], [lambda counts: counts[0]])


def flat(matrix):
    return Hermitian(0, len(matrix)).features(matrix[None])[0]


def joint(circuit, outcome, noise):
    finals = circuit.branch(outcome).shape.basis()
    return [circuit.joint_probability(outcome, final, noise) for final in finals]


ON_THE_CIRCUIT = {
    "one_body": lambda circuit, p, noise: flat(circuit.one_body_matrix(p, noise)),
    "density_matrix": lambda circuit, p, noise: flat(circuit.density_matrix(p, GROUPS, noise)),
    "amplitudes": lambda circuit, p, _: circuit.state(p).amplitudes,
    "joint": joint,
}
CASES = {
    "ideal": (mixed, (1,), None),
    "noisy": (mixed, (1,), DEVICES["everything"](4, 1, 3)),
    "lossy": (mixed, (1,), Noise(transmittance=0.1)),
    "refilled": (refilled, (1,), Noise(indistinguishability=0.9)),
    "only extra photons are left": (dip, (2,), Noise(g2=0.05)),
    "no photon is left": (dip, (2,), None),
    "impossible": (dip, (1,), None),
    "past the limits": (mixed, (1,), None),
}
# A state is only defined with no noise, and a map takes its `keep` from the ideal circuit.
PAIRS = [
    (observable, case)
    for observable in ON_THE_CIRCUIT
    for case, (_, outcome, noise) in CASES.items()
    if not (observable == "amplitudes" and noise)
    and not (observable == "density_matrix" and outcome == (2,))
]


def answer(call):
    try:
        return np.asarray(call())
    except ValueError as error:
        return type(error)


@pytest.mark.parametrize(("observable", "case"), PAIRS)
def test_a_circuit_a_transformer_and_a_layer_agree(observable, case):
    build, outcome, noise = CASES[case]
    keep = GROUPS if observable == "density_matrix" else None
    feature_map = CustomFeatureMap(build, 1, outcome=outcome, keep=keep)
    features = AdaptiveLinearOpticsFeatures(feature_map, observable, noise=noise)
    calls = [
        lambda: ON_THE_CIRCUIT[observable](build(X[0]), outcome, noise),
        lambda: features.fit_transform(X)[0],
        lambda: TorchLayer(feature_map, observable, noise=noise)(torch.tensor(X)).detach()[0],
    ]
    with settings(max_seconds=1e-9 if case == "past the limits" else None):
        first, *others = map(answer, calls)
    for other in others:
        if isinstance(first, type) or isinstance(other, type):
            assert other is first
        else:
            assert_close(other, first)


class Uniform(Method):
    """A wrong method, so that its use shows."""

    quantity = "patterns"

    def __init__(self, rounding=0.0):
        self.rounding = rounding

    def cost(self, shape, rows):
        return Work(0.0, 0.0)

    def values(self, branches):
        return Values(np.ones((len(branches), branches.shape.dimension)), self.rounding)


def test_an_outside_method_serves_until_it_loses_its_digits_or_a_gradient_is_wanted():
    def features(*methods):
        backend, feature_map = (
            NativeBackend(extra_methods=methods),
            CustomFeatureMap(mixed, 1, outcome=(1,)),
        )
        return AdaptiveLinearOpticsFeatures(feature_map, backend=backend).fit(X)

    assert_close(features(Uniform()).transform(X), 1 / 6)
    assert_close(features(Uniform(rounding=1.0)).transform(X), features().transform(X))
    assert_close(features(Uniform()).vjp(X)[0], features().transform(X))
    with pytest.raises(ValueError, match="extra_methods must be a list of Method"):
        features(Uniform)


class Tenth(Method):
    """Another wrong one."""

    quantity = "probability"

    def cost(self, shape, rows):
        return Work(0.0, 0.0)

    def values(self, branches):
        return Values(np.full(len(branches), 0.1))


def test_a_circuit_uses_the_methods_and_the_routes_of_its_back_end():
    circuit = mixed(X[0])
    bound = pickle.loads(pickle.dumps(dip(X[0]).with_backend(NativeBackend(route="states"))))
    with pytest.raises(RareOutcomeError, match='"states" route'):
        bound.overlap((1,), bound, (1,))
    other = circuit.with_backend(NativeBackend(extra_methods=[Tenth()]))
    assert other.outcome_probability((1,)) == other.probability((1, 1, 0)) == 0.1
    with preferring(OneByOne):
        assert set(other.outcome_distribution().values()) == {0.1}
    assert_close(sum(circuit.outcome_distribution().values()), 1)  # the original is unchanged
    assert_close(other.state((1,)).amplitudes, circuit.state((1,)).amplitudes)
    walrus = circuit.with_backend(get_backend("thewalrus"))
    assert_close(
        walrus.overlap((1,), mixed([1.0]), (1,)), circuit.overlap((1,), mixed([1.0]), (1,))
    )
    for wrong in ("native", NativeBackend):
        with pytest.raises(ValueError, match="must be a Backend instance"):
            circuit.with_backend(wrong)


@pytest.mark.parametrize("device", [None, "clicks", "everything"])
@pytest.mark.parametrize("method", [OneByOne, SummedRuns, SharedQuadrature])
def test_every_method_for_many_outcomes_equals_the_fock_sum(method, device):
    circuit = random_circuit((1, 0, 1, 0), (3, 0), 0, [0.3])
    noise = DEVICES[device](4, 2, 2) if device else Noise()
    with preferring(method):
        found, final = circuit.outcome_distribution(noise), circuit.probability((1, 0), noise)
    chances = [noisy_reference.joint_probability(circuit, p, None, noise) for p in found]
    joints = [noisy_reference.joint_probability(circuit, p, (1, 0), noise) for p in found]
    assert_close([*found.values(), 1, final], [*chances, sum(chances), sum(joints)])
