"""ZeroMQ addresses, and whether they stay on this machine."""

import ipaddress

from sensed.settings import split_address


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_local(endpoint: str) -> bool:
    """Whether nothing on another machine can be at the far end of `endpoint`."""
    transport, _, rest = endpoint.partition("://")
    try:
        return transport in ("ipc", "inproc") or (transport == "tcp" and is_loopback(split_address(rest)[0]))
    except ValueError:
        return False
