"""What `sensed calibrate` stores about one receiver in its place: its noise, its spurs, and τ* on that noise."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import numpy as np
from pydantic import BaseModel, Field

from sensed.detect.stored import Stored
from sensed.detect.thresholds import Thresholds
from sensed.stream import Floats

ANY_RECEIVER = "*"
"""The id of a calibration that was given none. It serves every receiver that has no other."""
_REMEDY = "delete it, or run `sensed calibrate` again"


class SiteChannel(BaseModel):
    floor_dbfs: float
    spurs_hz: list[float]
    spectrum_db: Annotated[list[Annotated[float, Field(ge=-200, le=200)]], Field(min_length=512, max_length=512)]
    """The noise over its floor, from the lowest frequency up."""
    thresholds: Thresholds
    """For this receiver alone."""


class Site(Stored):
    receiver: str
    rate_hz: float
    center_hz: float
    channels: dict[int, SiteChannel]

    def tuned_to(self, rate_hz: float, center_hz: float) -> bool:
        return max(abs(rate_hz - self.rate_hz), abs(center_hz - self.center_hz)) <= 1

    def spectrum(self, channel_hz: int, rate_hz: float, center_hz: float) -> Floats | None:
        """The noise's shape, if it was measured with this tuning: another tuning has other spurs."""
        if channel_hz not in self.channels or not self.tuned_to(rate_hz, center_hz):
            return None
        return np.asarray(10 ** (np.array(self.channels[channel_hz].spectrum_db) / 10))


def site_path(state_dir: Path, receiver_id: str) -> Path:
    return state_dir / "sites" / f"site-{quote(receiver_id, safe='')}.json"


def load_sites(state_dir: Path) -> dict[str, Site]:
    sites = (Site.read(path, _REMEDY) for path in sorted(state_dir.glob("sites/site-*.json")))
    return {site.receiver: site for site in sites}


def load_site(state_dir: Path, receiver_id: str) -> Site | None:
    return site_for(load_sites(state_dir), receiver_id)


def site_for(sites: Mapping[str, Site], receiver_id: str) -> Site | None:
    return sites.get(receiver_id) or sites.get(ANY_RECEIVER)
