"""`sensed report`: occupancy, floor and a ranking of the channels, from one or more histories."""

import logging
from typing import Literal

from pydantic import Field

from sensed.outputs.settings import QueryOptions
from sensed.settings import UserPath

log = logging.getLogger(__name__)


class Settings(QueryOptions):
    by: Literal["channel", "receiver"] = "channel"
    """A row for each "channel", or for each channel at each "receiver"."""
    airtime: float = Field(0.05, ge=0)
    """Seconds on the air of the packet that the ranking is for."""
    periods: bool = False
    """In the table and in CSV, a row for every 15 minutes."""
    html: UserPath | None = None
    """Write the report, with plots, to this self-contained HTML file."""


def main(settings: Settings) -> None:
    from sensed.outputs.history.reader import choose_window, explain_nothing, open_histories
    from sensed.outputs.report import page, ranking, summary, text

    by_receiver = settings.by == "receiver"
    with open_histories(settings.state_dir) as readers:
        window = choose_window(readers, settings.since, settings.until, settings.channel).in_whole_minutes()
        summaries = summary.summarise(readers, window, settings.airtime, by_receiver=by_receiver)
        if not summaries:
            log.info("nothing that matches was observed. %s", explain_nothing(readers))
    ranking.rank(summaries, settings.airtime)
    report = text.Report(summaries, window, settings.airtime, by_receiver)
    if settings.html:
        settings.html.write_text(page.render(report), "utf-8")
        log.info("wrote %s", settings.html)
        if not (settings.json or settings.csv or settings.table):
            return
    if settings.layout == "json":
        text.print_json(report)
    elif settings.layout == "csv":
        text.print_report_csv(report, periods=settings.periods)
    else:
        text.print_table(report, periods=settings.periods)
