"""A scorer of frames with its thresholds, and the scorer that runs an ONNX graph."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike

from sensed.detect.features import SHORT_FRAME_SAMPLES
from sensed.detect.thresholds import Thresholds
from sensed.errors import InputError
from sensed.stream import FRAME_SAMPLES, MAX_RECEIVERS, Floats, Samples

Scorer = Callable[[Samples], Floats]
"""Contiguous complex64 [batch, receiver, 256] to [batch]."""


@dataclass(frozen=True)
class Detector:
    name: str
    scorer: Scorer
    thresholds: Thresholds
    batch_rows: int = 256
    """Frames times receivers in one call of the scorer: enough to spread its overhead, few enough to stay in cache."""
    any_length: bool = False
    """It also takes frames of any multiple of 64 samples."""
    default_pf: float = 0.001
    may_skip: bool = False
    """It may be too slow for live input, and then scores every k-th frame."""
    votes: Callable[[int], int] | None = None
    """Under hard fusion, how many of the receivers present must agree."""

    def score(self, frames: ArrayLike) -> Floats:
        """Score [batch, receivers, 256] frames whose noise has unit power. Higher means more likely occupied."""
        return score_in_batches(self.scorer, frames, self.batch_rows, self.any_length)

    def threshold(self, pf: float | None = None, receivers: int = 1) -> float:
        """τ*: noise alone scores this or more with probability `pf`."""
        return self.thresholds.at(self.default_pf if pf is None else pf, receivers)


def score_in_batches(scorer: Scorer, frames: ArrayLike, batch_rows: int, any_length: bool = False) -> Floats:
    frames = np.ascontiguousarray(frames, np.complex64)
    length = frames.shape[2] if frames.ndim == 3 else 0
    fits = length == FRAME_SAMPLES or (any_length and length and length % SHORT_FRAME_SAMPLES == 0)
    if not fits or not 1 <= frames.shape[1] <= MAX_RECEIVERS:
        wanted = f"a multiple of {SHORT_FRAME_SAMPLES}" if any_length else FRAME_SAMPLES
        raise InputError(f"frames must be [batch, 1 to {MAX_RECEIVERS} receivers, {wanted}], not {list(frames.shape)}")
    scores = np.empty(len(frames), np.float32)
    size = max(1, batch_rows * FRAME_SAMPLES // length // max(2, frames.shape[1]))
    for first in range(0, len(frames), size):
        batch = frames[first : first + size]
        if not np.isfinite(batch.view(np.float32)).all():
            raise InputError("frames hold NaN or infinity: leave those frames out, since their state is unknown")
        scores[first : first + size] = scorer(batch)
    return scores


def onnx_scorer(graph: bytes) -> Scorer:
    """Run a graph from float32 [batch, receiver, 256, 2] to [batch]."""
    run = onnx_function(graph)
    return lambda frames: run(frames.view(np.float32).reshape(*frames.shape, 2))


def onnx_runtime() -> ModuleType:
    """The library, with its telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # only read as the library loads
    onnxruntime = import_module("onnxruntime")
    onnxruntime.disable_telemetry_events()  # in case the caller had loaded it already
    return onnxruntime


def onnx_function(graph: bytes) -> Callable[[Floats], Floats]:
    """Run a graph of one input and one output, on the calling thread alone."""
    onnxruntime = onnx_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # it keeps a plan for every batch size that it has ever seen
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda values: np.asarray(session.run(None, {name: values})[0])
