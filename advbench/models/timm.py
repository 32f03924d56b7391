"""Any timm model, as a PyTorch module with its own preprocessing."""

from pathlib import Path
from typing import Any

import timm

from advbench.errors import InputError, first_line, unknown
from advbench.models.adapters import from_torch
from advbench.models.model import Model
from advbench.models.pytorch import load_weights, read_state


def load_timm(
    name: str, weights: str | Path | None, features: str | None
) -> tuple[Model, dict[str, Any]]:
    """The model without its normalisation, and timm's settings for it.

    With `weights`, nothing pretrained is fetched, and they decide the number of classes.
    """
    on_hub = "/" in name and not name.startswith("timm/")
    source = f"hf-hub:{name}" if on_hub else name.removeprefix("timm/")
    if not on_hub and not timm.is_model(source):
        raise unknown("timm model", source, timm.list_models())
    try:
        module: Any = timm.create_model(source, pretrained=weights is None)
    except Exception as error:  # It lets the errors of its HTTP library through.
        raise InputError(
            f"timm cannot load {name} ({first_line(error)}). Check the name and the connection, or "
            "give a checkpoint with the weights option."
        ) from None
    settings = dict(module.pretrained_cfg)
    names = settings.get("label_names")
    if weights is not None:
        state, heads = read_state(weights, module), settings["classifier"]
        head = state.get(f"{heads if isinstance(heads, str) else heads[0]}.weight")
        if head is not None and len(head) != module.num_classes:
            module.reset_classifier(len(head))
        module, names = load_weights(module, weights), None
    elif names is None and (subset := timm.data.infer_imagenet_subset(module)):
        known = timm.data.ImageNetInfo(subset)
        names = [known.index_to_description(k).partition(",")[0] for k in range(module.num_classes)]
    return from_torch(module, features=features, name=name, class_names=names), settings
