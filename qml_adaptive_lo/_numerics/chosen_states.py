"""The amplitudes of some chosen patterns, and their adjoint, without the rest of the Fock space.

Write a pattern as the sorted list s of the modes by which its l photons leave, their *exits*.
Expanding a permanent along its last column gives

    Per U[s, first l photons] = sum_j U[s_j, l] Per U[s without s_j, first l - 1 photons]

So the patterns that are wanted need only the patterns that they contain. Those form a graph with a
level for each number of photons, in which a node of level l has l parents. For unbunched patterns
the nodes are the subsets of the modes.

The table of permanents is a lane matrix, so `WIDTH` branches are built at once. Where that would
waste memory, the same code runs on a complex matrix, for one branch at a time.
"""

import math
from typing import Any

import numpy as np

from .._runtime.tasks import checkpoint
from .._types import ComplexArray, IntArray, RealArray
from .fock import root_factorials
from .jit import in_place
from .lanes import WIDTH, add, constant, load, multiply_add, store
from .states import final_entries, packed_with_table, read_slopes, unpacked_slopes, write_amplitudes

_MOST_LANE_BYTES = 2**28


def in_lanes(nodes: float, count: int) -> bool:
    """Say whether `count` branches of a graph this large are built side by side."""
    return count > 1 and 32 * WIDTH * nodes <= _MOST_LANE_BYTES


class ChosenStates:
    """Builds ``Per U[s, t] / sqrt(s! scale)`` for each row s of a table of `patterns`.

    The patterns all hold the same number of photons, and have a count for every row of U.
    """

    def __init__(self, patterns: IntArray, scale: float) -> None:
        count, modes = patterns.shape
        exits = np.tile(np.arange(modes, dtype=np.int16), count).repeat(patterns.ravel())
        levels, parents = [exits.reshape(count, -1)], []
        while levels[-1].shape[1]:
            checkpoint()
            smaller, places = _with_one_removed(levels[-1], modes)
            levels.append(smaller)
            parents.append(places)
        starts = np.cumsum([0, *map(len, levels[::-1])])
        numbered = [(p + starts[level]).astype(np.uint32) for level, p in enumerate(parents[::-1])]
        edges = np.concatenate([np.zeros(0, np.uint32), *numbered], axis=None)
        rows = np.concatenate(levels[::-1], axis=None).astype(np.uint16)
        self._graph = starts, edges, rows
        self._norms = scale**-0.5 / root_factorials(patterns)

    def states(self, columns: ComplexArray) -> ComplexArray:
        """Map (count, modes, photons) columns to (count, patterns) amplitudes."""
        out = np.empty((len(columns), len(self._norms)), dtype=np.complex128)
        packed, table = self._operands(columns)
        _forward(packed, self._graph, table, final_entries(table, out.shape[1]), self._norms, out)
        return out

    def pull_back(self, columns: ComplexArray, d_value: Any, of_squares: bool) -> ComplexArray:
        """Turn derivatives by the conjugate states, or by their squares, into the columns'."""
        (packed, table), size = self._operands(columns), len(self._norms)
        d_table, out = np.empty_like(table), np.zeros_like(packed)
        tables = table, final_entries(table, size), d_table, final_entries(d_table, size)
        d_value = np.require(d_value, np.float64 if of_squares else np.complex128, ["C", "W"])
        d_states, d_squares = (None, d_value) if of_squares else (d_value, None)
        _backward(packed, len(columns), self._graph, tables, self._norms, d_states, d_squares, out)
        return unpacked_slopes(out, len(columns))

    def _operands(self, columns: ComplexArray) -> tuple[Any, Any]:
        nodes = int(self._graph[0][-1])
        return packed_with_table(columns, (1, nodes), in_lanes(nodes, len(columns)))


def _with_one_removed(exits: Any, modes: int) -> tuple[Any, IntArray]:
    """Return the lists that are left if any one exit is removed, and where each is among them.

    Sorted lists are told apart by their rank in the combinatorial number system.
    """
    size = exits.shape[1]
    ranks = [[math.comb(mode + i, i + 1) for mode in range(modes)] for i in range(size - 1)]
    keys = np.empty(exits.shape, dtype=np.int64)
    _fill_keys(exits, np.array(ranks, dtype=np.int64).reshape(size - 1, modes), keys)
    _, first, places = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    owner, removed = np.divmod(first, size)
    others = np.arange(size - 1) + (np.arange(size - 1) >= removed[:, None])
    return exits[owner[:, None], others], places.reshape(exits.shape)


@in_place
def _fill_keys(exits: Any, ranks: IntArray, keys: IntArray) -> None:
    """Set ``keys[node, j]`` to the rank of a node's list without its exit j."""
    for node in range(len(exits)):
        key = 0
        for i in range(len(ranks)):
            key += ranks[i, exits[node, i + 1]]
        keys[node, 0] = key
        for i in range(len(ranks)):
            key += ranks[i, exits[node, i]] - ranks[i, exits[node, i + 1]]
            keys[node, i + 1] = key


@in_place
def _expand(u: Any, graph: Any, table: Any) -> None:
    """Fill the table of permanents, level by level.

    `graph` holds the first node of each level and, for each edge, its parent and its row of `u`.
    """
    starts, parents, rows = graph
    store(table, 0, 0, constant(1.0))
    edge = np.uint64(0)
    for photon in range(len(starts) - 2):
        for node in range(starts[photon + 1], starts[photon + 2]):
            total = constant(0.0)
            for _ in range(photon + 1):
                total = multiply_add(
                    load(u, rows[edge], photon), load(table, 0, parents[edge]), total
                )
                edge += np.uint64(1)
            store(table, 0, node, total)


@in_place
def _contract(u: Any, graph: Any, table: Any, d_table: Any, d_u: Any) -> None:
    """Pass the derivatives by the last level down to the others, and add those by `u` to `d_u`."""
    starts, parents, rows = graph
    edge = np.uint64(len(parents))
    for photon in range(len(starts) - 3, -1, -1):
        for node in range(starts[photon], starts[photon + 1]):
            store(d_table, 0, node, constant(0.0))
        for node in range(starts[photon + 2] - 1, starts[photon + 1] - 1, -1):
            slope = load(d_table, 0, node)
            for _ in range(photon + 1):
                edge -= np.uint64(1)
                row, parent = rows[edge], parents[edge]
                add(d_table, 0, parent, slope * load(u, row, photon))
                add(d_u, row, photon, slope * load(table, 0, parent))


@in_place
def _forward(
    columns: Any, graph: Any, table: Any, final: RealArray, norms: RealArray, out: ComplexArray
) -> None:
    for panel in range(len(columns)):
        _expand(columns[panel], graph, table)
        write_amplitudes(final, norms, panel * final.shape[2], len(out), out, None)


@in_place
def _backward(
    columns: Any,
    count: int,
    graph: Any,
    tables: Any,
    norms: RealArray,
    d_states: Any,
    d_squares: Any,
    d_columns: Any,
) -> None:
    """Find the derivatives by the columns, from whichever derivative is not None."""
    table, final, d_table, d_final = tables
    for panel in range(len(columns)):
        _expand(columns[panel], graph, table)
        read_slopes(final, norms, panel * final.shape[2], count, d_states, d_squares, d_final)
        _contract(columns[panel], graph, table, d_table, d_columns[panel])
