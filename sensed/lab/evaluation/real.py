"""Scenarios on real recordings by other people, which a folder's index.json describes."""

from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError

from sensed.detect.decider import Decider
from sensed.dsp.frontend import Frontend
from sensed.errors import InputError
from sensed.lab import seeds, signals
from sensed.lab.evaluation.annotated import decided
from sensed.lab.evaluation.matching import Span, events_in, found_and_false, overlaps_s, spans
from sensed.lab.evaluation.measures import Case, Job, Measure, Plan, detector_named, proportion
from sensed.sources.base import Source
from sensed.sources.recording import open_recording
from sensed.stream import CHANNEL_RATE_HZ, FRAME_SAMPLES, HALF_CHANNEL_HZ, Samples

_UNSTATED_RATE_HZ = 1e6
_IMPULSE_S = 0.001
"""A labelled burst shorter than this is an impulse, which is noise."""


class Entry(BaseModel):
    file: Path
    format: str
    sample_rate_hz: float | None
    signal_offset_hz: float | None
    bursts: list[tuple[int, int]] | None
    quiet: list[tuple[int, int]]
    steady_noise: bool

    @property
    def rate_hz(self) -> float:
        return self.sample_rate_hz or _UNSTATED_RATE_HZ

    @property
    def name(self) -> str:
        return "/".join(self.file.parts[-3:] if "rtl_433" in str(self.file) else self.file.parts[-2:])

    def seconds(self, ranges: list[tuple[int, int]]) -> list[Span]:
        return [(start / self.rate_hz, end / self.rate_hz) for start, end in ranges]

    def in_channel_bursts(self) -> list[Span]:
        inside = abs(self.signal_offset_hz or 0) < HALF_CHANNEL_HZ
        return [(start, end) for start, end in self.seconds(self.bursts or []) if inside and end - start >= _IMPULSE_S]

    def open(self) -> Source:
        format = None if self.format.startswith("wav") else self.format
        return open_recording(self.file, format=format, rate_hz=self.rate_hz)

    def samples(self) -> Samples:
        with closing(self.open()) as source:
            return np.concatenate([block.iq for block in source.blocks()])


def entries(plan: Plan) -> list[Entry]:
    if plan.recordings is None:
        raise InputError("this scenario needs real recordings: give their folder with --recordings")
    index = plan.recordings / "index.json"
    try:
        listed = TypeAdapter(list[Entry]).validate_json(index.read_bytes())
    except (OSError, ValidationError) as error:
        raise InputError(f"cannot read {index}: {str(error).splitlines()[0]}. Check --recordings") from None
    return [
        entry.model_copy(update={"file": plan.recordings / entry.file}) for entry in listed if entry.bursts is not None
    ]


def _entry(plan: Plan, folder: str) -> Entry:
    for entry in entries(plan):
        if folder in entry.file.parts:
            return entry
    raise InputError(f"this scenario needs the recording {folder} in --recordings")


def real(plan: Plan) -> list[Job]:
    listed = entries(plan)
    return [
        partial(_real, plan, [entry for entry in listed if entry.steady_noise == steady]) for steady in (True, False)
    ]


def _real(plan: Plan, group: list[Entry]) -> list[Measure]:
    measures, totals = [], np.zeros(5, int)
    steady = all(entry.steady_noise for entry in group)
    for entry in group:
        source = entry.open()
        result = decided(plan, source, round(source.info.center_hz))
        reported, bursts, quiet = spans(result.events), entry.in_channel_bursts(), entry.seconds(entry.quiet)
        found = found_and_false(bursts, reported)[0]
        touching = overlaps_s(entry.seconds(entry.bursts or []), reported) > 0
        in_quiet = int(np.sum(overlaps_s(quiet, reported).any(0) & ~touching.any(0)))
        ends_s = np.array([end_s for _, end_s in entry.seconds(entry.bursts or [])])
        overrun_s = max(
            (end_s - ends_s[hit].max() for (_, end_s), hit in zip(reported, touching.T, strict=True) if hit.any()),
            default=0,
        )
        wrong, frames = result.quiet_frames(quiet)
        totals += wrong, frames, found, len(bursts), in_quiet
        note = (
            f"{found} of {len(bursts)} bursts; {in_quiet} events in the quiet; {max(overrun_s, 0) * 1e3:.0f} ms overrun"
        )
        measures.append(proportion("quiet frames not vacant", {"file": entry.name}, wrong, frames, note=note))
    wrong, frames, found, bursts_total, in_quiet = totals.tolist()
    case: Case = {"file": "all with steady noise" if steady else "all others"}
    return [
        *measures,
        proportion("quiet frames not vacant", case, wrong, frames, at_most=0.003 if steady else None),
        proportion("bursts found", case, found, bursts_total, at_least=1 if steady else None),
        Measure("events in the quiet", case, in_quiet, at_most=2 if steady else None),
    ]


def _noise_frames(entry: Entry, offset_hz: int) -> Samples:
    """A channel of a noise recording, as a receiver would send it."""
    frontend, (first, end) = Frontend(entry.rate_hz, 0, [offset_hz]), entry.quiet[0]
    return np.concatenate([run.frames for run in frontend.process(entry.samples()[first:end], 0) + frontend.flush()])


def _lora_packet(plan: Plan, rate_hz: float) -> Samples:
    """The real SF7 packet at another rate, with unit power."""
    from scipy.signal import resample

    entry = _entry(plan, "lora-mlora")
    packet = entry.samples()
    packet = resample(packet, round(len(packet) * rate_hz / entry.rate_hz))
    return np.asarray(packet / np.sqrt(np.mean(np.abs(packet) ** 2)), np.complex64)


def real_lora(plan: Plan) -> list[Job]:
    _entry(plan, "lora-mlora")
    return [partial(_real_lora, plan)]


def _real_lora(plan: Plan) -> list[Measure]:
    """The paper's LoRa experiment: a real packet in real noise, at one receiver and at a second 3 dB weaker."""
    detector, rng = detector_named(plan.detector), seeds.generator(seeds.TESTING, plan.seed, 9)
    noise = np.stack([_noise_frames(_entry(plan, "hackrf-seguar"), hz) for hz in (-300_000, 400_000)], axis=1)
    packet, measures = _lora_packet(plan, CHANNEL_RATE_HZ), []
    for receivers in (1, 2):
        threshold = detector.threshold(0.1, receivers)
        alarms = int(np.sum(detector.score(noise[:, :receivers]) >= threshold))
        measures.append(proportion("measured pf", {"receivers": receivers, "asked": 0.1}, alarms, len(noise)))
        for snr_db in range(-16, -3, 2):
            starts = rng.integers(len(packet) - FRAME_SAMPLES, size=(len(noise), receivers, 1))
            gains = 10 ** ((snr_db - 3 * np.arange(receivers)[:, None]) / 20) * signals.rotation(
                rng.random(starts.shape)
            )
            scores = detector.score(noise[:, :receivers] + gains * packet[starts + np.arange(FRAME_SAMPLES)])
            case: Case = {"receivers": receivers, "snr_db": snr_db}
            measures.append(proportion("pd", case, int(np.sum(scores >= threshold)), len(noise)))
    return measures


def blanking(plan: Plan) -> list[Job]:
    _entry(plan, "rtl-wmbus")
    return [partial(_blanking, plan, snr_db, blank) for blank in (False, True) for snr_db in (-10, -9, -8, -7, -6)]


def _blanking(plan: Plan, snr_db: float, blank: bool) -> list[Measure]:
    """The real LoRa packet in real impulsive noise, with an SNR over the noise between the impulses."""
    entry, rng = _entry(plan, "rtl-wmbus"), seeds.generator(seeds.TESTING, plan.seed, 10)
    samples, packet = entry.samples(), _lora_packet(plan, entry.rate_hz)
    noise = np.tile(np.concatenate([samples[first:end] for first, end in entry.quiet]), 2)
    power = np.median(np.abs(noise - noise.mean()) ** 2) / np.log(2) * CHANNEL_RATE_HZ / entry.rate_hz
    totals, trials = np.zeros(2, int), plan.trials(40, 2)
    for _ in range(trials):
        offset_hz, iq = int(rng.choice([-400e3, -200e3, 200e3, 400e3])), np.roll(noise, rng.integers(len(noise)))
        starts_s = np.arange(3) * 0.35 + rng.uniform(0.1, 0.3, 3)
        turned = packet * signals.rotation(offset_hz / entry.rate_hz * np.arange(len(packet)))
        for start in (starts_s * entry.rate_hz).astype(int):
            iq[start : start + len(packet)] += turned * np.sqrt(10 ** (snr_db / 10) * power)
        frontend, decider = Frontend(entry.rate_hz, 0, [offset_hz], blank=blank), Decider(detector_named(plan.detector))
        records = decider.process([run.alone("rx") for run in frontend.process(iq, 0) + frontend.flush()])
        sent = [(start_s, start_s + len(packet) / entry.rate_hz) for start_s in starts_s]
        totals += found_and_false(sent, spans(events_in(records + decider.flush())))
    case: Case = {"blanker": "on" if blank else "off", "snr_db": snr_db}
    return [proportion("found", case, int(totals[0]), 3 * trials, note=f"{totals[1]} false")]
