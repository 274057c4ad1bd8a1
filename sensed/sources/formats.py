"""Interleaved I and Q, to and from complex64 with full scale at ±1."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sensed.errors import InputError
from sensed.stream import Samples


@dataclass(frozen=True)
class SampleFormat:
    name: str
    kind: str
    """u, i or f, as in NumPy and SigMF."""
    bits: int
    big_endian: bool = False

    @cached_property
    def sample_bytes(self) -> int:
        return self.bits // 4

    @cached_property
    def dtype(self) -> str:
        return f"{'>' if self.big_endian else '<'}{self.kind}{self.bits // 8}"

    @cached_property
    def datatype(self) -> str:
        """Its name in SigMF."""
        return f"c{self.kind}{self.bits}" + ("" if self.bits == 8 else "_be" if self.big_endian else "_le")

    @cached_property
    def code_step(self) -> float | None:
        return None if self.kind == "f" else 2.0 ** (1 - self.bits)

    @cached_property
    def zero_code(self) -> float:
        return (2.0**self.bits - 1) / 2 if self.kind == "u" else 0.0


def _formats() -> dict[str, SampleFormat]:
    table = {}
    for kind, letter, widths in (("u", "u", (8, 16, 32)), ("i", "s", (8, 16, 24, 32)), ("f", "f", (32, 64))):
        for bits in widths:
            name = f"c{letter}{bits}"
            little = SampleFormat(name, kind, bits)
            big = little if bits == 8 else SampleFormat(f"{name}_be", kind, bits, big_endian=True)
            for spelling in (name, f"c{kind}{bits}"):
                table[spelling] = table[f"{spelling}_le"] = little
                if bits != 24:
                    table[f"{spelling}_be"] = big
    return table


FORMATS = _formats()
"""By our name (cs16, cs16_be) and by SigMF's (ci16_le)."""


def sample_format(name: str) -> SampleFormat:
    try:
        return FORMATS[name.lower()]
    except KeyError:
        known = ", ".join(dict.fromkeys(form.name for form in FORMATS.values() if not form.big_endian))
        raise InputError(f"{name!r} is not a sample format: use one of {known}, with _be for big-endian") from None


def decode(data: bytes, format: str) -> Samples:
    """The whole samples in `data`. A cut one at the end is left out."""
    form = sample_format(format)
    n_values = len(data) // form.sample_bytes * 2
    if form.bits == 24:
        widened = np.zeros((n_values, 4), np.uint8)
        widened[:, 1:] = np.frombuffer(data, np.uint8, 3 * n_values).reshape(-1, 3)
        return decode(widened.tobytes(), "cs32")
    codes = np.frombuffer(data, form.dtype, n_values)
    if form.kind == "u" and form.bits == 32:  # float32 would round small signals away before the zero is taken off
        values = (codes - form.zero_code).astype(np.float32)
    elif form.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            values = codes.astype(np.float32)
    else:
        values = codes.astype(np.float32)
        if form.zero_code:
            values -= form.zero_code
    if form.code_step:
        values *= form.code_step
    iq: Samples = values.view(np.complex64)
    return iq


def encode(iq: Samples, format: str) -> bytes:
    """Integer formats round and clip as an ADC does."""
    form = sample_format(format)
    values = np.ascontiguousarray(iq, np.complex64).view(np.float32)
    if form.code_step is None:
        return values.astype(form.dtype).tobytes()
    lowest = 0 if form.kind == "u" else -(2 ** (form.bits - 1))
    exact = (values if form.bits == 8 else values.astype(float)) / form.code_step + form.zero_code
    codes = np.rint(np.nan_to_num(exact, copy=False, nan=form.zero_code)).clip(lowest, lowest + 2**form.bits - 1)
    if form.bits == 24:
        return bytes(codes.astype("<i4").view(np.uint8).reshape(-1, 4)[:, :3].tobytes())
    return bytes(codes.astype(form.dtype).tobytes())
