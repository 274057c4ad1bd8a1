"""SigMF recordings: pairs and archives to read, and a pair to write as the samples come.

The `sigmf` package refuses `cu8_le` and cut files, loads compressed archives whole, and mixes up an archive's
recordings, so the metadata is read here as the plain JSON that it is.
"""

import json
import math
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path, PurePosixPath
from types import TracebackType
from typing import Any, Self
from uuid import uuid4

from sensed.errors import InputError
from sensed.sources.formats import FORMATS, encode, sample_format
from sensed.sources.layout import (
    COMPRESSED_SUFFIXES,
    Layout,
    Opener,
    Segment,
    archive_members,
    data_size,
    open_data,
    open_member,
    reading,
)
from sensed.sources.names import plain_name
from sensed.stream import Samples

META, DATA = ".sigmf-meta", ".sigmf-data"
VERSION = "1.2.5"
MAX_META_BYTES = 64 * 2**20
MAX_CHANNELS = 64
MAX_INDEX = 2**62
_ARCHIVE_ENDINGS = (".sigmf", ".sigmf.zip", ".sigmf.tar")

Meta = dict[str, Any]


@dataclass(frozen=True)
class Annotation:
    """In the file's own sample numbers, with band edges at radio frequency."""

    sample_start: int
    sample_count: int | None = None
    label: str | None = None
    freq_lower_edge: float | None = None
    freq_upper_edge: float | None = None
    comment: str | None = None
    generator: str | None = None

    def as_json(self) -> Meta:
        return {f"core:{key}": value for key, value in vars(self).items() if value is not None}


def is_archive(path: Path) -> bool:
    return plain_name(path.name).name.endswith(_ARCHIVE_ENDINGS)


def sibling(path: Path, suffix: str) -> Path | None:
    """The other file of a pair, whatever the case of its suffix and whether or not it is compressed."""
    stem = (path.with_suffix("") if path.suffix.lower() in COMPRESSED_SUFFIXES else path).stem
    endings = [case(suffix + packed) for packed in ("", *COMPRESSED_SUFFIXES) for case in (str.lower, str.upper)]
    return next((other for ending in endings if (other := path.with_name(stem + ending)).is_file()), None)


def meta_for(path: Path) -> Path | None:
    """The metadata that describes a file: itself, the other half of its pair, or one that names it as its dataset."""
    suffix = plain_name(path.name).suffix
    if suffix == META:
        return path
    with suppress(OSError, ValueError):  # then it is no pair, and opening it will say what is wrong
        if suffix == DATA:
            return sibling(path, META)
        return next((meta_path for meta_path in sidecar_paths(path) if described_by(meta_path) == path), None)
    return None


def described_by(path: Path) -> Path | None:
    """The file of samples that `path` describes, if it is sound metadata."""
    with suppress(InputError), reading(str(path)):
        if plain_name(path.name).suffix == META:
            return dataset_path(path, read_meta(partial(open_data, path)))
    return None


def sidecar_paths(path: Path) -> tuple[Path, Path]:
    """Where the metadata of a raw or WAV file goes. The second is for when another file has the same stem."""
    return path.with_suffix(META), path.with_name(path.name + META)


def read_meta(opener: Opener) -> Meta:
    with opener() as file:
        text = file.read(MAX_META_BYTES + 1)
    if len(text) > MAX_META_BYTES:
        raise InputError(f"its SigMF metadata is over the limit of {MAX_META_BYTES >> 20} MiB; split the recording")
    try:
        meta = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"its SigMF metadata is not JSON in UTF-8 ({error}); correct the {META} file") from None
    if not isinstance(meta, dict) or not isinstance(meta.get("global"), dict):
        raise InputError(f'its SigMF metadata has no "global" object; correct the {META} file')
    for section in ("captures", "annotations"):
        entries = meta[section] = meta.get(section) or []
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise InputError(f'"{section}" in its SigMF metadata is not a list of objects; correct the {META} file')
    return meta


def sort_annotations(meta: Meta) -> None:
    """The specification requires it."""
    meta["annotations"].sort(key=lambda entry: _index(entry, "sample_start") or 0)


def write_meta(path: Path, meta: Meta) -> None:
    """Replace the file in one step, so that a crash leaves the old metadata or the new."""
    path = path.resolve()
    partial_path = path.with_name(f".sensed-{uuid4().hex}")
    try:
        partial_path.write_text(json.dumps(meta, indent=2) + "\n", "utf-8")
        if path.exists():
            shutil.copymode(path, partial_path)
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def read_annotations(path: str | Path) -> list[Annotation]:
    """The annotations of the pair that `path` belongs to."""
    with reading(str(path)):
        meta_path = sibling(Path(path), META)
        if meta_path is None:
            raise InputError(f"there is no {META} file beside it")
        return [
            Annotation(
                _index(entry, "sample_start") or 0,
                _index(entry, "sample_count"),
                _text(entry, "label"),
                _number(entry, "freq_lower_edge"),
                _number(entry, "freq_upper_edge"),
                _text(entry, "comment"),
                _text(entry, "generator"),
            )
            for entry in read_meta(partial(open_data, meta_path))["annotations"]
        ]


def dataset_path(meta_path: Path, meta: Meta) -> Path | None:
    dataset = _text(meta["global"], "dataset")
    if dataset is None:
        return sibling(meta_path, DATA)
    if PurePosixPath(dataset).name != dataset or "\0" in dataset or dataset in ("", ".."):
        raise InputError(f"core:dataset is {dataset!r}; SigMF allows only the name of a file in the same folder")
    named = meta_path.with_name(dataset)
    return named if named.is_file() else sibling(meta_path, DATA)


def pair_layout(name: str, meta_path: Path, rate_hz: float | None, format: str | None) -> Layout:
    meta = read_meta(partial(open_data, meta_path))
    data_path = dataset_path(meta_path, meta)
    if data_path is None:
        missing = meta["global"].get("core:dataset") or meta_path.with_suffix(DATA).name
        raise InputError(f"its samples are missing: put {missing} in the same folder")
    return _layout(name, meta, partial(open_data, data_path), data_size(data_path), rate_hz, format)


def archive_layouts(path: Path, rate_hz: float | None, format: str | None) -> list[Layout]:
    sizes = archive_members(path)
    # macOS adds a ._ companion for each file that it archives.
    metas = sorted(name for name in sizes if name.lower().endswith(META) and not Path(name).name.startswith("._"))
    if not metas:
        raise InputError(f"the archive holds no {META} file, so it is not a SigMF archive")
    layouts = []
    for member in metas:
        meta = read_meta(partial(open_member, path, member))
        stem, folder = member[: -len(META)], member[: member.rfind("/") + 1]
        candidates = (folder + (_text(meta["global"], "dataset") or ""), stem + DATA, stem + DATA.upper())
        data = next((candidate for candidate in candidates if candidate in sizes), None)
        if data is None:
            raise InputError(f"the archive lacks {stem + DATA}; copy or pack it again")
        name = str(path) if len(metas) == 1 else f"{path}#{stem}"
        layouts.append(_layout(name, meta, partial(open_member, path, data), sizes[data], rate_hz, format))
    return layouts


def _layout(
    name: str, meta: Meta, opener: Opener, size_bytes: int | None, rate_hz: float | None, format: str | None
) -> Layout:
    header = meta["global"]
    format = format or _format(header)
    rate_hz = rate_hz or _number(header, "sample_rate")
    n_channels = _index(header, "num_channels") or 1
    if n_channels > MAX_CHANNELS:
        raise InputError(f"core:num_channels is {n_channels}, over the limit of {MAX_CHANNELS}")
    captures = sorted(meta["captures"], key=lambda capture: _index(capture, "sample_start") or 0) or [{}]
    if len({str(capture["sdrangel:sample_rate"]) for capture in captures if "sdrangel:sample_rate" in capture}) > 1:
        raise InputError("its captures have different sample rates (sdrangel:sample_rate): record each on its own")
    trailing_bytes = _index(header, "trailing_bytes") or 0
    if trailing_bytes and size_bytes is None:
        raise InputError("a compressed dataset cannot have core:trailing_bytes; decompress it first")
    starts = [_index(capture, "sample_start") or 0 for capture in captures]
    # Indices count from core:offset by the specification, though many writers count from 0 regardless.
    origin = offset if (offset := _index(header, "offset") or 0) <= starts[0] else 0
    stride = sample_format(format).sample_bytes * n_channels

    segments: list[Segment] = []
    header_bytes = lost = 0
    center_hz = start_time_s = index_lead = None
    for number, (capture, start) in enumerate(zip(captures, starts, strict=True)):
        header_bytes += _index(capture, "header_bytes") or 0
        center_hz = stated if (stated := _number(capture, "frequency")) is not None else center_hz
        global_index, time_s = _index(capture, "global_index"), _time_s(capture)
        if number == 0:
            index_lead = 0 if global_index is None else global_index - start
        elif global_index is not None and index_lead is not None:
            lost = max(lost, global_index - start - index_lead)
        elif time_s is not None and start_time_s is not None and rate_hz:
            late_s = time_s - start_time_s - (start - origin + lost) / rate_hz
            # A stamp from the host's clock is good to some milliseconds, or to a second if that is all it shows.
            if late_s > (0.01 if time_s % 1 or start_time_s % 1 else 1.0):
                lost += round(min(late_s * rate_hz, MAX_INDEX))
        if start_time_s is None and time_s is not None and rate_hz:
            start_time_s = time_s - (start - origin + lost) / rate_hz
        stored = start if number else origin  # samples before the first capture go with it
        n_bytes = (starts[number + 1] - stored) * stride if number + 1 < len(starts) else None
        position = stored - origin
        segments.append(Segment(header_bytes + position * stride, n_bytes, position + lost, stored, center_hz))
    size_bytes = None if size_bytes is None else max(size_bytes - trailing_bytes, 0)
    return Layout(name, opener, size_bytes, format, rate_hz, start_time_s, tuple(segments), n_channels)


def _format(header: Meta) -> str:
    datatype = (_text(header, "datatype") or "").strip().lower()
    if datatype in FORMATS:
        return FORMATS[datatype].name
    if datatype.startswith("r") and f"c{datatype[1:]}" in FORMATS:
        raise InputError(f"it holds real-valued samples ({datatype}), not IQ. Record complex baseband instead")
    raise InputError(f"core:datatype is {datatype or None!r}, which is not a SigMF type: correct it, or give --format")


def _number(entry: Meta, key: str) -> float | None:
    value = entry.get(f"core:{key}")
    if value is None:
        return None
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) <= MAX_INDEX:
        raise InputError(f"core:{key} is {value!r:.60}, where SigMF needs a number; correct the {META} file")
    return number


def _index(entry: Meta, key: str) -> int | None:
    number = _number(entry, key)
    if number is None:
        return None
    if number < 0 or number % 1:
        raise InputError(f"core:{key} is {number:g}, where SigMF needs a count; correct the {META} file")
    return value if isinstance(value := entry[f"core:{key}"], int) else int(number)


def _text(entry: Meta, key: str) -> str | None:
    value = entry.get(f"core:{key}")
    return None if value is None else str(value)


def _time_s(capture: Meta) -> float | None:
    text = _text(capture, "datetime")
    if not text:
        return None
    try:
        stamp = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise InputError(
            f"core:datetime is {text!r:.60}; write it like 2026-03-01T12:00:00Z in the {META} file, or remove it"
        ) from None
    return stamp.replace(tzinfo=stamp.tzinfo or UTC).timestamp()


def new_meta(format: str, rate_hz: float, fields: Mapping[str, Any] | None = None) -> Meta:
    header = {"core:datatype": sample_format(format).datatype, "core:sample_rate": rate_hz, "core:version": VERSION}
    return {"global": {**header, **(fields or {})}, "captures": [], "annotations": []}


def new_capture(sample_start: int, center_hz: float | None, time_s: float | None) -> Meta:
    capture: Meta = {"core:sample_start": sample_start}
    if center_hz:
        capture["core:frequency"] = center_hz
    if time_s is not None:
        capture["core:datetime"] = datetime.fromtimestamp(time_s, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return capture


class SigmfWriter:
    """Write a pair as the samples come. The metadata is on disk from the start, so a killed recording still opens.

    `path` may have either suffix of the pair, or none. `fields` are further global keys, such as core:description.
    Several channels are written from arrays of [sample, channel]. Failures are OSErrors.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        format: str,
        rate_hz: float,
        center_hz: float | None,
        start_time_s: float | None = None,
        n_channels: int = 1,
        fields: Mapping[str, Any] | None = None,
        overwrite: bool = False,
    ) -> None:
        path = Path(path)
        stem = path.stem if path.suffix.lower() in (META, DATA, ".sigmf") else path.name
        self.meta_path, self.data_path = path.with_name(stem + META), path.with_name(stem + DATA)
        if not overwrite and (self.meta_path.exists() or self.data_path.exists()):
            raise InputError(f"{self.data_path} or its metadata already exists: choose another name, or remove it")
        self.n_samples = 0
        """Written so far, which is also the next sample's number in annotations."""
        self._format, self._next_sample = format, 0
        self._meta = new_meta(format, rate_hz, {"core:recorder": "sensed", **(fields or {})})
        if n_channels > 1:
            self._meta["global"]["core:num_channels"] = n_channels
        self._center_hz = center_hz
        self._meta["captures"].append(new_capture(0, center_hz, start_time_s) | {"core:global_index": 0})
        write_meta(self.meta_path, self._meta)
        self._data = self.data_path.open("wb")

    def write(
        self, iq: Samples, first_sample: int | None = None, time_s: float | None = None, center_hz: float | None = None
    ) -> None:
        """Append samples. A jump in `first_sample`, which counts from 0, or a new centre starts a new capture."""
        first_sample = self._next_sample if first_sample is None else first_sample
        if first_sample != self._next_sample or (center_hz and center_hz != self._center_hz):
            self._center_hz = center_hz or self._center_hz
            capture = new_capture(self.n_samples, self._center_hz, time_s) | {"core:global_index": first_sample}
            self._meta["captures"].append(capture)
            self._next_sample = first_sample
            write_meta(self.meta_path, self._meta)
        self._data.write(encode(iq, self._format))
        self.n_samples += len(iq)
        self._next_sample += len(iq)

    def annotate(self, annotations: Iterable[Annotation]) -> None:
        self._meta["annotations"].extend(annotation.as_json() for annotation in annotations)

    def close(self) -> None:
        self._data.close()
        sort_annotations(self._meta)
        write_meta(self.meta_path, self._meta)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()
