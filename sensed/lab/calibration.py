"""Measure τ* on fresh simulated noise."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from sensed.detect.detector import score_in_batches
from sensed.detect.registry import load_model, model_path, thresholds_path
from sensed.detect.thresholds import FEWEST_EXCEEDING, HIGHEST_PF, MEASURED_PF, Thresholds, order_statistic
from sensed.lab import seeds
from sensed.lab.examples import paper_frames
from sensed.stream import FRAME_SAMPLES, Floats

RECEIVERS = (1, 2, 3, 4, 8, 16)
PEAKY_BETAS = (0.3, 0.5, 0.7, 1.0, 1.4)
PAPER_RECEIVERS = (1, 2, 4, 16)
PAPER_FRAMES = 40_000
_CHUNK_FRAMES = 500


def paper_scores(
    score: Callable[..., Floats],
    rng: np.random.Generator,
    count: int,
    snr_db: float | None,
    beta: float,
    receivers: int,
    samples: int = FRAME_SAMPLES,
) -> Floats:
    sizes = np.diff([*range(0, count, _CHUNK_FRAMES), count])
    return np.concatenate([score(paper_frames(rng, size, snr_db, beta, receivers, samples)) for size in sizes])


def _cases(betas: Sequence[float] | None, frames: int, receivers: Sequence[int]) -> list[tuple[int, float, int]]:
    """Receivers, β and frames.

    A paper's detector takes as long again for each receiver, so more receivers get fewer frames, down to a tenth.
    """
    if betas is None:
        return [(n, beta, frames if beta == 2 else frames // 10) for n in receivers for beta in (2.0, *PEAKY_BETAS)]
    fewest = min(frames, max(frames // 10, 2000))
    return [(n, beta, max(frames // n, fewest)) for n in receivers for beta in betas]


def calibrate(
    name_or_path: str,
    frames: int | None,
    seed: int = 0,
    receivers: Sequence[int] | None = None,
    on_step: Callable[[int, int], None] = lambda done, total: None,
    *,
    usual_frames: int = 600_000,
) -> Path:
    """Store the highest order statistic among Gaussian noise (`frames` of it) and the model's peakier kinds."""
    model = load_model(name_or_path)
    betas = model.traits.noise_betas
    frames = frames or (PAPER_FRAMES if betas else usual_frames)
    receivers = receivers or (PAPER_RECEIVERS if betas else RECEIVERS)
    cases = _cases(betas, frames, receivers)
    fewest = min(size for _, beta, size in cases if beta == 2)
    levels = [pf for pf in MEASURED_PF if pf * fewest >= FEWEST_EXCEEDING]
    score = partial(score_in_batches, model.scorer, batch_rows=model.batch_rows)
    tau = np.full((len(receivers), len(levels)), -np.inf)
    for done, (count, beta, size) in enumerate(cases, 1):
        rng, row = seeds.generator(seeds.THRESHOLDS, seed, count, round(10 * beta)), receivers.index(count)
        scores = paper_scores(score, rng, size, None, beta, count)
        for column, pf in enumerate(levels):
            if beta == 2 or (pf <= HIGHEST_PF and pf * len(scores) >= FEWEST_EXCEEDING):
                tau[row, column] = max(tau[row, column], order_statistic(scores, pf))
        on_step(done, len(cases))
    path = thresholds_path(model_path(name_or_path))
    Thresholds(
        model_sha256=model.sha256,
        pf=levels,
        receivers=list(receivers),
        tau=np.maximum.accumulate(tau, axis=1).round(4).tolist(),
        method=f"sensed calibrate --simulated --noise-frames {frames} --seed {seed}",
    ).write(path)
    return path
