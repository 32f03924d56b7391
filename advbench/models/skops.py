"""`.skops` files, which hold scikit-learn models without pickling them."""

import re
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from advbench.errors import InputError, first_line, require_packages, some

MOST_BYTES = 2**33
# Parts of common models that hold only data, beyond those that skops trusts by itself.
_TRUSTED = re.compile(
    r"numpy\.dtype|sklearn\.("
    r"tree\._tree\.Tree|ensemble\._hist_gradient_boosting\.predictor\.TreePredictor|"
    r"neural_network\._stochastic_optimizers\.(Adam|SGD)Optimizer|"
    r"calibration\._(CalibratedClassifier|SigmoidCalibration|TemperatureScaling)|"
    r"metrics\._scorer\._PassthroughScorer|model_selection\._split\.\w*(KFold|Split)|"
    r"feature_selection\._univariate_selection\.(f_classif|chi2))"
)


def load_skops(path: Path) -> Any:
    require_packages("A .skops file", "skops")
    from skops import io

    try:
        with ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MOST_BYTES:
                raise InputError(f"{path} unpacks to over 8 GiB. Give a smaller model.")
        types = io.get_untrusted_types(file=path)
        if untrusted := [name for name in types if not _TRUSTED.fullmatch(name)]:
            raise InputError(
                f"{path} holds types that could run code: {some(untrusted)}. If you trust it, load "
                "it in a file of your own with skops.io.load(path, trusted=...), and give "
                "file.py:name."
            )
        estimator = io.load(path, trusted=types)
        _check_trees(estimator, np.inf, set())
    except InputError:
        raise
    except Exception as error:  # A broken archive fails in many ways.
        raise InputError(
            f"Cannot read {path} ({first_line(error)}). Save the model with skops.io.dump, with "
            "the scikit-learn that is installed here."
        ) from None
    return estimator


def _check_trees(part: Any, features: float, seen: set[int]) -> None:
    """scikit-learn follows a tree's indices unchecked, so a damaged one would crash the process."""
    kind = type(part).__name__
    if kind == "Tree":
        _check_nodes(
            part.children_left,
            part.children_right,
            part.feature,
            part.children_left == -1,
            features,
        )
    elif kind == "TreePredictor":
        left, right, feature, leaf = (
            part.nodes[key] for key in ("left", "right", "feature_idx", "is_leaf")
        )
        _check_nodes(left, right, feature, leaf, features)
    elif isinstance(part, list | tuple) or (isinstance(part, np.ndarray) and part.dtype == object):
        for inner in part.flat if isinstance(part, np.ndarray) else part:
            _check_trees(inner, features, seen)
    elif hasattr(part, "__dict__") and id(part) not in seen:
        seen.add(id(part))
        for inner in vars(part).values():
            _check_trees(inner, getattr(part, "n_features_in_", features), seen)


def _check_nodes(left: Any, right: Any, feature: Any, leaf: Any, features: float) -> None:
    splits = np.flatnonzero(leaf == 0)
    children, feature = np.stack([left[splits], right[splits]]), feature[splits]
    inside = (children > splits) & (children < len(leaf)) & (feature >= 0) & (feature < features)
    if not (len(leaf) and inside.all()):
        raise ValueError("a tree points outside itself")
