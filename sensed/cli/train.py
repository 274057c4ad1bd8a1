"""`sensed train`: train BCAM-Net on simulated examples, export it, and measure its thresholds."""

import logging
from pathlib import Path
from typing import Literal

from pydantic import Field

from sensed.cli.progress import progress
from sensed.errors import InputError
from sensed.settings import Options, UserPath

log = logging.getLogger(__name__)


class Settings(Options):
    model: Literal["bcam", "bcam-paper"] = "bcam"
    """The configuration to train."""
    out: UserPath = Path("runs")
    """Folder for the model, its manifest, its thresholds and a checkpoint. Run again with the same one to resume."""
    examples: int | None = Field(None, ge=1)
    """Examples to train on. Default: the model's full recipe."""
    noise_frames: int = Field(200_000, ge=1000, le=10**8)
    """Frames of noise behind each threshold. The lowest Pf is 20 over this."""
    seed: int = Field(0, ge=0)
    """Seed of the simulation."""


def main(settings: Settings) -> None:
    from sensed.lab.calibration import calibrate

    try:
        from sensed.lab.training import train
    except ModuleNotFoundError as error:
        raise InputError(f"training needs {error.name}: install the extra, with `pip install '.[lab]'`") from None

    losses: list[float] = []
    with progress("training") as show:

        def on_step(step: int, steps: int, loss: float) -> None:
            losses[:] = [*losses[-199:], loss]
            show(step, steps, f"(loss {sum(losses) / len(losses):.4f})")

        model = train(settings.model, settings.out, count=settings.examples, seed=settings.seed, on_step=on_step)
    with progress("measuring thresholds") as show:
        calibrate(str(model), settings.noise_frames, settings.seed, on_step=lambda done, total: show(done, total, ""))
    log.info("done: use it with --detector %s", model)
