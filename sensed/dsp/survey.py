"""Find the noise in a second of samples that may also hold packets, steady transmitters and changes of gain."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sensed.dsp import whitening
from sensed.dsp.bands import BANDS, Tests, Wander, cell_power
from sensed.dsp.whitening import BINS
from sensed.stream import FRAME_SAMPLES, Flags, Floats, Samples

_GENEROUS = Wander(level=0.07, band=0.04, spread=4.0)
"""Until the wander is measured, only what changes the spectrum's shape, or adds over a decibel, is a signal."""
_SHORT_FRAMES, _OPENING_FRAMES, _LONG_FRAMES = 7, 16, 31
_FEWEST_QUIET_FRAMES = 4
_STEEPEST_COLOUR = 10 ** (5 / 10)
"""A hump higher than this over the rest of the channel is a transmitter."""
_LINE_REACH = 6
_GRAIN_OF_NOISE, _GRAIN_SIGMA = 0.229, 0.008
GRAINY = 1.4
"""For the mean grain of a few stretches."""


@dataclass(frozen=True)
class Survey:
    quiet: Flags
    """[frame] without a passing signal."""
    spectrum: Floats
    """Of the noise and its spurs alone."""
    averages: float
    steady_signal: bool
    """Whether a transmitter was on throughout, so that no frame shows the noise alone."""
    slow_chirp: bool
    """Whether a chirp too weak to raise any frame seems to be in the spectrum."""


def grain(frames: Samples) -> float:
    """How unevenly [32 frames, 256] fill time and frequency, whatever the floor, in sigmas of noise.

    SF12 at -15 dB gives 2.7, though it adds only 3% of power. A few restless lines give nothing.
    """
    cells = cell_power(frames, 64) + np.float32(1e-36)
    cells /= cells.mean(0)
    cells /= cells.mean(1, keepdims=True)
    return float(np.sort(cells.var(0, ddof=1))[:-6].mean() - _GRAIN_OF_NOISE) / _GRAIN_SIGMA


def survey(
    frames: Samples,
    outside: Floats | None,
    expected: Floats,
    excused: Flags,
    strongest_spur: float,
    nearby_floor: float,
) -> Survey:
    """Survey [frame, 256].

    `outside` is [frame, band] of the rest of the capture at start-up, when the first floor seen is the one to learn;
    without it, the lowest is. `expected` is the spectrum's shape from a calibration, or flat. Lines at the `excused`
    bins are spurs whatever their strength, and other steady lines up to `strongest_spur` times the channel's noise.
    A channel that lies far above the `nearby_floor` is filled by a transmitter.
    """
    bands = cell_power(frames, BANDS).astype(float) + 1e-36
    quiet = _quiet_frames(bands, _seed_frames(bands, outside))
    if outside is not None and outside.shape[1] > 1 and quiet.sum() > 4 * _LONG_FRAMES:
        quiet = _without_unshared_rises(bands, outside, quiet)
    pairs = sliding_window_view(frames.reshape(-1), BINS)[:: BINS // 2]
    usable = quiet[:-1] & quiet[1:]
    hopping = usable.sum() < _FEWEST_QUIET_FRAMES - 1
    seen = whitening.spectra(pairs if hopping else pairs[usable]).astype(float) + 1e-36
    # A signal that keeps moving leaves each bin free for most of the time.
    spectrum = np.median(seen, 0) / np.log(2) if hopping else seen.mean(0)
    averages = len(seen) * (0.45 if hopping else 0.95)

    relative = spectrum / expected
    smooth = whitening.background(relative)
    floor = float(np.quantile(smooth, 0.28))
    signal = _transmitters(relative / floor, smooth / floor, seen / expected / floor, excused, strongest_spur)
    if signal.any():
        floor = float(np.median(smooth[~signal])) if not signal.all() else floor
    if floor > _STEEPEST_COLOUR * nearby_floor:
        signal[:], floor = True, nearby_floor
    kept = frames[quiet]
    grains = [grain(kept[first : first + 32]) for first in range(0, len(kept) - 31, 32)]
    slow_chirp = len(grains) > 5 and np.convolve(grains, np.full(6, 1 / 6), "valid").max() > GRAINY
    noise = np.where(signal, floor * expected, spectrum)
    return Survey(quiet, noise, averages, bool(hopping or signal.any()), bool(slow_chirp))


def _moving_mean(values: Floats, length: int) -> tuple[Floats, Floats]:
    """Centred means along the first axis, and how many values each one has."""
    total = np.concatenate([np.zeros((1, *values.shape[1:])), np.cumsum(values, 0)])
    first = np.arange(len(values)) - length // 2
    low, high = first.clip(0), (first + length).clip(max=len(values))
    return ((total[high] - total[low]).T / (high - low)).T, (high - low).astype(float)


def _seed_frames(bands: Floats, outside: Floats | None) -> Flags:
    """Some frames that are surely noise: the lowest, unless the stream opened on a higher floor that then fell."""
    level = np.log(_moving_mean(bands.mean(1), _SHORT_FRAMES)[0])
    lowest = level < np.quantile(level, 0.03) + 0.12
    if outside is None:
        return np.asarray(lowest)
    profile, profile_outside = bands[lowest].mean(0), outside[lowest].mean(0) + 1e-36
    for first in range(0, len(bands) - _OPENING_FRAMES + 1, _OPENING_FRAMES // 2):
        stretch = slice(first, first + _OPENING_FRAMES)
        ratios = bands[stretch] / profile
        rise = np.sort(ratios.mean(0))
        typical = rise[BANDS // 2]
        if typical < 1.2:
            break
        rise_outside = np.quantile(outside[stretch].mean(0) / profile_outside, 0.25) if outside.size else typical
        flat = rise[-3] < 2.5 * rise[1] and min(rise[1], rise_outside) > max(typical**0.5, typical / 2.5)
        if flat and ratios.mean(1).max() < 2.5 * typical:
            return np.asarray((np.arange(len(bands)) >= first) & (np.arange(len(bands)) < stretch.stop))
    return np.asarray(lowest)


def _quiet_frames(bands: Floats, seed: Flags) -> Flags:
    """All frames that look like the seed."""
    quiet = seed
    for _ in range(3):
        profile = np.median(_moving_mean(bands[quiet], _SHORT_FRAMES)[0], 0) if quiet is seed else bands[quiet].mean(0)
        excess = bands / profile - 1
        wander = Wander(_GENEROUS.level, np.hypot(_GENEROUS.band, quiet.sum() ** -0.5 / 2), _GENEROUS.spread)
        busy = np.zeros(len(bands), bool)
        for length, sigmas in ((1, 5.0), (_SHORT_FRAMES, 4.5), (_LONG_FRAMES, 4.0)):
            mean, count = _moving_mean(excess * ~busy[:, None], length)
            found = (Tests.of(count, wander).sigmas(mean).max(1) > sigmas) | (mean.mean(1) < -0.25 - 0.3 / length)
            busy |= _moving_mean(found.astype(float), max(3, length // 2))[0] > 0
        if (~busy).sum() < _FEWEST_QUIET_FRAMES:
            return ~busy
        quiet = ~busy
    return quiet


def _without_unshared_rises(bands: Floats, outside: Floats, quiet: Flags) -> Flags:
    """A weak signal as wide as the channel looks like wander, except that the rest of the capture does not share it."""
    index = np.flatnonzero(quiet)
    inside, beyond = (
        _moving_mean(part[index] / (part[index].mean(0) + 1e-36), _LONG_FRAMES)[0] for part in (bands, outside)
    )
    rise = inside[:, 1:-1].mean(1) - np.median(beyond, 1)
    low, middle = np.quantile(rise, [0.1, 0.4])
    chance = np.sqrt((1 / (BANDS - 2) + 1.3 / outside.shape[1]) * BANDS / FRAME_SAMPLES / _LONG_FRAMES)
    raised = rise - middle > 3 * max(chance, middle - low)
    kept = quiet.copy()
    kept[index[_moving_mean(raised.astype(float), _LONG_FRAMES)[0] > 0]] = False
    return kept if kept.sum() > 2 * _LONG_FRAMES else quiet


def _transmitters(spectrum: Floats, smooth: Floats, seen: Floats, excused: Flags, strongest_spur: float) -> Flags:
    """Bins held by a steady transmitter. The spectra are over the floor; `seen` is [segment, bin]."""
    signal = np.zeros(BINS, bool)
    raised = np.maximum(smooth, whitening.around(spectrum, 2).mean(1)) > 1.5
    for first, end in np.flatnonzero(np.diff(raised, prepend=False, append=False)).reshape(-1, 2):
        peak = first + int(spectrum[first:end].argmax())
        line = slice(max(0, peak - _LINE_REACH), peak + _LINE_REACH + 1)
        line_power, power = (spectrum[line] - 1).sum(), (spectrum[first:end] - 1).sum()
        if excused[line].any() and line_power > 0.5 * power:
            continue
        history = seen[:, line].sum(1)
        keyed = line_power > 0.15 * BINS and history.std() > 0.6 * history.mean()
        wide = smooth[first:end].max() > _STEEPEST_COLOUR and power > max(0.1 * BINS, line_power / 0.7)
        if wide or keyed or line_power > strongest_spur * BINS:
            signal[max(0, first - 4) : end + 4] = True
    return signal
