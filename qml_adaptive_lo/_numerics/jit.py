"""The one way in which this package compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Only Python and compiled code call these functions, so compiling a C entry point would be wasted.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: F, **options: Any) -> F:
    """Compile on first use, release the GIL, and keep the machine code for later processes."""
    try:
        return numba.njit(function, cache=True, **_OPTIONS, **options)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return numba.njit(function, **_OPTIONS, **options)


def in_place(function: F) -> F:
    """Like `compiled`, for a function that allocates no array, and so counts no references."""
    return compiled(function, _nrt=False)


def inner(function: F) -> F:
    """Compile a function that only `in_place` code calls, and merge it into its callers."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)
