"""Transitions that covariates drive through a multinomial logit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rapidhmm import old_pickles
from rapidhmm._types import BoolArray, FloatArray, IntArray
from rapidhmm.chains.fixed import FixedTransitions
from rapidhmm.chains.multinomial_logit import MultinomialLogit
from rapidhmm.checks import check_count
from rapidhmm.components.newton import MAX_CURVATURE_CELLS, SLOPES, NewtonSums
from rapidhmm.components.separation import separated_by
from rapidhmm.components.specs import parameter

__getattr__ = old_pickles.retired_from(__name__)


@dataclass
class LogitTransitions(MultinomialLogit, FixedTransitions):  # type: ignore[misc]
    """P(j | i, x) is in proportion to ``transmat[i, j] * exp(coefs[i, j] @ (x - centres))``."""

    is_fixed, derived_names = False, ("transition_intercepts",)
    slopes_name, centres_name, outcomes = "transition_coefs", "covariate_centres", "transitions"

    transition_coefs: FloatArray = parameter("t", ("state", "state", "covariate"), SLOPES)
    covariate_centres: FloatArray = parameter("", ("covariate",), SLOPES)

    def check_size(self, n_states: int) -> None:
        if not self.declared_columns():
            raise ValueError("covariates is empty. For fixed transitions, use HMM.")
        size = n_states**3 * (self.coding.width + 1) ** 2
        check_count("n_components**3 * (covariates + 1)**2", size, most=MAX_CURVATURE_CELLS)

    def reference_outcomes(self, allowed: BoolArray) -> IntArray:
        """The self-transition, or else the first that is allowed."""
        return np.where(allowed.diagonal(), np.arange(len(allowed)), allowed.argmax(axis=1))

    def log_transitions(self, conditions: FloatArray) -> FloatArray:
        return self.log_probabilities_at(conditions)

    def separations(self, totals: NewtonSums, columns: list[Any], unit: float) -> list[str]:
        found = self.separating_columns(totals, columns, unit)
        return [f"State {i} has its transitions {separated_by(own)}." for i, own in found.items()]
