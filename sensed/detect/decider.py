"""Aligned frames to records: scores in batches across channels, τ*, then each channel's events."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from sensed.detect.detector import Detector
from sensed.detect.duplicates import without_duplicates
from sensed.detect.events import EventFinder
from sensed.detect.margin import margin
from sensed.detect.site import ANY_RECEIVER, Site
from sensed.detect.thinning import Thinning
from sensed.detect.voting import with_fusion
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
        pf: float | None = None,
        false_events_per_hour: float = 0.1,
        frames: bool = False,
        sites: Mapping[str, Site] | None = None,
        combine: str = "soft",
        paced: Callable[[int], bool] = lambda channel_hz: False,
    ) -> None:
        """`paced` says whether a channel's input comes in real time, so that a slow detector must skip frames."""
        detector, pf = with_fusion(detector, combine), detector.default_pf if pf is None else pf
        self._paced, self._thinning = paced, Thinning(detector.name)
        if not _FALSE_EVENTS_PER_HOUR[0] <= false_events_per_hour <= _FALSE_EVENTS_PER_HOUR[1]:
            raise InputError("--false-events-per-hour must be from {:g} to {:g}".format(*_FALSE_EVENTS_PER_HOUR))
        self._detector, self._pf, self._frames = detector, pf, frames
        self._false_events_per_hour = false_events_per_hour
        self._curve = curve = cache(detector.thresholds.curve)
        self._median = cache(lambda receivers: float(np.interp(0, *curve(receivers)[::-1])))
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
        for run, scores in zip(parts, self._scores_in_time(parts, records), strict=True):
            if run.channel_hz not in self._finders:
                finder = EventFinder(run.channel_hz, self._false_events_per_hour, self._detector.votes)
                self._finders[run.channel_hz] = finder
            records += self._decide_frames(run, scores)
            sigmas = np.interp(scores, *self._curve(len(run.receivers))) if run.receivers else scores
            if self._detector.may_skip:
                sigmas = np.nan_to_num(sigmas)  # a skipped frame's score is no evidence either way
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

    def _scores_in_time(self, runs: list[AlignedRun], records: list[Record]) -> list[Floats]:
        """NaN for the frames that a slow detector skips. It says so in `records`."""
        paced = [bool(run.receivers) and self._paced(run.channel_hz) for run in runs] if self._detector.may_skip else []
        if not any(paced):
            return self._scores(runs)
        every, picks, frames = self._thinning.every, [], Counter[int]()
        for run, thin in zip(runs, paced, strict=True):
            before = sum(self._counts[run.channel_hz].values()) + frames[run.channel_hz]
            picks.append(slice(-before % every, None, every) if thin else slice(None))
            frames[run.channel_hz] += len(run.frames) * thin
        started_s = time.monotonic()
        scored = self._scores([replace(run, frames=run.frames[pick]) for run, pick in zip(runs, picks, strict=True)])
        # Replays at full speed are scored in the same call, and their share of its time is not the radios' load.
        share = sum(len(part) for part, thin in zip(scored, paced, strict=True) if thin) / max(sum(map(len, scored)), 1)
        records += self._thinning.note((time.monotonic() - started_s) * share, frames)
        scores = [np.full(len(run.frames) if run.receivers else 0, np.nan, np.float32) for run in runs]
        for whole, pick, part in zip(scores, picks, scored, strict=True):
            whole[pick] = part
        return list(scores)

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
        thresholds = self._thresholds(run)
        occupied = int(np.count_nonzero(scores >= thresholds))
        skipped = int(np.count_nonzero(np.isnan(scores))) if self._detector.may_skip else 0
        counts["occupied"] += occupied
        counts["vacant"] += len(scores) - occupied - skipped
        counts["unknown"] += skipped
        for n, (score, threshold) in enumerate(
            zip(scores.tolist(), np.full(len(scores), thresholds).tolist(), strict=True) if self._frames else ()
        ):
            if skipped and math.isnan(score):
                yield Frame(run.channel_hz, run.start_s + n * FRAME_S, "unknown", None, None, ())
                continue
            state: Occupancy = "occupied" if score >= threshold else "vacant"
            yield Frame(run.channel_hz, run.start_s + n * FRAME_S, state, score, threshold, run.receivers)

    def _thresholds(self, run: AlignedRun) -> Floats | np.float64:
        """Each frame's, or one for all. A lone receiver's calibration stands; with company, τ* only ever rises."""
        stored, shifts = self._threshold(len(run.receivers)), []
        if self._site_shifts:
            keys = [(name if name in self._sites else ANY_RECEIVER, run.channel_hz) for name in run.receivers]
            shifts = [self._site_shifts[key] for key in keys if key in self._site_shifts]
        if shifts and len(run.receivers) == 1:
            return np.float64(stored + shifts[0])
        rises = margin(run.notes) * (stored - self._median(len(run.receivers)))
        return np.maximum(rises, max(shifts, default=0)) + stored

    def _name_duplicates(self, channel_hz: int, pairs: list[tuple[str, str]]) -> Iterator[Notice]:
        for copy, original in pairs:
            if (copy, original) not in self._named:
                if len(self._named) >= _MOST_NAMED:
                    self._named.clear()
                self._named.add((copy, original))
                message = f"Receiver {copy!r} sends the same samples as {original!r}, so only {original!r} is used."
                yield Notice("duplicate_receiver", f"{message} Give each receiver its own radio.", channel_hz, copy)
