"""Score recordings against what is known to be in them."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from sensed.detect.decider import Decider
from sensed.errors import InputError
from sensed.lab.evaluation.matching import Span, found_and_false, spans
from sensed.lab.evaluation.measures import Case, Job, Measure, Plan, detector_named, hourly, proportion
from sensed.offline import decide
from sensed.records import Event, Frame
from sensed.sources.base import Source
from sensed.sources.recording import Recording, find_recordings, open_recording
from sensed.sources.sigmf import read_annotations
from sensed.stream import CHANNEL_RATE_HZ, FRAME_S, HALF_CHANNEL_HZ, Floats

_GUARD_S = 0.005


@dataclass(frozen=True)
class Decided:
    events: list[Event]
    """Without leakage."""
    frame_starts_s: Floats
    vacant: Floats

    def quiet_frames(self, quiet: Sequence[Span]) -> tuple[int, int]:
        """Of the frames wholly inside those spans: how many were not vacant, and how many there are."""
        counts = np.concatenate([[0], np.cumsum(1 - self.vacant)])
        limits = np.reshape(quiet, (-1, 2)) - [1e-9, FRAME_S - 1e-9]
        first, end = np.searchsorted(self.frame_starts_s, limits).T
        end = np.maximum(first, end)
        return int(np.sum(counts[end] - counts[first])), int(np.sum(end - first))


def decided(plan: Plan, source: Source, channel_hz: int, known_only: bool = False) -> Decided:
    """With default settings. `known_only` leaves out the frames that read unknown, as those of a gap do."""
    events, frames = [], []
    with closing(source):
        for record in decide([("rx", source)], [channel_hz], Decider(detector_named(plan.detector), frames=True)):
            if isinstance(record, Frame) and not (known_only and record.state == "unknown"):
                frames.append((record.start_s, record.state == "vacant"))
            elif isinstance(record, Event) and record.leakage_from_hz is None:
                events.append(record)
    return Decided(events, *np.reshape(frames, (-1, 2)).T)


def annotated(plan: Plan, paths: Sequence[Path]) -> list[Job]:
    return [partial(_annotated, plan, path) for path in find_recordings(paths)]


def _annotated(plan: Plan, path: Path) -> list[Measure]:
    """Each channel that holds the centre of an annotation is scored; what no annotation touches is taken as noise."""
    labels = [
        label
        for label in read_annotations(path)
        if label.sample_count and not (label.generator or "").startswith("sensed")
    ]
    with closing(open_recording(path)) as source:
        assert isinstance(source, Recording)  # a pipe has no annotations
        info, times = source.info, [source.span_s(label) for label in labels]
    center_hz = round(info.center_hz)
    room_hz = info.rate_hz / 2 - HALF_CHANNEL_HZ
    bands = [(label.freq_lower_edge, label.freq_upper_edge) for label in labels]
    edges = [(center_hz, center_hz) if low is None or high is None else (low, high) for low, high in bands]
    # Channels lie on a grid through the centre, and the outermost stay inside the capture.
    homes = [
        center_hz
        + round(np.clip(round(((low + high) / 2 - center_hz) / CHANNEL_RATE_HZ) * CHANNEL_RATE_HZ, -room_hz, room_hz))
        for low, high in edges
    ]

    measures = []
    for hz in sorted(set(homes) or {center_hz}):
        result = decided(plan, open_recording(path), hz, known_only=True)
        if not len(result.vacant):
            raise InputError(f"{path} holds no whole frame of usable samples")
        own = [span for span, home in zip(times, homes, strict=True) if home == hz]
        near = sorted(
            span
            for span, (low, high) in zip(times, edges, strict=True)
            if low <= hz + HALF_CHANNEL_HZ and high >= hz - HALF_CHANNEL_HZ
        )
        end_s, case = result.frame_starts_s[-1] + FRAME_S, Case(file=path.name, channel_hz=hz)
        busy_until_s = np.maximum.accumulate([0, *(until_s + _GUARD_S for _, until_s in near)])
        quiet = list(zip(busy_until_s, [*(start_s - _GUARD_S for start_s, _ in near), end_s], strict=True))
        if own:
            measures.append(proportion("found", case, found_and_false(own, spans(result.events))[0], len(own)))
        unannotated = found_and_false(near, spans(result.events))[1]
        measures.append(hourly("unannotated events an hour", case, unannotated, len(result.vacant) * FRAME_S))
        measures.append(proportion("unannotated frames not vacant", case, *result.quiet_frames(quiet)))
    return measures
