"""Recordings of every kind, as streams of blocks."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from sensed.errors import InputError
from sensed.sources import sigmf
from sensed.sources.base import Block, Source, SourceInfo
from sensed.sources.formats import decode, sample_format
from sensed.sources.layout import Layout, Segment, archive_members, data_size, open_data, open_member, reading
from sensed.sources.mistyped import N_WINDOWS, WINDOW_BYTES, refuse_mistyped, refuse_other_files
from sensed.sources.names import RTL_433_RATE_HZ, SUFFIX_FORMATS, plain_name, read_name
from sensed.sources.wav import is_wav, wav_layout
from sensed.stream import CHANNEL_RATE_HZ
from sensed.units import format_hz, format_rate

log = logging.getLogger(__name__)

BLOCK_SAMPLES = 131_072
MAX_BLOCK_BYTES = 4 * 2**20
MIN_RATE_HZ = CHANNEL_RATE_HZ
MAX_RATE_HZ = 128_000_000
MAX_CENTER_HZ = 300e9
_LAST_TIME_S = 2**35  # in the year 3058

_AUDIO_SUFFIXES = (".mp3", ".flac", ".ogg", ".opus", ".m4a", ".aac", ".aiff", ".au")
_REAL_SUFFIXES = (".u8", ".s8", ".u16", ".s16", ".s32", ".f32", ".ook")  # rtl_433's demodulated outputs
_RECORDING_SUFFIXES = (*SUFFIX_FORMATS, ".wav", ".rf64", ".raw", ".bin", ".iq", ".dat", sigmf.META, sigmf.DATA)


class Recording:
    """One channel of one recording. Each call of `blocks` reads it from the start, and holds one block at a time."""

    def __init__(self, layout: Layout, channel: int = 0) -> None:
        assert layout.format and layout.rate_hz
        self.layout, self.channel = layout, channel
        self.format = sample_format(layout.format)
        self._stride = self.format.sample_bytes * layout.n_channels
        last = layout.segments[-1]
        self.info = SourceInfo(
            layout.name if layout.n_channels == 1 else f"{layout.name}#{channel}",
            layout.rate_hz,
            layout.segments[0].center_hz or 0.0,
            code_step=self.format.code_step,
            start_time_s=layout.start_time_s,
            total_samples=None if last.n_bytes is None else last.first_sample + last.n_bytes // self._stride,
        )

    def blocks(self) -> Iterator[Block]:
        block_bytes = min(BLOCK_SAMPLES, MAX_BLOCK_BYTES // self._stride) * self._stride
        with reading(self.layout.name), self.layout.open() as file:
            for segment in self.layout.segments:
                file.seek(segment.start_byte)
                done = 0
                while segment.n_bytes is None or done < segment.n_bytes:
                    wanted = block_bytes if segment.n_bytes is None else min(block_bytes, segment.n_bytes - done)
                    data, cut = _read(file, wanted)
                    if len(data) >= self._stride:
                        iq = decode(self._own_bytes(data), self.format.name)
                        yield Block(iq, segment.first_sample + done // self._stride, segment.center_hz or 0.0)
                    if cut:
                        log.warning("%s: the compressed data is cut short; all before the cut was read", self.info.name)
                    if len(data) < wanted:
                        return
                    done += wanted

    def close(self) -> None:
        """Nothing is held open outside `blocks`."""

    def check_bytes(self) -> None:
        """Look at windows spread over the longest segment, or at its start where seeking would be slow."""
        segment = max(self.layout.segments, key=lambda segment: segment.n_bytes or 0)
        window_bytes = WINDOW_BYTES * self.layout.n_channels
        step = window_bytes * max((segment.n_bytes or 0) // window_bytes // N_WINDOWS, 1)
        windows = []
        with self.layout.open() as file:
            for offset in range(0, segment.n_bytes or N_WINDOWS * step, step):
                file.seek(segment.start_byte + offset)
                windows.append(self._own_bytes(_read(file, window_bytes)[0]))
                if len(windows[-1]) < WINDOW_BYTES:
                    break
        if not windows[0]:
            raise InputError("it is empty: it holds no samples. Record it again")
        refuse_mistyped(windows, self.format.name)

    def _own_bytes(self, data: bytes) -> bytes:
        n_samples = len(data) // self._stride
        if self.layout.n_channels == 1:
            return data[: n_samples * self._stride]
        samples = np.frombuffer(data, f"V{self.format.sample_bytes}", n_samples * self.layout.n_channels)
        return samples[self.channel :: self.layout.n_channels].tobytes()


def _read(file: BufferedIOBase, n_bytes: int) -> tuple[bytes, bool]:
    """Up to `n_bytes`, and whether a compressed stream broke off. A plain read would lose the part before the break."""
    parts = []
    try:
        while n_bytes and (part := file.read1(n_bytes)):
            parts.append(part)
            n_bytes -= len(part)
    except EOFError:
        return b"".join(parts), True
    return b"".join(parts), False


def open_streams(
    path: str | Path, *, format: str | None = None, rate_hz: float | None = None, center_hz: float | None = None
) -> list[Source]:
    """One source for each channel of each recording in a file. The arguments override its metadata and its name.

    Where there are several, each is named FILE#PART, and that name opens it alone. `-` is standard input.
    """
    if str(path) == "-" or Path(path).is_fifo():
        from sensed.sources.pipe import open_pipe

        return [open_pipe(path, format=format, rate_hz=rate_hz, center_hz=center_hz)]
    return list(read_recordings(path, format=format, rate_hz=rate_hz, center_hz=center_hz))


def open_recording(
    path: str | Path, *, format: str | None = None, rate_hz: float | None = None, center_hz: float | None = None
) -> Source:
    streams = open_streams(path, format=format, rate_hz=rate_hz, center_hz=center_hz)
    if len(streams) > 1:
        names = ", ".join(repr(stream.info.name) for stream in streams[:4])
        raise InputError(f"{path} holds {len(streams)} streams, and a receiver plays one. Name it: {names}")
    return streams[0]


def file_of(name: str | Path) -> Path:
    """The file that a stream's name, FILE or FILE#PART, refers to."""
    text = str(name)
    prefixes = [text, *(text[:at] for at in range(len(text) - 1, 0, -1) if text[at] == "#")]
    return Path(next((prefix for prefix in prefixes if os.path.exists(prefix)), text))  # noqa: PTH110 (never raises)


def read_recordings(
    path: str | Path, *, format: str | None = None, rate_hz: float | None = None, center_hz: float | None = None
) -> list[Recording]:
    """`open_streams` for files on disk."""
    file = file_of(path)
    with reading(str(path)):
        if rate_hz is not None:
            check_rate(rate_hz)
        layouts = [complete(layout, format, rate_hz, center_hz) for layout in _layouts(file, format, rate_hz)]
        recordings = [Recording(layout, channel) for layout in layouts for channel in range(layout.n_channels)]
        if file != Path(path):
            names = [recording.info.name for recording in recordings]
            wanted = str(Path(path))
            recordings = [r for r in recordings if wanted in (r.info.name, r.layout.name)]
            if not recordings:
                raise InputError(f"there is no such part; the file holds {', '.join(names[:8])}")
        for recording in recordings:
            recording.check_bytes()
    return recordings


def _layouts(path: Path, format: str | None, rate_hz: float | None) -> list[Layout]:
    name, plain = str(path), plain_name(path.name)
    if path.is_dir():
        raise InputError("it is a folder; name one recording in it")
    if path.stat().st_size == 0:
        raise InputError("it is empty. Record or copy it again")
    if plain.suffix in _AUDIO_SUFFIXES or (plain.suffix == ".wav" and plain.name.startswith("audio_")):
        raise InputError("it is demodulated audio, not IQ. Record the baseband instead")
    if plain.suffix in _REAL_SUFFIXES and format is None:
        raise InputError(f"{plain.suffix} means real-valued samples, not IQ. If it is IQ after all, give --format")
    if sigmf.is_archive(path):
        return sigmf.archive_layouts(path, rate_hz, format)
    if meta_path := sigmf.meta_for(path):
        return [sigmf.pair_layout(name, meta_path, rate_hz, format)]
    if plain.suffix == sigmf.DATA and not (format and rate_hz):
        raise InputError(f"its {sigmf.META} file is missing: put it in the same folder, or give --format and --rate")
    if plain.suffix == ".coco":  # URH's tar.bz2 of one file
        members = list(archive_members(path).items())
        return [Layout(name, partial(open_member, path, member), size) for member, size in members[:1] or [("", 0)]]
    with open_data(path) as file:
        head, _ = _read(file, 1024)
    if is_wav(head):
        return [wav_layout(name, partial(open_data, path))]
    if plain.suffix == ".wav" and format is None:
        raise InputError("it has no WAV header. If it holds raw samples, give --format and --rate")
    refuse_other_files(head)
    return [Layout(name, partial(open_data, path), data_size(path))]


def complete(layout: Layout, format: str | None, rate_hz: float | None, center_hz: float | None) -> Layout:
    """Settle format, rate and centre: from the flags, or else the metadata, or else the name."""
    hints = read_name(layout.name)
    format = format or layout.format or hints.format
    rate_hz = rate_hz or layout.rate_hz or _only(hints.rates_hz, "rate", "--rate")
    if rate_hz is None and hints.old_rtl_433:
        rate_hz = RTL_433_RATE_HZ
        log.warning("%s: assuming rtl_433's default, 250 kS/s %s; --rate overrides that", layout.name, format)
    if format is None or rate_hz is None:
        missing = {"sample format": "--format (cu8, cs8, cs16, cf32, ...)"} if format is None else {}
        missing |= {"sample rate": "--rate (such as 2.4M)"} if rate_hz is None else {}
        raise InputError(f"nothing states its {' or '.join(missing)}: give {' and '.join(missing.values())}")
    check_rate(rate_hz)
    form = sample_format(format)

    segments = []
    for segment in layout.segments:
        stated = (center_hz, segment.center_hz)
        center = next((hz for hz in stated if hz is not None), None)
        center = _only(hints.centers_hz, "frequency", "--center") if center is None else center
        if not abs(center or 0) <= MAX_CENTER_HZ:
            raise InputError(f"its centre, {center:g} Hz, is not a radio frequency: give --center")
        segments.append(replace(segment, center_hz=center, n_bytes=_stored_bytes(segment, layout.size_bytes)))
    stride = form.sample_bytes * layout.n_channels
    segments = [segment for segment in segments if segment.n_bytes is None or segment.n_bytes >= stride]
    if not segments:
        raise InputError("it is empty: it holds no samples. Record it again")
    if segments[-1].first_sample / rate_hz > _LAST_TIME_S:
        raise InputError("its captures lie centuries apart; correct core:global_index in its metadata")
    times = (layout.start_time_s, hints.start_time_s)
    start_time_s = next((time_s for time_s in times if time_s is not None and 0 <= time_s < _LAST_TIME_S), None)
    return replace(layout, format=form.name, rate_hz=rate_hz, start_time_s=start_time_s, segments=tuple(segments))


def _stored_bytes(segment: Segment, size_bytes: int | None) -> int | None:
    if size_bytes is None:
        return segment.n_bytes
    left = size_bytes - segment.start_byte
    return left if segment.n_bytes is None else min(segment.n_bytes, left)


def _only(values: tuple[float, ...], what: str, flag: str) -> float | None:
    if len(values) > 1:
        raise InputError(
            f"its name has more than one {what} ({', '.join(format_hz(v, '') for v in values)}): give {flag}"
        )
    return values[0] if values else None


def check_rate(rate_hz: float) -> None:
    if rate_hz < MIN_RATE_HZ:
        raise InputError(
            f"at {format_rate(rate_hz)} it is audio, or IQ narrower than one channel: the lowest rate is "
            f"{format_rate(MIN_RATE_HZ)}. If that is not its rate, give --rate (such as 2.4M)"
        )
    if not rate_hz <= MAX_RATE_HZ:
        raise InputError(
            f"its rate, {format_rate(rate_hz)}, is over the limit of {format_rate(MAX_RATE_HZ)}: "
            "give the right --rate, or decimate it first"
        )


def find_recordings(paths: Iterable[str | Path]) -> list[Path]:
    """The files named, and the recordings in and below the folders named, with one entry for each SigMF pair."""
    found: dict[str, Path] = {}
    for path in map(Path, paths):
        for file in _in_folder(path) if os.path.isdir(path) else [path]:  # noqa: PTH112 (never raises)
            found.setdefault(os.path.realpath(sigmf.meta_for(file) or file), file)
    return list(found.values())


def _in_folder(folder: Path) -> list[Path]:
    files, others = [], []
    for file in sorted(folder.rglob("*")):
        if not file.is_dir() and not any(part.startswith(".") for part in file.relative_to(folder).parts):
            known = plain_name(file.name).suffix in _RECORDING_SUFFIXES or sigmf.is_archive(file)
            (files if known else others).append(file)
    if others:
        listed = ", ".join(file.name for file in others[:5]) + (", ..." if len(others) > 5 else "")
        log.warning("%s: left out %d file(s) not named as recordings: %s", folder, len(others), listed)
    if not files:
        raise InputError(f"{folder}: there are no recordings in this folder. A file with another suffix must be named")
    return files
