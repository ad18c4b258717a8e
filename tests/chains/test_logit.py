"""Transitions that covariates drive."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import rapidhmm as hmm
from rapidhmm.emissions import Categorical, Combined, Gaussian, Poisson, Regression
from rapidhmm.engine import parallel

MOVES = np.array([[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0, 0.3, 0.7]])
SLOPES = np.array(
    [[[0, 0], [1, 0], [-1, 0.5]], [[0.5, -1], [0, 0], [0, 1]], [[0, 0], [1, 1], [0, 0]]]
)


def three_states(**settings):
    """The observation lies between the two covariates, which are listed backwards."""
    values = {"startprob": [0.5, 0.3, 0.2], "transmat": MOVES, "transition_coefs": SLOPES}
    values |= {"covariate_centres": [0.1, -0.2], "means": [0, 3, 6], "covars": [1, 1, 0.5]}
    return hmm.CovariateHMM.from_params(
        emissions=Gaussian(), covariates=[2, 0], topology=MOVES > 0, **values, **settings
    )


def two_states(**settings):
    values = {"startprob": [0.5, 0.5], "transmat": [[0.9, 0.1], [0.2, 0.8]]}
    values |= {"transition_coefs": [[0, 1.5], [-1, 0]], "means": [0, 3], "covars": [1, 1]}
    return hmm.CovariateHMM.from_params(emissions=Gaussian(), covariates=1, **values, **settings)


def by_column(model, given):
    return dict(zip(np.sort(model.covariates, axis=None), given.T, strict=True))


def draw(model, n_steps, seed=0):
    given = np.random.default_rng(seed + 9).normal(size=(n_steps, np.size(model.covariates)))
    return model.sample(n_steps, seed, covariates=by_column(model, given))


def logs_of(X):
    """The start, transition and emission scores of `three_states`."""
    logits = reference.log(MOVES) + np.einsum("ijk,tk->tij", SLOPES, X[1:, [2, 0]] - [0.1, -0.2])
    moves = logits - special.logsumexp(logits, axis=2, keepdims=True)
    return np.log([0.5, 0.3, 0.2]), moves, stats.norm([0, 3, 6], [1, 1, 0.5**0.5]).logpdf(X[:, 1:2])


def assert_climbs(model):
    history = np.array(model.monitor_.history)
    assert np.isfinite(history).all()
    assert np.diff(history).min(initial=0) >= -1e-9 * (1 + abs(history).max())


def test_score_and_best_path_equal_enumeration():
    model = three_states()
    X, _ = draw(model, 7)
    X[0, 0] = np.nan  # no move leads into the first step
    scores, paths = reference.enumerate_paths(*logs_of(X))
    assert model.score(X) == pytest.approx(reference.log_sum(scores), rel=1e-12)
    assert model.decode(X)[0] == pytest.approx(scores[0], rel=1e-12)
    assert_array_equal(model.predict(X), paths[0])
    assert_allclose([model.score_path(X, paths[k]) for k in (9, -1)], scores[[9, -1]])
    assert_allclose(model.transitions_at(X[1:, [2, 0]]), np.exp(logs_of(X)[1]))


def test_every_pass_is_right_across_pieces_and_sequences(blocks):
    model, lengths = three_states(), [1, 2, 50, 1, 1, 25]
    X, path = draw(model, 80)
    parts, paths = reference.split(X, lengths), reference.split(path, lengths)
    answers = [reference.solve(*logs_of(part)) for part in parts]
    assert_allclose(model.score_sequences(X, lengths), [a.log_likelihood for a in answers])
    assert model.score(iter(parts)) == pytest.approx(model.score(parts))
    assert_allclose(model.predict_proba(parts), np.vstack([a.gamma for a in answers]), atol=1e-11)
    assert_allclose(model.filter(parts), np.vstack([a.filtered for a in answers]), atol=1e-11)
    best = sum(reference.viterbi(*logs_of(part))[0] for part in parts)
    assert model.decode(parts)[0] == pytest.approx(best)
    along = sum(reference.path_score(p, *logs_of(x)) for p, x in zip(paths, parts, strict=True))
    assert model.score_path(X, path, lengths) == pytest.approx(along)
    counts = model.e_step(parts, sample_weight=np.arange(1, 7))
    assert_allclose(counts.start_counts, np.arange(1, 7) @ [a.gamma[0] for a in answers])
    moves = np.tensordot(np.arange(1, 7), [a.xi.sum(axis=0) for a in answers], 1)
    assert_allclose(counts.transition_counts, moves, atol=1e-11)


def test_spans_and_threads_change_nothing(monkeypatch):
    X, _ = draw(two_states(), 60_000)
    whole = two_states(n_iter=2).fit(X)
    monkeypatch.setattr(parallel, "MIN_WORK", 1000)
    monkeypatch.setattr(parallel, "SPAN_CELLS", 1000)
    cut = two_states(n_iter=2, n_jobs=2).fit(X)
    assert_allclose(cut.transition_coefs_, whole.transition_coefs_, rtol=1e-9)
    assert_allclose(cut.monitor_.history, whole.monitor_.history, rtol=1e-12)


def test_no_matrix_is_held_for_every_step(rng):
    n, X = 16, rng.normal(size=(40_000, 2))
    model = hmm.CovariateHMM(n, Gaussian(), 1, n_iter=0, n_init=1, random_state=0).fit(X[:500])
    tracemalloc.start()
    model.predict_proba(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) * n * n * 8 / 2


def test_likelihood_and_optimum_are_those_of_statsmodels():
    api = pytest.importorskip("statsmodels.tsa.regime_switching.markov_regression")
    model = two_states()
    X, _ = draw(model, 400)
    X[0] = np.nan, 0
    exog = np.column_stack([np.ones(399), X[1:, 1]])
    theirs = api.MarkovRegression(X[1:, 0], 2, exog_tvtp=exog, switching_variance=True)

    def as_theirs(model):
        at_0, at_1 = (np.log(m[:, 0] / m[:, 1]) for m in model.transitions_at([0, 1]))
        return np.r_[at_0, at_1 - at_0, model.means_.ravel(), model.covars_.ravel()]

    # They start from the stationary distribution of the first move.
    first = model.transitions_at(X[1:2, 1])[0]
    model.startprob_ = np.array([first[1, 0], first[0, 1]]) / (first[1, 0] + first[0, 1])
    smoothed = theirs.smooth(as_theirs(model), cov_type="none")
    assert model.score(X) == pytest.approx(smoothed.llf, rel=1e-12)
    assert_allclose(
        model.predict_proba(X)[1:], smoothed.smoothed_marginal_probabilities, atol=1e-10
    )
    fitted = hmm.CovariateHMM(2, Gaussian(), 1, random_state=0).fit(X)
    polished = theirs.fit(as_theirs(fitted), cov_type="none")
    assert_allclose(as_theirs(fitted), polished.params, atol=0.08)


@pytest.mark.parametrize("training", ["baum-welch", "viterbi"])
def test_a_fit_recovers_the_parameters_and_keeps_zeros(training):
    truth = three_states()
    truth.covars_ = [0.4, 0.4, 0.4]
    X, _ = draw(truth, 9000)
    model = truth._clone().set_params(random_state=0, training=training, n_init=3)
    model.fit(X, [1000] * 9)
    assert_climbs(model)
    assert_allclose(model.transition_coefs_, SLOPES, atol=0.2)
    assert_allclose(model.transitions_at([[0.1, -0.2]])[0], MOVES, atol=0.03)
    assert not model.transitions_at(X[:9, :2])[:, 2, 0].any()
    assert model.aic(X) + 2 * model.score(X) == pytest.approx(2 * (2 + 5 * 3 + 6))


@pytest.mark.parametrize("prior", [1.0, 4.0])
def test_known_states_give_a_logistic_regression(prior, blocks):
    X, states = draw(two_states(), 200)
    model = hmm.CovariateHMM(2, Gaussian(), 1, tol=1e-12, transmat_prior=prior).fit(
        X, states=states
    )
    for state in 0, 1:
        own = states[:-1] == state
        x, signs = X[1:, 1][own] - np.median(X[:, 1]), np.where(states[1:][own] == state, 1, -1)

        def loss(line, x=x, signs=signs):
            imagined = np.logaddexp(0, [line[0], -line[0]]).sum()
            return np.logaddexp(0, signs * (line[0] + line[1] * x)).sum() + (prior - 1) * imagined

        intercept, slope = optimize.minimize(loss, [0, 0]).x
        assert model.transmat_[state, 1 - state] == pytest.approx(special.expit(intercept), 1e-4)
        assert model.transition_coefs_[state, 1 - state, 0] == pytest.approx(slope, 1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_no_step_goes_downhill_from_a_wild_start(seed):
    rng, model = np.random.default_rng(seed), three_states(n_iter=40, tol=-np.inf)
    X, _ = draw(model, 150, seed)
    X[:, 0] = rng.standard_t(1.5, 150)
    model.transition_coefs_ = rng.normal(0, 5, SLOPES.shape)
    assert_climbs(model.fit(X))


def test_units_offsets_and_redundant_covariates_do_not_change_a_fit():
    X, _ = draw(two_states(), 500)
    y, x = X.T
    best = hmm.CovariateHMM(2, Gaussian(), 1, random_state=0, n_init=2).fit(X).score(X)
    for columns in [x + 1e9], [x * 1e-60], [x * 1e60], [x, 2 * x + 5, 0 * x, 0 * x + 0.1]:
        Y, given = np.column_stack([y, *columns]), range(1, len(columns) + 1)
        model = hmm.CovariateHMM(2, Gaussian(), given, random_state=0, n_init=2).fit(Y)
        assert model.score(Y) == pytest.approx(best, abs=0.01)


@pytest.mark.parametrize("far", [5000, 1e9, 1e30, 9e99])
@pytest.mark.parametrize("count", [1, 25])
def test_far_covariates_that_agree_with_the_rest_change_nothing(far, count):
    X, states = draw(two_states(), 600)
    steps = np.flatnonzero((states[:-1] == 0) & (states[1:] == 1))[:count] + 1
    X[steps, 1] = 30
    best = hmm.CovariateHMM(2, Gaussian(), 1, random_state=0, tol=1e-7).fit(X).score(X)
    X[steps, 1] = far
    model = hmm.CovariateHMM(2, Gaussian(), 1, random_state=0, n_init=2).fit(X)
    assert_climbs(model)
    assert model.score(X) == pytest.approx(best, abs=0.01)
    assert model.monitor_.iter < 30


@pytest.mark.parametrize("far", [-9999, -1e40])
def test_far_covariates_do_not_stall_the_two_halves_of_em(far, blocks):
    """In state 0 the far value agrees with the slope. In state 1 it holds the slope near zero."""
    X, states = draw(two_states(), 400)
    for state in 0, 1:
        X[np.flatnonzero((states[:-1] == state) & (states[1:] == state))[70] + 1, 1] = far
    model, history = two_states(), []
    model.transition_coefs_ = [[0, -0.5], [-2, 0]]
    for _ in range(20):
        parts = (model.e_step(X[s], states=states[s]) for s in (slice(201), slice(200, None)))
        history.append((total := pickle.loads(pickle.dumps(sum(parts)))).log_likelihood)
        model.m_step(total)
    assert (np.diff(history) > -1e-9 * abs(np.array(history[1:]))).all()
    own = (states[:-1] == 0) & (X[1:, 1] > far)
    x, signs = X[1:, 1][own], np.where(states[1:][own] == 0, 1, -1)
    line = optimize.minimize(lambda b: np.logaddexp(0, signs * (b[0] + b[1] * x)).sum(), [0, 0]).x
    assert model.transition_coefs_[0, 1, 0] == pytest.approx(line[1], 1e-4)
    leaves = (states[1:] == 0)[states[:-1] == 1]
    assert_allclose(model.transitions_at([-1, 1])[:, 1, 0], leaves.mean(), atol=0.002)


def test_far_rows_take_bounded_memory(monkeypatch, rng):
    X, _ = draw(two_states(), 3000)
    X[::10, 1] *= 100
    best = two_states().fit(X, [75] * 40).score(X, [75] * 40)
    monkeypatch.setattr("rapidhmm.components.newton.MAX_FAR_CELLS", 200)
    model = two_states().fit(X, [75] * 40)
    assert_climbs(model)
    assert model.score(X, [75] * 40) == pytest.approx(best, abs=0.01)
    assert len(pickle.dumps(sum(model.e_step(part) for part in np.split(X, 30)))) < 9000
    X[::10, 1] *= 1e6
    with pytest.raises(ValueError, match=r"over \d+ rows with a covariate more than 10000 usual"):
        model.fit(X)
    for batch in np.split(X, 30):
        model.partial_fit(batch)


@pytest.mark.parametrize("threshold", [0, 2])
def test_separation_gives_certain_moves_and_no_nan(threshold, rng):
    x = rng.normal(size=300)
    X = np.column_stack([10 * (x > threshold) + rng.normal(size=300), x])
    model = hmm.CovariateHMM(2, Gaussian(), 1, random_state=0, n_init=1, n_iter=400, tol=-np.inf)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", hmm.DegenerateFitWarning)
        model.fit(X)
    assert_climbs(model)
    moves = model.sorted().transitions_at([threshold - 1, threshold + 1])
    assert_allclose(moves[:, 0], np.eye(2), atol=1e-6)


def test_statistics_add_up_and_a_checkpoint_resumes(tmp_path):
    X, _ = draw(two_states(), 300)
    parts, model = np.split(X, 3), two_states()
    for _ in range(3):
        model.m_step(sum(pickle.loads(pickle.dumps(model.e_step(part))) for part in parts))
    direct = two_states(n_iter=3).fit(parts)
    assert_allclose(model.transition_coefs_, direct.transition_coefs_)
    fresh = [hmm.CovariateHMM(2, Gaussian(), 1, random_state=0, n_init=2) for _ in range(3)]
    fresh[0].fit(parts, checkpoint=tmp_path / "c.hmm")
    fresh[1].fit(parts, checkpoint=tmp_path / "c.hmm")
    fresh[2].fit(dict(enumerate(parts)).values())
    assert_allclose([other.score(parts) for other in fresh[1:]], fresh[0].score(parts))


def test_fixed_transitions_stay_fixed():
    model = two_states(params="mc")
    model.fit(draw(model, 100)[0])
    assert_array_equal(model.transitions_at([0, 1]), two_states().transitions_at([0, 1]))


@pytest.mark.parametrize("size", [1, 7])
def test_a_stream_filters(size, blocks):
    model = three_states()
    X, _ = draw(model, 30)
    stream, rows = model.stream(), []
    for start in range(0, 30, size):
        with pytest.raises(ValueError, match="drives a transition"):
            stream.update([[0, 1, 2], [np.nan, 0, 0]])
        stream = pickle.loads(pickle.dumps(stream))
        rows.append(stream.update(X[start : start + size]))
    answer = reference.solve(*logs_of(X))
    assert_allclose(np.vstack(rows), answer.filtered, atol=1e-12)
    assert stream.log_likelihood == pytest.approx(answer.log_likelihood)
    assert stream.finish().shape == (0, 3)


def test_a_forecast_follows_the_covariates_to_come():
    model = three_states()
    X, _ = draw(model, 24)
    start, moves, emissions = logs_of(X)
    emissions[20:] = 0
    expected = reference.solve(start, moves, emissions).filtered[20:]
    forecast = model.forecast(X[:20], 4, covariates=by_column(model, X[20:, ::2]))
    assert_allclose(forecast.states, expected)
    assert_allclose(forecast.mean[:, 1], expected @ [0, 3, 6])
    assert_allclose(forecast.density([1], 1)[:, 0], expected @ model.marginal_density([1], 1)[0])
    assert_allclose(forecast.sample(1000, 1).mean(axis=0), forecast.mean, atol=0.25)
    assert_array_equal(forecast.quantiles(0.3)[:, ::2], X[20:, ::2])


def test_draws_and_residuals_agree(blocks):
    model = three_states()
    X, states = draw(model, 1500)
    assert stats.kstest(model.pseudo_residuals(X)[:, 1], "norm").pvalue > 0.001
    chances = np.exp(logs_of(X)[1])[np.arange(1499), states[:-1]]
    surprises = np.eye(3)[states[1:]] - chances
    assert abs(np.column_stack([np.ones(1499), X[1:, ::2]]).T @ surprises).max() < 50
    assert model.sample(4, currstate=2, covariates=by_column(model, X[:4, ::2]))[1][0] == 2


def test_renumbering_and_the_bootstrap():
    model = three_states()
    X, _ = draw(model, 50)
    assert_allclose(
        model.reordered([2, 0, 1]).predict_proba(X), model.predict_proba(X)[:, [2, 0, 1]]
    )
    model = two_states()
    X, _ = draw(model, 600)
    slopes = model.confidence_intervals(X, [200] * 3, n_resamples=20, random_state=0)
    found = slopes["transition_coefs_"]
    assert 0.8 < found.lower[0, 1, 0] < 1.5 < found.upper[0, 1, 0] < 2.6


def test_any_family_and_columns_by_name(tmp_path):
    pd = pytest.importorskip("pandas")
    X, states = draw(two_states(), 200)
    frame = pd.DataFrame({"x": X[:, 1], "sky": np.array(["a", "b"])[states], "y": X[:, 0]})
    frame["count"] = 3 * states + 1
    expected = hmm.CovariateHMM(2, Gaussian(), 1).fit(X, states=states).transition_coefs_
    for family, columns in (
        (Categorical(), ["x", "sky"]),
        (Poisson(), ["count", "x"]),
        (Regression("x", 1), ["x", "y"]),
        (Regression(lags=1), ["x", "y"]),
        (Combined({"y": Gaussian(), "sky": Categorical()}), ["x", "sky", "y"]),
    ):
        data = frame[columns]
        model = hmm.CovariateHMM(2, family, "x", n_init=1, random_state=0).fit(data, states=states)
        assert_allclose(model.transition_coefs_, expected, atol=0.01)
        model.save(tmp_path / "m.hmm")
        assert hmm.load(tmp_path / "m.hmm").score(data.to_numpy()) == model.score(data)
        assert np.isfinite(model.score(model.sample(9, covariates=frame[:9])[0]))
        assert model.forecast(data, 2, covariates=frame[:2]).mean.shape == (2, len(columns))
        assert "transition_coefs_" in str(model.sorted().summary())
        assert_climbs(model.fit(data))
        classifier = hmm.SequenceClassifier(model).fit([data[:100], data[100:]], ["p", "q"])
        assert classifier.predict([data[:100]])[0] == "p"


@pytest.mark.parametrize(
    ("family", "covariates", "message"),
    [
        (Gaussian(), [], "covariates is empty"),
        (Gaussian(), [0, 1, 2], "leaves none to observe"),
        (Gaussian(), 3, "the column 3, but X's go from 0 to 2"),
        (Gaussian(), "x", "the columns have no names"),
        (Gaussian(), 2, r"X\[5, 2\] is nan, but must be known"),
        (Regression(1), 0, "must follow it"),
        (Categorical(), 0, "2 columns besides the covariates"),
    ],
)
def test_wrong_covariates_are_refused(family, covariates, message, rng):
    X = rng.normal(size=(20, 3))
    X[5, 2] = np.nan
    with pytest.raises(ValueError, match=message):
        hmm.CovariateHMM(2, family, covariates).fit(X)


@pytest.mark.parametrize("period", [6, 10, 24])
def test_moves_that_happen_only_far_from_the_centre_are_found(period, rng):
    steps = np.arange(600)
    states = steps // period % 2
    X = np.column_stack([rng.normal(3 * states), steps % period])
    with pytest.warns(hmm.DegenerateFitWarning, match="transitions separated"):
        model = hmm.CovariateHMM(2, Gaussian(), 1, random_state=0, n_init=3).fit(X).sorted()
    assert (model.predict(X) == states).all()


@pytest.mark.parametrize("start_covariates", [(), [1]])
def test_one_state_is_the_plain_model_so_states_can_be_compared(start_covariates, rng):
    X, lengths = rng.normal(size=(200, 2)), [10] * 20
    model = hmm.CovariateHMM(1, Gaussian(), [1], start_covariates=start_covariates)
    expected = stats.norm(X[:, 0].mean(), X[:, 0].std()).logpdf(X[:, 0]).sum()
    assert_allclose(model.fit(X, lengths).score(X, lengths), expected)
    assert model.n_parameters_ == 2
    assert hmm.compare_states(model, X, lengths, n_components=[1]).best.n_components == 1
