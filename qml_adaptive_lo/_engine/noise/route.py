"""The route for a noisy device: how often each pair's circuit scores a hit in Algorithm 1.

Noise can make hits(x, y) differ from hits(y, x), so the device runs both orders equally often. Two
branches of one shape use the same detectors, and their hits are pooled. Otherwise each order has
its own heralds, whose efficiencies cancel in the geometric mean of the two.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ... import _costs as costs
from ..._numerics.generating import ExpansionSum, Pairs, Series, SeriesSum, series_seconds
from ..._numerics.lanes import WIDTH
from ..._types import ComplexArray, RealArray
from ..branches import Branches
from ..floors import AMPLITUDE_FLOOR
from ..hit_counts import draw_hits, mean_of_directions
from ..methods import PRECISION
from ..permanents import PermanentRoute
from ..routes import Cost, Estimate, Route
from ..shapes import BranchShape
from ..table import branch_chances, chance_work
from ..tiles import LONGEST_TILE_SECONDS
from .hits import hit_circuit
from .readout import detectors_of, faintness

_UNDERFLOW = 1e-70  # its fourth power, the product of two hit rates, must keep its digits


@dataclass(frozen=True)
class NoisyRoute(Route):
    """Find each pair's hit rate from the device's generating function, and draw shots from it.

    A shot is a run with at least n + r counts, if every photon that reaches a detector and every
    dark count is one. A hit rate is an ideal overlap if the device only loses light. Otherwise it
    is an `Expansion` or a `Series`, whichever is cheaper. `sums` and `sums_vjp` evaluate a series.
    """

    shots: int | None = None
    seed: int = 0

    name = "noisy"
    exact = False
    block_rows = WIDTH
    takes_all_outcomes = True  # each pair of outcomes has a circuit of its own
    cost_remedy = (
        "Use fewer rows or photons: under noise a pair takes about 4^(n + r) steps, or 2^(n + r) "
        "with loss alone."
    )
    series_seconds = staticmethod(series_seconds)
    coherent_route: ClassVar[PermanentRoute] = PermanentRoute()  # for devices that only lose light
    may_expand: ClassVar[bool] = True  # False sends all other devices through `sums`

    @property
    def estimates(self) -> bool:
        """Whether shots are drawn."""
        return self.shots is not None

    @property
    def differentiable(self) -> bool:  # type: ignore[override]
        """Whether the hit rates are exact."""
        return self.shots is None

    def cost(self, shape: BranchShape) -> Cost:
        """Count the permanents of a pair, in both orders unless they agree."""
        circuit, inner_size = hit_circuit(shape, shape), shape.num_modes + shape.num_measurements
        photons, orders = len(circuit.pattern.sources), 1 if circuit.reversible else 2
        if circuit.coherent:
            ideal = self.coherent_route.cost(shape.ideal)
            seconds, workspace = ideal.pair_seconds, ideal.workspace_bytes
        elif self.may_expand and (work := circuit.expansion_work):
            seconds, workspace = work.seconds, work.num_bytes
        else:
            nodes, rows = circuit.pattern.num_nodes, len(circuit.pattern.rows)
            seconds = self.series_seconds(nodes, photons, rows, inner_size)
            workspace = circuit.work.num_bytes
        if self.estimates and circuit.lossy:
            # The share of kept runs is a series of about N nodes, each of which rebuilds T.
            arrival = photons * self.series_seconds(1, photons, inner_size, 0)
            seconds += 2 / orders * arrival
        # `CircuitSums` copies each row of a tile's shorter side to all lanes, and its derivative.
        members = min(self.tile_rows, WIDTH + math.sqrt(LONGEST_TILE_SECONDS / seconds))
        entries = inner_size * (photons + (inner_size if circuit.lossy else photons))
        workspace += 2 * 16.0 * WIDTH * members * entries
        return Cost(
            chance_work(shape, 256).seconds / 256 + costs.NOISY_FLOOR * entries * photons,
            orders * seconds + (costs.RANDOM_COUNT if self.estimates else 0.0),
            16.0 * shape.num_modes * len(shape.inputs),
            workspace,
            orders * costs.NOISY_CALL + (costs.RANDOM_STREAM if self.estimates else 0.0),
        )

    def overlaps(self, left: Branches, right: Branches) -> RealArray | Estimate:
        """Return the hits per run for every pair."""
        return self._measure(left, right, "upper" if left is right else "all")

    def aligned_overlaps(self, left: Branches, right: Branches) -> RealArray | Estimate:
        """Return the hits per run for each branch with its partner."""
        return self._measure(left, right, "aligned")

    def probabilities(self, branches: Branches, self_overlaps: RealArray) -> RealArray:
        """Return the chance that the heralds report the outcome."""
        return branch_chances(branches)

    def probability_floor(self, branches: Branches) -> RealArray:
        """Return the root of the least hit rate that rounding leaves reliable."""
        circuit = hit_circuit(branches.shape, branches.shape)
        columns, _, factors = circuit.scaled(branches)
        # First the rounding of the columns themselves, which the scaling magnifies in a faint row.
        floors = AMPLITUDE_FLOOR * faintness(branches)
        if not circuit.pattern.homogeneous:
            floors = np.where(floors > 1, AMPLITUDE_FLOOR, 0.0)
        if circuit.coherent:
            floors += self.coherent_route.probability_floor(self._ideal(branches.shape, columns))
        floors *= np.sqrt(circuit.attenuation)
        if not circuit.coherent:  # a series cancels more than an expansion, so it bounds both
            series, picks = circuit.series
            left, right = picks.both(columns, columns)
            errors = circuit.efficiency * circuit.pattern.rounding(series, left.conj().mT @ right)
            floors += np.sqrt(errors / PRECISION)
        return _UNDERFLOW + factors * floors

    def overlaps_vjp(
        self, left: Branches, right: Branches, d_overlaps: RealArray
    ) -> tuple[ComplexArray, ComplexArray]:
        """Differentiate ``sum(d_overlaps * overlaps)`` by the conjugate columns of both sides."""
        if hit_circuit(left.shape, right.shape).reversible:
            return self._hits_vjp(left, right, d_overlaps)
        d_forth = d_back = d_overlaps / 2
        if left.shape != right.shape:  # d sqrt(a b) = (b da + a db) / (2 sqrt(a b))
            forth, back = self._both_orders(left, right, "all")
            means = np.sqrt(forth * back)
            slopes = np.divide(d_forth, means, out=np.zeros_like(means), where=means > 0)
            d_forth, d_back = slopes * back, slopes * forth
        d_left, d_right = self._hits_vjp(left, right, d_forth)
        swapped = self._hits_vjp(right, left, d_back.T)
        return d_left + swapped[1], d_right + swapped[0]

    def kept(self, left: Branches, right: Branches, pairs: Pairs) -> RealArray | float:
        """Return the share of the runs that count as shots, over both orders."""
        forth, back = self._kept_in_both_orders(left, right, pairs)
        if left.shape == right.shape:  # each run takes an order at random
            return (forth + back) / 2
        return 2 / (1 / forth + 1 / back)  # each order is run until it has half of the shots

    def sums(
        self, series: Series, left: ComplexArray, right: ComplexArray, pairs: Pairs
    ) -> RealArray:
        """Sum a series for the circuits ``left[a]^H right[b]``; see `SeriesSum`."""
        return SeriesSum(series, left, right, pairs).values()

    def sums_vjp(
        self, series: Series, left: ComplexArray, right: ComplexArray, d_sums: RealArray
    ) -> tuple[ComplexArray, ComplexArray]:
        """Differentiate ``sum(d_sums * sums)`` over all pairs, by the conjugate factors."""
        return SeriesSum(series, left, right, "all").gradients(d_sums)

    def _measure(self, left: Branches, right: Branches, pairs: Pairs) -> RealArray | Estimate:
        """Average the hit rates of the two orders, or draw shots from them."""
        forth, back = self._both_orders(left, right, pairs)
        pooled, shots = left.shape == right.shape, self.shots
        if shots is None:
            return (forth + back) / 2 if pooled else np.sqrt(forth * back)
        if pooled:
            kept = self.kept(left, right, pairs)
            return draw_hits((forth + back) / 2, kept, shots, self.seed, left, right)
        # Which order gets the second draw must not depend on which row comes first.
        keys = [side.shape.input_state + side.shape.outcome for side in (left, right)]
        first, shares = keys[0] < keys[1], self._kept_in_both_orders(left, right, pairs)
        return mean_of_directions(
            draw_hits(forth, shares[0], (shots + 1) // 2, self.seed, left, right, again=first),
            draw_hits(back, shares[1], (shots + 1) // 2, self.seed, left, right, again=not first),
        )

    def _both_orders(
        self, left: Branches, right: Branches, pairs: Pairs
    ) -> tuple[RealArray, RealArray]:
        """Return the hits per run with `left` run backwards, and with `right` run backwards."""
        if hit_circuit(left.shape, right.shape).reversible:
            hits = np.maximum(self._hits(left, right, pairs), 0.0)
            return hits, hits
        pairs = "all" if pairs == "upper" else pairs
        hits = np.maximum(self._hits(left, right, pairs), 0.0)
        return hits, (hits if left is right else np.maximum(self._hits(right, left, pairs), 0.0)).T

    def _kept_in_both_orders(self, left: Branches, right: Branches, pairs: Pairs) -> list[Any]:
        """Return the share of the runs that count as shots, in the orders of `_both_orders`."""
        shares = []
        for backward, forward in ((left, right), (right, left)):
            circuit = hit_circuit(backward.shape, forward.shape)
            if not circuit.lossy:
                return [circuit.pattern.uniform_arrival()] * 2
            series, picks = circuit.arrival
            factors = picks.both(backward.columns, forward.columns)
            shares.append(self.sums(series, *factors, "all" if pairs == "upper" else pairs))
        return [shares[0], shares[1].T]

    def _hits(self, backward: Branches, forward: Branches, pairs: Pairs) -> RealArray:
        """Return the hits per run in one order."""
        circuit = hit_circuit(backward.shape, forward.shape)
        (u, _, bra_factors), (v, _, ket_factors) = map(circuit.scaled, (backward, forward))
        factors = (np.multiply if pairs == "aligned" else np.outer)(bra_factors, ket_factors)
        if circuit.coherent:
            route, bra = self.coherent_route, self._ideal(backward.shape, u)
            ket = bra if pairs == "upper" else self._ideal(forward.shape, v)
            sums = (route.aligned_overlaps if pairs == "aligned" else route.overlaps)(bra, ket)
            return circuit.attenuation * factors * sums
        if self.may_expand and circuit.expansion_work:
            expansion, picks = circuit.expansion
            sums = ExpansionSum(expansion, *picks.both(u, v), pairs).values()
        else:
            series, picks = circuit.series
            sums = self.sums(series, *picks.both(u, v), pairs)
        return circuit.efficiency * factors * sums

    def _hits_vjp(
        self, backward: Branches, forward: Branches, d_hits: RealArray
    ) -> tuple[ComplexArray, ComplexArray]:
        """Differentiate `_hits`. Any scales give the same hits, so they count as constants."""
        circuit = hit_circuit(backward.shape, forward.shape)
        u, bra_scales, bra_factors = circuit.scaled(backward)
        v, ket_scales, ket_factors = circuit.scaled(forward)
        d_sums = np.outer(bra_factors, ket_factors) * d_hits
        if circuit.coherent:
            sides = self._ideal(backward.shape, u), self._ideal(forward.shape, v)
            d_sides = self.coherent_route.overlaps_vjp(*sides, circuit.attenuation * d_sums)
            d_u, d_v = (
                d_photons @ detectors_of(side.shape).photons.T
                for d_photons, side in zip(d_sides, (backward, forward), strict=True)
            )
        elif self.may_expand and circuit.expansion_work:
            expansion, picks = circuit.expansion
            sums = ExpansionSum(expansion, *picks.both(u, v), "all")
            d_u, d_v = picks.pull(*sums.gradients(circuit.efficiency * d_sums))
        else:
            series, picks = circuit.series
            d_factors = self.sums_vjp(series, *picks.both(u, v), circuit.efficiency * d_sums)
            d_u, d_v = picks.pull(*d_factors)
        return d_u / bra_scales, d_v / ket_scales

    def _ideal(self, shape: BranchShape, columns: ComplexArray) -> Branches:
        """Return scaled columns as `coherent_route` takes them, which needs no more preparing."""
        photons = columns @ detectors_of(shape).photons
        return Branches(shape.ideal, photons, photons)
