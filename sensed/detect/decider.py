"""Aligned frames to records: scores in batches across channels, τ*, then each channel's events."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from sensed.detect.detector import Detector
from sensed.detect.duplicates import without_duplicates
from sensed.detect.events import EventFinder
from sensed.detect.site import ANY_RECEIVER, Site
from sensed.errors import InputError
from sensed.records import ChannelStatus, Frame, Notice, Occupancy, Record
from sensed.stream import FRAME_S, AlignedRun, Floats

_MOST_NAMED = 1000
_FALSE_EVENTS_PER_HOUR = (1e-6, 1e5)


class Decider:
    def __init__(
        self,
        detector: Detector,
        *,
        pf: float = 0.001,
        false_events_per_hour: float = 0.1,
        frames: bool = False,
        sites: Mapping[str, Site] | None = None,
    ) -> None:
        if not _FALSE_EVENTS_PER_HOUR[0] <= false_events_per_hour <= _FALSE_EVENTS_PER_HOUR[1]:
            raise InputError("--false-events-per-hour must be from {:g} to {:g}".format(*_FALSE_EVENTS_PER_HOUR))
        self._detector, self._pf, self._frames = detector, pf, frames
        self._false_events_per_hour = false_events_per_hour
        self._curve = cache(detector.thresholds.curve)
        self._threshold = cache(lambda receivers: detector.threshold(pf, receivers))
        self._threshold(1)  # refuses a Pf that has no threshold
        self.sites = sites or {}
        self._finders: dict[int, EventFinder] = {}
        self._counts: dict[int, dict[Occupancy, int]] = defaultdict(lambda: {"occupied": 0, "vacant": 0, "unknown": 0})
        self._named: set[tuple[str, str]] = set()

    @property
    def sites(self) -> Mapping[str, Site]:
        return self._sites

    @sites.setter
    def sites(self, sites: Mapping[str, Site]) -> None:
        """Keep how far each site's τ* is from the stored one, where it was measured for this model and this Pf."""
        self._sites, sha256 = sites, self._detector.thresholds.model_sha256
        self._site_shifts = {
            (receiver, hz): channel.thresholds.at(self._pf, 1) - self._threshold(1)
            for receiver, site in sites.items()
            for hz, channel in site.channels.items()
            if channel.thresholds.model_sha256 == sha256 and channel.thresholds.pf[-1] <= self._pf
        }

    def process(self, runs: Sequence[AlignedRun]) -> list[Record]:
        records: list[Record] = []
        parts = []
        for run in runs:
            for part, pairs in without_duplicates(run) if len(run.frames) else ():
                parts.append(part)
                records += self._name_duplicates(part.channel_hz, pairs)
        for run, scores in zip(parts, self._scores(parts), strict=True):
            if run.channel_hz not in self._finders:
                self._finders[run.channel_hz] = EventFinder(run.channel_hz, self._false_events_per_hour)
            records += self._decide_frames(run, scores)
            sigmas = np.interp(scores, *self._curve(len(run.receivers))) if run.receivers else scores
            records += self._finders[run.channel_hz].process(run, sigmas)
        return records

    def flush(self, channel_hz: int | None = None) -> list[Record]:
        """Close open events: of all channels as the input ends, or of one that lost its receivers and is unknown."""
        finders = [finder for hz, finder in self._finders.items() if channel_hz in (None, hz)]
        return [record for finder in finders for record in finder.flush(unwatched=channel_hz is not None)]

    def forget(self, channel_hz: int) -> None:
        """Drop a flushed channel that nobody watches any more."""
        self._finders.pop(channel_hz, None)
        self._counts.pop(channel_hz, None)

    def status(self) -> dict[int, ChannelStatus]:
        return {hz: status for hz, finder in self._finders.items() if (status := finder.status(dict(self._counts[hz])))}

    def _scores(self, runs: list[AlignedRun]) -> list[Floats]:
        """One call of the detector for all runs with the same number of receivers."""
        scores: list[Floats] = [np.empty(0)] * len(runs)
        for receivers in {len(run.receivers) for run in runs} - {0}:
            alike = [n for n, run in enumerate(runs) if len(run.receivers) == receivers]
            frames = [runs[n].frames for n in alike]
            joined, first = self._detector.score(np.concatenate(frames) if len(frames) > 1 else frames[0]), 0
            for n in alike:
                scores[n] = joined[first : first + len(runs[n].frames)]
                first += len(scores[n])
        return scores

    def _decide_frames(self, run: AlignedRun, scores: Floats) -> Iterator[Frame]:
        counts = self._counts[run.channel_hz]
        if not run.receivers:
            counts["unknown"] += len(run.frames)
            for n in range(len(run.frames) if self._frames else 0):
                yield Frame(run.channel_hz, run.start_s + n * FRAME_S, "unknown", None, None, ())
            return
        threshold = self._threshold(len(run.receivers)) + self._site_shift(run)
        occupied = int(np.count_nonzero(scores >= np.float64(threshold)))
        counts["occupied"] += occupied
        counts["vacant"] += len(scores) - occupied
        for n, score in enumerate(scores.tolist() if self._frames else ()):
            state: Occupancy = "occupied" if score >= threshold else "vacant"
            yield Frame(run.channel_hz, run.start_s + n * FRAME_S, state, score, threshold, run.receivers)

    def _site_shift(self, run: AlignedRun) -> float:
        """The worst among the receivers present. Sites are measured alone, so with company τ* only ever rises."""
        if not self._site_shifts:
            return 0.0
        sites = (receiver if receiver in self._sites else ANY_RECEIVER for receiver in run.receivers)
        shift = max(self._site_shifts.get((site, run.channel_hz), 0.0) for site in sites)
        return shift if len(run.receivers) == 1 else max(shift, 0.0)

    def _name_duplicates(self, channel_hz: int, pairs: list[tuple[str, str]]) -> Iterator[Notice]:
        for copy, original in pairs:
            if (copy, original) not in self._named:
                if len(self._named) >= _MOST_NAMED:
                    self._named.clear()
                self._named.add((copy, original))
                message = f"Receiver {copy!r} sends the same samples as {original!r}, so only {original!r} is used."
                yield Notice("duplicate_receiver", f"{message} Give each receiver its own radio.", channel_hz, copy)
