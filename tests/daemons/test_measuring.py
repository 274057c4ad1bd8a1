"""The benchmarks and the soak still run. Their figures belong to docs/, not to a test on a shared machine."""

import os
from typing import get_args

from sensed.cli.bench import Part
from sensed.lab import soak
from tests.helpers import run

LONG = os.environ.get("SENSED_LONG_TESTS") == "1"


def test_every_part_of_the_bench_gives_figures(capfd):
    parts = get_args(Part) if LONG else ("score", "su", "wire", "start")
    status, rows, _ = run(capfd, "bench", *parts, "--window", 0.5)
    assert (status, {row["part"] for row in rows}) == (0, set(parts))
    assert all(row["value"] > 0 for row in rows if row["unit"] in ("times", "MB", "ms", "s", "Mbit/s"))
    assert [row["met"] for row in rows if row["unit"] == "Mbit/s"] == [True, True]


def test_a_short_soak_holds(tmp_path):
    result = soak.soak(600 if LONG else 70, tmp_path, seed=1, fault_every_s=7)
    assert set(result["faults"]) == set(soak.FAULTS)
    assert result["failures"] == []
