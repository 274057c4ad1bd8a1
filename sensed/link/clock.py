"""A receiver's estimate of its centre's clock."""

TOLERANCE_S = 0.002
REPORTED_OFFSET_S = 0.01


class CentreClock:
    """Maps the receiver's monotonic time to the centre's clock, so that no step of either host's date moves a frame.

    Each answered probe brackets the true shift. The shift that the two hosts' dates imply is the more exact one
    where both follow NTP, so it is used unless a probe rules it out.
    """

    def __init__(self) -> None:
        self.shift_s: float | None = None
        self.offset_s = 0.0
        """The correction to this host's date, where that is large enough to tell the operator."""

    def probe(self, sent_s: float, centre_s: float, received_s: float, by_dates_s: float) -> None:
        low_s, high_s = centre_s - received_s, centre_s - sent_s

        def possible(shift_s: float) -> bool:
            return low_s - TOLERANCE_S <= shift_s <= high_s + TOLERANCE_S

        if self.shift_s is None:
            self.shift_s = by_dates_s if possible(by_dates_s) else (low_s + high_s) / 2
        elif not possible(self.shift_s):
            self.shift_s = by_dates_s if possible(by_dates_s) else min(max(self.shift_s, low_s), high_s)
        offset_s = self.shift_s - by_dates_s
        self.offset_s = offset_s if abs(offset_s) > REPORTED_OFFSET_S else 0.0
