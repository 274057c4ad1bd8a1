"""Scenes through every stage, with default settings."""

import os
from dataclasses import dataclass, replace

from sensed.detect.decider import Decider
from sensed.lab.evaluation.matching import events_in, found_and_false, spans
from sensed.lab.evaluation.measures import detector_named
from sensed.offline import decide
from sensed.records import Notice, State

LONG = os.environ.get("SENSED_LONG_TESTS") == "1"
NARROW_HZ, WIDE_HZ = 250e3, 1.2e6


@dataclass
class Outcome:
    records: list

    @property
    def events(self):
        return events_in(self.records)

    @property
    def spans(self):
        return spans(self.events)

    @property
    def states(self):
        return [record for record in self.records if isinstance(record, State)]

    def notices(self, kind):
        return [record for record in self.records if isinstance(record, Notice) and record.kind == kind]

    def found_and_false(self, packets):
        return found_and_false(spans(packets), self.spans)


@dataclass
class Edited:
    """A source whose samples pass through `edit(iq, first_sample)`."""

    source: object
    edit: object

    @property
    def info(self):
        return self.source.info

    def blocks(self):
        return (replace(block, iq=self.edit(block.iq, block.first_sample)) for block in self.source.blocks())


def listen(*sources, channels_hz=(0,), spurs_hz=(), sites=None, **deciding):
    decider = Decider(detector_named("bcam"), sites=sites, **deciding)
    named = [(f"rx{number}", source) for number, source in enumerate(sources)]
    return Outcome(list(decide(named, list(channels_hz), decider, spurs_hz=spurs_hz, sites=sites)))
