"""Hard fusion: each receiver decides alone, and a frame is occupied when k of the n present say so."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sensed.detect.detector import Detector
from sensed.detect.thresholds import sigmas
from sensed.errors import InputError
from sensed.stream import MAX_RECEIVERS, Floats, Samples

_RULES: dict[str, Callable[[int], int]] = {"or": lambda n: 1, "and": lambda n: n, "majority": lambda n: n // 2 + 1}


def with_fusion(detector: Detector, rule: str | int) -> Detector:
    """The detector under "soft" (as it is), "or", "and", "majority", or k votes (all, where fewer are present).

    The score is the k-th highest of the receivers' own, so it reaches τ* exactly when k of them do.
    """
    rule = str(rule).strip().lower()
    if rule == "soft":
        return detector
    if rule not in _RULES and not (rule.isdecimal() and 1 <= int(rule) <= MAX_RECEIVERS):
        raise InputError(f"--combine must be soft, or, and, majority, or 1 to {MAX_RECEIVERS} votes, not {rule!r}")
    votes = _RULES.get(rule) or (lambda n: min(int(rule), n))

    def score(frames: Samples) -> Floats:
        alone = detector.score(frames.reshape(-1, 1, frames.shape[2])).reshape(frames.shape[:2])
        return np.sort(alone, axis=1)[:, -votes(frames.shape[1])]

    table, counts = detector.thresholds, list(range(1, MAX_RECEIVERS + 1))
    curve = table.curve(1)
    tau = [[_own_threshold(*curve, pf, votes(n), n) for pf in table.pf] for n in counts]
    thresholds = table.model_copy(update={"receivers": counts, "tau": tau})
    return replace(detector, scorer=score, thresholds=thresholds, votes=votes)


def _own_threshold(scores: Floats, normal: Floats, pf: float, votes: int, receivers: int) -> float:
    """The level that `votes` or more of independent receivers exceed with probability `pf`."""
    from scipy.special import betaincinv

    wanted = sigmas(float(betaincinv(votes, receivers - votes + 1, pf)))
    # OR asks each receiver for as little as a sixteenth of the lowest Pf that was measured: carry the curve on.
    slope = (scores[-1] - scores[-3]) / (normal[-1] - normal[-3])
    return float(np.interp(wanted, normal, scores) + slope * max(wanted - normal[-1], 0))
