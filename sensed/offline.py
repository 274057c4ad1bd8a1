"""The stages of both daemons in one process, with no network and no clock."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from sensed.detect.decider import Decider
from sensed.detect.site import Site, site_for
from sensed.errors import InputError
from sensed.fusion.aligner import Aligner, decide_aligned
from sensed.fusion.grid import Aligned, ChannelEnd
from sensed.fusion.lanes import Member
from sensed.link.packing import Batch
from sensed.receiver.channels import Wanted
from sensed.receiver.pipeline import Pipeline
from sensed.records import Notice, Record
from sensed.sources.base import Block, Source
from sensed.stream import MAX_RECEIVERS

_STEP_ROWS, _FEWEST_STEP_FRAMES = 1024, 128
"""Frames of all receivers and channels in one step. A stage that runs for longer keeps its tables in the cache."""


@dataclass
class _Receiver:
    member: Member
    pipeline: Pipeline
    blocks: Iterator[Block]
    until_frame: int = 0


def decide(
    sources: Sequence[tuple[str, Source]],
    channels_hz: Wanted,
    decider: Decider,
    *,
    wire_bits: int = 16,
    spurs_hz: Sequence[float] = (),
    sites: Mapping[str, Site] | None = None,
) -> Iterator[Record]:
    """Decide on (id, source) pairs, taken as receivers that started together. Times are seconds from their start."""
    for step in align(sources, channels_hz, wire_bits=wire_bits, spurs_hz=spurs_hz, sites=sites):
        if isinstance(step, Notice):
            yield step
        else:
            yield from decide_aligned(decider, step)
    yield from decider.flush()


def align(
    sources: Sequence[tuple[str, Source]],
    channels_hz: Wanted,
    *,
    wire_bits: int = 16,
    spurs_hz: Sequence[float] = (),
    sites: Mapping[str, Site] | None = None,
) -> Iterator[list[Aligned] | Notice]:
    """What a centre's aligner would give, step by step, with the receivers' notices between the steps."""
    if len(sources) > MAX_RECEIVERS:
        raise InputError(f"{len(sources)} recordings are too many to fuse: the limit is {MAX_RECEIVERS}")
    aligner, receivers = Aligner(max_queued_frames=math.inf), []
    patient = all(source.info.total_samples for _, source in sources)  # a pipe may be live, and its reader waiting
    for name, source in sources:
        site = site_for(sites or {}, name)
        pipeline = Pipeline(
            name, source.info, channels_hz, wire_bits=wire_bits, spurs_hz=spurs_hz, site=site, patient=patient
        )
        receivers.append(_Receiver(Member(name, "lossless", heard_s=0.0), pipeline, source.blocks()))
        aligner.watch(receivers[-1].member, pipeline.channels_hz)

    taken_frame = 0.0
    step_frames = _FEWEST_STEP_FRAMES
    if patient:
        step_frames = max(_STEP_ROWS // sum(len(receiver.member.lanes) or 1 for receiver in receivers), step_frames)
    finished_hz: set[int] = set()
    while receivers:
        # Reading from whoever is furthest behind keeps the queues short.
        receiver = min(receivers, key=lambda receiver: receiver.until_frame)
        block = next(receiver.blocks, None)
        _put(aligner, receiver, receiver.pipeline.flush() if block is None else receiver.pipeline.process(block))
        yield from receiver.pipeline.take_notices()
        if block is None:
            aligner.watch(receiver.member, ())
            receivers.remove(receiver)
            finished_hz.update(receiver.pipeline.channels_hz)
        until_frame = min((receiver.until_frame for receiver in receivers), default=math.inf)
        if until_frame - taken_frame >= step_frames:
            taken_frame = until_frame
            while step := aligner.take(0.0, 2 * step_frames):
                # Nothing is missing where a recording simply ends, so its channels do not turn unknown.
                last = {item.channel_hz: item for item in step if item.channel_hz in finished_hz}
                yield [
                    item for item in step if not (isinstance(item, ChannelEnd) and last.get(item.channel_hz) is item)
                ]


def _put(aligner: Aligner, receiver: _Receiver, batches: Iterable[Batch]) -> None:
    for batch in batches:
        aligner.put(receiver.member, batch, origin_s=0.0, now_s=0.0)
        receiver.until_frame = batch.until_frame
