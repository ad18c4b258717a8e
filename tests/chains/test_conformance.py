"""One battery for every kind of chain. The answers come from enumerating the paths."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from chain_cases import (
    CASES,
    GENERATOR,
    MEANS,
    ByGap,
    Sticky,
    covariates,
    draw,
    enumerate_paths,
    marginals,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import rapidhmm as hmm
from rapidhmm.emissions import Gaussian

ENDS = pytest.mark.parametrize("end", [{}, {"endprob": [0.1, 1, 0]}], ids=["free", "weighted"])
MARKOV = pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.matrix])
DIGITS = 3 ** np.arange(5, -1, -1)  # from a path of six steps to its place among all
EVERY = pytest.mark.parametrize("name", CASES)


@pytest.fixture
def tiny_blocks(blocks, monkeypatch, request):
    """As `blocks`, with pieces so short that six steps need several."""
    if request.node.callspec.params["blocks"] == "cut":
        monkeypatch.setattr("rapidhmm.engine.passes.CACHED_CELLS", 4)
        monkeypatch.setattr("rapidhmm.engine.passes.MAX_CELLS", 8)


def problem(name, n_steps=6, **values):
    case = CASES[name]
    model, X = case.make(**values), draw(case, n_steps)[0]
    X[2, 0] = np.nan if name != "sticky" else 1  # where a gap would make two paths tie
    return model, X, *enumerate_paths(case, model, X)


def given_steps_up_to(name, X, last):
    model = CASES[name].make()
    return marginals(*enumerate_paths(CASES[name], model, X[: last + 1]))


@EVERY
@ENDS
def test_scores_posteriors_and_the_best_path(name, end, tiny_blocks):
    model, X, paths, logs = problem(name, **end)
    assert model.score(X) == pytest.approx(special.logsumexp(logs), rel=1e-10)
    assert_allclose(model.predict_proba(X), marginals(paths, logs), atol=1e-10)
    best, path = model.decode(X)
    assert best == pytest.approx(logs.max(), rel=1e-10)
    assert logs[path @ DIGITS] == pytest.approx(logs.max(), rel=1e-10)
    assert_allclose([model.score_path(X, path) for path in paths[::37]], logs[::37], rtol=1e-10)
    twice = np.vstack([X, X[:1], X])
    assert_allclose(model.predict_proba(twice, [6, 1, 6])[7:], marginals(paths, logs), atol=1e-10)


@MARKOV
@ENDS
def test_the_best_few_paths_and_the_entropy(name, end, tiny_blocks):
    model, X, _, logs = problem(name, **end)
    found, best = model.decode_nbest(X, 20)
    assert_allclose(found, np.sort(logs)[:-21:-1], rtol=1e-10)
    assert_allclose(logs[best @ DIGITS], found, rtol=1e-10)
    assert len(np.unique(best, axis=0)) == 20
    entropy = stats.entropy(special.softmax(logs))
    assert model.path_entropy(np.vstack([X, X]), [6, 6]) == pytest.approx(2 * entropy, rel=1e-9)


@MARKOV
@ENDS
def test_admissible_and_beam_decoding(name, end, tiny_blocks):
    model, X, paths, logs = problem(name, **end)
    sums = np.where(logs > -np.inf, marginals(paths, logs)[np.arange(6), paths].sum(axis=1), 0)
    assert_array_equal(model.decode(X, algorithm="admissible")[1], paths[sums.argmax()])
    total, path = model.decode(np.vstack([X, X]), [6, 6], beam=50)
    assert total == pytest.approx(2 * logs.max(), rel=1e-10)
    assert_array_equal(path, np.tile(paths[logs.argmax()], 2))


@EVERY
@ENDS
def test_drawn_paths_follow_the_posterior(name, end, tiny_blocks):
    model, X, _, logs = problem(name, 5, **end)
    counts = np.bincount(model.sample_paths(X, 4000, 0) @ 3 ** np.arange(4, -1, -1), minlength=243)
    expected = 4000 * special.softmax(logs)
    assert not counts[logs == -np.inf].any()
    common = expected > 5
    pooled = (np.append(c[common], c[~common].sum()) for c in (counts, expected))
    assert stats.chisquare(*pooled).pvalue > 1e-4


@EVERY
@pytest.mark.parametrize("cuts", [[], [1, 2, 3, 4, 5], [2, 2, 5]], ids=str)
def test_a_stream_filters_however_it_is_cut_and_pickled(name, cuts, tiny_blocks):
    model, X, _, logs = problem(name)
    stream, rows, gains = model.stream(), [], []
    for chunk in np.split(X, cuts):
        rows.append(stream.update(chunk))
        gains.append(stream.step_log_likelihoods)
        stream = pickle.loads(pickle.dumps(stream))
    expected = [given_steps_up_to(name, X, t)[t] for t in range(6)]
    assert_allclose(np.vstack(rows), expected, atol=1e-10)
    assert_allclose(model.filter(X), expected, atol=1e-10)
    assert stream.log_likelihood == pytest.approx(special.logsumexp(logs), rel=1e-10)
    assert np.concatenate(gains)[:4].sum() == pytest.approx(model.score(X[:4]), rel=1e-10)


@MARKOV
@pytest.mark.parametrize("cuts", [[], [1, 2, 3, 4, 5], [2, 2, 5]], ids=str)
def test_a_lagged_stream_and_the_stream_decoder(name, cuts, tiny_blocks):
    model, X, paths, logs = problem(name)
    stream, decoder, rows, states = model.stream(lag=2), model.stream_decoder(), [], []
    for chunk in np.split(X, cuts):
        rows.append(stream.update(chunk))
        states.append(decoder.update(chunk))
        stream, decoder = pickle.loads(pickle.dumps((stream, decoder)))
    expected = [given_steps_up_to(name, X, t + 2)[t] for t in range(6)]
    assert_allclose(np.vstack([*rows, stream.finish()]), expected, atol=1e-10)
    assert_array_equal(np.concatenate([*states, decoder.finish()]), paths[logs.argmax()])
    assert decoder.log_probability == pytest.approx(logs.max(), rel=1e-10)


@EVERY
def test_forecasts_and_residuals(name, tiny_blocks):
    case, (model, X, *_) = CASES[name], problem(name)
    unseen = X.copy()
    unseen[4:, 0] = np.nan
    is_needed = case.has_covariate and not case.drives_only_start
    forecast = model.forecast(X[:4], 2, covariates=X[4:, 1] if is_needed else None)
    assert_allclose(forecast.states, given_steps_up_to(name, unseen, 5)[4:], atol=1e-10)
    for given in ["past", "others"][: 2 if case.matrix else 1]:
        found = model.pseudo_residuals(X, given=given)[:, 0]
        for t in 0, 3, 5:
            hidden = X.copy()
            hidden[t, 0] = np.nan
            weights = given_steps_up_to(name, hidden, t if given == "past" else 5)[t]
            assert found[t] == pytest.approx(
                stats.norm.ppf(weights @ stats.norm.cdf(X[t, 0], MEANS))
            )


@EVERY
def test_samples_follow_the_chain(name):
    case = CASES[name]
    model, X = case.make(), draw(case, 3)[0]
    X[:, 0] = np.nan
    expected = 1500 * np.exp(enumerate_paths(case, model, X)[1])
    drawn = [model.sample(3, seed, covariates=covariates(case, 3))[1] for seed in range(1500)]
    counts, possible = np.bincount(np.dot(drawn, [9, 3, 1]), minlength=27), expected > 0
    assert not counts[~possible].any()
    assert stats.chisquare(counts[possible], expected[possible]).pvalue > 1e-4


@EVERY
@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.filterwarnings("ignore:The first states are separated")  # there are only two
def test_no_step_lowers_the_objective_and_weights_are_copies(name, labelled, blocks):
    X, states = draw(CASES[name], 90)
    models = [CASES[name].make(n_iter=5, tol=-np.inf) for _ in range(2)]
    known = np.r_[states[:40], states] if labelled else None
    models[0].fit(X, [40, 50], states=states if labelled else None, sample_weight=[2, 1])
    models[1].fit(np.vstack([X[:40], X]), [40, 40, 50], states=known)
    assert np.diff(models[0].monitor_.history).min() > -1e-9
    assert_allclose(models[0].monitor_.history, models[1].monitor_.history, rtol=1e-7)


@pytest.mark.filterwarnings("ignore:State . has its transitions separated")  # as small data can be
@EVERY
def test_a_default_fit_does_as_well_as_em_from_the_truth(name):
    truth, X = CASES[name].make(), draw(CASES[name], 600)[0]
    fitted = truth._clone().set_params(random_state=0).fit(X)
    assert fitted.score(X) > truth.fit(X).score(X) - 0.05


@EVERY
def test_the_two_halves_make_an_iteration(name):
    X = draw(CASES[name], 80)[0]
    whole, halves = CASES[name].make(n_iter=1).fit(X, [30, 50]), CASES[name].make()
    parts = [pickle.loads(pickle.dumps(halves.e_step(part))) for part in (X[:30], X[30:])]
    assert halves.m_step(sum(parts)).score(X) == pytest.approx(whole.score(X), rel=1e-9)
    assert sum(parts).start_counts.sum() == pytest.approx(2)


@EVERY
# The first few sequences are too few not to separate their first states.
@pytest.mark.filterwarnings("ignore:The first states are separated")
def test_partial_fit_nears_the_fit_to_all_the_data_even_through_a_file(name, tmp_path):
    X, lengths = draw(CASES[name], 6000)[0], [200] * 30
    model = CASES[name].make(means=MEANS * 0.7 + 0.5, covars=[2, 2, 2])
    best, first = (
        CASES[name].make(tol=0.01).fit(X, lengths).score(X, lengths),
        model.score(X, lengths),
    )
    for number, batch in enumerate(np.split(X, 30) * 2):
        model.partial_fit(batch)
        if number == 40:
            model.save(tmp_path / "model")
            before, model = model.score(X, lengths), hmm.load(tmp_path / "model", [ByGap, Sticky])
            assert model.partial_fit(batch[:20]).score(X, lengths) > before - 10
    assert best - model.score(X, lengths) < 0.1 * (best - first)


@EVERY
def test_renumbering_and_files_keep_the_model(name, tmp_path):
    model, X, paths, logs = problem(name, endprob=[0.1, 1, 0.5])
    model.reordered([2, 0, 1]).save(tmp_path / "model")
    moved = hmm.load(tmp_path / "model", [ByGap, Sticky])
    assert_allclose(moved.predict_proba(X), marginals(paths, logs)[:, [2, 0, 1]], atol=1e-10)
    assert_allclose(moved.sorted().means_[:, 0], MEANS)
    assert "means_" in str(moved.summary())


@pytest.mark.parametrize(
    ("name", "of_chain"),
    [
        ("fixed", 5),
        ("continuous-time", 4),
        ("logit", 10),
        ("by-gap", 3),
        ("sticky", 1),
        ("negative-binomial", 9),
    ],
)
def test_parameters_are_counted(name, of_chain):
    assert CASES[name].make().n_parameters_ == 2 + of_chain + 6
    assert CASES[name].make(params="smc").n_parameters_ == 2 + 6


@EVERY
@pytest.mark.degenerate
def test_the_bootstrap_draws_ends_by_their_weights(name):
    model, X = CASES[name].make(endprob=[0, 1, 0], params="m"), draw(CASES[name], 120)[0]
    found = model.confidence_intervals(X, [30] * 4, n_resamples=20, random_state=0)["means_"]
    assert (abs(found.resamples.mean(axis=0)[:, 0] - MEANS) < 0.4).all()


@pytest.mark.degenerate
@pytest.mark.filterwarnings("ignore:The parameters are not at a maximum")
@pytest.mark.degenerate  # it asks only what is refused
def test_the_manuals_table_shows_what_is_refused():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text("utf-8")
    rows = re.findall(r"^\| (`.+`) \| ((?:\w+ \| ?){6})$", page, re.M)
    variational = hmm.VariationalGaussianHMM(2, random_state=0).fit(draw(CASES["fixed"], 60)[0])
    columns = [
        ["fixed"],
        ["logit", "by-gap"],
        ["negative-binomial"],
        [None],
        ["continuous-time"],
        ["exact"],
    ]
    arguments = {
        "decode_nbest": "X, 2",
        "observe": "X[0]",
        "confidence_intervals": "X, n_resamples=2, random_state=0",
    }
    arguments |= dict.fromkeys(
        ["path_entropy", "partial_fit", "parameter_covariance", "pseudo_residuals"], "X"
    )
    arguments["sample"] = "9, covariates=X[:9, 1] if X.shape[1] > 1 else None"
    settings = {
        "fixed=": "fixed={'means_': MEANS}, n_iter=2).fit(X)",
        "tied=": "tied={'covars_': True}, n_iter=2).fit(X)",
        "start_covariates=": "start_covariates=1, n_iter=2).fit(np.column_stack([X, X])[:, :2])",
        'start="stationary"': "start='stationary').score(X)",
    }
    assert len(rows) == 12
    for methods, answers in rows:
        for method in re.findall("`(.+?)`", methods):
            call = re.sub(r"^(decode|pseudo_residuals|confidence_intervals)\(", r"\1(X, ", method)
            call += "" if call[-1] == ")" else f"({arguments.get(call.split('.')[-1], '')})"
            call = f"set_params({settings[method]}" if method in settings else call
            call = f"model.{call}"
            if method == "SequenceClusterer":
                call = "hmm.SequenceClusterer(model, 1, n_iter=2).fit([X])"
            for names, answer in zip(columns, re.findall(r"\w+", answers), strict=True):
                for name in names:
                    case = CASES[{None: "fixed", "exact": "continuous-time"}.get(name, name)]
                    model, X = case.make() if name else variational, draw(case, 300)[0]
                    if name == "exact":
                        model = case.make(generator=GENERATOR * [[1], [1], [0]], exact_entry=[2])
                    scope = globals() | {"model": model, "X": X}
                    if answer == "yes":
                        eval(call, scope)
                    else:
                        with pytest.raises(
                            (NotImplementedError, ValueError), match=r"HMM has no|none"
                        ):
                            eval(call, scope)


@pytest.mark.parametrize(
    ("logs", "settings", "message"),
    [
        (np.zeros((2, 2)), {}, r"Wrong.log_transitions returned shape \(\d+, 2\)"),
        (np.full((1, 3, 3), np.nan), {}, "returned nan from state 0 to 0"),
        (np.zeros((1, 3, 3)), {"topology": "linear"}, "state 0 to 2 .* -inf in this topology"),
        (np.zeros((1, 3, 3)), {"transmat_prior": 2}, "transmat_prior must be 1"),
    ],
)
def test_faults_of_a_users_transitions_are_named(logs, settings, message):
    class Wrong(Sticky):
        def log_transitions(self, conditions):
            return np.repeat(logs, len(conditions), axis=0)

    with pytest.raises(ValueError, match=message):
        hmm.HMM(3, Gaussian(), transitions=Wrong(), **settings).fit(np.arange(30.0))
