"""`sensed bench`."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from sensed.settings import Options, Positional

Part = Literal["score", "fusion", "su", "site", "wire", "scan", "start", "scaling"]


class Settings(Options):
    parts: Annotated[list[Part], Positional] = []
    """Any of score, fusion, su, site, wire, scan, start and scaling. Default: all, which takes about four minutes."""
    detector: str = "bcam"
    """A detector's name, or the path of a model."""
    window: float = Field(8, ge=0.5, le=600)
    """Seconds over which each daemon is measured."""


def main(settings: Settings) -> None:
    import logging
    import os
    import platform
    import sys
    import tempfile
    from dataclasses import asdict
    from pathlib import Path

    from sensed.errors import InputError
    from sensed.fusion.cores import usable_cores
    from sensed.lab.bench import Bench
    from sensed.outputs.lines import json_line

    if sys.platform != "linux":
        raise InputError("the benchmarks read /proc, so they need Linux")
    for noisy in ("sensed.link", "sensed.scanning"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    logging.getLogger(__name__).info(
        "%s, %d cores, Python %s; load %.1f before the start, and anything much over 0 disturbs the figures",
        *(platform.machine(), usable_cores(), platform.python_version(), os.getloadavg()[0]),
    )
    with tempfile.TemporaryDirectory(prefix="sensed-bench-") as folder:
        bench = Bench(settings.detector, settings.window, Path(folder))
        for part in settings.parts or get_args(Part):
            for row in getattr(bench, part)():
                if sys.stdout.isatty():
                    bound = (
                        f"≤ {row.at_most:g}" if row.at_least is None and row.met is not None else f"≥ {row.at_least}"
                    )
                    aim = "" if row.met is None else f"{bound} {'met' if row.met else 'MISSED'}"
                    value = f"{row.value:.0f}" if row.value >= 100 else f"{round(row.value, 2):.3g}"
                    print(f"{row.name:46}{value:>6} {row.unit:16}{aim:14}{row.baseline}", flush=True)
                else:
                    fields = {"type": "bench", "part": part, **asdict(row), "name": row.name.strip(), "met": row.met}
                    print(json_line(fields), end="", flush=True)
