"""What a fit has to say of its result: what it estimated, and what is unsound."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rapidhmm._types import AnyArray, IntArray
from rapidhmm.chains.chain import ChainTotals
from rapidhmm.data.block import Block
from rapidhmm.data.dataset import Dataset, greatest_weight
from rapidhmm.emissions.base import Emissions
from rapidhmm.emissions.floor import MIN_COUNT
from rapidhmm.engine.passes import each_block
from rapidhmm.parameters import Parameters


@dataclass
class FitReport:
    n_parameters: int | None = None  # counted when it is first asked for
    warnings: list[str] = field(default_factory=list)
    never_left: list[int] = field(default_factory=list)  # states with no transition out
    # For some of the family's parameters, the flat positions of the entries that no data set.
    no_data: dict[str, list[int]] = field(default_factory=dict)
    is_weighted: bool = False
    is_collapsed: bool = False
    needs_states: bool = False  # they held events that X does not show
    # For counting: the start values, and the parameters that were not estimated.
    given: Mapping[str, AnyArray] = field(default_factory=dict)
    frozen: frozenset[str] = frozenset()

    def count(self, parameters: Parameters) -> int:
        if self.n_parameters is None:
            self.n_parameters = count_parameters(
                parameters, self.given, self.frozen, self.never_left
            )
        return self.n_parameters

    def saved(self, parameters: Parameters) -> dict[str, Any]:
        """The fields that a model file holds."""
        self.count(parameters)
        return {
            name: value for name, value in vars(self).items() if name not in ("given", "frozen")
        }

    def estimates_in(self, family: Emissions) -> Emissions:
        """The family to show: with NaN for the entries that no data set."""
        values, changes = family.values(), {}
        for name, places in self.no_data.items():
            changes[name] = values[name].copy()
            changes[name].put(places, np.nan)
        return family.with_values(changes) if changes else family

    def reordered(self, parameters: Parameters, order: IntArray) -> FitReport:
        numbers, report = np.argsort(order).tolist(), FitReport(**self.saved(parameters))
        report.never_left = sorted(numbers[state] for state in self.never_left)
        if self.no_data:
            values = self.estimates_in(parameters.family).reordered(order).values()
            report.no_data = {n: np.flatnonzero(np.isnan(values[n])).tolist() for n in self.no_data}
        report.warnings = [
            re.sub(r"^State (\d+)", lambda found: f"State {numbers[int(found[1])]}", text)
            for text in self.warnings
        ]
        return report


def _degeneracies(fitted: Parameters, totals: ChainTotals, data: Dataset) -> list[str]:
    """A sentence for each state that has collapsed, and for covariates that separate outcomes."""
    found, chain, columns = [], fitted.chain, list(data.columns or range(data.n_columns))
    for part, sums, positions in (
        (chain.transitions, totals.transitions, chain.columns),
        (chain.start, totals.start, chain.start_columns),
    ):
        own = [columns[c] for c in positions]
        separated = [] if sums is None else part.separations(sums, own, greatest_weight(data))
        found += separated or part.degeneracies(own)
    observed = [columns[c] for c in fitted.roles.observed(len(columns))]
    return found + fitted.family.degeneracies(observed)


def report_on(fitted: Parameters, totals: ChainTotals | None, data: Dataset) -> FitReport:
    """``totals`` are from the last E-step if there was one."""
    report, chain = FitReport(), fitted.chain
    if totals is None:
        return report
    report.warnings = _degeneracies(fitted, totals, data)
    report.is_collapsed = bool(report.warnings) and fitted.family.has_collapsed()
    report.no_data = {
        name: np.flatnonzero(entries).tolist()
        for name, entries in fitted.family.without_data().items()
        if not (fitted.constraints and name in fitted.constraints.names)
    }
    counts = totals.counts
    leaving, least = counts[:-1].sum(axis=1), MIN_COUNT * greatest_weight(data)
    if leaving.min() >= least or chain.empties_states:
        return report
    has_prior, allowed = chain.transitions.log_prior() != 0, chain.transitions.allowed
    if not (has_prior or chain.transitions.is_given(chain.transitions.frozen)):
        report.never_left = np.flatnonzero((leaving < least) & (allowed.sum(axis=1) > 1)).tolist()
    is_empty = counts.sum(axis=0) < least
    if not fitted.family.is_given(fitted.family.frozen) and fitted.family.tied_states() is None:
        report.warnings += [
            f"State {state} has no data, so its parameters are not estimates; try fewer states."
            for state in np.flatnonzero(is_empty)
        ]
    if leaving.max() >= least:  # otherwise it is a mixture, which shows no transitions
        report.warnings += [
            f"State {state} is never left in the data, so its transitions are not estimates; try "
            "more data, a transmat_prior or a topology."
            for state in report.never_left
            if not is_empty[state]
        ]
    return report


def count_parameters(
    parameters: Parameters,
    given: Mapping[str, AnyArray],
    frozen: Collection[str],
    never_left: Collection[int] = (),
) -> int:
    """The degrees of freedom of a fit from some start values."""
    total, transitions, constraints = 0, parameters.chain.transitions, parameters.constraints
    if len(never_left) == parameters.n_states and parameters.chain.start.is_stationary:
        total = parameters.n_states - 1  # the data decides the start, if not the transitions
    for component in parameters.components():
        # Its own count may allow for constraints, so what was not estimated is taken from that.
        specs, count = component.specs(), component.n_free_parameters()
        for name, most in component.free_parameters({}).items():
            support = component.support(name, given) & (name not in frozen)
            if component is transitions and len(never_left) == parameters.n_states:
                support = support & False
            elif component is transitions and specs[name].axes[:1] == ("state",):
                support[list(never_left)] = False
            if constraints and name in constraints.names:
                count -= most - constraints.entries(component, name, support).n_free()
            else:
                count -= most - specs[name].domain.n_free(support)
        total += max(count, 0)
    return total


def count_observed_steps(parameters: Parameters, data: Block) -> int:
    """The steps that have an emission: with some response, and all that it depends on."""
    blocks = each_block(parameters.n_states, data)
    return sum(int(parameters.family.is_observed(parameters.observed(b)).sum()) for b in blocks)
