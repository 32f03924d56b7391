"""Confidence intervals."""

import math
from statistics import NormalDist

from advbench.errors import InputError


def wilson_interval(hits: int, total: int, level: float = 0.95) -> tuple[float, float]:
    """Wilson's score interval for a rate. Unlike the normal one, it keeps a width at 0 and 1."""
    if not 0 <= hits <= total or total == 0:
        raise InputError(f"A rate needs 0 <= hits <= total and total > 0, not {hits} of {total}.")
    z = NormalDist().inv_cdf((1 + level) / 2)
    centre = (hits + z**2 / 2) / (total + z**2)
    half = z * math.sqrt(hits * (total - hits) / total + z**2 / 4) / (total + z**2)
    return 0.0 if hits == 0 else centre - half, 1.0 if hits == total else centre + half
