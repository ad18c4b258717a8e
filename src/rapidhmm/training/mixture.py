"""EM for a mixture of models, in which one model generates each whole sequence (Smyth 1997)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias, cast

import numpy as np

from rapidhmm._types import BoolArray, FloatArray, IntArray
from rapidhmm.data.block import Block
from rapidhmm.distributions import MIN_PROBABILITY, log
from rapidhmm.engine import recursions
from rapidhmm.parameters import Parameters
from rapidhmm.training import estep
from rapidhmm.training.acceleration import can_accelerate
from rapidhmm.training.batch import Batch, ModelList
from rapidhmm.training.em import Record
from rapidhmm.training.estep import Totals
from rapidhmm.training.fit import prepare_data
from rapidhmm.training.monitor import ConvergenceMonitor, is_over
from rapidhmm.training.plan import Plan
from rapidhmm.training.runs import Runs

# A sequence with a smaller responsibility may be left out of a cluster's E-step, which costs the
# objective no more than this. One below the second must be, or the kernels would meet subnormals.
NEGLIGIBLE, _MIN_RESPONSIBILITY = 1e-16, 1e-200


class Mixture(NamedTuple):
    models: Sequence[Parameters]
    weights: FloatArray


class MixtureTotals(NamedTuple):
    responsibilities: FloatArray  # (sequences, clusters)
    totals: list[Totals | None]  # None for a cluster with no sequence


MixtureRecord: TypeAlias = Record[Mixture, MixtureTotals]


class Cluster:
    """How one model of a mixture is fitted, and the data as that model reads it."""

    def __init__(self, plan: Plan, data: Block) -> None:
        self.plan = plan
        self.data, self.e_step = prepare_data(data, plan.viterbi)
        self.weights = np.ones(len(data.lengths)) if data.weights is None else data.weights
        self.weights = self.weights[self.weights > 0]
        self._kept: tuple[BoolArray, Block] | None = None

    def log_likelihoods(self, model: Parameters) -> FloatArray:
        """Of each sequence or, in Viterbi training, of its best path."""
        arguments, n_threads = (model.chain.kernel, model.scores, self.data), self.plan.n_threads
        logs = recursions.score(*arguments, n_threads)
        if self.plan.viterbi and (is_possible := logs > -np.inf).any():
            data = self.chosen(is_possible)
            path = np.empty(len(data), np.int64)
            logs[is_possible] = recursions.viterbi(*arguments[:2], data, path, n_threads)
        return logs

    def chosen(self, is_chosen: BoolArray) -> Block:
        """A copy of some sequences, with their own weights."""
        numbers, data = np.flatnonzero(is_chosen), self.data
        return data.take(data.starts[numbers], data.lengths[numbers], numbers)

    def statistics(self, model: Parameters, responsibilities: FloatArray) -> Totals | None:
        if not (counts := responsibilities > NEGLIGIBLE).any():
            return None
        is_most = 2 * self.data.lengths[counts].sum() > len(self.data)
        counts |= is_most and responsibilities.min() > _MIN_RESPONSIBILITY
        if self._kept is None or not np.array_equal(self._kept[0], counts):
            block = self.chosen(counts)
            block.weights = np.empty(len(block.lengths))
            self._kept = counts, block
        block = self._kept[1]
        assert block.weights is not None
        # In place: the block's parts see the same array, and keep what was derived from them.
        block.weights[:] = (responsibilities * self.weights)[counts]
        return self.e_step(block, model, self.plan.n_threads)


def posteriors(logs: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each sequence's log-likelihood and responsibilities, from (sequences, clusters) logs.

    A sequence that every cluster rules out gets ``-inf`` and zeros.
    """
    logs = logs + log(weights)
    best = logs.max(axis=1, keepdims=True)
    best[best == -np.inf] = 0
    with np.errstate(under="ignore"):
        shares = np.exp(logs - best)
        sums = shares.sum(axis=1, keepdims=True)
        return (best + log(sums))[:, 0], shares / np.maximum(sums, 1)


def log_likelihoods(clusters: Sequence[Cluster], models: Sequence[Parameters]) -> FloatArray:
    return np.column_stack([c.log_likelihoods(m) for c, m in zip(clusters, models, strict=True)])


@dataclass
class _Iterate:
    """A mixture with its data. It has what `Runs` asks of a `Batch` of one model."""

    clusters: Sequence[Cluster]
    mixture: Mixture
    owners: ClassVar[IntArray] = np.zeros(1, np.int64)

    def __len__(self) -> int:
        return 1

    def e_step(self) -> tuple[FloatArray, MixtureTotals]:
        clusters, (models, weights) = self.clusters, self.mixture
        logs, shares = posteriors(log_likelihoods(clusters, models), weights)
        if logs.min() == -np.inf:  # the largest cluster's E-step says where and why
            shares[logs.argmin(), weights.argmax()] = 1
        each = zip(clusters, models, shares.T, strict=True)
        totals = [cluster.statistics(model, own) for cluster, model, own in each]
        objective = clusters[0].weights @ logs + sum(model.log_prior() for model in models)
        return np.array([objective]), MixtureTotals(shares, totals)

    def m_step(self, found: MixtureTotals) -> _Iterate:
        pairs = zip(self.mixture.models, found.totals, strict=True)
        models = [estep.m_step(model, own) if own else model for model, own in pairs]
        sizes = self.clusters[0].weights @ found.responsibilities
        return _Iterate(self.clusters, Mixture(models, sizes / sizes.sum()))

    def _batches(self) -> list[ModelList]:
        pairs = zip(self.clusters, self.mixture.models, strict=True)
        return [ModelList([model], cluster.data, cluster.e_step, 1) for cluster, model in pairs]

    def unconstrained(self) -> FloatArray:
        logs = np.log(np.maximum(self.mixture.weights, MIN_PROBABILITY))
        return np.hstack([*(batch.unconstrained() for batch in self._batches()), logs[None]])

    def has_units(self) -> BoolArray:
        own = np.zeros(len(self.clusters), bool)
        return np.hstack([*(batch.has_units() for batch in self._batches()), own])

    def constrained(self, free: FloatArray) -> _Iterate:
        models = []
        for batch in self._batches():
            own, free = np.hsplit(free, [len(batch.has_units())])
            models.append(batch.constrained(own)[0])
        weights = np.maximum(np.exp(free[0] - free.max()), MIN_PROBABILITY)
        return _Iterate(self.clusters, Mixture(models, weights / weights.sum()))


def fit_mixture(
    clusters: Sequence[Cluster],
    start: Mixture,
    monitor: ConvergenceMonitor,
    accelerate: bool = False,
) -> MixtureRecord:
    pairs = zip(start.models, clusters, strict=True)
    accelerate = accelerate and all(can_accelerate(model, c.e_step) for model, c in pairs)
    runs = Runs(cast(Batch, _Iterate(clusters, start)), accelerate)
    runs.until(lambda runs: is_over(monitor, runs.history[-1].item()), monitor.n_iter)
    last, found, previous = cast("Record[_Iterate, MixtureTotals]", runs.record)
    return Record(last.mixture, found, previous.mixture)
