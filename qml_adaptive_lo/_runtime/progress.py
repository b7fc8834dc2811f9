"""The progress bar of a long call."""

import sys
import threading
import time
from contextvars import ContextVar
from typing import Any

_DELAY = 2.0  # seconds before a bar appears

quiet = ContextVar("quiet", default=False)  # set while an outer bar counts whole steps


class Progress:
    """A share of `total` that any thread may advance, and that the main thread shows."""

    def __init__(self, label: str, total: float) -> None:
        self._label, self._total, self._done = label, total, 0.0
        self._start = time.monotonic()
        self._bar: Any = None

    def expect(self, amount: float) -> None:
        """Raise the total if this much more work does not fit in what is left of it."""
        self._total = max(self._total, self._done + amount)

    def advance(self, amount: float) -> None:
        """Count finished work."""
        self._done += amount
        if time.monotonic() - self._start < _DELAY:
            return
        if quiet.get() or threading.get_ident() != threading.main_thread().ident:
            return
        fraction = min(1.0, self._done / max(self._total, 1e-12))
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(
                desc=self._label,
                total=1.0,
                initial=fraction,
                leave=False,
                disable=False if "ipykernel" in sys.modules else None,  # None: only in a terminal
                bar_format="{l_bar}{bar}| {remaining} left",
            )
        self._bar.update(fraction - self._bar.n)

    def close(self) -> None:
        """Remove the bar, if it was shown."""
        if self._bar is not None:
            self._bar.close()
