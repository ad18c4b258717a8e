"""A start distribution and a transition matrix that are the same everywhere."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from rapidhmm import _core, distributions
from rapidhmm._types import AnyArray, ArrayLike, BoolArray, FloatArray
from rapidhmm.chains.transitions import Transitions
from rapidhmm.checks import require
from rapidhmm.components.base import Component
from rapidhmm.components.specs import Axes, parameter, working_value
from rapidhmm.data.block import Block

START_COST = 0.004  # the most nats that the floor on a start distribution costs


@dataclass
class Distributions(Component):
    """A parameter whose rows are distributions over the states, and are estimated by counting.

    In a stack of models it has one more axis, the first.
    """

    name: ClassVar[str]

    prior: ArrayLike = 1.0  # the concentration of a Dirichlet prior

    allowed: BoolArray = working_value()  # by the topology and, in a fit, by the start value
    prior_counts: FloatArray | None = working_value()

    @property
    def probabilities(self) -> FloatArray:
        value: FloatArray = getattr(self, self.name)
        return value

    def log_probabilities(self) -> FloatArray:
        return distributions.log(self.probabilities)

    def checked(self, n_states: int) -> Self:
        checked = super().checked(n_states)
        value = checked.probabilities
        if value is not None and np.count_nonzero(self.allowed) < value.size:
            require(f"{self.name}_", value, self.allowed | (value == 0), "0 in this topology")
        return checked

    def support(self, name: str, given: Mapping[str, AnyArray]) -> BoolArray:
        support = super().support(name, given)
        return support & self.allowed if name == self.name else support

    def for_training(self, data: Block, n_states: int) -> Self:
        counts = distributions.pseudo_counts(f"{self.name}_prior", self.prior, self.allowed.shape)
        allowed = self.allowed if self.probabilities is None else self.probabilities > 0
        return self.with_values({"prior_counts": counts, "allowed": allowed})

    def initial(self, data: Block, n_states: int) -> dict[str, AnyArray]:
        return {self.name: self.allowed / self.allowed.sum(axis=-1, keepdims=True)}

    def with_prior(self, counts: FloatArray) -> FloatArray:
        if self.prior_counts is None:
            return counts
        return np.asarray(np.maximum(counts + self.prior_counts, 0) * self.allowed)

    def update(self, totals: FloatArray) -> dict[str, FloatArray]:
        counts = self.with_prior(totals)
        return {self.name: distributions.estimate(counts, self.probabilities, self.min_probability)}

    def counted(self) -> tuple[str, ...]:
        return (self.name,) if len(self.estimated_values()) == 1 else ()

    def log_prior(self) -> float:
        return distributions.log_dirichlet(self.probabilities, self.prior_counts)

    def log_priors(self) -> FloatArray:
        """`log_prior` for each model of a stack."""
        each = (distributions.log_dirichlet(own, self.prior_counts) for own in self.probabilities)
        return np.fromiter(each, np.float64)

    def opened(self, least: Any) -> dict[str, FloatArray]:
        floor = least * self.allowed / self.allowed.sum(axis=-1, keepdims=True)
        raised = np.maximum(self.probabilities, floor)
        return {self.name: raised / raised.sum(axis=-1, keepdims=True)}


@dataclass
class Start(Distributions):
    """The distribution of each sequence's first state."""

    name = "startprob"
    is_stationary: ClassVar[bool] = False

    startprob: FloatArray = parameter("s", ("state",), "simplex")
    yields: bool | None = working_value()  # whether it keeps a floor, as nothing else informs it

    def declared_columns(self) -> tuple[Any, ...]:
        """The names or the positions of the columns whose first rows drive it."""
        return ()

    def plain(self) -> Start:
        """One free distribution that resembles it, in a fit."""
        return self

    def for_training(self, data: Block, n_states: int) -> Self:
        start = super().for_training(data, n_states)
        is_informed = start.prior_counts is not None or data.states is not None
        return start.with_values({"yields": False}) if is_informed else start

    def update(self, totals: FloatArray) -> dict[str, FloatArray]:
        if not self.yields:
            return super().update(totals)
        # A few sequences make the maximum likelihood start certain of their first states, and it
        # would then overrule the first observations of any other.
        return {"startprob": _core.normalise_above_floor(totals, self.startprob, START_COST)}

    def constrained(self, free: FloatArray) -> tuple[Self, FloatArray]:
        start, rest = super().constrained(free)
        # A probability that is below its floor may stay there.
        if self.yields and not self.is_stationary:
            start.startprob = np.maximum(start.startprob, np.minimum(self.startprob, START_COST))
        return start, rest


@dataclass
class FixedTransitions(Distributions, Transitions):
    """One matrix for every step."""

    name, is_fixed = "transmat", True

    transmat: FloatArray = parameter("t", ("state", "state"), "simplex")

    def log_transitions(self, conditions: FloatArray) -> FloatArray:
        return np.broadcast_to(self.log_probabilities(), (len(conditions), *self.allowed.shape))

    def statistics(self, conditions: FloatArray, xi: FloatArray) -> FloatArray:
        return np.asarray(xi.sum(axis=0))

    def seeded(self, conditions: FloatArray, transmat: FloatArray, visits: FloatArray) -> Self:
        return self.with_values({"transmat": transmat})

    def independent_axes(self) -> Axes:
        return ("state",)

    def typical(self) -> FloatArray:
        return self.probabilities
