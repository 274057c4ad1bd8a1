"""Take out what cannot have come from an antenna: constant samples, NaN and infinity."""

import numpy as np

from sensed.stream import FRAME_S, Flags, Samples

_LARGEST = 1e12


class Screen:
    """Judges cells of about one frame, on a grid that starts at sample 0, so that chunking changes nothing."""

    def __init__(self, rate_hz: float, floats: bool) -> None:
        self._cell = round(rate_hz * FRAME_S)
        self._floats = floats
        self._doubted = True
        """The latest input may hold something dead."""
        self._held = np.empty(0, np.complex64)
        self.done_samples = 0
        self.dead_samples = 0
        self.ends_dead = False

    def needed_sample(self, sample: int) -> int:
        """How far the input must reach before all samples up to that one are judged."""
        return sample + -sample % self._cell

    def process(self, iq: Samples, first_sample: int) -> list[tuple[int, Samples]]:
        """Return the live stretches, each with the index of its first sample. The caller must not change `iq`."""
        stretches = self.flush() if first_sample != self.done_samples + len(self._held) else []
        self.done_samples = first_sample - len(self._held)
        doubted, self._doubted = self._doubted, self._doubts(iq)
        if not (doubted or self._doubted):
            whole = len(iq) - (first_sample + len(iq)) % self._cell
            stretches += [(self.done_samples, self._held)] if len(self._held) else []
            self.done_samples, self._held, self.ends_dead = first_sample + whole, iq[whole:], False
            return [*stretches, (first_sample, iq[:whole])]
        head = min(len(iq), -first_sample % self._cell)
        self._held = np.concatenate([self._held, iq[:head]])
        if (first_sample + head) % self._cell == 0:
            stretches += self.flush()
            whole = (len(iq) - head) // self._cell * self._cell
            stretches += self._live(iq[head : head + whole].reshape(-1, self._cell))
            self._held = iq[head + whole :]
        return stretches

    def flush(self) -> list[tuple[int, Samples]]:
        held, self._held = self._held, self._held[:0]
        return self._live(held[None]) if len(held) else []

    def _doubts(self, iq: Samples) -> bool:
        """Of a dead half cell, at least a quarter lies in one input, and eight probes fall in that."""
        probes = iq[:: self._cell // 32]
        if len(iq) < self._cell or b"\1" * 7 in (probes[1:] == probes[:-1]).tobytes():
            return True
        return self._floats and not _finite(iq)

    def _live(self, cells: Samples) -> list[tuple[int, Samples]]:
        first, size = self.done_samples, cells.shape[1]
        self.done_samples += cells.size
        if not cells.size:
            return []
        dead = self._dead(cells)
        self.ends_dead = bool(dead[-1])
        if not np.count_nonzero(dead):
            return [(first, cells.reshape(-1))]
        self.dead_samples += int(dead.sum()) * size
        edges = np.flatnonzero(np.diff(~dead, prepend=False, append=False)).reshape(-1, 2).tolist()
        return [(first + start * size, cells[start:end].reshape(-1)) for start, end in edges]

    def _dead(self, cells: Samples) -> Flags:
        """Cells that are not finite, or whose first or last half holds one value."""
        half = self._cell // 2
        dead = ~_finite(cells) if self._floats else np.zeros(len(cells), bool)
        for part in (cells[:, :half], cells[:, -half:]) if cells.shape[1] >= half else ():
            dead |= (part == part[:, :1]).all(1)
        return dead


def _finite(samples: Samples) -> Flags:
    """Over the last axis."""
    values = samples.view(np.float32)
    return np.asarray((values.max(-1) < _LARGEST) & (values.min(-1) > -_LARGEST))
