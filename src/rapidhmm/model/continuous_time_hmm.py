"""The model of a process in continuous time, observed at irregular times."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rapidhmm._types import ArrayLike, BoolArray, ByParameter, Data, FloatArray, Lengths, Seed
from rapidhmm.chains.topology import read_topology
from rapidhmm.checks import as_floats, check_choice, check_count, require
from rapidhmm.data.columns import Columns
from rapidhmm.data.dataset import Dataset
from rapidhmm.docstrings import shares_docs
from rapidhmm.emissions.base import Emissions
from rapidhmm.engine import recursions
from rapidhmm.model.hmm import HMM
from rapidhmm.model.trainer import N_INIT, N_ITER, TOL
from rapidhmm.parameters import Parameters
from rapidhmm.training.fit import Fitted
from rapidhmm.training.monitor import ConvergenceMonitor
from rapidhmm.training.plan import Plan

_CHECKED_STEPS = 20_000
_MAX_SHARE_IN_DOUBT = 0.02


@shares_docs(HMM)
class ContinuousTimeHMM(HMM):
    """An `HMM` whose state can change at any time, and is observed at irregular times.

    Over a gap ``t`` between two rows, the transition matrix is ``expm(Q * t)``. The rate from ``i``
    to ``j`` is ``generator_[i, j] * exp(generator_coefs_[i, j] @ (x - covariate_centres_))``, where
    ``x`` is the covariates of the earlier row.

    ``topology`` says which jumps can happen directly. In ``params``, the letter ``t`` stands for
    the rates and their slopes.

    The family's parameters, such as ``means_``, are attributes beside those below.

    Parameters
    ----------
    n_components, emissions
        As for `HMM`.
    time : str or int
        The name or the position of the column of time stamps. They must not fall within a sequence.
    covariates : str, int or list, optional
        Columns that scale the rates. A row's values hold until the next row.
    exact_entry : sequence of int or str, default=()
        Absorbing states, such as death, whose first row bears the exact time of entry. That row
        must show the state: through ``states=`` if that is given, or else its observation.
    time_unit : str, optional
        Needed if the time stamps are dates or durations: ``"milliseconds"``, ``"seconds"``,
        ``"minutes"``, ``"hours"``, ``"days"``, ``"weeks"``, ``"months"`` or ``"years"``. A year is
        365.25 days, and a month is a twelfth of that.
    topology, start, start_covariates, fixed, tied, startprob_prior, algorithm, training
    random_state, n_init, n_iter, tol, verbose, params, init_params, n_jobs, state_names
        As for `HMM`.

    Attributes
    ----------
    generator_ : ndarray of shape (states, states)
        The rate of each jump per unit of time. Each row sums to zero, and a fit keeps the zeros of
        a start value. An assigned matrix may leave all of its diagonal zero.
    generator_coefs_ : ndarray of shape (states, states, covariates)
        Log hazard ratios. Absent without covariates.
    covariate_centres_ : ndarray of shape (covariates,)
        Where ``generator_`` holds. It is zero, except that a fit takes the median of a column that
        lies far from zero, as calendar years do.
    transition_levels_ : ndarray of shape (covariates,)
        Each covariate's levels, or None for numbers. Set only if there are factors.
    input_columns_ : ndarray of shape (columns,)
        The names of all the columns of ``X``, after a fit to a frame.
    startprob_, n_parameters_, n_features_in_, feature_names_in_, monitor_
        As for `HMM`.

    See Also
    --------
    HMM : For observations at regular steps.

    Examples
    --------
    >>> from rapidhmm import ContinuousTimeHMM, emissions
    >>> model = ContinuousTimeHMM.from_params(
    ...     emissions=emissions.Gaussian(),
    ...     time=1,
    ...     startprob=[1, 0],
    ...     generator=[[-0.5, 0.5], [0, 0]],
    ...     means=[0, 3],
    ...     covars=[1, 1],
    ... )
    >>> model.transitions_over(2.0).round(3).tolist()
    [[0.368, 0.632], [0.0, 1.0]]
    >>> model.predict([[0.2, 0.0], [-0.4, 0.3], [2.8, 5.0]]).tolist()
    [0, 0, 1]
    """

    time: int | str
    covariates: Columns | None
    exact_entry: Sequence[int | str]
    time_unit: str | None
    transmat_prior = 1.0
    generator_: FloatArray
    generator_coefs_: FloatArray

    def __init__(
        self,
        n_components: int,
        emissions: Emissions,
        time: int | str,
        covariates: Columns | None = None,
        exact_entry: Sequence[int | str] = (),
        *,
        time_unit: str | None = None,
        topology: str | ArrayLike = "ergodic",
        start: str = "free",
        start_covariates: Columns | None = None,
        fixed: ByParameter = None,
        tied: ByParameter = None,
        startprob_prior: ArrayLike = 1.0,
        algorithm: str = "viterbi",
        training: str = "baum-welch",
        random_state: Seed = None,
        n_init: int = N_INIT,
        n_iter: int = N_ITER,
        tol: float | None = TOL,
        verbose: bool = False,
        params: str | None = None,
        init_params: str | None = None,
        n_jobs: int | None = None,
        state_names: Sequence[str] | None = None,
    ) -> None:
        self._keep_settings(locals())

    def transitions_over(self, time: ArrayLike, covariates: Data = None) -> FloatArray:
        """Find the probability of each state after some time, from each state.

        Parameters
        ----------
        time : float or array-like of shape (rows,)
            In the units of the rates, or as durations if the model has a ``time_unit``.
        covariates : array-like, frame or dict, optional
            The values at which to hold them: one row, or several. By default, their centres.

        Returns
        -------
        ndarray of shape (states, states), or (rows, states, states)
            The second if there are several times, or several rows of covariates.
        """
        from rapidhmm.data.times import as_gaps
        from rapidhmm.explain.ahead import conditions_at

        chain = self._timing().markov("transitions_over").predictive()
        own = chain.transitions
        assert own.dates is not None
        gaps = as_floats("time", as_gaps(time, own.dates.seconds))
        require("time", gaps, (gaps >= 0) & (gaps < 1e100), "from 0 to 1e100")
        design = own.values().get("covariate_centres", np.empty(0))[None]
        if covariates is not None:
            if not own.coding.levels:
                raise ValueError("covariates must be None, because the transitions have none.")
            design = conditions_at(own, covariates, self._column_names())
        if gaps.ndim > 1 or 1 != gaps.size != len(design) != 1:
            raise ValueError(
                f"time has shape {gaps.shape}, but must be one number, or have one for each row of "
                "covariates."
            )
        conditions = np.empty((len(design) if gaps.size == 1 else gaps.size, design.shape[1] + 1))
        conditions[:, :-1], conditions[:, -1] = design, gaps
        with np.errstate(under="ignore"):
            matrices = np.exp(chain.log_transitions(conditions))
        return matrices if gaps.ndim or len(design) > 1 else matrices[0]

    def _exact_states(self) -> tuple[int, ...]:
        names, last = self._state_names(), self._n_states() - 1
        setting: Any = self.exact_entry
        listed = setting if np.iterable(setting) and not isinstance(setting, str) else [setting]
        return tuple(
            dict.fromkeys(
                names.index(check_choice("exact_entry", state, names))
                if names and isinstance(state, str)
                else check_count("exact_entry", state, 0, last)
                for state in listed
            )
        )

    def _open_to_fit(self, plan: Plan, *arguments: Any) -> Dataset:
        """With ``states``, a sequence begins in an exact state only if its first step says so."""
        data, exact = super()._open_to_fit(plan, *arguments), self._exact_states()
        is_free = self.start == "free" and "startprob" not in plan.frozen | plan.given.keys()
        is_tied = plan.constraints and "startprob" in plan.constraints.names
        if exact and data.states is not None and is_free and not is_tied:
            first = self._topology()[0].copy()
            first[list(exact)] &= np.isin(exact, data.states[data.starts])
            if first.any():
                plan.given = {**plan.given, "startprob": first / first.sum()}
        return data

    def _conclude(
        self, plan: Plan, data: Dataset, fitted: Fitted, monitor: ConvergenceMonitor
    ) -> list[Warning]:
        if (exact := self._exact_states()) and fitted.totals:
            _require_shown_entries(fitted.model, data, exact)
        found = super()._conclude(plan, data, fitted, monitor)
        if exact and self._report:
            self._report.needs_states = _has_unobserved_entries(fitted.model, data, exact)
        return found

    def _log_likelihood_for_criteria(self, X: Data, lengths: Lengths) -> float:
        if self._report and self._report.needs_states:
            raise ValueError(
                "The fit's states marked entries that X does not show. For AIC and BIC with them, "
                "call summary(X, lengths, states=...)."
            )
        return self.score(X, lengths)

    def _topology(self) -> tuple[BoolArray, BoolArray]:
        """Self-transitions are always allowed, and a state in ``exact_entry`` is absorbing."""
        n, exact = self._n_states(), list(self._exact_states())
        diagonal, topology = np.eye(n, dtype=bool), self.topology
        if not isinstance(topology, str) and np.shape(topology) == (n, n):
            topology = np.where(diagonal, 1, as_floats("topology", topology))
        first, allowed = read_topology(topology, n)
        if not isinstance(topology, str):
            leaves = allowed & ~diagonal & np.isin(np.arange(n), exact)[:, None]
            require("topology", allowed, ~leaves, "False, since its state is in exact_entry")
        allowed[exact] = diagonal[exact]
        return first, allowed

    def _components(self) -> dict[str, Any]:
        from rapidhmm.chains.continuous_time import GeneratorTransitions

        given = () if self.covariates is None else self.covariates
        transitions = GeneratorTransitions(
            given, time=self.time, time_unit=self.time_unit, exact_entry=self._exact_states()
        )
        return super()._components() | {"transitions": transitions}


def _has_unobserved_entries(fitted: Parameters, data: Dataset, exact: tuple[int, ...]) -> bool:
    """Whether the known states mark an entry at a step that has no observation."""
    if data.states is None or not len(steps := np.flatnonzero(np.isin(data.states, exact))):
        return False
    sequences = data.starts.searchsorted(steps, "right") - 1
    entries = fitted.observed(data.take(steps, np.ones_like(steps), sequences))
    return not fitted.family.is_observed(entries).all()


def _require_shown_entries(fitted: Parameters, data: Dataset, exact: tuple[int, ...]) -> None:
    """A hidden entry sets a density against a probability, so the unit of time decides the fit."""
    weights = np.ones(len(data.lengths)) if data.weights is None else data.weights
    chosen = np.flatnonzero(weights > 1e-3 * weights.max())
    chosen = chosen[:: 1 + int(data.lengths[chosen].sum()) // _CHECKED_STEPS]
    block = data.take(data.starts[chosen], data.lengths[chosen], chosen)
    gamma = np.empty((len(block), fitted.n_states))
    recursions.posteriors(fitted.chain.kernel, fitted.scores, block, gamma)
    shares = gamma[:, exact].sum(axis=1)
    if block.states is None:
        in_doubt = np.minimum(shares, 1 - shares)[fitted.family.is_observed(fitted.observed(block))]
        cure = (
            "Give that state a value that only it emits, by zeros in fixed or in a start value "
            "such as emissionprob_, or mark its entries in states."
        )
    else:
        in_doubt = shares[block.starts][block.states[block.starts] < 0]
        cure = "Leave out the sequences that begin in that state, and give it 0 in startprob_."
    if in_doubt.sum() > 0.5 + _MAX_SHARE_IN_DOUBT * shares.sum():
        raise ValueError(
            "The data does not show which rows are in a state of exact_entry, so the fit would "
            f"depend on the unit of time. {cure}"
        )
