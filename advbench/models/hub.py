"""timm's ResNets from the Hugging Face hub, as Flax networks. PyTorch is not needed."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from advbench.errors import InputError, first_line
from advbench.models.model import Model
from advbench.models.saved import outline
from advbench.models.weights import read_weights, with_weights

ARCHITECTURES = ("resnet18", "resnet34", "resnet50")
# timm's configs leave out the names of the ImageNet classes. This one lists them.
_IMAGENET_NAMES = "microsoft/resnet-50"


def load_hub(name: str) -> Model:
    """The model with its own normalisation inside it."""
    config = json.loads(_download(name, "config.json").read_bytes())
    if (architecture := config.get("architecture")) not in ARCHITECTURES:
        raise InputError(
            f"{name} is not one of timm's {', '.join(ARCHITECTURES)}, which load without PyTorch. "
            "Choose one of those, such as timm/resnet50.tv_in1k, or use file.py:name."
        )
    settings, classes = config["pretrained_cfg"], config["num_classes"]
    channels, height, width = settings["input_size"]
    names = config.get("label_names")
    if names is None and classes == 1000 and name.endswith("in1k"):
        labels = json.loads(_download(_IMAGENET_NAMES, "config.json").read_bytes())["id2label"]
        names = [labels[str(index)].partition(",")[0] for index in range(classes)]
    weights = read_weights(_download(name, "model.safetensors"))
    ours = {
        _our_name(key, array): _our_layout(array) for key, array in weights.items() if array.ndim
    }
    model = with_weights(
        outline(architecture, (height, width, channels), classes, names), ours, name
    )
    return replace(model, name=name).normalised(settings["mean"], settings["std"])


def _download(name: str, file: str) -> Path:
    try:
        return Path(hf_hub_download(name, file))
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        raise InputError(
            f"Cannot fetch {file} of {name} from the Hugging Face hub ({first_line(error)}). "
            "Check the name and the connection. If you meant a local folder, it does not exist."
        ) from None


def _our_name(key: str, array: np.ndarray) -> str:
    key = re.sub(r"^layer(\d)", lambda match: f"stages.{int(match[1]) - 1}", key)
    key = re.sub(r"^(conv|bn)1", r"stem.\1", key)
    key = re.sub(r"(conv|bn)(\d)", lambda match: f"units.{int(match[2]) - 1}.{match[1]}", key)
    key = key.replace("downsample.0", "shortcut.conv").replace("downsample.1", "shortcut.bn")
    key = key.replace(".bn.", ".norm.").replace("running_", "")
    return key.replace("weight", "scale" if array.ndim == 1 else "kernel")


def _our_layout(array: np.ndarray) -> np.ndarray:
    """PyTorch stores a kernel's outputs and inputs first; Flax stores them last, and swapped."""
    return array if array.ndim == 1 else array.transpose(*range(2, array.ndim), 1, 0).copy()
