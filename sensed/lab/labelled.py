"""Save a scene as a recording whose SigMF annotations say what was sent."""

from pathlib import Path

from sensed.errors import InputError
from sensed.lab.scenes import Scene
from sensed.sources import sigmf
from sensed.sources.formats import FORMATS, sample_format


def save_labelled(scene: Scene, receiver: int, path: Path, center_hz: float, format: str | None) -> Path:
    """Write a raw file where the suffix names a format, and otherwise a SigMF pair. Returns the samples' path."""
    raw = path.suffix[1:].lower() in FORMATS
    if raw and format and sample_format(format) != sample_format(path.suffix[1:]):
        raise InputError(f"--format {format} contradicts the name {path.name}: leave it out")
    format = path.suffix[1:] if raw else sample_format(format or "cu8").name
    description = {"core:description": f"Simulated by sensed, with seed {scene.seed} and noise of shape {scene.beta:g}"}
    annotations = [
        sigmf.Annotation(
            round(packet.start_s * scene.rate_hz),
            round(packet.duration_s * scene.rate_hz),
            packet.kind,
            center_hz + packet.offset_hz - packet.width_hz / 2,
            center_hz + packet.offset_hz + packet.width_hz / 2,
            f"SNR {packet.snr_db:g} dB",
        )
        for packet in scene.packets
    ]
    try:
        if not raw:
            with sigmf.SigmfWriter(
                path, format=format, rate_hz=scene.rate_hz, center_hz=center_hz, fields=description
            ) as writer:
                for iq in scene.blocks(receiver):
                    writer.write(iq)
                writer.annotate(annotations)
            return writer.data_path
        meta_path = sigmf.sidecar_paths(path)[0]
        if path.exists() or meta_path.exists():
            raise InputError(f"{path} or its metadata already exists: choose another name, or remove it")
        scene.write(path, receiver)
        meta = sigmf.new_meta(format, scene.rate_hz, {**description, "core:dataset": path.name})
        meta["captures"].append(sigmf.new_capture(0, center_hz, None))
        meta["annotations"] += [annotation.as_json() for annotation in annotations]
        sigmf.write_meta(meta_path, meta)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another place") from None
    return path
