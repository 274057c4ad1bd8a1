"""Frames to the two inputs of BCAM-Net. These layers have no parameters, and are exported with the network.

Each takes float32 [batch, receiver, 256, 2] and returns images [batch, image, channel, row, time] and a sequence
[batch, step, feature]. ONNX has no complex numbers, so products are written out in I and Q.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sensed.dsp import peakiness, wavelet
from sensed.dsp.wavelet import HOP_SAMPLES, ROWS, STEPS
from sensed.lab.papers.transforms import constant, cwt, magnitude_and_phase
from sensed.stream import FRAME_SAMPLES

_SPANS = STEPS // 2
"""The network takes the transform's steps in pairs, which halves its image's cells and its sequence."""
_SPAN_SAMPLES = FRAME_SAMPLES // _SPANS
_VALUES, _WINDOW = 2 * FRAME_SAMPLES, 4 * HOP_SAMPLES
"""I and Q of a frame, and of the samples under one wavelet."""
_POOLS = 2 * ROWS + 1
_WINDOW_HOPS = torch.arange(STEPS + 1).unfold(0, 2, 1).flatten()
_TURN = torch.kron(torch.eye(8), torch.tensor([[0.0, -1.0], [1.0, 0.0]]))


def _squashed(z: Tensor) -> Tensor:
    """Nearly linear over the range of noise, and bounded for strong signals."""
    return 6 * torch.tanh(z * (1 / 12))


class PaperInputs(nn.Module):
    """Equations 6 to 10: each receiver's transform as two planes, and the plain average's magnitude and phase."""

    channels, features = 2, 2

    def __init__(self, transform: Callable[[], nn.Module] | None = cwt) -> None:
        super().__init__()
        self.transform = transform() if transform else nn.Identity()

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        return self.transform(frames), magnitude_and_phase(frames)


class FieldInputs(nn.Module):
    """One image and one short sequence for any number of receivers, so that most of the cost is paid once.

    Every feature is scaled so that noise gives about the same spread whatever its shape and the number of receivers.
    The axes are ordered to keep the innermost one long: ONNX Runtime pays for each run along it, however short.
    """

    channels, features = 10, 10

    def __init__(self) -> None:
        super().__init__()
        kernels = wavelet.two_sided_kernels().T
        from_i, from_q = np.hstack([kernels.real, kernels.imag]), np.hstack([-kernels.imag, kernels.real])
        self.transform = constant(np.stack([from_i, from_q], 1).reshape(_WINDOW, 2 * ROWS))
        position = wavelet.row_cycles_per_sample()
        self.position = constant((np.exp(-((position / 0.06) ** 2)) + 1 - 4 * np.abs(position)).reshape(1, 1, ROWS))
        pools, samples = _row_pools()
        self.pools = constant((pools * np.sqrt(samples)[:, None] / STEPS).T)

    @staticmethod
    def layout(receivers: int) -> Tensor:
        """[channel, span]: which of `compact`'s planes lies there in the image.

        A span's two steps are two channels, since adding them would blur a fast chirp. One receiver is its own beam.
        """
        steps, beam = torch.arange(STEPS).reshape(_SPANS, 2).T, STEPS * int(receivers > 1)
        return torch.cat([steps, steps + beam, torch.arange(6)[:, None].expand(-1, _SPANS) + beam + STEPS])

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        planes, sequence = self.compact(frames)
        return planes[self.layout(frames.shape[1])].permute(3, 0, 1, 2)[:, None], sequence

    def compact(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The image without its repeats, as [plane, row, batch], and the sequence."""
        receivers = _receivers(frames)
        view, step_power, exponent = _through_score_function(frames)
        step_power = step_power.reshape(-1, receivers, STEPS).permute(2, 1, 0)
        count = torch.as_tensor(receivers).float()
        root_count = count.sqrt()
        if receivers == 1:  # the same values, for much less work
            average = view
            maps = [self._excess(view)]
            trace = _total(maps[0], STEPS).reshape(-1, ROWS) @ self.pools
            coherence = (trace * trace - 1) * 0.5**0.5
        else:
            i, q = self._coefficients(_windows(view).reshape(-1, receivers * STEPS, _WINDOW).transpose(0, 1))
            i, q = (part.reshape(receivers, STEPS, -1) for part in (i, q))
            trace, coherence, weights = self._cooperate(i, q, receivers)
            sums = weights @ view.reshape(-1, receivers, _VALUES)
            average = sums[:, 0] + _times_minus_j(sums[:, 1])
            excess = (_total(_power(i, q), receivers) - count) / root_count
            maps = [excess.reshape(STEPS, -1, ROWS), self._excess(average)]

        energy = (step_power.mean(0) - 1) * FRAME_SAMPLES**0.5
        mean_energy = energy.mean(0) * root_count
        flat = torch.zeros_like(trace[None, :, :ROWS])
        rows = [pooled[:, :-1].reshape(-1, 2, ROWS).transpose(0, 1) for pooled in (trace, coherence)]
        planes = torch.cat([_squashed(torch.cat([*maps, *rows, flat + mean_energy[:, None]])), flat + self.position])

        whole = [mean_energy, energy.amax(0), coherence[:, -1], 8 * exponent.reshape(-1, receivers).mean(1)]
        whole.append(torch.zeros_like(mean_energy) + 4 / root_count)
        step_z = ((step_power - 1) * HOP_SAMPLES**0.5).reshape(_SPANS, 2 * receivers, -1)
        varying = [step_z.mean(1) * (root_count * 2**0.5), step_z.amax(1)]
        repeated = torch.stack(whole).expand(_SPANS, -1, -1)
        sequence = torch.cat([torch.stack(varying, 1), _magnitude_and_phase(average), repeated], 1)
        return planes.transpose(1, 2), _squashed(sequence).permute(2, 0, 1)

    def _coefficients(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """[..., value] to the transform's I and Q, each [..., row]."""
        return windows @ self.transform[:, :ROWS], windows @ self.transform[:, ROWS:]

    def _excess(self, values: Tensor) -> Tensor:
        """[batch, 512] to the transform's power over that of noise, [step, batch, row]."""
        return _power(*self._coefficients(_windows(values).transpose(0, 1))) - 1

    def _cooperate(self, i: Tensor, q: Tensor, receivers: int) -> tuple[Tensor, Tensor, Tensor]:
        """Each pool's excess power and coherence, and weights [batch, 2, receiver] that align the receivers' phases.

        Takes [receiver, step, batch and row]. A Hermitian matrix is held as its symmetric real part plus its
        antisymmetric imaginary part.
        """
        count, pairs = torch.as_tensor(receivers).float(), receivers * receivers
        root_count = count.sqrt()
        index = torch.arange(receivers, device=i.device)
        identity = (index[:, None] == index).float()
        covariance = ((i + q)[:, None] * i).sum(2) + ((q - i)[:, None] * q).sum(2)
        excess = (covariance - STEPS * identity[..., None]).reshape(pairs, -1, ROWS) @ self.pools
        trace = (identity.reshape(1, -1) / root_count @ excess.flatten(1)).reshape(-1, _POOLS)
        coherence = (_total(excess * excess, pairs).reshape(-1, _POOLS) / count - count) * 0.5**0.5

        # The dominant eigenvector comes from the bands that hold the signal: the rest would only add noise.
        chosen = (torch.softmax(trace + coherence, 1) * excess).sum(2).T.reshape(-1, receivers, receivers)
        real, imag = chosen + chosen.transpose(1, 2) + 3 * root_count * identity, chosen - chosen.transpose(1, 2)
        matrix = torch.cat([torch.cat([real, -imag], 2), torch.cat([imag, real], 2)], 1)
        matrix = matrix / (matrix.abs().amax((1, 2), keepdim=True) * root_count + 1e-12)
        for _ in range(3):
            matrix = matrix @ matrix
        vector = matrix.sum(1)
        weights = vector * torch.rsqrt((vector * vector).sum(1, keepdim=True) + 1e-30)
        return trace, coherence, weights.reshape(-1, 2, receivers)


def _receivers(frames: Tensor) -> int:
    """A trace keeps only the branch that its example takes, and the exporter joins both. In one, this is a constant."""
    return 1 if frames.shape[1] == 1 else frames.shape[1]


def _limited(frames: Tensor) -> Tensor:
    """[batch and receiver, 512]."""
    return frames.reshape(-1, _VALUES).clamp(-peakiness.LIMIT, peakiness.LIMIT)


def _through_score_function(frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The samples as `sensed.dsp.peakiness` describes them, at unit power; each step's power; the exponent used."""
    limited = _limited(frames)
    step_power = (limited * limited).reshape(-1, STEPS, 2 * HOP_SAMPLES).mean(2) * 2
    size = limited.abs().mean(1, keepdim=True)
    exponent = peakiness.exponent(size * torch.rsqrt(step_power.mean(1, keepdim=True) / 2 + 1e-12))
    # Logarithms are slow, and most frames of Gaussian noise or of a strong signal have no need of them.
    peaky = exponent[:, 0].nonzero()[:, 0]
    values, core = limited[peaky], peakiness.CORE * size[peaky]
    gain = torch.exp(torch.log(values * values + (core * core + 1e-12)) * -exponent[peaky])
    view = limited.index_put((peaky,), values * gain)
    return view * (2 * (view * view).mean(1, keepdim=True) + 1e-12) ** -0.5, step_power, exponent


def pulse_evidence(frames: Tensor) -> Tensor:
    """Logits for a strong, short pulse, which the score function suppresses as if it were an impulse.

    Unlike an impulse's, each of its samples follows from the one before. Noise of any shape earns nothing here.
    """
    limited = _limited(frames)
    real, imag = (terms.sum(1) for terms in _increments(limited))
    squares = limited * limited
    tonality = _power(real, imag) / (1.5 * (squares * squares).sum(1) + FRAME_SAMPLES / 2)
    return (tonality.reshape(-1, _receivers(frames)).amax(1) - 9).clamp(0, 10)


def _power(i: Tensor, q: Tensor) -> Tensor:
    return i * i + q * q


def _total(values: Tensor, length: int) -> Tensor:
    """The sum over the first axis, flattened. ONNX Runtime's own sum over a short first axis is ten times slower."""
    return values.new_ones(1, length) @ values.flatten(1)


def _windows(values: Tensor) -> Tensor:
    """[frame, 512] to [frame, step, the values under the wavelets]."""
    hops = functional.pad(values, (HOP_SAMPLES, HOP_SAMPLES)).reshape(-1, STEPS + 1, 2 * HOP_SAMPLES)
    return hops[:, _WINDOW_HOPS].reshape(-1, STEPS, _WINDOW)


def _times_minus_j(values: Tensor) -> Tensor:
    """Of [frame, 512]. A product is quicker than moving single values."""
    return (values.reshape(-1, len(_TURN)) @ _TURN.to(values.device)).reshape(-1, _VALUES)


def _increments(values: Tensor) -> tuple[Tensor, Tensor]:
    """Terms [frame, 512] whose pairs add up to I and Q of each sample times the conjugate of the one before it."""
    last = functional.pad(values, (2, -2))
    return values * last, _times_minus_j(values) * last


def _magnitude_and_phase(average: Tensor) -> Tensor:
    """Per span, the aligned average's power and the cosine and sine of its phase increment, weighted by magnitude."""
    terms = average * average, *_increments(average)
    power, cosine, sine = (values.reshape(-1, _SPANS, 2 * _SPAN_SAMPLES).sum(2) for values in terms)
    return torch.stack([power - _SPAN_SAMPLES, cosine, sine]).permute(2, 0, 1) / math.sqrt(_SPAN_SAMPLES)


def _row_pools() -> tuple[np.ndarray, np.ndarray]:
    """Weights [pool, row] for each row alone, 25 kHz around each row, and most of the channel.

    Also returns the number of independent samples that each pool is worth.
    """
    position = wavelet.row_cycles_per_sample()
    centres = position + 0.5 / ROWS  # one falls on the channel's centre, where most transmitters are
    apart = np.abs((position - centres[:, None] + 0.5) % 1 - 0.5)
    pools = np.vstack([np.eye(ROWS), np.clip((0.08 - apart) / 0.04, 0, 1), np.abs(position) < 0.35])
    pools /= pools.sum(1, keepdims=True)
    kernels = wavelet.two_sided_kernels()
    same_step = np.abs(kernels @ kernels.conj().T) ** 2
    next_step = np.abs(kernels[:, HOP_SAMPLES:] @ kernels[:, :HOP_SAMPLES].conj().T) ** 2
    overlap = STEPS * same_step + (STEPS - 1) * (next_step + next_step.T)
    return pools, STEPS**2 / np.einsum("pr,rs,ps->p", pools, overlap, pools)
