"""Random rectangles, for attacks that change neighbouring features together."""

import math

import jax
import jax.numpy as jnp
from jax import Array


def image_shape(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """Views any input as height × width × channels. A vector is one row."""
    if len(shape) < 3:
        return math.prod(shape[:-1]), shape[-1], 1
    return math.prod(shape[:-2]), shape[-2], shape[-1]


def window_size(shape: tuple[int, ...], share: Array | float) -> tuple[Array, Array]:
    """The height and width of a window of `share` of the area, as square as the image allows."""
    height, width, _ = image_shape(shape)
    area = share * height * width
    side = jnp.sqrt(area)
    tall = jnp.round(jnp.maximum(side, area / width))
    wide = jnp.round(jnp.maximum(side, area / height))
    return jnp.clip(tall, 1, height), jnp.clip(wide, 1, width)


def place_window(
    shape: tuple[int, ...], size: tuple[Array, Array], draws: Array
) -> tuple[Array, Array, Array]:
    """Places a window by two uniform `draws`.

    Returns its mask `[height, width, 1]`, and each pixel's row and column counted from its corner.
    """
    height, width, _ = image_shape(shape)
    rows = jnp.arange(height)[:, None, None] - jnp.floor(draws[0] * (height - size[0] + 1))
    columns = jnp.arange(width)[:, None] - jnp.floor(draws[1] * (width - size[1] + 1))
    return (rows >= 0) & (rows < size[0]) & (columns >= 0) & (columns < size[1]), rows, columns


def signs(draws: Array) -> Array:
    """Turns uniform draws into −1 and +1."""
    return jnp.where(draws < 0.5, -1.0, 1.0).astype(draws.dtype)


def stripes(x: Array, key: Array) -> Array:
    """One random sign for each column and channel."""
    shape = image_shape(x.shape)
    return jnp.broadcast_to(signs(jax.random.uniform(key, shape[1:], x.dtype)), shape).reshape(
        x.shape
    )


def repaint(pattern: Array, share: Array | float, draws: Array) -> Array:
    """Sets a random window of a sign pattern to one sign per channel, so that something changes.

    `draws` are uniform: two, and one more for each channel.
    """
    image = pattern.reshape(image_shape(pattern.shape))
    inside, _, _ = place_window(image.shape, window_size(image.shape, share), draws)
    paint = signs(draws[2:])
    paint = jnp.where((inside & (image * paint <= 0)).any(), paint, -paint)
    return jnp.where(inside, paint, image).reshape(pattern.shape)


def smooth_noise(key: Array, count: int, shape: tuple[int, ...]) -> Array:
    """Draws of about unit variance. On an image, neighbouring pixels share theirs."""
    height, width, channels = image_shape(shape)
    side = min(max(min(height, width) // 10, 1), 4)
    cells = count, -(-height // side) + 1, -(-width // side) + 1, channels
    noise = jax.random.uniform(key, cells, jnp.float32, -(3**0.5), 3**0.5)
    # A grid that stayed in place could never tell the pixels of one cell apart.
    corner = (jax.random.uniform(jax.random.fold_in(key, 0), (2,)) * side).astype(int)
    noise, wanted = noise.repeat(side, 1).repeat(side, 2), (count, height, width, channels)
    return jax.lax.dynamic_slice(noise, (0, *corner, 0), wanted).reshape(count, *shape)
