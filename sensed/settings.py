"""Options: one pydantic model a command, read from flags, then `SENSED_*` variables, then a TOML file."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr

from sensed.units import parse_hz

MAX_ID_LENGTH = 64


class Options(BaseModel):
    """A group of options. The field `state_dir` is `--state-dir`, `SENSED_STATE_DIR` and the TOML key `state_dir`.

    A field's docstring is its help. A list is a repeatable flag, and a bool is `--name` with `--no-name`.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )
    alternatives: ClassVar[list[set[str]]] = [{"device", "rtl_tcp", "replay"}, {"channel", "plan"}]
    """Options that stand in for each other: a flag for one also overrides the file's value for the rest."""


class Positional:
    """Marks a field as a positional argument: `files: Annotated[list[UserPath], Positional]`."""


def _hz(value: Any) -> Any:
    return parse_hz(value) if isinstance(value, str) else value


def _channel(value: Any) -> int | str:
    return "all" if str(value).strip().lower() == "all" else round(parse_hz(str(value)))


def _host_and_port(value: str) -> str:
    split_address(value)
    return value


def _receiver_id(value: str) -> str:
    if not (0 < len(value) <= MAX_ID_LENGTH and value.isprintable() and value == value.strip()):
        raise ValueError(f"an id has 1 to {MAX_ID_LENGTH} printable characters, and no space at either end")
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def as_receiver_id(name: str) -> str:
    """The nearest thing to `name` that is a valid id."""
    return "".join(c if c.isprintable() else "_" for c in name)[:MAX_ID_LENGTH].strip() or "receiver"


def recording_id(name: str) -> str:
    """A receiver's id for the stream FILE or FILE#PART."""
    file, mark, part = Path(name).name.partition("#")
    return as_receiver_id(f"{Path(file).stem}{mark}{part}")


def nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word.lower(), list(choices), 1, cutoff=0)[0]


def split_address(address: str) -> tuple[str, int]:
    """`HOST:PORT`, with an IPv6 host in brackets, as its two parts."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise ValueError("write it as HOST:PORT, such as 127.0.0.1:9555")
    return host.strip("[]"), int(port)


OneOrMore = BeforeValidator(_listed)
Hz = Annotated[float, BeforeValidator(_hz)]
Channel = Annotated[int | str, BeforeValidator(_channel)]
"""A channel's centre in Hz, or "all"."""
HostPort = Annotated[str, AfterValidator(_host_and_port)]
ReceiverId = Annotated[str, AfterValidator(_receiver_id)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class CaptureOptions(Options):
    center: Hz | None = None
    """Centre frequency of the capture, such as 868.1M."""
    rate: Annotated[Hz, Field(gt=0)] | None = None
    """Sample rate of the capture, such as 2.4M."""
    format: str | None = None
    """Sample format of a recording: cu8, cs8, cs16, cf32 and others."""


class TuningOptions(CaptureOptions):
    channel: Annotated[list[Channel], OneOrMore] = []
    """Centre of a 200 kHz channel to watch, or "all". Default: 868.1M for a radio, the centre of a recording."""
    plan: str | None = None
    """Band plan to watch, such as EU868."""


class RadioOptions(Options):
    device: str | None = None
    """RTL-SDR dongle, as INDEX or :SERIAL."""
    rtl_tcp: str | None = None
    """rtl_tcp server, as HOST:PORT."""
    gain: float | None = None
    """Tuner gain in dB. Both AGCs are always off."""
    ppm: int = 0
    """The crystal's error in parts per million."""
    bias_tee: bool = False
    """Power an amplifier through the antenna socket."""


class DecidingOptions(Options):
    detector: str = "bcam"
    """A detector's name, or the path of a model."""
    pf: float | None = Field(None, gt=0, lt=1)
    """Chance that a frame of noise reads occupied. Default: 0.001, or 0.01 for the papers' detectors."""
    combine: str = "soft"
    """How receivers decide together: soft, or by votes: or, and, majority, or the number that must agree."""
    false_events_per_hour: float = Field(0.1, gt=0)
    """False events allowed on each channel."""
    frames: bool = False
    """Also print a record for every frame."""


class FrontendOptions(Options):
    spur: Annotated[list[Hz], OneOrMore] = []
    """Frequency of a steady line that is no transmitter, such as 868.125M."""
    wire_bits: Annotated[Literal[8, 16], BeforeValidator(lambda bits: int(str(bits)))] = 16
    """Bits of I and of Q on the link: 16, or 8 for half the traffic."""


class ParallelOptions(Options):
    jobs: int = Field(1, ge=1, le=256)
    """Processes to work in."""
    scheduler: str | None = None
    """Address of a Dask scheduler to work on, such as tcp://HOST:8786."""


class StateOptions(Options):
    state_dir: UserPath | None = None
    """Folder for history, calibration and keys. Default: $XDG_STATE_HOME/sensed."""


class KeyOptions(StateOptions):
    curve: bool = False
    """Use keys on loopback too. Any other address always needs them."""


class HttpOptions(Options):
    http: HostPort = "127.0.0.1:9555"
    """Address of the centre's page, API and metrics."""
    http_token: SecretStr | None = None
    """Token for everything but /healthz, required off loopback. Prefer SENSED_HTTP_TOKEN: flags show in `ps`."""


class ScanOptions(StateOptions, FrontendOptions, DecidingOptions, TuningOptions):
    fuse: bool = False
    """The recordings are receivers that started together, and are decided as one."""
    id: Annotated[list[ReceiverId], OneOrMore] = []
    """The receiver that made the recordings, whose calibration applies. With --fuse, one for each."""
