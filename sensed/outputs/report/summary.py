"""Sums up stored totals and events, for each channel or for each channel at each receiver."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sensed.outputs.history.reader import Reader, Window
from sensed.outputs.history.store import ALL_RECEIVERS, PERIOD_S, TOTALS

SAMPLE_EVENTS = 5000
"""Of one channel in one folder. Beyond this, quantiles and quiet spells come from a sample of about this size."""
HOUR_PERIODS = 3600 // PERIOD_S

Column = NDArray[np.float64]
Table = dict[str, Column]
"""Rows of totals, as `start_s` and the columns in TOTALS. NULL is NaN."""


class Quantiles(NamedTuple):
    p10: float
    median: float
    p90: float
    max: float


@dataclass(frozen=True)
class Periods:
    """The 15-minute periods in which something was observed."""

    start_s: Column
    observed_s: Column
    occupied_s: Column
    survey_s: Column
    events: Column


@dataclass(frozen=True)
class Floor:
    """One channel's floor at one receiver and gain."""

    receiver: str
    gain_db: float | None
    start_s: Column
    dbfs: Column
    weight_s: Column

    @property
    def mean_dbfs(self) -> float:
        return float(np.average(self.dbfs, weights=self.weight_s))

    @property
    def trend_db(self) -> float | None:
        """The change from the first period to the last, along a fitted line."""
        span_s = self.start_s[-1] - self.start_s[0]
        if span_s < PERIOD_S:
            return None
        return float(np.polyfit((self.start_s - self.start_s[0]) / span_s, self.dbfs, 1, w=self.weight_s**0.5)[0])


@dataclass
class Summary:
    channel_hz: int
    receiver: str | None
    periods: Periods
    coverage: float
    overload_s: float
    duration_s: Quantiles | None
    snr_db: Quantiles | None
    collision_chance: float
    """That a packet of the report's airtime, sent at a random moment, overlaps a signal."""
    floors: list[Floor]
    floor_excess_db: float = 0.0
    rank: int = 0
    reasons: list[str] = field(default_factory=list)

    @property
    def observed_s(self) -> float:
        return float(self.periods.observed_s.sum())

    @property
    def occupancy(self) -> float:
        return float(self.periods.occupied_s.sum()) / self.observed_s

    @property
    def occupancy_5db(self) -> float:
        return float(self.periods.survey_s.sum()) / self.observed_s

    @property
    def events(self) -> int:
        return int(self.periods.events.sum())

    @property
    def present_floors(self) -> list[Floor]:
        """Each receiver's floor at its latest gain."""
        return list({floor.receiver: floor for floor in sorted(self.floors, key=lambda one: one.start_s[-1])}.values())

    def busy_hour(self) -> tuple[float, float]:
        """Start and occupancy of the busiest four periods in a row, among those observed half as long as the best."""
        periods = self.periods
        ends = np.searchsorted(periods.start_s, periods.start_s + HOUR_PERIODS * PERIOD_S)
        sums = np.cumsum(np.pad([periods.observed_s, periods.occupied_s], ((0, 0), (1, 0))), axis=1)
        observed_s, occupied_s = sums[:, ends] - sums[:, :-1]
        occupancy = np.where(observed_s >= observed_s.max() / 2, occupied_s / np.maximum(observed_s, 1e-9), -1)
        best = int(occupancy.round(9).argmax())
        return float(periods.start_s[best]), min(float(occupancy[best]), 1.0)


@dataclass
class _Material:
    """What one summary is made from, gathered over the folders."""

    tables: list[Table] = field(default_factory=list)
    floors: list[Floor] = field(default_factory=list)
    events: list[tuple[float, float, float, float]] = field(default_factory=list)
    """duration_s, snr_db, quiet_s, and how many events this one stands for."""


def summarise(readers: Sequence[Reader], window: Window, airtime_s: float, *, by_receiver: bool) -> list[Summary]:
    materials: defaultdict[tuple[int, str | None], _Material] = defaultdict(_Material)
    for reader in readers:
        prefix = f"{reader.site}/" if reader.site else ""
        for (channel_hz, receiver), table in _tables(reader, window).items():
            if receiver == ALL_RECEIVERS:
                share = min(SAMPLE_EVENTS / max(table["events"].sum(), 1), 1.0)
                for duration_s, snr_db, quiet_s, heard in reader.sample(window, channel_hz, share):
                    if not by_receiver:
                        materials[channel_hz, None].events.append((duration_s, snr_db, quiet_s, 1 / share))
                        continue
                    for name, snr_db, _, _, quiet_s in json.loads(heard):
                        materials[channel_hz, prefix + name].events.append((duration_s, snr_db, quiet_s, 1 / share))
                if not by_receiver:
                    materials[channel_hz, None].tables.append(table)
            else:
                material = materials[channel_hz, prefix + receiver if by_receiver else None]
                material.floors += _floors(prefix + receiver, table)
                if by_receiver:
                    material.tables.append(table)
    return [
        _summary(*key, material, window, airtime_s)
        for key, material in sorted(materials.items())
        if any(table["observed_s"].any() for table in material.tables)
    ]


def _tables(reader: Reader, window: Window) -> dict[tuple[int, str], Table]:
    rows: defaultdict[tuple[int, str], list[Any]] = defaultdict(list)
    for row in reader.totals(window):
        rows[row[:2]].append(row[2:])
    return {key: dict(zip(("start_s", *TOTALS), np.array(some, float).T, strict=True)) for key, some in rows.items()}


def _by_period(start_s: Column, *columns: Column) -> list[Column]:
    periods, index = np.unique(start_s // PERIOD_S, return_inverse=True)
    return [periods * PERIOD_S, *(np.bincount(index, column).astype(float) for column in columns)]


def _floors(receiver: str, table: Table) -> list[Floor]:
    floors = []
    measured, gains_db = table["floor_s"] > 0, np.nan_to_num(table["gain_db"], nan=math.inf)
    # In the order last used, which decides between gains that share their last period.
    for gain_db in reversed(dict.fromkeys(gains_db[measured][::-1].tolist())):
        rows = measured & (gains_db == gain_db)
        start_s, weight_s, total = _by_period(*(table[name][rows] for name in ("start_s", "floor_s", "floor_sum")))
        floors.append(Floor(receiver, gain_db if math.isfinite(gain_db) else None, start_s, total / weight_s, weight_s))
    return floors


def _summary(channel_hz: int, receiver: str | None, material: _Material, window: Window, airtime_s: float) -> Summary:
    table = {name: np.concatenate([part[name] for part in material.tables]) for name in material.tables[0]}
    start_s, observed_s, occupied_s, survey_s, events = _by_period(
        *(table[name] for name in ("start_s", "observed_s", "occupied_s", "survey_s", "events"))
    )
    seen = observed_s > 0
    # A receiver is credited with the whole of an event that it heard, even if it was away for part of it.
    occupied_s = occupied_s.clip(0, observed_s)
    periods = Periods(start_s[seen], observed_s[seen], occupied_s[seen], survey_s[seen], events[seen].clip(0))

    durations_s, snrs_db, quiets_s, weights = np.array(material.events, float).reshape(-1, 4).T
    # A packet meets a signal if it starts during one, or in the last `airtime_s` of the quiet before one.
    exposed_s = np.average(np.minimum(quiets_s, airtime_s), weights=weights) if len(weights) else airtime_s
    chance = (occupied_s.sum() + periods.events.sum() * exposed_s) / observed_s.sum()
    return Summary(
        channel_hz,
        receiver,
        periods,
        coverage=min(float(observed_s.sum()) / (window.until_s - window.since_s) / len(material.tables), 1.0),
        overload_s=float(table["overload_s"].sum()),
        duration_s=_quantiles(durations_s, weights, table["longest_s"]),
        snr_db=_quantiles(snrs_db, weights, table["peak_snr_db"]),
        collision_chance=min(float(chance), 1.0),
        floors=material.floors,
    )


def _quantiles(values: Column, weights: Column, maxima: Column) -> Quantiles | None:
    if not len(values):
        return None
    p10, median, p90 = np.quantile(values, [0.1, 0.5, 0.9], weights=weights, method="inverted_cdf").tolist()
    return Quantiles(p10, median, p90, float(np.nanmax(np.append(maxima, values))))
