"""The classifier of whole sequences."""

import pickle
import runpy
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import rapidhmm as hmm

LABELS = ["up", "down", "up"] * 6


@pytest.fixture
def ramps(rng):
    """Sequences that differ only in their order."""
    ups = [np.repeat([0.0, 3], 2 + s % 3) + rng.normal(size=4 + s % 3 * 2) for s in range(18)]
    return [x if label == "up" else x[::-1] for x, label in zip(ups, LABELS, strict=True)]


def make(**settings):
    model = hmm.GaussianHMM(2, topology="linear", n_init=1, random_state=0)
    return hmm.SequenceClassifier(model, **settings)


def likelihood(model, x):
    paths = np.array(list(product(range(2), repeat=len(x))))
    densities = norm.pdf(x, model.means_[paths, 0], np.sqrt(model.covars_[paths, 0, 0]))
    moves = model.transmat_[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    return (model.startprob_[paths[:, 0]] * moves * densities.prod(axis=1)).sum()


@pytest.mark.parametrize(
    ("priors", "values"), [("frequency", [1, 2]), ("uniform", [1, 1]), ([0, 1], [0, 1])]
)
def test_probabilities_are_bayes_rule_over_every_path(ramps, priors, values):
    classifier, short = make(priors=priors).fit(ramps, LABELS), [[1.5], [1, 2.0], [2, 1, 1.0]]
    joint = values * np.array([[likelihood(m, x) for m in classifier.models_] for x in short])
    assert_allclose(classifier.predict_proba(short), joint / joint.sum(axis=1, keepdims=True))
    assert_array_equal(classifier.predict(short), np.array(["down", "up"])[joint.argmax(axis=1)])


def test_each_model_is_the_fit_to_its_own_class(ramps):
    classifier = make().fit(ramps, LABELS)
    alone = make().model.fit([x[:, None] for x in ramps[1::3]])
    assert_allclose(classifier.models_[0].means_, alone.means_)
    assert classifier.score(ramps, LABELS) == 1
    assert not hasattr(classifier.model, "means_")


def test_a_weight_is_a_repeat(ramps):
    weighted = make().fit(ramps, LABELS, [1, 3] + [1] * 16)
    repeated = make().fit(ramps + [ramps[1]] * 2, [*LABELS, "down", "down"])
    assert_allclose(weighted.priors_, repeated.priors_)
    assert_allclose(weighted.models_[0].means_, repeated.models_[0].means_, atol=0.01)
    assert weighted.score(ramps[:2], ["up", "up"], [3, 1]) == 0.75


def test_every_form_of_sequences_is_read_alike(ramps):
    classifier, equal = make().fit(ramps, LABELS), np.array(ramps[::3])
    wanted = classifier.log_likelihoods(list(equal))
    for form in equal, equal[:, :, None], equal.tolist(), equal[:, :, None].tolist(), iter(equal):
        assert_array_equal(classifier.log_likelihoods(form), wanted)


def test_frames_keep_their_column_names(ramps):
    pd = pytest.importorskip("pandas")
    frames = [pd.DataFrame({"a": x, "b": x**2}) for x in ramps]
    classifier = make().fit(pd.Series(frames), pd.Series(LABELS, dtype="category"))
    assert classifier.predict(frames).tolist() == LABELS
    with pytest.raises(ValueError, match="the columns"):
        classifier.predict([frames[0].rename(columns={"a": "c"})])


@pytest.mark.parametrize("smoothing", [0, 0.5])
@pytest.mark.parametrize("words", [["aab", "ccb"], [[0, 0, 1], [2, 2, 1]]])
def test_classes_share_one_alphabet(words, smoothing):
    model = hmm.CategoricalHMM(1, smoothing=smoothing, random_state=0)
    classifier = hmm.SequenceClassifier(model).fit(words, [0, 1])
    counts = np.array([2, 1, 0, 0][: 4 if smoothing else 3]) + smoothing
    assert_allclose(classifier.models_[0].emissionprob_[0], counts / counts.sum(), atol=1e-9)
    assert classifier.predict(words).tolist() == [0, 1]


def test_a_sequence_that_no_class_allows_is_named(ramps):
    classifier = make()
    classifier.model.endprob_ = [0, 1]
    classifier.fit(ramps, LABELS)
    assert (classifier.log_likelihoods([[1.0]]) == -np.inf).all()
    with pytest.raises(hmm.ImpossibleSequenceError, match="sequence 1 has"):
        classifier.predict([[1.0, 2.0], [1.0]])


def test_bad_input_is_refused_and_changes_nothing(ramps):
    classifier = make().fit(ramps, LABELS)
    for sequences, labels, message in [
        ([], [], "sequences is empty"),
        (np.arange(3.0), [0, 1, 0], r"sequences\[0\] has shape"),
        ([[1.0], []], [0, 1], r"sequences\[1\] is empty"),
        (ramps, LABELS[1:], "one label per sequence"),
        (ramps[:2], ["a", np.nan], r"labels\[1\] is nan"),
        (ramps[:2], [0, None], r"labels\[1\] is None"),
        (ramps[:2], ["a", 1], "labels mixes"),
        ([*ramps[:17], np.array([0, np.inf])], LABELS, "sequence 17, step 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            classifier.fit(sequences, labels)
    with pytest.raises(ValueError, match="zero for every sequence of the class 'down'"):
        classifier.fit(ramps, LABELS, [1, 0, 1] * 6)
    assert classifier.score(ramps, LABELS) == 1
    with pytest.raises(ValueError, match="priors sums to 2"):
        make(priors=[1, 1]).fit(ramps, LABELS)
    with pytest.raises(hmm.NotFittedError):
        make().predict(ramps)


def test_a_column_of_the_table_is_not_matched_to_the_ids(ramps):
    pd = pytest.importorskip("pandas")
    ids = np.repeat(np.arange(18), list(map(len, ramps)))
    frame = pd.DataFrame({"id": ids, "x": np.concatenate(ramps)})
    with pytest.raises(ValueError, match="labels has an entry for each row of X"):
        make().fit(frame, pd.Series(np.array(LABELS)[ids]), lengths="id")
    with pytest.raises(ValueError, match="sample_weight has an entry for each row of X"):
        make().model.fit(frame, "id", sample_weight=frame["id"] + 1)
    by_id = pd.Series(np.resize(LABELS, len(frame))).rename_axis("id")  # of more ids than X has
    assert make().fit(frame, by_id, lengths="id").predict(ramps).tolist() == LABELS


def test_labelled_priors_are_matched_to_the_classes(ramps, tmp_path):
    counted = pytest.importorskip("pandas").Series(LABELS).value_counts(normalize=True)
    for priors in counted, counted.to_dict():
        make(priors=priors).fit(ramps, LABELS).save(tmp_path / "file")
        assert_allclose(hmm.load(tmp_path / "file").priors_, [1 / 3, 2 / 3])


@pytest.mark.parametrize("is_response", [False, True])
def test_a_level_that_one_class_lacks_can_be_scored(rng, is_response):
    pd = pytest.importorskip("pandas")
    levels = [rng.choice(list(own), 40) for own in ["ab", "abc"] * 4]
    frames = [
        pd.DataFrame({"x": rng.normal(n % 2 * 2, 1, 40), "g": g}) for n, g in enumerate(levels)
    ]
    family = hmm.emissions.GLM("categorical", "x") if is_response else hmm.emissions.Regression("g")
    classifier = hmm.SequenceClassifier(hmm.HMM(1, family)).fit(frames, [0, 1] * 4)
    assert classifier.score(frames, [0, 1] * 4) == 1


def test_a_saved_or_pickled_classifier_gives_the_same_bits(ramps, tmp_path):
    classifier = make().fit(ramps, LABELS)
    classifier.save(tmp_path / "file")
    for copy in hmm.load(tmp_path / "file"), pickle.loads(pickle.dumps(classifier)):
        assert_array_equal(copy.predict_proba(ramps), classifier.predict_proba(ramps))
        assert copy.predict(ramps).tolist() == LABELS


def test_scikit_learn_searches_its_settings_and_keeps_assigned_values(ramps):
    pytest.importorskip("sklearn")
    from sklearn import base, model_selection

    grid = {"model__n_components": [1, 2]}
    search = model_selection.GridSearchCV(make(), grid, cv=3, scoring="neg_log_loss")
    assert search.fit(ramps, LABELS).best_params_ == {"model__n_components": 2}
    classifier = make()
    classifier.model.endprob_ = [0, 1]
    assert base.is_classifier(classifier)
    assert base.clone(classifier).model.endprob_.tolist() == [0, 1]


def test_spoken_digits_are_recognised(data_folder):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/classify_digits.py"))
    train, test = example["read_digits"](data_folder / "digits/fsdd_mfcc.npz")
    assert example["make_classifier"]().fit(*train).score(*test) >= 0.99
