"""PyTorch modules, differentiated by autograd on their own device."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from advbench.errors import InputError, first_line, unknown
from advbench.models.model import Anatomy, unpack
from advbench.models.pytorch_rules import Watcher
from advbench.models.rewrite import Relaxation


def frozen_copy(module: torch.nn.Module) -> torch.nn.Module:
    """The user's flags, weights and statistics stay as they are."""
    # `weight_norm` and pruning leave computed tensors on a module, which `deepcopy` refuses.
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    module = copy.deepcopy(module, computed).eval()
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    return module


def load_weights(module: torch.nn.Module, path: str | Path) -> torch.nn.Module:
    """A copy of the module with weights from a safetensors file or a weights-only state dict."""
    if not isinstance(module, torch.nn.Module):
        raise InputError("Weights cannot load into a normalised model. Pass mean and std instead.")
    state: Any
    try:
        if Path(path).suffix.lower() == ".safetensors":
            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Its unpickler raises whatever a broken file makes it meet.
        raise InputError(
            f"Cannot read the weights {path} ({type(error).__name__}). Give a safetensors file, "
            "or torch.save(module.state_dict(), path). Pickled objects are never loaded."
        ) from None
    for key in ("state_dict", "model_state_dict", "model", "net"):
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    module = frozen_copy(module)
    try:
        for wrapper in ("module.", "_orig_mod."):  # Left by DataParallel and by torch.compile.
            if not any(key.startswith(wrapper) for key in module.state_dict()):
                state = {key.removeprefix(wrapper): value for key, value in state.items()}
        module.load_state_dict(state)
    except (RuntimeError, AttributeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{path} does not fit the model ({cause}). Use weights of this architecture."
        ) from None
    return module


@dataclass(frozen=True)
class Torch:
    """Calls a module on channels-last NumPy batches. The module is the model's `params`."""

    layer: str | None  # whose output gives the features; by default, the last linear layer's input
    channels_last: bool = True  # in memory, which is faster; `Tensor.view` can forbid it

    def __call__(self, module: torch.nn.Module, x: np.ndarray) -> tuple[np.ndarray, Any]:
        outputs: list[Any] = []
        if self.layer is not None:
            layer = module.get_submodule(self.layer)
            hook = layer.register_forward_hook(lambda _, __, output: outputs.append(output.clone()))
        # By default, CUDA's convolutions round to less than float32.
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            try:
                scores, features, watcher = self._run(module, self._tensor(module, x))
            finally:
                if self.layer is not None:
                    hook.remove()
        features = outputs[-1] if outputs else watcher.features if features is None else features
        if features is not None and features.ndim == 4:
            features = features.movedim(1, -1)
        return _array(scores), None if features is None else _array(features)

    def pull(
        self, module: torch.nn.Module, x: np.ndarray, relaxation: Relaxation | None
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The scores, and the function from their cotangent to that of `x`."""
        with torch.enable_grad():
            tensor = self._tensor(module, x).requires_grad_()
            scores, _, _ = self._run(module, tensor, relaxation)

        def pull_back(cotangent: np.ndarray) -> np.ndarray:
            if not scores.requires_grad:
                return np.zeros_like(x)
            given = torch.tensor(cotangent).to(scores).reshape(scores.shape)
            (gradient,) = torch.autograd.grad(
                scores, tensor, given, retain_graph=True, materialize_grads=True
            )
            return _array(gradient.movedim(1, -1) if x.ndim == 4 else gradient)

        return _array(scores), pull_back

    def examine(self, module: Any, x: np.ndarray) -> tuple["Torch", Anatomy]:
        """Runs the module once, and returns the fastest way to call it that works."""
        if self.layer not in (None, *(names := dict(module.named_modules()))):
            raise unknown("layer", self.layer, names)
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        try:
            tensor = self._tensor(module.to(memory_format=layout), x)
            _, _, watcher = self._run(module, tensor)
        except RuntimeError as error:
            if self.channels_last and x.ndim == 4:
                return replace(self, channels_last=False).examine(module, x)
            raise InputError(
                f"The module failed on inputs of shape {x.shape[1:]} ({first_line(error)}). Give "
                "images as height × width × channels; they are transposed for PyTorch."
            ) from error
        activations = (watcher.activations + x.size) // len(x)
        return self, Anatomy(activations, watcher.blocked, tensor.device.type, watcher.unwrapped)

    def _tensor(self, module: torch.nn.Module, x: np.ndarray) -> torch.Tensor:
        weights = (weight for weight in module.parameters() if weight.is_floating_point())
        tensor = torch.tensor(x).to(next(weights, torch.empty(0)))
        if x.ndim != 4:
            return tensor
        return tensor.movedim(-1, 1) if self.channels_last else tensor.movedim(-1, 1).contiguous()

    def _run(
        self, module: torch.nn.Module, tensor: torch.Tensor, relaxation: Relaxation | None = None
    ) -> tuple[torch.Tensor, Any, Watcher]:
        # The clone lets a module edit its input in place.
        tensor = tensor.clone()
        with Watcher(len(tensor), relaxation) as watcher:
            scores, features = unpack(module(tensor))
        return watcher.before_softmax(scores), features, watcher


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float32).numpy()
