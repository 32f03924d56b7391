"""Each corruption's function, and its published constants for the five severities.

A function takes a batch of images, its `Draws`, and then one severity's constants. It returns
images of the same shape and dtype.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from advbench.data.corruptions import blur, digital, elastic, jpeg, noise, weather

FAMILIES = ("cifar", "imagenet")
SEVERITIES = (1, 2, 3, 4, 5)


class Corruption(NamedTuple):
    function: Callable[..., Any]
    cifar: Sequence[Any]
    imagenet: Sequence[Any]

    def constants(self, family: str, severity: int) -> tuple[float, ...]:
        found = getattr(self, family)[severity - 1]
        return found if isinstance(found, tuple) else (found,)


CATALOGUE = {
    entry.function.__name__: entry
    for entry in (
        Corruption(
            noise.gaussian_noise, [0.04, 0.06, 0.08, 0.09, 0.1], [0.08, 0.12, 0.18, 0.26, 0.38]
        ),
        Corruption(noise.shot_noise, [500, 250, 100, 75, 50], [60, 25, 12, 5, 3]),
        Corruption(
            noise.impulse_noise, [0.01, 0.02, 0.03, 0.05, 0.07], [0.03, 0.06, 0.09, 0.17, 0.27]
        ),
        Corruption(
            blur.defocus_blur,
            [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
            [(3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)],
        ),
        Corruption(
            blur.glass_blur,
            [(0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)],
            [(0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)],
        ),
        Corruption(
            blur.motion_blur,
            [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
            [(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)],
        ),
        Corruption(
            blur.zoom_blur,
            [(0.01, 7), (0.01, 12), (0.01, 16), (0.01, 21), (0.01, 26)],
            [(0.01, 12), (0.01, 16), (0.02, 11), (0.02, 13), (0.03, 11)],
        ),
        Corruption(
            weather.snow,
            [
                (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
                (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
                (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
                (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
                (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
            ],
            [
                (0.1, 0.3, 3, 0.5, 10, 4, 0.8),
                (0.2, 0.3, 2, 0.5, 12, 4, 0.7),
                (0.55, 0.3, 4, 0.9, 12, 8, 0.7),
                (0.55, 0.3, 4.5, 0.85, 12, 8, 0.65),
                (0.55, 0.3, 2.5, 0.85, 12, 12, 0.55),
            ],
        ),
        Corruption(
            weather.frost,
            [(1, 0.2, 5), (1, 0.3, 5), (0.9, 0.4, 5), (0.85, 0.4, 5), (0.75, 0.45, 5)],
            [(1, 0.4, 1), (0.8, 0.6, 1), (0.7, 0.7, 1), (0.65, 0.7, 1), (0.6, 0.75, 1)],
        ),
        Corruption(
            weather.fog,
            [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
            [(1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4)],
        ),
        Corruption(digital.brightness, [0.05, 0.1, 0.15, 0.2, 0.3], [0.1, 0.2, 0.3, 0.4, 0.5]),
        Corruption(digital.contrast, [0.75, 0.5, 0.4, 0.3, 0.15], [0.4, 0.3, 0.2, 0.1, 0.05]),
        Corruption(
            elastic.elastic_transform,
            [
                (0, 0, 0.08),
                (0.05, 0.2, 0.07),
                (0.08, 0.06, 0.06),
                (0.1, 0.04, 0.05),
                (0.1, 0.03, 0.03),
            ],
            [  # ImageNet-C takes these as shares of 244 pixels, though its images have 224.
                tuple(share * 244 / 224 for share in shares)
                for shares in (
                    (2, 0.7, 0.1),
                    (2, 0.08, 0.2),
                    (0.05, 0.01, 0.02),
                    (0.07, 0.01, 0.02),
                    (0.12, 0.01, 0.02),
                )
            ],
        ),
        Corruption(digital.pixelate, [0.95, 0.9, 0.85, 0.75, 0.65], [0.6, 0.5, 0.4, 0.3, 0.25]),
        Corruption(jpeg.jpeg_compression, [80, 65, 58, 50, 40], [25, 18, 15, 10, 7]),
    )
}
CORRUPTIONS = tuple(CATALOGUE)
