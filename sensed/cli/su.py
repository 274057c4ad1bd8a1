"""`sensed su`."""

from sensed.receiver.settings import ReceiverOptions


class Settings(ReceiverOptions):
    pass


def main(settings: Settings) -> None:
    import time
    from contextlib import closing

    import zmq

    from sensed.fusion.updates import Feed, Update
    from sensed.outputs.lines import Lines
    from sensed.service import Watchdog, notify, signals

    with signals() as requests, zmq.Context() as context:
        from sensed.receiver.daemon import Receiver

        with closing(Receiver(settings, context, requests)) as receiver:
            lines = Feed(Lines())
            notify("READY=1")
            try:
                receiver.run(lambda records: lines.put(Update(time.time(), records)), Watchdog().feed)
            finally:
                notify("STOPPING=1")
                lines.close(time.monotonic() + 2)
