"""Scenarios of single frames, scored directly."""

from functools import partial

import numpy as np

from sensed.detect.thresholds import order_statistic
from sensed.lab import seeds, signals
from sensed.lab.calibration import paper_scores
from sensed.lab.evaluation.measures import Case, Job, Measure, Plan, detector_named, proportion
from sensed.lab.examples import faded
from sensed.stream import CHANNEL_RATE_HZ, FRAME_SAMPLES, Floats

_PAPER_TARGETS = {0.3: {-22: 0.97}, 0.5: {-22: 0.90, -16: 0.99}, 1.0: {-14: 0.90}, 2.0: {-12: 0.90}}
_ROC_PF = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
_UNTRAINED_KINDS = ("8psk", "fm", "4fsk")


def _rng(plan: Plan, *case: float) -> np.random.Generator:
    return seeds.generator(seeds.TESTING, plan.seed, *(round(abs(value) * 10) for value in case))


def paper(plan: Plan) -> list[Job]:
    return [partial(_paper, plan, beta) for beta in _PAPER_TARGETS]


def _paper(plan: Plan, beta: float) -> list[Measure]:
    detector, count = detector_named(plan.detector), plan.trials(5000, 200)
    noise = paper_scores(
        detector.score, seeds.generator(seeds.THRESHOLDS, plan.seed, round(10 * beta)), 5 * count, None, beta, 4
    )
    measures = []
    for snr_db in range(-28, -7, 2):
        scores = paper_scores(detector.score, _rng(plan, 1, beta, snr_db), count, snr_db, beta, 4)
        target = _PAPER_TARGETS[beta].get(snr_db)
        for pf in _ROC_PF if target else (0.1,):
            hits = int(np.sum(scores >= order_statistic(noise, pf)))
            case: Case = {"beta": beta, "pf": pf, "snr_db": snr_db}
            measures.append(proportion("pd", case, hits, count, at_least=target if pf == 0.1 else None))
        if target:
            hits = int(np.sum(scores >= detector.threshold(0.1, 4)))
            measures.append(proportion("pd at the stored threshold", {"beta": beta, "snr_db": snr_db}, hits, count))
    return measures


def thresholds(plan: Plan) -> list[Job]:
    """5, 6 and 12 receivers check the interpolation."""
    return [
        partial(_thresholds, plan, beta, n) for n in (1, 2, 3, 4, 6, 8, 12, 16) for beta in (2.0, 1.6, 1.0, 0.5, 0.3)
    ]


def _thresholds(plan: Plan, beta: float, receivers: int) -> list[Measure]:
    detector = detector_named(plan.detector)
    count = plan.trials(400_000 if beta == 2 and receivers in (1, 4) else 50_000, 500)
    scores = paper_scores(detector.score, _rng(plan, 2, beta, receivers), count, None, beta, receivers)
    return [
        proportion(
            "measured pf",
            {"receivers": receivers, "beta": beta, "pf": pf},
            int(np.sum(scores >= detector.threshold(pf, receivers))),
            count,
            at_least=pf / 2 if beta == 2 else None,
            at_most=1.5 * pf,
        )
        for pf in (0.1, 0.01, 0.001, 0.0001)
        if pf * count >= 40 and pf >= detector.thresholds.pf[-1]
    ]


def modulations(plan: Plan) -> list[Job]:
    kinds = ("qpsk", "qam", "lora7", "lora12", "fsk", "ook", "ofdm", "tone", *_UNTRAINED_KINDS)
    return [partial(_modulation, plan, kind, number) for number, kind in enumerate(kinds)]


def _transmitter(rng: np.random.Generator, kind: str) -> signals.Waveform:
    if kind == "8psk":
        return signals.pulse_shaped(signals.rotation(rng.integers(8, size=4096) / 8), 50e3, 0.2)
    if kind == "4fsk":
        return signals.fsk(rng.choice([-1, -1 / 3, 1 / 3, 1], 4096), 9600, 30e3)
    if kind == "fm":
        return signals.fsk(np.convolve(rng.standard_normal(65536), np.hanning(40) / 4, "same"), 100e3, 15e3)
    return signals.waveform(kind, rng)


def _modulation(plan: Plan, kind: str, number: int) -> list[Measure]:
    """One receiver in Gaussian noise at Pf 0.001, with Rayleigh fading taken out and offsets up to 35 kHz."""
    detector, count, rng = detector_named(plan.detector), plan.trials(2000, 100), _rng(plan, 3, number)
    source, measures = _transmitter(rng, kind), []
    for snr_db in (-14, -12, -10, -8, -6, -4, -2, 0, 5, 10, 20, 35, 50):
        cycles: Floats = rng.uniform(-35e3, 35e3, (count, 1, 1)) * np.arange(FRAME_SAMPLES) / CHANNEL_RATE_HZ
        clean = faded(rng, source, count, 1, np.array(0.0)) * signals.rotation(cycles)
        clean *= 10 ** (snr_db / 20) / np.sqrt(np.mean(np.abs(clean) ** 2, axis=-1, keepdims=True))
        hits = int(np.sum(detector.score(clean + signals.noise(rng, clean.shape)) >= detector.threshold(0.001, 1)))
        case: Case = {"signal": kind + (" (not trained on)" if kind in _UNTRAINED_KINDS else ""), "snr_db": snr_db}
        measures.append(proportion("pd", case, hits, count, at_least=0.995 if snr_db >= 5 else None))
    return measures
