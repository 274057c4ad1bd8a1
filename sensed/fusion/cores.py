"""Score large batches on several cores. ONNX Runtime and NumPy release the interpreter's lock while they work."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from sensed.detect.detector import Detector
from sensed.stream import Floats, Samples


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_cores(detector: Detector, threads: int) -> Detector:
    """The same scores. A batch that one call can take stays on the caller's thread, so a light load uses one core."""
    if threads == 1:
        return detector
    pool = ThreadPoolExecutor(threads, thread_name_prefix="score")

    def score(frames: Samples) -> Floats:
        n_parts = -(-len(frames) * max(frames.shape[1], 2) // detector.batch_rows)
        if n_parts <= 1:
            return detector.scorer(frames)
        return np.concatenate(list(pool.map(detector.scorer, np.array_split(frames, min(n_parts, len(frames))))))

    return replace(detector, scorer=score, batch_rows=detector.batch_rows * threads * 4)
