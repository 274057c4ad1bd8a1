"""Measures as a table and as plots."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sensed.errors import InputError
from sensed.lab.evaluation.measures import Case, Measure
from sensed.outputs.lines import json_line

_AXES = {"snr_db": ("snr", "SNR, dB"), "pf": ("roc", "Pf")}
_FEWEST_POINTS = 3
_COLUMNS = 3


def _label(case: dict[str, str | float]) -> str:
    return ", ".join(value if isinstance(value, str) else f"{key} {value:g}" for key, value in case.items())


def table(scenario: str, measures: Sequence[Measure]) -> Table:
    result = Table("figure", "case", "value", "95% interval", "target", "", title=scenario)
    for measure in measures:
        limits = [
            f"{sign} {limit:g}"
            for sign, limit in (("≥", measure.at_least), ("≤", measure.at_most))
            if limit is not None
        ]
        verdict = {None: "", True: " met", False: " MISSED"}[measure.met]
        interval = "{:.3g} to {:.3g}".format(*measure.interval) if measure.interval else ""
        cells = (
            measure.name,
            _label(measure.case),
            f"{measure.value:.4g}",
            interval,
            ", ".join(limits) + verdict,
            measure.note,
        )
        result.add_row(*map(Text, cells))
    return result


def show(scenario: str, detector: str, measures: Sequence[Measure]) -> list[dict[str, Any]]:
    """Print a table on a terminal, and JSON Lines elsewhere. Returns the records."""
    about = {"type": "measure", "scenario": scenario}
    records = [
        {**about, "detector": one.case.get("detector", detector), **asdict(one), "met": one.met} for one in measures
    ]
    if sys.stdout.isatty():
        Console().print(table(scenario, measures))
    else:
        print("".join(map(json_line, records)), end="", flush=True)
    return records


def prepare(folder: Path) -> None:
    if not find_spec("matplotlib"):
        raise InputError("--out draws plots, which need Matplotlib: install the extra, with `pip install '.[plot]'`")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {folder}: {error.strerror}. Choose another --out") from None


def _without(case: Case, *keys: str) -> str:
    return _label({key: value for key, value in case.items() if key not in keys})


def plot(scenario: str, measures: Sequence[Measure], folder: Path) -> None:
    """Draw the rates against SNR, and against Pf, wherever the scenario swept one of them.

    Where it compares detectors, they are the curves, and each figure and case has a panel of its own.
    """
    from matplotlib.figure import Figure

    if any("bin" in measure.case for measure in measures):
        return _plot_maps(measures, folder / f"{scenario}.png")
    for axis, (suffix, title) in _AXES.items():
        curves: dict[tuple[str, str], list[Measure]] = defaultdict(list)
        for one in measures:
            if axis in one.case and one.interval and "detector" in one.case:
                curves[f"{one.name}, {_without(one.case, axis, 'detector')}", str(one.case["detector"])].append(one)
            elif axis in one.case and one.interval:
                curves[scenario, _without(one.case, axis)].append(one)
        curves = {key: points for key, points in curves.items() if len(points) >= _FEWEST_POINTS}
        if not curves:
            continue
        titles = sorted({panel for panel, _ in curves})
        columns, rows = min(len(titles), _COLUMNS), -(-len(titles) // _COLUMNS)
        figure = Figure(figsize=(3 + 4 * columns, 1 + 3 * rows), layout="constrained")
        panels = {panel: figure.add_subplot(rows, columns, n + 1, title=panel) for n, panel in enumerate(titles)}
        for (panel, label), points in curves.items():
            axes, x = panels[panel], [float(point.case[axis]) for point in points]
            style = "k--" if label == "bound" else ".-"
            (line,) = axes.plot(x, [point.value for point in points], style, label=label)
            low, high = zip(*(point.interval or (0, 0) for point in points), strict=True)
            axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
            axes.set(xlabel=title, ylabel=points[0].name, xscale="log" if axis == "pf" else "linear")
        for axes in panels.values():
            axes.grid(alpha=0.3)
            axes.legend(fontsize="small")
        figure.savefig(folder / f"{scenario}-{suffix}.png", dpi=110 if len(titles) == 1 else 70)


def _plot_maps(measures: Sequence[Measure], path: Path) -> None:
    from matplotlib.figure import Figure

    maps: dict[str, list[Measure]] = defaultdict(list)
    for measure in measures:
        maps[_without(measure.case, "receiver", "bin")].append(measure)
    figure = Figure(figsize=(10, 4), layout="constrained")
    for n, (title, cells) in enumerate(sorted(maps.items())):
        rows = len({cell.case["receiver"] for cell in cells})
        weights = np.reshape([cell.value for cell in cells], (rows, -1))
        axes = figure.add_subplot(len(maps) // 2, 2, n + 1, title=title, xlabel="time bin", ylabel="receiver, by power")
        figure.colorbar(axes.imshow(weights, aspect="auto", extent=(0, weights.shape[1], rows + 0.5, 0.5)))
    figure.savefig(path, dpi=80)
