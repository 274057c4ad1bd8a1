"""From a channel's noise spectrum to the filter that flattens it, spurs included.

Spectra here have 512 bins from the lowest frequency up, and white noise of power p gives p in each.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from sensed.dsp.bands import BANDS
from sensed.dsp.channeliser import BLOCK_FRAMES, BLOCK_SAMPLES
from sensed.dsp.fourier import fft, ifft
from sensed.stream import CHANNEL_RATE_HZ, FRAME_SAMPLES, Flags, Floats, Samples

BINS = 2 * FRAME_SAMPLES
BIN_HZ = CHANNEL_RATE_HZ / BINS
FILTER_SIZE = BLOCK_SAMPLES + BINS
"""A block and one frame on either side, which is as far as the filter reaches."""
_HANN = np.hanning(BINS + 1)[:-1].astype(np.float32)
_WINDOW = (_HANN * (-1) ** np.arange(BINS) / np.linalg.norm(_HANN)).astype(np.complex64)
"""The alternating sign puts the lowest frequency first."""


def spectra(segments: Samples) -> Floats:
    """[segment, 512 samples] to [segment, bin]."""
    values = fft(segments * _WINDOW, overwrite_x=True)
    return np.asarray(values.real**2 + values.imag**2)


def around(values: np.ndarray, reach: int) -> np.ndarray:
    """[bin, neighbour]: each bin's surroundings. The spectrum is circular."""
    ring = np.concatenate([values[-reach:], values, values[:reach]])
    return as_strided(ring, (len(values), 2 * reach + 1), 2 * ring.strides, writeable=False)


def background(spectrum: Floats) -> Floats:
    """The spectrum without its lines."""
    return np.asarray(around(np.partition(around(spectrum, 14), 14, axis=1)[:, 14], 5).mean(1))


def line_bins(spectrum: Floats, smooth: Floats, averages: float) -> Flags:
    return np.asarray(spectrum > smooth * (1 + max(0.25, 3.5 / np.sqrt(averages) + 4 / averages)))


def design(spectrum: Floats, averages: float, notches: Floats) -> tuple[Samples, float]:
    """The filter's response over FILTER_SIZE bins, and the power of the noise that comes out of it.

    `notches` is the least attenuation at each bin, as a ratio of powers. The filter leaves the noise's power as it is.
    """
    smooth = background(spectrum)
    floor = float(smooth.mean())
    lines = np.maximum(np.where(line_bins(spectrum, smooth, averages), spectrum / smooth, 1), notches)
    # The taper below blurs the response by a bin, and a strong line needs room to drift.
    lines = np.maximum(around(lines, 1).max(1), around(lines, 2).max(1) / 10)
    gain = np.sqrt(floor / np.maximum(smooth * lines, 1e-6 * floor))
    for _ in range(2):  # a notch takes noise out of its band, and the rest of that band makes up for it
        passed = spectrum * (around(gain, 1) @ [0.25, 0.5, 0.25]) ** 2
        gain *= np.repeat(np.sqrt(floor / passed.reshape(BANDS, -1).mean(1).clip(floor / 2, 2 * floor)), BINS // BANDS)
    taps = np.zeros(FILTER_SIZE, complex)
    taps[:BINS] = np.fft.fftshift(ifft(np.fft.ifftshift(gain))) * _HANN
    return fft(np.roll(taps, -FRAME_SAMPLES)).real.astype(np.complex64), floor  # a mixed product is slower


def windows(frames: Samples) -> Samples:
    """A view of [channel, frame, 256] as [channel, block, sample]. The first and last frame only lend their samples."""
    shape, (across, _, along) = (len(frames), (frames.shape[1] - 2) // BLOCK_FRAMES, FILTER_SIZE), frames.strides
    return as_strided(frames, shape, (across, BLOCK_SAMPLES * along, along))


def whiten(blocks: Samples, responses: Samples) -> Samples:
    """Filter some `windows` by [channel, 1, bin], and return their inner [channel, frame, 256]."""
    spectrum = fft(blocks)
    spectrum *= responses
    inner: Samples = ifft(spectrum, overwrite_x=True)[..., FRAME_SAMPLES:-FRAME_SAMPLES]
    return inner.reshape(len(blocks), -1, FRAME_SAMPLES)
