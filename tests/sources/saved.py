"""One capture, saved as each tool would save it. The conversions are written here, apart from those under test."""

import bz2
import gzip
import json
import lzma
import struct
import tarfile
import zipfile

import numpy as np

RATE_HZ, CENTER_HZ = 1_024_000, 868_100_000


def noise_codes(n_samples=30_000, rms=8.0, seed=0):
    """[sample, I or Q] as signed 8-bit codes."""
    return np.random.default_rng(seed).normal(0, rms, (n_samples, 2)).round().clip(-128, 127).astype(np.int8)


def as_iq(codes):
    return (codes[:, 0] + 1j * codes[:, 1]) / 128


def as_bytes(codes, dtype):
    """The codes at the same share of full scale in another NumPy type."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return (codes / 128).astype(dtype).tobytes()
    return (
        ((codes.astype(np.int64) + (128 if dtype.kind == "u" else 0)) << 8 * dtype.itemsize - 8).astype(dtype).tobytes()
    )


def read_all(source):
    return np.concatenate([block.iq for block in source.blocks()])


def write(path, data):
    path.write_bytes(data)
    return path


def chunk(kind, body, size=None):
    return struct.pack("<4sI", kind, len(body) if size is None else size) + body + b"\0" * (len(body) % 2)


def auxi(center_hz=CENTER_HZ, hour=12):
    return chunk(b"auxi", struct.pack("<8H16xI128x", 2026, 3, 0, 1, hour, 30, 15, 250, center_hz))


def wav(codes, dtype="<i2", *, rate_hz=RATE_HZ, size=None, before=b"", after=b"", channels=2):
    data, dtype = as_bytes(codes, dtype), np.dtype(dtype)
    stride = channels * dtype.itemsize
    fmt = struct.pack(
        "<HHIIHH", 1 + 2 * (dtype.kind == "f"), channels, rate_hz, rate_hz * stride, stride, 8 * dtype.itemsize
    )
    body = b"WAVE" + chunk(b"fmt ", fmt) + before + chunk(b"data", data, size) + after
    return b"RIFF" + struct.pack("<I", 0 if size == 0 else len(body)) + body


def soundfile_wav(path, codes, subtype, container="WAV"):
    import soundfile

    values = codes / 128 if subtype in ("FLOAT", "DOUBLE") else codes.astype(np.int16) << 8
    soundfile.write(path, values, RATE_HZ, subtype, format=container)
    return path


def sigmf_pair(stem, data, datatype="ci8", captures=None, annotations=(), **fields):
    header = {"datatype": datatype, "sample_rate": RATE_HZ, "version": "1.2.5", **fields}
    captures = [{"sample_start": 0, "frequency": CENTER_HZ}] if captures is None else captures

    def core(entry):
        return {key if ":" in key else f"core:{key}": value for key, value in entry.items() if value is not None}

    meta = {"global": core(header), "captures": [*map(core, captures)], "annotations": [*map(core, annotations)]}
    write(stem.with_name(fields.get("dataset", stem.name + ".sigmf-data")), data)
    return write(stem.with_name(stem.name + ".sigmf-meta"), json.dumps(meta).encode())


def archive(path, *meta_paths, mode="w"):
    files = [file for meta in meta_paths for file in (meta.with_suffix(".sigmf-data"), meta)]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) if mode == "zip" else tarfile.open(path, mode) as packed:
        for file in files:
            (packed.write if mode == "zip" else packed.add)(file, f"{file.stem}/{file.name}")
    return path


def _coco(folder, codes):
    with tarfile.open(
        path := folder / "RTL-SDR-20260301_123015-868_1MHz-1_024MSps.coco", "w:bz2", compresslevel=1
    ) as tar:
        tar.add(write(folder / "signal.complex", as_bytes(codes, "<f4")), "signal.complex")
    return path


def _raw(name, dtype, change=bytes):
    return lambda folder, codes: write(folder / name, change(as_bytes(codes, dtype)))


def _wav(name, dtype, **how):
    return lambda folder, codes: write(folder / name, wav(codes, dtype, **how))


def _soundfile(subtype, container):
    return lambda folder, codes: soundfile_wav(folder / "x_868100000Hz.wav", codes, subtype, container)


def _pair(datatype, dtype, suffix=".sigmf-meta"):
    return lambda folder, codes: sigmf_pair(folder / "x", as_bytes(codes, dtype), datatype).with_suffix(suffix)


def _archive(name, mode):
    return lambda folder, codes: archive(folder / name, sigmf_pair(folder / "x", codes.tobytes()), mode=mode)


_XML = '<?xml version="1.0"?><SDR-XML-Root><Definition RadioCenterFreq="868100000"/></SDR-XML-Root>'
_URH = "RTL-SDR-20260301_123015-868_1MHz-1_024MSps"

WAYS = {
    "rtl_433 cu8": _raw("g001_868.1M_1024k.cu8", "u1"),
    "rtl_433 cs8": _raw("g001_868.1M_1024k.cs8", "i1"),
    "rtl_433 cs16": _raw("g001_868.1MHz_1.024Msps.cs16", "<i2"),
    "rtl_433 cf32": _raw("g001_1024ksps_868100kHz.cf32", "<f4"),
    "rtl_433 data": _raw("gfile001_868.1M_1024k.data", "u1"),
    "upper case": _raw("G001_868.1M_1024K.CU8", "u1"),
    "lower case": _raw("g001_868.1m_1024k.cu8", "u1"),
    "spaces": _raw("roof mast #2 868.1M 1024k (copy).cu8", "u1"),
    "cut mid-sample": _raw("g001_868.1M_1024k.cs16", "<i2", lambda data: data + b"\1\0\2"),
    "gzip": _raw("g001_868.1M_1024k.cu8.GZ", "u1", lambda data: gzip.compress(data, 1)),
    "xz": _raw("g001_868.1M_1024k.cu8.xz", "u1", lambda data: lzma.compress(data, preset=0)),
    "bzip2": _raw("g001_868.1M_1024k.cu8.bz2", "u1", lambda data: bz2.compress(data, 1)),
    "GNU Radio": _raw("lora_868.1M_1024k.cfile", "<f4"),
    "gqrx": _raw("gqrx_20260301_123015_868100000_1024000_fc.raw", "<f4"),
    "URH complex": _raw(f"{_URH}.complex", "<f4"),
    "URH complex16u": _raw(f"{_URH}.complex16u", "u1"),
    "URH complex16s": _raw(f"{_URH}-1_75MHz.complex16s", "i1"),
    "URH complex32u": _raw(f"{_URH}.complex32u", "<u2"),
    "URH complex32s": _raw(f"{_URH}.complex32s", "<i2"),
    "URH coco": _coco,
    "SDR#": _wav("SDRSharp_20260301_123015Z_868100000Hz_IQ.wav", "<i2"),
    "SDR# in kHz": _wav("SDRSharp_20260301_123015Z_868100kHz_IQ.WAV", "<f4"),
    "HackRF": _wav("HackRF_20260301_123015Z_868100kHz_IQ.wav", "u1"),
    "SDR++": _wav("baseband_868100000Hz_12-30-15_01-03-2026.wav", "<i4"),
    "SDR++ killed": _wav("baseband_868100000Hz_12-30-15_01-03-2026.wav", "<i2", size=0),
    "size too small": _wav("baseband_868100000Hz_12-30-15_01-03-2026.wav", "u1", size=5000),
    "size too large": _wav("baseband_868100000Hz_12-30-15_01-03-2026.wav", "<i2", size=0xFFFFFFFF),
    "HDSDR": _wav("HDSDR_20260301_123015Z_868000kHz_RF.wav", "<i2", before=auxi()),
    "SDRangel": _wav("rec0_2026-03-01T12_30_15_250.wav", "<i2", before=auxi(), after=chunk(b"LIST", b"INFOabc")),
    "auxi last": _wav("x.wav", "<i2", before=chunk(b"JUNK", b"odd"), after=auxi()),
    "auxi in XML": _wav("x.wav", "<i2", before=chunk(b"auxi", _XML.encode("utf-16-le"))),
    "gzipped WAV": lambda folder, codes: write(folder / "x.wav.gz", gzip.compress(wav(codes, before=auxi()), 1)),
    "libsndfile 8": _soundfile("PCM_U8", "WAV"),
    "libsndfile 24": _soundfile("PCM_24", "WAVEX"),
    "libsndfile double": _soundfile("DOUBLE", "WAV"),
    "RF64": _soundfile("PCM_16", "RF64"),
    "RF64 float": _soundfile("FLOAT", "RF64"),
    "SigMF cu8": _pair("cu8", "u1"),
    "SigMF cu8_le": _pair("cu8_le", "u1"),
    "SigMF by its data": _pair("ci8", "i1", ".sigmf-data"),
    **{
        f"SigMF c{kind}{bits}_{end}": _pair(f"c{kind}{bits}_{end}", f"{order}{kind}{bits // 8}")
        for kind, bits in (("i", 16), ("u", 16), ("i", 32), ("u", 32), ("f", 32), ("f", 64))
        for end, order in (("le", "<"), ("be", ">"))
    },
    "SigMF captures": lambda folder, codes: sigmf_pair(
        folder / "x", codes.tobytes(), captures=[{"sample_start": n, "frequency": CENTER_HZ} for n in (0, 999, 20_001)]
    ),
    "SigMF foreign file": lambda folder, codes: sigmf_pair(
        folder / "x",
        b"head!" + codes.tobytes() + b"tail",
        captures=[{"sample_start": 0, "frequency": CENTER_HZ, "header_bytes": 5}],
        dataset="other.dat",
        trailing_bytes=4,
    ),
    "SigMF archive": _archive("x.sigmf", "w"),
    "SigMF gz": _archive("x.sigmf.gz", "w:gz"),
    "SigMF zip": _archive("x.sigmf.zip", "zip"),
}
"""Each takes a folder and codes, and returns the path to open. All state the same rate and centre."""
