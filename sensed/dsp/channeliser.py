"""Cut 200 kS/s channels out of a capture at any rate, by overlap-save: one large FFT, and a small inverse for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np
from scipy import fft

from sensed.dsp.blanker import Blanker
from sensed.errors import InputError
from sensed.stream import CHANNEL_RATE_HZ, FRAME_SAMPLES, Floats, Samples

BLOCK_FRAMES = 8
BLOCK_SAMPLES = BLOCK_FRAMES * FRAME_SAMPLES
_MARGIN_SAMPLES = 96
_TAPER_SAMPLES = 40
"""The outer part of each margin fades, so that a strong signal does not smear over the view of the capture."""
_HALF_TRANSITION_HZ = 12e3
_FULL_SCALE = (0.98, 1.01)


@dataclass(frozen=True)
class Slice:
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

    Frames lie on a grid that starts at sample 0. `process` takes unbroken samples; call `flush` before a jump.
    """

    def __init__(
        self, rate_hz: float, offsets_hz: Sequence[float], band_hz: float, blanker: Blanker | None = None
    ) -> None:
        if rate_hz < CHANNEL_RATE_HZ:
            raise InputError(f"a rate of {rate_hz:g} S/s is less than one channel: sensed needs 200k or more")
        self._blanker = blanker
        self._ratio = (Fraction(rate_hz) / CHANNEL_RATE_HZ).limit_denominator(10**6)
        self._n_out = _output_size(self._ratio)
        self._n_in = round(self._n_out * self._ratio)
        bin_hz = rate_hz / self._n_in
        self._shifts = np.rint(np.array(offsets_hz) / bin_hz).astype(np.int64)
        self.offsets_hz = self._shifts * bin_hz
        """The offsets as tuned, within 50 Hz of those asked for."""

        self._reach = int(_HALF_TRANSITION_HZ / bin_hz)
        self._bins = np.arange(-(self._n_out // 2) - self._reach, (self._n_out + 1) // 2 + self._reach)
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
        self._delayed_response = lru_cache(maxsize=32)(self._delay)

        fade = np.hanning(2 * round(_TAPER_SAMPLES * self._ratio)).astype(np.float32)
        self._fade_in, self._fade_out = np.split(fade, 2)
        bands = max(1, round(rate_hz / band_hz))
        self._band_edges = np.linspace(0, self._n_in, bands + 1).astype(int)
        self._band_scale = band_hz / bin_hz / np.diff(self._band_edges) / self._n_in**2
        self._band_scale /= 1 - 1.25 * _TAPER_SAMPLES / self._n_out  # what the fades take
        self.band_centres_hz = ((np.arange(bands) + 0.5) / bands - 0.5) * rate_hz

        self._pieces: list[Samples] = []
        self._first_sample = self._end_sample = self._next_frame = 0

    @property
    def waiting_frame(self) -> int | None:
        """The first frame that has yet to come out of the samples taken so far, unless they were flushed."""
        return self._next_frame if self._pieces else None

    def process(self, iq: Samples, first_sample: int) -> list[Slice]:
        if not len(iq):
            return []
        if not self._pieces:
            self._next_frame = -(-first_sample // (FRAME_SAMPLES * self._ratio))
            self._first_sample = min(first_sample, self._window_start(self._next_frame))
            self._pieces = [np.full(first_sample - self._first_sample, iq[0])]  # holding a value keeps DC from clicking
        self._pieces.append(iq)
        self._end_sample = first_sample + len(iq)
        return self._drain(self._end_sample, None)

    def flush(self) -> list[Slice]:
        if not self._pieces:
            return []
        self._pieces.append(np.full(2 * self._n_in, np.concatenate(self._pieces)[-1]))
        slices = self._drain(self._end_sample + 2 * self._n_in, self._end_sample // (FRAME_SAMPLES * self._ratio))
        self._pieces = []
        return slices

    def _window_start(self, frame: int) -> int:
        return (frame * FRAME_SAMPLES - _MARGIN_SAMPLES) * self._ratio.numerator // self._ratio.denominator

    def _drain(self, end_sample: int, end_frame: int | None) -> list[Slice]:
        starts: list[int] = []
        frame = self._next_frame
        while (start := self._window_start(frame)) + self._n_in <= end_sample and (
            end_frame is None or frame < end_frame
        ):
            starts.append(start)
            frame += BLOCK_FRAMES
        if not starts:
            self._pieces[-1] = self._pieces[-1].copy()  # the caller may reuse its array
            return []
        held = np.concatenate(self._pieces)
        slices = []
        for first in range(0, len(starts), 4):  # four transforms share a pass of vector instructions
            group = starts[first : first + 4]
            windows = np.stack([held[start - self._first_sample :][: self._n_in] for start in group])
            slices += self._transform(windows, group, end_frame)
        kept_from = min(self._window_start(self._next_frame), end_sample - 1)
        self._pieces, self._first_sample = [held[kept_from - self._first_sample :]], kept_from
        return slices

    def _transform(self, windows: Samples, starts: list[int], end_frame: int | None) -> list[Slice]:
        states = [self._inspect(window) for window in windows]
        windows[:, : len(self._fade_in)] *= self._fade_in
        windows[:, -len(self._fade_out) :] *= self._fade_out
        slices = []
        for spectrum, start, state in zip(fft.fft(windows, overwrite_x=True), starts, states, strict=True):
            late = (
                (self._next_frame * FRAME_SAMPLES - _MARGIN_SAMPLES) * self._ratio.numerator % self._ratio.denominator
            )
            wide = spectrum.take(self._gather)
            wide *= self._delayed_response(late)
            reach, middle = self._reach, self._reach + self._n_out // 2
            wide[:, reach : 2 * reach] += wide[:, -reach:]
            wide[:, -2 * reach : -reach] += wide[:, :reach]
            folded = np.concatenate([wide[:, middle:-reach], wide[:, reach:middle]], axis=1)
            # The mixer's phase at the window's first sample keeps each channel continuous from block to block.
            mixer = np.exp(-2j * np.pi / self._n_in * (self._shifts * (start % self._n_in) % self._n_in))
            samples = fft.ifft(folded, overwrite_x=True)[:, _MARGIN_SAMPLES : _MARGIN_SAMPLES + BLOCK_SAMPLES]
            frames = (samples * mixer.astype(np.complex64)[:, None]).reshape(-1, BLOCK_FRAMES, FRAME_SAMPLES)
            count = BLOCK_FRAMES if end_frame is None else end_frame - self._next_frame
            slices.append(Slice(self._next_frame, frames[:, :count], self._capture_power(spectrum), *state))
            self._next_frame += BLOCK_FRAMES
        return slices

    def _inspect(self, window: Samples) -> tuple[bool, float]:
        """Whether the ADC was at its limit for more than a stray impulse, and what the blanker then removed."""
        values = window.view(np.float32)
        peak = float(max(values.max(), -values.min()))
        clipped = np.count_nonzero(np.abs(values) >= _FULL_SCALE[0]) if _FULL_SCALE[0] <= peak <= _FULL_SCALE[1] else 0
        return bool(clipped > 0.002 * len(values)), self._blanker.process(window, peak) if self._blanker else 0.0

    def _delay(self, late: int) -> Samples:
        """The filter, for a window that should have begun `late` / denominator of a sample after it did."""
        ramp = np.exp(2j * np.pi * self._bins * (late / self._ratio.denominator / self._n_in))
        return np.asarray(self._response * ramp, np.complex64)

    def _capture_power(self, spectrum: Samples) -> Floats:
        squares = np.square(spectrum.view(np.float32))
        upper = 2 * ((self._n_in + 1) // 2)
        ordered = np.concatenate([squares[upper:], squares[:upper]])
        return np.asarray(np.add.reduceat(ordered, 2 * self._band_edges[:-1]) * self._band_scale)


def _output_size(ratio: Fraction) -> int:
    """The block length whose input length is nearest to a whole number, and then quickest to transform."""
    sizes = np.arange(BLOCK_SAMPLES + 2 * _MARGIN_SAMPLES, BLOCK_SAMPLES + 3 * FRAME_SAMPLES)
    inputs = sizes * float(ratio)
    errors = np.abs(inputs - np.rint(inputs)) / float(ratio)
    exact = sizes[errors <= max(1e-4, errors.min())].tolist()
    return int(
        min(exact, key=lambda size: sum(fft.next_fast_len(n, real=True) != n for n in (size, round(size * ratio))))
    )
