import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import sigmf
from hypothesis import given, settings
from hypothesis import strategies as st

from sensed.errors import InputError
from sensed.sources.formats import FORMATS, decode, encode
from sensed.sources.recording import open_recording, open_streams
from sensed.sources.sigmf import SigmfWriter
from tests.sources import fuzz
from tests.sources.saved import as_iq, chunk, noise_codes, read_all, wav, write

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
NAMES = sorted({form.name for form in FORMATS.values()})

values = st.one_of(
    st.integers(-2, 70),
    st.integers(),
    st.floats(),
    st.sampled_from([None, True, [], {}, "", "cf64_be", "1e6", 2**62, 250e3, "x.sigmf-meta", "x.sigmf-data"]),
    st.datetimes().map(lambda stamp: f"{stamp.isoformat()}+23:59"),
    st.text(max_size=5),
)


def entries(*keys):
    return st.dictionaries(st.sampled_from([f"core:{key}" for key in keys]), values, max_size=2)


@seeded
@given(st.sampled_from(NAMES), st.integers(0, 2**32))
def test_encoding_rounds_to_the_nearest_code_and_clips(name, seed):
    form = FORMATS[name]
    parts = np.random.default_rng(seed).uniform(-1.5, 1.5, 200).astype(np.float32)
    back = decode(encode(parts.view(np.complex64), name) + b"\1", name).view(np.float32)
    if form.code_step:
        top = 1 - form.code_step / (2 if form.kind == "u" else 1)
        parts = parts.clip(-top if form.kind == "u" else -1, top)
    np.testing.assert_allclose(back, parts, rtol=0, atol=(form.code_step or 0) / 2 + 2e-7)


@seeded
@given(
    st.sampled_from([name for name in NAMES if name != "cs24"]),
    st.integers(1, 3),
    st.lists(st.tuples(st.integers(0, 10**9), st.integers(1, 300)), min_size=1, max_size=5),
)
def test_what_is_written_reads_back_with_its_gaps_and_as_the_sigmf_package_reads_it(name, n_channels, runs):
    with tempfile.TemporaryDirectory() as folder:
        times, parts = [], []
        with SigmfWriter(Path(folder, "x"), format=name, rate_hz=1e6, center_hz=1e8, n_channels=n_channels) as writer:
            for gap, length in runs:
                first = times[-1] + 1 + gap if times else 0
                parts.append(as_iq(noise_codes(length * n_channels, seed=gap)).reshape(length, n_channels))
                writer.write(parts[-1], first)
                times += range(first, first + length)
        oracle = sigmf.fromfile(writer.meta_path)
        oracle.validate()
        for channel, source in enumerate(open_streams(writer.meta_path)):
            assert [b.first_sample + n for b in source.blocks() for n in range(len(b.iq))] == times
            np.testing.assert_allclose(read_all(source), np.concatenate(parts)[:, channel], atol=0.006)
            if "64" not in name:
                theirs = oracle.read_samples().reshape(-1, n_channels)[:, channel]
                np.testing.assert_allclose(read_all(source), theirs, atol=0.006)


@seeded
@given(
    st.sampled_from(["u1", "<i2", "<i4", "<f4"]),
    st.integers(1, 2000),
    st.integers(0, 2**32 - 1) | st.integers(0, 9000),
    st.lists(st.binary(max_size=9), max_size=3),
)
def test_a_wav_gives_all_its_samples_whatever_size_it_states(dtype, n_samples, size, bodies):
    codes, others = noise_codes(n_samples), b"".join(chunk(b"JUNK", body) for body in bodies)
    with tempfile.TemporaryDirectory() as folder:
        for data in (wav(codes, dtype, size=size, before=others), wav(codes, dtype, after=others)):
            iq = read_all(open_recording(write(Path(folder, "x.wav"), data)))
            np.testing.assert_allclose(iq, as_iq(codes), atol=0.006)


@settings(seeded, max_examples=400)
@given(
    entries("datatype", "sample_rate", "num_channels", "offset", "dataset", "trailing_bytes", "version"),
    st.lists(entries("sample_start", "global_index", "frequency", "datetime", "header_bytes"), max_size=3),
    st.lists(entries("sample_start", "sample_count", "generator"), max_size=1),
)
def test_any_metadata_opens_or_is_refused(header, captures, annotations):
    header = {"core:datatype": "ci8", "core:sample_rate": 1e6} | header
    fuzz.attempt("sigmf", json.dumps({"global": header, "captures": captures, "annotations": annotations}).encode())


@pytest.mark.parametrize("target", fuzz.TARGETS)
def test_damaged_files_open_or_are_refused(target):
    rng, seeds = np.random.default_rng(0), fuzz.seeds(target)
    for _ in range(300):
        data = bytearray(seeds[rng.integers(len(seeds))])
        for at in rng.integers(len(data), size=rng.integers(3)):
            data[at] = rng.integers(256)
        fuzz.attempt(target, bytes(data[: rng.integers(2 * len(data))]))


def test_found_by_fuzzing_a_zip_member_with_no_name(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "x.sigmf.zip", "w") as zipped:
        zipped.writestr("name", b"")
    with pytest.raises(InputError):
        open_recording(write(path, path.read_bytes().replace(b"name", b"\0ame")))
