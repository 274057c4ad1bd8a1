"""A measured figure with its interval, and the figure that it should reach."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from scipy import special

from sensed.detect.detector import Detector
from sensed.detect.registry import load_detector

Case = dict[str, str | float]
detector_named: Callable[[str], Detector] = cache(load_detector)


@dataclass(frozen=True)
class Plan:
    detector: str = "bcam"
    effort: float = 1.0
    """Scales the number of trials. The published figures use 1."""
    seed: int = 0
    recordings: Path | None = None
    models: Path | None = None

    def find(self, name: str) -> str:
        """For a comparison: the model of that name in `models`, or else the shipped one."""
        path = self.models / f"{name}.onnx" if self.models else None
        return str(path) if path and path.exists() else name

    def trials(self, full: float, fewest: int = 1) -> int:
        return max(fewest, round(full * self.effort))


@dataclass(frozen=True)
class Measure:
    name: str
    case: Case
    value: float
    interval: tuple[float, float] | None = None
    """95%."""
    trials: float | None = None
    at_least: float | None = None
    at_most: float | None = None
    note: str = ""

    @property
    def met(self) -> bool | None:
        if self.at_least is None and self.at_most is None:
            return None
        too_low = self.at_least is not None and self.value < self.at_least
        return not too_low and not (self.at_most is not None and self.value > self.at_most)


Job = Callable[[], list[Measure]]
"""Picklable, and with its own seed, so that it gives the same result on any worker."""


def proportion(
    name: str,
    case: Case,
    hits: int,
    trials: int,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    note: str = "",
) -> Measure:
    """With the Clopper–Pearson interval."""
    low = float(special.betaincinv(hits, trials - hits + 1, 0.025)) if hits else 0.0
    high = float(special.betaincinv(hits + 1, trials - hits, 0.975)) if hits < trials else 1.0
    return Measure(name, case, hits / max(trials, 1), (low, high), trials, at_least, at_most, note)


def hourly(name: str, case: Case, count: int, duration_s: float, *, at_most: float | None = None) -> Measure:
    """With the exact interval for a Poisson count; `trials` is the time in hours."""
    hours = duration_s / 3600
    low = float(special.gammaincinv(count, 0.025)) if count else 0.0
    high = float(special.gammaincinv(count + 1, 0.975))
    return Measure(name, case, count / hours, (low / hours, high / hours), hours, None, at_most)
