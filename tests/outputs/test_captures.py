import shutil
import tracemalloc
from collections import namedtuple

import numpy as np
import pytest
import sigmf
from pytest import approx

from sensed.errors import InputError
from sensed.outputs.captures import output
from sensed.outputs.settings import OutputOptions
from sensed.stream import FRAME_S
from tests.outputs.feeding import HZ, T0_S, event, noise, run, status, update


@pytest.fixture
def captures(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "EVERY_S", 0)
    return lambda **options: output.Captures(tmp_path, OutputOptions(**options))


def play(captures, events, length_s, *, receivers=("a",), samples=None, step_frames=40, without=()):
    """Feed runs, with each event first noticed 30 ms in, and reported 10 ms after its end."""
    waiting = list(events)
    for step, frame in enumerate(range(0, round(length_s / FRAME_S), step_frames)):
        start_s, now_s = T0_S + frame * FRAME_S, T0_S + (frame + step_frames) * FRAME_S
        if samples is None:
            frames = np.ones((step_frames, len(receivers), 256), np.complex64)
        else:
            frames = samples[frame : frame + step_frames]
        kept = [index for index, name in enumerate(receivers) if (name, step) not in without]
        piece = run(start_s, len(frames) * FRAME_S, receivers=tuple(receivers[i] for i in kept), frames=frames[:, kept])
        ended = [one for one in waiting if one.start_s + one.duration_s + 0.01 < now_s]
        waiting = waiting[len(ended) :]
        ongoing = None
        if waiting and (first := waiting[0]).start_s + 0.03 < now_s:
            ongoing = event(
                first.start_s, now_s - first.start_s, heard=receivers, leakage_from_hz=first.leakage_from_hz
            )
        captures.handle(update(status(now_s, open_event=ongoing), records=ended, runs=[piece]))


def recordings(folder):
    found = [sigmf.fromfile(path) for path in sorted(folder.glob("*.sigmf-meta"))]
    for recording in found:
        recording.validate()
    return found


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


@pytest.mark.parametrize("step_frames", [8, 100, 2000])
def test_each_event_is_saved_from_each_receiver_with_its_lead_in(captures, tmp_path, step_frames):
    receivers, samples = ("../a b", "b"), noise(np.random.default_rng(1), 2000, 2, 256)
    events = [event(T0_S + 1000 * FRAME_S, 0.128, heard=receivers), event(T0_S + 1150 * FRAME_S, 0.0128, heard="b")]
    events.append(event(T0_S + 2, 0.2, leakage_from_hz=HZ + 200_000))
    saver = captures(capture_lead=0.256)
    play(saver, events, 2.56, receivers=receivers, samples=samples, step_frames=step_frames)
    saver.close()

    found = recordings(tmp_path)
    assert [recording.get_global_field("core:hw") for recording in found] == [*receivers] * 2
    for recording, first, length, index in zip(
        found, (800, 800, 950, 950), (100, 100, 10, 10), (0, 1) * 2, strict=True
    ):
        iq = recording.read_samples()
        assert len(iq) / 200e3 == approx(0.256 + length * FRAME_S + 0.1, abs=2 * FRAME_S)
        np.testing.assert_allclose(iq, 0.01 * samples[first:, index].ravel()[: len(iq)], rtol=1e-5)
        (mark,) = recording.get_annotations()
        assert (mark["core:sample_start"], mark["core:sample_count"]) == (200 * 256, length * 256)
        assert recording.get_captures()[0]["core:frequency"] == HZ
    assert saver.lost == 0


def test_a_receivers_absence_is_a_gap_in_its_recording(captures, tmp_path):
    saver = captures(capture_lead=0.256)
    play(saver, [event(T0_S + 0.512, 0.256)], 1, receivers=("a", "b"), without={("b", 7)})
    whole, holed = recordings(tmp_path)
    assert len(whole.get_captures()) == 1
    assert [(one["core:sample_start"], one["core:global_index"]) for one in holed.get_captures()] == [
        (0, 0),
        (80 * 256, 120 * 256),
    ]
    assert holed.get_annotations()[0]["core:sample_start"] == 160 * 256


def test_an_endless_transmission_keeps_its_start_in_bounded_memory_and_disk(captures, tmp_path):
    saver = captures(capture_quota_mb=8)
    tracemalloc.start()
    play(saver, [event(T0_S + 1, 1e6)], 120)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    saver.close()
    (recording,) = recordings(tmp_path)
    assert "cut" in recording.get_annotations()[0]["core:comment"]
    assert 2e6 < size_of(tmp_path) < 8e6
    assert peak_bytes < 10e6  # the two minutes are 192 MB


def test_the_oldest_captures_go_across_restarts_and_other_files_stay(captures, tmp_path):
    (tmp_path / "mine.sigmf-data").write_bytes(b"mine")
    for _ in range(2):
        saver = captures(capture_quota_mb=4)
        play(saver, [event(T0_S + second) for second in range(1, 6)], 6)
        saver.close()
        assert 3e6 < size_of(tmp_path) <= 4e6
    assert [path.name[13:15] for path in sorted(tmp_path.glob("*.sigmf-meta"))] == ["03", "04", "05"]
    assert (tmp_path / "mine.sigmf-data").read_bytes() == b"mine"


def test_a_nearly_full_disk_is_left_to_the_history(captures, tmp_path, monkeypatch, caplog):
    saver = captures()
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "total free")(8e9, 100.5e6))
        play(saver, [event(T0_S + 1, 0.5), event(T0_S + 2)], 3)
    assert (saver.lost, size_of(tmp_path)) == (2, 0)
    assert caplog.text.count("nearly full") == 1
    play(saver, [event(T0_S + 1)], 2)
    assert len(recordings(tmp_path)) == 1


def test_a_capture_in_progress_is_finished_at_exit(captures, tmp_path):
    saver = captures()
    play(saver, [event(T0_S + 1, 100)], 2)
    saver.close()
    (recording,) = recordings(tmp_path)
    assert recording.get_annotations()[0]["core:sample_count"] / 200e3 == approx(1, abs=0.06)


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Choose another --capture"):
        output.Captures(tmp_path / "file", OutputOptions())
