"""Train QSVC on a photonic kernel, beside the RBF kernel. `make demo` runs this."""

import time

from qiskit_machine_learning.algorithms import QSVC
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
feature_map = AdaptiveLinearOpticsFeatureMap(feature_dimension=X.shape[1])
kernel = AdaptiveLinearOpticsKernel(feature_map=feature_map)

print(f"Breast cancer data: {len(X_train)} rows to train on, {len(X_test)} to test")
print(feature_map.interferometer(X[0]))
print("Warming up. The first run after installing compiles for some seconds.\n")
kernel.evaluate(StandardScaler().fit_transform(X))

print(f"{'Kernel':24}{'Accuracy':>9}{'Time':>10}")
for name, svm in {"Adaptive linear optics": QSVC(quantum_kernel=kernel), "RBF": SVC()}.items():
    start = time.perf_counter()
    accuracy = make_pipeline(StandardScaler(), svm).fit(X_train, y_train).score(X_test, y_test)
    print(f"{name:24}{accuracy:9.3f}{1000 * (time.perf_counter() - start):7.0f} ms")
