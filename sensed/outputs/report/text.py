"""A report as records, CSV and a table."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from statistics import fmean
from typing import Any

from sensed.outputs.history.reader import Window
from sensed.outputs.lines import iso_time
from sensed.outputs.report.summary import Quantiles, Summary
from sensed.outputs.tables import print_csv

_QUANTILES = [
    f"{name}_{part}_{unit}" for name, unit in (("duration", "s"), ("snr", "db")) for part in Quantiles._fields
]
_PERIOD_COLUMNS = ["time", "start_s", "observed_s", "occupancy", "occupancy_5db", "events"]
_CHANNEL_COLUMNS = [
    *("rank", "occupancy", "occupancy_5db", "observed_s", "coverage", "events", "busy_hour", "busy_hour_occupancy"),
    *_QUANTILES,
    *("floor_dbfs", "gain_db", "floor_trend_db", "floor_excess_db", "overload_s", "airtime_s", "collision_chance"),
    *("since", "until", "reasons"),
]
_period_time = cache(iso_time)


@dataclass(frozen=True)
class Report:
    summaries: Sequence[Summary]
    window: Window
    airtime_s: float
    by_receiver: bool

    def fields(self, summary: Summary) -> dict[str, Any]:
        """One `channel` record, without its periods."""
        floors = summary.present_floors
        gains_db = {floor.gain_db for floor in floors}
        trends_db = [trend_db for floor in floors if (trend_db := floor.trend_db) is not None]
        busy_s, busy_occupancy = summary.busy_hour()
        quantiles = [*(summary.duration_s or [None] * 4), *(summary.snr_db or [None] * 4)]
        return _rounded(
            {
                "type": "channel",
                **_identity(summary),
                "rank": summary.rank,
                "events": summary.events,
                "occupancy": summary.occupancy,
                "occupancy_5db": summary.occupancy_5db,
                "observed_s": summary.observed_s,
                "coverage": summary.coverage,
                "since": iso_time(self.window.since_s),
                "until": iso_time(self.window.until_s),
                "busy_hour": iso_time(busy_s),
                "busy_hour_occupancy": busy_occupancy,
                **dict(zip(_QUANTILES, quantiles, strict=True)),
                "floor_dbfs": fmean(floor.mean_dbfs for floor in floors) if floors else None,
                "gain_db": gains_db.pop() if len(gains_db) == 1 else None,
                "floor_trend_db": fmean(trends_db) if trends_db else None,
                "floor_excess_db": summary.floor_excess_db,
                "overload_s": summary.overload_s,
                "airtime_s": self.airtime_s,
                "collision_chance": summary.collision_chance,
                "reasons": summary.reasons,
                "floors": [
                    _rounded(
                        {"id": f.receiver, "floor_dbfs": f.mean_dbfs, "gain_db": f.gain_db, "trend_db": f.trend_db}
                    )
                    for f in summary.floors
                ],
            }
        )

    def title(self) -> str:
        return f"{local_time(self.window.since_s)} to {local_time(self.window.until_s, '%Y-%m-%d %H:%M %Z')}"

    def ranked(self) -> list[Summary]:
        return sorted(self.summaries, key=lambda summary: (summary.receiver or "", summary.rank))

    def cells(self, summary: Summary) -> dict[str, str]:
        """One row for a person, by heading."""
        fields = self.fields(summary)
        busy_s, busy_occupancy = summary.busy_hour()
        floor = _shown(fields["floor_dbfs"], "{:.1f}") + _shown(fields["gain_db"], " at {:g} dB", "")
        return {
            **({"Receiver": summary.receiver} if summary.receiver else {}),
            "Rank": str(summary.rank),
            "MHz": f"{summary.channel_hz / 1e6:.3f}",
            "Occupancy": f"{summary.occupancy:.2%}",
            "At 5 dB": f"{summary.occupancy_5db:.2%}",
            "Observed": length(summary.observed_s),
            "Coverage": f"{summary.coverage:.1%}",
            "Busy hour": f"{busy_occupancy:.1%} from {local_time(busy_s, '%d %b %H:%M')}",
            "Events": f"{summary.events:,}",
            "Median": f"{length(summary.duration_s.median)}" if summary.duration_s else "-",
            "SNR": _shown(fields["snr_median_db"], "{:+z.0f} dB"),
            "Floor dBFS": floor,
            "Trend": _shown(fields["floor_trend_db"], "{:+z.1f} dB"),
        }


def print_json(report: Report) -> None:
    for summary in report.summaries:
        print(json.dumps(report.fields(summary) | {"periods": list(_periods(summary))}))


def print_report_csv(report: Report, *, periods: bool) -> None:
    identity = ["channel_hz", "receiver"] if report.by_receiver else ["channel_hz"]
    if periods:
        rows = (_identity(summary) | period for summary in report.summaries for period in _periods(summary))
        print_csv(identity + _PERIOD_COLUMNS, rows)
    else:
        print_csv(identity + _CHANNEL_COLUMNS, map(report.fields, report.summaries))


def print_table(report: Report, *, periods: bool) -> None:
    print(report.title(), end="\n\n")
    if periods:
        _print_columns([_period_cells(one, period) for one in report.summaries for period in _periods(one)])
        return
    rows = [report.cells(summary) for summary in report.ranked()]
    # Two narrow tables rather than a wide one, to fit 80 columns.
    traffic = ("Receiver", "Rank", "MHz", "Occupancy", "At 5 dB", "Observed", "Coverage", "Busy hour")
    _print_columns([{name: row[name] for name in row if name in traffic} for row in rows])
    _print_columns([{name: row[name] for name in row if name not in traffic[3:]} for row in rows])
    for summary in report.ranked():
        print(f"{summary.rank}. {name_of(summary)}: {'; '.join(summary.reasons)}.")


def name_of(summary: Summary) -> str:
    return f"{summary.channel_hz / 1e6:.3f} MHz" + (f" at {summary.receiver}" if summary.receiver else "")


def local_time(unix_s: float, layout: str = "%Y-%m-%d %H:%M") -> str:
    return datetime.fromtimestamp(unix_s).astimezone().strftime(layout)


def length(seconds: float) -> str:
    for unit, size_s, from_s in ("d", 86400, 172800), ("h", 3600, 5400), ("min", 60, 120), ("s", 1, 1):
        if seconds >= from_s:
            return f"{seconds / size_s:.1f} {unit}"
    return f"{seconds * 1e3:.0f} ms"


def _print_columns(rows: Sequence[dict[str, str]]) -> None:
    if rows:
        lines = [list(rows[0]), *(list(row.values()) for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        sys.stdout.writelines("  ".join(map(str.rjust, line, widths)) + "\n" for line in [*lines, []])


def _period_cells(summary: Summary, period: dict[str, Any]) -> dict[str, str]:
    return {
        "Channel": name_of(summary),
        "Period": local_time(period["start_s"]),
        "Occupancy": f"{period['occupancy']:.2%}",
        "At 5 dB": f"{period['occupancy_5db']:.2%}",
        "Observed": length(period["observed_s"]),
        "Events": str(period["events"]),
    }


def _periods(summary: Summary) -> Iterator[dict[str, Any]]:
    periods = summary.periods
    start_s = periods.start_s.astype(int).tolist()
    columns = (
        map(_period_time, start_s),
        start_s,
        periods.observed_s.round(3).tolist(),
        (periods.occupied_s / periods.observed_s).round(6).tolist(),
        (periods.survey_s / periods.observed_s).round(6).tolist(),
        periods.events.astype(int).tolist(),
    )
    return (dict(zip(_PERIOD_COLUMNS, row, strict=True)) for row in zip(*columns, strict=True))


def _identity(summary: Summary) -> dict[str, Any]:
    return {"channel_hz": summary.channel_hz, **({"receiver": summary.receiver} if summary.receiver else {})}


def _rounded(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        name: round(value, 2 if name.endswith(("_db", "_dbfs")) else 6) if isinstance(value, float) else value
        for name, value in fields.items()
    }


def _shown(value: float | None, layout: str, missing: str = "-") -> str:
    return missing if value is None else layout.format(value)
