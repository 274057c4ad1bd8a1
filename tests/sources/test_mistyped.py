from itertools import permutations, product

import numpy as np
import pytest

from sensed.errors import InputError
from sensed.sources.formats import encode
from sensed.sources.recording import open_recording
from tests.sources.saved import write

COMMON = ("cu8", "cs8", "cs16", "cf32")
N = 120_000


def capture(rms=8.0, amplitude=0.0, share=0.0, cycles=0.03, phase=0.0, dc=0j):
    """Noise with a tone over its first `share`, all in 8-bit codes."""
    noise = np.random.default_rng(1).normal(0, rms, (N, 2)) @ [1, 1j]
    tone = amplitude * np.exp(2j * np.pi * (cycles * np.arange(N) + phase)) * (np.arange(N) < share * N)
    return ((noise + tone + dc) / 128).astype(np.complex64)


def read(tmp_path, data, format):
    return open_recording(write(tmp_path / "x", data), format=format, rate_hz=1e6)


@pytest.mark.parametrize(("true", "declared"), list(permutations(COMMON, 2)))
@pytest.mark.parametrize(
    "iq",
    [capture(), capture(0.6), capture(30), capture(2, dc=12 - 9j), capture(4, 900, 0.6)],
    ids=["noise", "low gain", "high gain", "DC", "clipped packet"],
)
def test_bytes_of_another_type_are_refused_with_the_right_one(true, declared, iq, tmp_path):
    with pytest.raises(InputError, match=f"look like {true}, not {declared}: give --format {true}"):
        read(tmp_path, encode(iq, true), declared)


@pytest.mark.parametrize("format", [*COMMON, "cu16", "cs32", "cf64"])
def test_hard_but_honest_recordings_open(format, tmp_path):
    captures = [capture(rms, dc=dc) for rms, dc in product((0, 0.01, 0.2, 0.5, 60, 1000), (0, 0.5, 40j, 90 + 90j))]
    captures += [
        capture(rms, amplitude, share, cycles, phase)
        for rms, amplitude, share in ((8, 100, 1), (8, 900, 1), (0.5, 30_000, 1), (0.3, 5000, 0.9), (3, 160, 0.8))
        for cycles, phase in ((0.03, 0), (0.25, 0), (0.25, 0.125), (1e-4, 0))
    ]
    for iq in captures:
        assert read(tmp_path, encode(iq, format), format).info.total_samples == N


@pytest.mark.parametrize("scale", [32767, 32768, 127 * 256, 2048, 128])
@pytest.mark.parametrize(("zero", "rms"), list(product((127.4, 127.5, 128), (0.5, 1.5, 10))))
def test_a_dongles_samples_widened_to_16_bits_open(scale, zero, rms, tmp_path):
    codes = np.frombuffer(encode(capture(rms), "cu8"), np.uint8)
    assert read(tmp_path, ((codes - zero) / 128 * scale).astype("<i2").tobytes(), "cs16").info.total_samples == N


@pytest.mark.parametrize("scale", [1e-9, 1, 2**31])
@pytest.mark.parametrize("bad", [np.nan, np.inf, 0])
@pytest.mark.parametrize("where", [slice(None), slice(N // 2), slice(None, None, 100)])
def test_floats_at_any_scale_and_with_dead_samples_open(scale, bad, where, tmp_path):
    iq = capture() * np.float32(scale)
    iq[where] = complex(bad, bad)
    assert read(tmp_path, iq.tobytes(), "cf32").info.total_samples == N


def test_random_bytes_are_not_floats(tmp_path):
    with pytest.raises(InputError, match="not cf32"):
        read(tmp_path, np.random.default_rng(0).bytes(N), "cf32")
