"""The first paper's time-frequency images and its sequence, as layers without parameters."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sensed.dsp import wavelet
from sensed.stream import FRAME_SAMPLES

FIRST_STRIDE = (4, 32)
"""In rows and samples. The paper leaves it open, and its shortest wavelet is 14 samples wide on either side."""
_LIMIT = 1e4
"""80 dB over the noise, which keeps every product within float32."""


def constant(values: np.ndarray) -> Tensor:
    return nn.Buffer(torch.tensor(np.ascontiguousarray(values), dtype=torch.float32), persistent=False)


def limited(frames: Tensor) -> Tensor:
    return frames.clamp(-_LIMIT, _LIMIT)


class Filters(nn.Module):
    """Kernels [row, lag] at some positions: [batch, receiver, 256, 2] to [batch, receiver, 2, row, position]."""

    def __init__(self, kernels: np.ndarray, positions: np.ndarray) -> None:
        super().__init__()
        self.rows, self.length = kernels.shape
        from_i, from_q = np.vstack([kernels.real, kernels.imag]), np.vstack([-kernels.imag, kernels.real])
        weights = np.stack([from_i.T, from_q.T], 1).reshape(2 * self.length, 2 * self.rows)
        self.weights = constant(np.where(np.abs(weights) < 1e-12, 0, weights))  # subnormal numbers are very slow
        self.positions: list[int] = positions.tolist()
        self.inside = constant(positions >= 0)

    def forward(self, frames: Tensor) -> Tensor:
        margin = self.length // 2 + 1
        padded = functional.pad(limited(frames).flatten(2), (2 * margin, 2 * margin))
        windows = torch.stack([padded[..., 2 * (at + 1) : 2 * (at + 1 + self.length)] for at in self.positions], 2)
        planes = (windows @ self.weights).transpose(2, 3) * self.inside
        return planes.reshape(-1, frames.shape[1], 2, self.rows, len(self.positions))


def cwt(stride: tuple[int, int] | None = None) -> Filters:
    """Equations 4 to 8: the one-sided 128 × 256 transform.

    Given a stride, only the 3 × 3 patches that a padded convolution of that stride reads, side by side.
    """
    kernels = wavelet.paper_kernels()
    if stride is None:
        return Filters(kernels, np.arange(FRAME_SAMPLES))
    rows, positions = (
        (np.arange(0, size, step, dtype=int)[:, None] + np.arange(-1, 2)).ravel()
        for size, step in zip((wavelet.PAPER_ROWS, FRAME_SAMPLES), stride, strict=True)
    )
    return Filters(kernels[rows] * (rows >= 0)[:, None], positions)


def stft(length: int, hop: int, taper: bool = True) -> Filters:
    """Two-sided, with a Hann window or none, and scaled so that noise keeps its power."""
    window = np.hanning(length + 2)[1:-1] if taper else np.ones(length)
    kernels = np.exp(-2j * np.pi * np.outer(np.arange(length) / length - 0.5, np.arange(length))) * window
    return Filters(kernels / np.linalg.norm(window), np.arange(hop // 2, FRAME_SAMPLES, hop))


def magnitude_and_phase(frames: Tensor) -> Tensor:
    """Equations 9 and 10: [batch, 256, 2] of the receivers' plain average."""
    mean = limited(frames).mean(1)
    power = (mean * mean).sum(-1)
    magnitude = torch.sqrt(power / (power.mean(1, keepdim=True) + 1e-12))
    # The exported atan2 divides by I, and takes a Q of zero for negative.
    i, q = (torch.where(part == 0, 1e-20, part) for part in mean.unbind(-1))
    return torch.stack([magnitude, torch.atan2(q, i)], -1)
