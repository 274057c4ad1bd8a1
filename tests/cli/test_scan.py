import json
import os
import pty
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import sensed
from sensed.detect.registry import model_path, thresholds_path
from sensed.lab.processes import SENSED
from sensed.lab.scenes import Packet, Scene
from sensed.sources.sigmf import SigmfWriter, read_annotations
from tests.helpers import CHANNEL, NAME, of_type, run, write_packets

LONG = os.environ.get("SENSED_LONG_TESTS") == "1"


def test_a_folder_is_summed_up_file_by_file_and_a_bad_file_stops_nothing(tmp_path, capfd):
    (busy,), (quiet,) = write_packets(tmp_path, "a"), write_packets(tmp_path, "c", starts_s=())
    (empty := tmp_path / f"b_{NAME}").touch()
    status, records, err = run(capfd, "scan", tmp_path, busy, tmp_path / f"absent_{NAME}")
    assert status == 2
    summaries = of_type(records, "summary")
    assert [(summary["file"], summary["events"]) for summary in summaries] == [(str(busy), 3), (str(quiet), 0)]
    assert summaries[0]["occupied_s"] == pytest.approx(0.3, abs=0.015)
    assert summaries[0]["observed_s"] == pytest.approx(3, abs=0.003)
    assert all("file" in record for record in records)
    assert [str(empty) in line or "absent" in line for line in err.splitlines()] == [True, True]


@pytest.mark.parametrize("command", [["scan"], ["su", "--replay"], ["run", "--replay"]])
@pytest.mark.parametrize(
    ("name", "content", "said"),
    [(NAME, None, "no such file"), (NAME, b"", "empty"), ("capture", bytes(range(256)), "--format")],
)
def test_a_bad_file_is_one_clear_message(tmp_path, capfd, command, name, content, said):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    status, records, err = run(capfd, *command, tmp_path / name)
    assert (status, records, err.count("\n")) == (2, [], 1)
    assert said in err.lower()


def test_a_damaged_model_is_one_clear_message(tmp_path, capfd):
    model, paths = model_path("bcam"), write_packets(tmp_path, "ab")
    for file in (model, model.with_suffix(".json"), thresholds_path(model)):
        shutil.copy(file, tmp_path)
    (tmp_path / model.name).write_bytes(model.read_bytes()[:-9])
    for command in (["scan", *paths], ["fusion", "--bind", "tcp://127.0.0.1:*", "--http", "127.0.0.1:0"]):
        status, _, err = run(capfd, *command, "--detector", tmp_path / model.name)
        assert (status, err.count("\n")) == (2, 1)
        assert "damaged" in err


def test_a_plan_is_watched_where_the_capture_holds_it_but_a_named_channel_must_fit(tmp_path, capfd):
    Scene(1.2, packets=[Packet(0.5, 0.1, 6, offset_hz=300e3)]).write(path := tmp_path / "a_868.2M_1200k.cu8")
    status, records, _ = run(capfd, "scan", path, "--plan", "EU868")
    assert (status, [event["channel_hz"] for event in of_type(records, "event")]) == (0, [868_500_000])
    assert records[-1]["channels_hz"] == list(range(867_700_000, 868_700_000, 200_000))
    status, _, err = run(capfd, "scan", path, "--channel", "868.5M", "--channel", "867.1M")
    assert (status, "867.1 MHz is outside" in err) == (2, True)


def test_leakage_is_printed_but_not_counted(tmp_path, capfd):
    Scene(1.5, packets=[Packet(1.1, 0.1, 45, offset_hz=-100e3)]).write(path := tmp_path / "a_868.2M_1200k.cu8")
    records = run(capfd, "scan", path, "--channel", "all")[1]
    leaked = [event for event in of_type(records, "event") if "leakage_from_hz" in event]
    assert (records[-1]["events"], records[-1]["leakage_events"]) == (1, len(leaked))
    assert leaked
    assert records[-1]["occupied_s"] == pytest.approx(0.1, abs=0.01)


def test_a_recording_that_retunes_and_has_gaps_is_followed(tmp_path, capfd):
    iq = np.concatenate(list(Scene(3, 250e3, [Packet(0.5, 0.1, 6), Packet(2, 0.1, 6)]).blocks()))
    iq.tofile(tmp_path / "a.sigmf-data")
    captures = [
        {
            "core:sample_start": 0,
            "core:frequency": CHANNEL,
            "core:global_index": 0,
            "core:datetime": "2026-01-01T00:00:00Z",
        },
        {"core:sample_start": 375_000, "core:frequency": 433e6, "core:global_index": 375_000 + 250_000 * 86_400},
    ]
    about = {"core:datatype": "cf32_le", "core:sample_rate": 250e3, "core:version": "1.2.0"}
    (path := tmp_path / "a.sigmf-meta").write_text(json.dumps({"global": about, "captures": captures}))
    events = of_type(run(capfd, "scan", path)[1], "event")
    assert [(event["channel_hz"], round(event["start_s"], 2)) for event in events] == [(CHANNEL, 0.5), (433e6, 86_402)]
    assert events[1]["time"].startswith("2026-01-02T00:00:0")
    assert [round(event.start_s) for event in sensed.scan(path, channel="433M")] == [86_402]


def test_a_dead_recording_is_unknown_and_not_vacant(tmp_path, capfd):
    (path := tmp_path / NAME).write_bytes(b"\x7f" * 500_000)
    status, records, _ = run(capfd, "scan", path)
    assert (status, [state["state"] for state in of_type(records, "state")]) == (0, ["unknown"])
    assert records[-1]["observed_s"] == 0


def test_annotations_and_a_plot_are_written(tmp_path, capfd):
    pytest.importorskip("matplotlib")
    with SigmfWriter(tmp_path / "a", format="cs16", rate_hz=250e3, center_hz=CHANNEL) as writer:
        writer.write(np.concatenate(list(Scene(1.2, 250e3, [Packet(0.5, 0.1, 6)]).blocks())))
    assert run(capfd, "scan", writer.meta_path, "--annotate", "--plot", tmp_path / "a.png")[0] == 0
    assert [round(note.sample_start / 250e3, 2) for note in read_annotations(writer.meta_path)] == [0.5]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_terminal_gets_readable_lines_and_progress(tmp_path):
    (path,) = write_packets(tmp_path, ["[red]a"])
    ours, theirs = pty.openpty()
    with subprocess.Popen([*SENSED, "scan", path], stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", 0) as terminal, suppress(OSError):
            while more := terminal.read(4096):
                shown += more
    assert shown.count(b"868.100 MHz") == 3
    assert all(text in shown for text in (b"[red]a_868.1M_250k.cu8: 3 events in 3.00 s", b"0%"))
    assert b'"type"' not in shown


def test_memory_does_not_grow_with_length(tmp_path):
    Scene(1, 2.4e6, [Packet(0.3, 0.1, 6)]).write(path := tmp_path / "second.cu8")

    def peak_mb(seconds):
        command = [*SENSED, "scan", "-", "--rate", "2.4M", "--format", "cu8"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
            process.stdin.writelines([path.read_bytes()] * seconds)
            return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000

    assert peak_mb(2100 if LONG else 40) < min(peak_mb(10) + 10, 300)  # 2100 s are 10 GB


def test_the_python_names(tmp_path):
    a, b = write_packets(tmp_path, "ab")
    assert [(round(event.start_s, 2), event.file) for event in sensed.scan(a)] == [(s, str(a)) for s in (0.4, 1.5, 2.4)]
    assert next(sensed.scan([a, b], fuse=True, id=["x", "y"], detector="eigen")).receivers == ("x", "y")
    frames, detector = np.concatenate(list(sensed.frames(str(a)))), sensed.load_detector("bcam")
    assert (frames.shape, frames.dtype) == ((2343, 1, 256), np.complex64)
    assert np.mean(np.abs(frames[:300]) ** 2) == pytest.approx(1, abs=0.03)
    assert np.mean(detector.score(frames) >= detector.threshold(pf=0.001, receivers=1)) == pytest.approx(0.1, abs=0.01)
    assert sensed.Client.check
    for options, said in [({"chanel": 1}, "'channel'"), ({"rate": "fast"}, "rate"), ({"channel": "1M"}, "outside")]:
        with pytest.raises(sensed.InputError, match=said):
            sensed.scan(a, **options)
