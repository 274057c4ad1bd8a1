import gzip
import json
import os
import tracemalloc
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from sensed.errors import InputError
from sensed.sources.recording import find_recordings, open_recording, open_streams
from tests.sources.saved import (
    CENTER_HZ,
    RATE_HZ,
    WAYS,
    archive,
    as_bytes,
    as_iq,
    auxi,
    noise_codes,
    read_all,
    sigmf_pair,
    wav,
    write,
)

CODES = noise_codes()
CS8 = CODES.tobytes()
NOON_S = datetime(2026, 3, 1, 12, 30, 15, tzinfo=UTC).timestamp()


def spans(source):
    return [(block.first_sample, len(block.iq), block.center_hz) for block in source.blocks()]


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_saving_gives_the_same_samples(way, tmp_path):
    codes = noise_codes(140_000)  # more than a block
    source = open_recording(WAYS[way](tmp_path, codes))
    assert (source.info.rate_hz, source.info.center_hz) == (RATE_HZ, CENTER_HZ)
    assert source.info.total_samples in (None, len(codes))
    error = read_all(source) - as_iq(codes)
    assert abs(error[0]) <= 2**0.5 / 256  # an unsigned type's zero lies between two codes
    np.testing.assert_allclose(error, error[0], atol=1e-7)


def test_flags_override_metadata_and_name(tmp_path):
    path = sigmf_pair(tmp_path / "x_433.92M_250k", CS8, "cf32_le")
    source = open_recording(path, format="cs8", rate_hz=2e6, center_hz=0.0)
    assert (source.info.rate_hz, source.info.center_hz) == (2e6, 0)
    np.testing.assert_array_equal(read_all(source), as_iq(CODES))


def test_the_name_fills_in_what_the_metadata_lacks(tmp_path):
    info = open_recording(sigmf_pair(tmp_path / "x_433.92M_250k", CS8, sample_rate=None, captures=[])).info
    assert (info.rate_hz, info.center_hz) == (250e3, 433.92e6)


@pytest.mark.parametrize("name", ["gfile001.data", "DFILE012.DATA", "gfile001.cu8"])
def test_an_old_rtl_433_name_means_its_default_and_says_so(name, tmp_path, caplog):
    path = write(tmp_path / name, as_bytes(CODES, "u1"))
    assert open_recording(path, rate_hz=1e6).info.rate_hz == 1e6
    assert not caplog.text
    info = open_recording(path).info
    assert (info.rate_hz, info.center_hz, info.format) == (250e3, 0, "cu8")
    assert "assuming rtl_433's default, 250 kS/s" in caplog.text


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("x_250k.cs8", b"", "empty"),
        ("x_250k.cs8", b"\1", "empty"),
        ("x_250k.cs8.gz", gzip.compress(b""), "empty"),
        ("x.cs8", CS8, "give --rate"),
        ("x.data", CS8, "give --rate"),
        ("myfile1.cu8", CS8, "give --rate"),
        ("x_250k.bin", CS8, "give --format"),
        ("x.iq", CS8, "--format .* and --rate"),
        ("x_250k_1024k.cs8", CS8, "more than one rate .*--rate"),
        ("x_433.92M_868.1M_250k.cs8", CS8, "more than one frequency .*--center"),
        ("x_199k.cs8", CS8, "lowest rate is 200 kS/s"),
        ("x_200Msps.cs8", CS8, "limit of 100 MS/s"),
        ("x.sigmf-data", CS8, "sigmf-meta file is missing"),
        ("x.sigmf-meta", b"{", "not JSON"),
        ("x.sigmf-meta", b"[]", "global"),
        ("x.sigmf-meta", b'{"global": {}}', "samples are missing"),
        ("x.sigmf-meta", b'{"global": {"core:dataset": "../x.cu8"}}', "same folder"),
        ("x.sigmf", CS8, "damaged"),
        ("x.wav", CS8, "no WAV header"),
        ("x.wav", wav(CODES)[:30], "damaged"),
        ("x.wav", wav(CODES[:0]), "empty"),
        ("x.wav", wav(CODES, rate_hz=48_000), "audio"),
        ("x.wav", wav(CODES, channels=1), "audio"),
        ("x.wav", wav(CODES[:, [0, 0]]), "real-valued"),
        ("audio_868100000Hz_12-30-15_01-03-2026.wav", wav(CODES), "audio"),
        ("x.mp3", CS8, "audio"),
        ("x_250k.am.s16", CS8, "real-valued"),
        ("x_250k.cf32", as_bytes(CODES * [1, 0], "<f4"), "real-valued"),
        ("x_250k.cu8", b"0.1,0.2\r\n" * 900, "text"),
        ("x_250k.cf32", b"\x93NUMPY" + CS8, "NumPy"),
        ("x_250k.cs8.gz", gzip.compress(CS8)[:10] + b"\xff" * 99, "damaged"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_bad_files_get_one_message_that_names_file_and_cause(name, data, words, tmp_path):
    with pytest.raises(InputError, match=words) as raised:
        open_recording(write(tmp_path / name, data))
    assert str(raised.value).count(str(tmp_path / name)) == 1
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"datatype": "ri16_le"}, "real-valued"),
        ({"datatype": "complex"}, "core:datatype"),
        ({"sample_rate": None}, "--rate"),
        ({"sample_rate": -5}, "--rate"),
        ({"sample_rate": "fast"}, "core:sample_rate"),
        ({"num_channels": 10**9}, "limit of 64"),
        ({"captures": [{"sample_start": -1}]}, "core:sample_start"),
        ({"captures": [{"datetime": "yesterday"}]}, "core:datetime"),
        ({"captures": [{"frequency": 1e15}]}, "--center"),
        (
            {"captures": [{"sample_start": n, "sdrangel:sample_rate": 1e6 + n} for n in (0, 9)]},
            "different sample rates",
        ),
    ],
)
def test_bad_sigmf_metadata_is_named(fields, words, tmp_path):
    with pytest.raises(InputError, match=words):
        open_recording(sigmf_pair(tmp_path / "x", CS8, **fields))


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        open_recording(tmp_path / "x.cu8")
    with pytest.raises(InputError, match="folder"):
        open_recording(tmp_path)


def test_captures_give_gaps_and_retunes(tmp_path):
    captures = [
        {"sample_start": 0, "global_index": 500, "frequency": 868e6, "datetime": "2026-03-01T12:30:15.000000001Z"},
        {"sample_start": 10_000, "global_index": 14_500},
        {"sample_start": 20_000, "frequency": 433e6},
        {"sample_start": 90_000},  # the recorder was killed before these were written
    ]
    source = open_recording(sigmf_pair(tmp_path / "x", CS8, captures=captures))
    assert spans(source) == [(0, 10_000, 868e6), (14_000, 10_000, 868e6), (24_000, 10_000, 433e6)]
    assert (source.info.start_time_s, source.info.total_samples) == (NOON_S, 34_000)
    np.testing.assert_array_equal(read_all(source), as_iq(CODES))


@pytest.mark.parametrize(("stamp", "first_sample"), [("17.5", 2_560_000), ("15.012", 10_000), ("16", 10_000)])
def test_a_later_time_is_a_gap_unless_the_stamps_are_too_coarse_to_tell(stamp, first_sample, tmp_path):
    captures = [{"sample_start": n, "datetime": f"2026-03-01T12:30:{s}Z"} for n, s in ((0, "15"), (10_000, stamp))]
    assert spans(open_recording(sigmf_pair(tmp_path / "x", CS8, captures=captures)))[1][0] == first_sample


@pytest.mark.parametrize("first", [0, 10**6])
def test_one_file_of_a_split_recording_is_read_from_its_start(first, tmp_path):
    path = sigmf_pair(tmp_path / "x", CS8, captures=[{"sample_start": first}], offset=10**6)
    assert spans(open_recording(path)) == [(0, len(CODES), 0)]


def test_each_channel_is_a_stream_that_its_name_opens(tmp_path):
    channels = [noise_codes(seed=seed) for seed in range(3)]
    path = sigmf_pair(tmp_path / "x#1", as_bytes(np.stack(channels, axis=1), "<i2"), "ci16_le", num_channels=3)
    for stream, codes in zip(open_streams(path), channels, strict=True):
        np.testing.assert_array_equal(read_all(open_recording(stream.info.name)), as_iq(codes))
    with pytest.raises(InputError, match=r"holds 3 streams.*meta#0"):
        open_recording(path)
    with pytest.raises(InputError, match="no such part"):
        open_recording(f"{path}#3")


def test_an_archive_keeps_each_recording_with_its_own_metadata(tmp_path):
    other = noise_codes(seed=1)
    pairs = (
        sigmf_pair(tmp_path / "a", CS8),
        sigmf_pair(tmp_path / "b", as_bytes(other, "<f4"), "cf32_le", sample_rate=3e5),
    )
    first, second = open_streams(archive(tmp_path / "both.sigmf", *pairs))
    assert (first.info.rate_hz, second.info.rate_hz) == (RATE_HZ, 3e5)
    np.testing.assert_array_equal(read_all(first), as_iq(CODES))
    np.testing.assert_array_equal(read_all(open_recording(second.info.name)), as_iq(other))


def test_a_cut_gzip_file_gives_all_that_came_before_the_cut(tmp_path, caplog):
    packed = gzip.compress(CS8)
    iq = read_all(open_recording(write(tmp_path / "x_250k.cs8.gz", packed[: len(packed) // 2])))
    assert len(iq) > 0.45 * len(CODES)
    np.testing.assert_array_equal(iq, as_iq(CODES)[: len(iq)])
    assert "cut short" in caplog.text


@pytest.mark.parametrize(
    ("name", "header", "start_time_s"),
    [
        ("x.wav", auxi(), NOON_S + 0.25),
        ("rec0_2026-03-01T12_30_15_240.wav", auxi(hour=14), NOON_S + 0.25),  # local time in the header
        ("SDRSharp_20260301_123015Z_868100000Hz_IQ.wav", b"", NOON_S),
        ("baseband_868100000Hz_12-30-15_01-03-2026.wav", b"", None),  # may be local time
    ],
    ids=["auxi", "SDRangel", "SDR#", "SDR++"],
)
def test_start_time(name, header, start_time_s, tmp_path):
    assert open_recording(write(tmp_path / name, wav(CODES, before=header))).info.start_time_s == start_time_s


def test_a_wav_past_4_gib_is_read_to_its_end_in_flat_memory(tmp_path):
    path = write(tmp_path / "x.wav", wav(CODES))
    os.truncate(path, path.stat().st_size + 2**32)  # sparse, and the sizes in its header have wrapped
    tracemalloc.start()
    source = open_recording(path)
    n_read = sum(len(block.iq) for block, _ in zip(source.blocks(), range(200), strict=False))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert source.info.total_samples == len(CODES) + 2**30
    assert peak_bytes < 20e6 < 8 * n_read


def test_folders_give_each_recording_once(tmp_path, caplog):
    (tmp_path / "day 2").mkdir()
    pair = sigmf_pair(tmp_path / "a", CS8)
    sigmf_pair(tmp_path / "b", CS8, dataset="b.wav")
    raw = write(tmp_path / "day 2" / "G001_250K.CS8.gz", gzip.compress(CS8))
    write(tmp_path / "._a.sigmf-data", b"Finder")
    write(tmp_path / "notes.txt", b"")
    assert find_recordings([tmp_path, pair, raw]) == [pair.with_suffix(".sigmf-data"), tmp_path / "b.wav", raw]
    assert "left out 1 file(s) not named as recordings: notes.txt" in caplog.text
    (tmp_path / "none").mkdir()
    with pytest.raises(InputError, match="no recordings"):
        find_recordings([tmp_path / "none"])


def test_every_real_recording_opens_and_is_refused_as_the_wrong_type():
    if "TEST_RECORDINGS" not in os.environ:
        pytest.skip("TEST_RECORDINGS does not name the folder of real recordings")
    folder = Path(os.environ["TEST_RECORDINGS"])
    entries = json.loads((folder / "index.json").read_text())
    assert entries
    for entry in entries:
        path, format = folder / entry["file"], entry["format"]
        if format.startswith("r"):
            with pytest.raises(InputError, match="real-valued"):
                open_recording(path)
            continue
        rate_hz = entry["sample_rate_hz"] or 1e6
        try:
            source = open_recording(path)
        except InputError as error:
            assert "nothing states" in str(error)
            source = open_recording(path, format=format, rate_hz=rate_hz)
        assert source.info.rate_hz == rate_hz, path
        assert source.info.center_hz in (0, entry["center_hz"]), path
        assert len(read_all(source)) >= max((end for _, end in entry["bursts"]), default=1), path
        for wrong in {"cu8", "cs8", "cs16", "cf32"} - {source.info.format}:
            with pytest.raises(InputError, match=f"not {wrong}"):
                open_recording(path, format=wrong, rate_hz=rate_hz)
