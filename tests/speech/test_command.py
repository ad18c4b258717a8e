"""The rapidhmm command, on folders as people have them."""

import csv
import gzip
import subprocess
import sys
from copy import copy

import numpy as np
import pytest
import tone_speech
from numpy.testing import assert_allclose
from tone_speech import DICTIONARY, RATE, edges_of, say

import rapidhmm as hmm
from rapidhmm import speech
from rapidhmm.__main__ import main
from rapidhmm.speech import Label

WORDS = [0.3, "mali", "chuke", 0.2, "i'm", "leku", 0.4]


@pytest.fixture
def add(tmp_path, monkeypatch, soundfile, aligner, rng):
    """In a folder with a dictionary and a model: adds a sound and its transcript to the corpus."""
    monkeypatch.chdir(tmp_path)
    speech.write_dictionary("dict", DICTIONARY)
    aligner.save("model")

    def add(name, text="mali chuke i'm leku", suffix=".lab", words=WORDS, rate=RATE):
        path, (sound, edges) = tmp_path / "corpus" / name, say(words, rng, rate)
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, sound, rate, format=path.suffix[1:].upper())
        if text is not None:
            path.with_suffix(suffix).write_bytes(text if isinstance(text, bytes) else text.encode())
        return edges

    return add


def align(*options, output="out"):
    return main(["align", "corpus", "dict", output, "--model", "model", "-q", *options])


def table(name):
    with open(f"out/{name}.csv", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_corpus_is_trained_on_and_aligned_by_one_command(add, rng):
    for number in range(15):
        words = tone_speech.sentence(rng)
        edges = add(f"s{number % 2}/{number}.wav", tone_speech.text_of(words), words=words)
    command = [sys.executable, "-m", "rapidhmm", "align", "corpus", "dict", "out"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Wrote 15 TextGrids" in done.stdout
    assert "training" in done.stderr
    first = speech.read_textgrid("out/s0/14.TextGrid")
    assert list(first) == ["words", "phones"]
    assert_allclose(edges_of(first["words"]), edges, atol=0.03)
    assert main(["train", "corpus", "dict", "new/model", "-q", "-j1"]) == 0
    assert main(["align", "corpus", "dict", "out", "--model", "new/model"]) == 0
    assert speech.read_textgrid("out/s0/14.TextGrid") == first


def test_transcripts_in_every_form(add, tmp_path):
    forms = {
        "a.wav": ("\ufeff\u201cMali,\u201d CHUKE\r\n\r\n\u2014 I\u2019m leku.\r\n", ".txt"),
        "b.1 é.WAV": ("mali\nchuke\ni'm\nleku\n", ".LAB"),
        "x/y/c.flac": ("0 9000 sil\n9000 9001 mali\n1 9001 chuke\n2 9001 i'm\n3 9001 leku", ".lab"),
    }
    edges = {name: add(name, *form, rate=44100) for name, form in forms.items()}
    (tmp_path / "corpus/._a.wav").write_text("left by macOS")
    assert align() == 0
    for name in forms:
        words = speech.read_textgrid((tmp_path / "out" / name).with_suffix(".TextGrid"))["words"]
        assert [word.name for word in words] == ["mali", "chuke", "i'm", "leku"]
        assert_allclose(edges_of(words), edges[name], atol=0.03)


@pytest.mark.parametrize(
    "text",
    [
        "0 46797 Mali chuke, I'm leku.\n",  # TIMIT
        "0 9000 mali chuke\n9000 9500 sil\n9500 18000 i'm leku",
        "0 9000 m -1.5 mali\n1 9000 a -2.0\n2 9000 ch -1.0 chuke\n3 9000 i -1.0 i'm\n"
        "4 9000 l -1.0 leku",  # HVite -m
        "0.1\t{middle}\tmali chuke\r\n{middle}\t{end}\ti'm leku\r\n",  # Audacity
    ],
)
def test_a_transcript_with_times_keeps_all_its_words(add, tmp_path, text):
    edges = add("a.wav", None)
    times = np.ravel(edges)
    text = text.format(middle=times[3] + 0.1, end=times[-1] + 0.2)
    (tmp_path / "corpus/a.TXT").write_bytes(text.encode())
    assert align() == 0
    words = speech.read_textgrid("out/a.TextGrid")["words"]
    assert [word.name for word in words] == ["mali", "chuke", "i'm", "leku"]
    assert_allclose(edges_of(words), edges, atol=0.03)


def test_a_transcript_is_found_whatever_its_case_or_the_form_of_its_accents(add, tmp_path):
    names = {"Story.wav": "story.txt", "caf\u00e9.caf": "cafe\u0301.lab", "b.wav": "b.wav.txt"}
    for sound, transcript in names.items():
        add(sound, None)
        (tmp_path / "corpus" / transcript).write_text("mali chuke i'm leku")
    assert align() == 0
    assert len(table("confidence")) == 3


def test_a_recording_in_a_format_that_cannot_be_read_is_reported(add, tmp_path, capsys):
    add("converted.wav")
    for name in "converted.m4a", "memo.m4a", "memo.txt", "film.mp4":
        (tmp_path / "corpus" / name).write_text("mali")
    assert align() == 1
    (line,) = capsys.readouterr().err.splitlines()[1:]
    assert "memo.m4a: .m4a cannot be read. Convert it" in line


def test_a_transcript_without_a_sound_is_reported(add, tmp_path, capsys, aligner):
    add("ann/a.wav")
    add("bo/gone.wav")
    (tmp_path / "corpus/bo/gone.wav").unlink()
    (tmp_path / "corpus/ann/b.TXT").write_text("mali")
    speech.write_textgrid("corpus/talk.TextGrid", {"Ann": [Label("mali", 0, 10**7)]})
    names = ["ann/b.TXT", "bo/gone.lab", "talk.TextGrid"]
    assert align() == 1
    lines = [line.strip() for line in capsys.readouterr().err.splitlines()[1:]]
    assert lines == [f"{name}: no sound file of its name is beside it." for name in names]
    assert (tmp_path / "out/ann/a.TextGrid").exists()
    with pytest.warns(UserWarning, match="left out 3"):
        assert sorted(copy(aligner).adapt("corpus", n_iter=1).skipped_) == names
    with pytest.raises(ValueError, match="holds no sound files"):
        speech.Corpus("corpus/bo")


def test_other_text_in_a_corpus_is_no_transcript(add, tmp_path, aligner):
    add("a.wav")
    for name in "a.txt", "README.txt", "LICENSE-data.txt":
        (tmp_path / "corpus" / name).write_text("mali")
    speech.write_dictionary("corpus/words.txt", DICTIONARY)
    for _ in range(2):  # the second run finds the first one's results
        assert main(["align", "corpus", "corpus/words.txt", "corpus/out", "--model", "model"]) == 0
    other = copy(aligner).set_params(dictionary=tmp_path / "corpus/words.txt")
    assert not other.align_corpus("corpus", "out").problems


def test_the_transcripts_and_the_dictionary_each_have_their_encoding(add, tmp_path, capsys):
    add("a.wav", "mali chuke i\u2019m lek\u00fa".encode("cp1252"))
    speech.write_dictionary("dict", DICTIONARY | {"lek\u00fa": DICTIONARY["leku"]})
    assert align() == 2
    assert "Pass --encoding" in capsys.readouterr().err
    assert align("--encoding", "cp1252") == 0
    assert not (tmp_path / "out/unknown_words.txt").read_text()
    (tmp_path / "dict").write_text((tmp_path / "dict").read_text("utf-8"), "utf-16")
    assert align("--encoding", "cp1252") == 2
    assert "Pass --dictionary-encoding" in capsys.readouterr().err
    assert align("--encoding", "cp1252", "--dictionary-encoding", "utf-16") == 0


def test_bad_files_are_reported_and_the_rest_are_written(add, tmp_path, capsys):
    causes = {
        "alone.wav": (None, "no .lab, .txt or .TextGrid"),
        "empty.wav": (" \n", "has no words"),
        "latin.wav": ("café".encode("latin-1"), "not utf-8"),
        "long.wav": ("mali " * 99, "too short"),
        "broken.wav": ("mali", "cannot be read as sound"),
        "good.wav": ("mali ulika ulika leku", "good.flac has the same transcript"),
    }
    for name, (text, _) in causes.items():
        add(name, text)
    add("good.flac", None)
    (tmp_path / "corpus/broken.wav").write_text("RIFF")
    assert align() == 1
    printed = capsys.readouterr()
    lines = dict(line.strip().split(": ", 1) for line in printed.err.splitlines()[1:])
    assert lines.keys() == causes.keys()
    assert all(cause in lines[name] for name, (_, cause) in causes.items())
    assert [path.name for path in tmp_path.glob("out/*.TextGrid")] == ["good.TextGrid"]
    assert "ulika (2)" in printed.out
    assert (tmp_path / "out/unknown_words.txt").read_text() == "ulika\t2\n"


def test_the_tables_have_the_worst_first_and_no_formulas(add):
    add("right.wav")
    add("=wrong.wav", "mali chuke i'm kich")
    assert align() == 0
    assert [row["file"] for row in table("confidence")] == ["'=wrong.wav", "right.wav"]
    assert table("confidence_words")[0]["word"] == "kich"
    confidences = [float(row["confidence"]) for row in table("confidence_phones")]
    assert (len(confidences), confidences) == (27, sorted(confidences))


def test_a_textgrid_has_a_tier_for_each_speaker(add, tmp_path, capsys):
    edges = add("talk.wav", None, words=[1, "mali", "leku", 1, "emu", "kami", 1, "ale", "kich", 1])
    spans = [
        (round((a - 0.2) * 1e7), round((b + 0.2) * 1e7)) for a, b in edges.reshape(3, 4)[:, ::3]
    ]
    ann = [
        Label("Mali leku.", *spans[0]),
        Label("ale kich", *spans[2]),
        Label("emu", 10**9, 2 * 10**9),
    ]
    speech.write_textgrid(
        "corpus/talk.TextGrid", {"Ann": ann, "Bo": [Label("emu kami", *spans[1])]}
    )
    assert align() == 1
    assert "talk.wav (Ann at 100.00 s): the sound ends before" in capsys.readouterr().err
    tiers = speech.read_textgrid("out/talk.TextGrid")
    assert list(tiers) == ["Ann - words", "Ann - phones", "Bo - words", "Bo - phones"]
    assert_allclose(edges_of(tiers["Ann - words"]), edges[[0, 1, 4, 5]], atol=0.03)
    assert_allclose(edges_of(tiers["Bo - words"]), edges[2:4], atol=0.03)
    (tmp_path / "out/talk.TextGrid").replace("corpus/talk.TextGrid")
    assert align() == 2
    assert "has a tier of phones" in capsys.readouterr().err


def test_no_input_is_ever_replaced(add, tmp_path, capsys):
    add("a.wav")
    assert align(output="corpus") == 0
    (tmp_path / "corpus/a.TextGrid").write_text("corrected by hand")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert align(output="corpus/../corpus") == 2
    for model in "dict", "corpus/a.wav", "corpus/a.lab":
        assert main(["train", "corpus", "dict", model]) == 2
    assert capsys.readouterr().err.count("is an input, and would be replaced") == 4
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_folder_of_htk_files_is_a_model(add, tmp_path, rng):
    spoken = tone_speech.corpus(rng, 15)
    config = {"TARGETKIND": "MFCC_0_D", "TARGETRATE": 1e5, "WINDOWSIZE": 25e4, "SOURCERATE": 1250}
    words = {word: phones.replace("t-S", "ch") for word, phones in DICTIONARY.items()}
    features = [speech.compute_features(sound, config, RATE) for sound, _ in spoken]
    models = speech.flat_start(["sil", "ch", *"aiuemlk"], features, n_states=1)
    models = speech.train(models, features, [t for _, t in spoken], words, silence="sil", n_iter=9)[
        0
    ]
    (tmp_path / "htk").mkdir()
    speech.write_models("htk/hmmdefs.gz", speech.add_pause(models))
    text = "".join(f"{key} = {value}\n" for key, value in config.items())
    (tmp_path / "htk/config.gz").write_bytes(gzip.compress(text.encode()))
    speech.write_dictionary("dict", words)
    edges = add("a.wav")
    for options in [], ["--adapt"]:
        assert align("--model", "htk", *options) == 0
        assert_allclose(edges_of(speech.read_textgrid("out/a.TextGrid")["words"]), edges, atol=0.04)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("align nowhere dict out", "nowhere is not a folder"),
        ("align corpus nowhere out", "nowhere"),
        ("align corpus dict dict", "is a file, but must be a folder"),
        ("align corpus dict out --model dict", "Cannot load"),
        ("align corpus dict out --model corpus", "must be a folder that has the file"),
        ("align corpus dict out --model tagger", "holds a Tagger"),
        ("align corpus dict out --adapt", "--adapt needs --model"),
        ("align corpus dict out --encoding klingon", "klingon"),
        ("align corpus doubtful out", "--format htk or --format plain"),
        ("train corpus dict corpus", "must be a file"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(add, tmp_path, capsys, arguments, message):
    add("a.wav")
    hmm.text.Tagger().save("tagger")
    (tmp_path / "doubtful").write_text("'n' m")
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
