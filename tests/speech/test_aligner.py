"""The aligner, on a language whose boundaries are known exactly, and on real speech."""

import pickle
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tone_speech
from numpy.testing import assert_allclose
from tone_speech import DICTIONARY, RATE, edges_of, say, sentence, text_of

import rapidhmm as hmm
from rapidhmm import speech
from rapidhmm.files import archive, encoding
from rapidhmm.speech.aligner import training
from rapidhmm.speech.aligner.words import Lexicon

CLOSE = 0.03  # seconds: a window and its differences reach that far past a sudden change


@pytest.mark.parametrize("rate", [RATE, 22050])
def test_words_are_found_where_they_were_said(aligner, rng, rate):
    words = sentence(rng, 20)
    sound, edges = say(words, rng, rate)
    found = aligner.align(sound, text_of(words), rate)
    assert " ".join(word.name for word in found.words) == text_of(words)
    assert " ".join(p.name for p in found.phones) == " ".join(
        DICTIONARY[w.name] for w in found.words
    )
    assert_allclose(edges_of(found.words), edges, atol=CLOSE)
    assert abs(np.mean(edges_of(found.words) - edges)) < 0.004  # neither early nor late
    assert found.duration == round(len(sound) / rate * 1e7)


def test_a_stereo_sound_whose_channels_cancel_is_aligned(aligner, rng):
    sound, edges = say([0.3, "mali", "kami", 0.3], rng)
    found = aligner.align(np.c_[sound, -sound], "mali kami", RATE)
    assert_allclose(edges_of(found.words), edges, atol=CLOSE)


def test_a_boundary_is_midway_between_two_windows_centres(aligner, rng):
    sound, _ = say(["mali", "kami"], rng)
    found = aligner.align(sound, "mali kami", RATE)
    assert (found.phones[0].start, found.phones[-1].end) == (0, found.duration)
    assert {phone.start % 100_000 for phone in found.phones[1:]} == {(250_000 - 100_000) // 2}


def test_times_do_not_drift_where_a_frame_is_no_whole_number_of_samples(rng):
    spoken = [(say(w, rng, 11025)[0], text_of(w)) for w in (sentence(rng) for _ in range(15))]
    aligner = speech.Aligner(DICTIONARY).fit(speech.Corpus(spoken, sample_rate=11025))
    sound, edges = say([60, "mali", 1], rng, 11025)
    assert_allclose(edges_of(aligner.align(sound, "mali", 11025).words), edges, atol=CLOSE)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\u201cWell,\u201d I\u2019LL go\u2026 (go) ... -- U.S. go.", "well I'll go go U.S. go"),
        (
            "'em dogs' \u2018go\u2019 well-known go\u2014go go/go,go",
            "'em dogs' go well ?known go go go go go",
        ),
        ("L\u2019e\u0301te\u0301 dogs's go\u00adgo", "l' été ?dogs's ?go\u00adgo"),
        ("[go on] <go> {LG}, 50% & SENT-END", "?[go on] ?<go> {LG} ?50% ?&"),
        ("我们去go了。北京", "我们 去 go ?了 北京"),
        ("Polish polish POLISH", "Polish polish Polish"),
    ],
)
def test_text_as_people_type_it_becomes_the_dictionarys_words(text, words):
    names = "well I'll go U.S. 'em dogs' l' été {LG} 我们 我 去 北京 Polish polish , go."
    dictionary = dict.fromkeys(names.split(), "a") | {"SENT-END": "sil"}
    found = Lexicon(dictionary).words(text)
    assert " ".join("?" * (not word.ways) + word.name for word in found) == words


def test_a_dictionary_for_htk_needs_no_editing():
    ways = {"A": [speech.Pronunciation(("ah", "sp"), "A"), "ah sil"], "A(2)": ["ey sp"]}
    (word,) = Lexicon(ways).words("A")
    assert [way.phones for way in word.ways] == [("ah",), ("ey",)]


def test_an_unknown_word_gets_the_filler_and_leaves_its_neighbours_alone(aligner, rng):
    sound, edges = say([0.3, "mali", "ulika", "chuke", 0.2, "mechal", 0.3], rng)
    other = copy(aligner).set_params(dictionary=DICTIONARY | {"mechal": "m e X a l"})
    found = other.align(sound, "Mali Ulika chuke mechal", RATE)
    assert found.unknown_words == ["Ulika", "mechal"]
    assert [p[:3] for p in found.phones if p.name == "spn"] == [
        ("spn", *w[1:3]) for w in found.words[1::2]
    ]
    assert_allclose(edges_of(found.words), edges, atol=CLOSE)


def test_unknown_words_do_not_spoil_training(rng):
    dictionary = {word: DICTIONARY[word] for word in DICTIONARY if word != "emu"}
    corpus = speech.Corpus(tone_speech.corpus(rng, 20), sample_rate=RATE)
    aligner = speech.Aligner(dictionary).fit(corpus)
    assert list(aligner.unknown_words(corpus)) == ["emu"]
    sound, edges = say([0.3, "mali", "emu", "leku", 0.3], rng)
    assert_allclose(edges_of(aligner.align(sound, "mali emu leku", RATE).words), edges, atol=CLOSE)


def test_confidence_singles_out_a_wrong_word(aligner, rng):
    sound, _ = say([0.3, "mali", "chuke", "leku", "kami", 0.3], rng)
    right, wrong = (aligner.align(sound, f"mali chuke {w} kami", RATE) for w in ("leku", "kich"))
    assert wrong.confidence < right.confidence - 2
    assert -1 < right.confidence <= 1e-9
    assert np.argmin([word.score for word in wrong.words]) == 2


def test_loudness_does_not_matter_to_models_that_were_normalised(aligner, rng):
    sound, _ = say([0.3, "mali", "chuke", "leku", "kami", 0.3], rng)
    loud, quiet = (aligner.align(sound * gain, "mali chuke leku kami", RATE) for gain in (3, 0.1))
    assert (edges_of(loud.phones) == edges_of(quiet.phones)).all()
    assert quiet.confidence == pytest.approx(loud.confidence, abs=1e-3)
    plain = speech.Aligner.from_models(aligner.models_, aligner.config_, DICTIONARY)
    assert (aligner.normalises_, plain.normalises_) == (True, False)
    loud, quiet = (plain.align(sound * gain, "mali chuke leku kami", RATE) for gain in (3, 0.1))
    assert quiet.confidence != pytest.approx(loud.confidence, abs=0.1)


def test_each_speaker_is_normalised_apart_and_threads_change_nothing(rng):
    spoken = tone_speech.corpus(rng, 24)
    means = []
    for gain, n_jobs in (1, None), (0.1, 3):
        items = [(x * gain ** (n % 2), text, n % 2) for n, (x, text) in enumerate(spoken)]
        aligner = speech.Aligner(DICTIONARY, n_jobs=n_jobs)
        means.append(aligner.fit(speech.Corpus(items, sample_rate=RATE)).models_.means)
    assert_allclose(*means, atol=0.01)


def test_a_large_corpus_is_sampled_but_keeps_every_phone(rng, monkeypatch):
    monkeypatch.setattr(training, "MAX_TRAINING_FRAMES", 2000)
    spoken = [*tone_speech.corpus(rng, 20), (say([0.3, "akel", 0.3], rng)[0], "akel")]
    aligner = speech.Aligner(DICTIONARY | {"akel": "a k e rare"})
    assert "rare" in aligner.fit(speech.Corpus(spoken, sample_rate=RATE)).models_


def test_a_saved_aligner_needs_no_other_file(aligner, rng, tmp_path):
    path, config = tmp_path / "dict", tmp_path / "config"
    speech.write_dictionary(path, DICTIONARY | {"uh": [speech.Pronunciation(("u",), "er", 0.5)]})
    config.write_text("TARGETKIND = PLP_E_D\nTARGETRATE = 100000")
    own = speech.Aligner(path, config=config)
    own.fit(speech.Corpus(tone_speech.corpus(rng, 8), sample_rate=RATE)).save(tmp_path / "saved")
    dictionary, sound = speech.read_dictionary(path), say([0.3, "mali", "emu", 0.3], rng)[0]
    path.unlink(), config.unlink()
    assert hmm.load(tmp_path / "saved").dictionary == dictionary
    for same in hmm.load(tmp_path / "saved"), pickle.loads(pickle.dumps(own)):
        assert same.config_["SOURCERATE"] == 1250
        assert same.align(sound, "mali emu", RATE) == own.align(sound, "mali emu", RATE)


def test_a_file_of_0_2_0_still_opens(rng):
    sound, edges = say([0.3, "mali", "chuke", "leku", "kami", 0.3], rng)
    kept = hmm.load(Path(__file__).parent / "kept/aligner.hmm")
    assert_allclose(
        edges_of(kept.align(sound, "mali chuke leku kami", RATE).words), edges, atol=CLOSE
    )


def test_a_saved_state_with_any_field_wrong_is_refused(aligner, tmp_path):
    aligner.save(tmp_path / "file")
    loaded = hmm.load(tmp_path / "file")
    state, loaded.dictionary = loaded._saved_state(), None
    for field in *state, "unknown":
        for wrong in None, "text", [], {"words": 1}:
            loaded._saved_state, encoder = {**state, field: wrong}.copy, encoding.Encoder()
            archive.write(str(tmp_path / "file"), encoder.encode(loaded, "a"), encoder.arrays)
            with pytest.raises(ValueError, match="Cannot load"):
                hmm.load(tmp_path / "file")


def test_fit_warns_of_what_it_leaves_out_and_a_failed_fit_changes_nothing(aligner, rng):
    bad = [
        (np.zeros(RATE), "mali"),
        (rng.normal(size=900), "mali kami"),
        (rng.normal(size=900), "?"),
    ]
    other = copy(aligner)
    with pytest.raises(ValueError, match="nothing to learn from"):
        other.fit(speech.Corpus(bad, sample_rate=RATE))
    assert other.models_ is aligner.models_
    with pytest.warns(UserWarning, match="left out 3"):
        other.fit(speech.Corpus(bad + tone_speech.corpus(rng, 3), sample_rate=RATE))
    causes = [other.skipped_[name] for name in "012"]
    assert all(map(str.__contains__, causes, ["entirely silent", "too short", "no words"]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, x: a.align(x, " ... ", RATE), "text has no words"),
        (lambda a, x: a.align(x, ["mali"], RATE), "must be a string"),
        (
            lambda a, x: a.align(x, "mali " * 9, RATE),
            "0.50 s of sound is too short for the 9 words",
        ),
        (lambda a, x: a.fit([x]), r"corpus\[0\] is .* must be \(audio, text\)"),
        (lambda a, x: a.fit([(x, "mali")]), "sample_rate is needed"),
        (lambda a, x: a.fit(speech.Corpus([(x, "zork")], sample_rate=RATE)), "has none of the"),
        (lambda a, x: speech.Aligner(DICTIONARY).align(x, "mali", RATE), "has no models"),
        (lambda a, x: speech.Aligner().fit([(x, "mali")]), "dictionary must map"),
        (lambda a, x: a.from_models(a.models_, a.config_ | {"NUMCEPS": 9}, {}), "39 columns"),
        (
            lambda a, x: a.from_models(a.models_, a.config_ | {"SOURCERATE": 0}, {}),
            "Add SOURCERATE",
        ),
        (
            lambda a, x: a.from_models(
                replace(a.models_, models={"a": a.models_["a"]}), a.config_, {}
            ),
            "need one for silence",
        ),
    ],
)
def test_bad_input_is_refused_with_the_cause(aligner, rng, call, message):
    with pytest.raises(ValueError, match=message):
        call(aligner, rng.normal(0, 0.1, RATE // 2))


@pytest.fixture
def english(data_folder, soundfile):
    folder = data_folder / "audio/ae"
    aligner = speech.Aligner.from_htk(data_folder / "htk/prosodylab", folder / "dict")
    sounds = sorted(folder.glob("*.wav"))
    return aligner, sounds, [sound.with_suffix(".txt").read_text() for sound in sounds]


def test_english_word_edges_before_and_after_adapting(english):
    aligner, sounds, texts = english
    tiers = (speech.read_textgrid(sound.with_suffix(".TextGrid"))["Text"] for sound in sounds)
    wanted = edges_of(word for tier in tiers for word in tier if word.name != "*")

    def mean_error():
        found = [
            word for pair in zip(sounds, texts, strict=True) for word in aligner.align(*pair).words
        ]
        return abs(edges_of(found) - wanted).mean()

    assert mean_error() <= 0.0195
    aligner.adapt(sounds[0].parent)
    assert mean_error() <= 0.0182


def test_confidence_separates_every_wrong_english_transcript_from_every_right_one(english):
    aligner, sounds, texts = english
    table = np.array(
        [[aligner.align(sound, text).confidence for text in texts] for sound in sounds]
    )
    assert table[~np.eye(7, dtype=bool)].max() + 2 < table.diagonal().min()


def test_russian_phones_from_nothing(data_folder, soundfile, tmp_path):
    folder, errors = data_folder / "audio/ru", []
    corpus = speech.Corpus(folder / "corpus")
    for path in speech.Aligner(folder / "dict").fit(corpus).align_corpus(corpus, tmp_path).written:
        rows = np.loadtxt(folder / "reference" / f"{path.stem}.lab", str, skiprows=1)
        starts = np.append(0, rows[:-1, 0].astype(float))[rows[:, 2] != "pau"]
        errors.extend(edges_of(speech.read_textgrid(path)["phones"])[:, 0] - starts)
    assert len(errors) == 4510
    assert np.mean(np.abs(errors) <= 0.02) >= 0.88


def test_tied_triphones_give_the_times_of_hvite_but_later(data_folder, soundfile):
    folder = data_folder / "htk/voxforge"
    models = speech.read_models(folder / "hmm15/hmmdefs.gz", model_list=folder / "tiedlist.gz")
    config = {"TARGETKIND": "MFCC_0_D", "TARGETRATE": 1e5, "WINDOWSIZE": 25e4, "NUMCHANS": 26}
    dictionary = speech.read_dictionary(folder / "dict")
    aligner = speech.Aligner.from_models(models, config | {"SOURCERATE": 625}, dictionary)
    words = [label.name for label in speech.read_mlf(folder / "words.mlf").find("sample25")]
    found = aligner.align(folder / "sample25.wav", " ".join(words).lower())
    features = speech.read_features(folder / "mfcc/sample25.mfc")
    phones = speech.align(models, features, words, dictionary, silence="sil").phones
    spoken = [phone for phone in phones if phone.name not in ("sil", "sp")]
    assert [phone.name for phone in found.phones] == [
        p.name.split("-")[-1].split("+")[0] for p in spoken
    ]
    assert_allclose(edges_of(found.phones), edges_of(spoken) + 0.0075)
