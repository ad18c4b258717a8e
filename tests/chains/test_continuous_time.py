"""Chains in continuous time, against closed forms, SciPy's exponential and R's msm."""

import datetime
import pickle
from itertools import pairwise

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats

import rapidhmm as hmm
from rapidhmm import ContinuousTimeHMM, _core
from rapidhmm.emissions import GLM, Categorical, Gaussian

Q = np.array([[-0.6, 0.5, 0.1], [0.3, -0.7, 0.4], [0, 0, 0]])
HAZARDS = np.array([[0, 0.8, -0.5], [0.4, 0, 1.0], [0, 0, 0]])
MEANS = np.array([0.0, 3, 30])


def illness(**others):
    values = {"startprob": [0.7, 0.3, 0], "generator": Q, "means": MEANS, "covars": np.ones(3)}
    return ContinuousTimeHMM.from_params(**{"emissions": Gaussian(), "time": 1} | values | others)


def driven(**others):
    return illness(**{"covariates": [2], "generator_coefs": HAZARDS} | others)


def generator_at(x):
    rates = np.maximum(Q, 0) * np.exp(HAZARDS * x)
    return rates - np.diag(rates.sum(axis=1))


def patients(count, seed=0, exact=False):
    """By Gillespie's algorithm: a reading, the time and a covariate at each visit until death."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(count):
        state, now, rows = rng.choice(2, p=[0.7, 0.3]), 0.0, []
        while len(rows) < 8:
            rows.append([rng.normal(MEANS[state]), now, x := rng.normal(0, 0.7)])
            if state == 2:
                break
            visit, rates = now + rng.exponential(0.6), generator_at(x)
            while state < 2 and (now := now + rng.exponential(-1 / rates[state, state])) < visit:
                state = rng.choice(3, p=np.maximum(rates[state], 0) / -rates[state, state])
            now = now if exact and state == 2 else visit
        found.append(np.array(rows))
    return found


def log_likelihood(rows, exact):
    matrices = []
    for before, after in pairwise(rows):
        rates = generator_at(before[2])
        matrices.append(linalg.expm(rates * (after[1] - before[1])))
        if exact:
            matrices[-1][:2, 2] = (matrices[-1] @ rates)[:2, 2] * (after[0] == after[0])
    logs = np.nan_to_num(stats.norm.logpdf(rows[:, :1], MEANS))
    transitions = reference.log(np.maximum(matrices, 0).reshape(-1, 3, 3))
    return reference.solve(reference.log([0.7, 0.3, 0]), transitions, logs).log_likelihood


def assert_climbs(model):
    history = np.array(model.monitor_.history)
    assert (np.diff(history) >= -1e-11 * abs(history[1:])).all()


def logs_over(generator, gaps):
    arcs, gaps = np.array(np.nonzero(generator > 0), np.int64), np.array(gaps, float)
    rates = np.log(generator[generator > 0])[None]
    return _core.exponentials(len(generator), *arcs, rates, gaps, None, None)


# ---- Exponentials --------------------------------------------------------------------------


@pytest.mark.parametrize("n", [2, 3, 4, 5, 9])
def test_exponentials_and_expected_jumps_agree_with_scipy(n, isa, rng):
    rates = rng.exponential(size=(n, n)) * (rng.random((n, n)) < 0.6) * (1 - np.eye(n))
    rates[0, 1] = 1
    generator, gaps = rates - np.diag(rates.sum(axis=1)), np.r_[0, rng.exponential(2, 10)]
    matrices = np.array([linalg.expm(generator * gap) for gap in gaps])
    assert_allclose(np.exp(logs_over(generator, gaps)), matrices, 1e-11, 1e-15)
    arcs, weights = np.array(np.nonzero(rates), np.int64), rng.random(matrices.shape)
    xi = weights * np.exp(logs_over(generator, gaps))
    jumps, times = _core.exponentials(n, *arcs, np.log(rates[*arcs])[None], gaps, None, None, xi)
    for k, gap in enumerate(gaps):
        integral = gap * linalg.expm_frechet(generator.T * gap, weights[k] * (xi[k] > 0))[1]
        assert_allclose(jumps[k], (rates * integral)[*arcs], 1e-9, 1e-13)
        assert_allclose(times[k], integral.diagonal(), 1e-9, 1e-13)


def test_a_defective_generator_gives_poisson_probabilities_however_small(isa):
    generator, gaps = np.eye(30, k=1) - np.diag([1.0] * 29 + [0]), np.array([1e-30, 1e-3, 1, 5000])
    expected = stats.poisson.logpmf(np.arange(29), gaps[:, None])
    assert_allclose(logs_over(generator, gaps)[:, 0, :29], expected, 1e-11, 1e-12)


@pytest.mark.parametrize("fast", [1e3, 1e9, 1e18])
def test_a_stiff_generator_keeps_its_slow_rates(fast, isa):
    """States 0 and 1 swap all the time, and 1 leaks into 2."""
    generator = np.array([[0, fast, 0], [fast, 0, 2e-3], [0, 0, 0]])
    slow = 2e-3 * fast / (fast + 1e-3 + np.hypot(fast, 1e-3))  # the lesser eigenvalue
    logs = logs_over(generator, [10, 1e3, 1e7])
    assert_allclose(
        np.logaddexp(*logs[:, 0, :2].T),
        -slow * np.array([10, 1e3, 1e7]),
        1e-3 / fast + 1e-11,
        1e-3 / fast,
    )
    assert_array_equal(logs_over(generator, [0])[0], reference.log(np.eye(3)))


def test_a_sojourn_too_long_for_float64_is_scored_and_fitted():
    values = {"startprob": [1, 0], "generator": [[0, 5], [0, 0]], "emissionprob": np.eye(2)}
    model = ContinuousTimeHMM.from_params(emissions=Categorical(), time=1, exact_entry=1, **values)
    X = [[0, 0], [0, 1000], [1, 3000]]
    assert model.score(X) == pytest.approx(np.log(5) - 15000)
    assert model.fit(X).generator_[0, 1] == pytest.approx(1 / 3000)


# ---- Covariates and exact entry ------------------------------------------------------------


@pytest.mark.parametrize("exact", [False, True])
def test_scores_agree_with_products_of_exponentials(exact, blocks):
    X, model = patients(12, exact=exact), driven(exact_entry=[2] * exact)
    for rows in X[:6]:
        rows[-1, [0, 2]] = np.nan  # alive at the end, and a covariate that holds for no time
    X[-1] = np.insert(X[-1], 1, [3, X[-1][0, 1], 0], axis=0)  # a gap of zero
    assert_allclose(model.score_sequences(X), [log_likelihood(rows, exact) for rows in X], 1e-10)


@pytest.mark.parametrize("exact", [False, True])
def test_a_default_fit_recovers_the_rates_and_their_slopes(exact):
    X = patients(1200, exact=exact)
    model = ContinuousTimeHMM(3, Gaussian(), 1, [2], [2] * exact, topology=Q > 0, random_state=0)
    model.set_params(fixed={"means_": MEANS[:, None]}).fit(X)
    assert_climbs(model)
    found = model.confidence_intervals(X, method="hessian")
    for name, truth in ("generator_", Q), ("generator_coefs_", HAZARDS[..., None]):
        assert (abs(getattr(model, name) - truth) <= 3.5 * found[name].standard_error).all()
    assert model.n_parameters_ == 2 + 8 + 3


def test_a_blank_row_changes_nothing_and_known_states_mark_an_entry(blocks):
    X, model = patients(9, exact=True), driven(exact_entry=[2], params="t")
    padded = [np.insert(x, 1, [np.nan, x[:2, 1].mean(), x[0, 2]], axis=0) for x in X]
    assert model.score(padded) == pytest.approx(model.score(X))
    X = [np.column_stack([np.zeros(30), np.arange(30) / 9, np.zeros(30)])[:n] for n in range(2, 30)]
    expected = driven(exact_entry=[2], params="t", n_iter=2)
    for rows in X:
        rows[-1, 0] = 30
    expected.fit(X)
    for rows in X:
        rows[-1, 0] = np.nan
    model.set_params(n_iter=2).fit(X, states=[np.where(np.isnan(x[:, 0]), 2, -1) for x in X])
    assert_allclose(model.generator_, expected.generator_)
    model.means_ = [0, 3, 0]  # although the state now looks like the others
    model.fit(X, states=[np.where(np.isnan(x[:, 0]), 2, -1) for x in X])
    assert_allclose(model.generator_, expected.generator_)


def test_a_fit_is_refused_if_the_data_does_not_show_the_entries():
    X = [np.c_[np.digitize(x[:, 0], [1.5, 15]), x[:, 1]] for x in patients(100, exact=True)]
    scaled = [x * [1, 365] for x in X]
    model = ContinuousTimeHMM(3, Categorical(), 1, exact_entry=[2], random_state=0)
    model.emissionprob_ = [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]]
    with pytest.raises(ValueError, match="does not show which rows are in a state of exact_entry"):
        model.fit(scaled)
    model.emissionprob_ = [[0.9, 0.1, 0], [0.1, 0.9, 0], [0, 0, 1]]
    assert_allclose(model.fit(scaled).generator_ * 365, model.fit(X).generator_, atol=0.01)


def test_no_sequence_begins_in_an_exact_state_that_states_does_not_mark():
    X = [x[:, :2] for x in patients(150, exact=True)]
    states = [np.where(x[:, 0] > 15, 2, -1) for x in X]
    X = [np.where([True, False] & (x > 15), np.nan, x * [1, 365]) for x in X]
    model = ContinuousTimeHMM(3, Gaussian(), 1, exact_entry=[2], random_state=0)
    assert model.fit(X, states=states).startprob_[2] == 0
    living = model.means_[:2, 0].argsort()
    assert_allclose(model.generator_[living, 2] * 365, Q[:2, 2], atol=0.1)
    for method in model.aic, model.bic, model.summary, model.parameter_covariance:
        with pytest.raises(ValueError, match="marked entries"):
            method(X)
    assert "AIC" in str(model.summary(X, states=states))
    model.startprob_ = [0.4, 0.4, 0.2]
    with pytest.raises(ValueError, match="give it 0 in startprob_"):
        model.fit(X, states=states)


def test_a_gap_may_be_numpys_years_or_months_but_not_a_date():
    model = driven(time_unit="years")
    for gap in np.timedelta64(2, "Y"), np.timedelta64(24, "M"):
        assert_allclose(model.transitions_over(gap), linalg.expm(Q * 2), atol=1e-14)
    with pytest.raises(ValueError, match="time is a date"):
        model.transitions_over(np.datetime64("2020-01-01"))


def test_transitions_sojourns_and_forecasts():
    model, X = driven(exact_entry=["dead"], state_names=["well", "ill", "dead"]), patients(1)[0][:1]
    assert_allclose(model.transitions_over(2.5), linalg.expm(Q * 2.5), atol=1e-14)
    expected = [linalg.expm(generator_at(x) * t) for t, x in [(0, 1), (2, -1)]]
    assert_allclose(model.transitions_over([0, 2], [1, -1]), expected, atol=1e-14)
    assert_allclose(model.transitions_over(2, {2: -1}), expected[1], atol=1e-14)
    assert_allclose(illness().dwell_times(), [1 / 0.6, 1 / 0.7, np.inf])
    assert_allclose(model.dwell_times(covariates=1)[0, :2], -1 / generator_at(1).diagonal()[:2])
    forecast = model.forecast(X, 2, covariates={1: [1, 3], 2: [-1, 0]})
    first = model.filter(X)[0] @ linalg.expm(generator_at(X[0, 2]))
    assert_allclose(forecast.states, [first, first @ expected[1]])
    assert (forecast.sample(500, 0)[:, 1, 0] > 15).mean() == pytest.approx(
        forecast.states[1, 2], abs=0.07
    )


def test_a_stationary_start_solves_the_balance_equations():
    values = {"generator": [[0, 3], [1, 0]], "means": [0, 3], "covars": [1, 1]}
    model = ContinuousTimeHMM.from_params(
        emissions=Gaussian(), time=1, start="stationary", **values
    )
    assert_allclose(model.startprob_, [0.25, 0.75])
    X = [model.sample(5, seed, covariates=np.arange(5) / 4)[0] for seed in range(60)]
    assert_climbs(model.fit(X))
    assert_allclose(model.startprob_ @ model.generator_, 0, atol=1e-12)


def test_units_far_values_and_factors_do_not_change_a_fit():
    X = patients(150, exact=False)
    lengths, X = list(map(len, X)), np.vstack(X)

    def best(X):
        model = ContinuousTimeHMM(3, Gaussian(), 1, 2, topology=Q > 0, tol=1e-6, random_state=0)
        model.means_ = MEANS
        assert_climbs(model.fit(X, lengths))
        return model.score(X, lengths)

    assert best(X * [1, 1e9, 1e-9]) == pytest.approx(expected := best(X), abs=0.01)
    assert best(X * [1, 1e-9, 1] + [0, 0, 2000]) == pytest.approx(expected, abs=0.01)
    labelled = X.astype(object)
    labelled[:, 2], X[:, 2] = np.where(X[:, 2] > 0, "yes", "no"), X[:, 2] > 0
    assert best(labelled) == pytest.approx(best(X))


@pytest.mark.parametrize("far", [-9999, -1e12])
def test_a_far_covariate_does_not_stall_a_fit(far):
    X = patients(150)
    rows = next(x for x in X if x[:2, 0].min() > 2.5 and x[1, 0] < 9)  # it stays ill
    rows[0, 2], scores = -40, []
    for slopes in HAZARDS, 0 * HAZARDS:
        model = driven(generator_coefs=slopes * [[0], [1], [0]], tol=1e-6).fit(X)
        scores.append(model.score(X))
        rows[0, 2] = far
    assert_climbs(model)
    assert scores[1] == pytest.approx(scores[0], abs=0.05)


def test_files_renumbering_and_partial_fit_with_covariates_and_exact_entry(tmp_path):
    X = patients(600, exact=True)
    best = driven(exact_entry=[2]).fit(X).score(X)
    model = driven(exact_entry=[2], generator=2 * Q, generator_coefs=0 * HAZARDS)
    first, model = model.score(X), model.reordered([2, 0, 1])
    assert model.score(X) == pytest.approx(first)
    for start in [*range(0, 600, 50)] * 3:
        model.partial_fit(X[start : start + 50])
        if start == 300:
            model.save(tmp_path / "model")
            model = hmm.load(tmp_path / "model")
    assert best - pickle.loads(pickle.dumps(model)).score(X) < 0.03 * (best - first)


def test_the_time_can_be_a_covariate_of_the_emissions(rng):
    times, states = np.cumsum(rng.exponential(size=400)), np.arange(400) // 40 % 2
    X = np.column_stack([rng.poisson(np.exp(1 + 2 * states + times / 400)), times])
    model = ContinuousTimeHMM(2, GLM("poisson", 1), 1, random_state=0).fit(X).sorted()
    assert (model.predict(X) == states).mean() > 0.99


# ---- Dates ---------------------------------------------------------------------------------


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("kind", ["dates", "times", "zoned", "durations"])
def test_dates_are_read_in_the_time_unit(library, kind):
    module, rng = pytest.importorskip(library), np.random.default_rng(0)
    days, y = np.cumsum(rng.integers(0, 9, 40)).tolist(), rng.normal(np.arange(40) // 10 % 2 * 3)
    origin = {
        "dates": datetime.date(2020, 2, 20),
        "times": datetime.datetime(2020, 2, 20, 7),
        "zoned": datetime.datetime(2020, 2, 20, 7, tzinfo=datetime.UTC),
        "durations": datetime.timedelta(),
    }[kind]
    stamps = [origin + datetime.timedelta(days=day) for day in days]
    make = module.table if library == "pyarrow" else module.DataFrame
    frame, numbers = make({"y": y, "when": stamps}), np.column_stack([y, np.divide(days, 7)])
    expected = ContinuousTimeHMM(2, Gaussian(), 1, random_state=0).fit(numbers).sorted()
    model = ContinuousTimeHMM(2, Gaussian(), "when", time_unit="weeks", random_state=0)
    model = model.fit(frame).sorted()
    assert_allclose(model.generator_, expected.generator_, 1e-3)
    assert model.score([frame, frame]) == pytest.approx(2 * expected.score(numbers))
    with_ids = make({"id": [0] * 40, "when": stamps, "y": y})
    assert model.score(with_ids, "id") == pytest.approx(expected.score(numbers))
    stream = model.stream()
    stream.update(frame[:39])
    last = pickle.loads(pickle.dumps(stream)).update({"y": y[39], "when": stamps[39]})
    assert_allclose(last[0], expected.filter(numbers)[-1], atol=1e-4)
    states = expected.forecast(numbers[:38], 2, covariates=numbers[38:, 1]).states
    for future in frame[38:], stamps[38:], {"when": stamps[38:]}, frame[38:]["when"]:
        assert_allclose(model.forecast(frame[:38], 2, covariates=future).states, states, atol=1e-4)
    assert_allclose(model.transitions_over(np.timedelta64(14, "D")), model.transitions_over(2))
    with pytest.raises(ValueError, match="needs a time_unit"):
        ContinuousTimeHMM(2, Gaussian(), "when").fit(frame)


@pytest.mark.parametrize(
    ("settings", "cell", "message"),
    [
        (
            {},
            (14, 1, 3.5),
            r"time runs backwards at X\[14, 1\] \(sequence 1, step 4\), which is 9.5",
        ),
        ({}, (10, 1, np.nan), r"X\[10, 1\] .* is nan, but must be known"),
        ({}, (8, 2, np.nan), r"X\[8, 2\] .* is nan, but must be known"),
        ({"time": 2}, None, "time is 2, but must be a column of X that is no covariate"),
        ({"time_unit": "day"}, None, "time_unit is 'day', but must be one of"),
        ({"exact_entry": [3]}, None, "exact_entry is 3, but must be at most 2"),
        ({"exact_entry": [1]}, None, r"generator_\[1, 0\] is 0.3, but must be 0 .* exact_entry"),
        ({"exact_entry": [1], "topology": Q > 0}, None, r"topology\[1, 0\] is True, but must be"),
        ({"topology": "linear", "startprob": [1, 0, 0]}, None, r"generator_\[0, 2\] is 0.1, but"),
        ({"generator": Q + np.eye(3)}, None, r"generator_\[0, 0\] is 0.4, but must be minus the"),
        ({"generator": -Q}, None, r"generator_\[0, 1\] is -0.5, but must be from 0"),
    ],
)
def test_wrong_times_and_settings_are_refused(settings, cell, message, blocks):
    X = np.column_stack([np.zeros(20), np.arange(20.0), np.zeros(20)])
    if cell:
        X[cell[:2]] = cell[2]
    with pytest.raises(ValueError, match=message):
        driven(**settings).fit(X, [10, 10])


# ---- Heart transplants, as msm 1.8.2 fits them ---------------------------------------------

JUMPS = np.array([[0, 1, 0, 1], [1, 0, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]], bool)


@pytest.fixture(scope="module")
def cav(data_folder):
    visits = pytest.importorskip("pandas").read_csv(data_folder / "panels/cav.csv")
    return visits.assign(state=visits["state"] - 1)


def assert_as_msm(interval, where, estimates, errors):
    assert (abs(interval.estimate[where] - estimates) < 0.04 * np.array(errors)).all()
    assert_allclose(interval.standard_error[where], errors, 0.02)


@pytest.mark.parametrize("known", [False, True])
def test_states_that_are_seen_without_error(cav, known):
    X, states = cav[["PTNUM", "state", "years"]], {"states": cav["state"]} if known else {}
    model = ContinuousTimeHMM(4, Categorical(), "years", topology=JUMPS, params="t", random_state=0)
    model.startprob_, model.emissionprob_ = [1, 0, 0, 0], np.eye(4)
    assert model.fit(X, "PTNUM", **states).score(X, "PTNUM") == pytest.approx(
        -3986.087083 / 2, abs=0.01
    )
    model.set_params(exact_entry=[3]).fit(X, "PTNUM", **states)
    assert model.score(X, "PTNUM") == pytest.approx(-3968.797893 / 2, abs=0.01)
    assert model.n_parameters_ == 7
    assert_as_msm(
        model.confidence_intervals(X, "PTNUM", method="hessian", **states)["generator_"],
        JUMPS,
        [0.127870, 0.042500, 0.225119, 0.342611, 0.040210, 0.130622, 0.306475],
        [0.009023, 0.004764, 0.033924, 0.039592, 0.026063, 0.033079, 0.039397],
    )
    assert_allclose(model.dwell_times()[:3], [5.86955, 1.64490, 2.28782], 2e-3)
    assert_allclose(model.transitions_over(10)[0], [0.309407, 0.0975, 0.087873, 0.505221], 1e-3)


def test_the_donors_age_as_a_covariate(cav):
    X = cav[["PTNUM", "state", "years", "dage"]]
    model = ContinuousTimeHMM(4, Categorical(), "years", "dage", [3], topology=JUMPS, params="t")
    model.startprob_, model.emissionprob_ = [1, 0, 0, 0], np.eye(4)
    model.fit(X, "PTNUM", states=X["state"])
    assert model.score(X, "PTNUM") == pytest.approx(-3930.911017 / 2, abs=0.01)
    assert_as_msm(
        model.confidence_intervals(X, "PTNUM", method="hessian")["generator_coefs_"],
        JUMPS[:, :, None],
        np.log([1.0198187, 1.0348895, 0.9967580, 0.9850327, 0.9423258, 0.9936153, 0.9866548]),
        [0.00614013, 0.00942065, 0.01340979, 0.00937531, 0.05238753, 0.02482922, 0.01191614],
    )


def test_states_that_are_misclassified(cav):
    X = cav[["PTNUM", "years"]].assign(state=cav["state"].where(cav["firstobs"] == 0))
    may_be_seen = abs(np.arange(4) - np.arange(4)[:, None]) * np.where([0, 0, 0, 1], 2, 1) < 2
    fixed = {
        "startprob_": [1, 0, 0, 0],
        "emissionprob_": np.where(may_be_seen & may_be_seen.T, np.nan, 0),
    }
    model = ContinuousTimeHMM(4, Categorical(), "years", topology=np.triu(JUMPS), fixed=fixed)
    model.set_params(random_state=0).fit(X, "PTNUM")
    assert model.score(X, "PTNUM") == pytest.approx(-3954.718840 / 2, abs=0.01)
    model.set_params(exact_entry=[3]).fit(X, "PTNUM")
    assert model.score(X, "PTNUM") == pytest.approx(-3933.737906 / 2, abs=0.01)
    found = model.confidence_intervals(X, "PTNUM", method="hessian")
    assert_as_msm(
        found["generator_"],
        np.triu(JUMPS),
        [0.089631, 0.041358, 0.258644, 0.033315, 0.307584],
        [0.007689, 0.004611, 0.039646, 0.026716, 0.037130],
    )
    assert_as_msm(
        found["emissionprob_"], ([0, 2], [1, 1]), [0.026904, 0.115098], [0.007235, 0.039518]
    )
    # For this row msm prints 0.056 and 0.022. These are the delta method on its own covariances.
    assert_as_msm(found["emissionprob_"], (1, [0, 2]), [0.174908, 0.063179], [0.038275, 0.017138])
