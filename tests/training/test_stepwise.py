"""partial_fit, against fits to all of the data at once."""

import pickle

import numpy as np
import pytest
from every_family import examples
from family_cases import CASES, CHAIN
from numpy.testing import assert_allclose, assert_array_equal

import rapidhmm as hmm
from rapidhmm import emissions as e


def values(model):
    return dict(model._store.current())


def assert_same(model, other, rtol=1e-9):
    assert values(model).keys() == values(other).keys()
    for name, value in values(model).items():
        if value.dtype.kind == "f":
            assert_allclose(value, values(other)[name], rtol, 1e-15, err_msg=name)
        else:
            assert_array_equal(value, values(other)[name])


@pytest.mark.parametrize("name", CASES)
def test_batches_converge_to_the_fit_of_all_the_data(name):
    case, lengths = CASES[name], [100] * 12
    X = case.sample(1200, missing=0.05)[0]
    best = case.model().fit(X, lengths).score(X, lengths)
    model = hmm.HMM(case.n, case.family, random_state=0)
    for batch in np.split(X, 3) * 25:
        model.partial_fit(batch, [100] * 4)
    assert model.score(X, lengths) > best - 0.5


@pytest.mark.parametrize("name", CASES)
def test_from_given_values_the_first_batch_is_one_iteration_of_em(name):
    case = CASES[name]
    X = case.sample(200, missing=0.05)[0]
    once = case.model(case.with_prior, n_iter=1).fit(X)
    assert_same(case.model(case.with_prior).partial_fit(X), once)


@pytest.mark.parametrize(
    "name", ["gaussian full", "categorical", "poisson", "bernoulli", "gamma", "von mises", "shared"]
)
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_with_known_states_and_no_decay_priors_count_once(name, first):
    case = CASES[name]
    X, states = case.sample(300)
    priors = {"transmat_prior": 3.0, "startprob_prior": 2.0}
    whole, model = (hmm.HMM(case.n, case.with_prior, **priors) for _ in range(2))
    whole.fit(X, [150, 7, 143], states=states, sample_weight=[1, 3, 0.5])
    getattr(model, first)(X[:150], states=states[:150])
    for steps, weight in (np.s_[150:157], 3), (np.s_[157:], 0.5):
        model.partial_fit(X[steps], states=states[steps], sample_weight=[weight], decay=1)
    assert_same(model, whole)


@pytest.mark.parametrize(
    ("family", "early", "late"),
    [
        (e.Categorical(), [0, 1, 1, 0], [0, 5, 2]),
        (e.Categorical(6), [0, 1, 1, 0], [0, 5, 2]),
        (e.Categorical(smoothing=0.1), [0, 1, 1, 0], [0, 5, 2]),
        (e.Categorical(), list("mnnm"), ["m", "apple", None]),
        (e.Categorical(smoothing=0.1), list("mnnm"), ["m", "apple", ("a", 1)]),
        (e.Shared(e.Combined({"a": (0, e.Categorical())}), [0, 0]), [0, 1, 1, 0], [0, 5, 2]),
        (e.Poisson(), [0, 0, 0, 0], [0, 5, 2]),
        (e.NegativeBinomial(), [0, 0, 0, 0], [0, 5, 2]),
        (e.Bernoulli(), [1, 1, 1, 1], [0, 0, 1]),
        (e.Multinomial(), [[2, 0]] * 4, [[0, 2], [1, 4], [2, 0]]),
    ],
)
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
@pytest.mark.degenerate  # two states on one value
def test_what_early_batches_lack_can_still_be_learnt(family, early, late, first):
    model = getattr(hmm.HMM(2, family, random_state=0), first)(early)
    for _ in range(10):
        model.partial_fit(late)
    assert model.score(late) > -9
    assert model.score(early) > -30


@pytest.mark.parametrize("first", [1, 2, 20])
def test_a_small_first_batch_does_not_leave_states_alike_or_collapsed(first):
    chain = {"startprob": [0.5, 0.5], "transmat": [[0.95, 0.05], [0.1, 0.9]]}
    truth = hmm.GaussianHMM.from_params(**chain, means=[[0], [4]], covars=[[1], [2]])
    X = truth.sample(20_000, random_state=0)[0][:2000]
    model, buffer = hmm.GaussianHMM(2, random_state=0).partial_fit(X[:first]), np.empty((20, 1))
    for buffer[:] in np.split(X[20:], 99):
        model.partial_fit(buffer)
    assert model.score(X) > truth.score(X) - 0.03 * len(X)
    assert model._online.early is None


def test_a_first_batch_of_one_label_keeps_its_place_and_the_states_still_part():
    model = hmm.CategoricalHMM(2, random_state=0).partial_fit(["z"])
    for _ in range(15):
        model.partial_fit(list("aaaaaaaaaazzzzzzzzzz"))
    assert model.symbols_.tolist() == ["z", "a"]
    assert_allclose(np.sort(model.emissionprob_[:, 0]), [0, 1], atol=0.02)


def test_new_labels_get_their_own_counts():
    model = hmm.CategoricalHMM(1, smoothing=1.0).partial_fit("bbc").partial_fit("ab", decay=1)
    assert model.symbols_.tolist() == ["b", "c", "a"]
    assert_allclose(model.emissionprob_, np.array([[4, 2, 2, 1]]) / 9)


def test_a_move_or_a_start_that_early_batches_lack_can_still_be_learnt(rng):
    model = hmm.GaussianHMM(2, random_state=0).partial_fit(rng.normal(np.repeat([0, 5], 50)))
    for _ in range(10):
        model.partial_fit(rng.normal(np.repeat([5, 0], 50)))
    low = model.means_.argmin()
    assert model.startprob_[low] < 0.1
    assert_allclose(model.transmat_[1 - low, low], 0.02, rtol=0.2)
    assert_allclose(model.covars_, 1, rtol=0.3)


def test_the_users_zeros_and_fixed_values_stay():
    shares = [[0.5, 0.5, 0], [0, 0.5, 0.5]]
    model = hmm.CategoricalHMM.from_params(
        startprob=[0.3, 0.7], transmat=[[0.5, 0.5], [0, 1]], emissionprob=shares, params="te"
    )
    model.partial_fit([0, 1, 1]).partial_fit([0, 1, 2, 2])
    assert model.transmat_[1, 0] == model.emissionprob_[0, 2] == model.emissionprob_[1, 0] == 0
    assert model.emissionprob_[1, 2] > 0.1
    assert model.startprob_.tolist() == [0.3, 0.7]
    with pytest.raises(ValueError, match="symbols 0 to 2"):
        model.partial_fit([3])


def test_single_rows_do_not_raise_the_floor_of_small_data(rng):
    X = 1e-9 * rng.normal(size=(230, 1))
    model = hmm.GaussianHMM().partial_fit(X[:200])
    for row in X[200:]:
        model.partial_fit(row, decay=1)
    assert_allclose(model.covars_, X.var())


def test_a_constant_step_follows_a_drift(rng):
    model = hmm.PoissonHMM()
    for rate in [3] * 50 + [9] * 10:
        model.partial_fit(rng.poisson(rate, 200), step_size=0.5)
    assert_allclose(model.lambdas_, 9, rtol=0.05)


@pytest.mark.parametrize("name", [name for name in examples() if "variational" not in name])
def test_the_running_statistics_survive_a_pickle_and_a_failed_batch(name, tmp_path):
    model, X = examples()[name]
    model.partial_fit(X).partial_fit(X)
    copy = pickle.loads(pickle.dumps(model))
    bad = np.asarray(X).astype(object)
    bad[-1, -1] = [] if "labels" in name else np.inf
    with pytest.raises(ValueError, match=r"X\[23"):
        model.partial_fit(bad)
    assert_same(model.partial_fit(X), copy.partial_fit(X), rtol=0)
    model.save(tmp_path / "model")
    assert_same(hmm.load(tmp_path / "model"), model, rtol=0)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("change", ["none", "save", "reorder"])
def test_a_small_batch_does_not_undo_a_large_fit(name, change, tmp_path):
    case = CASES[name]
    X = case.sample(2000)[0]
    model = case.model(n_iter=10).fit(X)
    before = model.score(X[1:])
    if change == "save":
        model.save(tmp_path / "model")
        model = hmm.load(tmp_path / "model")
    elif change == "reorder":
        model = model.reordered(np.arange(case.n)[::-1])
    assert model.partial_fit(X[:3], decay=1).score(X[1:]) > before - 2


def test_bad_arguments_are_named():
    model = hmm.PoissonHMM.from_params(**CHAIN, lambdas=[1, 5]).partial_fit([1, 6])
    for bad in {"decay": 0.2}, {"decay": 2}, {"step_size": 0}, {"step_size": "fast"}:
        with pytest.raises(ValueError, match=next(iter(bad))):
            model.partial_fit([1], **bad)
    with pytest.raises(ValueError, match="X has 2 columns"):
        model.partial_fit([[1, 2]])


@pytest.mark.parametrize(
    "family",
    [
        e.Categorical(2000),
        e.Categorical(2000, emissionprob_prior=2),
        e.Combined({"word": (0, e.Categorical(2000))}),
        e.Multinomial(),
        e.Bernoulli(),
    ],
    ids=repr,
)
def test_rare_outcomes_keep_their_weight_through_a_file(family, rng, tmp_path):
    X = rng.zipf(1.5, 3000).clip(max=1999)[:, None]
    if isinstance(family, e.Multinomial | e.Bernoulli):
        X = np.eye(60, dtype=int)[X[:, 0] % 60]
    model = hmm.HMM(1, family).fit(X[100:])
    model.save(tmp_path / "model")
    assert_same(hmm.load(tmp_path / "model").partial_fit(X[:100]), model.partial_fit(X[:100]), 1e-6)


@pytest.mark.parametrize("family", [e.Gaussian(), e.Gamma(), e.GLM("gamma")], ids=repr)
def test_a_regime_on_one_value_is_found_and_named(family):
    truth = np.arange(1200) // 50 % 2
    X = np.where(truth, np.random.default_rng(0).gamma(30, 2 / 3, 1200), 5.0)
    model = hmm.HMM(2, family, random_state=0)
    for batch in np.split(X, 4):
        with pytest.warns(hmm.DegenerateFitWarning, match="collapsed onto repeated values"):
            model.partial_fit(batch)
    assert np.diag(model.transmat_).min() > 0.97


def test_separation_is_named_once_there_are_enough_steps(rng):
    x = rng.normal(size=50)
    X = np.c_[x, x > 0]
    with pytest.warns(hmm.DegenerateFitWarning):
        model = hmm.HMM(1, e.GLM("binomial", 0)).fit(X)
    model.partial_fit(X[:40], decay=1)
    with pytest.warns(hmm.DegenerateFitWarning, match="column 1 separated"):
        model.partial_fit(X, decay=1)


def test_a_series_that_comes_one_step_at_a_time_is_named(rng):
    X = rng.normal(np.arange(400) // 50 % 2 * 4)[:, None]
    model = hmm.GaussianHMM(2, random_state=0).fit(X).partial_fit(X[:1])
    with pytest.warns(hmm.DegenerateFitWarning, match="one step at a time"):
        list(map(model.partial_fit, X[:100]))


@pytest.mark.filterwarnings("error")
def test_an_impossible_first_batch_is_named_with_its_step():
    model = hmm.CategoricalHMM(2, random_state=0)
    model.emissionprob_ = [[0.5, 0.5, 0], [0.9, 0.1, 0]]
    with pytest.raises(hmm.ImpossibleSequenceError, match="step 2"):
        model.partial_fit([0, 1, 2, 0] * 20)
