"""The Perceval back end's time for a training matrix, under each kind of noise."""

from functools import partial

from perceval import NoiseModel, Processor

from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel
from qml_adaptive_lo_perceval import PercevalBackend

from .timing import best_time, duration, figure, fresh_rows, print_table

ROWS = 40
SHOTS = 1000
ALL_THREE = NoiseModel(indistinguishability=0.92, transmittance=0.5, g2=0.02)
SAMPLER = partial(Processor, "CliffordClifford2017", noise=ALL_THREE)
DEVICES = [
    ("None", PercevalBackend(), None),
    ("Transmittance 0.5", PercevalBackend(NoiseModel(transmittance=0.5)), None),
    ("Indistinguishability 0.92", PercevalBackend(NoiseModel(indistinguishability=0.92)), None),
    ("g2 0.02", PercevalBackend(NoiseModel(g2=0.02)), None),
    ("Threshold detectors", PercevalBackend(detectors="threshold"), None),
    ("Transmittance, indistinguishability and g2", PercevalBackend(ALL_THREE), None),
    ("All three", PercevalBackend(ALL_THREE), SHOTS),
    ("All three, threshold detectors", PercevalBackend(ALL_THREE, "threshold"), None),
    ("All three, sampled from a local processor", PercevalBackend(processor=SAMPLER), SHOTS),
]


def measure(label, backend, shots):
    """Return one row of the table."""
    feature_map = AdaptiveLinearOpticsFeatureMap(4, num_modes=6, num_photons=3, outcome=(1,))
    kernel = AdaptiveLinearOpticsKernel(feature_map=feature_map, backend=backend, shots=shots)
    kernel.evaluate(fresh_rows(2))  # compile and set up
    seconds, result = best_time(lambda: kernel.estimate(fresh_rows(ROWS)), repeats=2)
    runs = result.runs / (shots or 1) / (ROWS * (ROWS + 1) / 2)
    return label, shots or "exact", duration(seconds), figure(runs) if runs else "n/a"


def main():
    print(f"{ROWS} rows, 3 photons in 6 modes, outcome (1,)")
    header = ["Noise", "Shots", "Time", "Runs for each shot kept"]
    print_table(header, (measure(*device) for device in DEVICES))


if __name__ == "__main__":
    main()
