"""Dictionaries as HTK, CMUdict, Kaldi and the aligners have them."""

import numpy as np
import pytest
from htk_samples import DICTIONARY, MODELS

from rapidhmm import speech
from rapidhmm.speech import Pronunciation


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "dict").write_bytes(text.encode())
        return speech.read_dictionary(tmp_path / "dict", **options)

    return read


def test_a_dictionary_has_outputs_probabilities_and_alternatives(read):
    assert read(";;; a note\n" + DICTIONARY + 'GONNA "[going to]" g ah\n!EXIT []') == {
        "THE": [Pronunciation(("dh", "ax"), "the", 0.75), Pronunciation(("dh", "iy"))],
        "CAFÉ": [Pronunciation(("k", "ae", "f", "ey"))],
        "SENT-END": [Pronunciation(("sil",), "")],
        "GONNA": [Pronunciation(("g", "ah"), "going to")],
        "!EXIT": [Pronunciation((), "")],
    }


@pytest.mark.parametrize(
    ("text", "format", "entries"),
    [
        # CMUdict
        ("A  a\nA(1)  b\nB(2)  c", None, {"A": ["a", "b"], "B": ["c"]}),
        ("A  a\nA(1)  b", "htk", {"A": ["a"], "A(1)": ["b"]}),
        ("A [A] a\nA(2) [A] b", None, {"A": ["a"], "A(2)": ["b"]}),
        ("x a b # o'neil's \"town\"\n# the end", None, {"x": ["a b"]}),
        (
            "\"QUOTE  k\n'N'  n\n#SIGN  s\n;COLON  c\n(PAREN  p",
            None,
            {'"QUOTE': ["k"], "'N'": ["n"], "#SIGN": ["s"], ";COLON": ["c"], "(PAREN": ["p"]},
        ),
        # A phone named #
        ("SIL #\nx a #\n# a", None, {"SIL": ["#"], "x": ["a #"], "#": ["a"]}),
        ("x a # a", "htk", {"x": ["a # a"]}),
        ("x a # a", "plain", {"x": ["a"]}),
        # X-SAMPA
        (
            'red r\\ E d\nah "a r\\\nt t\' "o',
            None,
            {"red": ["r\\ E d"], "ah": ['"a r\\'], "t": ["t' \"o"]},
        ),
        ("oeuf 9 f\ny 1 t\nat a t", None, {"oeuf": ["9 f"], "y": ["1 t"], "at": ["a t"]}),
        ("red r\\` E", "plain", {"red": ["r\\` E"]}),
        ("y 1 t\nat a t", "plain", {"y": ["1 t"], "at": ["a t"]}),
        ("y 1 t\nat a t", "htk", {"y": ["t"], "at": ["a t"]}),
        # HTK's escapes
        ("\\'EM m\ncaf\\303\\251 k\n'x y' z", None, {"'EM": ["m"], "café": ["k"], "x y": ["z"]}),
        # Words with spaces
        ("New York\tn u\nto\tt u", None, {"New York": ["n u"], "to": ["t u"]}),
        ("Le\xa0Port l p", None, {"Le\xa0Port": ["l p"]}),
        ("[noise] [n]", "plain", {"[noise]": ["[n]"]}),
    ],
)
def test_the_file_or_the_format_decides_what_a_line_means(read, text, format, entries):
    found = read(text, format=format)
    assert {word: [" ".join(way.phones) for way in found[word]] for word in found} == entries


@pytest.mark.parametrize(
    ("text", "probabilities"),
    [
        ("x\t0.99\t0.12\t1.05\t0.97\t9 b\ny\t9 b", [0.99, 1]),
        ("x\t1\t0.0\t1.0\t1.0\t9 b\ny\t0.5\t9 b", [1, 0.5]),
        ("x 1 0.2 1 1 9 b\ny 0.5 0 2 1 9 b", [1, 0.5]),
        ("x 1 9 b\ny 1 9 b", [1, 1]),
    ],
)
def test_columns_of_numbers_are_not_phones(read, text, probabilities):
    assert list(read(text).values()) == [[(("9", "b"), None, p)] for p in probabilities]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("to t u\n'n' n", "line 2: its quotes .* format='htk' or format='plain'"),
        ("A [a] r\\ a", "line 1: its quotes .* format="),
        ("y 1 t\nat a t", "line 1: its 1 may be a probability.* format="),
        ("x a # a", "line 1: its # may be a phone.* format="),
        ("cat,k a t\nat,a t", "line 1: ',' follows the word"),
        ("cat k\xa0a t", "line 1: a no-break"),
        ("at a t\nta\xa0t a", "line 2: a no-break"),
        ("at a [t]", "line 1: an output"),
        ("at\tNaN\t0.1\t1.0\t1.0\ta t", "line 1: the number 0.1 is among the phones"),
        ("at 25 a t", "line 1: the probability is 25"),
    ],
)
def test_a_line_that_could_mean_two_things_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_word_without_phones_takes_no_time(read, tmp_path, rng):
    (tmp_path / "models").write_text(MODELS)
    models, X = speech.read_models(tmp_path / "models"), rng.normal(size=(20, 2))
    words = read("A a\nB b\n!ENTER []\n!EXIT []\nGAP []\nGAP [] a")
    plain = speech.align(models, X, "A B", words)
    assert speech.align(models, X, "!ENTER A B !EXIT", words)[:3] == plain[:3]
    best = max(speech.align(models, X, text, words)[0] for text in ("B B", "B A B"))
    assert speech.align(models, X, "B GAP B", words).log_probability == pytest.approx(best)
    del words["GAP"]
    bigram = {("!ENTER", "A"): 0.0, ("A", "B"): 0.0, ("B", "!EXIT"): 0.0}
    assert speech.WordLoop(models, words, bigram=bigram).recognize(X).words == plain.words
    assert np.isfinite(speech.WordLoop(models, words).recognize(X).log_probability)


TABLES = [
    "the\tð ə\nNew York\tn u\nat\tæ t\n",
    "the\t0.99\tð ə\nNew York\t0.5\tn u\nat\t1.0\tæ t\n",
    "the\t0.99\t0.1\t1.2\t0.9\tð ə\nNew York\t0.5\t0.2\t1.0\t1.0\tn u\nat\t1.0\t0.2\t1\t1\tæ t\n",
]


@pytest.mark.parametrize("format", [None, "plain"])
@pytest.mark.parametrize(
    ("top", "table"),
    [
        ("word\tpronunciation\n", TABLES[0]),
        ("\ufeffMy words\t\r\n\t\r\nOrthography \tIPA transcription\r\n", TABLES[0]),
        ("Word\tProbability\tPhones\n", TABLES[1]),
        ("WORD\tprob\tsilence after\tsilence before\tother before\tPHONEMES\n", TABLES[2]),
        ("word pronunciation\n", "cat k a t\nat a t\n"),
    ],
)
def test_a_spreadsheets_headings_are_no_word(read, top, table, format):
    assert read(top + table, format=format) == read(table)


@pytest.mark.parametrize("table", TABLES)
def test_a_spreadsheet_may_quote_its_cells(read, table):
    rows = [line.split("\t") for line in table.splitlines()]
    assert read("\n".join('"' + '"\t"'.join(row) + '"' for row in rows)) == read(table)
    texts = ["\t".join([f'"{row[0]}"', *row[1:-1], f'"{row[-1]}"']) for row in rows]
    assert read("\n".join(texts)) == read(table)


@pytest.mark.parametrize(
    ("cells", "probability"),
    [
        ("\t\t\t", 1),
        ("", 1),
        ("0.5\t\t1\t1", 0.5),
        ("0.5\t\t\t", 0.5),
        ("1\t0.2\t1\t1", 1),
        ("\t0.5\t0.2\t1\t1", 0.5),
    ],
)
def test_an_empty_cell_shifts_no_other(read, cells, probability):
    found = read(f"{TABLES[2]}new\t\t\t\t\tn u\ny\t{cells}\t1 f\t\n")
    assert found["y"] == [(("1", "f"), None, probability)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLES[2] + "x\t\t0.1\t1.0\t1.0\ta b", "line 4: the cell for the probability is empty"),
        (TABLES[2] + "x\t\t0.1\t\t\ta b", "line 4: the cell for the probability is empty"),
        ("x\t\t0.1\t1\t1\ta b", "line 1: the cell for the probability is empty"),
        (TABLES[1] + "the\t\tð i", "line 4: the cell for the probability is empty, but line 1"),
        (TABLES[2] + "x\t1\t0.1\t1\t1\t", "line 4: the word has no phones"),
        (TABLES[1] + "x\t#DIV/0!\ta b", "line 4: column 2 holds '#DIV/0!'"),
        (TABLES[1] + "x\t0.5\ta b\trare", "line 4: column 3 holds 'a b'"),
        (TABLES[1] + "x\t0\ta b", "line 4: the probability is 0"),
        (TABLES[1] + "\t0.5\ta b", "line 4: the cell for the word is empty"),
        (TABLES[0] + "\ta b", "line 4: the cell for the word is empty"),
        ("Wort\tAussprache\n" + TABLES[0], "line 1: .* looks like a title"),
        ("My words\t\t\n" + TABLES[1], "line 1: 'My words' looks like a title"),
        ("phones\tword\na t\tat", "line 1: the columns are 'phones', 'word', but"),
        ("word\tphones\tnotes\nat\ta t\trare", "line 1: the columns are"),
        ("word\tclass\tphones\nat\tADP\ta t", "line 2: column 2 holds 'ADP'"),
        ("word\tphones\n", "no words"),
    ],
)
def test_a_damaged_table_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "word\tw er d\nphone\tf ow n\nat\ta t",
        "seven\tSEVEN\neight\tEIGHT\nthree\tTHREE",
        "<unk>\tgarbage\nat\ta t\nto\tt u",
        "SIL\tsilence\nat\ta t\nto\tt u",
        "at\t\t0.5\ta t\nalready\t0.5\tr e d\nA\t[a]\t0.5\ta",
        "\tat\ta t\n\tto\tt u",
        "oeuf\t0.5\t9\tf\nat\t0.5\ta\tt",
    ],
)
def test_tabs_that_only_line_fields_up_are_spaces(read, text):
    assert read(text) == read(text.replace("\t", " "))
