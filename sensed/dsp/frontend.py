"""A capture's samples to whitened frames of unit noise power, for any number of channels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sensed.detect.site import Site
from sensed.dsp.advice import Advice
from sensed.dsp.bands import BAND_HZ
from sensed.dsp.blanker import Blanker
from sensed.dsp.channeliser import BLOCK_FRAMES, Channeliser, Slice
from sensed.dsp.learning import NoiseStatus
from sensed.dsp.noise import NoiseModel
from sensed.dsp.normaliser import FEWEST_FRAMES, Normaliser
from sensed.dsp.screen import Screen
from sensed.errors import InputError
from sensed.records import Notice
from sensed.stream import FRAME_S, HALF_CHANNEL_HZ, FrameRun, Samples, join_notes
from sensed.units import format_hz

_HOLD_BLOCKS = 768 // BLOCK_FRAMES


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
        patient: bool = False,
    ) -> None:
        """A `patient` front end lets up to 0.17 s of samples wait, and costs less for it."""
        blanker = Blanker(rate_hz, code_step) if blank else None
        self._channeliser = Channeliser(rate_hz, [hz - center_hz for hz in channels_hz], BAND_HZ, blanker)
        for hz in channels_hz:
            if abs(hz - center_hz) + HALF_CHANNEL_HZ > rate_hz / 2 + 1:
                low, high = (format_hz(center_hz + side * (rate_hz / 2 - HALF_CHANNEL_HZ)) for side in (-1, 1))
                raise InputError(
                    f"the channel at {format_hz(hz)} is outside the capture, which has room for channels from {low} to"
                    f" {high}: check --channel, --center and --rate"
                )
        self._rate_hz, self._center_hz = rate_hz, center_hz
        self._screen = Screen(rate_hz, floats=code_step is None)
        models = {
            hz: NoiseModel(
                [spur - hz for spur in spurs_hz if abs(spur - hz) <= HALF_CHANNEL_HZ],
                site.spectrum(hz, rate_hz, center_hz) if site else None,
                known_quiet,
            )
            for hz in channels_hz
        }
        self._advice = Advice()
        if site and all(site.spectrum(hz, rate_hz, center_hz) is None for hz in channels_hz):
            self._advice.other_tuning()
        self._normaliser = Normaliser(
            models, self._channeliser.offsets_hz, self._channeliser.band_centres_hz, rate_hz, code_step, self._advice
        )
        self._patient = patient
        self._waiting: list[Slice] = []
        self._next_sample = 0
        self._held: list[list[Slice]] | None = [[]]
        """Until the noise is known: the slices of each unbroken segment."""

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
        cut = self._waiting[0].first_frame if self._waiting else None
        for waiting in (self._normaliser.waiting_frame, cut, self._channeliser.waiting_frame):
            if waiting is not None:
                return waiting
        return int(self._screen.done_samples / self._rate_hz / FRAME_S)

    def due_sample(self, blocks: int) -> int | None:
        """How far the input must reach to fill a pass of that many blocks, unless it is dead or has yet to begin."""
        if self._channeliser.waiting_frame is None:
            return None
        # A pass that is cut short now keeps the next ones from being split where the noise is learnt.
        needed = self._channeliser.needed_sample(self._normaliser.room_blocks % blocks or blocks)
        return self._screen.needed_sample(needed)

    def reset_floor(self) -> None:
        """Take what is on the air in the next half second for the noise."""
        self._normaliser.reset_floor()

    def take_notices(self) -> list[Notice]:
        while unwatched_hz := self._normaliser.leakage.unwatched_hz:
            self._advice.outside_signal(self._center_hz + unwatched_hz.pop(0))
        return self._advice.take()

    def status(self) -> dict[int, NoiseStatus]:
        """By channel, as of the last second; empty until the noise is known."""
        return self._normaliser.learner.status

    def _take(self, stretches: list[tuple[int, Samples]]) -> list[FrameRun]:
        runs = []
        for first_sample, iq in stretches:
            if first_sample != self._next_sample:
                runs += self._end_segment()
            self._channeliser.put(iq, first_sample)
            self._next_sample = first_sample + len(iq)
        self._waiting += self._channeliser.take(whole_groups=self._patient)
        spare = len(self._waiting) % self._normaliser.pass_blocks if self._patient else 0
        slices, self._waiting = self._waiting[: len(self._waiting) - spare], self._waiting[len(self._waiting) - spare :]
        return runs + self._accept(slices)

    def _end_segment(self) -> list[FrameRun]:
        runs, self._waiting = self._accept(self._waiting + self._channeliser.flush()), []
        if self._held is None:
            return runs + self._normaliser.end_segment()
        if sum(piece.frames.shape[1] for piece in self._held[-1]) < FEWEST_FRAMES:
            self._held.pop()
        self._held.append([])
        return runs

    def _accept(self, slices: list[Slice]) -> list[FrameRun]:
        if self._held is None:
            return self._normaliser.advance(slices)
        room = _HOLD_BLOCKS - sum(map(len, self._held))
        self._held[-1] += slices[:room]
        return self._release() + self._normaliser.advance(slices[room:]) if len(slices) >= room else []

    def _release(self) -> list[FrameRun]:
        slices = [piece for segment in self._held or () for piece in segment]
        if self._held is None or sum(piece.frames.shape[1] for piece in slices) < FEWEST_FRAMES:
            return []
        segments, self._held = self._held, None
        self._normaliser.settle(slices)
        runs = []
        for segment in segments:
            runs += self._normaliser.end_segment() + self._normaliser.advance(segment)
        return runs


def _joined(runs: list[FrameRun]) -> list[FrameRun]:
    """One run for each unbroken stretch of each channel, in order of time."""
    if not runs or runs[0].first_frame == runs[-1].first_frame:
        return runs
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
