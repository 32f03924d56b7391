"""The published sets: CIFAR-10-C and CIFAR-100-C as `.npy` files, and ImageNet-C as folders."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from advbench.data.corruptions.catalogue import CORRUPTIONS, SEVERITIES
from advbench.data.examples import Data
from advbench.data.folders import read_folder
from advbench.data.rows import Picked
from advbench.errors import InputError

_LABELS = "labels.npy"


def published(folder: str | Path) -> dict[tuple[str, int], Data]:
    """The sets in `folder` by corruption and severity. Images are read when they are asked for.

    Only `CORRUPTIONS` count: the four extra ones are meant for tuning, and `load_data` opens them.
    """
    root, found = Path(folder).expanduser(), {}
    for name in CORRUPTIONS:
        for severity in SEVERITIES:
            if (file := root / f"{name}.npy").is_file():
                found[name, severity] = read_severities(file, str(severity))
            elif (classes := root / name / str(severity)).is_dir():
                title = f"{root.resolve().name}/{name}/{severity}"
                found[name, severity] = replace(read_folder(classes), name=title)
    if not found:
        raise InputError(
            f"{root} {'holds no corrupted set' if root.is_dir() else 'is no folder'}. Give a "
            f"folder with files such as fog.npy and {_LABELS}, or folders such as fog/3/n01440764."
        )
    return found


def read_severities(path: Path, severity: str | None = None) -> Data:
    """A file that holds the five severities of a set in a row, or one of them."""
    if not (labels := path.with_name(_LABELS)).is_file():
        raise InputError(
            f"An .npy file is read as a part of CIFAR-10-C, but there is no {_LABELS} beside "
            f"{path}. Put it there, or save other data with numpy.savez(path, x=x, y=y)."
        )
    x, y = _mapped(path), np.array(_mapped(labels))
    if x.ndim != 4 or not len(x) or len(x) % len(SEVERITIES) or y.shape != (len(x),):
        raise InputError(
            f"{path} has the shape {x.shape}, and {_LABELS} {y.shape}. Give five severities of "
            "the same images in a row, [examples, height, width, channels], with a label for each."
        )
    name = f"{path.resolve().parent.name}/{path.name}"
    if severity is None:
        return Data(x, y, name)
    if severity not in map(str, SEVERITIES):
        raise InputError(f"{path} has no severity {severity!r}. Give 1 to 5, as in {path.name}:3.")
    rows = np.split(np.arange(len(x)), len(SEVERITIES))[int(severity) - 1]
    return Data(Picked(rows, x), y[rows], f"{name}:{severity}")


def _mapped(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"Cannot read {path} ({error}). Give a whole .npy file of plain numbers."
        ) from None
