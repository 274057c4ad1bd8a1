"""Which of a capture's signals can leak into which channel, and which strong ones no channel watches."""

import numpy as np

from sensed.dsp.bands import BAND_HZ, BANDS
from sensed.dsp.capture import CaptureView
from sensed.stream import HALF_CHANNEL_HZ, Flags, Floats

# The most that a signal can put into another channel, as shares of its own power.
_SKIRT_AT_NEXT_CHANNEL, _IMAGE, _CLIPPED = 10**-1.5, 10**-2.5, 10**-0.8
_TIE = 1.17
"""A burst shared equally by two channels belongs to the lower one."""
_UNSEEN_SKIRT = 0.15
"""A skirt too faint to measure in one block, over the channel's floor."""
_WORTH_WATCHING = 10**1.5


class Leakage:
    """A channel's rival is the strongest signal outside it. Tables are [channel, the band where that one peaks]."""

    def __init__(self, capture: CaptureView, band_centres_hz: Floats, offsets_hz: Floats) -> None:
        self._capture, self._centres_hz, self._offsets_hz = capture, band_centres_hz, offsets_hz
        step_hz = band_centres_hz[1] - band_centres_hz[0]
        self._width = step_hz / BAND_HZ
        self._bands = np.arange(len(band_centres_hz))
        channel_hz = offsets_hz[:, None]
        to_peak_hz = band_centres_hz - channel_hz
        self._beyond = np.abs(to_peak_hz) > HALF_CHANNEL_HZ
        watched = ~self._beyond.all(0)
        zones_hz = np.where(watched, offsets_hz[np.abs(to_peak_hz).argmin(0)], band_centres_hz)
        to_zone_hz = zones_hz - channel_hz
        side, distance_hz = np.sign(to_peak_hz), np.abs(to_zone_hz)

        # The edges of the rival's zone and of the channel's mirror image, in bands from the capture's lower edge.
        near_hz = channel_hz + side * np.maximum(distance_hz - HALF_CHANNEL_HZ, HALF_CHANNEL_HZ)
        far_hz = zones_hz + side * HALF_CHANNEL_HZ
        zone_hz = np.where(side > 0, [near_hz, far_hz], [far_hz, near_hz])
        edges_hz = np.array(np.broadcast_arrays(*zone_hz, -channel_hz - HALF_CHANNEL_HZ, -channel_hz + HALF_CHANNEL_HZ))
        edges = ((edges_hz - band_centres_hz[0]) / step_hz + 0.5).clip(0, len(band_centres_hz))
        edge_bands = np.minimum(edges.astype(int), len(band_centres_hz) - 1)

        # The bands from the channel's edge to the peak.
        first = (to_peak_hz <= HALF_CHANNEL_HZ - BAND_HZ).sum(1, keepdims=True)
        end = (to_peak_hz < BAND_HZ - HALF_CHANNEL_HZ).sum(1, keepdims=True)
        way = [np.where(side > 0, first, self._bands), np.where(side > 0, self._bands + 1, end)]
        falloff = 3 / np.maximum((distance_hz / HALF_CHANNEL_HZ) ** 2 - 1, 3)
        shared = watched & (distance_hz < 2.5 * HALF_CHANNEL_HZ)
        skirt_shares = np.where(shared, _TIE**-side, _SKIRT_AT_NEXT_CHANNEL * falloff)

        # Stacked, so that one look-up gets them all.
        self._indices = np.array([*edge_bands, *way]).reshape(6, -1)
        self._values = np.array([*(edge_bands + 1 - edges), skirt_shares, np.rint(to_zone_hz)]).reshape(6, -1)
        self._rows = np.arange(len(offsets_hz)) * len(band_centres_hz)
        self._image_offsets_hz = np.rint(-2 * offsets_hz)
        self._image_shares = _IMAGE * (np.abs(offsets_hz) > HALF_CHANNEL_HZ / 2)

        self._accounted_for: Flags = np.asarray(watched)
        """[band] in a channel, or near a signal that has been reported."""
        self.unwatched_hz: list[float] = []
        """Offsets of strong signals that no channel covers, each once, for the caller to take."""

    def explained(self, powers: Floats, overloads: list[bool], floors: Floats) -> tuple[Floats, Floats] | None:
        """The power over each channel's floor that other signals explain, and their offsets from it.

        Takes the capture's [block, band], and returns [block, channel], or None where there is no rival at all.
        """
        excess = (powers - self._capture.floor) * self._width
        strong = excess > 0.6 * self._capture.floor
        if not np.count_nonzero(strong):
            return None
        rivals = self._beyond * (excess * strong)[:, None]
        rivalled = rivals.any(2)
        any_rival = rivalled.any(1, keepdims=True)
        if not np.count_nonzero(any_rival):
            return None
        for block, peak in enumerate(excess.argmax(1).tolist()):
            at_dc = abs(self._centres_hz[peak]) < BAND_HZ
            if any_rival[block, 0] and not (at_dc or self._accounted_for[peak]):
                self._note_unwatched(excess[block], peak)

        at = rivals.argmax(2) + self._rows
        indices, values = self._indices.take(at, axis=1), self._values.take(at, axis=1)
        indices += np.arange(0, excess.size, excess.shape[1])[:, None]  # now into the flattened [block, band]
        edges, ways, edge_rests, (skirt_shares, to_zone_hz) = indices[:4], indices[4:], values[:4], values[4:]
        below = excess.cumsum(1).take(edges) - edge_rests * excess.take(edges)
        rival, mirrored = below[1::2] - below[::2]
        rival = np.maximum(rival, 0) * rivalled

        # A skirt falls away from its signal, so it is nowhere higher here than anywhere on the way.
        threes = np.zeros(excess.size + 1)  # with room for the last way's end
        sums = threes[:-1].reshape(excess.shape)
        np.add(excess[:, 1:], excess[:, :-1], out=sums[:, 1:])
        sums[:, 0] = excess[:, 0]
        sums[:, :-1] += excess[:, 1:]
        trough = np.minimum.reduceat(threes, ways.reshape(2, -1).T.ravel())[::2].reshape(at.shape)
        direct = np.minimum(rival * skirt_shares, BANDS * np.maximum(trough, 0) + _UNSEEN_SKIRT * floors)
        if any(overloads):
            direct = np.maximum(direct, rival * (_CLIPPED * np.array(overloads))[:, None])
        image = mirrored * self._image_shares
        offsets_hz = np.where(image > direct, self._image_offsets_hz, to_zone_hz)
        return np.maximum(direct, image) / floors * any_rival, offsets_hz * any_rival

    def _note_unwatched(self, excess: Floats, peak: int) -> None:
        near = np.abs(self._centres_hz - self._centres_hz[peak]) <= 1.3 * HALF_CHANNEL_HZ
        weights = np.maximum(excess[near], 0)
        if weights.sum() < _WORTH_WATCHING * BANDS * self._capture.typical_floor:
            return
        offset_hz = float(self._centres_hz[near] @ weights / weights.sum())
        unknown = not self._accounted_for[np.abs(self._centres_hz - offset_hz).argmin()]
        if unknown and np.abs(offset_hz - self._offsets_hz).min() > HALF_CHANNEL_HZ:
            self._accounted_for |= np.abs(self._centres_hz - offset_hz) < 1.5 * HALF_CHANNEL_HZ
            self.unwatched_hz.append(offset_hz)
