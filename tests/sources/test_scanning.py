"""From a saved file to events, annotations and a picture."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sigmf
from matplotlib.image import imread

import sensed
from sensed.cli.main import main
from sensed.errors import InputError
from sensed.lab.scenes import Packet, Scene
from sensed.outputs import annotate, plot
from sensed.records import Event
from sensed.sources.formats import encode
from sensed.sources.recording import open_recording, open_streams
from sensed.sources.sigmf import read_annotations
from tests.sources.saved import CENTER_HZ, RATE_HZ, WAYS, noise_codes, sigmf_pair, write

PACKETS = (Packet(0.15, 0.046, 12, "lora7"), Packet(0.35, 0.03, 3, "fsk", 40e3))


@pytest.fixture(scope="module")
def codes():
    iq = np.concatenate(list(Scene(0.5, RATE_HZ, PACKETS, seed=4).blocks()))
    return np.frombuffer(encode(iq, "cs8"), np.int8).reshape(-1, 2)


@pytest.fixture(scope="module")
def detector():
    return sensed.load_detector()


@pytest.fixture(scope="module")
def reference(codes, detector, tmp_path_factory):
    events = list(sensed.scan(WAYS["rtl_433 cs8"](tmp_path_factory.mktemp("reference"), codes), detector))
    assert [event.start_s for event in events] == pytest.approx([packet.start_s for packet in PACKETS], abs=0.01)
    return events


def event(start_s, duration_s=0.002, **more):
    return Event(CENTER_HZ, start_s, duration_s, 10.0, ("a",), (), 100e3, 200e3, **more)


@pytest.mark.parametrize("way", WAYS)
def test_one_capture_saved_each_way_gives_the_same_events(way, codes, detector, reference, tmp_path):
    events = list(sensed.scan(WAYS[way](tmp_path, codes), detector))
    assert [(e.channel_hz, e.start_s, e.duration_s) for e in events] == [
        (e.channel_hz, e.start_s, e.duration_s) for e in reference
    ]
    assert [e.snr_db for e in events] == pytest.approx([e.snr_db for e in reference], abs=0.11)


def test_standard_input_gives_the_same_events(codes, reference):
    command = [sys.executable, "-m", "sensed", "scan", "-", "--format", "cs8", "--rate", "1024k"]
    records = map(json.loads, subprocess.check_output(command, input=codes.tobytes()).splitlines())
    starts_s = [record["start_s"] for record in records if record["type"] == "event"]
    assert starts_s == pytest.approx([e.start_s for e in reference], abs=1e-6)


@pytest.mark.parametrize("way", ["SigMF cu8_le", "SigMF foreign file", "spaces", "cut mid-sample", "SDRangel", "gqrx"])
def test_annotations_are_valid_right_and_not_doubled(way, codes, reference, tmp_path, capsys):
    path = WAYS[way](tmp_path, codes)
    samples = {file: file.read_bytes() for file in tmp_path.iterdir() if file.suffix != ".sigmf-meta"}
    for _ in range(2):
        assert main(["scan", str(tmp_path), "--annotate"]) == 0
        assert capsys.readouterr().out.count('"type": "event"') == len(PACKETS)
    (meta_path,) = tmp_path.glob("*.sigmf-meta")
    validator = shutil.which("sigmf_validate", path=Path(sys.executable).parent)
    subprocess.run([validator, meta_path], check=True)
    assert {file: file.read_bytes() for file in samples} == samples
    oracle = sigmf.fromfile(meta_path)
    np.testing.assert_allclose(oracle.read_samples(0, 99), next(open_recording(path).blocks()).iq[:99], atol=0.006)
    for found, packet in zip(read_annotations(meta_path), PACKETS, strict=True):
        assert found.sample_start / RATE_HZ == pytest.approx(packet.start_s, abs=0.01)
        assert found.sample_count / RATE_HZ == pytest.approx(packet.duration_s, abs=0.015)
        assert found.freq_lower_edge < CENTER_HZ + packet.offset_hz < found.freq_upper_edge


def test_annotating_keeps_what_was_there_and_counts_samples_as_the_file_does(tmp_path):
    theirs = {"sample_start": 25_000, "label": "Müller's", "acme:score": [1, 2]}
    captures = [{"sample_start": 0}, {"sample_start": 10_000, "global_index": 10_000 + RATE_HZ}]
    path = sigmf_pair(tmp_path / "x", noise_codes().tobytes(), captures=captures, annotations=[theirs], author="me")
    path.chmod(0o640)
    before = json.loads(path.read_text())
    annotate.annotate(open_recording(path), [event(1.0125), event(0.001, leakage_from_hz=867_900_000)])
    after = json.loads(path.read_text())
    assert after == before | {"annotations": after["annotations"][:2] + before["annotations"]}
    found = [(a.sample_start, a.sample_count, a.label) for a in read_annotations(path)[:2]]
    assert found == [(1024, 2048, "leakage"), (12_800, 2048, "transmission")]
    assert path.stat().st_mode & 0o777 == 0o640


def test_files_of_one_stem_and_channels_of_one_file_keep_their_own_annotations(tmp_path):
    paths = [WAYS[way](tmp_path, noise_codes()) for way in ("rtl_433 cu8", "rtl_433 cs8")]
    assert len({annotate.annotate(open_recording(path), [event(0)]) for path in paths * 2}) == 2
    assert [open_recording(path).info.format for path in paths] == ["cu8", "cs8"]
    both = sigmf_pair(tmp_path / "x", noise_codes().tobytes(), num_channels=2)
    for stream in open_streams(both):
        annotate.annotate(stream, [event(0)])
    assert [a.generator for a in read_annotations(both)] == ["sensed scan, stream 0", "sensed scan, stream 1"]


@pytest.mark.parametrize("way", ["gzip", "SigMF archive", "URH coco"])
def test_what_sigmf_cannot_describe_is_refused_before_the_scan(way, tmp_path):
    with pytest.raises(InputError, match="unpack it"):
        annotate.check(open_recording(WAYS[way](tmp_path, noise_codes())))


def test_the_spectrogram_has_a_burst_in_its_place_and_a_gap_blank(tmp_path):
    iq = (noise_codes(600_000) @ [1, 1j] / 128).astype(np.complex64)
    iq[500_000:510_000] += 0.5 * np.exp(2j * np.pi * -0.25 * np.arange(10_000))
    captures = [{"sample_start": 0}, {"sample_start": 300_000, "global_index": 300_000 + 100 * RATE_HZ}]
    power, column_s = plot.spectrogram(open_recording(sigmf_pair(tmp_path / "x", iq.tobytes(), "cf32_le", captures)))
    assert len(power) <= plot.MAX_COLUMNS
    column, row = np.unravel_index(np.nanargmax(power), power.shape)
    assert column * column_s == pytest.approx(100 + 505_000 / RATE_HZ, abs=1.5 * column_s)
    assert row == plot.N_BINS // 4
    assert power[column].sum() == pytest.approx(0.25, rel=0.2)
    assert np.isnan(power[round(1 / column_s) : round(100 / column_s)]).all()


def test_the_picture_shows_the_events(codes, tmp_path):
    def box_pixels(path):
        return np.count_nonzero((np.abs(imread(path)[..., :3] - [1, 0.3, 0.3]) < 0.1).all(axis=2))

    path = write(tmp_path / "$x^$ 記録_868.1M_1024k.cs8", codes.tobytes())
    assert main(["scan", str(path), "--plot", str(tmp_path / "events.png")]) == 0
    plot.plot(open_recording(path), [], tmp_path / "none.png")
    assert box_pixels(tmp_path / "none.png") == 0 < 300 < box_pixels(tmp_path / "events.png")


@pytest.mark.parametrize("value", [0, np.nan])
@pytest.mark.parametrize("n_samples", [1, 9000])
def test_dead_and_tiny_recordings_can_be_drawn(value, n_samples, tmp_path):
    path = write(tmp_path / "x_250k.cf32", np.full(n_samples, value, np.complex64).tobytes())
    plot.plot(open_recording(path), [], tmp_path / "x.png")
    assert imread(tmp_path / "x.png").shape[:2] == (825, 1800)
