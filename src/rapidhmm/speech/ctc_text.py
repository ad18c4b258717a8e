"""Ordinary text against the frame scores of a network that was trained with the CTC loss."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rapidhmm._types import AnyArray, ArrayLike
from rapidhmm.checks import check_count, check_number
from rapidhmm.errors import ImpossibleSequenceError
from rapidhmm.speech.ctc_anchors import best_path
from rapidhmm.speech.labels import TICKS_PER_SECOND, Label
from rapidhmm.speech.spelling import is_spoken, plain, split_text, trimmed

_BLANKS = ("<pad>", "[pad]", "<blank>", "<blk>", "<b>", "<s>", "<eps>", "\u03b5", "_", "-", "")
_SEPARATORS = ("|", " ", "<space>", "\u2581")
_WORD_START = "\u2581"  # SentencePiece's mark
_SPECIAL = re.compile(r"<.+>|\[.+\]")

# The columns that the search reads before those of the tokens. The second and third are wildcards
# for speech that the text leaves out, which take a pause for nothing, and the rest for a penalty in
# nats. That is higher between words, or a short word would drift to wherever else it is said.
# The last two, in turn, stand for any letter.
_BLANK, _OUTSIDE, _BETWEEN, *_ANY_LETTER = range(5)
_N_OWN_COLUMNS = 5
_PENALTIES = {_OUTSIDE: 2.0, _BETWEEN: 2.5}
_LETTER_PENALTY = 1.0
_LETTERS_PER_SIGN = 4  # such as a digit
_CELLS_AT_ONCE = 2**20


class CTCAlignment(NamedTuple):
    """The words of a transcript in a network's frames.

    A confidence is the path's log-probability less that of each frame's best symbol, per frame
    that is not blank in both. It is 0 if the network heard just that, and falls as it disagrees.

    Attributes
    ----------
    words : list of Label
        As the text spells them, without punctuation. ``score`` is the confidence.
    characters : list of Label
        The vocabulary's tokens, and any characters that it lacks.
    confidence : float
        Of all the words together.
    """

    words: list[Label]
    characters: list[Label]
    confidence: float


def align_ctc_text(
    log_probs: ArrayLike,
    text: str,
    vocabulary: Iterable[str] | Mapping[str, int],
    frame_period: float,
    *,
    blank: int | None = None,
) -> CTCAlignment:
    """Find when each word of a text is said, from the scores of a CTC network such as wav2vec 2.0.

    The text may have capitals and punctuation. A wildcard takes the characters that the vocabulary
    lacks, such as digits, and any speech that the text leaves out.

    Parameters
    ----------
    log_probs : array-like of shape (frames, columns)
        The network's logits or log-probabilities for one recording.
    text : str
        ``*`` may mark speech that is left out. At the two ends it needs no mark, nor between words
        if the vocabulary has a token for the space.
    vocabulary : list of str, or mapping from token to column
        Characters or pieces of words. A word is spelt with the longest pieces first.
    frame_period : float
        The time from one frame to the next, in seconds: 0.02 for wav2vec 2.0.
    blank : int, optional
        The blank's column. By default it is the commonest of those that could be: any with a name
        such as ``<pad>`` or ``<blank>``, and the first and the last unless they are letters.

    Returns
    -------
    CTCAlignment
        The ``words`` and ``characters``, with their times and confidences.

    Raises
    ------
    ImpossibleSequenceError
        If there are too few frames for the text.

    Examples
    --------
    >>> import numpy as np
    >>> from rapidhmm import speech
    >>> vocabulary = ["<pad>", "|", "H", "I", "O"]
    >>> heard = [0, 4, 2, 1, 0, 2, 3, 3, 0, 0]  # "OH HI"
    >>> found = speech.align_ctc_text(9.0 * np.eye(5)[heard], "Hi!", vocabulary, 0.02)
    >>> [(word.name, *word.seconds, word.score) for word in found.words]
    [('Hi', 0.1, 0.16, 0.0)]
    """
    rows, period = _as_rows(log_probs), _as_ticks(frame_period)
    columns = _as_columns(vocabulary, rows.shape[1])
    if blank is None:
        blank = _likeliest_blank(rows, columns)
    speller = _Speller(columns, check_count("blank", blank, 0, rows.shape[1] - 1))
    words, tokens = speller.spell(text)

    used = list(dict.fromkeys(token.column for token in tokens if token.column >= 0))
    scores = _relative_scores(rows, blank, used, speller.separator)
    places = {column: place for place, column in enumerate(used, _N_OWN_COLUMNS)}
    spelt = np.array([places.get(token.column, -token.column) for token in tokens])
    try:
        path = best_path(scores, spelt, _N_OWN_COLUMNS)
    except ImpossibleSequenceError:
        cause = (
            f"log_probs has too few frames ({len(rows)}) for the text, or rules it out with -inf"
        )
        raise ImpossibleSequenceError(0, len(rows) - 1, cause) from None
    return _labelled(words, tokens, scores, path, period)


class _Token(NamedTuple):
    column: int  # or minus a wildcard's
    name: str = ""
    word: int = -1


class _Speller:
    def __init__(self, columns: dict[str, int], blank: int) -> None:
        self.columns = {
            t: c for t, c in columns.items() if c != blank and not _SPECIAL.fullmatch(t)
        }
        separators = (columns.get(name, blank) for name in _SEPARATORS)
        self.has_word_starts = any(t.startswith(_WORD_START) and len(t) > 1 for t in self.columns)
        self.separator = (
            None if self.has_word_starts else next((c for c in separators if c != blank), None)
        )
        self.longest = max(map(len, self.columns), default=1)

    def spell(self, text: str) -> tuple[list[str], list[_Token]]:
        words, tokens = list[str](), [_Token(-_OUTSIDE)]
        for typed in split_text(text):
            word = trimmed(typed)[-1]
            if typed == "*" or word[:1] in ("[", "<", "{"):
                tokens += [_Token(-_OUTSIDE)] * (tokens[-1].word >= 0)
            elif word:
                if self.separator is not None and tokens[-1].word >= 0:
                    tokens.append(_Token(-_BETWEEN))
                tokens += (token._replace(word=len(words)) for token in self._spell_word(word))
                words.append(word)
        if not any(token.column >= 0 for token in tokens):
            raise ValueError(f"text is {text!r:.60}, of which the vocabulary can spell nothing.")
        return words, [*tokens[: len(tokens) - (tokens[-1].word < 0)], _Token(-_OUTSIDE)]

    def _spell_word(self, word: str) -> list[_Token]:
        rest, tokens = _WORD_START * self.has_word_starts + plain(word, keep_case=True), []
        while rest:
            sizes = range(min(self.longest, len(rest)), 0, -1)
            matches = ((n, s) for n in sizes for s in _spellings(rest[:n]) if s in self.columns)
            size, name = next(matches, (1, None))
            if name is not None:
                tokens.append(_Token(self.columns[name], name))
            elif (simpler := _simpler(rest[0])) and all(map(self._knows, simpler)):
                rest = rest[0] + simpler + rest[1:]
            elif is_spoken(rest[0]) and rest[0] != _WORD_START:
                count = 1 if rest[0].isalpha() or self.has_word_starts else _LETTERS_PER_SIGN
                for name in [rest[0], *[""] * (count - 1)]:
                    tokens.append(_Token(-_ANY_LETTER[len(tokens) % 2], name))
            elif rest[0] in "-/" and self.separator is not None and tokens:
                tokens.append(_Token(-_BETWEEN))
            rest = rest[size:]
        return tokens

    def _knows(self, character: str) -> bool:
        return any(spelling in self.columns for spelling in _spellings(character))


def _spellings(text: str) -> tuple[str, ...]:
    return text, text.lower(), text.upper()


def _simpler(character: str) -> str:
    """Without its accents, or as two letters, if that is another string."""
    parts = unicodedata.normalize("NFD", character.casefold())
    simpler = "".join(part for part in parts if not unicodedata.combining(part))
    return "" if simpler == character.lower() else simpler


def _as_rows(log_probs: Any) -> AnyArray:
    rows = np.asarray(
        log_probs.detach().cpu().float() if hasattr(log_probs, "detach") else log_probs
    )
    rows = rows[0] if rows.ndim == 3 and len(rows) == 1 else rows  # a batch of one
    if rows.ndim != 2 or rows.dtype.kind not in "fiu" or len(rows) < 1 or rows.shape[1] < 2:
        raise ValueError(
            f"log_probs has shape {rows.shape}, but must be numbers, frames by columns."
        )
    first = rows[:100].astype(np.float64)
    if (first >= 0).all() and np.allclose(first.sum(axis=1), 1, atol=0.01):
        raise ValueError("log_probs holds probabilities, but must hold their logarithms.")
    return rows


def _as_ticks(frame_period: float) -> float:
    period = check_number("frame_period", frame_period)
    if 0 < period <= 1:
        return period * TICKS_PER_SECOND
    if 10_000 <= period <= TICKS_PER_SECOND:  # as `Features.period` has it
        return period
    raise ValueError(f"frame_period is {frame_period}, but must be in seconds, such as 0.02.")


def _as_columns(vocabulary: Any, n_columns: int) -> dict[str, int]:
    if not isinstance(vocabulary, Iterable):
        raise ValueError(f"vocabulary is {vocabulary!r:.60}, but must be a list or a mapping.")
    pairs = list(
        vocabulary.items()
        if isinstance(vocabulary, Mapping)
        else ((t, n) for n, t in enumerate(vocabulary))
    )
    if not all(isinstance(token, str) for token, _ in pairs):
        raise ValueError("vocabulary must be a list of strings, or map strings to columns.")
    if not isinstance(vocabulary, Mapping) and n_columns - len(pairs) not in (0, 1):
        raise ValueError(
            f"vocabulary has {len(pairs)} tokens, but log_probs has {n_columns} columns."
        )
    # A tokenizer may add special tokens that the network has no column for.
    pairs = [pair for pair in pairs if not _SPECIAL.fullmatch(pair[0]) or pair[1] < n_columns]
    return {str(t): check_count(f"vocabulary[{t!r}]", c, 0, n_columns - 1) for t, c in pairs}


def _likeliest_blank(rows: AnyArray, columns: dict[str, int]) -> int:
    named = {column for token, column in columns.items() if token.lower() in _BLANKS}
    ends = {0, rows.shape[1] - 1}
    # A letter or the space must not displace a likelier blank, however common it is.
    text = {c for t, c in columns.items() if t in _SEPARATORS or (len(t) == 1 and t.isalnum())}
    candidates = sorted((named | (ends - set(columns.values())) or {0}) | (ends - text))
    own = rows[:, candidates]
    return candidates[int((own == own.max(axis=1, keepdims=True)).sum(axis=0).argmax())]


def _relative_scores(
    rows: AnyArray, blank: int, used: list[int], separator: int | None
) -> AnyArray:
    """Each frame's scores less its best, with a frame at each end for the outer wildcards."""
    scores = np.full((len(rows) + 2, _N_OWN_COLUMNS + len(used)), -np.inf, np.float32)
    scores[[0, -1], _OUTSIDE] = 0
    step = max(_CELLS_AT_ONCE // rows.shape[1], 1)
    for start in range(0, len(rows), step):
        block = rows[start : start + step].astype(np.float32)
        best = block.max(axis=1, keepdims=True)
        for frame in np.flatnonzero(~np.isfinite(best))[:1]:
            raise ValueError(f"log_probs[{start + frame}] has NaN or +inf, or only -inf.")
        block -= best
        own = scores[start + 1 : start + 1 + len(block)]
        own[:, _BLANK], own[:, _N_OWN_COLUMNS:] = block[:, blank], block[:, used]
        quiet = own[:, _BLANK] if separator is None else block[:, [blank, separator]].max(axis=1)
        for wildcard, penalty in _PENALTIES.items():
            own[:, wildcard] = np.maximum(quiet, -penalty)
        block[:, [blank] if separator is None else [blank, separator]] = -_PENALTIES[_OUTSIDE]
        own[:, _ANY_LETTER] = block.max(axis=1, keepdims=True) - _LETTER_PENALTY
    return scores


def _labelled(
    words: list[str], tokens: list[_Token], scores: AnyArray, path: AnyArray, period: float
) -> CTCAlignment:
    # Each run of a column other than the blank is the next token. Frames count the added first one.
    is_token, changes = path != _BLANK, np.diff(path) != 0
    starts = np.flatnonzero(is_token & np.append(True, changes))
    stops = np.flatnonzero(is_token & np.append(changes, True)) + 1
    along = scores[np.arange(len(path)), path].astype(np.float64)
    is_heard = (path > _BETWEEN) | (along < 0)
    sums, counts = (np.cumsum(np.append(0, x)).tolist() for x in (along, is_heard))

    def label(name: str, start: int, stop: int) -> Label:
        confidence = (sums[stop] - sums[start]) / max(counts[stop] - counts[start], 1)
        return Label(name, round((start - 1) * period), round((stop - 1) * period), confidence)

    # Each character has one token or, if the vocabulary lacks it, a few that are any letter.
    runs: list[tuple[_Token, list[tuple[int, int]]]] = []
    for token, start, stop in zip(tokens, starts.tolist(), stops.tolist(), strict=True):
        if token.name:
            runs.append((token, []))
        if token.name or -token.column in _ANY_LETTER:
            runs[-1][1].append((start, stop))
    spans, characters = dict[int, list[int]](), []
    for token, own in runs:
        if len(own) > 1:  # some may be spare, and lie in a pause
            own = [run for run in own if along[run[0]] >= -_PENALTIES[_OUTSIDE]] or own
        characters.append(label(token.name, own[0][0], own[-1][1]))
        spans.setdefault(token.word, [own[0][0], 0])[1] = own[-1][1]
    total = sum(sums[stop] - sums[start] for start, stop in spans.values())
    count = sum(counts[stop] - counts[start] for start, stop in spans.values())
    return CTCAlignment(
        [label(words[n], *spans[n]) for n in spans],
        characters,
        total / count,
    )
