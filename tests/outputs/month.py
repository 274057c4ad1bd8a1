"""A made-up history of eight channels and four receivers. `python -m tests.outputs.month` times reports of a month."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from sensed.outputs.history.store import DAY_S, FILE_NAME, Store
from sensed.outputs.history.tally import Batch, Entry
from sensed.records import Event, Heard

CHANNELS_HZ = range(867_100_000, 868_500_001, 200_000)
RECEIVERS = ("roof", "mast", "shed", "gate")
NOISY_HZ = 867_500_000


def write_history(folder, until_s, days, events_a_day):
    """Traffic peaks by day and rises with frequency. NOISY_HZ has almost none, under a floor 6 dB up."""
    rng, store = np.random.default_rng(1), Store(folder / FILE_NAME)
    weights = np.array([0.01 if hz == NOISY_HZ else 1.0 + index for index, hz in enumerate(CHANNELS_HZ)])
    until_s = int(until_s) // 60 * 60
    for hour_s in range(until_s - days * DAY_S, until_s, 3600):
        batch = Batch()
        daytime = 1 - 0.8 * np.cos(2 * np.pi * hour_s / DAY_S)
        for hz, weight in zip(CHANNELS_HZ, weights / weights.sum(), strict=True):
            for minute_s in range(hour_s, hour_s + 3600, 60):
                batch.at(minute_s, hz, "").observed_s = 60
                for index, name in enumerate(RECEIVERS):
                    totals = batch.at(minute_s, hz, name)
                    totals.observed_s, totals.floor_s, totals.gain_db = 60, 60, 29.7
                    totals.floor_sum = 60 * (-45 + index + 0.3 * daytime + 6 * (hz == NOISY_HZ))
            starts_s = np.sort(rng.uniform(hour_s, hour_s + 3599, rng.poisson(events_a_day / 24 * weight * daytime)))
            quiets_s, snrs_db = np.diff(starts_s, prepend=hour_s), rng.normal(5, 8, len(starts_s))
            for start_s, quiet_s, snr_db in np.transpose([starts_s, quiets_s, snrs_db]).tolist():
                heard = tuple(Heard(name, snr_db, snr_db - 45, False) for name in RECEIVERS)
                event = Event(hz, start_s, 0.046 * 2 ** int(start_s % 3), snr_db, RECEIVERS, heard, 0.0, 125e3)
                batch.entries.append(Entry(event, True, dict.fromkeys(("", *RECEIVERS), quiet_s)))
                for name in ("", *RECEIVERS):
                    totals = batch.at(start_s, hz, name)
                    totals.events += 1
                    totals.occupied_s += event.duration_s
                    totals.survey_s += event.duration_s * (snr_db > 3.3)
        store.write(batch)
    store.close()


def time_reports(folder):
    print(f"{(folder / FILE_NAME).stat().st_size / 1e6:.0f} MB")
    for options in "--table", "--json", "--csv", "--html /dev/null", "--table --by receiver", "--json --by receiver":
        command = [sys.executable, "-m", "sensed", "report", "--state-dir", folder, "--since", "31d", *options.split()]
        seconds = []
        for _ in range(3):
            started_s = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            seconds.append(time.perf_counter() - started_s)
        print(f"{options:24}{min(seconds):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_history(Path(name), time.time(), days=30, events_a_day=1_000_000 / 30)
        time_reports(Path(name))
