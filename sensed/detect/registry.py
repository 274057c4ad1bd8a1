"""Find a detector by name or path, and check that its model, manifest and thresholds belong together."""

import hashlib
from pathlib import Path

from pydantic import JsonValue

from sensed.detect import eigen
from sensed.detect.detector import Detector, Scorer, onnx_scorer
from sensed.detect.stored import Stored
from sensed.detect.thresholds import Thresholds
from sensed.errors import InputError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries both folders inside the package; a checkout has them beside it.
_DATA = _PACKAGE if (_PACKAGE / "models").is_dir() else _PACKAGE.parent
_CLASSICAL: dict[str, tuple[Scorer, str]] = {"eigen": (eigen.score, eigen.DEFINITION)}
_REMEDY = "reinstall sensed, or make your own model again with `sensed train`"


class Manifest(Stored):
    name: str
    sha256: str
    inputs: str
    output: str
    parameters: int
    batch_rows: int
    recipe: dict[str, JsonValue]


def detector_names() -> list[str]:
    return sorted([*_CLASSICAL, *(path.stem for path in (_DATA / "models").glob("*.onnx"))])


def model_path(name_or_path: str | Path) -> Path:
    """Where the detector's model is. A classical detector has no such file, but its thresholds are found from it."""
    if str(name_or_path) in detector_names():
        return _DATA / "models" / f"{name_or_path}.onnx"
    path = Path(name_or_path)
    if path.is_dir() and len(models := list(path.glob("*.onnx"))) == 1:
        return models[0]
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


def load_scorer(name_or_path: str | Path) -> tuple[Scorer, str, int]:
    """A detector without thresholds: its scorer, its hash, and the rows that it takes at once."""
    if str(name_or_path) in _CLASSICAL:
        scorer, definition = _CLASSICAL[str(name_or_path)]
        return scorer, hashlib.sha256(definition.encode()).hexdigest(), Detector.batch_rows
    path = model_path(name_or_path)
    manifest = Manifest.read(path.with_suffix(".json"), f"a model needs its manifest beside it; {_REMEDY}")
    graph = path.read_bytes()
    if hashlib.sha256(graph).hexdigest() != manifest.sha256:
        raise InputError(f"the model {path} is damaged, since its hash is not the one in its manifest: {_REMEDY}")
    try:
        return onnx_scorer(graph), manifest.sha256, manifest.batch_rows
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise InputError(f"ONNX Runtime cannot load {path} ({error}): {_REMEDY}") from None


def load_detector(name_or_path: str | Path = "bcam") -> Detector:
    """Load a shipped detector by name, or your own by the path of its .onnx file or folder."""
    scorer, sha256, batch_rows = load_scorer(name_or_path)
    model = model_path(name_or_path)
    path, remedy = thresholds_path(model), f"measure them with `sensed calibrate --simulated --detector {name_or_path}`"
    thresholds = Thresholds.read(path, remedy)
    if thresholds.model_sha256 != sha256:
        raise InputError(f"the thresholds in {path} were measured for another model (the hashes differ): {remedy}")
    return Detector(model.stem, scorer, thresholds, batch_rows)
