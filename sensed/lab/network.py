"""BCAM-Net (Han et al., equations 12 to 36): the paper's configuration, its ablations, and the one for radios."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from sensed.lab.inputs import FieldInputs, PaperInputs, pulse_evidence
from sensed.lab.papers.transforms import FIRST_STRIDE, cwt, stft


class Network(nn.Module):
    """What the trainer takes: examples to the logit of occupied minus that of vacant, [batch]."""

    def prepare(self, examples: Tensor, labels: Tensor) -> None:
        """Take what is needed from a fixed training set, before the first step."""

    def logits(self, groups: list[Tensor]) -> Tensor:
        """Of one training step's examples, which come in groups that differ in their number of receivers."""
        return torch.cat([self(group) for group in groups])


def difference(logits: Tensor) -> Tensor:
    return logits[:, 1] - logits[:, 0]


@dataclass(frozen=True)
class Config:
    inputs: Callable[[], FieldInputs | PaperInputs]
    widths: tuple[int, int, int]
    hidden: int
    """GRU units in each direction."""
    heads: int
    spatial_kernel: int
    head_width: int
    dropout: float
    zone_tokens: bool = False
    """One token per stretch of the channel, instead of one per receiver, where the receivers share an image."""
    patches: bool = False
    """The image holds only the patches that a first convolution with a long stride reads."""
    image: bool = True
    sequence: bool = True
    image_asks: bool = True
    sequence_asks: bool = True


_PAPER = Config(
    partial(PaperInputs, partial(cwt, FIRST_STRIDE)),
    (16, 32, 64),
    hidden=32,
    heads=4,
    spatial_kernel=7,
    head_width=128,
    dropout=0.1,
    patches=True,
)
_UNFUSED = replace(_PAPER, image_asks=False, sequence_asks=False)
CONFIGS = {
    "bcam": Config(
        FieldInputs, (16, 32, 32), hidden=16, heads=1, spatial_kernel=3, head_width=32, dropout=0, zone_tokens=True
    ),
    "bcam-paper": _PAPER,
    "gru-only": replace(_UNFUSED, inputs=partial(PaperInputs, None), image=False),
    "rcam": replace(_UNFUSED, sequence=False),
    "dffn": _UNFUSED,
    "uni-ca-tf": replace(_PAPER, sequence_asks=False),
    "uni-ca-te": replace(_PAPER, image_asks=False),
    "bcam-stft": replace(_PAPER, inputs=partial(PaperInputs, partial(stft, 64, 16)), patches=False),
}


def _over_cells(f: Tensor) -> tuple[Tensor, Tensor]:
    return f.flatten(2).mean(2), f.flatten(2).amax(2)


def _over_channels(f: Tensor) -> Tensor:
    return torch.cat([f.mean(1, keepdim=True), f.amax(1, keepdim=True)], 1)


class _OnChannels(nn.Sequential):
    def forward(self, pooled: Tensor) -> Tensor:
        result: Tensor = super().forward(pooled)  # type: ignore[no-untyped-call]
        return result[..., None, None]


class ResidualCbam(nn.Module):
    """Equations 12 to 21, with a stride of 2, or on 3 × 3 patches that were cut out with a longer one."""

    def __init__(self, inputs: int, outputs: int, spatial_kernel: int, patches: bool = False) -> None:
        super().__init__()
        self.patches = patches
        self.over_cells, self.over_channels = _over_cells, _over_channels
        stride, padding = (3, 0) if patches else (2, 1)
        self.main = nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, padding, bias=False), nn.BatchNorm2d(outputs))
        self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
        self.channel = _OnChannels(
            nn.Linear(outputs, outputs // 4, bias=False), nn.ReLU(), nn.Linear(outputs // 4, outputs, bias=False)
        )
        self.spatial = nn.Conv2d(2, 1, spatial_kernel, padding=spatial_kernel // 2)

    def forward(self, x: Tensor) -> Tensor:
        f = self.main(x)
        mean, peak = self.over_cells(f)
        f = f * (1 + torch.sigmoid(self.channel(mean) + self.channel(peak)))
        f = f * (1 + torch.sigmoid(self.spatial(self.over_channels(f))))
        return torch.relu(f + self.shortcut(x[..., 1:, 1:] if self.patches else x))


class CrossAttention(nn.Module):
    """Equations 28 to 33: one stream asks, the other answers, and the answers are averaged."""

    def __init__(self, asking: int, answering: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, asking // heads
        self.query = nn.Linear(asking, asking, bias=False)
        self.key = nn.Linear(answering, asking, bias=False)
        self.value = nn.Linear(answering, asking, bias=False)
        self.out = nn.Linear(asking, asking, bias=False)

    def attend(self, asking: Tensor, answering: Tensor) -> tuple[Tensor, Tensor]:
        """Weights [batch, head, asking, answering], and the values that they apply to."""
        query, key, value = (
            tokens.reshape(tokens.shape[0], -1, self.heads, self.head_width).transpose(1, 2)
            for tokens in (self.query(asking), self.key(answering), self.value(answering))
        )
        return torch.softmax(query @ key.transpose(2, 3) * self.head_width**-0.5, -1), value

    def forward(self, asking: Tensor, answering: Tensor) -> Tensor:
        weights, value = self.attend(asking, answering)
        # What follows is linear, so the average can be taken first.
        result: Tensor = self.out((weights.mean(2, keepdim=True) @ value).flatten(1))
        return result


class BcamNet(Network):
    """Takes float32 [batch, receiver, 256, 2]."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.inputs = config.inputs()
        widths = (self.inputs.channels, *config.widths)
        image_width, sequence_width = widths[-1], 2 * config.hidden
        if config.image:
            kernel, patches = config.spatial_kernel, (config.patches, False, False)
            self.blocks = nn.Sequential(*(ResidualCbam(widths[n], widths[n + 1], kernel, patches[n]) for n in range(3)))
        if config.sequence:
            self.gru = nn.GRU(self.inputs.features, config.hidden, num_layers=2, bidirectional=True, batch_first=True)
        if config.image_asks:
            self.image_asks = CrossAttention(image_width, sequence_width, config.heads)
        if config.sequence_asks:
            self.sequence_asks = CrossAttention(sequence_width, image_width, config.heads)
        fused = image_width * (config.image + config.image_asks) + sequence_width * config.sequence
        self.head = nn.Sequential(
            nn.LayerNorm(fused),
            nn.Linear(fused, config.head_width),
            nn.GELU(),
            nn.Dropout(config.dropout),
            nn.Linear(config.head_width, 2),
        )

    def forward(self, frames: Tensor) -> Tensor:
        score = self.classify(*self.inputs(frames))
        return score + pulse_evidence(frames) if isinstance(self.inputs, FieldInputs) else score

    def logits(self, groups: list[Tensor]) -> Tensor:
        if not self.config.zone_tokens:
            return super().logits(groups)
        with torch.no_grad():
            images, sequences = zip(*map(self.inputs, groups), strict=True)
        return self.classify(torch.cat(images), torch.cat(sequences))

    def tokens(self, images: Tensor) -> Tensor:
        cells: Tensor = self.blocks(images.flatten(0, 1)).flatten(2)
        if self.config.zone_tokens:
            return cells.transpose(1, 2)
        return cells.mean(2).reshape(images.shape[0], images.shape[1], -1)

    def classify(self, images: Tensor, sequence: Tensor) -> Tensor:
        return self.fuse(self.tokens(images) if self.config.image else images, sequence)

    def fuse(self, tokens: Tensor, sequence: Tensor) -> Tensor:
        """Equation 34. An ablation leaves out a branch, or takes a branch's plain average for what it would ask."""
        config, parts = self.config, []
        if config.sequence:
            steps, _ = self.gru(sequence)
        if config.image:
            parts.append(tokens.mean(1))
        if config.image_asks:
            parts.append(self.image_asks(tokens, steps))
        if config.sequence:
            parts.append(self.sequence_asks(steps, tokens) if config.sequence_asks else steps.mean(1))
        return difference(self.head(torch.cat(parts, 1)))
