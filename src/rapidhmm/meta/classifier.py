"""Classifying whole sequences, with one model for each class."""

import sys
from copy import deepcopy
from typing import Any, Self

import numpy as np

from rapidhmm._types import AnyArray, ArrayLike, Data, FloatArray, Lengths
from rapidhmm.checks import check_choice, check_shape, require
from rapidhmm.data import frames
from rapidhmm.data.arguments import read_by_sequence
from rapidhmm.data.block import Block, is_missing
from rapidhmm.data.tables import read_table
from rapidhmm.docstrings import shares_docs
from rapidhmm.meta.groups import (
    ModelPerGroup,
    checked_models,
    checked_shares,
    read_whole,
    sequence_weights,
    steps_of,
)
from rapidhmm.meta.many import Arguments, fit_copies
from rapidhmm.model.hmm import HMM


class SequenceClassifier(ModelPerGroup):
    """A classifier of whole sequences, with one model for each class.

    It fits a copy of the model to each class's sequences, and classifies by Bayes' rule.

    Parameters
    ----------
    model : HMM
        The pattern for every class, with any start values that you assigned. It is not changed.
    priors : {"frequency", "uniform"} or array-like of shape (classes,), default="frequency"
        Each class's probability before a sequence is seen, in the order of ``classes_``. A dict or
        a pandas series of the classes is matched by label.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The labels, sorted.
    models_ : list of HMM
        The fitted model of each class.
    priors_ : ndarray of shape (classes,)
        Each class's probability before a sequence is seen.

    See Also
    --------
    SequenceClusterer : For sequences without labels.

    Examples
    --------
    >>> from rapidhmm import CategoricalHMM, SequenceClassifier
    >>> sequences = ["aaaabbbb", "bbbbbaaa", "abababab", "babababa"]
    >>> classifier = SequenceClassifier(CategoricalHMM(2, random_state=0))
    >>> classifier = classifier.fit(sequences, ["slow", "slow", "fast", "fast"])
    >>> classifier.predict(["aaabbb", "ababab"]).tolist()
    ['slow', 'fast']
    """

    classes_: AnyArray
    priors_: FloatArray

    _estimator_type = "classifier"  # for scikit-learn before 1.6
    _group = "class"

    def __init__(self, model: HMM, *, priors: str | ArrayLike = "frequency") -> None:
        self.model, self.priors = model, priors

    @shares_docs(ModelPerGroup.log_likelihoods)
    def fit(
        self,
        sequences: Data,
        labels: Any,
        sample_weight: ArrayLike | None = None,
        *,
        lengths: Lengths = None,
    ) -> Self:
        """Fit the models. An error or Ctrl-C leaves the classifier as it was.

        Parameters
        ----------
        sequences
            As for `log_likelihoods`.
        labels : array-like of shape (sequences,)
            Each sequence's class. For sequences with ids, a dict or a pandas series is matched to
            those.
        sample_weight : array-like of shape (sequences,), optional
            How many times each sequence counts.
        lengths
            As for `log_likelihoods`.

        Returns
        -------
        self
            The fitted classifier.
        """
        if not isinstance(self.model, HMM):
            raise ValueError(f"model must be a model, such as GaussianHMM(3), not {self.model!r}.")
        data = read_whole(sequences, lengths, [self.model])
        labels = _read_labels(labels, data)
        try:
            classes, members = np.unique(labels, return_inverse=True)
        except TypeError:
            raise ValueError("labels mixes kinds, such as numbers and strings.") from None
        weights = sequence_weights(sample_weight, data)
        totals = np.asarray(np.bincount(members, weights), np.float64)
        if not totals.all():
            empty = classes.tolist()[totals.argmin()]
            raise ValueError(f"sample_weight is zero for every sequence of the class {empty!r}.")
        priors = self._priors(totals, classes.tolist())

        # Chosen by weight, the sequences keep their numbers in messages.
        steps, names = steps_of(data), [f"the class {label!r}" for label in classes.tolist()]
        calls = [
            Arguments(steps, data.lengths, weights * (members == k)) for k in range(len(names))
        ]
        models = fit_copies(_with_one_alphabet(self.model, data), calls, names.__getitem__)
        vars(self).update(classes_=classes, models_=models, priors_=priors)
        return self

    @shares_docs(fit)
    def predict(self, sequences: Data, *, lengths: Lengths = None) -> AnyArray:
        """Find the most probable class of each sequence.

        Parameters
        ----------
        sequences, lengths
            As for `fit`.

        Returns
        -------
        ndarray of shape (sequences,)
            Labels from ``classes_``. Sequences with ids are in order of first appearance.

        Raises
        ------
        ImpossibleSequenceError
            If every class rules a sequence out.
        """
        return self._predict(self._read(sequences, lengths))

    @shares_docs(fit)
    def score(
        self,
        sequences: Data,
        labels: Any,
        sample_weight: ArrayLike | None = None,
        *,
        lengths: Lengths = None,
    ) -> float:
        """Compute the accuracy of `predict`.

        Parameters
        ----------
        sequences, labels, sample_weight, lengths
            As for `fit`.

        Returns
        -------
        float
            The weighted share of the sequences that get their labels.
        """
        data = self._read(sequences, lengths)
        right = self._predict(data).astype(object) == _read_labels(labels, data).astype(object)
        return float(np.average(right, weights=sequence_weights(sample_weight, data)))

    def _predict(self, data: Block) -> AnyArray:
        best = self._relative_scores(data).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def _shares(self) -> FloatArray:
        return self.priors_

    def _priors(self, totals: FloatArray, classes: list[Any]) -> FloatArray:
        priors: Any = self.priors
        if (keys := frames.keys_of(priors)) and set(keys) == set(classes):
            by_label = dict(priors.items())
            priors = [by_label[label] for label in classes]
        if not isinstance(priors, str):
            return checked_shares("priors", priors, len(totals), "class")
        if check_choice("priors", self.priors, ("frequency", "uniform")) == "uniform":
            totals = np.ones(len(totals))
        return np.asarray(totals / totals.sum())

    def _saved_state(self) -> dict[str, Any]:
        if not self.__sklearn_is_fitted__():
            return {}
        return {"classes": self.classes_, "models": self.models_, "priors": self.priors_}

    def _restore_state(self, state: dict[str, Any]) -> None:
        if not state:
            return
        if state.keys() != {"classes", "models", "priors"}:
            raise ValueError(f"a classifier has classes, models and priors, not {list(state)}")
        classes, models = np.asarray(state["classes"]), checked_models(state["models"])
        check_shape("classes", classes, (len(models),), "one label per model")
        priors = checked_shares("priors", state["priors"], len(models), "class")
        vars(self).update(classes_=classes, models_=models, priors_=priors)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.target_tags.required = "classifier", True
        tags.classifier_tags = sys.modules["sklearn.utils"].ClassifierTags()
        return tags


def _read_labels(labels: Any, data: Block) -> AnyArray:
    labels = read_by_sequence(labels, data, "labels")
    array = np.asarray(
        read_table(labels, "labels").values if frames.is_frame(labels) else labels, object
    )
    array = array[:, 0] if array.shape[1:] == (1,) else array
    check_shape("labels", array, data.lengths.shape, "one label per sequence")
    # Text stays as objects until it is known to be all text: NumPy would turn 1 and NaN into it.
    is_label = np.array([isinstance(label, str | bytes) or np.isscalar(label) for label in array])
    require("labels", array, is_label, "a number or a string")
    require("labels", array, ~is_missing(array), "a number or a string")
    typed = np.array(array.tolist())
    return typed if typed.tolist() == array.tolist() else array


def _with_one_alphabet(model: HMM, data: Block) -> HMM:
    """A model that knows every class's symbols and factor levels, so that each can score all."""
    may_have_factors = data.values.dtype.kind not in "biuf" or data.categories
    endings = ("symbols", "_levels") if may_have_factors else ("symbols",)
    if not (names := [name for name in model._specs() if name.endswith(endings)]):
        return model
    model, pooled = deepcopy(model), deepcopy(model).set_params(n_init=1, n_iter=0, verbose=False)
    pooled.fit(steps_of(data), data.lengths)
    for name in names:
        if hasattr(pooled, f"{name}_"):
            setattr(model, f"{name}_", getattr(pooled, f"{name}_"))
        elif hasattr(pooled, table := name.removesuffix("symbols") + "emissionprob_"):
            setattr(model, f"{name}_", np.arange(getattr(pooled, table).shape[1]))
    return model
