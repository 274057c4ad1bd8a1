"""Channels as they were cut, to whitened frames of unit noise power with their notes, learning the noise as it goes."""

from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from sensed.dsp import whitening
from sensed.dsp.advice import Advice
from sensed.dsp.bands import BANDS, cell_power
from sensed.dsp.capture import CaptureView
from sensed.dsp.channeliser import BLOCK_FRAMES, Slice
from sensed.dsp.cleaning import DcRemover, rough_floors, tame_impulses
from sensed.dsp.leakage import Leakage
from sensed.dsp.learning import ROUND_BLOCKS, Learner, Round
from sensed.dsp.noise import NoiseModel
from sensed.stream import FRAME_S, FRAME_SAMPLES, NOTE, NOTE_BYTES, Floats, FrameRun, Notes, Samples

FEWEST_FRAMES = 4
"""A shorter stretch between gaps cannot be whitened, and stays unknown."""
_PASS_BLOCKS = 32
"""Of all channels together. More at once would no longer fit in the processor's cache."""


class _Tail(NamedTuple):
    """The last frame so far of an unbroken segment. It has yet to be whitened: the filter looks one frame ahead."""

    frame: int
    notes: Notes
    """[channel], as plain bytes."""
    white: Samples
    """[channel, frame, 256], up to the frame before."""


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
        self._advice = advice
        self._capture = CaptureView(rate_hz, band_centres_hz, offsets_hz)
        self.leakage = Leakage(self._capture, band_centres_hz, offsets_hz)
        self._dc = DcRemover(offsets_hz)
        self.learner = Learner(models, self._capture, rate_hz, code_step, advice)
        self.pass_blocks = next((n for n in (ROUND_BLOCKS, 8, 4) if n * len(models) <= _PASS_BLOCKS), 2)
        """The most blocks that are whitened at once."""
        self._tail: _Tail | None = None
        self._silence = np.zeros((len(models), 2, FRAME_SAMPLES), np.complex64)
        self._round = Round(self._silence)

    @property
    def waiting_frame(self) -> int | None:
        return self._tail.frame if self._tail else None

    @property
    def room_blocks(self) -> int:
        return ROUND_BLOCKS - len(self._round.slices)

    def reset_floor(self) -> None:
        self.learner.reset_floor(self._round)

    def settle(self, slices: list[Slice]) -> None:
        """Learn the noise from the first slices, which the caller then passes to `advance`."""
        self._dc.settle(_frames_of(slices))
        # Clipping pushes the noise down, which would pass for the floor.
        unclipped = [piece for piece in slices if not piece.overload]
        usable = unclipped if len(unclipped) >= max(2, len(slices) // 10) else slices
        frames = _frames_of(usable)
        self._dc.process(frames)
        tame_impulses(frames, rough_floors(frames))
        self.learner.settle(frames, usable, slices[-1])
        self._adopt_models()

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
        done, self._round = self._round, Round(lead)
        self.learner.learn(done)
        self._dc.learn()
        self._adopt_models()


def _frames_of(slices: Sequence[Slice]) -> Samples:
    """A copy, as [channel, frame, 256]."""
    return np.concatenate([piece.frames for piece in slices], axis=1)
