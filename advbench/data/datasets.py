"""PyTorch data sets, whose items are pairs of an example and its label."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from advbench.data.examples import Data
from advbench.data.inputs import looks_channels_first
from advbench.data.rows import spooled
from advbench.errors import InputError


def is_dataset(value: Any) -> bool:
    tools = sys.modules.get("torch.utils.data")
    return tools is not None and isinstance(value, tools.Dataset | tools.DataLoader)


def read_dataset(dataset: Any) -> Data:
    """Goes through it once, so a random transform or a shuffle cannot differ between passes."""
    tools = sys.modules["torch.utils.data"]
    if isinstance(dataset, tools.DataLoader):
        items, dataset = _unbatched(dataset), dataset.dataset
    elif isinstance(dataset, tools.IterableDataset):
        items = iter(dataset)
    else:
        items = (dataset[index] for index in range(len(dataset)))
    name = type(dataset).__name__
    labels: list[np.ndarray] = []

    def examples() -> Iterator[np.ndarray]:
        for item in items:
            example, *rest = item if isinstance(item, tuple | list) else (item,)
            labels.extend(map(_array, rest[:1]))
            yield _array(example)

    x, names = spooled(examples(), name), getattr(dataset, "classes", None)
    names = tuple(map(str, names)) if isinstance(names, list | tuple) else None
    return Data(x, np.array(labels) if labels else None, name, names)


def _unbatched(loader: Any) -> Iterator[Any]:
    if loader.drop_last:
        raise InputError("This DataLoader drops its last examples. Pass drop_last=False.")
    for batch in loader:
        if loader.batch_sampler is None:
            yield batch
        else:
            yield from zip(*batch, strict=True) if isinstance(batch, tuple | list) else batch


def _array(example: Any) -> np.ndarray:
    if isinstance(example, Image.Image):
        return np.atleast_3d(np.asarray(example if example.mode == "L" else example.convert("RGB")))
    array = np.asarray(example.detach().cpu() if hasattr(example, "detach") else example)
    if array.dtype.hasobject:
        raise InputError(
            f"The data set gives a {type(example).__name__}. Have it give pairs (example, label)."
        )
    return np.moveaxis(array, 0, -1) if looks_channels_first(array.shape) else array
