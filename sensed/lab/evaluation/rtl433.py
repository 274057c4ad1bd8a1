"""rtl_433's pulse analyser on the same captures, as the baseline that users know."""

import re
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from sensed.errors import InputError
from sensed.lab.evaluation.matching import Span, overlaps_s, spans
from sensed.lab.evaluation.measures import Case, Job, Measure, Plan, proportion
from sensed.lab.evaluation.real import entries
from sensed.lab.evaluation.streams import packet_scene
from sensed.sources.formats import encode
from sensed.stream import Samples

# Its flags, and the noise in 8-bit codes that suits them.
_SETTINGS = {"defaults": ([], 8.0), "minlevel=-30 minsnr=6": (["-Y", "minlevel=-30", "-Y", "minsnr=6"], 16.0)}
_EARLY_S = 0.001


def rtl_433(plan: Plan) -> list[Job]:
    if not shutil.which("rtl_433"):
        raise InputError("this scenario runs rtl_433, which is not installed: on Debian, `apt install rtl-433`")
    levels = (-10, 0, 2, 4, 6, 8, 10)
    jobs: list[Job] = [partial(_packets, plan, setting, snr_db) for setting in _SETTINGS for snr_db in levels]
    return [*jobs, partial(_real, plan)] if plan.recordings else jobs


def _found_and_false(iq: Samples, rate_hz: float, flags: list[str], sent: list[Span]) -> tuple[int, int]:
    """Any package that starts inside a transmission finds it, which asks less than events covering half of it."""
    with TemporaryDirectory() as folder:
        path = Path(folder, f"capture_{rate_hz / 1000:g}k.cu8")
        path.write_bytes(encode(iq, "cu8"))
        command = ["rtl_433", "-c", "0", "-R", "0", "-A", *flags, "-r", path.name]
        output = subprocess.run(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=True
        ).stdout
    starts_s = [float(at) for at in re.findall(rb"Detected \w+ package\s+@([\d.]+)s", output)]
    inside = overlaps_s(sent, [(at_s, at_s + _EARLY_S) for at_s in starts_s]) > 0
    return int(inside.any(1).sum()), int((~inside.any(0)).sum())


def _packets(plan: Plan, setting: str, snr_db: float) -> list[Measure]:
    flags, noise_codes = _SETTINGS[setting]
    scene = replace(packet_scene(plan, "lora7", snr_db), noise_codes=noise_codes)
    found, false = _found_and_false(np.concatenate(list(scene.blocks())), scene.rate_hz, flags, spans(scene.packets))
    case: Case = {"rtl_433": setting, "snr_db": snr_db}
    return [proportion("found", case, found, len(scene.packets), note=f"{false} false")]


def _real(plan: Plan) -> list[Measure]:
    """Over the whole capture, which is all that rtl_433 can do."""
    totals = np.zeros(3, int)
    for entry in entries(plan):
        if entry.steady_noise:
            bursts = entry.in_channel_bursts()
            totals += *_found_and_false(entry.samples(), entry.rate_hz, [], bursts), len(bursts)
    found, false, sent = totals.tolist()
    return [
        proportion("bursts found", {"file": "all with steady noise"}, found, sent, note=f"{false} packages elsewhere")
    ]
