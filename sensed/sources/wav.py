"""IQ in a WAV or RF64 file.

The usual readers believe the header's sizes, which SDR programs leave at zero or let wrap, and they skip `auxi`.
"""

import logging
import os
import re
import struct
from datetime import UTC, datetime
from io import BufferedIOBase

from sensed.errors import InputError
from sensed.sources.layout import Layout, Opener, Segment
from sensed.sources.names import read_name

log = logging.getLogger(__name__)

MAX_CHUNKS = 256
MAX_HEADER_CHUNK_BYTES = 65_536
_ZONE_STEP_S = 900
_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_FORMATS = {
    (_PCM, 8): "cu8",
    (_PCM, 16): "cs16",
    (_PCM, 24): "cs24",
    (_PCM, 32): "cs32",
    (_FLOAT, 32): "cf32",
    (_FLOAT, 64): "cf64",
}
_CHUNK_ID = re.compile(rb"[A-Za-z_][A-Za-z0-9_ ]{3}")
_XML_CENTER = re.compile(rb'RadioCenterFreq="(\d{1,12})')


def is_wav(head: bytes) -> bool:
    return head[:4] in (b"RIFF", b"RF64", b"BW64") and head[8:12] == b"WAVE"


def wav_layout(name: str, opener: Opener) -> Layout:
    with opener() as file:
        end = file.seek(0, os.SEEK_END)
        chunks, data, _ = _walk(file, 12, end)
        if data is None or len(chunks.get(b"fmt ", b"")) < 16:
            raise InputError("its WAV header is damaged or cut short; copy or record it again")
        start, size = data
        if size == 0xFFFFFFFF and len(chunks.get(b"ds64", b"")) >= 16:
            (size,) = struct.unpack_from("<Q", chunks[b"ds64"], 8)
        # The stated size is right only if what follows it is nothing, or a chain of chunks that ends with the file.
        trailing, _, stop = _walk(file, min(start + size, end), end)
    if start + size <= end and stop == end:
        chunks = trailing | chunks
    else:
        log.info("%s: the header states %d bytes of samples; reading the %d that are there", name, size, end - start)
        size = end - start
    format, rate_hz = _read_fmt(chunks[b"fmt "])
    center_hz, start_time_s = _read_auxi(chunks.get(b"auxi", b""))
    if start_time_s is not None:  # `auxi` names no time zone, and SDRangel fills it with local time
        named_s = read_name(name).start_time_s
        if named_s is None:
            log.info("%s: the start time in its header has no time zone, and is taken as UTC", name)
        else:
            start_time_s -= round((start_time_s - named_s) / _ZONE_STEP_S) * _ZONE_STEP_S
    return Layout(name, opener, end, format, rate_hz, start_time_s, (Segment(start, size, center_hz=center_hz),))


def _walk(file: BufferedIOBase, position: int, end: int) -> tuple[dict[bytes, bytes], tuple[int, int] | None, int]:
    """The chunks from `position` on, the start and stated size of `data` if it is met, and where the walk stopped."""
    chunks: dict[bytes, bytes] = {}
    for _ in range(MAX_CHUNKS):
        file.seek(position)
        header = file.read(8)
        if len(header) < 8 or not _CHUNK_ID.match(header):
            break
        kind, size = struct.unpack("<4sI", header)
        if kind == b"data":
            return chunks, (position + 8, size), position
        if position + 8 + size > end:
            break
        chunks[kind] = file.read(min(size, MAX_HEADER_CHUNK_BYTES))
        position = min(position + 8 + size + size % 2, end)
    return chunks, None, position


def _read_fmt(chunk: bytes) -> tuple[str, float]:
    tag, n_channels, rate_hz, _, _, bits = struct.unpack_from("<HHIIHH", chunk)
    if tag == _EXTENSIBLE and len(chunk) >= 26:
        (tag,) = struct.unpack_from("<H", chunk, 24)
    if n_channels != 2:
        raise InputError(
            f"it is audio or another real-valued signal ({n_channels} channel(s) at {rate_hz} Hz), not IQ, "
            "which has two channels. Record the baseband instead"
        )
    if (tag, bits) not in _FORMATS:
        raise InputError(f"it is compressed audio (WAV format {tag}, {bits} bits), not IQ. Record the baseband instead")
    return _FORMATS[tag, bits], float(rate_hz)


def _read_auxi(chunk: bytes) -> tuple[float | None, float | None]:
    """The centre frequency and the start time, where they are filled in."""
    text = chunk.replace(b"\0", b"")  # the XML kind may be in UTF-16
    if b"<?xml" in text[:8] or b"<SDR-XML" in text:
        match = _XML_CENTER.search(text)
        return (float(match[1]) if match else None), None
    if len(chunk) < 36:
        return None, None
    year, month, _, day, hour, minute, second, millisecond, center_hz = struct.unpack_from("<8H16xI", chunk)
    try:
        start_time_s = datetime(year, month, day, hour, minute, second, millisecond * 1000, UTC).timestamp()
    except ValueError:
        start_time_s = None
    return float(center_hz) or None, start_time_s
