"""The score function that turns impulsive noise to a detector's advantage.

For generalised Gaussian noise of shape β, the locally best detector first passes I and Q through r·|r|^(β-2). Here r is
limited, the pole is rounded off, and the exponent comes from each frame's own shape, since β is not known:
r·(r² + (CORE · mean|r|)²)^-exponent.
"""

from typing import Any

LIMIT = 2.2
"""Where I and Q are cut off: about three standard deviations of unit-power Gaussian noise."""
CORE = 0.2


def exponent(mean_over_rms: Any) -> Any:
    """1 - β/2 from mean|r| / rms(r) of the limited samples (an array or a tensor); 0 for Gaussian noise."""
    return ((0.79 - mean_over_rms) * 7).clip(0, 0.45) + ((0.73 - mean_over_rms) * 2.6).clip(0, 0.55)
