"""Take out what cannot have come from an antenna: constant samples, NaN and infinity."""

import numpy as np

from sensed.stream import FRAME_S, Flags, Samples

_LARGEST = 1e12


class Screen:
    """Judges cells of about one frame, on a grid that starts at sample 0, so that chunking changes nothing."""

    def __init__(self, rate_hz: float, floats: bool) -> None:
        self._cell = round(rate_hz * FRAME_S)
        self._floats = floats
        spread = np.arange(0, self._cell // 2, self._cell // 16)
        self._probes = np.array([spread, -1 - spread])
        """A few samples of each half: noise hardly ever makes them equal."""
        self._held = np.empty(0, np.complex64)
        self.done_samples = 0
        self.dead_samples = 0
        self.ends_dead = False

    def process(self, iq: Samples, first_sample: int) -> list[tuple[int, Samples]]:
        """Return the live stretches, each with the index of its first sample."""
        stretches = self.flush() if first_sample != self.done_samples + len(self._held) else []
        head = min(len(iq), -first_sample % self._cell)
        self.done_samples = first_sample - len(self._held)
        self._held = np.concatenate([self._held, iq[:head]])
        if (first_sample + head) % self._cell == 0:
            stretches += self.flush()
            whole = (len(iq) - head) // self._cell * self._cell
            stretches += self._live(iq[head : head + whole].reshape(-1, self._cell))
            self._held = iq[head + whole :].copy()
        return stretches

    def flush(self) -> list[tuple[int, Samples]]:
        held, self._held = self._held, self._held[:0]
        return self._live(held[None]) if len(held) else []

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
        dead = np.zeros(len(cells), bool)
        if cells.shape[1] >= half:
            probes = cells.take(self._probes, axis=1)
            for cell, last in zip(*np.nonzero((probes == probes[..., :1]).all(2)), strict=True):
                part = cells[cell, -half:] if last else cells[cell, :half]
                dead[cell] |= (part == part[0]).all()
        if self._floats:
            values = cells.view(np.float32)
            dead |= ~((values.max(1) < _LARGEST) & (values.min(1) > -_LARGEST))
        return dead
