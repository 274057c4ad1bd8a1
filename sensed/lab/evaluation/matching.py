"""Run recordings through the whole chain, and hold the events against what is known to be there."""

from collections.abc import Iterable, Sequence

import numpy as np

from sensed.detect.decider import Decider
from sensed.detect.detector import Detector
from sensed.lab.scenes import Packet, Scene
from sensed.offline import decide
from sensed.records import Event, Record
from sensed.stream import Floats

Span = tuple[float, float]


def scene_records(
    scene: Scene,
    detector: Detector,
    *,
    receivers: int = 1,
    channels_hz: Sequence[int] = (0,),
    format: str = "cu8",
    wire_bits: int = 16,
    false_events_per_hour: float = 0.1,
) -> list[Record]:
    """The scene is centred on 0 Hz."""
    sources = [(f"rx{n}", scene.source(n, format=format)) for n in range(receivers)]
    decider = Decider(detector, false_events_per_hour=false_events_per_hour)
    return list(decide(sources, list(channels_hz), decider, wire_bits=wire_bits))


def events_in(records: Iterable[Record]) -> list[Event]:
    return [record for record in records if isinstance(record, Event)]


def spans(items: Iterable[Event | Packet]) -> list[Span]:
    return [(item.start_s, item.start_s + item.duration_s) for item in items]


def overlaps_s(first: Sequence[Span], second: Sequence[Span]) -> Floats:
    """[first, second]."""
    rows, columns = np.reshape(first, (-1, 1, 2)), np.reshape(second, (1, -1, 2))
    return np.asarray(
        np.maximum(0, np.minimum(rows[..., 1], columns[..., 1]) - np.maximum(rows[..., 0], columns[..., 0]))
    )


def found_and_false(sent: Sequence[Span], reported: Sequence[Span]) -> tuple[int, int]:
    """A transmission is found when events cover half of it. An event that touches none is false."""
    shared_s = overlaps_s(sent, reported)
    lengths_s = np.diff(np.reshape(sent, (-1, 2)))[:, 0]
    return int(np.sum(shared_s.sum(1) >= lengths_s / 2)), int(np.sum(~shared_s.any(0)))
