"""`sensed fusion`."""

from sensed.fusion.settings import CentreOptions


class Settings(CentreOptions):
    pass


def main(settings: Settings) -> None:
    from contextlib import closing

    import zmq

    from sensed.outputs.lines import Lines
    from sensed.service import Watchdog, notify, signals

    with signals() as requests, zmq.Context() as context:
        from sensed.fusion.centre import Centre

        with closing(Centre(settings, context, requests, [Lines()])) as centre:
            notify("READY=1")
            centre.run(Watchdog().feed, lambda: requests.stop)
            notify("STOPPING=1")
