"""Where runs of frames and channel states stand, for the outputs that follow them."""

from sensed.records import ChannelStatus, State
from sensed.stream import FRAME_S, AlignedRun


def end_of(run: AlignedRun) -> float:
    return run.start_s + len(run.frames) * FRAME_S


def follows(run: AlignedRun, previous: AlignedRun) -> bool:
    """With the same receivers and no hole. A live grid follows a clock, so the times agree only to microseconds."""
    return run.receivers == previous.receivers and abs(run.start_s - end_of(previous)) < FRAME_S / 2


def present_state(status: ChannelStatus) -> State:
    """For a subscriber who missed the last change."""
    return State(status.channel_hz, status.since_s, status.state)
