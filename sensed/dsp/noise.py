"""One channel's noise at one receiver: its shape, its floor and its wander, learnt only while nothing transmits."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sensed.dsp import whitening
from sensed.dsp.bands import BANDS, FIFTH_OF_A_BLOCK, WEAKEST_POWER, Tests, Wander, cell_power
from sensed.dsp.channeliser import BLOCK_FRAMES
from sensed.dsp.survey import GRAINY, grain, survey
from sensed.dsp.wander import STRETCH_FRAMES, WanderMeter, readings
from sensed.dsp.whitening import BIN_HZ, BINS
from sensed.stream import FRAME_S, Flags, Floats, Samples

STRETCHES_PER_S = round(1 / (STRETCH_FRAMES * FRAME_S))
RELEARN_STRETCHES = 20
_QUIET_SIGMAS = 3.5
_SLOW_STRETCHES = 8
_FLOOR_STRETCHES, _SHAPE_AVERAGES = 32, 2000
_STRONGEST_SPUR = 10 ** (9.8 / 10)
_YOUNG_STRETCHES, _CLEAR_STRETCHES = 6 * STRETCHES_PER_S, 11
_HIGHEST_STEP = 10 ** (9.7 / 10)
_LINGERING_POWER, _LINGERING_S = 10 ** (-12 / 10), 60
"""An excess this weak that lasts this long becomes noise, or one small change would hold the channel for months."""
_LISTED_NOTCH = 1e4
_BLOCK_MEANS = np.vstack(
    [np.kron(np.eye(4), np.full(BLOCK_FRAMES, 1 / BLOCK_FRAMES)), np.full(STRETCH_FRAMES, 1 / STRETCH_FRAMES)]
)
"""[mean, frame]: of each block of a stretch, and then of all."""


@dataclass(frozen=True)
class Change:
    """The floor has moved, or the whole capture has risen too far for it to follow."""

    step_db: float
    followed: bool


class Stretch(NamedTuple):
    """One channel's 32 frames, measured against its noise model."""

    block_powers: Floats
    """[block, band], as shares of full scale."""
    readings: list[float]
    """For the wander meter."""
    level: float
    """Its mean excess over the floor."""
    low: bool
    sigmas: float
    """Of the likeliest signal, in this stretch alone or in the slow average up to it."""


def measure(models: Sequence["NoiseModel"], excess: Floats) -> list[list[Stretch]]:
    """[stretch, channel, frame, band] to [channel][stretch]. It also brings each model's slow average up to date.

    Several stretches of all channels cost little more than one.
    """
    floors, *wanders = np.array([(m.floor, m.wander.level, m.wander.band, m.wander.spread) for m in models]).T
    means = _BLOCK_MEANS @ excess
    powers, mean = (1 + means[:, :, :-1]) * floors[:, None, None], means[:, :, -1]
    levels = mean.sum(2) / BANDS
    low = levels < -np.maximum(0.1, 4 * wanders[0])
    sigmas = Tests.of(STRETCH_FRAMES, Wander(*wanders)).sigmas(mean).max(2)

    slow, tried = np.array([model.slow_excess for model in models]), mean.copy()
    faint = (sigmas < 2 * _QUIET_SIGMAS) & ~low  # a plain packet would linger in the slow average
    for with_this, kept in zip(tried, faint[..., None], strict=True):
        with_this[:] = slow + (with_this - slow) / _SLOW_STRETCHES
        slow = np.where(kept, with_this, slow)
    for model, row in zip(models, slow, strict=True):
        model.slow_excess = row
    slow_tests = Tests.of((2 * _SLOW_STRETCHES - 1) * STRETCH_FRAMES, Wander(*wanders))
    sigmas = np.maximum(sigmas, slow_tests.sigmas(tried).max(2))
    columns = (values.swapaxes(0, 1).tolist() for values in (readings(excess), levels, low, sigmas))
    return [list(map(Stretch, *channel)) for channel in zip(powers.swapaxes(0, 1), *columns, strict=True)]


def _db(ratio: float) -> float:
    return 10 * math.log10(max(ratio, 1e-36))


class NoiseModel:
    def __init__(self, listed_spurs_hz: Sequence[float], calibrated: Floats | None, known_quiet: bool) -> None:
        """Spurs are offsets from the channel's centre; `calibrated` is a spectrum of this receiver's noise.

        Where the channel is `known_quiet`, every steady line is a spur.
        """
        self._strongest_spur = math.inf if known_quiet else _STRONGEST_SPUR
        self._notches = np.ones(BINS)
        self._notches[[round(hz / BIN_HZ + BINS / 2) % BINS for hz in listed_spurs_hz]] = _LISTED_NOTCH
        self._expected = np.ones(BINS)
        if calibrated is not None:
            smooth = whitening.background(calibrated)
            self._expected = smooth / smooth.mean()
            self._notches = np.maximum(self._notches, np.where(calibrated > 2 * smooth, calibrated / smooth, 1))
        self.floor = 0.0
        """Noise power in 200 kHz, as a share of full scale."""
        self.survey_stretches = 0
        """When not zero, the caller is to `settle` the model again on that many of the latest stretches."""
        self._young_stretches = _YOUNG_STRETCHES

    def settle(
        self, frames: Samples, outside: Floats | None, capture_level: Floats, nearby_floor: float = math.inf
    ) -> Change | None:
        """Start afresh from [frame, 256]; `survey` and `update` explain the rest."""
        found, before = (
            survey(frames, outside, self._expected, self._notches > 1, self._strongest_spur, nearby_floor),
            self.floor,
        )
        self.spectrum, self._averages = found.spectrum, found.averages
        self.response, self.floor = whitening.design(self.spectrum, self._averages, self._notches)
        self._meter = WanderMeter()
        if not found.steady_signal:
            self._measure(frames, found.quiet)
        self._provisional = found.steady_signal or found.slow_chirp
        self._grains: deque[float] = deque(maxlen=_CLEAR_STRETCHES)
        self.slow_excess: Floats = np.zeros(BANDS)
        self._pending: deque[tuple[Stretch, Samples, Floats]] = deque(maxlen=2)
        self._levels: deque[float] = deque(maxlen=RELEARN_STRETCHES)
        self._blocks: deque[Floats] = deque(maxlen=STRETCHES_PER_S)
        self._targets: deque[float] = deque(maxlen=4)
        self._quiet_floor, self._quiet_capture = self.floor, capture_level
        self._busy_stretches = self._low_stretches = self._learnt_stretches = 0
        self._too_high, self.survey_stretches = False, 0
        self._set_wander()
        return Change(_db(self.floor / before), True) if before and abs(_db(self.floor / before)) > 1 else None

    def _measure(self, frames: Samples, quiet: Flags) -> None:
        padded = np.pad(frames, ((0, (2 - len(frames)) % BLOCK_FRAMES), (0, 0)))
        white = whitening.whiten(whitening.windows(padded[None]), self.response)[0, : len(frames) - 2]
        bands = cell_power(white[quiet[1:-1]], BANDS)
        self.floor = float(bands.mean()) + 1e-36
        stretches = bands[: len(bands) - len(bands) % STRETCH_FRAMES].reshape(-1, STRETCH_FRAMES, BANDS)
        for seen in readings(stretches / self.floor - 1).tolist():
            self._meter.add(seen)

    def _set_wander(self) -> None:
        measured = self._meter.wander()
        # The shape is itself an estimate, and a floor that follows the capture is less exact than one that is measured.
        level = math.hypot(measured.level, 0.01 * (self._busy_stretches > 2 * STRETCHES_PER_S))
        self.wander = Wander(level, math.hypot(measured.band, (2 * self._averages) ** -0.5), measured.spread)

    @property
    def floor_dbfs(self) -> float:
        return _db(self.floor)

    def spurs_hz(self) -> list[float]:
        """Offsets of the lines that are 3 dB or more above the noise beside them."""
        height = self.spectrum / whitening.background(self.spectrum)
        peaks = (height > 2 + 8 / self._averages**0.5) & (height >= whitening.around(height, 3).max(1))
        return [float((peak - BINS / 2) * BIN_HZ) for peak in np.flatnonzero(peaks)]

    def update(self, seen: Stretch, frames: Samples, capture_level: Floats, overload: bool) -> Change | None:
        """Take one stretch, with its frames before whitening.

        `capture_level` is the recent low level of each band of the capture outside this channel.
        """
        level, low = seen.level, seen.low
        self._blocks.append(seen.block_powers)
        self._levels.append(np.inf if overload else level)  # clipping pushes the noise down
        self._low_stretches = self._low_stretches + 1 if low else 0
        self._busy_stretches += 1
        if self._note_grain(frames, level) or low or seen.sigmas > _QUIET_SIGMAS:
            self._pending.clear()
        else:
            if len(self._pending) == 2:  # quiet on both sides, so it holds no edge of a weak packet
                self._learn(*self._pending[1])
            self._pending.append((seen, frames, capture_level))

        if low and self._has_fallen():
            self.survey_stretches = RELEARN_STRETCHES
        elif self._is_uncovered():
            self.survey_stretches = _CLEAR_STRETCHES
        elif self._busy_stretches >= 2 * STRETCHES_PER_S and self._busy_stretches % (STRETCHES_PER_S // 2) == 0:
            return self._follow(capture_level)
        return None

    def _learn(self, stretch: Stretch, frames: Samples, capture_level: Floats) -> None:
        self._meter.add(stretch.readings)
        self._move(1 + stretch.level / _FLOOR_STRETCHES)
        self._quiet_floor, self._quiet_capture = self.floor, capture_level
        self._busy_stretches, self._too_high = 0, False
        self._targets.clear()
        self._learnt_stretches += 1
        # The shape changes slowly: once it is well known, part of the samples is enough to follow it.
        known = self._averages >= _SHAPE_AVERAGES
        if not known or self._learnt_stretches % 3 == 0:
            seen = whitening.spectra(frames.reshape(-1, BINS)).mean(0)
            self._averages = min(self._averages + frames.size / BINS, _SHAPE_AVERAGES)
            self.spectrum += (seen - self.spectrum) * (frames.size / BINS / self._averages)
        if self._learnt_stretches % (2 * STRETCHES_PER_S if known else STRETCHES_PER_S // 2) == 0:
            self.response = whitening.design(self.spectrum, self._averages, self._notches)[0]
        if self._learnt_stretches % 6 == 0:
            self._set_wander()

    def _move(self, ratio: float) -> None:
        self.floor *= ratio
        self.spectrum *= ratio

    def _note_grain(self, frames: Samples, level: float) -> bool:
        """Whether a weak, slow chirp is on. Once the floor is well known its power gives it away, at less cost."""
        self._young_stretches = max(0, self._young_stretches - 1)
        if not self._young_stretches:
            self._grains.clear()
            return False
        self._grains.append(grain(frames) if self._provisional or WEAKEST_POWER < level < 0.1 else 0.0)
        return sum(list(self._grains)[-3:]) > 3 * GRAINY

    def _is_uncovered(self) -> bool:
        """Noise that was first seen beside a transmitter is learnt again once that has gone."""
        if not self._provisional or len(self._levels) < _CLEAR_STRETCHES:
            return False
        return max(list(self._levels)[-_CLEAR_STRETCHES:]) < 0.05 and sum(self._grains) < 0.6 * _CLEAR_STRETCHES

    def _has_fallen(self) -> bool:
        """Low for most of a second, and level: a gain control that is still recovering is not a new floor."""
        levels = 1 + np.array(self._levels)
        if len(levels) < RELEARN_STRETCHES or np.mean(levels < 0.9) < 0.5 or not np.isfinite(levels).all():
            return False
        earlier, later = (np.quantile(half, 0.3) for half in np.split(levels, 2))
        return (
            bool(abs(later - earlier) < 0.06 * later and levels[0] < 0.9) or self._low_stretches > 3 * STRETCHES_PER_S
        )

    def _follow(self, capture_level: Floats) -> Change | None:
        """While the channel is busy, the floor moves only with the quietest quarter of the whole capture."""
        blocks = np.concatenate(self._blocks)
        inside = np.quantile(blocks, 0.2, axis=0) / FIFTH_OF_A_BLOCK
        levels = np.concatenate([inside, capture_level / self._quiet_capture * self._quiet_floor])
        quarter = np.quantile(levels, 0.25, method="lower")
        alike = (levels > quarter / 1.05) & (levels < quarter * 1.04)
        self._targets.append(float(inside[alike[:BANDS]].mean() if alike[:BANDS].sum() > 2 else levels[alike].mean()))
        self._set_wander()
        if len(self._targets) < 4:
            return None
        ratio = min(self._targets) / self.floor
        if ratio > _HIGHEST_STEP:
            reported, self._too_high = self._too_high, True
            return None if reported else Change(_db(ratio), False)
        if abs(ratio - 1) > 0.015:
            # Downwards it follows drift alone: a gain control that a long burst holds down will come back.
            self._move(max(ratio, 0.985))
            self.slow_excess = np.zeros(BANDS)
        typical = np.median(blocks, 0) / self.floor
        reshaped = abs(_db(self.floor / self._quiet_floor)) > 0.5 and typical.max() < 1.6
        lingering = (
            self._busy_stretches > _LINGERING_S * STRETCHES_PER_S
            and np.mean(blocks) / self.floor < 1 + _LINGERING_POWER
        )
        self.survey_stretches = RELEARN_STRETCHES if reshaped or lingering else 0
        return Change(_db(ratio), True) if _db(ratio) > 1 else None
