"""Trains a built-in network and saves it as a folder that loads as a model."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from advbench.attacks.base import require_between
from advbench.data import Inputs, as_data
from advbench.data.photo import Framing, Photos, checked_size
from advbench.defenses.training import RECIPES, fit
from advbench.errors import InputError, require_count, unknown
from advbench.models import Model
from advbench.models.saved import CARD, WEIGHTS, outline, save_model
from advbench.progress import progress_bar
from advbench.store.folder import staged
from advbench.threat import Threat, checked_bounds


def train(
    x: Any,
    y: Any = None,
    *,
    recipe: str = "plain",
    threat: str | None = None,
    network: str | None = None,
    epochs: int = 10,
    batch_size: int = 64,
    learning_rate: float = 0.003,
    bounds: tuple[float, float] = (0, 1),
    size: int | str | tuple[int, int] | None = None,
    seed: int = 0,
    out: str | Path | None = None,
) -> Model:
    """Trains `network` on `x` and `y`, or on what `load_data` returns.

    The default network is `lenet` for images of 16×16 or more, and `mlp` otherwise. The
    `adversarial` recipe needs a `threat`. Image files are scaled to `size`. With `out`, the model
    is saved there.
    """
    if recipe not in RECIPES:
        raise unknown("recipe", recipe, RECIPES)
    require_count("epochs", epochs)
    require_count("batch_size", batch_size)
    require_count("seed", seed, 0)
    require_between("learning_rate", learning_rate, 0)
    data = as_data(x, y)
    if isinstance(data.x, Photos) and size is not None:
        data = replace(data, x=replace(data.x, framing=Framing(checked_size(size))))
    inputs = Inputs(data.x, *checked_bounds(bounds))
    data = data.indexed()
    labels = data.y
    if labels.min() == labels.max():
        raise InputError(f"Every label is {labels[0]}. Training needs at least two classes.")
    for ids in inputs.blocks():
        inputs.read(ids)

    shape, classes = inputs.shape, data.classes
    network = network or ("lenet" if len(shape) == 3 and min(shape[:2]) >= 16 else "mlp")
    model = replace(outline(network, shape, classes, data.class_names), name=f"{recipe} {network}")
    model = replace(model, feature_names=inputs.feature_names)
    perturb = RECIPES[recipe](
        model, classes, None if threat is None else Threat.parse(threat, bounds)
    )
    settings: dict[str, Any] = {
        "epochs": int(epochs),
        "batch_size": int(batch_size),
        "learning_rate": float(learning_rate),
        "seed": int(seed),
    }
    with (
        nullcontext() if out is None else staged(out, (WEIGHTS, CARD)) as folder,
        progress_bar() as update,
    ):
        model, loss = fit(
            model,
            perturb,
            inputs,
            labels,
            **settings,
            on_progress=lambda share: update(f"training {model.name}", share),
        )
        if folder is not None:
            record = {
                "data": data.name,
                "recipe": recipe,
                "threat": threat,
                **settings,
                "loss": loss,
            }
            save_model(model, network, classes, record, folder)
    return model
