"""Ranks channels for a new transmitter, and says why.

Steady noise is learnt as floor, so a channel under it looks empty. The floor therefore ranks ahead of the traffic.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from sensed.outputs.report.summary import Summary

NOISY_DB = 2.0
"""A floor this far over the quiet channels' costs range on every packet."""
EDGE_DROOP_DB = 2.0
"""How much lower the channels at a capture's edges may read, through the tuner's filter alone."""
BRIEF_SHARE = 0.1
"""Of the longest observation. Anything shorter is too little to go by."""


def rank(summaries: Sequence[Summary], airtime_s: float) -> None:
    """Set each summary's floor excess, rank and reasons. Summaries by receiver are ranked within their receiver."""
    places: defaultdict[str | None, list[Summary]] = defaultdict(list)
    for summary in summaries:
        places[summary.receiver].append(summary)
    for rivals in places.values():
        _compare_floors(rivals)
        enough_s = BRIEF_SHARE * max(summary.observed_s for summary in rivals)
        for position, summary in enumerate(sorted(rivals, key=lambda one: _order(one, enough_s)), 1):
            summary.rank = position
            summary.reasons = _reasons(summary, airtime_s, enough_s, alone=len(rivals) == 1)


def _order(summary: Summary, enough_s: float) -> tuple[float, ...]:
    noisy = summary.floor_excess_db >= NOISY_DB
    return noisy, summary.observed_s < enough_s, round(summary.collision_chance, 3), summary.floor_excess_db


def _compare_floors(rivals: Sequence[Summary]) -> None:
    """dBFS compares only within one receiver at one gain. A channel is judged by the place where it is worst."""
    groups: defaultdict[object, dict[int, float]] = defaultdict(dict)
    across: dict[int, float] = {}
    for summary in rivals:
        longest_s = max((floor.weight_s.sum() for floor in summary.floors), default=0)
        floors = [floor for floor in summary.floors if floor.weight_s.sum() >= BRIEF_SHARE * longest_s]
        for floor in floors:
            groups[floor.receiver, floor.gain_db][summary.channel_hz] = floor.mean_dbfs
        if floors:
            across[summary.channel_hz] = float(np.mean([floor.mean_dbfs - (floor.gain_db or 0) for floor in floors]))
    if not any(len(group) == len(across) for group in groups.values()):
        groups["across"] = across  # rough, but the only way to compare channels that share no receiver
    excesses = [_over_the_quiet(group) for group in groups.values() if group]
    for summary in rivals:
        summary.floor_excess_db = max((excess.get(summary.channel_hz, -np.inf) for excess in excesses), default=0.0)
        if not np.isfinite(summary.floor_excess_db):
            summary.floor_excess_db = 0.0


def _over_the_quiet(floors_db: Mapping[int, float]) -> dict[int, float]:
    ordered = sorted(floors_db.values())
    quiet_db = min(ordered[(len(ordered) - 1) // 3], ordered[0] + EDGE_DROOP_DB)
    return {channel_hz: floor_db - quiet_db for channel_hz, floor_db in floors_db.items()}


def _reasons(summary: Summary, airtime_s: float, enough_s: float, *, alone: bool) -> list[str]:
    reasons = [f"a {airtime_s * 1e3:g} ms packet meets a signal {summary.collision_chance:.1%} of the time"]
    if summary.floor_excess_db >= NOISY_DB:
        reasons.insert(0, f"steady noise: the floor is {summary.floor_excess_db:.1f} dB over the quiet channels'")
    elif not alone:
        reasons.append("the floor is among the lowest")
    if summary.observed_s < enough_s:
        reasons.insert(0, "observed far more briefly than the others")
    if summary.overload_s > 0.01 * summary.observed_s:
        reasons.append(f"overloaded {summary.overload_s / summary.observed_s:.0%} of the time: lower the gain")
    return reasons
