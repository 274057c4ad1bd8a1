"""Builds the outputs that the settings ask for."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from starlette.routing import BaseRoute

from sensed.fusion.updates import Output, Update
from sensed.outputs.history.output import History
from sensed.outputs.history.store import FILE_NAME
from sensed.outputs.settings import OutputOptions
from sensed.outputs.verdict import Verdicts
from sensed.outputs.web.routes import Api
from sensed.outputs.web.status import Status
from sensed.outputs.web.stream import Stream


def open_outputs(
    settings: OutputOptions, state_dir: Path, latest: Callable[[], Update]
) -> tuple[list[Output], list[BaseRoute]]:
    """The outputs to feed, and the HTTP routes to mount. `latest` gives the freshest status, from any thread."""
    outputs: list[Output] = []
    with ExitStack() as undo:

        def add(output: Output) -> None:
            outputs.append(output)
            undo.callback(output.close)

        path = state_dir / FILE_NAME if settings.history else None
        add(history := History(path, settings.history_days, settings.history_events))
        add(verdicts := Verdicts(latest))
        status = Status(history.recent)
        add(stream := Stream(status))
        if settings.publish:
            from sensed.outputs.publish import Publisher

            add(Publisher(settings.publish))
        if settings.capture:
            from sensed.outputs.captures.output import Captures

            add(Captures(settings.capture, settings))
        if settings.mqtt:
            from sensed.outputs.mqtt.output import Mqtt

            add(Mqtt(settings.mqtt.get_secret_value(), settings, history.recent))
        routes = Api(latest, verdicts, status, stream, state_dir if settings.history else None).routes()
        undo.pop_all()
    return outputs, routes
