"""Fuzz the parsers of names, WAV headers, SigMF metadata and archives. It needs `pip install atheris`.

    python -m tests.sources.fuzz TARGET [libFuzzer's options, such as -max_total_time=60]

Whatever the input, a file must open and stream in order, or be refused with an InputError. Keep each find as a case
in test_properties.py.
"""

import logging
import math
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.sources import saved

CODES = saved.noise_codes(60)


def exercise(path):
    """Open a file, read it all, and annotate it where that is possible."""
    from sensed.errors import InputError
    from sensed.outputs.annotate import annotate
    from sensed.outputs.lines import iso_time
    from sensed.records import Event
    from sensed.sources.recording import find_recordings, open_streams

    with suppress(InputError):
        for source in open_streams(*find_recordings([path])):
            info, end = source.info, 0
            assert 200e3 <= info.rate_hz <= 100e6
            for block in source.blocks():
                assert block.first_sample >= end
                assert len(block.iq) > 0
                assert math.isfinite(block.center_hz)
                end = block.first_sample + len(block.iq)
            assert info.total_samples in (None, end)
            iso_time((info.start_time_s or 0) + end / info.rate_hz)
            annotate(source, [Event(round(info.center_hz), 0.0, end / info.rate_hz, 0.0, (), (), 0.0, 1e3)])


def try_name(folder, data):
    from sensed.errors import InputError
    from sensed.sources.plans import plan_channels
    from sensed.units import parse_hz

    text = data.decode(errors="surrogateescape")
    for parser in (parse_hz, plan_channels):
        with suppress(InputError):
            parser(text)
    path = folder / (text.replace("/", "").replace("\0", "").lstrip(".") or "x")
    with suppress(OSError):  # then the missing file is what is tried
        path.write_bytes(CODES.tobytes())
    exercise(path)


def try_wav(folder, data):
    exercise(saved.write(folder / "x.wav", data))


def try_sigmf(folder, data):
    saved.write(folder / "x.sigmf-data", CODES.tobytes())
    exercise(saved.write(folder / "x.sigmf-meta", data))


def try_packed(folder, data):
    for name in ("x.sigmf", "x.sigmf.zip", "x_250k.coco", "x_250k.cs8.gz"):
        exercise(saved.write(folder / name, data))


TARGETS = {"name": try_name, "wav": try_wav, "sigmf": try_sigmf, "packed": try_packed}


def attempt(target, data):
    with tempfile.TemporaryDirectory() as folder:
        TARGETS[target](Path(folder), data)


def seeds(target):
    """Sound inputs to start from."""
    found = []
    for save in saved.WAYS.values():
        with tempfile.TemporaryDirectory() as folder:
            path = save(Path(folder), CODES)
            kinds = {".wav": "wav", ".sigmf-meta": "sigmf"}
            kinds |= dict.fromkeys((".sigmf", ".gz", ".zip", ".xz", ".bz2", ".coco"), "packed")
            if target in ("name", kinds.get(path.suffix.lower())):
                found.append(path.name.encode() if target == "name" else path.read_bytes())
    if target == "sigmf":
        with tempfile.TemporaryDirectory() as folder:
            stamp = "2026-03-01T12:30:15.5Z"
            captures = [{"sample_start": 7 * n, "datetime": stamp, "header_bytes": 2} for n in (1, 2)]
            captures.append({"sample_start": 20, "global_index": 99, "frequency": 1e6})
            path = saved.sigmf_pair(
                Path(folder, "x"), b"", "ci8", captures, [{"sample_start": 1}], offset=7, num_channels=2
            )
            found.append(path.read_bytes())
    return found


def main():
    import atheris

    target = sys.argv.pop(1)
    with atheris.instrument_imports(include=["sensed"]):
        import sensed.outputs.annotate
        import sensed.sources.plans  # noqa: F401
    logging.disable()
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds(target)):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus, "-timeout=5"], lambda data: attempt(target, data))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
