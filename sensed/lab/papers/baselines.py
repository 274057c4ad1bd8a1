"""The networks that BCAM-Net's paper compares it with.

It gives a sentence and a parameter count for each, so these are reconstructions. Each takes float32
[batch, receiver, 256, 2], treats every receiver alike, and averages over them before its last layer.
"""

import torch
from torch import Tensor, nn

from sensed.lab.network import CrossAttention, Network, difference
from sensed.lab.papers.transforms import FIRST_STRIDE, cwt, limited, stft
from sensed.stream import FRAME_SAMPLES


def _magnitude(planes: Tensor) -> Tensor:
    """[batch × receiver, 1, row, time]."""
    return (planes * planes).sum(2, keepdim=True).sqrt().flatten(0, 1)


def _by_receiver(values: Tensor, frames: Tensor) -> Tensor:
    return values.reshape(frames.shape[0], frames.shape[1], -1)


def _conv1d(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv1d(inputs, outputs, kernel, stride, bias=False), nn.BatchNorm1d(outputs), nn.ReLU())


def _conv2d(inputs: int, outputs: int, kernel: int, stride: int, padding: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False), nn.BatchNorm2d(outputs))


class StftCnn(Network):
    """Two convolutions on the spectrogram."""

    def __init__(self) -> None:
        super().__init__()
        self.transform = stft(64, 32)
        self.body = nn.Sequential(
            *(_conv2d(1, 16, 3, 1, 1), nn.MaxPool2d(2), nn.ReLU()),
            *(_conv2d(16, 32, 3, 1, 1), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * 16 * 2, 100), nn.ReLU()),
        )
        self.head = nn.Linear(100, 2)

    def forward(self, frames: Tensor) -> Tensor:
        return difference(self.head(_by_receiver(self.body(_magnitude(self.transform(frames))), frames).mean(1)))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.main = nn.Sequential(_conv2d(inputs, outputs, 3, stride, 1), nn.ReLU(), _conv2d(outputs, outputs, 3, 1, 1))
        self.shortcut = nn.Identity() if stride == 1 else _conv2d(inputs, outputs, 1, stride, 0)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.main(x) + self.shortcut(x))


class WtResNet(Network):
    """A residual network on the magnitude of the paper's wavelet transform."""

    def __init__(self) -> None:
        super().__init__()
        self.transform = cwt(FIRST_STRIDE)
        self.body = nn.Sequential(
            _conv2d(1, 16, 3, 3, 0), nn.ReLU(), _Residual(16, 32, 2), _Residual(32, 64, 2), _Residual(64, 64, 1)
        )
        self.head = nn.Linear(64, 2)

    def forward(self, frames: Tensor) -> Tensor:
        pooled = self.body(_magnitude(self.transform(frames))).mean((2, 3))
        return difference(self.head(_by_receiver(pooled, frames).mean(1)))


class _Encoder(nn.Module):
    """PyTorch's own encoder layer exports with a fixed number of tokens, which here is the number of receivers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), CrossAttention(width, width, 4)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        normal = self.norm(tokens)
        weights, value = self.attention.attend(normal, normal)
        tokens = tokens + self.attention.out((weights @ value).transpose(1, 2).flatten(2))
        result: Tensor = tokens + self.feed(tokens)
        return result


class CnnTransformer(Network):
    """Convolutions along each receiver's samples, then a transformer across the receivers."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(_conv1d(2, 32, 16, 4), _conv1d(32, 64, 5, 2))
        self.across = nn.Sequential(nn.Linear(64, 192), *(_Encoder(192) for _ in range(3)), nn.LayerNorm(192))
        self.head = nn.Linear(192, 2)

    def forward(self, frames: Tensor) -> Tensor:
        pooled = self.body(limited(frames).flatten(0, 1).transpose(1, 2)).mean(2)
        return difference(self.head(self.across(_by_receiver(pooled, frames)).mean(1)))


class Tfcfn(Network):
    """A GRU on the samples, eight at a time, asks one way of convolutions on the spectrum."""

    def __init__(self) -> None:
        super().__init__()
        self.transform = stft(FRAME_SAMPLES, FRAME_SAMPLES, taper=False)
        self.gru = nn.GRU(16, 64, batch_first=True)
        self.spectrum = nn.Sequential(_conv1d(1, 32, 8, 4), _conv1d(32, 64, 5, 2))
        self.asks = CrossAttention(64, 64, 4)
        self.head = nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 2))

    def forward(self, frames: Tensor) -> Tensor:
        steps, _ = self.gru(limited(frames).reshape(-1, FRAME_SAMPLES // 8, 16))
        bands = self.spectrum(_magnitude(self.transform(frames))[..., 0]).transpose(1, 2)
        fused = torch.cat([steps.mean(1), self.asks(steps, bands)], 1)
        return difference(self.head(_by_receiver(fused, frames).mean(1)))
