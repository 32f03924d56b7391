"""The ways to run a contestant, and the points that they start from."""

from typing import NamedTuple

import numpy as np

from advbench.attacks.windows import image_shape
from advbench.threat import Threat


class Heat(NamedTuple):
    steps: int
    size: float = 2.0  # of the first step, in radii
    softness: float = 0.25
    start: str = "best"  # its own best point, or that of a "rival"; "random"; or "window"
    jitter: float = 0.0
    through: bool = True


def scrambled(
    start: str, x: np.ndarray, point: np.ndarray, threat: Threat, random: np.random.Generator
) -> np.ndarray:
    """A random corner of the ball, or `point` with one window pushed to the edge of the ball."""
    reach = threat.radius * threat.even_share(x.size)
    if start == "random":
        return x + reach * np.sign(random.random(x.shape, np.float32) - 0.5)
    if start != "window":
        return point
    shape = np.array(image_shape(x.shape))
    sides = np.ceil(random.uniform(0.2, 0.6) * shape[:2]).astype(int)
    corner = random.integers(shape[:2] - sides + 1)
    window = tuple(map(slice, corner, corner + sides))
    image = point.reshape(shape).copy()
    image[window] = x.reshape(shape)[window] + reach * random.choice([-1, 1], shape[2])
    return image.reshape(x.shape)
