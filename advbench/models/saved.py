"""Built-in networks as models, and the folder that `train` writes."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from flax import nnx

from advbench.errors import InputError, unknown
from advbench.models.adapters import from_flax
from advbench.models.model import Model
from advbench.models.networks import NETWORKS
from advbench.models.weights import read_weights, with_weights, write_weights

FORMAT_VERSION = 1
CARD, WEIGHTS = "model.json", "weights.safetensors"


def outline(
    network: str, shape: Sequence[int], classes: int, class_names: Sequence[str] | None = None
) -> Model:
    """A built-in network whose weights are only shapes so far."""
    if network not in NETWORKS:
        raise unknown("network", network, NETWORKS)
    module = nnx.eval_shape(lambda: NETWORKS[network](tuple(shape), classes, rngs=nnx.Rngs(0)))
    model = from_flax(module, name=network, class_names=class_names)
    return replace(model, input_shape=tuple(shape))


def save_model(model: Model, network: str, classes: int, training: Any, folder: Path) -> None:
    card = {
        "format_version": FORMAT_VERSION,
        "network": network,
        "input_shape": model.input_shape,
        "classes": classes,
        "class_names": model.class_names,
        "feature_names": model.feature_names,
        "training": training,
    }
    write_weights(model, folder / WEIGHTS)
    (folder / CARD).write_text(json.dumps(card, indent=2) + "\n", encoding="utf-8")


def load_saved(folder: Path) -> Model:
    try:
        card = json.loads((folder / CARD).read_bytes())
        newer = card["format_version"] > FORMAT_VERSION
        fields = [] if newer else [card[key] for key in ("network", "input_shape", "classes")]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} has no readable {CARD} ({error}). Give a folder that `advbench train` wrote."
        ) from None
    if newer:
        raise InputError(f"A newer advbench wrote {folder}. Upgrade advbench to load it.")
    network, shape, classes = fields
    model = outline(network, shape, classes, card.get("class_names"))
    model = with_weights(model, read_weights(folder / WEIGHTS), folder / WEIGHTS)
    columns = card.get("feature_names")
    return replace(model, name=folder.resolve().name, feature_names=columns and tuple(columns))
