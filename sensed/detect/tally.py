"""What each receiver saw of one transmission, and the event that describes it."""

import math
from dataclasses import dataclass, field

import numpy as np

from sensed.detect.evidence import (
    CELLS,
    FLOOR_DBFS,
    LEAK_OFFSET_HZ,
    LEAK_POWER,
    LEVEL_WANDER,
    NOTE_VALUES,
    OVERLOAD,
    SPREAD,
    Evidence,
)
from sensed.records import Event, Heard
from sensed.stream import CHANNEL_RATE_HZ, FRAME_S, FRAME_SAMPLES, Floats

_CELL_HZ = CHANNEL_RATE_HZ / CELLS
_EDGES_HZ = (np.arange(CELLS + 1) - CELLS / 2) * _CELL_HZ - CHANNEL_RATE_HZ / FRAME_SAMPLES / 2
_CENTRES_HZ = _EDGES_HZ[:-1] + _CELL_HZ / 2
_SPAN_WIDTHS = np.arange(1.0, CELLS + 1)
_SPAN_ENDS = np.arange(1, CELLS + 1)[:, None] + np.arange(CELLS)
"""[width, first cell]. Some lie past the channel's end."""
_NO_TOTALS = np.r_[0, np.full(2 * CELLS, -np.inf)]
_HEARD_SIGMAS = 4.0
_BEFORE_FRAMES = 24
_PLAIN_POWER = 0.6
"""Times the root of an event's frames: ten sigmas, so that its start is known."""
_LEAKING_SHARE = 0.6
"""Of an event's frames, during which a rival must have been on the air to explain it."""


@dataclass
class _Seen:
    frames: int = 0
    cells: Floats = field(default_factory=lambda: np.zeros(CELLS))
    notes: Floats = field(default_factory=lambda: np.zeros(NOTE_VALUES))
    leaking_frames: int = 0
    strongest_leak: tuple[float, float] = (0.0, 0.0)
    """Its power and offset."""

    def mean(self, value: int) -> float:
        return float(self.notes[value]) / self.frames

    def signal(self) -> tuple[float, Floats]:
        """The sigmas of the likeliest span of cells, and the excess of the cells with signal."""
        excess = self.cells / self.frames
        variance = CELLS / FRAME_SAMPLES / self.frames + 0.01**2
        common = (self.mean(SPREAD) - 1) / FRAME_SAMPLES / self.frames + self.mean(LEVEL_WANDER) ** 2
        totals = _NO_TOTALS.copy()
        excess.cumsum(out=totals[1 : CELLS + 1])
        sums = totals.take(_SPAN_ENDS) - totals[:CELLS]
        sigmas = sums.max(1) / np.sqrt(_SPAN_WIDTHS * (variance + _SPAN_WIDTHS * min(common, variance / 8)))
        best = sigmas.argmax()
        first, holds = sums[best].argmax(), excess > 4 * variance**0.5 + 2 * variance
        holds[first : first + best + 1] = True
        return float(sigmas[best]), excess * holds

    def power(self, signal: Floats) -> float:
        """Over the floor: the whole channel's excess where that is certain, or else that of the signal's cells."""
        whole = float(self.cells.sum()) / CELLS / self.frames
        certain = whole > 10 * math.hypot((FRAME_SAMPLES * self.frames) ** -0.5, self.mean(LEVEL_WANDER))
        return max(whole if certain else float(signal.sum()) / CELLS, 1e-3)


class Tally:
    def __init__(self, channel_hz: int, evidence: Evidence, earliest: int, onset: int, end: int) -> None:
        """The channel has been vacant since frame `earliest`, and the transmission is known from `onset` to `end`."""
        self._channel_hz, self._evidence = channel_hz, evidence
        self.onset = self.counted = onset
        # A strong signal claims a frame that it barely touches, so its edges lie about half a frame further in.
        peak = max(float(evidence.cells(onset, end).mean(-1).max()), 0)
        # In steps of a tenth, so that rounding in the samples does not reach the times.
        self._margin_s = FRAME_S * round(0.44 * peak / (peak + 0.25), 1)
        self.start_s = evidence.time_s(onset) + self._margin_s * (onset > earliest)
        self._onset_s = evidence.time_s(onset)
        self._explained_before: dict[str, float] = {}
        if onset - earliest >= _BEFORE_FRAMES:
            before = evidence.notes(onset - _BEFORE_FRAMES, onset - _BEFORE_FRAMES // 2)
            self._explained_before = dict(zip(evidence.ids, before[..., LEAK_POWER].min(0).tolist(), strict=True))
        self._seen: dict[str, _Seen] = {}

    def end_s(self, end: int) -> float:
        """An event that the latest frame belongs to is still on, or was cut off."""
        return self._evidence.time_s(end - 1) + FRAME_S - self._margin_s * (end < self._evidence.end)

    def duration_s(self, end: int) -> float:
        """By the clock, which a crystal drifts from, unless the clock has stepped."""
        counted_s = (end - 1 - self.onset) * FRAME_S
        slip_s = self._evidence.time_s(end - 1) - self._onset_s - counted_s
        return self.end_s(end) - self.start_s - slip_s * (abs(slip_s) > 1e-3 * counted_s)

    def describe(self, end: int) -> Event:
        """The event, if it ends before frame `end`, which never moves back."""
        self._count(end)
        found = {receiver: seen.signal() for receiver, seen in self._seen.items()}
        best = max(found, key=lambda receiver: found[receiver][0])
        heard = []
        for receiver, (sigmas, signal) in found.items():
            if receiver == best or sigmas > _HEARD_SIGMAS:
                seen = self._seen[receiver]
                snr_db = 10 * math.log10(seen.power(signal))
                level_dbfs = snr_db + seen.mean(FLOOR_DBFS)
                heard.append(Heard(receiver, round(snr_db, 1) + 0.0, round(level_dbfs, 1), seen.mean(OVERLOAD) > 0))
        heard.sort(key=lambda one: (-one.snr_db, one.id))
        return Event(
            self._channel_hz,
            self.start_s,
            self.duration_s(end),
            heard[0].snr_db,
            tuple(sorted(self._seen)),
            tuple(heard),
            *_offset_and_bandwidth_hz(found[best][1]),
            self._leakage_from_hz(best),
        )

    def _count(self, end: int) -> None:
        cells, notes = self._evidence.cells(self.counted, end), self._evidence.notes(self.counted, end)
        self.counted = end
        if not len(cells):
            return
        counts, leaking = (notes[..., [SPREAD, LEAK_POWER]] != 0).sum(0).T.tolist()
        cell_sums, note_sums = cells.sum(0, dtype=float), notes.sum(0, dtype=float)
        for column, receiver in enumerate(self._evidence.ids):
            if not counts[column]:
                continue
            seen = self._seen.setdefault(receiver, _Seen())
            seen.frames += counts[column]
            seen.cells += cell_sums[column]
            seen.notes += note_sums[column]
            if leaking[column]:
                seen.leaking_frames += leaking[column]
                strongest = notes[notes[:, column, LEAK_POWER].argmax(), column].tolist()
                seen.strongest_leak = max(seen.strongest_leak, (strongest[LEAK_POWER], strongest[LEAK_OFFSET_HZ]))

    def _leakage_from_hz(self, receiver: str) -> int | None:
        seen = self._seen[receiver]
        if seen.leaking_frames < _LEAKING_SHARE * seen.frames:
            return None
        power, offset_hz = seen.cells.mean() / seen.frames, seen.strongest_leak[1]
        if seen.mean(LEAK_POWER) < power:
            return None
        # An image or a far skirt is steady, and starts with its source. Clipping and near skirts come and go.
        steady = not seen.mean(OVERLOAD) and abs(offset_hz) > 1.25 * CHANNEL_RATE_HZ
        plain = power * seen.frames**0.5 > _PLAIN_POWER and seen.frames > _BEFORE_FRAMES // 2
        if steady and plain and self._explained_before.get(receiver, 0) >= power:
            return None
        return int(round(self._channel_hz + offset_hz, -3))


def _offset_and_bandwidth_hz(signal: Floats) -> tuple[float, float]:
    """The centre of the power, and the width of a flat spectrum whose middle 90% is as wide as this one's."""
    weights = np.maximum(signal, 0) + 1e-12
    totals = np.zeros(CELLS + 1)
    total = weights.cumsum(out=totals[1:])[-1]
    low_hz, high_hz = np.interp([0.05 * total, 0.95 * total], totals, _EDGES_HZ).tolist()
    centre_hz = float(_CENTRES_HZ @ weights / total)
    return round(centre_hz, -2), float(round(min((high_hz - low_hz) / 0.9, CHANNEL_RATE_HZ), -2))
