"""ImageNet's classes, whose folders are named by WordNet id."""

import re
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from advbench.data.photo import Photos
from advbench.errors import require_packages

CLASSES = 1000
_INDEX = "imagenet_class_index.json"  # Keras's, which often lies beside the class folders


def are_wnids(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"n\d{8}", name) for name in names)


def wnids(present: Sequence[str], x: Any) -> Sequence[str]:
    """All of them, in the order of a model's outputs, which is sorted."""
    if len(present) == CLASSES:
        return present
    if isinstance(x, Photos) and isinstance(x.keys[0], str):
        index = Path(x.keys[0]).parent.with_name(_INDEX)
        if index.is_file():
            return sorted(set(re.findall(r"n\d{8}", index.read_text(encoding="latin-1"))))
    require_packages("Finding these folders among ImageNet's 1,000 classes", "timm")
    package: Any = find_spec("timm")  # Reading its list saves importing PyTorch.
    listed = Path(package.origin).parent / "data/_info/imagenet_synsets.txt"
    return listed.read_text(encoding="ascii").split()
