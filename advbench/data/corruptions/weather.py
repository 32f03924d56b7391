"""Snow, frost and fog: a random layer over the image."""

import numpy as np

from advbench.data.corruptions import filters
from advbench.data.corruptions.draws import Draws, normal
from advbench.data.corruptions.filters import separably
from advbench.data.corruptions.pixels import on_planes
from advbench.data.corruptions.textures import frosted_pane, plasma

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@on_planes
def snow(
    x: np.ndarray,
    draws: Draws,
    mean: float,
    spread: float,
    zoom: float,
    cut: float,
    radius: int,
    sigma: float,
    kept: float,
) -> np.ndarray:
    """Flakes are the peaks of enlarged noise, streaked within 45° of the vertical."""
    count, channels, height, width = x.shape
    levels = draws.uniform(1 + height * width)
    flakes = mean + spread * normal(levels[:, 1:]).reshape(count, 1, height, width)
    flakes = separably(flakes, filters.zoom, zoom)
    flakes = flakes.clip(0, 1) * (flakes >= cut)
    flakes = filters.streaked(flakes, 90 * levels[:, 0] - 135, radius, sigma)
    grey = x if channels == 1 else np.einsum("nchw,c->nhw", x, _LUMA)[:, None]
    whitened = np.maximum(x, 1.5 * grey + 0.5)
    return kept * x + (1 - kept) * whitened + (flakes + flakes[..., ::-1, ::-1])


@on_planes
def frost(x: np.ndarray, draws: Draws, kept: float, added: float, shrink: int) -> np.ndarray:
    """Adds a random piece of a frosted pane, which is first made `shrink` times smaller."""
    _, channels, height, width = x.shape
    levels = draws.uniform(4)
    pieces = frosted_pane(shrink, height, width)
    top, left = (levels[:, :2] * pieces.shape[:2]).astype(int).T
    light, blue = 0.35 + 0.47 * levels[:, 2:3], levels[:, 3:]
    tint = 1 + blue * np.array([-0.25, 0.05, 0.2] if channels == 3 else [0], np.float32)
    return kept * x + (added * light * tint)[..., None, None] * pieces[top, left][:, None]


@on_planes
def fog(x: np.ndarray, draws: Draws, density: float, decay: float) -> np.ndarray:
    """Adds a cloud, and dims the sum so that it stays below the image's brightest value."""
    count, _, height, width = x.shape
    side = max(1 << (max(height, width) - 1).bit_length(), 2)
    cloud = plasma(draws.uniform(side**2).reshape(count, side, side), decay)
    peak = x.max(axis=(1, 2, 3), keepdims=True)
    return (x + density * cloud[:, None, :height, :width]) * (peak / (peak + density))
