"""Features from sound, as HCopy codes them (Young et al., The HTK Book 3.4, chapter 5)."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rapidhmm._types import AnyArray, BoolArray, FloatArray
from rapidhmm.checks import check_count
from rapidhmm.speech.blame import blaming
from rapidhmm.speech.features import Features
from rapidhmm.speech.htk.configuration import Configuration, read_configuration
from rapidhmm.speech.kinds import Kind, convert
from rapidhmm.speech.labels import TICKS_PER_SECOND
from rapidhmm.speech.sound import MAX_RATE, MIN_RATE, SUFFIXES, Audio, Sound

_BASES = ("MFCC", "FBANK", "MELSPEC", "PLP")
_USUAL_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000)
_LOG_ZERO = -1e10  # HTK's
_SAMPLES_AT_ONCE = 2**16  # of the frames that are coded together, so that they stay in the cache


def compute_features(
    audio: Audio, config: Configuration, sample_rate: int | None = None
) -> Features:
    """Compute MFCC, PLP or filterbank features from sound, as ``HCopy`` does.

    Parameters
    ----------
    audio : str, path, or array-like of shape (samples,) or (samples, channels)
        A file needs the ``speech`` extra. Channels are averaged, after inverting any of the
        opposite polarity. Integers have the full scale of their type, and floats a full scale of 1,
        unless they are plainly 16-bit samples already.
    config : str, path or dict
        An HCopy configuration, with at least ``TARGETKIND`` and ``TARGETRATE``. If it has a
        ``SOURCERATE``, sound at another rate is resampled to it.
    sample_rate : int, optional
        In hertz. An array needs it.

    Returns
    -------
    Features
        A row for each whole window of the sound.

    Raises
    ------
    ValueError
        If the sound cannot be read, or the configuration has a key that is not supported.

    Examples
    --------
    >>> import numpy as np
    >>> from rapidhmm import speech
    >>> tone = 0.1 * np.sin(2 * np.pi * 440 * np.arange(16000) / 16000)
    >>> config = {"TARGETKIND": "MFCC_0_D_A", "TARGETRATE": 100_000, "WINDOWSIZE": 250_000}
    >>> speech.compute_features(tone, config, sample_rate=16000).values.shape
    (98, 39)
    """
    front_end = FrontEnd(config)
    coded, settings = front_end.code(audio, sample_rate), front_end.settings
    return Features(
        front_end.extended(coded.statics),
        settings["TARGETKIND"],
        round(coded.period),
        settings["SAVECOMPRESSED"],
        settings["SAVEWITHCRC"],
    )


class Coded(NamedTuple):
    """A sound's static features. Times are in units of 100 ns."""

    statics: AnyArray
    log_energies: FloatArray  # of each frame's samples; -inf for digital silence
    period: float  # a whole number of samples, and so not always TARGETRATE
    window: float
    duration: int


class FrontEnd:
    """A checked configuration, in two stages: sound to static features, and those to the rest."""

    def __init__(self, config: Configuration) -> None:
        self.settings = settings = read_configuration(config)
        with blaming(os.fspath(config) if isinstance(config, str | os.PathLike) else "config"):
            self.kind = _checked_kind(settings)
            self.rate = _sample_rate(settings["SOURCERATE"])
        letters = settings["TARGETKIND"].split("_")
        settings["SAVECOMPRESSED"] |= "C" in letters
        settings["SAVEWITHCRC"] |= "K" in letters
        settings["TARGETKIND"] = str(self.kind)
        self._static_kind = Kind(self.kind.base, frozenset(self.kind.energies))
        self._coders: dict[int, _Coder] = {}

    @property
    def n_columns(self) -> int:
        n_plain = self.settings["NUMCEPS" if self.kind.base in ("MFCC", "PLP") else "NUMCHANS"]
        width: int = n_plain + len(self.kind.energies)
        return width * self.kind.n_blocks - ("N" in self.kind.qualifiers)

    def code(self, audio: Audio, sample_rate: int | None = None) -> Coded:
        path = os.fspath(audio) if isinstance(audio, str | os.PathLike) else None
        with blaming(path) if path else nullcontext():
            sound = self.open(audio, sample_rate)
            rate = self.rate or sound.rate
            if rate not in self._coders:
                self._coders[rate] = _Coder(self.settings, self.kind, rate)
            coder = self._coders[rate]
            parts = [coder.code(frames) for frames in coder.frames(sound.blocks(rate))]
            if sound.correct_polarity():
                parts = [coder.code(frames) for frames in coder.frames(sound.blocks(rate))]
            if not parts:
                raise ValueError(f"the sound has {sound.n_samples} samples: less than one window.")
        statics, log_energies = (np.concatenate(part) for part in zip(*parts, strict=True))
        if "E" in self.kind.qualifiers and self.settings["ENORMALISE"]:
            below = np.minimum(
                statics[:, -1].max() - statics[:, -1], self.settings["SILFLOOR"] * math.log(10) / 10
            )
            statics[:, -1] = 1 - below * self.settings["ESCALE"]
        tick = TICKS_PER_SECOND / rate
        duration = round(sound.n_samples * TICKS_PER_SECOND / sound.rate)
        return Coded(statics, log_energies, coder.step * tick, coder.size * tick, duration)

    def extended(self, statics: FloatArray) -> FloatArray:
        """With the differences, and the subtraction of the mean, that the kind asks for."""
        windows = [self.settings[f"{order}WINDOW"] for order in ("DELTA", "ACC", "THIRD")]
        return convert(statics, self._static_kind, self.kind, windows)

    def open(self, audio: Audio, sample_rate: int | None) -> Sound:
        path = os.fspath(audio) if isinstance(audio, str | os.PathLike) else None
        is_raw = self.settings["SOURCEFORMAT"] == "NOHEAD"
        if not (path and is_raw) or os.path.splitext(path)[1].lower() in SUFFIXES:
            return Sound(audio, sample_rate)
        if not (sample_rate := sample_rate or self.rate):
            raise ValueError("a file with no header needs sample_rate, or SOURCERATE.")
        return Sound(audio, sample_rate, "LITTLE" if self.settings["BYTEORDER"] == "VAX" else "BIG")


def _checked_kind(settings: dict[str, Any]) -> Kind:
    for key in "TARGETKIND", "TARGETRATE":
        if not settings[key]:
            raise ValueError(f"{key} is missing.")
    with blaming("TARGETKIND"):
        kind = Kind.parse(settings["TARGETKIND"])
    if kind.base not in _BASES or ("0" in kind.qualifiers and kind.base not in ("MFCC", "PLP")):
        raise ValueError(
            f"TARGETKIND = {settings['TARGETKIND']} is not supported: it can be MFCC, PLP, or "
            "without _0, FBANK or MELSPEC."
        )
    n_channels = check_count("NUMCHANS", settings["NUMCHANS"], 2, 1000)
    if kind.base == "PLP":
        check_count("LPCORDER", settings["LPCORDER"], 2, n_channels)
        check_count("NUMCEPS, which LPCORDER limits,", settings["NUMCEPS"], 2, settings["LPCORDER"])
        if not 0 < settings["COMPRESSFACT"] < 1:
            raise ValueError(f"COMPRESSFACT is {settings['COMPRESSFACT']}, but must be in (0, 1).")
    elif kind.base == "MFCC":
        check_count("NUMCEPS, which NUMCHANS limits,", settings["NUMCEPS"], 2, n_channels)
    for key in "DELTAWINDOW", "ACCWINDOW", "THIRDWINDOW":
        check_count(key, settings[key], 1, 100)
    for key in "TARGETRATE", "WINDOWSIZE":
        if not 10_000 <= settings[key] <= TICKS_PER_SECOND:
            raise ValueError(
                f"{key} is {settings[key]:g}, but must be from 1 ms to 1 s, in units of 100 ns: "
                "10 ms is 100000."
            )
    return kind


def _sample_rate(period: float) -> int | None:
    """SOURCERATE is often rounded, as 227 is for 44,100 Hz."""
    if not period:
        return None
    rate = TICKS_PER_SECOND / period
    if not MIN_RATE <= rate <= MAX_RATE:
        raise ValueError(
            f"SOURCERATE is {period:g}, but must be the time between samples in units of 100 ns: "
            "16 kHz is 625."
        )
    usual = (usual for usual in _USUAL_RATES if abs(TICKS_PER_SECOND / usual - period) < 1)
    return next(usual, round(rate))


def _mel(frequency: Any) -> Any:
    return 1127 * np.log1p(frequency / 700)


class _Coder:
    """The window and the matrices for one sample rate."""

    def __init__(self, settings: dict[str, Any], kind: Kind, rate: int) -> None:
        self.settings, self.kind = settings, kind
        self.step = int(settings["TARGETRATE"] * rate / TICKS_PER_SECOND)
        self.size = max(int(settings["WINDOWSIZE"] * rate / TICKS_PER_SECOND), 2)
        self.n_fft = 2 ** (math.ceil(math.log2(self.size)) + settings["DOUBLEFFT"])
        self.window = np.hamming(self.size) if settings["USEHAMMING"] else np.ones(self.size)
        self.filters, self.centres = self._filterbank(rate)
        orders, length = np.arange(1, settings["NUMCEPS"] + 1), settings["CEPLIFTER"]
        lifter = 1 + length / 2 * np.sin(np.pi * orders / length) if length > 0 else orders * 0 + 1
        # Of c1, c2, ... and then c0, which is last if it is wanted.
        n_kept = len(orders) + ("0" in kind.qualifiers)
        self.orders = np.append(orders, 0)[:n_kept]
        self.lifter = settings["CEPSCALE"] * np.append(lifter, 1)[:n_kept]

    def _filterbank(self, rate: int) -> tuple[FloatArray, FloatArray]:
        """(bins, channels) triangles that are evenly spaced in mels, and their centres in hertz."""
        low, high = self.settings["LOFREQ"], self.settings["HIFREQ"]
        # HTK drops the fraction of the sample period here.
        spacing = TICKS_PER_SECOND / (TICKS_PER_SECOND // rate) / self.n_fft
        bins = np.arange(self.n_fft // 2 + 1)
        first = max(int(low / spacing + 1.5), 1) if low >= 0 else 1
        stop = min(int(high / spacing + 0.5), bins[-1]) if high >= 0 else bins[-1]
        if stop <= first or high > spacing * bins[-1]:
            raise ValueError(
                f"LOFREQ is {low:g} and HIFREQ is {high:g}, but they must be in that order, and "
                f"within half of the sample rate of {rate}."
            )
        ends = _mel(max(low, 0)), _mel(high if high >= 0 else spacing * bins[-1])
        edges, width = np.linspace(*ends, self.settings["NUMCHANS"] + 2, retstep=True)
        filters = np.maximum(1 - abs(_mel(bins * spacing)[:, None] - edges[1:-1]) / width, 0)
        filters[:first] = filters[stop:] = 0
        return filters, 700 * np.expm1(edges[1:-1] / 1127)

    def frames(self, blocks: Iterator[FloatArray]) -> Iterator[FloatArray]:
        """(frames, samples) views of the sound, a few at a time."""
        held, start, n_at_once = np.empty(0), 0, max(_SAMPLES_AT_ONCE // self.n_fft, 1)
        for block in blocks:
            held, start = np.concatenate([held[start:], block]), max(start - len(held), 0)
            if len(held) - start >= self.size:
                frames = sliding_window_view(held, self.size)[start :: self.step]
                yield from (frames[n : n + n_at_once] for n in range(0, len(frames), n_at_once))
                start += len(frames) * self.step

    def code(self, frames: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The static features, and the log energy of the samples about their mean."""
        settings, emphasis = self.settings, max(self.settings["PREEMCOEF"], 0)
        energies, means = np.einsum("ij,ij->i", frames, frames), frames.mean(axis=1)
        is_constant: BoolArray = energies - self.size * means**2 <= 1e-9 * energies
        about_mean = np.where(is_constant, 0, energies - self.size * means**2)
        if settings["ZMEANSOURCE"]:
            frames, energies = frames - means[:, None], about_mean

        padded = np.zeros((len(frames), self.n_fft))
        shaped = padded[:, : self.size]
        shaped[:, 0] = frames[:, 0]  # each frame is emphasised alone
        shaped[:, 1:] = frames[:, :-1]
        shaped *= -emphasis
        shaped += frames
        shaped *= self.window
        spectra = np.fft.rfft(padded)
        powers = spectra.real**2 + spectra.imag**2
        statics = (powers if settings["USEPOWER"] else np.sqrt(powers, out=powers)) @ self.filters
        if self.kind.base == "PLP":
            statics = self._plp(np.maximum(statics, 1))
        elif self.kind.base != "MELSPEC":
            statics = np.log(np.maximum(statics, 1))
        if self.kind.base == "MFCC":
            statics = self._mfcc(statics)
        with np.errstate(divide="ignore"):
            if "E" in self.kind.qualifiers:
                energies = energies if settings["RAWENERGY"] else (shaped**2).sum(axis=1)
                statics = np.column_stack([statics, np.maximum(np.log(energies), _LOG_ZERO)])
            return statics, np.log(about_mean)

    def _mfcc(self, log_channels: FloatArray) -> FloatArray:
        n = log_channels.shape[1]
        cosines = np.cos(np.pi / n * np.outer(np.arange(n) + 0.5, self.orders))
        cepstra: FloatArray = log_channels @ (cosines * self.lifter * math.sqrt(2 / n))
        return cepstra

    def _plp(self, channels: FloatArray) -> FloatArray:
        """The cepstra of an all-pole fit to the auditory spectrum (Hermansky 1990)."""
        order, squares = self.settings["LPCORDER"], self.centres**2
        loudness = (squares / (squares + 1.6e5)) ** 2 * (squares + 1.44e6) / (squares + 9.61e6)
        auditory = (channels * loudness) ** self.settings["COMPRESSFACT"]
        lags = np.fft.irfft(np.pad(auditory, ((0, 0), (1, 1)), "edge"))[:, : order + 1].T

        # Levinson and Durbin's recursion, on all frames at once.
        predictor, error = np.zeros(lags.shape), lags[0]
        predictor[0] = 1
        for n in range(1, order + 1):
            reflection = -(predictor[:n] * lags[n:0:-1]).sum(axis=0) / error
            predictor[1 : n + 1] += reflection * predictor[n - 1 :: -1]
            error = error * (1 - reflection**2)
        cepstra = np.zeros(lags.shape)
        for n in range(1, order + 1):
            earlier = np.arange(1, n) @ (cepstra[1:n] * predictor[n - 1 : 0 : -1])
            cepstra[n] = -predictor[n] - earlier / n
        cepstra[0] = np.log(error)
        liftered: FloatArray = cepstra[self.orders].T * self.lifter
        return liftered
