"""Measure τ* on fresh simulated noise."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from sensed.detect.detector import score_in_batches
from sensed.detect.registry import load_scorer, model_path, thresholds_path
from sensed.detect.thresholds import FEWEST_EXCEEDING, HIGHEST_PF, MEASURED_PF, Thresholds, order_statistic
from sensed.lab import seeds
from sensed.lab.examples import paper_frames
from sensed.stream import Floats

RECEIVERS = (1, 2, 3, 4, 8, 16)
PEAKY_BETAS = (0.3, 0.5, 0.7, 1.0, 1.4)
_CHUNK_FRAMES = 500


def paper_scores(
    score: Callable[..., Floats],
    rng: np.random.Generator,
    count: int,
    snr_db: float | None,
    beta: float,
    receivers: int,
) -> Floats:
    sizes = np.diff([*range(0, count, _CHUNK_FRAMES), count])
    return np.concatenate([score(paper_frames(rng, size, snr_db, beta, receivers)) for size in sizes])


def calibrate(
    name_or_path: str,
    frames: int,
    seed: int = 0,
    receivers: Sequence[int] = RECEIVERS,
    on_step: Callable[[int, int], None] = lambda done, total: None,
) -> Path:
    """Store the highest order statistic among Gaussian noise (`frames` of it) and peakier noise (a tenth as many)."""
    scorer, sha256, batch_rows = load_scorer(name_or_path)
    levels = [pf for pf in MEASURED_PF if pf * frames >= FEWEST_EXCEEDING]
    score = partial(score_in_batches, scorer, batch_rows=batch_rows)
    tau = np.full((len(receivers), len(levels)), -np.inf)
    cases = list(product(enumerate(receivers), (2.0, *PEAKY_BETAS)))
    for done, ((row, count), beta) in enumerate(cases, 1):
        rng = seeds.generator(seeds.THRESHOLDS, seed, count, round(10 * beta))
        scores = paper_scores(score, rng, frames if beta == 2 else frames // 10, None, beta, count)
        for column, pf in enumerate(levels):
            if beta == 2 or (pf <= HIGHEST_PF and pf * len(scores) >= FEWEST_EXCEEDING):
                tau[row, column] = max(tau[row, column], order_statistic(scores, pf))
        on_step(done, len(cases))
    path = thresholds_path(model_path(name_or_path))
    Thresholds(
        model_sha256=sha256,
        pf=levels,
        receivers=list(receivers),
        tau=np.maximum.accumulate(tau, axis=1).round(4).tolist(),
        method=f"sensed calibrate --simulated --noise-frames {frames} --seed {seed}",
    ).write(path)
    return path
