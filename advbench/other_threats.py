"""Threats that are no ball of a norm: a turn and a shift of the image, or a patch on it."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from advbench.errors import InputError, parse_number
from advbench.threat import Threat, checked_bounds, is_relative


def parse_threat(text: str, bounds: Any, shape: tuple[int, ...]) -> Threat:
    """Reads `spatial:30,3` (degrees and pixels), `patch:8` or `patch:5%`, or else a ball."""
    kind, _, size = (part.strip() for part in str(text).lower().partition(":"))
    if kind not in KINDS:
        return Threat.parse(text, bounds)
    if len(shape) not in (2, 3):
        raise InputError(f"The threat {kind} is for images, not for inputs of shape {shape}.")
    lower, upper = checked_bounds(bounds)
    if kind == "spatial":
        limits = [parse_number("A limit of spatial", part) for part in (size or "30,3").split(",")]
        if len(limits) != 2 or not (0 <= limits[0] <= 180 and 0 <= limits[1] <= max(shape)):
            raise InputError(
                f"Write spatial:DEGREES,PIXELS, as in spatial:30,3, not {text!r}. The turn is at "
                "most 180, and the shift at most the image's side."
            )
        return Spatial(kind, float(any(limits)), lower, upper, *limits)
    side = parse_number("The side of the patch", size.removesuffix("%"))
    if is_relative(size) and side >= 0:
        side = math.floor(math.sqrt(side / 100 * shape[0] * shape[1]) + 1e-9)
    if side != int(side) or not 0 <= side <= min(shape[:2]):
        raise InputError(
            f"Give the patch's side in whole pixels up to {min(shape[:2])}, as in patch:8, or its "
            f"share of the area, as in patch:5%, not {text!r}."
        )
    return Patch(kind, int(side), lower, upper)


KINDS = ("spatial", "patch")


class Pose(NamedTuple):
    """Turns a move (angle, down, right), each from −1 to 1, into an image."""

    x: Any
    reach: Any  # [3] radians and pixels
    fill: Any  # for what comes in from outside the frame

    def place(self, move: Array) -> Array:
        """Bilinear sampling."""
        height, width = self.x.shape[:2]
        angle, down, right = move * self.reach
        rows = jnp.arange(height)[:, None] - (height - 1) / 2 - down
        columns = jnp.arange(width) - (width - 1) / 2 - right
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        # In an image with a border of one pixel, and a second at the far ends.
        tall = jnp.clip(cos * rows + sin * columns + (height + 1) / 2, 0, height + 1)
        wide = jnp.clip(cos * columns - sin * rows + (width + 1) / 2, 0, width + 1)
        image = jnp.pad(self.x.reshape(height, width, -1) - self.fill, ((1, 2), (1, 2), (0, 0)))
        # The four neighbours side by side take one gather, and every move shares them.
        cells = jnp.stack([image[:-1, :-1], image[:-1, 1:], image[1:, :-1], image[1:, 1:]], axis=2)
        places = tall.astype(np.int32) * (width + 2) + wide.astype(np.int32)
        near = cells.reshape(-1, *cells.shape[2:]).at[places].get(mode="promise_in_bounds")
        below, beside = ((value - jnp.floor(value))[..., None] for value in (tall, wide))
        upper, lower = (
            near[:, :, k] + beside * (near[:, :, k + 1] - near[:, :, k]) for k in (0, 2)
        )
        return (upper + below * (lower - upper) + self.fill).reshape(self.x.shape)

    def place_all(self, moves: np.ndarray) -> np.ndarray:
        """For the final check, SciPy makes each image anew from a move within the limits."""
        from scipy.ndimage import affine_transform

        images = self.x.reshape(*self.x.shape[:3], -1)
        placed, centre = np.empty_like(images), (np.array(images.shape[1:3]) - 1) / 2
        for row, (angle, *shift) in enumerate(moves.clip(-1, 1) * self.reach.astype(float)):
            turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            offset, fill = centre - turn @ (centre + shift), self.fill[row]
            for channel in range(images.shape[3]):
                placed[row, ..., channel] = affine_transform(
                    images[row, ..., channel],
                    turn,
                    offset,
                    order=1,
                    mode="grid-constant",
                    cval=fill,
                )
            placed[row].clip(fill, images[row].max(), out=placed[row])
        return placed.reshape(self.x.shape)


@dataclass(frozen=True, eq=False)
class Spatial(Threat):
    """A turn about the centre, then a shift. The frame fills with the lower bound."""

    degrees: float = 0
    pixels: float = 0

    @property
    def budgets(self) -> float:
        return self.upper - self.lower

    def localised(self, x: np.ndarray) -> tuple[np.ndarray, Threat, Pose]:
        moves, threats, _ = Threat("linf", 1, -1, 1).localised(np.zeros((len(x), 3), np.float32))
        reach = np.array([math.radians(self.degrees), self.pixels, self.pixels], np.float32)
        return moves, threats, Pose(x, moves + reach, np.full(len(x), self.lower, np.float32))

    def columns(self, moves: np.ndarray) -> dict[str, np.ndarray]:
        poses = moves * np.array([self.degrees, self.pixels, self.pixels])
        return dict(zip(("angle", "down", "right"), poses.T, strict=True))

    def distance(self, x: np.ndarray, points: np.ndarray) -> np.ndarray:
        return Threat("l2", 0).distance(x, points)

    def allows(self, x: np.ndarray, points: np.ndarray) -> np.ndarray:
        """`Pose.place_all` has seen to the turn and the shift."""
        return Threat("linf", self.budgets, self.lower, self.upper).allows(x, points)


@dataclass(frozen=True, eq=False)
class Patch(Threat):
    """Any values inside one square, anywhere on the image. The radius is its side in pixels."""

    @property
    def budgets(self) -> float:
        return self.upper - self.lower

    def localised(self, x: np.ndarray) -> tuple[np.ndarray, Threat, None]:
        return self._box.localised(x)

    def distance(self, x: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The side of the least square that holds every changed pixel."""
        changed = (points != x).reshape(*x.shape[:3], -1).any(axis=3)
        spans = [
            (lines.shape[1] - lines.argmax(axis=1) - lines[:, ::-1].argmax(axis=1))
            * lines.any(axis=1)
            for lines in (changed.any(axis=1), changed.any(axis=2))
        ]
        return np.maximum(*spans).astype(float)

    def allows(self, x: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self._box.allows(x, points) & (self.distance(x, points) <= self.radius)

    @property
    def _box(self) -> Threat:
        return Threat("linf", self.budgets, self.lower, self.upper)
