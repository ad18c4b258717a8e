"""What a model says about the process that it describes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rapidhmm._types import (
    AnyArray,
    ArrayLike,
    Data,
    FloatArray,
    Generator,
    IntArray,
    Lengths,
    Seed,
)
from rapidhmm.chains import stationary
from rapidhmm.checks import as_generator, check_choice, check_count, check_number
from rapidhmm.data.arguments import read_states, read_weights
from rapidhmm.data.block import Block
from rapidhmm.docstrings import shares_docs
from rapidhmm.engine.threads import count_threads
from rapidhmm.model.trainer import Trainer

if TYPE_CHECKING:
    from rapidhmm.explain.forecast import Forecast
    from rapidhmm.explain.summary import Summary
    from rapidhmm.model.bootstrap import Interval
    from rapidhmm.model.standard_errors import ParameterCovariance


class Explainer(Trainer):
    """The part of `HMM` that describes and predicts the process."""

    def get_stationary_distribution(
        self, *, from_start: bool = False, covariates: Data = None
    ) -> FloatArray:
        """Compute the share of its time that the chain spends in each state in the long run.

        Parameters
        ----------
        from_start : bool, default=False
            If the shares depend on where the chain starts, this asks for the expected ones from
            ``startprob_``. Otherwise that is a ValueError.
        covariates : array-like of shape (rows, covariates), frame or dict, optional
            For transitions that have covariates: values at which to hold them.

        Returns
        -------
        ndarray of shape (states,), or (rows, states) with covariates
            The shares, which sum to 1.

        Examples
        --------
        >>> from rapidhmm import GaussianHMM
        >>> model = GaussianHMM(2)
        >>> model.transmat_ = [[0.9, 0.1], [0.4, 0.6]]
        >>> model.get_stationary_distribution().round(2).tolist()
        [0.8, 0.2]
        """
        shares: Callable[[FloatArray], FloatArray] = stationary.stationary_distribution
        if from_start:
            shares = partial(
                stationary.long_run_shares, startprob=self._timing(True).start.probabilities
            )
        return self._in_the_long_run("get_stationary_distribution", shares, covariates)

    def dwell_times(self, *, covariates: Data = None) -> FloatArray:
        """Compute the expected length of one sojourn in each state.

        Parameters
        ----------
        covariates : array-like of shape (rows, covariates), frame or dict, optional
            For transitions that have covariates: values at which to hold them.

        Returns
        -------
        ndarray of shape (states,), or (rows, states) with covariates
            In steps or, in continuous time, in the units of the rates. It is ``inf`` for a state
            that is never left.

        Examples
        --------
        >>> from rapidhmm import GaussianHMM
        >>> model = GaussianHMM(2)
        >>> model.transmat_ = [[0.9, 0.1], [0.4, 0.6]]
        >>> model.dwell_times().round(2).tolist()
        [10.0, 2.5]
        """
        return self._in_the_long_run("dwell_times", stationary.dwell_times, covariates)

    def start_at(self, covariates: Data) -> FloatArray:
        """Compute the distribution of the first state, at some values of the ``start_covariates``.

        Parameters
        ----------
        covariates : array-like of shape (rows, covariates), frame or dict
            The values. An array has its columns in the order of the setting.

        Returns
        -------
        ndarray of shape (rows, states)
            A distribution for each row.
        """
        from rapidhmm.explain.ahead import conditions_at

        if not (chain := self._timing(True)).start_columns:
            raise ValueError("The start has no covariates, so it is startprob_ everywhere.")
        design = conditions_at(chain.logit_start, covariates, self._column_names())
        with np.errstate(under="ignore"):
            return np.exp(chain.logit_start.log_starts(np.ascontiguousarray(design)))

    def _in_the_long_run(
        self, feature: str, function: Callable[[FloatArray], FloatArray], covariates: Data
    ) -> FloatArray:
        if covariates is None:
            return function(self._timing().long_run_matrix(feature))
        return np.array([function(matrix) for matrix in self._matrices_at(covariates)])

    def _matrices_at(self, covariates: Data) -> FloatArray:
        from rapidhmm.explain.ahead import conditions_at

        if not (chain := self._timing()).transitions.coding.levels:
            raise ValueError("covariates must be None, because the transitions have none.")
        design = conditions_at(chain.transitions, covariates, self._column_names())
        return chain.long_run_matrices(design)

    def sample(
        self,
        n_samples: int = 1,
        random_state: Seed = None,
        currstate: int | str | None = None,
        *,
        covariates: Data = None,
    ) -> tuple[AnyArray, IntArray]:
        """Draw one sequence.

        Parameters
        ----------
        n_samples : int, default=1
            The number of steps to draw.
        random_state : int, Generator or RandomState, optional
            The seed or source of the draws. By default, the model's.
        currstate : int or str, optional
            The first state, by number or by name. By default it is drawn.
        covariates : array-like of shape (n_samples, covariates), frame or dict, optional
            The covariates' values at each step, if the model has any. Labelled columns are matched
            by label. If only the start has any, one row will do.

        Returns
        -------
        X : ndarray of shape (n_samples, columns)
            The observations.
        states : ndarray of shape (n_samples,)
            The state that emitted each.

        Examples
        --------
        >>> from rapidhmm import PoissonHMM
        >>> model = PoissonHMM.from_params(
        ...     startprob=[1, 0], transmat=[[0, 1], [1, 0]], lambdas=[1, 9]
        ... )
        >>> X, states = model.sample(4, random_state=0)
        >>> X.shape, states.tolist()
        ((4, 1), [0, 1, 0, 1])
        """
        parameters = self._parameters()
        n_samples = check_count("n_samples", n_samples)
        if isinstance(currstate, str) and (known := self._state_names()):
            currstate = known.index(check_choice("currstate", currstate, known))
        if currstate is not None:
            currstate = check_count("currstate", currstate, 0, parameters.n_states - 1)
        rng = self._generator(random_state)
        if covariates is not None or parameters.is_conditional:
            from rapidhmm.explain import ahead

            names = self._column_names()
            rows = ahead.steps_to_come(parameters, covariates, n_samples, names, are_first=True)
            return parameters.sample(n_samples, rng, currstate, Block(rows))
        return parameters.sample(n_samples, rng, currstate)

    def forecast(self, X: Data, steps: int, *, covariates: Data = None) -> Forecast:
        """Predict the steps that follow one sequence.

        Parameters
        ----------
        X : array-like or frame of shape (steps, columns) or (steps,)
            One sequence.
        steps : int
            How many steps ahead to predict.
        covariates : array-like of shape (steps, covariates), frame or dict, optional
            The covariates' values at the steps to come, if the model has any.

        Returns
        -------
        Forecast
            With ``states``, ``mean``, ``variance``, ``quantiles`` and ``density``. Its columns are
            in the model's order. With covariates or lags, it is a ``ConditionalForecast``.

        Examples
        --------
        >>> from rapidhmm import PoissonHMM
        >>> model = PoissonHMM.from_params(
        ...     startprob=[0.5, 0.5], transmat=[[0.9, 0.1], [0.1, 0.9]], lambdas=[1, 9]
        ... )
        >>> model.forecast([1, 0, 12], 3).mean.ravel().round(1)
        array([8.2, 7.6, 7. ])
        """
        from rapidhmm.explain.forecast import Forecast, future_states

        parameters, data = self._read(X, None, "forecast")
        if covariates is not None or parameters.is_conditional:
            from rapidhmm.explain.ahead import ConditionalForecast

            return ConditionalForecast(parameters, data, steps, covariates, self._column_names())
        return Forecast(future_states(parameters, data, steps), parameters, self._column_names())

    def marginal_density(self, values: Data, column: int | str | None = None) -> FloatArray:
        """Compute each state's density of one column, or its mass if the column is discrete.

        Parameters
        ----------
        values : array-like of shape (values,)
            Where to evaluate it: numbers, or the labels of symbols.
        column : int or str, optional
            A position or a name. By default, the first that is not a covariate.

        Returns
        -------
        ndarray of shape (values, states)
            Zero outside the family's support.
        """
        from rapidhmm.explain.columns import densities

        return densities(self._parameters(), values, self._find_column(column))

    @shares_docs(marginal_density)
    def is_discrete(self, column: int | str | None = None) -> bool:
        """Tell whether `marginal_density` gives masses for a column.

        Parameters
        ----------
        column
            As for `marginal_density`.

        Returns
        -------
        bool
            True for counts and symbols.
        """
        return self._parameters().marginal(self._find_column(column)).discrete

    @shares_docs(Trainer.fit)
    def pseudo_residuals(
        self,
        X: Data,
        lengths: Lengths = None,
        *,
        given: str = "past",
        discrete: str = "random",
        random_state: Seed = None,
    ) -> FloatArray:
        """Compute residuals that are standard normal if the model is right.

        Each is the normal quantile of the observation's place in the distribution that the model
        predicts for its column.

        Parameters
        ----------
        X, lengths
            As for `fit`.
        given : {"past", "others"}, default="past"
            Predict from the earlier steps, which makes the residuals independent over time; or
            from all other steps of the sequence, which shows outliers best.
        discrete : {"random", "mid"}, default="random"
            A count or a symbol covers a stretch of probability. Take a random point of it, which
            is exactly normal, or its middle.
        random_state : int, Generator or RandomState, optional
            For those points. By default, the model's.

        Returns
        -------
        ndarray of shape (steps, columns)
            In the order of the rows and the columns of ``X``, with NaN where a value is missing.

        Examples
        --------
        >>> from rapidhmm import GaussianHMM
        >>> model = GaussianHMM.from_params(startprob=[1], transmat=[[1]], means=[10], covars=[4])
        >>> model.pseudo_residuals([12, 6]).round(2).tolist()
        [[1.0], [-2.0]]
        """
        from rapidhmm.explain.residuals import pseudo_residuals

        all_others = check_choice("given", given, ("past", "others")) == "others"
        at_random = check_choice("discrete", discrete, ("random", "mid")) == "random"
        rng = self._own_generator(random_state) if at_random else None
        parameters, data = self._read(X, lengths)
        found = pseudo_residuals(parameters, data, all_others, rng, count_threads(self.n_jobs))
        if data.column_numbers:  # a frame's columns were put in the model's order
            found = found[:, np.argsort(data.column_numbers)]
        return data.in_row_order(found)

    @shares_docs(Trainer.fit)
    def confidence_intervals(
        self,
        X: Data,
        lengths: Lengths = None,
        *,
        method: str = "bootstrap",
        of: Mapping[str, Any] | None = None,
        states: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        level: float = 0.95,
        n_resamples: int = 200,
        random_state: Seed = None,
    ) -> dict[str, Interval]:
        """Compute standard errors and confidence intervals, for parameters and derived values.

        ``X``, ``lengths``, ``states`` and ``sample_weight`` must be what `fit` was given.

        Parameters
        ----------
        X, lengths
            As for `fit`.
        method : {"bootstrap", "hessian"}, default="bootstrap"
            Percentiles of refits to data drawn from the model, with the same lengths, covariates,
            missing values and known steps. Or, much faster, Wald intervals from the observed
            information, which are symmetric in the logarithm of what is positive and in the logit
            of a probability.
        of : dict, optional
            Values derived from the parameters: from a name to a function of a model that returns a
            number or an array. A pair of the function and ``"real"``, ``"positive"`` or
            ``"probability"`` chooses the scale of a Wald interval. By default it is the one on
            which the function is the nearest to linear.
        states, sample_weight
            As for `fit`.
        level : float, default=0.95
            The confidence level, between 0 and 1.
        n_resamples : int, default=200
            The number of refits in the bootstrap.
        random_state : int, Generator or RandomState, optional
            The seed or source of the bootstrap's draws. By default, the model's.

        Returns
        -------
        dict of Interval
            One under each parameter's name, such as ``"means_"``, and each key of ``of``.

        Warns
        -----
        ConvergenceWarning
            For ``"hessian"``, if the parameters are not at a maximum of this data's likelihood.

        Examples
        --------
        >>> from rapidhmm import PoissonHMM
        >>> X = [1, 0, 2, 1, 9, 12, 8, 11, 0, 1, 2, 1]
        >>> model = PoissonHMM(2, random_state=0).fit(X).sorted()
        >>> ratio = {"ratio": lambda m: m.lambdas_[1, 0] / m.lambdas_[0, 0]}
        >>> found = model.confidence_intervals(X, method="hessian", of=ratio)
        >>> found["lambdas_"].standard_error.ravel().round(2)
        array([0.35, 1.58])
        >>> print(found["ratio"].lower.round(1), found["ratio"].upper.round(1))
        4.7 21.4
        """
        from rapidhmm.model import bootstrap, standard_errors

        check_choice("method", method, ("bootstrap", "hessian"))
        data, names = self._read_as_fitted(X, lengths, states, sample_weight), self._estimated()
        logits = (f"{n}_" for part in self._parameters().components() for n in part.derived_names)
        names = list(dict.fromkeys([*names, *logits]))
        derived, level = bootstrap.read_derived(of, names), _check_level(level)
        if method == "hessian":
            return standard_errors.Estimates(self, data).intervals(names, level, derived)
        for name, (function, _) in derived.items():  # a fault shows before the work
            bootstrap.evaluate(name, function, copy(self))
        rng = self._own_generator(random_state)
        found = bootstrap.confidence_intervals(self, data, level, n_resamples, rng)
        following = {name: (attrgetter(name), None) for name in names if name not in found}
        return bootstrap.with_derived(self, found, level, {**following, **derived})

    @shares_docs(Trainer.fit)
    def parameter_covariance(
        self,
        X: Data,
        lengths: Lengths = None,
        *,
        states: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> ParameterCovariance:
        """Compute the covariance matrix of the estimates: the inverse of the observed information.

        The arguments must be what `fit` was given.

        Parameters
        ----------
        X, lengths, states, sample_weight
            As for `fit`.

        Returns
        -------
        names : list of str
            One for each entry that is estimated, such as ``"means_[0, 1]"``.
        matrix : ndarray of shape (entries, entries)
            In the parameters' own units. It is NaN for an entry with no standard error.
        """
        from rapidhmm.model.standard_errors import Estimates

        data = self._read_as_fitted(X, lengths, states, sample_weight)
        return Estimates(self, data).covariance(self._estimated())

    def _estimated(self) -> list[str]:
        """The attributes that get intervals. The start is one, even if it follows from others."""
        return [f"{name}_" for name in dict.fromkeys(["startprob", *self._required()])]

    def _read_as_fitted(self, X: Data, lengths: Lengths, states: Any, sample_weight: Any) -> Block:
        parameters, data = self._read(X, lengths)
        if states is not None:
            data.states = read_states(states, data, parameters.n_states, self._state_names())
        elif self._report and self._report.needs_states:
            raise ValueError("states is needed, since in the fit it marked entries that X lacks.")
        if sample_weight is not None:
            data.weights = read_weights(sample_weight, data)
        elif self._report and self._report.is_weighted:
            raise ValueError("sample_weight is needed, since the model was fitted with weights.")
        return data

    def reordered(self, order: ArrayLike) -> Self:
        """Renumber the states of a copy. Priors, topology and names follow their states.

        Parameters
        ----------
        order : array-like of shape (states,)
            The copy's state ``i`` is this model's ``order[i]``.

        Returns
        -------
        HMM
            The copy, of the model's own class.
        """
        from rapidhmm.model.renumbering import renumbered

        return renumbered(self, order)

    def sorted(
        self,
        by: str | ArrayLike | None = None,
        column: int | str | None = None,
        *,
        descending: bool = False,
    ) -> Self:
        """Make a copy with its states in rising order, so that fits can be compared.

        Parameters
        ----------
        by : str or array-like of shape (states,), optional
            ``"mean"``, ``"variance"``, a parameter's name, or a key for each state. By default the
            mean, or the family's first parameter where there is none. Of two states that tie, the
            one with the shorter sojourns comes first.
        column : int or str, optional
            The column of the data, or of the parameter. By default the first but for covariates.
        descending : bool, default=False
            Put them in falling order instead.

        Returns
        -------
        HMM
            The copy, of the model's own class.

        Examples
        --------
        >>> from rapidhmm import PoissonHMM
        >>> model = PoissonHMM.from_params(
        ...     startprob=[0.2, 0.8], transmat=[[0.5, 0.5], [0.1, 0.9]], lambdas=[9, 1]
        ... ).sorted()
        >>> model.lambdas_.tolist(), model.startprob_.tolist()
        ([[1.0], [9.0]], [0.8, 0.2])
        """
        from rapidhmm.explain.ordering import sorting_keys

        keys = sorting_keys(self._parameters(), by, column, self._column_names())
        matrix = self._parameters().chain.typical()
        sojourns = 0 * keys if matrix is None else stationary.dwell_times(matrix)
        return self.reordered(np.lexsort((sojourns, -keys if descending else keys)))

    @shares_docs(Trainer.fit)
    def summary(
        self,
        X: Data = None,
        lengths: Lengths = None,
        *,
        states: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        level: float = 0.95,
    ) -> Summary:
        """Lay out the states and parameters as tables, to print or to show in a notebook.

        If you pass the data that `fit` was given, the tables have a row for each entry, with its
        standard error and interval from the observed information. Above them are then the
        log-likelihood, the counts of steps and of parameters, AIC and BIC.

        Parameters
        ----------
        X : array-like or frame of shape (steps, columns) or (steps,), optional
            The training data, in any form that `fit` takes from memory.
        lengths, states, sample_weight
            As for `fit`.
        level : float, default=0.95
            The confidence level of the intervals, between 0 and 1.

        Returns
        -------
        Summary
            The tables, as text or as HTML.
        """
        from rapidhmm.explain.summary import Inference, summarise

        parameters, inference = self._parameters(), None
        if X is not None:
            from rapidhmm.model.standard_errors import Estimates

            level = _check_level(level)
            found = Estimates(self, self._read_as_fitted(X, lengths, states, sample_weight))
            fit = found.log_likelihood, self.n_parameters_
            inference = Inference(found.data, *fit, level, found.kept(level))
        family = getattr(self, "emissions", parameters.family)
        title = f"{type(self).__name__} with {type(family).__name__} emissions"
        names = self._column_names(), self._state_names()
        return summarise(title, parameters, *names, self.monitor_, self._report, inference)

    def _repr_html_(self) -> str | None:
        try:
            return self.summary()._repr_html_()
        except (ValueError, AttributeError, NotImplementedError):  # a notebook shows the repr
            return None

    def _own_generator(self, random_state: Seed) -> Generator:
        """Draws that are independent of those that `sample` makes from the same seed."""
        rng = self._generator(random_state)
        return as_generator(int(rng.integers(2**63)))

    def _column_names(self) -> tuple[str, ...] | None:
        return self._parameters().column_names() or self._columns

    def _find_column(self, column: int | str | None) -> int:
        from rapidhmm.explain.columns import observed_column

        return observed_column(self._parameters(), column, self._column_names())


def _check_level(level: float) -> float:
    if not 0 < check_number("level", level) < 1:
        raise ValueError(f"level is {level}, but must lie between 0 and 1.")
    return float(level)
