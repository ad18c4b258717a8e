"""Generalised linear models as emissions, against SciPy, statsmodels and depmixS4."""

import pickle

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import rapidhmm as hmm
from rapidhmm.emissions import GLM, Block, Combined, Regression, Shared, ZeroInflated

CHAIN = {"startprob": [0.6, 0.4], "transmat": [[0.95, 0.05], [0.08, 0.92]]}
A, B = np.array([-0.5, 1.5]), np.array([[1.0, -0.4], [-0.6, 0.3]])
SPREADS = np.array([2.0, 9.0])
OUTCOMES = {
    "intercepts": np.array([[0, 1, -1], [0, -2, 0.5]]),
    "coefs": np.array([[[0, 0], [2, 0], [0, 1]], [[0, 0], [-1, 1], [-2, 0]]], float),
}
# Column 0 is the response, 1 and 2 are covariates, and 3 is the offset or the trials.
KINDS = {
    "bernoulli": (GLM("binomial", [1, 2], offset=3), {"coefs": 3 * B}),
    "binomial": (GLM("binomial", [1, 2], trials=3), {}),
    "categorical": (GLM("categorical", [1, 2, 3]), {}),
    "poisson": (GLM("poisson", [1, 2], offset=3), {}),
    "large counts": (GLM("poisson", [1, 2], offset=3), {"intercepts": A + 9}),
    "negative-binomial": (GLM("negative-binomial", [1, 2], 3), {"dispersions": SPREADS}),
    "gamma": (GLM("gamma", [1, 2], offset=3), {"shapes": SPREADS}),
}
KINDS["categorical"][1].update(OUTCOMES, coefs=np.pad(OUTCOMES["coefs"], [(0, 0), (0, 0), (0, 1)]))


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


def truth(kind, **settings):
    family, values = KINDS[kind]
    values = {"emissions": family, "intercepts": A, "coefs": B} | values
    return hmm.HMM.from_params(**CHAIN | values | settings)


def draw(kind, n_steps, seed=0, missing=0.0):
    rng = np.random.default_rng(seed + 9)
    last = rng.integers(0, 20, n_steps) if kind == "binomial" else rng.normal(0, 0.3, n_steps)
    given = np.column_stack([rng.normal(size=(n_steps, 2)), last])
    X, states = truth(kind).sample(n_steps, seed, covariates=given)
    return np.where(rng.random(X.shape) < missing, np.nan, X), states


def frozen(kind, model, X):
    """SciPy's distribution at each (step, state)."""
    eta = np.ravel(model.intercepts_) + X[:, 1:3] @ np.reshape(model.coefs_, (2, 2)).T
    if kind == "binomial":
        return stats.binom(X[:, 3:], special.expit(eta))
    mean = np.exp(eta + X[:, 3:])
    if kind == "gamma":
        return stats.gamma(shapes := np.ravel(model.shapes_), scale=mean / shapes)
    if kind == "negative-binomial":
        return stats.nbinom(r := np.ravel(model.dispersions_), r / (r + mean))
    return stats.bernoulli(mean / (1 + mean)) if kind == "bernoulli" else stats.poisson(mean)


def log_densities(kind, model, X):
    known = np.nan_to_num(X, nan=1)
    if kind == "categorical":
        eta = model.intercepts_ + np.einsum("sjk,tk->tsj", model.coefs_, known[:, 1:])
        logs = special.log_softmax(eta, axis=2)[np.arange(len(X)), :, known[:, 0].astype(int)]
    else:
        own = frozen(kind, model, known)
        logs = (own.logpdf if kind == "gamma" else own.logpmf)(known[:, :1])
    return np.where(np.isnan(X).any(axis=1, keepdims=True), 0, logs)


def assert_climbs(model, slack=1e-11):
    history = np.array(model.monitor_.history)
    assert np.isfinite(history).all()
    assert (np.diff(history) >= -slack * (1 + abs(history[1:]))).all()


def test_densities_and_scores_agree_with_scipy(kind, blocks):
    model, X = truth(kind), draw(kind, 60, missing=0.05)[0]
    expected = log_densities(kind, model, X)
    assert_allclose(model._parameters().family.log_density(Block(X)), expected, 1e-9, 1e-9)
    answer = reference.solve(*map(np.log, CHAIN.values()), expected)
    assert model.score(X) == pytest.approx(answer.log_likelihood, 1e-10)


@pytest.mark.parametrize("penalty", [0, 5])
def test_a_converged_fit_is_a_maximum_that_no_step_fell_from(kind, penalty, rng):
    X = draw(kind, 300, missing=0.03)[0]
    family = KINDS[kind][0].with_values({"penalty": penalty})
    model = truth(kind, emissions=family, tol=1e-10)
    model.coefs_ = model.coefs_ * rng.normal(0, 1 if kind != "large counts" else 0.1, 1)
    assert_climbs(model.fit(X))
    fitted = model._parameters()

    def objective(values):
        other = hmm.HMM.from_params(emissions=family, **values)
        logs = map(reference.log, (other.startprob_, other.transmat_))
        total = reference.solve(*logs, log_densities(kind, other, X)).log_likelihood
        return total - penalty / 2 * (other.coefs_**2).sum()

    assert model.monitor_.history[-1] == pytest.approx(best := objective(fitted.values()))
    for name, value in fitted.family.estimated_values().items():
        change = 1e-4 * rng.normal(size=value.shape)
        for nudged in value * (1 + change), value * (1 - change):
            assert objective(fitted.values() | {name: nudged}) < best + 1e-7, name


def test_one_state_is_the_glm_of_statsmodels(kind):
    sm = pytest.importorskip("statsmodels.api")
    X = draw(kind, 400)[0]
    X = X[X[:, 3] > 0] if kind == "binomial" else X
    model = hmm.HMM(1, KINDS[kind][0], tol=1e-10).fit(X)
    y, design, links = X[:, 0], sm.add_constant(X[:, 1:3]), sm.families
    if kind == "categorical":
        theirs = sm.MNLogit(y, sm.add_constant(X[:, 1:])).fit(disp=0).params.T
        assert_allclose(np.c_[model.intercepts_[0], model.coefs_[0]][1:], theirs, atol=1e-6)
        return
    if kind == "negative-binomial":
        *theirs, alpha = (
            sm.NegativeBinomial(y, design, offset=X[:, 3]).fit(disp=0, gtol=1e-8).params
        )
        assert model.dispersions_.item() == pytest.approx(1 / alpha, 1e-4)
    elif kind == "binomial":
        theirs = sm.GLM(np.c_[y, X[:, 3] - y], design, links.Binomial()).fit().params
    else:
        family = {"bernoulli": links.Binomial(), "gamma": links.Gamma(links.links.Log())}
        theirs = sm.GLM(y, design, family.get(kind, links.Poisson()), X[:, 3]).fit(tol=1e-12).params
    assert_allclose(np.r_[model.intercepts_[0], model.coefs_[0, 0]], theirs, atol=1e-5)


def test_a_default_fit_does_as_well_as_em_from_the_truth(kind):
    X = draw(kind, 1500, missing=0.02)[0]
    model = hmm.HMM(2, KINDS[kind][0], random_state=0).fit(X)
    assert model.score(X) > truth(kind).fit(X).score(X) - 0.05
    n_free = {"categorical": 16, "gamma": 8, "negative-binomial": 8}.get(kind, 6)
    assert model.n_parameters_ == 3 + n_free


def test_blocks_weights_and_the_two_halves_change_nothing(kind, request):
    X = draw(kind, 150, missing=0.03)[0]
    parts = [X[:50]] * 3 + [X[100:]]
    whole, halves = truth(kind, n_iter=2).fit(parts), truth(kind)
    for _ in range(2):
        halves.m_step(sum(pickle.loads(pickle.dumps(halves.e_step(part))) for part in parts))
    request.getfixturevalue("small_blocks")
    weighted = truth(kind, n_iter=2).fit(X, [50] * 3, sample_weight=[3, 0, 1])
    for name, value in whole._parameters().family.estimated_values().items():
        assert_allclose(getattr(weighted, f"{name}_"), value, 1e-6, 1e-7)
        assert_allclose(getattr(halves, f"{name}_"), value, 1e-6, 1e-7)


@pytest.mark.parametrize("held", "mwr")
def test_frozen_parameters_stay_while_the_others_climb(kind, held):
    X = draw(kind, 200)[0]
    X[:, 2] += 1
    letters = {"intercepts_": "m", "coefs_": "w", "dispersions_": "r", "shapes_": "r"}
    model, before = truth(kind, params="stmwrk".replace(held.replace("r", "rk"), "")), truth(kind)
    assert_climbs(model.fit(X))
    for name in filter(lambda name: hasattr(before, name), letters):
        is_same = np.array_equal(np.ravel(getattr(model, name)), np.ravel(getattr(before, name)))
        assert is_same == (letters[name] == held)


def test_units_offsets_and_redundant_covariates_do_not_change_a_fit(kind):
    X, states = draw(kind, 300)
    family = KINDS[kind][0]
    best = hmm.HMM(2, family).fit(X, states=states).score(X)
    for scale, shift in (1e-60, 0), (1e60, 0), (1, 1e8):
        Y = X * [1, scale, 1, 1] + [0, shift, 0, 0]
        assert hmm.HMM(2, family).fit(Y, states=states).score(Y) == pytest.approx(best, abs=0.01)
    Y = np.column_stack([X, 2 * X[:, 1] + 5, 0 * X[:, 1] + 0.1])
    wider = family.with_values({"covariates": [*family.covariates, 4, 5]})
    assert hmm.HMM(2, wider).fit(Y, states=states).score(Y) == pytest.approx(best, abs=0.01)


@pytest.mark.parametrize("kind", ["bernoulli", "binomial", "poisson", "negative-binomial"])
@pytest.mark.parametrize("far", [9999, 1e12])
def test_a_far_covariate_does_not_stall_a_fit(kind, far):
    X, states = draw(kind, 600)
    step = np.flatnonzero((states == 0) & (X[:, 0] == 0) & (X[:, 3] != 0))[20]
    X[step, 1] = -25
    best = truth(kind).fit(X).score(X)
    X[step, 1] = -far
    for model in hmm.HMM(2, KINDS[kind][0], random_state=0), truth(kind, coefs=0 * B):
        assert_climbs(model.fit(X))
        assert model.score(X) == pytest.approx(best, abs=0.02)


@pytest.mark.parametrize("far", [9999, -1e12])
def test_a_far_covariate_that_contradicts_the_rest_holds_its_slope_at_zero(kind, far):
    X = draw(kind, 300)[0]
    X[:, 1], X[:3, 1] = 0, 1e-9
    expected = hmm.HMM(1, KINDS[kind][0]).fit(X[:, :] * [1, 0, 1, 1])
    X = draw(kind, 300)[0]
    X[np.unique(X[:, 0], return_index=True)[1][:3], 1] = far
    model = hmm.HMM(1, KINDS[kind][0]).fit(X)
    assert_climbs(model)
    assert model.monitor_.iter < 20
    assert model.score(X) >= expected.score(X * [1, 0, 1, 1]) - 1e-3
    assert abs(model.coefs_[..., 0] * far).max() < 30


def test_residuals_of_a_long_draw_are_standard_normal(kind):
    X = draw(kind, 4000, missing=0.01)[0]
    residuals = truth(kind).pseudo_residuals(X, random_state=0)
    assert_array_equal(np.isnan(residuals[:, 0]), np.isnan(X).any(axis=1))
    assert np.isnan(residuals[:, 1:]).all()
    assert stats.kstest(residuals[:, 0], "norm", nan_policy="omit").pvalue > 0.001


def test_a_forecast_is_the_mixture_of_the_states_distributions(kind):
    model, X = truth(kind), draw(kind, 24)[0]
    forecast, future = model.forecast(X[:20], 4, covariates=X[20:, 1:]), X[20:].copy()
    future[:, 0] = value = 1 + 9000 * (kind == "large counts")
    masses = (forecast.states * np.exp(log_densities(kind, model, future))).sum(axis=1)
    assert_allclose(forecast.density([value])[:, 0], masses, 1e-7, 1e-200)
    drawn = forecast.sample(1500, 0)[:, :, 0]
    errors = np.sqrt(forecast.variance[:, 0] / 1500)
    assert (abs(drawn.mean(axis=0) - forecast.mean[:, 0]) <= 4 * errors).all()
    if kind != "categorical":
        own, median = frozen(kind, model, future), forecast.quantiles(0.5)[:, :1]
        assert_allclose(forecast.mean[:, 0], (forecast.states * own.mean()).sum(axis=1))
        assert ((forecast.states * own.cdf(median)).sum(axis=1) >= 0.5 - 1e-9).all()
        assert ((forecast.states * own.cdf(median - 1e-6)).sum(axis=1) < 0.5).all()


def test_partial_fit_nears_the_fit_to_all_the_data_even_through_a_file(kind, tmp_path):
    X, lengths = draw(kind, 6000)[0], [200] * 30
    model = truth(kind)
    model.coefs_ = model.coefs_ * 0.5
    best, first = truth(kind).fit(X, lengths).score(X, lengths), model.score(X, lengths)
    for number, batch in enumerate(np.split(X, 30) * 2):
        model.partial_fit(batch)
        if number == 40:
            model.save(tmp_path / "model")
            model = hmm.load(tmp_path / "model")
    assert best - model.score(X, lengths) < 0.03 * (best - first)


def test_intervals_by_the_hessian_and_the_bootstrap_agree(kind):
    X = draw(kind, 800)[0]
    model = truth(kind).fit(X).reordered([1, 0])
    exact = model.confidence_intervals(X, method="hessian")["coefs_"].standard_error
    drawn = model.confidence_intervals(X, n_resamples=30, random_state=0)["coefs_"].standard_error
    assert_allclose(drawn, exact, 0.5)
    assert "coefs_" in str(model.summary())


def test_several_responses_are_independent_given_the_state(kind):
    if kind == "categorical":
        with pytest.raises(ValueError, match="5 columns, but the model takes 4"):
            hmm.HMM(2, KINDS[kind][0]).fit(np.ones((9, 5)))
        return
    X, states = draw(kind, 200, missing=0.03)
    other = truth(kind).sample(200, 5, covariates=np.nan_to_num(X[:, 1:]))[0][:, 0]
    both = hmm.HMM(2, KINDS[kind][0], tol=1e-9).fit(np.column_stack([X, other]), states=states)
    for response, y in enumerate([X[:, 0], other]):
        alone = hmm.HMM(2, KINDS[kind][0], tol=1e-9).fit(np.c_[y, X[:, 1:]], states=states)
        assert_allclose(both.coefs_[:, response], alone.coefs_[:, 0], atol=1e-4)
    assert both.forecast(np.column_stack([X, other]), 1, covariates=[0, 0, 1]).mean.shape == (1, 5)


def test_labels_as_outcomes(tmp_path):
    pd = pytest.importorskip("pandas")
    X, states = draw("categorical", 300)
    frame = pd.DataFrame(X[:, 1:], columns=list("abc"))
    frame["lick"] = pd.Categorical.from_codes(X[:, 0].astype(int), ["none", "left", "right"])
    hmm.HMM(2, GLM("categorical", list("abc"))).fit(frame, states=states).save(tmp_path / "m")
    model = hmm.load(tmp_path / "m")
    coded = hmm.HMM(2, KINDS["categorical"][0]).fit(X, states=states)
    assert model.symbols_.tolist() == ["none", "left", "right"]
    assert_allclose(model.coefs_, coded.coefs_)
    assert set(model.sample(99, 0, covariates=frame[:99])[0][:, 3]) == set(model.symbols_)
    ahead = model.forecast(frame, 2, covariates=frame[:2])
    expected = coded.forecast(X, 2, covariates=X[:2, 1:]).density([2, 0, 7])
    assert_allclose(ahead.density(["right", "none", "other"]), expected)
    residuals = model.pseudo_residuals(frame, discrete="mid")[:, 3]
    assert_allclose(residuals, coded.pseudo_residuals(X, discrete="mid")[:, 0])
    with pytest.raises(ValueError, match=r"X\[0, 3\].* is 'both', but must be one of the levels"):
        model.score(frame.assign(lick="both"))


def test_an_offset_alone_gives_rates_per_exposure(rng):
    exposure, states = rng.uniform(1, 50, 200), np.arange(200) // 50 % 2
    X = np.column_stack([rng.poisson(exposure * (1 + states)), np.log(exposure)])
    model = hmm.HMM(2, GLM("poisson", [], offset=1), random_state=0, tol=1e-9).fit(X).sorted()
    rates = np.bincount(states, X[:, 0]) / np.bincount(states, exposure)
    assert_allclose(np.exp(model.intercepts_[:, 0]), rates, 2e-3)
    assert model.n_parameters_ == 5


def test_inside_other_families_and_chains():
    X = draw("poisson", 500)[0]
    family, best = KINDS["poisson"][0], truth("poisson").score(X)
    for model in (
        hmm.HMM(3, Shared(family, [0, 1, 1])),
        hmm.HMM(2, ZeroInflated(family)),
        hmm.CovariateHMM(2, family, 1),
        hmm.SemiMarkovHMM(2, family),
        hmm.HMM(2, family, tied={"coefs_": [[[0, 1]], [[0, 2]]]}),
    ):
        assert_climbs(model.set_params(random_state=0, n_init=4).fit(X))
        assert model.score(X) > best
        assert np.isfinite(model.score(model.sample(9, covariates=X[:9, 1:])[0]))


@pytest.mark.degenerate
def test_awkward_data_gives_a_valid_model(kind):
    X = draw(kind, 60)[0]
    separated = X.copy()
    separated[:, 0] = np.minimum(X[:, 1] > 0, X[:, 3] if kind == "binomial" else 1) + (
        kind == "gamma"
    )
    cases = [X[np.arange(60) // 4 % 5], separated]
    cases += [X[:1], X * [kind == "gamma", 1, 1, 1]] * (kind != "categorical")
    for Y in cases:
        model = hmm.HMM(3, KINDS[kind][0], n_init=2, n_iter=40, random_state=0).fit(Y)
        assert_climbs(model, 1e-6)
        assert np.isfinite(model.score(model.sample(len(Y), 0, covariates=Y[:, 1:])[0]))


def test_a_gamma_state_on_one_value_is_reported():
    X = draw("gamma", 200)[0]
    X[50:120, 0], X[:, 3] = 1.0, 0
    with pytest.warns(hmm.DegenerateFitWarning, match="State 1 has collapsed"):
        hmm.HMM(2, KINDS["gamma"][0]).fit(X, states=X[:, 0] == 1)


@pytest.mark.parametrize(
    ("family", "row", "message"),
    [
        (GLM("normal", 1), [1, 1], "distribution is 'normal', but must be one of"),
        (GLM("binomial", 1), [2, 1], r"X\[5, 0\] is 2.0, but must be 0 or 1, since trials"),
        (
            GLM("binomial", [], trials=1),
            [2, 1],
            r"X\[5, 0\] is 2.0, but must be at most its trials",
        ),
        (GLM("binomial", [], trials=1), [1, 1.5], r"X\[5, 1\] is 1.5, but must be a number of"),
        (GLM("poisson", 1), [-1, 1], r"X\[5, 0\] is -1.0, but must be a count"),
        (GLM("poisson", 1), [1, 1e100], r"X\[5, 1\] is 1e\+100, but must be below"),
        (GLM("gamma", 1), [0, 1], r"X\[5, 0\] is 0.0, .* ZeroInflated"),
        (GLM("poisson", [], trials=1), [1, 1], "trials must be None"),
        (GLM("categorical", [], offset=1), [1, 1], "offset must be None"),
        (GLM("categorical", 1), [1, 1], r"has only the values \[1.0\]"),
        (GLM("poisson", 1, offset=1), [1, 1], "offset is 1, but must be a column of X with no"),
        (GLM("poisson", 1, penalty=-1), [1, 1], "penalty must be a number of at least 0"),
        (GLM("poisson", [0, 1]), [1, 1], "leaves no response"),
    ],
)
def test_wrong_settings_and_values_are_refused(family, row, message):
    X = np.ones((9, 2))
    X[5] = row
    with pytest.raises(ValueError, match=message):
        hmm.HMM(2, family).fit(X)


# ---- Analyses by depmixS4 1.5-1, and of a rat's choices ------------------------------------


@pytest.mark.parametrize("seed", range(3))
def test_earthquakes_with_a_trend(seed, data_folder):
    year, count = np.loadtxt(data_folder / "series/earthquakes.csv", delimiter=",", skiprows=1).T
    X = np.column_stack([count, (year - 1953) / 10])
    model = hmm.HMM(2, GLM("poisson", 1), random_state=seed).fit(X).sorted(descending=True)
    assert model.score(X) == pytest.approx(-331.1174829, abs=0.01)
    assert_allclose(model.intercepts_[:, 0], [3.560790, 2.967176], atol=1e-3)
    assert_allclose(model.coefs_.ravel(), [0.243622, -0.065231], atol=1e-3)
    assert_allclose(1 - model.transmat_.diagonal(), [0.060916, 0.017808], atol=1e-3)
    found = model.confidence_intervals(X, method="hessian")
    assert_allclose(found["intercepts_"].standard_error.ravel(), [0.067381, 0.029615], 0.02)
    assert_allclose(found["coefs_"].standard_error.ravel(), [0.031025, 0.008969], 0.02)


def test_response_times_and_accuracy(data_folder):
    speed = pytest.importorskip("pandas").read_csv(data_folder / "panels/speed.csv")
    X = speed[["series", "rt", "Pacc"]].assign(corr=speed["corr"] == "cor")
    parts = {"rt": Regression("Pacc"), "corr": GLM("binomial", "Pacc")}
    model = hmm.HMM(2, Combined(parts), random_state=0).fit(X, "series").sorted("rt_intercepts_")
    assert model.score(X, "series") == pytest.approx(-291.9296919, abs=0.01)
    assert model.n_parameters_ == 13
    found = model.confidence_intervals(X, "series", method="hessian")
    for name, estimates, errors in [
        ("rt_intercepts_", [5.491424, 6.207836], [0.032141, 0.077273]),
        ("rt_coefs_", [-0.039485, 0.314391], [0.120748, 0.134924]),
        ("corr_intercepts_", [0.207731, 0.764992], [0.268711, 0.502460]),
        ("corr_coefs_", [-0.664637, 2.832265], [1.231384, 1.080395]),
    ]:
        # A fit that stops 0.0005 nats short of the maximum is 0.032 standard errors from it.
        assert (abs(getattr(model, name).ravel() - estimates) < 0.05 * np.array(errors)).all()
        assert_allclose(found[name].standard_error.ravel(), errors, 0.02)


def test_a_rats_choices(data_folder):
    rat = pytest.importorskip("pandas").read_csv(data_folder / "science/rat/choices.csv.gz")
    model = hmm.HMM(3, GLM("binomial", list(rat.columns[2:])), random_state=0)
    assert model.fit(rat, "session").score(rat, "session") > -12130.44


def test_too_many_regressors_are_refused_before_any_fit(monkeypatch):
    monkeypatch.setattr(GLM, "statistics", None)
    X = np.ones((2000, 1001))
    with pytest.raises(ValueError, match="with 1000 regressors, is 20040020"):
        hmm.HMM(5, GLM("poisson", range(1000))).fit(X)


def test_a_factor_of_one_level_has_no_slopes_to_summarise():
    X = np.array([[count, "a"] for count in (1, 2, 3)], object)
    text = str(hmm.HMM(1, GLM("poisson", [1])).fit(X).summary())
    assert f"{np.log(2):.4g}" in text
    assert "coefs_" not in text
