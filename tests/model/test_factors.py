"""A column of strings or categories is a covariate wherever a column of numbers is."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rapidhmm as hmm
from rapidhmm.chains.logit import LogitTransitions
from rapidhmm.emissions import GLM, Conditional, Gaussian, Regression, ZeroInflated, parameter

pd = pytest.importorskip("pandas")


@dataclass
class Shifted(Conditional):
    """A user's own: unit noise about a linear function."""

    lines: np.ndarray = parameter("m", ["state", "covariate"])

    def log_density(self, block):
        x, y = self.split(block)
        return np.nan_to_num(-0.5 * (y - x @ self.lines.T) ** 2)

    def statistics(self, block, gamma):
        rows = np.where(self.is_observed(block)[:, None], np.hstack(self.split(block)), 0)
        return np.einsum("ts,ta,tb->sab", gamma, rows[:, :-1], rows)

    def update(self, totals):
        return {"lines": np.linalg.solve(totals[:, :, :-1], totals[:, :, -1:])[:, :, 0]}

    def initial(self, data, n_states):
        return {"lines": np.zeros((n_states, self.split(data)[0].shape[1]))}

    def sample_responses(self, covariates, states, rng):
        return rng.normal((covariates * self.lines[states]).sum(axis=1))


MODELS = {
    "logit": lambda given: hmm.CovariateHMM(2, Gaussian(), given),
    "transitions": lambda given: hmm.HMM(2, Gaussian(), transitions=LogitTransitions(given)),
    "regression": lambda given: hmm.HMM(2, Regression(given, lags=1)),
    "both": lambda given: hmm.CovariateHMM(2, Regression(given), given),
    "glm": lambda given: hmm.HMM(2, GLM("poisson", given)),
    "with zeros": lambda given: hmm.HMM(2, ZeroInflated(GLM("negative-binomial", given))),
    "own family": lambda given: hmm.HMM(2, Shifted(given)),
}
EVERY = pytest.mark.parametrize("name", MODELS)


def weather(n_steps=300):
    """The frame, the same with indicators for the levels after "fog", and the states."""
    rng = np.random.default_rng(0)
    sky, wind = rng.choice(["sun", "fog", "rain"], n_steps), rng.normal(size=n_steps)
    states = np.cumsum(rng.random(n_steps) < np.where(sky == "rain", 0.5, 0.15)) % 2
    y = rng.poisson(np.exp(2 * states + 0.4 * (sky == "sun") + 0.2 * wind))
    coded = pd.DataFrame({"y": y, "rain": sky == "rain", "sun": sky == "sun", "wind": wind})
    return pd.DataFrame({"y": y, "sky": sky, "wind": wind}), coded.astype(float), states


def fitted(name, X, states, given=("sky", "wind")):
    return MODELS[name](list(given)).set_params(tol=1e-10).fit(X, states=states)


def levels_of(model):
    return [tuple(value) for name, value in model._store.current().items() if "levels" in name]


@EVERY
def test_a_factor_is_its_indicator_columns(name, blocks, tmp_path):
    X, coded, states = weather()
    model, plain = fitted(name, X, states), fitted(name, coded, states, coded.columns[1:])
    assert set(levels_of(model)) == {(("fog", "rain", "sun"), None)}
    assert model.n_parameters_ == plain.n_parameters_
    assert "sky[rain]" in str(model.summary())
    model.reordered([1, 0]).reordered([1, 0]).save(tmp_path / "m")
    model = pickle.loads(pickle.dumps(hmm.load(tmp_path / "m", [Shifted, LogitTransitions])))
    assert_allclose(model.predict_proba(X), plain.predict_proba(coded), atol=1e-5)
    assert model.score(X.to_numpy()) == pytest.approx(plain.score(coded))
    stream = model.stream()
    rows = [stream.update(X[:3]), stream.update(X.iloc[3].to_dict()), stream.update(X[4:9])]
    assert_allclose(np.vstack(rows), plain.filter(coded[:9]), atol=1e-5)

    drawn, expected = model.sample(9, 0, covariates=X[:9]), plain.sample(9, 0, covariates=coded[:9])
    assert_array_equal(drawn[0][:, 1], X["sky"][:9])
    assert_allclose(drawn[0][:, 0].astype(float), expected[0][:, 0], atol=1e-4)
    if name == "own family":
        return
    ahead, same = (
        m.forecast(d[:50], 4, covariates=d[50:54]) for m, d in [(model, X), (plain, coded)]
    )
    assert_allclose(ahead.mean[:, [0, 2]], same.mean[:, [0, 3]], atol=1e-4)
    assert np.isnan(ahead.mean[:, 1]).all()
    assert ahead.sample(2, 0)[1, :, 1].tolist() == X["sky"][50:54].tolist()
    residuals = [
        m.pseudo_residuals(d, random_state=0)[:, 0] for m, d in [(model, X), (plain, coded)]
    ]
    assert_allclose(*residuals, atol=1e-4)


@pytest.mark.filterwarnings("ignore:State . has its transitions separated")  # as small data can be
@EVERY
def test_every_way_to_train_takes_a_factor(name):
    X, coded, states = weather()
    X.loc[::50, "sky"], coded.iloc[::50, 1:3] = None, np.nan  # first steps
    model = MODELS[name](["sky", "wind"]).set_params(random_state=0, n_init=2).fit(X, [50] * 6)
    plain = fitted(name, coded[1:50], states[1:50], coded.columns[1:])
    assert model.score(X, [50] * 6) > plain.score(coded, [50] * 6)
    before, parts = model.score(X, [50] * 6), [X[s : s + 50] for s in range(0, 300, 50)]
    model.m_step(sum(model.e_step(part) for part in parts))
    assert model.score(parts) >= before - 1e-9
    assert model.partial_fit(X[1:9].assign(sky="sun")).score(parts) > before - 20
    assert model._clone().fit(dict(enumerate(parts)).values()).score(parts) == pytest.approx(before)
    model.fit(parts).confidence_intervals(parts, n_resamples=2)
    other = X.assign(sky=X["sky"].replace("fog", "hail"))
    model.set_params(init_params="stmcwrz").fit(other, [50] * 6)
    assert set(levels_of(model)) == {(("hail", "rain", "sun"), None)}


@pytest.mark.parametrize("name", ["logit", "regression"])
@pytest.mark.parametrize("labels", [["sun", "snow", "fog", "rain"], [30, 5, 20, 10]])
@pytest.mark.parametrize("n_steps", [300, 20_000])
def test_categories_keep_their_order_and_lose_those_that_do_not_occur(name, labels, n_steps):
    X, _, states = weather(n_steps)
    sky = X["sky"].map(dict(zip(["sun", "snow", "fog", "rain"], labels, strict=True)))
    X["sky"] = pd.Categorical(sky, labels)
    model = fitted(name, X, states)
    assert levels_of(model) == [((labels[0], *labels[2:]), None)]
    X.loc[7, "sky"] = labels[1]
    with pytest.raises(ValueError, match=r"X\[7, 1\] \(column 'sky'\) is .* one of the levels in"):
        model.score(X)


def test_levels_can_be_assigned():
    values = {"startprob": [1, 0], "transmat": [[0.5, 0.5]] * 2, "means": [0, 1], "covars": [1, 1]}
    values |= {"emissions": Gaussian(), "transition_coefs": [[0, np.log(3)], [0, 0]]}
    model = hmm.CovariateHMM.from_params(**values, covariates=1, transition_levels=[["off", "on"]])
    assert_allclose(model.transitions_at(["on", "off"])[:, 0, 1], [0.75, 0.5])
    with pytest.raises(
        ValueError, match=r"covariates\[1, 0\] is 'of', but must be one of the levels"
    ):
        model.transitions_at(["on", "of"])
    X = model.sample(20, 0, covariates=["on", "off"] * 10)[0]
    X[3, 1] = None
    with pytest.raises(ValueError, match=r"X\[3, 1\] is nan, but must be known"):
        model.score(X)
    with pytest.raises(ValueError, match=r"is a factor, but .* Assign transition_levels_ too"):
        hmm.CovariateHMM.from_params(**values, covariates=1).fit(X)
    for wrong in ["on", "off"], [["on", "on"]], [[]], "on":
        with pytest.raises(ValueError, match="transition_levels_"):
            hmm.CovariateHMM.from_params(**values, covariates=1, transition_levels=wrong)


def test_what_is_surely_no_factor_is_refused():
    X, _, states = weather(2000)
    with pytest.raises(ValueError, match=r"more than 1024 levels. If they are numbers"):
        fitted("logit", X.astype({"wind": str}), states)
    X = X.astype({"wind": object})
    X.loc[5, "wind"] = "NA"
    with pytest.raises(ValueError, match=r"X\[5, 2\] .* is 'NA', but must be a number"):
        fitted("logit", X, states)


@pytest.mark.parametrize("stray", [".", "2,5"])
def test_numbers_that_one_cell_has_left_as_text_are_no_factor(stray):
    pd = pytest.importorskip("pandas")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.normal(size=240), "x": (np.arange(240) % 12 / 2).astype(str)})
    frame.loc[7, "x"] = stray
    model = hmm.HMM(1, hmm.emissions.Regression("x"))
    with pytest.raises(ValueError, match=rf"X\[7, 1\] .* is '{stray}', but must be a number"):
        model.fit(frame)
    for factor in frame.astype({"x": "category"}), frame.drop(7):
        assert len(model.fit(factor).covariate_levels_[0]) == factor["x"].nunique()
