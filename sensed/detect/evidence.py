"""One channel's recent evidence, kept so that the sum over any window costs one subtraction."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sensed.dsp.bands import BANDS, cell_power
from sensed.stream import NOTE, Floats, Notes, Samples

LONGEST_WINDOW_FRAMES = 1216
MOST_APPENDED_FRAMES = 256
CELLS = 64
_KEPT_FRAMES = 2 * MOST_APPENDED_FRAMES + LONGEST_WINDOW_FRAMES
_ROWS = _KEPT_FRAMES + 3 * MOST_APPENDED_FRAMES
_TO_BANDS = np.kron(np.eye(BANDS), np.full((CELLS // BANDS, 1), BANDS / CELLS)).astype(np.float32)
_NOTE_NAMES = list(NOTE.names or ())
NOTE_VALUES = len(_NOTE_NAMES)
LEVEL_WANDER, BAND_WANDER, SPREAD, FLOOR_DBFS, LEAK_POWER, LEAK_OFFSET_HZ, OVERLOAD = (
    _NOTE_NAMES.index(name)
    for name in ("level_wander", "band_wander", "spread", "floor_dbfs", "leak_power", "leak_offset_hz", "overload")
)

_LEAST_NOTE, _MOST_NOTE = np.outer([-np.inf, np.inf], np.ones(NOTE_VALUES)).astype(np.float32)
_LEAST_NOTE[[LEVEL_WANDER, BAND_WANDER, SPREAD]] = 0, 0, 1
_MOST_NOTE[[LEVEL_WANDER, BAND_WANDER, SPREAD]] = 3, 30, 1e4

Indices = NDArray[np.intp]


class Evidence:
    """Frames are numbered from 0 and gaps take no numbers. Each receiver has a column, zero while it is away."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.end = 0
        self._base = 0
        self._band_sums: Floats = np.zeros((_ROWS + 1, 0, BANDS))
        self._score_sums = np.zeros(_ROWS + 1)
        self._cells: Floats = np.zeros((_ROWS, 0, CELLS), np.float32)
        self._notes: Floats = np.zeros((_ROWS, 0, NOTE_VALUES), np.float32)
        self._times_s = np.zeros(_ROWS)

    def append(
        self, receivers: Sequence[str], frames: Samples, notes: Notes, times_s: Floats, score_sigmas: Floats
    ) -> None:
        """Take part of an `AlignedRun`."""
        if self.end + len(frames) - self._base > _ROWS:
            self._forget()
        first, end = self.end - self._base, self.end - self._base + len(frames)
        columns: slice | list[int] = slice(None)
        if list(receivers) != self.ids:
            columns = self._columns(receivers)
            self._cells[first:end] = self._notes[first:end] = 0
        self._cells[first:end, columns] = cell_power(frames, CELLS) - 1
        self._notes[first:end, columns] = _as_values(notes)
        self._times_s[first:end] = times_s
        for sums, new in ((self._band_sums, self._cells[first:end] @ _TO_BANDS), (self._score_sums, score_sigmas)):
            changed = sums[first : end + 1]
            changed[1:] = new
            np.add.accumulate(changed, out=changed)
        self.end += len(frames)

    def _forget(self) -> None:
        """Move the newest rows to the front. The sums start again from zero, so they keep their precision for ever."""
        first, last = self.end - _KEPT_FRAMES - self._base, self.end - self._base
        for sums in (self._band_sums, self._score_sums):
            sums[: _KEPT_FRAMES + 1] = sums[first : last + 1] - sums[first]
        for values in (self._cells, self._notes, self._times_s):
            values[:_KEPT_FRAMES] = values[first:last]
        self._base += first

    def _columns(self, receivers: Sequence[str]) -> list[int]:
        for receiver in receivers:
            if receiver in self.ids:
                continue
            gone = [n for n, old in enumerate(self.ids) if old not in receivers and not self._notes[:, n].any()]
            if gone:
                self.ids[gone[0]] = receiver
            else:
                self.ids.append(receiver)
        if len(self.ids) > self._cells.shape[1]:
            self._band_sums, self._cells, self._notes = map(self._widened, (self._band_sums, self._cells, self._notes))
        return [self.ids.index(receiver) for receiver in receivers]

    def _widened(self, values: Floats) -> Floats:
        """With a column for each id. Rows that are not in use yet stay untouched, and so take no memory."""
        wider, used = np.zeros((len(values), len(self.ids), values.shape[2]), values.dtype), self.end - self._base + 1
        wider[:used, : values.shape[1]] = values[:used]
        return wider

    def band_sums(self, frames: Indices | slice) -> Floats:
        """[frame, column, band]: the excess added up to the start of each frame."""
        return self._band_sums[self._rows(frames)]

    def score_sums(self, frames: Indices | slice) -> Floats:
        return self._score_sums[self._rows(frames)]

    def cells(self, first: int, end: int) -> Floats:
        """[frame, column, cell] of excess."""
        return self._cells[first - self._base : end - self._base]

    def notes(self, first: int, end: int) -> Floats:
        """[frame, column, value]. The spread is zero for an absent receiver alone."""
        return self._notes[first - self._base : end - self._base]

    def time_s(self, frame: int) -> float:
        return float(self._times_s[frame - self._base])

    def _rows(self, frames: Indices | slice) -> Indices | slice:
        if isinstance(frames, slice):
            return slice(frames.start - self._base, frames.stop - self._base)
        return frames - self._base


def _as_values(notes: Notes) -> Floats:
    values = np.empty((*notes.shape, NOTE_VALUES), np.float32)
    for number, name in enumerate(_NOTE_NAMES):
        values[..., number] = notes[name]
    # Past these a receiver is deaf anyway, and larger numbers would spoil the sums that it shares with the others.
    return np.asarray(np.minimum(np.maximum(values, _LEAST_NOTE), _MOST_NOTE))
