"""A report as one HTML file: inline SVG and styles, no script, nothing loaded from elsewhere."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from functools import cache
from html import escape
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from sensed import __version__
from sensed.outputs.history.store import PERIOD_S
from sensed.outputs.report.summary import Column, Summary
from sensed.outputs.report.text import Report, length, local_time, name_of

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 560, 170, 48, 8, 22
COLOURS = 6
"""The classes line-0 to line-5 in the style sheet."""

_local = cache(datetime.fromtimestamp)


class _Line(NamedTuple):
    label: str
    start_s: Column
    values: Column


def render(report: Report) -> str:
    ranked = report.ranked()
    rows = [report.cells(summary) for summary in ranked]
    head = "".join(f"<th>{heading}</th>" for heading in rows[0]) if rows else "<th>Nothing was observed.</th>"
    body = "".join(f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row.values())}</tr>" for row in rows)
    starts_s = [start_s for summary in ranked for start_s in summary.periods.start_s[[0, -1]]] or [0]
    span_s = (min(starts_s), max(starts_s) + PERIOD_S)
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Occupancy, {report.title()}</title><link rel="icon" href="data:,">
<style>{(files("sensed.outputs.web") / "static/style.css").read_text("utf-8")}</style>
<body class="report"><header><h1>Occupancy report</h1><p>{report.title()}</p></header><main>
<section><h2>Channels, best first</h2><div class="scroll"><table><thead><tr>{head}</tr></thead>
<tbody>{body}</tbody></table></div></section>
{"".join(_section(summary, span_s) for summary in ranked)}
</main><footer>Occupancy is occupied over observed time, and includes signals far below the noise. “At 5 dB” counts
only time at 5 dB or more over the floor, as a fixed-threshold survey does. Coverage is the share of the report's span
that was observed. Made by sensed {__version__}.</footer></body></html>
"""


def _section(summary: Summary, span_s: tuple[float, float]) -> str:
    periods = summary.periods
    occupancy = [
        _Line(label, periods.start_s, 100 * seconds / periods.observed_s)
        for label, seconds in (("all signals", periods.occupied_s), ("5 dB over the floor", periods.survey_s))
    ]
    floors = [
        _Line(one.receiver + ("" if one.gain_db is None else f" at {one.gain_db:g} dB"), one.start_s, one.dbfs)
        for one in summary.floors
    ]
    reasons = "; ".join(summary.reasons)
    events = ""
    if (durations := summary.duration_s) and (snrs := summary.snr_db):
        events = (
            f" Four in five events last {length(durations.p10)} to {length(durations.p90)}, at {snrs.p10:+.0f} to "
            f"{snrs.p90:+.0f} dB. The longest lasted {length(durations.max)}, the strongest was {snrs.max:+.0f} dB."
        )
    return (
        f"<section><h2>Rank {summary.rank}: {escape(name_of(summary))}</h2>"
        f"<p>{escape(reasons[0].upper() + reasons[1:])}.{events}</p><div class='plots'><div>"
        f"{_plot('Occupancy in 15 minutes, %', occupancy, span_s, from_zero=True)}"
        f"{_plot('Floor, dBFS', floors, span_s, from_zero=False) if floors else ''}</div>"
        f"{_heat_map(summary)}</div></section>"
    )


def _plot(title: str, lines: Sequence[_Line], span_s: tuple[float, float], *, from_zero: bool) -> str:
    values = np.concatenate([line.values for line in lines])
    ticks = _ticks(0 if from_zero else values.min() - 0.5, max(values.max(), 0.1) if from_zero else values.max() + 0.5)
    parts = []
    for tick, y in zip(ticks, np.linspace(HEIGHT - BOTTOM, TOP, len(ticks)), strict=True):
        parts.append(f'<path class="grid" d="M{LEFT} {y:.1f}H{WIDTH}"/>')
        parts.append(f'<text x="{LEFT - 6}" y="{y + 4:.1f}" text-anchor="end">{tick:g}</text>')
    for share, anchor in (0, "start"), (0.5, "middle"), (1, "end"):
        when = local_time(span_s[0] + share * (span_s[1] - span_s[0]), "%d %b %H:%M")
        parts.append(f'<text x="{LEFT + share * (WIDTH - LEFT)}" y="{HEIGHT - 5}" text-anchor="{anchor}">{when}</text>')
    legend = ""
    for index, line in enumerate(lines):
        x = np.interp(line.start_s + PERIOD_S, span_s, (LEFT, WIDTH))
        y = np.interp(line.values, ticks[[0, -1]], (HEIGHT - BOTTOM, TOP))
        step = (WIDTH - LEFT) * PERIOD_S / (span_s[1] - span_s[0])
        joined = np.diff(line.start_s, prepend=-np.inf) == PERIOD_S  # unobserved time stays a hole
        path = "".join(
            f"V{y:.0f}H{x:.1f}" if join else f"M{x - step:.1f} {y:.0f}H{x:.1f}"
            for x, y, join in zip(x.tolist(), y.tolist(), joined.tolist(), strict=True)
        )
        parts.append(f'<path class="line line-{index % COLOURS}" d="{path}"/>')
        legend += f'<span class="key line-{index % COLOURS}">{escape(line.label)}</span>'
    return _figure(f"{title}{legend}", HEIGHT, parts)


def _ticks(low: float, high: float) -> Column:
    magnitude = 10 ** np.floor(np.log10((high - low) / 4))
    step = next(size * magnitude for size in (1, 2, 5, 10, 20) if (high - low) / (size * magnitude) <= 4)
    return np.asarray(step * np.arange(np.floor(low / step), np.ceil(high / step) + 1), float)


def _heat_map(summary: Summary) -> str:
    hours: defaultdict[tuple[date, int], list[float]] = defaultdict(lambda: [0.0, 0.0])
    periods = summary.periods
    for start_s, observed_s, occupied_s in np.transpose(
        [periods.start_s, periods.observed_s, periods.occupied_s]
    ).tolist():
        sums = hours[_local(start_s).date(), _local(start_s).hour]
        sums[0] += observed_s
        sums[1] += occupied_s
    shares = {key: occupied_s / observed_s for key, (observed_s, occupied_s) in hours.items()}
    days = {day: row for row, day in enumerate(sorted({day for day, _ in hours}))}
    most = max(*shares.values(), 0.001)
    width, height = (WIDTH - LEFT) / 24, max(min(22, 340 / len(days)), 4)

    def parts() -> Iterator[str]:
        for (day, hour), share in shares.items():
            yield (
                f'<rect class="heat" x="{LEFT + hour * width:.1f}" y="{days[day] * height:.1f}" '
                f'width="{width - 1:.1f}" height="{height - 1:.1f}" opacity="{0.1 + 0.9 * share / most:.2f}">'
                f"<title>{share:.1%}</title></rect>"
            )
        for day in list(days)[:: int(np.ceil(14 / height))]:
            yield f'<text x="{LEFT - 6}" y="{(days[day] + 0.5) * height + 4:.1f}" text-anchor="end">{day:%d %b}</text>'
        for hour in range(0, 24, 3):
            yield f'<text x="{LEFT + hour * width:.1f}" y="{len(days) * height + 14:.1f}">{hour:02d}</text>'

    return _figure(f"Occupancy by day and hour, up to {most:.1%}", len(days) * height + BOTTOM, list(parts()))


def _figure(caption: str, height: float, parts: Sequence[str]) -> str:
    svg = f'<svg viewBox="0 0 {WIDTH} {height:.0f}" role="img">{"".join(parts)}</svg>'
    return f"<figure><figcaption>{caption}</figcaption>{svg}</figure>"
