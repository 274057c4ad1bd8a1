"""Turns frames and events into additions to each minute's totals."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sensed.fusion.updates import Update
from sensed.outputs.history.store import ALL_RECEIVERS, MINUTE_S
from sensed.records import Event
from sensed.stream import FRAME_S, FRAME_SAMPLES, AlignedRun, Floats, Notes

SURVEY_LEVEL = 10 ** (5 / 10)
"""Signal plus noise, over the floor, from which a survey with a fixed threshold counts a channel as occupied."""
SURVEY_PARTS = 4
"""Measurements a frame. Whole frames would lengthen every strong packet by 1.3 ms."""
_MAX_PLACES = 4096
"""Pairs of channel and receiver to remember before those that have left are forgotten."""


class Key(NamedTuple):
    start_s: int
    channel_hz: int
    receiver: str


@dataclass(slots=True)
class Totals:
    observed_s: float = 0.0
    occupied_s: float = 0.0
    survey_s: float = 0.0
    overload_s: float = 0.0
    events: int = 0
    longest_s: float = 0.0
    peak_snr_db: float | None = None
    floor_s: float = 0.0
    floor_sum: float = 0.0
    """dBFS × seconds, over `floor_s`."""
    gain_db: float | None = None


class Entry(NamedTuple):
    event: Event
    complete: bool
    quiet_s: Mapping[str, float]
    """Time since the previous event, for the channel and for each receiver that heard this one."""


@dataclass
class Batch:
    totals: defaultdict[Key, Totals] = field(default_factory=lambda: defaultdict(Totals))
    """To be added to what is stored. Negative where an event in progress was revised."""
    entries: list[Entry] = field(default_factory=list)
    """The events that ended, then those in progress, which replace the previous batch's."""

    def at(self, time_s: float, channel_hz: int, receiver: str) -> Totals:
        return self.totals[Key(int(time_s // MINUTE_S) * MINUTE_S, channel_hz, receiver)]


@dataclass
class _Stretch:
    """Consecutive runs with the same receivers, kept as powers so that their samples can be freed."""

    start_s: float
    receivers: tuple[str, ...]
    frames: int = 0
    powers: list[Floats] = field(default_factory=list)
    notes: list[Notes] = field(default_factory=list)

    def continues_with(self, run: AlignedRun) -> bool:
        return run.receivers == self.receivers and abs(self.start_s + self.frames * FRAME_S - run.start_s) < FRAME_S


class Tally:
    """Takes updates at any pace. The batches add up to the same totals however often they are taken."""

    def __init__(self) -> None:
        self._stretches: defaultdict[int, list[_Stretch]] = defaultdict(list)
        self._ended: defaultdict[int, list[Event]] = defaultdict(list)
        self._credited: dict[int, Event] = {}
        self._quiet_since_s: dict[tuple[int, str], float] = {}
        self._latest = Update(0.0)

    def add(self, update: Update) -> None:
        self._latest = Update(update.time_s, channels=update.channels, receivers=update.receivers)
        for record in update.records:
            if isinstance(record, Event):
                self._ended[record.channel_hz].append(record)
        for run in update.runs:
            if not run.receivers or not len(run.frames):
                continue
            stretches = self._stretches[run.channel_hz]
            if not stretches or not stretches[-1].continues_with(run):
                stretches.append(_Stretch(run.start_s, run.receivers))
            parts = run.frames.reshape(len(run.frames), len(run.receivers), SURVEY_PARTS, -1)
            stretches[-1].frames += len(parts)
            stretches[-1].powers.append(np.vecdot(parts, parts).real)
            stretches[-1].notes.append(run.notes)

    def take(self) -> Batch:
        batch = Batch()
        for channel_hz, stretches in self._stretches.items():
            for stretch in stretches:
                self._observe(batch, channel_hz, stretch)
        ongoing = {hz: status.open_event for hz, status in self._latest.channels.items() if status.open_event}
        for channel_hz in {*self._ended, *self._credited, *ongoing}:
            # What was in progress last time has become the first of these, perhaps with other edges or hearers.
            events = [*self._ended[channel_hz], *filter(None, [ongoing.get(channel_hz)])]
            _revise(batch, self._credited.get(channel_hz), events[0] if events else None)
            for event in events[1:]:
                _revise(batch, None, event)
            batch.entries += [self._enter(batch, event, complete=True) for event in self._ended[channel_hz]]
        batch.entries += [self._enter(batch, event, complete=False) for event in ongoing.values()]
        self._credited = ongoing
        if len(self._quiet_since_s) > _MAX_PLACES:
            receivers, channels = {ALL_RECEIVERS, *self._latest.receivers}, self._latest.channels
            known = self._quiet_since_s.items()
            self._quiet_since_s = {(hz, name): s for (hz, name), s in known if hz in channels and name in receivers}
        self._stretches.clear()
        self._ended.clear()
        return batch

    def _observe(self, batch: Batch, channel_hz: int, stretch: _Stretch) -> None:
        leak, floor, overload = (
            np.concatenate([notes[name] for notes in stretch.notes])
            for name in ("leak_power", "floor_dbfs", "overload")
        )
        power = np.concatenate(stretch.powers) * (SURVEY_PARTS / FRAME_SAMPLES)
        strong = power - leak[..., None] >= SURVEY_LEVEL
        for receiver in (ALL_RECEIVERS, *stretch.receivers):
            self._quiet_since_s.setdefault((channel_hz, receiver), stretch.start_s)
        minutes = (stretch.start_s + FRAME_S * np.arange(stretch.frames)) // MINUTE_S
        for minute in range(int(minutes[0]), int(minutes[-1]) + 1):
            inside = slice(*np.searchsorted(minutes, [minute, minute + 1]))
            length_s = len(floor[inside]) * FRAME_S
            whole = batch.at(minute * MINUTE_S, channel_hz, ALL_RECEIVERS)
            whole.observed_s += length_s
            whole.survey_s += int(strong[inside].any(axis=1).sum()) * FRAME_S / SURVEY_PARTS
            whole.overload_s += int(overload[inside].any(axis=1).sum()) * FRAME_S
            for index, receiver in enumerate(stretch.receivers):
                health = self._latest.receivers.get(receiver)
                totals = batch.at(minute * MINUTE_S, channel_hz, receiver)
                totals.observed_s += length_s
                totals.survey_s += int(np.count_nonzero(strong[inside, index])) * FRAME_S / SURVEY_PARTS
                totals.overload_s += int(np.count_nonzero(overload[inside, index])) * FRAME_S
                totals.floor_s += length_s
                totals.floor_sum += float(floor[inside, index].sum(dtype=float)) * FRAME_S
                totals.gain_db = health.gain_db if health else None

    def _enter(self, batch: Batch, event: Event, *, complete: bool) -> Entry:
        quiet_s = {}
        for receiver, snr_db in _hearers(event).items():
            place = (event.channel_hz, receiver)
            quiet_s[receiver] = max(event.start_s - self._quiet_since_s.get(place, event.start_s), 0.0)
            if complete:  # a maximum cannot be revised, so it waits for the end
                self._quiet_since_s[place] = event.start_s + event.duration_s
                totals = batch.at(event.start_s, *place)
                totals.longest_s = max(totals.longest_s, event.duration_s)
                totals.peak_snr_db = snr_db if totals.peak_snr_db is None else max(totals.peak_snr_db, snr_db)
        return Entry(event, complete, quiet_s)


def _hearers(event: Event | None) -> dict[str, float]:
    """Whose totals an event counts in, with its SNR there."""
    if event is None or event.leakage_from_hz is not None:
        return {}
    return {ALL_RECEIVERS: event.snr_db, **{heard.id: heard.snr_db for heard in event.heard}}


def _revise(batch: Batch, old: Event | None, new: Event | None) -> None:
    """Take `old` out of the totals and put `new` in, touching only the minutes in which they differ."""
    for receiver in {*_hearers(old), *_hearers(new)}:
        signed = [(event, sign) for event, sign in ((old, -1), (new, +1)) if event and receiver in _hearers(event)]
        edges = []
        for event, sign in signed:
            batch.at(event.start_s, event.channel_hz, receiver).events += sign
            edges += [(event.start_s, sign), (event.start_s + event.duration_s, -sign)]
        for start_s, seconds in _by_minute(edges):
            batch.at(start_s, signed[0][0].channel_hz, receiver).occupied_s += seconds


def _by_minute(edges: Sequence[tuple[float, int]]) -> Iterator[tuple[float, float]]:
    """Integrate, minute by minute, the function that steps by each (time, step)."""
    level, from_s = 0, 0.0
    for to_s, step in sorted(edges):
        if level:
            for minute_s in range(int(from_s // MINUTE_S) * MINUTE_S, math.ceil(to_s), MINUTE_S):
                yield minute_s, level * (min(to_s, minute_s + MINUTE_S) - max(from_s, minute_s))
        level, from_s = level + step, to_s
