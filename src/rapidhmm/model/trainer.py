"""A model's ``fit``: from its settings to a plan, and from the result back to its attributes."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from rapidhmm._types import ArrayLike, Data, Lengths
from rapidhmm.checks import check_choice, check_count, check_number
from rapidhmm.components.specs import Spec
from rapidhmm.data.arguments import read_states, read_weights
from rapidhmm.data.block import Block
from rapidhmm.data.columns import as_names
from rapidhmm.data.dataset import Dataset, greatest_weight
from rapidhmm.data.reading import Expected, match_columns, read_sequences, refuse_slips
from rapidhmm.data.tables import find_order
from rapidhmm.docstrings import shares_docs
from rapidhmm.emissions.labels import are_characters
from rapidhmm.engine.threads import count_threads
from rapidhmm.errors import ConvergenceWarning, DegenerateFitWarning
from rapidhmm.model.holder import ParameterHolder
from rapidhmm.model.store import Store
from rapidhmm.parameters import Parameters
from rapidhmm.training.fit import Fitted, fit_parameters
from rapidhmm.training.monitor import ConvergenceMonitor, default_tol, has_fallen, is_users_monitor
from rapidhmm.training.online_state import OnlineState, Snapshot, count_steps
from rapidhmm.training.plan import Plan
from rapidhmm.training.progress import Progress
from rapidhmm.training.report import count_parameters, report_on

if TYPE_CHECKING:
    from rapidhmm.training.checkpoint import Checkpoint
    from rapidhmm.training.statistics import Statistics

N_ITER = 5000
TOL = None
N_INIT = 10
_MAX_SENTENCES = 4  # in a warning
_IMMUTABLE = frozenset({type(None), bool, int, float, str})


class Trainer(ParameterHolder):
    """The part of `HMM` that fits. `HMM` describes the settings."""

    training: str
    n_init: int
    n_iter: int
    tol: float | None
    verbose: bool
    params: str | None
    init_params: str | None
    n_jobs: int | None
    monitor_: ConvergenceMonitor
    n_parameters_: int
    n_features_in_: int
    _checkpoint: dict[str, str] | None = None  # in a checkpoint: digests of its data and settings

    def fit(
        self,
        X: Data,
        lengths: Lengths = None,
        *,
        states: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_interval: float = 60.0,
    ) -> Self:
        """Estimate the parameters.

        This searches for start values for any parameters that you did not assign, and then runs EM
        until it converges. An error or Ctrl-C leaves the model as it was.

        Besides the forms below, ``X`` may be a collection that yields its sequences each time it is
        iterated, or a Dask bag, series or frame. It is then read a part at a time, and takes no
        ``states`` or ``sample_weight``.

        Parameters
        ----------
        X : array-like or frame of shape (steps, columns) or (steps,)
            The observations, with NaN where one is missing. Several sequences may be a list of
            these, an array of shape (sequences, steps, columns) or a pandas groupby.
        lengths : array-like of shape (sequences,), str or list of str, optional
            The length of each sequence, if ``X`` holds several end to end. For a frame, it may
            instead name the columns that tell the sequences apart.
        states : array-like of shape (steps,), optional
            Each step's state by number or by name, and -1 or missing where it is unknown.
        sample_weight : array-like of shape (sequences,), optional
            How many times each sequence counts.
        checkpoint : str or path, optional
            A model file to keep the progress in. If it exists, the fit resumes from it.
        checkpoint_interval : float, default=60.0
            The least number of seconds between two writes of the checkpoint.

        Returns
        -------
        self
            The fitted model.

        Warns
        -----
        ConvergenceWarning
            If the default ``n_iter`` runs out, or the objective falls.
        DegenerateFitWarning
            If a state has collapsed onto a few values, or a parameter has no data.

        Examples
        --------
        >>> from rapidhmm import PoissonHMM
        >>> X = [1, 0, 2, 1, 9, 12, 8, 11]
        >>> PoissonHMM(2, random_state=0).fit(X).sorted().lambdas_.round(1).tolist()
        [[1.0], [10.0]]

        With every state known, fitting is counting. Here ``X`` holds two sequences:

        >>> model = PoissonHMM(2).fit(X, [5, 3], states=[0, 0, 0, 0, 1, 1, 1, 1])
        >>> model.transmat_.round(2).tolist()
        [[0.75, 0.25], [0.0, 1.0]]
        """
        plan = self._plan()
        data = self._open_to_fit(plan, X, lengths, states, sample_weight)
        progress_file = None
        if checkpoint is not None:
            from rapidhmm.model.checkpoints import open_checkpoint

            self._require_usual_fit("checkpoints")
            progress_file = open_checkpoint(self, plan, data, checkpoint, checkpoint_interval)
        for warning in self._fit_to(plan, data, progress_file):
            warnings.warn(warning, stacklevel=2)
        return self

    def _open_to_fit(
        self, plan: Plan, X: Data, lengths: Lengths, states: Data, sample_weight: Data
    ) -> Dataset:
        if type(X) is np.ndarray or not self._reads_in_parts(X, lengths, states, sample_weight):
            return self._read_to_fit(plan, X, lengths, states, sample_weight)
        from rapidhmm.model.collections import open_source

        self._require_usual_fit("way to read a collection")
        unusable = {"states": states, "sample_weight": sample_weight}
        return open_source(self._expected_by(plan), X, lengths, **unusable).survey()

    def _fit_to(self, plan: Plan, data: Dataset, checkpoint: Checkpoint | None) -> list[Warning]:
        monitor, publish = self._next_monitor(data), None
        if monitor is self.monitor_:  # the user's, which may look at the model as it goes
            publish = partial(self._adopt, data=data)
            plan.n_iter = min(plan.n_iter, check_count("monitor_.n_iter", monitor.n_iter, 0))
            plan.accelerates = False
        limit = None if plan.n_iter == N_ITER else plan.n_iter
        with np.errstate(under="ignore"), Progress(monitor, limit, publish) as progress:
            fitted = self._estimate(plan, data, monitor, progress, checkpoint)
        return self._conclude(plan, data, fitted, monitor)

    def _fits_in_company(self) -> bool:
        """Whether nothing of the user's expects to see a call of `fit`, or its iterations."""
        kind = type(self)
        is_usual = kind.fit is Trainer.fit and kind._estimate is Trainer._estimate
        return is_usual and not (self.verbose or is_users_monitor(self.monitor_))

    def _copies(self, count: int) -> list[Self]:
        """As by ``deepcopy``, for a fit that replaces the monitor and all that was learnt."""
        own = vars(self) | dict.fromkeys(("_store", "_ready", "_online", "_report", "monitor_"))
        mutable = {name: value for name, value in own.items() if type(value) not in _IMMUTABLE}
        values, assigned = self._store.current(), self._store.assigned()
        copies = [object.__new__(type(self)) for _ in range(count)]
        for copy in copies:
            vars(copy).update(own, _store=Store(values, assigned), monitor_=self.monitor_)
            vars(copy).update(deepcopy(mutable) if mutable else ())
        return copies

    def _conclude(
        self, plan: Plan, data: Dataset, fitted: Fitted, monitor: ConvergenceMonitor
    ) -> list[Warning]:
        """Take the result of a fit. Returns what the user must be told."""
        parameters, totals, previous = fitted
        report = report_on(parameters, totals.chain if totals else None, data)
        report.given, report.frozen = plan.given, plan.frozen
        report.is_weighted = data.weights is not None and bool((data.weights != 1).any())
        if plan.constraints:  # the settings may change before the count is asked for
            report.count(parameters)
        self._adopt(parameters, data)
        if totals and totals.emissions is not None:
            values = self._store.current()
            online = OnlineState(count_steps(data), Snapshot.of(previous), totals, values)
        else:
            online = OnlineState(count_steps(data))
        vars(self).update(
            monitor_=monitor, _report=report, _online=online if monitor.iter else None
        )
        found: list[Warning] = []
        if report.warnings:
            more = len(report.warnings) - _MAX_SENTENCES
            rest = f" The model's summary() has {more} more." if more > 0 else ""
            found.append(DegenerateFitWarning(" ".join(report.warnings[:_MAX_SENTENCES]) + rest))
        if has_fallen(monitor):
            before, now = monitor.history[-2], monitor.history[-1]
            message = (
                f"fit stopped at iteration {monitor.iter}, where its objective fell from "
                f"{before:.10g} to {now:.10g}. An M-step must not lower it: check any update or "
                "log_prior of your own."
            )
            found.append(ConvergenceWarning(message))
        elif plan.n_iter == N_ITER and not monitor.converged and monitor.tol > 0:
            message = f"fit did not converge in {N_ITER} iterations. Raise n_iter or tol."
            found.append(ConvergenceWarning(message))
        return found

    def _count_parameters(self) -> int:
        """How many parameters the fit estimated or, with no fit, how many ``params`` would."""
        if self._report:
            return self._report.count(self._parameters())
        plan = self._plan()
        return count_parameters(self._parameters().under(plan.constraints), plan.given, plan.frozen)

    @shares_docs(fit)
    def partial_fit(
        self,
        X: Data,
        lengths: Lengths = None,
        *,
        states: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        decay: float = 0.6,
        step_size: float | None = None,
    ) -> Self:
        """Learn from one more batch of sequences, by one step of stepwise EM.

        A model that has not been fitted starts as in `fit`. An error leaves the model as it was.

        Parameters
        ----------
        X, lengths, states, sample_weight
            As for `fit`.
        decay : float, default=0.6
            From 0.5 to 1. The batch replaces a part of the running statistics: its share of all
            steps seen, to the power ``decay``. With 1, every step counts alike; less forgets a poor
            start.
        step_size : float, optional
            A constant part instead, above 0 and up to 1, to follow a process that drifts.

        Returns
        -------
        self
            The updated model.

        Warns
        -----
        DegenerateFitWarning
            As for `fit`, once there have been 100 steps for each state.

        Examples
        --------
        >>> from rapidhmm import PoissonHMM
        >>> model = PoissonHMM(1)
        >>> for batch in [1, 3], [5, 7]:
        ...     print(model.partial_fit(batch, decay=1).lambdas_)
        [[2.]]
        [[4.]]
        """
        from rapidhmm.training.online import check_step, learn_from_batch, unsound_parts

        self._require_usual_fit("partial_fit")
        check_step(decay, step_size)
        plan, store, present = self._plan(), self._store, None
        learnt = self._online is not None or any(map(store.is_fitted, store.current()))
        if learnt and self.__sklearn_is_fitted__():
            present, plan.given = self._parameters(), store.current()
            data = self._read_with(self._expected(present), X, lengths, states, sample_weight)
        else:
            data = self._read_to_fit(plan, X, lengths, states, sample_weight)
        with np.errstate(under="ignore"):
            fitted, online = learn_from_batch(
                plan, data, present, self._online, store.assigned(), decay, step_size
            )
        monitor = self._cleared_monitor()
        if present is not None:
            data.columns = data.columns or self._columns
        self._adopt(fitted, data)
        self._online, self.monitor_ = online, monitor
        if sentences := unsound_parts(fitted, online, data):
            warnings.warn(DegenerateFitWarning(" ".join(sentences[:_MAX_SENTENCES])), stacklevel=2)
        return self

    @shares_docs(fit)
    def e_step(
        self,
        X: Data,
        lengths: Lengths = None,
        *,
        states: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Statistics:
        """Compute the sufficient statistics of some sequences, under the present parameters.

        With `m_step`, this lets another engine run the loop of EM. The model does not change. As
        for `score`, ``X`` may be a collection or Dask's.

        Parameters
        ----------
        X, lengths, states, sample_weight
            As for `fit`.

        Returns
        -------
        Statistics
            They can be pickled, and added to those of other sequences.

        Examples
        --------
        >>> from rapidhmm import PoissonHMM
        >>> model = PoissonHMM.from_params(startprob=[1], transmat=[[1]], lambdas=[1])
        >>> parts = [model.e_step(X) for X in ([1, 3], [5, 7])]
        >>> model.m_step(sum(parts)).lambdas_
        array([[4.]])
        """
        from rapidhmm.model import collections
        from rapidhmm.training.statistics import measure

        self._require_usual_fit("e_step")
        plan, present = self._plan(), self._learnt()
        if self._reads_in_parts(X, lengths, states, sample_weight):
            source = collections.open_source(
                self._expected(present), X, lengths, states=states, sample_weight=sample_weight
            )
            return collections.statistics(self, source, plan)
        data = self._read_with(self._expected(present), X, lengths, states, sample_weight)
        self._check_width(present, data)
        return measure(data, present, plan)

    def m_step(self, statistics: Statistics) -> Self:
        """Replace the parameters by those that best explain some statistics.

        Parameters
        ----------
        statistics : Statistics
            A result of `e_step`, or the sum of several.

        Returns
        -------
        self
            The updated model.

        Raises
        ------
        ValueError
            If the statistics were measured under other parameters than the model has now.
        """
        from rapidhmm.training.statistics import reestimate

        self._require_usual_fit("m_step")
        plan, present = self._plan(), self._learnt()
        fitted, online = reestimate(plan, present, statistics)
        self._store.set_fitted(fitted.values())
        self._online, self._checkpoint, self._report = online, None, None
        self.monitor_ = self._cleared_monitor()
        return self

    def _cleared_monitor(self) -> ConvergenceMonitor:
        """For when the last fit's record no longer applies. The user's own is left alone."""
        if is_users_monitor(self.monitor_):
            return self.monitor_
        return ConvergenceMonitor._of_model(self.tol, self.n_iter, self.verbose)

    def _require_usual_fit(self, feature: str) -> None:
        if type(self)._estimate is not Trainer._estimate:
            raise NotImplementedError(
                f"{type(self).__name__} has its own way to fit, and no {feature}."
            )

    def _expected_by(self, plan: Plan) -> Expected:
        """What a fit knows of its data before it has read any."""
        family, given = plan.blank.family, plan.given
        if family.takes_symbols and not plan.blank.has_chain_covariates:
            characters = "symbols" in given and are_characters(given["symbols"].ravel())
            return Expected(True, family.n_columns, characters)
        names = as_names(given.get("input_columns"))
        if not plan.blank.has_chain_covariates:
            names = as_names(given.get("columns"))
        if self.init_params is not None and given.keys() & family.specs().keys():
            names = names or self._columns  # the fit carries on from an earlier one
        dates = plan.blank.chain.transitions.dates
        return Expected(names=names, dates=dates and dates.among(names))

    def _read_to_fit(
        self, plan: Plan, X: Data, lengths: Lengths, states: Data, sample_weight: Data
    ) -> Block:
        data = self._read_with(self._expected_by(plan), X, lengths, states, sample_weight)
        self._state_names()  # refused now, and not after the work
        specs = plan.blank.family.specs()
        if not any(specs[name].letter for name in plan.given.keys() & specs.keys()):
            refuse_slips(X, lengths, data, plan.blank.n_states)
        elif find_order(data.labels or (), self._columns or ("",)):  # as the start values have them
            data = match_columns(data, Expected(names=self._columns))
        return data

    def _read_with(
        self, expected: Expected, X: Data, lengths: Lengths, states: Data, sample_weight: Data
    ) -> Block:
        data = read_sequences(X, lengths, expected)
        if states is not None:
            data.states = read_states(states, data, self.n_components, self._state_names())
        if sample_weight is not None:
            data.weights = read_weights(sample_weight, data)
        return data

    def _estimate(
        self,
        plan: Plan,
        data: Dataset,
        monitor: ConvergenceMonitor,
        progress: Progress,
        checkpoint: Checkpoint | None,
    ) -> Fitted:
        return fit_parameters(plan, data, monitor, progress, checkpoint)

    def _adopt(self, parameters: Parameters, data: Dataset) -> None:
        self._store.set_fitted(parameters.values())
        vars(self).update(_columns=data.columns, _report=None, _ready=None)
        if self._checkpoint:
            self._checkpoint = None

    def _next_monitor(self, data: Dataset) -> ConvergenceMonitor:
        if not hasattr(self.monitor_, "_reset"):
            raise ValueError(f"monitor_ must be a ConvergenceMonitor, not {self.monitor_!r}.")
        if is_users_monitor(self.monitor_):
            self.monitor_._reset()
            return self.monitor_
        return monitor_for(data, self.tol, self.n_iter, self.verbose)

    def _plan(self) -> Plan:
        specs, store, blank = self._specs(), self._store, self._blank()
        if self.init_params is None:
            given = dict(store.assigned())
        else:
            afresh = _named_by("init_params", self.init_params, specs)
            given = {name: v for name, v in store.current().items() if name not in afresh}
            for part in blank.components():  # one that starts afresh finds its own labels
                own = {*part.specs(), *["input_columns"] * (part is blank.family)}
                if not any(specs[name].letter for name in own & given.keys()):
                    given = {
                        n: v for n, v in given.items() if not (n in own and store.is_fitted(n))
                    }
        learnt = specs if self.params is None else _named_by("params", self.params, specs)
        constraints = self._constraints()
        chosen = given.keys() & store.assigned().keys()
        if "startprob" not in chosen | (constraints.names if constraints else set()):
            blank.chain.start.yields = True
        frozen = {name for name in specs if name not in learnt}
        if constraints:
            held = constraints.wholly_fixed(blank.components())
            given, frozen = given | held, frozen | held.keys()
        return Plan(
            blank=blank,
            given=given,
            frozen=frozenset(frozen),
            viterbi=check_choice("training", self.training, ("baum-welch", "viterbi")) == "viterbi",
            n_init=check_count("n_init", self.n_init),
            n_iter=check_count("n_iter", self.n_iter, least=0),
            n_threads=count_threads(self.n_jobs),
            random_state=self.random_state,
            check_width=self._check_width,
            constraints=constraints,
            accelerates=self.n_iter == N_ITER or not any(specs[name].letter for name in given),
        )


def monitor_for(data: Dataset, tol: float | None, n_iter: int, verbose: bool) -> ConvergenceMonitor:
    # Small weights make every gain small.
    unit = min(1.0, greatest_weight(data))
    if is_default := tol is None:
        tol = default_tol(count_steps(data), unit)
    else:
        tol = check_number("tol", tol) * unit
    return ConvergenceMonitor._of_model(tol, n_iter, verbose, is_default)


def _named_by(setting: str, chosen: str, specs: Mapping[str, Spec]) -> set[str]:
    """The parameters whose letters are in a string. Other letters are ignored."""
    if not isinstance(chosen, str):
        raise ValueError(f"{setting} must be a string of letters, not {chosen!r}.")
    return {name for name, spec in specs.items() if spec.letter and spec.letter in chosen}
