"""Random streams by purpose, so that training, thresholds and tests never share data, whatever seed a user gives."""

import numpy as np

TRAINING, THRESHOLDS, TESTING, SCENES = range(1, 5)


def generator(purpose: int, *seed: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(len(seed), spawn_key=(purpose, *seed)))
