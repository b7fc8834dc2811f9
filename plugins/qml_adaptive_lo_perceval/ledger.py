"""The counts that a processor has measured, kept in memory or in an SQLite file."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qml_adaptive_lo.backends import RealArray

_LOCK_SECONDS = 60.0  # how long to wait for another process that is writing to the file

Pair = tuple[str, str]


class Record(NamedTuple):
    """What one circuit gave in one job. The file has a column for each field."""

    device: str  # the platform, its noise and its detectors
    seed: str  # the kernel's, or empty if it has none
    shots: int  # the kernel's
    left_row: str  # the keys of the two branches
    right_row: str
    part: int  # a pair's shots are split between its directions and its draws of the phase noise
    stream: int  # seeds a simulator, and tells a second measurement from a copy of the first
    cap: int  # max_shots_per_call, or 0 if there was none or the job was cut short
    hits: int = 0
    kept: int = 0  # the runs that detected every photon
    runs: float = 0.0


class Ledger:
    """All that one `processor` has measured. A back end shares it with its clones and its pickles.

    Attributes
    ----------
    pending : list
        Remote jobs that were sent, and whose results have not been read. They are not pickled.
    """

    def __init__(self, processor: Any) -> None:
        self.processor = processor
        self.pending: list[Any] = []
        self._unfiled: list[Record] = []

    def add(self, records: Iterable[Record], path: Path | None) -> None:
        """Keep records. They leave memory only once they are safely in the file."""
        self._unfiled += records
        if path is not None:
            filed = list(self._unfiled)
            _query(
                path, f"INSERT INTO counts VALUES ({', '.join('?' * len(Record._fields))})", filed
            )
            del self._unfiled[: len(filed)]

    def read(self, path: Path | None) -> list[Record]:
        """Return every record."""
        return self._unfiled + (read_file(path) if path is not None and path.exists() else [])

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "pending": []}


def read_file(path: Path) -> list[Record]:
    """Return the records of a counts file."""
    return list(map(Record._make, _query(path, "SELECT * FROM counts")))


def pair_of(left: str, right: str) -> Pair:
    """Name a pair of branches, whichever comes first."""
    return (left, right) if left <= right else (right, left)


def by_pair(records: Iterable[Record]) -> dict[Pair, list[Record]]:
    """Sort records by their pair. Two workers that simulate one stream count once."""
    pairs = defaultdict(list)
    for record in dict.fromkeys(records):
        pairs[pair_of(record.left_row, record.right_row)].append(record)
    return pairs


def part_counts(records: Sequence[Record]) -> RealArray:
    """Add up the records of one pair into hits and runs, in an array of shape (2, parts)."""
    parts: dict[tuple[str, int], RealArray] = defaultdict(lambda: np.zeros(2))
    for record in records:
        parts[record.seed, record.part] += record.hits, record.runs
    return np.transpose([parts[key] for key in sorted(parts)])


def _query(path: Path, statement: str, records: Sequence[Record] | None = None) -> list[Any]:
    """Run a statement once, or once for each record, in one transaction."""
    try:
        with closing(sqlite3.connect(path, timeout=_LOCK_SECONDS)) as file, file:
            file.execute(f"CREATE TABLE IF NOT EXISTS counts ({', '.join(Record._fields)})")
            if records is None:
                return file.execute(statement).fetchall()
            return file.executemany(statement, records).fetchall()
    except sqlite3.DatabaseError as error:
        raise ValueError(
            f"counts_file={str(path)!r} cannot be used: {error}. Give a file that this back end "
            "wrote, or a new name in a folder that you can write to."
        ) from error
