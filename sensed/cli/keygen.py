"""`sensed keygen`."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Literal

from sensed.errors import InputError
from sensed.settings import Positional, ReceiverId, StateOptions


class Settings(StateOptions):
    step: Annotated[Literal["centre", "center", "receiver", "allow", "revoke", "list"] | None, Positional] = None
    """centre; receiver NAME CENTRE_KEY; allow NAME RECEIVER_KEY; revoke NAME; or list."""
    name: Annotated[ReceiverId | None, Positional] = None
    """The receiver's id."""
    key: Annotated[str | None, Positional] = None
    """The public key that the previous step printed."""
    for_centre: str | None = None
    """With `receiver`: the address that CENTRE_KEY belongs to, where there are several centres."""


def main(settings: Settings) -> None:
    from sensed.link import keys
    from sensed.state import state_for_reading, state_for_writing

    step, name, key = settings.step, settings.name or "", (settings.key or "").lower()
    if step is None:
        print(keys.SET_UP)
        return
    if step in ("receiver", "allow") and not re.fullmatch("[0-9a-f]{64}", key):
        raise InputError(f"`{step}` takes a NAME, and then the key of 64 digits that the step before it printed")
    folder = state_for_writing(state_for_reading(settings.state_dir))
    if step in ("centre", "center"):
        centre = keys.CentreSecret.read(folder)
        if centre.secret is None:
            centre.secret = keys.new_secret()
            centre.write(folder)
        key = keys.public_key(centre.secret)
        print(f"On each receiver, with a name of your choice:\n  sensed keygen receiver NAME {key}")
    elif step == "receiver":
        own = keys.ReceiverSecrets.read(folder)
        secret = own.secrets.setdefault(name, keys.new_secret())
        own.centres[settings.for_centre or keys.ANY_CENTRE] = key
        own.write(folder)
        print(f"On the centre:\n  sensed keygen allow {shlex.quote(name)} {keys.public_key(secret)}")
    else:
        _change_allowed(folder, step, name, key)


def _change_allowed(folder: Path, step: str, name: str, key: str) -> None:
    from sensed.link import keys

    allowed = keys.Allowed.read(folder)
    if step == "list":
        for name, key in allowed.receivers.items():
            print(f"{key}  {name}")
        return
    if step == "revoke":
        if allowed.receivers.pop(name, None) is None:
            raise InputError(f"no receiver {name!r} is allowed. `sensed keygen list` shows those that are")
    else:
        if allowed.receivers.get(name, key) != key:
            raise InputError(
                f"{name!r} has another key. To replace it, first: sensed keygen revoke {shlex.quote(name)}"
            )
        if owner := next((other for other, its in allowed.receivers.items() if its == key and other != name), None):
            raise InputError(f"that key is {owner!r}'s. Each receiver needs its own, from `sensed keygen receiver`")
        allowed.receivers[name] = key
    allowed.write(folder)
    print(
        f"{name} is {'allowed' if step == 'allow' else 'no longer allowed'}. A running centre follows within a second."
    )
