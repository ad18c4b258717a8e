"""Several models that go through EM together, each on one of some data sets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from rapidhmm import _core
from rapidhmm._types import BoolArray, FloatArray, IntArray
from rapidhmm.components.base import Component
from rapidhmm.data.block import Block
from rapidhmm.data.dataset import Dataset
from rapidhmm.engine import recursions
from rapidhmm.engine.threads import map_in_order
from rapidhmm.errors import ImpossibleSequenceError
from rapidhmm.parameters import Parameters
from rapidhmm.training import estep
from rapidhmm.training.estep import EStep, Totals

_STEPS_WORTH_A_THREAD = 10_000


class Batch(ABC):
    """K models of one kind and size. Never changed once made.

    For an E-step, the models of a data set must be adjacent, and every data set have as many.
    """

    shares_passes: ClassVar[bool] = False  # so that one model more costs next to no Python

    datasets: Sequence[Dataset]
    owners: IntArray  # (K,): each model's data set

    def __len__(self) -> int:
        return len(self.owners)

    @abstractmethod
    def __getitem__(self, model: int) -> Parameters: ...

    @abstractmethod
    def values(self) -> dict[str, FloatArray]:
        """Each estimated parameter, with an axis for the models before its own."""

    @abstractmethod
    def overlaps(self, paths: Sequence[IntArray]) -> FloatArray:
        """(K, N, N): gamma summed by the states of a path, for one model on each data set."""

    @abstractmethod
    def e_step(self) -> tuple[FloatArray, Any]:
        """The (K,) objectives, with -inf for a model that rules its data out, and statistics."""

    @abstractmethod
    def m_step(self, totals: Any) -> Self: ...

    @abstractmethod
    def totals_of(self, totals: Any, model: int) -> Totals:
        """One model's statistics. Those of its emissions may be None, unless it is alone."""

    @abstractmethod
    def log_priors(self) -> FloatArray: ...

    @abstractmethod
    def collapsed_weights(self, totals: Any) -> FloatArray | None:
        """(K,): the weight in each one's collapsed states, above 0 if it has any; or None."""

    @abstractmethod
    def take(self, models: IntArray) -> Self: ...

    @abstractmethod
    def joined(self, others: Sequence[Self]) -> Self:
        """These models, followed by others on the same list of data sets."""

    @abstractmethod
    def seeded(self, labels: Sequence[IntArray], blurs: FloatArray, kept: frozenset[str]) -> Self:
        """With emissions that are estimated from guesses, but for the ``kept`` parameters.

        ``labels`` is (members, steps) for each data set. Each member has a blur: the share of each
        step that is spread evenly over the states.
        """

    @abstractmethod
    def timed(self, transmats: FloatArray, visits: FloatArray) -> Self:
        """With chains that resemble (K, N, N) matrices, given (K, N) counts of the states."""

    @abstractmethod
    def opened(self, kept: frozenset[str]) -> Self:
        """`Chain.opened`, for as much data as each model has."""

    @abstractmethod
    def unconstrained(self) -> FloatArray:
        """(K, parameters): all that is estimated, in the forms that `Domain` gives."""

    @abstractmethod
    def has_units(self) -> BoolArray:
        """Which columns of `unconstrained` depend on the data's units."""

    @abstractmethod
    def constrained(self, free: FloatArray) -> Self:
        """The inverse of `unconstrained`, with the zeros and the floors of these models."""


class ModelList(Batch):
    """Any models on one data set, with any E-step: a pass over the data for each."""

    def __init__(
        self, models: Sequence[Parameters], data: Dataset, e_step: EStep, n_threads: int
    ) -> None:
        self.models, self.datasets, self.owners = models, [data], np.zeros(len(models), np.int64)
        self._e_step, self._n_threads = e_step, n_threads

    def _of(self, models: Sequence[Parameters]) -> Self:
        return type(self)(models, self.datasets[0], self._e_step, self._n_threads)

    def __getitem__(self, model: int) -> Parameters:
        return self.models[model]

    def values(self) -> dict[str, FloatArray]:
        names = (name for part in self.models[0].components() for name in part.estimated_values())
        each = [model.values() for model in self.models]
        return {name: np.array([values[name] for values in each]) for name in names}

    def overlaps(self, paths: Sequence[IntArray]) -> FloatArray:
        (model,), (data,), (path,) = self.models, self.datasets, paths
        assert isinstance(data, Block)
        gamma = np.empty((len(data), model.n_states))
        recursions.posteriors(model.chain.kernel, model.densities, data, gamma)
        return _core.sum_by_index(gamma, path, model.n_states)[None]

    def e_step(self) -> tuple[FloatArray, list[Totals | None]]:
        (data,), n_threads = self.datasets, self._n_threads
        is_parallel = len(self) > 1 and isinstance(data, Block)

        def measure(parameters: Parameters) -> Totals | None:
            try:
                return estep.over(data, self._e_step, parameters, 1 if is_parallel else n_threads)
            except ImpossibleSequenceError:
                return None

        is_shared = is_parallel and len(data) >= _STEPS_WORTH_A_THREAD
        totals = list(map_in_order(measure, self.models, n_threads if is_shared else 1))
        logs = np.array([own.log_likelihood if own else -np.inf for own in totals])
        return logs + self.log_priors(), totals

    def m_step(self, totals: list[Totals | None]) -> Self:
        pairs = zip(self.models, totals, strict=True)
        return self._of([estep.m_step(model, own) if own else model for model, own in pairs])

    def totals_of(self, totals: list[Totals], model: int) -> Totals:
        return totals[model]

    def log_priors(self) -> FloatArray:
        return np.array([model.log_prior() for model in self.models])

    def collapsed_weights(self, totals: list[Totals | None]) -> FloatArray | None:
        weights = np.zeros(len(self.models))
        for k, (model, own) in enumerate(zip(self.models, totals, strict=True)):
            if own and (shares := model.family.collapsed_shares()).any():
                weights[k] = ((own.chain.counts.sum(axis=0) + 1e-300) * shares).sum()
        return weights if weights.any() else None

    def take(self, models: IntArray) -> Self:
        return self._of([self.models[model] for model in models.tolist()])

    def joined(self, others: Sequence[Self]) -> Self:
        return self._of([model for batch in (self, *others) for model in batch.models])

    def seeded(self, labels: Sequence[IntArray], blurs: FloatArray, kept: frozenset[str]) -> Self:
        (data,), models = self.datasets, []
        assert isinstance(data, Block)
        for k, model in enumerate(self.models):
            gamma = guess_weights(data, labels[0][k : k + 1], model.n_states, blurs[k : k + 1])
            family = model.family.seeded_but_for(kept, model.observed(data), gamma)
            models.append(model.replaced(family=family))
        return self._of(models)

    def timed(self, transmats: FloatArray, visits: FloatArray) -> Self:
        (data,), each = self.datasets, zip(self.models, transmats, visits, strict=True)
        assert isinstance(data, Block)
        return self._of([p.replaced(next(p.chain.proposals(A, n, data))) for p, A, n in each])

    def opened(self, kept: frozenset[str]) -> Self:
        sizes = len(self.datasets[0]) + 1, len(self.datasets[0].lengths)
        return self._of([p.replaced(p.chain.opened(*sizes, kept)) for p in self.models])

    def unconstrained(self) -> FloatArray:
        return np.vstack([side_by_side(model.components(), 1) for model in self.models])

    def has_units(self) -> BoolArray:
        return np.hstack([own for part in self.models[0].components() for own in part.has_units(1)])

    def constrained(self, free: FloatArray) -> Self:
        models = []
        for model, row in zip(self.models, free[:, None], strict=True):
            parts = {}
            for role, part in model.by_role().items():
                parts[role], row = part.constrained(row)
            models.append(model.with_components(parts))
        return self._of(models)


def side_by_side(parts: Sequence[Component], n_models: int) -> FloatArray:
    """(models, parameters): the unconstrained forms of some components."""
    columns = [own for part in parts for own in part.unconstrained(n_models)]
    return np.concatenate(columns, axis=1) if columns else np.empty((n_models, 0))


def guess_weights(data: Block, labels: IntArray, n_states: int, blurs: FloatArray) -> FloatArray:
    """(steps, members * states): what stands in for gamma, given (members, steps) guesses."""
    gamma = _core.weigh_labels(labels, n_states, blurs)
    if data.weights is not None:
        gamma *= np.repeat(data.weights / data.weights.max(), data.lengths)[:, None]
    return gamma
