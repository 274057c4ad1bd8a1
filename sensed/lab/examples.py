"""Labelled frames for training and testing: the paper's scenario, and what radios deliver."""

import numpy as np

from sensed.lab import signals
from sensed.stream import CHANNEL_RATE_HZ, FRAME_SAMPLES, Floats, Samples

_SAMPLE = np.arange(FRAME_SAMPLES)
_T_S = _SAMPLE / CHANNEL_RATE_HZ
_GROUP = 8
"""Examples that share a transmitter's settings and a kind of noise; each has its own data, gains and noise."""

# Share of the examples, and the SNR near which one receiver in Gaussian noise begins to find that kind.
_TRANSMITTERS = {
    "paper": (0.29, -8.5),
    "white": (0.02, -1.0),
    "lora7": (0.08, -6.5),
    "lora8": (0.04, -7.5),
    "lora9": (0.03, -8.5),
    "lora10": (0.03, -9.5),
    "lora11": (0.03, -10.5),
    "lora12": (0.07, -11.0),
    "fsk": (0.12, -8.5),
    "ook": (0.07, -9.5),
    "qpsk": (0.04, -7.5),
    "qam": (0.04, -7.5),
    "ofdm": (0.05, -5.5),
    "noise": (0.04, -5.0),
    "tone": (0.05, -11.0),
}


def _amplitude(level_db: Floats) -> Floats:
    return np.asarray(10 ** (level_db / 20), np.float32)


def faded(
    rng: np.random.Generator,
    source: signals.Waveform,
    count: int,
    receivers: int,
    snr_db: Floats,
    samples: int = FRAME_SAMPLES,
) -> Samples:
    """[count, receiver, sample] of one transmitter at random timing, with a CN(0, 1) gain per receiver and frame."""
    clean = source(rng.uniform(0, 100, (count, 1, 1)) + np.arange(samples) / CHANNEL_RATE_HZ)
    return np.asarray(clean * signals.gaussian_noise(rng, (count, receivers, 1)) * _amplitude(snr_db), np.complex64)


def paper_frames(
    rng: np.random.Generator,
    count: int,
    snr_db: float | None,
    beta: float,
    receivers: int = 4,
    samples: int = FRAME_SAMPLES,
) -> Samples:
    """The paper's scenario: RRC QPSK at 8 samples a symbol in generalised Gaussian noise. No SNR means noise alone."""
    frames = signals.noise(rng, (count, receivers, samples), beta)
    if snr_db is not None:
        source = signals.waveform("qpsk", rng, symbols=64 * count)
        frames += faded(rng, source, count, receivers, np.array(snr_db), samples)
    return frames


def in_own_noise(rng: np.random.Generator, noise: Samples) -> tuple[Samples, Floats]:
    """Add simulated transmitters to half of [example, receiver, 256] of real noise. Returns frames and labels."""
    frames, receivers, occupied = noise.copy(), noise.shape[1], len(noise) // (2 * _GROUP) * _GROUP
    for first in range(0, occupied, _GROUP):
        frames[first : first + _GROUP] += _transmission(rng, _kind(rng), 2.0, receivers)[0]
    return frames, (np.arange(len(frames)) < occupied).astype(np.float32)


def field_batch(rng: np.random.Generator, count: int) -> list[tuple[Samples, Floats]]:
    """Frames and labels for each of several numbers of receivers."""
    groups = count // (2 * _GROUP)
    large = int(rng.choice([2, 3, 3, 5, 6, 8, 8, 12, 16]))
    shares = {1: 5, 2: 2, 4: 7}
    shares[large] = shares.get(large, 0) + 2
    batch = []
    for receivers, share in shares.items():
        frames, labels = zip(*(_field_group(rng, receivers) for _ in range(max(1, groups * share // 16))), strict=True)
        batch.append((np.concatenate(frames), np.concatenate(labels)))
    return batch


def _field_group(rng: np.random.Generator, receivers: int) -> tuple[Samples, Floats]:
    """Occupied frames, then vacant ones in the same conditions, with their labels."""
    kind = _kind(rng)
    shape = (2 * _GROUP, receivers, FRAME_SAMPLES)
    beta = 2.0
    if rng.random() < (0.65 if kind == "paper" else 0.25):
        beta = float(rng.choice([0.5, 1.0, np.exp(rng.uniform(np.log(0.27), np.log(2)))], p=[0.25, 0.2, 0.55]))
    frames = signals.noise(rng, shape, beta)
    if beta == 2 and rng.random() < 0.4:  # before the impulses, or each notch would ring like a tone
        frames = _coloured(rng, frames)
    if beta == 2 and rng.random() < 0.25:
        frames *= _impulse_envelope(rng, shape)

    received, snr_db = _transmission(rng, kind, beta, receivers)
    # Lower odds of a signal in peaky noise lower its scores, so that one threshold holds for every β.
    occupied = _GROUP if beta > 1.85 else _GROUP // 2
    frames[:occupied] += received[:occupied]

    if beta == 2 and rng.random() < 0.1:
        step = np.float32(rng.uniform(0.1, 1.2))
        codes = np.clip(np.rint(frames.view(np.float32) / step), -128, 127)
        frames = (codes * step / np.sqrt(1 + step**2 / 6, dtype=np.float32)).view(np.complex64)
    floor_error_db = rng.choice([0.05, 0.15, 0.4], p=[0.45, 0.4, 0.15]) * rng.standard_normal((*shape[:2], 1))
    if rng.random() < 0.03:  # a receiver has gone dead, or its floor has just fallen
        fallen = rng.random(floor_error_db.shape) < rng.choice([0.3, 1])
        fallen[np.arange(occupied), np.abs(received[:occupied]).sum(2).argmax(1)] = False
        fallen[:occupied] &= snr_db[:occupied] > -3
        floor_error_db = np.where(fallen, rng.choice([-np.inf, -20, -3]), floor_error_db)
    labels = (np.arange(len(frames)) < occupied).astype(np.float32)
    return np.asarray(frames * _amplitude(floor_error_db), np.complex64), labels


def _kind(rng: np.random.Generator) -> str:
    kinds = list(_TRANSMITTERS)
    return kinds[rng.choice(len(kinds), p=[share for share, _ in _TRANSMITTERS.values()])]


def _transmission(rng: np.random.Generator, kind: str, beta: float, receivers: int) -> tuple[Samples, Floats]:
    """A group's signals, most of them near the limit of detection, and their SNRs."""
    peak_gain_db = np.interp(beta, [0.27, 0.5, 0.7, 1, 1.4, 2], [17, 10, 5.5, 2.2, 0.2, 0])
    limit_db = _TRANSMITTERS[kind][1] - peak_gain_db - 6.5 * np.log10(receivers)
    snr_db = limit_db + rng.normal(0.5, 2.5, (_GROUP, 1, 1))
    snr_db = np.where(
        rng.random(snr_db.shape) < (0.7 if kind == "white" else 0.16),
        limit_db + (50 - limit_db) * rng.random(snr_db.shape) ** 2,
        snr_db,
    )
    if kind == "paper":
        received = faded(rng, signals.waveform("qpsk", rng, symbols=512), _GROUP, receivers, snr_db)
    elif kind == "white":  # wider than the channel, and different at each receiver
        received = signals.gaussian_noise(rng, (_GROUP, receivers, FRAME_SAMPLES)) * _amplitude(snr_db)
    else:
        received = _received(rng, kind, receivers, snr_db)
    return received, snr_db


def _transmitter(rng: np.random.Generator, kind: str) -> tuple[signals.Waveform, float]:
    """A waveform with random settings, and its bandwidth."""
    if kind == "fsk":
        baud = np.exp(rng.uniform(np.log(1e3), np.log(100e3)))
        deviation_hz = min(50e3, max(baud / 4, np.exp(rng.uniform(np.log(2e3), np.log(60e3)))))
        return signals.fsk(rng.choice([-1.0, 1.0], 512), baud, deviation_hz), 2 * deviation_hz + baud
    if kind in signals.LORA_KINDS:
        width_hz = rng.choice([62.5e3, 125e3, 250e3], p=[0.07, 0.86, 0.07])
    else:
        low_hz, high_hz = {"ook": (3e3, 60e3), "tone": (1, 2), "ofdm": (30e3, 200e3), "noise": (15e3, 400e3)}.get(
            kind, (5e3, 180e3)
        )
        width_hz = np.exp(rng.uniform(np.log(low_hz), np.log(high_hz)))
    return signals.waveform(kind, rng, width_hz, symbols=512), width_hz


def _received(rng: np.random.Generator, kind: str, receivers: int, snr_db: Floats) -> Samples:
    source, width_hz = _transmitter(rng, kind)
    room_hz = max(5e3, (CHANNEL_RATE_HZ - width_hz) / 2)
    offset_hz = rng.uniform(-room_hz, room_hz, (_GROUP, 1, 1)) * rng.choice([0.15, 1], (_GROUP, 1, 1), p=[0.3, 0.7])
    start_s = rng.uniform(0, 100, (_GROUP, 1, 1))
    if receivers > 1 and rng.random() < 0.55:  # free-running: each has its own clock and carrier
        start_s = start_s + rng.uniform(0, 5e-3, (_GROUP, receivers, 1))
        offset_hz = offset_hz + rng.uniform(-1, 1, (_GROUP, receivers, 1)) * rng.choice([3e3, 25e3])
        snr_db = snr_db + 2.5 * np.log10(receivers)
    clean = source(start_s + _T_S) * signals.rotation(offset_hz * _T_S)

    gains = signals.gaussian_noise(rng, (_GROUP, receivers, 1))
    if rng.random() < 0.5:
        gains *= _amplitude(rng.uniform(-13, 0, gains.shape))
    if rng.random() < 0.15:
        gains[:, 1:] *= rng.random((_GROUP, receivers - 1, 1)) < 0.3  # most are deaf
    gains /= np.sqrt(np.mean(np.abs(gains) ** 2, axis=1, keepdims=True))

    edge = rng.integers(48, FRAME_SAMPLES - 48, (_GROUP, 1, 1))
    on = ((edge <= _SAMPLE) ^ (rng.random(edge.shape) < 0.5)) | (rng.random(edge.shape) > 0.12)
    return np.asarray(clean * on * gains * _amplitude(snr_db) / np.sqrt(on.mean(-1, keepdims=True)), np.complex64)


def _impulse_envelope(rng: np.random.Generator, shape: tuple[int, int, int]) -> Floats:
    """Bursts of broadband noise, 5 to 200 µs long and 5 to 35 dB up, at one receiver or at all of them together."""
    size = (shape[0], shape[1] if rng.random() < 0.7 else 1, 1)
    envelope = np.ones(shape, np.float32)
    for _ in range(rng.integers(1, 4)):
        after = _SAMPLE - rng.integers(-128, FRAME_SAMPLES + 128, size)
        inside = (after >= 0) & (after < np.exp(rng.uniform(0, np.log(40), size)))
        envelope = np.maximum(envelope, inside * _amplitude(rng.uniform(5, 35, size)))
    return envelope


def _coloured(rng: np.random.Generator, frames: Samples) -> Samples:
    """What a noise model leaves: a few percent of ripple, no DC, and sometimes a notch where a spur was."""
    size = (*frames.shape[:2], 1)
    cycles = rng.integers(1, 9, size) * _SAMPLE / FRAME_SAMPLES + rng.random(size)
    gain = 1 + np.float32(rng.uniform(0, 0.03)) * signals.rotation(cycles).real
    from_notch = np.abs(_SAMPLE - rng.integers(-FRAME_SAMPLES, 2 * FRAME_SAMPLES, size))
    gain[from_notch <= rng.integers(1, 4)] = 0.3
    gain[..., 0] = 0
    return np.asarray(np.fft.ifft(np.fft.fft(frames) * gain), np.complex64)
