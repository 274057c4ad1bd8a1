"""The classical yardstick: the noise's score function, the largest eigenvalue in each of several bands, and energy."""

from functools import cache

import numpy as np

from sensed.dsp import peakiness
from sensed.stream import FRAME_SAMPLES, Floats, Samples

DEFINITION = "eigen 1"
"""Stands in for a model's hash. Change it with any change to the score, so that older thresholds are refused."""

_CELL_BINS = 4
_CELLS = FRAME_SAMPLES // _CELL_BINS
# Width in cells, and the SNR at which a signal that wide is near the limit of one receiver.
_WIDTHS = ((1, 0.07), (2, 0.09), (8, 0.14), (20, 0.2), (40, 0.25))


@cache
def _bands() -> tuple[Floats, Floats, Floats]:
    """Which cells each band holds [band, cell], its weak signal's SNR, and the logarithm of its prior probability."""
    members, snr, prior = [], [], []
    for width, limit in _WIDTHS:
        stride = max(1, width // 4)
        starts = np.arange((_CELLS - width) // 2 % stride, _CELLS - width + 1, stride)
        members += [(np.arange(_CELLS) >= start) & (np.arange(_CELLS) < start + width) for start in starts]
        snr += [limit] * len(starts)
        centred = np.abs(starts + width / 2 - _CELLS / 2) < 0.6  # where most transmitters are
        prior += list(0.6 / len(starts) + 0.4 * centred / centred.sum())
    return np.array(members, np.float32), np.array(snr, np.float32), np.log(np.array(prior, np.float32) / len(_WIDTHS))


def _spectra(frames: Samples) -> Samples:
    """[batch, cell, receiver, bin] of the samples after the score function."""
    limited = frames.view(np.float32).clip(-peakiness.LIMIT, peakiness.LIMIT)
    size = np.abs(limited).mean(-1, keepdims=True)
    power = 2 * np.mean(limited**2, -1, keepdims=True) + 1e-12
    exponent = peakiness.exponent(size / np.sqrt(power / 2))
    view = limited * (limited**2 + (peakiness.CORE * size) ** 2 + 1e-12) ** -exponent
    # Energy tells something only where the noise is Gaussian; elsewhere one impulse outweighs the signal.
    kept_power = power ** np.clip(1 - 5 * exponent, 0, 1)
    view *= np.sqrt(kept_power / (2 * np.mean(view**2, -1, keepdims=True) + 1e-12))
    spectra = np.fft.fftshift(np.fft.fft(view.view(np.complex64), norm="ortho"), -1)
    return np.asarray(spectra.reshape(*frames.shape[:2], _CELLS, _CELL_BINS).transpose(0, 2, 1, 3), np.complex64)


def score(frames: Samples) -> Floats:
    """An approximate log-likelihood ratio, averaged over bands and over coherent and free-running receivers."""
    members, snr, log_prior = _bands()
    batch, receivers = frames.shape[:2]
    spectra = _spectra(frames)
    cells = (spectra @ spectra.conj().swapaxes(-1, -2)).reshape(batch, _CELLS, -1)
    bins = members.sum(1) * _CELL_BINS
    covariance = (members / bins[:, None] @ cells.view(np.float32)).view(np.complex64)
    covariance = covariance.reshape(batch, -1, receivers, receivers)
    in_band_snr = snr * FRAME_SAMPLES / bins

    mean_power = np.einsum("...ii->...", covariance).real / receivers
    free_running = receivers * _evidence(mean_power, in_band_snr / receivers**0.5, bins)
    # The best of the directions among the receivers is chosen after the fact, which noise alone would profit from.
    search = (receivers - 1) * np.log1p(bins * (in_band_snr * receivers**0.35) ** 2) / 2
    noise_edge = np.sqrt((receivers - 1) / bins)
    coherent = _evidence(_largest_eigenvalue(covariance) - noise_edge / 2, in_band_snr * receivers**0.35, bins) - search
    return np.asarray(np.logaddexp.reduce(np.logaddexp(free_running, coherent) + log_prior, axis=1))


def _evidence(power: Floats, snr: Floats, bins: Floats) -> Floats:
    """Log-likelihood ratio of a Gaussian signal of that SNR in each of `bins` bins, given their mean power."""
    return np.asarray(bins * (power * snr / (1 + snr) - np.log1p(snr)))


def _largest_eigenvalue(covariance: Samples) -> Floats:
    """By power iteration from the strongest receiver's column, which is several times quicker than LAPACK here."""
    shifted = covariance - 0.6 * np.eye(covariance.shape[-1], dtype=np.float32)
    strongest = np.einsum("...ii->...i", covariance).real.argmax(-1)
    vector = np.take_along_axis(shifted, strongest[..., None, None], -1)[..., 0]
    for _ in range(3):
        vector = np.einsum("...ij,...j->...i", shifted, vector / (np.abs(vector).max(-1, keepdims=True) + 1e-12))
    image = np.einsum("...ij,...j->...i", covariance, vector)
    return np.asarray(np.vecdot(vector, image).real / (np.vecdot(vector, vector).real + 1e-20))
