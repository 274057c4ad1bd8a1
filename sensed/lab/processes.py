"""Real `sensed` processes under another program's control: for the demo, the benchmarks, the soak and the tests."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from prometheus_client.parser import text_string_to_metric_families

from sensed.errors import RunError

Found = TypeVar("Found")
SENSED = (sys.executable, "-m", "sensed")


def clean_environment() -> dict[str, str]:
    """This process's environment, without the user's settings for sensed or its service manager."""
    unwanted = ("SENSED_", "NOTIFY_SOCKET", "WATCHDOG_")
    return {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def wait_for(condition: Callable[[], Found | None], timeout_s: float = 60, what: Callable[[], str] = str) -> Found:
    """The first true value that `condition` gives."""
    deadline_s = time.monotonic() + timeout_s
    while not (found := condition()):
        if time.monotonic() > deadline_s:
            raise RunError(f"gave up waiting after {timeout_s:g} s. {what()}")
        time.sleep(0.02)
    return found


class Daemon:
    """`sensed ARGUMENTS`, with its records and its log collected as they come."""

    def __init__(
        self, *arguments: object, env: Mapping[str, str] | None = None, stdin: int | None = None, read: bool = True
    ) -> None:
        self.records: list[dict[str, Any]] = []
        self.received_s: list[float] = []
        """When each record was read, on the monotonic clock."""
        self.log = ""
        self.process = subprocess.Popen(
            [*SENSED, *map(str, arguments)],
            stdin=subprocess.DEVNULL if stdin is None else stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=clean_environment() | dict(env or {}),
        )
        pipes = [(self._read_log, self.process.stderr), *([(self._read_records, self.process.stdout)] * read)]
        self._readers = [threading.Thread(target=reader, args=(pipe,), daemon=True) for reader, pipe in pipes]
        for reader in self._readers:
            reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def of_type(self, kind: str) -> list[dict[str, Any]]:
        return [record for record in list(self.records) if record["type"] == kind]

    def until(self, condition: Callable[[], Found | None], timeout_s: float = 60) -> Found:
        """Wait for `condition`, but not once the process has ended."""

        def checked() -> Found | None:
            if (found := condition()) or self.process.poll() is None:
                return found
            self.wait()
            if found := condition():
                return found
            raise RunError(f"`sensed {self.process.args[3]}` ended with status {self.process.returncode}:\n{self.log}")  # type: ignore[index, str-bytes-safe]

        return wait_for(checked, timeout_s, lambda: self.log)

    def signal(self, number: int) -> None:
        self.process.send_signal(number)

    def wait(self, timeout_s: float = 60) -> int:
        status = self.process.wait(timeout_s)
        for reader in self._readers:
            reader.join()
        return status

    def stop(self) -> int:
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self) -> None:
        self.process.kill()
        self.wait()
        for pipe in (self.process.stdout, self.process.stderr):
            if pipe:
                pipe.close()

    def cpu_s(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def memory_mb(self, peak: bool = False) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) * 1024 / 1e6

    def _read_records(self, pipe: IO[bytes]) -> None:
        for line in pipe:
            if line.endswith(b"\n"):  # a killed process can leave half a line
                self.received_s.append(time.monotonic())
                self.records.append(json.loads(line))

    def _read_log(self, pipe: IO[bytes]) -> None:
        for line in pipe:
            self.log += line.decode(errors="replace")


class CentreDaemon(Daemon):
    """`sensed fusion`, on free ports unless the arguments say otherwise, and listening once it is made."""

    def __init__(self, state_dir: Path, *arguments: object, command: str = "fusion", **how: Any) -> None:
        ports = "--bind", "tcp://127.0.0.1:*", "--http", "127.0.0.1:0"
        super().__init__(command, "--state-dir", state_dir, *ports, *arguments, **how)
        try:
            found = self.until(lambda: re.search(r"listening on ([^\s;]+).*page at ([^\s;]+)", self.log))
        except BaseException:
            self.kill()
            raise
        self.address, self.page = found.groups()

    def get(self, path: str) -> str:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.page + path, timeout=30) as response:
            return str(response.read().decode())

    def metrics(self) -> "Scrape":
        return Scrape(self.get("metrics"))


class Scrape:
    def __init__(self, text: str) -> None:
        self._samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def __call__(self, name: str, **labels: object) -> float:
        """The sum of the series `sensed_NAME` that have these labels."""
        wanted = {key: str(value) for key, value in labels.items()}.items()
        return sum(s.value for s in self._samples if s.name == f"sensed_{name}" and wanted <= s.labels.items())
