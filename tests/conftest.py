import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _apart_from_the_user(tmp_path_factory, monkeypatch):
    """No test reads the user's settings or state, or the system service's."""
    for name in [name for name in os.environ if name.startswith("SENSED_") and name != "SENSED_LONG_TESTS"]:
        monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("state-home")
    monkeypatch.setenv("XDG_STATE_HOME", str(home))
    monkeypatch.setattr("sensed.state.SYSTEM_STATE_DIR", home / "system")


@pytest.fixture
def recordings():
    folder = os.environ.get("TEST_RECORDINGS")
    if not folder:
        pytest.skip("TEST_RECORDINGS does not name the folder of real recordings")
    return Path(folder)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that skips, unless for lack of recordings")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _without_skips((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _without_skips((yield), collector.config)


def _without_skips(report, config):
    if report.skipped and not hasattr(report, "wasxfail") and config.getoption("--no-skips"):
        reason = str(report.longrepr)
        if "TEST_RECORDINGS" not in reason or os.environ.get("TEST_RECORDINGS"):
            report.outcome, report.longrepr = "failed", f"skipped, which --no-skips forbids: {reason}"
    return report
