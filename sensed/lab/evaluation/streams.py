"""Scenarios of simulated 8-bit captures, through every stage with default settings."""

from dataclasses import replace
from functools import partial

import numpy as np

from sensed.lab import seeds
from sensed.lab.evaluation.matching import events_in, found_and_false, overlaps_s, scene_records, spans
from sensed.lab.evaluation.measures import Case, Job, Measure, Plan, detector_named, hourly, proportion
from sensed.lab.scenes import Packet, Radio, Scene, traffic

RATE_HZ = 250e3
_DC = Radio(dc_codes=1.5 - 0.7j)


def packet_scene(plan: Plan, kind: str, snr_db: float) -> Scene:
    rng = seeds.generator(seeds.TESTING, plan.seed, 4)
    packet_s, per_s = (1.3, 0.4) if kind == "lora12" else (0.046, 3.0)
    duration_s = plan.trials(60 if kind == "lora12" else 150, 5) / per_s
    packets = traffic(rng, duration_s, [kind], snr_db, packet_s, per_s)
    return Scene(duration_s, RATE_HZ, packets, seed=int(rng.integers(2**32)), radios=[_DC])


def _found(
    plan: Plan, scene: Scene, case: Case, at_least: float | None, receivers: int = 1, wire_bits: int = 16
) -> list[Measure]:
    records = scene_records(scene, detector_named(plan.detector), receivers=receivers, wire_bits=wire_bits)
    found, false = found_and_false(spans(scene.packets), spans(events_in(records)))
    return [proportion("found", case, found, len(scene.packets), at_least=at_least, note=f"{false} false")]


def packets(plan: Plan) -> list[Job]:
    sweeps = {"lora7": (-14, -13, -12, -11, -10), "fsk": (-15, -14, -13, -12, -10), "lora12": (-19, -17, -15)}
    jobs: list[Job] = []
    for kind, levels in sweeps.items():
        for snr_db in levels:
            case: Case = {"signal": kind, "snr_db": snr_db}
            jobs.append(
                partial(_found, plan, packet_scene(plan, kind, snr_db), case, 0.9 if snr_db == levels[-1] else None)
            )
    for snr_db in (-13, -12):
        case = {"signal": "lora7, 8-bit wire", "snr_db": snr_db}
        jobs.append(partial(_found, plan, packet_scene(plan, "lora7", snr_db), case, None, wire_bits=8))
        for name, noise in (("lora7 in β 0.5", {"beta": 0.5}), ("lora7 among impulses", {"impulses_per_s": 100.0})):
            scene = replace(packet_scene(plan, "lora7", snr_db + 2), **noise)  # type: ignore[arg-type]
            jobs.append(partial(_found, plan, scene, {"signal": name, "snr_db": snr_db + 2}, None))
    return jobs


def free_running(plan: Plan) -> list[Job]:
    """Rayleigh fading per packet, gains 13 dB apart, clocks up to 5 ms and carriers up to 25 kHz off."""
    four = [
        Radio(gain_db=gain_db, delay_s=delay_s, carrier_error_hz=error_hz)
        for gain_db, delay_s, error_hz in ((0, 0, 0), (-9, 5e-3, 25e3), (4, 2e-3, -25e3), (-4, 3.5e-3, 9e3))
    ]
    teams = {"one": four[:1], "four": four, "four and a deaf one": [*four, Radio(signal_db=-200)]}
    teams["four and one 60 ms late"] = [*four, Radio(delay_s=0.06)]
    jobs: list[Job] = []
    for name, radios in teams.items():
        for snr_db in (-9,) if name == "one" else (-14, -13, -12, -9):
            rng = seeds.generator(seeds.TESTING, plan.seed, 5)
            duration_s = plan.trials(150, 5) / 4
            sent = [replace(p, offset_hz=0) for p in traffic(rng, duration_s, ["lora7", "fsk"], snr_db, per_s=4)]
            scene = Scene(duration_s, RATE_HZ, sent, seed=int(rng.integers(2**32)), fading=True, radios=radios)
            target = 0.9 if snr_db == -9 and name != "one" else None
            jobs.append(partial(_found, plan, scene, {"receivers": name, "snr_db": snr_db}, target, len(radios)))
    return jobs


def events(plan: Plan) -> list[Job]:
    quiet = Scene(plan.trials(300, 5), RATE_HZ, radios=[_DC], seed=plan.seed + 6)
    noises = {
        "Gaussian": (quiet, 1),
        "Gaussian, four receivers": (replace(quiet, duration_s=quiet.duration_s / 2), 4),
        "β 0.5": (replace(quiet, beta=0.5, noise_codes=3), 1),
        "100 impulses a second": (replace(quiet, impulses_per_s=100, noise_codes=3), 1),
    }
    jobs: list[Job] = [partial(_edges, plan, kind) for kind in ("lora7", "fsk", "ofdm")]
    for name, (scene, receivers) in noises.items():
        jobs += [partial(_false_events, plan, name, scene, receivers, asked) for asked in (100.0, 10_000.0)]
    return jobs


def quiet_hours(plan: Plan) -> list[Job]:
    """An hour of each kind of noise at the default rate of false events."""
    quiet = Scene(plan.trials(3600, 5), RATE_HZ, noise_codes=3, radios=[_DC], seed=plan.seed + 7)
    noises = {
        "Gaussian": quiet,
        "β 0.5": replace(quiet, beta=0.5),
        "100 impulses a second": replace(quiet, impulses_per_s=100),
    }
    return [partial(_false_events, plan, name, scene, 1, 0.1) for name, scene in noises.items()]


def _false_events(plan: Plan, noise: str, scene: Scene, receivers: int, asked: float) -> list[Measure]:
    records = scene_records(scene, detector_named(plan.detector), receivers=receivers, false_events_per_hour=asked)
    case: Case = {"noise": noise, "asked": asked}
    return [hourly("false events an hour", case, len(events_in(records)), scene.duration_s, at_most=asked)]


def _edges(plan: Plan, kind: str) -> list[Measure]:
    """At +10 dB: pairs of packets 20 ms apart, each pair followed by a burst of 2 ms."""
    rng = seeds.generator(seeds.TESTING, plan.seed, 8)
    starts_s = 0.1 + 0.3 * np.arange(plan.trials(60, 4)) + rng.uniform(0, 0.03)
    layout_s = ((0, 0.046), (0.066, 0.046), (0.2, 0.002))
    sent = [
        Packet(at + after, length, 10, kind, rng.uniform(-3e4, 3e4)) for at in starts_s for after, length in layout_s
    ]
    scene = Scene(starts_s[-1] + 0.4, RATE_HZ, sent, seed=plan.seed + 8, radios=[_DC])
    reported = spans(events_in(scene_records(scene, detector_named(plan.detector))))
    touching = overlaps_s(spans(sent), reported) > 0
    alone = (touching.sum(1) == 1) & (touching @ touching.sum(0) == 1)
    errors_s = [
        np.abs(np.subtract(span, reported[row.argmax()])).max()
        for span, row in zip(spans(sent), touching, strict=True)
        if row.any()
    ]
    short, case = np.arange(len(sent)) % 3 == 2, {"signal": kind}
    return [
        proportion("kept apart at 20 ms", dict(case), int(alone[~short].sum()), int((~short).sum()), at_least=1),
        proportion("2 ms bursts found", dict(case), int(alone[short].sum()), int(short.sum()), at_least=1),
        Measure(
            "worst edge error, ms", dict(case), 1e3 * float(max(errors_s, default=np.inf)), trials=len(sent), at_most=3
        ),
    ]
