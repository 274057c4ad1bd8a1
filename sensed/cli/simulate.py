"""`sensed simulate`: write a recording of known packets in noise, with its labels."""

import sys
from typing import Annotated

from pydantic import Field

from sensed.settings import Hz, OneOrMore, Options, Positional, UserPath


class Settings(Options):
    out: Annotated[UserPath, Positional]
    """A SigMF recording, or a raw one where it ends in .cu8, .cs8, .cs16 or .cf32. Labels go in its .sigmf-meta."""
    duration: float = Field(10.0, gt=0, le=10**5)
    """Seconds."""
    rate: Annotated[Hz, Field(ge=200e3, le=61.44e6)] = 1.2e6
    """Sample rate."""
    center: Hz = 868.1e6
    """Centre frequency. The packets lie in the 200 kHz around it."""
    format: str | None = None
    """Sample format. Default: the name's, or cu8."""
    signal: Annotated[list[str], OneOrMore, Field(min_length=1)] = Field(["lora7"])
    """Sent in turn: lora7 to lora12, fsk, ook, qpsk, qam, ofdm, tone, noise; or none."""
    snr_db: float = Field(0.0, ge=-60, le=80)
    """Each packet's power over the noise in 200 kHz."""
    packet_ms: float = Field(46.0, ge=0.1)
    """Each packet's length."""
    packets_per_s: float = Field(3.0, gt=0, le=30)
    """Mean rate of packets."""
    beta: float = Field(2.0, ge=0.2, le=8)
    """Shape of the generalised Gaussian noise: 2 is Gaussian, and less is more impulsive."""
    noise_codes: float = Field(8.0, gt=0, le=128)
    """The noise's rms on I, in 8-bit codes."""
    fading: bool = False
    """Rayleigh fading for each packet and receiver."""
    receivers: int = Field(1, ge=1, le=16)
    """Recordings to write, each with its own noise and fading. Their names get rx0-, rx1- and so on in front."""
    seed: int = Field(0, ge=0)
    """Seed of the simulation."""


def main(settings: Settings) -> None:
    from sensed.lab import seeds
    from sensed.lab.labelled import save_labelled
    from sensed.lab.scenes import Scene, traffic
    from sensed.lab.signals import check_kind
    from sensed.outputs.lines import json_line, printable

    kinds = [check_kind(kind) for kind in settings.signal if kind != "none"]
    rng, packet_s = seeds.generator(seeds.SCENES, settings.seed), settings.packet_ms / 1000
    packets = traffic(rng, settings.duration, kinds, settings.snr_db, packet_s, settings.packets_per_s) if kinds else []
    scene = Scene(
        settings.duration, settings.rate, packets, settings.noise_codes, settings.beta, settings.seed, settings.fading
    )
    for receiver in range(settings.receivers):
        out = settings.out.with_name(f"rx{receiver}-{settings.out.name}") if settings.receivers > 1 else settings.out
        path = save_labelled(scene, receiver, out, settings.center, settings.format)
        if sys.stdout.isatty():
            print(printable(f"wrote {len(packets)} packets in {path}"))
        else:
            print(json_line({"type": "recording", "file": str(path), "packets": len(packets)}), end="")
