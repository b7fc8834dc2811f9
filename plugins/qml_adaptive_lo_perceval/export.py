"""Export of a branch to Perceval."""

from collections.abc import Sequence

import perceval as pcvl

from qml_adaptive_lo import AdaptiveInterferometer

from .fock import check_size


def to_perceval(interferometer: AdaptiveInterferometer, outcome: Sequence[int]) -> pcvl.Experiment:
    """Return the branch U^p (Eq. 13) as a Perceval experiment that heralds the outcome p.

    The modes keep their numbers. Simulating it gives Pr[p] as ``"global_perf"``, and the
    distribution on the unmeasured modes given p as ``"results"``. The export itself costs one
    m x m product for each stage.

    Parameters
    ----------
    interferometer : AdaptiveInterferometer
    outcome : sequence of k photon counts
        In order of measurement.

    Returns
    -------
    perceval.Experiment
        It holds the m x m unitary, the input state, and a filter that keeps runs with no loss.

    Examples
    --------
    >>> from qml_adaptive_lo import beam_splitter
    >>> circuit = AdaptiveInterferometer([beam_splitter(), None], input_state=(1, 1))
    >>> result = pcvl.Processor("SLOS", to_perceval(circuit, (0,))).probs()
    >>> round(result["global_perf"], 12), round(result["results"][pcvl.FockState([2])], 12)
    (0.5, 1.0)
    """
    if not isinstance(interferometer, AdaptiveInterferometer):
        raise ValueError(
            f"interferometer must be an AdaptiveInterferometer; got {interferometer!r}. "
            "For a feature map, pass feature_map.interferometer(x)."
        )
    shape = interferometer.branch(outcome).shape
    check_size(shape.input_state)
    experiment = pcvl.Experiment(pcvl.Unitary(interferometer.unitary(shape.outcome)))
    for mode, count in zip(interferometer.measured_modes, shape.outcome, strict=True):
        experiment.add_herald(mode, count, location=pcvl.PortLocation.OUTPUT)
    experiment.with_input(pcvl.FockState(shape.input_state))
    experiment.min_detected_photons_filter(shape.num_remaining)  # heralded photons are not counted
    return experiment
