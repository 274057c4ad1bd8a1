"""What a front end tells its operator, without repeating itself."""

from sensed.dsp.noise import Change
from sensed.records import Notice
from sensed.units import format_hz

_REPEAT_S = 600


class Advice:
    def __init__(self) -> None:
        self._notices: list[Notice] = []
        self._said_s: dict[str, float] = {}

    def take(self) -> list[Notice]:
        notices, self._notices = self._notices, []
        return notices

    def _seldom(self, kind: str, now_s: float, message: str) -> None:
        if now_s >= self._said_s.get(kind, -_REPEAT_S) + _REPEAT_S:
            self._said_s[kind] = now_s
            self._notices.append(Notice(kind, message))

    def overload(self, now_s: float) -> None:
        self._seldom(
            "overload", now_s, "A strong signal is clipping the ADC, and may leak into other channels: lower --gain."
        )

    def dead_input(self, now_s: float) -> None:
        self._seldom(
            "dead_input", now_s, "The samples are constant or not finite, so the state is unknown: check the radio."
        )

    def low_gain(self, now_s: float, noise_codes: float) -> None:
        message = f"Low gain: the noise spans only {noise_codes:.1f} ADC codes, which costs sensitivity. Raise --gain."
        self._seldom("low_gain", now_s, message)

    def other_tuning(self) -> None:
        message = "The stored calibration is for other channels or another tuning, so its noise model is not used."
        self._notices.append(Notice("calibration_unused", f"{message} Run `sensed calibrate` with these settings."))

    def spurs(self, channel_hz: int, spurs_hz: tuple[float, ...]) -> None:
        if spurs_hz:
            listed = ", ".join(format_hz(round(hz, -2)) for hz in spurs_hz)
            self._notices.append(Notice("spur", f"Steady lines at {listed} are treated as spurs.", channel_hz))

    def floor(self, channel_hz: int, change: Change) -> None:
        if change.followed:
            kind, message = "floor_step", f"The noise floor stepped by {change.step_db:+.1f} dB, and was learnt again."
        else:
            kind = "floor_high"
            message = (
                f"The whole capture rose by {change.step_db:.0f} dB and stays there: a jammer, or an amplifier"
                " switched on. The channel reads occupied until it ends. If this is the new floor, send the receiver"
                " SIGHUP."
            )
        self._notices.append(Notice(kind, message, channel_hz))

    def outside_signal(self, frequency_hz: float) -> None:
        nearest = round(frequency_hz / 25e3) * 25e3
        message = f"A strong signal near {format_hz(nearest)} is outside the watched channels:"
        self._notices.append(Notice("outside_signal", f"{message} --channel={nearest / 1e6:.10g}M would cover it."))
