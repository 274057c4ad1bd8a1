"""`sensed train`: train detectors on simulation, or fit one to your recordings; export, and measure thresholds."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from sensed.cli.progress import progress
from sensed.errors import InputError
from sensed.settings import OneOrMore, TuningOptions, UserPath

log = logging.getLogger(__name__)


class Settings(TuningOptions):
    model: Annotated[list[str], OneOrMore] = []
    """A detector to train from nothing, or all of a paper's: bcam-net, ml-comparison. Default: bcam."""
    data: Annotated[list[UserPath], OneOrMore] = []
    """Your own recordings, or a folder of them: annotated SigMF, or noise alone. All their channels are used."""
    init: str | None = None
    """With --data: the name or path of the model to start from. Default: bcam."""
    out: UserPath = Path("runs")
    """Folder for the model, its manifest, its thresholds and a checkpoint. Run again with the same one to resume."""
    examples: int | None = Field(None, ge=1)
    """Examples to train each network on. Default: its full recipe, or 204,800 with --data."""
    beta: float | None = Field(None, ge=0.2, le=2)
    """Train a paper's detector on noise of this shape alone."""
    noise_frames: int | None = Field(None, ge=1000, le=10**8)
    """Frames of noise behind each threshold. Default: 200,000, or 40,000 for a paper's detector."""
    seed: int = Field(0, ge=0)
    """Seed of the simulation."""

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        if self.init and not self.data:
            raise ValueError("--init names the model to fit to your recordings: give those with --data")
        if self.data and (self.model or self.beta):
            raise ValueError("--data goes with --init, which names the model to start from, not with --model or --beta")
        return self


def main(settings: Settings) -> None:
    for module in ("torch", "onnx", "sklearn"):
        if not find_spec(module):
            raise InputError(f"training needs {module}: install the extra, with `pip install '.[lab]'`")
    if settings.data:
        return _fine_tune(settings)
    from sensed.lab.recipes import GROUPS
    from sensed.lab.training import recipe_for, train

    names = [name for given in settings.model or ["bcam"] for name in GROUPS.get(given, [given])]
    for name in names:
        recipe_for(name, beta=settings.beta)  # refuse a bad one now, not after hours on the others
    for name in names:
        with _losses(name) as on_step:
            model = train(
                name, settings.out, count=settings.examples, seed=settings.seed, beta=settings.beta, on_step=on_step
            )
        if not _has_thresholds(model, settings):
            _calibrate(model, settings)
        log.info("done: use it with --detector %s", model)


def _fine_tune(settings: Settings) -> None:
    from sensed.lab import finetuning, seeds
    from sensed.lab.evaluation import display
    from sensed.lab.recorded import read_split

    finetuning.starting_point(init := settings.init or "bcam")
    data, held_out = read_split(settings.data, settings, seeds.generator(seeds.TRAINING, settings.seed))
    log.info("%d frames of noise and %d annotated ones", len(data.noise), len(data.occupied))
    log.info("held out for the test: %s", ", ".join(held_out.names))
    with _losses(init) as on_step:
        model = finetuning.fine_tune(init, data, settings.out, settings.examples, settings.seed, on_step)
    _calibrate(model, settings)
    finetuning.raise_thresholds(model, data.noise)
    display.show("held-out", str(model), finetuning.gain(init, model, held_out, settings.seed))
    log.info("done: use it with --detector %s", model)


@contextmanager
def _losses(name: str) -> Iterator[Callable[[int, int, float], None]]:
    losses: list[float] = []
    with progress(f"training {name}") as show:

        def on_step(step: int, steps: int, loss: float) -> None:
            losses[:] = [*losses[-199:], loss]
            show(step, steps, f"(loss {sum(losses) / len(losses):.4f})")

        yield on_step


def _has_thresholds(model: Path, settings: Settings) -> bool:
    """From before an interruption, for the very same model."""
    from sensed.detect.registry import load_detector

    with suppress(InputError):
        return bool(load_detector(model)) and settings.noise_frames is None
    return False


def _calibrate(model: Path, settings: Settings) -> None:
    from sensed.lab.calibration import calibrate

    with progress("measuring thresholds") as show:
        frames, seed = settings.noise_frames, settings.seed
        calibrate(str(model), frames, seed, on_step=lambda done, total: show(done, total, ""), usual_frames=200_000)
