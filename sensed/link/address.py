"""ZeroMQ addresses, and whether they stay on this machine."""

import ipaddress
import re


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_local(endpoint: str) -> bool:
    """Whether nothing on another machine can be at the far end of `endpoint`."""
    transport, _, rest = endpoint.partition("://")
    return transport in ("ipc", "inproc") or (transport == "tcp" and is_loopback(rest.rpartition(":")[0].strip("[]")))


def check_endpoint(endpoint: str) -> str:
    tcp = re.fullmatch(r"tcp://[^\s/;]+:(\d{1,5}|\*)", endpoint)
    if not (int(tcp[1].replace("*", "0")) <= 65535 if tcp else re.fullmatch("ipc://.+", endpoint)):
        raise ValueError("write it as tcp://HOST:PORT, such as tcp://127.0.0.1:5555")
    return endpoint
