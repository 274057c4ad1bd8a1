"""The `sensed` command. It imports only the module of the command that was asked for."""

import argparse
import atexit
import gc
import logging
import os
import sys
from collections.abc import Sequence

from sensed import __version__
from sensed.cli import COMMANDS, load_command, loading
from sensed.errors import InputError, RunError

_BAD_PATH = (FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. Exit status: 0 done, 1 failed while running, 2 bad arguments or input."""
    # The arrays here are small: BLAS threads would only spin, and fight the other processes for cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(gc.freeze)  # or Python looks through all the libraries' objects on its way out
    arguments = list(sys.argv[1:] if argv is None else argv)
    name = _parser().parse_args(arguments[:1] or ["--help"]).command
    logging.basicConfig(format=f"sensed {name}: %(message)s")
    logging.getLogger("sensed").setLevel(logging.INFO)

    try:
        with loading():
            from sensed.cli.options import read_settings

            settings = read_settings(name, arguments[1:], os.environ)
        status: int | None = load_command(name).main(settings)
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has all it wants, as with `| head`. Keep Python's own last flush from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (InputError, RunError, OSError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and named else error
        print(f"sensed {name}: error: {message}", file=sys.stderr)
        return 2 if isinstance(error, (InputError, *_BAD_PATH)) else 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sensed",
        description="Streaming, cooperative spectrum sensing.",
        epilog="`sensed COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"sensed {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser
