"""PyTorch modules, differentiated by autograd on their own device."""

import copy
from argparse import Namespace
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from advbench.errors import InputError, unknown
from advbench.models.host import Anatomy, Host, PullBack
from advbench.models.model import unpack
from advbench.models.pytorch_faster import faster_copy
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


def input_channels(module: torch.nn.Module) -> int | None:
    """Those of its first convolution."""
    first = next((part for part in module.modules() if isinstance(part, torch.nn.Conv2d)), None)
    return None if first is None else first.in_channels


def read_state(path: str | Path, module: torch.nn.Module) -> dict[str, Any]:
    """The weights in a safetensors file or a weights-only checkpoint, by the module's names."""
    state: Any
    try:
        if Path(path).suffix.lower() == ".safetensors":
            state = load_file(path)
        else:
            with torch.serialization.safe_globals([Namespace]):  # Scripts often save their options.
                state = torch.load(path, map_location="cpu", weights_only=True)
        for key in ("state_dict", "model_state_dict", "model", "net"):
            state = state[key] if isinstance(state.get(key), Mapping) else state
        # Left by DataParallel, by torch.compile and by Lightning modules.
        for wrapper in ("module.", "_orig_mod.", "model.", "_orig_mod."):
            if not any(key.startswith(wrapper) for key in module.state_dict()):
                state = {key.removeprefix(wrapper): value for key, value in state.items()}
    except Exception as error:  # Its unpickler raises whatever a broken file makes it meet.
        raise InputError(
            f"Cannot read the weights {path} ({type(error).__name__}). Give a safetensors file, "
            "or torch.save(module.state_dict(), path). Pickled objects are never loaded."
        ) from None
    return state


def load_weights(module: torch.nn.Module, path: str | Path) -> torch.nn.Module:
    """A copy of the module with the weights in that file."""
    state, module = read_state(path, module), frozen_copy(module)
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{path} does not fit the model ({cause}). Use weights of this architecture."
        ) from None
    return module


class InParts(torch.nn.Module):
    """Calls a module that takes only batches of one size."""

    def __init__(self, module: torch.nn.Module, size: int) -> None:
        super().__init__()
        self.module, self.size = module, size

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        padded = x[torch.arange(len(x) + -len(x) % self.size) % len(x)]
        return torch.cat([self.module(part) for part in padded.split(self.size)])[: len(x)]


@dataclass(frozen=True)
class Torch(Host):
    """Calls a module on channels-last NumPy batches. The module is the model's `params`."""

    layer: str | None  # whose output gives the features; by default, the last linear layer's input
    transposes: bool = True  # the module takes images channels-first
    channels_last: bool = True  # in memory, which is faster; `Tensor.view` can forbid it
    ends_in_softmax: bool = False
    hides_softmax: bool = False  # Further layers follow one.
    cut: bool = False  # It ends before that one.
    edits: bool = True  # its input, in place, which autograd allows only on a copy
    faster: torch.nn.Module | None = field(default=None, repr=False)

    @property
    def differentiable(self) -> bool:
        return True

    @property
    def unwrapped(self) -> bool:
        return self.ends_in_softmax

    def __call__(self, module: torch.nn.Module, x: np.ndarray) -> tuple[np.ndarray, Any]:
        # By default, CUDA's convolutions round to less than float32.
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            scores, features = self._outputs(module, self._tensor(module, x))
        return _array(scores), None if features is None else _array(features)

    def search(self, module: torch.nn.Module, x: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return _array(self._scores(module, self._tensor(module, x), None))

    def pull(
        self,
        module: torch.nn.Module,
        x: np.ndarray,
        relaxation: Relaxation | None,
        features: bool = False,
    ) -> tuple[np.ndarray, PullBack]:
        with torch.enable_grad():
            tensor = self._tensor(module, x).requires_grad_()
            given = tensor.clone() if self.edits else tensor
            if features:
                parts = (one for one in self._outputs(module, given, relaxation) if one is not None)
                scores = torch.cat([part.reshape(len(x), -1) for part in parts], dim=1)
            else:
                scores = self._scores(module, given, relaxation)

        def pull_back(cotangent: np.ndarray) -> np.ndarray:
            if not scores.requires_grad:
                return np.zeros_like(x)
            given = torch.tensor(cotangent).to(scores).reshape(scores.shape)
            (gradient,) = torch.autograd.grad(
                scores, tensor, given, retain_graph=True, materialize_grads=True
            )
            return _array(gradient.movedim(1, -1) if x.ndim == 4 and self.transposes else gradient)

        return _array(scores), pull_back

    def examine(self, module: Any, x: np.ndarray) -> tuple["Torch", Anatomy]:
        if self.layer not in (None, *(names := dict(module.named_modules()))):
            raise unknown("layer", self.layer, names)
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        try:
            tensor = self._tensor(module.to(memory_format=layout), x)
            scores, _, watcher = self._watch(module, tensor)
        except RuntimeError:
            if self.channels_last:
                return replace(self, channels_last=False).examine(module, x)
            raise
        activations = (watcher.activations + x.size) // len(x)
        rows = [len(x)]

        def run(module: torch.nn.Module) -> torch.Tensor:
            rows.append(len(x))
            return self._watch(module, self._tensor(module, x))[0]

        faster, edits = faster_copy(module, run), tensor._version > 0
        anatomy = Anatomy(activations, watcher.blocked, tensor.device.type, sum(rows))
        return replace(
            self,
            ends_in_softmax=watcher.unwrapped,
            hides_softmax=watcher.before_inner_softmax(scores) is not None,
            edits=edits,
            faster=faster,
        ), anatomy

    def up_to_softmax(self) -> "Torch | None":
        return replace(self, cut=True) if self.hides_softmax else None

    def _tensor(self, module: torch.nn.Module, x: np.ndarray) -> torch.Tensor:
        weights = (weight for weight in module.parameters() if weight.is_floating_point())
        tensor = torch.tensor(x).to(next(weights, torch.empty(0)))
        if x.ndim != 4 or not self.transposes:
            return tensor
        return tensor.movedim(-1, 1) if self.channels_last else tensor.movedim(-1, 1).contiguous()

    def _outputs(
        self, module: torch.nn.Module, tensor: torch.Tensor, relaxation: Relaxation | None = None
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The scores, and the features averaged over their positions."""
        outputs: list[Any] = []
        with ExitStack() as stack:
            if self.layer is not None:
                hook = module.get_submodule(self.layer).register_forward_hook(
                    lambda _, __, output: outputs.append(unpack(output)[0].clone())
                )
                stack.callback(hook.remove)
            scores, features, watcher = self._watch(module, tensor, relaxation)
        if self.layer is not None and not outputs:
            raise InputError(f"The model never calls its layer {self.layer!r}. Name another.")
        features = outputs[-1] if outputs else watcher.features if features is None else features
        if features is None or features.ndim <= 2:
            return scores, features
        return scores, features.mean(
            (2, 3) if features.ndim == 4 else (*range(1, features.ndim - 1),)
        )

    def _scores(
        self, module: torch.nn.Module, tensor: torch.Tensor, relaxation: Relaxation | None
    ) -> torch.Tensor:
        module = module if self.faster is None else self.faster
        if relaxation is None and not (self.ends_in_softmax or self.cut):  # Watching costs time.
            return unpack(module(tensor))[0]
        return self._watch(module, tensor, relaxation)[0]

    def _watch(
        self, module: torch.nn.Module, tensor: torch.Tensor, relaxation: Relaxation | None = None
    ) -> tuple[torch.Tensor, Any, Watcher]:
        with Watcher(len(tensor), relaxation) as watcher:
            scores, features = unpack(module(tensor))
        logits = watcher.before_softmax(scores)
        inner = watcher.before_inner_softmax(logits) if self.cut else None
        return logits if inner is None else inner, features, watcher


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float32).numpy()
