"""Cut 200 kS/s channels out of a capture at any rate, by overlap-save: one large FFT, and a small inverse for each."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.fft import next_fast_len

from sensed.dsp.blanker import Blanker
from sensed.dsp.fourier import LongFft, ifft
from sensed.errors import InputError
from sensed.stream import CHANNEL_RATE_HZ, FRAME_SAMPLES, Floats, Samples

BLOCK_FRAMES = 8
BLOCK_SAMPLES = BLOCK_FRAMES * FRAME_SAMPLES
_MARGIN_SAMPLES = 96
_TAPER_SAMPLES = 40
"""The outer part of each margin fades, so that a strong signal does not smear over the view of the capture."""
_HALF_TRANSITION_HZ = 12e3
_GROUP = 4
"""Blocks that share one pass of vector instructions."""
_CACHED_FILTERS, _CACHED_DELAYS = 256, 32
_FULL_SCALE = (0.98, 1.01)


class Slice(NamedTuple):
    """Up to eight frames of every channel, with a view of the whole capture over that time."""

    first_frame: int
    frames: Samples
    """[channel, frame, 256]."""
    capture_power: Floats
    """Power in each band of the capture, from its lowest frequency up."""
    overload: bool
    blanked: float
    """See `Blanker.process`."""


class Channeliser:
    """The filter is power-complementary about ±100 kHz, so white noise stays white after its edges have aliased.

    Frames lie on a grid that starts at sample 0. `put` takes unbroken samples; call `flush` before a jump.
    """

    def __init__(
        self, rate_hz: float, offsets_hz: Sequence[float], band_hz: float, blanker: Blanker | None = None
    ) -> None:
        if rate_hz < CHANNEL_RATE_HZ:
            raise InputError(f"a rate of {rate_hz:g} S/s is less than one channel: sensed needs 200k or more")
        self._blanker = blanker
        self._ratio = (Fraction(rate_hz) / CHANNEL_RATE_HZ).limit_denominator(10**6)
        self._in_steps, self._out_steps = self._ratio.as_integer_ratio()
        self._n_out = _output_size(self._ratio)
        self._n_in = round(self._n_out * self._ratio)
        bin_hz = rate_hz / self._n_in
        self._shifts = np.rint(np.array(offsets_hz) / bin_hz).astype(np.int64)
        self.offsets_hz = self._shifts * bin_hz
        """The offsets as tuned, within 50 Hz of those asked for."""

        self._reach = int(_HALF_TRANSITION_HZ / bin_hz)
        # In the order of the inverse transform, and then the bins past either edge, which alias onto its middle.
        low, high = -(self._n_out // 2), (self._n_out + 1) // 2
        self._bins = np.r_[0:high, low:0, low - self._reach : low, high : high + self._reach]
        self._aliased = slice(high - self._reach, high + self._reach)
        beyond = np.clip((np.abs(self._bins) - self._n_out / 2) / self._reach, -1, 1)
        response = np.sin(np.pi / 2 * np.cos(np.pi / 4 * (1 + beyond)) ** 2)
        wanted = self._shifts[:, None] + self._bins
        self._gather = wanted % self._n_in
        # A capture of one channel's width wraps onto itself: there, each frequency is taken once, in full.
        wraps = len(self._bins) > self._n_in
        inside = np.abs(self._bins + 0.25) < self._n_out / 2 if wraps else response
        self._response = (inside * (np.abs(wanted + 0.25) < self._n_in / 2) * self._n_out / self._n_in).astype(
            np.float32
        )
        # At the usual rates, the mixers' phases at the windows' starts go round a short cycle.
        self._cycle = self._n_in // math.gcd(self._n_in, *self._shifts.tolist())
        self._filter = _filters(self._response, self._bins, self._shifts, self._n_in, self._out_steps)

        fade = np.hanning(2 * round(_TAPER_SAMPLES * self._ratio)).astype(np.complex64)
        self._fade_in, self._fade_out = np.split(fade, 2)
        self._long_fft = LongFft(self._n_in)
        self._band_bins = int(band_hz / bin_hz + 1e-6)
        self._side_bands = self._n_in // (2 * self._band_bins)
        self._band_scale = band_hz / bin_hz / self._band_bins / self._n_in**2
        self._band_scale /= 1 - 1.25 * _TAPER_SAMPLES / self._n_out  # what the fades take
        self.band_centres_hz = (np.arange(-self._side_bands, self._side_bands) + 0.5) * self._band_bins * bin_hz

        self._pieces: deque[tuple[int, Samples]] = deque()
        """Input that is still needed, each piece with the index of its first sample."""
        self._next_frame = 0

    @property
    def waiting_frame(self) -> int | None:
        """The first frame that has yet to come out of the samples taken so far, unless they were flushed."""
        return self._next_frame if self._pieces else None

    def needed_sample(self, blocks: int) -> int:
        """How far the samples must reach for that many more blocks, if they go on from the `waiting_frame`."""
        return self._window_start(self._next_frame + (blocks - 1) * BLOCK_FRAMES)[0] + self._n_in

    def put(self, iq: Samples, first_sample: int) -> None:
        """Take one or more samples. They are kept without a copy until used, so the caller must not change them."""
        if not self._pieces:
            self._next_frame = -(-first_sample // (FRAME_SAMPLES * self._ratio))
            lead = max(0, first_sample - self._window_start(self._next_frame)[0])
            self._pieces.append((first_sample - lead, np.full(lead, iq[0])))  # holding a value keeps DC from clicking
        self._pieces.append((first_sample, iq))

    def take(self, whole_groups: bool = False) -> list[Slice]:
        """As many whole blocks as the samples so far allow, or only the groups of them that are quickest to cut."""
        if not self._pieces:
            return []
        (first_sample, last), blocks = self._pieces[-1], 0
        while self.needed_sample(blocks + 1) <= first_sample + len(last):
            blocks += 1
        return self._drain(BLOCK_FRAMES * (blocks - blocks % _GROUP * whole_groups))

    def flush(self) -> list[Slice]:
        if not self._pieces:
            return []
        first_sample, last = self._pieces[-1]
        self._pieces.append((first_sample + len(last), np.full(self._n_in, last[-1])))
        slices = self._drain((first_sample + len(last)) // (FRAME_SAMPLES * self._ratio) - self._next_frame)
        self._pieces.clear()
        return slices

    def _window_start(self, frame: int) -> tuple[int, int]:
        """As a sample of the input, and the `_out_steps`ths of one that are left over."""
        return divmod((frame * FRAME_SAMPLES - _MARGIN_SAMPLES) * self._in_steps, self._out_steps)

    def _drain(self, count: int) -> list[Slice]:
        slices, end_frame = [], self._next_frame + count
        while self._next_frame < end_frame:
            firsts = range(self._next_frame, end_frame, BLOCK_FRAMES)[:_GROUP]
            bins = np.empty((len(firsts), *self._response.shape), np.complex64)
            powers = np.empty((len(firsts), 2 * self._side_bands))
            states = list(map(self._analyse, firsts, bins, powers))
            powers *= self._band_scale
            for n, frames in enumerate(self._frames(bins)):
                slices.append(Slice(firsts[n], frames[:, : end_frame - firsts[n]], powers[n], *states[n]))
            self._next_frame = firsts[-1] + BLOCK_FRAMES
        return slices

    def _window(self, start: int) -> Samples:
        while self._pieces[0][0] + len(self._pieces[0][1]) <= start:
            self._pieces.popleft()
        end, parts = start + self._n_in, []
        for first, piece in self._pieces:
            if first >= end:
                break
            parts.append(piece[max(0, start - first) : end - first])
        return np.concatenate(parts)

    def _analyse(self, first_frame: int, bins: Samples, powers: Floats) -> tuple[bool, float]:
        """Fill one block's [channel, bin] and the capture's [band], and return the rest of its `Slice`."""
        start, late = self._window_start(first_frame)
        state = self._inspect(window := self._window(start))
        window[: len(self._fade_in)] *= self._fade_in
        window[-len(self._fade_out) :] *= self._fade_out
        spectrum = self._long_fft(window)
        # No index is out of range, but any other mode would copy the result.
        spectrum.take(self._gather, out=bins, mode="clip")
        bins *= self._filter(start % self._cycle, late)
        bands, values = self._side_bands, spectrum.view(np.float32)
        used = 2 * bands * self._band_bins
        below, above = values[-used:].reshape(bands, -1), values[:used].reshape(bands, -1)
        powers[:bands], powers[bands:] = np.vecdot(below, below), np.vecdot(above, above)
        return state

    def _frames(self, bins: Samples) -> Samples:
        """[block, channel, bin] to [block, channel, frame, 256]."""
        bins[..., self._aliased] += bins[..., self._n_out :]
        samples = ifft(bins[..., : self._n_out], overwrite_x=True)[..., _MARGIN_SAMPLES:][..., :BLOCK_SAMPLES]
        return np.asarray(samples.reshape(len(bins), -1, BLOCK_FRAMES, FRAME_SAMPLES))

    def _inspect(self, window: Samples) -> tuple[bool, float]:
        """Whether the ADC was at its limit for more than a stray impulse, and what the blanker then removed."""
        values = window.view(np.float32)
        peak = float(max(values.max(), -values.min()))
        clipped = np.count_nonzero(np.abs(values) >= _FULL_SCALE[0]) if _FULL_SCALE[0] <= peak <= _FULL_SCALE[1] else 0
        return bool(clipped > 0.002 * len(values)), self._blanker.process(window, peak) if self._blanker else 0.0


def _filters(
    response: Floats, bins: NDArray[np.integer], shifts: NDArray[np.integer], n_in: int, steps: int
) -> Callable[[int, int], Samples]:
    """Caches on a channeliser's own methods would keep it and its samples until the next garbage collection."""

    @lru_cache(maxsize=_CACHED_DELAYS)
    def delay(late: int) -> Samples:
        return np.asarray(np.exp(2j * np.pi * (bins * (late / steps / n_in))), np.complex64)

    @lru_cache(maxsize=_CACHED_FILTERS // max(len(shifts), 8))
    def filter_at(start: int, late: int) -> Samples:
        """For a window that begins at sample `start`, which is `late` / `steps` of a sample early.

        The mixer's phase at that sample keeps each channel continuous from block to block.
        """
        mixer = np.exp(-2j * np.pi / n_in * (shifts * start % n_in)).astype(np.complex64)
        return np.asarray(response * delay(late) * mixer[:, None])

    return filter_at


@lru_cache
def _output_size(ratio: Fraction) -> int:
    """The block length whose input length is nearest to a whole number, and then quickest to transform."""
    sizes = np.arange(BLOCK_SAMPLES + 2 * _MARGIN_SAMPLES, BLOCK_SAMPLES + 3 * FRAME_SAMPLES)
    inputs = sizes * float(ratio)
    errors = np.abs(inputs - np.rint(inputs)) / float(ratio)
    exact = sizes[errors <= max(1e-4, errors.min())].tolist()

    def cost(size: int) -> tuple[int, int]:
        return sum(next_fast_len(n, real=True) != n for n in (size, round(size * ratio))), -math.gcd(
            size, FRAME_SAMPLES
        )

    return int(min(exact, key=cost))
