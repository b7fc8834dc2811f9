"""Adaptive-linear-optics kernels for Qiskit Machine Learning and scikit-learn.

The names are listed in ``__init__.pyi``. They load on first use, so the optics can be used without
importing Qiskit or scikit-learn.
"""

from lazy_loader import attach_stub

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
