"""A recording's transcript: which file it is, and who says what in it."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rapidhmm.speech.htk.lines import read_text
from rapidhmm.speech.htk.transcriptions import read_labels
from rapidhmm.speech.labels import TICKS_PER_SECOND
from rapidhmm.speech.spelling import plain
from rapidhmm.speech.textgrid import read_intervals

_SUFFIXES = (".lab", ".txt", ".textgrid")  # the first that a sound has is used
# Text that often lies in a corpus, and that nobody said.
_ABOUT_THE_CORPUS = re.compile(
    r"(read_?me|licen[cs]e|copying|copyright|changelog|citation)([-_. ].*)?", re.IGNORECASE
)
_PAUSES = ("sil", "sp", "pau")
# Two whole times and a text, as in HTK's labels and TIMIT's sentences.
_TIMED = re.compile(r"\d+\s+\d{4,}\s+(.+)")
_NAME_AND_SCORE = re.compile(r"\S+(\s+[-+]?\d+\.\d+(\s.*)?)?")
_AUDACITY_LABEL = re.compile(r"(\d+[.,]\d+)\s+(\d+[.,]\d+)(?:\s+(.+))?")


class Turn(NamedTuple):
    """What one speaker says in a recording, or in a stretch of it. Times count 100 ns."""

    text: str
    tier: str = ""
    start: int = 0
    end: int | None = None


class Transcripts:
    """Those of one folder, by the names of their sound files."""

    def __init__(self, sounds: Iterable[Path], others: Iterable[Path]) -> None:
        stems = {sound.stem for sound in sounds}
        self._exact: dict[tuple[str, str], Path] = {}
        self._loose: dict[tuple[str, str], Path] = {}
        for path in others:
            self._exact[path.stem, path.suffix.lower()] = path
            if path.stem not in stems:  # a.txt is for a.wav, and then not for A.wav too
                self._loose[plain(path.stem), path.suffix.lower()] = path

    def of(self, sound: Path) -> list[Path]:
        """The best first. For a.wav they may be a.txt, A.txt, or a.wav.txt as recognisers write."""
        names = (
            (self._exact, sound.stem),
            (self._loose, plain(sound.stem)),
            (self._loose, plain(sound.name)),
        )
        found = (index.get((name, suffix)) for index, name in names for suffix in _SUFFIXES)
        return list(filter(None, found))


def may_be_transcript(path: Path, encoding: str) -> bool:
    """Whether a file that no sound claims is one, rather than a README or an alignment."""
    if path.suffix.lower() not in _SUFFIXES or _ABOUT_THE_CORPUS.fullmatch(path.stem):
        return False
    with suppress(ValueError, OSError):
        return path.suffix.lower() != ".textgrid" or not _has_phones(read_intervals(path, encoding))
    return True


def read_transcript(path: str | os.PathLike[str], encoding: str = "utf-8") -> list[Turn]:
    if os.fspath(path).lower().endswith(".textgrid"):
        return _turns_of_textgrid(path, encoding)
    text = read_text(path, encoding)
    lines = [line for line in map(str.strip, text.split("\n")) if line]
    if rows := _matching_all(_AUDACITY_LABEL, lines):
        turns = [Turn(row[3], "", _ticks(row[1]), _ticks(row[2])) for row in rows if row[3]]
        return sorted(turns, key=lambda turn: turn.start)
    if not (rows := _matching_all(_TIMED, lines)):
        return [Turn(text)]
    if not _matching_all(_NAME_AND_SCORE, [row[1] for row in rows]):
        return [Turn(" ".join(row[1] for row in rows if row[1] not in _PAUSES))]
    labels = read_labels(path, format="htk", encoding=encoding)
    assert isinstance(labels, list)
    # In an alignment of phones, the words are the highest level.
    names = [label.higher[-1][0] for label in labels if label.higher]
    names = names or [label.name for label in labels]
    return [Turn(" ".join(name for name in names if name not in _PAUSES))]


def _matching_all(pattern: re.Pattern[str], lines: list[str]) -> list[re.Match[str]]:
    """Empty unless every line matches."""
    found = list(filter(None, map(pattern.fullmatch, lines)))
    return found if len(found) == len(lines) else []


def _ticks(seconds: str) -> int:
    return round(float(seconds.replace(",", ".")) * TICKS_PER_SECOND)


def _has_phones(tiers: Iterable[str]) -> bool:
    kinds = (name.lower().rpartition(" ")[2].rstrip("s") for name in tiers)
    return any(kind in ("phone", "phoneme") for kind in kinds)


def _turns_of_textgrid(path: str | os.PathLike[str], encoding: str) -> list[Turn]:
    tiers = read_intervals(path, encoding)
    if _has_phones(tiers):
        raise ValueError(
            f"{path} has a tier of phones, but a transcript has only a tier of utterances for "
            "each speaker."
        )
    turns = [
        Turn(label.name, name, label.start or 0, label.end)
        for name, labels in tiers.items()
        for label in labels
        if name.lower() != "notes"
    ]
    if not turns:
        raise ValueError(f"{path} has no interval with any text.")
    return turns
