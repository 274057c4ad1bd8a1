"""Every detector that can be trained: its network, its data and its settings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sensed.lab import examples
from sensed.lab.network import CONFIGS, BcamNet, Network
from sensed.lab.papers import baselines, classifiers
from sensed.lab.papers.datasets import BCAM_NET, ML_COMPARISON, Dataset, Labelled

Batches = Callable[[np.random.Generator, int], list[Labelled]]


@dataclass(frozen=True)
class Recipe:
    network: Callable[[], Network]
    data: Batches | Dataset
    """Fresh examples for each step, or a fixed set."""
    examples: int
    """To learn from by gradient, repeats included. Zero where `Network.prepare` does all the learning."""
    batch: int = 64
    learning_rate: float = 8e-4
    weight_decay: float = 0.01
    label_smoothing: float = 0
    annealed: bool = False
    """Warm up, and decay along a cosine."""
    frozen_from: float = 1
    """The share of the run after which the normalisation's statistics stay as they are."""
    features: str | None = None
    """A key of `FEATURES`, for a network that takes features in place of frames."""
    batch_rows: int = 32
    """For inference: see `Detector`."""


def _first_paper(network: Callable[[], Network]) -> Recipe:
    return Recipe(network, BCAM_NET, 40 * BCAM_NET.training_examples, label_smoothing=0.1)


def _second_paper(network: Callable[[], Network], epochs: int = 0) -> Recipe:
    count = epochs * ML_COMPARISON.training_examples
    return Recipe(network, ML_COMPARISON, count, learning_rate=1e-3, weight_decay=0, features="signal")


_BCAM = partial(BcamNet, CONFIGS["bcam"])
_ONE_FEATURE = Recipe(classifiers.Svm, BCAM_NET, 0)
RECIPES = {
    "bcam": Recipe(_BCAM, examples.field_batch, 5_120_000, 256, 4e-3, annealed=True, frozen_from=2 / 3, batch_rows=256),
    **{name: _first_paper(partial(BcamNet, config)) for name, config in CONFIGS.items() if name != "bcam"},
    "cnn-transformer": _first_paper(baselines.CnnTransformer),
    "wt-resnet": _first_paper(baselines.WtResNet),
    "tfcfn": _first_paper(baselines.Tfcfn),
    "stft-cnn": _first_paper(baselines.StftCnn),
    "ed-svm": replace(_ONE_FEATURE, features="energy"),
    "de-svm": replace(_ONE_FEATURE, features="entropy"),
    "rf": _second_paper(classifiers.Forest),
    "knn": _second_paper(classifiers.Neighbours),
    "svm": _second_paper(classifiers.Svm),
    "cnn": _second_paper(classifiers.Cnn, epochs=30),
    "autoencoder": _second_paper(classifiers.Autoencoder, epochs=30),
}
GROUPS = {
    paper.name: [name for name, recipe in RECIPES.items() if recipe.data == paper]
    for paper in (BCAM_NET, ML_COMPARISON)
}
"""Each paper's name stands for all of its detectors."""
