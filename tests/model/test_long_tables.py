"""A frame's rows and columns may lie in any order, in every method and for every library."""

import zipfile

import numpy as np
import pytest
from libraries import LIBRARIES, as_lists, frame_of, series_of
from numpy.testing import assert_allclose, assert_array_equal

import rapidhmm as hmm
from rapidhmm.emissions import Categorical, Combined, Gaussian, Regression

pd = pytest.importorskip("pandas")
each_library = pytest.mark.parametrize("library", LIBRARIES)

LENGTHS = [30, 50, 40]
IDS = np.repeat(["c", "a", "b"], LENGTHS)
STATES = np.arange(120) // 10 % 2
X = np.random.default_rng(0).normal(np.c_[4 * STATES, 10 - 3 * STATES])
# The sequences take turns, as in a table sorted by time.
ROWS = np.argsort(np.concatenate(list(map(np.arange, LENGTHS))), kind="stable")
QUICK = {"random_state": 0, "n_init": 1, "n_iter": 3}
MODELS = {
    "gaussian": lambda: hmm.GaussianHMM(2, "full", **QUICK),
    "combined": lambda: hmm.HMM(2, Combined({"x": Gaussian(), "y": Gaussian()}), **QUICK),
    "lags": lambda: hmm.HMM(2, Regression(covariates="y", lags=1), **QUICK),
    "covariates": lambda: hmm.CovariateHMM(2, Gaussian(), "y", **QUICK),
    "semi-markov": lambda: hmm.SemiMarkovHMM(2, Gaussian(), **QUICK),
    "variational": lambda: hmm.VariationalGaussianHMM(2, **QUICK),
}


def tidy(library="pandas"):
    return frame_of(library, x=X[:, 0], y=X[:, 1])


def mingled(library="pandas"):
    return frame_of(library, y=X[ROWS, 1], id=IDS[ROWS].tolist(), x=X[ROWS, 0])


def named():
    return hmm.GaussianHMM(2, state_names=["low", "high"]).fit(tidy(), LENGTHS, states=STATES)


@each_library
@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_results_for_steps_come_back_in_the_order_of_the_rows(library, make):
    model, long = make().fit(tidy(library), LENGTHS), mingled(library)
    assert_array_equal(model.score_sequences(long, "id"), model.score_sequences(X, LENGTHS))
    assert model.bic(long, "id") == model.bic(X, LENGTHS)
    for method in model.predict, model.predict_proba, model.filter:
        assert_array_equal(method(long, "id"), method(X, LENGTHS)[ROWS])
    residuals = model.pseudo_residuals(X, LENGTHS)
    assert_array_equal(model.pseudo_residuals(long, "id"), residuals[ROWS, ::-1])
    assert model.n_features_in_ == 2


@each_library
def test_arguments_for_steps_are_in_the_order_of_the_rows(library):
    model, long, names = named(), mingled(library), np.array(["low", "high"])[STATES[ROWS]]
    assert model.score_path(long, names, "id") == model.score_path(X, STATES, LENGTHS)
    forbidden = frame_of(library, high=STATES[ROWS] == 1, low=STATES[ROWS] == 0)
    assert_array_equal(model.decode(long, "id", forbidden=forbidden)[1], 1 - STATES[ROWS])
    weights = {"a": 1, "b": 0.5, "c": 3}
    model.fit(long, "id", states=series_of(library, names.tolist()), sample_weight=weights)
    each = np.array(list(map(weights.get, IDS)))
    means = [np.average(X[s == STATES], 0, each[s == STATES]) for s in (0, 1)]
    assert_allclose(model.means_, np.fliplr(means))  # a new fit takes the frame's own order


def test_trials_for_each_step_are_in_the_order_of_the_rows():
    long = pd.DataFrame({"id": [1, 2, 1], "a": [1, 2, 0], "b": [0, 3, 2]})
    model = hmm.MultinomialHMM(1, n_trials=[1, 5, 2]).fit(long, "id")
    assert_allclose(model.emissionprob_, [[3 / 8, 5 / 8]])


def test_training_that_carries_on_matches_columns_by_label():
    swapped = tidy()[["y", "x"]]
    for go_on in (
        lambda model, frame: model.partial_fit(frame),
        lambda model, frame: model.m_step(model.e_step(frame)),
        lambda model, frame: model.m_step(model.e_step(iter([frame]))),
        lambda model, frame: model.set_params(init_params="", n_iter=1).fit(frame),
    ):
        model = go_on(named(), swapped)
        assert_allclose(model.means_, go_on(named(), tidy()).means_)
        assert model.feature_names_in_.tolist() == ["x", "y"]


def test_the_blocks_of_a_collection_are_matched_by_label(monkeypatch):
    monkeypatch.setattr("rapidhmm.data.sources.BLOCK_SEQUENCES", 1)

    class Parts:
        def __iter__(self):
            return iter([tidy()[:30], tidy("polars")[30:80][["y", "x"]], tidy("pyarrow")[80:]])

    expected = MODELS["gaussian"]().fit(X, LENGTHS)
    assert_allclose(MODELS["gaussian"]().fit(Parts()).means_, expected.means_)
    assert_allclose(expected.score(Parts()), expected.score(X, LENGTHS))


@each_library
def test_errors_name_the_users_row_and_id(library):
    long = frame_of(library, id=list("baba"), n=[0.0, 0.0, 0.0, 0.5])
    with pytest.raises(ValueError, match=r"X\[3\] \(sequence 1 with the id 'a', step 1, column 'n"):
        hmm.PoissonHMM().fit(long, "id")
    model = hmm.PoissonHMM.from_params(startprob=[1], transmat=[[1]], lambdas=[0])
    with pytest.raises(hmm.ImpossibleSequenceError, match=r"X\[2\] \(sequence 0 with the id 'b'"):
        model.predict(frame_of(library, id=list("baba"), n=[0, 0, 1, 0]), "id")


def test_other_columns_are_refused_by_name():
    with pytest.raises(ValueError, match=r"\['y', 'id', 'x'\], but the model takes \['x', 'y'\]"):
        named().score(mingled())
    with pytest.raises(ValueError, match=r"Leave out \['id'\], or name a column of ids"):
        named().score(mingled())


def test_runs_stay_within_their_sequences():
    long = pd.DataFrame({"id": list("abab"), "x": [0, 0, 0, 4], "y": [10, 10, 10, 7]}, list("pqrs"))
    assert named().decode_runs(long, "id") == [("p", "r", 0), ("q", "q", 0), ("s", "s", 1)]
    assert hmm.runs(named().annotate(long, "id")["state"]) == [(0, 3, "low"), (3, 4, "high")]
    for library in LIBRARIES:
        index = series_of(library, list("pqr"))
        assert hmm.runs([0, 0, 1], index=index) == [("p", "q", 0), ("r", "r", 1)]


@each_library
def test_annotate_answers_in_the_library_of_the_data(library):
    model, long = named(), mingled(library)
    found, gamma = model.annotate(long, "id"), model.predict_proba(X, LENGTHS)[ROWS]
    assert type(found) is type(long)
    assert as_lists(found) == {
        "state": [["low", "high"][state] for state in model.predict(X, LENGTHS)[ROWS]],
        "p_low": gamma[:, 0].tolist(),
        "p_high": gamma[:, 1].tolist(),
    }
    assert model.score_path(long, found["state"], "id") == pytest.approx(
        model.decode(long, "id")[0]
    )


def test_annotate_keeps_the_index():
    model, long = named().set_params(state_names=None), mingled().set_axis(ROWS * 2)
    expected = model.annotate(X, LENGTHS).set_axis(np.arange(120) * 2)
    assert list(expected) == ["state", "p_0", "p_1"]
    parts = [part[["x", "y"]] for _, part in long.groupby("id")]
    for form in (long, "id"), (long.groupby("id"),), (parts,):
        pd.testing.assert_frame_equal(model.annotate(*form).sort_index(), expected)


def test_names_follow_their_states_and_are_saved(tmp_path):
    model = named().sorted(column="y")
    model.save(tmp_path / "model.hmm")
    assert hmm.load(tmp_path / "model.hmm").state_names == ["high", "low"]
    assert model.sample(1, currstate="low")[1] == [1]
    rows = [line.split() for line in repr(model.summary()).splitlines()]
    assert ["from", "\\", "to", "high", "low"] in rows
    assert ["high", *(f"{mean:.4g}" for mean in X[STATES == 1].mean(axis=0))] in rows


def test_every_model_takes_names():
    for name in hmm.__all__:
        if name.endswith("HMM"):
            assert getattr(hmm, name)._defaults()["state_names"] is None


@pytest.mark.parametrize(
    ("names", "states", "message"),
    [
        (["a"], None, "state_names has 1 names, but there are 2 states"),
        (["a", "a"], None, "different strings"),
        ("ab", None, "different strings"),
        ([1, 0], None, "different strings"),
        (["a", "b"], ["a", None, "c"], r"states\[2\] is 'c', which is not one of state_names"),
        (None, ["a", "b", "a"], r"states\[0\] is 'a'.*list them in the model's state_names"),
    ],
)
def test_bad_names_are_refused(names, states, message):
    with pytest.raises(ValueError, match=message):
        hmm.PoissonHMM(2, state_names=names).fit([1, 2, 3], states=states)


@each_library
def test_no_observation_reaches_a_model_file(library, tmp_path):
    frame = frame_of(library, id=[f"person-{i}" for i in IDS], x=X[:, 0], kind=["u", "v"] * 60)
    model = hmm.HMM(2, Combined({"x": Gaussian(), "kind": Categorical()}), **QUICK)
    model.fit(frame, "id", checkpoint=tmp_path / "checkpoint").save(tmp_path / "fitted")
    model._clone().partial_fit(frame, "id").save(tmp_path / "online")
    secrets = [b"person", *(x.tobytes() for x in X[:, 0]), *(b"%.6f" % x for x in X[:, 0])]
    for path in tmp_path.iterdir():
        with zipfile.ZipFile(path) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
        assert not [secret for secret in secrets if secret in content]


FUTURES = [
    lambda u, v: {v: [0.0], u: [5.0]},
    lambda u, v: pd.DataFrame({v: [0.0], "day": pd.Timestamp(0), u: [5.0]}),
    lambda u, v: pd.Series({v: 0.0, u: 5.0}),
    lambda u, v: pd.DataFrame([[5.0, 0.0]]),
    lambda u, v: frame_of("polars", **{str(v): [0], str(u): [5]}),
    lambda u, v: frame_of("pyarrow", **{str(v): [0], str(u): [5]}),
]


@pytest.mark.parametrize("labels", [[0, 1, 2], [10, 30, 20], ["y", "u", "v"]])
@pytest.mark.parametrize("future", FUTURES)
def test_covariates_to_come_are_matched_by_label(labels, future):
    noise = np.random.default_rng(1).normal(0, 0.01, 120)
    frame = pd.DataFrame(np.c_[3 * X[:, 0] - X[:, 1] + noise, X], columns=labels)
    model = hmm.HMM(1, Regression(covariates=[1, 2])).fit(frame)
    mean = model.forecast(frame.iloc[:, ::-1], 1, covariates=future(*labels[1:])).mean
    assert_allclose(mean, [[15, 5, 0]], atol=0.05)
    with pytest.raises(ValueError, match="covariates has no column"):
        model.sample(1, covariates=pd.DataFrame({labels[1]: [1], 7: [1]}))


@each_library
def test_a_classifier_and_a_comparison_take_a_long_table(library):
    long, labels = mingled(library), {"a": "first", "b": "second", "c": "second"}
    classifier = hmm.SequenceClassifier(hmm.GaussianHMM(1)).fit(long, labels, lengths="id")
    assert_allclose(classifier.models_[0].means_[0], X[IDS == "a", ::-1].mean(axis=0))
    assert classifier.feature_names_in_.tolist() == ["y", "x"]
    by_id = classifier.log_likelihoods(mingled().groupby("id"))
    assert_array_equal(classifier.log_likelihoods(long, lengths="id"), by_id[[2, 0, 1]])
    rows = hmm.compare_states(named(), long, "id", n_components=[1, 2], held_out=long).rows
    assert [row.held_out for row in rows] == [row.log_likelihood for row in rows]


@each_library
def test_pictures_take_long_tables_and_names(library):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    model, long = named(), mingled(library)
    found = model.annotate(long, "id")
    dated = frame_of(library, day=np.arange(120).astype("datetime64[ms]"), x=X[ROWS, 0])
    for ax in (
        hmm.plot.states(dated, found["state"], column="x"),
        hmm.plot.densities(model, long, "id"),
    ):
        assert {"low", "high"} <= {text.get_text() for text in ax.get_legend().get_texts()}
    assert ax.get_xlabel() == "x"
    assert {"low", "high"} <= {text.get_text() for text in hmm.plot.transitions(model).texts}
    assert [t.get_text() for t in hmm.plot.posteriors(found).get_yticklabels()] == ["low", "high"]
    drawn = hmm.plot.residuals(model, long, "id", column="x").lines[-1].get_ydata()
    assert_allclose(drawn, np.sort(model.pseudo_residuals(X, LENGTHS)[:, 0]))
    pyplot.close("all")


@each_library
def test_a_tagger_reads_a_column_and_never_a_frames_labels(library):
    tagger = hmm.text.Tagger().fit([[("dogs", "N"), ("bark", "V")]])
    for words in series_of(library, ["dogs", "bark"]), frame_of(library, word=["dogs", "bark"]):
        assert tagger.tag(words) == tagger.tag(["dogs", "bark"])
    with pytest.raises(ValueError, match="words has 2 columns"):
        tagger.tag(frame_of(library, word=["dogs"], tag=["N"]))
