"""A copy of a PyTorch module that computes the same in less time. Only searches use it."""

import copy
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils import fuse_conv_bn_eval


def faster_copy(module: nn.Module, run: Callable[[nn.Module], Tensor]) -> nn.Module | None:
    """`run` gives a module's scores on some input. The copy must give the same ones."""
    calls: list[tuple[Any, Any, Any]] = []
    layers = [part for part in module.modules() if type(part) in (nn.Conv2d, nn.BatchNorm2d)]
    plain = [part for part in layers if not (part._forward_hooks or part._forward_pre_hooks)]
    if not plain:
        return None
    hooks = [part.register_forward_hook(lambda *call: calls.append(call)) for part in plain]
    try:
        expected = run(module)
    finally:
        for hook in hooks:
            hook.remove()
    changed = _replacements(calls)
    if not changed:
        return None
    shared = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
    try:
        faster = copy.deepcopy(module, shared | changed)
        same = (run(faster) - expected).abs().max() <= 1e-5 * expected.abs().max()
    except Exception:  # The module reads attributes of a layer that is gone.
        return None
    return faster if same else None


def _replacements(calls: list[tuple[Any, Any, Any]]) -> dict[int, Any]:
    """Folds each batch normalisation into the convolution that feeds it."""
    counts = Counter(id(layer) for layer, _, _ in calls)
    calls = [call for call in calls if counts[id(call[0])] == 1]
    makers = {id(output): layer for layer, _, output in calls if isinstance(layer, nn.Conv2d)}
    changed: dict[int, Any] = {}
    for layer, inputs, _ in calls:
        conv = makers.get(id(inputs[0])) if inputs else None
        if conv is not None and getattr(layer, "running_var", None) is not None:
            changed |= {id(conv): fuse_conv_bn_eval(conv, layer), id(layer): nn.Identity()}
    for conv in makers.values():
        plain = (conv.dilation, conv.groups, conv.padding_mode) == ((1, 1), 1, "zeros")
        thin = conv.in_channels <= 4 and conv.stride == (2, 2) and conv.weight.is_cpu
        if plain and thin and isinstance(conv.padding, tuple):
            changed[id(conv)] = _Thin(changed.get(id(conv), conv))
    return changed


class _Thin(nn.Module):
    """A layer that strides over an image of few channels."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.bias, self.padding = conv.weight, conv.bias, conv.padding

    def forward(self, x: Tensor) -> Tensor:
        return _ThinConvolution.apply(x, self.weight, self.bias, self.padding)


class _ThinConvolution(torch.autograd.Function):
    """PyTorch's own input gradient of such a layer can cost as much as the rest of a small model.

    Here it is a convolution of stride 1, which gives each cell of 2×2 pixels as channels.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, kernel: Tensor, bias: Any, padding: Any) -> Tensor:
        context.settings = kernel, padding, x.shape
        return torch.conv2d(x, kernel, bias, 2, padding)

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[Any, ...]:
        kernel, (top, left), (rows, channels, height, width) = context.settings
        kernel = pad(kernel, (0, kernel.shape[3] % 2, 0, kernel.shape[2] % 2))
        tall, wide = kernel.shape[2] // 2, kernel.shape[3] // 2
        taps = kernel.reshape(-1, channels, tall, 2, wide, 2).flip(2, 4).permute(3, 5, 1, 0, 2, 4)
        cells = torch.conv2d(cotangent, taps.flatten(0, 2), None, 1, (tall - 1, wide - 1))
        down, across = cells.shape[2:]
        pixels = cells.movedim(1, -1).reshape(rows, down, across, 2, -1).transpose(2, 3)
        pixels = pixels.reshape(rows, 2 * down, 2 * across, channels)
        margins = 0, 0, -left, width + left - 2 * across, -top, height + top - 2 * down
        return pad(pixels, margins).movedim(-1, 1), None, None, None
