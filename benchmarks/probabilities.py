"""For `calls`: one circuit's probabilities, marginals, matrices and overlaps.

Where a peer has no such call, it gets the shortest pipeline on its states or its permanents.
"""

from functools import partial

import exqalibur
import numpy as np
import piquasso
import thewalrus

from qml_adaptive_lo import AdaptiveInterferometer, Noise
from qml_adaptive_lo._numerics import fock

from .distributions import LAB, VISIBILITY, circuits, from_states, perceval_probs
from .sweeps import Case, Sweep, close, haar

PERMANENTS = {
    "exqalibur's Glynn": lambda matrix: exqalibur.permanent_cx(matrix, "glynn"),
    "exqalibur's Ryser": lambda matrix: exqalibur.permanent_cx(matrix, "ryser"),
    "thewalrus": partial(thewalrus.perm, method="bbfg"),
}
MOST_FOR_STATES = 9  # photons; with more, the peers' tables take long to set up


def from_permanents(matrices):
    """Return peers that add up the squared permanents of ``matrices(input)``."""

    def prepare(permanent, x):
        given = [np.ascontiguousarray(matrix) for matrix in matrices(x)]
        return lambda: sum(abs(permanent(matrix)) ** 2 for matrix in given)

    return {name: partial(partial, prepare, permanent) for name, permanent in PERMANENTS.items()}


def from_state(input_state, outcome, build, finish):
    if sum(input_state) > MOST_FOR_STATES:
        return {}
    return from_states(input_state, [outcome], lambda u, p: build(u).unitary(p), finish)


def piquasso_marginal(input_state, modes):
    """Set up Piquasso's distribution of the first few modes. It gets its state for free."""
    simulator = piquasso.PassiveSimulator(d=len(input_state))

    def prepare(unitary):
        instructions = [piquasso.NumberState(input_state), piquasso.Interferometer(unitary)]
        state = simulator.execute(piquasso.Program(instructions=instructions)).state
        return partial(state.get_marginal_fock_probabilities, tuple(range(modes)))

    return prepare


def marginal_of(theirs, counts):
    """Add up a peer's probabilities of the patterns that start with these counts."""
    return sum(chance for run, chance in theirs.items() if tuple(run)[: len(counts)] == counts)


def joint(photons, settings=None):
    (input_state, draw, build), final = circuits(photons), (0, 1) * photons
    if settings is None:
        peers = from_permanents(lambda u: [u[1::2, ::2]])
        return Case(draw, lambda u: build(u).joint_probability((), final), peers)
    noise, peers = Noise(**settings), {"Perceval": partial(perceval_probs, input_state, settings)}
    return Case(
        draw,
        lambda u: build(u).joint_probability((), final, noise),
        peers,
        lambda theirs, ours: close(marginal_of(theirs, final), ours),
    )


def final_pattern(photons, estimate=False):
    """Two detectors share the two photons that the final pattern lacks, in three ways."""
    _, draw, build = circuits(photons, 2)
    final = (0, 1) * (photons - 2) + (0, 0)
    if estimate:
        return Case(draw, lambda u: build(u).estimate_probability(final, 0.05, seed=0), {})

    def matrices(unitary):
        for outcome, factorial in (((2, 0), 2), ((1, 1), 1), ((0, 2), 2)):
            matrix = build(unitary).unitary(outcome)[:, ::2].repeat(outcome + final, axis=0)
            yield matrix * factorial ** (-0.5 / photons)

    return Case(draw, lambda u: build(u).probability(final), from_permanents(matrices))


def marginal(photons, detectors, settings=None, whole=True):
    """Time the distribution of a few detectors, or the chance of one count in each."""
    input_state, noise = (1, 0) * photons, settings and Noise(**settings)
    outcome = (1,) * detectors

    def ours(unitary):
        circuit = AdaptiveInterferometer([unitary, *[None] * detectors], input_state)
        if whole:
            return circuit.outcome_distribution(noise)
        return {outcome: circuit.outcome_probability(outcome, noise)}

    def check(theirs, found):
        close(marginal_of(theirs, outcome), found[outcome])

    if settings:
        peers = {"Perceval": partial(perceval_probs, input_state, settings)}
    else:
        peers = {"Piquasso's marginal": partial(piquasso_marginal, input_state, detectors)}
    if not (whole or settings) and photons <= MOST_FOR_STATES:
        norm = lambda states: {outcome: np.vdot(*states * 2).real}  # noqa: E731
        peers |= from_states(input_state, [outcome], lambda u, _: u, norm)
    return Case(partial(haar, 2 * photons), ours, peers, check)


def one_body(photons, settings=None):
    (input_state, draw, build), noise = circuits(photons, 1), settings and Noise(**settings)
    peers = {}
    if not settings and photons <= MOST_FOR_STATES:
        steps = fock.lowering(modes := 2 * photons - 1, photons - 1)
        parents, factors = steps.indices.reshape(-1, modes), steps.data.real.reshape(-1, modes)

        def matrix(states):
            lowered = factors * states[0][parents]
            rho = lowered.T @ lowered.conj()
            return rho / rho.trace()

        peers = from_state(input_state, (1,), build, matrix)
    return Case(draw, lambda u: build(u).one_body_matrix((1,), noise), peers)


def density(photons, settings=None):
    """One photon is counted, and each of the others is a qubit in two rails."""
    (input_state, draw, build), noise = circuits(photons, 1), settings and Noise(**settings)
    groups, peers = [(2 * i + 1, 2 * i + 2) for i in range(photons - 1)], {}
    if not settings:
        basis = build(draw()).state((1,)).basis
        (kept,) = (basis[:, :-1:2] + basis[:, 1::2] == 1).all(axis=1).nonzero()

        def matrix(states):
            qubits = states[0][kept]
            return np.outer(qubits, qubits.conj() / np.vdot(qubits, qubits))

        peers = from_state(input_state, (1,), build, matrix)
    return Case(draw, lambda u: build(u).density_matrix((1,), groups, noise), peers)


def overlap(photons, outcome):
    input_state, draw, build = circuits(photons, len(outcome))

    def set_up(peer):
        prepare = peer()

        def both(pair):
            first, second = map(prepare, pair)
            return lambda: abs(np.vdot(first(), second())) ** 2

        return both

    if outcome:
        states = from_state(input_state, outcome, build, lambda s: s[0] / np.linalg.norm(s[0]))
        peers = {name: partial(set_up, peer) for name, peer in states.items()}
    else:
        peers = from_permanents(lambda pair: [pair[0][:, ::2].conj().T @ pair[1][:, ::2]])
    return Case(
        lambda: (draw(), draw()),
        lambda pair: build(pair[0]).overlap(outcome, build(pair[1]), outcome),
        peers,
    )


_one_count = partial(marginal, detectors=1, whole=False)
_two_detectors = partial(marginal, detectors=2)
SECTIONS = {
    "probabilities": [
        Sweep("`joint_probability`", range(2, 23), joint),
        Sweep("`joint_probability`, V = 0.92", range(2, 12), partial(joint, settings=VISIBILITY)),
        Sweep("`probability`, two measurements", range(2, 19), final_pattern),
        Sweep("`estimate_probability`", range(2, 13), partial(final_pattern, estimate=True)),
        Sweep("`outcome_probability`", range(2, 17), _one_count),
        Sweep(
            "`outcome_probability`, V, g2 and loss", range(2, 13), partial(_one_count, settings=LAB)
        ),
    ],
    "marginals": [
        Sweep("`outcome_distribution`, two detectors", range(2, 31), _two_detectors),
        Sweep(
            "`outcome_distribution`, two detectors, V, g2 and loss",
            range(2, 11),
            partial(_two_detectors, settings=LAB),
        ),
    ],
    "matrices": [
        Sweep("`one_body_matrix`", range(2, 15), one_body),
        Sweep("`one_body_matrix`, V, g2 and loss", range(2, 13), partial(one_body, settings=LAB)),
        Sweep("`density_matrix`", range(2, 10), density),
        Sweep("`density_matrix`, V = 0.92", range(2, 7), partial(density, settings=VISIBILITY)),
    ],
    "overlaps": [
        Sweep("`overlap`", range(2, 21), partial(overlap, outcome=())),
        Sweep("`overlap` after one count", range(2, 15), partial(overlap, outcome=(1,))),
    ],
}
