"""Keep every channel's noise model up to date, a round of frames at a time."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from sensed.dsp import noise, whitening
from sensed.dsp.advice import Advice
from sensed.dsp.bands import BANDS
from sensed.dsp.capture import CaptureView
from sensed.dsp.channeliser import BLOCK_FRAMES, Slice
from sensed.dsp.noise import RELEARN_STRETCHES, NoiseModel
from sensed.dsp.wander import STRETCH_BLOCKS, STRETCH_FRAMES
from sensed.stream import CHANNEL_RATE_HZ, FRAME_S, FRAME_SAMPLES, Floats, Samples

_ROUND_STRETCHES = 4
ROUND_BLOCKS = _ROUND_STRETCHES * STRETCH_BLOCKS
_RESET_STRETCHES = 12
_LEAST_NOISE_CODES = 1.0


@dataclass(frozen=True)
class NoiseStatus:
    floor_dbfs: float
    spurs_hz: tuple[float, ...]
    low_gain: bool
    spectrum: Floats
    """The noise in 512 bins, from the lowest frequency up."""


class Round:
    """Unbroken blocks over which the noise models stay the same. Learning from them at once costs much less."""

    def __init__(self, lead: Samples) -> None:
        """Takes the two frames before, as [channel, frame, 256]."""
        self.raw = np.empty((len(lead), 2 + ROUND_BLOCKS * BLOCK_FRAMES, FRAME_SAMPLES), np.complex64)
        self.raw[:, :2] = lead
        self.windows = whitening.windows(self.raw)
        self.n_frames = 0
        self.slices: list[Slice] = []
        self.powers: list[Floats] = []
        """[channel, frame, band] after whitening, which runs one frame behind."""

    def add(self, slices: list[Slice]) -> tuple[Samples, Samples]:
        """Return the room that their frames now have, and the whitening's windows on it."""
        first, blocks = 2 + self.n_frames, slice(len(self.slices), len(self.slices) + len(slices))
        self.slices += slices
        self.n_frames = (blocks.stop - 1) * BLOCK_FRAMES + slices[-1].frames.shape[1]
        new = np.concatenate([piece.frames for piece in slices], axis=1, out=self.raw[:, first : 2 + self.n_frames])
        if self.n_frames % BLOCK_FRAMES:  # a segment ends here
            self.raw[:, 2 + self.n_frames : 2 + blocks.stop * BLOCK_FRAMES] = 0
        return new, self.windows[:, blocks]


class Learner:
    def __init__(
        self,
        models: dict[int, NoiseModel],
        capture: CaptureView,
        rate_hz: float,
        code_step: float | None,
        advice: Advice,
    ) -> None:
        """Takes each channel's model by its frequency."""
        self._channels_hz, self._models, self._capture = list(models), list(models.values()), capture
        self._rate_hz, self._code_step, self._advice = rate_hz, code_step, advice
        self.status: dict[int, NoiseStatus] = {}
        self._recent: deque[Samples] = deque(maxlen=RELEARN_STRETCHES // _ROUND_STRETCHES + 1)
        """The latest rounds' frames before whitening."""
        self._stretches, self._reset_stretch = 0, math.inf

    def settle(self, frames: Samples, slices: list[Slice], latest: Slice) -> None:
        """Find the noise in the first slices, whose cleaned frames are [channel, frame, 256]."""
        self._capture.settle(slices)
        powers = np.array([piece.capture_power for piece in slices])
        by_frame = np.repeat(powers, [piece.frames.shape[1] for piece in slices], axis=0)
        for channel, (model, outside) in enumerate(zip(self._models, self._capture.outside, strict=True)):
            # Eight bits come straight from an ADC. Wider samples may have been filtered down to the channel.
            nearby = self._capture.nearby_floor(channel) if (self._code_step or 0) > 2**-9 else np.inf
            witnesses = outside if outside.sum() > BANDS // 2 else self._capture.beside[channel]
            model.settle(frames[channel], by_frame[:, witnesses], self._capture.outside_levels[channel], nearby)
        self._set_status(latest)
        for hz, status in self.status.items():
            self._advice.spurs(hz, status.spurs_hz)

    def reset_floor(self, present: Round) -> None:
        """Settle again, on the stretches that follow what the `present` round has so far."""
        self._reset_stretch = self._stretches + present.n_frames / STRETCH_FRAMES + _RESET_STRETCHES

    def learn(self, done: Round) -> None:
        self._capture.update(done.slices)
        if not (count := done.n_frames // STRETCH_FRAMES):
            return
        self._recent.append(done.raw[:, 2 : 2 + count * STRETCH_FRAMES])
        excess = np.concatenate(done.powers, axis=1)[:, : count * STRETCH_FRAMES] - 1
        stretches = noise.measure(self._models, excess.reshape(len(excess), count, -1, BANDS).swapaxes(0, 1))
        clipped = {n // STRETCH_BLOCKS for n, piece in enumerate(done.slices) if piece.overload}
        self._stretches += count
        for channel, seen in enumerate(stretches):
            self._update_model(channel, seen, clipped)
        if self._stretches >= self._reset_stretch:
            self._reset_stretch = math.inf
        if self._stretches % RELEARN_STRETCHES < count:
            self._set_status(done.slices[-1])

    def _update_model(self, channel: int, stretches: list[noise.Stretch], clipped: set[int]) -> None:
        model, level = self._models[channel], self._capture.outside_levels[channel]
        if self._stretches >= self._reset_stretch:
            self._settle_again(channel, _RESET_STRETCHES, 0)
            return
        frames = self._recent[-1][channel].reshape(len(stretches), STRETCH_FRAMES, FRAME_SAMPLES)
        for n, seen in enumerate(stretches):
            if change := model.update(seen, frames[n], level, n in clipped):
                self._advice.floor(self._channels_hz[channel], change)
            if model.survey_stretches:  # the rest of the round was measured against the old model
                self._settle_again(channel, model.survey_stretches, len(stretches) - 1 - n)
                return

    def _settle_again(self, channel: int, stretches: int, stretches_ago: int) -> None:
        recent = np.concatenate([frames[channel] for frames in self._recent])
        frames = recent[: len(recent) - stretches_ago * STRETCH_FRAMES][-stretches * STRETCH_FRAMES :]
        if change := self._models[channel].settle(frames, None, self._capture.outside_levels[channel]):
            self._advice.floor(self._channels_hz[channel], change)

    def _set_status(self, latest: Slice) -> None:
        status = {}
        for hz, model in zip(self._channels_hz, self._models, strict=True):
            codes = (model.floor * self._rate_hz / CHANNEL_RATE_HZ / 2) ** 0.5 / (self._code_step or 1e-30)
            if codes < _LEAST_NOISE_CODES:
                self._advice.low_gain((latest.first_frame + BLOCK_FRAMES) * FRAME_S, codes)
            spurs_hz = tuple(hz + offset_hz for offset_hz in model.spurs_hz())
            status[hz] = NoiseStatus(model.floor_dbfs, spurs_hz, codes < _LEAST_NOISE_CODES, model.spectrum.copy())
        self.status = status
