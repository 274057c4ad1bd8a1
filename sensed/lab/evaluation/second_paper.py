"""The comparison paper's experiment, with the bound that no detector can pass, and hard against soft fusion."""

from functools import partial

import numpy as np
from scipy import special

from sensed.detect.features import SHORT_FRAME_SAMPLES
from sensed.detect.registry import model_path, read_manifest
from sensed.detect.thresholds import order_statistic, sigmas
from sensed.detect.voting import with_fusion
from sensed.lab import seeds
from sensed.lab.calibration import paper_scores
from sensed.lab.evaluation.first_paper import LEARNT_PD, LEARNT_SNR_DB, OURS
from sensed.lab.evaluation.measures import Case, Job, Measure, Plan, detector_named, proportion
from sensed.lab.papers.datasets import ML_COMPARISON
from sensed.stream import FRAME_SAMPLES

DETECTORS = ("rf", "knn", "svm", "cnn", "autoencoder", "energy")
PAPER_PF = 0.0144
"""What the paper reports for its random forest."""
_SHAPES = ((1, SHORT_FRAME_SAMPLES), (4, SHORT_FRAME_SAMPLES), (1, FRAME_SAMPLES))
"""Receivers and samples. Only the last suits `bcam` and `eigen`."""


def bound(snr_db: float, pf: float, receivers: int, samples: int) -> float:
    """Pd of a detector that is told the waveform and the gains: the mean of Q(Q⁻¹(Pf) − √(2·N·SNR·g)), g ~ Gamma."""
    gains = special.gammaincinv(receivers, (np.arange(4000) + 0.5) / 4000)
    return float(special.ndtr(np.sqrt(2 * samples * 10 ** (snr_db / 10) * gains) - sigmas(pf)).mean())


def ml_comparison(plan: Plan) -> list[Job]:
    jobs: list[Job] = []
    for receivers, samples in _SHAPES:
        names = DETECTORS + OURS * (samples == FRAME_SAMPLES)
        jobs += [
            *(partial(_rates, plan, name, receivers, samples) for name in names),
            partial(_bound, receivers, samples),
        ]
    return [*jobs, partial(_training_times, plan)]


def _bound(receivers: int, samples: int) -> list[Measure]:
    case: Case = {"detector": "bound", "receivers": receivers, "samples": samples}
    pd = {snr_db: bound(snr_db, PAPER_PF, receivers, samples) for snr_db in ML_COMPARISON.snrs_db}
    curve = [Measure("pd", {**case, "snr_db": snr_db}, value, (value, value)) for snr_db, value in pd.items()]
    return [*curve, Measure("mean pd", case, float(np.mean(list(pd.values()))))]


def _rates(plan: Plan, name: str, receivers: int, samples: int) -> list[Measure]:
    """At the paper's Pf, with as many vacant frames as occupied ones at each SNR."""
    score, count = detector_named(plan.find(name)).score, plan.trials(500, 50)
    scores_of = partial(paper_scores, score, beta=2.0, receivers=receivers, samples=samples)
    noise = scores_of(seeds.generator(seeds.THRESHOLDS, plan.seed, receivers, samples), 20 * count, None)
    threshold, rng = order_statistic(noise, PAPER_PF), seeds.generator(seeds.TESTING, plan.seed, 24, receivers, samples)
    case: Case = {"detector": name, "receivers": receivers, "samples": samples}
    measures, totals = [], np.zeros(2, int)
    for snr_db in ML_COMPARISON.snrs_db:
        occupied, vacant = scores_of(rng, count, snr_db), scores_of(rng, count, None)
        hits, alarms = int(np.sum(occupied >= threshold)), int(np.sum(vacant >= threshold))
        measures += _figures("", {**case, "snr_db": snr_db}, hits, alarms, count)
        totals += hits, alarms
        if (snr_db, receivers) == (LEARNT_SNR_DB, 4):
            hits = int(np.sum(occupied >= order_statistic(noise, 0.1)))
            measures.append(proportion("pd at pf 0.1", {**case, "snr_db": snr_db}, hits, count, at_least=LEARNT_PD))
    return measures + _figures("mean ", case, int(totals[0]), int(totals[1]), count * len(ML_COMPARISON.snrs_db))


def _figures(prefix: str, case: Case, hits: int, alarms: int, count: int) -> list[Measure]:
    # F1 is 2J / (1 + J), where J is the share of hits among the frames that are occupied or said to be.
    share = proportion("", case, hits, count + alarms)
    f1, low, high = (2 * value / (1 + value) for value in (share.value, *(share.interval or (0, 1))))
    return [
        proportion(f"{prefix}pd", case, hits, count),
        proportion(f"{prefix}pf", case, alarms, count),
        proportion(f"{prefix}pm", case, count - hits, count),
        proportion(f"{prefix}accuracy", case, hits + count - alarms, 2 * count),
        Measure(f"{prefix}f1", case, f1, (low, high), 2 * count),
    ]


def _training_times(plan: Plan) -> list[Measure]:
    """As each manifest records it."""
    recipes = {name: read_manifest(model_path(plan.find(name))).recipe for name in DETECTORS if name != "energy"}
    return [
        Measure("training seconds", {"detector": name}, float(str(r["cpu_seconds"]))) for name, r in recipes.items()
    ]


def hard_fusion(plan: Plan) -> list[Job]:
    return [partial(_hard_fusion, plan, rule) for rule in ("soft", "or", "2", "majority", "and")]


def _hard_fusion(plan: Plan, rule: str) -> list[Measure]:
    """Four receivers in Rayleigh fading and Gaussian noise, at the stored threshold for Pf 0.01."""
    detector, count = with_fusion(detector_named(plan.detector), rule), plan.trials(1000, 50)
    threshold, rng = detector.threshold(0.01, 4), seeds.generator(seeds.TESTING, plan.seed, 25)
    measures = []
    for snr_db in (None, *range(-20, 1, 2)):
        size = 20 * count if snr_db is None else count
        hits = int(np.sum(paper_scores(detector.score, rng, size, snr_db, 2.0, 4) >= threshold))
        if snr_db is None:
            measures.append(proportion("measured pf", {"fusion": rule}, hits, size, at_most=0.015))
        else:
            measures.append(proportion("pd", {"fusion": rule, "snr_db": snr_db}, hits, size))
    return measures
