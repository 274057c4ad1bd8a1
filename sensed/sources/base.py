"""What every source of samples provides."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from sensed.stream import Samples

BLOCK_SAMPLES = 131_072
"""The longest block: enough to spread the cost of a call, and small enough to stay in the processor's cache."""
IDLE_S = 0.1
"""How often a source that is waiting for samples yields an empty block."""


@dataclass(frozen=True)
class SourceInfo:
    name: str
    rate_hz: float
    center_hz: float
    live: bool = False
    """A radio, which cannot be paused, as opposed to a recording."""
    code_step: float | None = None
    """One ADC code as a fraction of full scale, or None for floating-point samples."""
    start_time_s: float | None = None
    """Unix time of a recording's sample 0, where it states one."""
    total_samples: int | None = None
    gain_db: float | None = None
    format: str = "cf32"
    """How the samples arrived, which is also the smallest format that holds them exactly."""


@dataclass(frozen=True)
class Block:
    iq: Samples
    """[sample], with I and Q at ±1 for full scale. Empty while a radio is away, so that its reader keeps running."""
    first_sample: int
    """Counts lost samples too, so a jump is a gap."""
    center_hz: float
    time_s: float | None = None
    """Unix time of `first_sample`, from a radio's fitted clock."""


class Source(Protocol):
    @property
    def info(self) -> SourceInfo: ...

    def blocks(self) -> Iterator[Block]: ...

    def close(self) -> None: ...
