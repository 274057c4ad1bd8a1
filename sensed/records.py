"""What the decider reports."""

from dataclasses import dataclass
from typing import ClassVar, Literal

Occupancy = Literal["occupied", "vacant", "unknown"]


@dataclass(frozen=True, slots=True)
class Heard:
    id: str
    snr_db: float
    level_dbfs: float
    overload: bool


@dataclass(frozen=True, slots=True)
class Event:
    """One transmission."""

    type: ClassVar[str] = "event"
    channel_hz: int
    start_s: float
    duration_s: float
    snr_db: float
    """At the receiver that heard it best."""
    receivers: tuple[str, ...]
    heard: tuple[Heard, ...]
    offset_hz: float
    bandwidth_hz: float
    leakage_from_hz: int | None = None
    """Set where a stronger signal at that frequency explains the event, which then stays out of counts and totals."""


@dataclass(frozen=True, slots=True)
class State:
    """A change of state. `start_s` is when it happened, which is a little before it could be known."""

    type: ClassVar[str] = "state"
    channel_hz: int
    start_s: float
    state: Occupancy


@dataclass(frozen=True, slots=True)
class Frame:
    """One frame's decision. An unknown frame has no score or threshold."""

    type: ClassVar[str] = "frame"
    channel_hz: int
    start_s: float
    state: Occupancy
    score: float | None
    threshold: float | None
    receivers: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Notice:
    """Something about a receiver that its operator should know."""

    type: ClassVar[str] = "notice"
    kind: str
    message: str
    """What happened, and what to do about it."""
    channel_hz: int | None = None
    receiver: str | None = None


Record = Event | State | Frame | Notice


@dataclass(frozen=True, slots=True)
class ChannelStatus:
    """A channel as of its latest decided frame."""

    channel_hz: int
    state: Occupancy
    since_s: float
    decided_until_s: float
    receivers: tuple[str, ...]
    sensitivity_db: float | None
    """SNR at which nine in ten 46 ms, 125 kHz packets are found, given the receivers' present wander."""
    notice_s: float
    """How long a 125 kHz signal at −10 dB takes to be noticed; infinite while it would not be."""
    open_event: Event | None
    """The elapsed part of a transmission in progress."""
    frame_counts: dict[Occupancy, int]
    """Frame decisions since start-up."""
