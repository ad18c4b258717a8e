"""The observed information, and the covariance of the estimates that follows from it.

The information is the curvature of the expected log-likelihood, less the change of its gradient
with the posteriors (Oakes 1999, "Direct calculation of the information matrix via the EM
algorithm"). That takes two E-steps for each parameter.

A direction has a standard error only if the log-likelihood has a regular maximum along it. Where
the maximum is on a boundary, the log-likelihood flattens like an exponential: Newton's step is a
whole length, over which the log densities bend, and yet it gains next to nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from rapidhmm._types import AnyArray, FloatArray, IntArray
from rapidhmm.components.coordinates import Coordinates
from rapidhmm.components.expectation import (
    Expectation,
    is_valid,
    prior_terms,
)
from rapidhmm.components.sums import Term
from rapidhmm.data.block import Block
from rapidhmm.data.dataset import greatest_weight
from rapidhmm.engine.threads import map_in_order
from rapidhmm.explain.directions import (
    BOUNDARY,
    ESTIMATED,
    FIXED,
    UNIDENTIFIED,
    Direction,
    find_directions,
)
from rapidhmm.parameters import Parameters
from rapidhmm.training import estep

_E_STEP_SHARE = 1 / 8  # of a step: first differences can be shorter than second ones
_MAX_SLOPE_CELLS = 2**25  # held at once
# With a smaller share of the information that known states would give, a direction has none.
_MIN_SHARE = 1e-5
_LONG_STEP, _SMALL_GAIN = 0.4, 0.1  # in lengths, and in nats
_N_POLISHES = 2
_ROUNDING = 1e-15
_STATUS = f"U{len(UNIDENTIFIED)}"
# A value lacks a standard error if so many lengths along an irregular direction change it by more.
_DOUBT = 10.0


class Uncertainty(NamedTuple):
    """Of some values, by the delta method."""

    factor: FloatArray  # (values, directions): times its transpose, their covariance
    status: AnyArray


_OfRole: TypeAlias = tuple[str, Direction]


class _Slopes(NamedTuple):
    """Those of the same log-probabilities, such as one state's, along several directions."""

    role: str
    numbers: list[int]
    cells: IntArray
    matrix: FloatArray


class Information:
    """At some parameters, for data in memory. A prior counts as part of the log-likelihood."""

    def __init__(
        self,
        parameters: Parameters,
        coordinates: Mapping[str, Coordinates],
        data: Block,
        n_threads: int,
    ) -> None:
        self.parameters, self._coordinates, self._data = parameters, coordinates, data
        self._components, self._n_threads = parameters.by_role(), n_threads
        self.log_likelihood, terms = self._terms(parameters)
        self.first_log_likelihood = self.log_likelihood  # before any step of `near`
        self._expectations = {
            role: Expectation(self._components[role], own, terms[role])
            for role, own in coordinates.items()
        }
        self._directions: list[_OfRole] = []
        blocks = []
        for role, expectation in self._expectations.items():
            own, block = find_directions(expectation, parameters.n_states)
            self._directions += [(role, direction) for direction in own]
            blocks.append(block)
        self._regular = np.flatnonzero([own.status == ESTIMATED for _, own in self._directions])
        complete, start = np.zeros((len(self._regular),) * 2), 0
        for block in blocks:
            complete[start : start + len(block), start : start + len(block)] = block
            start += len(block)
        self._decompose(complete, complete - self._missing_information())

    @classmethod
    def near(
        cls,
        parameters: Parameters,
        coordinates: Mapping[str, Coordinates],
        data: Block,
        n_threads: int,
    ) -> Information:
        """Beside a ridge the curvature along it is not quite zero, so go on to its crest."""
        with np.errstate(all="ignore"):
            found = cls(parameters, coordinates, data, n_threads)
            for _ in range(_N_POLISHES):
                if (nearer := found._nearer) is None:
                    break
                polished = cls(nearer, coordinates, data, n_threads)
                if _objective(polished) < _objective(found):
                    break
                polished.first_log_likelihood, found = found.first_log_likelihood, polished
        return found

    # ---- Derivatives -----------------------------------------------------------------------

    def _terms(self, parameters: Parameters) -> tuple[float, dict[str, list[Term]]]:
        log_likelihood, terms = estep.terms(self._data, parameters)
        for role in self._coordinates:
            terms[role] += prior_terms(self._components[role])
        return log_likelihood, terms

    def _moved(self, steps: Mapping[str, FloatArray]) -> Parameters:
        own = self._components
        changed = {role: self._coordinates[role].moved(own[role], s) for role, s in steps.items()}
        return self.parameters.with_components(own | changed)

    def _missing_information(self) -> FloatArray:
        """The change of the expected gradient with the posteriors, in the regular directions."""
        directions = [self._directions[number] for number in self._regular]
        found, start = np.zeros((len(directions), len(directions))), 0
        while start < len(directions):  # with much data, not all of the slopes fit in memory
            count, slopes = self._slopes(directions[start:])
            own, later = slice(start, start + count), slice(start + count, None)
            cross = partial(self._cross, slopes, count)
            found[start:, own] = list(map_in_order(cross, directions[start:], self._n_threads))
            found[own, own] = (found[own, own] + found[own, own].T) / 2
            found[own, later] = found[later, own].T
            start += count
        return found

    def _slopes(self, directions: list[_OfRole]) -> tuple[int, list[_Slopes]]:
        """How many of the first directions there is room for, and their slopes."""
        groups: dict[tuple[str, bytes], tuple[IntArray, dict[int, FloatArray]]] = {}
        count = n_cells = 0
        while count < len(directions) and n_cells < _MAX_SLOPE_CELLS:
            role, (step, *_) = directions[count]
            changes = self._expectations[role].changes
            slopes = (changes(step) - changes(-step)) / 2
            if (key := (role, np.packbits(slopes != 0).tobytes())) not in groups:
                groups[key] = np.flatnonzero(slopes), {}
            cells, members = groups[key]
            members[count] = slopes[cells]
            count, n_cells = count + 1, n_cells + len(cells)
        return count, [
            _Slopes(role, list(members), cells, np.array(list(members.values())))
            for (role, _), (cells, members) in groups.items()
        ]

    def _cross(self, slopes: list[_Slopes], count: int, direction: _OfRole) -> FloatArray:
        changed, step, row = direction[0], direction[1].step * _E_STEP_SHARE, np.empty(count)
        with np.errstate(all="ignore"):
            up, down = (self._terms(self._moved({changed: s}))[1] for s in (step, -step))
            changes = {
                role: own.weights_of(up[role]) - own.weights_of(down[role])
                for role, own in self._expectations.items()
            }
            for role, numbers, cells, matrix in slopes:
                row[numbers] = matrix @ changes[role].take(cells)
        return row / (2 * _E_STEP_SHARE)

    # ---- Regular and irregular directions --------------------------------------------------

    def _decompose(self, complete: FloatArray, observed: FloatArray) -> None:
        """Set the columns, in steps, whose products are the covariance, and those in doubt."""
        directions = [direction for _, direction in self._directions]
        everything, reach = np.eye(len(directions)), np.array([own.length for own in directions])
        scale = abs(complete.diagonal()) ** -0.5
        observed, lengths = observed * scale * scale[:, None], reach[self._regular] / scale
        gradient = np.array([own.slope for own in directions])[self._regular] * scale
        status = np.array([own.status for own in directions], _STATUS)
        status[self._regular] = _verdicts(observed.diagonal(), gradient, lengths)
        # Even known states would leave a standard error of many lengths: the data is separated.
        weight = min(1.0, greatest_weight(self._data))
        status[self._regular[lengths * _DOUBT < weight**0.5]] = BOUNDARY
        inside = status[self._regular] == ESTIMATED
        axes = everything[:, self._regular[inside]] * scale[inside]
        gradient, lengths = gradient[inside], lengths[inside]

        values, vectors = np.linalg.eigh(observed[inside][:, inside])
        slopes = gradient @ vectors
        spans = 1 / abs(vectors / lengths[:, None]).max(axis=0, initial=0)  # their lengths
        distance = float(abs(gradient / lengths).max(initial=0))  # about a step of EM
        is_sure = values > max(10 * distance, _MIN_SHARE)
        verdicts = _verdicts(values, slopes, spans)
        is_regular = verdicts == ESTIMATED
        # What the log-likelihood would gain at the maximum.
        self.shortfall = float((slopes**2 / values).sum(where=is_regular) / 2)
        self.shortfall += float((abs(slopes) * spans).sum(where=~is_regular & (values < -0.01)))
        self._nearer = None
        if not is_sure.all() and distance > _MIN_SHARE / 30 and self.shortfall < 5 * _SMALL_GAIN:
            is_sure &= is_regular
            self._nearer = self._after(axes @ vectors[:, is_sure] @ (slopes / values)[is_sure])

        self.factor = axes @ vectors[:, is_regular] / np.sqrt(values[is_regular])
        doubts = np.hstack([everything * reach, axes @ vectors * spans]) * _DOUBT
        status = np.concatenate([status, verdicts])
        self._doubts = {name: doubts[:, status == name] for name in (UNIDENTIFIED, BOUNDARY)}

    def _after(self, steps: FloatArray) -> Parameters | None:
        """`along`, if that is valid."""
        moved, n = self.along(steps), self.parameters.n_states
        pairs = zip(moved.by_role().values(), self._components.values(), strict=True)
        return moved if all(is_valid(new, old, n) for new, old in pairs) else None

    def along(self, steps: FloatArray) -> Parameters:
        """The parameters after so many steps in each direction."""
        total = {role: np.zeros(own.size) for role, own in self._coordinates.items()}
        for count, (role, direction) in zip(steps, self._directions, strict=True):
            total[role] += count * direction.step
        return self._moved(total)

    # ---- The delta method ------------------------------------------------------------------

    def uncertainty(self, function: Callable[[Parameters], FloatArray]) -> Uncertainty:
        """``function`` gives a vector, or a ValueError for parameters outside their domain."""
        centre = function(self.parameters)
        slopes = np.empty((len(centre), len(self._directions)))
        for number, (role, (step, *_)) in enumerate(self._directions):
            sides = []
            for sign in 1, -1:
                try:
                    values = function(self._moved({role: sign * _E_STEP_SHARE * step}))
                except ValueError:
                    continue
                with np.errstate(all="ignore"):
                    is_same = (values == centre) | (abs(values - centre) < _ROUNDING * abs(centre))
                    sides.append(np.where(is_same, 0, sign * (values - centre)))
            slopes[:, number] = np.mean(sides or np.nan, axis=0) / _E_STEP_SHARE
        with np.errstate(all="ignore"):
            factor = slopes @ self.factor
            errors = np.linalg.norm(factor, axis=1)
            status = np.full(len(errors), BOUNDARY, _STATUS)  # if the function is not finite nearby
            status[errors > 0], status[errors == 0] = ESTIMATED, FIXED
            for name, doubts in self._doubts.items():
                status[abs(slopes @ doubts).max(axis=1, initial=0) > errors] = name
        return Uncertainty(factor, status)


def _objective(information: Information) -> float:
    return information.log_likelihood + information.parameters.log_prior()


def _verdicts(curvatures: FloatArray, slopes: FloatArray, lengths: FloatArray) -> AnyArray:
    """Of directions along which known states would give a curvature of 1."""
    is_long = abs(slopes) > _LONG_STEP * lengths * abs(curvatures)
    runs_off = is_long & (abs(slopes) * lengths < _SMALL_GAIN) & (abs(curvatures) > _MIN_SHARE)
    return np.where(runs_off, BOUNDARY, np.where(curvatures > _MIN_SHARE, ESTIMATED, UNIDENTIFIED))
