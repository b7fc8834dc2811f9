"""What a processor would be asked for, and what it has measured. Neither function sends a job."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qml_adaptive_lo import AdaptiveLinearOpticsKernel
from qml_adaptive_lo.backends import DrawnSeed, RealArray
from qml_adaptive_lo.feature_maps import FeatureMap

from .backend import PercevalBackend
from .hits import Side, side_of
from .ledger import Record, by_pair, pair_of, part_counts, read_file
from .processor import ProcessorCost, ProcessorRoute


def processor_cost(
    kernel: AdaptiveLinearOpticsKernel, x_vec: ArrayLike, y_vec: ArrayLike | None = None
) -> ProcessorCost:
    """Say what ``kernel.evaluate(x_vec, y_vec)`` would send, leaving out what is measured already.

    It lists the circuits, at about 15 microseconds each.

    Examples
    --------
    >>> import perceval as pcvl
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
    >>> kernel = AdaptiveLinearOpticsKernel(
    ...     feature_map=AdaptiveLinearOpticsFeatureMap(1),
    ...     backend=PercevalBackend(processor=pcvl.SimulatedComputer("SLOS")),
    ...     shots=1000,
    ... )
    >>> cost = processor_cost(kernel, [[0.0], [0.5], [1.0]])
    >>> cost.circuits, cost.shots
    (6, 6000)
    """
    backend = getattr(kernel, "backend", None)
    if not isinstance(backend, PercevalBackend) or backend.processor is None:
        raise ValueError(
            f"kernel must have backend=PercevalBackend(processor=...); got {kernel!r}. For any "
            "other back end, call kernel.cost."
        )
    (route,) = backend.routes(kernel.shots, DrawnSeed(0) if kernel.seed is None else kernel.seed)
    assert isinstance(route, ProcessorRoute)
    return route.price(_sides(kernel.feature_map, x_vec, y_vec))


def read_counts(
    counts_file: str | os.PathLike[str],
    feature_map: FeatureMap,
    x_vec: ArrayLike,
    y_vec: ArrayLike | None = None,
) -> dict[str, Any]:
    """Return the arguments of `kernel_from_counts` for some rows, from a back end's `counts_file`.

    It needs no processor. The first axis of each array lists a pair's directions, its draws of the
    phase noise, and the seeds that it was measured with. A pair that is missing has no runs.
    To keep the seeds of a drifting device apart, give each its own file.

    Parameters
    ----------
    counts_file : path
    feature_map : FeatureMap
        The kernel's, with the weights that it had. It must select one outcome.
    x_vec, y_vec : array of shape (rows, features)
        As for ``kernel.evaluate``.

    Returns
    -------
    dict
        `hits` and `runs`, and for a test matrix `rows` and `columns` too.
    """
    path = Path(counts_file).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"counts_file={str(path)!r} does not exist. Give the back end's.")
    sides = _sides(feature_map, x_vec, y_vec)
    if len({branch.shape.num_remaining for side in sides for _, branch in side}) > 1:
        raise ValueError(
            f"With outcome={feature_map.outcome!r}, these rows keep different numbers of photons, "
            "so some pairs have no circuit. Call kernel.estimate, which reads the same file."
        )
    ours, theirs = ([key for key, _ in side] for side in (sides[0], sides[-1]))
    wanted = {*ours, *theirs}
    records = [r for r in read_file(path) if r.left_row in wanted and r.right_row in wanted]
    _check_one_device(records, path)
    counts = {pair: part_counts(found) for pair, found in by_pair(records).items()}
    depth = max((parts.shape[1] for parts in counts.values()), default=1)

    def table(pairs: list[tuple[str, str]]) -> RealArray:
        hits_and_runs = np.zeros((2, depth, len(pairs)))
        for index, pair in enumerate(pairs):
            if (parts := counts.get(pair_of(*pair))) is not None:
                hits_and_runs[:, : parts.shape[1], index] = parts
        return hits_and_runs

    matrix = table([(a, b) for a in ours for b in theirs]).reshape(2, depth, len(ours), len(theirs))
    if len(sides) == 1:
        return dict(zip(("hits", "runs"), np.triu(matrix), strict=True))
    rows, columns = (tuple(table([(key, key) for key in keys])) for keys in (ours, theirs))
    return {"hits": matrix[0], "runs": matrix[1], "rows": rows, "columns": columns}


def _sides(feature_map: FeatureMap, x_vec: ArrayLike, y_vec: ArrayLike | None) -> list[Side]:
    """Build the branches of both tables, or of one if the second is the first again."""
    if feature_map.outcome == "all":
        raise ValueError('A processor measures one outcome a row; got outcome="all". Select one.')
    tables = {"x_vec": feature_map.checked_rows(x_vec, "x_vec")}
    if y_vec is not None:
        y = feature_map.checked_rows(y_vec, "y_vec")
        tables |= {} if np.array_equal(tables["x_vec"], y) else {"y_vec": y}
    return [side_of(feature_map.branches(rows, name)) for name, rows in tables.items()]


def _check_one_device(records: list[Record], path: Path) -> None:
    if len(devices := sorted({record.device for record in records})) > 1:
        raise ValueError(
            f"counts_file={str(path)!r} holds counts for these rows from several devices: "
            f"{devices}. Give each device a file of its own, or call kernel.estimate."
        )
