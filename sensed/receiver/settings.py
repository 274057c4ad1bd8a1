"""The receiver daemon's options."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sensed.link.address import check_endpoint
from sensed.settings import FrontendOptions, KeyOptions, RadioOptions, ReceiverId, TuningOptions, UserPath


def _speed(value: Any) -> Any:
    return None if str(value).strip().lower() == "max" else value


def _route(text: str) -> str:
    check_endpoint(text.partition("=")[0])
    return text


class SourceOptions(FrontendOptions, TuningOptions, RadioOptions):
    replay: UserPath | None = None
    """Play this recording, or standard input for -."""
    id: ReceiverId | None = None
    """This receiver's name. Default: its key's name, or else one made from the host and the source."""
    speed: Annotated[Annotated[float, Field(gt=0)] | None, BeforeValidator(_speed)] = 1
    """Speed of a replay: 1 is real time, and "max" is as fast as the centre decides, dropping nothing."""
    loop: bool = False
    """Repeat the replay without end."""
    start_time: float | None = Field(None, ge=0, lt=1e10)
    """Unix time of a replay's first sample. One in the future is waited for. Default: now."""

    @model_validator(mode="after")
    def _needs_replay(self) -> Self:
        if self.replay is None and (self.loop or self.speed != 1 or self.start_time is not None):
            raise ValueError("--speed, --loop and --start-time need --replay")
        return self


class ReceiverOptions(KeyOptions, SourceOptions):
    connect: list[Annotated[str, AfterValidator(_route)]] = Field(["tcp://127.0.0.1:5555"], min_length=1)
    """The centre's address. Several share the channels; ADDRESS=LOW..HIGH gives one the channels in that range."""
