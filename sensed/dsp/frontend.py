"""A capture's samples to whitened frames of unit noise power, for any number of channels."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sensed.detect.site import Site
from sensed.dsp import whitening
from sensed.dsp.advice import Advice
from sensed.dsp.bands import BAND_HZ, BANDS, cell_power
from sensed.dsp.blanker import Blanker
from sensed.dsp.capture import CaptureView
from sensed.dsp.channeliser import BLOCK_FRAMES, Channeliser, Slice
from sensed.dsp.cleaning import DcRemover, rough_floors, tame_impulses
from sensed.dsp.noise import RELEARN_STRETCHES, NoiseModel
from sensed.dsp.screen import Screen
from sensed.dsp.wander import STRETCH_FRAMES
from sensed.errors import InputError
from sensed.records import Notice
from sensed.stream import CHANNEL_RATE_HZ, FRAME_S, NOTE, Floats, FrameRun, Notes, Samples, join_notes
from sensed.units import format_hz

_HOLD_FRAMES = 768
_RESET_STRETCHES = 12
_FEWEST_FRAMES = 4
"""A shorter stretch between gaps cannot be whitened, and stays unknown."""
_HALF_HZ = CHANNEL_RATE_HZ / 2
_DC_REACH_HZ = 115e3
_LEAST_NOISE_CODES = 1.0


@dataclass(frozen=True)
class NoiseStatus:
    floor_dbfs: float
    spurs_hz: tuple[float, ...]
    low_gain: bool
    spectrum: Floats
    """The noise in 512 bins, from the lowest frequency up."""


class Frontend:
    """Screen, channeliser, DC and impulse removal, whitening. The output does not depend on how the input is cut.

    The first second is held until the noise is known, and then released.
    """

    def __init__(
        self,
        rate_hz: float,
        center_hz: float,
        channels_hz: Sequence[int],
        *,
        code_step: float | None = None,
        spurs_hz: Sequence[float] = (),
        site: Site | None = None,
        known_quiet: bool = False,
        blank: bool = True,
    ) -> None:
        blanker = Blanker(rate_hz, code_step) if blank else None
        self._channeliser = Channeliser(rate_hz, [hz - center_hz for hz in channels_hz], BAND_HZ, blanker)
        for hz in channels_hz:
            if abs(hz - center_hz) + _HALF_HZ > rate_hz / 2 + 1:
                low, high = (format_hz(center_hz + side * (rate_hz / 2 - _HALF_HZ)) for side in (-1, 1))
                raise InputError(
                    f"the channel at {format_hz(hz)} is outside the capture, which has room for channels from {low} to"
                    f" {high}: check --channel, --center and --rate"
                )
        self._rate_hz, self._center_hz, self._channels_hz, self._code_step = rate_hz, center_hz, channels_hz, code_step
        offsets_hz = self._channeliser.offsets_hz
        self._screen = Screen(rate_hz, floats=code_step is None)
        self._capture = CaptureView(self._channeliser.band_centres_hz, offsets_hz)
        self._dc = {n: DcRemover(hz) for n, hz in enumerate(offsets_hz) if abs(hz) < _DC_REACH_HZ}
        self._models = [
            NoiseModel(
                [spur - hz for spur in spurs_hz if abs(spur - hz) <= _HALF_HZ],
                site.spectrum(hz, rate_hz, center_hz) if site else None,
                known_quiet,
            )
            for hz in channels_hz
        ]
        self._advice = Advice()
        if site and all(site.spectrum(hz, rate_hz, center_hz) is None for hz in channels_hz):
            self._advice.other_tuning()
        self._status: dict[int, NoiseStatus] = {}
        self._next_sample = 0
        self._held: list[list[Slice]] | None = [[]]
        """Until the noise is known: the slices of each unbroken segment."""
        self._tail: tuple[int, Samples, Notes] | None = None
        """The next frame's index, the last two frames, and the notes of the last, which has yet to be whitened."""
        self._stretch: list[tuple[Samples, Samples, Slice]] = []
        self._recent: deque[Samples] = deque(maxlen=RELEARN_STRETCHES)
        self._last_white = np.empty(0, np.complex64)
        self._stretches, self._reset_stretch = 0, -1

    def process(self, iq: Samples, first_sample: int) -> list[FrameRun]:
        """Take any number of samples, which the caller must leave unchanged. A jump in `first_sample` is a gap."""
        if not len(iq):
            return []
        dead_before = self._screen.dead_samples
        runs = self._take(self._screen.process(np.ascontiguousarray(iq, np.complex64), first_sample))
        if self._screen.dead_samples > dead_before:
            self._advice.dead_input(first_sample / self._rate_hz)
            if self._screen.ends_dead:
                runs += self._end_segment()
        if self._held and self._held[0] and first_sample / self._rate_hz > self._held[0][0].first_frame * FRAME_S + 3:
            runs += self._release()  # too little of the input is alive to wait for a whole second of it
        return _joined(runs)

    def flush(self) -> list[FrameRun]:
        """The input has ended."""
        runs = self._take(self._screen.flush()) + self._end_segment()
        return _joined(runs + self._release())

    @property
    def done_frames(self) -> int:
        """Every frame before this one has been returned, or never will be."""
        if self._held and self._held[0]:
            return self._held[0][0].first_frame
        if self._tail:
            return self._tail[0] - 1
        waiting = self._channeliser.waiting_frame
        return int(self._screen.done_samples / self._rate_hz / FRAME_S) if waiting is None else waiting

    def reset_floor(self) -> None:
        """Take what is on the air in the next half second for the noise."""
        self._reset_stretch = self._stretches + _RESET_STRETCHES

    def take_notices(self) -> list[Notice]:
        while self._capture.unwatched_hz:
            self._advice.outside_signal(self._center_hz + self._capture.unwatched_hz.pop(0))
        return self._advice.take()

    def status(self) -> dict[int, NoiseStatus]:
        """By channel, as of the last second; empty until the noise is known."""
        return self._status

    def _take(self, stretches: list[tuple[int, Samples]]) -> list[FrameRun]:
        runs = []
        for first_sample, iq in stretches:
            if first_sample != self._next_sample:
                runs += self._end_segment()
            self._channeliser.put(iq, first_sample)
            self._next_sample = first_sample + len(iq)
        return runs + self._accept(self._channeliser.take())

    def _end_segment(self) -> list[FrameRun]:
        runs = self._accept(self._channeliser.flush())
        if self._held is None:
            return runs + self._last_frame()
        if sum(piece.frames.shape[1] for piece in self._held[-1]) < _FEWEST_FRAMES:
            self._held.pop()
        self._held.append([])
        return runs

    def _accept(self, slices: list[Slice]) -> list[FrameRun]:
        for count, piece in enumerate(slices if self._held is not None else (), 1):
            assert self._held is not None
            self._held[-1].append(piece)
            if sum(map(len, self._held)) * BLOCK_FRAMES >= _HOLD_FRAMES:
                return self._release() + self._accept(slices[count:])
        return self._advance(slices) if self._held is None else []

    def _cleaned(self, slices: list[Slice]) -> Samples:
        frames = np.concatenate([piece.frames for piece in slices], axis=1)
        for channel, remover in self._dc.items():
            remover.process(frames[channel])
        floors = np.array([model.floor for model in self._models])
        tame_impulses(frames, floors if floors.all() else rough_floors(frames))
        return frames

    def _release(self) -> list[FrameRun]:
        slices = [piece for segment in self._held or () for piece in segment]
        if self._held is None or sum(piece.frames.shape[1] for piece in slices) < _FEWEST_FRAMES:
            return []
        segments, self._held = self._held, None
        for channel, remover in self._dc.items():
            remover.settle(np.concatenate([piece.frames[channel] for piece in slices]))
        # Clipping pushes the noise down, which would pass for the floor.
        unclipped = [piece for piece in slices if not piece.overload]
        usable = unclipped if len(unclipped) >= max(2, len(slices) // 10) else slices
        frames, powers = self._cleaned(usable), np.array([piece.capture_power for piece in usable])
        self._capture.settle(usable)
        by_frame = np.repeat(powers, [piece.frames.shape[1] for piece in usable], axis=0)
        for channel, (model, outside) in enumerate(zip(self._models, self._capture.outside, strict=True)):
            # Eight bits come straight from an ADC. Wider samples may have been filtered down to the channel.
            nearby = self._capture.nearby_floor(channel) if (self._code_step or 0) > 2**-9 else np.inf
            witnesses = outside if outside.sum() > BANDS // 2 else self._capture.beside[channel]
            model.settle(frames[channel], by_frame[:, witnesses], self._capture.level[outside], nearby)
        self._set_status()
        for hz, status in self._status.items():
            self._advice.spurs(hz, status.spurs_hz)
        runs = []
        for segment in segments:
            runs += self._last_frame() + self._advance(segment)
        return runs

    def _set_status(self) -> None:
        status = {}
        for hz, model in zip(self._channels_hz, self._models, strict=True):
            codes = (model.floor * self._rate_hz / CHANNEL_RATE_HZ / 2) ** 0.5 / (self._code_step or 1e-30)
            if codes < _LEAST_NOISE_CODES:
                self._advice.low_gain(self._next_sample / self._rate_hz, codes)
            spurs_hz = tuple(hz + offset_hz for offset_hz in model.spurs_hz())
            status[hz] = NoiseStatus(model.floor_dbfs, spurs_hz, codes < _LEAST_NOISE_CODES, model.spectrum.copy())
        self._status = status

    def _advance(self, slices: list[Slice]) -> list[FrameRun]:
        """Whiten as many slices at once as the noise models stay the same for."""
        runs = []
        while slices:
            room = STRETCH_FRAMES // BLOCK_FRAMES - len(self._stretch)
            runs += self._whiten(slices[:room])
            slices = slices[room:]
            if len(self._stretch) * BLOCK_FRAMES == STRETCH_FRAMES:
                self._learn()
        return runs

    def _whiten(self, slices: list[Slice]) -> list[FrameRun]:
        """The filter looks one frame ahead, so the output lags by that frame."""
        first_frame, count = slices[0].first_frame, sum(piece.frames.shape[1] for piece in slices)
        if self._tail is None and count < _FEWEST_FRAMES:
            return []
        notes = self._notes(slices, count)
        new = self._cleaned(slices)
        frames = np.concatenate([new[:, :2] if self._tail is None else self._tail[1], new], axis=1)
        responses = np.array([model.response * np.float32(model.floor**-0.5) for model in self._models])
        white = whitening.whiten(frames, responses)
        for number, piece in enumerate(slices):
            span = np.s_[:, number * BLOCK_FRAMES : (number + 1) * BLOCK_FRAMES]
            self._stretch.append((new[span], white[span], piece))
        if self._tail is None:
            # A spur rings where the samples begin or end, so the outermost frame takes its neighbour's samples.
            white[:, :2] = white[:, 2:3]
            sent_white, sent_notes = white[:, 1:], notes[:, :-1]
        else:
            first_frame -= 1
            sent_white, sent_notes = white, join_notes([self._tail[2], notes[:, :-1]], axis=1)
        self._tail = (slices[0].first_frame + count, frames[:, -2:], notes[:, -1:])
        self._last_white = white[:, -1:]
        return self._runs(first_frame, sent_white, sent_notes)

    def _last_frame(self) -> list[FrameRun]:
        tail, self._tail = self._tail, None
        return [] if tail is None else self._runs(tail[0] - 1, self._last_white, tail[2])

    def _runs(self, first_frame: int, frames: Samples, notes: Notes) -> list[FrameRun]:
        return [FrameRun(hz, first_frame, frames[n], notes[n]) for n, hz in enumerate(self._channels_hz)]

    def _notes(self, slices: list[Slice], count: int) -> Notes:
        rows = [
            (m.floor_dbfs, max(m.wander.level, self._capture.least_wander), m.wander.band, m.wander.spread, 0, 0, 0)
            for m in self._models
        ]
        notes = np.repeat(np.array(rows, NOTE)[:, None], count, axis=1)
        floors = np.array([model.floor for model in self._models])
        for number, piece in enumerate(slices):
            span = np.s_[:, number * BLOCK_FRAMES : (number + 1) * BLOCK_FRAMES]
            if piece.overload:
                notes["overload"][span] = 1
                self._advice.overload(piece.first_frame * FRAME_S)
            if leak := self._capture.leakage(piece.capture_power, piece.overload, floors):
                notes["leak_power"][span] = leak[0].clip(max=1e12)[:, None]
                notes["leak_offset_hz"][span] = np.rint(leak[1])[:, None]
        return notes

    def _learn(self) -> None:
        raw, white, slices = zip(*self._stretch, strict=True)
        self._stretch = []
        self._capture.update([piece for piece in slices if not piece.overload])
        for remover in self._dc.values():
            remover.learn()
        frames = np.concatenate(raw, axis=1)
        if frames.shape[1] < STRETCH_FRAMES:
            return
        self._recent.append(frames)
        overload = any(piece.overload for piece in slices)
        excess = cell_power(np.concatenate(white, axis=1), BANDS) - 1
        for n, (hz, model) in enumerate(zip(self._channels_hz, self._models, strict=True)):
            level = self._capture.level[self._capture.outside[n]]
            self._advice.floor(hz, model.update(excess[n], frames[n], level, overload))
            count = _RESET_STRETCHES if self._stretches == self._reset_stretch else model.survey_stretches
            if count:
                recent = np.concatenate([old[n] for old in self._recent][-count:])
                self._advice.floor(hz, model.settle(recent, None, level))
        self._stretches += 1
        if self._stretches % RELEARN_STRETCHES == 0:
            self._set_status()


def _joined(runs: list[FrameRun]) -> list[FrameRun]:
    """One run for each unbroken stretch of each channel, in order of time."""
    groups: list[list[FrameRun]] = []
    latest: dict[int, list[FrameRun]] = {}
    for run in runs:
        group = latest.get(run.channel_hz)
        if group is None or group[-1].first_frame + len(group[-1].frames) != run.first_frame:
            group = latest[run.channel_hz] = []
            groups.append(group)
        group.append(run)
    return [
        replace(
            first,
            frames=np.concatenate([run.frames for run in (first, *rest)]),
            notes=join_notes([run.notes for run in (first, *rest)]),
        )
        if rest
        else first
        for first, *rest in groups
    ]
