"""A real centre, and receivers that replay simulated scenes to it."""

import json

from sensed.lab.processes import CentreDaemon, Daemon
from sensed.lab.scenes import Packet, Scene
from tests.outputs.feeding import HZ

RATE_HZ = 300e3


def scene(duration_s, *packets, **options):
    """Packets as (start_s, duration_s, snr_db) or with a kind after that."""
    return Scene(duration_s, RATE_HZ, [Packet(*packet) for packet in packets], **options)


def api(centre, path):
    return json.loads(centre.get(f"api/{path}"))


class Processes:
    def __init__(self, folder, running):
        self._folder, self._running = folder, running
        self.state_dir = folder / "state"

    def centre(self, *options, **how):
        return self._running.enter_context(CentreDaemon(self.state_dir, *options, **how))

    def receiver(self, centre, scene, *options, name="a", number=0):
        path = self._folder / f"{number}.cu8"
        scene.write(path, number)
        tuning = ("--rate", scene.rate_hz, "--center", HZ, "--state-dir", self.state_dir)
        return self._running.enter_context(
            Daemon("su", "--replay", path, "--connect", centre.address, "--id", name, *tuning, *options)
        )
