"""Fill a command's `Settings` from its flags, the environment and a TOML file, in that order of precedence."""

import argparse
import difflib
import logging
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, get_args, get_origin

from pydantic import SecretStr, ValidationError
from pydantic.fields import FieldInfo

from sensed.cli import COMMANDS, load_command
from sensed.errors import InputError
from sensed.settings import Options, Positional, nearest

ENV_PREFIX = "SENSED_"
MAX_CONFIG_BYTES = 1 << 20
_NOT_OPTIONS = ("config", "long_tests", "bin", "cmd", "dir", "home", "path", "port", "python", "root", "version")
"""Variables that are read elsewhere, or that install scripts customarily set for a program."""

log = logging.getLogger(__name__)


class _Given(NamedTuple):
    value: Any
    where: str


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def read_settings(command: str, arguments: Sequence[str], environment: Mapping[str, str]) -> Options:
    model: type[Options] = load_command(command).Settings
    fields = model.model_fields
    flags = _from_flags(command, fields, arguments)
    config = flags.pop("config").value if "config" in flags else environment.get(f"{ENV_PREFIX}CONFIG")
    given = _from_file(command, fields, Path(config).expanduser()) if config else {}
    for layer in (_from_environment(fields, environment), flags):
        for rivals in model.alternatives:
            if layer.keys() & rivals:
                given = {name: entry for name, entry in given.items() if name not in rivals}
        given |= layer
    for name, (value, where) in given.items():
        if isinstance(value, bool) and fields[name].annotation is not bool:  # which pydantic would take for 0 or 1
            raise InputError(f"{where}: it takes a value, not true or false.")
    try:
        return model.model_validate({name: entry.value for name, entry in given.items()})
    except ValidationError as error:
        raise InputError(_explain(error, fields, given)) from None


def _from_flags(command: str, fields: Mapping[str, FieldInfo], arguments: Sequence[str]) -> dict[str, _Given]:
    parser = _Parser(
        prog=f"sensed {command}",
        description=f"{COMMANDS[command][0].upper()}{COMMANDS[command][1:]}.",
        epilog=f"Every option can also be a key in the --config file, or a variable such as {ENV_PREFIX}STATE_DIR.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    for name, field in fields.items():
        text = " ".join((field.description or "").split())
        if not field.is_required() and field.default not in (None, [], ()) and field.default is not False:
            text += f" Default: {field.default}."
        how: dict[str, Any] = {"help": text.replace("%", "%%")}
        if Positional in field.metadata:
            parser.add_argument(name, nargs="*" if _is_list(field) else "?", **how)
        elif field.annotation is bool:
            parser.add_argument(_flag(name, field), action=argparse.BooleanOptionalAction, **how)
        else:
            parser.add_argument(_flag(name, field), action="append" if _is_list(field) else "store", **how)
    parser.add_argument("--config", metavar="FILE", help="TOML file of options.")
    # argparse takes -250k for an option, since it is no plain number.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    parsed, unknown = parser.parse_known_intermixed_args(arguments)
    if unknown:
        word = unknown[0].partition("=")[0]
        if not word.startswith("-"):
            parser.error(f"unexpected argument {word!r}")
        options = [_flag(name, field) for name, field in fields.items()]
        raise InputError(f"unknown option {word}. Did you mean {nearest(word, [*options, '--config'])}?")
    return {
        name: _Given(value, _flag(name, fields[name]) if name in fields else name)
        for name, value in vars(parsed).items()
    }


def _from_environment(fields: Mapping[str, FieldInfo], environment: Mapping[str, str]) -> dict[str, _Given]:
    given = {}
    for variable, text in environment.items():
        name = variable.removeprefix(ENV_PREFIX).lower()
        if not variable.startswith(ENV_PREFIX) or name in _NOT_OPTIONS or not text:
            continue
        if name in fields:
            if _is_list(fields[name]) and re.search(r"(^|[, ])\d{1,4},\d", text):
                raise InputError(f"{variable}: commas separate its values, so write a decimal point, as in 868.1M")
            value = [part.strip() for part in text.split(",")] if _is_list(fields[name]) else text
            given[name] = _Given(value, variable)
        elif name not in _every_name():
            # Other software sets such names too (Kubernetes: SENSED_SERVICE_HOST), so only a near miss is fatal.
            if near := difflib.get_close_matches(name, _every_name(), 1, cutoff=0.75):
                raise InputError(f"unknown variable {variable}. Did you mean {ENV_PREFIX}{near[0].upper()}?")
            log.warning("ignoring %s, which is no option", variable)
    return given


def _from_file(command: str, fields: Mapping[str, FieldInfo], path: Path) -> dict[str, _Given]:
    """Top-level keys serve every command that has them. A table named after a command serves that one alone."""
    with path.open("rb") as file:
        content = file.read(MAX_CONFIG_BYTES + 1)
    if len(content) > MAX_CONFIG_BYTES:
        raise InputError(f"{path} is over 1 MiB, too large for a settings file. Check --config.")
    try:
        document = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = ' Text needs quotes, as in center = "868.1M".' * str(error).startswith(("Invalid value", "Expected new"))
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None

    tables = {key: value for key, value in document.items() if isinstance(value, dict)}
    shared = _spelt({key: value for key, value in document.items() if key not in tables}, path)
    for name in shared:
        if name not in fields and name not in _every_name():
            raise InputError(f"{path}: unknown key {name!r}. Did you mean {nearest(name, _every_name())!r}?")
    for title, table in tables.items():
        if title not in COMMANDS:
            raise InputError(f"{path}: unknown table [{title}]. Did you mean [{nearest(title, COMMANDS)}]?")
        tables[title] = _spelt(table, path)
        known = _fields(title)
        for name in tables[title]:
            if name not in known and (homes := [other for other in COMMANDS if name in _fields(other)]):
                home = next((daemon for daemon in ("su", "fusion") if daemon in homes), homes[0])
                raise InputError(f"{path}: `{title}` has no option {name!r}. It belongs under [{home}]")
            if name not in known:
                raise InputError(f"{path}: unknown key {name!r} in [{title}]. Did you mean {nearest(name, known)!r}?")
    # `run` is both daemons, so it takes what is written for either.
    for title in ("su", "fusion", "run") if command == "run" else (command,):
        shared |= tables.get(title, {})
    return {
        name: _Given([value] if _is_list(fields[name]) and not isinstance(value, list) else value, f"{name} in {path}")
        for name, value in shared.items()
        if name in fields
    }


def _spelt(table: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Keys may be written as their flags are, with dashes."""
    spelt = {key.replace("-", "_"): value for key, value in table.items()}
    if len(spelt) < len(table):
        raise InputError(f"{path} gives one key twice, with - and with _. Remove one.")
    return spelt


def _explain(error: ValidationError, fields: Mapping[str, FieldInfo], given: Mapping[str, _Given]) -> str:
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    if not first["loc"]:
        return f"{reason}."
    name = str(first["loc"][0])
    if name not in given:
        return f"{_flag(name, fields[name])} is required. {fields[name].description or ''}".strip()
    secret = SecretStr in (fields[name].annotation, *get_args(fields[name].annotation))
    return f"{given[name].where}: {reason}{'' if secret else ' (got ' + repr(first['input']) + ')'}."


def _every_name() -> set[str]:
    return {name for command in COMMANDS for name in _fields(command)}


def _fields(command: str) -> Mapping[str, FieldInfo]:
    model: type[Options] = load_command(command).Settings
    return model.model_fields


def _flag(name: str, field: FieldInfo) -> str:
    return name.upper() if Positional in field.metadata else "--" + name.replace("_", "-")


def _is_list(field: FieldInfo) -> bool:
    return get_origin(field.annotation) is list
