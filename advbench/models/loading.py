"""Turns the name of a model into a `Model`."""

import re
import sys
from dataclasses import replace
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from advbench.errors import InputError, first_line, unknown
from advbench.models.adapters import as_model, is_model
from advbench.models.model import Model
from advbench.models.weights import read_weights, with_weights


def load_model(
    source: str | Path, weights: str | Path | None = None, mean: Any = None, std: Any = None
) -> Model:
    """Loads `file.py:name`, a folder written by `train`, or a hub name.

    `weights` replaces its arrays. `mean` and `std` put normalisation inside it.
    """
    source, path = str(source), Path(source).expanduser()
    if (mean is None) != (std is None):
        raise InputError("Give both mean and std, or neither.")
    if match := re.fullmatch(r"(.+\.py)(?::(.*))?", source):
        model = _from_file(Path(match[1]).expanduser(), match[2] or "model")
    elif path.is_dir():
        from advbench.models.saved import load_saved

        model = load_saved(path)
    elif (
        not path.exists()
        and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)
        and not path.parent.exists()
    ):
        if mean is not None or weights is not None:
            raise InputError(f"{source} brings its own weights, mean and std. Leave those out.")
        from advbench.models.hub import load_hub

        model = load_hub(source)
    else:
        raise InputError(
            f"{source} {'is not a model' if path.exists() else 'does not exist'}. Give "
            "file.py:name, a folder from `advbench train`, or a hub name (timm/resnet50.tv_in1k)."
        )
    if weights is not None and model.function.autograd:
        from advbench.models.pytorch import load_weights

        model = replace(model, params=load_weights(model.params, weights))
    elif weights is not None:
        model = with_weights(model, read_weights(weights), weights)
    return model if mean is None else model.normalised(mean, std)


def _from_file(path: Path, name: str) -> Model:
    """Runs the user's file. `name` is a model in it, or a function that returns one."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give the model as path/to/file.py:name.")
    spec: Any = spec_from_file_location(f"_advbench_user_{path.stem}", path)
    module = sys.modules[spec.name] = module_from_spec(spec)
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)  # As for a script: the file may import its neighbours.
    try:
        spec.loader.exec_module(module)
        if not hasattr(module, name):
            raise unknown(f"name in {path}:", name, (key for key in vars(module) if key[0] != "_"))
        found = getattr(module, name)
        model = as_model(found if is_model(found) or not callable(found) else found())
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Loading {path}:{name} failed ({first_line(error)}). "
            "It must be a model, or a function without arguments that returns one."
        ) from error
    return replace(model, name=f"{path.name}:{name}") if model.name == "model" else model
