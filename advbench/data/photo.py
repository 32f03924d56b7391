"""Image files as arrays."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from advbench.data.rows import Rows
from advbench.errors import InputError

MOST_PIXELS = 80_000_000
_FORMATS = ("PNG", "JPEG", "PPM", "WEBP", "BMP", "TIFF", "GIF", "AVIF")
_THREADED_VALUES = 2**14  # below this, threads only wait for each other


class Framing(NamedTuple):
    """How a photo becomes a model's input. What is None stays as the file has it."""

    size: tuple[int, int] | None = None  # height and width
    channels: int | None = None
    crop: float = 1.0  # the share of the scaled image's shorter side that is kept
    resample: str = "bilinear"
    squash: bool = False  # scale each side by itself

    def __str__(self) -> str:
        if self.size is None:
            return "Images are used at their own size."
        height, width = self.size
        tall, wide = self._scaled
        return (
            f"Images of another size than {width}×{height} are scaled ({self.resample}) to "
            f"{'' if self.squash else 'cover '}{wide}×{tall} and cropped in the centre."
        )

    def shaped(self, shape: tuple[int, ...] | None) -> "Framing":
        if shape is None or len(shape) != 3:
            return self
        return self._replace(size=(shape[0], shape[1]), channels=shape[2])

    def apply(self, image: Image.Image) -> Image.Image:
        """Scales and crops as torchvision does. An image of the right size keeps its pixels."""
        if self.size in (None, (image.height, image.width)):
            return image
        given, scaled = np.array([image.height, image.width]), np.array(self._scaled)
        if not self.squash:
            tight = (scaled / given).argmax()
            scaled = given * scaled[tight] // given[tight]
        corner = np.round((scaled - self.size) / 2)
        (top, left), (bottom, right) = np.array([corner, corner + self.size]) * given / scaled
        method = Image.Resampling[self.resample.upper()]
        return image.resize(self.size[::-1], method, (left, top, right, bottom))

    @property
    def _scaled(self) -> list[int]:
        return [int(side / self.crop) for side in self.size or ()]


def checked_size(size: Any) -> tuple[int, int]:
    """From one side, from a height and a width, or from text such as `224` or `32x48`."""
    sides = re.split("[x×, ]+", size.strip().lower()) if isinstance(size, str) else np.ravel(size)
    if len(sides) > 2 or not all(str(side).isdecimal() and 0 < int(side) <= 4096 for side in sides):
        raise InputError(f"size must be pixels up to 4096, such as 224 or 32x48, not {size!r}.")
    return int(sides[0]), int(sides[-1])


class Encoded(NamedTuple):
    """An image file that has no path."""

    name: str
    content: bytes

    def __str__(self) -> str:
        return self.name


Source = str | Path | Encoded


def read_photo(source: Source, framing: Framing) -> np.ndarray:
    """An upright image as uint8 `[height, width, channels]`. Transparency is dropped."""
    with _opened(source) as image:
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        grey = _is_grey(image) if framing.channels is None else framing.channels == 1
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it.
            image = Image.fromarray(np.round(np.asarray(image).clip(0, 65535) / 257).astype("u1"))
        if image.mode in ("P", "PA"):
            image = image.convert("RGBA")
        if image.mode != (mode := "L" if grey else "RGB"):
            image = image.convert(mode)
        return np.atleast_3d(np.asarray(framing.apply(image)))


@contextmanager
def _opened(source: Source) -> Iterator[Image.Image]:
    file = io.BytesIO(source.content) if isinstance(source, Encoded) else source
    try:
        with Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise InputError(f"The image {source} has over {MOST_PIXELS:,} pixels. Shrink it.")
            if image.mode == "F":
                raise ValueError("its values are floats, whose range is unknown")
            yield image
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(
            f"Cannot read the image {source} ({error}). Give a whole PNG, JPEG, PPM or WebP file."
        ) from None


def _is_grey(image: Image.Image) -> bool:
    return image.mode in ("1", "L", "LA") or image.mode.startswith("I")


@dataclass(frozen=True, eq=False, repr=False)
class Photos(Rows):
    """Image files, decoded as they are read. Unless `framing` says more, they must be alike."""

    find: Callable[[Any], Source]
    framing: Framing = Framing()

    @cached_property
    def row_shape(self) -> tuple[int, ...]:
        channels = self.framing.channels or (1 if all(map(self._is_grey, self.keys)) else 3)
        size = self.framing.size or read_photo(self.find(self.keys[0]), Framing()).shape[:2]
        return *size, channels

    def read(self, keys: np.ndarray) -> np.ndarray:
        pixels = np.empty((len(keys), *self.row_shape), np.uint8)
        framing = self.framing._replace(channels=self.row_shape[2])

        def decode(row: int) -> None:
            photo = read_photo(self.find(keys[row]), framing)
            if photo.shape != self.row_shape:
                raise InputError(
                    f"{self.find(keys[row])} is {photo.shape[1]}×{photo.shape[0]} pixels, but "
                    f"{self.find(self.keys[0])} is {self.row_shape[1]}×{self.row_shape[0]}. Give "
                    "the model's input size with the size option."
                )
            pixels[row] = photo

        with warnings.catch_warnings(), ThreadPoolExecutor(8) as pool:
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Ours is stricter.
            spread = pool.map if np.prod(self.row_shape) > _THREADED_VALUES else map
            list(spread(decode, range(len(keys))))
        return pixels

    def _is_grey(self, key: Any) -> bool:
        with _opened(self.find(key)) as image:
            return _is_grey(image)


def to_image(x: np.ndarray) -> Image.Image:
    """An array in [0, 1], grey or RGB, rounded to 8 bits."""
    pixels = np.atleast_3d(np.round(np.clip(x, 0, 1) * 255).astype(np.uint8))
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[-1] in (1, 3))
