"""The class that holds models, a dictionary and a front end together."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Iterable
from copy import copy
from itertools import groupby
from pathlib import Path
from typing import Any, Self, TypeAlias

from rapidhmm.checks import check_count
from rapidhmm.docstrings import shares_docs
from rapidhmm.errors import NotFittedError
from rapidhmm.model.estimator import Estimator
from rapidhmm.speech.aligner import results, saving, training
from rapidhmm.speech.aligner.corpus import Corpus, Recording
from rapidhmm.speech.aligner.fitted import Fitted
from rapidhmm.speech.aligner.recipe import can_be_said
from rapidhmm.speech.aligner.results import AlignedSpeech, CorpusReport
from rapidhmm.speech.aligner.transcripts import Turn
from rapidhmm.speech.aligner.utterances import (
    Spoken,
    Utterance,
    normalise_by_speaker,
    prepared,
    read_corpus,
)
from rapidhmm.speech.aligner.words import Lexicon
from rapidhmm.speech.aligner.workers import Workers, result_or_cause
from rapidhmm.speech.dictionary import Dictionary, check_dictionary
from rapidhmm.speech.front_end import FrontEnd, compute_features
from rapidhmm.speech.htk.configuration import Configuration
from rapidhmm.speech.htk.dictionaries import read_dictionary
from rapidhmm.speech.htk.model_reader import read_models
from rapidhmm.speech.labels import TICKS_PER_SECOND
from rapidhmm.speech.model_set import ModelSet
from rapidhmm.speech.sound import Audio

PathLike: TypeAlias = str | os.PathLike[str]
CorpusLike: TypeAlias = Corpus | PathLike | Iterable[tuple[Any, ...]]

DEFAULT_CONFIG = {
    "TARGETKIND": "MFCC_0_D_A",
    "TARGETRATE": 100_000,
    "WINDOWSIZE": 250_000,
    "NUMCHANS": 26,
}
_MAX_TRAINING_RATE = 16_000


class Aligner(Estimator):
    """A forced aligner: finds when each word and phone of a transcript was said.

    It trains its own models on a corpus with `fit`, or takes HTK's with `from_htk`. It reads sound
    of any length and rate, and transcripts with capitals, punctuation and unknown words. Sound
    files and TextGrids need the ``speech`` extra.

    Parameters
    ----------
    dictionary : str, path, or mapping from word to pronunciations, optional
        A path is read by `read_dictionary`. It may be replaced at any time, to add words.
    config : str, path or dict, optional
        The HCopy configuration that `fit` is to use. By default it is 13 MFCCs with their first and
        second differences, every 10 ms, at 16 kHz or the corpus's lowest rate if that is less.
    n_jobs : int, optional
        The number of threads, or -1 for one per CPU. It changes no result.
    verbose : bool, default=False
        Whether to show progress.

    Attributes
    ----------
    skipped_ : dict
        For each file or utterance that `fit` or `adapt` left out, the cause. It is not saved.

    See Also
    --------
    Corpus : Recordings with their transcripts.
    align : Aligns features with given models, as ``HVite -a`` does.
    align_ctc_text : Aligns text with the output of a neural network.

    Examples
    --------
    Here two tones stand in for two phones.

    >>> import numpy as np
    >>> from rapidhmm import speech
    >>> rng = np.random.default_rng(0)
    >>> def say(*pitches):
    ...     hertz = np.repeat([0, *pitches, 0], 2400)
    ...     return rng.normal(0.3 * np.sin(2 * np.pi * np.cumsum(hertz) / 8000), 0.003)
    >>> spoken = [(say(500, 2000), "Up!"), (say(2000, 500), "Down.")] * 5
    >>> aligner = speech.Aligner({"up": "low high", "down": "high low"})
    >>> aligner = aligner.fit(speech.Corpus(spoken, sample_rate=8000))
    >>> found = aligner.align(say(500, 2000, 0, 2000, 500), "Up, down", sample_rate=8000)
    >>> [(word.name, round(word.seconds[0], 1)) for word in found.words]
    [('up', 0.3), ('down', 1.2)]
    """

    def __init__(
        self,
        dictionary: Dictionary | PathLike | None = None,
        *,
        config: Configuration | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.dictionary, self.config = dictionary, config
        self.n_jobs, self.verbose = n_jobs, verbose
        self._fitted: Fitted | None = None
        self._read: tuple[object, Dictionary] | None = None

    @classmethod
    def from_models(
        cls,
        models: ModelSet,
        config: Configuration,
        dictionary: Dictionary | PathLike,
        **settings: Any,
    ) -> Self:
        """Make an aligner from models that are trained already.

        Parameters
        ----------
        models : ModelSet
            With a model of silence named ``sil``, ``SIL``, ``pau`` or ``sp``.
        config : str, path or dict
            The HCopy configuration that made their features. It must have ``SOURCERATE``.
        dictionary : str, path, or mapping from word to pronunciations
            A path is read by `read_dictionary`.
        **settings : dict
            The constructor's other arguments, such as ``n_jobs``.

        Returns
        -------
        Aligner
            Ready to align.
        """
        aligner = cls(dictionary, **settings)
        aligner._fitted = Fitted(models, config, normalises=False)
        return aligner

    @classmethod
    @shares_docs(from_models)
    def from_htk(cls, folder: PathLike, dictionary: Dictionary | PathLike, **settings: Any) -> Self:
        """Make an aligner from a folder of HTK's files.

        Parameters
        ----------
        folder : str or path
            With ``hmmdefs`` and ``config``, and ``macros`` and ``tiedlist`` if they are needed. Any
            of them may end in ``.gz``.
        dictionary, **settings
            As for `from_models`.

        Returns
        -------
        Aligner
            Ready to align.
        """
        files = {
            name: path
            for name in ("macros", "hmmdefs", "config", "tiedlist")
            for path in (Path(folder, f"{name}.gz"), Path(folder, name))
            if path.is_file()
        }
        for name in {"hmmdefs", "config"} - files.keys():
            raise ValueError(f"{os.fspath(folder)} must be a folder that has the file {name}.")
        definitions = [files[name] for name in ("macros", "hmmdefs") if name in files]
        models = read_models(definitions, model_list=files.get("tiedlist"))
        return cls.from_models(models, files["config"], dictionary, **settings)

    @property
    def models_(self) -> ModelSet:
        """The `ModelSet`, with a model for each phone."""
        return self._checked_fitted().models

    @property
    def config_(self) -> dict[str, Any]:
        """The front end that the models take, as a dict with every key."""
        return dict(self._checked_fitted().front_end.settings)

    @property
    def normalises_(self) -> bool:
        """Whether each speaker's mean is taken off the features. It is for models from `fit`."""
        return self._checked_fitted().normalises

    def fit(self, corpus: CorpusLike, y: None = None) -> Self:
        """Train a model for each phone, from the sound and the transcripts alone.

        Parameters
        ----------
        corpus : Corpus, a folder, or a list of (audio, text)
            What cannot be used is left out, with a warning.
        y : None
            Not used. It is here for scikit-learn.

        Returns
        -------
        self
            The fitted aligner.
        """
        corpus, lexicon = self._as_corpus(corpus), Lexicon(self._dictionary())
        front_end = FrontEnd(DEFAULT_CONFIG if self.config is None else self.config)
        if not front_end.rate:
            rate = min([_MAX_TRAINING_RATE, *corpus._sample_rates(front_end)])
            front_end = FrontEnd(front_end.settings | {"SOURCERATE": TICKS_PER_SECOND / rate})
        spoken, skipped = read_corpus(corpus, front_end, lexicon, True, self._workers)
        for utterance, words in spoken:
            if not can_be_said(words, len(utterance)):
                skipped[utterance.place] = utterance.too_short_for(words)
        spoken = [pair for pair in spoken if pair.utterance.place not in skipped]
        _report(skipped, is_empty=not spoken)
        self._fitted, self.skipped_ = training.trained(spoken, front_end, self._workers), skipped
        return self

    def adapt(self, corpus: CorpusLike, n_iter: int = 3) -> Self:
        """Shift the models' means towards a corpus, so that they suit its voices and microphones.

        Parameters
        ----------
        corpus : Corpus, a folder, or a list of (audio, text)
            The recordings and their transcripts. A few sentences are enough.
        n_iter : int, default=3
            The number of passes.

        Returns
        -------
        self
            The adapted aligner.
        """
        old, n_iter = self._checked_fitted(), check_count("n_iter", n_iter)
        spoken, skipped = self._read_corpus(self._as_corpus(corpus))
        _report(skipped, is_empty=not spoken)
        self._fitted, self.skipped_ = training.adapted(old, spoken, n_iter, self._workers), skipped
        return self

    @shares_docs(compute_features)
    def align(self, audio: Audio, text: str, sample_rate: int | None = None) -> AlignedSpeech:
        """Align one recording, of any length, with its transcript.

        Parameters
        ----------
        audio
            As for `compute_features`.
        text : str
            What is said. Pauses, and speech before, between or after the words, need no mark.
        sample_rate : int, optional
            In hertz. An array needs it.

        Returns
        -------
        AlignedSpeech
            The ``words`` and ``phones``, with their times and confidences.

        Raises
        ------
        ValueError
            If the sound cannot be read, is too short for the words, or is long and has none.
        """
        fitted, words = self._checked_fitted(), self._lexicon().words(text)
        if not words:
            raise ValueError("text has no words.")
        coded = prepared(fitted.front_end.code(audio, sample_rate))
        utterance = Utterance.of(Recording("", audio, "", []), Turn(text), coded)
        if fitted.normalises:
            normalise_by_speaker([utterance])
        found = fitted.align(utterance, words)
        if found.missing_words:
            warnings.warn(_not_found(found), stacklevel=2)
        return found

    def align_corpus(self, corpus: CorpusLike, output: PathLike) -> CorpusReport:
        """Align every recording of a corpus, and write a TextGrid for each.

        What cannot be read or aligned is reported, and the rest is written. No file of the corpus
        is ever replaced.

        Parameters
        ----------
        corpus : Corpus, a folder, or a list of (audio, text)
            The recordings and their transcripts.
        output : str or path
            A folder, which is made if need be. It gets the TextGrids under their paths in the
            corpus, or under their numbers in a list; the tables ``confidence.csv``,
            ``confidence_words.csv`` and ``confidence_phones.csv``; and ``unknown_words.txt``.

        Returns
        -------
        CorpusReport
            The files ``written``, the ``problems`` and the ``unknown_words``.
        """
        fitted, corpus, output = self._checked_fitted(), self._as_corpus(corpus), Path(output)
        corpus.check_output(output)
        spoken, problems = self._read_corpus(corpus)
        output.mkdir(parents=True, exist_ok=True)

        def align(pair: Spoken) -> tuple[Utterance, AlignedSpeech | str]:
            return pair.utterance, result_or_cause(fitted.align, *pair)

        written, aligned = [], []
        outcomes = self._workers.map("aligning", align, spoken)
        for name, of_recording in groupby(outcomes, lambda outcome: outcome[0].recording.name):
            own = []
            for utterance, found in of_recording:
                if isinstance(found, str) or found.missing_words:
                    problems[utterance.place] = (
                        found if isinstance(found, str) else _not_found(found)
                    )
                if not isinstance(found, str):
                    own.append((utterance, found))
            if own:
                path = result_or_cause(results.write_recording, output, own)
                if isinstance(path, str):
                    problems[name] = path
                else:
                    written.append(path)
            aligned += own
        results.write_tables(output, aligned)
        results.write_unknown_words(output, unknown := self.unknown_words(corpus))
        return CorpusReport(written, dict(sorted(problems.items())), unknown)

    def unknown_words(self, corpus: CorpusLike) -> Counter[str]:
        """Count the words of a corpus that would get the filler. No sound is read.

        Parameters
        ----------
        corpus : Corpus, a folder, or a list of (audio, text)
            The recordings and their transcripts.

        Returns
        -------
        collections.Counter
            Of the words that the dictionary lacks, or that need a phone which has no model.
        """
        lexicon = self._lexicon() if self._fitted else Lexicon(self._dictionary())
        texts = (turn.text for each in self._as_corpus(corpus)._recordings for turn in each.turns)
        return Counter(word.name for word in lexicon.words("\n".join(texts)) if not word.ways)

    def save(self, path: PathLike) -> None:
        """Write the models, the front end and the dictionary as one file, for `rapidhmm.load`.

        Parameters
        ----------
        path : str or path
            If writing fails, what was there stays whole.
        """
        # The file must not depend on other files, so their content goes into its state.
        plain = copy(self)
        plain.dictionary, plain._read = None, (None, self._dictionary())
        plain.config = None if self.config is None else FrontEnd(self.config).settings
        Estimator.save(plain, path)

    def _saved_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"dictionary": saving.dictionary_as_data(self._dictionary())}
        if fitted := self._fitted:
            models = saving.models_as_data(fitted.models)
            state |= {"models": models, "config": self.config_, "normalises": fitted.normalises}
        return state

    def _restore_state(self, state: dict[str, Any]) -> None:
        self.dictionary = saving.dictionary_from_data(state["dictionary"])
        if state.keys() != {"dictionary"}:
            if state.keys() != {"dictionary", "models", "config", "normalises"}:
                raise ValueError(f"the state has the wrong fields: {', '.join(state)}")
            if not (isinstance(state["config"], dict) and isinstance(state["normalises"], bool)):
                raise ValueError("config must be a dict, and normalises a boolean")
            models = saving.models_from_data(state["models"])
            self._fitted = Fitted(models, state["config"], state["normalises"])

    def __repr__(self) -> str:
        about = repr(self._fitted.models) if self._fitted else "no models"
        return f"<Aligner with {about.strip('<>')}>"

    def _checked_fitted(self) -> Fitted:
        if self._fitted is None:
            raise NotFittedError("This Aligner has no models. Call fit, or use Aligner.from_htk.")
        return self._fitted

    def _dictionary(self) -> Dictionary:
        if self._read is None or self._read[0] is not self.dictionary:
            given = self.dictionary
            found = read_dictionary(given) if isinstance(given, str | os.PathLike) else given
            self._read = given, check_dictionary(found)
        return self._read[1]

    @property
    def _workers(self) -> Workers:
        return Workers(self.n_jobs, self.verbose)

    def _read_corpus(self, corpus: Corpus) -> tuple[list[Spoken], dict[str, str]]:
        fitted = self._checked_fitted()
        return read_corpus(
            corpus, fitted.front_end, self._lexicon(), fitted.normalises, self._workers
        )

    def _lexicon(self) -> Lexicon:
        return self._checked_fitted().lexicon(self._dictionary())

    def _as_corpus(self, given: CorpusLike) -> Corpus:
        corpus = given if isinstance(given, Corpus) else Corpus(given)
        corpus._add_inputs(self.dictionary, self.config)
        return corpus


def _report(skipped: dict[str, str], is_empty: bool) -> None:
    causes = "".join(f"\n  {name}: {cause}" for name, cause in list(skipped.items())[:20])
    if is_empty:
        raise ValueError(f"the corpus has nothing to learn from.{causes}")
    if skipped:
        warnings.warn(f"left out {len(skipped)} of the corpus's items:{causes}", stacklevel=3)


def _not_found(found: AlignedSpeech) -> str:
    words = found.missing_words
    return f'{len(words)} words were not found in the sound, from "{" ".join(words[:8])}" on.'
