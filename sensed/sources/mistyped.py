"""Tell bytes that are plainly not samples of the type declared.

Nearly every recording has quiet stretches, and read as the right type those look like a receiver's noise: well under
full scale, near zero, and as strong in I as in Q. Read as a wrong type they do not. Clipped,
constant and NaN stretches look like noise under no type, so they count for neither side.
"""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np

from sensed.errors import InputError
from sensed.sources.formats import SampleFormat, decode, sample_format
from sensed.stream import Flags, Floats

WINDOW_BYTES = 4608  # whole samples in every format
N_WINDOWS = 48
_CANDIDATES = ("cu8", "cs8", "cs16", "cu16", "cf32", "cf64")
_QUIET_RMS = 0.3  # of full scale
_MAX_DC = 0.25
_BYTE_STEP = 1 / 128
_MAX_IMBALANCE = 2.5  # power along the strongest direction in the IQ plane, over the weakest
_MAX_KURTOSIS = 30.0  # ten times that of Gaussian noise; random exponents give hundreds
_FLOAT_RANGE = (1e-15, 1e10)  # volts at an antenna, up to 32-bit codes

_OTHER_FILES = {
    b"\x89PNG\r\n": "a PNG image",
    b"%PDF-": "a PDF document",
    b"PK\x03\x04": "a zip archive; unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; decompress it first",
    b"MATLAB ": "a MATLAB file; save the samples as interleaved float32",
    b"\x93NUMPY": "a NumPy file; save the samples with .astype('complex64').tofile()",
    b"fLaC": "FLAC audio",
    b"OggS": "Ogg audio",
    b"\x1f\x8b\x08": "gzipped; pass it through zcat",
    b"RIFF": "a WAV or other RIFF file, which can be read only from a file of its own",
}
_TEXT = re.compile(rb"(?:\xef\xbb\xbf)?[\t\r -~]+\n[\t\r\n -~]*")


def refuse_other_files(head: bytes) -> None:
    kind = next((kind for magic, kind in _OTHER_FILES.items() if head.startswith(magic)), None)
    if kind or _TEXT.fullmatch(head):
        raise InputError(f"it is not raw IQ samples: it is {kind or 'text'}")


def refuse_mistyped(windows: Sequence[bytes], format: str) -> None:
    """Judge by windows of WINDOW_BYTES, each starting on a sample. Where in doubt, the declared type stands."""
    windows = [window for window in windows if len(window) == WINDOW_BYTES]
    if not windows:
        return
    declared = _Reading(windows, sample_format(format))
    for name in _CANDIDATES:
        form, doubted = sample_format(name), ~declared.possible
        if form.code_step and declared.form.code_step and form.bits != declared.form.bits:
            # Narrow samples taken two at a time still look like noise; wide ones split in two never do.
            doubted = np.ones_like(doubted) if form.bits < declared.form.bits else doubted & declared.varied
        against = doubted.copy()
        if doubted.any():
            against[doubted] = _Reading(list(compress(windows, doubted)), form).noise
        if against.sum() > max(len(against) / 10, 10 * (declared.possible & ~against).sum()):
            raise InputError(
                f"its bytes look like {name}, not {declared.form.name}: give --format {name}, or correct whatever "
                "names its type"
            )
    if declared.absurd.mean() > 0.5:
        raise InputError(f"its bytes are not {declared.form.name} numbers: give the right --format")
    if declared.real:
        raise InputError(
            f"read as {declared.form.name} it is audio or another real-valued signal, not IQ: Q is constant or a "
            "copy of I. Record complex baseband, or give the right --format"
        )


class _Reading:
    """What each window looks like as one type."""

    def __init__(self, windows: Sequence[bytes], form: SampleFormat) -> None:
        self.form = form
        with np.errstate(all="ignore"):
            values = decode(b"".join(windows), form.name).view(np.float32).astype(float).reshape(len(windows), -1, 2)
            values = np.ascontiguousarray(values.transpose(0, 2, 1))  # [window, I or Q, sample]
            dc = values.mean(axis=2)
            centred = values - dc[..., None]
            power, skew = _power_and_skew(centred)
            balanced = power + skew < _MAX_IMBALANCE * (power - skew)
            tame = np.square(centred**2).mean(axis=(1, 2)) < _MAX_KURTOSIS * power**2
            self.varied: Flags = power > (form.code_step or 0) ** 2
            whole = np.concatenate(list(values), axis=1)
            whole_power, whole_skew = _power_and_skew(whole - whole.mean(axis=1, keepdims=True))
            self.real = bool(whole_skew > (1 - 1e-9) * whole_power > (2 * (form.code_step or 0)) ** 2)
            if form.code_step is None:
                size = np.abs(values)
                counted = np.isfinite(size) & (size > 0)
                wild = counted & ((size < _FLOAT_RANGE[0]) | (size > _FLOAT_RANGE[1]))
                self.absurd: Flags = wild.sum(axis=(1, 2)) > 0.15 * counted.sum(axis=(1, 2))
                self.possible: Flags = ~self.absurd & counted.any(axis=(1, 2))
                self.noise: Flags = self.possible & balanced & tame
            else:
                # Under the other sign convention, the rails of a clipped signal are the two middle bytes.
                spread = np.ptp(values, axis=2)
                middle = (np.abs(values + _BYTE_STEP / 4) < _BYTE_STEP).mean(axis=(1, 2))
                rails = (middle > 0.3) & (spread.max(axis=1) > 32 * _BYTE_STEP)
                quiet = balanced & (power < _QUIET_RMS**2) & ~rails
                self.absurd = np.zeros(len(values), bool)
                self.possible = quiet & (np.abs(dc).min(axis=1) < 1 - _MAX_DC)
                self.noise = (
                    quiet & tame & (spread.min(axis=1) >= 2 * form.code_step) & (np.abs(dc).max(axis=1) < _MAX_DC)
                )


def _power_and_skew(centred: Floats) -> tuple[Floats, Floats]:
    """From [..., I or Q, sample]. The eigenvalues of the covariance of I and Q are power ± skew."""
    i, q = centred[..., 0, :], centred[..., 1, :]
    ii, qq, iq = ((a * b).mean(axis=-1) for a, b in ((i, i), (q, q), (i, q)))
    return (ii + qq) / 2, np.hypot((ii - qq) / 2, iq)
