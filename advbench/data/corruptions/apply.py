"""Checks a request, and runs its corruption over the images in batches of one size."""

import os
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import Any

import numpy as np

from advbench.data.corruptions.catalogue import CATALOGUE, CORRUPTIONS, FAMILIES, SEVERITIES
from advbench.data.corruptions.draws import Draws
from advbench.data.inputs import as_array, looks_channels_first
from advbench.data.rows import read_rows
from advbench.errors import InputError, require_count, unknown
from advbench.keys import example_seeds

_CIFAR_SIDE, _LONGEST_SIDE = 64, 4096
_BATCH_VALUES, _BATCH_IMAGES = 2**20, 256
_MOST_THREADS = 8


def corrupt(
    images: Any,
    name: str,
    severity: int,
    *,
    seed: int = 0,
    ids: Any = None,
    family: str | None = None,
) -> np.ndarray:
    """`[examples, height, width, channels]` under one of `CORRUPTIONS`, at severity 1 to 5.

    uint8 gives uint8, and floats in [0, 1] give float32. An image's random draws depend on `seed`,
    `name`, `severity` and its entry in `ids` (by default its position), and on nothing else.
    `family` chooses the constants of "cifar" or "imagenet"; see `default_family`.
    """
    if name not in CORRUPTIONS:
        raise unknown("corruption", name, CORRUPTIONS)
    if (
        isinstance(severity, bool)
        or not isinstance(severity, Integral)
        or severity not in SEVERITIES
    ):
        raise InputError(f"severity must be a whole number from 1 to 5, not {severity!r}.")
    if family is not None and family not in FAMILIES:
        raise unknown("family", family, FAMILIES)
    require_count("seed", seed, 0)
    images = as_array(images, "images")
    count, *shape = _checked_shape(tuple(images.shape))
    ids = _checked_ids(ids, count)
    corruption = CATALOGUE[name]
    constants = corruption.constants(family or default_family(*shape[:2]), severity)
    stream = CORRUPTIONS.index(name) * len(SEVERITIES) + int(severity)
    (words,) = example_seeds(seed, np.array([stream]))
    values = max(shape[:2]) ** 2 * shape[2]  # Fog works on a square, however thin the image.
    size = min(max(_BATCH_VALUES // values, 1), _BATCH_IMAGES)
    result = np.empty((count, *shape), _pixels(images, np.arange(min(count, 1))).dtype)

    def fill(start: int) -> None:
        # The last batch repeats its last image, since another shape would be compiled anew.
        rows = np.arange(size).clip(max=count - start - 1)
        batch = _pixels(images, np.arange(start, min(start + size, count)))
        draws = Draws(words, ids[start + rows])
        made = corruption.function(batch if len(batch) == size else batch[rows], draws, *constants)
        result[start : start + size] = np.asarray(made)[: len(batch)]

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        list(pool.map(fill, range(0, count, size)))
    return result


def default_family(height: int, width: int) -> str:
    """CIFAR's constants if the shorter side has up to 64 pixels, and otherwise ImageNet's."""
    return "cifar" if min(height, width) <= _CIFAR_SIDE else "imagenet"


def _checked_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) != 4 or shape[3] not in (1, 3) or 0 in shape[1:]:
        hint = " Move the channels to the end." if looks_channels_first(shape[1:]) else ""
        raise InputError(
            f"Only images can be corrupted, but these have the shape {shape}. Give [examples, "
            f"height, width, channels], with 1 or 3 channels.{hint}"
        )
    if max(shape[1:3]) > _LONGEST_SIDE:
        raise InputError(
            f"The images are {shape[2]}×{shape[1]} pixels. "
            f"Shrink them to at most {_LONGEST_SIDE} a side."
        )
    return shape


def _checked_ids(ids: Any, count: int) -> np.ndarray:
    ids = np.arange(count) if ids is None else np.asarray(ids)
    whole = ids.dtype.kind in "iu" and ((ids >= 0) & (ids < 2**31)).all()
    if ids.shape != (count,) or (count and not whole):
        raise InputError(
            f"ids must be {count} whole number(s) from 0 to 2³¹ − 1, one for each image. "
            "Leave them out to use the images' positions."
        )
    return ids.astype(np.uint32)


def _pixels(images: Any, rows: np.ndarray) -> np.ndarray:
    """Some of the images, checked, as uint8 or float32."""
    batch = read_rows(images, rows)
    if batch.dtype == np.uint8:
        return batch
    if batch.dtype.kind != "f":
        raise InputError(f"The images hold {batch.dtype} values. Give uint8, or floats in [0, 1].")
    least, most = batch.min(initial=np.inf), batch.max(initial=-np.inf)
    if not (least >= -1e-5 and most <= 1 + 1e-5):
        raise InputError(
            f"The images run from {least:.6g} to {most:.6g}, outside [0, 1]. Divide pixels by 255 "
            "or pass them as uint8, undo any normalisation, and fill in NaN."
        )
    return batch.astype(np.float32, copy=False).clip(0, 1)
