"""Where a recording keeps its samples, and what it says about them. Every kind of file is read into this one shape."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import IO, cast

from sensed.errors import InputError

Opener = Callable[[], AbstractContextManager[BufferedIOBase]]

_DECOMPRESSORS: dict[bytes, Callable[[Path], BufferedIOBase]] = {
    b"\x1f\x8b\x08": gzip.GzipFile,
    b"\xfd7zXZ\0": lzma.LZMAFile,
    **{b"BZh%d1AY&SY" % level: bz2.BZ2File for level in range(1, 10)},
}
COMPRESSED_SUFFIXES = (".gz", ".xz", ".bz2")


@dataclass(frozen=True)
class Segment:
    """Samples that follow each other without a gap, at one centre frequency."""

    start_byte: int = 0
    n_bytes: int | None = None
    """None runs to the end of the data."""
    first_sample: int = 0
    """In time, so counting the samples lost before it."""
    stored_sample: int = 0
    """The same sample as the file's metadata numbers it."""
    center_hz: float | None = None


@dataclass(frozen=True)
class Layout:
    name: str
    open: Opener
    size_bytes: int | None
    """None where only reading to the end would tell, as in a compressed file."""
    format: str | None = None
    rate_hz: float | None = None
    start_time_s: float | None = None
    segments: tuple[Segment, ...] = (Segment(),)
    n_channels: int = 1


def _decompressor(path: Path) -> Callable[[Path], BufferedIOBase] | None:
    with path.open("rb") as file:
        head = file.read(10)
    return next((opener for magic, opener in _DECOMPRESSORS.items() if head.startswith(magic)), None)


def open_data(path: Path) -> BufferedIOBase:
    """The file's bytes, decompressed if need be."""
    decompressor = _decompressor(path)
    return decompressor(path) if decompressor else path.open("rb")


def data_size(path: Path) -> int | None:
    return None if _decompressor(path) else path.stat().st_size


def archive_members(path: Path) -> dict[str, int]:
    """The size of each regular file in a tar or zip archive."""
    with _reading_index():
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                return {member.filename: member.file_size for member in zipped.infolist() if not member.is_dir()}
        with tarfile.open(path) as tar:
            return {member.name: member.size for member in tar if member.isfile()}


@contextmanager
def open_member(path: Path, name: str) -> Iterator[BufferedIOBase]:
    """Read in place: nothing is unpacked to disk, so a member's name is never used as a path."""
    with ExitStack() as stack:
        member: IO[bytes] | None
        with _reading_index():
            if path.suffix.lower() == ".zip":
                member = stack.enter_context(zipfile.ZipFile(path)).open(name)
            else:
                tar = stack.enter_context(tarfile.open(path))
                member = tar.extractfile(next(entry for entry in tar if entry.name == name and entry.isfile()))
        with cast(BufferedIOBase, member) as file:
            yield file


@contextmanager
def _reading_index() -> Iterator[None]:
    """Python's archive readers let all sorts of errors out of a damaged index."""
    try:
        yield
    except (ValueError, LookupError, RuntimeError, OverflowError, MemoryError) as error:
        raise OSError(f"in the archive's index: {error}") from None


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn whatever goes wrong with a file into one message that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except FileNotFoundError:
        raise InputError(f"{name}: there is no such file; check the path") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile) as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{name}: cannot be read: {error.strerror}") from None
        reason = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"{name}: it is damaged or incomplete ({reason}); copy or record it again") from None
