"""Every public call that computes keeps to the memory that its own refusal asks for."""

import inspect
import sys
import tracemalloc
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
from helpers import rows
from scipy.stats import unitary_group

import qml_adaptive_lo as q
from qml_adaptive_lo import diagnostics
from qml_adaptive_lo._runtime import recycling
from qml_adaptive_lo._runtime.memo import Memo

Map = partial(q.AdaptiveLinearOpticsFeatureMap, 2)
LAB = q.Noise(indistinguishability=0.92, g2=0.02, transmittance=0.5)
LOSS = q.Noise(indistinguishability=0.92, transmittance=0.5)
DARK = q.Noise(dark_counts=0.3)
SLACK = 1e6  # bytes of Python's own objects and of one tile, which no estimate counts
WORKSPACE = 1e7  # bytes that an estimate may set aside for a block, however few the rows
KEPT_CACHES = ("tasks", "backends.base")  # the libraries and entry points, slow to find again
CASES = {}  # from a public name and a variant to a function that prepares the call

# These describe one circuit, or are steps of the calls that are measured.
SMALL = {
    "": "available_backends settings",
    "AdaptiveInterferometer.": """branch columns draw overlap_circuit resolved_stage resolved_stages
        stage unitary unmeasured_modes with_backend""",
    "FeatureMap.": """branches calibrate checked_rows draw interferometer noise_in_force outcomes
        overlap_circuit shapes split_noise standardized vjp with_weights work""",
    "Kernel.": "assign_training_parameters cost",
    "ProjectedKernel.": "assign_training_parameters",
    "Features.": "fit",
    "GaussianProcessKernel.": "diag is_stationary",
    "TorchKernel.": "extra_repr to_feature_map to_kernel",
    "TorchLayer.": "extra_repr to_feature_map",
}


def case(name, variant=""):
    def register(prepare):
        CASES[name, variant] = prepare

    return register


def qubits(count, first=1):
    return [(first + 2 * i, first + 2 * i + 1) for i in range(count)]


def circuit(photons, modes, measured=1, injected=None, state=None):
    width = modes if injected else modes - measured
    first, *later = (unitary_group.rvs(size, random_state=size) for size in (modes, width))
    last = lambda counts: np.roll(later[0], counts[-1], axis=0)  # noqa: E731
    stages = [first, *[None] * (measured - 1), last]
    state = state or (1,) * photons + (0,) * (modes - photons)
    return q.AdaptiveInterferometer(stages, state, injected=injected)


def on_circuit(method, variant, sizes, *arguments, **options):
    prepare = lambda: partial(getattr(circuit(*sizes), method), *arguments, **options)  # noqa: E731
    case(f"AdaptiveInterferometer.{method}", variant)(prepare)


SUPERPOSED = {(1,) * 6 + (0,) * 9: 0.6, (0,) * 9 + (1,) * 6: 0.8j}
on_circuit("state", "", (8, 16), (1,))
on_circuit("state", "injection", (7, 14, 1, [1]), (1,))
on_circuit("state", "superposed", (6, 15, 1, None, SUPERPOSED), (0,))
on_circuit("one_body_matrix", "", (12, 300), (1,))
on_circuit("one_body_matrix", "noisy", (6, 150), (1,), LAB)
on_circuit("density_matrix", "", (9, 17), (1,), qubits(8))
on_circuit("density_matrix", "traced", (8, 18), (1,), qubits(3))
on_circuit("density_matrix", "noisy", (5, 9), (1,), qubits(4), LOSS)
on_circuit("outcome_probability", "", (150, 300, 2), (1, 1))
on_circuit("outcome_probability", "noisy", (40, 80, 2), (1, 1), LAB)
on_circuit("outcome_distribution", "", (6, 14, 3))
on_circuit("outcome_distribution", "few", (20, 40, 2))
on_circuit("outcome_distribution", "noisy", (4, 8, 2), LAB)
on_circuit("joint_probability", "", (18, 36), (1,), (1,) * 17 + (0,) * 18)
on_circuit("joint_probability", "noisy", (8, 16), (1,), (1,) * 6 + (0,) * 9, LAB)
on_circuit("probability", "", (7, 14, 3), (1, 1) + (0,) * 9)
on_circuit("probability", "noisy", (5, 10, 3), (1,) + (0,) * 6, LOSS)
on_circuit("estimate_probability", "", (12, 24), (1,) * 11 + (0,) * 12, epsilon=1e-3, seed=0)
on_circuit("distribution", "", (7, 14))
on_circuit("distribution", "noisy", (4, 14), LAB)
on_circuit("distribution", "dark", (2, 11), q.Noise(dark_counts=0.01))
on_circuit("distribution", "unbunched", (7, 18), keep="unbunched")
on_circuit("distribution", "groups", (9, 19), keep=qubits(9))
on_circuit("distribution", "rule", (5, 14), keep=lambda final: final[0] == 1)
on_circuit("distribution", "injection", (5, 12, 1, [1]), LOSS)
on_circuit("distribution", "superposed", (6, 15, 1, None, SUPERPOSED))
on_circuit("sample", "", (8, 40), 5000, 0)
on_circuit("sample", "table", (3, 6), 200_000, 0)
on_circuit("sample", "noisy", (8, 24), 5000, 0, LAB, 2)
on_circuit("sample", "dark", (2, 40), 5000, 0, DARK)
on_circuit("sample", "unbunched", (6, 36), 5000, 0, keep="unbunched")
on_circuit("sample", "injection", (6, 24, 1, [lambda counts: counts[-1]]), 5000, 0)


@case("AdaptiveInterferometer.overlap")
def _():
    return partial((one := circuit(16, 32)).overlap, (1,), one, (1,))


def pulled(vjp, *tables):
    values, pull_back = vjp(*tables)
    pull_back(values)


def kernel(options=None, **map_options):
    return q.AdaptiveLinearOpticsKernel(feature_map=Map(**map_options), seed=0, **options or {})


def projected(options=None, **map_options):
    return q.ProjectedKernel(feature_map=Map(**map_options), seed=0, **options or {})


def on_kernel(make, methods, variant, counts, options=None, **map_options):
    def prepare(method):
        call = getattr(make(options, **map_options), method)
        tables = [rows(count, seed=count) for count in counts]
        if method == "differentiate":
            return partial(call, *tables, lambda matrix: (matrix.sum(), matrix))
        return partial(pulled, call, *tables) if method == "vjp" else partial(call, *tables)

    for method in methods.split():
        name = "Kernel" if make is kernel else "ProjectedKernel"
        case(f"{name}.{method}", variant)(partial(prepare, method))


QUBITS = {"num_modes": 7, "keep": qubits(3)}
on_kernel(kernel, "evaluate estimate vjp differentiate", "", [1000])
on_kernel(kernel, "evaluate vjp", "tall", [8000, 10])
on_kernel(kernel, "evaluate vjp", "photons", [100], num_photons=8)
on_kernel(kernel, "evaluate vjp", "all", [300], outcome="all")
on_kernel(kernel, "evaluate vjp", "keep", [300], num_photons=6, keep="unbunched")
on_kernel(kernel, "evaluate vjp", "injection", [500], injected=[1])
on_kernel(kernel, "evaluate vjp", "noisy", [100], {"noise": LOSS})
on_kernel(kernel, "estimate", "shots", [400], {"shots": 1000})
on_kernel(kernel, "estimate", "shots between", [600, 500], {"shots": 1000})
on_kernel(kernel, "estimate", "noisy shots", [400, 100], {"shots": 10**6, "noise": LOSS})
on_kernel(projected, "evaluate vjp differentiate", "", [1000])
on_kernel(projected, "evaluate vjp", "fidelity", [150], {"metric": "fidelity"})
on_kernel(projected, "evaluate", "shots", [400], {"shots": 100})
on_kernel(projected, "evaluate", "fidelity shots", [150], {"shots": 100, "metric": "fidelity"})
on_kernel(projected, "evaluate vjp", "qubits", [500], {"observable": "density_matrix"}, **QUBITS)


def transformer(observable, options=None, **map_options):
    features = q.AdaptiveLinearOpticsFeatures(Map(**map_options), observable, **options or {})
    return features.fit(rows(1))


def on_features(observable, variant, count, options=None, **map_options):
    model = partial(transformer, observable, options, **map_options)
    variant = f"{observable} {variant}".strip()
    case("Features.transform", variant)(lambda: partial(model().transform, rows(count)))
    if "shots" not in (options or {}):
        case("Features.vjp", variant)(lambda: partial(pulled, model().vjp, rows(count)))


for observable in ["probabilities", "photon_numbers", "one_body", "joint", "amplitudes"]:
    on_features(observable, "", 3000)
for observable in ["probabilities", "photon_numbers", "one_body", "joint"]:
    on_features(observable, "noisy", 500, {"noise": LOSS})
    on_features(observable, "shots", 1000, {"shots": 100, "seed": 0})
on_features("probabilities", "photons", 20, num_photons=8)
on_features("probabilities", "keep", 100, num_photons=7, keep="unbunched")
on_features("probabilities", "injection", 500, injected=[1], outcome="all")
on_features("one_body", "photons", 50, num_photons=20)
on_features("density_matrix", "", 2000, **QUBITS)
on_features("density_matrix", "noisy", 30, {"noise": LOSS}, **QUBITS)
on_features("density_matrix", "shots", 500, {"shots": 100, "seed": 0}, **QUBITS)
case("Features.get_feature_names_out")(
    lambda: transformer("probabilities", num_photons=6, num_modes=15).get_feature_names_out
)


def labelled(count):
    return (x := rows(count)), (x[:, 0] * x[:, 1] > 0).astype(int)


def classifier(count):
    return partial(q.AdaptiveLinearOpticsClassifier(max_iter=2).fit, *labelled(count))


def network(method, count):
    model = q.AdaptiveLinearOpticsNetwork(Map(), 3)
    return partial(getattr(model, method), rows(count), np.ones(model.num_weights))


def gram(count, seed=0):
    x = rows(count, 5, seed)
    return np.exp(x @ x.T - np.add.outer(*[np.vecdot(x, x)] * 2) / 2)


def counts(*shape):
    return np.random.default_rng(0).integers(50, 100, shape)


def loss(kind, method):
    own = kernel()
    return partial(getattr(kind(batch_size=400), method), own.parameter_values, own, *labelled(400))


Nystroem = partial(q.AdaptiveLinearOpticsNystroem, n_components=300)
case("Classifier.fit")(lambda: classifier(2000))
for method in ["predict", "predict_proba", "bin_probabilities"]:
    case(f"Classifier.{method}")(lambda m=method: partial(getattr(classifier(20)(), m), rows(5000)))
case("Classifier.score")(lambda: partial(classifier(20)().score, *labelled(5000)))
case("Network.forward")(partial(network, "forward", 5000))
case("Network.backward")(partial(network, "backward", 2000))
case("Nystroem.fit")(lambda: partial(Nystroem(kernel()).fit, rows(1000)))
case("Nystroem.transform")(lambda: partial(Nystroem(kernel()).fit(rows(300)).transform, rows(3000)))
for gradient in [False, True]:
    case("GaussianProcessKernel.__call__", "gradient" * gradient)(
        lambda g=gradient: partial(q.GaussianProcessKernel(kernel()), rows(700), eval_gradient=g)
    )
for kind in [q.AlignmentLoss, q.ClassLikelihoodLoss, q.MarginalLikelihoodLoss, q.SVMLoss]:
    for method in ["evaluate", "value_and_gradient"]:
        case(f"{kind.__name__}.{method}")(partial(loss, kind, method))
case("train_kernel")(
    lambda: partial(q.train_kernel, kernel(), *labelled(400), optimizer=q.GradientOptimizer(2))
)
case("diagnose")(lambda: partial(q.diagnose, kernel(), *labelled(300)))
case("alignment")(lambda: partial(diagnostics.alignment, gram(600), labelled(600)[1]))
case("closest_rbf")(lambda: partial(diagnostics.closest_rbf, gram(300), rows(300)))
for name in ["concentration", "effective_dimension"]:
    case(name)(lambda name=name: partial(getattr(diagnostics, name), gram(600)))
for name in ["geometric_difference", "favored_labels"]:
    case(name)(lambda name=name: partial(getattr(diagnostics, name), gram(400), gram(400, 1)))
case("heralding_probabilities")(
    lambda: partial(diagnostics.heralding_probabilities, Map(), rows(5000))
)
case("kernel_from_counts")(lambda: partial(q.kernel_from_counts, counts(500, 500), 1000))
case("features_from_counts")(
    lambda: partial(q.features_from_counts, counts(2000, 84), transformer("probabilities"))
)
case("features_from_counts", "tomography")(
    lambda: partial(q.features_from_counts, counts(2000, 15, 7), transformer("one_body"))
)
case("projected_kernel_from_counts")(
    lambda: partial(q.projected_kernel_from_counts, counts(100, 15, 7), projected())
)
case("tomography_settings")(lambda: partial(q.tomography_settings, projected(num_modes=50)))
case("mesh")(lambda: partial(q.mesh, np.ones(1600), 40))
for gate in [q.beam_splitter, q.mzi, q.phase_shifter]:
    case(gate.__name__)(lambda gate=gate: partial(gate, 1.0, num_modes=600))


def stepped(name, count):
    torch = pytest.importorskip("torch")
    import qml_adaptive_lo_torch

    module = getattr(qml_adaptive_lo_torch, name)(kernel() if name == "TorchKernel" else Map())
    return lambda: module(torch.tensor(rows(count), requires_grad=True)).sum().backward()


case("TorchKernel.forward")(partial(stepped, "TorchKernel", 800))
case("TorchLayer.forward")(partial(stepped, "TorchLayer", 3000))


def traced_peak(call):
    """Empty every cache, so that the call allocates all that it needs, and return its peak."""
    for name, module in list(sys.modules.items()):
        if name.startswith("qml_adaptive_lo.") and not name.endswith(KEPT_CACHES):
            for value in vars(module).values():
                if isinstance(value, Memo):
                    value.clear()
                elif hasattr(value, "cache_info"):
                    value.cache_clear()
    recycling._spare.clear()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::qml_adaptive_lo.UninformativeKernelWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("key", CASES, ids=lambda key: " ".join(key).strip())
def test_a_calls_peak_of_memory_is_near_its_estimate(key, monkeypatch):
    """Under a limit just below its peak, a call is refused, or finds a way with less memory."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that the peak does not depend on timing
    call = CASES[key]()
    call()  # compiles
    peak = traced_peak(call)
    limit = max(1.0, 0.95 * peak - SLACK)
    try:
        with q.settings(max_bytes=limit, max_seconds=1):  # a leaner way may be far slower
            call()  # and has its own code to compile
            assert traced_peak(call) <= limit + SLACK
    except q.TooLargeError as error:
        assert error.num_bytes < 4 * peak + WORKSPACE


def public_calls():
    """Yield the name of every public function and method, without the classes' common prefix."""
    modules = [q, diagnostics]
    if find_spec("torch"):
        modules.append(import_module("qml_adaptive_lo_torch"))
    for module in modules:
        for name in module.__all__:
            if inspect.isfunction(value := getattr(module, name)):
                yield name
            elif name not in ("CircuitBuilder", "CustomFeatureMap", "Noise"):  # descriptions
                for method, function in inspect.getmembers(value, inspect.isfunction):
                    own = function.__module__.startswith("qml_adaptive_lo")
                    if own and not method.startswith("_") and not method.endswith("et_params"):
                        yield f"{name.removeprefix('AdaptiveLinearOptics')}.{method}"


@pytest.mark.slow
def test_every_public_call_is_measured_or_known_to_be_small():
    small = {owner + name for owner, names in SMALL.items() for name in names.split()}
    assert set(public_calls()) - {name for name, _ in CASES} - small == set()


def every_qubit(count):
    return {"num_photons": count + 1, "keep": qubits(count)}


DENSITY, FIDELITY = {"observable": "density_matrix"}, {"metric": "fidelity"}
ABSURD = {
    "a Gaussian of 16 qubits": lambda: projected(DENSITY, **every_qubit(16)).evaluate(rows(3)),
    "a Gaussian of 600 qubits": lambda: projected(DENSITY, **every_qubit(600)).evaluate(rows(3)),
    "a fidelity of 600": lambda: projected(DENSITY | FIDELITY, **every_qubit(600)).vjp(rows(3)),
    "settings for 16 qubits": lambda: q.tomography_settings(projected(DENSITY, **every_qubit(16))),
    "names for 15 qubits": lambda: transformer(
        "density_matrix", **every_qubit(15)
    ).get_feature_names_out(),
    "a state after 500 bins": lambda: q.AdaptiveInterferometer(
        [q.beam_splitter()] * 501, (1, 1), [0] * 500, [1] * 500
    ).state((1,) * 500),
    "keep at 100 photons": lambda: kernel(num_photons=100, keep="unbunched").evaluate(rows(3)),
    "10**320 samples": lambda: circuit(3, 6).sample(10**320),
    "10,000 noisy photons": lambda: circuit(0, 3, state=(5000, 5000, 0)).probability((9, 9), LAB),
    "a distribution of 200 photons": lambda: circuit(200, 200).distribution(LAB),
}


@pytest.mark.parametrize("name", ABSURD)
def test_absurd_work_is_refused_briefly_and_before_allocating(name):
    def refused():
        with pytest.raises(q.TooLargeError) as refusal:
            ABSURD[name]()
        assert len(message := str(refusal.value)) < 500
        assert "e+150" not in message and "gurvits" not in message  # which cannot run these

    assert traced_peak(refused) < 5e7
