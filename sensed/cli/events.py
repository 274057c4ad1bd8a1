"""`sensed events`: stored events, oldest first, to lay beside a gateway's log."""

import json
import logging
from datetime import datetime
from itertools import chain

from sensed.outputs.settings import QueryOptions

_COLUMNS = (
    *("time", "start_s", "channel_hz", "duration_s", "snr_db", "offset_hz", "bandwidth_hz", "heard", "receivers"),
    *("leakage_from_hz", "complete", "site"),
)

log = logging.getLogger(__name__)


class Settings(QueryOptions):
    min_snr: float | None = None
    """Leave out events weaker than this many dB."""
    leakage: bool = False
    """Also list the events that a stronger signal on another frequency explains."""


def main(settings: Settings) -> None:
    from sensed.outputs.history.reader import choose_window, explain_nothing, merged_events, open_histories
    from sensed.outputs.lines import readable
    from sensed.outputs.tables import print_csv

    with open_histories(settings.state_dir) as readers:
        window = choose_window(readers, settings.since, settings.until, settings.channel)
        events = (
            stored
            for stored in merged_events(readers, window, leakage=settings.leakage)
            if settings.min_snr is None or stored.event.snr_db >= settings.min_snr
        )
        first = next(events, None)
        if first is None:
            log.info("no events match. %s", explain_nothing(readers))
        found = chain([first] if first else [], events)
        if settings.layout == "csv":
            print_csv(_COLUMNS, (one.fields() | {"heard": [heard.id for heard in one.event.heard]} for one in found))
        elif settings.layout == "json":
            for stored in found:
                print(json.dumps(stored.fields()))
        else:
            for stored in found:
                notes = ("" if stored.complete else "  (unfinished)") + (f"  [{stored.site}]" if stored.site else "")
                print(f"{datetime.fromtimestamp(stored.event.start_s).date()} {readable(stored.event)}{notes}")
