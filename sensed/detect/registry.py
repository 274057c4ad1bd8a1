"""Find a detector by name or path, and check that its model, manifest and thresholds belong together."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, JsonValue, model_validator

from sensed.detect import blocks, eigen, energy
from sensed.detect.detector import Detector, Scorer, onnx_function, onnx_scorer
from sensed.detect.features import FEATURES, SHORT_FRAME_SAMPLES
from sensed.detect.stored import Stored
from sensed.detect.thresholds import Thresholds
from sensed.errors import InputError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries both folders inside the package; a checkout has them beside it.
_DATA = _PACKAGE if (_PACKAGE / "models").is_dir() else _PACKAGE.parent
_REMEDY = "reinstall sensed, or make your own model again with `sensed train`"


class Traits(BaseModel, frozen=True):
    default_pf: float = Field(default=0.001, gt=0, lt=1)
    noise_betas: tuple[float, ...] | None = None
    """The shapes of noise that its thresholds must hold for. Default: all, from 0.3 to 2."""
    may_skip: bool = False
    """See `Detector`."""
    overruled: bool = False
    """See `energy.overruling`."""

    @classmethod
    def of_a_paper(cls, betas: Iterable[float]) -> Self:
        """A radio's noise is Gaussian, whatever the paper's was."""
        return cls(
            default_pf=0.01, noise_betas=tuple(sorted({2.0, *betas}, reverse=True)), may_skip=True, overruled=True
        )


class Manifest(Stored):
    name: str
    sha256: str
    inputs: str
    output: str
    parameters: int
    batch_rows: int
    recipe: dict[str, JsonValue]
    traits: Traits = Traits()
    features: str | None = None
    """Which of `FEATURES` the graph takes, if not frames."""
    noise_scores: list[float] = []
    """With features: one block's score in noise, at each of `blocks.NOISE_SIGMAS`."""

    @model_validator(mode="after")
    def _check_features(self) -> Self:
        if self.features and (self.features not in FEATURES or len(self.noise_scores) != len(blocks.NOISE_SIGMAS)):
            raise ValueError(f"features must be one of {', '.join(FEATURES)}, and come with their noise_scores")
        return self


@dataclass(frozen=True)
class Model:
    """A detector without thresholds."""

    scorer: Scorer
    sha256: str
    batch_rows: int = Detector.batch_rows
    any_length: bool = False
    traits: Traits = field(default_factory=Traits)


def _digest(definition: str) -> str:
    return hashlib.sha256(definition.encode()).hexdigest()


_CLASSICAL = {
    "eigen": Model(eigen.score, _digest(eigen.DEFINITION)),
    "energy": Model(
        energy.score, _digest(energy.DEFINITION), any_length=True, traits=Traits(default_pf=0.01, noise_betas=(2,))
    ),
}


def detector_names() -> list[str]:
    return sorted([*_CLASSICAL, *(path.stem for path in (_DATA / "models").glob("*.onnx"))])


def model_path(name_or_path: str | Path) -> Path:
    """Where the detector's model is. A classical detector has no such file, but its thresholds are found from it."""
    if str(name_or_path) in detector_names():
        return _DATA / "models" / f"{name_or_path}.onnx"
    path = Path(name_or_path)
    if path.is_dir() and len(models := list(path.glob("*.onnx"))) == 1:
        return models[0]
    if path.is_dir() and models:
        raise InputError(f"{path} holds {len(models)} models: name one, such as {min(models)}")
    if not path.is_file():
        names = ", ".join(detector_names())
        raise InputError(f"no detector {str(name_or_path)!r}: give one of {names}, or the path of an .onnx model")
    return path


def thresholds_path(model: Path) -> Path:
    """Beside the model, unless that is in a folder `models` with a folder `calibration` next to it."""
    folder = model.absolute().parent
    if folder.name == "models" and (folder.parent / "calibration").is_dir():
        folder = folder.parent / "calibration"
    return folder / f"{model.stem}.thresholds.json"


def read_manifest(model: Path) -> Manifest:
    return Manifest.read(model.with_suffix(".json"), f"a model needs its manifest beside it; {_REMEDY}")


def load_model(name_or_path: str | Path) -> Model:
    if str(name_or_path) in _CLASSICAL:
        return _CLASSICAL[str(name_or_path)]
    path = model_path(name_or_path)
    manifest = read_manifest(path)
    graph = path.read_bytes()
    if hashlib.sha256(graph).hexdigest() != manifest.sha256:
        raise InputError(f"the model {path} is damaged, since its hash is not the one in its manifest: {_REMEDY}")
    features = FEATURES[manifest.features] if manifest.features else None
    try:
        scorer = blocks.fused(onnx_function(graph), features, manifest.noise_scores) if features else onnx_scorer(graph)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise InputError(f"ONNX Runtime cannot load {path} ({error}): {_REMEDY}") from None
    scorer = energy.overruling(scorer) if manifest.traits.overruled else scorer
    any_length = features is not None and features.block_samples == SHORT_FRAME_SAMPLES
    return Model(scorer, manifest.sha256, manifest.batch_rows, any_length, manifest.traits)


def load_detector(name_or_path: str | Path = "bcam") -> Detector:
    """Load a shipped detector by name, or your own by the path of its .onnx file or folder."""
    model, file = load_model(name_or_path), model_path(name_or_path)
    path, remedy = thresholds_path(file), f"measure them with `sensed calibrate --simulated --detector {name_or_path}`"
    thresholds = Thresholds.read(path, remedy)
    if thresholds.model_sha256 != model.sha256:
        raise InputError(f"the thresholds in {path} were measured for another model (the hashes differ): {remedy}")
    default_pf = max(model.traits.default_pf, thresholds.pf[-1])
    return Detector(
        file.stem, model.scorer, thresholds, model.batch_rows, model.any_length, default_pf, model.traits.may_skip
    )
