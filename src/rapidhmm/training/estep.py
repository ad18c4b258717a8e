"""The E-step: what the data says about the parameters, in sums that add across sequences."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add, methodcaller
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from rapidhmm._types import AnyArray, FloatArray
from rapidhmm.chains.chain import ChainTotals, Outputs
from rapidhmm.components.sums import Sums, Term
from rapidhmm.data.block import Block
from rapidhmm.data.dataset import Dataset, greatest_weight
from rapidhmm.emissions import repeats
from rapidhmm.engine import parallel, passes, recursions
from rapidhmm.errors import ImpossibleSequenceError
from rapidhmm.parameters import Parameters

if TYPE_CHECKING:
    from rapidhmm.training.direct import Expansions

# A task's sums are cleared and added once, which must cost little beside its steps.
_STEPS_PER_ROW_OF_SUMS = 8
_LONG_PATH = 1 << 20  # steps, past which a path is held in the smallest type


@dataclass
class Totals(Sums):
    """The sufficient statistics of some sequences."""

    log_likelihood: float
    chain: ChainTotals
    emissions: Any  # the family's own
    expansions: Expansions | None = None  # under constraints

    def __reduce_ex__(self, protocol: Any) -> Any:
        *named, state = super().__reduce_ex__(protocol)
        return *named, state | {"expansions": self.expansions and self.expansions.plain()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Arrays pickled out of band can lie at any address.
        self.__dict__ = copy.deepcopy(state)
        if state.get("expansions") is not None:
            from rapidhmm.training.direct import Expansions

            self.expansions = Expansions.from_plain(vars(self)["expansions"])


# Of a block, under some parameters, on so many threads.
EStep: TypeAlias = Callable[[Block, Parameters, int], Totals]
Keep: TypeAlias = Callable[[str, Term], None]  # of a component's role, and one of its terms


def over(dataset: Dataset, e_step: EStep, parameters: Parameters, n_threads: int) -> Totals:
    return reduce(add, dataset.map(e_step, parameters, n_threads))


def m_step(parameters: Parameters, totals: Totals) -> Parameters:
    chain, family = parameters.chain, parameters.family
    free = Parameters(
        chain.updated(totals.chain), family.updated(totals.emissions), parameters.roles
    )
    if parameters.constraints is None:
        return free
    from rapidhmm.training import direct

    return direct.m_step(parameters, free, totals.chain, totals.expansions)


def terms(data: Block, parameters: Parameters) -> tuple[float, dict[str, list[Term]]]:
    """The log-likelihood, and each component's expected one. Their blocks depend only on sizes."""
    found: dict[str, list[Term]] = {role: [] for role in parameters.by_role()}
    totals = _Smoother(parameters, data, lambda role, term: found[role].append(term)).run(None)[0]
    for role, own in parameters.chain.terms(totals.chain).items():
        found[role] += own
    return totals.log_likelihood, found


def baum_welch(data: Block, parameters: Parameters, n_threads: int) -> Totals:
    """Every path that agrees with the known states, weighted by its posterior."""

    def work(span: Block, entering: passes.Edges | None) -> tuple[Totals, passes.Edges]:
        return _Smoother(parameters, span).run(entering)

    if parallel.is_one_task(data):
        return work(data, None)[0]
    n_rows = sum(value.size for value in parameters.values().values()) // parameters.n_states
    least = _STEPS_PER_ROW_OF_SUMS * n_rows // (1 + parameters.n_states // 128)
    kernel, scorer = parameters.chain.kernel, parameters.scores
    return reduce(
        add, parallel.map_tasks(parallel.SMOOTHING, kernel, scorer, data, n_threads, work, least)
    )


def counting(data: Block, parameters: Parameters, n_threads: int) -> Totals:
    """Every state is known."""
    assert data.states is not None
    totals = count_path(parameters, data, data.states)
    for block, path, previous in parameters.along(data, data.states):
        logs = parameters.step_log_probabilities(block, path, previous)
        require_possible_labels(block, logs)
        if block.weights is not None:
            logs *= np.repeat(block.weights, block.lengths)
        totals.log_likelihood += float(logs.sum())
    return totals


def viterbi(data: Block, parameters: Parameters, n_threads: int) -> Totals:
    """Viterbi training: only the best path that agrees with the known states."""
    kind = np.min_scalar_type(parameters.n_states - 1) if len(data) > _LONG_PATH else np.int64
    path = np.empty(len(data), kind)
    logs = recursions.viterbi(parameters.chain.kernel, parameters.scores, data, path, n_threads)
    totals = count_path(parameters, data, path)
    totals.log_likelihood = _weighted_sum(logs, data)
    return totals


def count_path(parameters: Parameters, data: Block, path: AnyArray) -> Totals:
    """The statistics of one path, with no log-likelihood."""
    chain, family, n = parameters.chain, parameters.family, parameters.n_states
    totals, sums = chain.no_totals(), _EmissionSums(parameters)
    totals.terms = [] if sums.keep else None
    for block, states, previous in parameters.along(data, path):
        weights = 1.0 if block.weights is None else np.repeat(block.weights, block.lengths)
        chain.count_path(states, block, previous, weights, totals)
        if chain.start_columns:
            firsts = np.eye(n)[states[block.starts]]
            chain.count_starts(
                block, firsts if block.weights is None else firsts * block.weights[:, None], totals
            )
        found = parameters.lookup(observed := parameters.observed(block))
        if found is None:
            gamma = np.zeros((len(block), n))
            gamma[np.arange(len(block)), states] = weights
            sums.add(family.statistics(observed, gamma), observed, gamma)
        else:
            np.add.at(sums.rows_of_table(found[0]).ravel(), found[1] * n + states, weights)
        sums.pass_on(totals, 1.0)
    totals.terms = None
    return Totals(0.0, totals, sums.total(), sums.expansions)


def require_possible_labels(block: Block, logs: FloatArray) -> None:
    """Refuse the first known state whose step has a log-probability of ``-inf``."""
    assert block.states is not None
    if logs[step := int(logs.argmin())] == -np.inf:
        (sequence, within), state = block.locate(step), block.states[step]
        cause = f"the topology or a parameter forbids its state at step {within}, {state}"
        raise ImpossibleSequenceError(sequence, within, cause + block.row_note(step))


class _EmissionSums:
    """The family's statistics so far, with gamma by table row held back until the end.

    Under constraints, or if asked, it also hands each term of the expected log-likelihood on.
    """

    def __init__(self, parameters: Parameters, keep: Keep | None = None) -> None:
        self._parameters, self.keep, self.expansions = parameters, keep, None
        if parameters.constraints is not None:
            from rapidhmm.training.direct import Expansions

            self.expansions = Expansions()
            self.keep = partial(self.expansions.add, parameters)
        self._total: Any = None
        self._by_table: dict[int | Block, FloatArray] = {}

    def add(self, statistics: Any, rows: int | Block, gamma: FloatArray) -> None:
        """``rows`` are the steps, or a table's bound."""
        self._total = statistics if self._total is None else self._total + statistics
        if self.keep:
            logs = methodcaller("log_density" if isinstance(rows, Block) else "table", rows)
            self.keep("emissions", Term(logs, gamma))

    def pass_on(self, totals: ChainTotals, unit: float) -> None:
        """Take the terms that a chain has left in its totals."""
        while totals.terms and self.keep:
            role, (logs, weights) = totals.terms.pop(0)
            self.keep(role, Term(logs, weights * unit))

    def rows_of_table(self, bound: int | Block) -> FloatArray:
        if bound not in self._by_table:
            n_rows = len(bound) if isinstance(bound, Block) else bound + 1
            self._by_table[bound] = np.zeros((n_rows, self._parameters.n_states))
        return self._by_table[bound]

    def total(self, unit: float = 1.0) -> Any:
        """``unit`` is the weight that a count of 1 in a table stands for."""
        family = self._parameters.family
        for bound, counts in self._by_table.items():
            gamma = counts if unit == 1 else counts * unit
            self.add(repeats.table_statistics(family, bound, gamma), bound, gamma)
        return self._total


class _Smoother:
    """Forward-backward over one task's blocks."""

    def __init__(self, parameters: Parameters, data: Block, keep: Keep | None = None) -> None:
        self.parameters, self.data = parameters, data
        self.chain_totals, self.sums = parameters.chain.no_totals(), _EmissionSums(parameters, keep)
        if self.sums.keep:
            self.chain_totals.terms, self.chain_totals.only_terms = [], keep is not None
        # The kernels take weights up to 1.
        self.unit = greatest_weight(data)

    def run(self, entering: passes.Edges | None) -> tuple[Totals, passes.Edges]:
        kernel, data = self.parameters.chain.kernel, self.data
        logs, leaving = passes.forward_backward(
            kernel, self.scores, data, passes.score_possible, self.smooth, entering
        )
        self.chain_totals.terms = self.chain_totals.only_terms = None
        chain = self.chain_totals if self.unit == 1 else self.chain_totals * self.unit
        emissions = self.sums.total(self.unit)
        return Totals(_weighted_sum(logs, data), chain, emissions, self.sums.expansions), leaving

    def scores(self, block: Block) -> passes.Scores:
        """Also keeps what the family can reuse for the statistics of the same block."""
        parameters, observed = self.parameters, self.parameters.observed(block)
        is_plain = block.states is None and not parameters.chain.start_columns
        self.found = parameters.lookup(observed) if is_plain else None
        if self.found is not None:
            return parameters.table(self.found[0]), self.found[1]
        self.observed = observed
        densities, self.statistics_of = parameters.family.evaluate(observed)
        scores = parameters.chain.started(parameters.as_scores(densities, len(block)), block)
        return passes.constrain(scores, block), None

    def smooth(self, trellis: passes.Trellis, block: Block, message: Any) -> Any:
        chain, found = self.parameters.chain, self.found
        out = Outputs(
            None if block.weights is None else np.maximum(block.weights / self.unit, 1e-300),
            None if found else np.empty((len(block), chain.n_states)),
            self.sums.rows_of_table(found[0]) if found else None,
        )
        message = chain.smooth(trellis, block, message, out, self.chain_totals)
        if out.gamma is not None:
            if chain.start_columns:
                chain.count_starts(block, out.gamma[block.starts], self.chain_totals)
            gamma = out.gamma if self.unit == 1 else out.gamma * self.unit
            own = None if self.chain_totals.only_terms else self.statistics_of(gamma)
            self.sums.add(own, self.observed, gamma)
        if self.chain_totals.terms:
            self.sums.pass_on(self.chain_totals, self.unit)
        return message


def _weighted_sum(logs: FloatArray, data: Block) -> float:
    if data.weights is not None:
        logs = logs * data.weights
    return float(logs[0] if len(logs) == 1 else logs.sum())
