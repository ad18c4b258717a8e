"""A start that each sequence's first row of covariates drives through a multinomial logit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from rapidhmm._types import AnyArray, BoolArray, FloatArray, IntArray
from rapidhmm.chains.fixed import Start
from rapidhmm.chains.multinomial_logit import MultinomialLogit
from rapidhmm.checks import check_count
from rapidhmm.components.newton import MAX_CURVATURE_CELLS, SLOPES, NewtonSums
from rapidhmm.components.separation import separated_by
from rapidhmm.components.specs import parameter
from rapidhmm.data.block import Block
from rapidhmm.data.columns import Columns, read_covariates
from rapidhmm.data.covariates import MAX_COVARIATE, Covariates, find_levels


@dataclass
class LogitStart(MultinomialLogit, Start):  # type: ignore[misc]
    """P(i | x) is in proportion to ``startprob[i] * exp(start_coefs[i] @ (x - start_centres))``."""

    derived_names = ("start_intercepts",)
    slopes_name, centres_name, outcomes = "start_coefs", "start_centres", "first states"

    covariates: Columns = ()

    start_coefs: FloatArray = parameter("s", ("state", "covariate"), SLOPES)
    start_centres: FloatArray = parameter("", ("covariate",), SLOPES)
    start_levels: AnyArray | None = parameter("")

    def declared_columns(self) -> tuple[Any, ...]:
        return read_covariates(self.covariates, "start_covariates")

    @cached_property
    def coding(self) -> Covariates:
        return Covariates(len(self.declared_columns()), self.start_levels, "start_levels_")

    def axis_sizes(self) -> dict[str, int]:
        return {"covariate": self.coding.width}

    def axis_labels(self, axis: str, columns: list[Any]) -> Sequence[Any] | None:
        return self.coding.labels(columns) if axis == "covariate" else None

    def check_size(self, n_states: int) -> None:
        size = (n_states * (self.coding.width + 1)) ** 2
        check_count("(n_components * (start_covariates + 1))**2", size, most=MAX_CURVATURE_CELLS)

    def reference_outcomes(self, allowed: BoolArray) -> IntArray:
        """The first state that is allowed."""
        return np.array(allowed.argmax())

    # ---- From covariates to distributions --------------------------------------------------

    def conditions(self, block: Block, columns: tuple[int, ...]) -> FloatArray:
        """(sequences, width): the design of the first rows of a block of whole sequences."""

        def read(block: Block) -> FloatArray:
            coded = self.coding.coded(_first_rows(block, columns))
            needed = f"known and below {MAX_COVARIATE:g} in size: it drives the start"
            coded.require(abs(coded.rows) < MAX_COVARIATE, needed)
            return coded.rows

        return block.derive(("start", columns, self.coding), read)

    def log_starts(self, conditions: FloatArray) -> FloatArray:
        return self.log_probabilities_at(conditions)[:, 0]

    # ---- Training --------------------------------------------------------------------------

    def plain(self) -> Start:
        own = {name: getattr(self, name) for name in ("startprob", "allowed", "frozen")}
        return Start().with_values(own | {"yields": True})

    def with_levels(self, data: Block, columns: tuple[int, ...]) -> tuple[Self, Block]:
        """A copy that knows the levels of any factors, and the design of the first rows."""
        start, firsts = self, _first_rows(data, columns)
        if self.start_levels is None:
            levels = find_levels(firsts, self.start_coefs is not None, self.coding.name)
            start = self.with_values({"start_levels": levels}).checked(len(self.allowed))
        return start, start.coding.coded(firsts)

    def separations(self, totals: NewtonSums, columns: list[Any], unit: float) -> list[str]:
        found = self.separating_columns(totals, columns, unit)
        return [f"The first states are {separated_by(own)}." for own in found.values()]


def _first_rows(block: Block, columns: tuple[int, ...]) -> Block:
    ones = np.ones_like(block.starts)
    return block.take(block.starts, ones, np.arange(len(ones))).select(columns)
