"""Draw a recording's spectrogram with a scan's events on it."""

import importlib.util
import math
import re
import warnings
import zlib
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sensed.errors import InputError
from sensed.records import Event
from sensed.sources.base import Source
from sensed.sources.recording import Recording
from sensed.stream import Floats

N_BINS = 256
MAX_COLUMNS = 2048
MAX_AVERAGED = 16  # spectra; past that a column shows its strongest, so that a short packet stays visible in hours
MAX_LABELS = 40
SUFFIXES = (".png", ".svg", ".pdf", ".jpg")
_EVENT_COLOUR, _LEAKAGE_COLOUR, _MISSING_COLOUR = "#ff4d4d", "#ffffff", "#b0b0b0"


def check(source: Source, out: Path) -> None:
    """Call it before a long scan, to fail early."""
    if not isinstance(source, Recording):
        raise InputError("--plot needs a file, not a pipe: save the samples with `sensed record` first")
    if importlib.util.find_spec("matplotlib") is None:
        raise InputError("--plot needs matplotlib: run `pip install matplotlib`")
    if out.suffix.lower() not in SUFFIXES:
        raise InputError(f"--plot {out}: the name must end in one of {', '.join(SUFFIXES)}")
    if not out.parent.is_dir():
        raise InputError(f"--plot {out}: there is no folder {out.parent}; make it first")


def path_for(out: Path, source: Source, several: bool) -> Path:
    """In a batch each stream has its own picture. The checksum tells apart files of one name in different folders."""
    if not several:
        return out
    name = re.sub(r"[^\w.+-]+", "_", Path(source.info.name).name, flags=re.A)[-100:]
    checksum = zlib.crc32(source.info.name.encode(errors="replace"))
    return out.with_name(f"{out.stem}-{name}-{checksum:08x}{out.suffix}")


def spectrogram(source: Source) -> tuple[Floats, float]:
    """Power as [column, bin], NaN where samples are missing, and a column's length in seconds. Memory stays flat."""
    from scipy import fft

    n_averaged = min(max((source.info.total_samples or 0) // (N_BINS * MAX_COLUMNS // 2), 2), MAX_AVERAGED)
    group_samples = column_samples = N_BINS * n_averaged
    window = np.hanning(N_BINS).astype(np.float32)
    window /= np.sqrt(N_BINS * np.sum(window**2))  # the bins then add up to the power
    columns = np.full((MAX_COLUMNS, N_BINS), np.nan, np.float32)
    held, end = np.empty(0, np.complex64), 0
    for block in source.blocks():
        iq = np.concatenate([held, block.iq]) if len(held) and block.first_sample == end else block.iq
        end = block.first_sample + len(block.iq)
        while end > MAX_COLUMNS * column_samples:
            columns = np.concatenate([np.fmax(columns[::2], columns[1::2]), np.full_like(columns[::2], np.nan)])
            column_samples *= 2
        n_groups = len(iq) // group_samples
        held = iq[n_groups * group_samples :]
        with np.errstate(all="ignore"):
            spectra = fft.fft(iq[: n_groups * group_samples].reshape(-1, n_averaged, N_BINS) * window)
            power = (spectra.real**2 + spectra.imag**2).mean(axis=1)
        for group, row in enumerate(power):
            column = columns[(end - len(iq) + group * group_samples) // column_samples]
            np.fmax(column, row, out=column)
    n_columns = max(math.ceil((end - len(held)) / column_samples), 1)
    return np.fft.fftshift(columns[:n_columns], axes=1), column_samples / source.info.rate_hz


def plot(source: Source, events: Sequence[Event], out: Path) -> None:
    check(source, out)
    assert isinstance(source, Recording)
    from matplotlib import colormaps
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    info, segments = source.info, source.layout.segments
    power, column_s = spectrogram(source)
    with np.errstate(all="ignore"):
        level_db = np.ma.masked_invalid(10 * np.log10(power.T))
    low_db, high_db = np.percentile(level_db.compressed(), [10, 99.9]) if level_db.count() else (-100.0, 0.0)
    # A recording that retunes, or whose centre is unknown, is drawn against its centre of the moment.
    absolute = {segment.center_hz for segment in segments} == {info.center_hz} and info.center_hz != 0
    axis_center_hz, unit_hz = (info.center_hz, 1e6) if absolute else (0.0, 1e3)
    low, high = ((axis_center_hz + side * info.rate_hz / 2 - info.rate_hz / N_BINS / 2) / unit_hz for side in (-1, 1))

    figure = Figure(figsize=(12, 5.5), dpi=150, layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(
        level_db,
        origin="lower",
        aspect="auto",
        extent=(0, len(power) * column_s, low, high),
        cmap=colormaps["viridis"].with_extremes(bad=_MISSING_COLOUR),
        vmin=low_db,
        vmax=max(high_db, low_db + 15),
    )
    n_events = sum(event.leakage_from_hz is None for event in events)
    for event in events:
        sample = (event.start_s + event.duration_s / 2) * info.rate_hz
        segment = segments[max(bisect_right(segments, sample, key=lambda segment: segment.first_sample) - 1, 0)]
        middle_hz = event.channel_hz + event.offset_hz - (segment.center_hz or 0.0) + axis_center_hz
        height = max(event.bandwidth_hz, info.rate_hz / 100) / unit_hz
        bottom, leakage = middle_hz / unit_hz - height / 2, event.leakage_from_hz is not None
        colour, style = (_LEAKAGE_COLOUR, "--") if leakage else (_EVENT_COLOUR, "-")
        box = Rectangle((event.start_s, bottom), event.duration_s, height, fill=False, color=colour, linestyle=style)
        axes.add_artist(box)
        if n_events <= MAX_LABELS and not leakage:
            place = (max(event.start_s, 0), min(bottom + height, high - (high - low) / 25))
            axes.annotate(f"{event.snr_db:.0f} dB", place, (1, 2), textcoords="offset points", color="white", size=8)
    name = "".join(letter if letter.isprintable() else "?" for letter in Path(info.name).name)
    dashed = ", with their leakage dashed" if n_events < len(events) else ""
    axes.set_title(f"{name}: {n_events} event{'' if n_events == 1 else 's'}{dashed}", parse_math=False)
    axes.set(xlabel="Time (s)", ylabel="Frequency (MHz)" if absolute else "Offset from the centre (kHz)")
    axes.ticklabel_format(useOffset=False, style="plain")
    figure.colorbar(image, label=f"dBFS in {info.rate_hz / N_BINS / 1e3:.2g} kHz (grey: no samples)", pad=0.01)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        figure.savefig(out)
