"""SQUAREM (Varadhan and Roland 2008): a long step along the path of two steps of EM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rapidhmm import _core
from rapidhmm._types import FloatArray, IntArray
from rapidhmm.checks import is_users
from rapidhmm.parameters import Parameters
from rapidhmm.training.batch import Batch
from rapidhmm.training.estep import EStep, baum_welch

PLAIN_ITERATIONS = 4  # many fits need no more
# Extrapolation begins once an iteration gains this share of what the one before did.
_SLOW_RATE = 0.5
_FIRST_LIMIT, _GROWTH = 4.0, 4.0


def can_accelerate(parameters: Parameters, e_step: EStep) -> bool:
    """A user's parameters may have bounds that they do not declare."""
    parts = [*parameters.chain.components().values(), *parameters.family.families()]
    has_users = any(is_users(type(part)) for part in parts)
    return e_step is baum_welch and not (has_users or parameters.chain.empties_states)


class Squarem:
    """Each model's step is its own, and is taken only if it does better than plain EM had."""

    def __init__(self, n_models: int) -> None:
        self.limits = np.zeros(n_models)  # on each model's step length; 0 until it extrapolates
        self.path: list[Batch] = []  # the models before the latest steps
        self._in_length: FloatArray | None = None  # 1 for the parameters that set a step's length
        self._measured: tuple[Batch, tuple[FloatArray, Any]] | None = None

    def keep(self, models: IntArray) -> None:
        self.limits, self.path = self.limits[models], [batch.take(models) for batch in self.path]

    def e_step(self, batch: Batch) -> tuple[FloatArray, Any]:
        measured, self._measured = self._measured, None
        return measured[1] if measured and measured[0] is batch else batch.e_step()

    def adjust(self, batch: Batch, history: Sequence[FloatArray], runs: IntArray) -> Batch:
        """The models for the next iteration. ``runs`` picks theirs from the objectives so far."""
        if len(self.path) == 2:
            earlier, before, last = history[-3:]
            if _core.begin_extrapolating(
                self.limits, runs, earlier, before, last, _SLOW_RATE, _FIRST_LIMIT
            ):
                try:
                    with np.errstate(all="ignore"):
                        batch = self._extrapolated(batch, last[runs])
                except ValueError:  # it went where some density cannot be worked out
                    self.limits = np.minimum(self.limits, _FIRST_LIMIT)
            self.path = []
        self.path.append(batch)
        return batch

    def _extrapolated(self, batch: Batch, objectives: FloatArray) -> Batch:
        first, second, third = (models.unconstrained() for models in (*self.path, batch))
        if self._in_length is None:  # a fit must not depend on the data's units
            self._in_length = np.where(batch.has_units(), 0.0, 1.0)
        free, lengths = _core.extrapolate(first, second, third, self._in_length, self.limits)
        far = batch.constrained(free)
        # A step of EM restores the floors and constraints, and damps the faster modes.
        settled = far.m_step(far.e_step()[1])
        self._measured = settled, settled.e_step()
        is_better = (self._measured[1][0] >= objectives) & (self.limits > 0)
        grown = np.where(lengths >= self.limits, self.limits * _GROWTH, self.limits)
        shrunk = np.minimum(np.maximum(lengths / _GROWTH, 2), self.limits)
        self.limits = np.where(is_better, grown, shrunk)
        if (n_better := np.count_nonzero(is_better)) == len(is_better):
            return settled
        if not n_better:
            return batch
        return batch.joined([settled]).take(np.arange(len(batch)) + len(batch) * is_better)
