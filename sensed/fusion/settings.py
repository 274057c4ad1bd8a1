"""The fusion centre's options."""

from pydantic import Field

from sensed.outputs.settings import OutputOptions
from sensed.settings import DecidingOptions, HttpOptions, KeyOptions

MAX_PEERS = 64


class CentreOptions(OutputOptions, KeyOptions, HttpOptions, DecidingOptions):
    bind: str = "tcp://127.0.0.1:5555"
    """Address that receivers connect to."""
    expect: int = Field(0, ge=0, le=MAX_PEERS)
    """Hold all decisions until this many receivers have joined."""
    threads: int | None = Field(None, ge=1, le=256)
    """Cores to score frames on. Default: all of them, as the load needs."""
