"""What fine-tuning gains on real noise."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from sensed.lab import seeds
from sensed.lab.calibration import calibrate
from sensed.lab.evaluation.measures import Job, Measure, Plan
from sensed.lab.evaluation.real import Entry, entries
from sensed.settings import TuningOptions
from sensed.stream import CHANNEL_RATE_HZ

_FEWEST_CHANNEL_SECONDS = 3.0


def own_data(plan: Plan) -> list[Job]:
    """Each recording that has enough noise stands for a site."""
    sites = [
        entry
        for entry in entries(plan)
        if sum(end_s - start_s for start_s, end_s in entry.seconds(entry.quiet)) * (entry.rate_hz // CHANNEL_RATE_HZ)
        >= _FEWEST_CHANNEL_SECONDS
    ]
    return [partial(_site, plan, entry) for entry in sites]


def _site(plan: Plan, entry: Entry) -> list[Measure]:
    """The two halves of its noise become two recordings: one to train on, one held out."""
    from sensed.lab import finetuning
    from sensed.lab.recorded import read_split

    samples = entry.samples()
    noise = np.concatenate([samples[first:end] for first, end in entry.quiet])
    with TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{half}.cf32") for half in ("first", "second")]
        for path, half in zip(paths, np.array_split(noise, 2), strict=True):
            half.tofile(path)
        tuning = TuningOptions(rate=entry.rate_hz)
        data, held_out = read_split(paths, tuning, seeds.generator(seeds.TRAINING, plan.seed))
        count = plan.trials(finetuning.EXAMPLES)
        model = finetuning.fine_tune(plan.detector, data, Path(scratch, "model"), count, plan.seed, lambda *_: None)
        calibrate(str(model), plan.trials(50_000, 2000), plan.seed, receivers=[1])
        finetuning.raise_thresholds(model, data.noise)
        measures = finetuning.gain(plan.detector, model, held_out, plan.seed)
    return [replace(one, case={"file": entry.name, **one.case}) for one in measures]
