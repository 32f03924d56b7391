"""JPEG compression, by Pillow.

For a small image, setting up the codec costs far more than running it. JPEG codes each block
by itself, so small images go through as one tall strip.
"""

import io
from functools import cache

import numpy as np
from PIL import Image

from advbench.data.corruptions.draws import Draws
from advbench.data.corruptions.pixels import converted, interleaved

_TALLEST_IN_A_STRIP = 128
# JFIF's coefficients in the decoder's fixed point, so that ties round the same way.
_CHROMA_TO_RGB = np.array([[0, 91881], [-22554, -46802], [116130, 0]], np.float32) / 2**16


def jpeg_compression(images: np.ndarray, draws: Draws, quality: int) -> np.ndarray:
    return compressed(images, quality)


def compressed(images: np.ndarray, quality: int) -> np.ndarray:
    pixels = converted(images, np.uint8)
    _, height, width, channels = pixels.shape
    if height <= _TALLEST_IN_A_STRIP and channels == 1:
        made = _grey_strip(pixels, quality)
    elif height <= _TALLEST_IN_A_STRIP and height % 16 == width % 16 == 0:
        made = _colour_strip(pixels, quality)
    else:
        made = np.stack([np.asarray(Image.open(_encoded(one, quality))) for one in pixels])
    return converted(made.reshape(images.shape), images.dtype)


def _encoded(pixels: np.ndarray, quality: int) -> io.BytesIO:
    file = io.BytesIO()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.save(file, "JPEG", quality=quality)
    return file


def _grey_strip(pixels: np.ndarray, quality: int) -> np.ndarray:
    _, height, width, _ = pixels.shape
    blocks = np.pad(
        pixels, [(0, 0), (0, -height % 8), (0, 0), (0, 0)], "edge"
    )  # As the codec does.
    strip = Image.open(_encoded(blocks.reshape(-1, width, 1), quality))
    return np.asarray(strip).reshape(blocks.shape)[:, :height]


def _colour_strip(pixels: np.ndarray, quality: int) -> np.ndarray:
    """Chroma is stored at half size, and the decoder would enlarge it across the seams.

    So this takes the stored planes, and finishes each image with the decoder's own arithmetic.
    """
    count, height, width, _ = pixels.shape
    file = _encoded(pixels.reshape(-1, width, 3), quality)

    def stored(mode: str, shrink: int) -> np.ndarray:
        strip = Image.open(file)
        strip.draft(mode, (strip.width // shrink, strip.height // shrink))
        return np.asarray(strip).reshape(count, height // shrink, width // shrink, -1)

    chroma = stored("YCbCr", 2).transpose(0, 3, 1, 2)[:, 1:].astype(np.float32, order="C")
    chroma = _doubling(height).T @ chroma @ _doubling(width)
    chroma += np.resize(np.array([8 / 16, 7 / 16], np.float32) - 128, (height, width))
    rgb = _CHROMA_TO_RGB @ np.floor(chroma, out=chroma).reshape(count, 2, -1)
    rgb += stored("L", 1).reshape(count, 1, -1) + np.float32(0.5)
    return interleaved(rgb.clip(0, 255, out=rgb).astype(np.uint8))


@cache
def _doubling(side: int) -> np.ndarray:
    """`[side / 2, side]`: linear interpolation."""
    identity = Image.fromarray(np.eye(side // 2, dtype=np.float32))
    return np.asarray(identity.resize((side, side // 2), Image.Resampling.BILINEAR))
