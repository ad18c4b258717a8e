"""Likelihoods and the probabilities of states."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from rapidhmm._types import Data, FloatArray, Lengths
from rapidhmm.checks import check_number
from rapidhmm.data.block import Block
from rapidhmm.docstrings import shares_docs
from rapidhmm.engine import recursions
from rapidhmm.engine.threads import count_threads
from rapidhmm.model.trainer import Trainer
from rapidhmm.parameters import Parameters
from rapidhmm.training.report import count_observed_steps

if TYPE_CHECKING:
    from rapidhmm.inference.stream import Stream


class Scorer(Trainer):
    """The part of `HMM` that scores."""

    @shares_docs(Trainer.fit)
    def score_sequences(self, X: Data, lengths: Lengths = None) -> FloatArray:
        """Compute the log-likelihood of each sequence.

        As for `score`, ``X`` may be a collection or Dask's.

        Parameters
        ----------
        X, lengths
            As for `fit`.

        Returns
        -------
        ndarray of shape (sequences,)
            ``-inf`` for an impossible one. Sequences with ids are in order of first appearance.
        """
        if type(X) is not np.ndarray and self._reads_in_parts(X, lengths):
            from rapidhmm.model import collections

            return collections.score_sequences(self, X, lengths, count_threads(self.n_jobs))
        parameters, data = self._read(X, lengths)
        return recursions.score(
            parameters.chain.kernel, parameters.scores, data, count_threads(self.n_jobs)
        )

    @shares_docs(Trainer.fit)
    def score(self, X: Data, lengths: Lengths = None) -> float:
        """Compute the log-likelihood, summed over the sequences.

        Besides the forms below, ``X`` may be any iterable of sequences, or a Dask bag, series or
        frame, which is read a part at a time.

        Parameters
        ----------
        X, lengths
            As for `fit`.

        Returns
        -------
        float
            The natural logarithm of the probability of ``X``: ``-inf`` if a sequence is impossible.

        Examples
        --------
        >>> from rapidhmm import CategoricalHMM
        >>> model = CategoricalHMM.from_params(
        ...     startprob=[0.2, 0.4, 0.4],
        ...     transmat=[[0.5, 0.2, 0.3], [0.3, 0.5, 0.2], [0.2, 0.3, 0.5]],
        ...     emissionprob=[[0.5, 0.5], [0.4, 0.6], [0.7, 0.3]],
        ... )
        >>> round(model.score([0, 1, 0]), 4)
        -2.0385
        """
        found = self._shortcut().score(X, lengths)
        return total(self.score_sequences(X, lengths)) if found is None else found

    @shares_docs(Trainer.fit)
    def score_samples(self, X: Data, lengths: Lengths = None) -> tuple[float, FloatArray]:
        """Compute `score` and `predict_proba` in one pass.

        Parameters
        ----------
        X, lengths
            As for `fit`.

        Returns
        -------
        log_likelihood : float
            Summed over the sequences.
        posteriors : ndarray of shape (steps, states)
            The probability of each state at each step, in the order of the rows of ``X``.

        Raises
        ------
        ImpossibleSequenceError
            If a sequence has probability zero.
        """
        found = self._shortcut().posteriors(X, lengths)
        return found or self._per_state(recursions.posteriors, *self._read(X, lengths))

    @shares_docs(Trainer.fit)
    def predict_proba(self, X: Data, lengths: Lengths = None) -> FloatArray:
        """Compute the probability of each state at each step, given the whole sequence.

        Parameters
        ----------
        X, lengths
            As for `fit`.

        Returns
        -------
        ndarray of shape (steps, states)
            In the order of the rows of ``X``.

        Raises
        ------
        ImpossibleSequenceError
            If a sequence has probability zero.

        Examples
        --------
        >>> from rapidhmm import CategoricalHMM
        >>> model = CategoricalHMM.from_params(
        ...     startprob=[0.2, 0.4, 0.4],
        ...     transmat=[[0.5, 0.2, 0.3], [0.3, 0.5, 0.2], [0.2, 0.3, 0.5]],
        ...     emissionprob=[[0.5, 0.5], [0.4, 0.6], [0.7, 0.3]],
        ... )
        >>> model.predict_proba([0, 1, 0])[0].round(3)
        array([0.188, 0.322, 0.49 ])
        """
        return self.score_samples(X, lengths)[1]

    @shares_docs(Trainer.fit)
    def filter(self, X: Data, lengths: Lengths = None) -> FloatArray:
        """Compute the probability of each state at each step, given the sequence up to that step.

        Parameters
        ----------
        X, lengths
            As for `fit`.

        Returns
        -------
        ndarray of shape (steps, states)
            In the order of the rows of ``X``.

        Raises
        ------
        ImpossibleSequenceError
            If a sequence has probability zero.

        Examples
        --------
        >>> from rapidhmm import PoissonHMM
        >>> model = PoissonHMM.from_params(
        ...     startprob=[0.5, 0.5], transmat=[[0.9, 0.1], [0.1, 0.9]], lambdas=[1, 9]
        ... )
        >>> model.filter([1, 4, 8])[:, 1].round(2)
        array([0. , 0.2, 1. ])
        """
        return self._per_state(recursions.filtered, *self._read(X, lengths))[1]

    def stream(self, lag: int = 0) -> Stream:
        """Follow live data: `filter` a chunk at a time, or smooth with a fixed lag.

        Parameters
        ----------
        lag : int, default=0
            How many later steps each answer waits for.

        Returns
        -------
        Stream
            It keeps the parameters as they are now.

        Examples
        --------
        >>> from rapidhmm import CategoricalHMM
        >>> model = CategoricalHMM.from_params(
        ...     startprob=[0.2, 0.4, 0.4],
        ...     transmat=[[0.5, 0.2, 0.3], [0.3, 0.5, 0.2], [0.2, 0.3, 0.5]],
        ...     emissionprob=[[0.5, 0.5], [0.4, 0.6], [0.7, 0.3]],
        ... )
        >>> model.stream().update(0).round(3)
        array([[0.185, 0.296, 0.519]])
        """
        from rapidhmm.inference.stream import Stream

        return Stream(self, lag)

    @shares_docs(Trainer.fit)
    def aic(self, X: Data, lengths: Lengths = None) -> float:
        """Compute Akaike's information criterion, from ``n_parameters_``.

        It compares only models that explain the same steps, and each lag of a `Regression` leaves
        one more out. Among up to ``p`` lags, fit and score ``k`` on ``X[p - k :]``.

        Parameters
        ----------
        X, lengths
            As for `fit`.

        Returns
        -------
        float
            Twice the number of parameters, less twice the log-likelihood. Lower is better.
        """
        return 2 * self.n_parameters_ - 2 * self._log_likelihood_for_criteria(X, lengths)

    @shares_docs(Trainer.fit)
    def bic(self, X: Data, lengths: Lengths = None, *, sample_size: float | None = None) -> float:
        """Compute the Bayesian information criterion, from ``n_parameters_``.

        It compares only models that explain the same steps, and each lag of a `Regression` leaves
        one more out. Among up to ``p`` lags, fit and score ``k`` on ``X[p - k :]``.

        Parameters
        ----------
        X, lengths
            As for `fit`.
        sample_size : float, optional
            The number of observations in the penalty. By default, the number of steps at which
            something was observed.

        Returns
        -------
        float
            ``log(sample_size)`` for each parameter, less twice the log-likelihood. Lower is better.
        """
        if sample_size is None:
            sample_size = max(count_observed_steps(*Trainer._read(self, X, lengths)), 1)
        penalty = math.log(check_number("sample_size", sample_size, 1)) * self.n_parameters_
        return penalty - 2 * self._log_likelihood_for_criteria(X, lengths)

    def _log_likelihood_for_criteria(self, X: Data, lengths: Lengths) -> float:
        return self.score(X, lengths)

    def _per_state(
        self, recursion: Any, parameters: Parameters, data: Block
    ) -> tuple[float, FloatArray]:
        out = np.empty((len(data.values), parameters.n_states))
        kernel, n_threads = parameters.chain.kernel, count_threads(self.n_jobs)
        logs = recursion(kernel, parameters.scores, data, out, n_threads)
        return total(logs), data.in_row_order(out)


def total(per_sequence: FloatArray) -> float:
    return per_sequence.item() if len(per_sequence) == 1 else float(per_sequence.sum())
