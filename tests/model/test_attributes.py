"""Reading, assigning and editing a model's parameters."""

import copy
import pickle

import models
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rapidhmm as hmm

X = models.make("diag").sample(30, 0)[0]


def score_with_means(means):
    model = models.make("diag")
    model.means_ = means
    return model.score(X)


def test_an_edit_in_place_takes_effect():
    model = models.make("diag")
    means = model.means_.copy()
    model.score(X)
    model.means_[1, 0] = means[1, 0] = 5
    assert model.score(X) == score_with_means(means)
    model.means_ += 1
    assert model.score(X) == score_with_means(means + 1)


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[1], lambda a: a.T[0], np.ravel])
def test_a_view_that_is_kept_can_be_edited_again_and_again(view):
    model = models.make("diag")
    means = model.means_.copy()
    kept = view(model.means_)
    for value in 1, 2, 3:
        kept[0] = view(means)[0] = value
        assert model.score(X) == score_with_means(means)


def test_an_edit_is_checked_at_the_next_call_and_can_be_put_right():
    model = models.make("diag")
    model.score(X)
    model.transmat_[2] = [0.3, 0.3, 0.3]
    with pytest.raises(ValueError, match=r"transmat_ row 2 sums to 0\.9, not 1"):
        model.score(X)
    model.transmat_[2, 2] = 0.4
    assert np.isfinite(model.score(X))


def test_an_edit_to_a_fitted_model_starts_the_next_fit():
    model = hmm.GaussianHMM(2, random_state=0, n_init=1).fit(X)
    model.transmat_[0] = [1, 0]
    assert model.fit(X).transmat_[0].tolist() == [1, 0]


@pytest.mark.parametrize("kind", models.COVARIANCE_TYPES)
@pytest.mark.parametrize(("n", "d"), [(3, 2), (2, 2), (1, 1), (1, 2), (2, 1)])
def test_assigning_covars_to_itself_changes_nothing(kind, n, d):
    model = models.unfitted(kind, n, random_state=0, n_init=1).fit(X[:, :d])
    covars, score = model.covars_.copy(), model.score(X[:, :d])
    model.covars_ = model.covars_
    assert covars.shape == (n, d, d)
    assert_array_equal(model.covars_, covars)
    assert model.score(X[:, :d]) == score


@pytest.mark.parametrize("kind", ["spherical", "diag", "tied"])
def test_an_edit_that_would_be_lost_is_refused(kind):
    with pytest.raises(ValueError, match="read-only"):
        models.make(kind).covars_[0, 0, 0] = 9


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
@pytest.mark.degenerate
def test_a_copy_scores_the_same_and_is_independent(clone):
    model = models.make("diag", n_iter=2)
    model.means_[0] = 1
    score, twin = model.score(X), clone(model)
    assert twin.score(X) == score
    twin.means_[0] = 2
    twin.fit(X)
    assert model.score(X) == score


def test_fit_leaves_the_users_arrays_alone():
    model, means = models.make("diag", n_iter=2), np.eye(3, 2)
    model.means_ = means
    model.fit(X)
    assert_array_equal(means, np.eye(3, 2))


def test_a_model_without_parameters_says_so():
    model = hmm.GaussianHMM(2)
    assert not hasattr(model, "means_")
    for call in lambda: model.score(X), lambda: model.predict(X), model.sample:
        with pytest.raises(hmm.NotFittedError, match="Call fit"):
            call()


def test_from_params_names_the_argument_that_is_missing():
    with pytest.raises(ValueError, match=r"^GaussianHMM.from_params needs means= too.$"):
        hmm.GaussianHMM.from_params(startprob=[1], transmat=[[1]], covars=[1])


def test_hmmlearns_private_covariances_are_refused_and_not_ignored():
    with pytest.raises(AttributeError, match="Assign covars_"):
        hmm.GaussianHMM(2)._covars_ = np.ones((2, 1))
