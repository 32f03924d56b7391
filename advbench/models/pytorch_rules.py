"""For PyTorch, what `rewrite.py` and `softmax.py` do for JAX: it watches each operation."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from advbench.models.rewrite import Relaxation

_HEAVY = {"conv1d", "conv2d", "conv3d", "linear", "matmul"}
_BLOCKERS = {"round", "floor", "ceil", "detach"}
_RESHAPES = {"squeeze", "flatten", "view", "reshape"}


class Watcher(TorchFunctionMode):
    """Notes what one forward pass does, and relaxes its backward pass if that is asked for."""

    def __init__(self, rows: int, relaxation: Relaxation | None) -> None:
        super().__init__()
        self._rows, self._relaxation = rows, relaxation
        self._softmax: tuple[Any, Any] = None, None  # the last one's output and input
        self.features: Tensor | None = None  # the input of the last linear layer
        self.softmaxed: list[Tensor] = []  # the input of each softmax
        self.activations = 0
        self.blocked = self.unwrapped = False

    def before_softmax(self, scores: Tensor) -> Tensor:
        """The logits, if `scores` come straight from a softmax, or from a sigmoid of one output."""
        output, logits = self._softmax
        self.unwrapped = scores is output
        return logits if self.unwrapped else scores

    def before_inner_softmax(self, logits: Tensor) -> Tensor | None:
        inner = (one for one in reversed(self.softmaxed) if one is not logits)
        return next((one for one in inner if one.shape == logits.shape), None)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        x = args[0] if args else None
        if not (isinstance(x, Tensor) and x.ndim > 1 and len(x) == self._rows):
            return function(*args, **kwargs)
        relaxation = self._relaxation if x.requires_grad else None
        if name in ("relu", "relu_") and relaxation is not None:
            in_place = name == "relu_" or kwargs.get("inplace", False)
            return _SoftRelu.apply(x, _per_row(relaxation.softness, x), in_place)
        result = function(*args, **kwargs)
        if name in _BLOCKERS:
            self.blocked = True
            if relaxation is not None:
                return result.detach() + (x - x.detach()) * _per_row(relaxation.through, x)
        elif name in _HEAVY:
            self.activations += result.numel()
            self.features = x if name == "linear" else None
        elif _gives_probabilities(name, x, args, kwargs):
            self._softmax = result, x
            self.softmaxed.append(x)
        elif name in _RESHAPES and x is self._softmax[0] and result.shape == x.shape[:1]:
            self._softmax = result, self._softmax[1]
        elif name.endswith("_") and any(x is part for part in self._softmax):
            self._softmax = None, None  # Edited in place.
        return result


def _gives_probabilities(name: str, x: Tensor, args: Any, kwargs: Any) -> bool:
    if name == "softmax":
        return x.ndim == 2 and (args[1] if len(args) > 1 else kwargs.get("dim")) != 0
    return name == "sigmoid" and x.shape[1:] == (1,)


def _per_row(values: Any, like: Tensor) -> Tensor:
    return torch.tensor(values).to(like).reshape(-1, *[1] * (like.ndim - 1))


class _SoftRelu(torch.autograd.Function):
    """The same slope as `_soft_relu` in `rewrite.py`."""

    @staticmethod
    def forward(context: Any, x: Tensor, softness: Tensor, in_place: bool) -> Tensor:
        sizes = x.abs()
        sizes += softness * sizes.mean(tuple(range(1, x.ndim)), keepdim=True) + 1e-20
        context.leaning = torch.div(x, sizes, out=sizes)
        if in_place:
            context.mark_dirty(x)
        return x.relu_() if in_place else x.relu()

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        return torch.addcmul(cotangent, cotangent, context.leaning).mul_(0.5), None, None
