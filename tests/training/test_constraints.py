"""Fixed and tied entries, and the stationary start. The likelihood itself checks each maximum."""

import pickle
from dataclasses import dataclass

import chain_cases
import family_cases
import numpy as np
import pytest
from direct_likelihood import Direct, free_entries
from family_cases import CHAIN
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import rapidhmm as hmm
from rapidhmm import emissions as e
from rapidhmm.training import direct

NORMAL = {**CHAIN, "means": [0.5, 0.5], "covars": [1, 9]}
ONE_MEAN = {"tied": {"means_": True}, "random_state": 0}


@pytest.fixture(scope="module")
def X():
    return hmm.GaussianHMM.from_params(**NORMAL).sample(1000, 0)[0]


def assert_never_falls(model):
    history = np.array(model.monitor_.history)
    assert np.diff(history).min() > -1e-10 * abs(history).max()


def check_one_constraint(make, X, name, kind):
    """Fix a parameter's first free entry, or tie it to its last."""
    truth = make()
    free = free_entries(truth)
    own = [entry for entry in free if entry[0] == name]
    shape, count = truth._parameters().values()[name[:-1]].shape, truth.n_parameters_
    others = [entry for entry in free if entry not in (own[0], own[-1])]
    if kind == "fixed" or len(own) == 1:
        array = np.full(shape, nan)
        array[own[0][1][0]] = value = 0.9 * truth._parameters().values()[name[:-1]][own[0][1][0]]
        model = make(fixed={name: array}, tol=1e-6).fit(X)
        assert getattr(model, name)[own[0][1][0]] == value
        free, held = others + own[1:][-1:], own[:1]
    else:
        array = np.zeros(shape)
        array[own[0][1][0]] = array[own[-1][1][0]] = 7
        model = make(tied={name: array}, tol=1e-6).fit(X)
        assert getattr(model, name)[own[0][1][0]] == getattr(model, name)[own[-1][1][0]]
        free, held = [*others, (name, own[0][1] + own[-1][1])], ()
    assert_never_falls(model)
    assert model.n_parameters_ == count - 1
    assert Direct(model, X, None, free, held).gain() < 1e-4


@pytest.mark.degenerate
@pytest.mark.parametrize("name", family_cases.CASES)
def test_each_parameter_of_every_family(name):
    case = family_cases.CASES[name]
    X = case.sample(300, missing=0.05)[0]
    for number, parameter in enumerate(case.truth):
        check_one_constraint(
            case.model, X, f"{parameter}_", ("tied", "fixed")[(number + len(name)) % 2]
        )


@pytest.mark.parametrize("name", chain_cases.CASES)
@pytest.mark.parametrize("kind", ["fixed", "tied"])
def test_each_parameter_of_every_chain(name, kind):
    case = chain_cases.CASES[name]

    def make(**settings):
        return case.make(covars=[0.1] * 3, means=[0.1, 1.5, 3], **settings)

    X = make().sample(400, 1, covariates=chain_cases.covariates(case, 400))[0]
    for parameter in set(make()._required()) - {"startprob", "means", "covars"}:
        check_one_constraint(make, X, f"{parameter}_", kind)


@pytest.mark.parametrize("name", family_cases.CASES)
def test_groups_that_are_declared_independent_are(name):
    case = family_cases.CASES[name]
    model = case.model()
    family, data = model._parameters().family, model._read(case.sample(50, 0.2)[0], None)[1]
    groups, values = family.independent_groups(), family.estimated_values()

    def logs(*chosen):
        factors = {n: np.where(np.isin(own, chosen), 0.99, 1) for n, own in groups.items()}
        return family.with_values({n: values[n] * f for n, f in factors.items()}).log_density(data)

    for group in range(1, 1 + max(own.max() for own in groups.values())):
        assert_allclose(logs(0, group) + logs(), logs(0) + logs(group), atol=1e-9)


def test_one_mean_with_two_variances_is_their_weighted_mean(X):
    model = hmm.GaussianHMM(2, tol=1e-10, **ONE_MEAN).fit(X).sorted("variance")
    gamma, variances = model.predict_proba(X), model.covars_.ravel()
    assert_allclose(
        model.means_.ravel(), np.average(X[:, 0], weights=gamma @ (1 / variances)), 1e-5
    )
    assert_allclose(variances, [1, 9], rtol=0.2)
    assert model.n_parameters_ == 6
    found = model.confidence_intervals(X, method="hessian")["means_"].standard_error
    free = [("means_", [(0, 0), (1, 0)]), ("transmat_", [(0, 1)]), ("transmat_", [(1, 0)])]
    free += [("covars_", [(state, 0, 0)]) for state in range(2)]
    expected = Direct(model, X, None, free).covariance(np.full(5, 1e-4))[0, 0] ** 0.5
    assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize("kind", ["diag", "full"])
def test_tying_the_covariances_is_the_tied_type(kind):
    X = family_cases.CASES["gaussian tied"].sample(300)[0][:, : 1 + (kind == "full")]
    own = hmm.GaussianHMM(2, kind, tied={"covars_": True}, tol=1e-7, random_state=0).fit(X)
    built_in = hmm.GaussianHMM(2, "tied", tol=1e-7, random_state=0).fit(X)
    assert own.bic(X) == pytest.approx(built_in.bic(X), abs=1e-4)


def test_zero_covariances_are_the_diagonal_type_however_many_columns(rng):
    X = (
        rng.normal(size=(400, 5)) @ rng.normal(size=(5, 5))
        + 4 * (np.arange(400) // 50 % 2)[:, None]
    )
    zeros = np.tile(np.where(np.eye(5), nan, 0), (2, 1, 1))
    own = hmm.GaussianHMM(2, "full", fixed={"covars_": zeros}, random_state=0).fit(X)
    assert own.bic(X) == pytest.approx(hmm.GaussianHMM(2, random_state=0).fit(X).bic(X), abs=0.01)


def test_a_wide_family_takes_its_step_from_scores(rng):
    X = rng.normal(size=(300, 5)) @ rng.normal(size=(5, 5))
    fixed = {"means_": [[1, nan, nan, nan, nan]]}
    model = hmm.GaussianHMM(1, "full", fixed=fixed, tol=1e-9).fit(X)
    scatter = np.cov(X.T, bias=True)
    expected = X.mean(axis=0) + scatter[0] / scatter[0, 0] * (1 - X[:, 0].mean())
    assert_allclose(model.means_[0], expected, atol=1e-3)
    assert_never_falls(model)


def test_ties_between_rows_pool_their_counts():
    X, states = chain_cases.draw(chain_cases.CASES["fixed"], 500)
    counts = np.zeros((3, 3))
    np.add.at(counts, (states[:-1], states[1:]), 1)
    model = hmm.GaussianHMM(3, tied={"transmat_": True}, tol=1e-9).fit(X, states=states)
    assert_allclose(model.transmat_, np.tile(counts.sum(axis=0) / 499, (3, 1)), rtol=1e-5)
    model = hmm.GaussianHMM(3, tied={"transmat_": 2 - np.eye(3)}, tol=1e-9).fit(X, states=states)
    stay = counts.trace() / 499
    assert_allclose(model.transmat_, np.where(np.eye(3), stay, (1 - stay) / 2), rtol=1e-5)
    assert model.n_parameters_ == 2 + 1 + 6
    found = model.confidence_intervals(X, method="hessian", states=states)["transmat_"]
    assert_allclose(found.standard_error.diagonal(), (stay * (1 - stay) / 499) ** 0.5, rtol=1e-4)


def test_a_large_alphabet_with_fixed_entries_needs_no_differences(rng):
    X, fixed = rng.integers(3000, size=20_000), np.full((1, 3000), nan)
    fixed[0, :2] = 0.1, 0.2
    model = hmm.CategoricalHMM(1, fixed={"emissionprob_": fixed}).fit(X)
    counts = np.bincount(X, minlength=3000)[2:]
    assert_allclose(model.emissionprob_[0], [0.1, 0.2, *(0.7 * counts / counts.sum())], atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("n", [3, 6])
def test_the_search_gives_each_fixed_value_to_the_right_state(n, seed):
    means = np.random.default_rng(seed).permutation(n) * 4.0
    chain = {"startprob": np.full(n, 1 / n), "transmat": 0.8 * np.eye(n) + 0.2 / n}
    fixed = {"means_": np.where(np.arange(n) < n - 1, means, nan)}
    truth = hmm.GaussianHMM.from_params(**chain, means=means, covars=np.ones(n), fixed=fixed)
    X = truth.sample(600, seed)[0]
    model = hmm.GaussianHMM(n, fixed=fixed, random_state=seed).fit(X)
    assert model.score(X) > truth.fit(X).score(X) - 0.02


@pytest.mark.degenerate
def test_floors_hold_and_the_rest_is_still_fitted(X):
    model = hmm.GaussianHMM(2, min_covar=2, tol=1e-8, **ONE_MEAN).fit(X).sorted("variance")
    assert model.covars_[0].item() == pytest.approx(2, rel=1e-3)
    free = [("means_", [(0, 0), (1, 0)]), ("covars_", [(1, 0, 0)]), ("transmat_", [(0, 1)])]
    assert Direct(model, X, None, free).gain() < 1e-4
    assert_never_falls(model)


def test_priors_weights_and_blocks(X, blocks):
    settings = {"means_prior": 3, "means_weight": 20, "fixed": {"covars_": [1, nan]}, "n_iter": 6}
    models = [hmm.GaussianHMM.from_params(**NORMAL, **settings, **ONE_MEAN) for _ in range(2)]
    models[0].fit(X[:90], [40, 50], sample_weight=[2, 1])
    models[1].fit(np.vstack([X[:40], X[:90]]), [40, 40, 50])
    assert_allclose(models[0].monitor_.history, models[1].monitor_.history, rtol=1e-6)
    assert_never_falls(models[0])
    assert models[0].means_[0, 0] > 1


def test_data_that_is_not_all_kept(X, monkeypatch):
    parts = np.split(X, 10)
    expected = hmm.GaussianHMM(2, **ONE_MEAN).fit(parts).score(parts)
    monkeypatch.setattr(direct, "MAX_KEPT_CELLS", 100)
    monkeypatch.setattr("rapidhmm.engine.passes.CACHED_CELLS", 400)
    model = hmm.GaussianHMM(2, n_init=1, **ONE_MEAN).fit(dict(enumerate(parts)).values())
    assert model.score(parts) == pytest.approx(expected, abs=0.01)
    assert_never_falls(model)


def test_the_two_halves_and_partial_fit(X, tmp_path):
    parts = np.split(X, 5)
    best = hmm.GaussianHMM(2, **ONE_MEAN).fit(parts).score(parts)
    model = hmm.GaussianHMM.from_params(**CHAIN, means=[-1, 1], covars=[2, 4], **ONE_MEAN)
    for _ in range(30):
        model.m_step(sum(pickle.loads(pickle.dumps(model.e_step(part))) for part in parts))
    assert model.score(parts) == pytest.approx(best, abs=0.05)
    model = hmm.GaussianHMM(2, **ONE_MEAN)
    for number, batch in enumerate(parts * 6):
        assert np.ptp(model.partial_fit(batch).means_) == 0
        if number == 20:
            model.save(tmp_path / "model")
            model = hmm.load(tmp_path / "model")
    assert model.score(parts) > best - 3


def test_a_pickle_holds_neither_the_data_nor_a_private_name(X):
    model = hmm.GaussianHMM(2, start="stationary", **ONE_MEAN).fit(X)
    for thing in model, model.e_step(X), model.partial_fit(X):
        assert len(data := pickle.dumps(thing)) < 6000
        assert b"rapidhmm.chains" not in data.replace(b"rapidhmm.chains.chain", b"")
        assert b"direct" not in data
        assert b"constraints" not in data


def test_a_checkpoint_resumes_under_them(X, tmp_path):
    class Stop(hmm.ConvergenceMonitor):
        def report(self, objective):
            if self.iter == 2:
                raise KeyboardInterrupt
            super().report(objective)

    def make():
        return hmm.GaussianHMM.from_params(**CHAIN, means=[0, 1], covars=[2, 4], **ONE_MEAN)

    model, path = make(), tmp_path / "checkpoint"
    model.monitor_ = Stop(1e-4, 100, False)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, checkpoint=path, checkpoint_interval=0)
    assert_allclose(make().fit(X, checkpoint=path).means_, make().fit(X).means_, rtol=1e-3)


def test_they_follow_their_states_and_are_saved(tmp_path):
    X = chain_cases.draw(chain_cases.CASES["fixed"], 300)[0]
    fixed = {"means_": [3, nan, nan], "transmat_": [[nan, nan, 0], [nan] * 3, [nan] * 3]}
    tied = {"covars_": np.reshape([1, 0, 1], (3, 1, 1))}
    model = hmm.GaussianHMM(3, fixed=fixed, tied=tied, random_state=0).fit(X)
    model.reordered([2, 0, 1]).save(tmp_path / "model")
    moved = hmm.load(tmp_path / "model")
    assert_array_equal(moved.fixed["means_"], [nan, 3, nan])
    assert moved.fixed["transmat_"][1, 0] == 0
    assert moved.tied["covars_"].ravel().tolist() == [1, 1, 0]
    assert moved.n_parameters_ == model.n_parameters_ == 11
    assert moved.set_params(init_params="").fit(X).score(X) == pytest.approx(
        model.score(X), abs=0.01
    )
    found = moved.confidence_intervals(X, n_resamples=4, random_state=0)
    assert (found["means_"].resamples[:, 1] == 3).all()
    assert (np.diff(found["covars_"].resamples[:, :2], axis=1) == 0).all()


def test_those_of_shared_emissions_follow_their_emissions():
    model = family_cases.CASES["shared"].model(fixed={"means_": [[0, nan], [nan, nan]]})
    assert_array_equal(model.reordered([2, 0, 1]).fixed["means_"], model.fixed["means_"])


@pytest.mark.parametrize(
    ("preset", "name", "X"),
    [
        (hmm.CategoricalHMM, "emissionprob_", np.arange(60) % 3),
        (hmm.GMMHMM, "means_", np.sin(np.arange(60))),
        (hmm.MultinomialHMM, "emissionprob_", np.arange(120).reshape(60, 2) % 5),
        (hmm.PoissonHMM, "lambdas_", np.arange(60) % 7),
    ],
)
@pytest.mark.degenerate
def test_every_preset_takes_them(preset, name, X):
    model = preset(2, start="stationary", tied={name: True}, fixed={}, n_iter=5, random_state=0)
    assert_array_equal(*getattr(model.fit(X), name))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fixed": [0]}, "fixed must be a dict"),
        ({"tied": {"mean": True}}, "tied has the key 'mean'.*means_"),
        ({"fixed": {"means_": [0, 1, nan]}}, r"fixed\['means_'\] has shape \(3,\).*\(2, 1\)"),
        ({"fixed": {"means_": [np.inf, nan]}}, r"means_\[0, 0\] is inf"),
        ({"fixed": {"covars_": [-1, nan]}}, r"covars_\[0, 0\] is -1.0, but must be positive"),
        ({"fixed": {"startprob_": [0.5, 0.6]}}, "startprob_ sums to 1.1"),
        ({"fixed": {"transmat_": [[0.5, 0.1], [nan, nan]]}}, r"\[0\] sums to 0.6"),
        ({"tied": {"means_": [1, 1.5]}}, r"tied\['means_'\]\[1\] is 1.5"),
        ({"tied": {"means_": True}, "fixed": {"means_": [0, 1]}}, "that it is tied to"),
        ({"tied": {"transmat_": True}, "topology": "linear"}, r"ties transmat_\[1, 0\]"),
        ({"fixed": {"startprob_": [nan, 0.5]}, "topology": "linear"}, "does not estimate"),
        (
            {
                "tied": {"transmat_": [[1, 1], [1, 0]]},
                "fixed": {"transmat_": [[nan] * 2, [nan, 0.1]]},
            },
            "cannot obey",
        ),
        ({"tied": {"covars_": True}, "covariance_type": "tied"}, "no axis of states"),
        ({"start": "steady"}, "start is 'steady'"),
        ({"start": "stationary", "topology": "linear"}, "always starts in state 0"),
        ({"start": "stationary", "topology": np.eye(2)}, "separate groups.*start='free'"),
        ({"start": "stationary", "startprob_prior": 2}, "startprob_prior must be 1"),
        ({"start": "stationary", "fixed": {"startprob_": [1, 0]}}, "has the key 'startprob_'"),
    ],
)
def test_what_is_refused(settings, message, X):
    with pytest.raises(ValueError, match=message):
        hmm.GaussianHMM(2, **settings).fit(X)


# ---- The stationary start ------------------------------------------------------------------


@pytest.mark.parametrize("name", ["fixed", "sticky"])
@pytest.mark.parametrize("length", [2, 20, 600])
@pytest.mark.parametrize("fixed", [None, {"means_": [0.1, nan, nan]}])
def test_a_stationary_start_is_fitted_with_its_tie(name, length, fixed):
    truth, lengths = chain_cases.CASES[name].make(covars=[0.2] * 3), [length] * (600 // length)
    X = np.vstack([truth.sample(length, seed)[0] for seed in range(len(lengths))])
    settings = {"start": "stationary", "fixed": fixed, "tol": 1e-6, "random_state": 0}
    model = truth._clone().set_params(**settings).fit(X, lengths)
    assert_allclose(model.startprob_, model.get_stationary_distribution())
    assert model.n_parameters_ == (6 if name == "fixed" else 1) + 6 - bool(fixed)
    assert_never_falls(model)
    free = [
        own for own in free_entries(model, ("means_",)) if getattr(model, own[0])[own[1][0]] > 1e-3
    ]
    assert Direct(model, X, lengths, free).gain() < 1e-3


def test_a_stationary_start_with_a_constrained_matrix_and_its_errors():
    truth = chain_cases.CASES["fixed"].make(covars=[0.2] * 3)
    X, lengths = np.vstack([truth.sample(3, seed)[0] for seed in range(300)]), [3] * 300
    fixed = {"transmat_": [[nan] * 3, [nan] * 3, [0.05, nan, nan]]}
    model = hmm.HMM(3, e.Gaussian(), start="stationary", fixed=fixed, tol=1e-8, params="t")
    model.means_, model.covars_ = truth.means_, truth.covars_
    free = [("transmat_", [at]) for at in [(0, 1), (0, 2), (1, 0), (1, 2), (2, 1)]]
    direct = Direct(model.fit(X, lengths), X, lengths, free)
    assert direct.gain() < 1e-5
    found = model.confidence_intervals(X, lengths, method="hessian")
    expected = direct.covariance(np.full(5, 1e-4)).diagonal() ** 0.5
    assert_allclose([found[name].standard_error[at] for name, (at,) in free], expected, rtol=1e-3)
    assert (found["startprob_"].status == "estimated").all()


def test_a_stationary_start_follows_the_matrix(X, tmp_path):
    values = {name: value for name, value in NORMAL.items() if name != "startprob"}
    model = hmm.GaussianHMM.from_params(**values, start="stationary")
    plain = hmm.GaussianHMM.from_params(**values, startprob=[8 / 13, 5 / 13])
    assert model.score(X) == pytest.approx(plain.score(X), rel=1e-12)
    model.transmat_[0] = 0.92, 0.08
    model.save(tmp_path / "model")
    assert_allclose(hmm.load(tmp_path / "model").reordered([1, 0]).startprob_, [0.5, 0.5])
    with pytest.raises(ValueError, match="startprob_ follows from"):
        model.startprob_ = [1, 0]
    plain.startprob_ = [1, 0]
    assert_allclose(plain.set_params(start="stationary").startprob_, [8 / 13, 5 / 13])
    assert plain.fit(X).partial_fit(X).sorted("variance", descending=True).startprob_.min() > 0.2


def test_with_single_steps_a_stationary_start_is_a_mixtures_weights(X):
    lengths = np.ones(len(X), int)
    free, tied = (
        hmm.GaussianHMM(2, start=start, random_state=0) for start in ("free", "stationary")
    )
    assert tied.fit(X, lengths).bic(X, lengths) == pytest.approx(
        free.fit(X, lengths).bic(X, lengths), abs=0.05
    )


def test_a_users_update_need_not_know_of_them(X):
    @dataclass
    class Normal(e.Emissions):
        centres: np.ndarray = e.parameter("m")
        widths: np.ndarray = e.parameter("c", domain="positive")

        def log_density(self, block):
            return stats.norm.logpdf(block.rows, self.centres.T, self.widths.T)

        def statistics(self, block, gamma):
            return np.array([gamma.T @ block.rows**power for power in range(3)])

        def update(self, totals):
            mean, square = totals[1:] / totals[0]
            return {"centres": mean, "widths": np.sqrt(square - mean**2)}

        def initial(self, data, n_states):
            return {"centres": np.zeros((n_states, 1)), "widths": np.ones((n_states, 1))}

        def sample(self, states, rng):
            return rng.normal(self.centres[states], self.widths[states])

    model = hmm.HMM(1, Normal(), fixed={"centres_": 2}, tol=1e-9).fit(X)
    assert model.widths_.item() ** 2 == pytest.approx(((X - 2) ** 2).mean())
    with pytest.raises(ValueError, match="do not obey"):
        model.set_params(fixed={"centres_": 3}).summary(X)
    Normal.n_free_parameters = lambda self: 1
    with pytest.raises(NotImplementedError, match="n_free_parameters"):
        model.fit(X)


def test_too_many_constrained_values_are_refused_before_the_search(monkeypatch, rng):
    monkeypatch.setattr("rapidhmm.training.fit.choose_starts", None)
    with pytest.raises(ValueError, match="bear on 3000 values of Gaussian"):
        hmm.GaussianHMM(4, tied={"means_": True}).fit(rng.normal(size=(20, 600)))


def test_a_frame_is_not_read_by_position():
    pd = pytest.importorskip("pandas")
    model = hmm.GaussianHMM(2, fixed={"means_": pd.DataFrame({"b": [10, nan], "a": [nan, nan]})})
    with pytest.raises(ValueError, match="labels would be ignored"):
        model.fit(pd.DataFrame({"a": [1.0, 2, 3, 4], "b": [9.0, 8, 7, 5]}))
