import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sensed.link import wire
from sensed.link.packing import MAX_PEAK, Batch, pack
from sensed.stream import FRAME_S, NOTE
from tests.helpers import CHANNEL, noise_batch, noise_run

HEADER = wire.Header(7, 100, 3, 1.8e9, clock_epoch=2)
HELLO = wire.Hello(id="roof", session=5, pace="live", channels_hz=(CHANNEL,), sent_s=1.0)


def encoded(batch, header=HEADER):
    return wire.encode_samples(header, wire.encode_body(batch))


def unpacked(run):
    frames = np.empty((len(run.peaks), 256), np.complex64)
    run.unpack_into(frames)
    return frames


def cause(data):
    with pytest.raises(wire.BadMessage) as raised:
        wire.decode(data)
    return raised.value.cause


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("level", [1e-6, 1, 1e4])
def test_samples_come_back_within_half_a_code_of_each_frames_own_peak(bits, level):
    runs = [noise_run(5, 3), noise_run(9, 4), noise_run(5, 7, CHANNEL + 200_000)]
    runs[0].frames[1] *= level
    header, batch = wire.decode(encoded(Batch((CHANNEL, CHANNEL + 200_000), 5, 13, pack(runs, bits))))
    assert header == HEADER
    assert (batch.from_frame, batch.until_frame) == (5, 13)
    for sent, got in zip(runs, batch.runs, strict=True):
        assert (got.channel_hz, got.first_frame) == (sent.channel_hz, sent.first_frame)
        np.testing.assert_array_equal(got.notes, sent.notes)
        half_code = np.abs(sent.frames.view(np.float32)).max(axis=1, keepdims=True) / (2**bits - 2)
        assert (np.abs((unpacked(got) - sent.frames).view(np.float32)) <= 1.02 * half_code).all()


def test_silent_and_enormous_frames_stay_valid():
    run = noise_run(0, 2)
    run.frames[0], run.frames[1] = 0, run.frames[1] * 1e20
    frames = unpacked(wire.decode(encoded(Batch((CHANNEL,), 0, 2, pack([run], 16))))[1].runs[0])
    assert not frames[0].any()
    assert np.abs(frames[1].view(np.float32)).max() == pytest.approx(MAX_PEAK)


@pytest.mark.parametrize(("bits", "limit"), [(16, 8e6), (8, 4e6)])
def test_a_channel_fits_its_network_rate_and_the_logged_figure_is_near(bits, limit):
    rate = 8 * len(encoded(noise_batch(0, 8, bits=bits))) / (8 * FRAME_S)
    assert rate < limit
    assert wire.bits_per_second(bits) == pytest.approx(rate, rel=0.03)


def test_the_largest_message_fits_the_limit():
    channels_hz = range(wire.MAX_CHANNELS)
    runs = [noise_run(2 * n, 1, hz) for hz in channels_hz for n in range(wire.MAX_MESSAGE_FRAMES // wire.MAX_CHANNELS)]
    assert wire.decode(encoded(Batch(tuple(channels_hz), 0, 99, pack(runs, 16))))[1].n_frames == wire.MAX_MESSAGE_FRAMES


@pytest.mark.parametrize("field", [name for name in NOTE.names if NOTE[name].kind == "f"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_every_float_of_the_notes_must_be_finite(field, value):
    batch = noise_batch(0, 3)
    batch.runs[0].notes[field][2] = value
    assert cause(encoded(batch)) == "non_finite"


def test_each_kind_of_bad_message_has_its_cause():
    good = encoded(noise_batch(0, 3))
    assert cause(good[:4] + b"\x02" + good[5:]) == "version"
    assert cause(good + bytes(wire.MAX_MESSAGE_BYTES)) == "oversized"
    assert cause(encoded(noise_batch(0, wire.MAX_MESSAGE_FRAMES + 1))) == "oversized"
    assert cause(encoded(noise_batch(0, 3), wire.Header(0, 0, 0, np.nan))) == "non_finite"
    overlapping = Batch((CHANNEL,), 0, 9, pack([noise_run(0, 4), noise_run(3, 4)], 16))
    unannounced = Batch((CHANNEL + 1,), 0, 9, pack([noise_run(0, 4)], 16))
    control_characters = wire.encode_control(HELLO).replace(b"roof", rb"\u001b[2J")
    for data in (b"", good[:-1], good + b"\0", encoded(overlapping), encoded(unannounced), control_characters):
        assert cause(data) == "malformed"


SEEDS = [encoded(noise_batch(4, 2, (1, 2), bits=8)), encoded(noise_batch(0, 1)), wire.encode_control(HELLO)]


def refused_or_safe(data):
    try:
        message = wire.decode(data)
    except wire.BadMessage:
        return
    for run in message[1].runs if isinstance(message, tuple) else ():
        assert np.isfinite(unpacked(run)).all()
        assert run.channel_hz in message[1].channels_hz


@settings(max_examples=600)
@given(
    st.sampled_from(SEEDS),
    st.lists(st.tuples(st.one_of(st.integers(0, 130), st.integers(-130, -1)), st.integers(0, 255)), max_size=6),
)
def test_a_damaged_message_is_refused_or_is_safe_to_use(good, changes):
    data = bytearray(good)
    for at, value in changes:
        data[at % len(data)] = value
    refused_or_safe(bytes(data))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 40), st.integers(1, 60)), max_size=8), st.integers(3, 50))
def test_splitting_keeps_every_frame_and_never_promises_too_early(spans, max_frames):
    ends, runs = [0, 0, 0], []
    for channel, gap, length in spans:
        runs.append(noise_run(ends[channel] + gap, length, channel))
        ends[channel] += gap + length
    batch = Batch((0, 1, 2), 0, max(ends), pack(runs, 16))

    def content(batches):
        rows = ((run, n) for one in batches for run in one.runs for n in range(len(run.peaks)))
        return sorted((run.channel_hz, run.first_frame + n, run.codes[n].tobytes()) for run, n in rows)

    parts = [wire.decode(encoded(part))[1] for part in batch.split(max_frames)]
    assert content(parts) == content([batch])
    assert all(part.n_frames <= max_frames for part in parts)
    assert [part.from_frame for part in parts] + [batch.until_frame] == [0] + [part.until_frame for part in parts]
