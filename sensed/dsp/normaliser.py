"""Channels as they were cut, to whitened frames of unit noise power with their notes, learning the noise as it goes."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np

from sensed.dsp import noise, whitening
from sensed.dsp.advice import Advice
from sensed.dsp.bands import BANDS, cell_power
from sensed.dsp.capture import CaptureView
from sensed.dsp.channeliser import BLOCK_FRAMES, Slice
from sensed.dsp.cleaning import DcRemover, rough_floors, tame_impulses
from sensed.dsp.leakage import Leakage
from sensed.dsp.noise import RELEARN_STRETCHES, NoiseModel
from sensed.dsp.wander import STRETCH_BLOCKS, STRETCH_FRAMES
from sensed.stream import CHANNEL_RATE_HZ, FRAME_S, FRAME_SAMPLES, NOTE, NOTE_BYTES, Floats, FrameRun, Notes, Samples

FEWEST_FRAMES = 4
"""A shorter stretch between gaps cannot be whitened, and stays unknown."""
_RESET_STRETCHES = 12
_ROUND_STRETCHES = 4
ROUND_BLOCKS = _ROUND_STRETCHES * STRETCH_BLOCKS
_PASS_ROWS = 32
_LEAST_NOISE_CODES = 1.0


@dataclass(frozen=True)
class NoiseStatus:
    floor_dbfs: float
    spurs_hz: tuple[float, ...]
    low_gain: bool
    spectrum: Floats
    """The noise in 512 bins, from the lowest frequency up."""


class _Tail(NamedTuple):
    """The last frame so far of an unbroken segment. It has yet to be whitened: the filter looks one frame ahead."""

    frame: int
    notes: Notes
    """[channel], as plain bytes."""
    white: Samples
    """[channel, frame, 256], up to the frame before."""


class _Round:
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


class Normaliser:
    """Call `settle` once, and then `advance` and `end_segment`."""

    def __init__(
        self,
        models: dict[int, NoiseModel],
        offsets_hz: Floats,
        band_centres_hz: Floats,
        rate_hz: float,
        code_step: float | None,
        advice: Advice,
    ) -> None:
        """Takes each channel's model by its frequency, and where the channels and bands lie in the capture."""
        self._channels_hz, self._models = list(models), list(models.values())
        self._rate_hz, self._code_step, self._advice = rate_hz, code_step, advice
        self._capture = CaptureView(rate_hz, band_centres_hz, offsets_hz)
        self.leakage = Leakage(self._capture, band_centres_hz, offsets_hz)
        self._dc = DcRemover(offsets_hz)
        self.pass_blocks = min(ROUND_BLOCKS, max(2, 2 ** (_PASS_ROWS // len(models)).bit_length() // 2))
        """The most blocks that are whitened at once: more would no longer fit in the processor's cache."""
        self.status: dict[int, NoiseStatus] = {}
        self._tail: _Tail | None = None
        self._silence = np.zeros((len(models), 2, FRAME_SAMPLES), np.complex64)
        self._round = _Round(self._silence)
        self._recent: deque[Samples] = deque(maxlen=RELEARN_STRETCHES // _ROUND_STRETCHES + 1)
        """The latest rounds' frames before whitening."""
        self._stretches, self._reset_stretch = 0, math.inf

    @property
    def waiting_frame(self) -> int | None:
        return self._tail.frame if self._tail else None

    @property
    def room_blocks(self) -> int:
        return ROUND_BLOCKS - len(self._round.slices)

    def reset_floor(self) -> None:
        self._reset_stretch = self._stretches + self._round.n_frames / STRETCH_FRAMES + _RESET_STRETCHES

    def settle(self, slices: list[Slice]) -> None:
        """Learn the noise from the first slices, which the caller then passes to `advance`."""
        self._dc.settle(_frames_of(slices))
        # Clipping pushes the noise down, which would pass for the floor.
        unclipped = [piece for piece in slices if not piece.overload]
        usable = unclipped if len(unclipped) >= max(2, len(slices) // 10) else slices
        frames, powers = _frames_of(usable), np.array([piece.capture_power for piece in usable])
        self._dc.process(frames)
        tame_impulses(frames, rough_floors(frames))
        self._capture.settle(usable)
        by_frame = np.repeat(powers, [piece.frames.shape[1] for piece in usable], axis=0)
        for channel, (model, outside) in enumerate(zip(self._models, self._capture.outside, strict=True)):
            # Eight bits come straight from an ADC. Wider samples may have been filtered down to the channel.
            nearby = self._capture.nearby_floor(channel) if (self._code_step or 0) > 2**-9 else np.inf
            witnesses = outside if outside.sum() > BANDS // 2 else self._capture.beside[channel]
            model.settle(frames[channel], by_frame[:, witnesses], self._capture.outside_levels[channel], nearby)
        self._adopt_models()
        self._set_status(slices[-1])
        for hz, status in self.status.items():
            self._advice.spurs(hz, status.spurs_hz)

    def advance(self, slices: list[Slice]) -> list[FrameRun]:
        """Take the next slices of a segment. As many are whitened at once as the noise models stay the same for."""
        runs = []
        while slices:
            room = self.room_blocks
            now, slices = slices[: min(room, self.pass_blocks)], slices[min(room, self.pass_blocks) :]
            runs += self._whiten(now)
            if len(now) == room:
                self._learn(self._round.raw[:, -2:])
        return runs

    def end_segment(self) -> list[FrameRun]:
        """A spur rings where the samples begin or end, so the outermost frames take their neighbours' samples."""
        tail, self._tail = self._tail, None
        if tail is None:
            return []
        self._learn(self._silence)
        return self._runs(tail.frame, tail.white[:, -1:], tail.notes[:, None].view(NOTE))

    def _adopt_models(self) -> None:
        """Gather what holds until the models next learn."""
        self._floors = np.array([model.floor for model in self._models])
        self._responses = np.array([model.response for model in self._models])[:, None]
        self._responses.view(np.float32)[:] *= (self._floors**-0.5).astype(np.float32)[:, None, None]
        rows = [
            (m.floor_dbfs, max(m.wander.level, self._capture.least_wander), m.wander.band, m.wander.spread, 0, 0, 0)
            for m in self._models
        ]
        self._plain_notes = np.array(rows, NOTE).view(NOTE_BYTES)[:, None]

    def _whiten(self, slices: list[Slice]) -> list[FrameRun]:
        tail, first_frame = self._tail, slices[0].first_frame
        if tail is None and slices[0].frames.shape[1] < FEWEST_FRAMES:
            return []
        new, windows = self._round.add(slices)
        self._dc.process(new)
        tame_impulses(new, self._floors)
        count = new.shape[1]
        white = whitening.whiten(windows, self._responses)[:, :count]  # from the frame before these slices
        notes = self._notes(slices)
        if tail is None:
            white[:, :2] = white[:, 2:3]  # as in `end_segment`
        else:
            notes[:, 0] = tail.notes
        self._round.powers.append(cell_power(white, BANDS))
        self._tail = _Tail(first_frame + count - 1, notes[:, -1], white)
        skipped = int(tail is None)
        by_frame = notes.repeat(BLOCK_FRAMES, 1).view(NOTE)[:, BLOCK_FRAMES - 1 + skipped : BLOCK_FRAMES - 1 + count]
        return self._runs(first_frame - 1 + skipped, white[:, skipped:], by_frame)

    def _runs(self, first_frame: int, frames: Samples, notes: Notes) -> list[FrameRun]:
        return list(map(FrameRun, self._channels_hz, repeat(first_frame), frames, notes))

    def _notes(self, slices: list[Slice]) -> Notes:
        """[channel, block] as plain bytes, with a spare block in front."""
        plain = self._plain_notes.repeat(1 + len(slices), 1)
        notes, overloads = plain.view(NOTE)[:, 1:], [piece.overload for piece in slices]
        if any(overloads):
            notes["overload"] = overloads
            self._advice.overload(slices[overloads.index(True)].first_frame * FRAME_S)
        if leak := self.leakage.explained(np.array([piece.capture_power for piece in slices]), overloads, self._floors):
            notes["leak_power"], notes["leak_offset_hz"] = np.minimum(leak[0].T, 1e12), leak[1].T
        return plain

    def _learn(self, lead: Samples) -> None:
        """End the round, and begin the next after the frames `lead`."""
        done, self._round = self._round, _Round(lead)
        self._capture.update(done.slices)
        self._dc.learn()
        if count := done.n_frames // STRETCH_FRAMES:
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
        self._adopt_models()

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


def _frames_of(slices: Sequence[Slice]) -> Samples:
    """A copy, as [channel, frame, 256]."""
    return np.concatenate([piece.frames for piece in slices], axis=1)
