"""Transmitters, noise and fading. A waveform is a function of time, so it can be sampled at any rate and delay."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from sensed.errors import InputError
from sensed.stream import Floats, Samples

Waveform = Callable[[Floats], Samples]
"""Seconds (float64, any shape) to samples of unit mean power."""

LORA_KINDS = tuple(f"lora{factor}" for factor in range(7, 13))
KINDS = (*LORA_KINDS, "fsk", "ook", "qpsk", "qam", "ofdm", "tone", "noise")
_DEFAULT_BANDWIDTH_HZ = {
    "fsk": 60e3,
    "ook": 4e3,
    "qpsk": 33_750,
    "qam": 33_750,
    "ofdm": 100e3,
    "tone": 0,
    "noise": 100e3,
}
PAPER_ROLLOFF = 0.35
_PULSE_SYMBOLS, _PULSE_STEPS = 8, 256


def check_kind(kind: str) -> str:
    if kind not in KINDS:
        raise InputError(f"unknown signal {kind!r}: choose from {', '.join(KINDS)}")
    return kind


def default_bandwidth_hz(kind: str) -> float:
    return _DEFAULT_BANDWIDTH_HZ.get(kind, 125e3)


def rotation(cycles: Floats) -> Samples:
    """exp(2πj · cycles), reduced in double precision first so that late samples keep their phase."""
    radians = (cycles - np.rint(cycles)).astype(np.float32) * np.float32(2 * np.pi)
    out = np.empty(radians.shape, np.complex64)
    out.real, out.imag = np.cos(radians), np.sin(radians)
    return out


def waveform(kind: str, rng: np.random.Generator, bandwidth_hz: float | None = None, symbols: int = 4096) -> Waveform:
    """A transmitter whose random data repeats after `symbols`."""
    check_kind(kind)
    width_hz = default_bandwidth_hz(kind) if bandwidth_hz is None else bandwidth_hz
    if kind in LORA_KINDS:
        chips = 2 ** int(kind.removeprefix("lora"))
        return _lora(rng.integers(chips, size=symbols) / chips, chips, width_hz)
    if kind == "fsk":  # Carson's rule, with a deviation equal to the bit rate
        return fsk(rng.choice([-1.0, 1.0], symbols), width_hz / 3, width_hz / 3)
    if kind == "ook":  # Manchester coded, so that half of any stretch is on
        bits = rng.integers(2, size=symbols)
        levels = (np.sqrt(2) * np.stack([bits, 1 - bits], 1).ravel()).astype(np.complex64)
        return lambda t: levels.take(np.floor(t * width_hz / 2).astype(int), mode="wrap")
    if kind == "tone":
        return lambda t: np.ones(t.shape, np.complex64)
    if kind == "noise":
        return pulse_shaped(gaussian_noise(rng, (16 * symbols,)), width_hz, 0.15)
    if kind == "ofdm":
        return pulse_shaped(_ofdm_samples(rng, symbols), width_hz * 64 / 52, 0.15)
    points = _constellation(rng, 2 if kind == "qpsk" else 4, (symbols,))
    return pulse_shaped(points, width_hz / (1 + PAPER_ROLLOFF), PAPER_ROLLOFF)


def _lora(shifts: Floats, chips: int, bandwidth_hz: float) -> Waveform:
    def sample(t: Floats) -> Samples:
        index, u = np.divmod(t * (bandwidth_hz / chips), 1.0)
        shift = shifts.take(index.astype(int), mode="wrap")
        return rotation(chips * (u * (u / 2 + shift - 0.5) - np.maximum(u + shift - 1, 0)))

    return sample


def fsk(levels: Floats, baud: float, deviation_hz: float) -> Waveform:
    """Continuous-phase keying to `levels` times the deviation."""
    levels = np.concatenate([levels, -levels])  # the phase comes back, so the data can repeat without a jump
    before = np.cumsum(levels) - levels

    def sample(t: Floats) -> Samples:
        whole, u = np.divmod(t * baud, 1.0)
        index = whole.astype(int) % len(levels)
        return rotation((before[index] + levels[index] * u) * (deviation_hz / baud))

    return sample


def _constellation(rng: np.random.Generator, levels: int, shape: tuple[int, ...]) -> Samples:
    axis = np.arange(1 - levels, levels, 2) / np.sqrt(2 * (levels**2 - 1) / 3)
    return np.asarray(rng.choice(axis, shape) + 1j * rng.choice(axis, shape), np.complex64)


def _ofdm_samples(rng: np.random.Generator, symbols: int) -> Samples:
    carriers = _constellation(rng, 2, (symbols // 16 + 1, 64))
    carriers[:, 26:38] = 0
    bodies = np.fft.ifft(carriers, norm="ortho") * np.sqrt(64 / 52)
    return np.concatenate([bodies[:, -16:], bodies], axis=1).ravel().astype(np.complex64)


@cache
def _pulse_table(rolloff: float) -> NDArray[np.float32]:
    """[tap, fraction of a symbol] of the root-raised-cosine pulse, with unit energy."""
    t = np.arange(_PULSE_SYMBOLS - 1, -_PULSE_SYMBOLS - 1, -1)[:, None] + (np.arange(_PULSE_STEPS) + 0.5) / _PULSE_STEPS
    top = np.sin(np.pi * t * (1 - rolloff)) + 4 * rolloff * t * np.cos(np.pi * t * (1 + rolloff))
    pulse = top / (np.pi * t * (1 - (4 * rolloff * t) ** 2))
    return np.asarray(pulse / np.sqrt(np.sum(pulse**2) / _PULSE_STEPS), np.float32)


def pulse_shaped(points: Samples, baud: float, rolloff: float) -> Waveform:
    table = _pulse_table(rolloff)
    ring = np.concatenate([points, points[: len(table)]])

    def sample(t: Floats) -> Samples:
        whole, step = np.divmod(np.floor(t * (baud * _PULSE_STEPS)).astype(int), _PULSE_STEPS)
        whole %= len(points)
        out = np.zeros(t.shape, np.complex64)
        for tap, weights in enumerate(table):
            out += ring[tap:][whole] * weights[step]
        return out

    return sample


def gaussian_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> Samples:
    """CN(0, 1): also one Rayleigh gain for each element."""
    return (rng.standard_normal((*shape, 2), np.float32) * np.float32(0.5**0.5)).view(np.complex64)[..., 0]


def noise(rng: np.random.Generator, shape: tuple[int, ...], beta: float = 2.0) -> Samples:
    """Independent generalised Gaussian I and Q of shape `beta`, with unit total power in expectation."""
    if beta == 2:
        return gaussian_noise(rng, shape)
    # Gamma(1 + 1/β) to the power 1/β, times a uniform on ±1, has density proportional to exp(-|x|^β).
    size = rng.standard_gamma(1 + 1 / beta, (*shape, 2), np.float32) ** np.float32(1 / beta)
    scale = np.float32(np.exp((gammaln(1 / beta) - gammaln(3 / beta)) / 2) * 2**0.5)
    parts = size * (rng.random((*shape, 2), np.float32) - np.float32(0.5)) * scale
    return np.asarray(parts, np.float32).view(np.complex64)[..., 0]
