"""JPEG compression, by Pillow."""

import io

import numpy as np
from jax import Array
from PIL import Image

from advbench.data.corruptions.pixels import from_unit, to_unit


def jpeg_compression(images: np.ndarray, keys: Array, quality: int) -> np.ndarray:
    pixels = images if images.dtype == np.uint8 else from_unit(images, np.uint8)
    made = np.stack([_decoded(_encoded(one, quality)) for one in pixels]).reshape(images.shape)
    return made if images.dtype == np.uint8 else to_unit(made)


def _encoded(pixels: np.ndarray, quality: int) -> bytes:
    file = io.BytesIO()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def _decoded(content: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(content), formats=["JPEG"]))
