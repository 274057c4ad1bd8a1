"""From a source's blocks to batches for the link. The daemon and the offline scan share it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from sensed.detect.site import Site
from sensed.dsp.channeliser import BLOCK_FRAMES
from sensed.dsp.frontend import Frontend
from sensed.link.packing import Batch, pack
from sensed.link.wire import NoiseReport
from sensed.receiver.channels import Wanted, channels_in
from sensed.records import Notice
from sensed.sources.base import Block, SourceInfo
from sensed.stream import FRAME_S, FrameRun

_MANY_CHANNELS = 4


class Pipeline:
    def __init__(
        self,
        receiver_id: str,
        info: SourceInfo,
        wanted: Wanted,
        *,
        wire_bits: int = 16,
        spurs_hz: Sequence[float] = (),
        site: Site | None = None,
        patient: bool = False,
    ) -> None:
        """Be `patient` only with files that are read at full speed: see `Frontend`."""
        self._patient = patient
        self._id, self._info, self._wanted = receiver_id, info, wanted
        self._wire_bits, self._spurs_hz, self.site = wire_bits, spurs_hz, site
        self._notices: list[Notice] = []
        self._until_frame = self._end_sample = 0
        self._tune(info.center_hz)

    def process(self, block: Block) -> list[Batch]:
        if not len(block.iq):
            return []
        batches = self.restart(self.site, block.center_hz) if block.center_hz != self._center_hz else []
        self._end_sample = block.first_sample + len(block.iq)
        if self._frontend is None:
            return batches + self._batch([], self._end_frame)
        runs = self._frontend.process(block.iq, block.first_sample)
        return batches + self._batch(runs, self._frontend.done_frames)

    def flush(self) -> list[Batch]:
        """The source has ended: release what is held."""
        if self._frontend is None:
            return []
        runs = self._frontend.flush()
        # With nothing but dead samples, the whole length reads unknown. Otherwise the stream ends with its last frame.
        ends = [run.first_frame + len(run.frames) for run in runs]
        return self._batch(runs, max([self._frontend.done_frames, *ends]))

    def restart(self, site: Site | None, center_hz: float | None = None) -> list[Batch]:
        """Release what is held, and learn the noise anew."""
        batches = self.flush()
        self._notices, self.site = self.take_notices(), site
        self._tune(self._center_hz if center_hz is None else center_hz)
        return batches

    def reset_floor(self, site: Site | None) -> list[Batch]:
        """Take the present level as the floor, and `site` as the calibration."""
        if site != self.site:
            return self.restart(site)
        if self._frontend:
            self._frontend.reset_floor()
        return []

    def due_sample(self) -> int:
        """How far a real-time stream should get before the next `process`."""
        blocks = 2 if len(self.channels_hz) >= _MANY_CHANNELS else 1  # cheaper, for 10 ms of latency
        due = self._frontend.due_sample(blocks) if self._frontend else None
        return due or self._end_sample + math.ceil(blocks * BLOCK_FRAMES * FRAME_S * self._info.rate_hz)

    def take_notices(self) -> list[Notice]:
        notices, self._notices = self._notices + (self._frontend.take_notices() if self._frontend else []), []
        return [replace(notice, receiver=self._id) for notice in notices]

    def noise(self) -> tuple[NoiseReport, ...]:
        return tuple(
            NoiseReport(channel_hz=hz, spurs_hz=tuple(status.spurs_hz)[:64], low_gain=bool(status.low_gain))
            for hz, status in (self._frontend.status() if self._frontend else {}).items()
        )

    @property
    def _end_frame(self) -> int:
        return int(self._end_sample / self._info.rate_hz / FRAME_S)

    def _tune(self, center_hz: float) -> None:
        self._center_hz = center_hz
        self.channels_hz = channels_in(self._wanted, self._info.rate_hz, center_hz)
        self._frontend: Frontend | None = None
        if self.channels_hz:
            self._frontend = Frontend(
                self._info.rate_hz,
                center_hz,
                self.channels_hz,
                code_step=self._info.code_step,
                spurs_hz=self._spurs_hz,
                site=self.site,
                patient=self._patient,
            )

    def _batch(self, runs: list[FrameRun], until_frame: int) -> list[Batch]:
        start, self._until_frame = self._until_frame, max(until_frame, self._until_frame)
        packed = pack(runs, self._wire_bits)
        return [Batch(self.channels_hz, start, self._until_frame, packed)] if packed or until_frame > start else []
