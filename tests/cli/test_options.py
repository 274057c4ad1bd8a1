import subprocess
import sys
from pathlib import Path

import pytest

from sensed import __version__
from sensed.cli import COMMANDS
from sensed.cli.main import main
from sensed.cli.options import read_settings
from sensed.errors import InputError
from sensed.receiver.routes import plan_routes

EU868 = list(range(867_100_000, 868_700_000, 200_000))


@pytest.fixture
def read(tmp_path):
    def read(line, toml=None, **environment):
        command, *arguments = line.split()
        if toml is not None:
            (tmp_path / "s.toml").write_bytes(toml if isinstance(toml, bytes) else toml.encode())
            arguments += ["--config", str(tmp_path / "s.toml")]
        return read_settings(command, arguments, environment)

    return read


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as ended:
        main([command, "--help"])
    assert ended.value.code == 0
    assert "--config" in capsys.readouterr().out


def test_help_version_and_the_checking_of_keys_load_nothing_heavy():
    code = "import sys, sensed.cli.options as o; o._every_name(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "torch", "onnxruntime", "zmq"} & set(loaded)
    assert (
        subprocess.check_output([sys.executable, "-m", "sensed", "--version"], text=True) == f"sensed {__version__}\n"
    )


def test_the_daemons_import_neither_the_lab_nor_pytorch():
    code = "import sys, sensed.fusion.centre, sensed.receiver.daemon, sensed.scanning; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "sensed.lab"} & set(loaded)


def test_flags_beat_variables_which_beat_a_commands_table_which_beats_the_top_level(read):
    toml = "gain = 1\nppm = 1\nid = 1\nrate = '1.2M'\npf = 0.1\n[su]\ngain = 2\nppm = 2\nid = 2\n[fusion]\nexpect = 3"
    settings = read("su --gain 4", toml, SENSED_GAIN="3", SENSED_PPM="-3")
    assert (settings.gain, settings.ppm, settings.id, settings.rate) == (4, -3, "2", 1.2e6)
    assert (both := read("run", toml)).gain == 2
    assert (both.expect, both.pf) == (3, 0.1)


def test_a_flag_also_overrides_the_files_alternative_to_it(read):
    settings = read("su --replay x --channel 433.92M", "device = 0\nplan = 'EU868'")
    assert (settings.device, settings.plan) == (None, None)


@pytest.mark.parametrize("spelling", ["868.1M", "868.1MHz", "868.1e6", "868100000"])
def test_frequencies_read_alike_everywhere(read, spelling):
    for settings in (
        read(f"su --channel {spelling}"),
        read("su", f"channel = '{spelling}'"),
        read("su", SENSED_CHANNEL=spelling),
    ):
        assert settings.channel == [868_100_000]


def test_lists_switches_and_negative_values(read):
    assert read("su", SENSED_CHANNEL="868.1M, all").channel == [868_100_000, "all"]
    assert read("su", "channel = [868.1e6, 868_300_000]").channel == [868_100_000, 868_300_000]
    assert read("scan a --channel -250k b --spur -1e3").channel == [-250_000]
    assert read("scan a --fuse b").files == [Path("a"), Path("b")]
    assert read("fusion", SENSED_FRAMES="true").frames
    assert not read("fusion --no-frames", "frames = true").frames


def test_a_file_from_notepad_is_read(read):
    assert read("fusion", b"\xef\xbb\xbffalse-events-per-hour = 2\r\n").false_events_per_hour == 2


@pytest.mark.parametrize(
    ("line", "toml", "environment", "said"),
    [
        ("su --chanel 1", None, {}, "Did you mean --channel?"),
        ("su", "chanel = 1", {}, "Did you mean 'channel'?"),
        ("su", "[fusion]\nexpcet = 1", {}, "Did you mean 'expect'?"),
        ("su", "[fuison]\nexpect = 1", {}, "Did you mean [fusion]?"),
        ("su", "[su]\nexpect = 1", {}, "belongs under [fusion]"),
        ("su", None, {"SENSED_GIAN": "1"}, "Did you mean SENSED_GAIN?"),
        ("su", "center = 868.1M", {}, "line 1"),
        ("su", "gain = 1".encode("utf-16"), {}, "Save it as UTF-8"),
        ("su", "gain = true", {}, "gain in"),
        ("su", "center = [1]", {}, "center in"),
        ("su", "wire_bits = [8]", {}, "wire_bits in"),
        ("su", None, {"SENSED_CHANNEL": "868,1M"}, "decimal point"),
        ("su --channel 868,1M", None, {}, "--channel"),
        ("su --gain nan", None, {}, "--gain"),
        ("su --loop", None, {}, "need --replay"),
        ("su --connect 127.0.0.1:5555", None, {}, "tcp://HOST:PORT"),
        ("fusion --pf 2", None, {}, "--pf"),
        ("fusion --http 9555", None, {}, "HOST:PORT"),
        ("scan", None, {}, "FILES is required"),
    ],
)
def test_a_mistake_gets_one_line_with_the_remedy(read, line, toml, environment, said):
    with pytest.raises(InputError) as raised:
        read(line, toml, **environment)
    assert said in str(raised.value)
    assert "\n" not in str(raised.value)


def test_a_refused_secret_is_not_repeated(read):
    with pytest.raises(InputError) as raised:
        read("fusion", "http_token = ['hunter2']")
    assert "hunter2" not in str(raised.value)


def test_the_sample_settings_are_valid(read):
    for path in (paths := list(Path(__file__).parents[2].glob("systemd/*.toml"))):
        read("fusion" if "fusion" in path.name else "su", path.read_text().replace("\n#:", "\n"))
    assert len(paths) == 2


def test_channels_are_shared_between_centres():
    def carried(*connect):
        return [[EU868.index(hz) for hz in route.carried(EU868)] for route in plan_routes(connect, EU868)]

    assert carried("a", "b") == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert carried("a=867.1M", "b", "a=868.2M..869M") == [[0, 6, 7], [1, 2, 3, 4, 5]]
    for connect in (["a=867.1M"], ["a", "b=433M"]):
        with pytest.raises(InputError):
            carried(*connect)
