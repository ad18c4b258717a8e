"""Positive amounts, such as lifetimes, wind speeds and step lengths.

With the scale s, the shape k and u = k log(x / s), the log density is log(k / x) + u - exp(u).

No finite statistic is sufficient. New parameters turn u into (1 + a) u + b, and the best b has a
closed form in M(a), the sum of exp((1 + a) u). The M-step maximises a bound on M that is exact to
second order: (M(a) - M(0) - a M'(0)) / a**2 is convex, and so lies below its chords from 0 to -1/2
and to 1/2.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from rapidhmm import _core
from rapidhmm._types import AnyArray, FloatArray, Generator, IntArray
from rapidhmm.components.domains import Positive
from rapidhmm.components.specs import parameter
from rapidhmm.components.sums import Sums
from rapidhmm.data.block import Block
from rapidhmm.emissions import columns
from rapidhmm.emissions.base import NO_DATA, ratio
from rapidhmm.emissions.columns import MAX_VALUE, MIN_VALUE, cell_sums
from rapidhmm.emissions.floor import FlooredOnScale
from rapidhmm.emissions.moments import Moments

if TYPE_CHECKING:
    from rapidhmm.marginals.base import Marginal

_SHAPES = (1e-3, 1e14)
_VARIANCE_OF_U = math.pi**2 / 6
_MAX_U = 400.0  # where the density is nil anyway; exp(1.5 u) stays finite
# The scaled recursion leaves a tiny posterior where the density is nil. Times exp(1.5 u), it would
# outweigh all the real ones, and stop the shape from rising.
_MIN_POSTERIOR = 1e-25
_NEWTON_STEPS = 3
_INITIAL_EM_STEPS = 2


@dataclass
class Tilted(Sums):
    """(states, columns) sums of functions of u."""

    weight: FloatArray
    u: FloatArray
    value: FloatArray  # M(0)
    slope: FloatArray  # M'(0)
    curvature: FloatArray  # M''(0)
    below: FloatArray  # M(-1/2)
    above: FloatArray  # M(1/2)

    def bound(self, a: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The bound on M(a), and its first two derivatives."""
        side = np.where(a > 0, 0.5, -0.5)
        end = np.where(a > 0, self.above, self.below)
        cubic = (end - self.value - side * self.slope - self.curvature / 8) / side**3
        value = self.value + a * (self.slope + a * (self.curvature / 2 + a * cubic))
        slope = self.slope + a * (self.curvature + 3 * a * cubic)
        return np.maximum(value, 1e-300), slope, self.curvature + 6 * a * cubic


# Their expected values for one step, since exp(u) is a standard exponential variable.
_EXPECTED = (
    *(1, -np.euler_gamma, 1, 1 - np.euler_gamma, (1 - np.euler_gamma) ** 2 + _VARIANCE_OF_U - 1),
    *(math.gamma(1.5), math.gamma(2.5)),
)


@dataclass
class Weibull(FlooredOnScale):
    """Positive amounts that exceed x with the probability ``exp(-(x / scale)**shape)``.

    Columns are independent given the state. For data with zeros, wrap it in `ZeroInflated`.

    Attributes
    ----------
    scales_ : ndarray of shape (states, columns)
        In the data's units. 63% of a state's values lie below its scale.
    shapes_ : ndarray of shape (states, columns)
        1 gives the exponential distribution, and a larger shape a narrower peak.

    Examples
    --------
    >>> import numpy as np
    >>> from rapidhmm import HMM, emissions
    >>> speeds = 8 * np.random.default_rng(0).weibull(2, 5000)
    >>> model = HMM(1, emissions.Weibull()).fit(speeds)
    >>> model.scales_.round(), model.shapes_.round()
    (array([[8.]]), array([[2.]]))
    """

    spread_parameter: ClassVar[str] = "shapes"

    scales: FloatArray = parameter("c", domain=Positive(MIN_VALUE, MAX_VALUE))
    shapes: FloatArray = parameter("k", domain=Positive(*_SHAPES))

    def log_density(self, block: Block) -> FloatArray:
        return self.evaluate(block)[0]

    def statistics(self, block: Block, gamma: FloatArray) -> Tilted:
        return self._sums(block, *self._standardised(block), gamma)

    def evaluate(self, block: Block) -> tuple[FloatArray, Callable[[FloatArray], Tilted]]:
        present, log_x = _terms(block)
        u, roots = self._standardised(block)
        with np.errstate(under="ignore"):
            logs = present.T @ np.log(self.shapes).T - log_x.sum(axis=0)[:, None]
            logs += np.einsum("sct,ct->st", u - roots * roots, present).T
        return logs, partial(self._sums, block, u, roots)

    def _standardised(self, block: Block) -> tuple[FloatArray, FloatArray]:
        """(states, columns, steps): u, and exp(u / 2)."""
        u = np.subtract(_terms(block)[1], np.log(self.scales)[:, :, None])
        u *= self.shapes[:, :, None]
        np.minimum(u, _MAX_U, out=u)
        return u, np.exp(np.maximum(u / 2, -200))

    def _sums(self, block: Block, u: FloatArray, roots: FloatArray, gamma: FloatArray) -> Tilted:
        present = _terms(block)[0]
        gamma = np.where(gamma > _MIN_POSTERIOR * gamma.max(initial=0), gamma, 0)
        weights = np.ascontiguousarray(gamma.T)[:, None] * present
        with np.errstate(under="ignore"):
            sum_of_u, below = cell_sums(weights, u), cell_sums(weights, roots)
            weights *= roots * roots
            value, above = weights.sum(axis=2), cell_sums(weights, roots)
            weights *= u
            slope, curvature = weights.sum(axis=2), cell_sums(weights, u)
        return Tilted((present @ gamma).T, sum_of_u, value, slope, curvature, below, above)

    def update(self, totals: Tilted) -> dict[str, FloatArray]:
        has_data, zeros = totals.weight > NO_DATA, np.zeros_like(self.shapes)
        means = Tilted(*(ratio(sums, totals.weight, zeros + 1) for sums in vars(totals).values()))
        with np.errstate(under="ignore", over="ignore"):
            a = zeros if "shapes" in self.frozen else self._change_of_shape(means)
        shapes = self.shapes * (1 + a)
        log_scales = np.log(self.scales) + np.log(means.bound(a)[0]) / shapes
        scales = np.exp(log_scales.clip(-300, 300)).clip(MIN_VALUE, MAX_VALUE)
        return {
            "scales": np.where(has_data, scales, self.scales),
            "shapes": np.where(has_data, shapes.clip(*_SHAPES), self.shapes),
        }

    def _change_of_shape(self, means: Tilted) -> FloatArray:
        """The best ``a`` under the bound, by Newton's method."""
        ceiling = self.with_spreads(self.least_spreads(self.floors_near(self.scales)))
        most = (ceiling / self.shapes - 1).clip(-0.5, 0.5)
        least = np.minimum(np.maximum(_SHAPES[0] / self.shapes - 1, -0.5), most)

        def objective(a: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
            cost, slope, curvature = means.bound(a)
            if "scales" not in self.frozen:  # at the best b, the cost is log M
                slope, curvature = slope / cost, curvature / cost
                cost, curvature = np.log(cost), curvature - slope * slope
            gradient, bend = 1 / (1 + a) + means.u - slope, (1 + a) ** -2 + np.maximum(curvature, 0)
            return np.log1p(a) + a * means.u - cost, gradient, bend

        a = best = np.minimum(most, 0)
        highest, gradient, bend = objective(a)
        for _ in range(_NEWTON_STEPS):
            a = (a + gradient / bend).clip(least, most)
            score, gradient, bend = objective(a)
            # Near the top the scores differ by rounding alone, and the later step is the better.
            best, highest = np.where(score > highest - 1e-14, a, best), np.maximum(score, highest)
        return np.asarray(best)

    def carried(self, totals: Tilted, factor: float, earlier: Self) -> Tilted:
        if self.has_values_of(earlier):
            return totals * factor
        # The sums led to these parameters, so their expected values stand in for them.
        return Tilted(*(totals.weight * (factor * mean) for mean in _EXPECTED))

    def for_training(self, data: Block, n_states: int) -> Self:
        columns.positive_rows(data)
        return self.with_floors_on(np.log, data).above_floors()

    def initial(self, data: Block, n_states: int) -> dict[str, AnyArray]:
        return self._by_moments(*_core.column_moments(_logs(data), n_states))

    def _by_moments(self, means: FloatArray, variances: FloatArray) -> dict[str, FloatArray]:
        """From those of log x."""
        shapes = self.with_spreads(np.maximum(variances, self.floors_near(np.exp(means))))
        scales = np.exp(np.minimum(means + np.euler_gamma / shapes, 300))
        return {"scales": scales.clip(MIN_VALUE, MAX_VALUE), "shapes": shapes}

    def features(self, data: Block) -> FloatArray:
        return np.sqrt(np.sqrt(data.rows))  # close to normal; logarithms have a long left tail

    def seeded(self, data: Block, gamma: FloatArray) -> Self:
        logs = Moments.of(_logs(data), np.ascontiguousarray(gamma), np.log(self.scales), False)
        guess = self._by_moments(logs.mean, ratio(logs.scatter, logs.weight, self.spreads()))
        family = self.with_values(
            {
                name: np.where(logs.weight > NO_DATA, value, getattr(self, name))
                for name, value in guess.items()
                if name not in self.frozen
            }
        )
        for _ in range(_INITIAL_EM_STEPS):
            family = family.updated(family.statistics(data, gamma))
        return family

    def spreads(self) -> FloatArray:
        return _VARIANCE_OF_U / self.shapes**2  # the variance of log x

    def with_spreads(self, spreads: FloatArray) -> FloatArray:
        return np.asarray(np.sqrt(_VARIANCE_OF_U / spreads).clip(*_SHAPES))

    def centres(self) -> FloatArray:
        return self.scales

    def marginal(self, column: int) -> Marginal:
        from rapidhmm.marginals import continuous

        scales, shapes = self.scales[:, column], self.shapes[:, column]
        return continuous.Weibull(scales, shapes, (MIN_VALUE, MAX_VALUE))

    def sample(self, states: IntArray, rng: Generator) -> FloatArray:
        with np.errstate(over="ignore", under="ignore"):
            draws = rng.weibull(self.shapes.take(states, axis=0)) * self.scales.take(states, axis=0)
        return np.asarray(draws.clip(MIN_VALUE, MAX_VALUE))


def _logs(block: Block) -> FloatArray:
    return block.derive("log x", lambda block: np.log(columns.positive_rows(block)))


def _terms(block: Block) -> FloatArray:
    return block.derive("1, log x", lambda block: columns.stack_terms(block, 1.0, _logs(block)))
