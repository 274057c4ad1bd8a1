"""Measures as a table and as plots."""

from collections import defaultdict
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from rich.table import Table
from rich.text import Text

from sensed.errors import InputError
from sensed.lab.evaluation.measures import Measure

_AXES = {"snr_db": ("snr", "SNR, dB"), "pf": ("roc", "Pf")}
_FEWEST_POINTS = 3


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


def prepare(folder: Path) -> None:
    if not find_spec("matplotlib"):
        raise InputError("--out draws plots, which need Matplotlib: install the extra, with `pip install '.[plot]'`")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {folder}: {error.strerror}. Choose another --out") from None


def plot(scenario: str, measures: Sequence[Measure], folder: Path) -> None:
    """Draw the rates against SNR, and against Pf, wherever the scenario swept one of them."""
    from matplotlib.figure import Figure

    for axis, (suffix, title) in _AXES.items():
        curves: dict[str, list[Measure]] = defaultdict(list)
        for measure in measures:
            if axis in measure.case and measure.interval:
                curves[_label({key: value for key, value in measure.case.items() if key != axis})].append(measure)
        curves = {label: points for label, points in curves.items() if len(points) >= _FEWEST_POINTS}
        if not curves:
            continue
        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.subplots()
        for label, points in curves.items():
            x = [float(point.case[axis]) for point in points]
            (line,) = axes.plot(x, [point.value for point in points], marker=".", label=label)
            low, high = zip(*(point.interval or (0, 0) for point in points), strict=True)
            axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
            axes.set(xlabel=title, ylabel=points[0].name, title=scenario, xscale="log" if axis == "pf" else "linear")
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
        figure.savefig(folder / f"{scenario}-{suffix}.png", dpi=110)
