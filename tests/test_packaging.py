"""What is shipped beside the code: the wheel, the units and the image."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from sensed.cli.options import read_settings
from tests.helpers import of_type, write_packets

ROOT = Path(__file__).parents[1]
UNITS = sorted(ROOT.glob("systemd/*.service"))


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_scans_outside_the_checkout_without_pytorch(tmp_path, route):
    pytest.importorskip("hatchling")
    source, home = tmp_path / "source", tmp_path / "venv"
    for name in ("sensed", "models", "calibration"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if route == "git":
        git = "git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "test", "--no-gpg-sign"]):
            subprocess.run([*git, *arguments], check=True)
        wanted = f"git+file://{source}"
    else:
        subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=source, check=True)
        (wanted,) = source.glob("dist/*.whl")

    # The dependencies are borrowed from this environment, all but the lab's, so that the test needs no network.
    # .ci/run installs the wheel with its real dependencies as well.
    venv.create(home)
    (site,) = home.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not (entry.name.startswith(("torch", "sensed")) or entry.suffix == ".pth"):
            (site / entry.name).symlink_to(entry)
    pip = home / "bin/python", "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-build-isolation"
    subprocess.run([*pip, wanted], check=True)
    shutil.rmtree(source)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    out = subprocess.check_output([home / "bin/sensed", "scan", *write_packets(tmp_path)], cwd=tmp_path, env=env)
    assert len(of_type(map(json.loads, out.splitlines()), "event")) == 3
    assert list(site.glob("sensed/outputs/web/**/*.html"))


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_a_unit_is_valid_and_hardened(tmp_path, unit):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze (Debian package systemd) is not installed")
    text = unit.read_text()
    copy = tmp_path / unit.name.replace("@.", "@roof.")
    copy.write_text(text.replace("/opt/sensed/bin/sensed", sys.executable))  # `verify` wants the program to exist
    subprocess.run(["systemd-analyze", "verify", "--recursive-errors=no", copy], check=True)
    subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=29", copy], check=True)

    _, command, *arguments = shlex.split(text.partition("ExecStart=")[2].partition("\n")[0])
    arguments[arguments.index("--config") + 1] = str(ROOT / f"systemd/{command}.toml")
    assert read_settings(command, arguments, {}).state_dir == Path("/var/lib/sensed")
