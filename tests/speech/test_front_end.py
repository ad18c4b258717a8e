"""Features from sound, against the files that HCopy made, and from sound in every form."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import resample_poly

from rapidhmm import speech
from rapidhmm.speech import front_end, kinds, sound

CONFIG = {"TARGETKIND": "MFCC_0_D", "TARGETRATE": 100_000, "WINDOWSIZE": 250_000, "SOURCERATE": 625}
KALDI, PYHTK = "audio/hcopy/kaldi/", "audio/hcopy/pyhtk/"


@pytest.fixture
def samples(rng):
    """16-bit samples that 8 bits can hold too."""
    return (rng.integers(-100, 100, 4000) * 256).astype(np.int16)


def values(audio, sample_rate=16000, **changes):
    return speech.compute_features(audio, CONFIG | changes, sample_rate).values


@pytest.mark.parametrize(
    ("folder", "audio", "config", "coded"),
    [
        *((KALDI, "test.wav", f"hcopy{n}.conf", f"test.wav.fea_htk.{n}") for n in (1, 2, 4)),
        (KALDI, "test.wav", "fbank1.conf", "test.wav.fbank_htk.1"),
        (KALDI, "test.wav", "plp1.conf", "test.wav.plp_htk.1"),
        (PYHTK, "file.raw", "hcopy.conf", "file.htk"),
        (PYHTK, "file.raw", "hcopy8k.conf", "file8k.htk"),
        ("htk/voxforge/", "sample25.wav", "wav_config", "mfcc/sample25.mfc"),
    ],
)
def test_features_equal_those_of_hcopy(data_folder, soundfile, folder, audio, config, coded):
    ours = speech.compute_features(data_folder / folder / audio, data_folder / folder / config)
    theirs = speech.read_features(data_folder / folder / coded)
    assert_allclose(ours.values, theirs.values, rtol=0, atol=1e-3)
    assert vars(ours) | {"values": None} == vars(theirs) | {"values": None}


def test_every_type_of_sample_is_put_on_one_scale(samples):
    wide, unsigned = samples.astype(np.int32), (samples // 256 + 128).astype(np.uint8)
    forms = [samples / 32768, np.float32(samples) / 32768, samples * 1.0, samples.tolist(), wide]
    forms += [wide << 16, unsigned, np.c_[samples, samples], [samples * 0.5, samples * 1.5]]
    for form in forms:
        assert_allclose(values(form), values(samples), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "subtype"),
    [("a.wav", s) for s in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT")] + [("é.flac", None)],
)
def test_a_file_of_any_depth_gives_the_features_of_its_samples(
    tmp_path, soundfile, samples, name, subtype
):
    soundfile.write(tmp_path / name, np.c_[samples, samples] / 32768, 16000, subtype)
    assert_allclose(values(tmp_path / name), values(samples), atol=1e-9)


def test_a_file_of_floats_may_hold_16_bit_samples(tmp_path, soundfile, samples):
    soundfile.write(tmp_path / "a.wav", samples * 1.0, 16000, "FLOAT")
    assert_allclose(values(tmp_path / "a.wav"), values(samples), atol=1e-9)


@pytest.mark.parametrize(("order", "dtype"), [("VAX", "<i2"), ("NONVAX", ">i2")])
def test_a_file_with_no_header(tmp_path, soundfile, samples, order, dtype):
    samples.astype(dtype).tofile(tmp_path / "a.raw")
    found = values(tmp_path / "a.raw", None, SOURCEFORMAT="NOHEAD", BYTEORDER=order)
    assert_allclose(found, values(samples), atol=1e-9)


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 44100, 48000])
@pytest.mark.parametrize("period", [100_000, 400_000])
def test_blocks_give_what_resampling_the_whole_gives(rng, monkeypatch, rate, period):
    audio = rng.normal(0, 1000, rate // 2)
    wanted = values(resample_poly(audio, 16000, rate), TARGETRATE=period)
    monkeypatch.setattr(sound, "_BLOCK", 333)
    monkeypatch.setattr(front_end, "_SAMPLES_AT_ONCE", 1)
    assert_allclose(values(audio, rate, TARGETRATE=period), wanted, atol=1e-8)


def test_the_period_is_that_of_a_whole_number_of_samples(samples):
    found = speech.compute_features(samples, CONFIG | {"SOURCERATE": 0}, 22050)
    assert found.period == round(220 / 22050 * 1e7)


def test_the_energy_is_normalised_and_floored(samples):
    audio = samples * np.repeat([1, 0.1, 0.001, 0], 1000)
    windows = np.lib.stride_tricks.sliding_window_view(audio, 400)[::160]
    below_peak = -np.log(np.maximum((windows**2).sum(1) / (windows**2).sum(1).max(), 1e-5))
    assert_allclose(values(audio, TARGETKIND="FBANK_E")[:, -1], 1 - 0.1 * below_peak)


def test_the_keys_that_hcopy_files_leave_untried(samples):
    plain = values(samples, TARGETKIND="MFCC_0")
    assert_allclose(values(samples, TARGETKIND="MFCC_0", CEPSCALE=10), 10 * plain)
    assert_allclose(values(samples, TARGETKIND="MFCC_0_Z"), plain - plain.mean(axis=0))
    assert_allclose(values(samples + 500.0, ZMEANSOURCE="T"), values(samples, ZMEANSOURCE=True))
    assert_allclose(
        np.log(values(samples, TARGETKIND="MELSPEC")), values(samples, TARGETKIND="FBANK")
    )
    found = values(samples, TARGETKIND="MFCC_0_D_A", DELTAWINDOW=3, ACCWINDOW=1)
    assert_allclose(found[:, 26:], kinds.differences(kinds.differences(plain, 3), 1))


def test_a_configuration_as_people_type_it(tmp_path, samples):
    text = """# coding\r\n\r\nHPARM: targetkind="mfcc_0_d" # quoted\r\nHNET:TRACE = 1\r\n"""
    text += "TargetRate = 1e5\nWINDOWSIZE\t= 250000.0\nFORCECXTEXP = T\nADDDITHER = 0.0"
    (tmp_path / "config").write_bytes(text.encode("utf-8-sig"))
    assert (
        speech.compute_features(samples, tmp_path / "config", 16000).values == values(samples)
    ).all()
    (tmp_path / "config").write_text("TARGETKIND MFCC")
    with pytest.raises(ValueError, match=r"config, line 1: .* must be KEY = value"):
        speech.compute_features(samples, tmp_path / "config", 16000)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ADDDITHER": 1}, "ADDDITHER = 1 is not supported"),
        ({"WARPFREQ": 0.9}, "WARPFREQ = 0.9 is not supported"),
        ({"CMEANDIR": "means"}, "the key CMEANDIR is not supported"),
        ({"NUMCHAN": 26}, "Is it NUMCHANS"),
        ({"TARGETKIND": "LPC"}, "TARGETKIND = LPC is not supported"),
        ({"TARGETKIND": ""}, "TARGETKIND is missing"),
        ({"TARGETRATE": 10}, "TARGETRATE is 10, .* 100 ns"),
        ({"SOURCERATE": 16000}, "SOURCERATE is 16000, .* 625"),
        ({"USEPOWER": "yes"}, "USEPOWER is 'yes', but must be T or F"),
        ({"NUMCEPS": 12.5}, "NUMCEPS .* whole number"),
        ({"NUMCEPS": 30}, "NUMCEPS, which NUMCHANS limits"),
        ({"HIFREQ": 9000}, "HIFREQ is 9000"),
    ],
)
def test_a_key_that_cannot_be_honoured_is_refused_by_name(samples, changes, message):
    with pytest.raises(ValueError, match=message):
        values(samples, **changes)


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (np.zeros(999), None, "sample_rate is needed"),
        (np.zeros(399), 16000, "399 samples: less than one window"),
        (np.full(999, np.nan), 16000, "NaN"),
        (np.full(999, 1e7), 16000, "scale is unknown"),
        (np.zeros((99, 99)), 16000, "samples by channels"),
        (None, 16000, "must be a path or an array"),
    ],
)
def test_bad_samples_are_refused(audio, rate, message):
    with pytest.raises(ValueError, match=message):
        values(audio, rate)


def test_a_file_that_is_no_sound_is_named(tmp_path, soundfile):
    (tmp_path / "a.wav").write_text("text")
    with pytest.raises(ValueError, match=r"a\.wav: it cannot be read as sound"):
        values(tmp_path / "a.wav")
    with pytest.raises(FileNotFoundError):
        values(tmp_path / "b.wav")


def test_only_sound_files_and_textgrids_need_the_extra():
    program = f"""
import sys
sys.modules["soundfile"] = sys.modules["praatio"] = None
from rapidhmm import speech
speech.compute_features([0.1, 0.2] * 400, {CONFIG}, 8000)
for call in lambda: speech.compute_features("a.wav", {CONFIG}), lambda: speech.read_textgrid("a"):
    try:
        call()
    except ImportError as error:
        print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.count('pip install "rapidhmm[speech]"') == 2


def test_channels_of_opposite_polarity_do_not_cancel(samples, rng, tmp_path, soundfile):
    soundfile.write(tmp_path / "a.wav", np.c_[samples, -samples], 16000)
    assert_allclose(values(tmp_path / "a.wav"), values(samples), atol=1e-9)
    unsigned = (np.c_[samples, -samples, samples] // 256 + 128).astype(np.uint8)
    assert_allclose(values(unsigned), values(samples), atol=1e-9)
    other = 0.9 * samples + rng.normal(0, 300, len(samples))  # the mean would be mostly noise
    assert_allclose(values(np.c_[-other, samples]), values((samples + other) / 2), atol=1e-9)


def test_unrelated_channels_keep_their_polarity_whatever_their_offsets(rng):
    left, right = rng.normal([[5000], [-5000]], 1000, (2, 4000))
    assert_allclose(values(np.c_[left, right]), values((left + right) / 2), atol=1e-9)
