"""What the papers' classifiers see of a block of one receiver's samples. Nothing here knows the label or the SNR."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sensed.stream import FRAME_SAMPLES, Floats, Samples

SHORT_FRAME_SAMPLES = 64
_TINY = 1e-12
_LIMIT = 1e6
"""120 dB over the noise, which keeps powers of a sample within float32."""


def _limited(blocks: Samples) -> Samples:
    return blocks.view(np.float32).clip(-_LIMIT, _LIMIT).view(np.complex64)


def log_energy(blocks: Samples) -> Floats:
    """[block, 1]."""
    return np.asarray(np.log(2 * np.mean(_limited(blocks).view(np.float32) ** 2, -1, keepdims=True) + _TINY))


def differential_entropy(blocks: Samples) -> Floats:
    """[block, 1]: that of the generalised Gaussian which has the first two absolute moments of I and Q."""
    from scipy.special import gammaln

    beta = np.geomspace(0.15, 4, 64)
    log_ratio = gammaln(2 / beta) - (gammaln(1 / beta) + gammaln(3 / beta)) / 2
    at_unit_variance = 1 / beta - np.log(beta / 2) + 1.5 * gammaln(1 / beta) - gammaln(3 / beta) / 2
    log_rms = (log_energy(blocks) - np.log(2)) / 2
    log_size = np.log(np.abs(_limited(blocks).view(np.float32)).mean(-1, keepdims=True) + _TINY)
    return np.asarray(log_rms + np.interp(log_size - log_rms, log_ratio, at_unit_variance), np.float32)


def signal_features(blocks: Samples) -> Floats:
    """[block, 20] from [block, 64]: the groups that the comparison paper names, none tied to a carrier's offset."""
    energy = log_energy(blocks)[:, 0]
    unit = _limited(blocks) * np.exp(-energy / 2)[:, None]
    amplitude = np.abs(unit)
    power, phasors = amplitude**2, unit / (amplitude + _TINY)
    density = np.abs(np.fft.fft(unit, norm="ortho")) ** 2 + _TINY
    eighths = (density + np.roll(density, 4, -1)).reshape(len(blocks), 16, 4).mean(-1) / 2
    columns = [
        # amplitude
        np.log(amplitude.mean(-1) + _TINY) + energy / 2,
        np.log(amplitude.max(-1) + _TINY) + energy / 2,
        amplitude.std(-1),
        # phase: how well it holds still, and how steadily it turns
        np.abs(phasors.mean(-1)),
        _correlation(phasors, 1),
        energy,
        # spectral shape: flatness, entropy, and concentration about the centroid
        np.exp(np.log(density).mean(-1)),
        np.mean(density * np.log(density), -1),
        *(_correlation(unit, lag) for lag in (1, 2, 4)),
        # spectral density: the strongest bin, and the strongest and weakest eighth of the channel
        *(np.log(level) + energy for level in (density.max(-1), eighths.max(-1), eighths.min(-1))),
        # noise variance, from the median bin, which a narrow signal leaves alone
        np.log(np.median(density, -1) / np.log(2)) + energy,
        # peak-to-average power ratio, and kurtosis
        np.log(power.max(-1) + _TINY),
        np.mean(power**2, -1),
        # cyclostationary: the strongest cycle of the power, of the lagged product, and of the fourth power
        *(_strongest_cycle(values) for values in (power, unit[:, 4:] * unit[:, :-4].conj(), (phasors**2) ** 2)),
    ]
    return np.stack(columns, -1).astype(np.float32)


def _correlation(values: Samples, lag: int) -> Floats:
    return np.asarray(np.abs(np.vecdot(values[:, :-lag], values[:, lag:])) / values.shape[1])


def _strongest_cycle(values: Samples | Floats) -> Floats:
    return np.asarray(np.abs(np.fft.fft(values, norm="forward")[:, 1:]).max(-1))


@dataclass(frozen=True)
class Features:
    of: Callable[[Samples], Floats]
    block_samples: int


FEATURES = {
    "signal": Features(signal_features, SHORT_FRAME_SAMPLES),
    "energy": Features(log_energy, FRAME_SAMPLES),
    "entropy": Features(differential_entropy, FRAME_SAMPLES),
}
