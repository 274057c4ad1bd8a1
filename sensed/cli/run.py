"""`sensed run`."""

from sensed.fusion.settings import CentreOptions
from sensed.receiver.settings import SourceOptions


class Settings(CentreOptions, SourceOptions):
    connect: list[str] = []
    """Has no effect here: the receiver sends to its own centre."""


def main(settings: Settings) -> None:
    import time
    from concurrent.futures import ThreadPoolExecutor
    from contextlib import closing

    import zmq

    from sensed.link.listener import OWN_RECEIVER
    from sensed.outputs.lines import Lines
    from sensed.receiver.settings import ReceiverOptions
    from sensed.service import Watchdog, notify, signals

    own = {name: getattr(settings, name) for name in ReceiverOptions.model_fields} | {"connect": [OWN_RECEIVER]}
    watchdog, receiver_turned_s = Watchdog(), time.monotonic()

    def receiver_alive() -> None:
        nonlocal receiver_turned_s
        receiver_turned_s = time.monotonic()

    def centre_alive() -> None:
        if time.monotonic() - receiver_turned_s < 5:
            watchdog.feed()

    with signals() as requests, zmq.Context() as context:
        from sensed.fusion.centre import Centre
        from sensed.receiver.daemon import Receiver

        with (
            closing(Receiver(ReceiverOptions.model_construct(None, **own), context, requests, alone=True)) as receiver,
            closing(Centre(settings, context, requests, [Lines()])) as centre,
            ThreadPoolExecutor(1, thread_name_prefix="receiver") as pool,
        ):
            # The receiver heeds the signals, and the centre outlasts it to decide its last frames.
            receiving = pool.submit(receiver.run, lambda records: None, receiver_alive)
            notify("READY=1")
            try:
                centre.run(centre_alive, receiving.done)
            finally:
                requests.stop = True
                notify("STOPPING=1")
            receiving.result()
