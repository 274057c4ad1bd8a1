"""Captures as a radio would deliver them, made block by block so that their length does not matter."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from sensed.lab import seeds, signals
from sensed.sources.base import Block, SourceInfo
from sensed.sources.formats import decode, encode
from sensed.stream import CHANNEL_RATE_HZ, Floats, Samples

_BLOCK_SAMPLES = 1 << 16
_CODE = 1 / 128
_FILTER_S = 200e-6


@dataclass(frozen=True)
class Packet:
    start_s: float
    duration_s: float
    snr_db: float
    """Over the noise in 200 kHz, before fading and the receiver's own loss."""
    kind: str = "lora7"
    offset_hz: float = 0.0
    """From the capture's centre."""
    bandwidth_hz: float | None = None
    band_limited: bool = False
    """Filtered at the transmitter, so that nothing is left 25 kHz beyond its bandwidth."""

    @property
    def end_s(self) -> float:
        return self.start_s + self.duration_s

    @property
    def width_hz(self) -> float:
        return signals.default_bandwidth_hz(self.kind) if self.bandwidth_hz is None else self.bandwidth_hz


@dataclass(frozen=True)
class Radio:
    """How one receiver differs from the ideal."""

    signal_db: float = 0.0
    gain_db: float = 0.0
    delay_s: float = 0.0
    carrier_error_hz: float = 0.0
    dc_codes: complex = 0
    image_db: float = -np.inf


@dataclass(frozen=True)
class Scene:
    duration_s: float
    rate_hz: float = 1.2e6
    packets: Sequence[Packet] = ()
    noise_codes: float = 8.0
    """rms of I, in 8-bit codes."""
    beta: float = 2.0
    seed: int = 0
    fading: bool = False
    """One Rayleigh gain per packet and receiver."""
    radios: Sequence[Radio] = field(default=(Radio(),))
    """Repeated where there are more receivers."""
    floor_db: Callable[[Floats], Floats] | None = None
    """How the noise alone changes with time, in seconds."""
    impulses_per_s: float = 0.0
    """Bursts of broadband noise, 2 to 200 µs long and 10 to 30 dB above the rest."""

    @property
    def samples(self) -> int:
        return round(self.duration_s * self.rate_hz)

    def blocks(self, receiver: int = 0) -> Iterator[Samples]:
        radio = self.radios[receiver % len(self.radios)]
        rng = seeds.generator(seeds.SCENES, self.seed, 0, receiver)
        spans = np.array([(packet.start_s, packet.end_s) for packet in self.packets]).reshape(-1, 2) + radio.delay_s
        on_air: dict[int, Callable[[int, int], Samples]] = {}
        for first in range(0, self.samples, _BLOCK_SAMPLES):
            count = min(_BLOCK_SAMPLES, self.samples - first)
            iq = self._noise(rng, first, count)
            edges = np.clip(np.rint(np.add(spans, [-_FILTER_S, _FILTER_S]) * self.rate_hz) - first, 0, count).astype(
                int
            )
            heard = np.flatnonzero(edges[:, 1] > edges[:, 0]).tolist()
            on_air = {index: on_air.get(index) or self._received(index, receiver, radio) for index in heard}
            for index, render in on_air.items():
                low, high = edges[index]
                iq[low:high] += render(first + low, first + high)
            if radio.image_db > -np.inf:
                iq += np.float32(10 ** (radio.image_db / 20)) * iq.conj()
            iq *= np.float32(self.noise_codes * _CODE * 2**0.5 * 10 ** (radio.gain_db / 20))
            yield iq + np.complex64(radio.dc_codes * _CODE)

    def _noise(self, rng: np.random.Generator, first: int, count: int) -> Samples:
        iq = signals.noise(rng, (count,), self.beta)
        for start in rng.integers(count, size=rng.poisson(self.impulses_per_s * count / self.rate_hz)):
            length = 1 + int(self.rate_hz * 2e-6 * 100 ** rng.random())
            iq[start : start + length] *= 10 ** (rng.uniform(10, 30) / 20)
        if self.floor_db is not None:
            iq *= (10 ** (self.floor_db((first + np.arange(count)) / self.rate_hz) / 20)).astype(np.float32)
        return iq

    def _received(self, index: int, receiver: int, radio: Radio) -> Callable[[int, int], Samples]:
        """One packet at one receiver, as a function from a range of samples, against noise of unit total power."""
        packet = self.packets[index]
        source = signals.waveform(packet.kind, seeds.generator(seeds.SCENES, self.seed, 1, index), packet.bandwidth_hz)
        gain = signals.gaussian_noise(seeds.generator(seeds.SCENES, self.seed, 2, index, receiver), (1,))[0]
        gain = gain if self.fading else gain / abs(gain)
        gain *= np.float32(10 ** ((packet.snr_db + radio.signal_db) / 20) * np.sqrt(CHANNEL_RATE_HZ / self.rate_hz))
        taps = _transmit_filter(packet.width_hz, self.rate_hz) if packet.band_limited else np.ones(1, np.float32)
        margin = len(taps) // 2

        def render(low: int, high: int) -> Samples:
            t = np.arange(low - margin, high + margin) / self.rate_hz - packet.start_s - radio.delay_s
            keyed = source(t) * ((t >= 0) & (t < packet.duration_s))
            carrier = signals.rotation((packet.offset_hz + radio.carrier_error_hz) * t[margin : len(t) - margin])
            return np.asarray((np.convolve(keyed, taps, "valid") if margin else keyed) * carrier * gain)

        return render

    def write(self, path: Path | str, receiver: int = 0) -> None:
        """Save as a raw file, in the format that its suffix names."""
        path = Path(path)
        with path.open("wb") as file:
            for iq in self.blocks(receiver):
                file.write(encode(iq, path.suffix[1:]))

    def source(self, receiver: int = 0, center_hz: float = 0.0, format: str = "cu8") -> "SceneSource":
        return SceneSource(self, receiver, center_hz, format)


@cache
def _transmit_filter(width_hz: float, rate_hz: float) -> Floats:
    lag = np.arange(-int(_FILTER_S * rate_hz), int(_FILTER_S * rate_hz) + 1)
    taps = np.sinc(lag * (width_hz + 25e3) / rate_hz) * np.kaiser(len(lag), 8)
    return np.asarray(taps / taps.sum(), np.float32)


@dataclass(frozen=True)
class SceneSource:
    """One receiver's view of a scene, as if it had been saved in `format` and opened again."""

    scene: Scene
    receiver: int
    center_hz: float
    format: str

    @property
    def info(self) -> SourceInfo:
        code_step = _CODE if self.format in ("cu8", "cs8") else None
        return SourceInfo(
            "scene", self.scene.rate_hz, self.center_hz, code_step=code_step, total_samples=self.scene.samples
        )

    def blocks(self) -> Iterator[Block]:
        for index, iq in enumerate(self.scene.blocks(self.receiver)):
            yield Block(decode(encode(iq, self.format), self.format), index * _BLOCK_SAMPLES, self.center_hz)

    def close(self) -> None:
        """Nothing is open."""


def traffic(
    rng: np.random.Generator,
    duration_s: float,
    kinds: Sequence[str],
    snr_db: float,
    packet_s: float = 0.046,
    per_s: float = 3.0,
    channel_offset_hz: float = 0.0,
) -> list[Packet]:
    """Packets at irregular times, each at a random offset that fits the channel."""
    packets: list[Packet] = []
    idle_s = max(0.03, 1 / per_s - packet_s)
    start_s = idle_s * rng.uniform(0.5, 1.5)
    while start_s + packet_s + 0.05 < duration_s:
        kind = kinds[len(packets) % len(kinds)]
        room_hz = max(0, CHANNEL_RATE_HZ - max(20e3, signals.default_bandwidth_hz(kind))) / 2
        packets.append(Packet(start_s, packet_s, snr_db, kind, channel_offset_hz + rng.uniform(-room_hz, room_hz)))
        start_s += packet_s + idle_s * rng.uniform(0.5, 1.5)
    return packets
