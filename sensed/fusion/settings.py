"""The fusion centre's options."""

from typing import Annotated

from pydantic import AfterValidator, Field

from sensed.link.address import check_endpoint
from sensed.outputs.settings import OutputOptions
from sensed.settings import DecidingOptions, HttpOptions, KeyOptions

MAX_PEERS = 64


class CentreOptions(OutputOptions, KeyOptions, HttpOptions, DecidingOptions):
    bind: Annotated[str, AfterValidator(check_endpoint)] = "tcp://127.0.0.1:5555"
    """Address that receivers connect to."""
    expect: int = Field(0, ge=0, le=MAX_PEERS)
    """Hold all decisions until this many receivers have joined."""
    threads: int | None = Field(None, ge=1, le=256)
    """Cores to score frames on. Default: all of them, as the load needs."""
