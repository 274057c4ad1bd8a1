"""Which channels go to which centre, and with what keys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sensed.errors import InputError
from sensed.link import keys
from sensed.link.address import is_local
from sensed.link.uplink import Credentials
from sensed.link.wire import MAX_CHANNELS
from sensed.units import format_hz, parse_hz


@dataclass
class Route:
    address: str
    ranges_hz: list[tuple[float, float]] = field(default_factory=list)

    def carried(self, channels_hz: Sequence[int]) -> list[int]:
        return [hz for hz in channels_hz if any(low <= hz <= high for low, high in self.ranges_hz)]


def plan_routes(connect: Sequence[str], channels_hz: Sequence[int]) -> list[Route]:
    """Centres with no range of their own share the remaining channels, neighbours together."""
    routes: dict[str, Route] = {}
    for text in connect:
        address, _, span = text.partition("=")
        route = routes.setdefault(address, Route(address))
        if span:
            low, _, high = span.partition("..")
            route.ranges_hz.append((parse_hz(low), parse_hz(high or low)))
    sharing = [route for route in routes.values() if not route.ranges_hz]
    if len(routes) == len(sharing) == 1:
        sharing[0].ranges_hz.append((-math.inf, math.inf))  # a recording may retune
    else:
        left = [hz for hz in channels_hz if not any(route.carried([hz]) for route in routes.values())]
        if left and not sharing:
            raise InputError(f"no --connect takes the channel {format_hz(left[0])}: widen a range, or add a centre")
        for i, hz in enumerate(left):
            sharing[i * len(sharing) // len(left)].ranges_hz.append((hz, hz))
    for route in routes.values():
        if not 0 < (count := len(route.carried(channels_hz))) <= MAX_CHANNELS:
            raise InputError(
                f"{route.address} would get {count} channels, and a centre takes 1 to {MAX_CHANNELS} from a receiver: "
                "change --channel or --connect"
            )
    return list(routes.values())


def needs_keys(address: str, curve: bool) -> bool:
    return not address.startswith("inproc://") and (curve or not is_local(address))


def key_name(state_dir: Path, given_id: str | None) -> str:
    """Which of this host's keys a receiver uses."""
    names = list(keys.ReceiverSecrets.read(state_dir).secrets)
    if given_id in names or (given_id is None and len(names) == 1):
        return given_id or names[0]
    if given_id is None and names:
        raise InputError(f"{state_dir} has keys for {', '.join(names)}: choose one with --id")
    whose = f"none for {given_id!r}" if names else "none"
    raise InputError(f"a link that leaves this host needs keys, and {state_dir} has {whose}. {keys.SET_UP}")


def credentials(state_dir: Path, name: str, address: str) -> Credentials:
    own = keys.ReceiverSecrets.read(state_dir)
    centre_key = own.centre_key(address)
    if name not in own.secrets or centre_key is None:
        raise InputError(f"no key for {address}. Run: sensed keygen receiver NAME CENTRE_KEY --for-centre {address}")
    return Credentials(own.secrets[name], centre_key)
