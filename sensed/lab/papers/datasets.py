"""The fixed data sets that the papers train on, split as they split them."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from sensed.detect.features import SHORT_FRAME_SAMPLES
from sensed.lab import seeds
from sensed.lab.examples import paper_frames
from sensed.stream import FRAME_SAMPLES, Floats, Samples

Labelled = tuple[Samples, Floats]
"""[example, receiver, sample], and 1 for each occupied example."""


@dataclass(frozen=True)
class Dataset:
    """QPSK in flat Rayleigh fading. Half the examples are noise, whose power is the same with and without a signal."""

    name: str
    snrs_db: tuple[int, ...]
    per_snr: int
    receivers: int
    samples: int
    betas: tuple[float, ...]
    """Each shape of noise gets an equal share, so one that is listed twice gets two."""
    tenths: tuple[int, int, int]
    """For training, validation and testing."""

    @property
    def training_examples(self) -> int:
        return len(self.snrs_db) * self.per_snr * self.tenths[0] // 10

    def frames(self, rng: np.random.Generator, count: int, snr_db: float | None, beta: float) -> Samples:
        return paper_frames(rng, count, snr_db, beta, self.receivers, self.samples)


# The paper has β 0.5 alone. A network that never saw Gaussian noise, which radios have, can take it for a signal.
BCAM_NET = Dataset("bcam-net", tuple(range(-20, 1, 2)), 2000, 4, FRAME_SAMPLES, (0.5, 0.5, 0.5, 2.0), (7, 2, 1))
ML_COMPARISON = Dataset("ml-comparison", tuple(range(-20, 21, 2)), 300, 1, SHORT_FRAME_SAMPLES, (2.0,), (8, 1, 1))


@lru_cache(maxsize=1)
def split(dataset: Dataset, seed: int) -> list[Labelled]:
    """The examples for training, validation and testing."""
    rng = seeds.generator(seeds.TRAINING, seed)
    count = dataset.per_snr // (2 * len(dataset.betas))
    cases = [(level, beta) for snr_db in dataset.snrs_db for level in (None, snr_db) for beta in dataset.betas]
    frames = np.concatenate([dataset.frames(rng, count, *case) for case in cases])
    labels = np.repeat([snr_db is not None for snr_db, _ in cases], count).astype(np.float32)
    parts = np.split(rng.permutation(len(frames)), np.cumsum(dataset.tenths[:2]) * len(frames) // 10)
    return [(frames[part], labels[part]) for part in parts]
