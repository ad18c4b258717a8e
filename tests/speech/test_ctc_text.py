"""Text against a CTC network's scores."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from tone_speech import edges_of

from rapidhmm import ImpossibleSequenceError, speech
from rapidhmm.speech import ctc_anchors

VOCABULARY = ["<pad>", "<s>", "|", *"ABCEFHINOSTW'"]


def scores(heard, vocabulary=VOCABULARY):
    """Logits for a symbol in each frame, with _ for the first column."""
    return 10.0 * np.eye(len(vocabulary))[[0 if s == "_" else vocabulary.index(s) for s in heard]]


def frames(labels):
    return [(label.name, label.start // 200_000, label.end // 200_000) for label in labels]


@pytest.mark.parametrize(
    ("heard", "text", "words"),
    [
        ("IT'S|_TO_O", "\u201cIt\u2019s too!\u201d", [("It\u2019s", 0, 4), ("too", 6, 10)]),
        ("_CAFE|_NO|ONE_", "Café, no-one.", [("Café", 1, 5), ("no-one", 7, 13)]),
        ("IT|WAS|_SO|_HOT|IT|IS", "so hot", [("so", 8, 10), ("hot", 12, 15)]),
        ("SO|HE|SAT|IN|TEA|HOT", "so hot", [("so", 0, 2), ("hot", 17, 20)]),
        ("SO|HE|SAT|HOT", "* so * [cough] hot *", [("so", 0, 2), ("hot", 10, 13)]),
        ("SO|__T_W_O__|HOT", "so 2 hot", [("so", 0, 2), ("2", 5, 10), ("hot", 13, 16)]),
    ],
)
def test_words_are_found_among_other_speech_and_unknown_characters(heard, text, words):
    assert frames(speech.align_ctc_text(scores(heard), text, VOCABULARY, 0.02).words) == words


def test_confidence_is_what_the_path_loses_to_the_best_symbols():
    found = speech.align_ctc_text(scores("_HA_T|SO") + 3, "hot so", VOCABULARY, 200_000)
    assert frames(found.characters)[::2] == [("H", 1, 2), ("T", 4, 5), ("O", 7, 8)]
    assert_allclose([word.score for word in found.words], [-10 / 3, 0])
    assert found.confidence == pytest.approx(-10 / 5)


def test_pieces_of_words_with_the_blank_after_the_last():
    pieces = ["<unk>", "\u2581the", "\u2581th", "\u2581", "e", "me", "n"]
    logits = 10.0 * np.eye(8)[[7, 1, 7, 7, 1, 5, 7, 3, 5, 6, 7]]
    found = speech.align_ctc_text(logits[None], "The theme men", pieces, 0.02)
    assert frames(found.words) == [("The", 1, 2), ("theme", 4, 6), ("men", 7, 10)]


def test_the_blank_is_the_commonest_column_that_could_be_one():
    vocabulary = {"<s>": 0, "<pad>": 1, "|": 2, "A": 3, "</s>": 4}
    for blank in 0, 1:
        logits = 10.0 * np.eye(4)[[blank, 3, blank, 3, blank]]
        assert speech.align_ctc_text(logits, "aa", vocabulary, 0.02).confidence == 0


@pytest.mark.parametrize("name", ["<unk>", "@", "<ctc_blank>"])
@pytest.mark.parametrize("place", [0, -1])
def test_a_blank_at_either_end_beats_an_unused_token_with_a_blanks_name(name, place):
    vocabulary = ["<s>", "-", "|", "A", "B"]
    vocabulary.insert(place % 6, name)
    logits = 10.0 * np.eye(6)[[place if s == "_" else vocabulary.index(s) for s in "_A_B_B|A"]]
    found = speech.align_ctc_text(logits, "abb a", vocabulary, 0.02)
    assert (frames(found.words), found.confidence) == ([("abb", 1, 6), ("a", 7, 8)], 0)


def test_the_first_column_is_the_blank_if_none_has_a_blanks_name():
    vocabulary = ["0", "A", "'"]
    assert speech.align_ctc_text(scores("_A_A", vocabulary), "aa", vocabulary, 0.02).confidence == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"log_probs": softmax(scores("HI"), axis=1)}, "must hold their logarithms"),
        ({"log_probs": scores("HI") * [[1], [np.nan]]}, r"log_probs\[1\] has NaN"),
        ({"log_probs": scores("HI")[0]}, "frames by columns"),
        ({"vocabulary": "AB"}, "2 tokens, but log_probs has 16 columns"),
        ({"vocabulary": {0: "A"}}, "map strings to columns"),
        ({"text": "да"}, "can spell nothing"),
        ({"frame_period": 20}, "must be in seconds"),
    ],
)
def test_bad_input_is_refused_with_the_cause(changes, message):
    good = {"log_probs": scores("HI"), "text": "hi", "vocabulary": VOCABULARY, "frame_period": 0.02}
    with pytest.raises(ValueError, match=message):
        speech.align_ctc_text(**good | changes)


def test_too_few_frames():
    with pytest.raises(ImpossibleSequenceError, match=r"too few frames \(2\)"):
        speech.align_ctc_text(scores("HI"), "hit", VOCABULARY, 0.02)


def test_a_real_sentence_is_found_within_a_longer_recording(data_folder):
    with np.load(data_folder / "audio/ae/wav2vec2_log_probs.npz") as file:
        sentences = dict(file)
    vocabulary, start = sentences.pop("vocab"), 0
    texts = [(data_folder / f"audio/ae/{name}.txt").read_text() for name in sentences]
    whole = np.concatenate(list(sentences.values()))
    for text, own in zip(texts, sentences.values(), strict=True):
        alone, within = (speech.align_ctc_text(x, text, vocabulary, 0.02) for x in (own, whole))
        assert_allclose(edges_of(within.words), edges_of(alone.words) + start)
        others = (speech.align_ctc_text(own, t, vocabulary, 0.02) for t in texts if t != text)
        assert max(other.confidence for other in others) < alone.confidence - 5
        start += 0.02 * len(own)


@pytest.mark.parametrize("damage", ["none", "more speech", "repeated", "moved", "not said"])
def test_a_long_recording_is_cut_up_and_gets_the_times_of_one_search(monkeypatch, rng, damage):
    def sentences(n_words):
        return ["".join(rng.choice(list("ABCEFHINOSTW"), n)) for n in rng.integers(2, 8, n_words)]

    a, b, c, other = (sentences(n) for n in (400, 20, 400, 600))
    said, written = {
        "none": (a + c, a + c),
        "more speech": (other[:50] + a + other[50:] + c, a + c),
        "repeated": (b + a + b + c, a + b + c),
        "moved": (b + a + c, a + c + b),
        "not said": (a + c, a + other + c),
    }[damage]
    logits = scores("".join(f"{s}{'_' * rng.integers(1, 3)}" for s in "|".join(said)))
    logits += rng.normal(0, 2.3, logits.shape)  # so that some letters are misheard
    arguments = logits, " ".join(written), VOCABULARY, 0.02
    expected = speech.align_ctc_text(*arguments)

    sizes, search = [], ctc_anchors.align_ctc
    monkeypatch.setattr(ctc_anchors, "MAX_UNCUT_CELLS", 0)
    monkeypatch.setattr(ctc_anchors, "align_ctc", lambda *a: sizes.append(len(a[0])) or search(*a))
    assert frames(speech.align_ctc_text(*arguments).words) == frames(expected.words)
    assert damage == "not said" or max(sizes) < len(logits) / 2
