"""CURVE keys, kept in the state folder. People see a key as 64 hexadecimal digits, which no shell mangles."""

import os
import tempfile
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import zmq
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from zmq.utils import z85

from sensed.errors import InputError
from sensed.settings import ReceiverId

Key = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
ANY_CENTRE = "*"

SET_UP = """Set up keys in three steps:
  1. on the centre:    sensed keygen centre
  2. on the receiver:  sensed keygen receiver NAME CENTRE_KEY
  3. on the centre:    sensed keygen allow NAME RECEIVER_KEY
Each step prints the next one."""


class _KeyFile(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True)
    file_name: ClassVar[str]
    version: Literal[1] = 1

    @classmethod
    def path(cls, state_dir: Path) -> Path:
        return state_dir / "keys" / cls.file_name

    @classmethod
    def read(cls, state_dir: Path) -> Self:
        """What is stored, or an empty set of keys."""
        path = cls.path(state_dir)
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return cls()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}. Run this as the user that owns it") from None
        except ValidationError:
            raise InputError(f"{path} is damaged. Restore it, or delete it and run `sensed keygen` again") from None

    def write(self, state_dir: Path) -> None:
        """Replace the file in one step, readable by the state folder's owner alone."""
        path = self.path(state_dir)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:  # made with mode 0600
            file.write(self.model_dump_json(indent=2) + "\n")
            file.flush()
            os.fsync(file.fileno())
        if os.geteuid() == 0:  # under sudo, for a service that has a user of its own
            owner = state_dir.stat()
            for made in (path.parent, file.name):
                os.chown(made, owner.st_uid, owner.st_gid, follow_symlinks=False)
        Path(file.name).replace(path)


class CentreSecret(_KeyFile):
    file_name = "centre.secret"
    secret: Key | None = Field(None, repr=False)


class Allowed(_KeyFile):
    file_name = "allowed.json"
    receivers: dict[ReceiverId, Key] = {}


class ReceiverSecrets(_KeyFile):
    file_name = "receivers.secret"
    secrets: dict[ReceiverId, Key] = Field({}, repr=False)
    centres: dict[str, Key] = {}
    """Public keys by address."""

    def centre_key(self, address: str) -> str | None:
        return self.centres.get(address) or self.centres.get(ANY_CENTRE)


def new_secret() -> str:
    return from_z85(zmq.curve_keypair()[1])


def public_key(secret: str) -> str:
    return from_z85(zmq.curve_public(to_z85(secret)))


def to_z85(key: str) -> bytes:
    return bytes(z85.encode(bytes.fromhex(key)))


def from_z85(key: bytes) -> str:
    return bytes(z85.decode(key)).hex()
