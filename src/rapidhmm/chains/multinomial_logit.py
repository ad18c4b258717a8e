"""Distributions over the states that covariates drive: what the start and the transitions share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from rapidhmm import _core
from rapidhmm._types import AnyArray, BoolArray, FloatArray, IntArray
from rapidhmm.chains.fixed import Distributions
from rapidhmm.components.newton import NewtonSums, least_weight
from rapidhmm.components.separation import separating_columns
from rapidhmm.components.specs import Spec, working_value
from rapidhmm.data.block import Block
from rapidhmm.data.covariates import Covariates

# The least logarithm of a probability at the centres, which stands for an intercept.
_MIN_LOG = -690.0


@dataclass
class MultinomialLogit(Distributions):
    """Each row is in proportion to ``probabilities * exp(slopes @ (x - centres))``.

    A subclass declares the slopes and the centres. To `NewtonSums`, each row is a group.
    """

    slopes_name: ClassVar[str]
    centres_name: ClassVar[str]
    outcomes: ClassVar[str]  # what messages call them

    limits: FloatArray | None = working_value()  # beyond which a row is far
    step_weight: float | None = working_value()

    if TYPE_CHECKING:

        @property
        def coding(self) -> Covariates: ...

    @abstractmethod
    def check_size(self, n_states: int) -> None:
        """Refuse settings whose equations would be too large."""

    @abstractmethod
    def reference_outcomes(self, allowed: BoolArray) -> IntArray:
        """For each row, the outcome whose slopes are zero."""

    @property
    def slopes(self) -> FloatArray:
        value: FloatArray = getattr(self, self.slopes_name)
        return value

    @property
    def centres(self) -> FloatArray:
        value: FloatArray = getattr(self, self.centres_name)
        return value

    @cached_property
    def _coefs(self) -> FloatArray:
        """(groups, outcomes, terms)"""
        coefs = np.concatenate([self.log_probabilities()[..., None], self.slopes], axis=-1)
        return coefs.reshape(-1, *coefs.shape[-2:])

    def log_probabilities_at(self, conditions: FloatArray) -> FloatArray:
        """(rows of conditions, groups, outcomes)"""
        return _core.log_softmax(self._coefs, self.centres, np.ascontiguousarray(conditions))

    def checked(self, n_states: int) -> Self:
        self.check_size(n_states)
        checked = super().checked(n_states)
        if self.slopes is None:  # a fit will choose the centres
            return checked
        centres = self.coding.checked_centres(self.centres, f"{self.centres_name}_")
        return checked.with_values({self.centres_name: centres})

    # ---- The reference outcomes ------------------------------------------------------------

    def _free_logits(self, allowed: BoolArray) -> BoolArray:
        is_reference = np.arange(len(allowed)) == self.reference_outcomes(allowed)[..., None]
        return np.asarray(allowed & ~is_reference)

    def support(self, name: str, given: Mapping[str, AnyArray]) -> BoolArray:
        allowed = super().support(self.name, given)
        if name == self.name:
            return allowed
        return np.repeat(self._free_logits(allowed)[..., None], self.coding.width, axis=-1)

    def references(self) -> dict[str, IntArray]:
        return {self.slopes_name: self.reference_outcomes(self.probabilities > 0)}

    def reordered(self, order: IntArray) -> Self:
        """The slopes are measured again, from those of the new reference outcomes."""
        logit = super().reordered(order)
        if len(logit.estimated_values()) < 2:
            return logit
        references = logit.references()[self.slopes_name][..., None, None]
        slopes = logit.slopes - np.take_along_axis(logit.slopes, references, -2)
        return logit.with_values({self.slopes_name: slopes * (logit.probabilities > 0)[..., None]})

    def derived(self) -> dict[str, tuple[Spec, FloatArray]]:
        """The intercepts: the log odds against the reference, with the covariates at zero."""
        logits, own = self.log_probabilities() - self.slopes @ self.centres, self.specs()[self.name]
        logits -= np.take_along_axis(logits, self.references()[self.slopes_name][..., None], -1)
        return {self.derived_names[0]: (Spec(own.letter, own.axes), logits)}

    # ---- Training --------------------------------------------------------------------------

    def for_training(self, data: Block, n_states: int) -> Self:
        ready = super().for_training(data, n_states)
        if ready.prior_counts is not None and ready.prior_counts.min() < 0:
            raise ValueError(
                f"{self.name}_prior must be at least 1 when covariates drive {self.outcomes}."
            )
        centres, limits = self.coding.locate(data)
        if self.slopes is not None:  # they are about the centres that came with them
            centres = self.centres
        return ready.with_values(
            {self.centres_name: centres, "limits": limits, "step_weight": least_weight(data)}
        )

    def initial(self, data: Block, n_states: int) -> dict[str, AnyArray]:
        slopes = np.zeros((*self.allowed.shape, data.n_columns))
        return {**super().initial(data, n_states), self.slopes_name: slopes}

    def statistics(self, conditions: FloatArray, counts: FloatArray) -> NewtonSums:
        """From the expected count of each outcome under each row of conditions."""
        counts = counts.reshape(len(counts), *self._coefs.shape[:2])
        return NewtonSums.of(
            self._coefs,
            self.centres,
            conditions,
            counts,
            self.limits,
            posteriors=counts,
            step_weight=self.step_weight,
        )

    def update(self, totals: NewtonSums) -> dict[str, FloatArray]:  # type: ignore[override]
        groups = self._coefs.shape[:2]
        if self.prior_counts is not None:  # pseudo-counts, with the covariates at their centres
            counts = (self.prior_counts * self.allowed).reshape(1, *groups)
            totals = totals + NewtonSums.of(self._coefs, self.centres, self.centres[None], counts)
        free = self._free_logits(self.allowed).reshape(groups)
        probabilities, slopes = _newton_step(totals, free, self.coding.sources)
        return {
            self.name: probabilities.reshape(self.allowed.shape),
            self.slopes_name: slopes.reshape(self.slopes.shape),
        }

    def carried(self, totals: NewtonSums, factor: float, earlier: Self) -> NewtonSums:
        return totals.carried(self._coefs, self.centres, factor)

    def opened(self, least: float) -> dict[str, FloatArray]:
        return {}  # what is all but closed at the centres may be wide open elsewhere

    def degeneracies(self, columns: list[Any]) -> list[str]:
        if not (self.allowed & (self.probabilities < np.exp(_MIN_LOG + 5))).any():
            return []
        return [
            f"The covariates all but decide some {self.outcomes}, and the fit stopped where "
            f"{self.name}_ reached 1e-300. Their slopes fall short of the best, which may be "
            "infinite."
        ]

    def separating_columns(
        self, totals: NewtonSums, columns: list[Any], unit: float
    ) -> dict[int, list[Any]]:
        """For each row whose outcomes are separated, the columns that do it."""
        if self.slopes_name in self.frozen:
            return {}
        return separating_columns(totals, self.coding.sources, columns, unit)


def _newton_step(
    sums: NewtonSums, free: BoolArray, sources: IntArray | None
) -> tuple[FloatArray, FloatArray]:
    """New probabilities at the centres, and slopes. Only the ``free`` outcomes' logits change."""
    old = sums.coefs
    new = sums.step(np.broadcast_to(free[:, :, None], old.shape), sources)
    logs = new[:, :, 0] - new[:, :, 0].max(axis=1, keepdims=True)
    if (too_low := (logs < _MIN_LOG) & (logs > -np.inf)).any():
        # Any part of the step gains too. Take no more than the probabilities can hold.
        change = np.subtract(new, old, out=np.zeros(old.shape), where=old > -np.inf)
        falls = change[:, :, 0].max(axis=1, keepdims=True) - change[:, :, 0]
        room = np.maximum(old[:, :, 0] - _MIN_LOG, 0)
        is_held = (falls > room) & (logs > -np.inf) & too_low.any(axis=1, keepdims=True)
        shares = np.divide(room, falls, out=np.ones(room.shape), where=is_held).min(axis=1)
        new = np.where(shares[:, None, None] < 1, old + change * shares[:, None, None], new)
        logs = new[:, :, 0] - new[:, :, 0].max(axis=1, keepdims=True)
    odds = np.exp(logs)
    return odds / odds.sum(axis=1, keepdims=True), np.ascontiguousarray(new[:, :, 1:])
