"""Streams give the batch answers, however the data is cut."""

import copy
import pickle
import tracemalloc
from itertools import product

import every_family
import models
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import rapidhmm as hmm

FAMILIES = list(every_family.examples())


def gaussians(start, trans, means, **more):
    means = np.c_[means]
    return hmm.GaussianHMM.from_params(
        startprob=start, transmat=trans, means=means, covars=np.ones(means.shape), **more
    )


def two_far_apart(move, **more):
    return gaussians([0.5, 0.5], [[1 - move, move], [move, 1 - move]], [0, 40], **more)


def never_emits_two():
    return hmm.CategoricalHMM.from_params(
        startprob=[0.6, 0.4],
        transmat=[[0.7, 0.3], [0.2, 0.8]],
        emissionprob=[[0.9, 0.1, 0], [0.2, 0.8, 0]],
    )


def chunks_of(X, size):
    return [X[start : start + size] for start in range(0, len(X), size)]


def every_chunking(X):
    for cuts in product([False, True], repeat=len(X) - 1):
        yield np.split(X, np.flatnonzero(cuts) + 1)


def follow(stream, chunks):
    return np.concatenate([*map(stream.update, chunks), stream.finish()])


def lagged(model, X, lag):
    """By the plain reference, on each prefix."""
    start, trans, scores, _ = models.reference_arguments(model, X, [len(X)])[0]
    return [reference.solve(start, trans, scores[: t + lag + 1]).gamma[t] for t in range(len(X))]


@pytest.mark.parametrize("lag", [0, 1, 3, 5, 10**12])
def test_every_chunking_gives_each_row_when_it_is_due(lag):
    model = models.make("diag")
    X = model.sample(6, random_state=0)[0]
    expected = lagged(model, X, lag)
    for chunks in every_chunking(X):
        stream, rows = model.stream(lag), np.empty((0, 3))
        for chunk in chunks:
            rows = np.vstack([rows, stream.update(chunk)])
            assert len(rows) == max(stream.n_steps - lag, 0)
        assert_allclose(np.vstack([rows, stream.finish()]), expected, 1e-10)
        assert stream.log_likelihood == pytest.approx(model.score(X), 1e-12)


@pytest.mark.parametrize("n", [1, 2, 5, 9, 20])
def test_steps_and_chunks_match_the_reference_on_every_instruction_set(isa, blocks, n):
    model = models.make("categorical", n)
    X = model.sample(40, random_state=0)[0]
    answer = reference.solve(*models.reference_arguments(model, X, [40])[0])
    gains = np.diff(reference.log_sum(answer.log_alpha, 1), prepend=0)
    for size in 1, 7, 40:
        stream = model.stream()
        for chunk, steps in zip(chunks_of(X, size), chunks_of(range(40), size), strict=True):
            assert_allclose(stream.update(chunk), answer.filtered[steps], 1e-10)
            assert_allclose(stream.step_log_likelihoods, gains[steps], 1e-10)
            assert_allclose(stream.belief, answer.filtered[steps[-1]], 1e-10)
    assert_allclose(follow(model.stream(2), chunks_of(X, 25)), lagged(model, X, 2), 1e-10)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_streams_with_missing_values(name):
    model, X = every_family.examples()[name]
    model.fit(X)
    X = np.array(X, float if np.asarray(X).dtype.kind in "if" else object)
    X[3], X[9] = np.nan, np.nan
    if name != "multinomial":
        X[5, -1] = np.nan
    best, path = model.decode(X)
    for chunks in list(X), X.tolist(), chunks_of(X, 1), chunks_of(X, 5):
        decoder = model.stream_decoder()
        assert_array_equal(follow(decoder, chunks), path)
        assert decoder.log_probability == pytest.approx(best)
        assert_allclose(follow(model.stream(), chunks), model.filter(X), 1e-9, 1e-40)
    model.endprob_ = None
    smoothed = [model.predict_proba(X[: t + 3])[t] for t in range(len(X))]
    assert_allclose(follow(model.stream(2), X), smoothed, 1e-9, 1e-40)


HARD_CASES = {
    "a state falls behind": (
        lambda: gaussians([1, 0], [[0.99, 0.01], [0, 1]], [0, 6]),
        np.repeat([0.0, 6, 0], [50, 50, 500]),
        -1457.3833,
    ),
    "rare moves": (lambda: two_far_apart(1e-190), np.array([40.0, 0, 40]), -803.44996),
    "many rare moves": (lambda: two_far_apart(1e-50), np.tile([40.0, 0], 16), -3599.106),
}


@pytest.mark.parametrize("case", HARD_CASES)
@pytest.mark.parametrize("size", [1, 2, 17, 600])
def test_the_cases_that_scaling_gets_wrong_are_exact(isa, case, size):
    make, X, log_likelihood = HARD_CASES[case]
    model, chunks = make(), chunks_of(X, size)
    answer = reference.solve(*models.reference_arguments(model, X[:, None], [len(X)])[0])
    stream = model.stream()
    assert_allclose(follow(stream, chunks), answer.filtered, 1e-8, 1e-40)
    assert stream.log_likelihood == pytest.approx(log_likelihood, 1e-6)
    assert_allclose(follow(model.stream(len(X) - 1), chunks), answer.gamma, 1e-8, 1e-40)
    assert_array_equal(follow(model.stream_decoder(), chunks), model.predict(X))


@pytest.mark.parametrize("size", [1, 3, 8])
@pytest.mark.parametrize("outlier", [1e6, 1e12, -1e15])
def test_an_outlier_spoils_no_later_step(size, outlier):
    model = gaussians([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], [0, 2])
    X = np.array([0.3, 1.2, outlier, 0.9, 1.1, 0.4, 1.6, 0.8])
    after = gaussians(model.transmat_[int(outlier > 0)], model.transmat_, [0, 2])
    stream, gains = model.stream(), []
    for chunk in chunks_of(X, size):
        stream.update(chunk)
        gains.extend(stream.step_log_likelihoods)
    assert sum(gains[3:]) == pytest.approx(after.score(X[3:]), 1e-12)
    assert np.argmin(gains) == 2
    rows = follow(model.stream(2), chunks_of(X, size))
    assert_allclose(rows, lagged(model, X[:, None], 2), 1e-10, 1e-40)
    assert_array_equal(follow(model.stream_decoder(), chunks_of(X, size))[3:], after.predict(X[3:]))


def test_end_weights_count_for_the_decoder_alone():
    model, free = two_far_apart(0.5, endprob=[0, 1]), two_far_apart(0.5)
    stream, decoder = model.stream(1), model.stream_decoder()
    assert_allclose(follow(stream, [0.0, 0.0]), free.predict_proba([0, 0]), atol=1e-40)
    assert stream.log_likelihood == pytest.approx(free.score([0, 0]))
    assert follow(decoder, [0.0, 0.0]).tolist() == [0, 1]
    assert decoder.log_probability == pytest.approx(-803.224, abs=1e-3)


def test_the_halves_of_an_update_can_be_called_apart():
    model = gaussians([0.3, 0.7], [[0.9, 0.1], [0.2, 0.8]], [0, 2])
    stream, belief, total = model.stream(), None, 0
    for sensors in [0.5], [], [1.5, 0.2, 2.0], [1.0]:
        belief = model.startprob_ if belief is None else belief @ model.transmat_
        assert_allclose(stream.elapse(), belief)
        for x in sensors:
            belief = belief * np.exp(-0.5 * (x - np.array([0, 2])) ** 2) / np.sqrt(2 * np.pi)
            total, belief = total + np.log(belief.sum()), belief / belief.sum()
            assert_allclose(stream.observe(x), belief)
    assert (stream.n_steps, stream.log_likelihood) == (4, pytest.approx(total))
    assert_allclose(model.stream().observe(0.5), model.filter([0.5])[0])


STARTS = {
    "filter": lambda model: model.stream(),
    "lag": lambda model: model.stream(3),
    "decoder": lambda model: model.stream_decoder(),
    "bounded decoder": lambda model: model.stream_decoder(max_delay=1, beam=5),
}
each_kind = pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)


@each_kind
@pytest.mark.parametrize("duplicate", [lambda s: pickle.loads(pickle.dumps(s)), copy.copy])
def test_a_copy_made_at_any_step_carries_on_apart(start, duplicate):
    model = models.make("categorical")
    X = model.sample(30, random_state=0)[0]
    expected, stream, rows = follow(start(model), X), start(model), []
    for t, x in enumerate(X):
        follow(duplicate(stream), X[::-1])
        assert_allclose(np.concatenate([*rows, follow(duplicate(stream), [X[t:]])]), expected)
        rows.append(stream.update(x))
    stream.finish()
    with pytest.raises(ValueError, match="has finished"):
        duplicate(stream).update(X[0])


@each_kind
@pytest.mark.degenerate
def test_a_stream_keeps_the_parameters_that_it_started_with(start):
    model = models.make("diag")
    X = model.sample(20, random_state=0)[0]
    expected, means, stream = follow(start(model), X), model.means_, start(model)
    means += 5
    model.fit(X)
    assert_allclose(follow(pickle.loads(pickle.dumps(stream)), X), expected)
    assert_allclose(follow(stream, X), expected)


@each_kind
@pytest.mark.parametrize(
    ("bad", "step"), [(2, 4), ([2, 0], 4), ([0, 1, 2], 6), ([0] * 30 + [2, 1], 34), ([0, 7], None)]
)
def test_a_refused_chunk_leaves_the_stream_as_it_was(blocks, start, bad, step):
    model, X = never_emits_two(), [0, 1, 1, 0, 0, 1, 0, 0]
    stream = start(model)
    first = stream.update(X[:4])
    for _ in range(2):
        with pytest.raises(hmm.ImpossibleSequenceError if step else ValueError) as error:
            stream.update(bad)
        assert getattr(error.value, "step", None) == step
    assert stream.n_steps == 4
    assert_allclose(np.concatenate([first, follow(stream, X[4:])]), follow(start(model), [X]))


@each_kind
def test_memory_does_not_grow_with_the_sequence(start):
    model = models.make("diag")
    X, stream, sizes = model.sample(500, random_state=0)[0], start(model), []
    tracemalloc.start()
    try:
        for _ in range(40):
            stream.update(X)
            stream.update(X[0])
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[-1] - sizes[4] < 20_000
    assert len(pickle.dumps(stream)) < 10_000


@each_kind
def test_an_empty_chunk_gives_nothing(start):
    model = models.make("diag")
    stream = start(model)
    for empty in [], np.empty((0, 2)):
        assert stream.update(empty).shape in ((0, 3), (0,))
    assert len(stream.finish()) == stream.n_steps == 0


def test_labels_come_singly_or_in_lists():
    words = ["rain", "sun", "sun", None, "a", "rain", "hail"]
    model = hmm.CategoricalHMM(2, smoothing=1, random_state=0).fit(words[:-1])
    for chunks in words, chunks_of(words, 3):
        assert_allclose(follow(model.stream(), chunks), model.filter(words))


def test_a_string_is_a_chunk_if_the_labels_are_characters():
    text = "GATTACAGGCNA"
    model = hmm.CategoricalHMM(2, smoothing=1, random_state=0).fit(text[:-2])
    for chunks in text, [*chunks_of(text, 4), ""], [text]:
        assert_allclose(follow(model.stream(), chunks), model.filter(text))


def test_a_masked_value_is_missing():
    model, X = two_far_apart(0.1), np.ma.array([40.0, 0, 40], mask=[0, 1, 0])
    assert_allclose(follow(model.stream(), X), model.filter([40, np.nan, 40]), atol=1e-40)


def test_frames_and_their_rows_are_read_by_name():
    pd = pytest.importorskip("pandas")
    model, X = every_family.examples()["combined"]
    frame = pd.DataFrame(X.rows, columns=X.columns).astype({"wind": "Float64", "sky": "string"})
    frame.iloc[4, 0] = frame.iloc[6, 1] = pd.NA
    expected = model.fit(frame).filter(frame)
    for own in frame, frame.iloc[:, ::-1]:
        rows = [row for _, row in own.iterrows()], own.to_dict("records"), own.itertuples(False)
        for chunks in chunks_of(own, 5), *rows:
            assert_allclose(follow(model.stream(), chunks), expected)
    with pytest.raises(ValueError, match="but the model takes"):
        model.stream().update({"wind": 1.0, "sun": "rain"})
    for column, unfitted in ("wind", hmm.GaussianHMM), ("sky", hmm.CategoricalHMM):
        one = unfitted(2, random_state=0, n_iter=2).fit(frame[column])
        assert_allclose(follow(one.stream(), frame[column]), one.filter(frame[column]), atol=1e-40)


def test_a_row_with_other_columns_is_not_taken_for_steps_of_the_only_one():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"x": [0.0, 1, 40, 41, 2, 39]}, index=list("abcdef"))
    model, wide = hmm.GaussianHMM(2, random_state=0).fit(frame), frame.assign(other=1.0)
    for chunks in frame.itertuples(False), [row for _, row in frame.iterrows()], [frame["x"]]:
        assert_allclose(follow(model.stream(), chunks), model.filter(frame), atol=1e-40)
    with_index = next(frame.reset_index(drop=True).itertuples())
    for row in with_index, next(wide.itertuples(False)), wide.iloc[0]:
        with pytest.raises(ValueError, match=r"but the model takes \['x'\]"):
            model.stream().update(row)


def test_the_decoder_releases_what_all_survivors_agree_on(isa):
    model = models.make("diag", 4)
    X = model.sample(60, random_state=1)[0]
    start, trans, scores, _ = models.reference_arguments(model, X, [60])[0]
    decoder, released = model.stream_decoder(), []
    for t, x in enumerate(X):
        released.extend(decoder.update(x))
        ends = reference.log(np.eye(4))
        survivors = np.array([reference.viterbi(start, trans, scores[: t + 1], e)[1] for e in ends])
        n_agreed = np.cumprod((survivors == survivors[0]).all(0)).sum()
        assert released == survivors[0, :n_agreed].tolist()
        assert decoder.delay == t + 1 - n_agreed


@pytest.mark.parametrize("max_delay", [0, 1, 4])
@pytest.mark.parametrize("beam", [None, 2])
def test_a_bounded_delay_gives_one_possible_path_for_any_chunks(max_delay, beam):
    model = gaussians([0.5, 0.5, 0], [[0.8, 0.2, 0], [0, 0.8, 0.2], [0.2, 0, 0.8]], [0, 1, 2])
    X, paths = model.sample(200, random_state=0)[0], []
    for size in 1, 3, 200:
        decoder, parts = model.stream_decoder(max_delay, beam), []
        for chunk in chunks_of(X, size):
            parts.append(decoder.update(chunk))
            assert decoder.delay <= max_delay
        paths.append(np.concatenate([*parts, decoder.finish()]))
        assert decoder.log_probability == pytest.approx(model.score_path(X, paths[-1]))
        assert_array_equal(paths[-1], paths[0])
    assert -np.inf < decoder.log_probability < model.decode(X)[0]


def test_a_decoder_that_cannot_end_yet_can_go_on():
    model = gaussians([1, 0], [[0.5, 0.5], [0, 1]], [0, 40], endprob=[0, 1])
    decoder, hasty = model.stream_decoder(), model.stream_decoder(max_delay=0)
    first = decoder.update(0.0)
    with pytest.raises(hmm.ImpossibleSequenceError, match="last step, 0, may end"):
        decoder.finish()
    assert [*first, *follow(decoder, [0.0])] == [0, 1]
    with pytest.raises(hmm.ImpossibleSequenceError, match="max_delay and beam have left"):
        follow(hasty, [0.0, 0.0])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda m: m.stream(-1), "lag is -1"),
        (lambda m: m.stream(1.5), "lag must be a whole number"),
        (lambda m: m.stream(1).elapse(), "needs a stream with lag=0"),
        (lambda m: m.stream(1).observe([0, 0]), "needs a stream with lag=0"),
        (lambda m: m.stream().observe(np.zeros((2, 2))), "one observation"),
        (lambda m: m.stream().observe([]), "one observation"),
        (lambda m: m.stream().update(1.0), "1 columns, but the model takes 2"),
        (lambda m: m.stream().update(np.zeros(3)), "3 columns, but the model takes 2"),
        (lambda m: m.stream().update(np.zeros((2, 1))), "1 columns, but the model takes 2"),
        (lambda m: m.stream().update(np.zeros((1, 1, 1, 2))), "has shape"),
        (lambda m: m.stream().update(np.array([0, np.inf])), r"X\[0, 1\] is inf"),
        (lambda m: m.stream().update([0, "wet"]), "must be a number"),
        (
            lambda m: m.stream().update([np.zeros((2, 2))] * 2),
            "2 sequences, but a stream takes one",
        ),
        (lambda m: m.stream_decoder(max_delay=-1), "max_delay is -1"),
        (lambda m: m.stream_decoder(beam=np.nan), "beam must be a number"),
        (lambda m: hmm.GaussianHMM(2).stream(), "not set"),
    ],
)
def test_bad_arguments_are_refused(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse(models.make("diag"))


@each_kind
def test_hooks_that_may_look_at_other_steps_are_refused(start):
    class Autoregressive(hmm.BaseHMM):
        def _compute_log_likelihood(self, X):
            return -((np.diff(X, axis=0, prepend=0) - [0, 1]) ** 2)

    model = Autoregressive(2)
    model.startprob_, model.transmat_ = [0.5, 0.5], np.full((2, 2), 0.5)
    with pytest.raises(TypeError, match="Autoregressive cannot follow a stream"):
        start(model)
