"""Recordings with their transcripts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rapidhmm.speech.aligner.transcripts import (
    Transcripts,
    Turn,
    may_be_transcript,
    read_transcript,
)
from rapidhmm.speech.front_end import Coded, FrontEnd
from rapidhmm.speech.sound import SUFFIXES, Audio

# What is written beside the TextGrids.
TABLES = {
    "utterance": "confidence.csv",
    "word": "confidence_words.csv",
    "phone": "confidence_phones.csv",
}
UNKNOWN_WORDS_FILE = "unknown_words.txt"

# These are reported if they have a transcript, and not passed over as other files are.
_UNREADABLE = {".aac", ".amr", ".avi", ".m4a", ".mkv", ".mov", ".mp4", ".webm", ".wma", ".wv1"}


class Recording(NamedTuple):
    name: str  # for a file, its path within the corpus
    audio: Audio
    speaker: str
    turns: list[Turn]

    def textgrid_in(self, output: Path) -> Path:
        return (output / self.name).with_suffix(".TextGrid")


class Corpus:
    """Recordings with their transcripts, for an `Aligner` to train on or to align.

    Wherever one is taken, its ``source`` will do instead. Passing the same `Corpus` to several
    calls saves reading the sound again.

    Parameters
    ----------
    source : str, path, or list of (audio, text) or (audio, text, speaker)
        A folder is searched for sound files, each with a transcript of the same name beside it: a
        ``.lab`` or ``.txt`` file of text, or a ``.TextGrid`` with a tier of utterances for each
        speaker. Each subfolder is a speaker. In a list, ``audio`` is a path or an array.
    sample_rate : int, optional
        Of the arrays, in hertz.
    encoding : str, default="utf-8"
        Of the transcripts.

    Attributes
    ----------
    files : list of Path
        The sound files, and whatever has the name of one. No result may replace these.
    skipped : dict
        For each sound file whose transcript is absent or cannot be read, and each transcript that
        has no sound file, the cause.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Iterable[tuple[Any, ...]],
        *,
        sample_rate: int | None = None,
        encoding: str = "utf-8",
    ) -> None:
        self.sample_rate = sample_rate
        self.files: list[Path] = []
        self.skipped: dict[str, str] = {}
        self._without_sound: dict[Path, str] = {}  # transcripts, with their names in skipped
        self._coded: tuple[dict[str, Any], list[Coded | str]] | None = None  # after their config
        if isinstance(source, str | os.PathLike):
            self._recordings = list(self._search(Path(source), encoding))
            if not self._recordings and len(self.skipped) == len(self._without_sound):
                raise ValueError(f"{source} holds no sound files ({', '.join(sorted(SUFFIXES))}).")
        elif isinstance(source, Iterable):
            self._recordings = [self._given(n, item) for n, item in enumerate(source)]
        else:
            raise ValueError(f"the corpus is {source!r:.60}, but must be a folder or a list.")

    def __len__(self) -> int:
        return len(self._recordings)

    def __repr__(self) -> str:
        return f"<Corpus of {len(self)} recordings>"

    def check_output(self, output: str | os.PathLike[str]) -> None:
        """Check that aligning this corpus into a folder would replace none of its ``files``.

        `Aligner.align_corpus` does so too. Call it earlier to learn of a clash before training.

        Parameters
        ----------
        output : str or path
            The folder, which need not exist.

        Raises
        ------
        ValueError
            If a file would be replaced.
        """
        output = Path(output)
        if output.exists() and not output.is_dir():
            raise ValueError(f"the output {output} is a file, but must be a folder.")
        inputs = set(map(_identity, self.files)) - {None}
        targets = [output / name for name in (*TABLES.values(), UNKNOWN_WORDS_FILE)]
        for target in targets + [recording.textgrid_in(output) for recording in self._recordings]:
            if _identity(target) in inputs:
                raise ValueError(
                    f"{target} is an input, and would be replaced. Use another folder."
                )

    def _add_inputs(self, *inputs: object) -> None:
        """Those that are paths, such as dictionary.txt, are no transcripts and must be kept."""
        paths = [Path(path) for path in inputs if isinstance(path, str | os.PathLike)]
        self.files += [path for path in paths if path not in self.files]
        identities = set(map(_identity, paths)) - {None}
        for path, name in self._without_sound.items():
            if _identity(path) in identities:
                self.skipped.pop(name, None)

    def _sample_rate_of(self, recording: Recording) -> int | None:
        return None if isinstance(recording.audio, str | os.PathLike) else self.sample_rate

    def _sample_rates(self, front_end: FrontEnd) -> Iterator[int]:
        for recording in self._recordings:
            with suppress(ValueError, OSError):  # it is reported when it is read
                yield front_end.open(recording.audio, self._sample_rate_of(recording)).rate

    def _given(self, number: int, item: Any) -> Recording:
        if not (
            isinstance(item, tuple | list) and len(item) in (2, 3) and isinstance(item[1], str)
        ):
            raise ValueError(
                f"corpus[{number}] is {item!r:.60}, but must be (audio, text) or (audio, text, "
                "speaker)."
            )
        if isinstance(item[0], str | os.PathLike):
            self.files.append(Path(item[0]))
        return Recording(str(number), item[0], str(item[2]) if item[2:] else "", [Turn(item[1])])

    def _search(self, root: Path, encoding: str) -> Iterator[Recording]:
        if not root.is_dir():
            raise ValueError(f"the corpus {root} is not a folder.")
        for folder, paths in self._walk(root):
            sounds = [path for path in paths if path.suffix.lower() in SUFFIXES]
            stems, transcripts = {sound.stem for sound in sounds}, Transcripts(sounds, paths)
            n_before = len(self.files)
            self.files += [path for path in paths if path.stem in stems]
            for path in paths:
                is_only_form = path.suffix.lower() in _UNREADABLE and path.stem not in stems
                if is_only_form and transcripts.of(path):
                    self.files += transcripts.of(path)
                    cause = f"{path.suffix} cannot be read. Convert it to WAV or FLAC."
                    self.skipped[path.relative_to(root).as_posix()] = cause
            taken: dict[str, str] = {}
            for sound in sounds:
                name, found = sound.relative_to(root).as_posix(), transcripts.of(sound)
                self.files += [path for path in found if path.stem not in stems]
                try:
                    if not found:
                        raise ValueError("no .lab, .txt or .TextGrid of its name is beside it.")
                    if taken.setdefault(sound.stem, name) != name:
                        raise ValueError(f"{taken[sound.stem]} has the same transcript.")
                    speaker = "".join(folder.relative_to(root).parts[:1])
                    yield Recording(name, sound, speaker, read_transcript(found[0], encoding))
                except (ValueError, OSError) as error:
                    self.skipped[name] = str(error)
            claimed = {*self.files[n_before:], folder / UNKNOWN_WORDS_FILE}
            for path in paths:
                if path not in claimed and may_be_transcript(path, encoding):
                    name = self._without_sound[path] = path.relative_to(root).as_posix()
                    self.skipped[name] = "no sound file of its name is beside it."

    def _walk(self, root: Path) -> Iterator[tuple[Path, list[Path]]]:
        """Each folder once, in order, and without what is hidden, such as macOS's ._a.wav."""

        def note(error: OSError) -> None:
            self.skipped[os.path.relpath(error.filename, root)] = str(error)

        seen = set()
        for folder, subfolders, names in os.walk(root, onerror=note, followlinks=True):
            is_new = (real := os.path.realpath(folder)) not in seen
            seen.add(real)
            subfolders[:] = sorted(name for name in subfolders if is_new and name[0] != ".")
            yield Path(folder), [Path(folder, n) for n in sorted(names) if is_new and n[0] != "."]


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for a file under any of its names."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
