"""Fit a model to a user's own recordings, and measure what that gained on those that were held out."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from sensed.detect.detector import Detector
from sensed.detect.registry import load_detector, load_model, model_path, read_manifest, thresholds_path
from sensed.detect.thresholds import FEWEST_EXCEEDING, HIGHEST_PF, order_statistic
from sensed.errors import InputError
from sensed.lab import examples, seeds, signals
from sensed.lab.evaluation.measures import Case, Measure, proportion
from sensed.lab.papers.datasets import Labelled
from sensed.lab.recorded import Recorded
from sensed.lab.training import OnStep, Run, recipe_for
from sensed.stream import FRAME_SAMPLES, Samples

EXAMPLES, _BATCH = 204_800, 256
_LEARNING_RATE = 1e-3
_OWN_EXAMPLES = {1: 96, 2: 16, 4: 16}
"""By receivers. The batch's other half is simulated, so that the model keeps what it knew."""
_ANNOTATED_EXAMPLES = 16
_TEST_SIGNALS = 10_000


def _drawn(rng: np.random.Generator, frames: Samples, count: int, receivers: int) -> Samples:
    """Different frames for each receiver, each turned by a phase of its own, so that few go a long way."""
    chosen = frames[rng.choice(len(frames), (count, receivers), replace=len(frames) < count * receivers)]
    return np.asarray(chosen * signals.rotation(rng.random((count, receivers, 1))))


def _batch(data: Recorded, rng: np.random.Generator, count: int) -> list[Labelled]:
    groups = examples.field_batch(rng, count // 2)
    groups += [examples.in_own_noise(rng, _drawn(rng, data.noise, size, n)) for n, size in _OWN_EXAMPLES.items()]
    if len(data.occupied):
        groups.append((_drawn(rng, data.occupied, _ANNOTATED_EXAMPLES, 1), np.ones(_ANNOTATED_EXAMPLES, np.float32)))
    return groups


def starting_point(init: str) -> Path:
    """The model to fine-tune, if it is one that can be."""
    load_model(init)
    if not (path := model_path(init)).with_suffix(".npz").is_file():
        raise InputError(f"{init} has no weights (.npz) to start from: give bcam, or a network that you trained")
    return path


def fine_tune(init: str, data: Recorded, out: Path, count: int | None, seed: int, on_step: OnStep) -> Path:
    start = starting_point(init)
    if out.resolve() == start.parent.resolve():
        raise InputError(f"the new model would replace {start}, which it starts from: choose another --out")
    manifest = read_manifest(start)
    recipe = replace(
        recipe_for(manifest.name),
        data=partial(_batch, data),
        examples=count or EXAMPLES,
        batch=_BATCH,
        learning_rate=_LEARNING_RATE,
        annealed=True,
        frozen_from=0,
    )
    digest = hashlib.sha256(data.noise.tobytes() + data.occupied.tobytes()).hexdigest()
    source = (
        f"the model {manifest.sha256[:12]}, then half simulation and half {len(data.noise)} frames of noise and"
        f" {len(data.occupied)} annotated ones (hash {digest[:12]}) from {len(data.names)} recording(s)"
    )
    run = Run(manifest.name, recipe, seed, f"sensed train --data DIR --init {start.stem}", source, start)
    return run.train(out, on_step, manifest.traits)


def raise_thresholds(model: Path, noise: Samples) -> None:
    """Lift τ* wherever one receiver's own noise needs more than simulated noise did."""
    detector = load_detector(model)
    table, scores = detector.thresholds, detector.score(noise[:, None])
    lifts, lift = [], 0.0
    for pf, simulated in zip(table.pf, table.tau[0], strict=True):
        if pf <= HIGHEST_PF and pf * len(scores) >= FEWEST_EXCEEDING:  # rarer levels keep the last lift
            lift = max(order_statistic(scores, pf) - simulated, 0)
        lifts.append(lift)
    tau = np.maximum.accumulate(np.add(table.tau, lifts), axis=1).round(4).tolist()
    method = f"{table.method}, then raised to hold on {len(scores)} recorded frames"
    table.model_copy(update={"tau": tau, "method": method}).write(thresholds_path(model))


def gain(init: str, model: Path, held_out: Recorded, seed: int) -> list[Measure]:
    """Both models on the same frames, with one receiver."""
    rng = seeds.generator(seeds.TESTING, seed, 20)
    noise = _drawn(rng, held_out.noise, _TEST_SIGNALS, 1)
    clean = examples.faded(rng, signals.waveform("lora7", rng), len(noise), 1, np.array(0.0))
    clean /= np.sqrt(np.mean(np.abs(clean) ** 2, -1, keepdims=True))
    occupied = {"LoRa SF7 at -7 dB": noise + clean * 10 ** (-7 / 20), "annotated": held_out.occupied[:, None]}
    return [
        measure
        for name, detector in (("before", load_detector(init)), ("after", load_detector(model)))
        for measure in _measures(name, detector, held_out.noise.reshape(-1, 1, FRAME_SAMPLES), occupied)
    ]


def _measures(name: str, detector: Detector, noise: Samples, occupied: dict[str, Samples]) -> Iterator[Measure]:
    noise_scores = detector.score(noise)
    for pf in (0.01, 0.001):
        if pf >= detector.thresholds.pf[-1]:
            alarms = int(np.sum(noise_scores >= detector.threshold(pf, 1)))
            yield proportion("measured pf", {"model": name, "asked": pf}, alarms, len(noise))
    for signal, frames in occupied.items():
        if len(frames):
            hits = int(np.sum(detector.score(frames) >= order_statistic(noise_scores, 0.01)))
            case: Case = {"model": name, "signal": signal}
            yield proportion("pd at a true pf of 0.01", case, hits, len(frames))
