"""Sound from a file or an array, as blocks of one channel on the scale of 16-bit samples."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from rapidhmm._types import AnyArray, ArrayLike, FloatArray
from rapidhmm.checks import check_count
from rapidhmm.engine.threads import stop_if_cancelled
from rapidhmm.speech.extra import from_extra
from rapidhmm.speech.htk.lines import Path

Audio: TypeAlias = Path | ArrayLike

SUFFIXES = {".wav", ".w64", ".rf64", ".flac", ".mp3", ".ogg", ".oga", ".opus"}
SUFFIXES |= {".aif", ".aiff", ".aifc", ".caf", ".au", ".sph"}
MIN_RATE, MAX_RATE = 1000, 768_000
_MAX_CHANNELS = 64
_FULL_SCALE = 32768
# Floats with a peak up to this have a full scale of 1. As 16-bit samples they would be inaudible.
_MAX_UNIT_PEAK = 8
_BLOCK = 2**17
# A channel that correlates less than this with the loudest one has the opposite polarity.
_MIN_CORRELATION = -0.5


class Sound:
    """Long recordings are never held whole.

    ``raw_order`` is the byte order of a file of 16-bit samples with no header.
    """

    def __init__(self, audio: Audio, sample_rate: int | None, raw_order: str | None = None) -> None:
        if isinstance(sample_rate, float) and sample_rate.is_integer():
            sample_rate = int(sample_rate)
        self._path = os.fspath(audio) if isinstance(audio, str | os.PathLike) else None
        self._options: dict[str, Any] = {}
        if self._path is None:
            self._samples = _as_samples(audio)
        else:
            if raw_order:
                self._options = {"format": "RAW", "subtype": "PCM_16", "endian": raw_order}
                self._options |= {"samplerate": sample_rate, "channels": 1}
            with self._open() as file:
                own_rate, self._may_be_unscaled = (
                    file.samplerate,
                    file.subtype in ("FLOAT", "DOUBLE"),
                )
            if sample_rate not in (None, own_rate):
                raise ValueError(f"sample_rate is {sample_rate}, but the file's is {own_rate}.")
            sample_rate = own_rate
        if sample_rate is None:
            raise ValueError("sample_rate is needed for an array of samples.")
        self.rate = check_count("the sample rate", sample_rate, MIN_RATE, MAX_RATE)
        self.n_samples = 0  # at its own rate, once it has been read: some headers only estimate it
        self._inverted: set[int] = set()  # channels
        self._scatter = np.zeros((1, 1))  # of the channels about their means, once read

    def blocks(self, rate: int) -> Iterator[FloatArray]:
        """The mean of the channels, at this rate."""
        blocks = self._mono_blocks()
        return blocks if rate == self.rate else _resampled(blocks, self.rate, rate)

    def correct_polarity(self) -> bool:
        """After a reading, invert the channels that cancel the loudest. Returns whether any did.

        It is rare, so a second reading then costs less than a first look at every sound would.
        """
        norms = np.sqrt(self._scatter.diagonal())
        loudest = norms.argmax()
        opposed = self._scatter[loudest] < _MIN_CORRELATION * norms[loudest] * norms
        self._inverted = set(np.flatnonzero(opposed).tolist())
        return bool(self._inverted)

    def _mono_blocks(self) -> Iterator[FloatArray]:
        offset, scale = self._scaling()
        self.n_samples, self._scatter = 0, np.zeros((1, 1))
        for block in self._raw_blocks():
            stop_if_cancelled()
            channels = block.T.astype(np.float64, order="C")
            if offset:
                channels -= offset
            if len(channels) > 1:
                centred = channels - channels.mean(axis=1, keepdims=True)
                self._scatter = self._scatter + np.einsum("it,jt->ij", centred, centred)
            for channel in self._inverted:
                channels[channel] *= -1
            mono = channels[0]
            for other in channels[1:]:
                mono += other
            mono *= scale / len(channels)
            self.n_samples += len(mono)
            yield mono

    def _raw_blocks(self) -> Iterator[AnyArray]:
        if self._path is None:
            yield from (self._samples[n : n + _BLOCK] for n in range(0, len(self._samples), _BLOCK))
            return
        with self._open() as file:
            while len(block := file.read(_BLOCK, "float32", always_2d=True)):
                yield block

    def _scaling(self) -> tuple[float, float]:
        """What to subtract from the samples, and then to multiply them by."""
        if self._path is not None and not self._may_be_unscaled:
            return 0, _FULL_SCALE
        kind = np.dtype(np.float32) if self._path is not None else self._samples.dtype
        if kind.kind != "f" and kind.itemsize <= 2:
            half = 2 ** (8 * kind.itemsize - 1)
            return half if kind.kind == "u" else 0, _FULL_SCALE / half
        peaks = [[float(block.max()), -float(block.min())] for block in self._raw_blocks()]
        peak = np.max(peaks, initial=0)
        if not np.isfinite(peak):
            raise ValueError("the samples hold NaN or infinity.")
        if kind.kind == "f" and peak <= _MAX_UNIT_PEAK:
            return 0, _FULL_SCALE
        if peak <= 2 * _FULL_SCALE:
            return 0, 1
        if kind == np.int32:
            return 0, 2.0**-16
        raise ValueError(
            f"the samples reach {peak:g}, so their scale is unknown. Scale them to a peak of 1."
        )

    @contextmanager
    def _open(self) -> Iterator[Any]:
        soundfile = from_extra("soundfile", "Reading sound files")
        assert self._path is not None
        # Python's open names the cause if the file is absent, and takes any name on any system.
        with open(self._path, "rb") as stream:
            try:
                with soundfile.SoundFile(stream.fileno(), closefd=False, **self._options) as file:
                    yield file
            except soundfile.LibsndfileError as error:
                raise ValueError(f"it cannot be read as sound: {error.error_string}") from None


def _as_samples(audio: Any) -> AnyArray:
    """Samples by channels."""
    samples = np.asarray(audio)
    if samples.dtype.kind not in "iuf" or samples.ndim not in (1, 2):
        raise ValueError(f"audio is {audio!r:.60}, but must be a path or an array of samples.")
    if samples.ndim == 1 or not samples.size:
        return samples.reshape(-1, 1)
    if min(samples.shape) > _MAX_CHANNELS:
        raise ValueError(f"audio has shape {samples.shape}, but must be samples by channels.")
    return samples if samples.shape[0] >= samples.shape[1] else samples.T


def _resampled(blocks: Iterator[FloatArray], rate: int, new_rate: int) -> Iterator[FloatArray]:
    """What ``resample_poly`` gives for the whole sound: each block overlaps its neighbours."""
    from scipy.signal import resample_poly  # slow to import

    up, down = new_rate // math.gcd(rate, new_rate), rate // math.gcd(rate, new_rate)
    taps = _low_pass(max(up, down))
    margin = down * math.ceil(len(taps) / (2 * up * down))
    held = np.zeros(margin)
    for block in blocks:
        held = np.concatenate([held, block])
        if (ready := (len(held) - 2 * margin) // down * down) > 0:
            found = resample_poly(held, up, down, window=taps)
            yield found[margin * up // down : (margin + ready) * up // down]
            held = held[ready:]
    yield resample_poly(held, up, down, window=taps)[margin * up // down :]


@lru_cache(8)
def _low_pass(factor: int) -> Any:
    """SciPy's default filter, which takes longer to design than a sentence takes to resample."""
    from scipy.signal import firwin

    return np.asarray(firwin(20 * factor + 1, 1 / factor, window=("kaiser", 5.0)), np.float64)
