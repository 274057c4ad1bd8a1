"""Try a dongle out: does it open and stream, and at what gain should it run?"""

import threading
from dataclasses import dataclass

import numpy as np

from sensed.errors import InputError
from sensed.sources.dongle import Dongle, DongleFeed
from sensed.sources.tuners import Tuning

WINDOW_BYTES = 4096
N_WINDOWS = 16
ENOUGH_NOISE_CODES = 4.0  # the ADC's rounding then costs under 0.1 dB, and 30 dB are left for signals
LITTLE_NOISE_CODES = 1.0
MAX_CLIPPED = 0.001
TIMEOUT_S = 10.0


@dataclass(frozen=True)
class GainStep:
    gain_db: float
    noise_codes: float
    """Rms of I and of Q in the quieter windows."""
    clipped: float
    """Share of values at the ADC's rails in the typical window, so that one passing packet does not count."""


@dataclass(frozen=True)
class Survey:
    tuner: str | None = None
    problem: str | None = None
    recommended_gain_db: float | None = None
    advice: str | None = None
    gains: tuple[GainStep, ...] = ()


def survey(dongle: Dongle, tuning: Tuning) -> Survey:
    try:
        feed = DongleFeed(dongle, tuning)
    except InputError as error:
        return Survey(problem=str(error))
    steps: list[GainStep] = []

    def sweep() -> None:
        try:
            for gain_db in feed.gains_db:
                steps.append(_step(gain_db, feed.measure(gain_db, N_WINDOWS * WINDOW_BYTES)))
        except OSError:
            pass  # the steps that are missing show it
        finally:
            feed.close()

    # On a thread, because a read from a wedged dongle never returns.
    thread = threading.Thread(target=sweep, daemon=True)
    thread.start()
    thread.join(TIMEOUT_S)
    if len(steps) < len(feed.gains_db):
        problem = f"dongle {dongle.index} opens but does not deliver samples. Replug it, or try a powered hub"
        return Survey(feed.tuner.name, problem)
    best, advice = recommend(steps)
    return Survey(feed.tuner.name, None, best.gain_db, advice, tuple(steps))


def recommend(steps: list[GainStep]) -> tuple[GainStep, str]:
    """The lowest gain at which the noise spans enough codes: more only gives up room for strong signals."""
    clean = [step for step in steps if step.clipped <= MAX_CLIPPED]
    if not clean:
        return steps[0], "it overloads at every gain: fit an attenuator or a band filter"
    best = next((step for step in clean if step.noise_codes >= ENOUGH_NOISE_CODES), clean[-1])
    advice = f"the noise then spans {best.noise_codes:.1f} codes rms"
    if best.noise_codes < ENOUGH_NOISE_CODES and best is not steps[-1]:
        advice += "; a strong signal overloads it at more, which a band filter would help"
    elif best.noise_codes < LITTLE_NOISE_CODES:
        advice += ", which is little: check the antenna, and --bias-tee if an amplifier needs power"
    return best, advice


def _step(gain_db: float, data: bytes) -> GainStep:
    codes = np.frombuffer(data, np.uint8).reshape(N_WINDOWS, -1, 2)
    noise_codes = np.sqrt(np.percentile(codes.var(axis=1).mean(axis=1), 25))
    clipped = np.median(((codes == 0) | (codes == 255)).mean(axis=(1, 2)))
    return GainStep(gain_db, round(float(noise_codes), 2), round(float(clipped), 4))
