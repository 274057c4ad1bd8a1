from contextlib import ExitStack

import pytest

from sensed.lab.processes import CentreDaemon, Daemon


@pytest.fixture
def running():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def fusion(running, tmp_path):
    return lambda *arguments, state="centre", **how: running(CentreDaemon(tmp_path / state, *arguments, **how))


@pytest.fixture
def su(running):
    return lambda address, *arguments, **how: running(Daemon("su", "--connect", address, *arguments, **how))
