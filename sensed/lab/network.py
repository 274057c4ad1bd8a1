"""BCAM-Net (Han et al., equations 12 to 36), in the paper's configuration and in the one that runs on radios."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sensed.lab.inputs import FieldInputs, PaperInputs, pulse_evidence


@dataclass(frozen=True)
class Config:
    inputs: type[FieldInputs] | type[PaperInputs]
    widths: tuple[int, int, int]
    hidden: int
    """GRU units in each direction."""
    heads: int
    spatial_kernel: int
    dropout: float
    zone_tokens: bool
    """One token per stretch of the channel, instead of one per receiver, where the receivers share an image."""


CONFIGS = {
    "bcam": Config(FieldInputs, (16, 32, 32), hidden=16, heads=1, spatial_kernel=3, dropout=0, zone_tokens=True),
    "bcam-paper": Config(
        PaperInputs, (16, 32, 64), hidden=32, heads=4, spatial_kernel=7, dropout=0.1, zone_tokens=False
    ),
}


class ResidualCbam(nn.Module):
    """Equations 12 to 21, with a stride of 2."""

    def __init__(self, inputs: int, outputs: int, spatial_kernel: int) -> None:
        super().__init__()
        self.main = nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs))
        self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, 2, bias=False), nn.BatchNorm2d(outputs))
        self.channel = nn.Sequential(
            nn.Linear(outputs, outputs // 4, bias=False), nn.ReLU(), nn.Linear(outputs // 4, outputs, bias=False)
        )
        self.spatial = nn.Conv2d(2, 1, spatial_kernel, padding=spatial_kernel // 2)

    def forward(self, x: Tensor) -> Tensor:
        f = self.main(x)
        cells = f.flatten(2)
        f = f * (1 + torch.sigmoid(self.channel(cells.mean(2)) + self.channel(cells.amax(2))))[..., None, None]
        f = f * (1 + torch.sigmoid(self.spatial(torch.cat([f.mean(1, keepdim=True), f.amax(1, keepdim=True)], 1))))
        return torch.relu(f + self.shortcut(x))


class CrossAttention(nn.Module):
    """Equations 28 to 33: one stream asks, the other answers, and the answers are averaged."""

    def __init__(self, asking: int, answering: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, asking // heads
        self.query = nn.Linear(asking, asking, bias=False)
        self.key = nn.Linear(answering, asking, bias=False)
        self.value = nn.Linear(answering, asking, bias=False)
        self.out = nn.Linear(asking, asking, bias=False)

    def forward(self, asking: Tensor, answering: Tensor) -> Tensor:
        query, key, value = (
            tokens.reshape(tokens.shape[0], -1, self.heads, self.head_width).transpose(1, 2)
            for tokens in (self.query(asking), self.key(answering), self.value(answering))
        )
        weights = torch.softmax(query @ key.transpose(2, 3) * self.head_width**-0.5, -1)
        # What follows is linear, so the average can be taken first.
        result: Tensor = self.out((weights.mean(2, keepdim=True) @ value).flatten(1))
        return result


class BcamNet(nn.Module):
    """float32 [batch, receiver, 256, 2] to the difference of the two logits, [batch]."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.inputs = config.inputs()
        widths = (self.inputs.channels, *config.widths)
        self.blocks = nn.Sequential(*(ResidualCbam(widths[n], widths[n + 1], config.spatial_kernel) for n in range(3)))
        self.gru = nn.GRU(self.inputs.features, config.hidden, num_layers=2, bidirectional=True, batch_first=True)
        image_width, sequence_width = widths[-1], 2 * config.hidden
        self.image_asks = CrossAttention(image_width, sequence_width, config.heads)
        self.sequence_asks = CrossAttention(sequence_width, image_width, config.heads)
        fused = 2 * image_width + sequence_width
        self.head = nn.Sequential(
            nn.LayerNorm(fused),
            nn.Linear(fused, image_width),
            nn.GELU(),
            nn.Dropout(config.dropout),
            nn.Linear(image_width, 2),
        )

    def forward(self, frames: Tensor) -> Tensor:
        score = self.classify(*self.inputs(frames))
        return score + pulse_evidence(frames) if isinstance(self.inputs, FieldInputs) else score

    def classify(self, images: Tensor, sequence: Tensor) -> Tensor:
        cells = self.blocks(images.flatten(0, 1)).flatten(2)
        if self.config.zone_tokens:
            tokens = cells.transpose(1, 2)
        else:
            tokens = cells.mean(2).reshape(images.shape[0], images.shape[1], -1)
        steps, _ = self.gru(sequence)
        fused = torch.cat([tokens.mean(1), self.image_asks(tokens, steps), self.sequence_asks(steps, tokens)], 1)
        logits: Tensor = self.head(fused)
        return logits[:, 1] - logits[:, 0]
