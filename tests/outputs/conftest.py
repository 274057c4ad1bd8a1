import json
from contextlib import ExitStack

import pytest

from sensed.cli.main import main
from sensed.outputs.history.output import History
from sensed.outputs.history.store import FILE_NAME
from tests.outputs.mosquitto import Mosquitto
from tests.outputs.running import Processes


@pytest.fixture
def store(tmp_path):
    """Pass updates through the history of a folder, and give that folder."""

    def store(*updates, folder="state", keep_days=90, keep_events=10**6):
        (tmp_path / folder).mkdir(exist_ok=True, parents=True)
        history = History(tmp_path / folder / FILE_NAME, keep_days, keep_events)
        for update in updates:
            history.handle(update)
        history.close()
        return tmp_path / folder

    return store


@pytest.fixture
def ask(capsys):
    """Run `report` or `events` on a folder, over all time unless told otherwise, and give its records or its text."""

    def ask(command, folder, *options):
        capsys.readouterr()
        assert main([command, "--state-dir", str(folder), "--since", "0", *map(str, options)]) == 0
        text = capsys.readouterr().out
        return text if {"--csv", "--table"} & set(options) else [json.loads(line) for line in text.splitlines()]

    return ask


@pytest.fixture
def mosquitto(tmp_path):
    """Not yet started."""
    broker = Mosquitto(tmp_path)
    yield broker
    broker.stop()


@pytest.fixture
def start(tmp_path):
    """`start.centre(...)` and `start.receiver(centre, scene, ...)`: real processes, killed when the test ends."""
    with ExitStack() as running:
        yield Processes(tmp_path, running)
