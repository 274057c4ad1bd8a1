"""Cut and join a real-time stream's blocks, so that the front end runs just when it can finish some frames."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from sensed.sources.base import Block

DueSample = Callable[[], int]
"""How far the samples must reach before the front end is worth calling. It is asked anew after each block."""


def cut(blocks: Iterable[Block], due_sample: DueSample, usual_samples: int) -> Iterator[Block]:
    """A recording's long blocks in pieces, each of which ends where something is due."""
    for block in blocks:
        start = 0
        while True:
            due = due_sample() - block.first_sample
            stop = due if due > start else start + usual_samples
            yield Block(block.iq[start:stop], block.first_sample + start, block.center_hz)
            if (start := stop) >= len(block.iq):
                break


def gathered(blocks: Iterable[Block], due_sample: DueSample) -> Iterator[Block]:
    """Join short blocks until something is due. An empty block stands in for each one held, so the loop turns on."""
    held: list[Block] = []
    for block in blocks:
        if held and not (
            len(block.iq) and (block.first_sample, block.center_hz) == (_end(held[-1]), held[-1].center_hz)
        ):
            yield _joined(held)
            held = []
        held.append(block)
        if len(block.iq) and _end(block) < due_sample():
            yield replace(block, iq=block.iq[:0])
        else:
            yield _joined(held)
            held = []
    if held:
        yield _joined(held)


def _end(block: Block) -> int:
    return block.first_sample + len(block.iq)


def _joined(blocks: list[Block]) -> Block:
    return replace(blocks[0], iq=np.concatenate([block.iq for block in blocks])) if len(blocks) > 1 else blocks[0]
