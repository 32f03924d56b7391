"""Image files as arrays."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from advbench.errors import InputError

MOST_PIXELS = 80_000_000


def read_photo(path: str | Path, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """An upright image as uint8 `[height, width, channels]`.

    If `shape` is another size, the image is scaled to cover it and cropped in the centre.
    """
    try:
        with Image.open(path) as opened:
            if opened.width * opened.height > MOST_PIXELS:
                raise Image.DecompressionBombError(f"it has over {MOST_PIXELS:,} pixels")
            image = ImageOps.exif_transpose(opened)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(
            f"Cannot read the image {path} ({error}). Give a whole PNG, JPEG, PPM or WebP file."
        ) from None
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it.
        image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
    grey = image.mode in ("1", "L", "LA") if shape is None else shape[-1] == 1
    image = image.convert("RGBA").convert("L" if grey else "RGB")
    if shape is not None and (image.height, image.width) != shape[:2]:
        image = ImageOps.fit(image, (shape[1], shape[0]), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image))


def to_image(x: np.ndarray) -> Image.Image:
    """An array in [0, 1], grey or RGB, rounded to 8 bits."""
    pixels = np.atleast_3d(np.round(np.clip(x, 0, 1) * 255).astype(np.uint8))
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[-1] in (1, 3))
