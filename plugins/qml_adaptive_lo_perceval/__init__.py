"""The Perceval back end: the kernel as an ideal or an imperfect device would measure it."""

try:
    import perceval  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "perceval":
        raise
    raise ModuleNotFoundError(
        'Perceval is an optional extra. Run pip install ".[perceval]" in the project\'s folder.',
        name="perceval",
    ) from error

from .backend import PercevalBackend
from .export import to_perceval
from .interrupts import restore_ctrl_c

__all__ = ["PercevalBackend", "to_perceval"]

restore_ctrl_c()
