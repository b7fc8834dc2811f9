"""Import Strawberry Fields on a current stack, and leave no trace of how."""

import importlib
import sys
import threading
import warnings
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from qml_adaptive_lo.backends import BackendNotInstalledError, BrokenBackendError

# Held while Strawberry Fields is imported or runs, since both touch state that threads share.
LOCK = threading.RLock()

_REMEDY = (
    'It is an optional extra: run pip install ".[strawberryfields]" in the project\'s folder, or '
    "pip install strawberryfields==0.23.0 anywhere. If you use Jupyter, then run pip install "
    "--force-reinstall --no-deps lark, whose files that install overwrites."
)


@cache
def import_strawberryfields() -> Any:
    """Return the `strawberryfields` module, which a plain import statement fails to load.

    It needs ``pkg_resources.resource_filename`` and ``scipy.integrate.simps``, which current
    setuptools and SciPy lack. Both are lent for the length of the import, and then taken back.
    The first call takes a few seconds. After it, plain import statements work too.

    Raises
    ------
    BackendNotInstalledError, BrokenBackendError
        If Strawberry Fields is missing, or fails to import.

    Examples
    --------
    >>> sf = import_strawberryfields()
    >>> sf.Program(3).num_subsystems
    3
    """
    from scipy import integrate

    resources = ModuleType("pkg_resources")
    vars(resources)["resource_filename"] = _resource_filename
    loans: list[tuple[dict[str, Any], str, Any]] = [
        (sys.modules, "pkg_resources", resources),
        (vars(integrate), "simps", lambda y, x: integrate.simpson(y, x=x)),
    ]
    with LOCK, ExitStack() as stack:
        for namespace, name, value in loans:
            if namespace.get(name) is None:
                namespace[name] = value
                stack.callback(namespace.pop, name, None)
        # Its parser, lark, warns of deprecations, and it reformats everybody's warnings.
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback(setattr, warnings, "formatwarning", warnings.formatwarning)
        try:
            return importlib.import_module("strawberryfields")
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and error.name == "strawberryfields":
                raise BackendNotInstalledError(
                    f"Strawberry Fields is not installed. {_REMEDY}"
                ) from error
            raise BrokenBackendError(
                f"Strawberry Fields is installed, but importing it failed with {error!r}. {_REMEDY}"
            ) from error


def _resource_filename(package: str, resource: str) -> str:
    return str(Path(sys.modules[package].__path__[0], resource))
