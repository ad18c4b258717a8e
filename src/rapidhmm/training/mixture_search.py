"""Start values for a mixture of models.

Some starts spread the clusters over the sequences, as k-means++ does over points (Arthur and
Vassilvitskii 2007), and the others give each cluster a few at random. Each model's states are then
chosen afresh from its own sequences. In each round, the worse half of the starts is dropped and the
rest try choosing states again. The winner then tries its weakest cluster in other places.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rapidhmm._types import BoolArray, FloatArray, Generator, IntArray
from rapidhmm.data.block import Block
from rapidhmm.distributions import MIN_PROBABILITY
from rapidhmm.parameters import Parameters
from rapidhmm.training import estep
from rapidhmm.training.fit import start_values
from rapidhmm.training.mixture import Cluster, Mixture, fit_mixture, log_likelihoods
from rapidhmm.training.monitor import ConvergenceMonitor
from rapidhmm.training.online import smoothed
from rapidhmm.training.plan import Plan

# The search sees this many steps, and at least so many sequences for each cluster.
_SAMPLE_STEPS, _SAMPLE_SEQUENCES = 100_000, 20
# A quick choice of one model's start values: from so many steps, and with so many starts.
_QUICK_STEPS, _QUICK_STARTS = 3000, 3
_FEW_STEPS, _FEW_SEQUENCES = 30, 3  # of a random start
_ITERATIONS = 8  # of every start. Each later round has twice as many.
_GAIN = 1.0  # in the objective, which counts as finding another optimum
_CLEAR_MARGIN = 0.02  # of the median lead of a cluster's model, on its own sequences
_BACKGROUND = 0.5  # the weight of all sequences in a seed's model, beside the seed's 1


class _Run(NamedTuple):
    is_sound: bool  # no cluster is empty, and no state has collapsed
    objective: float
    mixture: Mixture


@dataclass
class _PlanForPart(Plan):
    """For a search on some of the sequences, with the labels and the floors of all of them."""

    template: Parameters | None = None

    def prepared(self, data: Block, min_probability: float) -> Parameters:
        assert self.template is not None
        return self.template


def choose_mixture(clusters: Sequence[Cluster], n_init: int, tol: float, rng: Generator) -> Mixture:
    """Clusters of the same model must share one plan."""
    n = len(clusters)
    search = _Search(clusters, tol, rng)
    is_listed = len(set(search.firsts)) == n
    has_values = [_has_values(*pair) for pair in zip(clusters, search.given.models, strict=True)]
    if n == 1 or (is_listed and all(map(all, has_values))):
        return search.given

    runs = [search.run(search.start(number % 3 == 0)) for number in range(n_init)]
    if is_listed and any(map(any, has_values)):
        runs[-1] = search.run(search.given)
    while len(runs) > 1:
        better = sorted(runs, key=_rank, reverse=True)[: (len(runs) + 1) // 2]
        runs = [search.improved(run, range(n)) for run in better]
    (best,), n_failures = runs, 0
    for _ in range(n_init - 1 + n):
        other = search.with_weakest_moved(best, n_failures)
        n_failures = 0 if _rank(other) > (best.is_sound, best.objective + _GAIN) else n_failures + 1
        best = max(best, other, key=_rank)
        if n_failures > n_init // 2:
            break
    for number in range(n):
        best = search.improved(best, [number], is_thorough=True)
    if len(search.lengths) == len(clusters[0].data.lengths):
        return best.mixture
    # A fit to a sample can rule out a rare value that only the rest of the data holds.
    sizes = search.lengths.sum(), len(search.lengths)
    pairs = zip(clusters, best.mixture.models, strict=True)
    models = [smoothed(model, *sizes, own.plan, own.plan.given) for own, model in pairs]
    return Mixture(models, best.mixture.weights)


def _rank(run: _Run) -> tuple[bool, float]:
    return run.is_sound, run.objective


def _has_values(cluster: Cluster, model: Parameters) -> list[bool]:
    """Whether the user gave the emissions' parameters, and the transitions'."""
    given = cluster.plan.given
    return [name in given for name in model.family.estimated_values()] + [
        (model.n_states == 1 and bool(given)) or model.chain.transitions.is_given(given)
    ]


def _some(
    lengths: IntArray, among: BoolArray, n_steps: int, n_sequences: int, rng: Generator
) -> BoolArray:
    """Random sequences with at least so many steps, and at least so many of them."""
    order = rng.permutation(np.flatnonzero(among))
    enough = int(np.cumsum(lengths[order]).searchsorted(n_steps)) + 1
    is_chosen = np.zeros(len(lengths), bool)
    is_chosen[order[: max(enough, n_sequences)]] = True
    return is_chosen


class _Search:
    def __init__(self, clusters: Sequence[Cluster], tol: float, rng: Generator) -> None:
        n, lengths = len(clusters), clusters[0].data.lengths
        self.tol, self.rng = tol, rng
        # For each cluster, the first that has the same model.
        self.firsts = [next(k for k in range(n) if clusters[k].plan is c.plan) for c in clusters]
        self.plans, starts = {}, {}
        for k in dict.fromkeys(self.firsts):
            plan, data = clusters[k].plan, clusters[k].data
            template = plan.prepared(data, MIN_PROBABILITY)
            self.plans[k] = _PlanForPart(**vars(replace(plan, random_state=rng)), template=template)
            starts[k] = start_values(self.plans[k], data, clusters[k].e_step)
        self.given = Mixture([starts[k] for k in self.firsts], np.full(n, 1 / n))
        is_chosen = _some(lengths, lengths > 0, _SAMPLE_STEPS, _SAMPLE_SEQUENCES * n, rng)
        if not is_chosen.all():
            clusters = [Cluster(cluster.plan, cluster.chosen(is_chosen)) for cluster in clusters]
        self.clusters, self.lengths = clusters, clusters[0].data.lengths
        self.weights = clusters[0].weights

    @cached_property
    def pooled(self) -> list[tuple[Parameters, FloatArray]]:
        """Each model as fitted to all sequences that it allows, and its log-likelihoods."""
        found = {}
        for k in self.plans:
            cluster, model = self.clusters[k], self.given.models[k]
            is_possible = cluster.log_likelihoods(model) > -np.inf
            fitted = _adapted(cluster, model, is_possible.astype(float), _ITERATIONS)
            found[k] = fitted, cluster.log_likelihoods(fitted)
        return [found[k] for k in self.firsts]

    def run(self, start: Mixture, n_iter: int = _ITERATIONS) -> _Run:
        monitor = ConvergenceMonitor(self.tol, n_iter, False)
        mixture, found, _ = fit_mixture(self.clusters, start, monitor)
        assert found is not None
        has_collapsed = any(model.family.has_collapsed() for model in mixture.models)
        return _Run(all(found.totals) and not has_collapsed, monitor.history[-1], mixture)

    def start(self, is_spread: bool) -> Mixture:
        n = len(self.clusters)
        mixture = Mixture(self._spread() if is_spread else self._random(), np.full(n, 1 / n))
        return self.restarted(self.run(mixture, 3).mixture, range(n))

    def improved(self, run: _Run, numbers: Sequence[int], is_thorough: bool = False) -> _Run:
        """The better of carrying on, and of starting some models again."""
        starts = run.mixture, self.restarted(run.mixture, numbers, is_thorough)
        return max((self.run(start, 2 * _ITERATIONS) for start in starts), key=_rank)

    def with_weakest_moved(self, run: _Run, attempt: int) -> _Run:
        """The cluster that would be missed least starts again, within one that fits badly.

        EM cannot do this, and so stays with two clusters in one group and one across two.
        """
        models, n = list(run.mixture.models), len(self.clusters)
        logs = log_likelihoods(self.clusters, models)
        owners, (second, best) = logs.argmax(axis=1), np.sort(logs, axis=1)[:, -2:].T
        weakest = int(np.bincount(owners, self.weights * (best - second), n).argmin())
        steps = np.bincount(owners, self.weights * self.lengths, n)
        others = [k for k in range(n) if k != weakest and steps[k]] or [weakest]
        fits = np.bincount(owners, self.weights * best, n)[others] / steps[others]
        divided = others[fits.argsort()[attempt % len(others)]]
        few = _some(self.lengths, owners == divided, _FEW_STEPS, 1, self.rng)
        models[weakest] = self._fresh(weakest, few, False) or models[weakest]
        moved = self.run(Mixture(models, np.full(n, 1 / n)), 3)
        return self.improved(moved, [weakest, divided])

    def _random(self) -> list[Parameters]:
        """Each model from a few sequences. They differ in their states more than `_spread`'s."""
        models = [model for model, _ in self.pooled]
        for k, (_, logs) in enumerate(self.pooled):
            few = _some(self.lengths, logs > -np.inf, _FEW_STEPS, _FEW_SEQUENCES, self.rng)
            models[k] = self._fresh(k, few, False) or models[k]
        return models

    def _spread(self) -> list[Parameters]:
        """Each model leans to one sequence, which those before it fit worse than a pooled one."""
        models = [model for model, _ in self.pooled]
        best = np.full(len(self.lengths), -np.inf)
        for k in self.rng.permutation(len(models)):
            cluster, (model, logs) = self.clusters[k], self.pooled[k]
            if not (is_possible := logs > -np.inf).any():
                continue
            loss = np.subtract(logs, best, np.zeros(len(logs)), where=is_possible)
            loss = np.maximum(np.where(loss == np.inf, 1e100, loss / self.lengths), 0)
            odds = (loss if loss.any() else is_possible) * (self.weights / self.weights.max())
            seed = self.rng.choice(len(odds), p=odds / odds.sum())
            # As much weight in all as the data has, so that priors count as they will in the fit.
            own, whole = self.weights[seed] * self.lengths[seed], self.weights @ self.lengths
            shares = is_possible * _BACKGROUND
            shares[seed] += whole / own
            models[k] = _adapted(cluster, model, shares, 2)
            best = np.maximum(best, cluster.log_likelihoods(models[k]))
        return models

    def restarted(
        self, mixture: Mixture, numbers: Sequence[int], is_thorough: bool = False
    ) -> Mixture:
        """With new start values for some models, from the sequences that each fits best."""
        models, logs = list(mixture.models), log_likelihoods(self.clusters, mixture.models)
        owners = np.where(logs.max(axis=1) > -np.inf, logs.argmax(axis=1), -1)
        second, best = np.sort(np.maximum(logs, -1e300), axis=1)[:, -2:].T
        margins = (best - second) / self.lengths
        for k in numbers:
            # A model can keep a state for a stray sequence, which another then fits nearly as well.
            if (is_member := owners == k).any():
                is_member &= margins >= _CLEAR_MARGIN * min(np.median(margins[is_member]), 100)
            models[k] = self._fresh(k, is_member, is_thorough) or models[k]
        sizes = np.bincount(owners + 1, self.weights, len(models) + 1)[1:] + self.weights.mean()
        return Mixture(models, sizes / sizes.sum())

    def _fresh(self, number: int, is_member: BoolArray, is_thorough: bool) -> Parameters | None:
        if not is_member.any():
            return None
        cluster, plan, seen = self.clusters[number], self.plans[self.firsts[number]], is_member
        if not is_thorough:
            plan = replace(plan, n_init=min(plan.n_init, _QUICK_STARTS))
            seen = _some(self.lengths, is_member, _QUICK_STEPS, 1, self.rng)
        try:
            model = start_values(plan, cluster.chosen(seen), cluster.e_step)
            model = _adapted(cluster, model, is_member.astype(float), 1)
        except ValueError:  # they hold too little to start from, as when all is missing
            return None
        sizes = self.lengths[is_member].sum(), is_member.sum()
        # What its members never do must stay within reach, or no other sequence could join them.
        return smoothed(model, *sizes, plan, plan.given)


def _adapted(cluster: Cluster, model: Parameters, shares: FloatArray, n_iter: int) -> Parameters:
    """After some steps of EM in which each sequence counts by its share."""
    for _ in range(n_iter):
        totals = cluster.statistics(model, shares)
        model = estep.m_step(model, totals) if totals else model
    return model
