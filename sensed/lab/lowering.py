"""The trained default network, laid out for ONNX Runtime. It has the same weights and gives the same scores.

Its images are so small that the library's convolutions spend their time between the loops. With the batch as the
innermost axis, each convolution is one long matrix product, and the attention around it works on long runs.
"""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from sensed.dsp.wavelet import ROWS
from sensed.lab.inputs import FieldInputs, pulse_evidence
from sensed.lab.network import BcamNet


class Lowered(nn.Module):
    """For one receiver alone, or for any larger number."""

    def __init__(self, network: BcamNet, receivers: int) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).eval()
        layout = FieldInputs.layout(receivers)
        places = _in_order(int(layout.max()) + 1, ROWS)[layout]
        for block in self.network.blocks:
            places = _lower(block, places)
        self._token_rows = places.flatten(1).T - 1

    def forward(self, frames: Tensor) -> Tensor:
        assert isinstance(self.network.inputs, FieldInputs)
        planes, sequence = self.network.inputs.compact(frames)
        cells = self.network.blocks(planes).reshape(self._token_rows.numel(), -1)
        tokens = cells[self._token_rows.flatten()].T.reshape(-1, *self._token_rows.shape)
        return self.network.fuse(tokens, sequence) + pulse_evidence(frames)


def _lower(block: Any, places: Tensor) -> Tensor:
    """Give a `ResidualCbam` layers that work on [channel, cell, batch], and return the places of its output."""
    block.main, block.shortcut = (
        _Convolution(fuse_conv_bn_eval(*layers), places) for layers in (block.main, block.shortcut)
    )
    channels, height, width = block.main.shape
    block.spatial = _Convolution(block.spatial, _in_order(2, height, width))
    block.channel = _OnChannels(*block.channel)
    block.over_cells, block.over_channels = _over_cells, partial(_over_channels, channels)
    return _in_order(channels, height, width)


class _Convolution(nn.Module):
    """From [..., batch] to [channel, cell, batch]."""

    def __init__(self, conv: nn.Conv2d, places: Tensor) -> None:
        """`places` [channel, height, width] says where in the input each value of the image is. Padding is at 0."""
        super().__init__()
        assert conv.bias is not None and not isinstance(conv.padding, str)
        _, channels, height, width = conv(torch.zeros(1, *places.shape)).shape
        self.shape, self._values = (channels, height, width), int(places.max())
        # The output's lines become channels too. Whatever two lines, or two channels, both read is then read once.
        patches = functional.unfold(places[None].float(), conv.kernel_size, 1, conv.padding, conv.stride)
        read, columns = map(torch.from_numpy, np.unique(patches.reshape(-1, width).long(), return_inverse=True, axis=0))
        taps = torch.kron(conv.weight.detach().flatten(1), torch.eye(height))
        weights = torch.zeros(channels * height, len(read)).index_add(1, columns.flatten(), taps)
        self._read, self._weights = read[read.any(1)], weights[:, read.any(1)]
        self._bias = conv.bias.detach().repeat_interleave(height)[:, None]
        self._padded = not self._read.all()

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(self._values, -1)
        windows = functional.pad(x, (0, 0, 1, 0))[self._read] if self._padded else x[self._read - 1]
        channels, height, width = self.shape
        return torch.addmm(self._bias, self._weights, windows.flatten(1)).reshape(channels, height * width, -1)


class _OnChannels(nn.Sequential):
    def forward(self, pooled: Tensor) -> Tensor:
        for layer in self:
            pooled = layer.weight @ pooled if isinstance(layer, nn.Linear) else layer(pooled)
        return pooled[:, None]


def _over_cells(f: Tensor) -> tuple[Tensor, Tensor]:
    return f.mean(1), f.amax(1)


def _over_channels(channels: int, f: Tensor) -> Tensor:
    """ONNX Runtime reduces over a first axis ten times slower than it multiplies, or reduces over a middle one."""
    peaks = torch.split(f.reshape(2, channels // 2, -1).amax(1), 1)
    return torch.cat([torch.full((1, channels), 1 / channels) @ f.reshape(channels, -1), torch.maximum(*peaks)])


def _in_order(*shape: int) -> Tensor:
    return torch.arange(1, 1 + torch.Size(shape).numel()).reshape(shape)
